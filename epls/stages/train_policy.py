"""The stage that trains a policy of the kind that `policy.kind` selects."""

from collections.abc import Mapping
from typing import Any, Self

from epls.experiments.config import Config
from epls.experiments.game_factory import assemble_game
from epls.experiments.policy_conditions import ConfigConditions
from epls.experiments.resources import EpisodeBatches, check_search_limits, check_worker_memory
from epls.policies.registry import POLICY_KINDS
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError


class _LimitedConditions(ConfigConditions):
    """Also checks the planner's limits in each config that a policy kind derives."""

    def override_agent(self, overrides: Mapping[str, Any], source_key: str) -> Self:
        conditions = super().override_agent(overrides, source_key)
        settings = self.settings
        batches = EpisodeBatches(
            settings.validation_trials, settings.episodes_per_batch, settings.fixed_cores
        )
        check_search_limits(conditions._config, batches, source_key)
        return conditions


def get_inputs(config: Config) -> list[Artifact]:
    """Return the world model if this run trains it and the policy kind uses it.

    The policy kind's validation checks any other world model.
    """
    reads_new_model = POLICY_KINDS[config.policy.kind].uses_world_model and config.is_train_mdrnn
    return [Artifact.WORLD_MODEL] if reads_new_model else []


def validate_config(config: Config) -> None:
    if config.planning.task:
        raise InputError(
            "A policy learns the game's reward, so is_train_policy cannot honour "
            "planning.objective, planning.constraints or planning.cost_budget."
        )
    kind = POLICY_KINDS[config.policy.kind]
    assemble_game(config, config.action_repeat, kind.observation_type)
    for other_kind in POLICY_KINDS.values():
        for key in other_kind.exclusive_keys if other_kind is not kind else ():
            if config.policy.get_value(key):
                raise InputError(f"policy.{key} needs policy.kind to be {other_kind.name}.")
    kind.validate_training(_LimitedConditions(config, config.experiment))
    check_worker_memory(config, config.policy.fixed_cores, "policy.fixed_cores")


STAGE = Stage(
    "train_policy",
    flag="is_train_policy",
    function="epls.experiments.trainers.policy:train_policy",
    inputs=get_inputs,
    outputs=[Artifact.POLICY],
    validate_config=validate_config,
    is_open_ended=lambda config: True,
)
