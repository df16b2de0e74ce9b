"""The JSON header of a safetensors file. This module does not import torch."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from epls.utility.runtime.errors import CorruptFileError, InputError
from epls.utility.storage.formats import Header, StoredFormat

HEADER_KEY, CHECKSUM_KEY = "epls", "checksum"
RECOVERY_STEP = "Restore it from the experiment's backups directory, or enable its training stage."


def read_header(path: Path, stored_format: StoredFormat) -> Header:
    """Return the migrated header. Raise `CorruptFileError` if the file is truncated."""
    try:
        with safe_open(path, "np") as file:
            header = json.loads((file.metadata() or {}).get(HEADER_KEY, "null"))
    except (SafetensorError, json.JSONDecodeError) as error:
        raise CorruptFileError(path, f"or is not a model: {error}", RECOVERY_STEP) from error
    if not isinstance(header, dict):
        raise InputError(f"{path} was not written by EPLS.")
    return stored_format.migrate_header(header, path)
