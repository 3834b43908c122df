"""The cores and memory that this process may use, within its cgroup limits.

psutil ignores cgroups, and joblib and Dask read only the root of the hierarchy.
"""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_PROC_DIRECTORY = Path("/proc/self")
# The limit's file, the usage's file and the prefix of the keys in memory.stat, for v2 and v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def count_usable_cores() -> int:
    """Return the number of usable physical cores. Hyper-threads only slow BLAS down."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [allowed or 1, psutil.cpu_count(logical=False) or allowed or 1]
    for directory in _iter_cgroup_directories("cpu"):
        names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")  # v2, then v1's pair
        match [token for name in names for token in _read_file(directory / name).split()]:
            case [quota, period] if quota.isdigit():  # no limit is "max" in v2, and -1 in v1
                limits.append(int(quota) // int(period))
    return max(1, min(limits))


def get_free_memory() -> int:
    """Return the bytes that can be allocated: the least headroom of the machine and any cgroup."""
    free_bytes = psutil.virtual_memory().available
    for directory in _iter_cgroup_directories("memory"):
        for limit_name, usage_name, prefix in _MEMORY_FILES:
            if not (limit := _read_file(directory / limit_name).strip()).isdigit():
                continue
            counters = dict(map(str.split, _read_file(directory / "memory.stat").splitlines()))
            # The usage includes the page cache, which the kernel reclaims before it kills.
            cache_keys = (f"{prefix}active_file", f"{prefix}inactive_file")
            cache_bytes = sum(int(counters.get(key, 0)) for key in cache_keys)
            used_bytes = max(int(_read_file(directory / usage_name) or 0) - cache_bytes, 0)
            free_bytes = min(free_bytes, int(limit) - used_bytes)
    return max(free_bytes, 0)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its visible ancestors, for v2 and for v1's `controller`."""
    cgroup_paths = {}
    for line in _read_file(_PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            cgroup_paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _read_file(_PROC_DIRECTORY / "mountinfo").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        filesystem, *_, options = filesystem_fields.split()
        if filesystem not in cgroup_paths:
            continue
        if filesystem == "cgroup" and controller not in options.split(","):
            continue
        mount_root, mount_point = mount_fields.split()[3:5]
        cgroup_path = cgroup_paths[filesystem]
        is_visible = cgroup_path.is_relative_to(mount_root)
        relative_path = cgroup_path.relative_to(mount_root) if is_visible else PurePosixPath()
        yield from (Path(mount_point, part) for part in (relative_path, *relative_path.parents))


def _read_file(path: Path) -> str:
    """Return the text of a kernel file, or "" where the system does not provide it."""
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
