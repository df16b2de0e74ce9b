"""A league member as plain data, which is sent to workers and stored in checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from epls.policies.vtrace.network import Network
from epls.utility.nn.sampling import isolate_torch_rng
from epls.utility.storage.tensor_files import strip_prefix

NetworkFactory = Callable[[], Network]


def create_network(network_factory: NetworkFactory, seed: int = 0) -> Network:
    """Return a network initialized from `seed`, leaving torch's global RNG state unchanged."""
    with isolate_torch_rng(seed):
        return network_factory()


@dataclass
class Member:
    """One learning agent: its weights, optimizer state, hyperparameters and Elo rating."""

    arrays: dict[str, np.ndarray]
    """The state of an `OptimizerGroup`: the network and, after the first step, the optimizers.
    Also any replay buffers."""
    hyperparameters: dict[str, float]
    event_weights: list[float]
    """The internal reward of each game event."""
    rating: float = 1000.0
    frames_since_change: int = 0
    latest_score: float | None = None
    """In a game without opponents, the return of its latest episode."""

    def to_tensors(self) -> dict[str, torch.Tensor]:
        return {name: torch.tensor(array) for name, array in self.arrays.items()}

    def build_network(self, network_factory: NetworkFactory) -> Network:
        network = create_network(network_factory)
        network.load_state_dict(strip_prefix("network", self.to_tensors()))
        network.apply_hyperparameters(self.hyperparameters)
        return network
