"""Generalised linear models."""

import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, compute_predictor_unit, count_digits
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.null_model import compute_null_log_likelihood
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.stability import BaseStabilityBound
from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.families import get_likelihood
from regbench.reference.glm import GlmReference, solve_glm_reference
from regbench.reference.separation import check_separation
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ReferenceSolution


class GlmStabilityBound(BaseStabilityBound[GlmReference]):
    """The stable solver takes one step of iteratively reweighted least squares at the optimum.

    The optimum is a fixed point of that step, so the step's error is the rounding error of Newton's
    method once it has converged.
    """

    @override
    def _compute_working_rows(self) -> tuple[Array, Array]:
        """The working response η + score / I, and the weights w I.

        I is the larger of the observed and the expected information. An outlier's expected
        information can vanish, and its huge response would inflate the rounding error.
        """
        reference, problem = self.reference, self.reference.problem
        predictor = reference.compute_linear_predictor(problem)
        score, observed = reference.likelihood.compute_derivatives(problem.y, predictor)
        information = np.maximum(observed, reference.likelihood.compute_curvature(predictor))
        # Any positive I keeps the fixed point, and this floor keeps the response within float32.
        information = np.maximum(information, 1e-20 * information.max())
        return predictor + score / information, problem.row_weights * information


class GeneralizedLinearModel(Objective):
    """Errors are those of the linear predictor, and R² is 1 - deviance / null deviance."""

    reference: GlmReference
    stability_bounds: dict[str, GlmStabilityBound]
    # R's glm and statsmodels' GLM take standard errors from the weights of the last iterate but
    # one, whose error is about the square root of their tolerance of 1e-8.
    min_stderr_rtol = 1e-4

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        self.reference = solve_glm_reference(problem)
        super().__init__(self.reference.problem, cov_type)  # its model has the estimate of θ
        self.min_target_std = compute_predictor_unit(problem)  # std(η) can be zero
        self._joint_distances: dict[bytes, float] = {}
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
        self,
        fit: Fit,
        errors: ErrorMetrics,
        dtype: str,
        rtol: float,
        experiment: Experiment | None,
        half_units: Array | None,
    ) -> Cause:
        exact = Fit(self.reference.intercept, self.reference.coef)
        return diagnosis.diagnose_glm_fit(fit, self.problem, exact, dtype, experiment, half_units)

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
        excess = (reference.null_deviance * (1 - errors.r2) - reference.deviance) / self._dispersion
        log_likelihood = reference.log_likelihood - excess / 2
        for null_likelihood in self._iter_null_likelihoods():
            gain = log_likelihood - null_likelihood
            if null_likelihood:
                yield R2Convention("McFadden's pseudo-R²", gain / -null_likelihood, True)
            with np.errstate(over="ignore"):
                cox_snell = -float(np.expm1(-2 * gain / len(self.problem.y)))
            yield R2Convention("Cox and Snell's pseudo-R²", cox_snell, True)

    def _iter_null_likelihoods(self) -> Iterator[float]:
        """Yield the null model's log-likelihood; then, if θ is estimated, that with its own θ."""
        reference = self.reference
        gain = (reference.null_deviance - reference.deviance) / self._dispersion / 2
        yield reference.log_likelihood - gain
        if (log_likelihood := compute_null_log_likelihood(self.problem)) is not None:
            yield log_likelihood

    @cached_property
    def _exact_eta(self) -> Array:
        return self.reference.compute_linear_predictor(self.problem)

    @cached_property
    def _pearson_chi2(self) -> float:
        return self.reference.factorization.covariance.pearson_chi2

    @cached_property
    def _dispersion(self) -> float:
        """σ²: χ² / (n - rank), or χ² / n if n = rank. It is positive even for an exact fit."""
        if not self.problem.model.family.has_dispersion:
            return 1.0
        row_count = len(self.problem.y)
        degrees_of_freedom = row_count - self.reference.factorization.rank or row_count
        return max(self._pearson_chi2 / degrees_of_freedom, sys.float_info.min)

    @property
    @override
    def residual_rmse(self) -> float:
        if not self.problem.model.family.has_dispersion:
            return math.inf
        return math.sqrt(self._pearson_chi2 / self.reference.working_weights.sum())

    @override
    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        return self.reference.compute_prediction_errors(intercept, coef)

    def _compute_predictor_errors(self, errors: ErrorMetrics) -> Array:
        coef_errors = errors.parameter_errors[self.problem.intercept :]
        centered_errors = self.reference.factorization.columns.multiply_centered(
            self.problem.design.to_dense(), coef_errors
        )
        return errors.signed_mean_error + centered_errors

    @override
    @np.errstate(all="ignore")
    def compute_joint_distance(self, errors: ErrorMetrics) -> float:
        key = np.append(errors.signed_mean_error, errors.parameter_errors).tobytes()
        if key not in self._joint_distances:  # each takes a pass over the rows
            squares = self.reference.working_weights @ self._compute_predictor_errors(errors) ** 2
            self._joint_distances[key] = math.sqrt(squares / self._dispersion)
        return self._joint_distances[key]

    @override
    @np.errstate(all="ignore")
    def compute_secant_distance(self, fit: Fit, errors: ErrorMetrics) -> float:
        """Without a dispersion, σ² is min(1, mean(w) var(y) / mean(V)): small for tiny weights."""
        y, weights, family = self.problem.y, self.problem.row_weights, self.problem.model.family
        likelihood, eta = self.reference.likelihood, self._exact_eta
        changes = self._compute_predictor_errors(errors)
        score_changes = likelihood.compute_score(y, eta + changes) - likelihood.compute_score(
            y, eta
        )
        dispersion = self._dispersion
        if not family.has_dispersion:
            slopes = get_link(family).differentiate_inverse(eta)
            total_variance = np.nansum(weights * slopes**2 / likelihood.compute_curvature(eta))
            sst = weights @ (y - np.average(y, weights=weights)) ** 2
            dispersion = min(weights.mean() * sst / total_variance, 1.0)
        return math.sqrt(weights @ np.abs(score_changes * changes) / dispersion)

    @override
    def iter_covariances(self, fit: Fit | None = None) -> Iterator[tuple[str, CovarianceEstimator]]:
        if fit is None:
            return self.reference.iter_covariances()
        return self.reference.iter_covariances(fit.intercept, fit.coef)

    @override
    @np.errstate(all="ignore")
    def compute_theta_distance(self, theta: float) -> float:
        """Return the root of the likelihood-ratio statistic, at the exact coefficients."""
        problem = self.problem
        if not problem.model.estimates_theta:
            return 0.0
        if not 0 < theta < math.inf:
            return math.inf
        exact, other = (
            get_likelihood(family).compute_log_likelihood(problem.y, self._exact_eta)
            for family in (problem.model.family, problem.model.family.with_parameter(theta))
        )
        return math.sqrt(2 * abs(problem.row_weights @ (exact - other)))

    @property
    @override
    def unit_stderr(self) -> float:
        return math.sqrt(self._dispersion / self.problem.total_weight)

    @property
    @override
    def prediction_stderr(self) -> float:
        information = self.reference.working_weights.sum()
        return math.sqrt(self._dispersion * self.reference.factorization.rank / information)

    @override
    def compute_deviance(self, intercept: float, coef: Array) -> float:
        return self.reference.compute_deviance(intercept, coef)

    @override
    def describe_reference(self) -> ReferenceSolution:
        return replace(
            super().describe_reference(),
            deviance=self.reference.deviance,
            null_deviance=self.reference.null_deviance,
            dispersion=self._dispersion if self.problem.model.family.has_dispersion else None,
        )
