"""Iterative refinement of a full-rank Cholesky solution, with gradients computed from the data."""

from __future__ import annotations

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.extended import ExtendedColumns
from regbench.solvers.kernels import NumpyKernels, stack_shifted_columns
from regbench.solvers.normal import EPS, DirectSolution

MAX_CONTRACTION = 4e-3  # a factor that is predicted to converge more slowly is not used
MAX_ITERATIONS = 8
MAX_LONG_DOUBLE_CELLS = 20_000  # up to here, unvectorised arithmetic costs less than slicing
LONG_DOUBLE_BITS = np.finfo(np.longdouble).nmant - 52  # 11 on x86, and 0 on some platforms


def refine_iteratively(
    task: Task,
    kernels: NumpyKernels,
    shift: Array,
    penalty: Array,
    squares: Array,
    direct: DirectSolution,
    gram_eps: float,
    tolerance: float,
) -> tuple[Array, Array] | None:
    """Return (origin, combination), or None if refinement cannot reach the relative `tolerance`.

    `squares` is the diagonal of the Gram matrix, whose relative error is `gram_eps`. Only the first
    gradient ZᵀWZ c cancels, so only it may need extended precision. Later gradients add the
    product for the step, which is small.
    """
    contraction = 2 * gram_eps * direct.inverse_trace
    if not contraction <= MAX_CONTRACTION:
        return None
    max_error, float64_error = tolerance * direct.scale, direct.estimate_error(EPS)
    target_error, norms = max_error / 10, np.sqrt(squares)
    origin, combination = shift, kernels.to_host(direct.combination).copy()

    def estimate_limiting_error(residual_bits: int, gradient_bits: int) -> float:
        """Return the error at convergence, given the extra bits in Z c and in its product by Zᵀ."""
        residual_error = direct.inverse_norm**0.5 * direct.effect_norm * 2.0**-residual_bits
        gradient_error = 2 * direct.inverse_norm * norms[-1] * 2.0**-gradient_bits
        return float(EPS * (residual_error + gradient_error))

    if float64_error <= max_error:
        if task.X.itemsize == 8:  # be as accurate as a float64 Gram matrix would have been
            target_error = min(target_error, float64_error)
        gradient = kernels.multiply_gram(task, origin, combination)
    elif (
        isinstance(task.X, np.ndarray)
        and task.X.size <= MAX_LONG_DOUBLE_CELLS
        and estimate_limiting_error(LONG_DOUBLE_BITS, LONG_DOUBLE_BITS) <= target_error
    ):
        block = stack_shifted_columns(task, shift, np.longdouble)
        residuals = np.dot(combination, block) * (1 if task.weights is None else task.weights)
        gradient = np.dot(block, residuals).astype(float)
    else:
        columns = ExtendedColumns(task, shift, kernels)
        if estimate_limiting_error(columns.slice_bits, columns.gradient_bits) > target_error:
            return None
        origin = columns.origin
        combination[0] += (origin - shift) @ combination
        gradient = columns.compute_products(combination[None], 1)[0][0]

    factor, displacement = kernels.to_host(direct.factor), origin - shift
    previous_size = np.inf
    for _ in range(MAX_ITERATIONS):
        step = -(factor @ (gradient + gradient[0] * displacement + penalty * combination)) @ factor
        size = np.abs(step * norms).max()
        step[0] += displacement @ step
        updated = combination + step
        if size * max(contraction, size / previous_size) <= target_error:
            return origin, updated
        if not size < previous_size / 10:
            break
        gradient = gradient + kernels.multiply_gram(task, origin, updated - combination)
        combination, previous_size = updated, size
    return None
