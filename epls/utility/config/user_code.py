"""Imports the user modules that a config names."""

import importlib
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import expand_user_path


def import_user_module(name: str) -> ModuleType:
    """Import a module by name, also searching the working directory, or by its .py file path."""
    file = expand_user_path(name).resolve() if name.endswith(".py") else None
    module_name = file.stem if file else name
    if file and not file.is_file():
        raise InputError(f"There is no file {file}.")
    if not all(part.isidentifier() for part in ([file.stem] if file else name.split("."))):
        raise InputError(f'"{name}" cannot be imported. Use letters, digits and _ in its name.')
    # Workers inherit sys.path, so they can unpickle the module's classes.
    if (directory := str(file.parent if file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(f'Cannot import "{name}": {error}.') from error
    if file and Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise InputError(f"Rename {file}: another module is already called {module_name}.")
    return module


def compute_module_checksums(names: Iterable[str]) -> list[int]:
    """Return the CRC-32 of each named module's source file."""
    files = (import_user_module(name).__file__ for name in names)
    return [zlib.crc32(Path(file).read_bytes()) for file in files if file]
