"""TakeCover's action adapter for AttentionAgent (Tang et al. 2020), which has a scalar output."""

import numpy as np

from epls.environment.action_adapters import ActionAdapter
from epls.utility.spaces.actions import Continuous

_THRESHOLD = 1 / 3


class ThresholdActionAdapter(ActionAdapter):
    """Maps a scalar in [-1, 1] to right (above 1/3), left (below -1/3) or stand."""

    space = Continuous([-1], [1], [0.1])

    def to_command(self, action: np.ndarray) -> int:
        return int(action[0] > _THRESHOLD) + 2 * int(action[0] < -_THRESHOLD)

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        return np.array([("right" in keys) - ("left" in keys)], np.float32)

    def from_planner(self, actions: np.ndarray) -> np.ndarray:
        """Convert one-hot (stand, right, left) actions, (n, 3), to scalar actions, (n, 1)."""
        return actions[:, 1:2] - actions[:, 2:3]

    def to_planner(self, actions: np.ndarray) -> np.ndarray:
        """Convert scalar actions, (n, 1), to one-hot (stand, right, left) actions, (n, 3)."""
        return np.eye(3, dtype=np.float32)[[self.to_command(action) for action in actions]]
