"""The squared loss: ols, ridge, lasso and elastic-net."""

import math
from collections.abc import Iterator
from typing import override

import numpy as np

from regbench.evaluation import diagnosis
from regbench.evaluation.accuracy import ErrorMetrics, stack_parameters
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.stability import StabilityBound
from regbench.inputs.problem import Problem
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit
from regbench.reference.covariance import CovarianceEstimator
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
        self,
        fit: Fit,
        errors: ErrorMetrics,
        dtype: str,
        rtol: float,
        experiment: Experiment | None,
        half_units: Array | None,
    ) -> Cause:
        bound = self.stability_bounds[dtype]
        return diagnosis.diagnose_fit(fit, errors, bound, rtol, experiment, half_units)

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
    def iter_covariances(self, fit: Fit | None = None) -> Iterator[tuple[str, CovarianceEstimator]]:
        problem, reference = self.problem, self.reference
        if fit is None:
            yield "", reference.factorization.covariance
            return
        residuals = reference.compute_residuals(problem, fit.intercept, fit.coef)
        rmse = math.sqrt(np.average(residuals**2, weights=problem.row_weights))
        parameters, rank = stack_parameters(reference, fit.intercept, fit.coef), reference.rank
        yield "", CovarianceEstimator(problem, parameters, rank, reference, lambda: residuals, rmse)

    @property
    @override
    def unit_stderr(self) -> float:
        """σ / sqrt(n), with σ² = SSE / (n - rank), or SSE / n if n = rank."""
        row_count = len(self.problem.y)
        df_resid = row_count - self.reference.rank - self.problem.absorbed_rank
        return self.reference.rmse / math.sqrt(df_resid if df_resid > 0 else row_count)

    @property
    @override
    def prediction_stderr(self) -> float:
        return self.unit_stderr * math.sqrt(self.reference.rank)

    @property
    @override
    def residual_rmse(self) -> float:
        return self.reference.rmse
