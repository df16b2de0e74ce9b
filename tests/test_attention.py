import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import epls
from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import load_config
from epls.experiments.factories import build_game
from epls.policies.attention.agent import AttentionPolicy
from epls.policies.attention.network import AttentionNetwork
from epls.policies.attention.settings import AttentionSettings
from epls.policies.attention.task import initialize_weights
from epls.policies.evolution.evaluator import GameEvaluator
from epls.utility.media.images import draw_attention_boxes
from epls.utility.storage.tensor_files import load_tensors

PRETRAINED_SETTINGS = {"experiment_name": "Attention_CarRacing"}
EVOLUTION_SETTINGS = {
    "experiment_name": "Resumed",
    "is_train_policy": True,
    "policy": {"kind": "attention", "generations": 2, "episodes": 1, "fixed_cores": 1},
    "policy.strategy.population_size": 4,
    "policy.validation_trials": 1,
    "test_suite.is_run_planning_tests": False,
}


def sample_blocky_frames(rng, frame_count):
    """Return frames of uniform blocks, as in games, with noise in the top-left corner."""
    frames = rng.integers(256, size=(frame_count, 4, 4, 3)).repeat(24, axis=1).repeat(24, axis=2)
    frames[:, :30, :30] = rng.integers(256, size=(frame_count, 30, 30, 3))
    return frames.astype(np.uint8)


def compute_reference_importance(projections, frame, patch_size, stride):
    corners = [
        (top, left)
        for top in range(0, frame.shape[0] - patch_size + 1, stride)
        for left in range(0, frame.shape[1] - patch_size + 1, stride)
    ]
    patches = [frame[y : y + patch_size, x : x + patch_size].ravel() / 255 for y, x in corners]
    queries, keys = np.split(
        np.array([projections[:, :-1] @ p + projections[:, -1] for p in patches]), 2, axis=1
    )
    importance = np.zeros(len(patches))
    for query in queries:
        logits = keys @ query / np.sqrt(3 * patch_size * patch_size)
        importance += np.exp(logits - logits.max()) / np.exp(logits - logits.max()).sum()
    return importance, corners


def test_parameter_counts_match_paper():
    assert [AttentionNetwork(AttentionSettings(), n).size for n in (3, 1)] == [3667, 3633]


@given(st.integers(0, 999), st.sampled_from([0.02, 0.3, 5]), st.integers(3, 9), st.integers(4, 9))
def test_importance_matches_reference_implementation(seed, scale, patch_size, stride):
    rng, crop = np.random.default_rng(seed), [seed % 3, 10, 5, seed % 7]
    network = AttentionNetwork(
        AttentionSettings(patch_size=patch_size, stride=stride, crop=crop), 3
    )
    frames, projections = (
        sample_blocky_frames(rng, 2),
        rng.normal(0, scale, (2, *network.shapes["projections"])),
    )
    importances = network.compute_importances(projections.astype(np.float32), frames)
    for actual, frame_projections, frame in zip(importances, projections, frames, strict=True):
        expected, _ = compute_reference_importance(
            frame_projections, frame[crop[0] : -10, 5 : 96 - crop[3]], patch_size, stride
        )
        assert actual.ravel() == pytest.approx(expected, rel=2e-3, abs=1e-4)


def test_batched_population_actions_match_pytorch_lstm(config):
    policy = AttentionPolicy(build_game(config, 4, "screen"), AttentionSettings())
    population = [4 * initialize_weights(policy.network, seed) for seed in range(3)]
    agent_states = [policy.begin_with_weights(weights, 0) for weights in population]
    frame_batches = np.random.default_rng(0).integers(256, size=(4, 3, 96, 96, 3), dtype=np.uint8)
    actions = np.array(
        [policy.act(agent_states, {"image": frames}, None) for frames in frame_batches]
    )
    for env_index, weights in enumerate(population):
        parameters, cell, state = (
            policy.network.unpack_weights(weights),
            torch.nn.LSTMCell(20, 16),
            None,
        )
        for name, suffix in (("input", "ih"), ("recurrent", "hh")):
            getattr(cell, f"weight_{suffix}").data = torch.tensor(parameters[name][:, :-1])
            getattr(cell, f"bias_{suffix}").data = torch.tensor(parameters[name][:, -1])
        for step, frame in enumerate(frame_batches[:, env_index]):
            importance, corners = compute_reference_importance(
                parameters["projections"], frame, 7, 4
            )
            centers = (np.array(corners)[np.argsort(-importance)[:10]] + 3) / 96
            state = cell(torch.tensor(centers.ravel(), dtype=torch.float32), state)
            expected = np.tanh(parameters["output"] @ np.append(state[0].detach(), 1))
            assert actions[step, env_index] == pytest.approx(expected, abs=1e-4)


def test_identical_patches_tie_exactly_and_are_selected_in_index_order():
    network, uniform_frames = (
        AttentionNetwork(AttentionSettings(), 3),
        np.full((1, 96, 96, 3), 77, np.uint8),
    )
    importance = network.compute_importances(
        network.unpack_weights(initialize_weights(network, 0)[None])["projections"], uniform_frames
    )
    assert len(np.unique(importance)) == 1
    assert network.select_top_corners(importance)[0].tolist() == [[0, 4 * n] for n in range(10)]


def test_action_adapters_match_paper(config):
    car_adapter = build_game(config, 1, "screen").action_adapter
    assert car_adapter.to_command(np.array([0.5, 0.0, -1.0])).tolist() == [0.5, 0.5, 0]
    adapter = build_game(
        load_config(None, None, ["game=VizdoomTakeCover-v1"]), 1, "screen"
    ).action_adapter
    assert [adapter.to_command(np.array([a])) for a in (0.34, 0.33, -0.33, -0.34)] == [1, 0, 0, 2]


def test_attention_box_opacity_decreases_with_rank():
    boxes = np.array([(0, 0, 0.25, 0.5), (0.5, 0.5, 1, 1)])
    image = draw_attention_boxes(np.zeros((2, 4, 3), np.uint8), boxes)
    assert image[..., 0].tolist() == [[255, 0, 0, 0], [0, 0, 128, 128]]


def test_grass_penalty_and_no_reward_timeout_apply_only_in_training(config):
    penalty_config = config.apply_overrides({"real_environment.car_racing.grass_penalty": 3.0})
    policy = AttentionPolicy(build_game(penalty_config, 4, "screen"), AttentionSettings())
    policy.network.unpack_weights(policy.weights)["output"][:, -1] = (0, 1, -9)  # no steering
    rollout_settings, weights = (
        RolloutSettings(Scenario("lap", max_frames=240)),
        policy.weights[None],
    )
    (episode,) = play_episodes(policy.game, policy, [2], rollout_settings)
    assert (
        GameEvaluator(policy, rollout_settings)(weights, [2]).returns.item() == episode.info.score
    )
    assert (
        GameEvaluator(policy, rollout_settings, True)(weights, [2]).returns.item()
        < episode.info.score - 100
    )
    assert GameEvaluator(policy, rollout_settings, True, 20)(weights, [2]).frames.item() < 200


def test_resumed_evolution_matches_uninterrupted_weights(command):
    command(EVOLUTION_SETTINGS | {"policy.generations": 1, "policy.validate_every": 1})
    command(EVOLUTION_SETTINGS | {"policy.validate_every": 1})
    command(EVOLUTION_SETTINGS | {"policy.validate_every": 1, "experiment_name": "Uninterrupted"})
    resumed, uninterrupted = (
        load_tensors(next(Path(f"runs/{name}/evolutions").iterdir()))[0]["strategy.mean"]
        for name in ("Resumed", "Uninterrupted")
    )
    assert resumed.any() and torch.equal(resumed, uninterrupted)


def test_short_warm_start_learns_road_following_and_is_cached(command):
    warm_start = {"keys": 1, "key_generations": 15, "rounds": 0, "decisions": 8, "trials": 1}
    warm_start |= {"fitting_steps": 800}
    settings = EVOLUTION_SETTINGS | {
        "policy.warm_start": warm_start | {"teacher": "World_Model_Random"}
    }
    settings |= {
        "policy.strategy.sigma": 0.001,
        "policy.validation_trials": 4,
        "policy.max_frames": 8,
    }
    assert command(settings)["train_policy"]["best"]["mean"] > 150
    command(settings | {"policy.strategy.sigma": 0.002, "policy.generations": 1})
    assert "Warm start" not in command.stderr


def test_play_saves_screenshots_and_importances_on_request(command):
    settings = {"is_play": True, "play": {"screenshot_every": 50, "is_save_importance": True}}
    result = command(PRETRAINED_SETTINGS | settings)
    directory = Path(result["play"]["video"]).parent
    importances = np.load(directory / "importance_seed_0.npy")
    assert importances.shape == (50, 23, 23)
    assert importances.sum(axis=(1, 2)) == pytest.approx(529, rel=1e-4)
    assert [Image.open(p).size for p in directory.glob("screenshots/*.png")] == [(960, 600)] * 2
    trial = np.load(
        Path(result["planning_tests"]["planning_left_turn_test"]["session"]) / "trials/0.npz"
    )
    assert trial["focus"].shape == (50, 10, 4)
    assert "<h2>Attention" in Path("runs/Attention_CarRacing/report.html").read_text()


def test_pretrained_agent_drives_stock_environment_through_api():
    env, agent = epls.make_env("CarRacing-v3"), epls.load_agent("Attention_CarRacing")
    observation, score = env.reset(seed=1)[0], 0
    for _ in range(250):
        observation, reward, *_ = env.step(agent.act(observation))
        score += reward
    assert score > 150


def test_race_reports_winner_and_replay_requires_same_opponent(command):
    race_settings = {
        "test_suite.scenarios": [],
        "test_suite.trials": 1,
        "opponent": "Attention_CarRacing",
    }
    race_settings |= {"experiment_name": "Controller_CarRacing"}
    (result,) = command(race_settings)["planning_tests"].values()
    assert result["endings"] == ["won"] and result["mean"] > 850
    assert json.loads(Path("runs/Controller_CarRacing/scores.json").read_text())[0]["conditions"]
    replay_settings = race_settings | {
        "test_suite.is_reload_planning_session": True,
        "opponent": None,
    }
    assert "set opponent to" in command.get_error(replay_settings)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"policy.attention.crop": [50, 45, 0, 0]}, "fewer than top_patches"),
        ({"policy.warm_start.teacher": "Nobody"}, "no world model"),
        ({"policy.warm_start.teacher": "World_Model_TakeCover"}, "was trained on"),
        ({"policy.warm_start.teacher_settings": {"seed": 1}}, "teacher_settings takes keys"),
        ({"policy.warm_start.teacher": "World_Model_Random", "policy.kind": "controller"}, "kind"),
        ({"opponent": "Nobody"}, "Nobody"),
        ({"game_arguments": {"modification": "wall"}}, "Use color, bar, blob"),
    ],
)
def test_invalid_settings_are_rejected_with_cause(command, settings, cause):
    assert cause in command.get_error(EVOLUTION_SETTINGS | settings)
