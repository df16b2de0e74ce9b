"""Applies the config's `wrappers` to an environment."""

import difflib
from collections.abc import Sequence
from typing import Any

import gymnasium
from gymnasium import wrappers as gymnasium_wrappers

from epls.environment.api_check import ApiCheck
from epls.environment.settings import WrapperSettings, get_wrapper_name
from epls.utility.config.user_code import import_user_module
from epls.utility.runtime.errors import InputError

_NORMALIZATION_CAUSE = "its statistics would restart in each episode, and EPLS normalises already"
_UNSUPPORTED_WRAPPERS = {
    "Autoreset": "EPLS resets each episode itself",
    "HumanRendering": "EPLS has its own window: set is_play",
    "NormalizeObservation": _NORMALIZATION_CAUSE,
    "NormalizeReward": _NORMALIZATION_CAUSE,
    "RecordVideo": "EPLS records videos itself",
    "RenderCollection": "EPLS records videos itself",
}


def apply_wrappers(
    env: gymnasium.Env[Any, Any], wrappers: Sequence[str | WrapperSettings], game_id: str
) -> gymnasium.Env[Any, Any]:
    """Wrap `env` in each of `wrappers`, the first innermost. Raise `InputError` if one fails."""
    for wrapper in wrappers:
        name = get_wrapper_name(wrapper)
        arguments = {} if isinstance(wrapper, str) else wrapper.get("arguments", {})
        # JSON has no tuples, and Gymnasium's wrappers require them for shapes.
        keywords = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in arguments.items()
        }
        wrapper_class = _find_wrapper_class(name)
        try:
            env = wrapper_class(env, **keywords)
        except Exception as error:  # a constructor may reject its arguments with any exception
            raise InputError(
                f"wrappers: cannot apply {name} to {game_id}: {type(error).__name__}: {error}"
            ) from error
    return ApiCheck(env, game_id) if wrappers else env


def _find_wrapper_class(name: str) -> Any:
    module_name, _, class_name = name.rpartition(":")
    if module_name:
        wrapper_class = getattr(import_user_module(module_name), class_name, None)
        if not callable(wrapper_class):
            raise InputError(f'wrappers: {module_name} has no wrapper "{class_name}".')
        return wrapper_class
    if name in _UNSUPPORTED_WRAPPERS:
        raise InputError(f"wrappers must not contain {name}: {_UNSUPPORTED_WRAPPERS[name]}.")
    valid_names = [name for name in gymnasium_wrappers.__all__ if name[0].isupper()]
    if name not in valid_names:
        hints = "".join(
            f" Did you mean {match}?" for match in difflib.get_close_matches(name, valid_names, 1)
        )
        raise InputError(
            f'wrappers: gymnasium.wrappers has no "{name}".{hints} '
            "For a wrapper from another module, use the form module:Class."
        )
    return getattr(gymnasium_wrappers, name)
