"""How well a hypothesis reproduces an answer, and which hypotheses may be stated as its cause."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Hypothesis
from regbench.evaluation.diagnosis.prediction import predict_answer
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

MAX_RESIDUAL = 0.05  # the fraction of the error that a stated cause may leave
MAX_CONFIRMED_RESIDUAL = 0.2  # the same, if an experiment finds the same faults
MIN_EVIDENCE_DIGITS = 4.0  # a match by chance has a probability of about 10^-digits
EXTRA_FAULT_RESIDUAL = 0.1  # the fraction of the remaining error that a further fault may leave
TIE_FACTOR = 3.0  # residuals within this factor of each other fit equally well
MIN_RESIDUAL = 1e-9  # the accuracy of a prediction
EXACT_RESIDUAL = 1e-6  # a match this close is exact, however small the rounding noise
EXACT_NOISE_MULTIPLE = 30  # so is one within this multiple of the rounding noise
MAX_EXACT_RESIDUAL = 1e-3  # no other is, however large the noise
MAX_PRINTED_RESIDUAL = 5e-3  # the same limit, for a match within the digits of a table
# Each of these kinds has many similar variants, of which only some are simulated. A loose match
# would name the wrong variant, so the residual must be smaller by `VARIANT_RESIDUAL_FACTOR`, and
# again for each free parameter after the first.
KINDS_WITH_SIMILAR_VARIANTS = (
    CauseKind.OTHER_MODEL,
    CauseKind.WEIGHTS_ADDED,
    CauseKind.TARGET_TRANSFORMED,
    CauseKind.FEATURES_TRANSFORMED,
    CauseKind.COEFFICIENTS_TRANSFORMED,
    CauseKind.WRONG_EQUATIONS,
    CauseKind.ROWS_MISSING,
)
VARIANT_RESIDUAL_FACTOR = 0.1
MIN_CURVATURE_RATIO = 3  # an early stop leaves its error in modes this much flatter than the first


@dataclass(frozen=True, eq=False)
class Match:
    hypothesis: Hypothesis
    residual: float  # ‖answer - prediction‖ / ‖answer - exact‖
    evidence_digits: float
    is_exact: bool  # the residual is no more than rounding


def measure_match(context: SearchContext, hypothesis: Hypothesis) -> Match | None:
    """Compare the prediction of `hypothesis` with the answer. Return None if it is far from it.

    The residual is the larger of the ratios for the coefficients and for the fitted values.
    """
    is_possible = not context.contradicts_declaration(hypothesis)
    if not is_possible or (prediction := predict_answer(context, hypothesis)) is None:
        return None
    error, remainder = context.error, context.project_identifiable(context.answer - prediction)
    error_norm = compute_norm(error)
    if not (np.isfinite(remainder).all() and error_norm > 0):
        return None
    residual = max(
        compute_norm(remainder) / error_norm,
        context.compute_fitted_norm(remainder) / context.compute_fitted_norm(error),
    )
    loss_residual = _measure_excess_loss(context, hypothesis, prediction)
    # A large error in the intercept must not hide slopes that are not reproduced.
    slope_norm = max(compute_norm(error[1:]), compute_norm(context.exact[1:]))
    slope_residual = compute_norm(remainder[1:]) / (slope_norm or np.inf)
    if not min(max(residual, slope_residual), loss_residual) <= MAX_CONFIRMED_RESIDUAL:
        return None
    if _has_similar_variants(hypothesis):
        # Another link or a smaller target gives a large error, which any small prediction explains.
        residual = max(residual, compute_norm(remainder) / compute_norm(context.answer[1:]))
    noise_ratio = min(max(context.rounding_noise / error_norm, MIN_RESIDUAL), MAX_EXACT_RESIDUAL)
    digits = _count_predicted_digits(context, hypothesis, remainder, noise_ratio * error_norm)
    exact_residual = max(EXACT_RESIDUAL, EXACT_NOISE_MULTIPLE * noise_ratio)
    is_exact = residual <= min(exact_residual, MAX_EXACT_RESIDUAL) or (
        residual <= MAX_PRINTED_RESIDUAL and context.is_within_printed_digits(remainder)
    )
    if loss_residual < residual:  # one direction is flat, so it gives no evidence
        residual = loss_residual
        digits = max(digits, -(context.eigensystem[1].shape[1] - 1) * math.log10(residual))
    return Match(hypothesis, max(residual, noise_ratio), digits + hypothesis.prior_digits, is_exact)


def _measure_excess_loss(context: SearchContext, hypothesis: Hypothesis, optimum: Array) -> float:
    """Return √(excess loss of the answer / excess loss of the exact solution), or infinity.

    For a quadratic loss this equals the residual of the fitted values. The absolute loss can have
    a nearly flat edge, on which an optimiser stops anywhere.
    """
    if hypothesis.compute_objective is None:
        return math.inf
    points = (optimum, context.answer, context.exact)
    least, actual, exact = map(hypothesis.compute_objective, points)
    if not exact > least * (1 + 1e-6):
        return math.inf
    return math.sqrt(max(abs(actual - least) / (exact - least), 1e-4))


def _count_predicted_digits(
    context: SearchContext, hypothesis: Hypothesis, remainder: Array, noise: float
) -> float:
    """Return Σ log10(baseline_j / |remainder_j|), without one largest term per free parameter.

    baseline_j is the answer's distance from the nearer of the exact value and zero, because many
    faults predict either. An error along one direction must count once, so the sum is taken in
    three bases (standardised, uncentred, the Hessian's eigenvectors), and the least is returned.

    An early stop leaves a gradient only in the modes of least curvature, where a penalty or any
    fitted parameter imitates it, and every other parameter then follows. So such a hypothesis is
    also counted in `context.modes`, on the gradient, without one weakest mode per free parameter.
    """
    vectors = np.array([context.error, context.project_identifiable(context.answer), remainder])
    counted = max(context.eigensystem[1].shape[1] - hypothesis.free_parameter_count, 0)
    bases = [vectors, vectors @ context.uncentering_matrix.T, vectors @ context.eigensystem[1]]
    sums = [np.sort(_compute_digits(basis, noise))[:counted].sum() for basis in bases]
    has_slope_penalty = not any(term.factors[0] for term in hypothesis.penalty)
    if hypothesis.iter_penalty_hypotheses and has_slope_penalty and context.problem.intercept:
        # The intercept is no evidence of a penalty on the slopes.
        sums.append(np.sort(_compute_digits(vectors[:, 1:], noise))[: max(counted - 1, 0)].sum())
    if len(hypothesis.faults) > 1 and hypothesis.free_parameter_count >= len(remainder) - 1:
        sums.append(-hypothesis.prior_digits)  # the slopes are fitted; the rest shows one fault
    is_adjustable = bool(hypothesis.free_parameter_count) or context.has_other_penalty(hypothesis)
    is_adjustable |= hypothesis.has_fault(CauseKind.FEATURES_TRANSFORMED)  # it can erase a column
    if not is_adjustable or hypothesis.fault_names <= {"stopped", "diverged"}:
        return float(min(sums))
    gradient = context.compute_subgradient(context.correct_hypothesis)
    for modes in context.modes:
        coordinates = np.vstack([gradient @ modes.vectors, vectors[1:] @ modes.duals])
        weak_steps = coordinates[0, MIN_CURVATURE_RATIO * modes.curvatures < modes.curvatures[0]]
        if 2 * compute_norm(weak_steps) > compute_norm(gradient @ context.modes[0].vectors):
            # In a mode that is hardly reached, a short path and ridge agree to first order.
            coordinates[1] *= np.fmin(np.abs(coordinates[1] / coordinates[0]), 1)
            digits = _compute_digits(coordinates / np.linalg.norm(modes.duals, axis=0), noise)
            sums.append(digits[: -hypothesis.free_parameter_count or None].sum())
    return float(min(sums))


def _compute_digits(coordinates: Array, noise: float) -> Array:
    error, answer, remainder = np.maximum(np.abs(coordinates), noise)
    return np.asarray(np.log10(np.fmin(error, answer) / remainder))


def select_matches(matches: Sequence[Match], max_residual: float = MAX_RESIDUAL) -> list[Match]:
    """Return the matches to state, best first. Several are alternatives that fit equally well."""
    informative = [
        match
        for match in matches
        if _is_informative(match, max_residual) and _excludes_other_models(match, matches)
    ]
    minimal = [match for match in informative if _needs_every_fault(match, informative)]
    accepted = [
        match
        for match in minimal
        if match.residual <= max_residual and match.evidence_digits >= MIN_EVIDENCE_DIGITS
    ]
    if not accepted:
        return []
    limit = TIE_FACTOR * min(match.residual for match in accepted)
    tied = [match for match in minimal if match.residual <= limit or match.is_exact]
    # Adding a fault to an accepted match gives no alternative, unless that match is accepted too.
    accepted_names = [match.hypothesis.fault_names for match in tied if match in accepted]
    tied = [
        match
        for match in tied
        if match in accepted
        or not any(names < match.hypothesis.fault_names for names in accepted_names)
    ]
    # A fitted parameter that does not improve the match is not needed.
    least_count = min(match.hypothesis.free_parameter_count for match in tied if match in accepted)
    return keep_best_per_fault_set(
        match for match in tied if match.hypothesis.free_parameter_count <= least_count
    )


def _has_similar_variants(hypothesis: Hypothesis) -> bool:
    is_fitted_loss = hypothesis.has_fault(CauseKind.OTHER_LOSS) and hypothesis.free_parameter_count
    return bool(is_fitted_loss) or hypothesis.has_fault(*KINDS_WITH_SIMILAR_VARIANTS)


def _is_informative(match: Match, max_residual: float) -> bool:
    limit = max_residual * VARIANT_RESIDUAL_FACTOR ** max(match.hypothesis.free_parameter_count, 1)
    is_loose = _has_similar_variants(match.hypothesis) and match.residual > limit
    return match.evidence_digits >= MIN_EVIDENCE_DIGITS / 2 and (match.is_exact or not is_loose)


def _excludes_other_models(match: Match, matches: Sequence[Match]) -> bool:
    """Whether an inexact match with another model is far closer than any with a third model.

    Models with one link have similar optima, so one that is not simulated is near several that are.
    """
    hypothesis = match.hypothesis
    if match.is_exact or not hypothesis.has_fault(CauseKind.OTHER_MODEL):
        return True
    return all(
        match.residual <= VARIANT_RESIDUAL_FACTOR * other.residual
        for other in matches
        if other.hypothesis.has_fault(CauseKind.OTHER_MODEL)
        and other.hypothesis.loss is not hypothesis.loss
        and not other.hypothesis.free_parameter_count
    )


def keep_best_per_fault_set(matches: Iterable[Match]) -> list[Match]:
    """Return the match with the most evidence for each set of faults, best first."""
    best_by_names: dict[frozenset[str], Match] = {}
    for match in sorted(matches, key=lambda match: -match.evidence_digits):
        best_by_names.setdefault(match.hypothesis.fault_names, match)
    return list(best_by_names.values())


def _needs_every_fault(match: Match, matches: Sequence[Match]) -> bool:
    return all(
        match.residual <= EXTRA_FAULT_RESIDUAL * other.residual and not other.is_exact
        for other in matches
        if len(other.hypothesis.faults) < len(match.hypothesis.faults)
    )
