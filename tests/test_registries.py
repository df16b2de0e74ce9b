"""Adding a stage or policy kind requires only its registry entry."""

from pathlib import Path

import numpy as np
import pytest

import epls
from epls.policies.evolution.factory import prepare_evolution
from epls.policies.evolution.task import EvolutionTask
from epls.policies.policy import EvolvedPolicy
from epls.policies.registry import POLICY_KINDS, PolicyKind, register_policy_kind
from epls.stages import pipeline
from epls.stages.stage import Artifact, Stage
from epls.utility.config.settings import Settings


class ConstantSettings(Settings):
    scale: float = 1.0


class ConstantPolicy(EvolvedPolicy):
    def __init__(self, game, settings):
        self.game, self.scale, self.size = game, settings.scale, game.action_space.size
        self.weights = np.zeros(self.size, np.float32)

    def begin_with_weights(self, weights, episode_seed):
        return weights

    def act(self, agent_states, observations, previous_actions):
        return self.scale * np.tanh(agent_states)


def build_policy(game, basis, seed):
    return ConstantPolicy(game, basis)


def prepare_training(context):
    constant_settings = context.settings.get_block(ConstantSettings)
    policy = context.build_policy(constant_settings, context.action_repeat)
    task = EvolutionTask(
        policy, context.entry.get_scenario(None), context.settings, context.runner, context.seed
    )
    return prepare_evolution(
        task, constant_settings, context.compute_fingerprint(context.action_repeat)
    )


def test_registered_policy_kind_trains_evaluates_and_loads(command, request):
    request.addfinalizer(lambda: POLICY_KINDS.pop("constant"))
    register_policy_kind(PolicyKind("constant", {"constant": ConstantSettings}, "vector", __name__))
    policy_settings = {
        "kind": "constant",
        "generations": 2,
        "max_frames": 8,
        "validation_trials": 1,
    }
    policy_settings |= {"constant": {"scale": 0.01}, "fixed_cores": 1}
    settings = {"game": "Pendulum-v1", "experiment_name": "Constant", "is_train_policy": True}
    result = command(settings | {"policy": policy_settings, "test_suite.scenarios": []})
    assert result["train_policy"]["parameters"] == 1 and "constant policy: score" in command.stderr
    assert 0 < abs(epls.load_agent("Constant").act(np.zeros(3, np.float32)).item()) <= 0.02


def test_declared_inputs_determine_stage_order_and_validation(command, monkeypatch):
    def count_episodes(config, experiment, workers):
        return {"count": len(list(experiment.directory.glob("data/*.npz")))}

    flag = "play.is_save_importance"  # any boolean key that enables no other stage
    stage = Stage("count", flag, count_episodes, inputs=lambda _: [Artifact.EPISODES])
    monkeypatch.setattr(pipeline, "STAGES", [stage, *pipeline.STAGES])
    settings = {flag: True, "is_train_vae": False, "is_train_mdrnn": False}
    assert "Set is_generate_data" in command.get_smoke_error(settings | {"is_generate_data": False})
    assert not list(Path().iterdir())
    result = command.run_smoke(settings)
    assert list(result) == ["generate_data", "count"] and result["count"] == {"count": 6}


@pytest.mark.parametrize("name", ["rhea", "rolling_horizon", "two words"])
def test_register_planner_rejects_duplicate_or_invalid_name(name):
    with pytest.raises(epls.InputError, match="needs a new name"):
        epls.register_planner(name, epls.HorizonSettings)(epls.Planner)
