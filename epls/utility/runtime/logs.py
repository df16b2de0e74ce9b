"""Log handling for the command line. Every module logs under `epls`."""

import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

_PACKAGE_LOGGER = logging.getLogger("epls")


class _StderrHandler(logging.Handler):
    """Writes records through tqdm, so that they appear above the status line."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


def log_to_stderr() -> AbstractContextManager[None]:
    """Send records of level INFO and above to stderr, and restore the logger on exit."""
    return _add_handler(_StderrHandler())


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    """Append the records to `path`, instead of passing them to the current handlers."""
    handlers, _PACKAGE_LOGGER.handlers = _PACKAGE_LOGGER.handlers, []
    try:
        with closing(logging.FileHandler(path, encoding="utf-8")) as handler, _add_handler(handler):
            yield
    finally:
        _PACKAGE_LOGGER.handlers = handlers


@contextmanager
def silence_logs() -> Iterator[None]:
    """Drop the records below WARNING."""
    level = _PACKAGE_LOGGER.level
    _PACKAGE_LOGGER.setLevel(logging.WARNING)
    try:
        yield
    finally:
        _PACKAGE_LOGGER.setLevel(level)


@contextmanager
def _add_handler(handler: logging.Handler) -> Iterator[None]:
    level, propagates = _PACKAGE_LOGGER.level, _PACKAGE_LOGGER.propagate
    _PACKAGE_LOGGER.addHandler(handler)
    _PACKAGE_LOGGER.setLevel(logging.INFO)
    _PACKAGE_LOGGER.propagate = False  # a game may add a handler to the root logger
    try:
        yield
    finally:
        _PACKAGE_LOGGER.removeHandler(handler)
        _PACKAGE_LOGGER.setLevel(level)
        _PACKAGE_LOGGER.propagate = propagates


@contextmanager
def redirect_output_to_stderr() -> Iterator[None]:
    """Redirect stdout, including that of native code and subprocesses, to keep --json valid."""
    _flush_stdout()
    stdout_descriptor = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _flush_stdout()
        os.dup2(stdout_descriptor, 1)
        os.close(stdout_descriptor)


def reserve_stdout() -> TextIO:
    """Return the only stream to the original stdout, and redirect descriptor 1 to stderr for good.

    Native buffers, threads and exit handlers may write until the process ends.
    """
    stream = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return stream


def _flush_stdout() -> None:
    """Flush the buffers of Python and of C stdio to the current descriptor 1."""
    if sys.__stdout__ is not None:
        sys.__stdout__.flush()
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).fflush(None)
