"""The evolution task of AttentionAgent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from epls.policies.attention.agent import AttentionPolicy
from epls.policies.attention.network import AttentionNetwork
from epls.policies.evolution.task import EvolutionTask
from epls.utility.numerics.seeds import create_rng

# Mutation scales (weight, bias) of each matrix. Warm-started weights are sensitive to perturbation.
_WARM_START_SCALES = {
    "projections": (0.01, 0.01),
    "input": (0.1, 0.1),
    "recurrent": (0.1, 0.0),
    "output": (1.0, 2.0),
}
_COLD_START_SCALES = {"projections": (1, 1), "input": (1, 1), "recurrent": (1, 1), "output": (3, 6)}


def initialize_weights(network: AttentionNetwork, seed: int) -> np.ndarray:
    """Return random weights, shaped (size,), with PyTorch's default uniform initialization."""
    weights = create_rng(seed, "attention").uniform(-1, 1, network.size).astype(np.float32)
    for name, matrix in network.unpack_weights(weights).items():
        matrix /= (
            matrix.shape[1] - 1 if name == "projections" else network.settings.hidden_units
        ) ** 0.5
    return weights


@dataclass
class AttentionTask(EvolutionTask):
    """Searches over scaled offsets from `initial_weights`, which are random or a warm start."""

    policy: AttentionPolicy
    initial_weights: np.ndarray
    is_warm_started: bool

    @cached_property
    def _mutation_scales(self) -> np.ndarray:
        scales = np.zeros(self.policy.size)
        for name, matrix in self.policy.network.unpack_weights(scales).items():
            matrix[:, :-1], matrix[:, -1] = (
                _WARM_START_SCALES if self.is_warm_started else _COLD_START_SCALES
            )[name]
        return scales

    def compute_weights(self, vectors: np.ndarray) -> np.ndarray:
        offsets = vectors * self._mutation_scales
        input_offsets = self.policy.network.unpack_weights(offsets)["input"]
        # Shift the bias as if the patch positions, which are in [0, 1], were centered.
        input_offsets[..., -1] -= input_offsets[..., :-1].sum(axis=-1) / 2
        return super().compute_weights(self.initial_weights + offsets)
