"""Safetensors files with a JSON header. Unlike pickle, loading them executes no code."""

import hashlib
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save

from epls.utility.runtime.errors import CorruptFileError
from epls.utility.storage.files import write_bytes
from epls.utility.storage.formats import StoredFormat
from epls.utility.storage.tensor_headers import CHECKSUM_KEY, HEADER_KEY, RECOVERY_STEP, read_header

CHECKPOINT_FORMAT = StoredFormat()
Tensors = Mapping[str, torch.Tensor]


def _serialize_tensors(tensors: Tensors, metadata: dict[str, str] | None = None) -> bytes:
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)


def _compute_checksum(tensors: Tensors) -> int:
    """Return the CRC-32 of the tensors' bytes, in the order of their names."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy(force=True).tobytes(), checksum)
    return checksum


def compute_identity(network: torch.nn.Module) -> str:
    """Return a 16-digit hexadecimal hash of the names and values in the `state_dict`."""
    return hashlib.sha256(_serialize_tensors(network.state_dict())).hexdigest()[:16]


def save_tensors(
    path: Path,
    tensors: Tensors,
    description: Mapping[str, Any],
    stored_format: StoredFormat = CHECKPOINT_FORMAT,
) -> None:
    """Write `tensors` atomically, with `description` as the versioned JSON header."""
    header = json.dumps(
        stored_format.add_version(description) | {CHECKSUM_KEY: _compute_checksum(tensors)}
    )
    write_bytes(path, _serialize_tensors(tensors, {HEADER_KEY: header}))


def load_tensors(
    path: Path, stored_format: StoredFormat = CHECKPOINT_FORMAT
) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """Return the tensors and the migrated header. Raise `InputError` if the file is invalid."""
    header = read_header(path, stored_format)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}  # unmaps the file
    if header.pop(CHECKSUM_KEY, None) not in (None, _compute_checksum(tensors)):
        raise CorruptFileError(path, "its checksum differs", RECOVERY_STEP)
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise CorruptFileError(path, "it contains NaN or infinite values", RECOVERY_STEP)
    return tensors, header


def add_prefix(prefix: str, tensors: Tensors) -> dict[str, torch.Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(prefix: str, tensors: Tensors) -> dict[str, torch.Tensor]:
    """Return only the tensors whose names start with `prefix` and a dot, with that removed."""
    dotted_prefix = f"{prefix}."
    return {
        name[len(dotted_prefix) :]: tensor
        for name, tensor in tensors.items()
        if name.startswith(dotted_prefix)
    }
