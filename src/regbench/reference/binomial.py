"""The binomial likelihood, with the logit, probit and complementary log-log links."""

import math
from abc import abstractmethod
from fractions import Fraction

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.double_double import (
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
from regbench.reference.likelihood import Likelihood, compute_x_log_x

_ONE = 1.0, 0.0
# (exp(t) - 1) / t, to 106 bits for t ≤ 1/4
_EXPREL_SERIES = [round_fraction(Fraction(1, math.factorial(k))) for k in range(21, 0, -1)]


class _Binomial(Likelihood):
    """L = y log μ + (1 - y) log(1 - μ). Each link keeps its relative accuracy in both tails."""

    def compute_deviance(self, y: Array, eta: Array) -> Array:
        is_binary = not (y * (1 - y)).any()
        saturated = 0.0 if is_binary else compute_x_log_x(y) + compute_x_log_x(1 - y)
        return np.asarray(2 * np.maximum(saturated - self.compute_log_likelihood(y, eta), 0))

    def sum_log_likelihoods(
        self, problem: Problem, eta: Array, dispersion: float
    ) -> dict[str, float]:
        """Add the binomial coefficients if y is a proportion of the trials, or else the weights."""
        y, weights = problem.y, problem.row_weights
        trials = weights if problem.trials is None else problem.trials
        total, counts = float(weights @ self.compute_log_likelihood(y, eta)), [trials * y, trials]
        if ((y == 0) | (y == 1)).all() or not np.allclose(counts, np.rint(counts), 0, 1e-3):
            return {"": total}  # R's glm allows counts the same 1e-3 from an integer
        from scipy.special import betaln

        successes = np.rint(trials * y)
        log_coefficients = -np.log1p(trials) - betaln(successes + 1, trials - successes + 1)
        constant = float((weights / trials) @ log_coefficients)
        return {"": total + constant, "without the binomial coefficients": total}


class Logistic(_Binomial):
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


class Probit(_NoncanonicalBinomial):
    """μ = Φ(η)."""

    @np.errstate(all="ignore")
    def _compute_hazards(self, eta: Array) -> tuple[Array, Array, Array, Array]:
        from scipy.special import erfcx

        x = np.abs(eta)
        large = math.sqrt(2 / math.pi) / erfcx(x / math.sqrt(2))  # φ(x) / Φ(-x)
        density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        small = density / (1 - density / large)
        below, above = (large, large * (large - x)), (small, small * (small + x))
        # `large` - x cancels for a large x, where the asymptotic series is exact to rounding.
        below[1][x > 30] = np.polyval([-6354, 518, -50, 6, -1, 1], x[x > 30] ** -2.0)
        return *select_pairs(eta > 0, above, below), *select_pairs(eta > 0, below, above)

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


class Cloglog(_NoncanonicalBinomial):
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
