"""Torch sampling that neither reads nor changes the state of the caller's global RNG."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor


def sample_categorical(
    logits: Tensor, uniform_samples: Tensor, temperature: Tensor | float = 1.0
) -> Tensor:
    """Return indices (...) for logits (..., classes), by the Gumbel-max trick.

    `uniform_samples` has the logits' shape. A `temperature` of 0 selects the mode.
    """
    gumbel_noise = -(-uniform_samples.clamp(min=1e-9).log()).log()
    return (logits + temperature * gumbel_noise).argmax(dim=-1)


@contextmanager
def isolate_torch_rng(seed: int = 0) -> Iterator[None]:
    """Seed the global CPU RNG, which initializes layers, and restore its state on exit."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def preserve_global_rngs() -> Iterator[None]:
    """Restore Python's, NumPy's and torch's global RNGs on exit, since a game may use them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
