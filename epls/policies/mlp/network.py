"""The batched forward pass of a population of MLPs, each given as a flat weight vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from epls.policies.action_selection import mask_logits
from epls.policies.mlp.settings import MlpSettings
from epls.utility.numerics.flat_weights import split_weights
from epls.utility.numerics.seeds import BatchedRng
from epls.utility.spaces.actions import ActionSpace

_TIME_INPUT_SCALE = 1000
_INITIAL_NOISE_STD = 0.1


@dataclass(frozen=True)
class Mlp:
    """The architecture of an MLP. Weights are passed to its methods."""

    input_size: int
    space: ActionSpace
    settings: MlpSettings

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Shapes in vector order: each layer's weight and bias, then any noise log scales."""
        input_count, output_count = self.input_size + self.settings.is_time_input, self.space.size
        layer_sizes = pairwise([input_count, *self.settings.hidden_units, output_count])
        shapes = [
            shape for rows, columns in layer_sizes for shape in ((rows, columns), (1, columns))
        ]
        return shapes + [(1, output_count)] * self.settings.is_output_noise

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def unpack_weights(self, weights: np.ndarray) -> list[np.ndarray]:
        """Split `weights`, shaped (candidates, size), into arrays (candidates, rows, columns)."""
        return split_weights(weights, self.shapes)

    def sample_noise(self, batched_rng: BatchedRng) -> np.ndarray | None:
        """Return standard normal noise shaped (episodes, actions), or None if it is disabled."""
        return batched_rng.normal(self.space.size) if self.settings.is_output_noise else None

    def compute_actions(
        self,
        parameters: Sequence[np.ndarray],
        observations: np.ndarray,
        decision_counts: np.ndarray | int,
        noise: np.ndarray | None,
        mask: np.ndarray | None = None,
    ) -> np.ndarray:
        """Map `observations`, (candidates, episodes, n), to (candidates, episodes, actions).

        `mask`, which has the result's shape, marks the valid discrete choices.
        """
        values, layer_count = (
            observations[..., : self.input_size],
            len(self.settings.hidden_units) + 1,
        )
        if self.settings.is_time_input:
            time = np.full_like(values[..., :1], decision_counts / _TIME_INPUT_SCALE)
            values = np.concatenate([values, time], axis=-1)
        for layer_index in range(layer_count):
            if layer_index and self.settings.activation == "tanh":
                np.tanh(values, out=values)
            elif layer_index:
                np.maximum(values, 0, out=values)
            values = values @ parameters[2 * layer_index]
            values += parameters[2 * layer_index + 1]
        if noise is not None:
            values += _INITIAL_NOISE_STD * np.exp(parameters[-1].clip(max=10)) * noise
        values = mask_logits(values, mask)
        actions = [
            self._apply_output_activation(block, values[..., entries])
            for entries, block in self.space.blocks
        ]
        return actions[0] if len(actions) == 1 else np.concatenate(actions, axis=-1)

    def _apply_output_activation(self, block: ActionSpace, values: np.ndarray) -> np.ndarray:
        if block.discrete_slices or self.settings.output == "linear":
            return block.project(values)
        if self.settings.output == "softmax":
            return 2 * softmax(values, axis=-1) - 1
        return np.tanh(values / 2 if self.settings.output == "sigmoid" else values)
