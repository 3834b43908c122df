"""The likelihoods of counts and positive targets, and the table of every family's likelihood."""

import math

import numpy as np

from regbench import families
from regbench.families import Family
from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.binomial import Cloglog, Logistic, Probit
from regbench.reference.double_double import (
    DoubleDouble,
    add_pairs,
    compute_exp,
    divide_pairs,
    multiply_pairs,
    negate_pair,
)
from regbench.reference.likelihood import Likelihood, compute_x_log_x

_MAX_LOG_SERIES, _MAX_SERIES_SHAPE = 200, 30  # these keep the Tweedie series within float64's range
_STIRLING_SERIES = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)  # accurate to 3e-16 from 15


@np.errstate(over="ignore", invalid="ignore")
def _compute_poisson_deviance(y: Array, eta: Array) -> Array:
    # y log(y / μ) - (y - μ) cancels for large counts; this form does not.
    log_ratio = eta - np.log(np.where(y > 0, y, 1.0))
    return np.where(y > 0, 2 * y * (np.expm1(log_ratio) - log_ratio), 2 * np.exp(eta))


class _Poisson(Likelihood):
    """μ = exp η."""

    @np.errstate(over="ignore")
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return y - mean, mean

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        return add_pairs((y, 0.0), negate_pair(compute_exp(eta)))

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        return _compute_poisson_deviance(y, eta)

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        from scipy.special import gammaln

        saturated = compute_x_log_x(y) - y - gammaln(y + 1)
        return np.asarray(saturated - self.compute_deviance(y, eta) / 2)


class _NegativeBinomial(Likelihood):
    """μ = exp η, and V(μ) = μ + μ² / θ."""

    @np.errstate(over="ignore", divide="ignore")
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        theta = self.parameter
        odds = np.exp(eta) / theta
        share, complement = 1 / (1 + 1 / odds), 1 / (1 + odds)
        return y * complement - theta * share, (y + theta) * share * complement

    @np.errstate(over="ignore")
    def compute_curvature(self, eta: Array) -> Array:
        return np.asarray(1 / (np.exp(-eta) + 1 / self.parameter))

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        mean, theta = compute_exp(eta), (self.parameter, 0.0)
        ratio = divide_pairs(add_pairs((y, 0.0), negate_pair(mean)), add_pairs(mean, theta))
        return multiply_pairs(ratio, theta)

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        # Two Poisson deviances, of y and of θ, whose means are μ and θ times (y + θ) / (μ + θ).
        theta = self.parameter
        shift = np.log1p(y / theta) - np.logaddexp(0, eta - math.log(theta))
        deviance = _compute_poisson_deviance(y, eta + shift) + 2 * theta * (np.expm1(shift) - shift)
        return np.asarray(deviance)

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        from scipy.special import betaln

        theta = self.parameter
        saturated = -np.log(y + theta) - betaln(theta, y + 1) - theta * np.log1p(y / theta)
        saturated -= y * np.log1p(theta / np.where(y > 0, y, 1.0))
        return np.asarray(saturated - self.compute_deviance(y, eta) / 2)


def _compute_stirling_error(x: Array) -> Array:
    """Return log Γ(x + 1) - log(√(2π x) (x / e)ˣ), without cancellation for a large x."""
    from scipy.special import gammaln

    direct: Array = gammaln(x) - (x - 0.5) * np.log(x) + x - math.log(2 * math.pi) / 2
    return np.where(x < 15, direct, np.polyval(_STIRLING_SERIES, x**-2.0) / x)


def _sum_central_terms(peak: Array, shape: float) -> Array:
    """Return log Σ √a / 2π × exp(-(1 + a) (j log(j / λ) - j + λ) - s(j) - s(j a)), over j ≥ 1.

    λ is `peak`, a is `shape` and s is Stirling's error. The trapezoidal rule takes 1.5 nodes per
    standard deviation of j, for 10 deviations on each side. Either error is under exp(-40).
    """
    stride, total = np.maximum(np.sqrt(peak / (1 + shape)) / 1.5, 1), np.full(len(peak), -np.inf)
    for index in range(-16, 17):
        j, t = peak.round() + index * stride, (peak.round() - peak + index * stride) / peak
        taylor = t * t * np.polyval([1 / (k * (k + 1)) for k in range(8, 0, -1)], -t)
        exponent = (1 + shape) * peak * np.where(abs(t) < 0.01, taylor, (1 + t) * np.log1p(t) - t)
        exponent += _compute_stirling_error(j) + _compute_stirling_error(j * shape)
        np.logaddexp(total, -exponent, out=total, where=j > 0)
    return np.asarray(total + np.log(stride * math.sqrt(shape) / (2 * math.pi)))


class _Tweedie(Likelihood):
    """μ = exp η, and V(μ) = μ ** p, with 1 < p ≤ 2."""

    @np.errstate(over="ignore", invalid="ignore")
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        p, expected = self.parameter, self.compute_curvature(eta)
        observed = np.where(y > 0, y * np.exp((1 - p) * eta), 0.0)
        return observed - expected, (p - 1) * observed + (2 - p) * expected

    @np.errstate(over="ignore")
    def compute_curvature(self, eta: Array) -> Array:
        return np.asarray(np.exp((2 - self.parameter) * eta))

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        ratio, expected = (
            compute_exp(multiply_pairs(eta, (k - self.parameter, 0))) for k in (1, 2)
        )
        return add_pairs(multiply_pairs(ratio, (y, 0.0)), negate_pair(expected))

    @np.errstate(all="ignore")
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        from scipy.special import exprel

        p, log_ratio = self.parameter, eta - np.log(y)
        difference = log_ratio * (exprel((2 - p) * log_ratio) - exprel((1 - p) * log_ratio))
        return 2 * np.where(y > 0, y ** (2 - p) * difference, self.compute_curvature(eta) / (2 - p))

    @np.errstate(all="ignore")
    def _compute_saturated(self, y: Array, dispersion: Array | float) -> Array:
        """Return the log density at μ = y, which is Wright's Bessel function (Dunn and Smyth)."""
        from scipy.special import gammaln, poch

        p = self.parameter
        shape, peak = (2 - p) / (p - 1), y ** (2 - p) / dispersion / (2 - p)
        log_z = shape * np.log(shape * peak) + np.log(peak)
        # Σ zʲ / (j! Γ(j shape)), whose largest term has j near `peak`. Horner's rule is fastest.
        is_short = (peak < _MAX_LOG_SERIES * (p - 1)) & (shape < _MAX_SERIES_SHAPE)
        max_peak, z, total = peak.max(where=is_short, initial=0), np.exp(log_z), np.ones(len(y))
        for j in range(int(max_peak + 10 * math.sqrt(max_peak)) + 20, 0, -1):
            total *= z / ((j + 1) * poch(j * shape, shape))
            total += 1
        series = np.log(total) + log_z - gammaln(shape) - peak / (p - 1)
        series[~is_short] = _sum_central_terms(peak[~is_short], shape)
        return np.where(y > 0, series - np.log(y), 0.0)

    def sum_log_likelihoods(
        self, problem: Problem, eta: Array, dispersion: float
    ) -> dict[str, float]:
        """statsmodels divides Pearson's dispersion by each weight; R takes weights as counts."""
        y, weights = problem.y, problem.row_weights
        deviance, total_weight = weights @ self.compute_deviance(y, eta), weights.sum()
        saturated = self._compute_saturated(y, dispersion / weights).sum()
        totals = {"": float(saturated - deviance / (2 * dispersion))}
        if self.parameter == 2:  # R has none for a lower power
            saturated = weights @ self._compute_saturated(y, deviance / total_weight)
            totals["with the mean deviance as the dispersion"] = float(saturated - total_weight / 2)
        return totals


class _Gamma(_Tweedie):
    def __init__(self, family: Family) -> None:
        super().__init__(family.with_parameter(2.0))

    def _compute_saturated(self, y: Array, dispersion: Array | float) -> Array:
        shape = 1 / np.asarray(dispersion)
        return np.asarray(np.log(np.sqrt(shape / (2 * np.pi)) / y) - _compute_stirling_error(shape))

    def estimate_dispersions(self, problem: Problem, deviance: float) -> dict[str, float]:
        """Solve Σ w (log x - ψ(x)) = deviance / 2, where x = w / φ, as SAS's GENMOD does."""
        from scipy.special import digamma

        weights, counts = np.unique(problem.row_weights, return_counts=True)
        dispersion = deviance / counts.sum()
        for _ in range(20):  # x (log x - ψ(x)) varies slowly, so each step gains 0.7 digits or more
            shape = weights / dispersion
            dispersion *= deviance / (2 * (counts * weights) @ (np.log(shape) - digamma(shape)))
        return {"with the maximum-likelihood dispersion": float(dispersion)}


class _InverseGamma(_Gamma):
    """μ = 1 / η. The score and the deviance are infinite where η ≤ 0."""

    needs_positive_eta = True

    @np.errstate(over="ignore", divide="ignore")
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        return 1 / np.maximum(eta, 0.0) - y, self.compute_curvature(eta)

    @np.errstate(over="ignore", divide="ignore")
    def compute_curvature(self, eta: Array) -> Array:
        return np.asarray(1 / (eta * eta))

    def bound_curvature_rate(self, eta: Array) -> Array:
        return np.asarray(3 / np.maximum(eta, 0.0))

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        return add_pairs(divide_pairs((1.0, 0.0), eta), (-y, 0.0))

    @np.errstate(all="ignore")
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        return np.where(eta > 0, 2 * (y * eta - 1 - np.log(y * eta)), np.inf)


_LIKELIHOODS: dict[Family, type[Likelihood]] = {
    families.LOGISTIC: Logistic,
    families.PROBIT: Probit,
    families.CLOGLOG: Cloglog,
    families.POISSON: _Poisson,
    families.NEGATIVE_BINOMIAL: _NegativeBinomial,
    families.TWEEDIE: _Tweedie,
    families.GAMMA: _Gamma,
    families.GAMMA_INVERSE: _InverseGamma,
}


def get_likelihood(family: Family) -> Likelihood:
    likelihood_class = family.select(_LIKELIHOODS, "the reference")
    if family.parameter_name and family.parameter is None:
        raise ValueError(f"the {family.name} likelihood needs a value for {family.parameter_name}")
    return likelihood_class(family)
