"""Merges and validates config layers, and reports the validation errors together."""

import difflib
import json
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from epls.utility.config.syntax import MAX_NESTING
from epls.utility.runtime.errors import InputError

_MAX_LISTED_ERRORS = 100
_MAX_SUGGESTIONS = 10  # each compares an unknown key with every valid key
_MAX_COMPARED_LENGTH = 60


def split_key(dotted_key: str) -> list[str]:
    if dotted_key.count(".") > MAX_NESTING:
        raise InputError(f"{dotted_key[:80]} is nested deeper than {MAX_NESTING} levels.")
    return dotted_key.split(".")


def unflatten_keys(flat_values: Mapping[str, Any]) -> dict[str, Any]:
    """Convert {"a.b": 1} to {"a": {"b": 1}}."""
    layer: dict[str, Any] = {}
    for key, value in flat_values.items():
        for part in reversed(split_key(key)):
            value = {part: value}
        layer = merge_dicts(layer, value)
    return layer


def merge_dicts(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a recursive merge of the two mappings, in which `overrides` takes precedence."""
    result = dict(base)
    for key, value in overrides.items():
        is_block = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merge_dicts(result[key], value) if is_block else value
    return result


def convert_whole_floats(value: Any, skipped_keys: Collection[str]) -> Any:
    """Return a JSON value with 2.0 as 2, which suits integer and real settings alike."""
    match value:
        case Mapping():
            return {
                key: item if key in skipped_keys else convert_whole_floats(item, skipped_keys)
                for key, item in value.items()
            }
        case list():
            return [convert_whole_floats(item, skipped_keys) for item in value]
        case float() if value.is_integer() and abs(value) < 2**53:
            return int(value)
    return value


def get_block_type(field: FieldInfo | None) -> type[BaseModel] | None:
    """Return the settings class of `field`, or None if it is not a block of settings."""
    annotation = field.annotation if field else None
    return (
        annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
    )


def list_fields(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the pydantic field of every setting."""
    for name, field in model.model_fields.items():
        if block_type := get_block_type(field):
            yield from list_fields(block_type, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def validate_settings[Model: BaseModel](model: type[Model], values: Mapping[str, Any]) -> Model:
    """Build `model` from `values`, or raise one `InputError` that lists the invalid keys."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        details = error.errors(include_url=False)
    messages = [
        _format_error(detail, model, has_suggestion=index < _MAX_SUGGESTIONS)
        for index, detail in enumerate(details[:_MAX_LISTED_ERRORS])
    ]
    if unlisted_count := len(details) - len(messages):
        messages.append(f"There are {unlisted_count:,} more errors.")
    raise InputError("\n  ".join(["The config is invalid:", *dict.fromkeys(messages)]))


def _format_error(detail: Any, model: type[BaseModel], has_suggestion: bool) -> str:
    key = ".".join(map(str, detail["loc"]))[:200]
    if detail["type"] == "extra_forbidden":
        suggestion = f" The nearest is {_find_nearest_key(key, model)}." if has_suggestion else ""
        return f"{key}: no such key.{suggestion}"
    if detail["type"] == "model_type":
        return f"{key}: this is a block of settings, so its value must be a JSON object."
    message = detail["msg"].removeprefix("Value error, ")
    if isinstance(detail["input"], dict) and detail["type"] == "value_error":
        return f"{key}: {message}" if key else message
    return f"{key}: {message}, not {json.dumps(detail['input'], default=repr)[:80]}."


def _find_nearest_key(key: str, model: type[BaseModel]) -> str:
    # The last component is also scored alone, to match a key that is in the wrong block.
    key_matcher, name_matcher = (
        difflib.SequenceMatcher(b=text[-_MAX_COMPARED_LENGTH:])
        for text in (key, key.rpartition(".")[2])
    )
    nearest_key, max_similarity = "", -1.0
    for candidate_key in _list_valid_keys(model):
        key_matcher.set_seq1(candidate_key)
        name_matcher.set_seq1(candidate_key.rpartition(".")[2])
        if key_matcher.quick_ratio() + name_matcher.quick_ratio() <= max_similarity:
            continue  # quick_ratio is an upper bound of ratio
        if (similarity := key_matcher.ratio() + name_matcher.ratio()) > max_similarity:
            nearest_key, max_similarity = candidate_key, similarity
    return nearest_key


@cache
def _list_valid_keys(model: type[BaseModel]) -> list[str]:
    """Return the dotted key of every setting and block."""
    paths = [dotted_key.split(".") for dotted_key, _ in list_fields(model)]
    return sorted({".".join(path[: end + 1]) for path in paths for end in range(len(path))})
