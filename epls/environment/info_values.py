"""Reads the numeric values of an environment's `info` dicts."""

from collections.abc import Mapping, Sequence
from math import isfinite
from typing import Any

import numpy as np

from epls.environment.env_factory import EXTRA_FRAMES
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.task import COST_KEY


def read_numbers(info: Mapping[Any, Any]) -> dict[str, float]:
    """Return the entries of `info` that are single finite numbers or flags."""
    numbers = {}
    for key, value in info.items():
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float) and isfinite(value) and key != EXTRA_FRAMES:
            numbers[str(key)] = float(value)
    return numbers


class InfoRecorder:
    """Reduces one episode's `info` dicts to one value per key and decision.

    The cost is summed over a decision's steps. Any other key has its latest value, even if a later
    step omits it.
    """

    def __init__(self, game_id: str, required_keys: Sequence[str]) -> None:
        self.game_id, self.required_keys = game_id, required_keys
        self.values: dict[str, float] = {}
        self.total_cost = 0.0

    def start_decision(self) -> None:
        if COST_KEY in self.values:
            self.values[COST_KEY] = 0.0

    def record_step(self, info: Mapping[Any, Any]) -> None:
        numbers = read_numbers(info)
        for key in self.required_keys:
            if key not in numbers and (key in info or key not in self.values):
                raise InputError(
                    f'{self.game_id}: info["{key}"] must be one finite number from the first step '
                    f"on, got {str(info.get(key))[:80]}. The numeric keys are {list(numbers)[:50]}."
                )
        if COST_KEY in numbers:
            self.total_cost += numbers[COST_KEY]
            numbers[COST_KEY] += self.values.get(COST_KEY, 0.0)
        self.values |= numbers
