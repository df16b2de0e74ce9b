"""Recognises credentials among game arguments, so that no file stores them."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

REDACTED = "<redacted>"

_NAME = (
    r"(?:(?:api|access|private|secret|licen[cs]e|auth)[-_]?key|secret|passw(?:or)?d|passphrase"
    r"|credentials?|authorization|cookie|token|(?<![a-z])(?:auth|pwd))"
)
_NAME_PATTERN = re.compile(rf"{_NAME}$", re.I)
_VOCABULARY_PATTERN = re.compile(r"(pad|start|stop|end|eos|bos|mask|unk|sep)[-_]?token$", re.I)
_URL_PATTERN = re.compile(rf"(://(?=[^/@\s]{{1,500}}@)|[?&][\w-]{{0,50}}{_NAME}=)[^@&\s]+", re.I)


def redact_credentials(value: Any, name: str = "") -> Any:
    """Return a copy of a JSON value with each credential replaced by `REDACTED`.

    A credential is a string under a `name` such as `api_key`, or such a part of a URL.
    """
    is_credential = _NAME_PATTERN.search(name) and not _VOCABULARY_PATTERN.search(name)
    match value:
        case Mapping():
            return {
                key: redact_credentials(item, name if is_credential else key)
                for key, item in value.items()
            }
        case list():
            return [redact_credentials(item, name) for item in value]
        case str() if value:
            return REDACTED if is_credential else _URL_PATTERN.sub(rf"\1{REDACTED}", value)
    return value


def find_redacted_keys(values: Mapping[str, Any]) -> Iterator[str]:
    """Yield each key whose value holds `REDACTED`, at any depth."""
    return (key for key, value in values.items() if REDACTED in repr(value))
