"""The pretrained opponent of `slimevolleygym`, for a batch of episodes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from epls.environment.games.slime_volley.court import BALL, OPPONENT, STATE_SIZE
from epls.utility.runtime.libraries import explain_missing_library

RECURRENT_SIZE = 7
"""The number of outputs. They follow the game's `STATE_SIZE` entries in a state."""
_INPUT_COLUMNS = [*range(OPPONENT, OPPONENT + 4), *range(BALL, BALL + 4)]
_INPUT_SCALES = np.tile([-0.1, 0.1], 4)  # its x axis is mirrored
_ACTION_THRESHOLD = 0.75
_INSTALL_COMMAND = "Run: pip install slimevolleygym opencv-python-headless"


@dataclass(frozen=True)
class BaselineOpponent:
    """One tanh layer on the opponent's and the ball's state, and on its own previous outputs."""

    weights: np.ndarray
    """Shaped (state size, RECURRENT_SIZE), with zeros for the entries that it does not observe."""
    bias: np.ndarray

    @classmethod
    def load(cls) -> Self:
        """Read the weights from the installed package."""
        with explain_missing_library("The opponent 'baseline'", _INSTALL_COMMAND):
            from slimevolleygym import BaselinePolicy

        policy, weights = BaselinePolicy(), np.zeros((STATE_SIZE + RECURRENT_SIZE, RECURRENT_SIZE))
        input_weights, weights[STATE_SIZE:] = np.split(policy.weight.T, [len(_INPUT_COLUMNS)])
        weights[_INPUT_COLUMNS] = _INPUT_SCALES[:, None] * input_weights
        return cls(weights, policy.bias)

    def select_actions(self, states: np.ndarray) -> np.ndarray:
        """Update the recurrent entries of `states`, and return the actions (n, 3)."""
        outputs = states[:, STATE_SIZE:] = np.tanh(states @ self.weights + self.bias)
        return outputs[:, :3] - _ACTION_THRESHOLD
