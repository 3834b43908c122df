"""Loss functions, each given by its first two derivatives in the linear predictor η."""

from collections.abc import Callable

import numpy as np

from regbench.protocol import Array

# Maps η and y, both (row_count,), to the derivative and the curvature of each row's loss.
# For a non-canonical link the curvature is the expected one, as in Fisher scoring.
type Loss = Callable[[Array, Array], tuple[Array, Array]]

_TINY = 1e-300


def differentiate_squared(eta: Array, y: Array) -> tuple[Array, Array]:
    """(η - y)² / 2."""
    return eta - y, np.ones(len(y))


def differentiate_logistic(eta: Array, y: Array) -> tuple[Array, Array]:
    """log(1 + exp η) - y η."""
    probability = 1 / (1 + np.exp(-eta))
    return probability - y, probability * (1 - probability)


def differentiate_poisson(eta: Array, y: Array) -> tuple[Array, Array]:
    """exp η - y η."""
    mean = np.exp(eta)
    return mean - y, mean


def differentiate_probit(eta: Array, y: Array) -> tuple[Array, Array]:
    """The Bernoulli negative log-likelihood with mean Φ(η)."""
    from scipy.special import ndtr

    probability, density = ndtr(eta), np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi)
    ratio = density / (probability * ndtr(-eta) + _TINY)
    return (probability - y) * ratio, density * ratio


def differentiate_cloglog(eta: Array, y: Array) -> tuple[Array, Array]:
    """The Bernoulli negative log-likelihood with mean 1 - exp(-exp η)."""
    hazard = np.exp(eta)
    probability = -np.expm1(-hazard)
    ratio = hazard / (probability + _TINY)
    return (probability - y) * ratio, hazard * np.exp(-hazard) * ratio


def differentiate_squared_sigmoid(eta: Array, y: Array) -> tuple[Array, Array]:
    """(sigmoid(η) - y)² / 2."""
    residual, slope = differentiate_logistic(eta, y)
    return residual * slope, slope**2


def differentiate_double_sigmoid(eta: Array, y: Array) -> tuple[Array, Array]:
    """The logistic loss with sigmoid(η) in place of η."""
    probability, slope = differentiate_logistic(eta, np.zeros(len(y)))
    residual, curvature = differentiate_logistic(probability, y)
    return residual * slope, curvature * slope**2


def differentiate_log_cosh(eta: Array, y: Array) -> tuple[Array, Array]:
    """log cosh(η - y)."""
    derivative = np.tanh(eta - y)
    return derivative, 1 - derivative**2


def make_log_link_loss(power: float, dispersion: float = 0.0) -> Loss:
    """The quasi-likelihood with mean μ = exp η and variance μ^power + dispersion μ²."""

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        ratio = 1 / (mean ** (power - 1) + dispersion * mean)
        return (mean - y) * ratio, mean * ratio

    return differentiate_loss


def make_huber_loss(delta: float) -> Loss:
    """r² / 2 where |r| ≤ delta, and linear in |r| elsewhere."""

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        residual = eta - y
        return np.clip(residual, -delta, delta), (np.abs(residual) <= delta) + 1e-6

    return differentiate_loss


def make_quantile_loss(quantile: float, smoothing: float) -> Loss:
    """√(r² + smoothing²) + (1 - 2 quantile) r, with r = η - y: twice the smoothed pinball loss."""

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        residual = (eta - y) / smoothing
        inverse = 1 / np.sqrt(residual * residual + 1)
        return residual * inverse + 1 - 2 * quantile, inverse * inverse * inverse / smoothing

    return differentiate_loss


MODEL_LOSSES: dict[str, Loss] = {
    "squared": differentiate_squared,
    "logistic": differentiate_logistic,
    "poisson": differentiate_poisson,
}
