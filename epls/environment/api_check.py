"""Checks what an environment's `reset` and `step` return against Gymnasium's API."""

import math
import re
from typing import Any

import gymnasium
import numpy as np

from epls.utility.runtime.errors import InputError


class ApiCheck(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Raises `InputError` for a malformed result, and converts rewards and flags to scalars."""

    def __init__(self, env: gymnasium.Env[Any, Any], game_id: str) -> None:
        super().__init__(env)
        self.game_id = game_id

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        try:
            result = self.env.reset(seed=seed, options=options)
        except TypeError as error:
            if not re.search("unexpected keyword argument '(seed|options)'", str(error)):
                raise
            raise InputError(
                f"{self.game_id}: reset must take the keywords seed and options: {error}."
            ) from error
        self._check_tuple(result, 2, "reset must return two values: observation and an info dict")
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._check_tuple(
            result,
            5,
            "step must return five values: observation, reward, terminated, truncated and an "
            "info dict",
        )
        observation, reward, is_terminated, is_truncated, info = result
        if type(reward) is not float:
            array = np.asarray(reward)
            is_number = array.size == 1 and array.dtype.kind in "biuf"
            reward = float(array.item()) if is_number else math.nan
        if not math.isfinite(reward):
            raise InputError(
                f"{self.game_id}: the reward must be one finite number, got {str(result[1])[:80]}."
            )
        return observation, reward, bool(is_terminated), bool(is_truncated), info

    def _check_tuple(self, result: Any, length: int, requirement: str) -> None:
        is_sequence = isinstance(result, tuple | list)
        if not (is_sequence and len(result) == length and isinstance(result[-1], dict)):
            types = [type(item).__name__ for item in (result[:8] if is_sequence else [result])]
            raise InputError(f"{self.game_id}: {requirement}. It returned {', '.join(types)}.")


def insert_api_check(env: gymnasium.Env[Any, Any], game_id: str) -> gymnasium.Env[Any, Any]:
    """Add `ApiCheck` to a result of `gymnasium.make`, under `TimeLimit`, which unpacks steps."""
    if not isinstance(env, gymnasium.wrappers.TimeLimit):
        return ApiCheck(env, game_id)
    env.env = ApiCheck(env.env, game_id)
    return env
