"""Independent random number generators, all derived from the run's seed."""

import zlib
from collections.abc import Sequence

import numpy as np

EVALUATION_SEED_COUNT = 1_000_000  # episode seeds below this are reserved for evaluation


def create_rng(*keys: int | str) -> np.random.Generator:
    """Return a generator seeded by `keys`, such as (seed, "planner", episode seed)."""
    return np.random.default_rng(encode_keys(*keys))


def encode_keys(*keys: int | str) -> list[int]:
    return [zlib.crc32(key.encode()) if isinstance(key, str) else key for key in keys]


def derive_training_seeds(count: int, *keys: int | str) -> list[int]:
    """Return `count` consecutive episode seeds for training or tuning, above the evaluation range.

    With the same `keys`, the list for a smaller `count` is a prefix of the list for a larger one.
    """
    first_seed = int(create_rng(*keys).integers(EVALUATION_SEED_COUNT, 2**31))
    return list(range(first_seed, first_seed + count))


class BatchedRng:
    """One generator per episode, so that an episode's samples are independent of its batch.

    Samples are shaped (episodes, *shape).
    """

    def __init__(self, generators: Sequence[np.random.Generator]) -> None:
        self.generators = generators

    def __len__(self) -> int:
        return len(self.generators)

    def uniform(self, *shape: int) -> np.ndarray:
        return np.array([rng.random(shape, np.float32) for rng in self.generators])

    def normal(self, *shape: int) -> np.ndarray:
        return np.array([rng.standard_normal(shape, np.float32) for rng in self.generators])

    def integers(self, limit: int, *shape: int) -> np.ndarray:
        return np.array([rng.integers(limit, size=shape) for rng in self.generators])
