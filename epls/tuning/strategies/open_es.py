"""OpenES (Salimans et al. 2017)."""

import numpy as np
from scipy.stats import rankdata

from epls.tuning.settings import StrategySettings
from epls.tuning.strategies.strategy import Strategy
from epls.utility.numerics.adam import update_adam

_ADAM_BETAS = 0.99, 0.999


def compute_centered_ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks of `values`, scaled to [-0.5, 0.5]. Ties receive their average rank."""
    return (rankdata(values) - 1) / (len(values) - 1) - 0.5


class OpenEs(Strategy):
    """Updates the mean with Adam, on a gradient estimated from Gaussian perturbations.

    `momentum` and `power` are Adam's first and second moments, under their checkpoint keys.
    """

    state_attributes = ("mean", "sigma", "momentum", "power")

    def __init__(self, initial_mean: np.ndarray, settings: StrategySettings, seed: int) -> None:
        super().__init__(initial_mean, settings, seed)
        self.momentum, self.power = np.zeros((2, len(initial_mean)))

    @property
    def _is_mirrored(self) -> bool:
        return self.settings.is_mirrored

    def move_to(self, vector: np.ndarray) -> None:
        super().move_to(vector)
        self.momentum = np.zeros_like(self.momentum)

    def _sample_candidates(self, rng: np.random.Generator) -> np.ndarray:
        population_size, parameter_count = self.settings.population_size, len(self.mean)
        if not self._is_mirrored:
            return self.mean + self.sigma * rng.standard_normal((population_size, parameter_count))
        perturbations = self.sigma * rng.standard_normal((population_size // 2, parameter_count))
        return self.mean + np.concatenate(
            [perturbations, -perturbations, np.zeros((population_size % 2, parameter_count))]
        )

    def _update_distribution(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        self._apply_gradient(
            self._compute_advantages(fitness) @ (candidates - self.mean) / self.sigma
        )
        self._decay_sigma()

    def _compute_advantages(self, fitness: np.ndarray) -> np.ndarray:
        """Return each candidate's weight in the gradient. All are 0 if `fitness` is constant."""
        if self.settings.is_ranked or not np.ptp(fitness):
            return compute_centered_ranks(fitness) / len(fitness)
        return (fitness - fitness.mean()) / (fitness.std() * len(fitness))

    def _apply_gradient(self, gradient: np.ndarray) -> None:
        settings = self.settings
        direction = update_adam(
            gradient, self.momentum, self.power, self.generation + 1, _ADAM_BETAS
        )
        min_learning_rate = min(settings.learning_rate, settings.learning_rate_floor)
        learning_rate = max(
            settings.learning_rate * settings.learning_rate_decay**self.generation,
            min_learning_rate,
        )
        self.mean = self.mean + learning_rate * direction
