"""Divides `max_environment_steps` among the training stages. This module does not import torch."""

from dataclasses import dataclass
from typing import Self

from epls.experiments.config import Config
from epls.policies.registry import POLICY_KINDS
from epls.utility.runtime.errors import InputError

_INITIAL_DIVISOR, _VALIDATION_DIVISOR = 5, 10
_MIN_ITERATION_STEPS = 3  # two episodes to train on, and one to validate


@dataclass(frozen=True)
class IterationBudget:
    """One iteration's frames, of which a tenth is reserved for validation if `is_validated`."""

    frames: int
    frames_per_step: int
    is_last: bool
    is_validated: bool

    @classmethod
    def divide_frames(
        cls, remaining_frames: int, iteration_count: int, frames_per_step: int, is_validated: bool
    ) -> Self:
        """Return an equal share of `remaining_frames` for the first of `iteration_count`."""
        max_count = remaining_frames // (_MIN_ITERATION_STEPS * frames_per_step)
        iteration_count = max(min(iteration_count, max_count), 1)
        return cls(
            remaining_frames // iteration_count, frames_per_step, iteration_count == 1, is_validated
        )

    @property
    def is_sufficient(self) -> bool:
        return self.frames >= _MIN_ITERATION_STEPS * self.frames_per_step

    @property
    def validation_frames(self) -> int:
        return max(self.frames // _VALIDATION_DIVISOR, self.frames_per_step)

    @property
    def collection_frames(self) -> int:
        return self.frames - self.is_validated * self.validation_frames

    def plan_validation(self, collected_frames: int, trial_count: int) -> tuple[int, int]:
        """Return the limits on validation's frames and episodes.

        If the budget limited the last collection, extra episodes use the budget up exactly.
        """
        was_limited = self.collection_frames - collected_frames < self.frames_per_step
        remaining_frames = self.frames - collected_frames
        return remaining_frames, remaining_frames if self.is_last and was_limited else trial_count


def get_initial_budget(config: Config) -> int | None:
    """Return the frames for the initial episodes: a fifth if a later stage plays too, else all."""
    if (budget := config.max_environment_steps) is None:
        return None
    is_shared = config.is_iterative_train_mdrnn or config.is_train_policy
    return budget // _INITIAL_DIVISOR if is_shared else budget


def get_world_model_budget(config: Config) -> int | None:
    """Return the frames for the initial episodes and the iterations: half if a policy follows."""
    budget = config.max_environment_steps
    return budget and (budget // 2 if config.is_train_policy else budget)


def get_policy_budget(config: Config) -> int | None:
    """Return the policy's frames, which include those of a world model that it builds on.

    If this run also plays for a world model that the policy does not use, subtract that share.
    """
    budget, kind = config.max_environment_steps, POLICY_KINDS[config.policy.kind]
    names_model = kind.world_model_key and config.policy.get_value(kind.world_model_key)
    if budget is None or (kind.uses_world_model and config.is_train_mdrnn and not names_model):
        return budget
    if config.is_iterative_train_mdrnn:
        return budget - (get_world_model_budget(config) or 0)
    return budget - config.is_generate_data * (get_initial_budget(config) or 0)


def check_frames_within_budget(config: Config, frame_count: int, subject: str) -> None:
    """Raise `InputError` if `subject`, which training builds on, has exceeded the budget."""
    if frame_count > (config.max_environment_steps or frame_count):
        raise InputError(
            f"{subject} took {frame_count:,} environment steps, but max_environment_steps is "
            f"{config.max_environment_steps:,}. Raise it, or train from scratch."
        )
