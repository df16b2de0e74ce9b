"""Rasterises CarRacing's 96x96 observation directly; Gymnasium downscales a 1000x800 window.

Polygons are filled on a canvas with 2x2 supersampling. A sample packs red, green and blue into 10
bits each, so that integer addition sums all channels of four samples without overflow.
"""

import math
from collections.abc import Sequence

import numpy as np
from gymnasium.envs.box2d import car_dynamics, car_racing
from gymnasium.envs.box2d.car_racing import PLAYFIELD, STATE_H, STATE_W, WINDOW_H, WINDOW_W

from epls.utility.numerics.jit import compile_kernel

VIEW_ROWS = 84  # observation rows above the dashboard
_SMOOTHSCALE_BIAS = 2  # pygame's smoothscale rounds down in both of its passes
_CAR_SUPERSAMPLING = 4  # per axis, because a wheel is less than one pixel wide
_CAR_TOP, _CAR_LEFT, _CAR_ROWS, _CAR_COLUMNS = 132, 88, 24, 16  # in canvas samples
_X_SCALE, _Y_SCALE = 2 * STATE_W / WINDOW_W, 2 * STATE_H / WINDOW_H
_WHEEL_POSITIONS = np.array(car_dynamics.WHEELPOS) * car_dynamics.SIZE
_WHEEL_CORNERS = np.array([(-1, 1), (1, 1), (1, -1), (-1, -1)]) * (
    car_dynamics.WHEEL_W * car_dynamics.SIZE,
    car_dynamics.WHEEL_R * car_dynamics.SIZE,
)
_HULL_POLYGONS = tuple(
    np.array(polygon, np.float64, order="C") * car_dynamics.SIZE
    for polygon in (
        car_dynamics.HULL_POLY1,
        car_dynamics.HULL_POLY2,
        car_dynamics.HULL_POLY3,
        car_dynamics.HULL_POLY4,
    )
)


def pack_colour(colour: Sequence[float] | np.ndarray) -> int:
    """Pack an RGB colour into 10 bits per channel, after subtracting `_SMOOTHSCALE_BIAS`."""
    red, green, blue = (max(int(channel) - _SMOOTHSCALE_BIAS, 0) for channel in colour)
    return red | green << 10 | blue << 20


_HULL_COLOUR = pack_colour((204, 0, 0))
_TYRE_COLOUR = pack_colour((20, 20, 20))  # the average of the black tyre and its grey stripe


def build_ground_quads(env: car_racing.CarRacing) -> tuple[np.ndarray, np.ndarray]:
    """Return the playfield, grass and road quads, shaped (n, 4, 2), and their packed colours."""
    unit_square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    corners = np.mgrid[-20:20:2, -20:20:2].reshape(2, -1).T
    grass = (corners[:, None] + unit_square) * car_racing.GRASS_DIM
    playfield = (2 * unit_square - 1) * PLAYFIELD
    road, road_colours = zip(*env.road_poly, strict=True)
    colours = [
        pack_colour(env.bg_color),
        *[pack_colour(env.grass_color)] * len(grass),
        *map(pack_colour, road_colours),
    ]
    quads = np.concatenate([[playfield], grass, road])
    # pygame includes a polygon's outline, which expands it by half a window pixel on each side.
    edges = quads - np.roll(quads, 1, axis=1)
    lengths = np.linalg.norm(edges, axis=2, keepdims=True).clip(1e-9)  # kerb width may be 0
    edges *= 0.5 / (car_racing.ZOOM * car_racing.SCALE) / lengths
    return quads + edges - np.roll(edges, -1, axis=1), np.array(colours, np.uint32)


def get_tile_quad_indices(env: car_racing.CarRacing) -> list[int]:
    """Return each road tile's (negative) index into the result of `build_ground_quads`."""
    tile_mask = (isinstance(colour, np.ndarray) for _, colour in env.road_poly)  # kerbs have tuples
    return [index for index, is_tile in enumerate(tile_mask, -len(env.road_poly)) if is_tile]


@compile_kernel(fastmath=True)
def _fill_polygon(canvas: np.ndarray, points: np.ndarray, colour: int, spans: np.ndarray) -> None:
    """Scanline-fill the samples whose centres lie in the y-monotone polygon `points`, (n, 2).

    `spans` is a scratch buffer, shaped (2, rows), for the two edge columns of each row.
    """
    rows, columns = canvas.shape
    start_row, end_row = rows, 0
    for corner in range(len(points)):
        x0, y0 = points[corner - 1, 0], points[corner - 1, 1]
        x1, y1 = points[corner, 0], points[corner, 1]
        side = 0
        if y1 < y0:
            x0, y0, x1, y1, side = x1, y1, x0, y0, 1
        top, bottom = max(math.ceil(y0 - 0.5), 0), min(math.ceil(y1 - 0.5), rows)
        if top < bottom:
            slope = (x1 - x0) / (y1 - y0)
            for row in range(top, bottom):
                spans[side, row] = min(max(x0 + (row + 0.5 - y0) * slope + 0.5, 0.0), columns)
            start_row, end_row = min(start_row, top), max(end_row, bottom)
    for row in range(start_row, end_row):
        edge_a, edge_b = spans[0, row], spans[1, row]
        # Unsigned indices skip Numba's negative index check, which lets the loop vectorise.
        for column in range(np.uint64(min(edge_a, edge_b)), np.uint64(max(edge_a, edge_b))):
            canvas[np.uint64(row), column] = colour


@compile_kernel(fastmath=True)
def _draw_ground(
    canvas: np.ndarray,
    quads: np.ndarray,
    colours: np.ndarray,
    camera: np.ndarray,
    spans: np.ndarray,
) -> None:
    """Draw `quads` as seen from `camera`, which is (x, y, angle, zoom)."""
    x, y, angle, zoom = camera[0], camera[1], camera[2], camera[3]
    cos, sin = math.cos(angle) * zoom, math.sin(angle) * zoom
    cull_radius = 800 / zoom + 24  # car to window corner, plus a grass square's diagonal
    points = np.empty((4, 2))
    for index in range(len(quads)):
        if index and (quads[index, 0, 0] - x) ** 2 + (quads[index, 0, 1] - y) ** 2 > cull_radius**2:
            continue
        for corner in range(4):
            dx, dy = quads[index, corner, 0] - x, quads[index, corner, 1] - y
            points[corner, 0] = (WINDOW_W / 2 + cos * dx + sin * dy) * _X_SCALE
            points[corner, 1] = (WINDOW_H * 0.75 + sin * dx - cos * dy) * _Y_SCALE
        _fill_polygon(canvas, points, colours[index], spans)


@compile_kernel(fastmath=True)
def _fill_car_part(
    patch: np.ndarray, points: np.ndarray, zoom: float, colour: int, spans: np.ndarray
) -> None:
    """Fill a polygon, given in the car's coordinate frame, on the supersampled `patch`."""
    centre_x, centre_y = points[:, 0].mean(), points[:, 1].mean()
    patch_points = np.empty_like(points)
    for corner in range(len(points)):
        # pygame truncates the corners to window pixels, and includes those pixels.
        x = int(WINDOW_W / 2 + points[corner, 0] * zoom) + (points[corner, 0] > centre_x)
        height = int(WINDOW_H / 4 + points[corner, 1] * zoom) + (points[corner, 1] > centre_y)
        y = WINDOW_H - height
        patch_points[corner, 0] = (x * _X_SCALE - _CAR_LEFT) * _CAR_SUPERSAMPLING
        patch_points[corner, 1] = (y * _Y_SCALE - _CAR_TOP) * _CAR_SUPERSAMPLING
    _fill_polygon(patch, patch_points, colour, spans)


@compile_kernel(fastmath=True)
def _draw_car(canvas: np.ndarray, zoom: float, steering: float, spans: np.ndarray) -> None:
    """Draw the wheels and hull on a supersampled patch, then downsample it onto `canvas`."""
    patch = np.empty((_CAR_ROWS * _CAR_SUPERSAMPLING, _CAR_COLUMNS * _CAR_SUPERSAMPLING), np.uint32)
    for row in range(_CAR_ROWS * _CAR_SUPERSAMPLING):
        background = canvas[_CAR_TOP + row // _CAR_SUPERSAMPLING, _CAR_LEFT:]
        for column in range(_CAR_COLUMNS):
            for subsample in range(_CAR_SUPERSAMPLING):
                patch[row, column * _CAR_SUPERSAMPLING + subsample] = background[column]
    points = np.empty((4, 2))
    for wheel in range(4):
        wheel_angle = steering if wheel < 2 else 0.0
        cos, sin = math.cos(wheel_angle), math.sin(wheel_angle)
        for corner in range(4):
            x, y = _WHEEL_CORNERS[corner, 0], _WHEEL_CORNERS[corner, 1]
            points[corner, 0] = _WHEEL_POSITIONS[wheel, 0] + cos * x - sin * y
            points[corner, 1] = _WHEEL_POSITIONS[wheel, 1] + sin * x + cos * y
        _fill_car_part(patch, points, zoom, _TYRE_COLOUR, spans)
    for polygon in _HULL_POLYGONS:
        _fill_car_part(patch, polygon.copy(), zoom, _HULL_COLOUR, spans)
    for row in range(_CAR_ROWS):
        for column in range(_CAR_COLUMNS):
            total = 0
            for sub_row in range(_CAR_SUPERSAMPLING):
                row_sum = 0
                for sub_column in range(_CAR_SUPERSAMPLING):
                    row_sum += patch[
                        row * _CAR_SUPERSAMPLING + sub_row, column * _CAR_SUPERSAMPLING + sub_column
                    ]
                total += (row_sum >> 2) & 0xFF3FCFF
            canvas[_CAR_TOP + row, _CAR_LEFT + column] = (total >> 2) & 0xFF3FCFF


@compile_kernel(fastmath=True)
def _draw_bar(frame: np.ndarray, box: tuple[float, ...], colour: tuple[int, int, int]) -> None:
    """Blend the rectangle `box` into `frame`, weighted by each pixel's covered area.

    `box` is (x0, y0, x1, y1) in window pixels, and is truncated as in pygame.
    """
    x0, y0, x1, y1 = box
    left, right = int(min(x0, x1)) * _X_SCALE / 2, (int(max(x0, x1)) + 1) * _X_SCALE / 2
    top, bottom = int(min(y0, y1)) * _Y_SCALE / 2, (int(max(y0, y1)) + 1) * _Y_SCALE / 2
    for row in range(max(int(top), 0), min(math.ceil(bottom), STATE_H)):
        height = min(bottom, row + 1) - max(top, row)
        for column in range(max(int(left), 0), min(math.ceil(right), STATE_W)):
            area = height * (min(right, column + 1) - max(left, column))
            background_weight = 1.0 if row >= VIEW_ROWS else 1.0 - area
            for channel in range(3):
                contribution = area * max(colour[channel] - _SMOOTHSCALE_BIAS, 0)
                frame[row, column, channel] = min(
                    frame[row, column, channel] * background_weight + contribution, 255
                )


@compile_kernel(fastmath=True)
def _draw_dashboard(frame: np.ndarray, gauges: np.ndarray) -> None:
    speed, steering, yaw_rate = gauges[0], gauges[1], gauges[2]
    if speed > 1e-4:
        _draw_bar(frame, (125.0, 780 - 0.4 * speed, 150.0, 780.0), (255, 255, 255))
    for wheel in range(4):
        wheel_speed, left = gauges[3 + wheel], 175.0 + 25 * wheel
        if abs(wheel_speed) > 1e-4:
            _draw_bar(
                frame,
                (left, 780 - 0.2 * wheel_speed, left + 24, 780.0),
                (51 * (wheel // 2), 0, 255),
            )
    if abs(steering) > 1e-4:
        _draw_bar(frame, (500.0, 720.0, 500 - 250 * steering, 760.0), (0, 255, 0))
    if abs(yaw_rate) > 1e-4:
        _draw_bar(frame, (750.0, 720.0, 750 - 20 * yaw_rate, 760.0), (255, 0, 0))


@compile_kernel(fastmath=True)
def render_observation(quads: np.ndarray, colours: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Return the uint8 observation, shaped (96, 96, 3), without the score digits.

    `state`, shaped (11,), holds the car's x, y and angle, the zoom, the speed, the steering angle,
    the yaw rate and the four wheels' angular velocities.
    """
    canvas = np.zeros((2 * VIEW_ROWS, 2 * STATE_W), np.uint32)
    spans = np.empty((2, 2 * VIEW_ROWS), np.int32)
    _draw_ground(canvas, quads, colours, state[:4], spans)
    _draw_car(canvas, state[3], state[5], spans)
    frame = np.zeros((STATE_H, STATE_W, 3), np.uint8)
    for row in range(VIEW_ROWS):
        upper_row, lower_row, pixels = canvas[2 * row], canvas[2 * row + 1], frame[row].ravel()
        for column in range(STATE_W):
            left, right = 2 * column, 2 * column + 1
            total = np.uint32(
                upper_row[left] + upper_row[right] + lower_row[left] + lower_row[right]
            )
            for channel in range(3):
                pixels[3 * column + channel] = (total >> (10 * channel + 2)) & 0xFF
    _draw_dashboard(frame, state[4:])
    return frame
