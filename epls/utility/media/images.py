"""Drawing, resizing and encoding of RGB images, shaped (height, width, 3).

A box is (left, top, right, bottom), in coordinates normalized to [0, 1].
"""

import io
import math
from collections.abc import Sequence

import numpy as np
from PIL import Image


def blend_box(
    image: np.ndarray, box: Sequence[float], color: Sequence[int], opacity: float = 1.0
) -> None:
    """Alpha-blend `color` into `box` in place, weighting edge pixels by their coverage."""
    rows, row_coverage = _compute_pixel_coverage(box[1], box[3], image.shape[0])
    columns, column_coverage = _compute_pixel_coverage(box[0], box[2], image.shape[1])
    region = image[rows, columns]
    region[:] = (
        region
        + opacity * np.outer(row_coverage, column_coverage)[..., None] * (np.array(color) - region)
    ).round()


def _compute_pixel_coverage(start: float, end: float, size: int) -> tuple[slice, np.ndarray]:
    """Return the pixels that [start, end] overlaps on one axis, and each one's covered fraction."""
    start, end = (min(max(edge, 0), 1) * size for edge in (start, end))
    pixels = np.arange(math.floor(start), math.ceil(end))
    coverage = np.minimum(pixels + 1, end) - np.maximum(pixels, start)
    return slice(math.floor(start), math.ceil(end)), coverage


def draw_attention_boxes(image: np.ndarray, boxes: np.ndarray | None) -> np.ndarray:
    """Return `image` with `boxes`, shaped (n, 4), overlaid in white at decreasing opacity."""
    if boxes is None:
        return image
    image = image.copy()
    for rank, box in enumerate(boxes.tolist()):
        blend_box(image, box, (255, 255, 255), 1 - rank / len(boxes))
    return image


def render_heat_maps(values: np.ndarray) -> np.ndarray:
    """Render grids (..., rows, columns) as one tiled image of heat maps.

    Each grid is normalized separately, from black at its minimum to white at its maximum.
    """
    grids = values.reshape(-1, *values.shape[-2:])
    grids = grids - grids.min(axis=(1, 2), keepdims=True)
    grids = grids / (grids.max(axis=(1, 2), keepdims=True) + 1e-12)
    tiles = (255 * (3 * grids[..., None] - np.arange(3)).clip(0, 1)).astype(np.uint8)
    column_count = math.ceil(len(tiles) ** 0.5)
    tiles = np.pad(
        tiles, [(0, -len(tiles) % column_count), (0, 1), (0, 1), (0, 0)], constant_values=90
    )
    return np.vstack([np.hstack(list(row)) for row in np.split(tiles, len(tiles) // column_count)])[
        :-1, :-1
    ]


def upscale_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Enlarge (..., height, width, channels) by `factor`, with nearest-neighbor sampling."""
    return image.repeat(factor, axis=-3).repeat(factor, axis=-2)


def encode_png(image: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "png")
    return buffer.getvalue()


def resize_image(image: np.ndarray, size: int | tuple[int, int]) -> np.ndarray:
    """Return a copy of `size`, which is (columns, rows) or both, by bilinear resampling."""
    if image.ndim == 3 and image.shape[2] != 3:  # Pillow would read a fourth channel as alpha
        return np.dstack([resize_image(plane, size) for plane in image.transpose(2, 0, 1)])
    size = (size, size) if isinstance(size, int) else size
    return np.array(Image.fromarray(image).resize(size, Image.Resampling.BILINEAR, reducing_gap=2))
