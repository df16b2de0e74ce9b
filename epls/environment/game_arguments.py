"""Matches game arguments to the types of their parameters.

Python would accept a wrong type silently: "false" is true, and 1 in place of 1.0 makes an integer
array.
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator

from epls.utility.runtime.errors import InputError

_EXPECTED_VALUES = {
    "list": "a list such as [3, 4]",
    "tuple": "a list such as [3, 4]",
    "sequence": "a list such as [3, 4]",
    "ndarray": "a list such as [3, 4]",
    "float": "a number such as 9.81",
    "int": "a number such as 1000",
    "bool": "true or false",
}
"""The description of each type that is not text, by its lower-case name."""
_NEUTRAL_TYPE_NAMES = {"none", "optional", "union", "typing", "collections", "abc", "np", "numpy"}
_TEXT_TYPE_NAMES = {"str", "literal"}
_BOOLEAN_WORDS = {"true", "false", "yes", "no"}


def check_argument_types(spec: EnvSpec, arguments: Mapping[str, Any]) -> None:
    """Raise `InputError` for a string in `arguments` whose parameter does not take text.

    A parameter's type is its annotation, or else the type of its default. If that is unknown, only
    strings that read as booleans are rejected.
    """
    strings = {name: value for name, value in arguments.items() if isinstance(value, str)}
    parameters = _find_parameters(spec) if strings else {}
    for name, value in strings.items():
        type_names = _get_type_names(parameters.get(name), spec.kwargs.get(name))
        if type_names & _TEXT_TYPE_NAMES:
            continue
        if type_names and type_names <= _EXPECTED_VALUES.keys():
            expected = next(text for key, text in _EXPECTED_VALUES.items() if key in type_names)
        elif value.strip().lower() in _BOOLEAN_WORDS:
            expected = _EXPECTED_VALUES["bool"]
        else:
            continue
        raise InputError(
            f'game_arguments.{name} must be {expected}, not the string "{value[:80]}".'
        )


def convert_numbers(spec: EnvSpec, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return `arguments`, with whole numbers converted to their parameters' declared types.

    An integer default alone declares nothing, since `speed=1` may well take 2.0.
    """
    numbers = {
        name: value
        for name, value in arguments.items()
        if type(value) in (int, float) and value.is_integer()
    }
    parameters, converted = _find_parameters(spec) if numbers else {}, dict(arguments)
    for name in numbers.keys() & parameters.keys():
        parameter = parameters[name]
        type_names = _get_type_names(parameter, spec.kwargs.get(name))
        if type_names == {"float"}:
            converted[name] = float(numbers[name])
        elif type_names == {"int"} and parameter.annotation is not parameter.empty:
            converted[name] = int(numbers[name])
    return converted


def _get_type_names(parameter: inspect.Parameter | None, registered_value: Any) -> set[str]:
    """Return the lower-case names in the type of `parameter`; none if the type is unknown."""
    defaults = [registered_value, parameter.default if parameter else None]
    default_names = [
        type(default).__name__.lower()
        for default in defaults
        if default is not None and default is not inspect.Parameter.empty
    ]
    if "str" in default_names or not parameter or parameter.annotation is parameter.empty:
        return set(default_names)
    return set(re.findall(r"\w+", str(parameter.annotation).lower())) - _NEUTRAL_TYPE_NAMES


def _find_parameters(spec: EnvSpec) -> dict[str, inspect.Parameter]:
    """Return the parameters of `gymnasium.make`, the entry point and, for a class, its bases."""
    entry_point = spec.entry_point
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    functions: list[Any] = [gymnasium.make, *getattr(creator, "__mro__", [creator])]
    parameters: dict[str, inspect.Parameter] = {}
    for function in reversed(functions):
        with suppress(TypeError, ValueError):  # an extension type may have no signature
            parameters |= inspect.signature(function, annotation_format=Format.STRING).parameters
    return parameters
