"""Action spaces for models and planners. An action is a float32 vector along the last axis."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from epls.utility.numerics.seeds import BatchedRng

if TYPE_CHECKING:
    from torch import Tensor

_RESAMPLING_PROBABILITY = 0.5


class ActionSpace(ABC):
    """Sampling, projection and squashing of action vectors of length `size`."""

    size: int

    @property
    def blocks(self) -> Sequence[tuple[slice, ActionSpace]]:
        """The continuous and discrete spaces that this one concatenates, with their entries."""
        return [(slice(0, self.size), self)]

    @property
    def discrete_slices(self) -> list[slice]:
        """The entries of each one-hot block."""
        return [entries for entries, block in self.blocks if isinstance(block, Discrete)]

    def apply_mask(self, actions: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return `actions` with each invalid discrete choice replaced by the next valid one.

        `mask` is boolean, and broadcasts to `actions`. The order of the choices is cyclic.
        """
        actions = actions.copy()
        for entries in self.discrete_slices:
            indices = np.arange(count := entries.stop - entries.start)
            distances = (indices - actions[..., entries].argmax(axis=-1)[..., None]) % count
            valid_distances = np.where(mask[..., entries], distances, count)
            actions[..., entries] = indices == valid_distances.argmin(axis=-1)[..., None]
        return actions

    def is_valid(self, action: np.ndarray, mask: np.ndarray | None) -> bool:
        """Return whether `mask` (size,), if any, allows each discrete choice of `action`."""
        return mask is None or all(
            mask[entries][action[entries].argmax()] for entries in self.discrete_slices
        )

    def sample_valid(self, batched_rng: BatchedRng, masks: np.ndarray | None) -> np.ndarray:
        """Return one action per episode, uniform over those that `masks` (episodes, size) allow."""
        actions = self.sample(batched_rng)
        if masks is None:
            return actions
        for entries in self.discrete_slices:
            scores = 1 + batched_rng.uniform(entries.stop - entries.start)
            actions[:, entries] = scores * masks[:, entries]
        return self.project(actions)

    def discretize(self) -> ActionSpace:
        """Return this space with its continuous entries restricted to a grid."""
        return self

    @abstractmethod
    def sample(self, batched_rng: BatchedRng, *shape: int) -> np.ndarray:
        """Return uniformly random actions, shaped (episodes, *shape, size)."""

    @abstractmethod
    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Return the valid action nearest to each vector."""

    def perturb_actions(self, vectors: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Add `noise` and project. Noise with a standard deviation of 1 covers the whole space."""
        return self.project(vectors + noise)

    @abstractmethod
    def sample_playouts(
        self, first_actions: np.ndarray, step_count: int, batched_rng: BatchedRng
    ) -> np.ndarray:
        """Sample temporally correlated action sequences that continue from `first_actions`.

        `first_actions` is (episodes, n, size). The result is (episodes, n, step_count, size), and
        excludes `first_actions`.
        """

    @abstractmethod
    def squash(self, logits: Tensor) -> Tensor:
        """Map logits differentiably into the space or, if it is discrete, onto the simplex."""

    @abstractmethod
    def unsquash(self, actions: np.ndarray) -> np.ndarray:
        """Return bounded logits that `squash` maps close to `actions`: an approximate inverse."""


class Continuous(ActionSpace):
    """A box from `low` to `high`, which games normalize to lie within [-1, 1].

    `spacing` is the step per dimension, for random-walk playouts and for `Grid`.
    """

    def __init__(
        self, low: Sequence[float], high: Sequence[float], spacing: Sequence[float]
    ) -> None:
        self.spacing = np.array(spacing, np.float32)
        self.low, self.high = np.array(low, np.float32), np.array(high, np.float32)
        self.size = len(low)

    def discretize(self) -> ActionSpace:
        return Grid(self)

    def sample(self, batched_rng: BatchedRng, *shape: int) -> np.ndarray:
        return self.low + (self.high - self.low) * batched_rng.uniform(*shape, self.size)

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(vectors, self.low), self.high, dtype=np.float32)

    def sample_playouts(
        self, first_actions: np.ndarray, step_count: int, batched_rng: BatchedRng
    ) -> np.ndarray:
        increments = batched_rng.integers(3, first_actions.shape[1], step_count, self.size) - 1
        return self.project(first_actions[:, :, None] + increments.cumsum(axis=2) * self.spacing)

    def squash(self, logits: Tensor) -> Tensor:
        low, high = logits.new_tensor(self.low), logits.new_tensor(self.high)
        return low + (high - low) * (logits.tanh() + 1) / 2

    def unsquash(self, actions: np.ndarray) -> np.ndarray:
        fractions = (actions - self.low) / np.maximum(self.high - self.low, 1e-6)
        return np.arctanh((2 * fractions - 1).clip(-0.95, 0.95))


class Grid(Continuous):
    """A discretized box: the points at integer multiples of its `spacing`."""

    def __init__(self, box: Continuous) -> None:
        self.spacing, self.size = box.spacing, box.size
        self.low = np.maximum(np.ceil(box.low / box.spacing - 1e-4) * box.spacing, box.low)
        self.high = np.minimum(np.floor(box.high / box.spacing + 1e-4) * box.spacing, box.high)

    def sample(self, batched_rng: BatchedRng, *shape: int) -> np.ndarray:
        span = self.high - self.low + self.spacing  # gives the endpoints equal probability
        return self.project(
            self.low - self.spacing / 2 + span * batched_rng.uniform(*shape, self.size)
        )

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return super().project(np.round(vectors / self.spacing) * self.spacing)


class Discrete(ActionSpace):
    """A categorical space of `size` actions, encoded as one-hot vectors."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.one_hot_actions = np.eye(size, dtype=np.float32)

    def sample(self, batched_rng: BatchedRng, *shape: int) -> np.ndarray:
        return self._encode_indices(batched_rng.integers(self.size, *shape))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return self._encode_indices(vectors.argmax(axis=-1))

    def _encode_indices(self, indices: np.ndarray) -> np.ndarray:
        """Unlike indexing `one_hot_actions`, this can be traced for export."""
        return (indices[..., None] == np.arange(self.size)).astype(np.float32)

    def perturb_actions(self, vectors: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self.project(vectors + 3 * noise)  # a smaller scale rarely changes the argmax

    def sample_playouts(
        self, first_actions: np.ndarray, step_count: int, batched_rng: BatchedRng
    ) -> np.ndarray:
        """Categorical actions are unordered, so each step repeats or uniformly resamples."""
        shape = first_actions.shape[1], step_count
        is_resampled = batched_rng.uniform(*shape) < _RESAMPLING_PROBABILITY
        indices = np.dstack(
            [first_actions.argmax(axis=-1), batched_rng.integers(self.size, *shape)]
        )
        last_resampled_steps = np.maximum.accumulate(
            is_resampled * np.arange(1, step_count + 1), axis=2
        )
        return self.one_hot_actions[np.take_along_axis(indices, last_resampled_steps, axis=2)]

    def squash(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=-1)

    def unsquash(self, actions: np.ndarray) -> np.ndarray:
        return 2 * actions - 1


class Composite(ActionSpace):
    """The Cartesian product of continuous and discrete spaces, whose vectors are concatenated."""

    def __init__(self, spaces: Sequence[ActionSpace]) -> None:
        bounds = pairwise(accumulate((space.size for space in spaces), initial=0))
        self._blocks = [(slice(*bound), space) for bound, space in zip(bounds, spaces, strict=True)]
        self.size = sum(space.size for space in spaces)

    @property
    def blocks(self) -> Sequence[tuple[slice, ActionSpace]]:
        return self._blocks

    def discretize(self) -> ActionSpace:
        return Composite([block.discretize() for _, block in self.blocks])

    def sample(self, batched_rng: BatchedRng, *shape: int) -> np.ndarray:
        return self._map_blocks(lambda block: block.sample(batched_rng, *shape))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        return self._map_blocks(lambda block, values: block.project(values), vectors)

    def perturb_actions(self, vectors: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return self._map_blocks(lambda block, *pair: block.perturb_actions(*pair), vectors, noise)

    def sample_playouts(
        self, first_actions: np.ndarray, step_count: int, batched_rng: BatchedRng
    ) -> np.ndarray:
        return self._map_blocks(
            lambda block, actions: block.sample_playouts(actions, step_count, batched_rng),
            first_actions,
        )

    def squash(self, logits: Tensor) -> Tensor:
        actions = logits.new_empty(logits.shape)
        for entries, block in self.blocks:
            actions[..., entries] = block.squash(logits[..., entries])
        return actions

    def unsquash(self, actions: np.ndarray) -> np.ndarray:
        return self._map_blocks(lambda block, values: block.unsquash(values), actions)

    def _map_blocks(self, function: Callable[..., np.ndarray], *arrays: np.ndarray) -> np.ndarray:
        """Call `function` with each block and its entries of `arrays`; concatenate the results."""
        results = [
            function(block, *(array[..., entries] for array in arrays))
            for entries, block in self.blocks
        ]
        return np.concatenate(results, axis=-1)
