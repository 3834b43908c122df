"""Link functions in float64, for everything but regbench's own solver, which has its own."""

from __future__ import annotations

from typing import Callable, NamedTuple

import numpy as np

from regbench.families import Family, UnknownFamilyError
from regbench.protocol import Array


class Link(NamedTuple):
    apply: Callable[[Array], Array]  # μ -> η
    apply_inverse: Callable[[Array], Array]  # η -> μ


def _compute_logit(mean: Array) -> Array:
    return np.asarray(np.log(mean) - np.log1p(-mean))


def _compute_sigmoid(eta: Array) -> Array:
    """1 / (1 + exp(-η)), without overflow, and with a small relative error in both tails."""
    odds = np.exp(-np.abs(eta))
    return np.asarray(np.where(eta > 0, 1.0, odds) / (1 + odds))


def _compute_exp(eta: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(eta))


LINKS = {
    "identity": Link(np.asarray, np.asarray),
    "logit": Link(_compute_logit, _compute_sigmoid),
    "log": Link(np.log, _compute_exp),
}


def get_link(family: Family) -> Link:
    if family.link not in LINKS:
        raise UnknownFamilyError(f"the {family.link} link is not implemented")
    return LINKS[family.link]
