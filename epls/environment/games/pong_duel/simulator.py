"""PongDuel: two-player Pong on a grid."""

import numpy as np
from gymnasium.spaces import Box

from epls.environment.multi_agent import MultiAgentSimulator, sample_below
from epls.environment.settings import DuelOptions
from epls.utility.media.images import upscale_image
from epls.utility.numerics.jit import compile_kernel

ROWS, COLUMNS, PADDLE_RADIUS, WINNING_POINTS = 40, 30, 2, 10
# Indices into a state. PADDLES and POINTS have one entry per player. ROW and COLUMN are the ball's
# position, and ROW_VELOCITY and COLUMN_VELOCITY its row and column velocity.
PADDLES, POINTS, ROW, COLUMN, ROW_VELOCITY, COLUMN_VELOCITY, STATE_SIZE = 1, 3, 5, 6, 7, 8, 9
_PADDLE_DELTAS = (0, -1, 1)
# Cumulative probabilities, in eighths, of an (upward, upward or straight) bounce, for each paddle
# cell from top to bottom.
_BOUNCE_THRESHOLDS = ((8, 8), (5, 7), (2, 6), (1, 3), (0, 0))
_RANDOM_ACTION_PERIOD = 5  # the scripted policy acts randomly with probability 1 / this


class PongDuel(MultiAgentSimulator):
    """Actions are stay, up and down. Observations are mirrored so each player is on the left.

    An observation, shaped (10,), holds the normalised row and column of the player's paddle and of
    the ball, then the ball's direction, one-hot over 6 values.
    """

    options_type, team_count, action_count, frames_per_second = DuelOptions, 2, 3, 20
    player_observation_space = Box(0, 1, (10,))
    events = {"scored": (1, 1), "conceded": (-1, -1), "returned the ball": (0, 1)}
    keys = {"up": 1, "down": 2}

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        state = self.create_state(STATE_SIZE, rng)
        state[PADDLES : PADDLES + 2] = rng.integers(PADDLE_RADIUS, ROWS - PADDLE_RADIUS, 2)
        _serve_ball(state)
        return state

    def step_players(
        self, states: np.ndarray, actions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return _step_players(states, actions)

    def observe_players(self, states: np.ndarray) -> np.ndarray:
        return _observe_players(states)

    def get_expert_actions(self, states: np.ndarray) -> np.ndarray:
        return _compute_expert_actions(states)

    def render_state(self, state: np.ndarray) -> np.ndarray:
        image = np.full((ROWS + 2, COLUMNS, 3), (16, 20, 34), np.uint8)
        image[:2] = 60
        for side, colour in enumerate([(230, 70, 60), (70, 140, 255)]):
            mirrored, paddle_row = image[:, :: 1 - 2 * side], state[PADDLES + side] + 2
            mirrored[paddle_row - PADDLE_RADIUS : paddle_row + PADDLE_RADIUS + 1, 1] = mirrored[
                0, : state[POINTS + side]
            ] = colour
        image[state[ROW] + 2, state[COLUMN]] = 255
        return upscale_image(image, 9)


@compile_kernel()
def _serve_ball(state: np.ndarray) -> None:
    state[ROW], state[COLUMN] = (
        5 + sample_below(state, ROWS - 10),
        COLUMNS // 2 - sample_below(state, 2),
    )
    state[ROW_VELOCITY], state[COLUMN_VELOCITY] = (
        2 * sample_below(state, 2) - 1,
        2 * sample_below(state, 2) - 1,
    )


@compile_kernel()
def _step_players(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Step `states` in place. Return events, (n, 2, 3), and termination flags, (n,)."""
    events, is_terminated = (
        np.zeros((len(states), 2, 3), np.float32),
        np.zeros(len(states), np.bool_),
    )
    for env_index, state in enumerate(states):
        for side in range(2):
            paddle_row = state[PADDLES + side] + _PADDLE_DELTAS[actions[env_index, side]]
            state[PADDLES + side] = min(max(paddle_row, PADDLE_RADIUS), ROWS - 1 - PADDLE_RADIUS)
        side = int(state[COLUMN_VELOCITY] > 0)  # the player that the ball approaches
        offset = state[ROW] - state[PADDLES + side]
        if state[COLUMN] == (COLUMNS - 3 if side else 2) and abs(offset) <= PADDLE_RADIUS:
            (up_limit, straight_limit), sample = (
                _BOUNCE_THRESHOLDS[offset + PADDLE_RADIUS],
                sample_below(state, 8),
            )
            state[ROW_VELOCITY], state[COLUMN_VELOCITY] = (
                int(sample >= straight_limit) - int(sample < up_limit),
                -state[COLUMN_VELOCITY],
            )
            events[env_index, side, 2] = 1
        if not 0 <= state[ROW] + state[ROW_VELOCITY] < ROWS:
            state[ROW_VELOCITY] = -state[ROW_VELOCITY]
        state[ROW] += state[ROW_VELOCITY]
        state[COLUMN] += state[COLUMN_VELOCITY]
        if state[COLUMN] in (0, COLUMNS - 1):
            state[POINTS + 1 - side] += 1
            events[env_index, 1 - side, 0] = events[env_index, side, 1] = 1
            is_terminated[env_index] = state[POINTS + 1 - side] >= WINNING_POINTS
            _serve_ball(state)
    return events, is_terminated


@compile_kernel()
def _observe_players(states: np.ndarray) -> np.ndarray:
    observations = np.zeros((len(states), 2, 10), np.float32)
    for env_index, side in np.ndindex(len(states), 2):
        state, observation = states[env_index], observations[env_index, side]
        column = COLUMNS - 1 - state[COLUMN] if side else state[COLUMN]
        observation[0], observation[1] = state[PADDLES + side] / ROWS, 1 / COLUMNS
        observation[2], observation[3] = state[ROW] / ROWS, column / COLUMNS
        observation[5 + state[ROW_VELOCITY] + 3 * ((state[COLUMN_VELOCITY] > 0) != side)] = 1
    return observations


@compile_kernel()
def _compute_expert_actions(states: np.ndarray) -> np.ndarray:
    """Return a mask, (n, 2, 3), of the scripted policy's actions, which track the ball's row."""
    expert_actions = np.zeros((len(states), 2, 3), np.bool_)
    for env_index, side in np.ndindex(len(states), 2):
        row_offset = states[env_index, ROW] - states[env_index, PADDLES + side]
        expert_actions[env_index, side] = (
            sample_below(states[env_index], _RANDOM_ACTION_PERIOD) == 0
        )
        expert_actions[env_index, side, 0 if row_offset == 0 else 1 if row_offset < 0 else 2] = True
    return expert_actions
