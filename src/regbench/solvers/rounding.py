"""The rounding error of the inputs, within which a column counts as dependent on others."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.normal import EPS

ARITHMETIC_ROUNDING = 2 * EPS  # of the few float64 operations that produced a column
DECIMAL_ROUNDING = 5e-15 + ARITHMETIC_ROUNDING  # R and spreadsheets then save 15 digits
# In standard deviations. A larger offset adds no more to a column's error. At 16, the rounding of a
# total is fitted with coefficients near 1e6; at 1,024, columns that still carry signal are dropped.
MAX_FLOAT32_OFFSET = 128


def get_input_rounding(task: Task) -> float:
    """Return an upper bound on the relative error of X.

    Ridge has a unique solution in any precision, so it discards only what float64 cannot resolve.
    """
    if task.model.alpha:
        return ARITHMETIC_ROUNDING
    return 2.0**-24 if task.X.itemsize == 4 else DECIMAL_ROUNDING


def estimate_column_errors(
    task: Task, rms: Array, std: Array, to_host: Callable[[Any], Array] = np.asarray
) -> Array:
    """Return the absolute error of each column of X, given its root mean square and deviation.

    In float32, a column that is mostly offset can still carry the signal in its last few bits.
    Large integers, such as timestamps in microseconds, show whether they were saved in full.
    """
    rounding = get_input_rounding(task)
    if rounding > DECIMAL_ROUNDING:
        return rounding * np.minimum(rms, MAX_FLOAT32_OFFSET * std)  # type: ignore[no-any-return]
    errors = rounding * rms
    if rounding == DECIMAL_ROUNDING:
        for index in np.flatnonzero(rms >= 1e14).tolist():
            if _has_unrounded_integers(to_host(task.X[:, index])):
                errors[index] = max(0.5, ARITHMETIC_ROUNDING * rms[index])
    return errors


def _has_unrounded_integers(values: Array) -> bool:
    """Return whether `values` are integers that have at most 15 digits, or that use a 16th."""
    if np.modf(values)[0].any():
        return False
    if np.abs(values).max() < 1e15:
        return True
    sample = values[:: len(values) // 100 + 1]
    return bool((np.char.mod("%.14e", sample).astype(float) != sample).any())
