"""Nominal stage durations, from which the status line estimates a run's remaining time.

The costs are typical of two CPU cores. This module does not import torch.
"""

from dataclasses import dataclass
from typing import Self

from epls.environment.settings import DEFAULT_MAX_DECISIONS
from epls.experiments.budgets import get_initial_budget, get_world_model_budget
from epls.experiments.config import Config
from epls.experiments.game_factory import assemble_game
from epls.utility.runtime.errors import InputError

_UPDATE_SECONDS = 0.025  # of either network
_PLANNING_SECONDS = 0.002  # per decision, in a batch
_IMAGE_SECONDS, _VECTOR_SECONDS = 0.001, 0.0001  # per decision of the environment
_MAX_RANDOM_DECISIONS = 500  # random play rarely reaches a longer time limit


@dataclass(frozen=True)
class Workload:
    """A config with the two properties of its game that most affect its speed."""

    config: Config
    has_images: bool
    episode_decisions: int

    @classmethod
    def from_config(cls, config: Config) -> Self:
        try:
            game = assemble_game(config, config.action_repeat)
        except InputError:  # only a policy can observe this game
            return cls(config, False, _MAX_RANDOM_DECISIONS)
        has_images = any(spec.kind == "image" for spec in game.observation_adapter.spec.values())
        return cls(config, has_images, game.max_decisions or DEFAULT_MAX_DECISIONS // 10)

    @property
    def environment_seconds(self) -> float:
        return _IMAGE_SECONDS if self.has_images else _VECTOR_SECONDS

    @property
    def initial_decisions(self) -> int:
        settings = self.config.data_generator
        length = min(self.episode_decisions, settings.sequence_length, _MAX_RANDOM_DECISIONS)
        count = (settings.rollouts or 0) * length or settings.decisions
        return self._apply_budget(count, get_initial_budget(self.config))

    def estimate_collection(self) -> float:
        return self.initial_decisions * self.environment_seconds

    def estimate_vae_training(self) -> float:
        settings = self.config.vae_trainer
        update_count = self.initial_decisions * settings.max_epochs / settings.batch_size
        return self.has_images * update_count * _UPDATE_SECONDS

    def estimate_mdrnn_training(self) -> float:
        return self._estimate_epochs(self.initial_decisions, self.config.mdrnn_trainer.max_epochs)

    def estimate_iteration(self) -> float:
        settings, budget = self.config.iterative_trainer, get_world_model_budget(self.config)
        length = min(self.episode_decisions, settings.sequence_length)
        count = (settings.num_rollouts or 0) * length or settings.decisions
        count = self._apply_budget(count, budget and budget // settings.min_iterations)
        seconds = count * settings.updates_per_decision * _UPDATE_SECONDS
        if settings.max_epochs:
            seconds = self._estimate_epochs(self.initial_decisions + count, settings.max_epochs)
        episode_count = count / self.episode_decisions + settings.test_trials
        return seconds * (1 + self.has_images / 2) + self.estimate_episodes(episode_count)

    def estimate_episodes(self, episode_count: float, is_planning: bool = True) -> float:
        """Return the seconds in which a planner, or a policy, plays that many whole episodes."""
        decision_count = episode_count * self.episode_decisions
        return decision_count * (is_planning * _PLANNING_SECONDS + self.environment_seconds)

    def _estimate_epochs(self, decision_count: int, epoch_count: int) -> float:
        settings = self.config.mdrnn_trainer
        batch_count = decision_count / settings.sequence_length / settings.batch_size
        return epoch_count * batch_count * _UPDATE_SECONDS

    def _apply_budget(self, decision_count: int, max_frames: int | None) -> int:
        return min(decision_count, (max_frames or 2**63) // self.config.action_repeat)
