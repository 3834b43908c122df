"""The errors that rounding causes in a stable solver, which decide `limited` from `disagree`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import override

import numpy as np

from regbench.evaluation.accuracy import (
    ErrorMetrics,
    compute_min_r2,
    compute_residual_noise,
    compute_sensitivities,
    compute_solution_scale,
    measure_errors,
    stack_parameters,
)
from regbench.evaluation.stable_solver import Factorization, LeastSquaresSystem, StableSolver
from regbench.protocol import Array
from regbench.reference.interface import Reference
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.norms import compute_spectral_norm
from regbench.reference.rank import DECIMAL_ROUNDING

TRIAL_COUNT = 6  # row orders; one solve can have a small rounding error by chance
RANK_CUTOFFS = (0.5, 8.0, 32.0)  # in units of eps, relative to the largest singular value
# A further cut-off drops directions that are close to dependent by the reference's rank rule.
MAX_INPUT_ERROR = 2 * DECIMAL_ROUNDING
MAX_DEPENDENCY_RESIDUAL = 8.0  # in units of eps, on standardised columns
ROUNDING_MARGIN = 16.0  # over the errors at the smallest cut-off, which are random
TRUNCATION_MARGIN = 2.0  # over the errors at the larger cut-offs, which are systematic
MAX_BASIS_NOISE = 1e-3  # beyond it, no gap separates the dependency from the other directions
MAX_RELATIVE_R2_LOSS = 0.2  # beyond it, the smallest cut-off counts only if it is the best


@dataclass(frozen=True, eq=False)
class _StableAnswer:
    """One answer of the stable solver, and the errors that it makes acceptable in another."""

    errors: ErrorMetrics
    error_limits: Array  # in the order of `_list_compared_errors`
    parameter_limits: Array  # for `ErrorMetrics.parameter_errors`
    prediction_limit: float  # for `ErrorMetrics.prediction_rmse`
    min_effect: float  # the limits apply only to an answer with an effect |b| s at least this large

    @property
    def r2(self) -> float:
        return -math.inf if self.errors.r2 is None else self.errors.r2


def _is_more_accurate(errors: ErrorMetrics, other: ErrorMetrics, rtol: float) -> bool:
    """Whether the coefficients, fitted values and R² all have at most half the `other` errors."""
    return errors.mean_error <= max(other.mean_error, rtol) and all(
        2 * getattr(errors, name) <= getattr(other, name)
        for name in ("coef_error", "fitted_error", "r2_error")
    )


class BaseStabilityBound[ReferenceType: Reference](ABC):
    """What a stable solver achieves on one problem in one precision. Trials run on demand."""

    min_target_std = 0.0  # as in `measure_errors`

    def __init__(self, reference: ReferenceType, dtype: str) -> None:
        self.reference, self.dtype = reference, dtype
        self.eps = float(np.finfo(dtype).eps)
        self._trials: list[list[_StableAnswer]] = []  # indexed by trial, then by cut-off

    @abstractmethod
    def _build_system(self) -> LeastSquaresSystem:
        """Return the least-squares system whose exact solution is the reference."""

    @property
    @abstractmethod
    def _correlation(self) -> Array:
        """The correlation matrix of the columns, (term_count, term_count)."""

    def is_within_bound(
        self, errors: ErrorMetrics, rtol: float, material_errors: Array, material_rmse: float
    ) -> bool:
        """Return whether a stable solver does little better than the answer with these `errors`.

        Each error must be within `rtol` or a margin of the stable solver's, as must each parameter
        error above `material_errors`, and a `prediction_rmse` above `material_rmse`. R² must be
        within `MAX_R2_LOSS` of the stable solver's.
        """
        if not math.isfinite(errors.max_error):
            return False
        actual = self._list_compared_errors(errors)
        coef = self.reference.coef + errors.parameter_errors[-len(self.reference.coef) :]
        max_effect = np.abs(coef * self.reference.std[:-1]).max()
        r2 = math.inf if errors.r2 is None else errors.r2
        for trial_count in range(1, TRIAL_COUNT + 1):
            trials = self._run_trials(trial_count)
            answers_by_cutoff = list(zip(*trials, strict=True))
            attainable_r2 = max(map(self._compute_attained_r2, answers_by_cutoff))
            min_r2 = compute_min_r2(attainable_r2)
            answers = [answer for trial in trials for answer in trial]
            if r2 < attainable_r2 - MAX_RELATIVE_R2_LOSS * abs(attainable_r2):
                # The wide margin for random errors cannot excuse so large a loss, if another
                # cut-off avoids those errors.
                best = min(answers_by_cutoff, key=lambda g: max(a.errors.r2_error for a in g))
                noisy = [a for a in answers_by_cutoff[0] if not a.min_effect and a not in best]
                answers = [answer for answer in answers if answer not in noisy]
            answers = [a for a in answers if a.r2 >= min_r2 or a.min_effect] or answers
            answers = [answer for answer in answers if answer.min_effect <= max_effect] or answers
            limits = np.maximum(np.max([a.error_limits for a in answers], axis=0), rtol)
            parameter_limits = np.max([a.parameter_limits for a in answers], axis=0)
            parameter_limits = np.maximum(parameter_limits, material_errors)
            is_within_limits = (actual <= limits).all() and (
                np.abs(errors.parameter_errors) <= parameter_limits
            ).all()
            is_more_accurate = all(_is_more_accurate(errors, a.errors, rtol) for a in answers)
            prediction_limit = max(material_rmse, *(a.prediction_limit for a in answers))
            keeps_fit = r2 >= min_r2 and errors.prediction_rmse <= prediction_limit
            if keeps_fit and (is_within_limits or is_more_accurate):
                return True
            if trial_count > 1 and (actual / 1e3 > limits).any():
                break
        return False

    def _compute_attained_r2(self, answers: Sequence[_StableAnswer]) -> float:
        """Return the R² that one cut-off reaches in every row order, up to the exact R².

        Fitting the rounding noise of dependent columns can exceed the exact R².
        """
        exact_r2 = math.inf if self.reference.r2 is None else self.reference.r2
        return min(exact_r2, *(answer.r2 for answer in answers))

    @property
    def stable_error(self) -> float:
        """The largest error of the stable solver at its smallest cut-off, over all row orders."""
        return max(trial[0].errors.error for trial in self._run_trials(TRIAL_COUNT))

    @cached_property
    def target_std(self) -> float:
        """The unit of `ErrorMetrics.fitted_error`."""
        return float(max(self.reference.std[-1], self.min_target_std) or self._solution_scale)

    @cached_property
    def inverse_norm(self) -> float:
        """The reciprocal of the least singular value of [1, X], with columns of unit norm."""
        reference = self.reference
        column_norms = np.hypot(reference.norm[:-1], math.sqrt(reference.l2))
        factor = reference.factorization.inverse_hessian_factor
        return compute_spectral_norm(
            factor * stack_parameters(reference, 1.0, column_norms)[:, None]
        )

    @cached_property
    def backward_error(self) -> float:
        """That of Householder QR, by Higham's rule of thumb: about 2 eps sqrt(n p)."""
        return self.eps * 2 * math.sqrt(self.reference.problem.X.size + 4)

    @cached_property
    def residual_noise(self) -> float:
        return compute_residual_noise(self.reference, self.dtype)

    @cached_property
    def _solution_scale(self) -> float:
        return compute_solution_scale(self.reference, self.min_target_std)

    @cached_property
    def _residual_ratio(self) -> float:
        """The RMS residual over the target's standard deviation, at most 1."""
        return math.sqrt(np.clip(1 - (self.reference.r2 or 0.0), 0, 1))

    @cached_property
    def _sensitivities(self) -> Array:
        return compute_sensitivities(self.reference)

    @cached_property
    def _solver(self) -> StableSolver:
        return StableSolver(self._build_system(), self.dtype)

    @cached_property
    def _max_rank(self) -> int:
        """A rank-revealing solver finds each dependency, unless rounding the data has hidden it."""
        rank = len(self.reference.factorization.columns.basis)
        if not len(self.reference.dependent):
            return rank
        residuals = self._solver.measure_dependencies(
            self.reference.factorization.columns.null_space
        )
        return rank + int((residuals > MAX_DEPENDENCY_RESIDUAL * self.eps).sum())

    @np.errstate(all="ignore")
    def _list_compared_errors(self, errors: ErrorMetrics) -> Array:
        """Return the coefficient, mean-prediction, fitted-value, gradient and R² errors.

        The gradient error, max |corr(X) (Δ s)| / s_y, is insensitive to directions that the
        precision cannot resolve, so a large error in those cannot hide an error in the others.
        """
        std = self.reference.std[:-1]
        standardized = errors.parameter_errors[-len(std) :] * std / self.target_std
        gradient = np.abs(self._correlation @ standardized).max()
        gradient += np.finfo(float).eps * np.abs(standardized).max()  # the product's own rounding
        values = errors.coef_error, errors.mean_error, errors.fitted_error, gradient
        compared = np.array([*values, errors.r2_error])
        return np.where(np.isnan(compared), math.inf, compared)

    def _run_trials(self, trial_count: int) -> list[list[_StableAnswer]]:
        while len(self._trials) < trial_count:
            factorization = self._solver.factorize(len(self._trials))
            values = factorization.singular_values
            cutoffs = [cutoff * self.eps * values.max(initial=0) for cutoff in RANK_CUTOFFS]
            input_noise = self._solver.estimate_input_noise(factorization, MAX_INPUT_ERROR)
            masks = [
                (values > cutoff) & (np.arange(len(values)) < self._max_rank)
                for cutoff in (*cutoffs, np.maximum(cutoffs[0], input_noise))
            ]
            answers: dict[bytes, _StableAnswer] = {}
            for mask in masks:
                if mask.tobytes() not in answers:
                    margin = TRUNCATION_MARGIN if answers else ROUNDING_MARGIN
                    answers[mask.tobytes()] = self._measure_stable_answer(
                        factorization, mask, margin
                    )
            self._trials.append([answers[mask.tobytes()] for mask in masks])
        return self._trials[:trial_count]

    @np.errstate(all="ignore")
    def _measure_stable_answer(
        self, factorization: Factorization, is_kept: Array, margin: float
    ) -> _StableAnswer:
        reference, singular_values = self.reference, factorization.singular_values[is_kept]
        intercept, coef = self._solver.solve(factorization, is_kept)
        rank = len(singular_values)
        errors = measure_errors(reference, intercept, coef, self.min_target_std)
        coef_limit, mean_limit, fitted_limit, gradient_limit, r2_limit = (
            margin * self._list_compared_errors(errors)
        )
        if rank < min(len(reference.factorization.columns.basis), len(is_kept)):
            coef_limit = max(coef_limit, 2.0)  # dropping a column moves coefficients this far
        if rank:  # LAPACK's divide-and-conquer SVD has a backward error of up to about 8 eps
            condition = singular_values[0] / singular_values[-1]
            effects = coef * reference.std[:-1] / self._solution_scale
            effects[reference.dependent] = 0
            coef_limit = max(
                coef_limit, min(rank, 64) / 8 * self.eps * condition * np.linalg.norm(effects)
            )
        # Rounding that this solver avoids and others need not: of the means and the intercept, and
        # of each coefficient.
        target_mean = abs(float(reference.mean[-1]))
        rounding = ROUNDING_MARGIN * self.eps
        mean_noise = rounding * (np.abs(coef) @ np.abs(reference.mean[:-1]) + target_mean)
        fitted_noise = rounding * (np.abs(coef) @ reference.std[:-1] + self.target_std) / 4
        mean_limit += (mean_noise + fitted_noise) / max(self._solution_scale, target_mean)
        fitted_limit += fitted_noise / self.target_std
        gradient_limit += fitted_noise / self.target_std
        r2_limit = margin * r2_limit + ((mean_noise + fitted_noise) / self.target_std) ** 2
        if 0 < rank == len(reference.factorization.columns.basis) < len(is_kept):
            # If a dependency is only approximate, the fit depends on which column is dropped.
            angle = factorization.singular_values[~is_kept].max() / singular_values[-1]
            basis_noise = ROUNDING_MARGIN * angle * self._residual_ratio
            if basis_noise < MAX_BASIS_NOISE:
                coef_limit += basis_noise * self.target_std / self._solution_scale
                fitted_limit += basis_noise
                r2_limit += 2 * basis_noise
        error_limits = np.array([coef_limit, mean_limit, fitted_limit, gradient_limit, r2_limit])
        parameter_limits = np.maximum(
            margin * np.abs(errors.parameter_errors),
            self._sensitivities * (fitted_limit * self.target_std),
        )
        if reference.problem.intercept:
            parameter_limits[0] += mean_noise
        # Fitting the rounding noise of a dependency gives huge coefficients. It does not excuse an
        # error in an answer that found the dependency.
        fits_noise = rank > len(reference.factorization.columns.basis)
        min_effect = 1e-4 * np.abs(coef * reference.std[:-1]).max() if fits_noise else 0.0
        mean_unit = max(self._solution_scale, target_mean)
        prediction_limit = math.hypot(fitted_limit * self.target_std, mean_limit * mean_unit)
        return _StableAnswer(errors, error_limits, parameter_limits, prediction_limit, min_effect)


class StabilityBound(BaseStabilityBound[LeastSquaresReference]):
    """The bound for least squares, with the a priori error bounds that diagnosis uses."""

    @override
    def _build_system(self) -> LeastSquaresSystem:
        reference, problem = self.reference, self.reference.problem
        columns = np.flatnonzero(reference.coef) if reference.l1 else np.arange(len(reference.coef))
        l1_gradient = reference.l1 * np.sign(reference.coef[columns])
        return LeastSquaresSystem(
            problem.X,
            problem.y,
            problem.weights,
            problem.intercept,
            columns,
            l1_gradient,
            reference.l2,
        )

    @cached_property
    @override
    def _correlation(self) -> Array:
        return np.nan_to_num(self.reference.correlation[:-1, :-1])

    @override
    def is_within_bound(
        self, errors: ErrorMetrics, rtol: float, material_errors: Array, material_rmse: float
    ) -> bool:
        # The a priori bound rejects most wrong answers without a pass over the rows.
        is_unique = not len(self.reference.dependent)
        if is_unique and errors.error > max(100 * self.perturbation_bound, rtol):
            return False
        return super().is_within_bound(errors, rtol, material_errors, material_rmse)

    @cached_property
    def perturbation_bound(self) -> float:
        """Wedin's bound on the error, with X and y both perturbed (Higham 2002, theorem 20.1)."""
        reference, inverse_norm = self.reference, self.inverse_norm
        if inverse_norm * self.eps >= 1:
            return math.inf
        parameter_count = len(reference.coef) + reference.problem.intercept
        residual_term = inverse_norm * math.sqrt(parameter_count) * reference.rmse
        amplification = max(inverse_norm, 1.0) * (self.residual_noise / self.eps + residual_term)
        return self.backward_error * amplification / self._solution_scale

    @property
    def unstable_error_bound(self) -> float:
        """The largest rounding error of a solver that squares the condition number."""
        target_offset = float(self.reference.norm[-1] / (self.reference.std[-1] or math.inf))
        condition = max(self.inverse_norm, target_offset)
        return self.eps * condition * max(condition, self.backward_error / self.eps)
