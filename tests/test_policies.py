import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from conftest import NO_TRAINING, Command

import epls
from epls.environment.episode_runner import RolloutSettings
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import build_config
from epls.experiments.experiment import POLICY_FILE
from epls.experiments.factories import build_game, build_planning_agent
from epls.experiments.trainers import policy as policy_training
from epls.policies.controller.agent import Controller
from epls.policies.controller.evaluator import DreamEvaluator, collect_contexts
from epls.policies.evolution import trainer
from epls.policies.evolution.evaluator import GameEvaluator
from epls.policies.mlp.agent import MlpPolicy
from epls.policies.mlp.evaluator import CompiledEvaluator
from epls.policies.mlp.settings import MlpSettings
from epls.policies.stored import StoredPolicy
from scripts.reference_swing_up import simulate_episode

SWING_UP, SLIME_VOLLEY = "epls/SwingUp-v0", "epls/SlimeVolley-v0"
MLP_SETTINGS = {
    "game": SWING_UP,
    "experiment_name": "P",
    "is_train_policy": True,
    "policy": {"generations": 6, "validate_every": 2, "validation_trials": 4, "max_frames": 60},
    "policy.fixed_cores": 1,
    "test_suite.scenarios": [],
    "test_suite.is_run_planning_tests": False,
}
CONTROLLER_SETTINGS = {
    "experiment_name": "C",
    "is_train_policy": True,
    "policy": {"generations": 3, "validation_trials": 1, "max_frames": 20, "fixed_cores": 1},
    "policy.strategy.population_size": 4,
    "policy.controller": {"start_state_count": 1, "dreams": 2},
    "iterative_trainer.sequence_length": 4,
}
POLICY_PATH = Path("runs/P", POLICY_FILE)


def build_mlp_policy(game, action_repeat=1, **settings):
    return MlpPolicy(
        build_game(build_config({"game": game}), action_repeat, "vector"),
        MlpSettings(**settings),
        0,
    )


def sample_weights(policy, count):
    return np.random.default_rng(0).normal(0, 0.5, (count, policy.size)).astype("f4")


def test_compiled_evaluator_matches_reference_swing_up():
    policy = build_mlp_policy(SWING_UP, hidden_units=[10])
    weights = sample_weights(policy, 6)
    assert policy.size == 71
    returns, frames = CompiledEvaluator(policy, policy.game.env_factory.info.simulator, 150)(
        weights, [3, 4]
    )
    expected = [
        [simulate_episode(candidate, seed, 150) for seed in (3, 4)] for candidate in weights
    ]
    assert np.allclose(returns, expected, atol=1e-3) and frames.min() < frames.max() == 150


@pytest.mark.parametrize(
    ("game", "action_repeat", "settings"),
    [
        (SLIME_VOLLEY, 1, {"input_size": 8}),
        (SWING_UP, 3, {"is_time_input": True, "activation": "relu", "output": "linear"}),
        (SWING_UP, 1, {"is_output_noise": True, "hidden_units": [], "output": "sigmoid"}),
        (SLIME_VOLLEY, 2, {"output": "softmax"}),
    ],
)
def test_compiled_evaluator_matches_game_evaluator(game, action_repeat, settings):
    policy = build_mlp_policy(game, action_repeat, **{"hidden_units": [6]} | settings)
    weights, rollout_settings = (
        sample_weights(policy, 4),
        RolloutSettings(Scenario("truncated", max_frames=140)),
    )
    compiled_result = CompiledEvaluator(policy, policy.game.env_factory.info.simulator, 140)(
        weights, [7, 8]
    )
    reference_result = GameEvaluator(policy, rollout_settings)(weights, [7, 8])
    assert (
        np.allclose(compiled_result.returns, reference_result.returns, atol=1e-3)
        and compiled_result.returns.any()
    )
    assert np.array_equal(compiled_result.frames, reference_result.frames)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"output": "linear"}, [1, -0.5, 0]),
        ({"output": "tanh"}, np.tanh([2, -0.5, 0])),
        ({"output": "sigmoid"}, 2 / (1 + np.exp([-2, 0.5, 0])) - 1),
        ({"output": "softmax"}, 2 * np.exp([2, -0.5, 0]) / np.exp([2, -0.5, 0]).sum() - 1),
    ],
)
def test_output_activations_map_to_action_range(settings, expected):
    policy = build_mlp_policy(SLIME_VOLLEY, hidden_units=[], **settings)
    policy.weights[-3:] = 2, -0.5, 0
    assert np.allclose(
        policy.act([policy.begin(0)], {"vector": np.ones((1, 12), "f4")}, None), [expected]
    )


def test_swing_up_is_learned_from_scratch(command):
    result = command({"test_suite.scenarios": [], "test_suite.trials": 20}, "--preset", "swingup")
    assert result["train_policy"]["parameters"] == 71
    assert result["planning_tests"]["random_start"]["mean"] > 890


def test_gymnasium_policy_trains_and_runs_in_every_stage_and_api(command):
    settings = MLP_SETTINGS | {"game": "CartPole-v1", "policy.mlp.hidden_units": []}
    settings |= {"policy.generations": 40, "policy.target_score": 150, "policy.max_frames": 150}
    settings |= {"game_arguments": {"max_episode_steps": 150}, "policy.strategy.sigma": 1}
    playback_settings = {
        "is_play": True,
        "test_suite.is_run_planning_tests": True,
        "test_suite.is_video": True,
    }
    result = command(settings | playback_settings)
    score = result["planning_tests"]["random_start"]
    assert result["train_policy"]["generations"] < 40 and score["mean"] > 100
    assert result["play"]["returns"] == score["returns"][:1] and Path(score["video"]).exists()
    replay_settings = settings | {
        "is_train_policy": False,
        "test_suite.is_reload_planning_session": True,
    }
    assert command(replay_settings)["replay"]["returns"] == score["returns"]
    report = Path("runs/P/report.html").read_text()
    assert "mlp policy" in report and "Evolution" in report and "Left out" not in command.stderr

    agent, env = epls.load_agent("P"), gymnasium.make("CartPole-v1", max_episode_steps=150)
    (observation, _), frame_count, done_flags = env.reset(seed=1), 0, [False]
    while not any(done_flags):
        observation, _, *done_flags, _ = env.step(agent.act(observation))
        frame_count += 1
    assert frame_count == score["returns"][1]
    with pytest.raises(epls.InputError, match="not a CartPole-v1 observation"):
        agent.act(np.zeros(5))


@pytest.mark.parametrize(
    "game", ["fake_envs:VectorObservation-v0", "FrozenLake-v1", "BipedalWalker-v3"]
)
def test_vector_games_train_and_evaluate(command, game):
    small_settings = {
        "policy.generations": 1,
        "policy.strategy.population_size": 4,
        "policy.max_frames": 5,
    }
    small_settings |= {"game_arguments": {"max_episode_steps": 8}, "test_suite.is_video": True}
    result = command(
        MLP_SETTINGS | small_settings | {"game": game, "test_suite.is_run_planning_tests": True}
    )
    assert Path(result["planning_tests"]["random_start"]["video"]).exists()


def test_game_that_prints_and_fails_to_render_still_produces_json_and_video(tmp_path, capfd):
    settings = MLP_SETTINGS | {"game": "fake_envs:RenderError-v0", "runs_dir": str(tmp_path)}
    settings |= {"test_suite.is_run_planning_tests": True, "test_suite.is_video": True}
    result = Command(capfd)(settings)
    assert Path(result["planning_tests"]["random_start"]["video"]).exists()


def load_weights_and_history(directory):
    history = json.loads((directory / "policy_history.json").read_bytes())
    rows = [{key: row[key] for key in row if key != "seconds"} for row in history]
    return StoredPolicy.load(directory / POLICY_FILE).weights.tolist(), rows


@pytest.mark.parametrize(
    "settings",
    [
        MLP_SETTINGS | {"policy.is_returning_to_best": True, "policy.is_capping_episodes": True},
        CONTROLLER_SETTINGS | {"policy.generations": 6, "policy.validate_every": 2},
    ],
    ids=["mlp", "controller"],
)
def test_resumed_evolution_matches_uninterrupted_policy(command, monkeypatch, settings):
    settings = settings | {"test_suite.is_run_planning_tests": False}
    command(settings | {"experiment_name": "Uninterrupted"})
    run_generation = trainer._run_generation

    def interrupt_at_generation_3(task, trainer_state):
        if trainer_state.strategy.generation == 3:
            raise KeyboardInterrupt
        return run_generation(task, trainer_state)

    with monkeypatch.context() as patch:
        patch.setattr(policy_training, "_CHECKPOINT_INTERVAL_SECONDS", -1)
        patch.setattr(trainer, "_run_generation", interrupt_at_generation_3)
        assert command.get_exit_status(settings | {"experiment_name": "Resumed"}) == 130
    command(settings | {"experiment_name": "Resumed"})
    assert "has reached generation 3" in command.stderr
    assert load_weights_and_history(Path("runs/Resumed")) == load_weights_and_history(
        Path("runs/Uninterrupted")
    )


def test_evolution_is_independent_of_worker_count_and_extends_to_more_generations(command):
    settings = MLP_SETTINGS | {"policy.episodes_per_batch": 16}
    command(settings | {"experiment_name": "Two", "policy.fixed_cores": 2})
    command(settings | {"policy.generations": 2})
    command(settings)
    assert load_weights_and_history(Path("runs/P")) == load_weights_and_history(Path("runs/Two"))
    assert "has reached generation 2" in command.stderr


def test_best_policy_is_saved_without_survival_bonus_and_backed_up_on_replacement(command):
    best = command(MLP_SETTINGS | {"policy.survival_bonus": 100})["train_policy"]["best"]
    stored, (_, history) = (
        StoredPolicy.load(POLICY_PATH),
        load_weights_and_history(POLICY_PATH.parent),
    )
    assert best["mean"] == max(row["mean"] for row in stored.metadata.iterations) < 1000
    assert history[0]["fitness_mean"] > 100 * history[0]["length_mean"]
    original_bytes = POLICY_PATH.read_bytes()
    command(MLP_SETTINGS)
    assert Path("runs/P/backups/replaced_1", POLICY_FILE).read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("settings", "expected_message"),
    [
        ({"game": "CarRacing-v3", "policy.kind": "mlp"}, "set policy.kind to controller"),
        ({"policy.kind": "controller"}, "no world model"),
        ({"is_train_policy": False, "agent": "policy", "is_play": True}, "no policy"),
        ({"policy.mlp.hidden_units": [10**6, 10**6]}, "policy.mlp.hidden_units"),
        (
            {"policy": {"kind": "controller", "controller": {"dream_settings": {"seed": 1}}}},
            "dream_settings takes keys under",
        ),
        ({"is_play": True, "is_dream_play": True}, "is_dream_play needs a world model"),
        ({"cluster.address": "local"}, "cluster.address"),
    ],
)
def test_invalid_settings_are_rejected_with_cause(command, settings, expected_message):
    assert expected_message in command.get_error(MLP_SETTINGS | settings)


def test_one_step_dream_return_matches_planner_objective(config, pretrained_model):
    planner = build_planning_agent(config, pretrained_model)
    controller, model = Controller(planner.game, planner.model), planner.model
    rollout_settings = RolloutSettings(None, max_decisions=9)
    ((contexts, _),) = collect_contexts(
        controller, planner.game.training.create_explorer(0), rollout_settings, [1_000_000]
    )
    weights = sample_weights(controller, 3) / 10
    evaluator = DreamEvaluator(
        controller, planner.objective, 1, None, {0: contexts[2], 1: contexts[-1]}
    )
    returns = evaluator(weights, [0, 1]).returns
    with torch.inference_mode():
        state = model.burn_in_state(torch.from_numpy(contexts[-1:]))
        layer = weights[2].reshape(-1, 2)
        action = torch.tanh(
            state.features.float() @ torch.tensor(layer[:-1]) + torch.tensor(layer[-1])
        )
        (next_state,), predictions = model.imagine(state, action[:, None, None])
        expected = planner.objective.compute_returns(model, predictions, action[None], next_state)
    assert returns[2, 1] == pytest.approx(expected.item(), abs=0.05)
    assert np.ptp(returns) > 0.1


def test_controller_evolves_in_dream_then_game_and_planner_remains_default(
    command, trained_directory
):
    settings = CONTROLLER_SETTINGS | NO_TRAINING | {"experiment_name": "Smoke", "is_play": True}
    settings |= {"policy.controller.dream_generations": 2, "is_dream_play": True}
    score = command(settings)["planning_tests"]["planning_left_turn_test"]
    assert "Smoke/world_model.safetensors" in command.stderr.replace("\\", "/")
    assert [row["length_max"] for row in load_weights_and_history(trained_directory)[1]] == [
        0,
        0,
        20,
    ]
    command({"experiment_name": "Smoke"})
    assert ", RHEA: score" in command.stderr
    (trained_directory / "world_model.safetensors").unlink()
    controller_score = command({"experiment_name": "Smoke"})["planning_tests"][
        "planning_left_turn_test"
    ]
    assert controller_score["returns"] == score["returns"]


@pytest.mark.parametrize(
    ("settings", "min_score"),
    [
        ({"game": SWING_UP}, 880),
        ({"game": SLIME_VOLLEY}, 1),
        (
            {"experiment_name": "Controller_CarRacing", "test_suite.is_stock_environment": False},
            880,
        ),
    ],
)
def test_pretrained_policies_reach_minimum_score(command, settings, min_score):
    (score,) = command(settings | {"test_suite.scenarios": []})["planning_tests"].values()
    assert score["mean"] >= min_score
