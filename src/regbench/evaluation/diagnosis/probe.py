"""The first experiment: the same search, on a designed problem that separates the faults.

The design has eight correlated columns with different scales and means, coefficients of both
signs, skewed noise, and a prime number of rows, which no batch size divides.
"""

from dataclasses import dataclass, replace

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.diagnosis.cause import Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm, get_raw_parameters
from regbench.evaluation.diagnosis.evidence import (
    MAX_CONFIRMED_RESIDUAL,
    Match,
    keep_best_per_fault_set,
    select_matches,
)
from regbench.evaluation.diagnosis.precision import ROUNDING_MARGIN
from regbench.evaluation.diagnosis.search import search_hypotheses
from regbench.inputs.problem import Problem
from regbench.reference.glm import solve_glm_reference
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.results.cause_kinds import CauseKind

PROBE_ROW_COUNT, PROBE_TERM_COUNT = 211, 8
MAX_FALLBACK_TERM_COUNT = 100
# These faults depend on the data, so their absence from the designed problem proves nothing.
DATA_DEPENDENT_KINDS = (CauseKind.NOT_CONVERGED, CauseKind.DIVERGED, CauseKind.WRONG_ZEROS)
MAX_UNCONFIRMED_RESIDUAL = 1e-3  # a closer match outweighs a probe that is unexplained
MAX_CORRECT_ERROR = 1e-10  # a backend with a smaller relative error on the probe is correct
MAX_SOLVER_ERROR = 1e-2  # the relative error that a loose stopping rule leaves on the probe


@dataclass(frozen=True)
class Probe:
    context: SearchContext
    relative_error: float
    is_correct: bool  # to within rounding
    matches: list[Match]


def build_probe_problem(template: Problem, term_count: int) -> Problem:
    """Return a designed problem with the model, intercept, weights and offset of `template`."""
    generator, row_count = np.random.default_rng(20), PROBE_ROW_COUNT
    scales = np.resize([1.0, 0.5, 1.4, 0.7, 1.2, 0.6, 1.6, 0.8], term_count)
    means = np.resize([0.6, -0.3, 0.2, 0.8, -0.7, 0.4, 0.0, -0.5], term_count)
    coef = np.resize([1.5, -2.0, 0.6, 1.1, -0.8, 2.4, -0.4, 0.9], term_count)
    normals = generator.normal(size=(row_count, term_count + 1))
    X = (normals[:, 1:] + 0.5 * normals[:, :1]) * scales + means
    weights = generator.uniform(0.2, 3.0, row_count)
    offset = generator.uniform(0.1, 1.0, row_count)
    signal = X @ coef + 2.0 * template.intercept
    eta = signal / signal.std() + offset * (template.offset is not None)
    family = template.model.family
    if family.is_least_squares:
        target_scale = max(1.0, 4 * template.model.penalty.l1)  # keeps the coefficients non-zero
        y = target_scale * (signal + 2.5 * (generator.exponential(size=row_count) - 1))
    elif family.is_binary:
        y = (generator.logistic(size=row_count) < 1.5 * eta).astype(float)
    else:  # y need not follow the family's distribution, but it must be in its range
        # A parameter of the variance has an estimate only if the counts are overdispersed.
        factors = generator.gamma(2.0, 1.5, row_count) if family.parameter_name else 1.0
        counts = generator.poisson(factors * np.exp(0.5 * eta))
        y = np.where(family.target_range.contains(counts), counts, 0.5)
    terms = tuple(f"x{index}" for index in range(1, term_count + 1))
    return Problem(
        "experiment",
        X,
        y,
        template.terms if term_count == len(template.terms) else terms,
        intercept=template.intercept,
        weights=None if template.weights is None else weights,
        offset=None if template.offset is None else offset,
        model=replace(template.model, estimated_theta=None),
    )


def run_probe(problem: Problem, dtype: str, experiment: Experiment) -> Probe | None:
    """Fit and diagnose the designed problem. Return None if the backend cannot fit it."""
    designed = build_probe_problem(problem, PROBE_TERM_COUNT)
    fit = experiment(designed)
    if fit is None and PROBE_TERM_COUNT != len(problem.terms) <= MAX_FALLBACK_TERM_COUNT:
        designed = build_probe_problem(problem, len(problem.terms))  # a fixed shape
        fit = experiment(designed)
    is_least_squares = problem.model.family.is_least_squares
    can_outweigh_l1 = is_least_squares and problem.model.penalty.l1
    if fit is not None and can_outweigh_l1 and not fit.coef.any():  # zeros hide the penalty's size
        designed = replace(designed, y=designed.y * 4 * PROBE_ROW_COUNT)
        fit = experiment(designed)
    if fit is None or not np.isfinite(get_raw_parameters(fit)).all():
        return None
    try:
        reference = (solve_least_squares_reference if is_least_squares else solve_glm_reference)(
            designed
        )
    except InputError:
        return None
    context = SearchContext(
        reference.problem, fit, np.append(reference.intercept, reference.coef), dtype
    )
    error_norm = compute_norm(context.error)
    relative_error = error_norm / (compute_norm(context.exact) or 1.0)
    if relative_error < MAX_CORRECT_ERROR or error_norm < ROUNDING_MARGIN * context.rounding_noise:
        return Probe(context, relative_error, True, [])
    matches = select_matches(search_hypotheses(context)[0], MAX_CONFIRMED_RESIDUAL)
    return Probe(context, relative_error, False, matches)


def confirm_matches(matches: list[Match], selected: list[Match], probe: Probe) -> list[Match]:
    """Return the matches whose faults the probe has too, unless `selected` has a better one.

    A better match is exact, or adds a fault that the probe need not show.
    """
    fault_sets = {match.hypothesis.fault_names for match in probe.matches}

    def is_superseded(match: Match) -> bool:
        names = match.hypothesis.fault_names
        return not match.is_exact and any(
            other.is_exact or other.hypothesis.fault_names > names for other in selected
        )

    return keep_best_per_fault_set(
        match
        for match in matches
        if match.hypothesis.fault_names in fault_sets and not is_superseded(match)
    )


def drop_contradicted_matches(selected: list[Match], probe: Probe) -> list[Match]:
    """Drop each match with a fault that should appear in the probe and does not.

    A close match outweighs a probe that is unexplained, unless it attributes all-zero coefficients
    to a backend that is nearly correct on the probe. An exact one also outweighs a probe that
    shows only some of its faults.
    """
    names = {name for match in probe.matches for name in match.hypothesis.fault_names}
    is_unexplained = not (probe.is_correct or probe.matches)
    if probe.relative_error < MAX_SOLVER_ERROR:
        is_unexplained &= any(match.hypothesis.observed[1:].any() for match in selected)
    return [
        match
        for match in selected
        if (match.is_exact and names & match.hypothesis.fault_names)
        or (match.residual <= MAX_UNCONFIRMED_RESIDUAL and is_unexplained)
        or all(
            fault.kind in DATA_DEPENDENT_KINDS or fault.name in names
            for fault in match.hypothesis.faults
        )
    ]
