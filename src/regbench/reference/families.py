"""Each GLM family's loss, score and curvature. `eta` is the linear predictor η, and μ its mean."""

from typing import Protocol

import numpy as np

from regbench.families import LOGISTIC, POISSON, Family
from regbench.protocol import Array
from regbench.reference.double_double import (
    DoubleDouble,
    add_floats,
    add_pairs,
    compute_exp,
    divide_pairs,
)


class Likelihood(Protocol):
    """Element-wise functions of one family's log-likelihood L."""

    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        """Return the score dL/dη and the curvature -d²L/dη²: y - μ and V(μ) if canonical."""

    def compute_score(self, y: Array, eta: Array) -> Array:
        return self.compute_derivatives(y, eta)[0]

    def compute_curvature(self, eta: Array) -> Array:
        return self.compute_derivatives(0.0, eta)[1]

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        """Return dL/dη in double-double precision."""

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        """Return twice the log-likelihood ratio of μ = y to μ(η)."""

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        """Return L, the log probability of y."""


def _compute_x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(np.where(x > 0, x, 1.0)))


class _Logistic(Likelihood):
    """μ = 1 / (1 + exp(-η)). Each formula keeps its relative accuracy as μ nears 0 or 1."""

    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        tail = np.exp(-np.abs(eta))
        tail /= 1 + tail  # the smaller of μ and 1 - μ
        score = np.copysign(tail, eta)
        score += y - ~np.signbit(eta)
        tail *= 1 - tail
        return score, tail

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        sign = np.where(eta[0] > 0, 1.0, -1.0)
        odds = compute_exp((-sign * eta[0], -sign * eta[1]))
        high, low = divide_pairs(odds, add_pairs(odds, (1.0, 0.0)))
        return add_pairs(add_floats(y, -(sign + 1) / 2), (sign * high, sign * low))

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        saturated = _compute_x_log_x(y) + _compute_x_log_x(1 - y)
        return np.asarray(2 * np.maximum(saturated - self.compute_log_likelihood(y, eta), 0))

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        return np.asarray(eta * (y - (eta > 0)) - np.log1p(np.exp(-np.abs(eta))))


class _Poisson(Likelihood):
    """μ = exp(η)."""

    @np.errstate(over="ignore")
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return y - mean, mean

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        high, low = compute_exp(eta)
        return add_pairs((y, 0.0), (-high, -low))

    @np.errstate(over="ignore", invalid="ignore")
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        # y log(y / μ) - (y - μ) cancels for large counts; this form does not.
        log_ratio = eta - np.log(np.where(y > 0, y, 1.0))
        return np.where(y > 0, 2 * y * (np.expm1(log_ratio) - log_ratio), 2 * np.exp(eta))

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        from scipy.special import gammaln

        saturated = _compute_x_log_x(y) - y - gammaln(y + 1)
        return np.asarray(saturated - self.compute_deviance(y, eta) / 2)


_LIKELIHOODS: dict[Family, Likelihood] = {LOGISTIC: _Logistic(), POISSON: _Poisson()}


def get_likelihood(family: Family) -> Likelihood:
    return family.select(_LIKELIHOODS, "the reference")
