"""Crossover operators.

Each maps two parent arrays (episodes, count, horizon, action) to children of the same shape.
"""

import numpy as np

from epls.tuning.operator_registry import register_operator
from epls.utility.numerics.seeds import BatchedRng


@register_operator("crossover", "uniform")
def crossover_uniformly(
    first_parents: np.ndarray, second_parents: np.ndarray, batched_rng: BatchedRng
) -> np.ndarray:
    """Take each step from either parent with probability 0.5."""
    is_from_first = batched_rng.uniform(*first_parents.shape[1:3]) < 0.5
    return np.where(is_from_first[..., None], first_parents, second_parents)


@register_operator("crossover", "1_bit")
def crossover_at_one_point(
    first_parents: np.ndarray, second_parents: np.ndarray, batched_rng: BatchedRng
) -> np.ndarray:
    return _crossover_at_points(first_parents, second_parents, 1, batched_rng)


@register_operator("crossover", "2_bit")
def crossover_at_two_points(
    first_parents: np.ndarray, second_parents: np.ndarray, batched_rng: BatchedRng
) -> np.ndarray:
    return _crossover_at_points(first_parents, second_parents, 2, batched_rng)


def _crossover_at_points(
    first_parents: np.ndarray, second_parents: np.ndarray, point_count: int, batched_rng: BatchedRng
) -> np.ndarray:
    """Alternate parents at `point_count` distinct cut points, starting with a random parent."""
    _, count, horizon, _ = first_parents.shape
    points = batched_rng.uniform(count, horizon - 1).argsort(axis=2)[..., :point_count, None] + 1
    segment_indices = (np.arange(horizon) >= points).sum(axis=2)
    is_from_first = (segment_indices + batched_rng.integers(2, count, 1)) % 2 == 0
    return np.where(is_from_first[..., None], first_parents, second_parents)
