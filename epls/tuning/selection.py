"""Parent selection operators.

Each maps fitness (episodes, candidates) to `count` pairs of distinct parents, as two index arrays
(episodes, count). The first array holds the fitter parent of each pair.
"""

import numpy as np

from epls.tuning.genetic import gather_candidates
from epls.tuning.operator_registry import register_operator
from epls.tuning.settings import EvolutionSettings
from epls.utility.numerics.seeds import BatchedRng

Parents = tuple[np.ndarray, np.ndarray]


@register_operator("selection", "uniform")
def select_uniformly(fitness: np.ndarray, count: int, batched_rng: BatchedRng) -> Parents:
    return _select_by_weight(fitness, np.ones_like(fitness), count, batched_rng)


@register_operator("selection", "tournament")
def select_by_tournament(
    fitness: np.ndarray, count: int, batched_rng: BatchedRng, *, settings: EvolutionSettings
) -> Parents:
    """Select the two fittest of a random `tournament_percentage` of the population."""
    population_size = fitness.shape[1]
    entrant_count = max(2, int(population_size * settings.tournament_percentage))
    return _select_best_two(fitness, batched_rng.uniform(count, population_size), entrant_count)


@register_operator("selection", "rank")
def select_by_rank(fitness: np.ndarray, count: int, batched_rng: BatchedRng) -> Parents:
    """Sample parents in proportion to rank, where the least fit candidate has rank 1."""
    return _select_by_weight(fitness, np.arange(fitness.shape[1], 0, -1)[None], count, batched_rng)


@register_operator("selection", "roulette")
def select_by_roulette(fitness: np.ndarray, count: int, batched_rng: BatchedRng) -> Parents:
    """Sample parents in proportion to fitness, shifted to a minimum of 0.01 if any is negative."""
    sorted_fitness = -np.sort(-fitness, axis=1)
    min_fitness = sorted_fitness[:, -1:]
    weights = np.where(
        min_fitness < 0, sorted_fitness - min_fitness + 0.01, sorted_fitness.clip(1e-9)
    )
    return _select_by_weight(fitness, weights, count, batched_rng)


def _select_by_weight(
    fitness: np.ndarray, weights_by_rank: np.ndarray, count: int, batched_rng: BatchedRng
) -> Parents:
    """Sample pairs without replacement, by sorting exponential variates with these rates."""
    variates = -np.log1p(-batched_rng.uniform(count, fitness.shape[1])) / weights_by_rank[:, None]
    return _select_best_two(fitness, variates, entrant_count=2)


def _select_best_two(fitness: np.ndarray, keys_by_rank: np.ndarray, entrant_count: int) -> Parents:
    """Return the two fittest among the `entrant_count` candidates with the smallest keys."""
    order = np.argsort(-fitness, axis=1, kind="stable")
    ranks = np.sort(np.argsort(keys_by_rank, axis=2)[..., :entrant_count], axis=2)
    return gather_candidates(order, ranks[..., 0]), gather_candidates(order, ranks[..., 1])
