"""The simulator base class and kernels of games with per-player views and discrete actions."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space

from epls.environment.agent import Opponent
from epls.environment.compiled import BatchSimulator
from epls.utility.config.layers import validate_settings
from epls.utility.config.settings import Settings
from epls.utility.numerics.jit import compile_kernel
from epls.utility.runtime.errors import InputError

RNG_STATE = 0
"""The index of the random number generator's state within a state row."""
# Knuth's 64-bit linear congruential generator.
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
_HALF_BITS = np.uint64(32)


class MultiAgentSimulator(BatchSimulator):
    """Simulates one or two teams. Players are indexed team by team.

    Through the `BatchSimulator` interface the caller controls the first team, and a built-in or
    bound opponent controls the second.
    """

    options_type: type[Settings]
    team_count = team_size = 1
    action_count: int
    player_observation_space: Box
    events: Mapping[str, tuple[int, float]]
    """Maps each event to its game points and a prior estimate of its internal reward weight."""
    keys: Mapping[str, int] = {}
    """Maps pygame key names to action indices."""
    is_turn_based = False
    opponent: Opponent | None = None
    _opponent_reward = 0.0

    def __init__(self, **options: Any) -> None:
        self.options: Any = validate_settings(self.options_type, options)

    @cached_property
    def points(self) -> np.ndarray:
        return np.array([points for points, _ in self.events.values()], np.float32)

    @abstractmethod
    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Apply `actions` (n, players) to `states` in place.

        Return event counts (n, players, events) and termination flags (n,).
        """

    @abstractmethod
    def observe_players(self, states: np.ndarray) -> np.ndarray:
        """Return each player's observation: (n, players, *player_observation_space.shape)."""

    @abstractmethod
    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        """Return a mask (n, players, actions) of the best actions of a full-state script."""

    def get_auxiliary_labels(self, states: np.ndarray) -> np.ndarray | None:
        """Return training labels for each position in each view, or None if the game has none."""
        return None

    def find_truncations(self, states: np.ndarray) -> np.ndarray:
        """Return flags (n,) for the episodes that the game itself has truncated."""
        return np.zeros(len(states), bool)

    def compute_margins(self, events: np.ndarray) -> np.ndarray:
        """Return the first team's lead (n,) from one step's `events`."""
        return events[:, 0] @ self.points

    def release_states(self, states: np.ndarray) -> None:
        """Free what these episodes hold outside their `states`."""

    def close(self) -> None:
        """Release every state."""

    def compute_episode_outcome(self, state: np.ndarray, score: float) -> dict[str, Any]:
        """Return the outcome metrics of a finished episode, by default from the sign of `score`."""
        ending = "won" if score > 0 else "lost" if score < 0 else "drawn"
        return {"is_success": score > 0, "coverage": None, "ending": ending}

    @property
    def player_count(self) -> int:
        return self.team_count * self.team_size

    def create_state(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Return a zeroed int64 state of length `size`, with its RNG state seeded from `rng`."""
        state = np.zeros(size, np.int64)
        state[RNG_STATE] = rng.bit_generator.random_raw() >> 1
        return state

    def apply_options(self, options: Mapping[str, Any]) -> Self:
        simulator = type(self)(**self.options.model_dump() | dict(options)) if options else self
        if options and simulator.get_spaces() != self.get_spaces():
            raise InputError(
                f"Reset options {dict(options)} would change the observation or action space."
            )
        return simulator

    def bind_opponent(self, opponent: Opponent) -> Self:
        """Return a shallow copy for one episode, in which `opponent` controls the second team."""
        simulator = copy.copy(self)
        simulator.opponent = opponent
        return simulator

    def get_spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        if self.team_size == 1:
            return self.player_observation_space, Discrete(self.action_count)
        team_action_space = MultiDiscrete([self.action_count] * self.team_size)
        return batch_space(self.player_observation_space, self.team_size), team_action_space

    def validate_actions(self, actions: Any, count: int) -> np.ndarray:
        """Return `actions` as int64 (count, team_size), or raise `InputError`."""
        action_array = np.asarray(actions)
        is_integer_batch = (
            action_array.dtype.kind in "iu" and action_array.size == count * self.team_size
        )
        if not (
            is_integer_batch and action_array.min() >= 0 and action_array.max() < self.action_count
        ):
            raise InputError(
                f"Expected one integer in [0, {self.action_count}) per player, for "
                f"{count} team(s) of team_size={self.team_size}; got {actions}."
            )
        return action_array.astype(np.int64).reshape(count, self.team_size)

    def observe(self, states: np.ndarray, team: int = 0) -> np.ndarray:
        views, start = self.observe_players(states), team * self.team_size
        return views[:, start] if self.team_size == 1 else views[:, start : start + self.team_size]

    def step(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self.team_count > 1:
            actions = np.hstack([actions, self._select_opponent_actions(states)])
        events, is_ended = self.step_players(states, actions)
        if self.opponent:
            self._opponent_reward = events[0, -1] @ self.points
        return events[:, 0] @ self.points, is_ended

    def _select_opponent_actions(self, states: np.ndarray) -> np.ndarray:
        if self.opponent:
            views = self.observe(states, team=1)[0]
            return self.validate_actions(self.opponent.act(views, reward=self._opponent_reward), 1)
        if self.options.opponent == "script":
            return sample_allowed_actions(
                states, self.get_expert_actions(states)[:, self.team_size :]
            )
        return sample_allowed_actions(
            states, np.ones((len(states), self.team_size, self.action_count), bool)
        )


@compile_kernel()
def sample_below(state: np.ndarray, limit: int) -> int:
    """Sample a uniform integer in [0, `limit`), advancing the generator stored in `state`."""
    # The arithmetic is unsigned because signed overflow is undefined.
    next_state = np.uint64(state[RNG_STATE]) * _MULTIPLIER + _INCREMENT
    state[RNG_STATE] = np.int64(next_state)
    return np.int64((next_state >> _HALF_BITS) * np.uint64(limit) >> _HALF_BITS)  # type: ignore[return-value]


@compile_kernel()
def sample_permutation(state: np.ndarray, count: int) -> np.ndarray:
    """Return a random permutation of `range(count)` (Fisher-Yates shuffle)."""
    permutation = np.arange(count)
    for index in range(1, count):
        swap_index = sample_below(state, index + 1)
        permutation[index], permutation[swap_index] = permutation[swap_index], permutation[index]
    return permutation


@compile_kernel()
def sample_allowed_actions(states: np.ndarray, allowed_mask: np.ndarray) -> np.ndarray:
    """Sample actions (n, players) uniformly from `allowed_mask` (n, players, actions)."""
    actions = np.zeros(allowed_mask.shape[:2], np.int64)
    for env_index, player in np.ndindex(actions.shape):
        allowed_indices = np.flatnonzero(allowed_mask[env_index, player])
        actions[env_index, player] = allowed_indices[
            sample_below(states[env_index], len(allowed_indices))
        ]
    return actions


@compile_kernel()
def compute_distances(is_open: np.ndarray, is_goal: np.ndarray) -> np.ndarray:
    """Return each cell's distance through open cells to the nearest goal (breadth-first search).

    All arrays are (rows, columns). Unreachable cells get `is_open.size`.
    """
    rows, columns = is_open.shape
    distances = np.where(is_goal, 0, is_open.size)
    queue, end = np.empty(is_open.size, np.int64), is_goal.sum()
    queue[:end], start = np.flatnonzero(is_goal), 0
    while start < end:
        (row, column), start = divmod(queue[start], columns), start + 1
        for y, x in ((row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)):
            if (
                0 <= y < rows
                and 0 <= x < columns
                and is_open[y, x]
                and distances[y, x] == is_open.size
            ):
                distances[y, x], queue[end], end = (
                    distances[row, column] + 1,
                    y * columns + x,
                    end + 1,
                )
    return distances
