"""Infers from a leaf of an observation space whether it is an image, a vector or symbols."""

import math
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete

from epls.environment.observation_parts import CategoricalPart, ImagePart, Part, VectorPart
from epls.environment.settings import PartSettings
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import LeafPath
from epls.utility.spaces.observations import MAX_FEATURE_COUNT

SUPPORTED_LEAF_TYPES = (Box, Discrete, MultiDiscrete, MultiBinary)

_MIN_IMAGE_SIDE = 8
_MAX_COLOUR_CHANNELS = 4
_MAX_VECTOR_GRID_SIZE = 4096  # elements; a larger grid of real values needs convolutions
_MAX_GRID_CLASS_COUNT = 256
_MAX_BOUND = 1e15  # some games encode a missing bound as the largest float or integer


def format_part_name(path: LeafPath) -> str:
    """Join with slashes, since a dot would split the name in a config key."""
    return "/".join(map(str, path)).replace(".", "/") if path else "observation"


def create_part(game_id: str, path: LeafPath, space: Space[Any], settings: PartSettings) -> Part:
    """Return the part for the leaf `space`. Raise `InputError` if its meaning is ambiguous."""
    name, shape = format_part_name(path), space.shape or ()
    low, high = settings.get("range") or _get_bounds(space)
    fields = game_id, name, path, shape, np.dtype(space.dtype), low, high
    subject = f'{game_id}: the observation\'s part "{name}", {str(space)[:200]},'
    key = f"real_environment.parts.{name}"
    kind = settings.get("kind") or _infer_kind(space, low, high, "channel_axis" in settings)
    if kind == "vector":
        return VectorPart(*fields)
    if kind == "image" and not 2 <= len(shape) <= 4:
        raise InputError(f"{subject} is no image, which has 2 to 4 axes. Correct {key}.")
    if not -_MAX_BOUND < low <= high < _MAX_BOUND or (kind == "image" and low == high):
        raise InputError(
            f"{subject} is read as {kind} data, which needs finite bounds. "
            f"Set {key}.range to [lowest, highest], or {key}.kind to vector."
        )
    if kind == "categorical":
        return CategoricalPart(*fields)
    row_axes = _list_row_axes(shape)
    if len(shape) > 2 and "channel_axis" in settings:
        row_axes = [len(shape) - (2 if settings["channel_axis"] == "first" else 3)]
    if len(row_axes) != 1:
        raise InputError(
            f"{subject} may have its channels first or last. "
            f"Set {key}.channel_axis to first or last."
        )
    return ImagePart(*fields, row_axes[0])


def _get_bounds(space: Space[Any]) -> tuple[float, float]:
    match space:
        case Box():
            return float(space.low.min()), float(space.high.max())
        case Discrete():
            return int(space.start), int(space.start) + int(space.n) - 1
        case MultiDiscrete():
            return int(space.start.min()), int((space.start + space.nvec).max()) - 1
    return 0, 1


def _infer_kind(space: Space[Any], low: float, high: float, has_channel_axis: bool) -> str:
    """Apply the rules in docs/games.md."""
    if has_channel_axis:
        return "image"
    if isinstance(space, Discrete | MultiDiscrete):
        return "categorical"
    shape = space.shape or ()
    size, is_float = math.prod(shape), np.dtype(space.dtype).kind == "f"
    row_axes = _list_row_axes(shape) or [len(shape) - 2]
    sides = shape[row_axes[0] : row_axes[0] + 2]
    is_spatial = 2 <= len(shape) <= 4 and min(sides) >= _MIN_IMAGE_SIDE
    is_unit_image = is_float and (low, high) == (0, 1)
    if is_spatial and (
        (low, high) == (0, 255)
        or (is_unit_image and size <= _MAX_COLOUR_CHANNELS * math.prod(sides))
    ):
        return "image"
    class_count = high - low + 1
    if len(shape) >= 2 and not is_float and 2 < class_count <= _MAX_GRID_CLASS_COUNT:
        is_too_large = is_spatial and size * class_count > MAX_FEATURE_COUNT
        return "image" if is_too_large else "categorical"
    return "image" if is_spatial and size > _MAX_VECTOR_GRID_SIZE else "vector"


def _list_row_axes(shape: tuple[int, ...]) -> list[int]:
    """Return each plausible axis of an image's rows.

    Of the last three axes, the first or the last holds channels if it is the shortest, or if the
    other two are equal.
    """
    if len(shape) < 3:
        return [0]
    first, middle, last = shape[-3:]
    is_channels_last = last < min(first, middle) or first == middle != last
    is_channels_first = first < min(middle, last) or middle == last != first
    return [len(shape) - 3] * is_channels_last + [len(shape) - 2] * is_channels_first
