"""As a library, EPLS does not modify the caller's global RNG state or logging configuration."""

import logging

import numpy as np
import pytest
import torch

import epls
from epls.experiments.config_loading import build_config
from epls.stages.pipeline import run_pipeline

POLICY_SETTINGS = {"is_train_policy": True, "policy.validation_trials": 1, "policy.fixed_cores": 1}
POLICY_SETTINGS |= {"test_suite.scenarios": [], "test_suite.is_run_planning_tests": False}
WARM_START = {"teacher": "Smoke", "keys": 1, "key_generations": 1, "rounds": 0}
WARM_START |= {"decisions": 1, "fitting_steps": 2, "trials": 1}


@pytest.fixture
def assert_global_rngs_unchanged():
    torch_state, numpy_state = torch.get_rng_state(), np.random.get_state()[1].copy()

    def check_rng_states():
        assert torch.equal(torch.get_rng_state(), torch_state)
        assert np.array_equal(np.random.get_state()[1], numpy_state)

    return check_rng_states


@pytest.mark.parametrize(
    "name", [None, "Controller_CarRacing", "FTW_PongDuel", "Simplicial_Imitation"]
)
def test_load_agent_preserves_global_rng_state(assert_global_rngs_unchanged, name):
    epls.load_agent(name)
    assert_global_rngs_unchanged()


def test_training_preserves_global_rng_state(command, assert_global_rngs_unchanged):
    command.run_smoke({"mdrnn.actor_critic_units": 4})
    learning = {"frames": 64, "envs_per_actor": 2, "unroll": 8, "validations": 1}
    command(POLICY_SETTINGS | {"game": "epls/PongDuel-v0", "policy.learning": learning})
    attention = {"kind": "attention", "generations": 1, "max_frames": 8, "episodes": 1}
    attention |= {"warm_start": WARM_START, "strategy": {"population_size": 4}}
    planner = {"planning.planning_agent": "RANDOM", "action_repeat": 50}
    command(
        POLICY_SETTINGS
        | planner
        | {
            "experiment_name": "Attention",
            "policy": attention | {"validation_trials": 1, "fixed_cores": 1},
        }
    )
    assert_global_rngs_unchanged()


def test_messages_are_log_records_handled_by_caller(caplog, capsys, command):
    config = build_config(
        {"game": "epls/SwingUp-v0", "test_suite.is_video": False, "test_suite.fixed_cores": 1}
    )
    run_pipeline(config)
    assert capsys.readouterr() == ("", "") and not caplog.records
    with caplog.at_level(logging.INFO, "epls"):
        run_pipeline(config)
    assert any(message.startswith("random_start, mlp policy: score") for message in caplog.messages)
    command({"game": "epls/SwingUp-v0", "test_suite.scenarios": []})
    assert "mlp policy: score" in command.stderr and not logging.getLogger("epls").handlers
