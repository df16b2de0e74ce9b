"""Converts Gymnasium spaces to JSON values and back, so that a model file can store its own."""

from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def serialize_space(space: Space[Any]) -> dict[str, Any]:
    """Return the type and the arguments of `space`. A non-numeric leaf keeps only its position."""
    match space:
        case Dict():
            return {"Dict": [[key, serialize_space(leaf)] for key, leaf in space.items()]}
        case Tuple():
            return {"Tuple": [serialize_space(leaf) for leaf in space]}
        case Box():
            low, high = (
                (bounds.flat[0] if np.unique(bounds).size == 1 else bounds).tolist()
                for bounds in (space.low, space.high)
            )
            return {"Box": [low, high, list(space.shape), str(space.dtype)]}
        case Discrete():
            return {"Discrete": [int(space.n), int(space.start)]}
        case MultiDiscrete():
            return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}
        case MultiBinary():
            return {"MultiBinary": list(map(int, space.shape))}
    return {}


def deserialize_space(values: dict[str, Any]) -> Space[Any]:
    """Invert `serialize_space`."""
    match values:
        case {"Dict": items}:
            return Dict([(key, deserialize_space(leaf)) for key, leaf in items])
        case {"Tuple": leaves}:
            return Tuple(map(deserialize_space, leaves))
        case {"Box": [low, high, shape, dtype]}:
            return Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"Discrete": [count, start]}:
            return Discrete(count, start=start)
        case {"MultiDiscrete": [counts, starts, dtype]}:
            return MultiDiscrete(counts, dtype, start=starts)
        case {"MultiBinary": shape}:
            return MultiBinary(shape[0] if len(shape) == 1 else shape)
    return Space()
