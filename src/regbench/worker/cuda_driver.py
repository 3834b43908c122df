"""Calls to the CUDA driver, which cover any library that a user's function computes with."""

from __future__ import annotations

import ctypes
from functools import cache

from regbench.protocol import Unsupported


@cache
def load_driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise Unsupported("there is no NVIDIA driver: libcuda.so.1 did not load") from None


def has_context() -> bool:
    """Return whether this process has used the first visible GPU. This does not initialise CUDA."""
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    load_driver().cuDevicePrimaryCtxGetState(0, ctypes.pointer(flags), ctypes.pointer(is_active))
    return bool(is_active.value)


def synchronize_context() -> None:
    """Wait for every stream of this thread's context. Without one, the call returns at once."""
    load_driver().cuCtxSynchronize()
