"""Summary statistics of episode scores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

_ROUNDING_ERROR = 1e-13  # a smaller std, relative to the mean, is floating-point noise


def summarize_scores(values: Sequence[float]) -> dict[str, Any]:
    """Return the mean, the sample standard deviation and the mean's 95% Student's t interval.

    `std` and `ci95` are None for a single value.
    """
    mean, count = float(np.mean(values)), len(values)
    if count < 2:
        return {"mean": mean, "std": None, "ci95": None}
    std = float(np.std(values, ddof=1))
    margin = float(stdtrit(count - 1, 0.975)) * std / count**0.5
    return {"mean": mean, "std": std, "ci95": [mean - margin, mean + margin]}


def format_score(
    value: float, *, std: float | None = None, mean: float | None = None, min_decimals: int = 1
) -> str:
    """Format a score with `min_decimals` decimals, or more if significant digits need them.

    `mean` (default: `value`) and `std` describe the scores that `value` is shown beside. If both
    are below 1, the larger gets three significant digits. A `std` below 0.1 gets two.
    """
    mean, std = abs(value if mean is None else mean), std or 0.0
    decimals = min_decimals
    if 0 < (magnitude := max(mean, std)) < 1:
        decimals = max(decimals, 2 - math.floor(math.log10(magnitude)))
    if _ROUNDING_ERROR * mean < std < 10.0**-min_decimals:
        decimals = max(decimals, 1 - math.floor(math.log10(std)))
    rounded_value = round(float(value), decimals)
    if decimals == min_decimals and abs(value) < 1e16:
        return f"{value:.{decimals}f}"
    return repr(rounded_value + 0.0)  # no trailing zeros, no -0.0, and an exponent where needed


def format_scores(values: Sequence[float], min_decimals: int = 1) -> list[str]:
    """Format scores that are shown together, with enough decimals to distinguish them."""
    std = float(np.std(values))
    return [format_score(value, std=std, min_decimals=min_decimals) for value in values]


def format_summary(summary: Mapping[str, Any]) -> str:
    if summary["ci95"] is None:
        return format_score(summary["mean"])
    mean, std, low, high = (
        format_score(value, std=summary["std"], mean=summary["mean"])
        for value in (summary["mean"], summary["std"], *summary["ci95"])
    )
    return f"{mean} +/- {std} (95% interval {low} to {high})"


def format_mean_and_std(summary: Mapping[str, Any]) -> str:
    mean, std = summary["mean"], summary["std"]
    return " ± ".join(format_score(x, std=std, mean=mean) for x in (mean, std) if x is not None)
