"""The Gram matrix of Z = [1, X, y] - shift, compiled by Numba.

Blocks of rows are copied to a row-major buffer, whatever the memory order of X. The lower triangle
is accumulated from it in register tiles, while the next block is prefetched.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from regbench.protocol import Array
from regbench.solvers.kernels import SHIFT_SAMPLE_SIZE
from regbench.solvers.numba_vectors import (
    ROW_GROUP_SIZE,
    TILE_HEIGHT,
    VECTOR_BYTES,
    add_tile,
    prefetch_line,
    store_shifted_vector,
)

BLOCK_ROWS = 64  # amortises the addition of a tile to the sums
PARTIAL_SUM_ROWS = 16 * BLOCK_ROWS  # limits the growth of rounding error
CACHE_LINE_BYTES = 64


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
    """Return (shift, ZᵀWZ over rows [start, stop)), with blocks of the dtype of `prototype`.

    An empty `weights` array means unit weights.
    """
    shift = _compute_shift(X, y, has_intercept)
    width, lane_count = len(shift), VECTOR_BYTES // prototype.itemsize
    stride = (width + lane_count - 1) // lane_count * lane_count
    buffer = np.zeros((BLOCK_ROWS + stride + 1) * stride, prototype.dtype)
    buffer = buffer[-np.intp(buffer.ctypes.data) % VECTOR_BYTES // prototype.itemsize :]
    block, sums = buffer, buffer[BLOCK_ROWS * stride :]
    gram, root_weights = np.zeros((width, width)), np.ones(BLOCK_ROWS)
    for first in range(start, stop, BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, stop - first)
        for row in range(row_count if len(weights) else 0):
            root_weights[row] = np.sqrt(np.float64(weights[first + row]))
        _fill_block(X, y, root_weights, shift, first, row_count, block, stride)
        padded_count = row_count + -row_count % ROW_GROUP_SIZE
        for index in range(row_count * stride, padded_count * stride):
            block[index] = 0
        _add_block_product(block, sums, stride, padded_count, X, first + BLOCK_ROWS)
        if first + row_count == stop or (first + row_count - start) % PARTIAL_SUM_ROWS == 0:
            for top in range(width):
                gram_row, sums_row = gram[top], sums[top * stride :]
                for left in range(top + 1):
                    gram_row[left] += sums_row[left]
                    sums_row[left] = 0
    for top in range(width):
        for left in range(top):
            gram[left, top] = gram[top, left]
    return shift, gram


@njit(nogil=True)
def _fill_block(
    X: Array,
    y: Array,
    root_weights: Array,
    shift: Array,
    first: int,
    row_count: int,
    block: Array,
    stride: int,
) -> None:
    """Write `row_count` rows of √W Z to `block`. An unsigned index needs no test for wraparound."""
    term_count, unsigned, widen = X.shape[1], np.uintp, np.float64
    if term_count < 3:  # one vector holds the row; with one term, it ends in a second copy of y
        shifts = 0.0, shift[1], shift[2], shift[-1]
        for row in range(row_count):
            i = unsigned(first + row)
            third = widen(X[i, 1]) if term_count == 2 else widen(y[i])
            values = 1.0, widen(X[i, 0]), third, widen(y[i])
            store_shifted_vector(values, shifts, root_weights[row], block, row * stride)
        return
    for term in range(3, term_count - 3, 4):
        a, b, c, d = unsigned(term), unsigned(term + 1), unsigned(term + 2), unsigned(term + 3)
        shifts = shift[term + 1], shift[term + 2], shift[term + 3], shift[term + 4]
        for row in range(row_count):
            i = unsigned(first + row)
            values = widen(X[i, a]), widen(X[i, b]), widen(X[i, c]), widen(X[i, d])
            store_shifted_vector(values, shifts, root_weights[row], block, row * stride + term + 1)
    # The first and the last four columns of Z, which can overlap the others.
    a, b, c = unsigned(term_count - 3), unsigned(term_count - 2), unsigned(term_count - 1)
    shifts = 0.0, shift[1], shift[2], shift[3]
    last_shifts = shift[-4], shift[-3], shift[-2], shift[-1]
    for row in range(row_count):
        i, scale, index = unsigned(first + row), root_weights[row], row * stride
        values = 1.0, widen(X[i, 0]), widen(X[i, 1]), widen(X[i, 2])
        store_shifted_vector(values, shifts, scale, block, index)
        values = widen(X[i, a]), widen(X[i, b]), widen(X[i, c]), widen(y[i])
        store_shifted_vector(values, last_shifts, scale, block, index + term_count - 2)


@njit(nogil=True)
def _add_block_product(
    block: Array, sums: Array, stride: int, row_count: int, X: Array, next_row: int
) -> None:
    """Add the lower triangle of blockᵀ block to `sums`, and prefetch X's block from `next_row`.

    That block is one run of cache lines for each term: a column's part, or in C order the next
    addresses. The requests are spread over the tiles, so that they overlap the arithmetic.
    """
    width, lane_count = X.shape[1] + 2, VECTOR_BYTES // block.itemsize
    # log2(BLOCK_ROWS × itemsize / CACHE_LINE_BYTES). Dividing in the loop would cost 10%.
    run_bits = 3 if X.itemsize == 8 else 2
    run_stride = max(X.strides[1], BLOCK_ROWS * X.itemsize)
    address = np.intp(X.ctypes.data) + next_row * X.strides[0]
    line, line_count = 0, X.shape[1] << run_bits
    lines_per_vector = 2 * TILE_HEIGHT * lane_count * line_count // width**2 + 1
    for top in range(0, width, TILE_HEIGHT):
        left, remaining_count = 0, top // lane_count + 1
        while remaining_count:
            # Four vectors are split evenly, because a tile of one is bound by its loads.
            vector_count = 2 if remaining_count == 4 else min(remaining_count, 3)
            for _ in range(min(lines_per_vector * vector_count, line_count - line)):
                run, run_line = line >> run_bits, line & (1 << run_bits) - 1
                prefetch_line(address + run * run_stride + run_line * CACHE_LINE_BYTES)
                line += 1
            if width - top > 2:
                _add_tile(block, sums, stride, row_count, top, left, TILE_HEIGHT, vector_count)
            else:  # the rest of a full tile would be padding
                _add_tile(block, sums, stride, row_count, top, left, 2, vector_count)
            left += vector_count * lane_count
            remaining_count -= vector_count


@njit(inline="always")
def _add_tile(
    block: Array,
    sums: Array,
    stride: int,
    row_count: int,
    top: int,
    left: int,
    height: int,
    vector_count: int,
) -> None:
    """Call `add_tile`, which needs `vector_count` as a literal."""
    if vector_count == 3:
        add_tile(block, sums, stride, row_count, top, left, height, 3)
    elif vector_count == 2:
        add_tile(block, sums, stride, row_count, top, left, height, 2)
    else:
        add_tile(block, sums, stride, row_count, top, left, height, 1)
