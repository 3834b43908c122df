"""Generalised linear models with a canonical link and a dispersion of 1."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, count_digits
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.stability import BaseStabilityBound
from regbench.evaluation.stable_solver import LeastSquaresSystem
from regbench.inputs.problem import Problem
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit
from regbench.reference.glm import GlmReference, solve_glm_reference
from regbench.reference.separation import check_separation
from regbench.reference.solution import LeastSquaresSolution
from regbench.reference.working_problem import solve_working_problem
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ReferenceSolution


class GlmStabilityBound(BaseStabilityBound[GlmReference]):
    """The stable solver takes one step of iteratively reweighted least squares at the optimum.

    The optimum is a fixed point of that step, so the step's error is the rounding error of Newton's
    method once it has converged.
    """

    @override
    def _build_system(self) -> LeastSquaresSystem:
        """Weights w V(μ) and the working response z = η - offset + (y - μ) / V(μ)."""
        reference, problem = self.reference, self.reference.problem
        predictor = reference.compute_linear_predictor(problem)
        variance = reference.likelihood.compute_curvature(predictor)
        # Any positive V keeps the fixed point, and this floor keeps z within float32's range.
        variance = np.maximum(variance, 1e-20 * variance.max())
        response = predictor + reference.compute_residuals(problem) / variance
        if problem.offset is not None:
            response -= problem.offset.astype(self.dtype)
        weights = problem.row_weights * variance
        columns = np.arange(len(reference.coef))
        l2 = reference.l2 * float(problem.total_weight / weights.sum())
        return LeastSquaresSystem(
            problem.design,
            response,
            weights,
            problem.intercept,
            columns,
            np.zeros(len(columns)),
            l2,
        )


class GeneralizedLinearModel(Objective):
    """Errors are those of the linear predictor, and R² is 1 - deviance / null deviance."""

    reference: GlmReference
    min_target_std = 1.0  # η has no units, and its standard deviation can be zero
    # R's glm and statsmodels' GLM take standard errors from the weights of the last iterate but
    # one, whose error is about the square root of their tolerance of 1e-8.
    min_stderr_rtol = 1e-4

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        super().__init__(problem, cov_type)
        self.reference = solve_glm_reference(problem)
        self.stability_bounds = {
            dtype: GlmStabilityBound(self.reference, dtype, self.min_target_std)
            for dtype in DEFAULT_TOLERANCES
        }

    @classmethod
    @override
    def validate_problem(cls, problem: Problem) -> None:
        problem.check_target_range()
        check_separation(problem)

    @override
    def diagnose_fit(
        self, fit: Fit, errors: ErrorMetrics, dtype: str, rtol: float, experiment: Experiment | None
    ) -> Cause:
        exact = Fit(self.reference.intercept, self.reference.coef)
        return diagnosis.diagnose_glm_fit(fit, self.problem, exact, dtype, experiment)

    @override
    def explain_precision_limit(self, dtype: str) -> Cause:
        bound = self.stability_bounds[dtype]
        remedy = "Centre the columns, and drop one of any that are nearly collinear"
        return Cause(
            CauseKind.PRECISION,
            f"A stable solver gets only {count_digits(bound.stable_error):.1f} digits here in "
            f"{dtype}. {remedy}{', or use float64' if dtype == 'float32' else ''}.",
        )

    @override
    def iter_r2_conventions(self, fit: Fit, errors: ErrorMetrics) -> Iterator[R2Convention]:
        if errors.r2 is None or not math.isfinite(errors.r2):
            return
        reference = self.reference
        likelihood_gain = errors.r2 * reference.null_deviance / 2  # over the null model's
        null_likelihood = (
            reference.log_likelihood - (reference.null_deviance - reference.deviance) / 2
        )
        if null_likelihood:
            yield R2Convention("McFadden's pseudo-R²", likelihood_gain / -null_likelihood, True)
        with np.errstate(over="ignore"):
            cox_snell = -float(np.expm1(-2 * likelihood_gain / len(self.problem.y)))
        yield R2Convention("Cox and Snell's pseudo-R²", cox_snell, True)

    @cached_property
    def _exact_predictions(self) -> Array:
        return self.reference.predict(self.problem)

    @override
    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        errors: Array = self.reference.predict(self.problem, intercept, coef)
        return np.asarray(errors - self._exact_predictions)

    def _compute_predictor_errors(self, errors: ErrorMetrics) -> Array:
        coef_errors = errors.parameter_errors[self.problem.intercept :]
        centered_errors = self.reference.factorization.columns.multiply_centered(
            self.problem.design.to_dense(), coef_errors
        )
        return errors.signed_mean_error + centered_errors

    @override
    @np.errstate(all="ignore")
    def compute_joint_distance(self, errors: ErrorMetrics) -> float:
        predictor_errors = self._compute_predictor_errors(errors)
        return math.sqrt(self.reference.working_weights @ predictor_errors**2)

    @override
    @np.errstate(all="ignore")
    def compute_secant_distance(self, fit: Fit, errors: ErrorMetrics) -> float:
        """σ² is min(1, mean(w) var(y) / mean(V)), which is small for tiny weights or rates."""
        y, weights = self.problem.y, self.problem.row_weights
        mean_errors = self.compute_prediction_errors(fit.intercept, fit.coef)
        divergence = weights @ np.abs(mean_errors * self._compute_predictor_errors(errors))
        sst = weights @ (y - np.average(y, weights=weights)) ** 2
        dispersion = min(weights.mean() * sst / self.reference.working_weights.sum(), 1.0)
        return math.sqrt(divergence / dispersion)

    @override
    def solve_working_problem(self, fit: Fit) -> LeastSquaresSolution:
        eta = self.reference.compute_linear_predictor(self.problem, fit.intercept, fit.coef)
        return solve_working_problem(self.problem, eta, not len(self.reference.dependent))

    @property
    @override
    def unit_stderr(self) -> float:
        return 1 / math.sqrt(self.problem.total_weight)

    @property
    @override
    def prediction_stderr(self) -> float:
        return math.sqrt(self.reference.factorization.rank / self.reference.working_weights.sum())

    @override
    def compute_deviance(self, intercept: float, coef: Array) -> float:
        return self.reference.compute_deviance(intercept, coef)

    @override
    def describe_reference(self) -> ReferenceSolution:
        return replace(
            super().describe_reference(),
            deviance=self.reference.deviance,
            null_deviance=self.reference.null_deviance,
        )
