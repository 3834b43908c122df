"""Each GLM family's loss, score and curvature. `eta` is the linear predictor η, and μ its mean."""

import math
from abc import ABC, abstractmethod
from fractions import Fraction

import numpy as np

from regbench import families
from regbench.families import Family
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reference.double_double import (
    RELATIVE_ERROR,
    DoubleDouble,
    add_floats,
    add_pairs,
    compute_exp,
    compute_mills_ratio,
    compute_normal_density,
    divide_pairs,
    evaluate_polynomial,
    multiply_pairs,
    negate_pair,
    round_fraction,
    select_pairs,
)

_ONE = 1.0, 0.0
# (exp(t) - 1) / t, to 106 bits for t ≤ 1/4
_EXPREL_SERIES = [round_fraction(Fraction(1, math.factorial(k))) for k in range(21, 0, -1)]


class Likelihood(ABC):
    """Element-wise functions of one family's log-likelihood L, which is concave in η.

    For a family with a dispersion, L is minus half the unit deviance.
    """

    needs_positive_eta = False

    def __init__(self, family: Family) -> None:
        self._link = get_link(family)
        self.parameter = math.nan if family.parameter is None else family.parameter

    @abstractmethod
    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        """Return the score dL/dη and the observed information -d²L/dη². Both are linear in y."""

    def compute_score(self, y: Array, eta: Array) -> Array:
        return self.compute_derivatives(y, eta)[0]

    def compute_curvature(self, eta: Array) -> Array:
        """Return the expected information, (dμ/dη)² / V(μ). Only a canonical link inherits this."""
        return self.compute_derivatives(0.0, eta)[1]

    def bound_curvature_rate(self, eta: Array) -> Array | float:
        """Return K such that |L‴| ≤ K |L″| within 1 / K of `eta`, unless L″ underflows there."""
        return 1.0

    @abstractmethod
    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        """Return dL/dη in double-double precision."""

    def bound_score_error(self, y: Array, eta: Array) -> Array:
        """Bound the error of `compute_extended_score`, including the rounding of η."""
        score, curvature = self.compute_derivatives(y, eta)
        eta_size = 1 / self.bound_curvature_rate(eta) + np.abs(eta)
        return np.asarray(4 * RELATIVE_ERROR * (np.abs(score) + curvature * eta_size))

    def compute_residuals(self, y: Array, eta: Array) -> Array:
        """Return y - μ."""
        return np.asarray(y - self._link.apply_inverse(eta))

    @abstractmethod
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        """Return twice the log-likelihood ratio of μ = y to μ(η)."""

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        """Return L."""
        return -self.compute_deviance(y, eta) / 2

    def sum_log_likelihoods(
        self, y: Array, eta: Array, weights: Array, dispersion: float
    ) -> dict[str, float]:
        """Return the log density of the sample under each named convention, the default first."""
        return {"": float(weights @ self.compute_log_likelihood(y, eta))}


def _compute_x_log_x(x: Array) -> Array:
    return np.asarray(x * np.log(np.where(x > 0, x, 1.0)))


@np.errstate(over="ignore", invalid="ignore")
def _compute_poisson_deviance(y: Array, eta: Array) -> Array:
    # y log(y / μ) - (y - μ) cancels for large counts; this form does not.
    log_ratio = eta - np.log(np.where(y > 0, y, 1.0))
    return np.where(y > 0, 2 * y * (np.expm1(log_ratio) - log_ratio), 2 * np.exp(eta))


class _Binomial(Likelihood):
    """L = y log μ + (1 - y) log(1 - μ). Each link keeps its relative accuracy in both tails."""

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        saturated = _compute_x_log_x(y) + _compute_x_log_x(1 - y)
        return np.asarray(2 * np.maximum(saturated - self.compute_log_likelihood(y, eta), 0))

    def sum_log_likelihoods(
        self, y: Array, eta: Array, weights: Array, dispersion: float
    ) -> dict[str, float]:
        """Add the binomial coefficients if y is a proportion of `weights` trials."""
        total, counts = float(weights @ self.compute_log_likelihood(y, eta)), [weights * y, weights]
        if ((y == 0) | (y == 1)).all() or not np.allclose(counts, np.rint(counts), 0, 1e-3):
            return {"": total}  # R's glm allows counts the same 1e-3 from an integer
        from scipy.special import betaln

        successes, trials = np.rint(counts)
        constant = -np.sum(np.log1p(trials) + betaln(successes + 1, trials - successes + 1))
        return {"": total + float(constant), "without the binomial coefficients": total}


class _Logistic(_Binomial):
    """μ = 1 / (1 + exp(-η))."""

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
        high, low = divide_pairs(odds, add_pairs(odds, _ONE))
        return add_pairs(add_floats(y, -(sign + 1) / 2), (sign * high, sign * low))

    def compute_residuals(self, y: Array, eta: Array) -> Array:
        return self.compute_score(y, eta)

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        return np.asarray(eta * (y - (eta > 0)) - np.log1p(np.exp(-np.abs(eta))))


class _NoncanonicalBinomial(_Binomial):
    """The score is y a - (1 - y) b, with the hazards a = μ' / μ and b = μ' / (1 - μ)."""

    @abstractmethod
    def _compute_hazards(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        """Return a, -a', b and b'."""

    @abstractmethod
    def _compute_extended_hazards(self, eta: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
        """Return a and b."""

    @abstractmethod
    def _compute_log_probabilities(self, eta: Array) -> tuple[Array, Array]:
        """Return log μ and log(1 - μ), both finite."""

    def compute_derivatives(self, y: Array | float, eta: Array) -> tuple[Array, Array]:
        a, a_slope, b, b_slope = self._compute_hazards(eta)
        return y * a - (1 - y) * b, y * a_slope + (1 - y) * b_slope

    def compute_curvature(self, eta: Array) -> Array:
        a, _, b, _ = self._compute_hazards(eta)
        return np.asarray(a * b)

    def compute_extended_score(self, y: Array, eta: DoubleDouble) -> DoubleDouble:
        a, b = self._compute_extended_hazards(eta)
        return add_pairs(multiply_pairs((y, 0.0), a), multiply_pairs(add_floats(y, -1.0), b))

    def compute_log_likelihood(self, y: Array, eta: Array) -> Array:
        log_mean, log_complement = self._compute_log_probabilities(eta)
        return np.asarray(y * log_mean + (1 - y) * log_complement)


class _Probit(_NoncanonicalBinomial):
    """μ = Φ(η)."""

    @np.errstate(all="ignore")
    def _compute_hazards(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        from scipy.special import erfcx

        x = np.abs(eta)
        large = math.sqrt(2 / math.pi) / erfcx(x / math.sqrt(2))  # φ(x) / Φ(-x)
        density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        small = density / (1 - density / large)
        # `large` - x cancels for a large x, where the asymptotic series is exact to rounding.
        series = np.polyval([-6354, 518, -50, 6, -1, 1], 1 / (x * x))
        below = large, np.where(x > 30, series, large * (large - x))
        above = small, small * (small + x)
        a, a_slope, b, b_slope = np.where(eta > 0, above + below, below + above)
        return a, a_slope, b, b_slope

    def _compute_extended_hazards(self, eta: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
        is_positive = eta[0] > 0
        x = select_pairs(is_positive, eta, negate_pair(eta))
        ratio, density = compute_mills_ratio(x), compute_normal_density(x)
        large = divide_pairs(_ONE, ratio)
        small = divide_pairs(density, add_pairs(_ONE, negate_pair(multiply_pairs(density, ratio))))
        return select_pairs(is_positive, small, large), select_pairs(is_positive, large, small)

    def _compute_log_probabilities(self, eta: Array) -> tuple[Array, Array]:
        from scipy.special import log_ndtr

        eta = np.clip(eta, -1e150, 1e150)
        return log_ndtr(eta), log_ndtr(-eta)

    def bound_curvature_rate(self, eta: Array) -> Array:
        return np.asarray(2 + np.minimum(np.abs(eta), 40))


class _Cloglog(_NoncanonicalBinomial):
    """μ = 1 - exp(-t), with t = exp η. As in `compute_exp`, η is clipped at 680."""

    @np.errstate(all="ignore")
    def _compute_hazards(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        t = np.exp(np.minimum(eta, 680))
        a = np.where(t > 0, t / np.expm1(t), 1.0)
        series = t / 2 + np.polyval([1 / 30240, -1 / 720, 1 / 12, 0], t * t)  # of a + t - 1
        return a, a * np.where(t < 0.05, series, a + t - 1), t, t

    def _compute_extended_hazards(self, eta: DoubleDouble) -> tuple[DoubleDouble, DoubleDouble]:
        t = compute_exp(eta)
        is_small = t[0] < 0.25  # where 1 - exp(-t) cancels
        complement = compute_exp(negate_pair(t))
        series = evaluate_polynomial(_EXPREL_SERIES, select_pairs(is_small, t, _ONE))
        numerator = select_pairs(is_small, _ONE, multiply_pairs(t, complement))
        denominator = select_pairs(is_small, series, add_pairs(_ONE, negate_pair(complement)))
        return divide_pairs(numerator, denominator), t

    @np.errstate(all="ignore")
    def _compute_log_probabilities(self, eta: Array) -> tuple[Array, Array]:
        t = np.exp(np.minimum(eta, 680))
        return np.select(
            [t > 1, eta > -40], [np.log1p(-np.exp(-t)), np.log(-np.expm1(-t))], eta
        ), -t

    def bound_curvature_rate(self, eta: Array) -> Array:
        return np.asarray(2 + np.exp(np.minimum(eta, 7)))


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

        saturated = _compute_x_log_x(y) - y - gammaln(y + 1)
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

    def _compute_saturated(self, y: Array, dispersion: Array | float) -> Array:
        """Return the log density at μ = y, which is Wright's Bessel function (Dunn and Smyth)."""
        from scipy.special import log_wright_bessel

        p = self.parameter
        shape, rate = (2 - p) / (p - 1), y ** (2 - p) / dispersion
        series = log_wright_bessel(shape, 0, (rate / (p - 1)) ** shape * rate / (2 - p))
        return np.where(y > 0, series - np.log(y) - rate / ((p - 1) * (2 - p)), 0.0)

    def sum_log_likelihoods(
        self, y: Array, eta: Array, weights: Array, dispersion: float
    ) -> dict[str, float]:
        """statsmodels divides Pearson's dispersion by each weight; R takes weights as counts."""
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
        from scipy.special import gammaln

        shape = 1 / np.asarray(dispersion)
        return np.asarray(shape * (np.log(shape) - 1) - gammaln(shape) - np.log(y))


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
        return add_pairs(divide_pairs(_ONE, eta), (-y, 0.0))

    @np.errstate(all="ignore")
    def compute_deviance(self, y: Array, eta: Array) -> Array:
        return np.where(eta > 0, 2 * (y * eta - 1 - np.log(y * eta)), np.inf)


_LIKELIHOODS: dict[Family, type[Likelihood]] = {
    families.LOGISTIC: _Logistic,
    families.PROBIT: _Probit,
    families.CLOGLOG: _Cloglog,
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
