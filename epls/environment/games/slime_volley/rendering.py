"""Renders the lower part of the SlimeVolley court, where the ball stays."""

import numpy as np
from PIL import Image, ImageDraw

from epls.environment.games.slime_volley import court as c

_SCALE, _VIEW_HEIGHT = 12, 26
_SIDES = (c.PLAYER, c.PLAYER_LIVES, 1, "gold"), (c.OPPONENT, c.OPPONENT_LIVES, -1, "deepskyblue")


def draw_court(state: np.ndarray) -> np.ndarray:
    """Return an RGB image of `state`, shaped (312, 576, 3)."""
    size = round(2 * c.HALF_WIDTH * _SCALE), _VIEW_HEIGHT * _SCALE
    image = Image.new("RGB", size, (16, 20, 34))
    canvas = ImageDraw.Draw(image)
    canvas.rectangle(_to_pixel_box(0, c.FLOOR / 2, c.HALF_WIDTH, c.FLOOR / 2), "dimgrey")
    canvas.rectangle(_to_pixel_box(0, c.NET_HEIGHT / 2, c.NET_RADIUS, c.NET_HEIGHT / 2), "silver")
    canvas.ellipse(_to_pixel_box(0, c.NET_HEIGHT, c.NET_RADIUS, c.NET_RADIUS), "silver")
    for slime, lives_index, side, colour in _SIDES:
        body = _to_pixel_box(state[slime + c.X], state[slime + c.Y], c.SLIME_RADIUS, c.SLIME_RADIUS)
        canvas.pieslice(body, 180, 360, colour)
        for life_index in range(int(state[lives_index])):
            centre = side * (c.HALF_WIDTH - 1.2 * (life_index + 1)), _VIEW_HEIGHT - 1.2
            canvas.rectangle(_to_pixel_box(*centre, 0.35, 0.35), colour)
    ball = _to_pixel_box(state[c.BALL + c.X], state[c.BALL + c.Y], c.BALL_RADIUS, c.BALL_RADIUS)
    canvas.ellipse(ball, "orangered")
    return np.array(image)


def _to_pixel_box(x: float, y: float, half_width: float, half_height: float) -> list[float]:
    """Convert a centre and half extents, in court units, to pixels: [left, top, right, bottom]."""
    x, y = x + c.HALF_WIDTH, _VIEW_HEIGHT - y
    return [
        _SCALE * coordinate
        for coordinate in (x - half_width, y - half_height, x + half_width, y + half_height)
    ]
