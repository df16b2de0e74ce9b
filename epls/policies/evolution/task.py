"""The interface between the evolution trainer and a policy kind."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from epls.environment.episode_runner import RolloutSettings
from epls.environment.rollout_runner import RolloutRunner
from epls.environment.scenario import Scenario
from epls.policies.evolution.evaluator import (
    EvaluationResult,
    FitnessEvaluator,
    GameEvaluator,
    evaluate_population,
)
from epls.policies.policy import EvolvedPolicy
from epls.policies.settings import PolicySettings
from epls.policies.step_budget import StepBudget, get_episode_frames
from epls.utility.numerics.seeds import derive_training_seeds

GENERATION_SUBJECT = (
    "one generation and its validation (policy.strategy.population_size, policy.episodes, "
    "policy.max_frames, policy.validation_trials)"
)


@dataclass
class EvolutionTask:
    """Evaluates candidates in the real environment. Policy kinds override its methods as needed."""

    policy: EvolvedPolicy[Any]
    scenario: Scenario
    settings: PolicySettings
    runner: RolloutRunner
    seed: int
    budget: StepBudget = field(default_factory=StepBudget, kw_only=True)
    """The run's frame counter, which `prepare_evolution` sets."""
    cached_arrays: dict[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    """Arrays that cost frames to compute. Checkpoints store them."""

    @property
    def validation_frames(self) -> int:
        """The maximum number of frames of one validation."""
        return self.settings.validation_trials * self._get_episode_frames(None)

    def get_generation_frames(self, generation: int, max_frames: int) -> int:
        """Return the maximum number of frames of `evaluate_generation`."""
        episode_count = self.settings.strategy.population_size * self.settings.episodes
        return episode_count * self._get_episode_frames(max_frames)

    def check_budget(self) -> None:
        """Raise `BudgetError` if the first generation and a validation may exceed the budget."""
        frame_count = self.get_generation_frames(0, self.settings.max_frames)
        self.budget.check_frames(frame_count + self.validation_frames, GENERATION_SUBJECT)

    def compute_weights(self, vectors: np.ndarray) -> np.ndarray:
        """Map search-space `vectors`, shaped (n, size), to policy weights of the same shape."""
        return vectors.astype(np.float32)

    def prepare_round(self, generation: int, mean: np.ndarray) -> int:
        """Prepare the generations up to the next validation. Return the number of frames used.

        Those frames must be reserved and spent through `budget`.
        """
        return 0

    def evaluate_generation(
        self, generation: int, vectors: np.ndarray, max_frames: int
    ) -> EvaluationResult:
        """Evaluate `vectors`, shaped (candidates, size), on the training seeds of `generation`."""
        seeds = derive_training_seeds(self.settings.episodes, self.seed, "generation", generation)
        return evaluate_population(
            self.runner, self.create_evaluator(max_frames), self.compute_weights(vectors), seeds
        )

    def validate(self, mean: np.ndarray) -> EvaluationResult:
        """Evaluate the strategy's `mean`, shaped (size,), on the fixed validation seeds."""
        seeds = derive_training_seeds(self.settings.validation_trials, self.seed, "validation")
        return evaluate_population(
            self.runner, self.create_evaluator(None), self.compute_weights(mean[None]), seeds
        )

    def create_evaluator(self, max_frames: int | None) -> FitnessEvaluator:
        """Return a training evaluator, or a validation evaluator if `max_frames` is None."""
        rollout_settings = RolloutSettings(self.limit_scenario(max_frames))
        return GameEvaluator(
            self.policy,
            self.budget.limit_rollouts(self.policy.game, rollout_settings),
            max_frames is not None,
            self.settings.no_reward_timeout_frames,
        )

    def limit_scenario(self, max_frames: int | None) -> Scenario:
        """Return the scenario with the smaller of its frame limit and `max_frames`."""
        limits = filter(None, (max_frames, self.scenario.max_frames))
        return replace(self.scenario, max_frames=min(limits, default=None))

    def _get_episode_frames(self, max_frames: int | None) -> int:
        rollout_settings = RolloutSettings(self.limit_scenario(max_frames))
        return get_episode_frames(self.policy.game, rollout_settings)
