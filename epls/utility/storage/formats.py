"""Versioned file formats, and the migration of old headers to the current version."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from epls.utility.runtime.errors import InputError

VERSION_KEY = "format_version"
Header = dict[str, Any]


@dataclass(frozen=True)
class StoredFormat:
    """A file format whose current version is defined by its list of header migrations."""

    migrations: Sequence[Callable[[Header], Header]] = ()
    """`migrations[i]` upgrades a header from version i + 1 to i + 2. Append one per new version."""

    @property
    def version(self) -> int:
        return len(self.migrations) + 1

    def add_version(self, header: Mapping[str, Any]) -> Header:
        return {VERSION_KEY: self.version, **header}

    def migrate_header(self, stored_header: Mapping[str, Any], source: object) -> Header:
        """Return the header in the current format, without its version. Errors name `source`."""
        header = dict(stored_header)
        version = header.pop(VERSION_KEY, None)
        if type(version) is not int or version < 1:
            raise InputError(
                f"{source}: {VERSION_KEY} must be a positive integer, not {version!r}."
            )
        if version > self.version:
            raise InputError(
                f"{source} has {VERSION_KEY} {version}, which needs a newer EPLS. "
                f"This release reads up to {self.version}."
            )
        for migrate in self.migrations[version - 1 :]:
            header = migrate(header)
        return header


def rename_keys(values: Mapping[str, Any], new_names: Mapping[str, str]) -> dict[str, Any]:
    """Return a copy in the same order, with each key in `new_names` replaced by its value."""
    return {new_names.get(key, key): value for key, value in values.items()}


def invert_names(names: Mapping[str, str]) -> dict[str, str]:
    return {new_name: name for name, new_name in names.items()}
