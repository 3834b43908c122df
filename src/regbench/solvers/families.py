"""Each family's loss, its derivatives and its initial intercept, for Newton's method and SGD.

`xp` is a module with exp, log and sign: `numpy`, `torch` or `tensorflow.math`. The reference has
its own formulas, so that it does not share a fault with the solvers that it judges.
"""

from __future__ import annotations

from typing import Any, Callable, NamedTuple

import numpy as np

from regbench.families import GAUSSIAN, LOGISTIC, POISSON, Family


class Loss(NamedTuple):
    # (xp, η, y, score_only) -> each row's (-∂loss/∂η, ∂²loss/∂η², loss).
    # With `score_only`, the last two may be None.
    evaluate_rows: Callable[[Any, Any, Any, bool], tuple[Any, Any, Any]]
    # (xp, mean of y, offset, weighted mean function) -> about the null model's intercept.
    estimate_intercept: Callable[[Any, float, Any, Callable[[Any], float]], float]
    # (current curvature, y) -> an estimate of the curvature near the optimum, for a learning rate.
    predict_curvature: Callable[[Any, Any], Any] = lambda curvature, y: curvature


def _evaluate_gaussian(xp: Any, eta: Any, y: Any, score_only: bool) -> tuple[Any, Any, Any]:
    """The loss is (y - η)² / 2."""
    residuals = y - eta
    return residuals, 1.0, None if score_only else residuals**2 / 2


def _evaluate_logistic(xp: Any, eta: Any, y: Any, score_only: bool) -> tuple[Any, Any, Any]:
    """The loss is log(1 + exp η) - y η, and μ = 1 / (1 + exp -η)."""
    odds, sign = xp.exp(-abs(eta)), xp.sign(eta)
    denominator = 1 + odds
    tail = odds / denominator  # min(μ, 1 - μ), which is accurate where μ rounds to 1
    misclassification = y - (sign + 1) * 0.5
    score = misclassification + sign * tail
    if score_only:
        return score, None, None
    return score, tail / denominator, xp.log(denominator) - misclassification * eta


def _evaluate_poisson(xp: Any, eta: Any, y: Any, score_only: bool) -> tuple[Any, Any, Any]:
    """The loss is exp η - y η."""
    mean = xp.exp(eta)
    return y - mean, mean, None if score_only else mean - y * eta


LOSSES = {
    GAUSSIAN: Loss(_evaluate_gaussian, lambda xp, mean, offset, average: mean - average(offset)),
    LOGISTIC: Loss(
        _evaluate_logistic,
        lambda xp, mean, offset, average: np.log(mean / (1 - mean)) - average(offset),
    ),
    POISSON: Loss(
        _evaluate_poisson,
        lambda xp, mean, offset, average: np.log(mean / average(xp.exp(offset))),
        lambda mean, y: (mean + y) / 2,  # y estimates μ at the optimum
    ),
}


def get_loss(family: Family) -> Loss:
    return family.select(LOSSES, "regbench's solver")
