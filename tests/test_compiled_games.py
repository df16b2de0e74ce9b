import sys
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

import epls
from epls.environment.games.slime_volley import court
from epls.environment.games.slime_volley.simulator import SlimeVolley

COMPILED_GAMES = ["epls/SwingUp-v0", "epls/SlimeVolley-v0"]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("name", COMPILED_GAMES)
def test_environment_passes_gymnasium_checker_and_rejects_invalid_actions(name):
    env = gymnasium.make(name, render_mode="rgb_array").unwrapped
    check_env(env)
    for action in ([], [np.nan] * env.action_space.shape[0]):
        with pytest.raises(epls.InputError, match="finite numbers"):
            env.step(action)


@pytest.mark.parametrize(
    ("name", "max_steps"), [(COMPILED_GAMES[0], 140), (COMPILED_GAMES[1], 480)]
)
def test_vector_env_matches_sync_vector_env_across_episode_ends(name, max_steps):
    modes = "vector_entry_point", "sync"
    native_env, sync_env = (
        gymnasium.make_vec(name, 3, mode, max_episode_steps=max_steps) for mode in modes
    )
    assert np.array_equal(native_env.reset(seed=4)[0], sync_env.reset(seed=4)[0])
    episode_end_counts = np.zeros(2)
    for actions in np.random.default_rng(0).uniform(-1, 1, (40, *native_env.action_space.shape)):
        for _ in range(40):
            results = native_env.step(actions)[:4]
            assert all(map(np.array_equal, results, sync_env.step(actions)[:4], strict=True))
            episode_end_counts += np.sum(results[2:], axis=1)
    assert episode_end_counts.all()


def test_serve_delay_ball_trajectory_and_jump_height_match_closed_form():
    simulator = SlimeVolley()
    states = simulator.sample_initial_states([0])
    states[0, court.BALL + court.VX : court.BALL + court.VY + 1] = 3, 6
    observations = []
    for _ in range(40):
        simulator.step(states, np.float32([[1, 1, 1]]))
        observations.append(10 * simulator.observe(states)[0])
    assert observations[29][4:6] == pytest.approx([0, 12])
    assert observations[39][4:6] == pytest.approx([1, 12 + 2 - 29.4 * 55 / 900], abs=1e-4)
    assert {round(float(observation[0]), 4) for observation in observations} == {12}
    assert max(observation[1] for observation in observations) == pytest.approx(
        1.5 + 13.5**2 / (2 * 29.4), abs=0.25
    )


def test_baseline_opponent_acts_on_its_mirrored_observation_and_previous_outputs(monkeypatch):
    rng = np.random.default_rng(0)
    policy = SimpleNamespace(weight=rng.normal(size=(7, 15)), bias=rng.normal(size=7))
    package = SimpleNamespace(BaselinePolicy=lambda: policy)
    monkeypatch.setitem(sys.modules, "slimevolleygym", package)
    env = gymnasium.make("epls/SlimeVolley-v0", opponent="baseline")
    (observation, _), outputs, directions = env.reset(seed=0), np.zeros(7), set()
    for action in rng.uniform(-1, 1, (300, 3)):
        inputs = [*observation[8:], *observation[4:8] * [-1, 1, -1, 1], *outputs]
        outputs = np.tanh(policy.weight @ inputs + policy.bias)
        direction = int(outputs[1] > 0.75) - int(outputs[0] > 0.75)
        expected_x = np.clip(observation[8] + direction * 1.75 / 30, 0.2, 2.25)
        observation = env.step(action)[0]
        assert observation[8] == pytest.approx(expected_x, abs=1e-5)
        directions.add(direction)
    assert directions == {-1, 0, 1}


def test_baseline_opponent_without_its_package_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "slimevolleygym", None)
    with pytest.raises(epls.InputError, match="pip install slimevolleygym"):
        gymnasium.make("epls/SlimeVolley-v0", opponent="baseline")


@given(st.integers(0, 2**31))
def test_positions_stay_in_bounds_and_random_policy_loses(seed):
    simulator, rng = SlimeVolley(), np.random.default_rng(seed)
    states, scores = simulator.sample_initial_states(range(seed, seed + 8)), np.zeros(8)
    for actions in rng.uniform(-1, 1, (40, 8, 3)).astype("f4").repeat(10, axis=0):
        scores += simulator.step(states, actions)[0]
        net_distances = states[:, [court.PLAYER, court.OPPONENT]] * [1, -1]
        assert ((net_distances >= 2) & (net_distances <= 22.5)).all() and (
            abs(states[:, court.BALL]) < 24
        ).all()
    assert np.array_equal(scores, states[:, court.PLAYER_LIVES] - states[:, court.OPPONENT_LIVES])
    assert scores.sum() < 0


@pytest.mark.parametrize("name", [*COMPILED_GAMES, "epls/PongDuel-v0", "epls/BoxWorld-v0"])
def test_partial_resets_and_no_time_limit_match_the_sync_vector_env(name):
    native_env, sync_env = (
        gymnasium.make_vec(name, 3, mode, max_episode_steps=-1)
        for mode in ("vector_entry_point", "sync")
    )
    assert np.array_equal(native_env.reset(seed=np.int64(4))[0], sync_env.reset(seed=4)[0])
    native_env.action_space.seed(0)
    for seeds, mask in (
        (None, [True, False, False]),
        ([None, 9, 7], [False, True, True]),
        (2, [True] * 3),
    ):
        for _ in range(5):
            actions = native_env.action_space.sample()
            assert all(
                map(
                    np.array_equal,
                    native_env.step(actions)[:4],
                    sync_env.step(actions)[:4],
                    strict=True,
                )
            )
        observations = [
            env.reset(seed=seeds, options={"reset_mask": np.array(mask)})[0]
            for env in (native_env, sync_env)
        ]
        assert np.array_equal(*observations)
    for arguments in ({"seed": [1, 2]}, {"options": {"reset_mask": np.zeros(3, bool)}}):
        with pytest.raises(ValueError, match=r"num_envs=3|reset_mask"):
            native_env.reset(**arguments)
