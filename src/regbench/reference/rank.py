"""The rank rule's tolerances, and the test for predictions that dependent columns leave open."""

import numpy as np

from regbench.protocol import Array

# Relative errors of an input: from a few float64 operations, and from being written with 15
# significant digits after those, as R and spreadsheets do.
BINARY_ROUNDING = 2 * float(np.finfo(float).eps)
DECIMAL_ROUNDING = 5e-15 + BINARY_ROUNDING


def estimate_input_errors(X: Array, norms: Array) -> Array:
    """Bound the root mean square rounding error of each column, given its root mean square."""
    errors: Array = DECIMAL_ROUNDING * norms
    for index in np.flatnonzero(norms >= 1e14):
        # Large integers, such as timestamps in microseconds, show whether they were rounded.
        column = X[:, index]
        sample = column[:: len(column) // 100 + 1].tolist()
        if (column == column.round()).all() and (
            np.abs(column).max() < 1e15 or any(float(f"{value:.15g}") != value for value in sample)
        ):
            errors[index] = max(0.5, BINARY_ROUNDING * norms[index])
    return errors


def is_estimable(X: Array, mean: Array, norms: Array, null_space: Array) -> bool:
    """Return whether every row of `X - mean` is orthogonal to `null_space`, up to rounding.

    If not, fits that are equally good on the training rows predict differently for `X`.
    """
    if not null_space.size:
        return True
    magnitudes = np.abs(null_space)
    for start in range(0, len(X), 1024):
        block = X[start : start + 1024]
        tolerance = 20 * DECIMAL_ROUNDING * (np.abs(block) + norms) @ magnitudes
        if (np.abs((block - mean) @ null_space) > tolerance).any():
            return False
    return True
