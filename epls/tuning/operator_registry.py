"""The registry of built-in and user-defined genetic operators."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from epls.utility.runtime.errors import InputError


@dataclass(frozen=True)
class OperatorEntry:
    """Calls an operator with only the keyword options that it declares."""

    function: Callable[..., Any]
    option_names: tuple[str, ...]
    """Names of the options that `function` declares as keyword-only parameters."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.function(*arguments, **{name: options[name] for name in self.option_names})


OPERATORS: dict[str, dict[str, OperatorEntry]] = {"selection": {}, "crossover": {}, "mutation": {}}
_OPTION_NAMES = {
    "selection": ["settings"],
    "crossover": ["settings"],
    "mutation": ["settings", "progress"],
}


def register_operator[Function: Callable[..., Any]](
    kind: str, name: str
) -> Callable[[Function], Function]:
    """Return a decorator that makes `name` a value of `evolution_handler.<kind>_method`.

    The function may declare the keyword-only parameter `settings`, and a mutation operator also
    `progress`.
    """

    def register_function(function: Function) -> Function:
        if kind not in OPERATORS:
            raise InputError(f'kind must be one of {", ".join(OPERATORS)}, not "{kind}".')
        if name.lower() in OPERATORS[kind]:
            raise InputError(f'A {kind} operator named "{name}" is already registered.')
        parameters = inspect.signature(
            function, annotation_format=Format.STRING
        ).parameters.values()
        keywords = {
            parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY
        }
        option_names = tuple(option for option in _OPTION_NAMES[kind] if option in keywords)
        OPERATORS[kind][name.lower()] = OperatorEntry(function, option_names)
        return function

    return register_function
