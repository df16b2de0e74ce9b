"""The fitness function of RHEA and RMHC: a plan's return, optionally with random rollouts."""

import numpy as np

from epls.planning.planner import PlanningModel
from epls.planning.search_settings import ShortHorizonSettings
from epls.utility.config.settings import Count, Hashed
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace


class FitnessSettings(ShortHorizonSettings):
    """Settings of the fitness function, shared by RHEA and RMHC."""

    depth_key = "max_generations"

    is_rollout: Hashed[bool] = False
    """Extend each plan with rollouts of random actions, and use the mean return as its fitness."""
    max_rollouts: Hashed[Count] = 1
    """Number of random rollouts per plan, with `is_rollout`."""
    rollout_length: Hashed[Count] = 10
    """Length of each random rollout, in decisions."""

    @property
    def steps_per_plan(self) -> int:
        steps_with_rollouts = self.max_rollouts * (self.horizon + self.rollout_length)
        return steps_with_rollouts if self.is_rollout else self.horizon


class FitnessFunction:
    """Maps plans (episodes, candidates, horizon, action) to fitness (episodes, candidates)."""

    def __init__(
        self,
        model: PlanningModel,
        settings: FitnessSettings,
        space: ActionSpace,
        batched_rng: BatchedRng,
    ) -> None:
        self.model, self.settings, self.space, self.batched_rng = (
            model,
            settings,
            space,
            batched_rng,
        )

    def __call__(self, plans: np.ndarray) -> np.ndarray:
        if not self.settings.is_rollout:
            return self.model.returns(plans)
        repeated_plans = plans.repeat(self.settings.max_rollouts, axis=1)
        random_actions = self.space.sample(
            self.batched_rng, repeated_plans.shape[1], self.settings.rollout_length
        )
        returns = self.model.returns(np.concatenate([repeated_plans, random_actions], axis=2))
        return returns.reshape(*plans.shape[:2], -1).mean(axis=2)
