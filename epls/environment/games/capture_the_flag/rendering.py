"""Renders CaptureTheFlag's player observations, at 2x2 pixels per cell, and its overview image."""

import numpy as np
from PIL import Image, ImageDraw

from epls.environment.games.capture_the_flag.field import BASES, CAPTURES, FLAGS, PLAYERS, get_walls
from epls.utility.numerics.jit import compile_kernel

_WALL_COLOUR = (0, 0, 0)
# Row 0 is the observer's team (team 0 in the overview), and row 1 is the opposing team.
_FLOOR_COLOURS = np.array([(150, 110, 110), (110, 110, 150)], np.uint8)
_BASE_COLOURS = np.array([(255, 190, 190), (190, 190, 255)], np.uint8)
_PLAYER_COLOURS = np.array([(255, 0, 0), (0, 0, 255)], np.uint8)
_FLAG_COLOURS = np.array([(255, 220, 0), (0, 255, 255)], np.uint8)
_CELL_PIXELS = 40


@compile_kernel()
def _render_board(
    state: np.ndarray, size: int, player_count: int, team: int, margin: int
) -> np.ndarray:
    """Render the whole maze for `team`, padded by `margin` cells. Team 1's is rotated 180 degrees.

    Over the floor colour, a cell's top pixels show a player of `team` and an opponent, and its
    bottom pixels show the flag of `team` and the opponents' flag.
    """
    board = np.zeros((2 * (size + 2 * margin), 2 * (size + 2 * margin), 3), np.uint8)
    last_cell, walls = size * size - 1, get_walls(state, size)

    def set_pixel(cell: int, dy: int, dx: int, colour: np.ndarray) -> None:
        row, column = divmod(last_cell - cell if team else cell, size)
        for channel in range(3):
            board[2 * (row + margin) + dy, 2 * (column + margin) + dx, channel] = colour[channel]

    for cell in range(size * size):
        if not walls[cell]:
            side = int(2 * ((last_cell - cell if team else cell) % size) >= size)
            is_base = cell == state[BASES] or cell == state[BASES + 1]
            for corner in range(4):
                set_pixel(
                    cell,
                    corner // 2,
                    corner % 2,
                    _BASE_COLOURS[side] if is_base else _FLOOR_COLOURS[side],
                )
    for player in range(player_count):
        if not state[PLAYERS + 2 * player + 1]:
            side = (2 * player // player_count) ^ team
            set_pixel(state[PLAYERS + 2 * player], 0, side, _PLAYER_COLOURS[side])
    for flag_team in range(2):
        set_pixel(state[FLAGS + flag_team], 1, flag_team ^ team, _FLAG_COLOURS[flag_team ^ team])
    return board


@compile_kernel()
def observe_players(
    states: np.ndarray, size: int, player_count: int, view_radius: int
) -> np.ndarray:
    """Return uint8 crops centred on each player, shaped (n, player_count, side, side, 3).

    A crop extends `view_radius` cells in each direction, so side = 4 * view_radius + 2.
    """
    view_size = 4 * view_radius + 2
    observations = np.empty((len(states), player_count, view_size, 3 * view_size), np.uint8)
    for env_index, team in np.ndindex(len(states), 2):
        board = _render_board(states[env_index], size, player_count, team, view_radius)
        board_rows = board.reshape(len(board), -1)
        for player in range(team * player_count // 2, (team + 1) * player_count // 2):
            cell = states[env_index, PLAYERS + 2 * player]
            row, column = divmod(size * size - 1 - cell if team else cell, size)
            for y in range(view_size):
                source, target = (
                    board_rows[2 * row + y, 6 * column :],
                    observations[env_index, player, y],
                )
                for index in range(np.uint64(3 * view_size)):
                    target[index] = source[index]
    return observations.reshape(len(states), player_count, view_size, view_size, 3)


def render_overview(state: np.ndarray, size: int, player_count: int) -> np.ndarray:
    """Return an RGB image of the whole maze and the score, for display."""
    image = Image.new("RGB", (size * _CELL_PIXELS, size * _CELL_PIXELS), _WALL_COLOUR)
    canvas = ImageDraw.Draw(image)

    def get_cell_origin(cell: int) -> np.ndarray:
        return np.array(divmod(cell, size)[::-1]) * _CELL_PIXELS

    for cell in np.flatnonzero(get_walls(state, size) == 0).tolist():
        colours = _BASE_COLOURS if cell in state[BASES : BASES + 2] else _FLOOR_COLOURS
        box = [*get_cell_origin(cell), *get_cell_origin(cell) + _CELL_PIXELS - 1]
        canvas.rectangle(box, tuple(colours[int(2 * (cell % size) >= size)]))
    for player in reversed(range(player_count)):
        cell, respawn_timer = state[PLAYERS + 2 * player : PLAYERS + 2 * player + 2]
        centre, colour = (
            get_cell_origin(cell) + 16 + 8 * player / player_count,
            _PLAYER_COLOURS[2 * player // player_count],
        )
        outline = "white" if player == 0 else None  # marks the keyboard-controlled player
        canvas.circle(centre.tolist(), 5 if respawn_timer else 13, tuple(colour), outline, 3)
    for flag_team in range(2):
        flag_points = (
            get_cell_origin(state[FLAGS + flag_team])
            + np.array([(10, 4), (30, 12), (10, 20)])
            + 8 * flag_team
        )
        canvas.polygon(flag_points.ravel().tolist(), tuple(_FLAG_COLOURS[flag_team]), "black")
    score = f"red {state[CAPTURES]} : {state[CAPTURES + 1]} blue"
    canvas.text(
        (size * _CELL_PIXELS / 2, _CELL_PIXELS / 2), score, "white", anchor="mm", font_size=22
    )
    return np.array(image)
