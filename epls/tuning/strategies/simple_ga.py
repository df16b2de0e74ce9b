"""A genetic algorithm with truncation selection, uniform crossover and Gaussian mutation."""

import numpy as np

from epls.tuning.settings import StrategySettings
from epls.tuning.strategies.strategy import Strategy


class SimpleGa(Strategy):
    """Re-evaluates the elites in every generation, so that a noisy fitness does not persist."""

    state_attributes = ("mean", "sigma", "elite")

    def __init__(self, initial_mean: np.ndarray, settings: StrategySettings, seed: int) -> None:
        super().__init__(initial_mean, settings, seed)
        self.move_to(initial_mean)

    def move_to(self, vector: np.ndarray) -> None:
        super().move_to(vector)
        self.elite = self.mean[None]

    def _sample_candidates(self, rng: np.random.Generator) -> np.ndarray:
        shape = self.settings.population_size - len(self.elite), len(self.mean)
        first_parents, second_parents = self.elite[
            rng.integers(len(self.elite), size=(2, shape[0]))
        ]
        children = np.where(rng.random(shape) < 0.5, first_parents, second_parents)
        # Each child's mutation rate is log-uniform, from one gene to all. The noise is scaled so
        # that its expected squared norm is the same at every rate.
        mutation_rates = shape[1] ** -rng.random((shape[0], 1))
        noise = (
            rng.standard_normal(shape)
            * (rng.random(shape) < mutation_rates)
            / np.sqrt(mutation_rates)
        )
        return np.concatenate([self.elite, children + self.sigma * noise])

    def _update_distribution(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        self.elite = candidates[self._select_elite_indices(fitness)]
        self.mean = self.elite[0]
        self._decay_sigma()
