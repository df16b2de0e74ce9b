"""Parameter-exploring policy gradients (PEPG; Sehnke et al. 2010), and its variant SES."""

import numpy as np

from epls.tuning.strategies.open_es import OpenEs

_MAX_SIGMA_CHANGE = 0.2  # relative, per generation


class Pepg(OpenEs):
    """Uses mirrored sampling, and learns both the mean and a per-coordinate sigma."""

    @property
    def _is_mirrored(self) -> bool:
        return True

    def _update_distribution(self, candidates: np.ndarray, fitness: np.ndarray) -> None:
        perturbations, advantages = candidates - self.mean, self._compute_advantages(fitness)
        self._update_mean(perturbations, fitness)
        # A mirrored pair of perturbations counts as one sample of the gradient of sigma.
        sigma_gradient = advantages @ (np.square(perturbations / self.sigma) - 1) / 2
        relative_change = self.settings.sigma_learning_rate * sigma_gradient
        self.sigma = self.sigma * (1 + relative_change.clip(-_MAX_SIGMA_CHANGE, _MAX_SIGMA_CHANGE))
        self._decay_sigma()

    def _update_mean(self, perturbations: np.ndarray, fitness: np.ndarray) -> None:
        self._apply_gradient(self._compute_advantages(fitness) @ perturbations)


class Ses(Pepg):
    """PEPG that sets the mean to the average of the elites instead of taking an Adam step."""

    def _update_mean(self, perturbations: np.ndarray, fitness: np.ndarray) -> None:
        if np.ptp(fitness):
            self.mean = self.mean + perturbations[self._select_elite_indices(fitness)].mean(axis=0)
