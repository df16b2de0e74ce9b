"""Random search, the baseline that NTBEA is compared with at the same number of evaluations."""

import numpy as np

from epls.tuning.ntbea import Ntbea, Point


class RandomSearch(Ntbea):
    """Samples points uniformly, and estimates each one's fitness from its own evaluations alone."""

    def ask(self, rng: np.random.Generator) -> Point:
        return tuple(rng.integers(self.option_counts).tolist())

    def estimate_fitness(self, point: Point) -> float:
        """Return the mean fitness of an evaluated `point`."""
        count, total = self.arms[tuple(range(len(point))), point]
        return total / count
