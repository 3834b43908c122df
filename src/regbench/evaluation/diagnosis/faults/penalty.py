"""A penalty that was not requested, or one with the wrong size, norm or scope."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis, PenaltyTerm, TrainingData
from regbench.evaluation.diagnosis.remedies import get_library_remedy
from regbench.results.cause_kinds import CauseKind

_INTERCEPT_FAULT = Fault(
    CauseKind.INTERCEPT_PENALIZED,
    "intercept penalised",
    "The intercept was penalised too.",
    "Exclude it from the penalty or the weight decay.",
)
_STANDARDIZED_FAULT = Fault(
    CauseKind.UNITS,
    "standardised penalty",
    "The penalty was put on the coefficients of standardised columns, which is another objective.",
    "Remove the scaling, or standardise the data before giving it to regbench.",
)
SNAP_TOLERANCE = 0.1  # an estimate this near a conventional size is also tested at that size
ROUND_ALPHA_RTOL = 1e-5  # an estimate is this near a one-digit value by chance about once in 10,000
ZEROING_DIGITS = 6.0  # the evidence in coefficients that are all zero; less than for a broadcast
REQUESTED_ZEROING_DIGITS = 8.0  # more than for a broadcast, if an L1 penalty was requested


def vary_penalty(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Yield each form of penalty, with sizes that are estimated later."""
    requested, (_, std) = hypothesis.penalty, context.column_moments
    raw_factors = np.append(0.0, 1 / context.scale)
    scopes = [(raw_factors, ()), (raw_factors * np.append(0.0, std), (_STANDARDIZED_FAULT,))]
    if context.problem.weights is not None:
        scopes.append((raw_factors * np.append(0.0, context.scale), (_STANDARDIZED_FAULT,)))
    if not hypothesis.fixed_mask[0]:
        scopes.append((np.append(1.0, raw_factors[1:]), (_INTERCEPT_FAULT,)))
    requested_powers = tuple(term.power for term in requested)
    default_penalties = _list_glm_penalties(context, hypothesis.data)
    for factors, scope_faults in scopes:
        if requested and scope_faults:
            penalty = tuple(replace(term, factors=factors) for term in requested)
            yield hypothesis.add_fault(*scope_faults, penalty=penalty)
        if _STANDARDIZED_FAULT not in scope_faults or not hypothesis.faults:
            for size, fault in default_penalties:
                term = PenaltyTerm(2, factors, size, is_summed=True)
                yield hypothesis.add_fault(fault, *scope_faults, penalty=(term,))
        for powers in ((2,), (1,), (1, 2)):
            is_requested = powers == requested_powers
            is_third_fault = hypothesis.faults and scope_faults and 1 in powers
            if is_requested or not is_third_fault:
                generate = _iter_alpha_hypotheses if is_requested else _iter_norm_hypotheses
                yield replace(
                    hypothesis,
                    penalty=tuple(PenaltyTerm(power, factors, None) for power in powers),
                    iter_penalty_hypotheses=partial(generate, context, scope_faults),
                )
    if requested:
        finding = "The penalty was not applied: this is the unpenalised fit."
        fault = Fault(CauseKind.ALPHA_SCALED, "no penalty", finding, "Pass alpha to the solver.")
        yield hypothesis.add_fault(fault, penalty=())
    if context.raw_answer[0] and not context.raw_answer[1:].any() and not hypothesis.faults:
        yield _make_zeroing_penalty(context, hypothesis)
    if context.family.is_least_squares:
        # In expectation, dropout at rate q adds q / (1 - q) Σ mean(x²) b² to the mean loss.
        factors = np.append(0.0, np.hypot(1, context.mean / context.scale))
        penalty = (*requested, PenaltyTerm(2, factors, None))
        yield replace(hypothesis, penalty=penalty, iter_penalty_hypotheses=_iter_dropout_hypotheses)


def _make_zeroing_penalty(context: SearchContext, hypothesis: Hypothesis) -> Hypothesis:
    """An L1 penalty so large that every coefficient is zero. Its size has only a lower bound."""
    gradient = context.compute_gradient(hypothesis.data, hypothesis.loss, context.answer)[0]
    size = float(np.abs(gradient[1:] * context.scale).max())
    finding = f"Every coefficient is zero, as with an L1 penalty of at least {size:.3g}."
    fault, digits = Fault(CauseKind.SHRUNK, "lasso", finding, "Remove the penalty."), ZEROING_DIGITS
    if context.problem.model.l1_ratio:
        remedy = "Check how the solver scales alpha."
        fault, digits = (
            Fault(CauseKind.ALPHA_SCALED, "alpha", finding, remedy),
            REQUESTED_ZEROING_DIGITS,
        )
    penalty = (PenaltyTerm(1, np.append(0.0, 1 / context.scale), 2 * size),)
    return hypothesis.add_fault(fault, digits=digits, penalty=penalty)


def _iter_dropout_hypotheses(hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    odds = hypothesis.penalty[-1].get_mean_size(1.0)
    rate = odds / (1 + odds)
    finding = f"The coefficients are shrunk, as by dropout on the inputs at rate {rate:.2g}."
    fault = Fault(CauseKind.SHRUNK, "dropout", finding, "Remove the dropout layer.")
    yield hypothesis.add_fault(fault, free_parameters=1)


def _iter_alpha_hypotheses(
    context: SearchContext, scope_faults: tuple[Fault, ...], hypothesis: Hypothesis
) -> Iterator[Hypothesis]:
    """Yield the requested norms at estimated sizes, and at a conventional multiple of alpha."""
    total_weight = float(hypothesis.data.weights.sum())
    sizes = [term.get_mean_size(total_weight) for term in context.correct_hypothesis.penalty]
    ratios = [
        term.get_mean_size(1.0) / size for term, size in zip(hypothesis.penalty, sizes, strict=True)
    ]
    if max(ratios) > (1 + SNAP_TOLERANCE) * min(ratios):
        yield from _iter_norm_hypotheses(context, scope_faults, hypothesis)
        return
    ratio = ratios[0]
    if _STANDARDIZED_FAULT in scope_faults and 0 < (ratio - 1) * context.row_count < 1.5:
        yield hypothesis.add_fault(*scope_faults)  # the standard deviations used n - 1
        return

    def make_fault(factor: float, name: str) -> Fault:
        adjective, verb = ("strong", "Divide") if factor > 1 else ("weak", "Multiply")
        magnitude = f"{max(factor, 1 / factor):.4g}"
        label = magnitude if name in ("", magnitude) else f"{name} ({magnitude})"
        finding = f"The penalty is too {adjective} by a factor of {label}."
        remedy = f"{verb} alpha by {name or magnitude} before passing it to the solver."
        return Fault(CauseKind.ALPHA_SCALED, "alpha", finding, remedy)

    yield hypothesis.add_fault(make_fault(ratio, ""), *scope_faults, free_parameters=len(sizes))
    conventions = [
        (factor**exponent, name)
        for name, factor in _list_conventional_factors(context, total_weight).items()
        for exponent in (1, -1)
    ]
    factor, name = min(conventions, key=lambda pair: abs(math.log(ratio / pair[0])))
    if abs(ratio / factor - 1) < SNAP_TOLERANCE and factor != 1:
        penalty = tuple(
            replace(term, size=size * factor)
            for term, size in zip(hypothesis.penalty, sizes, strict=True)
        )
        fault = make_fault(factor, name)
        yield hypothesis.add_fault(fault, *scope_faults, digits=-1.0, penalty=penalty)


def _list_conventional_factors(context: SearchContext, total_weight: float) -> dict[str, float]:
    """Return the factors by which libraries' objectives differ, by name."""
    counts = {"n": float(context.row_count)}
    if total_weight != context.row_count:
        counts["sum(w)"] = total_weight
    factors = {"2": 2.0}
    for name, count in counts.items():
        factors |= {name: count, f"2*{name}": 2 * count, f"{name}/2": count / 2}
    if total_weight != context.row_count:
        factors["mean(w)"] = total_weight / context.row_count
    return factors


def _list_glm_penalties(context: SearchContext, data: TrainingData) -> list[tuple[float, Fault]]:
    """Return scikit-learn's default penalty, and C = alpha, as sizes added to the summed loss."""
    model = context.problem.model

    def make_default_fault(default: str, argument: str) -> Fault:
        finding = f"The fit has the L2 penalty that scikit-learn applies by default, {default}."
        return Fault(CauseKind.DEFAULT_PENALTY, "default penalty", finding, f"Pass {argument}.")

    penalties = []
    if context.family.link == "log":  # its regressors add the penalty to the mean loss
        total = data.total_exposure
        alpha = model.penalty.to_mean(total).alpha
        penalties = [(total, make_default_fault("alpha=1", f"alpha={alpha:.6g}"))]
    elif context.family.link == "logit" and model.alpha != 1:
        inverse = f"1 / {model.alpha:.6g}" if model.alpha else "np.inf"
        argument = f"alpha={model.alpha:.6g}, or C={inverse} before scikit-learn 1.10"
        penalties = [(1.0, make_default_fault("alpha=1 (C=1)", argument))]
        if model.alpha:
            finding = "alpha was used as C, which is its inverse."
            fault = Fault(CauseKind.ALPHA_SCALED, "alpha", finding, f"Pass {argument}.")
            penalties.append((1 / model.alpha, fault))
    return penalties


def _iter_norm_hypotheses(
    context: SearchContext, scope_faults: tuple[Fault, ...], hypothesis: Hypothesis
) -> Iterator[Hypothesis]:
    """Yield norms that were not requested, with alpha as `Model` defines it."""
    sizes = {term.power: term.get_mean_size(1.0) for term in hypothesis.penalty}
    l1, l2, total_weight = sizes.get(1, 0.0), sizes.get(2, 0.0), hypothesis.data.weights.sum()
    name = ("elastic-net" if l2 else "lasso") if l1 else "ridge"
    requested = context.problem.model.penalty
    is_summed = not l1 or (requested.l1 and requested.is_summed)
    alpha = (l1 + l2) * (total_weight if is_summed else 1.0)
    description = f"{name} with alpha = {alpha:.3g}"
    if l1 and l2:
        description += f" and l1_ratio = {l1 / (l1 + l2):.2g}"
    if context.correct_hypothesis.penalty:
        finding = f"This is the optimum for another penalty: {description}."
        remedy = "Check the solver's penalty type, alpha and l1_ratio."
        faults = (Fault(CauseKind.ALPHA_SCALED, name, finding, remedy), *scope_faults)
    else:
        if _INTERCEPT_FAULT in scope_faults:
            description += ", on the intercept too"
            if not l1:
                description += f" (weight decay, or {alpha:.3g} added to the diagonal of X'X)"
        elif scope_faults:
            description += ", on standardised columns"
        remedy = get_library_remedy(context.fit, CauseKind.SHRUNK, "Remove the penalty.")
        label = " ".join([name, *(fault.name for fault in scope_faults)])
        finding = f"The coefficients are shrunk, as by {description}."
        faults = (Fault(CauseKind.SHRUNK, label, finding, remedy),)
    yield hypothesis.add_fault(*faults, free_parameters=len(sizes))
    # A size that was typed has one significant digit, which a fitted value seldom has.
    rounded_alpha = float(f"{alpha:.0e}")
    is_round = len(sizes) == 1 and abs(rounded_alpha / alpha - 1) < ROUND_ALPHA_RTOL
    if context.family.is_least_squares and is_round:
        (term,) = hypothesis.penalty
        penalty = (replace(term, size=(l1 + l2) * rounded_alpha / alpha),)
        yield hypothesis.add_fault(*faults, digits=-2.0, penalty=penalty)


def restrict_to_row_space(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Ridge by a thin SVD of [1, X], which is exact only if the intercept is penalised too."""
    problem = context.problem
    penalty = problem.model.penalty.to_sum(context.total_weight)
    is_ridge = context.family.is_least_squares and penalty.l2 and not penalty.l1
    if not (is_ridge and problem.intercept and context.row_count < context.parameter_count):
        return
    context.spend_work(context.row_count**2 * context.parameter_count)
    root_weights = np.sqrt(hypothesis.data.weights)
    design = np.insert(problem.design.to_dense(), 0, 1, axis=1) * root_weights[:, None]
    basis = np.linalg.qr(design.T)[0]
    stacked = np.vstack([design @ basis, math.sqrt(penalty.l2) * basis[1:]])
    target = np.pad(problem.y * root_weights, (0, len(basis) - 1))
    fault = Fault(
        CauseKind.ROW_SPACE,
        "row space",
        "The solver searched only the row space of [1, X], which does not contain the optimum "
        "when there are more columns than rows.",
        "Centre X and y, and fit without the column of ones.",
    )
    raw = basis @ np.linalg.lstsq(stacked, target)[0]
    yield hypothesis.add_fault(fault, prediction=context.from_raw(raw))
