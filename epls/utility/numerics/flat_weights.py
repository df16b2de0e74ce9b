"""Views of a flat weight vector, as evolution strategies search it."""

import math
from collections.abc import Iterable

import numpy as np


def split_weights(weights: np.ndarray, shapes: Iterable[tuple[int, ...]]) -> list[np.ndarray]:
    """Return consecutive views of `weights`, shaped (..., size), each shaped (..., *shape)."""
    views, end = [], 0
    for shape in shapes:
        start, end = end, end + math.prod(shape)
        views.append(weights[..., start:end].reshape(*weights.shape[:-1], *shape))
    return views
