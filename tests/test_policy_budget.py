"""The policies' step budget, task summary, action masks and wrappers."""

import shutil
from pathlib import Path

import corridor
import counting_game
import numpy as np
import pytest
from conftest import format_set_arguments, read_files

from epls import cli
from epls.environment.games.box_world.simulator import BridgeBoxWorld
from epls.environment.games.pong_duel.simulator import PongDuel
from epls.environment.games.swing_up.simulator import SwingUp
from epls.experiments import report
from epls.experiments.artifacts import load_model
from epls.experiments.config_loading import build_config
from epls.experiments.factories import build_policy
from epls.experiments.fingerprints import fingerprint_policy_training
from epls.experiments.task_summary import INPUT_IMAGE_FILE
from epls.policies.evolution import factory as evolution_factory
from epls.policies.stored import StoredPolicy
from epls.policies.vtrace import factory as vtrace_factory
from epls.utility.config.layers import unflatten_keys
from epls.utility.spaces.observations import MASK_KEY

BUDGET_KEY, COUNTER_PATH = "max_environment_steps", Path("steps")
GAME = corridor.SETTINGS | {
    "game": "counting_game:Counting-v0",
    "game_arguments": {"counter_path": str(COUNTER_PATH)},
    "test_suite.is_run_planning_tests": False,
}
MLP = GAME | {"is_train_policy": True, "policy.generations": 1000, "policy.validate_every": 3}
MLP |= {"policy.episodes": 1}
CONTROLLER = {
    "policy.kind": "controller",
    "policy.controller": {"world_model": "Teacher", "start_state_count": 1, "dreams": 2},
}
STUDENT = {
    "policy.kind": "attention",
    "policy.attention": {"stride": 32, "top_patches": 2},
    "policy.warm_start": {"teacher": "Teacher", "keys": 2, "key_generations": 1, "rounds": 1}
    | {"decisions": 2, "trials": 1, "fitting_steps": 1},
}
GENERATION_STEPS, VALIDATION_STEPS = (count * counting_game.EPISODE_LIMIT for count in (4, 2))


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    for module in (evolution_factory, vtrace_factory):
        monkeypatch.setattr(module, "write_history", lambda *_: None)


@pytest.fixture(scope="module")
def teacher_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("teacher"))
        patch.setattr(report, "write_report", lambda *_: None)
        settings = GAME | corridor.TRAIN | {"experiment_name": "Teacher", BUDGET_KEY: 100}
        assert cli.main(format_set_arguments(settings)) == 0
    return directory


@pytest.fixture
def teacher(command, teacher_directory):
    """Copy a world model, and the counter of the steps that it took."""
    shutil.copytree(teacher_directory, ".", dirs_exist_ok=True)


def count_steps():
    return COUNTER_PATH.stat().st_size if COUNTER_PATH.exists() else 0


def load_policy():
    return StoredPolicy.load(Path("runs/X/policy.safetensors"))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"action_repeat": 4},
        {"wrappers": ["counting_game:StepOnReset"]},
        {"policy.fixed_cores": 2, "policy.episodes_per_batch": 1},
    ],
)
def test_mlp_uses_budget_up_to_one_generation(command, settings):
    result = command(MLP | settings | {BUDGET_KEY: 200})["train_policy"]
    assert result["frames"] == count_steps()
    assert 200 - GENERATION_STEPS - VALIDATION_STEPS < count_steps() <= 200


@pytest.mark.parametrize(
    ("settings", "max_remainder"),
    [
        (CONTROLLER, 32 * 6 + 12),
        (CONTROLLER | {"policy.controller.dream_generations": 0}, 36),
        (STUDENT, 36),
    ],
)
def test_budget_includes_world_model(command, teacher, settings, max_remainder):
    frames = command(MLP | settings | {BUDGET_KEY: 500})["train_policy"]["frames"]
    assert 500 - max_remainder < frames == count_steps() <= 500
    assert command.stderr.count("Acts in Dict") == 1


@pytest.mark.parametrize(("settings", "step_offset"), [({}, 100), (CONTROLLER, 250), (STUDENT, 25)])
def test_interrupted_steps_count(command, teacher, monkeypatch, settings, step_offset):
    unrelated_steps = 0 if settings else count_steps()
    monkeypatch.setattr(counting_game, "interrupt_at_step", count_steps() + step_offset)
    settings = MLP | settings | {BUDGET_KEY: 700}
    assert command.get_exit_status(settings) == 130
    frames = command(settings)["train_policy"]["frames"]
    assert count_steps() - unrelated_steps <= frames <= 700


def test_budget_is_an_input_only_if_binding(command):
    settings = MLP | {"policy.generations": 9}
    command(settings)
    unlimited_policy, files = load_policy(), read_files("runs/X/evolutions")
    command(settings | {BUDGET_KEY: 1000})
    assert "already trained" in command.stderr and "Acts in" not in command.stderr
    assert read_files("runs/X/evolutions") == files

    COUNTER_PATH.unlink()
    assert command(settings | {BUDGET_KEY: 100})["train_policy"]["frames"] == count_steps() <= 100
    command(settings | {BUDGET_KEY: 100})
    assert "already trained" in command.stderr
    result = command(settings | {BUDGET_KEY: 1000})["train_policy"]
    assert result["frames"] == count_steps() and result["generations"] == 9
    assert result["continuations"][0]["changes"] == {BUDGET_KEY: [100, 1000]}
    assert load_policy().metadata.fingerprint == unlimited_policy.metadata.fingerprint


def test_unrelated_world_model_shares_the_budget(command):
    command(MLP | {"is_generate_data": True, BUDGET_KEY: 300})
    assert load_policy().metadata.frames < count_steps() <= 300


@pytest.mark.parametrize("settings", [{}, CONTROLLER, STUDENT])
def test_small_budget_is_refused_before_any_step(command, teacher, settings):
    step_count = count_steps()
    error = command.get_error(MLP | settings | {"policy.validation_trials": 50, BUDGET_KEY: 200})
    assert "Raise max_environment_steps by" in error and "Acts in" not in error
    assert count_steps() == step_count and not Path("runs/X", INPUT_IMAGE_FILE).exists()


@pytest.mark.parametrize(
    ("simulator_class", "method_name", "settings"),
    [
        (SwingUp, "step", {"game": "epls/SwingUp-v0", "policy.strategy.sigma": 2}),
        (
            PongDuel,
            "step_players",
            {"game": "epls/PongDuel-v0", "policy.kind": "ftw"}
            | {"policy.learning": {"envs_per_actor": 8, "unroll": 8, "validations": 2}},
        ),
    ],
)
def test_batched_simulator_steps_are_counted(
    command, monkeypatch, simulator_class, method_name, settings
):
    batch_sizes, step_batch = [], getattr(simulator_class, method_name)

    def count_and_step(simulator, states, actions):
        batch_sizes.append(len(states))
        return step_batch(simulator, states, actions)

    monkeypatch.setattr(simulator_class, method_name, count_and_step)
    settings = MLP | settings | {"game_arguments": {"max_episode_steps": 100}, BUDGET_KEY: 1500}
    assert 750 < command(settings)["train_policy"]["frames"] == sum(batch_sizes) <= 1500
    assert "Observes" in command.stderr and Path("runs/X", INPUT_IMAGE_FILE).exists()


def test_interrupted_round_counts(command, monkeypatch):
    batch_sizes, step_batch = [], BridgeBoxWorld.step_players

    def count_and_step(simulator, states, actions):
        batch_sizes.append(len(states))
        if len(batch_sizes) == 20:
            raise KeyboardInterrupt
        return step_batch(simulator, states, actions)

    monkeypatch.setattr(BridgeBoxWorld, "step_players", count_and_step)
    settings = MLP | {
        "game": "epls/BridgeBoxWorld-v0",
        "policy.kind": "relational",
        BUDGET_KEY: 340,
    }
    settings |= {"game_arguments": {"max_episode_steps": 5}, "policy.learning.validations": 1}
    settings["policy.learning"] = {"actor_count": 1, "envs_per_actor": 8, "unroll": 4}
    settings["policy.learning.unrolls_per_round"] = 2
    assert command.get_exit_status(settings) == 130
    result = command(settings)["train_policy"]
    assert result["rounds"] == 4 and sum(batch_sizes) <= result["frames"] <= 340


@pytest.mark.parametrize("is_blank", [False, True])
def test_blank_rendering_is_reported(command, is_blank):
    settings = {"policy.kind": "attention", "policy.attention": STUDENT["policy.attention"]}
    command(MLP | settings | {"policy.generations": 1, "game_arguments": {"is_blank": is_blank}})
    assert ("one constant colour" in command.stderr) == is_blank


@pytest.mark.parametrize("kind", ["mlp", "controller", "attention"])
def test_policy_selects_best_valid_action(teacher, kind):
    config = build_config(unflatten_keys(GAME))
    model_path = Path("runs/Teacher/world_model.safetensors")
    basis = (
        load_model(model_path, config) if kind == "controller" else config.policy.get_value(kind)
    )
    policy = build_policy(config, kind, basis, 1)
    biases = np.array([0.5, 0.9, 0.1, 0.5])  # the runner's fallback would select option 2
    if kind == "attention":
        policy.network.unpack_weights(policy.weights)["output"][:, -1] = biases
    else:
        policy.weights[-4:] = biases
    spec = policy.game.observation_adapter.spec
    observations = {key: np.zeros((1, *part.shape), part.dtype) for key, part in spec.items()}
    observations[MASK_KEY] = np.array([[True, False, True, True]])
    (action,) = policy.act([policy.begin(0)], observations, np.zeros((1, 4), np.float32))
    assert np.allclose(action, [1, 0, 0, np.tanh(0.5)])


def test_wrappers_apply_to_a_compiled_game(command):
    wrapper = {"name": "TimeLimit", "arguments": {"max_episode_steps": 2}}
    settings = {"game": "epls/SwingUp-v0", "game_arguments": {}, "wrappers": [wrapper]}
    result = command(MLP | settings | {"policy.generations": 1})["train_policy"]
    assert result["frames"] == 2 * (4 + 2)


def test_wrappers_and_observation_enter_the_fingerprint():
    variants = [{}, {"wrappers": ["ClipAction"]}, {"real_environment": {"observation": "state"}}]
    configs = [build_config({"game": "Pendulum-v1"} | variant) for variant in variants]
    assert len({fingerprint_policy_training(config, 1) for config in configs}) == len(variants)
