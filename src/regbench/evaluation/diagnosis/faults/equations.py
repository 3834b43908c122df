"""Least-squares estimates that solve the wrong normal equations."""

from collections.abc import Iterator

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

MIN_CHANGE = 1e-6  # relative; columns that were standardised in float32 differ by less


def vary_normal_equations(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Solve (G + l2 I) b = c - l1 sign(b) for the non-zero slopes, with a wrong G or c.

    G and c are the weighted covariances of X with itself and with y.
    """
    problem, data, slopes = context.problem, hypothesis.data, context.raw_answer[1:]
    is_active = (slopes != 0) | (not problem.model.penalty.l1)
    if not context.family.is_least_squares or (problem.model.penalty.l1 and is_active.sum() < 2):
        return
    shares, scale, mean = data.weights / context.total_weight, context.scale, context.mean
    target_mean = float(shares @ data.y) * problem.intercept
    gram = context.compute_hessian(data, hypothesis.loss, context.exact)[1:, 1:]
    gram = gram * np.outer(scale, scale)
    cross = (shares * (data.y - target_mean)) @ data.design[:, 1:] * scale
    penalty, identity = problem.model.penalty.to_mean(context.total_weight), np.eye(len(slopes))
    l1, l2 = penalty.l1 * problem.penalty_scales, penalty.l2 * problem.penalty_scales**2
    variants = {
        "Each slope comes from its own simple regression, which ignores the correlations between "
        "the columns.": (gram * identity, cross),
        "The solver assumed columns of unit variance: it used 1 for the diagonal of their "
        "covariance matrix.": (gram * (1 - identity) + identity, cross),
    }
    if penalty.l2:
        finding = "alpha was added to every element of X'X, and not only to its diagonal."
        variants[finding] = gram + penalty.l2 * (1 - identity), cross
    if problem.intercept:
        moments = gram + np.outer(mean, mean)
        variants["y was centred, but X was not."] = moments, cross
        if context.raw_answer[0]:
            finding = "The slopes were fitted without centring, and the intercept was added later."
            variants[finding] = moments, cross + mean * target_mean
    centers: list[tuple[Array, float]] = [(mean, target_mean)] * problem.intercept
    if problem.intercept and problem.weights is not None:
        centers.append((context.column_moments[0], float(data.y.mean())))
        shift, target_shift = mean - centers[1][0], target_mean - centers[1][1]
        finding = "X and y were centred by their unweighted means, in a weighted fit."
        variants[finding] = gram + np.outer(shift, shift), cross + shift * target_shift
    for finding, (matrix, right_side) in variants.items():
        is_same_matrix = (np.abs(matrix - gram) <= MIN_CHANGE * np.outer(scale, scale)).all()
        if is_same_matrix and np.allclose(right_side, cross, rtol=MIN_CHANGE, atol=0):
            continue  # as with one column, or standardised ones; it would match any wrong zeros
        context.spend_work(len(slopes) ** 3 / 20 + 100_000)
        matrix = (matrix + l2 * identity)[is_active][:, is_active]
        right_side = (right_side - l1 * np.sign(slopes))[is_active]
        coef, norms = np.zeros(len(slopes)), np.sqrt(matrix.diagonal()) + 1e-300
        if not (np.isfinite(scaled := matrix / norms / norms[:, None]).all()):
            continue
        coef[is_active] = np.linalg.lstsq(scaled, right_side / norms)[0] / norms
        remedy = "Solve the normal equations of all the columns together."
        fault = Fault(CauseKind.WRONG_EQUATIONS, finding, finding, remedy)
        intercepts = [y_center - float(x_center @ coef) for x_center, y_center in centers]
        for intercept in (*intercepts, target_mean):
            prediction = context.from_raw(np.append(intercept, coef))
            yield hypothesis.add_fault(fault, digits=-0.5, prediction=prediction)
