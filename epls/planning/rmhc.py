"""Random mutation hill climbing (RMHC)."""

from typing import Any

import numpy as np

from epls.planning.fitness import FitnessFunction, FitnessSettings
from epls.planning.planner import Planner, PlanningModel, PlanResult, shift_plans
from epls.planning.registry import register_planner
from epls.tuning.genetic import select_top_k
from epls.utility.config.settings import Count, Hashed, NonNegativeInt
from epls.utility.numerics.seeds import BatchedRng


class RmhcSettings(FitnessSettings):
    width_key = "neighbours"

    neighbours: Hashed[Count] = 32
    """Number of mutants evaluated in each generation. Classic RMHC uses 1."""
    max_generations: Hashed[NonNegativeInt] = 5
    """Number of generations per decision."""

    @property
    def plans_per_decision(self) -> int:
        return 1 + self.max_generations * self.neighbours


@register_planner("RMHC", RmhcSettings, block="random_mutation_hill_climb")
class Rmhc(Planner[RmhcSettings]):
    """Keeps one plan per episode, and replaces it only with a strictly fitter mutant."""

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        compute_fitness = FitnessFunction(model, self.settings, self.space, batched_rng)
        best_plans = shift_plans(
            planner_states, self.space.sample(batched_rng, 1, self.settings.horizon)
        )
        proposed_plans = model.propose_plans(
            self.settings.horizon, max_count=self.settings.neighbours
        )
        initial_plans = np.concatenate([best_plans, self.space.project(proposed_plans)], axis=1)
        best_plans, fitness = select_top_k(initial_plans, compute_fitness(initial_plans), count=1)
        for progress in np.linspace(0, 1, self.settings.max_generations).tolist():
            parents = best_plans.repeat(self.settings.neighbours, axis=1)
            mutants = self.operators.mutate_plans(parents, progress, batched_rng)
            best_plans, fitness = select_top_k(
                np.concatenate([best_plans, mutants], axis=1),
                np.concatenate([fitness, compute_fitness(mutants)], axis=1),
                count=1,
            )
        return best_plans[:, 0], list(
            best_plans
        ) if self.settings.is_shift_buffer else planner_states
