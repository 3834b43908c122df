"""The squared loss: ols, ridge, lasso and elastic-net."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import override

import numpy as np

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, compute_residual_noise, compute_sensitivities
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.stability import StabilityBound
from regbench.inputs.problem import Problem
from regbench.protocol import DEFAULT_TOLERANCES, EXACT_FIT_RESIDUAL, Array, Fit
from regbench.reference.least_squares import LeastSquaresReference, solve_least_squares_reference


class LeastSquares(Objective):
    reference: LeastSquaresReference
    stability_bounds: dict[str, StabilityBound]

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        super().__init__(problem, cov_type)
        self.reference = solve_least_squares_reference(problem)
        self.stability_bounds = {
            dtype: StabilityBound(self.reference, dtype) for dtype in DEFAULT_TOLERANCES
        }

    @override
    def diagnose_fit(
        self, fit: Fit, errors: ErrorMetrics, dtype: str, rtol: float, experiment: Experiment | None
    ) -> Cause:
        bound = self.stability_bounds[dtype]
        return diagnosis.diagnose_fit(fit, errors, bound, rtol, experiment)

    @override
    def explain_precision_limit(self, dtype: str) -> Cause:
        return diagnosis.explain_precision_limit(self.stability_bounds[dtype])

    @override
    def iter_r2_conventions(self, fit: Fit, errors: ErrorMetrics) -> Iterator[R2Convention]:
        if errors.r2_uncentered is not None:
            description = "the uncentred R², 1 - SSE / Σ y²"
            yield R2Convention(description, errors.r2_uncentered, is_accepted=not fit.r2_centred)

    @override
    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        reference = self.reference
        slope_errors = self.problem.design.multiply(coef - reference.coef)
        return slope_errors + (intercept - reference.intercept)

    @override
    def compute_joint_distance(self, errors: ErrorMetrics) -> float:
        return errors.prediction_rmse / self.unit_stderr if self.unit_stderr else math.inf

    @override
    def solve_working_problem(self, fit: Fit) -> LeastSquaresReference:
        return self.reference

    @property
    @override
    def unit_stderr(self) -> float:
        """σ / sqrt(n), with σ² = SSE / (n - rank), or SSE / n if n = rank."""
        row_count = len(self.problem.y)
        return self.reference.rmse / math.sqrt(row_count - self.reference.rank or row_count)

    @property
    @override
    def prediction_stderr(self) -> float:
        return self.unit_stderr * math.sqrt(self.reference.rank)

    @cached_property
    def _data_rounding(self) -> float:
        """The residual that saving the data to 15 significant digits can cause."""
        return 32 * compute_residual_noise(self.reference, "float64")

    @property
    @override
    def is_exact_fit(self) -> bool:
        max_residual = max(EXACT_FIT_RESIDUAL * self.reference.std[-1], self._data_rounding)
        return bool(self.reference.rmse <= max_residual)

    @override
    def is_stderr_resolved(self, dtype: str, rtol: float) -> bool:
        return self.reference.rmse * rtol > compute_residual_noise(self.reference, dtype)

    @cached_property
    @override
    def material_errors(self) -> Array:
        material_errors = super().material_errors
        if not self.is_exact_fit:
            return material_errors
        # In data with no noise, a term that the formula lacks has an exact coefficient that is only
        # rounding: statistically zero, or with an effect below the rounding of y.
        from scipy.special import stdtrit

        reference = self.reference
        degrees_of_freedom = max(len(self.problem.y) - reference.rank, 1)
        sampling_error = stdtrit(degrees_of_freedom, 1 - 1e-5) * self.error_units
        rounding_error = self._data_rounding * compute_sensitivities(reference)
        if reference.rmse:  # the standard errors already include the effect of collinearity
            std = np.where(reference.std[:-1] > 0, reference.std[:-1], np.inf)
            rounding_error[-len(std) :] = self._data_rounding / std
        is_zero = np.abs(self.parameters) <= sampling_error + rounding_error
        return np.where(is_zero, np.inf, material_errors)
