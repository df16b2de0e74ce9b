"""Restricts a policy's outputs to the actions that the environment allows."""

import numpy as np


def mask_logits(logits: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Return `logits` (..., action_size) with -inf where `mask`, which broadcasts, is false."""
    return logits if mask is None else np.where(mask, logits, -np.inf)
