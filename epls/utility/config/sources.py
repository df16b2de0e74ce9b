"""Reads config layers from their sources: files and `--set` assignments."""

import copy
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from epls.utility.config.layers import get_block_type, list_fields, split_key
from epls.utility.config.syntax import QUOTES, parse_json5, translate_literal
from epls.utility.runtime.errors import InputError

MAX_BYTES = 64_000
_AMBIGUOUS_VALUE_PATTERN = re.compile(
    r"|yes|no|on|off|[+-]?(?:nan|inf|infinity)"
    r"|(?=.*\d)[-+\u2212\d\s.,;_'%/]++(?:e[+-]?\d+)?[])}]?",
    re.I,
)
"""Matches text that is probably a malformed boolean, number or list, or an omitted value."""


def read_layer(path: Path) -> dict[str, Any]:
    """Read a UTF-8 JSON5 config file of at most `MAX_BYTES` as a dict."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path} exceeds the config size limit of {MAX_BYTES:,} bytes.")
    if b"\0" in content:
        raise InputError(f"{path}, line 1: this is not UTF-8. Save it as UTF-8.")
    try:
        layer = parse_json5(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    if not isinstance(layer, dict):
        raise InputError(f"{path} must contain a JSON object of settings.")
    return layer


def expand_dotted_keys(layer: Mapping[str, Any], model: type[BaseModel]) -> dict[str, Any]:
    """Return `layer` with the dotted keys in each of `model`'s blocks converted to nested ones.

    The keys inside a dict-valued setting are data, and stay as they are. A setting that is given in
    both forms raises `InputError`.
    """
    expanded_layer: dict[str, Any] = {}
    # Shorter paths come first, so that a dict-valued setting precedes a key that adds to it.
    for path, value in sorted(_flatten_blocks(layer, model), key=lambda item: len(item[0])):
        block = expanded_layer
        for depth, name in enumerate(path, 1):
            is_leaf = depth == len(path)
            if name in block and (is_leaf or not isinstance(block[name], dict)):
                raise InputError(
                    f'Duplicate key "{".".join(path[:depth])[:80]}": it is set both as a dotted '
                    "key and in nested form."
                )
            block = block.setdefault(name, copy.deepcopy(value) if is_leaf else {})
    return expanded_layer


def _flatten_blocks(
    values: Mapping[str, Any], model: type[BaseModel], prefix: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield the path and the value of each entry that is not itself a block of `model`."""
    for key, value in values.items():
        names = split_key(key)
        block_type: type[BaseModel] | None = model
        for name in names:
            block_type = get_block_type(block_type.model_fields.get(name) if block_type else None)
        if block_type and isinstance(value, Mapping):
            yield from _flatten_blocks(value, block_type, (*prefix, *names))
        else:
            yield (*prefix, *names), value


def parse_assignment(assignment: str, model: type[BaseModel]) -> dict[str, Any]:
    """Parse `dotted.key=value` to a layer. The value is JSON5, or else an unquoted string."""
    key, separator, text = (part.strip() for part in assignment.partition("="))
    if not key or not separator:
        raise InputError(f'--set takes dotted.key=value, not "{assignment[:80]}".')
    if len(assignment) > MAX_BYTES:
        raise InputError(f"--set {key[:80]} exceeds the size limit of {MAX_BYTES:,} characters.")
    field = dict(list_fields(model)).get(key)
    try:
        value = _parse_value(text, field.annotation if field else None)
    except ValueError as error:
        cause = str(error).removeprefix("line 1: ")
        raise InputError(f"--set {key[:80]}={text[:80]}: {cause}") from error
    return expand_dotted_keys({key: value}, model)


def _parse_value(text: str, annotation: Any) -> Any:
    """Parse the value of a setting whose type is `annotation`, or None if it declares no type.

    A declared type rejects a wrong string during validation. Without one, as for a game argument,
    text that resembles another type is rejected here.
    """
    is_text_setting = annotation is str or "Annotated[str" in str(annotation)
    if text.startswith(tuple(QUOTES)) or text in ("null", "None"):
        return parse_json5(text)
    if is_text_setting and not re.search(r"(list|dict)\[", str(annotation)):
        return text
    if translate_literal(text) or text.startswith(("[", "{", "(")):
        return parse_json5(text)
    if annotation is None and _AMBIGUOUS_VALUE_PATTERN.fullmatch(text):
        raise ValueError(
            "the value is ambiguous. Write a boolean as true or false, a number as 1000 or 9.81, "
            f"a list as [3,4], and text in double quotes that reach the program: '\"{text[:80]}\"'."
        )
    return text
