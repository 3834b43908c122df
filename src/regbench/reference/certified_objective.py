"""A penalised objective on a sparse design, and its derivatives in float64 or double-double."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.certified_products import multiply_extended, replace_entries
from regbench.reference.double_double import (
    RELATIVE_ERROR,
    DoubleDouble,
    add_pairs,
    multiply_pairs,
    negate_pair,
)
from regbench.reference.families import get_likelihood
from regbench.reference.likelihood import Likelihood


class _Gaussian(Likelihood):
    """μ = η."""

    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        return y - eta, np.ones(len(eta))

    def bound_curvature_rate(self, eta: Array) -> float:
        return 0.0

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        return add_pairs((y, 0.0), negate_pair(eta))

    def bound_score_error(self, y: Array, eta: Array) -> Array:
        return np.asarray(4 * RELATIVE_ERROR * (np.abs(y) + np.abs(eta)))

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        return np.asarray((y - eta) ** 2)


class Gradient(NamedTuple):
    """Derivatives by parameter, the intercept's first. They differ only under an L1 penalty."""

    lower: Array  # with the L1 term of a negative coefficient
    upper: Array  # with that of a positive one
    errors: Array | float  # a bound on the rounding of both; zero if it was not computed
    eta: Array  # (row_count,)
    eta_errors: Array | float = 0.0  # their effect on the gradient is not in `errors`


class SparseObjective:
    """Σ w d / 2 + Σ l1 |z| + Σ l2 z² / 2, with η = z₀ + `matrix` z₁.. + offset.

    `matrix` is (X - shifts)[:, columns] / scales, without rounding: `scales` are powers of two, and
    a column is shifted only if its values are within a factor of two (Sterbenz's lemma). That keeps
    large means out of the products. `columns` omits those that are then zero.
    """

    def __init__(self, problem: Problem) -> None:
        from scipy.sparse import csc_array

        self.problem, family = problem, problem.model.family
        self.likelihood = _Gaussian(family) if family.is_least_squares else get_likelihood(family)
        matrix = csc_array(problem.X, copy=True)
        lowest, highest = matrix.min(axis=0).toarray(), matrix.max(axis=0).toarray()
        is_narrow = (highest <= 2 * lowest) | (lowest >= 2 * highest)
        self.shifts = np.where(is_narrow & problem.intercept, lowest, 0.0)
        magnitudes = np.maximum(highest - self.shifts, self.shifts - lowest)
        scales, lengths = np.ldexp(1.0, np.frexp(magnitudes)[1]), np.diff(matrix.indptr)
        matrix.data -= np.repeat(self.shifts, lengths)
        matrix.data /= np.repeat(scales, lengths)
        self.columns = np.flatnonzero(magnitudes)
        self.matrix, self.scales = matrix[:, self.columns], scales[self.columns]

        self.penalty = problem.model.penalty.to_sum(problem.total_weight)
        factors = np.append(0.0, problem.penalty_scales[self.columns] / self.scales)
        self.l1, self.l2 = self.penalty.l1 * factors, self.penalty.l2 * factors * factors
        self.squares = replace_entries(self.matrix, self.matrix.data**2)
        self.mean, centered_squares = self.compute_moments(problem.row_weights)
        self.std = np.sqrt(centered_squares / problem.total_weight)

    def compute_moments(self, weights: Array) -> tuple[Array, Array]:
        """Return each column's mean (zero without an intercept) and centred sum of squares."""
        totals, squares = self.matrix.T @ weights * self.problem.intercept, self.squares.T @ weights
        mean = totals / weights.sum()
        return mean, np.maximum(squares - mean * totals, 1e-12 * squares + 1e-200)

    def convert_to_parameters(self, intercept: float, coef: Array) -> Array:
        return np.append(intercept + self.shifts @ coef, coef[self.columns] * self.scales)

    def multiply(self, parameters: Array) -> Array:
        return np.asarray(parameters[0] + self.matrix @ parameters[1:])

    def compute_value(self, parameters: Array, eta: Array) -> float:
        deviance = self.problem.row_weights @ self.likelihood.compute_deviance(self.problem.y, eta)
        return float((deviance + self.l2 @ parameters**2) / 2 + self.l1 @ np.abs(parameters))

    def compute_gradient(self, parameters: Array) -> Gradient:
        problem = self.problem
        eta = self.multiply(parameters) + problem.row_offsets
        scores = problem.row_weights * self.likelihood.compute_score(problem.y, eta)
        totals = np.append(scores.sum() * problem.intercept, self.matrix.T @ scores)
        gradient = self.l2 * parameters - totals
        return Gradient(gradient - self.l1, gradient + self.l1, 0.0, eta)

    @cached_property
    def _row_lengths(self) -> Array:
        return np.bincount(self.matrix.indices, minlength=len(self.problem.y))

    def compute_extended_gradient(self, parameters: DoubleDouble) -> Gradient:
        from scipy.sparse import csr_array

        (high, low), problem, likelihood = parameters, self.problem, self.likelihood
        eta, eta_errors = multiply_extended(self.matrix, self._row_lengths, (high[1:], low[1:]))
        eta_errors += RELATIVE_ERROR * (abs(high[0]) + np.abs(problem.row_offsets))
        eta = add_pairs(add_pairs(eta, (high[0], low[0])), (problem.row_offsets, 0.0))
        scores = likelihood.compute_extended_score(problem.y, eta)
        scores = multiply_pairs(scores, (problem.row_weights, 0.0))
        score_error = (problem.row_weights * likelihood.bound_score_error(problem.y, eta[0])).max()

        ones = csr_array(np.full((1, len(problem.y)), float(problem.intercept)))
        totals, errors = [], []
        for rows in ones, self.matrix.T:
            lengths = np.diff(rows.indptr)
            total, error = multiply_extended(rows, lengths, scores)
            totals.append(total)
            errors.append(error + lengths * score_error)
        gradient = add_pairs(multiply_pairs(parameters, (self.l2, 0.0)), tuple(-np.hstack(totals)))
        lower, upper = ((gradient[0] + sign * self.l1) + gradient[1] for sign in (-1, 1))
        penalty_errors = RELATIVE_ERROR * (self.l1 + self.l2 * np.abs(high))
        return Gradient(lower, upper, np.concatenate(errors) + penalty_errors, eta[0], eta_errors)
