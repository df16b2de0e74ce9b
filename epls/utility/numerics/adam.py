"""Adam (Kingma and Ba 2015) on NumPy arrays, for search methods that estimate a gradient."""

import numpy as np

_EPSILON = 1e-8


def update_adam(
    gradient: np.ndarray,
    first_moment: np.ndarray,
    second_moment: np.ndarray,
    step_count: int,
    betas: tuple[float, float] = (0.9, 0.999),
) -> np.ndarray:
    """Update both moments in place, and return the ascent direction. `step_count` starts at 1."""
    first_moment += (1 - betas[0]) * (gradient - first_moment)
    second_moment += (1 - betas[1]) * (gradient**2 - second_moment)
    scale = np.sqrt(second_moment / (1 - betas[1] ** step_count)) + _EPSILON
    return first_moment / (1 - betas[0] ** step_count) / scale
