"""Loss functions, each given by its first two derivatives in the linear predictor η."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache

import numpy as np

from regbench.families import GAMMA, GAUSSIAN, LOGISTIC, POISSON, Family, find_family
from regbench.links import LINKS, get_link
from regbench.protocol import Array
from regbench.reference.families import get_likelihood

# Maps η and y, both (row_count,), to the derivative and the curvature of each row's loss.
# Where the exact curvature can be negative, it is the Gauss-Newton approximation.
type Loss = Callable[[Array, Array], tuple[Array, Array]]

# Models that libraries fit and regbench does not. One is ignored once it is in `FAMILIES`.
_RELINKED_MODELS = (
    (GAUSSIAN, "log", "a Gaussian model with a log link"),
    (LOGISTIC, "log", "a binomial model with a log link"),
    (POISSON, "identity", "Poisson regression with the identity link"),
    (GAMMA, "identity", "gamma regression with the identity link"),
)


def differentiate_squared(eta: Array, y: Array) -> tuple[Array, Array]:
    """(η - y)² / 2."""
    return eta - y, np.ones(len(y))


@lru_cache(maxsize=256)  # hypotheses compare losses by identity
def get_family_loss(family: Family) -> Loss:
    """Return the negative log-likelihood, from the reference's formulas."""
    if family.is_least_squares:
        return differentiate_squared
    likelihood = get_likelihood(family)

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        score, curvature = likelihood.compute_derivatives(y, eta)
        return np.negative(score, out=score), curvature

    return differentiate_loss


@cache
def make_relinked_loss(family: Family, link_name: str) -> Loss:
    """The loss of `family` with another link. It is NaN where μ is outside the family's range."""
    loss, own_link, link = get_family_loss(family), get_link(family), LINKS[link_name]

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        mean = link.apply_inverse(eta)
        own_eta = own_link.apply(mean)
        slope = link.differentiate_inverse(eta) / own_link.differentiate_inverse(own_eta)
        derivative, curvature = loss(own_eta, y)
        return derivative * slope, curvature * slope**2

    return differentiate_loss


@cache
def make_double_link_loss(family: Family) -> Loss:
    """The loss of `family` with the mean in place of η, as when a sigmoid is applied twice."""
    loss, link = get_family_loss(family), get_link(family)

    def differentiate_loss(eta: Array, y: Array) -> tuple[Array, Array]:
        derivative, curvature = loss(link.apply_inverse(eta), y)
        slope = link.differentiate_inverse(eta)
        return derivative * slope, curvature * slope**2

    return differentiate_loss


@cache
def make_clipped_loss(family: Family) -> Loss:
    """The derivatives of a binomial `family` at μ clipped to [ε, 1 - ε], as in statsmodels."""
    loss, eps = get_family_loss(family), np.finfo(float).eps
    low, high = get_link(family).apply(np.array([eps, 1 - eps]))
    return lambda eta, y: loss(np.clip(eta, low, high), y)


def differentiate_unbounded_gamma(eta: Array, y: Array) -> tuple[Array, Array]:
    """y η - log |η|: the gamma loss with the inverse link, extended to a negative mean."""
    return y - 1 / eta, 1 / (eta * eta)


def differentiate_log_cosh(eta: Array, y: Array) -> tuple[Array, Array]:
    """log cosh(η - y)."""
    derivative = np.tanh(eta - y)
    return derivative, 1 - derivative**2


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


def iter_relinked_models(y: Array) -> Iterator[tuple[str, Loss]]:
    """Yield the label and loss of each model in `_RELINKED_MODELS` that accepts `y`."""
    for family, link_name, label in _RELINKED_MODELS:
        if family.target_range.contains(y).all() and not find_family(family.name, link_name):
            yield label, make_relinked_loss(family, link_name)
