"""Explains wrong slopes by refitting the problem with a fault in its handling of fixed effects."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, permutations

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.accuracy import compute_solution_scale
from regbench.evaluation.diagnosis import Cause
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Fit
from regbench.reference.absorbed import concentrate_effects, get_codes
from regbench.reference.absorbed_projection import EffectProjector
from regbench.reference.glm import solve_glm_reference
from regbench.reference.interface import Reference
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.results.cause_kinds import CauseKind

_MAX_UNEXPLAINED_FRACTION = 0.01  # of the error; with one slope, a looser match can be chance
_MAX_SWEEPS = 30
_MAX_SWEPT_CELLS = 2e7  # limits the sweeps of a large problem, for each order of the factors
_TOLERANCE_REMEDY = "Tighten the tolerance of the demeaning, or raise its iteration limit."


def diagnose_slopes(
    fit: Fit, problem: Problem, reference: Reference, rtol: float, half_units: Array | None
) -> Cause:
    """`problem` has the effects, and `reference` solves its concentrated problem."""
    if not np.isfinite(fit.coef).all():
        return Cause(CauseKind.NOT_FINITE, "A slope that the effects do not absorb is not finite.")
    scales = reference.std[:-1].copy()
    scales[reference.dependent] = 0
    error = np.abs((fit.coef - reference.coef) * scales).max()
    print_errors = 0.0 if half_units is None else half_units * scales
    tolerance = rtol * max(compute_solution_scale(reference), error) + print_errors
    limits = np.minimum(tolerance, _MAX_UNEXPLAINED_FRACTION * error)
    for cause, variant in _iter_faulty_problems(problem) if error else ():
        with suppress(InputError):
            if (np.abs(fit.coef - _solve_slopes(variant)) * scales <= limits).all():
                return cause
    if not fit.converged:
        text = f"The solver reported that it did not converge. {_TOLERANCE_REMEDY}"
        return Cause(CauseKind.NOT_CONVERGED, text)
    return Cause(
        CauseKind.UNKNOWN,
        "No known fault in absorbing the effects reproduces these slopes. Check the rows, the "
        "columns and the factors. If the library demeans by iteration, tighten its tolerance.",
    )


def _solve_slopes(problem: Problem) -> Array:
    if problem.absorbed is not None:
        problem = concentrate_effects(problem).problem
    if problem.model.family.is_least_squares:
        return solve_least_squares_reference(problem).coef
    return solve_glm_reference(problem).coef


def _iter_faulty_problems(problem: Problem) -> Iterator[tuple[Cause, Problem]]:
    codes, names = get_codes(problem), problem.absorbed_names
    pooled = replace(problem, absorbed=None, absorbed_names=())
    remedy = f"Absorb {join_quoted_names(names)}."
    text = f"These are the slopes of a pooled regression, without the fixed effects. {remedy}"
    for intercept in (True, False):
        yield Cause(CauseKind.EFFECTS_IGNORED, text), replace(pooled, intercept=intercept)
    for count in range(1, len(names)):
        for indexes in map(list, combinations(range(len(names)), count)):
            kept = tuple(names[index] for index in indexes)
            text = f"These are the slopes with only {join_quoted_names(kept)} absorbed. {remedy}"
            variant = replace(problem, absorbed=codes[:, indexes], absorbed_names=kept)
            yield Cause(CauseKind.EFFECTS_IGNORED, text), variant
    if problem.weights is not None:
        text = "These are the slopes without the weights. Pass them to the library."
        yield Cause(CauseKind.WEIGHTS_IGNORED, text), replace(problem, weights=None)
    if problem.offset is not None:
        text = "These are the slopes without the offset. Pass it to the library."
        yield Cause(CauseKind.OFFSET_IGNORED, text), replace(problem, offset=None)
    if problem.model.family.is_least_squares:
        for cause, data in _iter_wrong_demeanings(problem):
            yield cause, replace(pooled, X=data[:-1].T, y=data[-1], offset=None)


def _iter_wrong_demeanings(problem: Problem) -> Iterator[tuple[Cause, Array]]:
    """Yield [X, y - offset], transposed, after each faulty within transformation."""
    factors, weights = list(get_codes(problem).T), problem.row_weights
    data = np.vstack([problem.design.to_dense().T, problem.y - problem.row_offsets])

    def compute_means(columns: Array, codes: Array) -> Array:
        totals = np.bincount(codes, weights)
        return np.array([(np.bincount(codes, weights * x) / totals)[codes] for x in columns])

    if problem.weights is not None:
        projector = EffectProjector(get_codes(problem), np.ones(len(weights)))
        text = "The columns were demeaned without the weights. Subtract weighted group means."
        demeaned = np.array([projector.project_column(column).residual for column in data])
        yield Cause(CauseKind.WEIGHTS_IGNORED, text), demeaned
    if len(factors) == 1:
        return
    one_pass = Cause(
        CauseKind.WRONG_EQUATIONS,
        "The group means were subtracted in one pass, which absorbs several factors only in a "
        "balanced panel. Repeat the passes until the columns stop changing.",
    )
    centered = data - np.average(data, axis=1, weights=weights, keepdims=True)
    yield one_pass, centered - sum(compute_means(centered, codes) for codes in factors)
    for order in permutations(factors):
        demeaned = data
        for sweep in range(1, min(_MAX_SWEEPS, int(_MAX_SWEPT_CELLS / data.size) + 1) + 1):
            for codes in order:
                demeaned = demeaned - compute_means(demeaned, codes)
            text = f"These are the slopes after {sweep} passes of demeaning. {_TOLERANCE_REMEDY}"
            yield one_pass if sweep == 1 else Cause(CauseKind.NOT_CONVERGED, text), demeaned
