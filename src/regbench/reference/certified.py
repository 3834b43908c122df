"""The reference of a problem that is too large to factorise, with a bound on its error."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from typing import NoReturn

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.certified_newton import TARGET_ERROR_BOUND, NewtonSolver
from regbench.reference.certified_objective import SparseObjective
from regbench.reference.glm import compute_null_deviance, score_predictor
from regbench.reference.rational import to_fractions
from regbench.reference.separation import check_constant_target
from regbench.reference.solution import SolutionDifference
from regbench.reference.working_problem import compute_penalty
from regbench.results.schema import Guarantee, Scores

_MIN_BOUNDARY_SCORE = 1e-11  # relative to the mean score; a row that is fitted closer is separated


class CertifiedReference:
    """A `Reference` from sparse products alone. `error_bound` depends on the `guarantee`.

    "coefficients", with an L2 penalty: it bounds max |b - b*| std / max |b| std, and the error of
    η at the mean, relative to the larger of that value and max |b| std.

    "fitted-values", otherwise: it bounds the root mean square error of η under the curvature
    weights, relative to `compute_eta_unit`. This assumes that the active columns, scaled to unit
    norm, have no non-zero singular value below `MIN_SINGULAR_VALUE`; one that is k times smaller
    can leave k times the error. `coef` is one minimiser, and every term is `dependent`.

    Both are for the problem in which each column's penalty is rounded to float64.
    """

    def __init__(self, objective: SparseObjective, start: Array, error_bound: float) -> None:
        self.problem = problem = objective.problem
        self._objective, self.likelihood = objective, objective.likelihood
        solver = NewtonSolver(objective, compute_eta_unit(problem))
        (high, low), self.error_bound = solver.minimize_objective(start, error_bound)
        self.guarantee: Guarantee = "coefficients" if objective.penalty.l2 else "fitted-values"
        self.dependent = np.arange(0 if objective.penalty.l2 else len(problem.terms))
        penalty = problem.model.penalty.to_mean(problem.total_weight)
        self.l1, self.l2, self.penalty_scales = penalty.l1, penalty.l2, problem.penalty_scales

        self.coef, self._coef_remainder = np.zeros((2, len(problem.terms)))
        self.coef[objective.columns] = high[1:] / objective.scales
        self._coef_remainder[objective.columns] = low[1:] / objective.scales
        shifted = np.flatnonzero(objective.shifts)
        coef = to_fractions(self.coef[shifted]) + to_fractions(self._coef_remainder[shifted])
        intercept = Fraction(high[0]) + Fraction(low[0])
        intercept -= sum(coef * to_fractions(objective.shifts[shifted]))
        self.intercept = float(intercept)
        self._intercept_remainder = float(intercept - Fraction(self.intercept))

        weights, self._is_glm = problem.row_weights, not problem.model.family.is_least_squares
        self.eta = objective.multiply(high) + problem.row_offsets
        # A least-squares target's mean is subtracted first, so that it adds no rounding error.
        self._origin = 0.0 if self._is_glm else high[0]
        self._y = problem.y - self._origin
        self._eta = objective.matrix @ high[1:] + (high[0] - self._origin + low[0])
        self._eta += problem.row_offsets
        target = (self.eta if self._is_glm else problem.y) - problem.row_offsets
        target_mean, target_std = _compute_moments(target, weights, problem.intercept)
        self.mean = np.append(objective.shifts, target_mean)
        self.std = np.append(np.zeros(len(problem.terms)), target_std)
        self.mean[objective.columns] += objective.mean * objective.scales
        self.std[objective.columns] = objective.std * objective.scales
        self.norm = np.hypot(self.mean, self.std)
        self.deviance, self.null_deviance = self._sum_deviance(0.0), _compute_null_deviance(problem)
        self.r2 = 1 - self.deviance / self.null_deviance if self.null_deviance else None

    def _sum_deviance(self, eta_change: Array | float) -> float:
        deviances = self.likelihood.compute_deviance(self._y, self._eta + eta_change)
        deviance = float(self.problem.row_weights @ deviances)
        return math.inf if math.isnan(deviance) else deviance

    @cached_property
    def parameters(self) -> Array:
        return np.append([self.intercept] * self.problem.intercept, self.coef)

    @cached_property
    def working_weights(self) -> Array:
        """Each row's weight times its expected information."""
        return np.asarray(self.problem.row_weights * self.likelihood.compute_curvature(self.eta))

    @cached_property
    def diagonal_sensitivities(self) -> Array:
        """1 / sqrt(diag(H)) for (intercept, *coef) and the centred mean objective's Hessian H."""
        problem, weights = self.problem, self.working_weights
        variance = problem.design.compute_column_moments(weights, problem.intercept)[1]
        diagonal = np.append(1.0, variance) * weights.sum() / problem.total_weight
        diagonal[1:] += self.l2 * self.penalty_scales**2
        return np.asarray(np.where(diagonal > 0, diagonal, np.inf) ** -0.5)

    @property
    def factorization(self) -> NoReturn:
        raise TypeError("A certified reference has no factorization; test `guarantee` first.")

    @cached_property
    def dispersion(self) -> float:
        """Pearson's χ² over the row count, as the rank is unknown; 1 if the family has none."""
        if not self.problem.model.family.has_dispersion:
            return 1.0
        scores = self.likelihood.compute_score(self._y, self._eta)
        squares = scores**2 / self.likelihood.compute_curvature(self.eta)
        return float(self.problem.row_weights @ squares) / len(squares)

    @property
    def test(self) -> Scores | None:
        test = self.problem.test
        return self.compute_scores(self.intercept, self.coef, test) if test else None

    def compute_linear_predictor(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return η, with the offset, for the rows of `problem`. The default is the optimum."""
        if coef is None:
            intercept, coef = self.intercept, self.coef
        return np.asarray(problem.design.multiply(coef) + (intercept or 0.0) + problem.row_offsets)

    def predict(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        eta = self.compute_linear_predictor(problem, intercept, coef)
        return get_link(self.problem.model.family).apply_inverse(eta)

    def compute_residuals(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        eta = self.compute_linear_predictor(problem, intercept, coef)
        return self.likelihood.compute_residuals(problem.y, eta)

    def multiply_centered(self, coef: Array) -> Array:
        parameters = self._objective.convert_to_parameters(0.0, coef)
        parameters[0] = -self._objective.mean @ parameters[1:]
        return self._objective.multiply(parameters)

    def compute_fitted_distance(self, coef: Array, other: Array) -> float:
        return _compute_moments(self.multiply_centered(coef - other), self.problem.row_weights)[1]

    def compute_predictor_error(self, intercept: float, coef: Array) -> tuple[float, Array]:
        """Return an answer's η - η* as its value at the mean, and each row's deviation from it."""
        error = (coef - self.coef) - self._coef_remainder
        center = (intercept - self.intercept) - self._intercept_remainder + self.mean[:-1] @ error
        return float(center), self.multiply_centered(error)

    @np.errstate(all="ignore")
    def measure_difference(self, intercept: float, coef: Array) -> SolutionDifference:
        """Measure a finite answer, in units of η. This takes one product with X."""
        problem, coef = self.problem, np.asarray(coef, float)
        center, deviations = self.compute_predictor_error(intercept, coef)
        deviance = self._sum_deviance(center + deviations)
        penalty_change = compute_penalty(problem, coef) - compute_penalty(problem, self.coef)
        penalty_change *= 2 if problem.model.penalty.is_summed else 2 * problem.total_weight
        squares = 0.0 if self._is_glm else problem.total_weight * float(self.norm[-1]) ** 2
        null_deviance = self.null_deviance if problem.intercept or self._is_glm else squares
        # As in the exact reference, a least-squares objective omits the intercept's error.
        excess = (deviance if self._is_glm else self._sum_deviance(deviations)) - self.deviance
        return SolutionDifference(
            terms=(coef - self.coef) * self.std[:-1],
            center=center,
            fitted=_compute_moments(deviations, problem.row_weights)[1],
            objective=(excess + penalty_change) / (null_deviance or squares or 1),
            r2=1 - deviance / self.null_deviance if self.null_deviance else None,
            r2_uncentered=1 - deviance / squares if squares else None,
        )

    def compute_scores(self, intercept: float, coef: Array, test: Problem) -> Scores:
        test = replace(test, model=self.problem.model)
        eta = self.compute_linear_predictor(test, intercept, np.asarray(coef, float))
        null_deviance = _compute_null_deviance(test if self._is_glm else replace(test, offset=None))
        scores = score_predictor(self.likelihood, test, eta, null_deviance, not len(self.dependent))
        return scores if self._is_glm else replace(scores, log_loss=None)


def _compute_moments(values: Array, weights: Array, centered: bool = False) -> tuple[float, float]:
    """Return the mean (zero unless `centered`), and the root mean square deviation from it."""
    origin = values[0] * centered  # makes a constant's deviations exactly zero
    mean = float(origin + np.average(values - origin, weights=weights) * centered)
    return mean, math.sqrt(np.average((values - mean) ** 2, weights=weights))


def _compute_null_deviance(problem: Problem) -> float:
    if not problem.model.family.is_least_squares:
        return compute_null_deviance(problem)
    std = _compute_moments(problem.y - problem.row_offsets, problem.row_weights, centered=True)[1]
    return problem.total_weight * std**2


def compute_eta_unit(problem: Problem) -> float:
    """Return the standard deviation of a least-squares target, or a GLM's natural unit of η."""
    family, weights = problem.model.family, problem.row_weights
    if family.is_least_squares:
        mean, std = _compute_moments(problem.y - problem.row_offsets, weights, problem.intercept)
        return std or abs(mean) or 1.0
    if family.is_binary or family.has_log_link:
        return 1.0
    return abs(float(get_link(family).apply(np.average(problem.y, weights=weights))))


def _compute_start(objective: SparseObjective) -> Array:
    """Return parameters near the null model's, at which the objective is finite."""
    problem, start = objective.problem, np.zeros(len(objective.l1))
    mean = np.average(problem.y, weights=problem.weights)
    eta = float(get_link(problem.model.family).apply(mean))
    if not objective.likelihood.needs_positive_eta:
        eta -= float(np.average(problem.row_offsets + 0 * problem.y, weights=problem.weights))
        start[0] = eta if problem.intercept else 0.0
    elif problem.intercept:
        start[0] = eta - np.min(problem.row_offsets)
    else:
        start[1:] = eta * len(problem.y) / objective.matrix.sum()
    return start


def _build_separation_error(problem: Problem, evidence: str) -> InputError:
    return InputError(
        f"{problem.name}: separation: {evidence}, so the unpenalised {problem.model.kind} model "
        f"has no finite optimum. Add a penalty, such as {format_option('alpha', 1)}."
    )


def _check_separating_columns(objective: SparseObjective, directions: Array) -> None:
    """Raise if the signs of a column's entries all equal `directions`, or all oppose them."""
    matrix, problem = objective.matrix, objective.problem
    agreement, counts = matrix.sign().T @ directions, (matrix != 0).sum(axis=0)
    if len(separating := objective.columns[np.abs(agreement) == counts]):
        example = f"{len(separating):,} term(s), such as {problem.terms[separating[0]]!r},"
        raise _build_separation_error(problem, f"{example} predict {problem.target!r} perfectly")


@np.errstate(all="ignore")
def solve_certified_reference(
    problem: Problem,
    start: tuple[float, Array] | None = None,
    error_bound: float = TARGET_ERROR_BOUND,
) -> CertifiedReference:
    """Solve `problem` to `error_bound`, from the intercept and coefficients `start` if given.

    Raises `InputError` if there is no finite optimum, or if the work limit is reached first.
    """
    if problem.model.estimates_theta:
        raise InputError(
            f"{problem.name}: θ cannot be estimated for a design of {len(problem.y):,} rows x "
            f"{len(problem.terms):,} terms. Give its value with {format_option('theta')}."
        )
    problem.check_target_range()
    check_constant_target(problem)
    objective, interval = SparseObjective(problem), problem.model.family.target_range
    # The direction in which η can grow without limit while a row's loss falls.
    directions = (problem.y == interval.upper).astype(float) - (problem.y == interval.lower)
    if can_separate := not problem.model.alpha and directions.any():
        _check_separating_columns(objective, directions)
    parameters = objective.convert_to_parameters(*start) if start else _compute_start(objective)
    parameters[0] *= problem.intercept
    reference = CertifiedReference(objective, parameters, error_bound)
    if can_separate:
        scores = np.abs(objective.likelihood.compute_score(problem.y, reference.eta))
        if count := np.count_nonzero(directions[scores < _MIN_BOUNDARY_SCORE * scores.mean()]):
            raise _build_separation_error(problem, f"{count:,} row(s) are predicted perfectly")
    return reference
