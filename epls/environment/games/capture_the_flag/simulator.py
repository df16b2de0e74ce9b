"""Two-team capture the flag in a random grid maze, after Jaderberg et al. 2019."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from epls.environment.games.capture_the_flag import rendering
from epls.environment.games.capture_the_flag.field import (
    BASES,
    CAPTURES,
    CARRIERS,
    FLAGS,
    NO_CARRIER,
    PLAYERS,
    compute_state_size,
    get_walls,
    initialize_state,
)
from epls.environment.games.capture_the_flag.settings import FlagOptions
from epls.environment.multi_agent import MultiAgentSimulator, compute_distances, sample_permutation
from epls.utility.media.images import upscale_image
from epls.utility.numerics.jit import compile_kernel

TAG, TAG_RANGE, RESPAWN_STEPS = 0, 2, 12
# Indices into `CaptureTheFlag.events`.
_CAPTURE, _PICK_UP, _RETURN = 0, 3, 6  # + 1 if by a teammate, + 2 if by an opponent
_TAGGING, _TAGGED = 9, 11  # + 1 if the tagged player carried a flag


class CaptureTheFlag(MultiAgentSimulator):
    """Actions are tag, left, up, right and down.

    The second team's observations and moves are rotated by 180 degrees, so each team observes its
    base on the left.
    """

    options_type, team_count, action_count, frames_per_second = FlagOptions, 2, 5, 6
    events = {  # if tags were rewarded like flag events, policies would only stand and tag
        "captured": (1, 4.0),
        "teammate captured": (1, 1.0),
        "opponents captured": (-1, -0.3),
        "picked up": (0, 1.5),
        "teammate picked up": (0, 0.2),
        "opponents picked up": (0, -0.1),
        "returned": (0, 0.7),
        "teammate returned": (0, 0.1),
        "opponents returned": (0, -0.1),
        "tagged an opponent": (0, 0.03),
        "tagged a carrier": (0, 0.3),
        "was tagged": (0, -0.03),
        "was tagged carrying": (0, -0.3),
    }
    keys = {"left": 1, "up": 2, "right": 3, "down": 4}

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.size, self.team_size = self.options.size, self.options.team_size
        view_size = (2 * self.options.sight + 1) * self.options.cell_pixels
        self.player_observation_space = Box(0, 255, (view_size, view_size, 3), np.uint8)

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        state = self.create_state(compute_state_size(self.size, self.player_count), rng)
        initialize_state(state, self.size, self.team_size)
        return state

    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _step_players(states, actions, self.size), np.zeros(len(states), bool)

    def observe_players(self, states: np.ndarray) -> np.ndarray:
        observations = rendering.observe_players(
            states, self.size, self.player_count, self.options.sight
        )
        return (
            observations
            if self.options.cell_pixels == 2
            else upscale_image(observations, self.options.cell_pixels // 2)
        )

    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        return _compute_expert_actions(states, self.size, self.player_count)

    def render_state(self, state: np.ndarray) -> np.ndarray:
        return rendering.render_overview(state, self.size, self.player_count)


@compile_kernel()
def _get_cell_offset(action: int, team: int, size: int) -> int:
    return (0, -1, -size, 1, size)[action] * (1 - 2 * team)


@compile_kernel()
def _is_in_range(walls: np.ndarray, cell: int, target: int, size: int) -> bool:
    """Return whether `target` is within `TAG_RANGE` of `cell` in an unobstructed straight line."""
    for stride in (-1, 1, -size, size):
        for distance in range(TAG_RANGE + 1):
            if walls[cell + distance * stride]:
                break
            if cell + distance * stride == target:
                return True
    return False


@compile_kernel()
def _step_players(states: np.ndarray, actions: np.ndarray, size: int) -> np.ndarray:
    """Step `states` in place, and return event counts, shaped (n, player_count, 13).

    Players act sequentially, in a new random order at each step.
    """
    player_count = actions.shape[1]
    events = np.zeros((len(states), player_count, 13), np.float32)
    for env_index, state in enumerate(states):
        for player in sample_permutation(state, player_count):
            player_offset, team = PLAYERS + 2 * player, 2 * player // player_count
            if state[player_offset + 1]:
                state[player_offset + 1] -= 1
                continue
            next_cell = state[player_offset] + _get_cell_offset(
                actions[env_index, player], team, size
            )
            if actions[env_index, player] == TAG:
                _tag_opponents(state, player, size, events[env_index])
            elif not get_walls(state, size)[next_cell]:
                state[player_offset] = next_cell
            _handle_flags(state, player, events[env_index])
    return events


@compile_kernel()
def _tag_opponents(state: np.ndarray, player: int, size: int, events: np.ndarray) -> None:
    """Send each active opponent in range back to its base. A carrier drops the flag."""
    player_count, cell = len(events), state[PLAYERS + 2 * player]
    team = 2 * player // player_count
    for opponent in range((1 - team) * player_count // 2, (2 - team) * player_count // 2):
        opponent_offset = PLAYERS + 2 * opponent
        if not state[opponent_offset + 1] and _is_in_range(
            get_walls(state, size), cell, state[opponent_offset], size
        ):
            is_carrier = state[CARRIERS + team] == opponent
            events[player, _TAGGING + is_carrier] += 1
            events[opponent, _TAGGED + is_carrier] += 1
            state[opponent_offset], state[opponent_offset + 1] = (
                state[BASES + 1 - team],
                RESPAWN_STEPS,
            )
            if is_carrier:
                state[CARRIERS + team] = NO_CARRIER


@compile_kernel()
def _handle_flags(state: np.ndarray, player: int, events: np.ndarray) -> None:
    """Apply the flag return, pick-up and capture rules at the cell of `player`."""
    cell, team = state[PLAYERS + 2 * player], 2 * player // len(events)
    opposing_team = 1 - team
    if state[CARRIERS + team] == NO_CARRIER and cell == state[FLAGS + team] != state[BASES + team]:
        state[FLAGS + team] = state[BASES + team]
        _record_event(events, player, _RETURN)
    if state[CARRIERS + opposing_team] == NO_CARRIER and cell == state[FLAGS + opposing_team]:
        state[CARRIERS + opposing_team] = player
        _record_event(events, player, _PICK_UP)
    if state[CARRIERS + opposing_team] == player:
        state[FLAGS + opposing_team] = cell
        if (
            state[CARRIERS + team] == NO_CARRIER
            and cell == state[BASES + team] == state[FLAGS + team]
        ):
            state[FLAGS + opposing_team], state[CARRIERS + opposing_team] = (
                state[BASES + opposing_team],
                NO_CARRIER,
            )
            state[CAPTURES + team] += 1
            _record_event(events, player, _CAPTURE)


@compile_kernel()
def _record_event(events: np.ndarray, player: int, event: int) -> None:
    """Count `event` for `player`, `event + 1` for teammates and `event + 2` for opponents."""
    for recipient in range(len(events)):
        is_opponent = 2 * recipient // len(events) != 2 * player // len(events)
        events[recipient, event + (recipient != player) + is_opponent] += 1


@compile_kernel()
def _compute_expert_actions(states: np.ndarray, size: int, player_count: int) -> np.ndarray:
    """Return a mask, shaped (n, player_count, 5), of the scripted policy's actions.

    It tags an opponent in range, and otherwise follows a shortest path to a flag: the opponents'
    flag if that has no carrier and either the team's flag is at its base or the player's index is
    even, else the team's flag.
    """
    expert_actions = np.zeros((len(states), player_count, 5), np.bool_)
    for env_index, player in np.ndindex(len(states), player_count):
        state, team = states[env_index], 2 * player // player_count
        walls, cell = get_walls(state, size), state[PLAYERS + 2 * player]
        for opponent in range((1 - team) * player_count // 2, (2 - team) * player_count // 2):
            opponent_offset = PLAYERS + 2 * opponent
            expert_actions[env_index, player, TAG] |= not state[
                opponent_offset + 1
            ] and _is_in_range(walls, cell, state[opponent_offset], size)
        if expert_actions[env_index, player, TAG]:
            continue
        is_flag_at_base = state[FLAGS + team] == state[BASES + team]
        is_attacking = state[CARRIERS + 1 - team] == NO_CARRIER and (
            is_flag_at_base or player % 2 == 0
        )
        goal_mask = np.arange(size * size) == state[FLAGS + (1 - team if is_attacking else team)]
        distances = compute_distances(
            (walls == 0).reshape(size, size), goal_mask.reshape(size, size)
        ).ravel()
        for action in range(1, 5):
            expert_actions[env_index, player, action] = (
                distances[cell + _get_cell_offset(action, team, size)] < distances[cell]
            )
        expert_actions[env_index, player, TAG] = distances[cell] == 0
    return expert_actions
