"""A robust or an orthogonal loss in place of the squared error."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from regbench.evaluation.diagnosis import losses
from regbench.evaluation.diagnosis.context import SearchContext
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis, TrainingData
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

QUANTILE_SMOOTHING = (1e-1, 1e-2, 1e-3, 1e-4)  # in units of the mean absolute residual
QUANTILE_COUNT = 20  # a quantile is estimated to the nearest 1 / QUANTILE_COUNT
MAX_ORTHOGONAL_PARAMETERS = 100  # its eigendecomposition is outside the work budget


def vary_robust_loss(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Use the absolute, quantile, Huber or log-cosh loss in place of the squared loss."""
    data = hypothesis.data
    if not (context.family.is_least_squares and hypothesis.loss is losses.differentiate_squared):
        return
    yield hypothesis.add_fault(_make_loss_fault("log-cosh"), loss=losses.differentiate_log_cosh)
    yield from _fit_huber_loss(context, hypothesis)
    if hypothesis.iter_penalty_hypotheses:  # the subgradient does not determine a penalty's size
        return
    context.spend_work(6 * data.design.size + 80 * context.row_count)
    scale = _compute_pinball_loss(data, 0.5, context.exact)
    is_below = data.design @ hypothesis.observed > data.y
    share_below = float(np.average(is_below, weights=data.weights))
    estimated_quantile = round(share_below * QUANTILE_COUNT) / QUANTILE_COUNT
    for quantile in sorted({0.5, estimated_quantile} - {0.0, 1.0}):
        compute_loss = partial(_compute_pinball_loss, data, quantile)
        has_lower_loss = compute_loss(hypothesis.observed) < compute_loss(context.exact)
        if has_lower_loss or hypothesis.fixed_mask[0]:
            *warmup, final = (
                losses.make_quantile_loss(quantile, scale * width) for width in QUANTILE_SMOOTHING
            )
            name = "the absolute error (L1, MAE)" if quantile == 0.5 else "the quantile loss"
            yield hypothesis.add_fault(
                _make_loss_fault(name, "" if quantile == 0.5 else f" at {quantile:g}"),
                digits=0.0 if quantile == 0.5 else -math.log10(QUANTILE_COUNT),
                loss=final,
                warmup_losses=tuple(warmup),
                compute_objective=None if hypothesis.faults or hypothesis.penalty else compute_loss,
            )


def _compute_pinball_loss(data: TrainingData, quantile: float, parameters: Array) -> float:
    """Return twice the mean pinball loss, which is the mean absolute error for the median."""
    residuals = data.design @ parameters - data.y
    row_losses = np.abs(residuals) + (1 - 2 * quantile) * residuals
    return float(np.average(row_losses, weights=data.weights))


def _make_loss_fault(name: str, detail: str = "") -> Fault:
    return Fault(
        CauseKind.OTHER_LOSS, name, f"The loss is {name}{detail}.", "Minimise the squared error."
    )


def _fit_huber_loss(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Estimate delta. Between consecutive |residuals| the gradient is linear in it."""
    data, equations = hypothesis.data, build_scan_equations(context, hypothesis)
    if not len(equations) or context.row_count < 3:
        return
    context.spend_work(context.row_count * (3 * context.parameter_count + 400) + 300_000)
    residuals = data.design @ hypothesis.observed - data.y
    order = np.argsort(np.abs(residuals))
    residuals, total_weight = residuals[order], data.weights.sum()
    shares = data.weights[order] / total_weight
    rows = np.take(equations @ data.design.T, order, axis=1) * shares
    inner = (rows * residuals).cumsum(axis=1)[:, :-1]
    inner += compute_penalty_gradient(context, hypothesis, total_weight, equations)[:, None]
    outer = (rows * np.sign(residuals)).cumsum(axis=1)
    outer = outer[:, -1:] - outer[:, :-1]
    deltas = -np.einsum("ij,ij->j", inner, outer) / np.einsum("ij,ij->j", outer, outer)
    deltas = np.clip(deltas, np.abs(residuals[:-1]), np.abs(residuals[1:]))
    step_sizes = np.linalg.norm(inner + deltas * outer, axis=0) / shares.cumsum()[:-1]
    step_sizes[: context.parameter_count] = np.inf  # with fewer inner rows it is the absolute loss
    delta = float(deltas[np.where(np.isfinite(step_sizes), step_sizes, np.inf).argmin()])
    if not np.isfinite(step_sizes).any() or not delta > 0:
        return
    estimates = [(delta, 1)] + [(1.0, 0)] * (abs(delta - 1) < 0.1)  # 1 is the usual default
    for value, free_parameters in estimates:
        yield hypothesis.add_fault(
            _make_loss_fault("the Huber loss", f" with delta = {value:.3g}"),
            free_parameters=free_parameters,
            loss=losses.make_huber_loss(value),
        )


def fit_orthogonal_distance(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Total least squares: the least eigenvector of the covariance matrix of [X, y]."""
    data, problem = hypothesis.data, context.problem
    is_ols = context.family.is_least_squares and not problem.model.penalty
    if not is_ols or context.parameter_count > MAX_ORTHOGONAL_PARAMETERS:
        return
    shares = data.weights / context.total_weight
    target_mean = shares @ data.y * problem.intercept
    deviations = data.y - target_mean
    gram = context.hessian[1:, 1:] * np.outer(context.scale, context.scale)
    cross = (shares * deviations) @ data.design[:, 1:] * context.scale
    covariance = np.block([[gram, cross[:, None]], [cross, shares @ deviations**2]])
    normal = np.linalg.eigh(covariance)[1][:, 0]
    prediction = np.append(target_mean, -normal[:-1] / normal[-1] * context.scale)
    fault = _make_loss_fault("the orthogonal distance (total least squares)")
    yield hypothesis.add_fault(fault, prediction=prediction)
