"""Passes over the rows of Z = [1, X, y] - shift, compiled by Numba.

An empty `weights` array means unit weights.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from regbench.protocol import Array
from regbench.solvers.kernels import SHIFT_SAMPLE_SIZE

BLOCK_BYTES = 28_000  # fits a core's L1 cache
TILE = 3  # nine accumulators and six operands fit AVX2's sixteen registers
SUM_BLOCK_ROWS = 256  # rows in a partial sum, which limits the growth of rounding error
_VECTORIZE = {"reassoc", "contract"}


@njit(inline="never")
def _compute_shift(X: Array, y: Array, has_intercept: bool) -> Array:
    """Return the same medians as `NumpyKernels.compute_shift`, by insertion sort."""
    term_count, stride = X.shape[1], len(y) // SHIFT_SAMPLE_SIZE | 1
    shift, sample = np.zeros(term_count + 2), np.empty(2 * SHIFT_SAMPLE_SIZE + 2)
    for column in range(term_count + 1 if has_intercept else 0):
        count = 0
        for row in range(stride // 2, len(y), stride):
            value, index = X[row, column] if column < term_count else y[row], count
            while index > 0 and sample[index - 1] > value:
                sample[index] = sample[index - 1]
                index -= 1
            sample[index] = value
            count += 1
        shift[column + 1] = sample[count // 2]
    return shift


@njit(nogil=True, cache=True)
def accumulate_gram(
    X: Array, y: Array, weights: Array, has_intercept: bool, start: int, stop: int, prototype: Array
) -> Any:
    """Return (shift, ZᵀWZ over rows [start, stop)), with blocks of the dtype of `prototype`."""
    shift = _compute_shift(X, y, has_intercept)
    term_count, width = X.shape[1], len(shift)
    padded_width = (width + TILE - 1) // TILE * TILE
    # An odd number of cache lines, so that the columns of a block map to different cache sets.
    block_rows = (max(BLOCK_BYTES // (64 * padded_width), 16) | 1) * (64 // prototype.itemsize)
    block_rows = min(block_rows, stop - start)
    block = np.empty((padded_width, block_rows), prototype.dtype)
    block[width:] = 0
    total = np.zeros((padded_width, padded_width))
    root_weights = block[0]
    for first in range(start, stop, block_rows):
        row_count = min(block_rows, stop - first)
        span = slice(first, first + row_count)
        block_weights = weights[span]
        for row in range(row_count):
            root_weights[row] = np.sqrt(np.float64(block_weights[row])) if len(weights) else 1.0
        for term in range(term_count):
            _fill_weighted_column(X[span, term], shift[term + 1], root_weights, block[term + 1])
        _fill_weighted_column(y[span], shift[-1], root_weights, block[term_count + 1])
        for top in range(0, padded_width, TILE):
            for left in range(0, top + 1, TILE):
                _add_tile(block, row_count, top, left, total)
    gram = np.empty((width, width))
    for top in range(width):
        for left in range(top + 1):
            gram[top, left] = gram[left, top] = total[top, left]
    return shift, gram


@njit(inline="always")
def _fill_weighted_column(values: Array, shift: float, root_weights: Array, column: Array) -> None:
    for row in range(len(values)):
        column[row] = (values[row] - shift) * root_weights[row]


@njit(fastmath=_VECTORIZE)
def _add_tile(block: Array, row_count: int, top: int, left: int, total: Array) -> None:
    """Add nine dot products to `total`, unrolled so that the sums stay in vector registers."""
    a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = block.dtype.type(0)
    top_columns, left_columns = block[top : top + TILE], block[left : left + TILE]
    for row in range(row_count):
        a, b, c = top_columns[0, row], top_columns[1, row], top_columns[2, row]
        x0, x1, x2 = left_columns[0, row], left_columns[1, row], left_columns[2, row]
        a0, a1, a2 = a0 + a * x0, a1 + a * x1, a2 + a * x2
        b0, b1, b2 = b0 + b * x0, b1 + b * x1, b2 + b * x2
        c0, c1, c2 = c0 + c * x0, c1 + c * x1, c2 + c * x2
    sums = (a0, a1, a2, b0, b1, b2, c0, c1, c2)
    for index in range(TILE * TILE):
        total[top + index // TILE, left + index % TILE] += sums[index]


@njit(fastmath=_VECTORIZE)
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
