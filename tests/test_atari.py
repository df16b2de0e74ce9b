"""The Atari 100k protocol: its preprocessing, its frame count and its published scores."""

import gymnasium
import numpy as np
import pytest

from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.registry import find_game_entry
from epls.experiments.config_loading import load_config
from epls.experiments.game_factory import assemble_game
from epls.experiments.multirun.records import _find_published_scores

ale_py = pytest.importorskip("ale_py")

GAME = "ALE/Pong-v5"


def build_protocol_config(settings=None):
    return load_config(preset="atari100k", overrides={"game": GAME} | (settings or {}))


@pytest.fixture(scope="module")
def pong():
    return assemble_game(build_protocol_config(), 1)


def test_protocol_matches_the_stock_emulator_stepped_by_single_frames(pong):
    with (
        pong.env_factory.make_stock() as env,
        gymnasium.make(GAME, frameskip=1, repeat_action_probability=0) as stock_env,
    ):
        noop_count = env.reset(seed=3)[1]["episode_frame_number"]
        stock_env.reset(seed=3)
        for _ in range(noop_count):
            stock_env.step(0)
        pooled_count, total_reward = 0, 0
        for action in np.random.default_rng(0).integers(6, size=120):
            frames, rewards, *_ = zip(*(stock_env.step(action) for _ in range(4)), strict=True)
            frame, reward, *_ = env.step(action)
            assert np.array_equal(frame, np.maximum(*frames[2:])) and reward == sum(rewards)
            pooled_count += not np.array_equal(frame, frames[3])
            total_reward += abs(reward)
    assert pooled_count and total_reward


def test_noop_count_depends_on_the_seed_and_spans_its_range(pong):
    with pong.env_factory.make_stock() as env:
        counts = [env.reset(seed=seed)[1]["episode_frame_number"] for seed in (0, 1, 0)]
        assert counts[0] == counts[2] != counts[1]
        env.unwrapped.max_noop_frames = 3
        assert {env.reset()[1]["episode_frame_number"] for _ in range(20)} == {1, 2, 3}


@pytest.mark.parametrize("max_frames", [4, 7, 50])
def test_noop_frames_count_towards_a_budget_and_never_exceed_it(pong, max_frames, monkeypatch):
    emulated_frames, factory = [], pong.env_factory
    monkeypatch.setattr(
        factory,
        "release_env",
        lambda env: emulated_frames.append(env.unwrapped.ale.getEpisodeFrameNumber()),
    )
    settings = RolloutSettings(None, max_frames=max_frames)
    (episode,) = play_episodes(pong, pong.training.create_explorer(0), [1], settings)
    assert emulated_frames == [episode.info.frames_played]
    assert max_frames - 4 < episode.info.frames_played <= max_frames


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"frameskip": [2, 5]}, "frameskip=(2, 5) must be one positive integer"),
        ({"max_noop_frames": -1}, "max_noop_frames=-1 must not be negative"),
        ({"obs_type": "ram"}, "is_max_pooled needs an observation that is one image"),
        ({"is_max_pooled": "no"}, "is_max_pooled must be true or false"),
    ],
)
def test_invalid_preprocessing_is_rejected_with_its_cause(command, arguments, cause):
    settings = {"game": GAME, "game_arguments": arguments, "test_suite.scenarios": []}
    assert cause in command.get_error(settings, "--preset", "atari100k")


def test_published_scores_stand_only_beside_the_protocol():
    def find_scores(settings):
        return _find_published_scores(build_protocol_config(settings), [], {"generate_data": {}})

    assert find_scores({})["DreamerV3"] == 18.4
    assert find_scores({"game_arguments.repeat_action_probability": 0.25}) == {}
    assert find_scores({"test_suite.trials": 20}) == {}


def test_human_normalised_scores_reproduce_a_published_mean_and_median():
    entry = find_game_entry(GAME)
    ranges = {game: entry.find_score_range(game) for game in entry.protocols[0].scores}
    scores = [
        (entry.protocols[0].scores[game]["DreamerV3"] - low) / (high - low)
        for game, (low, high) in ranges.items()
    ]
    assert [np.mean(scores), np.median(scores)] == pytest.approx([1.63, 0.98], abs=0.005)
    assert len(entry.score_ranges) == 26 and entry.score_ranges.keys() <= gymnasium.registry.keys()
