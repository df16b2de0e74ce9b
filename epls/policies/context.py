"""Interfaces through which a policy kind accesses the experiment, instead of the root config."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

from epls.environment.registry import GameEntry
from epls.policies.settings import PolicySettings

if TYPE_CHECKING:
    import torch

    from epls.environment.agent import Agent
    from epls.environment.components import GameComponents
    from epls.environment.rollout_runner import RolloutRunner
    from epls.environment.settings import ExplorationSettings
    from epls.utility.config.settings import Settings
    from epls.world_model.model import WorldModel
    from epls.world_model.objective import Objective


class PolicyConditions(Protocol):
    """The part of the experiment that settings validation reads, without importing torch."""

    settings: PolicySettings
    entry: GameEntry
    seed: int
    action_repeat: int
    has_opponent: bool
    is_training_world_model: bool
    """Whether an earlier stage of this run trains the experiment's world model."""

    def override_agent(self, overrides: Mapping[str, Any], source_key: str) -> Self:
        """Return a copy with `overrides` applied to the planner settings.

        Error messages name `source_key`.
        """

    def find_world_model(self, experiment_name: str | None) -> Path:
        """Return the path of the world model of `experiment_name`.

        If it is None, use the current experiment's model, or else the game's pretrained model.
        """


class TrainingContext(PolicyConditions, Protocol):
    """The resources and factories that a policy kind uses to prepare its training."""

    runner: RolloutRunner
    device: torch.device
    checkpoint_directory: Path
    exploration: ExplorationSettings
    max_training_decisions: int
    """The maximum length of a world model's training episodes, in decisions."""
    max_environment_steps: int | None
    """The limit on the policy's frames, including those of a world model that it builds on."""

    @property
    def dream_temperature(self) -> float | None: ...

    def build_policy(self, basis: Settings | WorldModel, action_repeat: int) -> Any:
        """Return an untrained policy of the configured kind for the configured game."""

    def announce_task(self, game: GameComponents) -> None:
        """Log the task summary and save the image of the input, unless that is already done."""

    def load_world_model(self, experiment_name: str | None) -> WorldModel: ...

    def build_teacher(self, model: WorldModel) -> tuple[Agent[Any], GameComponents]:
        """Return the planning agent that uses `model`, and that agent's game components."""

    def build_objective(self, model: WorldModel, game: GameComponents) -> Objective: ...

    def compute_fingerprint(self, action_repeat: int, inputs: Sequence[Any] = ()) -> str:
        """Return a hash of the training settings and the additional `inputs`."""

    def compute_dream_fingerprint(self, model: WorldModel, game: GameComponents) -> str:
        """Return the fingerprint of a training run on dream rollouts of `model`."""

    def compute_teacher_fingerprint(self, model: WorldModel, block_keys: Sequence[str]) -> str:
        """Return the fingerprint of an imitation of `build_teacher(model)`.

        `block_keys` names the config blocks under `policy` that the hash includes.
        """
