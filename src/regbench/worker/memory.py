"""Peak resident memory of the worker process."""

from __future__ import annotations

import ctypes
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

_M_MMAP_THRESHOLD = -3  # from glibc's malloc.h
_LARGE_ALLOCATION_BYTES = 2**20


class _MallocInfo(ctypes.Structure):
    """glibc's `struct mallinfo2`."""

    _fields_ = (
        ("unused", ctypes.c_size_t * 8),
        ("free_bytes", ctypes.c_size_t),
        ("releasable_bytes", ctypes.c_size_t),
    )


@contextmanager
def mmap_large_allocations() -> Iterator[None]:
    """Make glibc allocate blocks of 1 MiB or more with mmap, so that `free` unmaps them.

    Freed heap blocks stay resident, so fragmentation can double the measured peak.
    """
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "mallinfo2"):
        yield
        return
    libc.mallinfo2.restype = _MallocInfo
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGE_ALLOCATION_BYTES)
    libc.malloc_trim(0)
    # malloc prefers free heap blocks to mmap, so these allocations occupy them.
    block_count = libc.mallinfo2().free_bytes // _LARGE_ALLOCATION_BYTES
    padding_blocks = [np.empty(_LARGE_ALLOCATION_BYTES, "u1") for _ in range(block_count)]
    try:
        yield
    finally:
        padding_blocks.clear()
        libc.mallopt(_M_MMAP_THRESHOLD, int(os.environ["MALLOC_MMAP_THRESHOLD_"], 0))


def reset_peak_memory() -> int:
    """Reset the peak to the current resident size (Linux only), and return it in bytes."""
    with suppress(OSError, AttributeError):  # only glibc has malloc_trim
        ctypes.CDLL(None).malloc_trim(0)  # reuse of resident free blocks would not be counted
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return get_peak_memory()


def get_peak_memory() -> int:
    """Return the peak resident size in bytes."""
    # On Linux, `ru_maxrss` includes the parent's peak from before the exec.
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return unit_bytes * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
