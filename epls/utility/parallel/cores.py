"""Counts the CPU cores that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress

from epls.utility.runtime.cgroups import list_cgroup_directories


def count_usable_cores() -> int:
    """Return the size of the CPU affinity mask, limited by every cgroup's quota, rounded up."""
    return min([os.process_cpu_count() or 1, *map(math.ceil, _list_cpu_quotas())])


def get_thread_limit() -> int | None:
    """Return the thread count that a CPU quota allows, unless OMP_NUM_THREADS sets the count.

    Libraries read the affinity mask themselves, so the result is None if no quota is lower.
    """
    core_count = count_usable_cores()
    is_limited = core_count < (os.process_cpu_count() or 1)
    return core_count if is_limited and "OMP_NUM_THREADS" not in os.environ else None


def _list_cpu_quotas() -> Iterator[float]:
    """Yield each quota, in cores. joblib's `cpu_count` ignores the quotas of nested cgroups."""
    for directory in list_cgroup_directories("cpu"):
        for file_names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with suppress(OSError, ValueError):  # without a quota, v2 holds "max" and v1 holds -1
                text = " ".join((directory / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    yield quota / period
