"""The cross-entropy method (CEM; Rubinstein 1999)."""

import numpy as np

from epls.planning.registry import register_planner
from epls.planning.sampling_planner import SamplingPlanner, SamplingSettings
from epls.utility.config.settings import Hashed, UnitInterval

# A few elites underestimate the standard deviation, which would cause premature convergence.
_STD_MOMENTUM = 0.3


class CemSettings(SamplingSettings):
    elite_share: Hashed[UnitInterval] = 0.15
    """Fraction of the population, the elites, to which the Gaussian is refitted."""


@register_planner("CEM", CemSettings, block="cross_entropy_method")
class Cem(SamplingPlanner[CemSettings]):
    """Refits a diagonal Gaussian's mean and standard deviation to the elite plans."""

    def compute_weights(self, returns: np.ndarray) -> np.ndarray:
        elite_count = max(round(self.settings.elite_share * returns.shape[1]), 1)
        return np.argsort(-returns, axis=1, kind="stable").argsort(axis=1) < elite_count

    def update_std(self, std: np.ndarray, weighted_std: np.ndarray) -> np.ndarray:
        return _STD_MOMENTUM * std + (1 - _STD_MOMENTUM) * weighted_std
