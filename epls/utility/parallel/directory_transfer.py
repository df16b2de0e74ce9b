"""Lends a directory to a job on another machine, which shares no disk with this one."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from epls.utility.storage.files import write_bytes

type Files = dict[str, bytes]


class PackedDirectory:
    """Unpickles as the directory's `Files`, which are read only when its job is sent."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (read_files(self.directory),)


def read_files(directory: Path) -> Files:
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def replace_files(directory: Path, files: Files) -> None:
    """Make `directory` hold exactly `files`. They are written beside it first."""
    with TemporaryDirectory(dir=directory.parent, prefix=".") as temporary_directory:
        new_directory = Path(temporary_directory, "new")
        _write_files(new_directory, files)
        shutil.move(directory, Path(temporary_directory, "old"))
        new_directory.rename(directory)


def call_in_copy[Result](function: Callable[[Path], Result], files: Files) -> tuple[Result, Files]:
    """Call `function` on a temporary directory of `files`, and also return its final files."""
    with TemporaryDirectory() as temporary_directory:
        _write_files(directory := Path(temporary_directory), files)
        return function(directory), read_files(directory)


def _write_files(directory: Path, files: Files) -> None:
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        write_bytes(directory / name, content)
