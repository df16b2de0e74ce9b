"""BoxWorld: open a chain of locked boxes to reach the Gem. A distractor box ends the episode."""

import colorsys
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from epls.environment.games.box_world import puzzles as p
from epls.environment.games.box_world.settings import BridgeOptions, StandardOptions
from epls.environment.multi_agent import MultiAgentSimulator, compute_distances
from epls.utility.media.images import upscale_image
from epls.utility.numerics.jit import compile_kernel

_MOVES = ((0, -1), (-1, 0), (0, 1), (1, 0))
_KEY_COLOURS = [colorsys.hsv_to_rgb(hue / p.HUE_COUNT, 0.7, 0.8) for hue in range(p.HUE_COUNT)]
_PALETTE = np.array([[199] * 3, *(255 * np.array(_KEY_COLOURS)).round(), [255] * 3], np.uint8)
_PLAYER_GREY, _EMPTY_GREY = 127, 10
_KEY, _GEM, _DISTRACTOR = range(3)


class BoxWorld(MultiAgentSimulator):
    """BoxWorld with one key chain and distractor boxes (Zambaldi et al. 2019).

    Actions are left, up, right and down. An observation is an image, shaped (rows, columns + 1, 3),
    whose last column shows the inventory.
    """

    options_type: Any = StandardOptions
    action_count, frames_per_second, is_turn_based = 4, 8, True
    events = {"key": (1, 1), "gem": (10, 1), "ruin": (-1, -1)}
    keys = {"left": 0, "up": 1, "right": 2, "down": 3}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.shape = rows, columns = self.options.rows, self.options.columns
        self.player_observation_space = Box(0, 255, (rows, columns + 1, 3), np.uint8)
        lengths = self.options.min_length, self.options.max_length
        self.generator_args = self.shape, lengths, *self._get_distractor_args()

    def _get_distractor_args(self) -> tuple[float, int]:
        """Return `bridge_probability` and `max_branches` for `generate_puzzle`."""
        return 0.0, self.options.max_branches

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        state = self.create_state(p.TILES + self.shape[0] * self.shape[1], rng)
        p.generate_puzzle(state, *self.generator_args)
        return state

    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _step_players(states, actions, self.shape), states[:, p.OUTCOME] != 0

    def observe_players(self, states: np.ndarray) -> np.ndarray:
        return _observe_players(states, self.shape)

    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        return _compute_expert_actions(states, self.shape)

    def get_auxiliary_labels(self, states: np.ndarray) -> np.ndarray:
        return _compute_auxiliary_labels(states, self.shape)

    def render_state(self, state: np.ndarray) -> np.ndarray:
        return upscale_image(self.observe_players(state[None])[0, 0], 40)

    def compute_episode_outcome(self, state: np.ndarray, score: float) -> dict[str, Any]:
        ending = {1: "solved", 0: "time limit", -1: "ruined"}[state[p.OUTCOME]]
        result = {"is_success": ending == "solved", "coverage": None, "ending": ending}
        return result | {"kind": self._format_puzzle_type(*state[p.TYPE : p.TYPE + 3].tolist())}

    def _format_puzzle_type(self, length: int, branch_count: int, _: int) -> str:
        return f"length_{length}_branches_{branch_count}"


class BridgeBoxWorld(BoxWorld):
    """BoxWorld with two key chains and an optional bridge distractor (Clift et al. 2020)."""

    options_type = BridgeOptions

    def _get_distractor_args(self) -> tuple[float, int]:
        return self.options.bridge_chance, -1

    def _format_puzzle_type(self, length: int, lock: int, key: int) -> str:
        return f"length_{length}_" + (f"bridge_{lock}_to_{key}" if lock else "no_bridge")


@compile_kernel()
def _has_key(state: np.ndarray, colour: int) -> bool:
    return state[p.INVENTORY] == colour or state[p.INVENTORY + 1] == colour


@compile_kernel()
def _can_collect(state: np.ndarray, tile: int) -> bool:
    """Return whether `tile` is a loose key, or a lock that the inventory can open."""
    role = tile - tile % p.ROLE
    if role == p.GEM_LOCK:
        return _has_key(state, state[p.GEM_LOCKS]) and _has_key(state, state[p.GEM_LOCKS + 1])
    return role == p.LOOSE_KEY or (role > p.BOXED_KEY and _has_key(state, tile % p.ROLE))


@compile_kernel()
def _step_players(states: np.ndarray, actions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Step `states` in place, and return one-hot events, shaped (n, 1, 3)."""
    events = np.zeros((len(states), 1, 3), np.float32)
    for env_index, state in enumerate(states):
        dy, dx = _MOVES[actions[env_index, 0]]
        row, column = state[p.ROW] + dy, state[p.COLUMN] + dx
        if not (0 <= row < shape[0] and 0 <= column < shape[1]):
            continue
        tile_index = p.TILES + row * shape[1] + column
        tile = state[tile_index]
        if tile and not _can_collect(state, tile):
            continue
        state[p.ROW], state[p.COLUMN], state[tile_index] = row, column, 0
        colour, role = tile % p.ROLE, tile - tile % p.ROLE
        if role == p.LOOSE_KEY:
            state[p.INVENTORY + (state[p.INVENTORY] != 0)] = colour
        elif tile:
            state[p.INVENTORY + (state[p.INVENTORY] != colour)], state[tile_index - 1] = (
                state[tile_index - 1] % p.ROLE,
                0,
            )
        if tile:
            event = (
                _GEM if role == p.GEM_LOCK else _DISTRACTOR if role == p.DISTRACTOR_LOCK else _KEY
            )
            events[env_index, 0, event], state[p.OUTCOME] = 1, (0, 1, -1)[event]
    return events


@compile_kernel()
def _observe_players(states: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    rows, columns = shape
    observations = np.full((len(states), 1, rows, columns + 1, 3), _EMPTY_GREY, np.uint8)
    for env_index, state in enumerate(states):
        observation = observations[env_index, 0]
        for row in range(rows):
            for column in range(columns):
                colour = state[p.TILES + row * columns + column] & (p.ROLE - 1)
                for channel in range(3):
                    observation[row, column, channel] = _PALETTE[colour, channel]
        for channel in range(3):
            observation[state[p.ROW], state[p.COLUMN], channel] = _PLAYER_GREY
            for slot in range(2):
                if state[p.INVENTORY + slot]:
                    observation[slot, columns, channel] = _PALETTE[
                        state[p.INVENTORY + slot], channel
                    ]
    return observations


@compile_kernel()
def _is_solution_tile(state: np.ndarray, tile: int) -> bool:
    """Return whether `tile` can be collected with the inventory and is not a distractor."""
    return _can_collect(state, tile) and tile - tile % p.ROLE != p.DISTRACTOR_LOCK


@compile_kernel()
def _compute_expert_actions(states: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a mask, (n, 1, 4), of the actions on a shortest path to the nearest solution tile.

    If there is no such action, all actions are marked.
    """
    expert_actions = np.zeros((len(states), 1, 4), np.bool_)
    for env_index, state in enumerate(states):
        is_goal = np.array([_is_solution_tile(state, tile) for tile in state[p.TILES :]])
        distances = compute_distances(
            (state[p.TILES :] == 0).reshape(shape), is_goal.reshape(shape)
        )
        for action, (dy, dx) in enumerate(_MOVES):
            row, column = state[p.ROW] + dy, state[p.COLUMN] + dx
            if 0 <= row < shape[0] and 0 <= column < shape[1]:
                expert_actions[env_index, 0, action] = (
                    distances[row, column] < distances[state[p.ROW], state[p.COLUMN]]
                )
        expert_actions[env_index, 0] |= not expert_actions[env_index, 0].any()
    return expert_actions


@compile_kernel()
def _compute_auxiliary_labels(states: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return six binary labels per key tile, (n, 1, rows, columns + 1, 6), and -1 elsewhere.

    In order: the key's box is a distractor; the key can be collected with the inventory; it can be
    collected and is not a distractor; another key, on the board or in the inventory, has its
    colour; another lock has its lock's colour; some lock has its colour.
    """
    labels = np.full((len(states), 1, shape[0], shape[1] + 1, 6), -1, np.int8)
    for env_index, state in enumerate(states):
        tiles = state[p.TILES :]
        for cell in np.flatnonzero((tiles >= p.LOOSE_KEY) & (tiles < p.LOCK)):
            tile = tiles[cell + (tiles[cell] >= p.BOXED_KEY)]
            label = labels[env_index, 0, cell // shape[1], cell % shape[1]]
            label[0], label[1] = (
                tile - tile % p.ROLE == p.DISTRACTOR_LOCK,
                _can_collect(state, tile),
            )
            label[2] = _is_solution_tile(state, tile)
            key_colour, lock_colour = tiles[cell] % p.ROLE, tile % p.ROLE
            key_count = lock_count = matching_lock_count = 0
            for other_tile in tiles:
                key_count += other_tile < p.LOCK and other_tile % p.ROLE == key_colour
                lock_count += other_tile >= p.LOCK and other_tile % p.ROLE == lock_colour
                matching_lock_count += other_tile >= p.LOCK and other_tile % p.ROLE == key_colour
            label[3], label[4], label[5] = (
                key_count > 1 or _has_key(state, key_colour),
                lock_count > 1,
                matching_lock_count > 0,
            )
    return labels
