"""Locates the Linux control groups whose limits apply to this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIP_FILE, _MOUNTS_FILE = Path("/proc/self/cgroup"), Path("/proc/self/mountinfo")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def list_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the possible directories of this process's cgroup and its ancestors, in v1 and v2."""
    for line in _read_lines(_MEMBERSHIP_FILE):
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        mount_point = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT  # v1, or else v2
        cgroup, mounted_cgroup = PurePosixPath(cgroup_name), _find_mounted_cgroup(mount_point)
        cgroup = cgroup.relative_to(
            mounted_cgroup if cgroup.is_relative_to(mounted_cgroup) else "/"
        )
        yield from (mount_point / ancestor for ancestor in (cgroup, *cgroup.parents))


def _find_mounted_cgroup(mount_point: Path) -> str:
    """Return the cgroup at `mount_point`. Inside a container, it is the container's own."""
    cgroups = {fields[4]: fields[3] for fields in map(str.split, _read_lines(_MOUNTS_FILE))}
    return cgroups.get(str(mount_point.resolve()), "/")


def _read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []
