"""Contract tests for every multi-agent game, followed by game-specific rule tests."""

import re

import gymnasium
import numba
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo.test import parallel_api_test, parallel_seed_test

import epls
from epls.environment.games.box_world import puzzles
from epls.environment.games.box_world.simulator import BoxWorld, BridgeBoxWorld
from epls.environment.games.box_world.solver import solve_puzzle
from epls.environment.games.capture_the_flag import field
from epls.environment.games.capture_the_flag.simulator import CaptureTheFlag
from epls.environment.games.pong_duel import simulator as pong
from epls.environment.games.repeat_copy.simulator import RepeatCopy
from epls.environment.multi_agent import compute_distances, sample_allowed_actions, sample_below
from epls.environment.registry import get_game_entries

GAMES = [entry.id for entry in get_game_entries().values() if entry.is_multi_agent]
SEEDS = st.integers(0, 10**6)


def run_expert(simulator, states, step_count):
    """Return each episode's event totals and first-team score, with expert actions for all."""
    event_totals, is_done = 0, np.zeros(len(states), bool)
    for _ in range(step_count):
        events, is_ended = simulator.step_players(
            states, sample_allowed_actions(states, simulator.get_expert_actions(states))
        )
        event_totals, is_done = event_totals + events * ~is_done[:, None, None], is_done | is_ended
    return event_totals, event_totals[:, 0] @ simulator.points


@pytest.mark.parametrize("game", GAMES)
def test_game_passes_gymnasium_and_pettingzoo_api_checks(game):
    check_env(gymnasium.make(game).unwrapped)
    parallel_api_test(epls.make_parallel_env(game), num_cycles=300)
    parallel_seed_test(lambda: epls.make_parallel_env(game), num_cycles=50)


@pytest.mark.parametrize("game", GAMES)
def test_vector_env_matches_single_envs(game):
    vector_env, single_envs = gymnasium.make_vec(game, 3), [gymnasium.make(game) for _ in range(3)]
    vector_env.action_space.seed(0)
    observations, is_done = vector_env.reset(seed=4)[0], [False] * 3
    assert np.array_equal(
        observations,
        [env.reset(seed=4 + env_index)[0] for env_index, env in enumerate(single_envs)],
    )
    for _ in range(250):
        observations, rewards, *_ = vector_env.step(actions := vector_env.action_space.sample())
        for env_index, env in enumerate(single_envs):
            observation, reward, *done_flags, _ = (
                (env.reset()[0], 0, {}) if is_done[env_index] else env.step(actions[env_index])
            )
            assert (
                np.array_equal(observation, observations[env_index])
                and reward == rewards[env_index]
            )
            is_done[env_index] = any(done_flags)


@pytest.mark.parametrize("game", GAMES)
@pytest.mark.parametrize("action", [-1, 99, 0.5, [0, 0, 0]])
def test_invalid_action_is_rejected(game, action):
    env = gymnasium.make(game).unwrapped
    env.reset(seed=0)
    with pytest.raises(epls.InputError, match="integer"):
        env.step(np.full(env.action_space.shape, action) if np.isscalar(action) else action)


@pytest.mark.parametrize(
    ("game", "arguments", "expected_message"),
    [
        ("epls/BridgeBoxWorld-v0", {"max_length": 4}, "box slots"),
        ("epls/BoxWorld-v0", {"columns": 10}, "multiple of 3"),
        ("epls/CaptureTheFlag-v0", {"size": 10}, "odd"),
        ("epls/PongDuel-v0", {"oponent": "script"}, "nearest is opponent"),
        ("epls/RepeatCopy-v0", {"min_length": 9}, "must not exceed"),
        ("CartPole-v1", {}, "and not CartPole"),
    ],
)
def test_invalid_arguments_are_rejected_with_cause(game, arguments, expected_message):
    with pytest.raises(epls.InputError, match=expected_message):
        epls.make_parallel_env(game, **arguments)


@pytest.mark.parametrize(
    ("offset", "probabilities"),
    [(-2, (1, 0, 0)), (-1, (0.625, 0.25, 0.125)), (0, (0.25, 0.5, 0.25)), (2, (0, 0, 1))],
)
def test_paddle_deflects_ball_with_published_probabilities(offset, probabilities):
    simulator = pong.PongDuel()
    states = simulator.sample_initial_states(range(2000))
    state_indices = [pong.PADDLES, pong.ROW, pong.COLUMN, pong.COLUMN_VELOCITY]
    states[:, state_indices] = 20, 20 + offset, 2, -1
    events, _ = simulator.step_players(states, np.zeros((2000, 2), int))
    assert events[:, 0, 2].all() and (states[:, pong.COLUMN_VELOCITY] == 1).all()
    assert np.bincount(states[:, pong.ROW_VELOCITY] + 1, minlength=3) / 2000 == pytest.approx(
        probabilities, abs=0.04
    )


def test_pong_expert_is_random_on_one_step_in_five_and_sides_are_balanced():
    simulator = pong.PongDuel()
    states = simulator.sample_initial_states(range(400))
    assert simulator.get_expert_actions(states).all(axis=2).mean() == pytest.approx(0.2, abs=0.04)
    event_totals, scores = run_expert(simulator, states, 6000)
    assert (event_totals[:, :, 0].max(axis=1) == 10).all()
    assert (scores > 0).mean() == pytest.approx(0.5, abs=0.08)


@given(SEEDS, st.sampled_from([5, 9, 15]))
def test_every_open_maze_cell_is_reachable(seed, size):
    (state,) = CaptureTheFlag(size=size).sample_initial_states([seed])
    is_open = field.get_walls(state, size).reshape(size, size) == 0
    distances = compute_distances(
        is_open, np.arange(size * size).reshape(size, size) == state[field.BASES]
    )
    assert (distances[is_open] < size * size).all() and is_open[1::2, 1::2].all()
    assert not is_open[[0, -1]].any() and not is_open[:, [0, -1]].any()


@pytest.mark.parametrize("team_size", [1, 2, 3])
def test_flag_events_are_consistent_across_players(team_size):
    simulator = CaptureTheFlag(team_size=team_size)
    event_totals, scores = run_expert(
        simulator, states := simulator.sample_initial_states(range(100)), 200
    )
    counts = dict(zip(simulator.events, event_totals.transpose(2, 0, 1), strict=True))
    assert (scores == states[:, field.CAPTURES] - states[:, field.CAPTURES + 1]).all()
    assert (
        counts["captured"][:, :team_size].sum(axis=1) == counts["opponents captured"][:, -1]
    ).all()
    assert (
        counts["tagged a carrier"].sum(axis=1) == counts["was tagged carrying"].sum(axis=1)
    ).all()
    assert (counts["captured"] <= counts["picked up"]).all() and counts["captured"].sum() > 100
    assert abs(scores.mean()) < 3 * scores.std() / 10


def test_tagged_carrier_drops_flag_and_touch_returns_it():
    simulator, red, blue = CaptureTheFlag(team_size=1), field.PLAYERS, field.PLAYERS + 2
    (state,) = states = simulator.sample_initial_states([0])
    field.get_walls(state, 9)[37:44] = 0
    state[[red, blue, field.FLAGS, field.CARRIERS]] = 38, 40, 40, 1
    field.get_walls(state, 9)[49] = 1  # blue walks into this wall
    simulator.step_players(states, np.array([[0, 2]]))
    assert state[[blue, field.FLAGS, field.CARRIERS]].tolist() == [state[field.BASES + 1], 40, -1]
    for _ in range(2):
        events, _ = simulator.step_players(states, np.array([[3, 0]]))
    assert state[field.FLAGS] == state[field.BASES] and events[0, 0, 6] == 1


def test_observations_are_local_and_show_own_team_as_red():
    simulator = CaptureTheFlag(size=13)
    initial_observations = simulator.observe_players(states := simulator.sample_initial_states([1]))
    assert (initial_observations[0, :, 6, 6] == (255, 0, 0)).all()
    states[0, field.PLAYERS + 5] = states[0, field.PLAYERS + 7] = 3  # blue players await respawn
    assert np.array_equal(initial_observations[0, :2], simulator.observe_players(states)[0, :2])


@given(SEEDS)
def test_repeat_copy_presents_words_once_and_penalizes_each_wrong_bit(seed):
    env = gymnasium.make("epls/RepeatCopy-v0")
    observation, words = env.reset(seed=seed)[0], []
    while observation[4]:
        words.append(int((observation[:4] > 0) @ (1, 2, 4, 8)))
        observation = env.step(0)[0]
    answer = [*words * round(10 * observation[5]), 16]
    answer[0] ^= 0b0101
    transitions = [env.step(0), *map(env.step, answer)]
    assert [transition[1] for transition in transitions] == [0, -2] + [0] * (len(answer) - 1)
    assert transitions[-1][2] and not any(
        transition[0].any() or transition[2] for transition in transitions[:-1]
    )
    assert not run_expert(RepeatCopy(), RepeatCopy().sample_initial_states([seed]), 30)[1].any()


@pytest.mark.parametrize("simulator", [BoxWorld(), BridgeBoxWorld()])
@given(seed=SEEDS)
def test_every_puzzle_is_solvable_and_expert_gets_maximum_return(simulator, seed):
    (state,) = states = simulator.sample_initial_states([seed])
    max_return = 10 + state[puzzles.TYPE] * (1 + isinstance(simulator, BridgeBoxWorld))
    solution = solve_puzzle(simulator, state)
    assert run_expert(simulator, states.copy(), 120)[1] == [max_return]
    assert sum(simulator.step(states, np.array([[action]]))[0] for action in solution) == [
        max_return
    ]


@given(SEEDS)
def test_opening_bridge_makes_puzzle_unsolvable(seed):
    simulator = BridgeBoxWorld(bridge_chance=1.0, max_length=2)
    (state,) = simulator.sample_initial_states([seed])
    tiles = state[puzzles.TILES :]
    (lock_index,) = np.flatnonzero(tiles // puzzles.ROLE == puzzles.DISTRACTOR_LOCK // puzzles.ROLE)
    key_indices = np.flatnonzero((tiles % 32 == tiles[lock_index] % 32) & (tiles < puzzles.LOCK))
    assert len(key_indices) == 1  # exactly one key matches the bridge lock
    # Simulate opening the bridge: that key takes the colour of the key in the bridge box.
    tiles[key_indices] = tiles[key_indices] - tiles[key_indices] % 32 + tiles[lock_index - 1] % 32
    assert solve_puzzle(simulator, state) is None


def test_bridge_puzzles_match_published_types_and_grey_levels():
    simulator = BridgeBoxWorld()
    states = simulator.sample_initial_states(range(3000))
    kinds = {simulator.compute_episode_outcome(state, 0)["kind"] for state in states}
    assert len(kinds) == 14 + 3
    assert (states[:, puzzles.TYPE + 1] > 0).mean() == pytest.approx(0.5, abs=0.03)
    image = simulator.observe_players(states)[0, 0]
    assert image.shape == (7, 10, 3) and image[0, [0, 1, 9], 0].tolist() == [127, 199, 10]
    assert (image == 255).all(axis=2).sum() == 2


@pytest.mark.parametrize("seed", [0, 1, 2**62 + 12345, 2**63 - 1])
def test_rng_is_knuth_lcg_in_unsigned_arithmetic(seed):
    state, expected_state = np.array([seed]), seed
    for limit in (1, 2, 7, 1000, 2**31) * 10:
        expected_state = (expected_state * 6364136223846793005 + 1442695040888963407) % 2**64
        assert sample_below(state, limit) == (expected_state >> 32) * limit >> 32
    assert int(state[0]) % 2**64 == expected_state
    # A signed multiplication compiles with "no signed wrap", which makes its overflow undefined.
    uncached = numba.njit(sample_below.py_func)
    uncached(state, 2)
    (llvm_ir,) = uncached.inspect_llvm().values()
    assert re.search(r"mul i64 .*6364136223846793005", llvm_ir)
