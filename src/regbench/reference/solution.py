"""The exact least-squares solution, and exact measurements of any other answer against it."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.active_set import solve_l1_problem
from regbench.reference.digits import is_sparse
from regbench.reference.elimination import Solution, solve_normal_equations
from regbench.reference.fixed_point import BITS, ONE, ZERO_THRESHOLD_BITS, flush_to_zero
from regbench.reference.moments import Moments, split_target
from regbench.reference.norms import compute_spectral_norm
from regbench.reference.rank import is_estimable
from regbench.reference.rational import (
    RationalVector,
    compute_square_root,
    power_of_two,
    round_to_float,
)
from regbench.reference.row_blocks import BLOCK_CELLS, map_row_blocks
from regbench.reference.wide import MIN_DUAL_PENALTY, solve_wide_least_squares, solve_wide_ridge
from regbench.results.schema import Scores


@dataclass(frozen=True)
class SolutionDifference:
    """An answer minus the reference. The first three fields are in the target's units."""

    terms: Array  # each coefficient's error, times its column's standard deviation
    center: float  # the error of the prediction at the mean
    fitted: float  # the root mean square error of the centred fitted values
    objective: float  # the excess objective, relative to that of predicting the mean
    r2: float | None  # the answer's own
    r2_uncentered: float | None


class LeastSquaresSolution:
    """The exact optimum of a least-squares problem, with or without a penalty.

    `mean`, `std` and `norm` (the root mean square) have an entry for each term, then one for the
    target, y - offset. They are weighted. Without an intercept, `mean` is 0 and `std` is `norm`.
    The penalty is `l1` ‖b s‖₁ + `l2` ‖b s‖² / 2 on the mean loss, with s = `penalty_scales`.
    """

    def __init__(self, moments: Moments) -> None:
        self.problem, self._moments = moments.problem, moments
        self.mean, self.std, self.norm = moments.mean, moments.std, moments.norm
        self.l1, self.l2 = round_to_float(moments.l1), round_to_float(moments.l2)
        self.penalty_scales = moments.penalty_scales

        solution = self._solve_penalized() if moments.l1 or moments.l2 else self._unpenalized
        self._solution = replace(solution, coef=flush_to_zero(solution.coef))
        coef = moments.from_fixed_point(self._solution.coef)
        intercept = moments.exact_mean[-1] - moments.exact_mean @ coef
        if abs(intercept) < power_of_two(int(moments.units[-1]) - ZERO_THRESHOLD_BITS):
            intercept = Fraction(0)
        self.intercept, self.coef = round_to_float(intercept), coef.to_floats()
        if not np.isfinite([self.intercept, *self.coef]).all():
            raise InputError(
                f"{self.problem.name}: the exact coefficients are too large for float64. "
                f"Rescale {self.problem.target!r} or the features."
            )
        self.basis, self.dependent = solution.basis, solution.dependent
        mse = self._compute_quadratic_form(self._solution.coef, -ONE)
        self._objective = mse / 2 + self._compute_penalty(coef)
        self.sse = round_to_float(mse * moments.total_weight)
        self.sst = round_to_float(moments.target_variance * moments.total_weight)
        self.r2 = _compute_r2(mse, moments.target_variance)
        self.rmse = compute_square_root(mse)

    @cached_property
    def _unpenalized(self) -> Solution:
        moments = self._moments
        if moments.is_wide:
            return solve_wide_least_squares(moments)
        matrix = moments.select_covariance(np.arange(moments.term_count))
        return solve_normal_equations(matrix, moments.target_covariance, moments.input_errors)

    def _solve_penalized(self) -> Solution:
        moments = self._moments
        if moments.l1:
            return solve_l1_problem(moments)
        max_norm = (self.norm[:-1] / self.penalty_scales).max()
        if moments.is_wide and self.l2 > MIN_DUAL_PENALTY * max_norm**2:
            return solve_wide_ridge(moments)
        matrix = moments.select_covariance(np.arange(moments.term_count))
        matrix = matrix.add_diagonal(moments.penalty_diagonal)
        # Any ridge makes the solution unique, down to the precision that is carried here.
        errors = moments.input_errors * 2.0**-64
        return solve_normal_equations(matrix, moments.target_covariance, errors)

    def _compute_quadratic_form(self, coef: Array, target_coef: int) -> Fraction:
        """Return the mean square of a fixed-point combination of the centred columns [X, y]."""
        combination = np.append(coef, np.array([target_coef], object))
        value = int(combination @ self._moments.covariance.multiply(combination)) >> (2 * BITS)
        if value < ONE >> 300:
            return Fraction(0)
        return value * power_of_two(2 * int(self._moments.units[-1]) - BITS)

    def _compute_penalty(self, coef: RationalVector) -> Fraction:
        coef *= self._moments.exact_scales
        return self._moments.l1 * coef.compute_l1_norm() + self._moments.l2 * (coef @ coef) / 2

    def _to_fixed_point(self, coef: Array) -> Array:
        return self._moments.to_fixed_point(RationalVector.from_floats(coef))

    def measure_difference(self, intercept: float, coef: Array) -> SolutionDifference:
        """Measure a finite answer, without another pass over the rows."""
        moments, exact_coef = self._moments, RationalVector.from_floats(coef)
        fixed = moments.to_fixed_point(exact_coef)
        center = Fraction(intercept) + moments.exact_mean @ exact_coef - moments.exact_mean[-1]
        centered_mse = self._compute_quadratic_form(fixed, -ONE)
        mse = centered_mse + center**2
        if not self.problem.intercept and intercept:  # the columns were not centred
            residuals = self.compute_residuals(self.problem, 0.0, coef)
            mean_residual = np.average(residuals, weights=self.problem.weights)
            mse -= 2 * center * Fraction(float(np.nan_to_num(mean_residual)))
        excess = centered_mse / 2 + self._compute_penalty(exact_coef) - self._objective
        with np.errstate(over="ignore"):
            terms = (coef - self.coef) * self.std[:-1]
        return SolutionDifference(
            terms=terms,
            center=round_to_float(center),
            fitted=compute_square_root(
                self._compute_quadratic_form(fixed - self._solution.coef, 0)
            ),
            objective=round_to_float(2 * excess / (moments.null_mse or moments.target_square or 1)),
            r2=_compute_r2(mse, moments.target_variance),
            r2_uncentered=_compute_r2(mse, moments.target_square),
        )

    def compute_fitted_distance(self, coef: Array, other: Array) -> float:
        """Return the root mean square difference of two answers' centred fitted values."""
        difference = self._to_fixed_point(coef) - self._to_fixed_point(other)
        return compute_square_root(self._compute_quadratic_form(difference, 0))

    def compute_residual_covariance(self, coef: Array) -> Array:
        """Return each centred column's weighted mean product with the residuals of `coef`."""
        combination = np.append(-self._to_fixed_point(coef), np.array([ONE], object))
        products = RationalVector(self._moments.covariance.multiply(combination), Fraction(1))
        units = self._moments.units
        return products.shift_entries(units + units[-1] - 2 * BITS).to_floats()[:-1]

    @cached_property
    def parameters(self) -> Array:
        """The intercept, if the problem has one, followed by `coef`."""
        return np.append([self.intercept] * self.problem.intercept, self.coef)

    @cached_property
    def exact_mean(self) -> Array:
        """Each term's mean, as a Fraction."""
        return np.array([self._moments.exact_mean[j] for j in range(len(self.coef))], object)

    def predict_at_mean(self, intercept: float | Fraction, coef: Array) -> Fraction:
        return Fraction(intercept) + self._moments.exact_mean @ RationalVector.from_floats(coef)

    @np.errstate(over="ignore", invalid="ignore")
    def multiply_centered(self, X: Array, right: Array, out: Array | None = None) -> Array:
        """Return (X - mean) `right`, in `out`. Subtracting first keeps offsets from cancelling."""
        product: Array = np.empty((len(X), *right.shape[1:])) if out is None else out
        if right.ndim == 2 and is_sparse(X):
            from scipy.sparse import csr_array

            # Subtract only the means that could cancel, so that indicators stay sparse.
            shift = np.where(np.abs(self.mean) > self.std, self.mean, 0)[:-1]
            remainder = (self.mean[:-1] - shift) + self._moments.mean_remainder[:-1]
            product[:] = csr_array(X - shift) @ right - remainder @ right
            return product
        block_size = max(256, BLOCK_CELLS // len(right))
        means = np.full_like(X[:block_size], self.mean[:-1], float)  # faster than broadcasting
        remainder = self._moments.mean_remainder[:-1] @ right

        def multiply_block(rows: slice) -> None:
            block = X[rows]
            np.matmul(right.T, (block - means[: len(block)]).T, out=product[rows].T)
            product[rows] -= remainder

        list(map_row_blocks(multiply_block, len(X), block_size))
        return product

    def whiten_rows(self, X: Array) -> Array:
        """Return [1, X] in coordinates where the objective's Hessian is the identity."""
        factor, ones = self.inverse_hessian_factor, int(self.problem.intercept)
        whitened = np.empty((len(X), ones + factor.shape[1]), order="F")
        whitened[:, :ones] = 1.0
        self.multiply_centered(X, factor, out=whitened[:, ones:])
        return whitened

    def _predict_deviations(
        self, problem: Problem, intercept: float | None, coef: Array | None
    ) -> Array:
        """Return the predictions minus `mean[-1]`. Arguments that are None take exact values."""
        X = problem.design.to_dense()
        if intercept is None and coef is None:
            return np.asarray(
                self._moments.mean_remainder[-1] + self.multiply_centered(X, self.coef)
            )
        coef = self.coef if coef is None else np.asarray(coef, float)
        center = self.predict_at_mean(self.intercept if intercept is None else intercept, coef)
        return round_to_float(center - Fraction(self.mean[-1])) + self.multiply_centered(X, coef)

    def predict(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return the predictions for the rows of `problem`. The default is the optimum."""
        deviations = self._predict_deviations(problem, intercept, coef)
        return np.asarray(self.mean[-1] + deviations + problem.row_offsets)

    def compute_residuals(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        deviations = self._predict_deviations(problem, intercept, coef)
        target, remainder = split_target(problem)
        return np.asarray(target - self.mean[-1] - deviations + remainder)

    def has_unique_predictions(self, test: Problem) -> bool:
        """Return whether all optimal fits predict the same for the rows of `test`."""
        X = test.design.to_dense()
        if self.null_space.size:  # otherwise `is_estimable` reads no row
            X = X[test.row_weights > 0]
        return is_estimable(X, self.mean[:-1], self.norm[:-1], self.null_space)

    @cached_property
    def is_intercept_unique(self) -> bool:
        origin = np.zeros((1, len(self.coef)))
        return is_estimable(origin, self.mean[:-1], self.norm[:-1], self.null_space)

    @np.errstate(all="ignore")
    def compute_scores(self, intercept: float, coef: Array, test: Problem) -> Scores:
        residuals = self.compute_residuals(test, intercept, coef)
        shifted = test.y - test.y[0]
        deviations = shifted - np.average(shifted, weights=test.weights)
        scale = np.abs(deviations).max() or 1.0
        mse = np.average((residuals / scale) ** 2, weights=test.weights)
        variance = np.average((deviations / scale) ** 2, weights=test.weights)
        return Scores(
            r2=finite_or_none(1 - mse / variance),
            rmse=finite_or_none(np.sqrt(mse) * scale),
            mae=finite_or_none(np.average(np.abs(residuals), weights=test.weights)),
            unique=self.has_unique_predictions(test),
        )

    @cached_property
    def test(self) -> Scores | None:
        test = self.problem.test
        return self.compute_scores(self.intercept, self.coef, test) if test else None

    @cached_property
    def rank(self) -> int:
        """The rank of the design, with its column of ones."""
        slope_rank = self.problem.compute_once("rank", lambda: len(self._unpenalized.basis))
        return slope_rank + self.problem.intercept

    @cached_property
    def inverse_hessian_factor(self) -> Array:
        """F with shape (term_count, len(basis)); F Fᵀ inverts the mean objective's Hessian."""
        return np.asarray(np.ldexp(self._solution.inverse_factor, -self._moments.units[:-1, None]))

    @cached_property
    def null_space(self) -> Array:
        """Columns that span the changes to `coef` that leave every fitted value unchanged."""
        null_space, units = self._solution.null_space, self._moments.units[:-1].astype(np.int32)
        largest = units[np.abs(null_space).argmax(axis=0)] if null_space.size else 0
        return np.asarray(np.ldexp(null_space, largest - units[:, None]))

    def with_intercept(self, factor: Array) -> Array:
        """Extend an inverse Hessian factor to the uncentred design [1, X]."""
        if not self.problem.intercept:
            return factor
        return np.block([[1.0, -self.mean[:-1] @ factor], [np.zeros((len(factor), 1)), factor]])

    @np.errstate(all="ignore")
    def compute_correlations(self, rows: Array | slice) -> Array:
        """Return `rows` of the correlation matrix of [X, y]; NaN for a constant column."""
        covariance = self._moments.covariance.approximation
        std = np.sqrt(covariance.diagonal())
        correlation: Array = covariance[rows] / std
        correlation /= std[rows, None]
        return np.clip(correlation, -1, 1, out=correlation)

    @cached_property
    def vif(self) -> Array:
        """Each term's variance inflation factor; infinite for a dependent term."""
        std, factor = np.ldexp(self.std, -self._moments.units), self._unpenalized.inverse_factor
        vif: Array = np.einsum("ij,ij->i", factor, factor) * std[:-1] ** 2
        vif[self._unpenalized.dependent] = np.inf
        return vif

    @cached_property
    def condition(self) -> float:
        """The condition number of the unscaled design, with its column of ones."""
        if self.rank < len(self.coef) + self.problem.intercept:
            return math.inf
        ones = int(self.problem.intercept)
        std = np.pad(self.std[:-1], (ones, 0))
        mean = np.pad(self.mean[:-1], (ones, 0), constant_values=1)
        scale = float(max(std.max(), np.abs(mean).max()))
        gram = np.pad(self.compute_correlations(slice(-1))[:, :-1], (ones, 0))
        gram *= np.outer(std / scale, std / scale)
        gram += np.outer(mean / scale, mean / scale)
        norm = math.sqrt(compute_spectral_norm(gram)) * scale
        del gram  # the factor is as large
        factor = self.with_intercept(
            np.ldexp(self._unpenalized.inverse_factor, -self._moments.units[:-1, None])
        )
        return norm * compute_spectral_norm(factor)


def finite_or_none(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _compute_r2(mse: Fraction, variance: Fraction) -> float | None:
    return round_to_float(1 - mse / variance) if variance else None
