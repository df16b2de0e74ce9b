"""Atomic file writes, which never leave an incomplete file at the destination path."""

import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from epls.utility.runtime.errors import CorruptFileError

logger = logging.getLogger(__name__)


def expand_user_path(text: str) -> Path:
    return Path(os.path.expanduser(text))  # noqa: PTH111  pathlib raises on an unknown ~user


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden temporary path. On success, fsync the file and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial_path
        with partial_path.open("r+b") as file:
            os.fsync(file.fileno())
        partial_path.replace(path)
    except OSError as error:
        error.filename = str(path)  # otherwise it is None, or the temporary file's name
        raise
    finally:
        partial_path.unlink(missing_ok=True)


def remove_partial_files(directory: Path) -> None:
    """Delete the temporary files under `directory` whose writing process no longer exists."""
    for partial_path in list(directory.rglob(".*.partial")):
        writer_pid = partial_path.suffixes[-2][1:] if len(partial_path.suffixes) > 1 else ""
        if writer_pid.isdigit() and not psutil.pid_exists(int(writer_pid)):
            partial_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(content)


def normalize_results(results: dict[str, Any]) -> dict[str, Any]:
    """Return `results` as standard JSON values, with None in place of NaN and the infinities."""
    return json.loads(json.dumps(results), parse_constant=lambda _: None)


def write_json(path: Path, content: Any) -> None:
    write_bytes(path, json.dumps(content, indent=2).encode() + b"\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CorruptFileError(path, error, "Delete it, and run its stage again.") from error


@contextmanager
def discard_if_corrupt() -> Iterator[None]:
    """Suppress a `CorruptFileError`, and rename its file so that the caller can regenerate it."""
    try:
        yield
    except CorruptFileError as error:
        names = (f"{error.path.name}.corrupt_{number}" for number in itertools.count(1))
        target = next(path for path in map(error.path.with_name, names) if not path.exists())
        error.path.replace(target)
        logger.warning(
            f"{error.path} is damaged ({error.cause}). It is renamed to {target.name}, and the run "
            "continues without it."
        )


def copy_file(source: Path, target: Path) -> None:
    with write_atomically(target) as partial_path:
        shutil.copyfile(source, partial_path)
