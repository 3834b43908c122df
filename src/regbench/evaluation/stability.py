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
    compute_offset_norm,
    compute_residual_noise,
    compute_sensitivities,
    compute_solution_scale,
    measure_errors,
    stack_parameters,
)
from regbench.evaluation.stable_solver import DesignSvd, LeastSquaresSystem, StableSolver
from regbench.inputs.design import Design
from regbench.protocol import Array
from regbench.reference.interface import Reference
from regbench.reference.least_squares import LeastSquaresReference
from regbench.reference.norms import compute_spectral_norm

TRIAL_COUNT = 6  # row orders; one solve can have a small rounding error by chance
MAX_DEPENDENCY_RESIDUAL = 8.0  # in units of eps, on standardised columns
ROUNDING_MARGIN = 16.0  # over the errors at the smallest cut-off, which are random
TRUNCATION_MARGIN = 2.0  # over the errors at the larger cut-offs, which are systematic
MAX_BASIS_NOISE = 1e-3  # beyond it, no gap separates the dependency from the other directions
MAX_RELATIVE_R2_LOSS = 0.2  # beyond it, the smallest cut-off counts only if it is the best
MIN_NOISE_EFFECT_RATIO = 1e-3  # fitting the rounding of a dependency inflates effects far more
DROPPED_COLUMN_ERROR = 2.0  # the coefficient error of a solver that drops a column
MAX_TRIAL_VARIATION = 1e3  # further row orders do not raise a limit by this factor
A_PRIORI_MARGIN = 100.0  # over Wedin's bound, which omits modest constants


@dataclass(frozen=True, eq=False)
class _StableAnswer:
    """One answer of the stable solver, and the errors that it makes acceptable in another."""

    errors: ErrorMetrics
    error_limits: Array  # in the order of `_list_compared_errors`
    parameter_limits: Array  # for `ErrorMetrics.parameter_errors`
    prediction_limit: float  # for `ErrorMetrics.prediction_rmse`
    noise_effect: float  # max |b s| if the rank exceeds the reference's, and otherwise 0

    @property
    def r2(self) -> float:
        return -math.inf if self.errors.r2 is None else self.errors.r2


def _has_large_r2_loss(r2: float, attainable_r2: float) -> bool:
    """R² < attainable - 0.2 |attainable|, which `ROUNDING_MARGIN` is too wide to judge."""
    return r2 < attainable_r2 - MAX_RELATIVE_R2_LOSS * abs(attainable_r2)


def _has_comparable_effects(answer: _StableAnswer, max_effect: float) -> bool:
    """max |b s| ≥ 1e-3 `answer.noise_effect`.

    If `answer` fits the rounding of a dependency, its limits apply only to another that does.
    """
    return max_effect >= MIN_NOISE_EFFECT_RATIO * answer.noise_effect


def _is_more_accurate(errors: ErrorMetrics, other: ErrorMetrics, rtol: float) -> bool:
    """2 e ≤ e_other for the coefficients, fitted values and R², and the mean is no worse."""
    return errors.mean_error <= max(other.mean_error, rtol) and all(
        2 * getattr(errors, name) <= getattr(other, name)
        for name in ("coef_error", "fitted_error", "r2_error")
    )


def _select_answers(
    cutoffs: Sequence[Sequence[_StableAnswer]], r2: float, attainable_r2: float, max_effect: float
) -> list[_StableAnswer]:
    """Return the stable answers whose limits apply to an answer with `r2` and `max_effect`."""
    answers = [answer for trial in zip(*cutoffs, strict=True) for answer in trial]
    if _has_large_r2_loss(r2, attainable_r2):
        best = min(cutoffs, key=lambda group: max(a.errors.r2_error for a in group))
        answers = [a for a in answers if a not in cutoffs[0] or a in best or a.noise_effect]
    min_r2 = compute_min_r2(attainable_r2)
    answers = [a for a in answers if a.r2 >= min_r2 or a.noise_effect] or answers
    return [a for a in answers if _has_comparable_effects(a, max_effect)] or answers


class RoundingBound[ReferenceType: Reference](ABC):
    """The errors that rounding to `dtype` explains on one problem."""

    def __init__(self, reference: ReferenceType, dtype: str, min_target_std: float = 0.0) -> None:
        self.reference, self.dtype, self.min_target_std = reference, dtype, min_target_std
        self.eps = float(np.finfo(dtype).eps)

    @abstractmethod
    def is_within_bound(
        self, errors: ErrorMetrics, rtol: float, material_errors: Array, material_rmse: float
    ) -> bool:
        """Return whether an answer with these `errors` is `limited` rather than `disagree`."""

    @cached_property
    def target_std(self) -> float:
        """The unit of `ErrorMetrics.fitted_error`."""
        return float(max(self.reference.std[-1], self.min_target_std) or self._solution_scale)

    @cached_property
    def residual_noise(self) -> float:
        return compute_residual_noise(self.reference, self.dtype)

    @cached_property
    def _solution_scale(self) -> float:
        return compute_solution_scale(self.reference, self.min_target_std)


class BaseStabilityBound[ReferenceType: Reference](RoundingBound[ReferenceType]):
    """What a stable solver achieves on one problem in one precision. Trials run on demand."""

    def __init__(self, reference: ReferenceType, dtype: str, min_target_std: float = 0.0) -> None:
        super().__init__(reference, dtype, min_target_std)
        self._trials: list[list[_StableAnswer]] = []  # indexed by trial, then by cut-off

    @abstractmethod
    def _compute_working_rows(self) -> tuple[Array, Array]:
        """Return the target and the weights whose least-squares solution is the reference."""

    def _build_system(self) -> LeastSquaresSystem:
        reference, problem = self.reference, self.reference.problem
        target, weights = self._compute_working_rows()
        if problem.offset is not None:
            target = target - problem.offset.astype(self.dtype)
        design = problem.design
        if problem.concentration:  # a solver rounds the columns before it removes the effects
            source, X = problem.concentration.source, design.to_dense()
            noise = np.random.default_rng(0).uniform(-self.eps, self.eps, (len(X), X.shape[1] + 1))
            design = Design(X + noise[:, 1:] * source.design.to_dense() * X.any(axis=0))
            target = target + noise[:, 0] * source.y * problem.model.family.is_least_squares
        columns = np.flatnonzero(reference.coef) if reference.l1 else np.arange(len(reference.coef))
        scales, ratio = problem.penalty_scales[columns], problem.total_weight / weights.sum()
        l1_gradient = ratio * reference.l1 * scales * np.sign(reference.coef[columns])
        l2 = ratio * reference.l2 * scales**2
        return LeastSquaresSystem(
            design, target, weights, problem.intercept, columns, l1_gradient, l2
        )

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
        max_effect = self._compute_max_effect(coef)
        r2 = math.inf if errors.r2 is None else errors.r2
        # Fitting the rounding of dependent columns can exceed the exact R².
        exact_r2 = math.inf if self.reference.r2 is None else self.reference.r2
        for trial_count in range(1, TRIAL_COUNT + 1):
            cutoffs = list(zip(*self._run_trials(trial_count), strict=True))
            attainable_r2 = max(min(exact_r2, *(a.r2 for a in group)) for group in cutoffs)
            answers = _select_answers(cutoffs, r2, attainable_r2, max_effect)
            limits = np.maximum(np.max([a.error_limits for a in answers], axis=0), rtol)
            parameter_limits = np.max([a.parameter_limits for a in answers], axis=0)
            parameter_limits = np.maximum(parameter_limits, material_errors)
            is_accepted = np.abs(errors.parameter_errors) <= parameter_limits
            is_within_limits = (actual <= limits).all() and is_accepted.all()
            is_more_accurate = all(_is_more_accurate(errors, a.errors, rtol) for a in answers)
            # Those errors are weighted by each column's spread, so they omit a constant column.
            is_more_accurate &= is_accepted[-len(coef) :][self.reference.std[:-1] == 0].all()
            prediction_limit = max(material_rmse, *(a.prediction_limit for a in answers))
            keeps_fit = r2 >= compute_min_r2(attainable_r2)
            keeps_fit &= errors.prediction_rmse <= prediction_limit
            if keeps_fit and (is_within_limits or is_more_accurate):
                return True
            if trial_count > 1 and (actual / MAX_TRIAL_VARIATION > limits).any():
                break
        return False

    def _compute_max_effect(self, coef: Array) -> float:
        return float(np.abs(coef * self.reference.std[:-1]).max())

    @property
    def stable_error(self) -> float:
        """The largest error of the stable solver at its smallest cut-off, over all row orders."""
        return max(trial[0].errors.error for trial in self._run_trials(TRIAL_COUNT))

    @cached_property
    def inverse_norm(self) -> float:
        """The reciprocal of the least singular value of [1, X], with columns of unit norm."""
        reference = self.reference
        penalty_norms = math.sqrt(reference.l2) * reference.problem.penalty_scales
        column_norms = np.hypot(reference.norm[:-1], penalty_norms)
        factor = reference.factorization.inverse_hessian_factor
        row_scales = stack_parameters(reference, 1.0, column_norms)
        return compute_spectral_norm(factor * row_scales[:, None])

    @cached_property
    def backward_error(self) -> float:
        """That of Householder QR, by Higham's rule of thumb: about 2 eps sqrt(n p)."""
        return self.eps * 2 * math.sqrt(math.prod(self.reference.problem.design.shape) + 4)

    @cached_property
    def _correlation(self) -> Array:
        columns = self.reference.factorization.columns
        return np.nan_to_num(columns.compute_correlations(slice(-1))[:, :-1])

    @cached_property
    def _sensitivities(self) -> Array:
        return compute_sensitivities(self.reference)

    @cached_property
    def _solver(self) -> StableSolver:
        return StableSolver(self._build_system(), self.dtype)

    @cached_property
    def _max_rank(self) -> int:
        """A rank-revealing solver finds each dependency, unless rounding the data has hidden it."""
        columns = self.reference.factorization.columns
        rank = len(columns.basis)
        if not len(self.reference.dependent):
            return rank
        residuals = self._solver.measure_dependencies(columns.null_space)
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
            svd = self._solver.compute_svd(len(self._trials))
            masks = self._solver.list_rank_masks(svd, self._max_rank)
            answers: dict[bytes, _StableAnswer] = {}
            for mask in masks:
                if mask.tobytes() not in answers:
                    margin = TRUNCATION_MARGIN if answers else ROUNDING_MARGIN
                    answers[mask.tobytes()] = self._measure_stable_answer(svd, mask, margin)
            self._trials.append([answers[mask.tobytes()] for mask in masks])
        return self._trials[:trial_count]

    @np.errstate(all="ignore")
    def _measure_stable_answer(
        self, svd: DesignSvd, is_kept: Array, margin: float
    ) -> _StableAnswer:
        """Each limit is `margin` times this solver's error, plus what other solvers may add."""
        reference, target_std = self.reference, self.target_std
        intercept, coef = self._solver.solve_truncated(svd, is_kept)
        errors = measure_errors(reference, intercept, coef, self.min_target_std)
        rank, exact_rank = int(is_kept.sum()), len(reference.factorization.columns.basis)
        drops_independent_direction = rank < min(exact_rank, len(is_kept))
        drops_only_dependencies = 0 < rank == exact_rank < len(is_kept)
        fits_dependency_noise = rank > exact_rank

        coef_limit, mean_limit, fitted_limit, gradient_limit, r2_limit = (
            margin * self._list_compared_errors(errors)
        )
        if drops_independent_direction:
            coef_limit = max(coef_limit, DROPPED_COLUMN_ERROR)
        if rank:
            coef_limit = max(coef_limit, self._estimate_svd_error(svd, is_kept, coef))
        # Rounding that this solver avoids and others need not: of the means and the intercept, and
        # of each coefficient.
        target_mean, rounding = abs(float(reference.mean[-1])), ROUNDING_MARGIN * self.eps
        mean_noise = rounding * (np.abs(coef) @ np.abs(reference.mean[:-1]) + target_mean)
        fitted_noise = rounding * (np.abs(coef) @ reference.std[:-1] + target_std) / 4
        mean_noise += rounding * compute_offset_norm(reference.problem)
        basis_noise = 0.0
        if drops_only_dependencies:
            basis_noise = self._estimate_basis_noise(svd, is_kept, coef)
        mean_unit = max(self._solution_scale, target_mean)
        amplifications = self._sensitivities[-len(coef) :] * reference.std[:-1]
        amplification = np.delete(amplifications, reference.dependent).max(initial=1)
        coef_limit += amplification * basis_noise * target_std / self._solution_scale
        mean_limit += (mean_noise + fitted_noise) / mean_unit
        fitted_limit += fitted_noise / target_std + basis_noise
        gradient_limit += fitted_noise / target_std
        r2_limit = margin * r2_limit + ((mean_noise + fitted_noise) / target_std) ** 2
        r2_limit += 2 * basis_noise

        parameter_limits = np.maximum(
            margin * np.abs(errors.parameter_errors),
            self._sensitivities * (fitted_limit * target_std),
        )
        if reference.problem.intercept:
            parameter_limits[0] += mean_noise
        return _StableAnswer(
            errors,
            np.array([coef_limit, mean_limit, fitted_limit, gradient_limit, r2_limit]),
            parameter_limits,
            prediction_limit=math.hypot(fitted_limit * target_std, mean_limit * mean_unit),
            noise_effect=self._compute_max_effect(coef) if fits_dependency_noise else 0.0,
        )

    def _estimate_svd_error(self, svd: DesignSvd, is_kept: Array, coef: Array) -> float:
        """Return min(rank / 8, 8) eps κ ‖b s‖ / S, the error of a divide-and-conquer SVD."""
        values = svd.singular_values[is_kept]
        effects = coef * self.reference.std[:-1] / self._solution_scale
        effects[self.reference.dependent] = 0
        backward_error = min(len(values) / 8, 8) * self.eps
        return float(backward_error * (values[0] / values[-1]) * np.linalg.norm(effects))

    def _estimate_basis_noise(self, svd: DesignSvd, is_kept: Array, coef: Array) -> float:
        """Return 16 σ_dropped (√(1 - R²) / σ_kept + ‖b s‖ / s_y), less terms of 1e-3 or more.

        If a dependency is only approximate, the choice of the dropped column changes the fitted
        values by this fraction of `target_std`. The second term needs σ_dropped above rounding.
        """
        dropped, kept = svd.singular_values[~is_kept].max(), svd.singular_values[is_kept][-1]
        residual_ratio = math.sqrt(np.clip(1 - (self.reference.r2 or 0.0), 0, 1))
        effect_ratio = np.linalg.norm(coef * self.reference.std[:-1]) / self.target_std
        effect_ratio *= dropped > MAX_DEPENDENCY_RESIDUAL * self.eps
        terms = ROUNDING_MARGIN * dropped * np.array([residual_ratio / kept, effect_ratio])
        return float(terms.sum(where=terms < MAX_BASIS_NOISE))


class StabilityBound(BaseStabilityBound[LeastSquaresReference]):
    """The bound for least squares, with the a priori error bounds that diagnosis uses."""

    @override
    def _compute_working_rows(self) -> tuple[Array, Array]:
        problem = self.reference.problem
        return problem.y.astype(self.dtype), problem.row_weights

    @override
    def is_within_bound(
        self, errors: ErrorMetrics, rtol: float, material_errors: Array, material_rmse: float
    ) -> bool:
        # The a priori bound rejects most wrong answers without a pass over the rows.
        is_unique = not len(self.reference.dependent)
        if is_unique and errors.error > max(A_PRIORI_MARGIN * self.perturbation_bound, rtol):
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
