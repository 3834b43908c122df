"""Least squares and ridge with more columns than rows, worked in the dimension of the rows."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from regbench.protocol import Array
from regbench.reference.elimination import (
    Solution,
    find_dependent_columns,
    select_pivots,
    solve_normal_equations,
)
from regbench.reference.fixed_point import BITS, ONE, SymmetricOperator, scatter_rows
from regbench.reference.gram import FactoredGram, SplitTargetGram, compute_exact_gram
from regbench.reference.moments import Moments
from regbench.reference.rank import DECIMAL_ROUNDING
from regbench.reference.rational import (
    RationalVector,
    get_binary_exponent,
    power_of_two,
    to_fractions,
)

# Below this multiple of the largest mean square, the truncation of X Xᵀ could affect ridge.
MIN_DUAL_PENALTY = 2.0**-160


def solve_wide_least_squares(moments: Moments) -> Solution:
    """Choose a basis of columns in float64, and solve exactly on it."""
    basis, others, combinations, residual_norms = _select_basis(moments)
    solution = solve_normal_equations(
        moments.select_covariance(basis), moments.target_covariance[basis]
    ).expand_columns(basis, moments.term_count)
    null_space = scatter_rows(-combinations, basis, moments.term_count)
    null_space[others, range(len(others))] = 1
    basis = np.sort(basis)
    dependent = find_dependent_columns(basis, solution.inverse_factor, null_space, residual_norms)
    return replace(solution, basis=basis, null_space=null_space, dependent=dependent)


def _select_basis(moments: Moments) -> tuple[Array, Array, Array, Array]:
    """Apply the rank rule of `solve_normal_equations` by block Gram-Schmidt on the columns.

    Return the basis, the other columns, their coefficients on the basis, and their residual norms.
    Float64 suffices, because the rule's tolerance is 25 times its rounding error.
    """
    residuals = moments.standardized_rows[:, :-1].copy()
    rounding = DECIMAL_ROUNDING * np.linalg.norm(residuals, axis=0)
    errors = np.maximum(moments.input_errors, rounding)
    basis, others = np.zeros(0, int), np.arange(moments.term_count)
    # Invariant: column j of X equals X[:, basis] @ combinations[:, j] + residuals[:, j].
    combinations, orthonormal = np.zeros((0, len(others))), np.zeros((len(residuals), 0))
    preimages = np.zeros((0, 0))  # X[:, basis] @ preimages equals `orthonormal`
    while True:
        norms = np.linalg.norm(residuals, axis=0)
        noise = errors[others] + errors[basis] @ np.abs(combinations)
        if not (norms > noise).any():
            float_noise = (rounding[others] + rounding[basis] @ np.abs(combinations)) / 4
            return basis, others, combinations, np.maximum(norms, float_noise)
        pivots = select_pivots(lambda j, rows=residuals: rows[:, j] @ rows, norms, noise)[0]  # type: ignore[misc]
        q, r = np.linalg.qr(residuals[:, pivots])
        added = np.vstack([-combinations[:, pivots], np.eye(len(pivots))]) @ np.linalg.inv(r)
        padding = ((0, len(pivots)), (0, 0))
        preimages = np.hstack([np.pad(preimages, padding), added])
        orthonormal, basis = np.hstack([orthonormal, q]), np.append(basis, others[pivots])
        others, residuals = np.delete(others, pivots), np.delete(residuals, pivots, axis=1)
        combinations = np.pad(np.delete(combinations, pivots, axis=1), padding)
        for _ in range(2):  # the second projection restores orthogonality
            projections = orthonormal.T @ residuals
            residuals -= orthonormal @ projections
            combinations += preimages @ projections


def solve_wide_ridge(moments: Moments) -> Solution:
    """Solve the dual problem (X V Xᵀ + l2 Σw W⁻¹) a = y on centred data, and return b = V Xᵀ a.

    V is diagonal, with 1 / `penalty_scales`² to 100 bits.
    """
    gram, term_count = moments.gram, moments.term_count
    gram = gram.parts if isinstance(gram, SplitTargetGram) else gram
    assert isinstance(gram, FactoredGram)
    # V = 4^-exponents (high + low). Neither part is negative, so both can be a Gram's weights.
    mantissas, exponents = np.frexp(moments.penalty_scales)
    inverse_squares = to_fractions(mantissas) ** -2
    high = (inverse_squares * 2**50 // 1).astype(float) / 2**50
    low = (inverse_squares - to_fractions(high)).astype(float)
    X, weights = moments.problem.design.to_dense(), None
    if (moments.penalty_scales != 1).any():
        X, weights = np.tile(np.ldexp(X, -exponents), 2), np.append(high, low)
    dual = _solve_dual(moments, X.T, weights)
    scaled = RationalVector((gram.columns @ dual.integers)[:term_count], dual.scale)
    coef = scaled.shift_entries(gram.exponents[:term_count] + gram.entry_shift - 2 * exponents)
    coef *= RationalVector.from_floats(high) - RationalVector.from_floats(-low)

    # (I + AᵀA)^(-1/2) differs from the identity only in the row space of A.
    scales = np.ldexp(1 / math.sqrt(moments.l2) / moments.penalty_scales, moments.units[:-1])
    vectors, singular_values, _ = np.linalg.svd(
        (moments.standardized_rows[:, :-1] * scales).T, full_matrices=False
    )
    factor = (vectors * (1 / np.hypot(1, singular_values) - 1)) @ vectors.T
    factor[range(term_count), range(term_count)] += 1
    factor *= scales[:, None]
    indices = np.arange(term_count)
    return Solution(moments.to_fixed_point(coef), indices, factor, factor[:, :0], indices[:0])


def _solve_dual(moments: Moments, columns: Array, column_weights: Array | None) -> RationalVector:
    """X V Xᵀ is the Gram matrix of `columns`, (count, row_count), with `column_weights`."""
    problem = moments.problem
    rows = np.flatnonzero(problem.row_weights)
    weights = RationalVector.from_floats(problem.row_weights[rows]).integers
    target, total = RationalVector.from_floats(problem.y[rows]), weights.sum()
    if problem.offset is not None:
        target -= RationalVector.from_floats(problem.offset[rows])

    gram = compute_exact_gram(columns[:, rows], np.zeros(len(columns)), column_weights)
    lowest = int(gram.exponents[:-2].min())
    shifts = (gram.exponents[:-2] - lowest).astype(object)
    kernel = gram.get_rows(slice(-2))[:, :-2] << (shifts[:, None] + shifts)
    kernel_scale = power_of_two(gram.shift + 2 * lowest)
    if problem.intercept:
        sums = kernel @ weights
        kernel = (kernel * total - sums - sums[:, None]) * total + sums @ weights
        kernel_scale /= total**2
        centered = target.integers * total - target.integers @ weights
        target = RationalVector(centered, target.scale / total)

    # Scale the system to a diagonal near 1 and a right side of at most about 1.
    penalties = [moments.l2 * total / weight for weight in weights]
    diagonal = kernel.diagonal() * kernel_scale + penalties
    units = np.array([get_binary_exponent(entry) // 2 for entry in diagonal])
    flattened = RationalVector(kernel.ravel(), kernel_scale)
    entries = flattened.shift_entries((BITS - units - units[:, None]).ravel()).to_integers()
    entries[:: len(rows) + 1] = [
        int(entry * power_of_two(BITS - 2 * unit))
        for entry, unit in zip(diagonal, units.tolist(), strict=True)
    ]
    target = target.shift_entries(-units)
    norm = target.compute_l1_norm() or Fraction(1)
    solution = solve_normal_equations(
        SymmetricOperator.from_entries(entries.reshape(kernel.shape)),
        RationalVector(target.integers, target.scale * ONE / norm).to_integers(),
    )
    dual = RationalVector(solution.coef, norm / ONE).shift_entries(-units)
    return RationalVector(scatter_rows(dual.integers, rows, len(problem.y)), dual.scale)
