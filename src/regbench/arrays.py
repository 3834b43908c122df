"""Convert any library's arrays and tensors to NumPy. Runs on Python 3.9 with only NumPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from regbench.protocol import Array


def convert_to_array(values: Any) -> Array:
    """Return `values` as a NumPy array, with the floating-point dtype that they have."""
    if hasattr(values, "detach"):  # a PyTorch tensor, perhaps with a gradient or on a device
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    if hasattr(values, "numpy"):
        values = values.numpy()
    elif isinstance(values, (list, tuple)) and any(hasattr(item, "numpy") for item in values):
        values = [convert_to_array(item) for item in values]
    array = np.asarray(values)
    if values is None or array.dtype.kind in "cSU":
        raise TypeError(f"it returned {values!r:.40}; expected real numbers")
    return array if array.dtype.kind == "f" else array.astype(float)


def convert_to_vector(values: Any) -> Array:
    """Return a flat float64 copy of `values`."""
    return convert_to_array(values).astype(float).ravel()


def get_precision(values: Any) -> str:
    """Return "float64", or "float32" for any narrower dtype."""
    return "float32" if convert_to_array(values).dtype.itemsize < 8 else "float64"


def convert_to_plain(value: Any) -> bool | int | float | str | None:
    """Replace any other value by its type's name, because it may hold data or fail to unpickle."""
    value = value.item() if isinstance(value, np.generic) else value
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else type(value).__name__
