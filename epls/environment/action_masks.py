"""Reads which discrete actions an environment allows at its current step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np

from epls.utility.runtime.errors import InputError
from epls.utility.spaces.actions import ActionSpace
from epls.utility.spaces.nested import get_leaf, iterate_leaves

MASK_METHOD = "action_masks"
_MASK_KEYS = ("action_mask", MASK_METHOD)


def find_mask(*sources: Any) -> Any:
    """Return the first mask among observations and `info` dicts, or None."""
    masks = (
        source.get(key) for source in sources if isinstance(source, Mapping) for key in _MASK_KEYS
    )
    return next((mask for mask in masks if mask is not None), None)


@dataclass(frozen=True)
class MaskAdapter:
    """Converts an environment's action mask to a boolean for each entry of an action vector."""

    game_id: str
    env_space: gymnasium.Space[Any]
    space: ActionSpace

    def convert_mask(self, env_mask: Any) -> np.ndarray | None:
        """Return a mask (space.size,), or None if there is no mask or no discrete action.

        `env_mask` has one flag per option of each discrete choice. It is flat, or nested like the
        action space.
        """
        if env_mask is None or not (slices := self.space.discrete_slices):
            return None
        indices = np.concatenate([np.arange(entries.start, entries.stop) for entries in slices])
        try:
            flags = _flatten_mask(env_mask, self.env_space)
        except KeyError, TypeError, ValueError:
            flags = np.zeros(0)
        if len(flags) != len(indices) or not ((flags == 0) | (flags == 1)).all():
            raise InputError(
                f"{self.game_id}: action_mask must hold {len(indices)} flags of 0 or 1, one for "
                f"each option of each discrete action, got {str(env_mask)[:200]}."
            )
        mask = np.ones(self.space.size, bool)
        mask[indices] = flags
        if not all(mask[entries].any() for entries in slices):
            raise InputError(
                f"{self.game_id}: action_mask {str(env_mask)[:200]} allows no action, "
                "but the episode has not ended."
            )
        return mask


def _flatten_mask(env_mask: Any, env_space: gymnasium.Space[Any]) -> np.ndarray:
    if isinstance(env_mask, Mapping):
        env_mask = [
            get_leaf(env_mask, path)
            for path, leaf in iterate_leaves(env_space)
            if not isinstance(leaf, gymnasium.spaces.Box)
        ]
    if isinstance(env_mask, list | tuple):
        items = (item for item in env_mask if item is not None)  # None stands for a Box
        return np.concatenate([_flatten_mask(item, gymnasium.Space()) for item in items])
    return np.ravel(env_mask)
