"""A growing array in a temporary file, which the operating system pages in as it is read."""

import io
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np


class RowFile:
    """`rows` is a writable memory map of the 1-D structured arrays that were appended."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.rows: np.ndarray = np.zeros(0)

    def append_arrays(self, arrays: Iterable[np.ndarray]) -> list[int]:
        """Append at least one array, all of one dtype, and return their lengths."""
        lengths = []
        self._file.seek(0, io.SEEK_END)
        for array in arrays:
            self._file.write(array.tobytes())
            lengths.append(len(array))
        self._file.flush()
        self.rows = np.memmap(self._file, array.dtype, "r+").view(np.ndarray)
        return lengths
