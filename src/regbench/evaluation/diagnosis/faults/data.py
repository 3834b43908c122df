"""Faults in the weights, the offset, the target and the precision of the inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.faults.iteration import stop_gradient_descent
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.precision import list_narrower_formats, round_significand
from regbench.evaluation.diagnosis.remedies import get_library_remedy
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

OFFSET_NEWTON_STEPS = 8
MIN_OFFSET_CHANGE = 1e-4
BROADCAST_DIGITS = 7.0  # the evidence in a constant fit, whose parameters predict no digits
BROADCAST_FAULT = Fault(
    CauseKind.BROADCAST,
    "broadcast",
    "The model was fitted to the mean of the target. That happens when an (n, 1) prediction and "
    "an (n,) target broadcast to (n, n) in the loss.",
    "Give both the same shape, as in y.reshape(-1, 1).",
)


def vary_weights(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Weight the rows by their target, or transform the weights."""
    data, y, weights = hypothesis.data, hypothesis.data.y, hypothesis.data.weights
    factors = {f"y^{power}": y**power for power in (1, -1, -2) if y.min() > 0}
    if context.family.is_binary:
        share = np.average(y, weights=weights)
        factors = {
            'class, as with class_weight="balanced"': (y / share + (1 - y) / (1 - share)) / 2
        }
    for name, factor in factors.items():
        finding = f"The rows were weighted by {name}."
        fault = Fault(CauseKind.WEIGHTS_ADDED, "reweighted", finding, "Remove those weights.")
        yield hypothesis.add_fault(fault, data=replace(data, weights=weights * factor))
    if context.problem.weights is None:
        return
    for verb, variant in (
        ("truncated to integers", np.floor(weights)),
        ("rounded to integers", np.round(weights)),
        ("sorted, unlike the rows", np.sort(weights)),
        ("reversed", weights[::-1]),
    ):
        fault = Fault(
            CauseKind.WEIGHTS_IGNORED, verb, f"The weights were {verb}.", "Pass them as is."
        )
        if variant.any() and (variant != weights).any():
            yield hypothesis.add_fault(fault, data=replace(data, weights=variant))
    if context.family.is_least_squares and context.problem.intercept and data.design.size:
        finding = "X and y were multiplied by sqrt(w), but the intercept's column of ones was not."
        fault = Fault(CauseKind.WEIGHTS_IGNORED, "ones", finding, "Multiply that column too.")
        design = data.design + np.outer(weights**-0.5 - 1, context.uncentering_matrix[0])
        yield hypothesis.add_fault(fault, data=replace(data, design=design))
    for power, verb, remedy in (
        (0.0, "ignored", "Multiply each row's loss by its weight."),
        (2.0, "squared", "Multiply each row's loss by w, or the rows of X and y by sqrt(w)."),
        (0.5, "square-rooted", "Multiply each row's loss by w, not by sqrt(w)."),
        (-1.0, "inverted", "Multiply each row's loss by w, not by 1 / w."),
        (-2.0, "inverted and squared", "Multiply each row's loss by w; it is not a sigma."),
    ):
        fault = Fault(CauseKind.WEIGHTS_IGNORED, verb, f"The weights were {verb}.", remedy)
        yield hypothesis.add_fault(fault, data=replace(data, weights=weights**power))


def vary_offset(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Omit the offset, use it as a weight, or transform it."""
    offset, data = context.offset, hypothesis.data
    if offset is None:
        return
    if context.family.is_least_squares:  # `context` has subtracted it from y
        data = replace(data, y=data.y + offset, offset=offset)
    exposure, weights = np.exp(offset), data.weights
    variants = {
        "omitted": replace(data, offset=0.0),
        "used as a weight, exp(offset)": replace(data, offset=0.0, weights=weights * exposure),
        "subtracted": replace(data, offset=-offset),
        "exponentiated": replace(data, offset=exposure),
        "a logarithm to base 10": replace(data, offset=offset / np.log(10)),
        "log(1 + exposure)": replace(data, offset=np.log1p(exposure)),
        "doubled": replace(data, offset=2 * offset),
        "used as a weight as well": replace(data, weights=weights * exposure),
    }
    if (offset > 0).all():
        variants["used as a weight"] = replace(data, offset=0.0, weights=weights * offset)
        variants["used as an exposure, log(offset)"] = replace(data, offset=np.log(offset))
    if context.family.has_log_link:
        rates = replace(data, offset=0.0, y=data.y / exposure)
        variants["divided out of the target, without exp(offset) as the weight"] = rates
    # As a feature, the offset gets the coefficient at which its own score is zero.
    eta, factor = data.design @ hypothesis.observed, 1.0
    for _ in range(OFFSET_NEWTON_STEPS):
        context.spend_work(30 * context.row_count)
        derivative, curvature = hypothesis.loss(eta + factor * offset, data.y)
        factor -= (weights * derivative) @ offset / ((weights * curvature) @ offset**2)
    if abs(factor - 1) > MIN_OFFSET_CHANGE:
        variants["fitted as a feature, with a coefficient other than 1"] = replace(
            data, offset=factor * offset
        )
    for verb, variant in variants.items():
        finding, remedy = f"The offset was {verb}.", "Add it, unchanged, to the linear predictor."
        fault = Fault(CauseKind.OFFSET_IGNORED, f"offset {verb}", finding, remedy)
        yield hypothesis.add_fault(fault, data=variant)


def flip_labels(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    if not context.family.is_binary:
        return
    finding = "The labels were flipped: the model gives the probability of the negative class."
    remedy = get_library_remedy(
        context.fit, CauseKind.LABELS_FLIPPED, "Code the positive class as 1."
    )
    fault = Fault(CauseKind.LABELS_FLIPPED, "labels", finding, remedy)
    data = replace(hypothesis.data, y=1 - hypothesis.data.y)
    yield hypothesis.add_fault(fault, data=data)
    if context.problem.offset is not None:  # the correct fit, negated
        yield hypothesis.add_fault(fault, data=replace(data, offset=-data.offset))


def broadcast_target(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Replace the target by its mean, which gives the gradient of a broadcast loss.

    Small coefficients alone are weak evidence: random values can be small too.
    """
    data, answer = hypothesis.data, context.answer
    target_mean = float(np.average(data.y, weights=data.weights))
    constant = replace(data, y=np.full(context.row_count, target_mean))
    broadcast = hypothesis.add_fault(BROADCAST_FAULT, data=constant)
    slope_norm = compute_norm(context.project_identifiable(answer)[1:])
    derivative, curvature = context.compute_gradient(constant, hypothesis.loss, answer)
    mean_error = abs(derivative[0] / curvature)
    has_zero_slopes = slope_norm <= 1e-6 * compute_norm(context.exact[1:])
    # An optimiser leaves an error in the intercept too; a closed form for other data does not.
    is_near_constant = 1e-4 * slope_norm < mean_error < 0.02 * abs(answer[0])
    has_warning = any("broadcast" in warning.lower() for warning in context.fit.warnings)
    is_supported = has_zero_slopes or is_near_constant or has_warning
    yield replace(
        broadcast, prior_digits=BROADCAST_DIGITS if is_supported and answer.any() else 0.0
    )
    if not context.problem.intercept:
        return
    for stopped in stop_gradient_descent(context, broadcast):
        if stopped.faults[-1].kind == CauseKind.NOT_CONVERGED:
            yield replace(stopped, faults=broadcast.faults)


def transpose_regression(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Regress the only feature on the target. The line may then have been solved for y."""
    problem = context.problem
    if context.parameter_count != 2 or not context.family.is_least_squares:
        return
    shares = hypothesis.data.weights / context.total_weight
    target_mean, feature_mean = shares @ problem.y * problem.intercept, context.mean[0]
    deviations = problem.y - target_mean
    covariance = shares @ (deviations * (context.data.design[:, 1] * context.scale[0]))
    penalty = problem.model.penalty.to_mean(context.total_weight)
    covariance -= np.clip(covariance, -penalty.l1, penalty.l1)
    slope = covariance / (shares @ deviations**2 + penalty.l2)
    intercept = feature_mean - slope * target_mean
    finding = (
        f"X and y were exchanged: this is the fit of {problem.terms[0]!r} on {problem.target!r}"
    )
    remedy = "Check the order of the arguments; statsmodels takes y first, and scikit-learn X."
    for raw, suffix in (
        ([intercept, slope], "."),
        ([-intercept / slope, 1 / slope], f", solved for {problem.target!r}."),
    ):
        fault = Fault(CauseKind.TRANSPOSED, "transposed", finding + suffix, remedy)
        yield hypothesis.add_fault(fault, prediction=context.from_raw(np.array(raw)))


def round_inputs(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Round X, or X and y, to a floating-point format that is narrower than the run's."""
    problem, data = context.problem, hypothesis.data
    eigenvalues = context.eigensystem[0]
    magnitude = np.abs(context.raw_exact[1:]) @ (np.abs(context.mean) + context.scale)
    sensitivity = (magnitude + np.abs(problem.y).max()) * eigenvalues[-1] / eigenvalues[0]
    for number_format in list_narrower_formats(context.dtype):
        if compute_norm(context.error) > number_format.eps * sensitivity:
            continue
        finding = f"The data was rounded to {number_format.name}, in a {context.dtype} run."
        fault = Fault(CauseKind.LOWER_PRECISION, "rounding", finding, number_format.remedy)
        for mode in number_format.rounding_modes:
            context.spend_work(25 * data.design.size)
            X, y = (
                round_significand(values.astype(context.dtype), number_format.bits, mode)
                for values in (problem.design.to_dense(), problem.y)
            )
            design: Array = np.ones_like(data.design)
            design[:, 1:] = (X - context.mean) / context.scale
            yield hypothesis.add_fault(fault, data=replace(data, design=design, y=y))
            yield hypothesis.add_fault(fault, data=replace(data, design=design))
