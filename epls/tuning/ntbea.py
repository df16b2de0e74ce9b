"""The N-Tuple Bandit Evolutionary Algorithm (NTBEA; Lucas et al. 2018).

A point holds one option index per dimension. Higher fitness is better.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from epls.tuning.settings import BanditSettings

Point = tuple[int, ...]


def rank_feasible_first(values: Sequence[float], excesses: Sequence[float]) -> list[float]:
    """Return `values`, with each whose constraint excess is positive moved below all others.

    Those lie one to two ranges of `values` below the minimum, in the order of their excess.
    """
    value_range, max_excess = max(values) - min(values) or 1.0, max(excesses)
    return [
        min(values) - value_range * (1 + excess / max_excess) if excess else value
        for value, excess in zip(values, excesses, strict=True)
    ]


class Ntbea:
    """Optimises a noisy function with one bandit per 1-tuple, 2-tuple and N-tuple of dimensions.

    `arms` maps (dimensions, option indices) to [evaluation count, fitness sum]. Call `tell` with
    the initial point before the first `ask`.
    """

    def __init__(self, option_counts: Sequence[int], settings: BanditSettings) -> None:
        self.option_counts, self.settings = option_counts, settings
        dimensions = range(len(option_counts))
        tuple_sizes = sorted({1, 2, len(dimensions)})
        self.tuples = [
            combination
            for size in tuple_sizes
            for combination in itertools.combinations(dimensions, size)
        ]
        self.arms: dict[tuple[Point, Point], list[float]] = defaultdict(lambda: [0, 0.0])
        self.history: list[tuple[Point, float]] = []

    def tell(self, point: Point, fitness: float) -> None:
        """Record one evaluation of `point` in the history and in each of its arms."""
        self.history.append((point, fitness))
        for key in self._list_arm_keys(point):
            self.arms[key][0] += 1
            self.arms[key][1] += fitness

    def ask(self, rng: np.random.Generator) -> Point:
        """Return the neighbour of the last point that has the highest upper confidence bound."""
        # Scaling by the standard deviation makes explore_rate independent of the score's scale.
        fitness_std = float(np.std([fitness for _, fitness in self.history])) or 1.0
        exploration_weight = self.settings.explore_rate * fitness_std
        neighbours = self._sample_neighbours(self.history[-1][0], rng)
        return max(
            neighbours,
            key=lambda point: (
                self.estimate_fitness(point) + exploration_weight * self.compute_bonus(point)
            ),
        )

    def result(self) -> Point:
        """Return the evaluated point with the highest estimated fitness."""
        return max(dict(self.history), key=self.estimate_fitness)

    def estimate_fitness(self, point: Point) -> float:
        """Average the means of the evaluated arms of `point`, falling back to the global mean."""
        arms = [self.arms[key] for key in self._list_arm_keys(point) if key in self.arms]
        arms = arms or [[len(self.history), sum(fitness for _, fitness in self.history)]]
        return sum(total / count for count, total in arms) / len(arms)

    def compute_bonus(self, point: Point) -> float:
        """Average sqrt(ln(1 + total count) / (arm count + epsilon)) over the arms of `point`."""
        counts = [
            self.arms[key][0] if key in self.arms else 0 for key in self._list_arm_keys(point)
        ]
        log_total, epsilon = math.log(1 + len(self.history)), self.settings.ucb_random_noise
        return sum(math.sqrt(log_total / (count + epsilon)) for count in counts) / len(counts)

    def _list_arm_keys(self, point: Point) -> list[tuple[Point, Point]]:
        return [
            (dimensions, tuple(point[dimension] for dimension in dimensions))
            for dimensions in self.tuples
        ]

    def _sample_neighbours(self, point: Point, rng: np.random.Generator) -> list[Point]:
        """Return up to `eval_neighbours` distinct mutants of `point`, or `point` if it has none."""
        counts, neighbour_count = np.array(self.option_counts), self.settings.eval_neighbours
        mutable_dimensions = np.flatnonzero(counts > 1)
        if not len(mutable_dimensions):
            return [point]
        shape = (10 * neighbour_count, len(counts))  # oversample, since many are duplicates
        is_resampled = rng.random(shape) < self.settings.mutation_point_probability
        neighbours = np.where(is_resampled, rng.integers(counts, size=shape), point)
        forced_dimensions = rng.choice(mutable_dimensions, len(neighbours))
        forced_options = (
            np.array(point)[forced_dimensions] + rng.integers(1, counts[forced_dimensions])
        ) % counts[forced_dimensions]
        neighbours[np.arange(len(neighbours)), forced_dimensions] = forced_options
        return list(dict.fromkeys(map(tuple, neighbours.tolist())))[:neighbour_count]
