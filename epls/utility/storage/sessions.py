"""Sessions: numbered result directories. Unfinished ones resume; finished ones are immutable."""

import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from epls.utility.storage.files import discard_if_corrupt, read_json, write_bytes, write_json
from epls.utility.storage.locks import DirectoryLockedError, lock_directory
from epls.utility.storage.tables import Rows, write_table

logger = logging.getLogger(__name__)

RESULTS_FILE = "results.json"
TABLE_FILE = "table.csv"
PLOT_FILE = "plot.png"
MODEL_RECORD_FILE = "model.json"
_FINGERPRINT_FILE = "job.json"


def list_sessions(parent: Path) -> list[Path]:
    """Return the sessions in `parent`, oldest first."""
    sessions = [path for path in parent.glob("*_*/") if re.match(r"\d+_", path.name)]
    return sorted(sessions, key=_parse_session_number)


def list_finished_sessions(parent: Path) -> list[Path]:
    return [path for path in list_sessions(parent) if (path / RESULTS_FILE).exists()]


def find_sessions(parent: Path, fingerprint: str) -> list[Path]:
    """Return the sessions in `parent` that were opened with `fingerprint`, oldest first."""
    sessions = []
    for directory in list_sessions(parent):
        if (path := directory / _FINGERPRINT_FILE).exists():
            with discard_if_corrupt():
                sessions += [directory] if read_json(path) == fingerprint else []
    return sessions


@contextmanager
def open_session(parent: Path, name: str, fingerprint: str) -> Iterator[Path]:
    """Yield a locked session directory: an unfinished one with `fingerprint`, or else a new one.

    Writing `RESULTS_FILE` into it marks the session as finished.
    """
    parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as exit_stack:
        with FileLock(parent / ".numbering.lock"):
            directory = _lock_unfinished_session(parent, fingerprint, exit_stack)
            if directory is None:
                number = max(map(_parse_session_number, list_sessions(parent)), default=0) + 1
                directory = parent / f"{number:03}_{name}"
                exit_stack.enter_context(lock_directory(directory))
                write_json(directory / _FINGERPRINT_FILE, fingerprint)
        yield directory


def finish_session(directory: Path, results: Any, table: Rows, plot: bytes | None = None) -> None:
    """Write the plot and the table, then `RESULTS_FILE`, which marks the session as finished."""
    if plot:
        write_bytes(directory / PLOT_FILE, plot)
    write_table(directory / TABLE_FILE, table)
    write_json(directory / RESULTS_FILE, results)


def _lock_unfinished_session(parent: Path, fingerprint: str, exit_stack: ExitStack) -> Path | None:
    """Lock and return the oldest unfinished, unlocked session with `fingerprint`, if any."""
    for directory in find_sessions(parent, fingerprint):
        if not (directory / RESULTS_FILE).exists():
            try:
                exit_stack.enter_context(lock_directory(directory))
            except DirectoryLockedError:
                continue
            logger.info(f"Resuming {directory}.")
            return directory
    return None


def _parse_session_number(session: Path) -> int:
    return int(session.name.partition("_")[0])
