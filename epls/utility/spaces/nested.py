"""Traversal of nested Gymnasium `Dict` and `Tuple` spaces, and of their values."""

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Dict, Tuple

type LeafPath = tuple[str | int, ...]


def iterate_leaves(space: Space[Any], path: LeafPath = ()) -> Iterator[tuple[LeafPath, Space[Any]]]:
    """Yield the path and the space of each leaf, in the order of `gymnasium.spaces.flatten`."""
    if isinstance(space, Dict | Tuple):
        for key, subspace in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from iterate_leaves(subspace, (*path, key))
    else:
        yield path, space


def get_leaf(value: Any, path: LeafPath) -> Any:
    return reduce(operator.getitem, path, value)


def nest_leaves(leaves: Mapping[LeafPath, Any]) -> Any:
    """Build a value from its leaves by path. A `Tuple` that lacks some items becomes a dict."""
    if () in leaves:
        return leaves[()]
    children = {
        key: nest_leaves({path[1:]: leaf for path, leaf in leaves.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in leaves)
    }
    is_tuple = children and list(children) == list(range(len(children)))
    return tuple(children.values()) if is_tuple else children


def map_leaves(function: Callable[..., Any], *values: Any) -> Any:
    """Call `function` with the corresponding leaves of equally nested dicts and tuples."""
    match values[0]:
        case Mapping():
            return {key: map_leaves(function, *(x[key] for x in values)) for key in values[0]}
        case tuple():
            return tuple(map_leaves(function, *items) for items in zip(*values, strict=True))
    return function(*values)


def flatten_leaves(value: Any, path: LeafPath = ()) -> dict[LeafPath, Any]:
    """Invert `nest_leaves`. Each path starts with `path`."""
    if not isinstance(value, Mapping | tuple):
        return {path: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return dict(x for key, item in items for x in flatten_leaves(item, (*path, key)).items())


def nest_spaces(leaves: Mapping[LeafPath, Space[Any]]) -> Space[Any]:
    """Invert `iterate_leaves`."""

    def convert_node(node: Any) -> Space[Any]:
        if isinstance(node, dict):
            return Dict([(str(key), convert_node(child)) for key, child in node.items()])
        return Tuple(map(convert_node, node)) if isinstance(node, tuple) else node

    return convert_node(nest_leaves(leaves))
