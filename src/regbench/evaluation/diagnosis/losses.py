"""Loss functions, each given by its first two derivatives in the linear predictor η."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from regbench.families import LOGISTIC, Family
from regbench.protocol import MODEL_PRESETS, Array
from regbench.reference.families import get_likelihood

# Maps η and y, both (row_count,), to the derivative and the curvature of each row's loss.
# For a non-canonical link the curvature is the expected one, as in Fisher scoring.
type Loss = Callable[[Array, Array], tuple[Array, Array]]

_TINY = 1e-300  # prevents 0 / 0 where a probability underflows


def differentiate_squared(eta: Array, y: Array) -> tuple[Array, Array]:
    """(η - y)² / 2."""
    return eta - y, np.ones(len(y))


@cache  # hypotheses compare losses by identity
def get_family_loss(family: Family) -> Loss:
    """Return the negative log-likelihood, from the reference's formulas."""
    if family.is_least_squares:
        return differentiate_squared
    likelihood = get_likelihood(family)

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        score, curvature = likelihood.compute_derivatives(y, eta)
        return np.negative(score, out=score), curvature

    return differentiate_loss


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


def differentiate_log_binomial(eta: Array, y: Array) -> tuple[Array, Array]:
    """The Bernoulli negative log-likelihood with mean exp η, for η < 0."""
    complement = np.where(eta < 0, -np.expm1(eta), np.nan)
    return (np.exp(eta) - y) / complement, np.exp(eta) / complement


def differentiate_squared_sigmoid(eta: Array, y: Array) -> tuple[Array, Array]:
    """(sigmoid(η) - y)² / 2."""
    residual, slope = get_family_loss(LOGISTIC)(eta, y)
    return residual * slope, slope**2


def differentiate_double_sigmoid(eta: Array, y: Array) -> tuple[Array, Array]:
    """The logistic loss with sigmoid(η) in place of η."""
    probability, slope = get_family_loss(LOGISTIC)(eta, np.zeros(len(y)))
    residual, curvature = get_family_loss(LOGISTIC)(probability, y)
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


# Models that a backend may fit by mistake, by the name and link that a `Family` would have.
_LOG_LINK_MODELS = {
    "gaussian": ("a Gaussian model with a log link", make_log_link_loss(0)),
    "gamma": ("gamma regression with a log link", make_log_link_loss(2)),
    "tweedie": ("Tweedie regression with power 1.5", make_log_link_loss(1.5)),
    "negative binomial": (
        "negative binomial regression with dispersion 1",
        make_log_link_loss(1, 1),
    ),
}
_BINOMIAL_MODELS = {
    "probit": ("probit regression", differentiate_probit),
    "log": ("a binomial model with a log link", differentiate_log_binomial),
    "cloglog": ("a binomial model with a complementary log-log link", differentiate_cloglog),
}


def iter_alternative_models(requested: Family, y: Array) -> Iterator[tuple[str, Loss]]:
    """Yield the label and loss of each other model that accepts `y`.

    A family in `MODEL_PRESETS` replaces the entry above that has its name and link.
    """
    models: dict[tuple[str, str], tuple[str, Loss]] = {}
    if y.min() >= 0:
        models |= {(name, "log"): model for name, model in _LOG_LINK_MODELS.items()}
    if LOGISTIC.target_range.contains(y).all():
        models |= {("binomial", link): model for link, model in _BINOMIAL_MODELS.items()}
    for family, _ in MODEL_PRESETS.values():
        if family.target_range.contains(y).all():
            models[family.name, family.link] = family.label, get_family_loss(family)
    return (model for key, model in models.items() if key != (requested.name, requested.link))
