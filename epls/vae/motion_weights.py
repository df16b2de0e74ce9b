"""Weights of the reconstruction error that emphasise small moving objects."""

import numpy as np

_MAX_MEAN_EXTRA_WEIGHT = 0.5  # over a frame's pixels


def compute_motion_weights(
    frames: np.ndarray, neighbours: np.ndarray, max_extra_weight: float
) -> np.ndarray:
    """Return the weight (n, 8, 8, 64, 1) of each pixel of each 8x8 patch of `frames`.

    `frames` is shaped (n, 64, 64, channels), and `neighbours` (2 * n, ...) holds the previous
    frames and then the next ones. A pixel that equals both neighbours has the weight 1.
    """
    count = len(frames)
    is_changed = (frames != neighbours[:count]) | (frames != neighbours[count:])
    is_moving = np.logical_or.reduce(list(np.moveaxis(is_changed, 3, 0)))
    moving_fractions = is_moving.mean(axis=(1, 2), dtype=np.float32, keepdims=True)
    extra_weights = _MAX_MEAN_EXTRA_WEIGHT / moving_fractions.clip(
        min=_MAX_MEAN_EXTRA_WEIGHT / max_extra_weight
    )
    weights = 1 + extra_weights * is_moving
    return weights.reshape(count, 8, 8, 8, 8).swapaxes(2, 3).reshape(count, 8, 8, 64, 1)
