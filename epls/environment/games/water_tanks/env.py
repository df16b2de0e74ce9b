"""A process-control task: one pump sets the level of the lower of two tanks in series."""

from typing import Any

import gymnasium
import numpy as np

SETPOINT, HIGH_LEVEL = 0.5, 0.9
PUMP_RATE, DRAIN_RATE = 0.12, 0.09  # per step: at full power, and from a full tank
INFLOW_NOISE_STD = 0.002


def advance_levels(levels: np.ndarray, power: Any, disturbance: Any = 0.0) -> np.ndarray:
    """Return the levels (..., 2) after one step. Each tank drains by Torricelli's law."""
    upper_outflow, lower_outflow = np.moveaxis(DRAIN_RATE * np.sqrt(levels), -1, 0)
    changes = PUMP_RATE * power + disturbance - upper_outflow, upper_outflow - lower_outflow
    return (levels + np.stack(changes, axis=-1)).clip(0, 1)


class WaterTanks(gymnasium.Env[np.ndarray, np.ndarray]):
    """Observes the upper and the lower level, from 0 to 1. The action is the pump's power.

    The reward is 1 minus the lower level's distance from `SETPOINT`. `info` has the lower tank's
    `outflow`, and a `cost` of 1 while either level is above `HIGH_LEVEL`.
    """

    observation_space = gymnasium.spaces.Box(0, 1, (2,), np.float32)
    action_space = gymnasium.spaces.Box(0, 1, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(0.05, 0.5, 2)
        return self.levels.astype(np.float32), {}

    def step(self, action: np.ndarray) -> Any:
        disturbance = self.np_random.normal(0, INFLOW_NOISE_STD)
        self.levels = advance_levels(self.levels, np.clip(action[0], 0, 1), disturbance)
        info = {
            "outflow": DRAIN_RATE * np.sqrt(self.levels[1]),
            "cost": float(self.levels.max() > HIGH_LEVEL),
        }
        reward = 1 - abs(float(self.levels[1]) - SETPOINT)
        return self.levels.astype(np.float32), reward, False, False, info
