"""Options and tolerances that several adapters share."""

from __future__ import annotations

import numpy as np

from regbench.protocol import Array, Task


def parse_boolean_option(name: str, value: object) -> bool:
    if str(value).lower() not in ("true", "false", "1", "0"):
        raise ValueError(f"{name} is {value!r}; expected True or False")
    return str(value).lower() in ("true", "1")


def round_tolerance(tolerance: float) -> float:
    """Round to one significant digit, for a legible printed call."""
    return float(f"{tolerance:.0e}")


def get_relative_tolerance(task: Task) -> float:
    """Return rtol / 10⁴, or 16 eps if that is larger.

    A stopping rule tests the last step, which slow convergence makes much smaller than the error.
    """
    return round_tolerance(max(1e-4 * task.rtol, 16 * float(np.finfo(task.X.dtype).eps)))


def compute_column_rms(values: Array) -> Array:
    """Return each column's root mean square, without copying `values`."""
    rms: Array = np.sqrt(np.einsum("ij,ij->j", values, values, dtype=float) / len(values))
    return rms


def compute_gradient_tolerance(task: Task) -> float:
    """Return an absolute tolerance for the gradient of the mean loss, Xᵀ (μ - y) / n.

    It is proportional to the target's scale, and rises with the gradient's rounding error, which is
    proportional to the largest column, up to rtol / 10.
    """
    eps = float(np.finfo(task.X.dtype).eps)
    rounding_error = 16 * eps * float(compute_column_rms(task.X).max())
    tolerance = max(get_relative_tolerance(task), min(rounding_error, 0.1 * task.rtol))
    y_scale = float(np.average(np.abs(task.y), weights=task.weights))
    return round_tolerance(tolerance * (y_scale or 1.0))
