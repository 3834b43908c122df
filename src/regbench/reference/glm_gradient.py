"""The gradient of a GLM's log-likelihood, in extended precision.

The products X b and Xᵀ r are exact. Only η and the scores are rounded, to double-double, so the
error in the solution grows with the condition number of X and not with its square.
"""

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.digits import (
    DIGIT_BITS,
    compute_digit_exponents,
    join_digits,
    multiply_digits,
    split_floats,
    split_integers,
)
from regbench.reference.double_double import DoubleDouble, add_pairs, multiply_pairs
from regbench.reference.families import get_likelihood
from regbench.reference.rational import get_binary_exponent, power_of_two
from regbench.reference.row_blocks import map_row_blocks

# A block makes hundreds of NumPy calls, so it must be large to amortise their overhead.
_BLOCK_CELLS, _MAX_BLOCK_ROWS = 2**19, 2**15
_PARAMETER_BITS = 174  # kept below the largest term of η
_SUM_EXPONENT = -1600  # the unit of the running sum; below the last digit of any float64


def compute_extended_gradient(problem: Problem, parameters: Array) -> tuple[Array, DoubleDouble]:
    """Return [1, X]ᵀ w dL/dη as Fractions, and η.

    `parameters` holds 1 + term_count Fractions, the intercept first.
    """
    likelihood, X = get_likelihood(problem.model.family), problem.design.to_dense()
    width = len(parameters)
    maxima = np.abs(problem.design.column_extremes).max(axis=0)
    exponents = compute_digit_exponents(np.append(1.0, maxima))
    scales = np.array([power_of_two(exponent) for exponent in exponents.tolist()])
    unit = get_binary_exponent(np.abs(parameters * scales).max()) - _PARAMETER_BITS
    parameter_digits = split_integers((parameters * scales / power_of_two(unit) // 1)[None])
    unit += DIGIT_BITS * (len(parameter_digits) - 1)
    parameter_digits = parameter_digits[: 1 + parameter_digits.nonzero()[0].max(initial=0)]

    eta, eta_remainder = np.empty((2, len(problem.y)))

    def sum_block(rows: slice) -> Array:
        block = np.empty((width, len(eta[rows])))
        block[0] = 1 / scales[0]
        np.multiply(X[rows].T, np.ldexp(1.0, -exponents[1:, None]), out=block[1:])
        digits = split_floats(block)
        predictor = _round_digits(multiply_digits(parameter_digits, digits)[:, 0], unit)
        if problem.offset is not None:
            predictor = add_pairs(predictor, (problem.offset[rows], 0.0))
        eta[rows], eta_remainder[rows] = predictor
        residuals = likelihood.compute_extended_score(problem.y[rows], predictor)
        if problem.weights is not None:
            residuals = multiply_pairs(residuals, (problem.weights[rows], 0.0))
        return _multiply_residuals(digits, residuals)

    block_rows = min(max(_BLOCK_CELLS // width, 256), _MAX_BLOCK_ROWS)
    total = sum(map_row_blocks(sum_block, len(eta), block_rows))
    return total * scales * power_of_two(_SUM_EXPONENT), (eta, eta_remainder)


def _round_digits(digits: Array, unit: int) -> DoubleDouble:
    """Sum int64 digits, the first of which has the unit 2 ** `unit`, to a double-double."""
    total: DoubleDouble = 0.0, 0.0
    for index, digit in enumerate(digits):
        high, scale = digit.astype(float), np.ldexp(1.0, unit - DIGIT_BITS * index)
        total = add_pairs(total, (high * scale, (digit - high.astype(np.int64)) * scale))
    return total


def _multiply_residuals(digits: Array, residuals: DoubleDouble) -> Array:
    """Multiply a (count, width, rows) digit matrix by a vector, in units of 2 ** _SUM_EXPONENT."""
    exponent = int(compute_digit_exponents(np.abs(residuals[0]).max()))
    parts = split_floats(np.ldexp(residuals, -exponent))
    # The digits of both halves are columns of one matrix, so that BLAS reads `digits` once.
    columns = parts.reshape(1, 2 * len(parts), -1).transpose(0, 2, 1)
    products = join_digits(multiply_digits(digits, columns))
    levels = len(digits) - 1 + np.arange(2 * len(parts)) // 2
    shifts = exponent - _SUM_EXPONENT - DIGIT_BITS * levels
    return np.asarray((products << shifts.astype(object)).sum(axis=1))
