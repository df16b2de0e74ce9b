"""Converts batches of observations and actions from and to the environment's own form.

A batch is nested like one value, and its arrays have leading axes, as in Gymnasium's vector
environments. A list of single values is a batch too.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from epls.environment.action_adapters import ActionAdapter
from epls.environment.observation_adapters import ObservationAdapter
from epls.environment.observation_parts import RenderingPart
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import LeafPath, get_leaf, iterate_leaves, map_leaves, nest_leaves
from epls.utility.spaces.observations import Observation, count_observations

type Shape = tuple[int, ...]


def split_batch(batch: Any, path: LeafPath, leaf_shape: Shape) -> tuple[list[Any], Shape]:
    """Return the single values in `batch`, and the shape of its leading axes.

    The leaf at `path` of a single value has `leaf_shape`, in which -1 stands for any length. What
    is no batch counts as a single value, so that its adapter reports any fault.
    """
    if isinstance(batch, list) and _is_value_list(batch, path):
        results = [split_batch(item, path, leaf_shape) for item in batch]
        shapes = {shape for _, shape in results} or {()}
        if len(shapes) > 1:
            raise InputError(f"The items of a batch have different shapes: {sorted(shapes)}.")
        return [value for values, _ in results for value in values], (len(batch), *shapes.pop())
    try:
        shape = np.shape(get_leaf(batch, path))
    except LookupError, TypeError:
        return [batch], ()
    except ValueError as error:
        raise InputError(f"The items of a batch have different shapes: {error}") from error
    axis_count = len(shape) - len(leaf_shape)
    lengths = zip(shape[axis_count:], leaf_shape, strict=False)
    if axis_count <= 0 or any(expected not in (-1, length) for length, expected in lengths):
        return [batch], ()
    batch_shape = shape[:axis_count]
    arrays = map_leaves(np.asarray, batch) if path else np.asarray(batch)

    def select_item(index: Shape) -> Any:
        return map_leaves(lambda x: x[index] if x.shape[:axis_count] == batch_shape else x, arrays)

    return list(map(select_item, np.ndindex(batch_shape))), batch_shape


def _is_value_list(items: list[Any], path: LeafPath) -> bool:
    """Return whether `items` lists single values, and is not a `Tuple` value or an array's rows."""
    if not items or not path:
        return not items
    first_item = items[0]
    while isinstance(first_item, list) and first_item:
        first_item = first_item[0]
    return isinstance(first_item, Mapping if isinstance(path[0], str) else tuple)


def split_observations(
    adapter: ObservationAdapter, space: Space[Any], observations: Any
) -> tuple[list[Any], Shape]:
    """Apply `split_batch` to what `adapter.convert_observation` takes."""
    if not adapter.parts:
        return split_batch(observations, (), space.shape or ())
    part, path = adapter.parts[-1], list_input_paths(adapter)[-1]
    is_bare = isinstance(observations, np.ndarray)  # a single image may come without its `Dict`
    shape = (-1, -1, -1) if isinstance(part, RenderingPart) else part.shape
    return split_batch(observations, () if is_bare else path, shape)


def split_commands(space: Space[Any], commands: Any) -> tuple[list[Any], Shape]:
    path, leaf = next(iterate_leaves(space))
    return split_batch(commands, path, leaf.shape or ())


def convert_command(adapter: ActionAdapter, space: Space[Any], command: Any) -> np.ndarray:
    """Return the model's action (size,) for `command`. A real value may exceed its bounds."""
    leaves = {}
    for path, leaf in iterate_leaves(space):
        try:
            value = np.asarray(get_leaf(command, path), float).reshape(leaf.shape or ())
            is_valid = np.isfinite(value).all() and (
                isinstance(leaf, Box)
                or (not (value % 1).any() and value.astype(leaf.dtype) in leaf)
            )
        except LookupError, TypeError, ValueError:
            is_valid = False
        if not is_valid:
            raise InputError(f"{str(command)[:200]} is no action of {str(space)[:200]}.")
        leaves[path] = value.astype(leaf.dtype)
    return adapter.from_command(nest_leaves(leaves))


def stack_values(values: Sequence[Any], shape: Shape) -> Any:
    """Invert `split_batch`, for at least one value."""
    return map_leaves(lambda *x: np.reshape(x, (*shape, *np.shape(x[0]))), *values)


def list_input_paths(adapter: ObservationAdapter) -> list[LeafPath]:
    """Return the path of each part in what `adapter.convert_observation` takes."""
    if not (adapter.reads_rendering and len(adapter.parts) > 1):
        return [part.path for part in adapter.parts]
    return [(int(isinstance(part, RenderingPart)), *part.path) for part in adapter.parts]


def restore_observations(adapter: ObservationAdapter, batch: Observation) -> list[Any]:
    """Invert `adapter.convert_observation` for each row. Only the observed parts are restored."""
    paths = list_input_paths(adapter)
    columns = list(zip(paths, adapter.parts, (batch[key] for key in adapter.spec), strict=True))
    return [
        nest_leaves({path: part.restore_value(arrays[row]) for path, part, arrays in columns})
        for row in range(count_observations(batch))
    ]


def unflatten_commands(space: Space[Any], values: Any) -> dict[LeafPath, Any]:
    """Split the result (..., size) of a `CommandMap` into the leaves of `space`, by path."""
    leaves, start = {}, 0
    for path, leaf in iterate_leaves(space):
        shape = leaf.shape or ()
        leaves[path] = values[..., start : start + prod(shape)].reshape(*values.shape[:-1], *shape)
        start += prod(shape)
    return leaves
