"""Passes over the rows of Z = [1, X, y] - shift, compiled by Numba.

An empty `weights` array means unit weights.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from regbench.protocol import Array

SUM_BLOCK_ROWS = 256  # rows in a partial sum, which limits the growth of rounding error


@njit(fastmath={"reassoc", "contract"})
def compute_dot_product(left: Array, right: Array) -> float:
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@njit(nogil=True, cache=True)
def fill_rows(X: Array, y: Array, shift: Array, block: Array) -> None:
    """Write Z to `block`. Both `X` and `block` are row-major."""
    x_shift = shift[1:-1]
    for row in range(len(y)):
        source, destination = X[row], block[row, 1:-1]
        for term in range(len(source)):
            destination[term] = source[term] - x_shift[term]
        block[row, 0], block[row, -1] = 1, y[row] - shift[-1]


@njit(nogil=True, cache=True)
def fill_columns(columns: Array, y: Array, shift: Array, start: int, block: Array) -> None:
    """Write Zᵀ from row `start` to `block`. Both `columns`, which is Xᵀ, and it are row-major."""
    block[0] = 1
    for term in range(len(columns)):
        source, destination = columns[term, start : start + len(y)], block[term + 1]
        x_shift = shift[term + 1]
        for row in range(len(source)):
            destination[row] = source[row] - x_shift
    for row in range(len(y)):
        block[-1, row] = y[row] - shift[-1]


@njit(nogil=True, cache=True, fastmath={"contract"})
def multiply_by_rows(
    X: Array, y: Array, weights: Array, shift: Array, combination: Array, start: int, stop: int
) -> Array:
    """Return ZᵀW(Z combination) over rows [start, stop), reading a row-major `X` once."""
    total, partial = np.zeros(len(shift)), np.zeros(len(shift))
    shifted = np.ones(len(shift))
    shifted_x, x_shift = shifted[1:-1], shift[1:-1]
    for row in range(start, stop):
        source = X[row]
        for term in range(len(source)):
            shifted_x[term] = source[term] - x_shift[term]
        shifted[-1] = y[row] - shift[-1]
        weight = weights[row] if len(weights) else 1.0
        combined = compute_dot_product(shifted, combination) * weight
        for column in range(len(shifted)):
            partial[column] += combined * shifted[column]
        if row % SUM_BLOCK_ROWS == 0 or row == stop - 1:
            for column in range(len(shifted)):
                total[column] += partial[column]
                partial[column] = 0.0
    return total


@njit(nogil=True, cache=True, fastmath={"contract"})
def multiply_by_columns(
    X: Array, y: Array, weights: Array, shift: Array, combination: Array, start: int, stop: int
) -> Array:
    """Return the same product as `multiply_by_rows`, for a column-major `X`."""
    total, block = np.zeros(len(shift)), np.empty((len(shift), SUM_BLOCK_ROWS))
    for first in range(start, stop, SUM_BLOCK_ROWS):
        row_count = min(SUM_BLOCK_ROWS, stop - first)
        fill_columns(X.T, y[first : first + row_count], shift, first, block)
        combined = np.zeros(row_count)
        for column in range(len(shift)):
            values, coefficient = block[column], combination[column]
            for row in range(row_count):
                combined[row] += coefficient * values[row]
        for row in range(row_count if len(weights) else 0):
            combined[row] *= weights[first + row]
        for column in range(len(shift)):
            total[column] += compute_dot_product(combined, block[column])
    return total
