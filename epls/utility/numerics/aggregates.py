"""Aggregates of scores over games and training seeds (Agarwal et al. 2021).

Scores are shaped (..., seeds, games). Intervals come from a stratified percentile bootstrap, which
resamples the seeds of each game independently.
"""

from collections.abc import Callable

import numpy as np
from scipy.stats import trim_mean

from epls.utility.numerics.seeds import create_rng

_RESAMPLE_COUNT = 10_000
_MAX_BATCH_ELEMENTS = 2**22

type Statistic = Callable[..., np.ndarray]


def compute_mean(scores: np.ndarray) -> np.ndarray:
    return scores.mean(axis=(-2, -1))


def compute_median(scores: np.ndarray) -> np.ndarray:
    """Return the median over games of their means over seeds."""
    return np.median(scores.mean(axis=-2), axis=-1)


def compute_interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of all runs."""
    return np.asarray(trim_mean(scores.reshape(*scores.shape[:-2], -1), 0.25, axis=-1))


def compute_profile(scores: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction (..., thresholds) of runs that score above each threshold."""
    return (scores[..., None] > thresholds).mean(axis=(-3, -2))


def compute_improvement_probability(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return the probability that a run beats another's on the same game. A tie counts half."""
    differences = scores[..., :, None, :] - other_scores[..., None, :, :]
    return (np.sign(differences).mean(axis=(-3, -2, -1)) + 1) / 2


def bootstrap_interval(statistic: Statistic, *score_arrays: np.ndarray) -> np.ndarray | None:
    """Return the bounds (2, ...) of the 95% interval, or None if an array has only one seed."""
    if min(map(len, score_arrays)) < 2:
        return None
    rng = create_rng("bootstrap")
    element_count = np.size(statistic(*score_arrays)) * score_arrays[0].size * len(score_arrays[-1])
    batch_count = min(-(-_RESAMPLE_COUNT * element_count // _MAX_BATCH_ELEMENTS), _RESAMPLE_COUNT)

    def resample_seeds(scores: np.ndarray, count: int) -> np.ndarray:
        indices = rng.integers(len(scores), size=(count, *scores.shape))
        return np.take_along_axis(scores[None], indices, axis=1)

    values = [
        statistic(*(resample_seeds(scores, len(batch)) for scores in score_arrays))
        for batch in np.array_split(range(_RESAMPLE_COUNT), batch_count)
    ]
    return np.percentile(np.concatenate(values), [2.5, 97.5], axis=0)
