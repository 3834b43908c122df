"""The operations that dominate a fit's time, in NumPy. Numba and PyTorch override some of them.

Throughout the solver, Z = [1, X, y] - shift has `width` = term_count + 2 columns, and W is the
diagonal matrix of the weights. A `combination` is a vector c of that length; the residual is Z c
for c = [-intercept, -coef, 1].
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Callable

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.cholesky import invert_cholesky
from regbench.solvers.normal import DirectSolution, compute_accurate_dot, solve_with_factor
from regbench.solvers.threads import Result, RowThreadPool, configure_numpy

SHIFT_SAMPLE_SIZE = 15
BLOCK_BYTES = 400_000  # a block and BLAS's packed copy of it fit in a core's L2 cache
# OpenBLAS's gemm is faster than its syrk up to this width and this number of multiplications.
MAX_GEMM_WIDTH = 24
MAX_GEMM_MULTIPLICATIONS = 1_000_000
MAX_SERIAL_TERMS = 64  # up to here, a block's product is too small for BLAS's threads
MIN_FLOAT32_FACTOR_WIDTH = 128  # below this, the factorisation is bound by call overhead
MAX_SINGLE_BLOCK_CELLS = 20_000  # up to here, call overhead outweighs the memory layout
_sum_products = getattr(math, "sumprod", compute_accurate_dot)  # as accurate, from Python 3.12


def stack_shifted_columns(task: Task, shift: Array, dtype: Any) -> Array:
    """Return the whole of Zᵀ, of shape (width, row_count), computed in `dtype`."""
    block = np.empty((len(shift), len(task.y)), dtype)
    block[0], block[1:-1], block[-1] = 1, task.X.T, task.y
    block -= shift[:, None]
    return block


class NumpyKernels:
    """Blocked, multithreaded passes over the rows, and the dense solve that follows them."""

    name = "NumPy"
    array_module: Any = np
    has_fast_float32 = True  # whether a float32 Gram matrix is worth trying first
    min_mixed_precision_terms = 200  # from here, it saves more than float64 refinement costs
    block_bytes = BLOCK_BYTES
    max_extended_rows = 8192  # each doubling costs the extended gradient one bit

    def __init__(self, thread_count: int = 1) -> None:
        self.pool = RowThreadPool(thread_count)

    def to_host(self, values: Any) -> Array:
        """Convert an array of `array_module` to a NumPy array."""
        return values  # type: ignore[no-any-return]

    def to_device(self, values: Array) -> Any:
        """Convert a NumPy array to an array of `array_module`."""
        return values

    def allocate_buffer(self, size: int) -> Any:
        return np.empty(size)

    def limit_blas_threads(self, task: Task) -> AbstractContextManager[Any]:
        return self.pool.limit_blas_threads(task.X, is_narrow=task.X.shape[1] <= MAX_SERIAL_TERMS)

    def map_row_ranges(self, function: Callable[[int, int], Result], task: Task) -> list[Result]:
        return self.pool.map_row_ranges(function, task.X)

    def compute_shift(self, task: Task) -> Array:
        """Return each column's median over evenly spaced rows, or zeros without an intercept.

        It is robust to outliers and to sorted rows. It is one of the column's own values, so a
        constant column becomes exactly zero.
        """
        width = task.X.shape[1] + 2
        if not task.intercept:
            return np.zeros(width)
        stride = len(task.y) // SHIFT_SAMPLE_SIZE | 1
        y = self.to_host(task.y[stride // 2 :: stride])
        sample = np.zeros((len(y), width))
        sample[:, 1:-1], sample[:, -1] = self.to_host(task.X[stride // 2 :: stride]), y
        sample.sort(axis=0)
        shift: Array = sample[len(y) // 2]
        return shift

    def iter_blocks(
        self,
        task: Task,
        shift: Array,
        rows: range,
        dtype: str = "float64",
        column_major: bool = False,
    ) -> Iterator[tuple[slice, Any]]:
        """Yield (row slice, Zᵀ of shape (width, rows.step)), reusing one buffer.

        With `column_major`, each column of Z is contiguous. Otherwise the faster layout is used.
        """
        width = len(shift)
        # NumPy's loops are slow along short rows, so a narrow block is transposed as it is read.
        column_major = column_major or width <= MAX_GEMM_WIDTH or task.X.flags.f_contiguous
        buffer = np.empty(width * min(rows.step, rows.stop - rows.start), dtype)
        for first in rows:
            span = slice(first, min(first + rows.step, rows.stop))
            flat = buffer[: (span.stop - first) * width]
            block = flat.reshape(width, -1).T if column_major else flat.reshape(-1, width)
            self.fill_block(task.X, task.y, shift, span, block)
            yield span, block.T

    def fill_block(self, X: Array, y: Array, shift: Array, span: slice, block: Array) -> None:
        """Write the rows `span` of Z to `block`."""
        if block.dtype == X.dtype:
            shift = shift.astype(X.dtype, copy=False)
        block[:, 0] = 1
        order: Any = "F" if block.flags.f_contiguous else "C"
        np.subtract(X[span], shift[1:-1], block[:, 1:-1], order=order)
        np.subtract(y[span], shift[-1:], block[:, -1])

    def compute_column_extremes(self, task: Task) -> Array:
        """Return the minimum and maximum of each column of [1, X, y], with shape (2, width)."""
        term_count = task.X.shape[1]
        # Reductions are slow along short rows, so several rows are viewed as one.
        group_rows = max(1024 // term_count, 1) if task.X.flags.c_contiguous else 1

        def reduce_rows(start: int, stop: int) -> Array:
            split = stop - (stop - start) % group_rows
            candidates = [task.X[split:stop]]
            if split > start:
                groups = task.X[start:split].reshape(-1, group_rows * term_count)
                candidates += [groups.min(axis=0), groups.max(axis=0)]
            return np.concatenate([rows.reshape(-1, term_count) for rows in candidates])

        candidates = np.concatenate(self.map_row_ranges(reduce_rows, task))
        extremes = np.ones((2, term_count + 2))
        extremes[:, 1:-1] = candidates.min(axis=0), candidates.max(axis=0)
        extremes[:, -1] = task.y.min(), task.y.max()
        return extremes

    def get_gram_block_rows(self, width: int, dtype: str) -> int:
        cell_count = self.block_bytes // (4 if dtype == "float32" else 8)
        if width <= MAX_GEMM_WIDTH:
            return min(cell_count // width, MAX_GEMM_MULTIPLICATIONS // width**2)
        return max(2 * cell_count // width, 512, min(4 * width, 4096))  # amortises the tile's sum

    def multiply_block(self, block: Any) -> Any:
        """Return block @ block.T."""
        width = len(block)
        if width > MAX_GEMM_WIDTH:
            return np.dot(block, block.T)
        product = np.empty((width, width), block.dtype)
        np.dot(block[1:], block.T, product[1:])  # without the first row, NumPy calls gemm
        product[0, 0], product[0, 1:] = np.dot(block[0], block[0]), product[1:, 0]
        return product

    def compute_gram(self, task: Task, dtype: str) -> tuple[Array, Any]:
        """Return (shift, ZᵀWZ). Blocks are multiplied in `dtype` and summed in float64."""
        shift = self.compute_shift(task)
        width, weights = len(shift), task.weights
        if len(task.y) * width <= MAX_SINGLE_BLOCK_CELLS and self.array_module is np:
            with np.errstate(all="ignore"):
                block = stack_shifted_columns(task, shift, "float64")
                return shift, (block if weights is None else block * weights) @ block.T
        block_rows = self.get_gram_block_rows(width, dtype)

        def accumulate_rows(start: int, stop: int) -> Any:
            gram = self.allocate_buffer(width * width).reshape(width, width)
            gram[:] = 0
            for span, block in self.iter_blocks(task, shift, range(start, stop, block_rows), dtype):
                if weights is not None:
                    block *= self.compute_square_roots(weights[span], dtype)
                gram += self.multiply_block(block)
            return gram

        with configure_numpy():
            gram, *partial_grams = self.map_row_ranges(accumulate_rows, task)
            for partial_gram in partial_grams:
                gram += partial_gram
        return shift, gram

    def compute_square_roots(self, values: Any, dtype: str) -> Any:
        return np.sqrt(values, dtype="float64").astype(dtype, copy=False)

    def multiply_gram(self, task: Task, shift: Array, combination: Array) -> Array:
        """Return ZᵀW(Z combination) in float64, without forming the Gram matrix."""
        vector, weights = self.to_device(combination), task.weights
        block_rows = max(self.block_bytes // (8 * len(shift)), 128)

        def accumulate_rows(start: int, stop: int) -> Array:
            total: Any = 0.0
            for span, block in self.iter_blocks(task, shift, range(start, stop, block_rows)):
                combined = vector @ block
                total = total + block @ (combined if weights is None else combined * weights[span])
            return self.to_host(total)

        product: Array = np.sum(self.map_row_ranges(accumulate_rows, task), axis=0)
        return product

    def solve_normal_equations(
        self, gram: Any, shift: Array, penalty: Array, has_intercept: bool, dtype: str
    ) -> DirectSolution:
        """Solve (gram + diag(penalty)) c = 0 with c[-1] = 1. `dtype` is the precision of `gram`."""
        with np.errstate(all="ignore"):
            squares, matrix = gram.diagonal(), gram
            is_zero = None if np.count_nonzero(squares) == len(squares) else squares == 0
            if np.count_nonzero(penalty) or is_zero is not None:
                # A zero column is given a unit pivot, and its row of the factor is then cleared.
                matrix = gram + np.diag(penalty if is_zero is None else penalty + is_zero)
            if len(gram) >= MIN_FLOAT32_FACTOR_WIDTH:
                matrix = matrix.astype(dtype, copy=False)
            factor, columns = np.zeros(gram.shape), slice(0 if has_intercept else 1, -1)
            factor[columns, columns] = invert_cholesky(matrix[columns, columns])
            if is_zero is not None:
                factor[is_zero] = 0
            variances = np.einsum("ij,ij->j", factor, factor)
            return solve_with_factor(gram, squares, factor, variances, shift, penalty)

    def compute_accurate_dot(self, left: Array, right: Array) -> float:
        return _sum_products(left.tolist(), right.tolist())
