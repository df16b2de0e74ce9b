"""Model predictive path integral control (MPPI; Williams et al. 2017)."""

import numpy as np

from epls.planning.registry import register_planner
from epls.planning.sampling_planner import SamplingPlanner, SamplingSettings
from epls.utility.config.settings import Hashed, Positive


class MppiSettings(SamplingSettings):
    temperature: Hashed[Positive] = 0.2
    """Softmax temperature of the plans' weights, in standard deviations of the generation's
    returns."""


@register_planner("MPPI", MppiSettings, block="path_integral")
class Mppi(SamplingPlanner[MppiSettings]):
    """Averages all plans, weighted by a softmax over their returns."""

    def compute_weights(self, returns: np.ndarray) -> np.ndarray:
        temperature = self.settings.temperature * returns.std(axis=1, keepdims=True) + 1e-30
        return np.exp((returns - returns.max(axis=1, keepdims=True)) / temperature)
