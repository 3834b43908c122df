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


def list_used_devices() -> list[int]:
    """Return the GPUs on which this process has a context. This does not initialise CUDA."""
    driver, devices = load_driver(), []
    count, flags, is_active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.pointer(count))  # it stays 0 until CUDA is initialised
    for device in range(count.value):
        driver.cuDevicePrimaryCtxGetState(device, ctypes.pointer(flags), ctypes.pointer(is_active))
        devices += [device] * is_active.value
    return devices


def synchronize_devices() -> None:
    """Wait for every stream of the libraries' shared contexts, whichever thread uses them."""
    driver, context = load_driver(), ctypes.c_void_p()
    for device in list_used_devices():
        driver.cuDevicePrimaryCtxRetain(ctypes.pointer(context), device)
        driver.cuCtxPushCurrent_v2(context)
        status = driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent_v2(ctypes.pointer(context))
        driver.cuDevicePrimaryCtxRelease_v2(device)
        if status:
            raise RuntimeError(f"cuCtxSynchronize returned the CUDA error {status}")
