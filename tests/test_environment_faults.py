"""Environments that bend or break Gymnasium's API."""

import cue
import gymnasium
import numpy as np
import pytest
from conftest import NO_TRAINING, get_returns

import epls
from epls.environment import episode_runner
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import build_config, load_config
from epls.experiments.factories import build_game

SEEDS = range(1_000_000, 1_000_004)
TRAINING, EVALUATION = RolloutSettings(None), RolloutSettings(Scenario("any"))


def build_cue(action_repeat=1, **arguments):
    config = build_config({"game": "cue:Cue-v0", "game_arguments": arguments})
    return build_game(config, action_repeat)


def play_cue(game, seeds=SEEDS, settings=TRAINING):
    return play_episodes(game, game.training.create_explorer(0), seeds, settings)


def edit_step(monkeypatch, edit_result):
    step = cue.Cue.step
    monkeypatch.setattr(cue.Cue, "step", lambda env, action: edit_result(*step(env, action)))


def test_action_that_environment_modifies_is_not_reused(monkeypatch):
    def scale_in_place(action, _):
        action["force"] *= 2
        return action["force"][0]

    monkeypatch.setitem(cue.ACTIONS, "dict", (cue.ACTIONS["dict"][0], scale_in_place))
    (episode,) = play_cue(build_cue(5, actions="dict"), SEEDS[:1])
    assert episode.rewards == pytest.approx(5 * 2 * episode.commands[:, 0])


def test_observation_buffer_that_environment_reuses_is_copied(monkeypatch):
    (expected,), buffer = play_cue(build_cue(), SEEDS[:1]), np.zeros(2, np.float32)
    space, draw_cue = cue.FORMS["vector"]
    monkeypatch.setitem(cue.FORMS, "vector", (space, lambda x: np.positive(draw_cue(x), buffer)))
    (episode,) = play_cue(build_cue(), SEEDS[:1])
    assert np.array_equal(episode.observations["observation"], expected.observations["observation"])


@pytest.mark.parametrize("fault", ["shared_state", "global_rng", "one_instance", None])
def test_batch_plays_as_single_episodes_do_whatever_instances_share(monkeypatch, fault):
    expected = [play_cue(build_cue(), [seed])[0].rewards for seed in SEEDS]
    shared, open_envs, initialize = {}, set(), cue.Cue.__init__
    if name := {"shared_state": "cue", "global_rng": "_np_random"}.get(fault):
        attribute = property(lambda _: shared.get(0), lambda _, value: shared.update({0: value}))
        monkeypatch.setattr(cue.Cue, name, attribute, raising=False)

    def open_env(env, **arguments):
        assert not (open_envs and fault == "one_instance")
        open_envs.add(env)
        initialize(env, **arguments)

    monkeypatch.setattr(cue.Cue, "__init__", open_env)
    monkeypatch.setattr(cue.Cue, "close", lambda env: open_envs.discard(env))
    game = build_cue()
    assert np.array_equal([episode.rewards for episode in play_cue(game)], expected)
    assert game.env_factory.has_independent_instances == (fault is None) and not open_envs


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("form", "2.0", 2.0),
        ("form", "[1.0, 2]", [1.0, 2]),
        ("scale", "1e3", 1000.0),
        ("max_episode_steps", "30.0", 30),
    ],
)
def test_number_reaches_game_with_its_type(monkeypatch, name, text, expected):
    def initialize(env, form=None, scale=1.0):
        env.observation_space, env.action_space = cue.IMAGE, gymnasium.spaces.Discrete(2)

    monkeypatch.setattr(cue.Cue, "__init__", initialize)
    assignments = ["game=cue:Cue-v0", f'game_arguments={{"{name}": {text}}}', "seed=3.0"]
    config = load_config(assignments=assignments)
    arguments = build_game(config, 1).env_factory.stock_arguments
    assert repr((arguments[name], config.seed)) == repr((expected, 3))


def test_termination_counts_when_truncation_is_set_too(monkeypatch):
    edit_step(monkeypatch, lambda observation, reward, *_: (observation, reward, True, True, {}))
    assert play_cue(build_cue(), SEEDS[:1])[0].info.is_terminated


@pytest.mark.parametrize("convert", [np.atleast_2d, np.float32, int, bool])
def test_any_scalar_reward_works_as_float_does(monkeypatch, convert):
    (expected,) = play_cue(build_cue(), SEEDS[:1])
    edit_step(monkeypatch, lambda observation, reward, *rest: (observation, convert(reward), *rest))
    assert np.array_equal(play_cue(build_cue(), SEEDS[:1])[0].rewards, expected.rewards)


@pytest.mark.parametrize(
    ("edit_result", "cause"),
    [
        (lambda *result: (*result[:3], {}), "step must return five values"),
        (lambda *result: (*result[:4], None), "info dict"),
        (lambda *result: (result[0], np.nan, *result[2:]), "reward must be one finite number"),
        (lambda *result: (result[0], -np.inf, *result[2:]), "reward must be one finite number"),
        (lambda *result: (result[0], [1, 2], *result[2:]), "reward must be one finite number"),
        (lambda *result: (result[0], None, *result[2:]), "reward must be one finite number"),
        (lambda *result: (result[0] * np.nan, *result[1:]), "observation is not finite"),
    ],
)
def test_malformed_step_stops_run_with_cause_and_seed(
    command, monkeypatch, tmp_path, edit_result, cause
):
    edit_step(monkeypatch, edit_result)
    error = command.get_error(cue.SETTINGS)
    assert cause in error and f"seed {cue.step_log[-1]}." in error
    assert not list(tmp_path.rglob("*.npz"))


@pytest.mark.parametrize(
    ("reset", "cause"),
    [
        (lambda env, **_: np.zeros(2), "reset must return two values"),
        (lambda env: (np.zeros(2), {}), "reset must take the keywords seed and options"),
    ],
)
def test_reset_of_old_api_is_refused(command, monkeypatch, reset, cause):
    monkeypatch.setattr(cue.Cue, "reset", reset)
    assert cause in command.get_error(cue.SETTINGS)


def test_endless_episode_is_truncated_at_stated_limit(monkeypatch):
    monkeypatch.setattr(episode_runner, "DEFAULT_MAX_DECISIONS", 25)
    (episode,) = play_cue(build_cue(2, max_episode_steps=-1), [0], EVALUATION)
    assert (episode.info.frames_played, episode.info.is_terminated) == (50, False)
    assert episode.info.verdict["ending"].startswith("truncated at")
    assert play_cue(build_cue(max_episode_steps=40), [0], EVALUATION)[0].info.frames_played == 40


@pytest.mark.parametrize(
    "render",
    [
        lambda env: 1 / 0,
        lambda env: None,
        lambda env: np.zeros((9, 9, 4), np.uint8),
        lambda env: np.zeros((9, 9), np.uint8),
    ],
)
def test_any_rendering_gives_rgb_video_frame(monkeypatch, render):
    monkeypatch.setattr(cue.Cue, "render", render)
    with EpisodeRunner(build_cue(form="stack"), 0, EVALUATION, is_rendered=True) as runner:
        frame = runner.render_frame()
    assert (frame.shape[2:], frame.dtype) == ((3,), np.uint8)


def test_replay_blames_ignored_seed(command, run_cue, monkeypatch):
    rng, reset = np.random.default_rng(0), cue.Cue.reset
    monkeypatch.setattr(cue.Cue, "reset", lambda env, **_: reset(env, seed=int(rng.integers(999))))
    run_cue({"test_suite.trials": 4})
    settings = cue.SETTINGS | NO_TRAINING | {"test_suite.is_reload_planning_session": True}
    assert command.get_exit_status(settings) == 1 and "ignores its seed" in command.stderr


def test_wrappers_shape_input_and_training_reward_but_not_score(run_cue, command):
    wrappers = [
        {"name": "ReshapeObservation", "arguments": {"shape": [2, 1]}},
        {"name": "TimeLimit", "arguments": {"max_episode_steps": 6}},
        "cue:Inverted",
    ]
    result = run_cue(cue.LEARN | {"wrappers": wrappers}, offset=2)
    assert "float32 (2, 1)" in command.stderr and "at most 6 frames" in command.stderr
    assert get_returns(result) == [2 * 6] * 4  # it avoids the reward, and is scored by the game's
    assert "set that key yourself" in command.get_error(cue.SETTINGS | NO_TRAINING)
    env = epls.make_env("cue:Cue-v0", wrappers=wrappers)
    assert isinstance(env, gymnasium.Env) and env.reset(seed=0)[0].shape == (2, 1)


def test_stored_wrappers_are_adopted_and_others_refused(run_cue, command):
    wrappers = [{"name": "FrameStackObservation", "arguments": {"stack_size": 2}}]
    expected = get_returns(run_cue({"wrappers": wrappers}))
    assert get_returns(run_cue(NO_TRAINING)) == expected
    assert "wrappers is []" in command.get_error(cue.SETTINGS | NO_TRAINING | {"wrappers": []})


@pytest.mark.parametrize(
    ("wrapper", "cause"),
    [
        ("TimeLimt", "Did you mean TimeLimit?"),
        ("TimeLimit", "max_episode_steps"),
        ("NormalizeObservation", "statistics would restart"),
        ("cue:Absent", 'no wrapper "Absent"'),
        ({"name": "TimeLimit", "max_episode_steps": 3}, "max_episode_steps"),
        ({"name": "cue:Inverted", "arguments": {"api_key": "hunter2"}}, "credential"),
    ],
)
def test_invalid_wrapper_is_refused_with_cause(command, wrapper, cause):
    error = command.get_error(cue.SETTINGS | {"wrappers": [wrapper]})
    assert cause in error and "wrappers" in error and "hunter2" not in error
