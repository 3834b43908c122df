"""Link functions in float64, for everything but regbench's own solver, which has its own.

Only the probit link needs SciPy.
"""

from __future__ import annotations

import math
from typing import Callable, NamedTuple

import numpy as np

from regbench.families import Family, UnknownFamilyError
from regbench.protocol import Array


class Link(NamedTuple):
    apply: Callable[[Array], Array]  # μ -> η
    apply_inverse: Callable[[Array], Array]  # η -> μ
    differentiate_inverse: Callable[[Array], Array]  # η -> dμ/dη


def _compute_logit(mean: Array) -> Array:
    return np.asarray(np.log(mean) - np.log1p(-mean))


def _compute_sigmoid(eta: Array) -> Array:
    """1 / (1 + exp(-η)), without overflow, and with a small relative error in both tails."""
    odds = np.exp(-np.abs(eta))
    return np.asarray(np.maximum(eta > 0, odds) / (1 + odds))


def _compute_sigmoid_slope(eta: Array) -> Array:
    odds = np.exp(-np.abs(eta))
    return np.asarray(odds / (1 + odds) ** 2)


def _compute_exp(eta: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(eta))


def _compute_normal_quantile(mean: Array) -> Array:
    from scipy.special import ndtri

    return np.asarray(ndtri(mean))


def _compute_normal_cdf(eta: Array) -> Array:
    from scipy.special import ndtr

    return np.asarray(ndtr(eta))


LINKS = {
    "identity": Link(np.asarray, np.asarray, np.ones_like),
    "logit": Link(_compute_logit, _compute_sigmoid, _compute_sigmoid_slope),
    "probit": Link(
        _compute_normal_quantile,
        _compute_normal_cdf,
        lambda eta: np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi),
    ),
    "cloglog": Link(
        lambda mean: np.log(-np.log1p(-mean)),
        lambda eta: -np.expm1(-_compute_exp(eta)),
        lambda eta: np.exp(eta - _compute_exp(eta)),
    ),
    "log": Link(np.log, _compute_exp, _compute_exp),
    "inverse": Link(lambda mean: 1 / mean, lambda eta: 1 / eta, lambda eta: -1 / eta**2),
}


def get_link(family: Family) -> Link:
    if family.link not in LINKS:
        raise UnknownFamilyError(f"the {family.link} link is not implemented")
    return LINKS[family.link]
