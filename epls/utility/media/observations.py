"""Renders an agent's observation as an RGB image."""

import math
from collections.abc import Iterator

import numpy as np
from PIL import Image

from epls.utility.spaces.observations import (
    VIEWS_KEY,
    Observation,
    count_observations,
    index_observations,
    remove_side_inputs,
)

_TILE_SIDE, _MAX_TILES_PER_PART = 64, 16
_CHART_COLORS = np.array([(38, 41, 49), (90, 170, 255)], np.uint8)
_SYMBOL_COLORS = (_CHART_COLORS[0] + np.outer(range(32), (97, 57, 163))).astype(np.uint8)
"""Distinct colours: each channel advances by an odd stride, modulo 256."""
_SIGNED_COLORS = np.array([(255, 150, 60), *_CHART_COLORS])
"""The colours of negative values, of zero, and of positive values."""


def visualize_observation(observation: Observation) -> np.ndarray:
    """Render a grid of tiles: images, a bar chart per vector, and a colour map per grid plane."""
    if (views := observation.get(VIEWS_KEY)) is not None and views.ndim == 4:
        return np.hstack(list(np.pad(views, [(0, 0), (1, 1), (1, 1), (0, 0)])))
    tiles = [
        tile for array in remove_side_inputs(observation).values() for tile in _draw_tiles(array)
    ]
    if len(tiles) == 1:
        return tiles[0]
    column_count = math.ceil(len(tiles) ** 0.5)
    padding = [(0, -len(tiles) % column_count), (1, 1), (1, 1), (0, 0)]
    grid = np.pad([_resize_tile(tile) for tile in tiles], padding, constant_values=90)
    return np.vstack([np.hstack(list(row)) for row in np.split(grid, len(grid) // column_count)])


def visualize_observations(observations: Observation) -> np.ndarray:
    """Render a batch of observations as images (n, height, width, 3)."""
    indices = range(count_observations(observations))
    return np.array(
        [visualize_observation(index_observations(observations, index)) for index in indices]
    )


def _draw_tiles(array: np.ndarray) -> Iterator[np.ndarray]:
    if array.ndim < 2:
        yield draw_bar_chart(array.astype(float))
        return
    is_image = array.dtype == np.uint8 and array.ndim == 3 and min(array.shape[:2]) >= _TILE_SIDE
    if is_image and array.shape[2] % 3 == 0:
        yield from np.split(array, array.shape[2] // 3, axis=2)[-_MAX_TILES_PER_PART:]
        return
    if array.ndim > 2 and array.shape[-1] < array.shape[0]:
        array = np.moveaxis(array, -1, 0)
    for plane in array.reshape(-1, *array.shape[-2:])[-_MAX_TILES_PER_PART:]:
        if is_image:
            yield np.dstack([plane] * 3)
        elif array.dtype.kind == "f":
            channels = [np.interp(np.tanh(plane), (-1, 0, 1), row) for row in _SIGNED_COLORS.T]
            yield _resize_tile(np.dstack(channels).astype(np.uint8))
        else:
            yield _resize_tile(_SYMBOL_COLORS[plane % len(_SYMBOL_COLORS)])


def _resize_tile(tile: np.ndarray) -> np.ndarray:
    size = _TILE_SIDE, _TILE_SIDE
    return np.asarray(Image.fromarray(tile).resize(size, Image.Resampling.NEAREST))


def draw_bar_chart(values: np.ndarray) -> np.ndarray:
    """Draw a square chart of one bar per value from a central line, with height tanh(value / 2)."""
    side = _TILE_SIDE * min(-(-len(values) // _TILE_SIDE), 4)
    heights = np.tanh(values / 2)[np.arange(side) * len(values) // side]
    levels = np.linspace(1, -1, side)[:, None]
    is_bar = (levels * heights >= 0) & (np.abs(levels) <= np.abs(heights) + 2 / side)
    return _CHART_COLORS[is_bar.astype(int)]
