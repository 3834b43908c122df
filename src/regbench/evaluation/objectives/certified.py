"""Any family on a sparse design that is too large for the exact reference."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, compute_min_r2, stack_parameters
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.stability import RoundingBound
from regbench.inputs.problem import Problem
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit
from regbench.reference.certified import (
    CertifiedReference,
    compute_eta_unit,
    solve_certified_reference,
)
from regbench.results.schema import ReferenceSolution

MAX_LIMITED_ERROR = 0.1  # a larger relative error is useless, even if rounding causes it
_SKETCH_LENGTH = 8


class GradientBound(RoundingBound[CertifiedReference]):
    """An iterative solver can do no better than a gradient that is only rounding error."""

    @override
    def is_within_bound(
        self, errors: ErrorMetrics, rtol: float, material_errors: Array, material_rmse: float
    ) -> bool:
        reference, coef = self.reference, errors.parameter_errors[-len(self.reference.coef) :]
        fitted_std = reference.compute_fitted_distance(reference.coef, 0 * coef)
        return (
            errors.max_error <= MAX_LIMITED_ERROR
            and errors.fitted_error * self.target_std <= MAX_LIMITED_ERROR * fitted_std
            and (errors.r2 is None or errors.r2 >= compute_min_r2(reference.r2 or 0.0))
            and self.is_stationary(errors)
        )

    @np.errstate(all="ignore")
    def is_stationary(self, errors: ErrorMetrics) -> bool:
        """Return whether ‖g / √h‖ ≤ ‖e / √h‖, for the centred subgradient g and its rounding e.

        h is the Hessian's diagonal. e is that of the optimum, so large values excuse no error.
        """
        reference, problem = self.reference, self.reference.problem
        parameters = reference.parameters + errors.parameter_errors
        coef, scales = parameters[problem.intercept :], problem.penalty_scales
        eta = reference.compute_linear_predictor(problem, parameters[0] * problem.intercept, coef)
        scores = problem.row_weights * reference.likelihood.compute_score(problem.y, eta)
        gradient = reference.mean[:-1] * scores.sum() - problem.design.multiply_transposed(scores)
        gradient = gradient / problem.total_weight + reference.l2 * scales**2 * coef
        l1 = reference.l1 * scales
        gradient += np.where(coef == 0, np.clip(-gradient, -l1, l1), l1 * np.sign(coef))
        gradient = stack_parameters(reference, scores.sum() / problem.total_weight, gradient)
        units = reference.diagonal_sensitivities[not problem.intercept :]
        noise = self.eps * np.linalg.norm(units * self._gradient_magnitudes)
        return bool(np.linalg.norm(units * gradient) <= noise)

    @cached_property
    def _gradient_magnitudes(self) -> Array:
        """The sum of the absolute values that each entry of the mean gradient adds up."""
        reference, problem = self.reference, self.reference.problem
        X, weights = abs(problem.X), problem.row_weights / problem.total_weight
        score, curvature = reference.likelihood.compute_derivatives(problem.y, reference.eta)
        eta = X @ np.abs(reference.coef) + abs(reference.intercept) + np.abs(problem.row_offsets)
        rows = np.abs(score) + curvature * (eta + self.min_target_std)
        # Both bound |x - mean|ᵀ (w rows). The second, by Cauchy-Schwarz, ignores a large mean.
        centered = np.minimum(
            X.T @ (weights * rows) + np.abs(reference.mean[:-1]) * (weights @ rows),
            reference.std[:-1] * math.sqrt(weights @ rows**2),
        )
        columns = centered + X.T @ (weights * np.abs(score))
        return stack_parameters(reference, weights @ rows, columns)


class CertifiedObjective(Objective):
    """Needs only products with X.

    There are no standard errors, and `rank` bounds the effective number of parameters.
    """

    reference: CertifiedReference
    stability_bounds: dict[str, GradientBound]

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        super().__init__(problem, cov_type)
        self.reference, self.stderr = solve_certified_reference(problem), None
        reference, self._is_glm = self.reference, not problem.model.family.is_least_squares
        self.min_target_std = compute_eta_unit(problem) * self._is_glm
        self.stability_bounds = {
            dtype: GradientBound(reference, dtype, self.min_target_std)
            for dtype in DEFAULT_TOLERANCES
        }
        # Σ h / (h + l2), over the diagonal h of XᵀWX, bounds the trace of the hat matrix.
        scaled = reference.penalty_scales * reference.diagonal_sensitivities[1:]
        is_active = (reference.coef if reference.l1 else reference.std[:-1]) != 0
        trace = (1 - reference.l2 * scaled**2) @ is_active + problem.intercept
        self.rank = min(len(problem.y), math.ceil(trace))
        self.is_identified = np.full(len(self.parameters), not len(reference.dependent))
        self.sensitivities = reference.diagonal_sensitivities[not problem.intercept :].copy()
        if problem.intercept:  # as if the columns were uncorrelated
            means = stack_parameters(reference, 1.0, reference.mean[:-1])
            self.sensitivities[0] = np.linalg.norm(means * self.sensitivities)

    @override
    def measure_errors(self, intercept: float, coef: Array) -> ErrorMetrics:
        """The reference's own error is added, so that no result claims more than its bound."""
        errors = super().measure_errors(intercept, coef)
        return replace(errors, coef_error=errors.coef_error + self.reference.error_bound)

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
        dtypes = [dtype, "float32"] if (fit.coef.astype("float32") == fit.coef).all() else [dtype]
        stationary = (name for name in dtypes if self.stability_bounds[name].is_stationary(errors))
        return diagnosis.diagnose_sparse_fit(
            fit, errors, self.reference, dtype, next(stationary, None)
        )

    @override
    def explain_precision_limit(self, dtype: str) -> Cause:
        return diagnosis.explain_rounding(dtype)

    @override
    def iter_r2_conventions(self, fit: Fit, errors: ErrorMetrics) -> Iterator[R2Convention]:
        if errors.r2_uncentered is not None:
            description = "the uncentred R², 1 - SSE / Σ y²"
            yield R2Convention(description, errors.r2_uncentered, is_accepted=not fit.r2_centred)

    @override
    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        predict = self.reference.predict
        return np.asarray(predict(self.problem, intercept, coef) - predict(self.problem))

    @np.errstate(all="ignore")
    def _standardize_predictor_errors(self, errors: ErrorMetrics) -> Array:
        """Return √W (η - η*) / σ."""
        reference, coef_errors = self.reference, errors.parameter_errors[self.problem.intercept :]
        changes = errors.signed_mean_error + reference.multiply_centered(coef_errors)
        return np.asarray(np.sqrt(reference.working_weights / reference.dispersion) * changes)

    @override
    def compute_joint_distance(self, errors: ErrorMetrics) -> float:
        return float(np.hypot.reduce(self._standardize_predictor_errors(errors)))

    @override
    def compute_error_sketch(self, errors: ErrorMetrics) -> tuple[float, ...]:
        rows = self._standardize_predictor_errors(errors)
        if not np.isfinite(rows).all():
            return ()
        generator = np.random.RandomState(0)  # its stream is the same in every NumPy release
        values = (generator.standard_normal(len(rows)) @ rows for _ in range(_SKETCH_LENGTH))
        return tuple(float(f"{value:.3g}") for value in values)

    @property
    @override
    def residual_rmse(self) -> float:
        if not self.problem.model.family.has_dispersion:
            return math.inf
        return self.prediction_stderr * math.sqrt(len(self.problem.y) / max(self.rank, 1))

    @property
    @override
    def unit_stderr(self) -> float:
        return math.sqrt(self.reference.dispersion / self.problem.total_weight)

    @property
    @override
    def prediction_stderr(self) -> float:
        reference = self.reference
        return math.sqrt(reference.dispersion * max(self.rank, 1) / reference.working_weights.sum())

    @override
    def compute_deviance(self, intercept: float, coef: Array) -> float | None:
        r2 = self.measure_errors(intercept, coef).r2 if self._is_glm else None
        return None if r2 is None else (1 - r2) * self.reference.null_deviance

    @override
    def describe_reference(self) -> ReferenceSolution:
        reference, family = self.reference, self.problem.model.family
        return replace(
            super().describe_reference(),
            guarantee=reference.guarantee,
            error_bound=reference.error_bound,
            deviance=reference.deviance if self._is_glm else None,
            null_deviance=reference.null_deviance if self._is_glm else None,
            dispersion=reference.dispersion if self._is_glm and family.has_dispersion else None,
        )
