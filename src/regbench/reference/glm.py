"""The reference solution of a generalised linear model, and measurements against it."""

import math
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Final, NamedTuple

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.certification import Optimum, certify_optimum
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.factorization import Factorization
from regbench.reference.families import get_likelihood
from regbench.reference.glm_covariance import iter_glm_covariances
from regbench.reference.least_squares import check_weights_keep_rank
from regbench.reference.likelihood import Likelihood
from regbench.reference.moments import Moments
from regbench.reference.newton import take_damped_steps
from regbench.reference.rational import round_to_float, to_fractions
from regbench.reference.rounded_gram import compute_rounded_gram
from regbench.reference.row_blocks import is_tall, use_row_threads
from regbench.reference.separation import SOLVER_TOLERANCE, check_constant_target, check_separation
from regbench.reference.solution import LeastSquaresSolution, SolutionDifference, finite_or_none
from regbench.reference.theta import estimate_theta, set_theta
from regbench.reference.working_problem import (
    compute_penalty,
    compute_predictor,
    solve_working_problem,
    to_least_squares,
)
from regbench.results.schema import Scores


class _Evaluation(NamedTuple):
    """An answer, on the problem's rows."""

    parameters: Array  # the intercept first
    center: float  # η - η* at the columns' means
    change: Array  # η - η*
    deviance: float


class GlmReference:
    """A `Reference` from Newton's method, with a verified error bound."""

    guarantee: Final = "exact"

    def __init__(self, problem: Problem, columns: LeastSquaresSolution) -> None:
        """`columns` is a least-squares solution for the same rows, with ridge for any penalty."""
        self._columns, self._weights, basis = columns, problem.row_weights, columns.basis
        penalty = problem.model.penalty.to_mean(problem.total_weight)
        self.l1, self.l2, self.penalty_scales = penalty.l1, penalty.l2, problem.penalty_scales

        self._parameters = to_fractions(np.zeros(1 + len(problem.terms)))
        self._last_evaluation: _Evaluation | None = None
        self._working_solutions: dict[bool, LeastSquaresSolution] = {}  # by `is_observed`
        if 0 < len(basis) < len(problem.terms):
            terms = tuple(problem.terms[index] for index in basis)
            X = problem.design.to_dense()[:, basis]
            reduced = replace(problem, X=X, terms=terms, test=None)
            self._optimum = _find_optimum(reduced, _solve_columns(reduced, problem.model.alpha))
            self._parameters[np.append(0, basis + 1)] = self._optimum.parameters
        else:
            self._optimum = _find_optimum(problem, columns)
            self._parameters = self._optimum.parameters
            self._working_solutions[True] = self._optimum.working_solution
        self.problem = problem = set_theta(problem, self._optimum.theta)
        self.likelihood = get_likelihood(problem.model.family)
        self.dependent = columns.dependent
        if self.l1:  # as for the lasso, these cover the columns that are or could be active
            self._columns, active = copy(columns), self._solve_working_problem(is_observed=True)
            self.dependent = active.dependent
            self._columns.basis, self._columns.dependent = active.basis, active.dependent
            self._columns.null_space = active.null_space
        self.error_bound = self._optimum.error_bound
        self.intercept = round_to_float(self._parameters[0])
        self.coef = np.array([round_to_float(value) for value in self._parameters[1:]])
        self._coef_remainder = (self._parameters[1:] - to_fractions(self.coef)).astype(float)
        self._eta_at_mean = self._parameters[0] + columns.exact_mean @ self._parameters[1:]

        eta_std = columns.compute_fitted_distance(self.coef, 0 * self.coef)
        self.mean = np.append(columns.mean[:-1], float(self._eta_at_mean))
        self.std = np.append(columns.std[:-1], eta_std)
        self.norm = np.append(columns.norm[:-1], math.hypot(self.mean[-1], eta_std))
        self.deviance = self.sum_deviance(self._optimum.eta)
        self.null_deviance = compute_null_deviance(problem)
        self.r2 = 1 - self.deviance / self.null_deviance if self.null_deviance else None

    @np.errstate(all="ignore")
    def sum_deviance(self, eta: Array) -> float:
        deviance = float(self._weights @ self.likelihood.compute_deviance(self.problem.y, eta))
        return math.inf if math.isnan(deviance) else deviance

    @cached_property
    def dispersion(self) -> float:
        """Pearson's estimate, or 1 if the family has no dispersion."""
        has_dispersion = self.problem.model.family.has_dispersion
        return self.factorization.covariance.dispersion if has_dispersion else 1.0

    @cached_property
    @np.errstate(all="ignore")
    def log_likelihoods(self) -> dict[str, float]:
        """The log-likelihood under each convention, the default first."""
        return self.likelihood.sum_log_likelihoods(self.problem, self._optimum.eta, self.dispersion)

    @property
    def log_likelihood(self) -> float:
        return next(iter(self.log_likelihoods.values()))

    @cached_property
    def parameters(self) -> Array:
        return np.append([self.intercept] * self.problem.intercept, self.coef)

    def _solve_working_problem(self, is_observed: bool = False) -> LeastSquaresSolution:
        """Return the solution of the IRLS problem at the optimum."""
        is_observed = is_observed or self.problem.model.family.is_canonical
        if is_observed not in self._working_solutions:
            self._working_solutions[is_observed] = solve_working_problem(
                self.problem, self._optimum.eta, not len(self.dependent), is_observed
            )
        return self._working_solutions[is_observed]

    @property
    def working_weights(self) -> Array:
        return self._solve_working_problem().problem.row_weights

    @cached_property
    def factorization(self) -> Factorization:
        return Factorization(
            self.problem,
            self.parameters,
            self._columns,
            self._solve_working_problem,
            lambda: next(self.iter_covariances())[1],
        )

    def iter_covariances(
        self, intercept: float | None = None, coef: Array | None = None
    ) -> Iterator[tuple[str, CovarianceEstimator]]:
        """Yield a labelled estimator for each information matrix, the default first.

        They use the weights and residuals of the given answer, or else of the optimum.
        """
        problem, eta, parameters = self.problem, self._optimum.eta, self.parameters
        solve = self._solve_working_problem
        if coef is not None:
            eta = self.compute_linear_predictor(problem, intercept, coef)
            parameters = np.append([intercept or 0.0] * problem.intercept, coef)
            solve = partial(solve_working_problem, problem, eta, not len(self.dependent))
        return iter_glm_covariances(problem, parameters, self._columns.rank, eta, solve)

    @property
    def test(self) -> Scores | None:
        test = self.problem.test
        return self.compute_scores(self.intercept, self.coef, test) if test else None

    def compute_linear_predictor(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        """Return η, with the offset, for the rows of `problem`. The default is the optimum."""
        if coef is None:
            center, coef = self._eta_at_mean, self.coef
        else:
            center = self._columns.predict_at_mean(intercept or 0.0, coef)
        eta = round_to_float(center) + self._columns.multiply_centered(
            problem.design.to_dense(), coef
        )
        return eta if problem.offset is None else eta + problem.offset

    def predict(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        return get_link(self.problem.model.family).apply_inverse(
            self.compute_linear_predictor(problem, intercept, coef)
        )

    def compute_residuals(
        self, problem: Problem, intercept: float | None = None, coef: Array | None = None
    ) -> Array:
        eta = self.compute_linear_predictor(problem, intercept, coef)
        return self.likelihood.compute_residuals(problem.y, eta)

    def compute_deviance(self, intercept: float, coef: Array) -> float:
        return self._evaluate_answer(intercept, coef).deviance

    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        """Return μ - μ* for each row."""
        link, eta = get_link(self.problem.model.family), self._optimum.eta
        change = self._evaluate_answer(intercept, coef).change
        return np.asarray(link.apply_inverse(eta + change) - link.apply_inverse(eta))

    @np.errstate(all="ignore")
    def _evaluate_answer(self, intercept: float, coef: Array) -> _Evaluation:
        """Take one pass over the rows, unless this is the answer of the previous call."""
        parameters = np.append(intercept, coef)
        previous = self._last_evaluation
        if not (previous and np.array_equal(parameters, previous.parameters)):
            columns, error = self._columns, (parameters[1:] - self.coef) - self._coef_remainder
            center = round_to_float(columns.predict_at_mean(intercept, coef) - self._eta_at_mean)
            change = center + columns.multiply_centered(self.problem.design.to_dense(), error)
            deviance = self.sum_deviance(self._optimum.eta + change)
            self._last_evaluation = previous = _Evaluation(parameters, center, change, deviance)
        return previous

    def compute_fitted_distance(self, coef: Array, other: Array) -> float:
        return self._columns.compute_fitted_distance(coef, other)

    @np.errstate(all="ignore")
    def measure_difference(self, intercept: float, coef: Array) -> SolutionDifference:
        """Measure a finite answer, in units of η. This takes one pass over the rows."""
        coef = np.asarray(coef, float)
        error = (coef - self.coef) - self._coef_remainder
        _, center, _, deviance = self._evaluate_answer(intercept, coef)
        penalty_change = 2 * (
            compute_penalty(self.problem, coef) - compute_penalty(self.problem, self.coef)
        )
        return SolutionDifference(
            terms=(coef - self.coef) * self.std[:-1],
            center=center,
            fitted=self.compute_fitted_distance(error, np.zeros(len(error))),
            objective=(deviance - self.deviance + penalty_change) / (self.null_deviance or 1.0),
            r2=1 - deviance / self.null_deviance if self.null_deviance else None,
            r2_uncentered=None,
        )

    @np.errstate(all="ignore")
    def compute_scores(self, intercept: float, coef: Array, test: Problem) -> Scores:
        """Score held-out rows. `r2` is the share of their own null deviance that is explained."""
        eta = self.compute_linear_predictor(test, intercept, np.asarray(coef, float))
        null_deviance = compute_null_deviance(replace(test, model=self.problem.model))
        is_unique = self._columns.has_unique_predictions(test)
        return score_predictor(self.likelihood, test, eta, null_deviance, is_unique)


@np.errstate(all="ignore")
def score_predictor(
    likelihood: Likelihood, test: Problem, eta: Array, null_deviance: float, is_unique: bool
) -> Scores:
    residuals, weights = likelihood.compute_residuals(test.y, eta), test.row_weights
    log_likelihoods = likelihood.compute_log_likelihood(test.y, eta)
    return Scores(
        r2=finite_or_none(1 - weights @ likelihood.compute_deviance(test.y, eta) / null_deviance),
        rmse=finite_or_none(np.sqrt(np.average(residuals**2, weights=weights))),
        mae=finite_or_none(np.average(np.abs(residuals), weights=weights)),
        log_loss=finite_or_none(-np.average(log_likelihoods, weights=weights)),
        unique=is_unique,
    )


def compute_null_deviance(problem: Problem) -> float:
    """Return the deviance of the best fit that has only an intercept and the offset."""
    return problem.compute_once("null deviance", partial(_fit_null_model, problem))


@np.errstate(all="ignore")
def _fit_null_model(problem: Problem) -> float:
    if problem.concentration and problem.concentration.null_deviance is not None:
        return problem.concentration.null_deviance
    family, weights, y = problem.model.family, problem.row_weights, problem.y
    likelihood, mean = get_likelihood(family), np.average(y, weights=weights)
    is_constant = problem.offset is None and (y == y[0]).all()
    if is_constant or not family.target_range.contains_strictly(mean):
        return 0.0
    eta = get_link(family).apply(np.full(1, mean))
    if problem.offset is not None:
        from scipy.optimize import brentq

        def sum_scores(shift: float) -> float:
            return float(np.clip(weights @ likelihood.compute_score(y, eta + shift), -1e300, 1e300))

        # For a canonical link, the first bracket holds the root: it covers μ = mean in every row.
        unit = float(np.min(1 / likelihood.bound_curvature_rate(eta)))
        eta, margin = eta + problem.offset, unit
        lower, upper = -problem.offset.max(), -problem.offset.min()
        while sum_scores(lower - margin) < 0 or sum_scores(upper + margin) > 0:
            margin *= 2
        eta += brentq(sum_scores, lower - margin, upper + margin, xtol=1e-12 * unit, maxiter=5000)
    return float(weights @ likelihood.compute_deviance(y, eta))


def _solve_columns(problem: Problem, alpha: float) -> LeastSquaresSolution:
    gram = compute_rounded_gram(problem.design.to_dense(), problem.y, problem.row_weights)
    return LeastSquaresSolution(Moments(to_least_squares(problem, alpha), gram=gram))


def _iter_starts(problem: Problem, columns: LeastSquaresSolution) -> Iterator[Array | None]:
    """Yield `problem.start` if steps are costly and it beats the null model, then the default."""
    start = problem.start
    if start and is_tall(problem.design.shape) and len(start.coef) == len(problem.terms):
        values = np.append(start.intercept * problem.intercept, start.coef)
        if np.isfinite(values).all():
            eta = compute_predictor(problem, columns, parameters := to_fractions(values))
            deviances = get_likelihood(problem.model.family).compute_deviance(problem.y, eta)
            if problem.row_weights @ deviances < compute_null_deviance(problem):
                yield parameters
    yield None


def _find_optimum(problem: Problem, columns: LeastSquaresSolution) -> Optimum:
    optimum = None
    if problem.model.estimates_theta:
        optimum = estimate_theta(problem, columns)
    else:
        for start in _iter_starts(problem, columns):
            parameters = take_damped_steps(problem, columns, start)
            if parameters is not None:
                optimum = certify_optimum(problem, len(columns.basis), parameters)
            if optimum:
                break
    if optimum is None:
        check_separation(problem, SOLVER_TOLERANCE)
        raise InputError(
            f"{problem.name}: the {problem.model.kind} optimum cannot be located to 14 digits, "
            f"because the Hessian there is singular in float64. Raise {format_option('alpha')}, or "
            "leave out nearly collinear columns and rows with extreme values or offsets."
        )
    return optimum


@np.errstate(all="ignore")
def solve_glm_reference(problem: Problem) -> GlmReference:
    """Solve a GLM. Raise `SeparationError` if it has no finite optimum."""
    family = set_theta(problem, 1.0).model.family  # any θ gives the scale of the curvature
    likelihood = get_likelihood(family)
    problem.check_target_range()
    check_constant_target(problem)
    # Scale the penalty so that the Hessian of `columns` resembles that of the null model.
    null_eta = get_link(family).apply(np.average(problem.y, weights=problem.weights, keepdims=True))
    curvature = np.nan_to_num(likelihood.compute_curvature(null_eta)).item() or 1.0
    with use_row_threads(is_tall(problem.design.shape)):
        columns = _solve_columns(problem, problem.model.alpha / curvature)
        check_weights_keep_rank(columns)
        return GlmReference(problem, columns)
