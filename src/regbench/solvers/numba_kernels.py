"""The solver's kernels on Numba: compiled passes over the rows, and a compiled direct solve."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numba import njit
from numba.extending import overload, register_jitable

from regbench.protocol import Array, Task
from regbench.solvers import normal
from regbench.solvers import numba_passes as passes
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import DirectSolution, compute_accurate_dot, solve_with_factor
from regbench.solvers.numba_gram import accumulate_gram

MAX_GRAM_WIDTH = 256  # past these widths, BLAS is faster
MAX_SOLVE_WIDTH = 160
_EMPTY_BY_DTYPE = {dtype: np.empty(0, dtype) for dtype in ("float64", "float32")}


class NumbaKernels(NumpyKernels):
    name = "Numba"
    min_mixed_precision_terms = 130

    def limit_blas_threads(self, task: Task) -> AbstractContextManager[Any]:
        return self.pool.limit_blas_threads(task.X, is_narrow=False)  # such a pass is compiled

    def fill_block(self, X: Array, y: Array, shift: Array, span: slice, block: Array) -> None:
        if block.flags.c_contiguous and X.flags.c_contiguous:
            passes.fill_rows(X[span], y[span], shift, block)
        elif block.flags.f_contiguous and X.flags.f_contiguous:
            passes.fill_columns(X.T, y[span], shift, span.start, block.T)
        else:
            super().fill_block(X, y, shift, span, block)

    def multiply_gram(self, task: Task, shift: Array, combination: Array) -> Array:
        X, y = task.X, task.y
        weights = _EMPTY_BY_DTYPE["float64"] if task.weights is None else task.weights
        multiply = passes.multiply_by_columns if X.flags.f_contiguous else passes.multiply_by_rows

        def accumulate_rows(start: int, stop: int) -> Any:
            return multiply(X, y, weights, shift, combination, start, stop)

        return np.sum(self.map_row_ranges(accumulate_rows, task), axis=0)

    def compute_gram(self, task: Task, dtype: str) -> tuple[Array, Any]:
        X, y = task.X, task.y
        if X.shape[1] + 2 > MAX_GRAM_WIDTH:
            return super().compute_gram(task, dtype)
        prototype = _EMPTY_BY_DTYPE[dtype]
        weights = _EMPTY_BY_DTYPE["float64"] if task.weights is None else task.weights
        if self.pool.count_ranges(X) == 1:
            return accumulate_gram(X, y, weights, task.intercept, 0, len(y), prototype)  # type: ignore[no-any-return]

        def accumulate_rows(start: int, stop: int) -> Any:
            return accumulate_gram(X, y, weights, task.intercept, start, stop, prototype)

        (shift, gram), *partial_results = self.pool.map_row_ranges(accumulate_rows, X)
        for _, partial_gram in partial_results:
            with np.errstate(all="ignore"):
                gram += partial_gram
        return shift, gram

    def solve_normal_equations(
        self, gram: Any, shift: Array, penalty: Array, has_intercept: bool, dtype: str
    ) -> DirectSolution:
        if len(gram) > MAX_SOLVE_WIDTH:
            return super().solve_normal_equations(gram, shift, penalty, has_intercept, dtype)
        return DirectSolution(*_solve_normal_equations(gram, shift, penalty, has_intercept))

    def compute_accurate_dot(self, left: Array, right: Array) -> float:
        return _compute_accurate_dot(left, right)


@overload(normal.compute_dot)
def _overload_compute_dot(left, right):  # type: ignore[no-untyped-def]
    def multiply_vector_by_vector(left, right):  # type: ignore[no-untyped-def]
        return passes.compute_dot_product(left, right)

    def multiply_matrix_by_vector(left, right):  # type: ignore[no-untyped-def]
        product = np.zeros(len(left))
        for row in range(len(left)):
            product[row] = passes.compute_dot_product(left[row], right)
        return product

    def multiply_vector_by_matrix(left, right):  # type: ignore[no-untyped-def]
        product = np.zeros(right.shape[1])
        for row in range(len(left)):
            for column in range(len(product)):
                product[column] += left[row] * right[row, column]
        return product

    if left.ndim == 2:
        return multiply_matrix_by_vector
    return multiply_vector_by_matrix if right.ndim == 2 else multiply_vector_by_vector


register_jitable(error_model="numpy")(solve_with_factor)
_compute_accurate_dot = njit(cache=True)(compute_accurate_dot)


@njit(cache=True, error_model="numpy")
def _solve_normal_equations(gram: Array, shift: Array, penalty: Array, has_intercept: bool) -> Any:
    """Build the inverse Cholesky factor row by row, then run the shared `solve_with_factor`."""
    width = len(gram)
    factor, squares, variances = np.zeros((width, width)), np.zeros(width), np.zeros(width)
    for row in range(width):
        squares[row] = gram[row, row]
    for row in range(0 if has_intercept else 1, width - 1):
        if not squares[row] > 0:
            continue
        pivot = squares[row] + penalty[row]
        for earlier in range(row):
            lower = passes.compute_dot_product(
                factor[earlier, : earlier + 1], gram[row, : earlier + 1]
            )
            pivot -= lower * lower
            for column in range(earlier + 1):
                factor[row, column] -= lower * factor[earlier, column]
        factor[row, row] = 1.0
        scale = 1.0 / np.sqrt(pivot) if pivot > 0 else np.nan
        for column in range(row + 1):
            factor[row, column] *= scale
            variances[column] += factor[row, column] ** 2
    # A plain tuple, because Numba is slow to return a named one.
    return solve_with_factor(gram, squares, factor, variances, shift, penalty)[:]
