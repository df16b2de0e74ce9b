"""The rolling horizon evolutionary algorithm (RHEA; Perez et al. 2013)."""

from typing import Any

import numpy as np

from epls.planning.fitness import FitnessFunction, FitnessSettings
from epls.planning.planner import Planner, PlanningModel, PlanResult, shift_plans
from epls.planning.registry import register_planner
from epls.planning.search_settings import PopulationSize
from epls.tuning.genetic import select_top_k
from epls.utility.config.settings import Hashed, NonNegativeInt
from epls.utility.numerics.seeds import BatchedRng


class RheaSettings(FitnessSettings):
    width_key = "population_size"
    min_width = 2
    has_quadratic_memory = True

    population_size: Hashed[PopulationSize] = 32
    """Number of plans in each generation."""
    max_generations: Hashed[NonNegativeInt] = 2
    """Number of generations per decision, after the initial population."""

    @property
    def plans_per_decision(self) -> int:
        return self.population_size + self.max_generations * (self.population_size - 1)


@register_planner("RHEA", RheaSettings, block="rolling_horizon")
class Rhea(Planner[RheaSettings]):
    """Evolves a population of plans by selection, crossover and mutation, with one elite."""

    def plan(
        self, model: PlanningModel, planner_states: list[Any], batched_rng: BatchedRng
    ) -> PlanResult:
        population_size, compute_fitness = (
            self.settings.population_size,
            FitnessFunction(model, self.settings, self.space, batched_rng),
        )
        plans = shift_plans(
            planner_states, self.space.sample(batched_rng, population_size, self.settings.horizon)
        )
        fitness = compute_fitness(self.with_proposals(plans, model))
        for progress in np.linspace(0, 1, self.settings.max_generations).tolist():
            children = self.operators.breed_children(
                plans, fitness, population_size - 1, progress, batched_rng
            )
            elite, elite_fitness = select_top_k(plans, fitness, 1)
            plans = np.concatenate([elite, children], axis=1)
            fitness = np.concatenate([elite_fitness, compute_fitness(children)], axis=1)
        best_plans, _ = select_top_k(plans, fitness, 1)
        return best_plans[:, 0], list(plans) if self.settings.is_shift_buffer else planner_states
