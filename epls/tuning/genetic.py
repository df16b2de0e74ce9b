"""Genetic operators on plans, batched over episodes. Higher fitness is better.

Plans are shaped (episodes, candidates, horizon, action), and fitness (episodes, candidates).
"""

from functools import cache

import numpy as np

from epls.tuning.operator_registry import OPERATORS
from epls.tuning.settings import EvolutionSettings
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace


def gather_candidates(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Gather along the candidate axis of `values`, with `indices` shaped (episodes, n)."""
    return values[np.arange(len(values))[:, None], indices]


def select_top_k(
    plans: np.ndarray, fitness: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best `count` plans and their fitness, best first. Earlier plans win ties."""
    order = np.argsort(-fitness, axis=1, kind="stable")[:, :count]
    return gather_candidates(plans, order), gather_candidates(fitness, order)


class GeneticOperators:
    """The selection, crossover and mutation operators that `EvolutionSettings` selects."""

    def __init__(self, settings: EvolutionSettings, space: ActionSpace) -> None:
        self.settings, self.space = settings, space
        # Resolved here, so that user-defined operators are pickled to workers with the planner.
        self._selection = OPERATORS["selection"][settings.selection_method]
        self._crossover = OPERATORS["crossover"][settings.crossover_method]
        self._mutation = OPERATORS["mutation"][settings.mutation_method]

    def breed_children(
        self,
        plans: np.ndarray,
        fitness: np.ndarray,
        count: int,
        progress: float,
        batched_rng: BatchedRng,
    ) -> np.ndarray:
        """Return `count` children. `progress` runs from 0 to 1 over a decision's generations."""
        first_indices, second_indices = self.select_parents(fitness, count, batched_rng)
        children = gather_candidates(plans, first_indices)
        if self.settings.genetic_operator != "mutation":
            children = self.crossover_plans(
                children, gather_candidates(plans, second_indices), batched_rng
            )
        if self.settings.genetic_operator != "crossover":
            children = self.mutate_plans(children, progress, batched_rng)
        return children

    def select_parents(
        self, fitness: np.ndarray, count: int, batched_rng: BatchedRng
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices (episodes, count) of the first parents and of the second parents."""
        return self._selection(fitness, count, batched_rng, settings=self.settings)

    def crossover_plans(
        self, first_parents: np.ndarray, second_parents: np.ndarray, batched_rng: BatchedRng
    ) -> np.ndarray:
        """Return one child per pair of parents, projected onto the action space."""
        return self.space.project(
            self._crossover(first_parents, second_parents, batched_rng, settings=self.settings)
        )

    def mutate_plans(
        self, plans: np.ndarray, progress: float, batched_rng: BatchedRng
    ) -> np.ndarray:
        """Return one mutant per plan, projected onto the action space."""
        mutants = self._mutation(
            plans, self.space, batched_rng, settings=self.settings, progress=progress
        )
        return self.space.project(mutants)


@cache
def build_decay_matrix(horizon: int, correlation: float) -> np.ndarray:
    """Return the (horizon, horizon) matrix that propagates noise at one step to later steps.

    Entry (i, j) is `correlation ** (i - j)` for i >= j, and 0 otherwise.
    """
    steps = np.arange(horizon)
    return np.tril(correlation ** np.abs(steps[:, None] - steps)).astype(np.float32)
