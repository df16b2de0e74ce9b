"""Numba compilation, with an optional disk cache that is invalidated when dependencies change.

Numba keys its cache on the function's source file only, although it inlines constants and functions
from other files. The locators here key it on every EPLS module that the file imports.
"""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

from epls.utility.runtime.versions import get_versions

_NUMBA_CONFIG: Any = numba.config  # its attributes are created at run time
_IMPORT_ROOT = Path(__file__).parents[3]
_IMPORT_PATTERN = re.compile(rb"^\s*(?:from|import) (epls\b[\w.]*)", re.MULTILINE)


def compile_kernel(**options: Any) -> Callable[[Any], Any]:
    """Return a decorator like `numba.njit(**options)`, cached wherever a directory is writable."""

    def decorator(function: Any) -> Any:
        user_locators = _NUMBA_CONFIG.CACHE_LOCATOR_CLASSES
        _NUMBA_CONFIG.CACHE_LOCATOR_CLASSES = _LOCATOR_NAMES
        try:
            with suppress(RuntimeError):  # raised if no locator has a writable directory
                return numba.njit(cache=True, **options)(function)
            return numba.njit(**options)(function)
        finally:
            _NUMBA_CONFIG.CACHE_LOCATOR_CLASSES = user_locators

    return decorator


@cache
def _hash_dependencies(source_path: Path) -> str:
    """Hash a file, its transitive EPLS imports, and the library versions behind its constants."""
    sources: dict[Path, bytes] = {}
    pending = [source_path]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = path.read_bytes()
            for module_name in _IMPORT_PATTERN.findall(sources[path]):
                target = _IMPORT_ROOT.joinpath(*module_name.decode().split("."))
                pending += target.rglob("*.py") if target.is_dir() else [target.with_suffix(".py")]
    contents = [repr(get_versions()).encode(), *(sources[path] for path in sorted(sources))]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


class _DependencyStamp:
    """Cache locator mixin that uses `_hash_dependencies` as the source stamp."""

    def __init__(self, function: Any, source_path: str) -> None:
        super().__init__(function, source_path)  # type: ignore[call-arg]
        # Hash at import time, so that loaded code is never cached under a later edit's hash.
        self._stamp = _hash_dependencies(Path(source_path))

    def get_source_stamp(self) -> str:
        return self._stamp


class ConfiguredLocator(_DependencyStamp, caching.UserProvidedCacheLocator):
    """Caches under NUMBA_CACHE_DIR."""


class PackageLocator(_DependencyStamp, caching.InTreeCacheLocator):
    """Caches in the `__pycache__` beside the source."""


class HomeLocator(_DependencyStamp, caching.UserWideCacheLocator):
    """Caches in the user's cache directory."""


_LOCATOR_NAMES = ",".join(
    f"{__name__}.{locator.__name__}" for locator in (ConfiguredLocator, PackageLocator, HomeLocator)
)
