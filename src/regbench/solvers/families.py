"""Each family's loss, its derivatives and its initial intercept, for Newton's method and SGD.

`xp` is `numpy`, `torch` or `tensorflow.math`. The reference has its own formulas, so that it does
not share a fault with the solvers that it judges.
"""

from __future__ import annotations

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from regbench import families
from regbench.protocol import Array
from regbench.solvers.special import compute_mills_ratio

RowTerms = tuple[Any, Any, Any]
MAX_FLOAT32_EXPONENT, MAX_FLOAT64_EXPONENT = 80.0, 700.0  # exp(±these) are normal numbers
ETA_THRESHOLDS = [30.0**-k for k in range(1, 11)]  # for the inverse link, if y has a mean near 1


def compute_mean(values: Array, weights: Array | None) -> Any:
    """Return the weighted mean. `np.average` takes several times as long on a small array."""
    if weights is None:
        return values.sum() / len(values)
    return (values * weights).sum() / weights.sum(dtype=float)


class Loss:
    """A convex function of η that is linear in y. The defaults are for the log link."""

    is_reciprocal = False  # if True, η = 1 / μ: it must be positive, and has the units of 1 / y

    def __init__(self, parameter: Any = None) -> None:
        self.parameter = parameter

    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        """Return (-∂loss/∂η, ∂²loss/∂η², loss). With `score_only`, the last two may be None."""
        raise NotImplementedError

    def estimate_intercept(self, mean: float, offset: Array, weights: Array | None) -> float:
        """Return about the null model's intercept, for y with this weighted `mean`."""
        largest = offset.max()  # subtracted, so that exp does not overflow
        return float(np.log(mean / compute_mean(np.exp(offset - largest), weights)) - largest)

    def predict_curvature(self, curvature: Any, y: Any) -> Any:
        """Estimate the curvature near the optimum from the current one, for a learning rate."""
        return curvature


class _Gaussian(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        residuals = y - eta
        return residuals, 1.0, None if score_only else residuals**2 / 2


class _Logistic(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        odds, sign = xp.exp(-abs(eta)), xp.sign(eta)
        denominator = 1 + odds
        tail = odds / denominator  # min(μ, 1 - μ), which is accurate where μ rounds to 1
        misclassification = y - (sign + 1) * 0.5
        score = misclassification + sign * tail
        if score_only:
            return score, None, None
        return score, tail / denominator, xp.log(denominator) - misclassification * eta

    def estimate_intercept(self, mean: float, offset: Array, weights: Array | None) -> float:
        return float(np.log(mean / (1 - mean)) - compute_mean(offset, weights))


class _Probit(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        size, sign = abs(eta), xp.sign(xp.sign(eta) + 0.5)  # the sign of 0 is 1
        log_density = -0.5 * (size * size + math.log(2 * math.pi))
        density, mills_ratio = xp.exp(log_density), compute_mills_ratio(size)
        tail = density * mills_ratio  # min(μ, 1 - μ)
        # The fractions of y in the less and the more probable class, and φ / probability for each.
        minor, major = (1 + sign) * 0.5 - sign * y, (1 - sign) * 0.5 + sign * y
        minor_hazard, major_hazard = 1 / mills_ratio, density / (1 - tail)
        minor_score, major_score = minor * minor_hazard, major * major_hazard
        score = sign * (major_score - minor_score)
        if score_only:
            return score, None, None
        curvature = minor_score * abs(minor_hazard - size) + major_score * (major_hazard + size)
        loss = -minor * (log_density + xp.log(mills_ratio)) - major * xp.log1p(-tail)
        return score, curvature, loss

    def estimate_intercept(self, mean: float, offset: Array, weights: Array | None) -> float:
        return float(NormalDist().inv_cdf(mean) - compute_mean(offset, weights))


class _ComplementaryLogLog(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        limit = 0 * eta + MAX_FLOAT32_EXPONENT
        bounded = xp.maximum(eta, -limit)  # below the limit, log μ = η
        hazard = xp.exp(xp.minimum(bounded, limit))
        ratio, failure_score = hazard / xp.expm1(hazard), (1 - y) * hazard
        score = y * ratio - failure_score
        if score_only:
            return score, None, None
        curvature = failure_score + y * ratio * abs(ratio - 1 + hazard)
        return score, curvature, failure_score - y * (xp.log(-xp.expm1(-hazard)) + (eta - bounded))

    def estimate_intercept(self, mean: float, offset: Array, weights: Array | None) -> float:
        return super().estimate_intercept(-math.log1p(-mean), offset, weights)


class _Poisson(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        mean = xp.exp(eta)
        return y - mean, mean, None if score_only else mean - y * eta

    def predict_curvature(self, curvature: Any, y: Any) -> Any:
        return (curvature + y) / 2  # y estimates μ at the optimum


class _Gamma(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        ratio = y * xp.exp(-eta)
        return ratio - 1, ratio, None if score_only else ratio + eta


class _GammaInverse(Loss):
    """Below η = `parameter`, log η is replaced by its Taylor quadratic, so every η is valid."""

    is_reciprocal = True

    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        bounded = xp.maximum(eta, 0 * eta + (self.parameter or ETA_THRESHOLDS[-1]))
        mean = 1 / bounded
        deficit = (bounded - eta) * mean
        score = mean * (1 + deficit) - y
        if score_only:
            return score, None, None
        return score, mean * mean, y * eta + xp.log(mean) + deficit * (1 + deficit / 2)

    def estimate_intercept(self, mean: float, offset: Array, weights: Array | None) -> float:
        return float(1 / mean - offset.min())

    def predict_curvature(self, curvature: Any, y: Any) -> Any:
        return (curvature + y * y) / 2


class _Tweedie(Loss):
    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        falling_rate, rising_rate = self.parameter - 1, 2 - self.parameter
        # The bound prevents 0 × inf where y is 0.
        falling = y * xp.exp(xp.minimum(-falling_rate * eta, 0 * eta + MAX_FLOAT64_EXPONENT))
        rising = xp.exp(rising_rate * eta)
        if score_only:
            return falling - rising, None, None
        curvature = falling_rate * falling + rising_rate * rising
        return falling - rising, curvature, falling / falling_rate + rising / rising_rate


class _NegativeBinomial(Loss):
    """The logistic loss of y successes and θ failures, at the log odds η - log θ."""

    def evaluate_rows(self, xp: Any, eta: Any, y: Any, score_only: bool) -> RowTerms:
        theta, log_odds = self.parameter, eta - math.log(self.parameter)
        odds, sign, trials = xp.exp(-abs(log_odds)), xp.sign(log_odds), y + theta
        tail = trials * odds / (1 + odds)
        misclassification = (y * (1 - sign) - theta * (1 + sign)) * 0.5
        score = misclassification + sign * tail
        if score_only:
            return score, None, None
        return score, tail / (1 + odds), trials * xp.log1p(odds) - misclassification * log_odds


LOSSES: dict[families.Family, type[Loss]] = {
    families.GAUSSIAN: _Gaussian,
    families.LOGISTIC: _Logistic,
    families.PROBIT: _Probit,
    families.CLOGLOG: _ComplementaryLogLog,
    families.POISSON: _Poisson,
    families.GAMMA: _Gamma,
    families.GAMMA_INVERSE: _GammaInverse,
    families.TWEEDIE: _Tweedie,
    families.NEGATIVE_BINOMIAL: _NegativeBinomial,
}


def get_loss(family: families.Family) -> Loss:
    return family.select(LOSSES, "regbench's solver")(family.parameter)
