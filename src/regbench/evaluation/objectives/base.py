"""The interface between a loss function and the verdict rules."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from regbench.evaluation.accuracy import (
    ErrorMetrics,
    compute_residual_noise,
    compute_sensitivities,
    measure_errors,
    stack_parameters,
)
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.stability import RoundingBound
from regbench.inputs.problem import Problem
from regbench.protocol import EXACT_FIT_RESIDUAL, Array, Fit
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.interface import Reference
from regbench.results.schema import ReferenceSolution, Scores

# An error above this fraction of both a coefficient and its standard error is never `agree`.
MATERIAL_FRACTION = 0.1
# A robust standard error under this fraction of the classical one is degenerate, as for the
# indicator of a cluster.
MIN_ROBUST_STDERR_RATIO = 0.01


@dataclass(frozen=True)
class R2Convention:
    """One definition of R², evaluated for an answer."""

    description: str  # a noun phrase
    value: float
    is_accepted: bool  # False if a library that reports this value is wrong


class Objective(ABC):
    """One problem under one loss: its reference, errors, stability bound, diagnosis and scores.

    The constructor solves the problem exactly. Parameter vectors have the intercept first, if the
    problem has one.
    """

    reference: Reference
    stability_bounds: Mapping[str, RoundingBound[Any]]  # by dtype
    min_target_std = 0.0  # as in `measure_errors`
    min_stderr_rtol = 0.0  # the least relative tolerance for a reported standard error

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        self.problem, self.cov_type = problem, cov_type

    @classmethod
    def validate_problem(cls, problem: Problem) -> None:
        """Raise `InputError` if the loss is undefined on `problem` or has no finite minimum."""
        return

    def measure_errors(self, intercept: float, coef: Array) -> ErrorMetrics:
        return measure_errors(self.reference, intercept, coef, self.min_target_std)

    @abstractmethod
    def diagnose_fit(
        self,
        fit: Fit,
        errors: ErrorMetrics,
        dtype: str,
        rtol: float,
        experiment: Experiment | None,
        half_units: Array | None,
    ) -> Cause:
        """Test this loss's fault hypotheses on an answer that disagrees.

        `half_units` is `PrintedRounding.coef`, for an answer from a table.
        """

    @abstractmethod
    def explain_precision_limit(self, dtype: str) -> Cause:
        """Explain why a stable solver misses the tolerance in `dtype`."""

    @abstractmethod
    def iter_r2_conventions(self, fit: Fit, errors: ErrorMetrics) -> Iterator[R2Convention]:
        """Yield the other definitions of R² that a library may report for `fit`."""

    @abstractmethod
    def compute_prediction_errors(self, intercept: float, coef: Array) -> Array:
        """Return the answer's predictions minus the reference's, (row_count,), in units of y."""

    @abstractmethod
    def compute_joint_distance(self, errors: ErrorMetrics) -> float:
        """Return D = ‖√W (η - η*)‖ / σ, for the working weights W and the dispersion σ².

        Without a penalty, D is the largest error of any coefficient, contrast or prediction, in its
        own classical standard errors. It is not finite if the answer is not, or if σ is zero.
        """

    def compute_secant_distance(self, fit: Fit, errors: ErrorMetrics) -> float:
        """Return D with W = w (μ - μ*) / (η - η*), which is positive even where μ* is saturated."""
        return self.compute_joint_distance(errors)

    def iter_covariances(self, fit: Fit | None = None) -> Iterator[tuple[str, CovarianceEstimator]]:
        """Yield each accepted estimator, regbench's first, at `fit` or else at the optimum.

        The label names its information matrix, and is empty if there is only one.
        """
        yield from ()

    def compute_error_sketch(self, errors: ErrorMetrics) -> tuple[float, ...]:
        """Return `Result.sketch`, which is empty if the results hold every coefficient."""
        return ()

    def compute_theta_distance(self, theta: float) -> float:
        """Return the error of an estimate of θ, in its standard errors; 0 if θ is not estimated."""
        return 0.0

    @property
    @abstractmethod
    def residual_rmse(self) -> float:
        """The RMS residual in units of η, if the standard errors scale with it; otherwise inf."""

    @property
    @abstractmethod
    def unit_stderr(self) -> float:
        """The standard error of a coefficient whose sensitivity (`compute_sensitivities`) is 1."""

    @property
    @abstractmethod
    def prediction_stderr(self) -> float:
        """The RMS standard error of the fitted linear predictor."""

    @cached_property
    def _data_rounding(self) -> float:
        """The residual that saving the data to 15 significant digits can cause."""
        return 32 * compute_residual_noise(self.reference, "float64", self.min_target_std)

    @property
    def is_exact_fit(self) -> bool:
        """Whether the residuals, and so the standard errors, are only rounding of the data."""
        target_std = max(self.reference.std[-1], self.min_target_std)
        return bool(self.residual_rmse <= max(EXACT_FIT_RESIDUAL * target_std, self._data_rounding))

    def is_stderr_resolved(self, dtype: str, rtol: float) -> bool:
        """Return whether `dtype` can compute the standard errors to a relative `rtol`."""
        noise = compute_residual_noise(self.reference, dtype, self.min_target_std)
        return self.residual_rmse * rtol > noise

    def compute_deviance(self, intercept: float, coef: Array) -> float | None:
        """Return an answer's deviance, or None if the loss does not report one."""
        return None

    def compute_scores(self, intercept: float, coef: Array) -> Scores | None:
        """Score a finite answer on the held-out rows. None if there are none."""
        test = self.problem.test
        return self.reference.compute_scores(intercept, coef, test) if test else None

    def describe_reference(self) -> ReferenceSolution:
        reference = self.reference
        stderr = () if self.stderr is None else self.stderr.tolist()
        return ReferenceSolution(
            intercept=reference.intercept,
            coef=tuple(reference.coef.tolist()),
            r2=reference.r2,
            rank=self.rank,
            dependent=tuple(self.problem.terms[index] for index in reference.dependent),
            test=reference.test,
            stderr=tuple(value if math.isfinite(value) else None for value in stderr),
        )

    def format_parameter_name(self, index: int, term_prefix: str = "") -> str:
        index -= self.problem.intercept
        return f"{term_prefix}{self.problem.terms[index]!r}" if index >= 0 else "the intercept"

    @property
    def parameters(self) -> Array:
        return self.reference.parameters

    @cached_property
    def rank(self) -> int:
        return self.reference.factorization.rank

    @cached_property
    def sensitivities(self) -> Array:
        return compute_sensitivities(self.reference)

    @cached_property
    def stderr(self) -> Array | None:
        """Of type `cov_type`. NaN where undefined, and None for a penalised fit."""
        return self.reference.factorization.covariance.compute_stderr(self.cov_type)

    @cached_property
    def is_identified(self) -> Array:
        """For each parameter, whether every optimal fit gives it the same value."""
        reference, columns = self.reference, self.reference.factorization.columns
        is_identified = np.ones(len(reference.coef), bool)
        is_identified[reference.dependent] = False
        return stack_parameters(reference, columns.is_intercept_unique, is_identified) > 0

    @cached_property
    def error_units(self) -> Array:
        """The standard errors in which a parameter's error is measured.

        Where `stderr` is undefined, as for a penalised fit, they are σ sqrt(diag(H⁻¹) / n).
        """
        approximation = self.unit_stderr * self.sensitivities
        if self.stderr is None:
            return approximation
        return np.where(self.stderr > 0, self.stderr, approximation)

    @cached_property
    def stderr_limit_units(self) -> Array:
        """`error_units`, raised where they are degenerate, and infinite where not identified."""
        classical = self.unit_stderr * self.sensitivities
        units = np.maximum(self.error_units, MIN_ROBUST_STDERR_RATIO * classical)
        return np.where(self.is_identified, units, np.inf)

    @cached_property
    def material_errors(self) -> Array:
        """For each parameter, the error above which an answer is never `agree`."""
        magnitudes = np.maximum(np.abs(self.parameters), self.error_units)
        material_errors = np.where(self.is_identified, MATERIAL_FRACTION * magnitudes, np.inf)
        if not self.is_exact_fit:
            return material_errors
        # In data with no noise, a term that the formula lacks has an exact coefficient that is only
        # rounding: statistically zero, or with an effect below the rounding of y.
        from scipy.special import stdtrit

        reference = self.reference
        degrees_of_freedom = max(len(self.problem.y) - self.rank, 1)
        sampling_error = stdtrit(degrees_of_freedom, 1 - 1e-5) * self.error_units
        rounding_error = self._data_rounding * self.sensitivities
        if self.residual_rmse:  # the standard errors already include the effect of collinearity
            std = np.where(reference.std[:-1] > 0, reference.std[:-1], np.inf)
            rounding_error[-len(std) :] = self._data_rounding / std
        is_zero = np.abs(self.parameters) <= sampling_error + rounding_error
        return np.where(is_zero, np.inf, material_errors)
