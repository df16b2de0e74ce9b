"""Transfers a job's result or exception from a worker process to its parent."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from epls.utility.runtime.errors import InputError, RunError

_EXPECTED_ERROR_TYPES = (InputError, RunError, MemoryError)


class WorkerError(Exception):
    """Replaces a worker's exception that cannot be raised in the parent process."""


@dataclass(frozen=True)
class _Failure:
    summary: str
    """The exception's type and message."""
    traceback_text: str
    pickled_error: bytes
    """Empty if the exception cannot be pickled."""
    substitute: Exception
    """Has the exception's message and exit status, and can always be pickled."""


def create_reply(function: Callable[[], object]) -> bytes:
    """Call `function`, and serialize its result or any exception for `read_reply`."""
    try:
        return pickle.dumps(function())
    except BaseException as error:
        return pickle.dumps(_describe_failure(error))


def read_reply(reply: bytes) -> Any:
    """Return the result in `reply`, or raise its exception with the worker's traceback as a note.

    An exception that pickle does not reconstruct with the same type and message is replaced.
    """
    content = pickle.loads(reply)
    if not isinstance(content, _Failure):
        return content
    error, note = content.substitute, f"In a worker:\n{content.traceback_text}"
    error.add_note(note)
    with suppress(Exception):
        original_error = pickle.loads(content.pickled_error)
        # SystemExit and KeyboardInterrupt would end the parent without a traceback.
        if isinstance(original_error, Exception) and _summarize(original_error) == content.summary:
            original_error.add_note(note)
            error = original_error
    raise error


def _describe_failure(error: BaseException) -> _Failure:
    summary, pickled_error = _summarize(error), b""
    with suppress(Exception):
        pickled_error = pickle.dumps(error)
    substitute: Exception = WorkerError(summary)
    for error_type in _EXPECTED_ERROR_TYPES:
        if isinstance(error, error_type):
            substitute = error_type(_get_message(error))
    return _Failure(summary, "".join(traceback.format_exception(error)), pickled_error, substitute)


def _summarize(error: BaseException) -> str:
    return f"{type(error).__qualname__}: {_get_message(error)}"


def _get_message(error: BaseException) -> str:
    """Return `str(error)`, or a placeholder if `__str__` raises."""
    return str(traceback.TracebackException.from_exception(error, lookup_lines=False))
