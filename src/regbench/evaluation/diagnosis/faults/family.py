"""Another family, link or value of the family's parameter in place of the requested one."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.errors import format_option
from regbench.evaluation.diagnosis import losses
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.families import FAMILIES, GAUSSIAN, Family
from regbench.links import get_link
from regbench.results.cause_kinds import CauseKind

PARAMETER_RTOL = 1e-8
MAX_ESTIMATE_ERROR = 0.01  # an estimate this near the exact one is unconverged, not another model


def vary_family(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Use each other family and link that accepts the target's values."""
    y, requested = hypothesis.data.y, context.family
    for family in FAMILIES:
        if not family.target_range.contains(y).all():
            continue
        for parameter in _list_conventional_parameters(context, family):
            if (other := family.with_parameter(parameter)) != requested:
                fault = _make_family_fault(context, other)
                yield hypothesis.add_fault(fault, loss=losses.get_family_loss(other))
    for label, loss in losses.iter_relinked_models(y):
        yield hypothesis.add_fault(_make_model_fault(context, label), loss=loss)
    for name, target in (("log(y)", np.log(y)), ("log(1 + y)", np.log1p(y))):
        if not requested.is_binary and np.isfinite(target).all():
            yield hypothesis.add_fault(
                _make_model_fault(context, f"least squares on {name}"),
                loss=losses.differentiate_squared,
                data=replace(hypothesis.data, y=target),
            )
    if not requested.is_binary:
        return
    for name, loss in (
        (
            "the squared error of the probabilities",
            losses.make_relinked_loss(GAUSSIAN, requested.link),
        ),
        ("cross-entropy with the sigmoid applied twice", losses.make_double_link_loss(requested)),
    ):
        remedy = "Pass the logits to a cross-entropy loss that takes logits."
        fault = Fault(CauseKind.OTHER_LOSS, name, f"The loss is {name}.", remedy)
        yield hypothesis.add_fault(fault, loss=loss)


def mishandle_mean_bounds(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Clip or exceed the bounds of μ, if the answer's μ reaches them."""
    family, data = context.family, hypothesis.data
    mean = get_link(family).apply_inverse(data.design @ hypothesis.observed + data.offset)
    if family.is_binary and (count := (abs(mean - data.y) > 1 - 1e-15).sum()):
        finding = f"Probabilities are clipped at 2e-16, which changes the loss of {count:,} row(s)."
        remedy = "Check those rows' labels, or use a solver that works with log-probabilities."
        fault = Fault(CauseKind.OTHER_LOSS, "clipped probabilities", finding, remedy)
        yield hypothesis.add_fault(fault, loss=losses.make_clipped_loss(family))
    elif family.link == "inverse" and (count := (mean < 0).sum()):
        finding = f"The solver converged to a root with a negative mean on {count:,} row(s)."
        remedy = "Start nearer the optimum, halve any step that makes η ≤ 0, or use the log link."
        fault = Fault(CauseKind.OTHER_LOSS, "a negative mean", finding, remedy)
        yield hypothesis.add_fault(fault, loss=losses.differentiate_unbounded_gamma)


def fit_family_parameter(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Use each family that has a parameter, at the value that best explains the answer."""
    for family in FAMILIES:
        if family.parameter_name and family.target_range.contains(hypothesis.data.y).all():
            other = family.with_parameter(_estimate_parameter(context, hypothesis, family))
            fault, loss = _make_family_fault(context, other), losses.get_family_loss(other)
            yield hypothesis.add_fault(fault, free_parameters=1, loss=loss)


def _estimate_parameter(context: SearchContext, hypothesis: Hypothesis, family: Family) -> float:
    """Minimise the length of a Newton step from the answer, by Brent's method on a log scale."""
    from scipy.optimize import minimize_scalar

    data, equations = hypothesis.data, build_scan_equations(context, hypothesis)
    penalty_gradient = compute_penalty_gradient(context, hypothesis, data.weights.sum(), equations)

    def measure_squared_step(log_parameter: float) -> float:
        loss = losses.get_family_loss(family.with_parameter(math.exp(log_parameter)))
        gradient, curvature = context.compute_gradient(data, loss, hypothesis.observed)
        return float(np.square(compute_norm(equations @ gradient + penalty_gradient) / curvature))

    bounds, options = np.log(family.parameter_bounds), {"xatol": PARAMETER_RTOL}
    return math.exp(minimize_scalar(measure_squared_step, bounds=bounds, options=options).x)


def _get_requested_parameter(context: SearchContext, family: Family) -> float | None:
    """Return the requested value of the parameter of `family`; None for another family."""
    requested = context.family
    return requested.parameter if family.with_parameter(requested.parameter) == requested else None


def _list_conventional_parameters(context: SearchContext, family: Family) -> list[float | None]:
    """Return libraries' default, and the reciprocal of the requested value if that is valid."""
    values, (low, high) = [family.usual_parameter], family.parameter_bounds
    requested = _get_requested_parameter(context, family)
    if requested and low <= 1 / requested <= high:
        values.append(1 / requested)
    return values


def _make_model_fault(context: SearchContext, label: str, detail: str = "") -> Fault:
    finding = f"The model is {label}{detail}."
    return Fault(CauseKind.OTHER_MODEL, label, finding, f"Fit {context.family.label}.")


def _make_family_fault(context: SearchContext, family: Family) -> Fault:
    name, value = family.parameter_name, family.parameter
    requested = _get_requested_parameter(context, family)
    if not (value and requested):
        return _make_model_fault(
            context, family.label, f" with {name} {value:.4g}" if value else ""
        )
    is_estimated = context.problem.model.estimates_theta
    digits = 4 if abs(value / requested - 1) > MAX_ESTIMATE_ERROR else 10
    finding = (
        f"The coefficients are those for {name} = {value:.{digits}g}, in place of "
        f"{'the estimate, ' * is_estimated}{requested:.{digits}g}."
    )
    if is_estimated and digits > 4:
        remedy = f"Lower the tolerance of the estimate of {name}."
        return Fault(CauseKind.NOT_CONVERGED, family.label, finding, remedy)
    remedy = f"{'Estimate' if is_estimated else 'Pass'} {name} in the fit."
    if value == family.usual_parameter:
        finding += " That is the usual default."
    elif value == 1 / requested:
        finding += f" That is 1 / {name}."
        remedy = f"Check whether the library takes {name} or its reciprocal, often named alpha."
    option = format_option(name, float(f"{value:.7g}"))
    remedy += f" If that value is intended, pass {option} to regbench."
    return Fault(CauseKind.OTHER_MODEL, family.label, finding, remedy)
