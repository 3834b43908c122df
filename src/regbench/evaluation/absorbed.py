"""The objective of a problem with fixed effects: that of its concentrated problem."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import override

import numpy as np

from regbench.errors import InputError, format_option
from regbench.evaluation.absorbed_conventions import (
    Correction,
    drop_singletons,
    iter_corrections,
    iter_sample_r2_conventions,
)
from regbench.evaluation.absorbed_faults import diagnose_slopes
from regbench.evaluation.accuracy import (
    ErrorMetrics,
    compute_offset_norm,
    compute_solution_scale,
    count_digits,
)
from regbench.evaluation.diagnosis import Cause, Experiment
from regbench.evaluation.objectives.base import Objective, R2Convention
from regbench.evaluation.objectives.glm import GeneralizedLinearModel
from regbench.evaluation.objectives.least_squares import LeastSquares
from regbench.evaluation.stability import BaseStabilityBound
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Fit
from regbench.reference.absorbed import concentrate_effects, get_codes
from regbench.reference.covariance import CovarianceEstimator
from regbench.reference.norms import compute_spectral_norm
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import FixedEffects, ReferenceSolution


class AbsorbedObjective(Objective):
    """`source` has the effects and every row. `problem` is the concentrated one."""

    def __init__(self, problem: Problem, cov_type: str = "nonrobust") -> None:
        if cov_type in ("HC2", "HC3"):
            raise InputError(
                f"{problem.name}: {format_option('cov_type', cov_type)} is not available with "
                f"fixed effects. Use {format_option('cov_type', 'HC1')}."
            )
        self._concentrated = concentrate_effects(problem)
        self._corrections: dict[str, list[Correction]] = {}  # by the keys of `_samples`
        super().__init__(self._concentrated.problem, cov_type)
        assert self.problem.concentration
        self._sample, self.source = self.problem.concentration.source, problem.drop_zero_weights()
        if count := len(self.source.y) - len(self._sample.y):
            note = (
                f"The reference leaves out {count:,} row(s) in which {problem.target} is 0 and is "
                "predicted perfectly, as in a group of zeros. They do not affect the slopes."
            )
            self.source = replace(self.source, notes=(*self.source.notes, note))

    def select_slopes(self, fit: Fit) -> Fit:
        """Drop the intercept, which the effects absorb, and read an omitted term's NaN as 0."""
        is_omitted = ~np.isfinite(fit.coef) & ~self.is_identified
        return replace(fit, intercept=0.0, coef=np.where(is_omitted, 0.0, fit.coef))

    @cached_property
    def _samples(self) -> dict[str, Problem]:
        """The rows that a library may count, by a clause that describes them; regbench's first."""
        samples, without_singletons = {"": self._sample}, drop_singletons(self._sample)
        if count := len(self._sample.y) - len(without_singletons.y):
            samples[f", without {count:,} singleton row(s)"] = without_singletons
        if len(self.source.y) > len(self._sample.y):
            samples[", with the perfectly predicted rows"] = self.source
        return samples

    def iter_corrections(
        self, estimator: CovarianceEstimator
    ) -> Iterator[tuple[str, Array, tuple[float, ...]]]:
        """Yield each distinct convention's description, variances over regbench's, and t dfs."""
        slope_counts = sorted({self.reference.factorization.rank, len(self.problem.terms)})
        seen: dict[tuple[float, ...], Correction] = {}
        for clause, sample in self._samples.items():
            if clause not in self._corrections:
                self._corrections[clause] = [*iter_corrections(sample, slope_counts, self.cov_type)]
            for correction in self._corrections[clause]:
                key = (*correction.factors, *correction.test_dfs)
                if seen.setdefault(key, correction) is not correction:
                    continue
                description, factors, dfs = correction
                if self.cov_type != "cluster":
                    yield description + clause, factors / next(iter(seen.values())).factors, dfs
                    continue
                own, stderr = (
                    estimator.compute_stderr("cluster"),
                    estimator.compute_cluster_stderr(factors),
                )
                yield description + clause, np.square(stderr / own), dfs
                if (
                    len(factors) > 1
                    and (clipped := estimator.compute_clipped_stderr(factors)) is not None
                ):
                    repair = ", and negative eigenvalues set to zero (fixest)"
                    yield description + clause + repair, np.square(clipped / own), dfs
        if not seen:  # no degree of freedom is left
            yield "", np.ones(1), ()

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
        """The usual hypotheses and experiments are invalid on the concentrated problem."""
        return diagnose_slopes(fit, self.source, self.reference, rtol, half_units)

    @override
    def explain_precision_limit(self, dtype: str) -> Cause:
        bound = self.stability_bounds[dtype]
        assert isinstance(bound, BaseStabilityBound)
        digits = count_digits(bound.stable_error)
        return Cause(
            CauseKind.PRECISION,
            f"A stable solver gets only {digits:.1f} digits here in {dtype}. Subtract large group "
            "means, and drop any term that the effects and the other terms nearly determine"
            f"{', or use float64' if dtype == 'float32' else ''}.",
        )

    @override
    def iter_r2_conventions(self, fit: Fit, errors: ErrorMetrics) -> Iterator[R2Convention]:
        if errors.r2 is None:
            return
        assert self.problem.concentration
        null = self.problem.concentration.null_deviance or self.reference.factorization.columns.sst
        for clause, sample in self._samples.items():
            for convention in iter_sample_r2_conventions(sample, null * (1 - errors.r2), null):
                yield replace(convention, description=convention.description + clause)

    @override
    def describe_reference(self) -> ReferenceSolution:
        is_absorbed = self.reference.std[:-1] == 0
        effects = FixedEffects(
            names=self.source.absorbed_names,
            level_counts=tuple((get_codes(self._sample).max(axis=0) + 1).tolist()),
            rank=self.problem.absorbed_rank,
            is_rank_exact=self._concentrated.is_rank_exact,
            absorbed_terms=tuple(self.problem.terms[i] for i in np.flatnonzero(is_absorbed)),
            error_bound=float(f"{self._bound_error():.1e}"),
        )
        return replace(super().describe_reference(), fixed_effects=effects)

    def _bound_error(self) -> float:
        """Wedin's first-order bound, for columns with the errors of projection and rounding."""
        reference, working = self.reference, self.reference.factorization.solve_working_problem()
        std = working.std[:-1]
        inverse_norm = compute_spectral_norm(working.inverse_hessian_factor * std[:, None])
        # A GLM's η is rounded too, and `min_target_std` is its unit.
        magnitude = np.abs(reference.coef) @ std + compute_offset_norm(self.problem)
        magnitude += self.min_target_std + working.rmse * (1 + inverse_norm * len(std) ** 0.5)
        column_error = self._concentrated.projection_error + np.finfo(float).eps
        error = (
            column_error
            * inverse_norm
            * magnitude
            * (reference.std[:-1][std > 0] / std[std > 0]).max()
        )
        return float(error / compute_solution_scale(reference, self.min_target_std))


class _AbsorbedLeastSquares(AbsorbedObjective, LeastSquares):
    def __init__(self, problem: Problem, cov_type: str) -> None:
        super().__init__(problem, cov_type)
        # An error in iterative demeaning is of first order in robust standard errors, and of
        # second order in the slopes and in classical ones. This is fixest's default tolerance.
        if len(problem.absorbed_names) > 1 and cov_type != "nonrobust":
            self.min_stderr_rtol = 1e-6


class _AbsorbedPoisson(AbsorbedObjective, GeneralizedLinearModel):
    # IRLS stops on the total deviance, so the last weights of small groups are the least accurate.
    min_stderr_rtol = 1e-3


def solve_absorbed_objective(problem: Problem, cov_type: str) -> AbsorbedObjective:
    is_least_squares = problem.model.family.is_least_squares
    return (_AbsorbedLeastSquares if is_least_squares else _AbsorbedPoisson)(problem, cov_type)
