"""CaptureTheFlag's state layout and maze generator. A cell index is row * size + column."""

import numpy as np

from epls.environment.multi_agent import sample_below, sample_permutation
from epls.utility.numerics.jit import compile_kernel

BASES, FLAGS, CARRIERS, CAPTURES, PLAYERS = 1, 3, 5, 7, 9
"""Indices into a state. The first four have one entry per team; `CARRIERS` holds the player that
carries that team's flag. `PLAYERS` starts a (cell, respawn timer) pair per player, and the wall
mask follows."""
NO_CARRIER = -1
_EXTRA_OPENING_PERIOD = 4  # a remaining wall is opened with probability 1 / this, to create loops


def compute_state_size(size: int, player_count: int) -> int:
    return PLAYERS + 2 * player_count + size * size


@compile_kernel()
def get_walls(state: np.ndarray, size: int) -> np.ndarray:
    """Return a view of the wall mask in `state`, shaped (size * size,)."""
    return state[len(state) - size * size :]


@compile_kernel()
def initialize_state(state: np.ndarray, size: int, team_size: int) -> None:
    """Generate a maze (randomised Kruskal's algorithm), with the bases at opposite walls.

    Flags and players start at their team's base.
    """
    walls, set_ids = get_walls(state, size), np.arange(size * size)
    walls[:] = 1
    walls.reshape(size, size)[1::2, 1::2] = 0
    for cell in sample_permutation(state, size * size):
        row, column = divmod(cell, size)
        if 0 < row < size - 1 and 0 < column < size - 1 and (row + column) % 2:
            stride = 1 if row % 2 else size
            set_a, set_b = set_ids[cell - stride], set_ids[cell + stride]
            if set_a != set_b or sample_below(state, _EXTRA_OPENING_PERIOD) == 0:
                walls[cell], set_ids = 0, np.where(set_ids == set_b, set_a, set_ids)
    for team in range(2):
        base = (1 + 2 * sample_below(state, size // 2)) * size + (size - 2 if team else 1)
        state[BASES + team] = state[FLAGS + team] = base
        state[CARRIERS + team] = NO_CARRIER
        for player in range(team * team_size, (team + 1) * team_size):
            state[PLAYERS + 2 * player] = base
