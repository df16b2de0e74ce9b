"""The base of CEM and MPPI, which iteratively refit a Gaussian distribution over plans."""

from abc import abstractmethod
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from epls.planning.planner import Planner, PlanningModel, PlanResult, shift_plans
from epls.planning.search_settings import PopulationSize, ShortHorizonSettings
from epls.tuning.genetic import build_decay_matrix
from epls.utility.config.settings import Count, Hashed, Positive
from epls.utility.numerics.seeds import BatchedRng


class SamplingSettings(ShortHorizonSettings):
    """Settings shared by CEM and MPPI."""

    width_key = "population_size"
    depth_key = "max_generations"
    min_width = 2

    population_size: Hashed[PopulationSize] = 40
    """Number of plans sampled in each generation."""
    max_generations: Hashed[Count] = 4
    """Number of times that the distribution is refitted per decision."""
    initial_std: Hashed[Positive] = 0.3
    """Standard deviation of the first generation's noise, for actions in [-1, 1]."""
    correlation: Hashed[Annotated[float, Field(ge=0, lt=1)]] = 0.6
    """Correlation of the noise between consecutive steps of a plan."""

    @property
    def plans_per_decision(self) -> int:
        return self.population_size * self.max_generations


class SamplingPlanner[PlannerSettings: SamplingSettings](Planner[PlannerSettings]):
    """Samples plans with temporally correlated noise, and sets the mean to their weighted mean."""

    @abstractmethod
    def compute_weights(self, returns: np.ndarray) -> np.ndarray:
        """Map returns (episodes, candidates) to unnormalised weights of the same shape."""

    def update_std(self, std: np.ndarray, weighted_std: np.ndarray) -> np.ndarray:
        """Return the next generation's standard deviation, which is constant by default."""
        return std

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        settings, action_size = self.settings, self.space.size
        mean = shift_plans(
            planner_states,
            np.zeros((len(batched_rng), 1, settings.horizon, action_size), np.float32),
        )
        std = np.full_like(mean, settings.initial_std)
        smoothing = build_decay_matrix(settings.horizon, settings.correlation)
        smoothing = smoothing / np.linalg.norm(smoothing, axis=1, keepdims=True)
        for generation in range(settings.max_generations):
            noise = smoothing @ batched_rng.normal(
                settings.population_size, settings.horizon, action_size
            )
            noise[:, 0] = 0  # the first candidate is the unperturbed mean
            plans = self.space.perturb_actions(mean, noise * std)
            if generation == 0:
                plans = self.with_proposals(plans, model)
            weights = self.compute_weights(model.returns(plans))[..., None, None].astype(np.float32)
            weights = weights / weights.sum(axis=1, keepdims=True)
            mean = (weights * plans).sum(axis=1, keepdims=True)
            variance = (weights * (plans - mean) ** 2).sum(axis=1, keepdims=True)
            std = self.update_std(std, np.sqrt(variance))
        return self.space.project(mean[:, 0]), list(
            mean
        ) if settings.is_shift_buffer else planner_states
