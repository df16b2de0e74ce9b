"""The observation type shared by agents, episodes and models: a dict of arrays, with a spec."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

IMAGE_KEY, VECTOR_KEY, VIEWS_KEY = "image", "vector", "views"
MASK_KEY = "/action_mask"
"""The key of the valid actions, (action_size,) bool. It is in no spec, and is never stored."""
SPENT_COST_KEY = "/spent_cost"
"""Likewise, the key of the episode's total `info["cost"]` so far, if it has a budget."""
REWARD_KEY = "/reward"
"""Likewise, the key of the previous decision's reward."""
MAX_FEATURE_COUNT = 65_536
"""The maximum number of vector elements and one-hot entries that a world model takes."""


@dataclass(frozen=True)
class ArraySpec:
    """The kind, shape and dtype of one array in a single, unbatched observation."""

    kind: Literal["image", "vector", "categorical"]
    shape: tuple[int, ...]
    dtype: str
    class_count: int = 0
    """For a categorical array, the number of values that an element may take, counted from 0."""

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> ArraySpec:
        """Invert `dataclasses.asdict`, after a round trip through JSON."""
        return cls(**{**values, "shape": tuple(values["shape"])})

    def __str__(self) -> str:
        return f"{self.kind} {self.shape}"


Observation = dict[str, np.ndarray]
"""One observation, or a batch or a sequence of them along each array's first axis."""
ObservationSpec = Mapping[str, ArraySpec]
FRAME_SPEC: ObservationSpec = {IMAGE_KEY: ArraySpec("image", (64, 64, 3), "uint8")}
"""The world model's input if that is a single colour or greyscale image."""


def format_spec(spec: ObservationSpec) -> str:
    return ", ".join(f"{key}: {array_spec}" for key, array_spec in spec.items())


def add_mask(observation: Observation, mask: np.ndarray | None) -> Observation:
    return observation if mask is None else observation | {MASK_KEY: mask}


def remove_side_inputs(observation: Observation) -> Observation:
    """Return the observation without its mask, its spent cost and its previous reward."""
    side_keys = MASK_KEY, SPENT_COST_KEY, REWARD_KEY
    return {key: x for key, x in observation.items() if key not in side_keys}


def stack_observations(observations: Sequence[Observation]) -> Observation:
    return {
        key: np.array([observation[key] for observation in observations]) for key in observations[0]
    }


def stack_masked_observations(
    observations: Sequence[Observation], masks: Sequence[np.ndarray | None]
) -> Observation:
    """Stack `observations`, with masks if any has one. A missing mask allows every action."""
    batch = stack_observations(observations)
    for mask in masks:
        if mask is not None:
            return add_mask(
                batch, np.array([np.ones_like(mask) if x is None else x for x in masks])
            )
    return batch


def concatenate_observations(batches: Sequence[Observation]) -> Observation:
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def index_observations(observations: Observation, index: Any) -> Observation:
    """Apply a NumPy index to the first axis. An `index` of None adds a batch axis."""
    return {key: array[index] for key, array in observations.items()}


def count_observations(observations: Observation) -> int:
    return len(next(iter(observations.values()), ()))
