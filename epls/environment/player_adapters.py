"""Adapts any spaces to the actor-learner, which takes one view and one discrete choice a player."""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import flatten_space

from epls.environment.action_adapters import ActionAdapter
from epls.environment.observation_adapters import ImageAdapter, ObservationAdapter, VectorAdapter
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.actions import Continuous, Discrete
from epls.utility.spaces.observations import VIEWS_KEY, ArraySpec, Observation

MAX_VIEW_SIDE = 84
MAX_CHOICE_COUNT = 729
_LEVEL_COUNT = 3  # of a continuous element
_MAX_LINEAR_BOUND = 10.0  # a wider bound says little about the typical magnitude


def compute_symlog(values: Any) -> Any:
    return np.sign(values) * np.log1p(np.abs(values))


class VectorScaler:
    """Scales flattened observations to a magnitude of about 1, from their spaces alone.

    An element with narrow bounds is scaled linearly into [-2, 2], and any other by symlog.
    """

    def __init__(self, spaces: Sequence[gymnasium.Space[Any]]) -> None:
        boxes: list[Any] = [flatten_space(space) for space in spaces]
        bounds = np.concatenate([np.abs([x.low, x.high], dtype=float).max(axis=0) for x in boxes])
        self.is_linear = (bounds > 0) & (bounds <= _MAX_LINEAR_BOUND)
        self.factors = 2 / np.where(self.is_linear, bounds, 1)

    def scale_vector(self, vector: np.ndarray) -> np.ndarray:
        scaled_vector = np.where(self.is_linear, vector * self.factors, compute_symlog(vector))
        return scaled_vector.astype(np.float32)


class ViewAdapter(ObservationAdapter):
    """Presents another adapter's image, or its scaled vector, as the view of a one-player team."""

    def __init__(self, adapter: ImageAdapter | VectorAdapter) -> None:
        self.adapter, self.parts, self.scaler = adapter, adapter.parts, None
        if isinstance(adapter, VectorAdapter):
            self.scaler = VectorScaler([space for _, space in adapter.leaves])
        (spec,) = adapter.spec.values()
        self.spec = {VIEWS_KEY: ArraySpec(spec.kind, (1, *spec.shape), spec.dtype)}

    def convert_observation(self, adapter_input: Any) -> Observation:
        (view,) = self.adapter.convert_observation(adapter_input).values()
        return {VIEWS_KEY: (self.scaler.scale_vector(view) if self.scaler else view)[None]}


class EnumeratedActionAdapter(ActionAdapter):
    """Offers each combination of another adapter's choices, and of three levels per element."""

    space: Discrete

    def __init__(self, adapter: ActionAdapter, game_id: str) -> None:
        options: list[np.ndarray] = []
        for _, block in adapter.space.blocks:
            if isinstance(block, Continuous):
                options += list(np.linspace(block.low, block.high, _LEVEL_COUNT).T[..., None])
            else:
                options.append(np.eye(block.size))
        if (count := math.prod(map(len, options))) > MAX_CHOICE_COUNT:
            raise InputError(
                f"This agent makes one discrete choice, of at most {MAX_CHOICE_COUNT} options. The "
                f"actions of {game_id} have {count:.3g} combinations, with {_LEVEL_COUNT} levels "
                "for each continuous element. Use the planner, or policy.kind mlp."
            )
        self.adapter, self.space = adapter, Discrete(count)
        self.actions = np.array([np.concatenate(x) for x in product(*options)], np.float32)

    def to_command(self, action: np.ndarray) -> Any:
        return self.adapter.to_command(self.actions[action.argmax()])

    def from_command(self, command: Any) -> np.ndarray:
        return self._find_nearest(self.adapter.from_command(command))

    def flatten_command(self, command: Any) -> np.ndarray:
        return self.adapter.flatten_command(command)

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        return self._find_nearest(self.adapter.action_for_keys(keys))

    def _find_nearest(self, action: np.ndarray) -> np.ndarray:
        return self.space.one_hot_actions[np.square(self.actions - action).sum(axis=1).argmin()]


def enumerate_actions(adapter: ActionAdapter, game_id: str) -> ActionAdapter:
    """Return an adapter of the same commands, whose space is `Discrete`."""
    is_discrete = isinstance(adapter.space, Discrete)
    return adapter if is_discrete else EnumeratedActionAdapter(adapter, game_id)


class TeamActionAdapter(ActionAdapter):
    """An action is the concatenated one-hot actions of a team. Keys control the first player."""

    def __init__(self, team_size: int, action_count: int, keys: Mapping[str, int]) -> None:
        size, self.team_size, self.keys = team_size * action_count, team_size, keys
        self.space = Continuous([0] * size, [1] * size, [1] * size)

    def to_command(self, action: np.ndarray) -> np.ndarray:
        return action.reshape(self.team_size, -1).argmax(axis=1)

    def action_for_keys(self, keys: set[str]) -> np.ndarray:
        index = max((self.keys.get(key, 0) for key in keys), default=0)
        return (np.arange(self.space.size) == index).astype(np.float32)
