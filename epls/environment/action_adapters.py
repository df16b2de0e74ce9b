"""Adapters from the action vectors of models and planners to an environment's native actions."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiBinary, MultiDiscrete, flatdim, flatten, unflatten

from epls.utility.runtime.errors import InputError, RunError
from epls.utility.spaces.actions import ActionSpace, Composite, Continuous, Discrete
from epls.utility.spaces.nested import get_leaf, iterate_leaves

MAX_ACTIONS = 1024
_UNBOUNDED_THRESHOLD = 1e30  # some games encode a missing bound as the largest float
_LEAF_TYPES = (Box, gymnasium.spaces.Discrete, MultiDiscrete, MultiBinary)
ARROW_KEYS = ("left", "right", "up", "down")


class CommandMap(NamedTuple):
    """`to_command` as array operations, for batches of actions inside a model or a graph.

    A flattened command is `action @ matrix + offset`, rounded down where `is_rounded`, and clipped.
    """

    matrix: np.ndarray
    offset: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_rounded: np.ndarray

    @classmethod
    def from_bounds(cls, matrix: Any, low: Any, high: Any) -> CommandMap:
        """Return a map without an offset or rounding."""
        zeros = np.zeros(len(low))
        return cls(np.array(matrix, float), zeros, zeros + low, zeros + high, zeros > 0)


class ActionAdapter(ABC):
    """Converts a float32 vector in `space` to a command, the argument of `env.step`."""

    space: ActionSpace

    @abstractmethod
    def to_command(self, action: np.ndarray) -> Any:
        """Return the environment's native action for `action`, shaped (space.size,)."""

    @abstractmethod
    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        """Return the action, shaped (space.size,), for the held `keys` (pygame key names)."""

    def from_command(self, command: Any) -> np.ndarray:
        """Invert `to_command`."""
        raise InputError("This agent cannot be given actions in the environment's form.")

    def create_command_map(self) -> CommandMap:
        raise InputError("This game's actions can be neither read by an objective nor exported.")

    def to_checked_command(self, action: np.ndarray) -> Any:
        """Return `to_command(action)`. Raise `RunError` if `action` is not finite."""
        if not np.isfinite(action).all():  # environments do not check, and may return NaN rewards
            raise RunError(f"The agent's action {action} is not finite.")
        return self.to_command(action)

    def flatten_command(self, command: Any) -> np.ndarray:
        """Return a copy of `command` as one numeric array, for storage."""
        return np.array(command)

    def from_planner(self, actions: np.ndarray) -> np.ndarray:
        """Map a batch of planner actions to imitation targets in this adapter's `space`."""
        return actions

    def to_planner(self, actions: np.ndarray) -> np.ndarray:
        """Map a batch of actions in this adapter's `space` to the planner's action space."""
        return actions


class DiscreteActionAdapter(ActionAdapter):
    """Maps one-hot vectors to a Gymnasium `Discrete` space. Arrow and digit keys select actions."""

    space: Discrete

    def __init__(self, env_space: gymnasium.spaces.Discrete[Any]) -> None:
        self.space, self.start_index = Discrete(int(env_space.n)), int(env_space.start)
        self.keys = {key: index for index, key in enumerate(ARROW_KEYS[: env_space.n])}
        self.keys |= {str(index + 1): index for index in range(min(env_space.n, 9))}

    def to_command(self, action: np.ndarray) -> int:
        return self.start_index + int(action.argmax())

    def from_command(self, command: Any) -> np.ndarray:
        return self.space.one_hot_actions[int(command) - self.start_index]

    def create_command_map(self) -> CommandMap:
        commands = self.start_index + np.arange(self.space.size)
        return CommandMap.from_bounds(commands[:, None], commands[:1], commands[-1:])

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        return self.space.one_hot_actions[max((self.keys.get(key, 0) for key in keys), default=0)]


class BoxActionAdapter(ActionAdapter):
    """Maps [-1, 1] linearly to the bounds of each element of a Gymnasium `Box`.

    An element that lacks a bound gets a range of width `2 * unbounded_scale`.
    """

    def __init__(self, env_space: Box, unbounded_scale: float) -> None:
        low, high = env_space.low.astype(float), env_space.high.astype(float)
        has_low, has_high = low > -_UNBOUNDED_THRESHOLD, high < _UNBOUNDED_THRESHOLD
        self.low = np.where(
            has_low, low, np.where(has_high, high - 2 * unbounded_scale, -unbounded_scale)
        )
        self.high = np.where(has_high, high, self.low + 2 * unbounded_scale)
        self.dtype = np.dtype(env_space.dtype)
        self.is_rounded = np.full(low.size, self.dtype.kind != "f")
        self.scale = (np.ravel(self.high - self.low) + self.is_rounded) / 2
        self.space = Continuous([-1] * low.size, [1] * low.size, [0.1] * low.size)

    def to_command(self, action: np.ndarray) -> np.ndarray:
        fraction = (action.reshape(self.low.shape).astype(float) + 1) / 2
        values = self.low + fraction * (self.high - self.low)
        if self.dtype.kind != "f":  # each integer gets an interval of equal width
            values = np.floor(values + fraction)
        return np.asarray(values.clip(self.low, self.high), self.dtype)

    def from_command(self, command: Any) -> np.ndarray:
        deviations = np.ravel(command) + self.is_rounded / 2 - (self.low.ravel() + self.scale)
        return (deviations / np.where(self.scale, self.scale, np.inf)).astype(np.float32)

    def create_command_map(self) -> CommandMap:
        low, high = self.low.ravel(), self.high.ravel()
        return CommandMap(np.diag(self.scale), low + self.scale, low, high, self.is_rounded)

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        axis_values = [("right" in keys) - ("left" in keys), ("up" in keys) - ("down" in keys)]
        return np.array(axis_values + [0] * self.space.size, np.float32)[: self.space.size]


class CompositeActionAdapter(ActionAdapter):
    """Maps a vector to a `MultiDiscrete`, `MultiBinary`, `Dict` or `Tuple` space.

    Each discrete choice, and each bit, is a one-hot block. The keys control the first block.
    """

    def __init__(self, env_space: gymnasium.Space[Any], unbounded_scale: float) -> None:
        self.env_space = env_space
        self.adapters: list[ActionAdapter] = []
        is_kept: list[bool] = []  # Gymnasium flattens a bit to one entry: the second of its two
        for _, leaf in iterate_leaves(env_space):
            if isinstance(leaf, Box):
                self.adapters.append(BoxActionAdapter(leaf, unbounded_scale))
                is_kept += [True] * flatdim(leaf)
                continue
            for count in _list_choice_counts(leaf):
                self.adapters.append(DiscreteActionAdapter(gymnasium.spaces.Discrete(count)))
                is_kept += [False, True] if isinstance(leaf, MultiBinary) else [True] * count
        self.flattened_indices = np.flatnonzero(is_kept)
        self.space = Composite([adapter.space for adapter in self.adapters])

    def to_command(self, action: np.ndarray) -> Any:
        values = self.space.project(action).astype(float)
        for (entries, _), adapter in zip(self.space.blocks, self.adapters, strict=True):
            if isinstance(adapter, BoxActionAdapter):
                values[entries] = adapter.to_command(action[entries]).ravel()
        return unflatten(self.env_space, values[self.flattened_indices])

    def from_command(self, command: Any) -> np.ndarray:
        values = np.zeros(self.space.size)
        values[self.flattened_indices] = np.asarray(flatten(self.env_space, command))
        for (entries, _), adapter in zip(self.space.blocks, self.adapters, strict=True):
            if isinstance(adapter, BoxActionAdapter):
                values[entries] = adapter.from_command(values[entries])
            elif not values[entries].any():  # a cleared bit
                values[entries.start] = 1
        return values.astype(np.float32)

    def create_command_map(self) -> CommandMap:
        maps = [adapter.create_command_map() for adapter in self.adapters]
        offset, low, high, is_rounded = map(np.concatenate, list(zip(*maps, strict=True))[1:])
        matrix, column = np.zeros((self.space.size, len(offset))), 0
        for (entries, _), block_map in zip(self.space.blocks, maps, strict=True):
            matrix[entries, column : (column := column + len(block_map.low))] = block_map.matrix
        leaves = (leaf for _, leaf in iterate_leaves(self.env_space))
        starts = np.concatenate(
            [np.full(x.shape or (), getattr(x, "start", 0)).ravel() for x in leaves]
        )
        return CommandMap(matrix, offset + starts, low + starts, high + starts, is_rounded)

    def flatten_command(self, command: Any) -> np.ndarray:
        paths = (path for path, _ in iterate_leaves(self.env_space))
        return np.concatenate([np.ravel(get_leaf(command, path)) for path in paths])

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        first_adapter, *other_adapters = self.adapters
        idle_actions = [adapter.action_for_keys(set()) for adapter in other_adapters]
        return np.concatenate([first_adapter.action_for_keys(keys), *idle_actions])


def _list_choice_counts(leaf: gymnasium.Space[Any]) -> list[int]:
    """Return the number of options of each independent choice in a discrete `leaf`."""
    if isinstance(leaf, MultiDiscrete):
        return leaf.nvec.ravel().tolist()
    return [2] * flatdim(leaf) if isinstance(leaf, MultiBinary) else [flatdim(leaf)]


def create_action_adapter(
    env_space: gymnasium.Space[Any], game_id: str, unbounded_scale: float
) -> ActionAdapter:
    """Return the adapter for `env_space`. Raise `InputError` if the space is unsupported."""
    is_supported = all(isinstance(leaf, _LEAF_TYPES) for _, leaf in iterate_leaves(env_space))
    if not (is_supported and 0 < flatdim(env_space) <= MAX_ACTIONS):
        raise InputError(
            f"{game_id} has the action space {str(env_space)[:200]}. EPLS supports Box, Discrete, "
            "MultiDiscrete and MultiBinary spaces, and any Dict or Tuple of them, that flatten to "
            f"1 to {MAX_ACTIONS} elements."
        )
    if isinstance(env_space, gymnasium.spaces.Discrete):
        return DiscreteActionAdapter(env_space)
    if isinstance(env_space, Box):
        return BoxActionAdapter(env_space, unbounded_scale)
    return CompositeActionAdapter(env_space, unbounded_scale)
