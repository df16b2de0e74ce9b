"""Checks memory estimates against the memory that this process may use."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from epls.utility.runtime.cgroups import list_cgroup_directories
from epls.utility.runtime.errors import InputError

BYTES_PER_TRAINED_WEIGHT = 16  # float32 weight, gradient, momentum and checkpoint copy

_TORCH_ADDRESS_BYTES = 400e6  # a lower bound on the address space of torch's libraries


class MemoryLimit(NamedTuple):
    byte_count: float
    description: str
    """The subject and the verb of a clause that ends in the byte count."""
    is_per_process: bool = False
    """Whether each worker process has this amount to itself."""


def check_memory(bytes_by_keys: Mapping[str, float], process_count: int = 1) -> None:
    """Raise `InputError` if an estimate, for each of `process_count` processes, exceeds a limit.

    Each key of `bytes_by_keys` lists the config keys that determine its estimate, in bytes.
    Estimates are lower bounds.
    """
    limits = sorted(list_memory_limits())
    for keys, process_bytes in bytes_by_keys.items():
        for limit in limits:
            required_bytes = process_bytes * (1 if limit.is_per_process else process_count)
            if required_bytes > limit.byte_count:
                workers_text = f" in {process_count:,} workers" * (required_bytes > process_bytes)
                raise InputError(
                    f"This needs about {format_bytes(required_bytes)} of memory{workers_text}, and "
                    f"{limit.description} {format_bytes(limit.byte_count)}. Lower {keys}."
                )


def list_memory_limits() -> Iterator[MemoryLimit]:
    """Yield the physical memory, the cgroups' limits, and what remains of each resource limit."""
    yield MemoryLimit(psutil.virtual_memory().total, "the machine has")
    for directory in list_cgroup_directories("memory"):
        for path in (directory / "memory.max", directory / "memory.limit_in_bytes"):  # v2, v1
            with suppress(OSError, ValueError):  # an unlimited cgroup holds "max"
                yield MemoryLimit(int(path.read_bytes()), "this container or cgroup allows")
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        torch_bytes = 0 if "torch" in sys.modules else _TORCH_ADDRESS_BYTES
        for resource, option, used_bytes in (
            (psutil.RLIMIT_AS, "-v", usage.vms + torch_bytes),
            (psutil.RLIMIT_DATA, "-d", usage.data),
        ):
            if (soft_limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                remaining_bytes = max(soft_limit - used_bytes, 0)
                yield MemoryLimit(remaining_bytes, f"ulimit {option} leaves", is_per_process=True)


def format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e8 else f"{byte_count / 1e6:,.1f} MB"
