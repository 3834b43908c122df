"""A penalty that was not requested, or one with the wrong size, norm or scope."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from regbench.errors import format_option
from regbench.evaluation.diagnosis.context import SearchContext
from regbench.evaluation.diagnosis.hypothesis import (
    Fault,
    Hypothesis,
    PenaltyTerm,
    TrainingData,
    build_penalty_terms,
)
from regbench.evaluation.diagnosis.remedies import get_library_remedy
from regbench.penalties import DEFAULT_PENALTIES, Penalty
from regbench.protocol import MODEL_PRESETS, Array
from regbench.results.cause_kinds import CauseKind

_INTERCEPT_FAULT = Fault(
    CauseKind.INTERCEPT_PENALIZED,
    "intercept penalised",
    "The intercept was penalised too.",
    "Exclude the intercept from the penalty or the weight decay.",
)
SNAP_TOLERANCE = 0.1  # an estimate this near a conventional size is also tested at that size
MIN_NORM_SHARE = 1e-5  # a smaller share of an elastic net's alpha fits only rounding errors
ROUND_ALPHA_RTOL = 1e-5  # an estimate is this near a one-digit value by chance about once in 10,000
ALPHA_POWERS = {2: "alpha²", 0.5: "sqrt(alpha)", -1: "1 / alpha", 0: "the usual default, 1,"}
ZEROING_DIGITS = 6.0  # the evidence in coefficients that are all zero; less than for a broadcast
REQUESTED_ZEROING_DIGITS = 8.0  # more than for a broadcast, if an L1 penalty was requested


def vary_penalty(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Yield each form of penalty, with sizes that are estimated later."""
    requested = hypothesis.penalty
    requested_powers = tuple(term.power for term in requested)
    default_penalties = _list_default_penalties(context, hypothesis.data)
    for factors, scope_faults, is_common in _iter_scopes(context, hypothesis):
        if requested and scope_faults:
            penalty = tuple(replace(term, factors=factors) for term in requested)
            yield hypothesis.add_fault(*scope_faults, digits=is_common - 1.0, penalty=penalty)
        is_scaled = any(fault.kind == CauseKind.UNITS for fault in scope_faults)
        if not (is_scaled and hypothesis.faults):
            for default, fault in default_penalties:
                penalty = build_penalty_terms(default, factors)
                yield hypothesis.add_fault(fault, *scope_faults, penalty=penalty)
        if not is_common:
            continue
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
        is_zero = np.append(False, context.raw_answer[1:] == 0)
        if 1 in requested_powers and is_zero.any() and not (hypothesis.faults or is_zero[1:].all()):
            finding = "The columns with non-zero coefficients were refitted without the penalty."
            fault = Fault(CauseKind.ALPHA_SCALED, "refit", finding, "Remove the refit.")
            yield hypothesis.add_fault(
                fault, penalty=(), fixed_mask=hypothesis.fixed_mask | is_zero
            )
        if 2 in requested_powers and context.family.is_least_squares:
            yield from _scale_l2_like_glmnet(context, hypothesis)
    if context.raw_answer[0] and not context.raw_answer[1:].any() and not hypothesis.faults:
        yield _make_zeroing_penalty(context, hypothesis)
    if context.family.is_least_squares:
        # In expectation, dropout at rate q adds q / (1 - q) Σ mean(x²) b² to the mean loss.
        factors = np.append(0.0, np.hypot(1, context.mean / context.scale))
        penalty = (*requested, PenaltyTerm(2, factors, None))
        yield replace(hypothesis, penalty=penalty, iter_penalty_hypotheses=_iter_dropout_hypotheses)


def _iter_scalings(context: SearchContext) -> Iterator[tuple[Array, Fault, bool]]:
    """Yield (the penalty's factors, their fault, whether it is common) for other column scales."""
    problem, option = context.problem, format_option("standardize")
    if problem.model.standardize and not np.allclose(problem.penalty_scales, 1):
        finding = "The penalty was put on the coefficients of the unstandardised columns."
        remedy = f"Divide each column by its standard deviation for the fit, or omit {option}."
        fault = Fault(CauseKind.UNITS, "unstandardised penalty", finding, remedy)
        yield np.append(0.0, 1 / context.scale), fault, True
    standard_name = f"{'weighted ' * (problem.weights is not None)}standard deviation"
    for name, (_, scale) in context.column_scalings.items():
        subject = f"columns divided by their {name}"
        if "standard deviation" in name:
            subject = f"standardised columns (by the {name})"
        finding = (
            f"The penalty was put on the coefficients of {subject}, which is another objective."
        )
        remedy = "Remove the scaling, or scale the data in that way before giving it to regbench."
        if problem.model.standardize:
            remedy = f"Use the {standard_name}, with ddof=0."
        elif name == standard_name:
            remedy = f"Remove the scaling, or pass {option} to regbench."
        if not np.allclose(scale, problem.penalty_scales, atol=0):
            fault = Fault(CauseKind.UNITS, "standardised penalty", finding, remedy)
            yield np.append(0.0, scale / context.scale), fault, name.endswith("standard deviation")


def _iter_scopes(
    context: SearchContext, hypothesis: Hypothesis
) -> Iterator[tuple[Array, tuple[Fault, ...], bool]]:
    """Yield (the penalty's factors, their faults, whether to try them with any size and fault)."""
    yield context.penalty_factors, (), True
    for factors, fault, is_common in _iter_scalings(context):
        if is_common or not hypothesis.faults or hypothesis.output_transform:
            yield factors, (fault,), is_common
    intercept_scopes = [(0.0, ()), (1.0, (_INTERCEPT_FAULT,))][: 2 - hypothesis.fixed_mask[0]]
    for intercept_factor, faults in intercept_scopes:
        factors = np.append(intercept_factor, context.penalty_factors[1:])
        if faults:
            yield factors, faults, True
        for index in (1, len(factors) - 1) if len(factors) > 2 and not hypothesis.faults else ():
            is_exempt = np.arange(len(factors)) == index
            finding = f"{context.format_terms(is_exempt)} was left out of the penalty."
            remedy = "Exempt only the intercept; check its index."
            fault = Fault(CauseKind.ALPHA_SCALED, "exempt column", finding, remedy)
            yield factors * ~is_exempt, (fault, *faults), False


def _scale_l2_like_glmnet(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """glmnet standardises a Gaussian y, which divides only the L2 term by std(y)."""
    y, weights = context.data.y, context.data.weights
    std = math.sqrt(np.cov(y, aweights=weights, ddof=0))
    requested = context.problem.model.penalty
    alpha = requested.l1 + requested.l2 / std
    for is_summed in sorted({False, requested.is_summed}):  # its lambda is for the mean loss
        penalty = Penalty(alpha, requested.l1 / alpha, is_summed)
        finding = f"The L2 term was divided by std(y), {std:.4g}"
        finding += ", and multiplied by n" * (is_summed != requested.is_summed)
        finding += ", as glmnet does for a Gaussian model."
        remedy = _format_acceptance(context, penalty)
        fault = Fault(CauseKind.ALPHA_SCALED, "glmnet", finding, remedy)
        terms = build_penalty_terms(penalty, context.penalty_factors)
        yield hypothesis.add_fault(fault, penalty=terms)
        for factors, scale_fault, is_common in _iter_scalings(context):
            if is_common:
                terms = build_penalty_terms(penalty, factors)
                yield hypothesis.add_fault(fault, scale_fault, penalty=terms)


def _format_acceptance(context: SearchContext, penalty: Penalty) -> str:
    """Return a sentence with the options that request `penalty`."""
    kind, has_ratio = context.problem.model.kind, bool(penalty.l1)
    if context.family.is_least_squares:
        kind = ("elastic-net" if penalty.l2 else "lasso") if penalty.l1 else "ridge"
        has_ratio &= bool(penalty.l2)
    else:
        has_ratio |= bool(context.problem.model.l1_ratio)
    is_summed = MODEL_PRESETS[kind].default_penalty.is_summed
    alpha = (penalty.to_sum if is_summed else penalty.to_mean)(context.total_weight).alpha
    values = [("alpha", alpha), ("l1_ratio", penalty.l1_ratio)][: 1 + has_ratio]
    options = [format_option("model", kind)]
    options += [format_option(name, float(f"{value:.10g}")) for name, value in values]
    separator = " " if options[0].startswith("--") else ", "
    return f"If this penalty is intended, pass {separator.join(options)} to regbench."


def _make_zeroing_penalty(context: SearchContext, hypothesis: Hypothesis) -> Hypothesis:
    """An L1 penalty so large that every coefficient is zero. Its size has only a lower bound."""
    gradient = context.compute_gradient(hypothesis.data, hypothesis.loss, context.answer)[0]
    size = float(np.abs(gradient[1:] / context.penalty_factors[1:]).max())
    finding = f"Every coefficient is zero, as with an L1 penalty of at least {size:.3g}."
    fault, digits = Fault(CauseKind.SHRUNK, "lasso", finding, "Remove the penalty."), ZEROING_DIGITS
    if context.problem.model.l1_ratio:
        remedy = "Check how the solver scales alpha."
        fault, digits = (
            Fault(CauseKind.ALPHA_SCALED, "alpha", finding, remedy),
            REQUESTED_ZEROING_DIGITS,
        )
    penalty = (PenaltyTerm(1, context.penalty_factors, 2 * size),)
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
    if len(ratios) > 1:  # no single factor corrects two terms whose ratios differ
        yield from _iter_norm_hypotheses(context, scope_faults, hypothesis)
    ratio, requested = ratios[0], context.problem.model.penalty

    def scale_penalty(factor: float, name: str, **evidence: Any) -> Hypothesis:
        adjective, verb = ("strong", "Divide") if factor > 1 else ("weak", "Multiply")
        exact_magnitude = max(factor, 1 / factor)
        magnitude = f"{exact_magnitude:.{4 if exact_magnitude > 1.01 else 10}g}"
        label = magnitude if name in ("", magnitude) else f"{name} ({magnitude})"
        finding = f"The penalty is too {adjective} by a factor of {label}."
        remedy = (
            f"{verb} alpha by {name or f'{exact_magnitude:.10g}'} before passing it to the solver."
        )
        alpha = requested.alpha * factor
        for exponent, expression in ALPHA_POWERS.items():
            if abs(math.log(alpha) - exponent * math.log(requested.alpha)) < ROUND_ALPHA_RTOL:
                finding += f" That equals {expression} in place of alpha."
        if not hypothesis.faults:
            remedy += f" {_format_acceptance(context, replace(requested, alpha=alpha))}"
        penalty = tuple(
            replace(term, size=size * factor)
            for term, size in zip(hypothesis.penalty, sizes, strict=True)
        )
        fault = Fault(CauseKind.ALPHA_SCALED, "alpha", finding, remedy)
        return hypothesis.add_fault(fault, *scope_faults, penalty=penalty, **evidence)

    # Scales from a subset of the rows differ slightly, which is no fault in alpha.
    if abs(ratio - 1) > (SNAP_TOLERANCE if scope_faults and hypothesis.faults else 0):
        yield scale_penalty(ratio, "", free_parameters=1)
    conventions = [
        (factor**exponent, name)
        for name, factor in _list_conventional_factors(context, total_weight).items()
        for exponent in (1, -1)
    ]
    factor, name = min(conventions, key=lambda pair: abs(math.log(ratio / pair[0])))
    if abs(ratio / factor - 1) < SNAP_TOLERANCE and factor != 1:
        yield scale_penalty(factor, name, digits=-1.0)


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


def _list_default_penalties(
    context: SearchContext, data: TrainingData
) -> list[tuple[Penalty, Fault]]:
    """Return scikit-learn's default penalties, and C = alpha."""
    model = context.problem.model

    def make_default_fault(default: str, argument: str) -> Fault:
        finding = f"The fit has the L2 penalty that scikit-learn applies by default, {default}."
        return Fault(CauseKind.DEFAULT_PENALTY, "default penalty", finding, f"Pass {argument}.")

    penalties = []
    if context.family.has_log_link:  # its regressors add the penalty to the mean loss
        total = context.compute_total_exposure(data)
        alpha = model.penalty.to_mean(total).alpha
        penalties = [(Penalty(total), make_default_fault("alpha=1", f"alpha={alpha:.6g}"))]
    elif context.family.has_log_odds and model.alpha != 1:
        inverse = f"1 / {model.alpha:.6g}" if model.alpha else "np.inf"
        argument = f"alpha={model.alpha:.6g}, or C={inverse} before scikit-learn 1.10"
        penalties = [(Penalty(1.0), make_default_fault("alpha=1 (C=1)", argument))]
        if model.alpha:
            finding = "alpha was used as C, which is its inverse."
            fault = Fault(CauseKind.ALPHA_SCALED, "alpha", finding, f"Pass {argument}.")
            penalties.append((Penalty(1 / model.alpha), fault))
    elif context.family.is_least_squares and not model.penalty:
        for name in ("Lasso", "ElasticNet"):
            default = DEFAULT_PENALTIES[f"sklearn.{name}"]
            finding = f"The coefficients are shrunk, as by scikit-learn's {name} with alpha = 1."
            remedy = f"Remove the penalty. {_format_acceptance(context, default)}"
            label = "lasso" if default.l1_ratio == 1 else "elastic-net"
            penalties.append((default, Fault(CauseKind.SHRUNK, label, finding, remedy)))
    return penalties


def _iter_norm_hypotheses(
    context: SearchContext, scope_faults: tuple[Fault, ...], hypothesis: Hypothesis
) -> Iterator[Hypothesis]:
    """Yield norms that were not requested, with alpha as `Model` defines it."""
    sizes = {term.power: term.get_mean_size(1.0) for term in hypothesis.penalty}
    l1, l2, total_weight = sizes.get(1, 0.0), sizes.get(2, 0.0), hypothesis.data.weights.sum()
    if l1 and l2 and min(l1, l2) < MIN_NORM_SHARE * (l1 + l2):
        l1, l2 = (l1, 0.0) if l1 > l2 else (0.0, l2)
    for default, _ in _list_default_penalties(context, hypothesis.data):
        is_default = math.isclose(default.to_mean(total_weight).l2, l2, rel_tol=ROUND_ALPHA_RTOL)
        if is_default and not (l1 or default.l1):  # `vary_penalty` names it as the default
            return
    name = ("elastic-net" if l2 else "lasso") if l1 else "ridge"
    is_summed = not (l1 and context.family.is_least_squares)
    alpha = (l1 + l2) * (total_weight if is_summed else 1.0)
    description = f"{name} with alpha = {alpha:.3g}"
    if l1 and l2:
        description += f" and l1_ratio = {l1 / (l1 + l2):.2g}"
    acceptance = _format_acceptance(context, Penalty(l1 + l2, l1 / (l1 + l2), is_summed=False))
    acceptance *= not hypothesis.faults
    if context.correct_hypothesis.penalty:
        finding = f"This is the optimum for another penalty: {description}."
        remedy = f"Check the solver's penalty type, alpha and l1_ratio. {acceptance}".strip()
        faults = (Fault(CauseKind.ALPHA_SCALED, name, finding, remedy), *scope_faults)
    else:
        if _INTERCEPT_FAULT in scope_faults:
            description += ", on the intercept too"
            if not l1:
                description += f" (weight decay, or {alpha:.3g} added to the diagonal of X'X)"
        elif scope_faults:
            description += f", on {'un' * context.problem.model.standardize}standardised columns"
        remedy = get_library_remedy(context.fit, CauseKind.SHRUNK, "Remove the penalty.")
        remedy = f"{remedy} {acceptance * (not scope_faults)}".strip()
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
    is_ridge = is_ridge and not problem.model.standardize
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
