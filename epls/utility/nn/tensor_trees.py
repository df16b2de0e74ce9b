"""Trees of tensors: named tuples and dicts, nested to any depth, with None for a missing leaf."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensors(arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    """Return CPU tensors that share the memory of `arrays`."""
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def move_tensors[Tree](tree: Tree, device: torch.device) -> Tree:
    """Return `tree` with each tensor on `device`."""
    moved_tree: Tree = _map_tensors(lambda tensor: tensor.to(device), tree)
    return moved_tree


def list_tensors(tree: Any) -> list[Tensor]:
    """Return the tensors of `tree` in depth-first order."""
    tensors: list[Tensor] = []
    _map_tensors(tensors.append, tree)
    return tensors


def _map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_tensors(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        return type(tree)(*(_map_tensors(function, value) for value in tree))
    return None if tree is None else function(tree)
