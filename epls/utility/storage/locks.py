"""An exclusive lock on a directory, so that two runs never write to the same one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import remove_partial_files


class DirectoryLockedError(InputError):
    """Another run holds the directory's lock."""


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. The operating system releases the lock of a killed process.

    The lock is reentrant within a thread, because two settings may name the same directory.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory.resolve() / ".lock", is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise DirectoryLockedError(
            f"Another run is writing to {directory}. "
            "Wait for it to finish, or choose another experiment_name."
        ) from None
    try:
        remove_partial_files(directory)
        yield
    finally:
        lock.release()
