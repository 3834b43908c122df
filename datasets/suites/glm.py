"""Logistic and Poisson problems: two published ones, and generated ones that solvers get wrong.

Each has a finite optimum. NumPy's legacy generator is used because its streams are frozen, and
real-valued data are rounded, so that they do not depend on the last bit of exp or log.
"""

import numpy as np
from numpy.random import RandomState

from regbench.datasets.suites.builtin import BuiltinData, load_statsmodels_data, make_suite
from regbench.datasets.suites.standard import load_randhie
from regbench.protocol import Array


def _draw_labels(rng: RandomState, log_odds: Array) -> Array:
    return np.asarray(rng.logistic(size=len(log_odds)) < log_odds, dtype=float)


def _draw_counts(rng: RandomState, log_mean: Array) -> Array:
    return np.asarray(rng.poisson(np.exp(log_mean).round(6)), dtype=float)


def _load_spector() -> BuiltinData:
    return load_statsmodels_data("spector", "GRADE", "GPA TUCE PSI")


def _make_unscaled_logistic() -> BuiltinData:
    rng = RandomState(21)
    income, age = rng.uniform(2e4, 4e5, 600).round(), rng.uniform(20, 70, 600).round()
    rate = rng.uniform(0.01, 0.09, 600).round(4)
    y = _draw_labels(rng, -1 - 8e-6 * income + 0.02 * age + 35 * rate)
    return BuiltinData(
        np.column_stack([income, age, rate]), y, ("income", "age", "rate"), "default"
    )


def _make_rare_events() -> BuiltinData:
    rng = RandomState(22)
    X = rng.randn(8_000, 2).round(3)
    return BuiltinData(X, _draw_labels(rng, -6.5 + X[:, 0] - 0.5 * X[:, 1]), ("a", "b"), "event")


def _make_near_separation() -> BuiltinData:
    rng = RandomState(23)
    x, noise = np.linspace(-2, 2, 80).round(3), rng.randn(80).round(2)
    y = (x > 0).astype(float)
    y[[37, 38, 41, 42]] = 1, 1, 0, 0  # the only rows on the wrong side of x = 0
    return BuiltinData(np.column_stack([x, noise]), y, ("x", "noise"))


def _make_weighted_logistic() -> BuiltinData:
    rng = RandomState(24)
    X = rng.randn(200, 2).round(2)
    y = _draw_labels(rng, 0.4 + 1.2 * X[:, 0] - 0.7 * X[:, 1])
    return BuiltinData(X, y, ("a", "b"), weights=rng.lognormal(0, 1, 200).round(2) + 0.05)


def _make_collinear_logistic() -> BuiltinData:
    rng = RandomState(25)
    a = rng.randn(300).round(4)
    b = (a + 0.002 * rng.randn(300)).round(6)
    return BuiltinData(np.column_stack([a, b]), _draw_labels(rng, 0.3 + a), ("a", "b"))


def _make_large_column_poisson() -> BuiltinData:
    rng = RandomState(26)
    income, age = rng.normal(60_000, 9_000, 400).round(), rng.uniform(20, 70, 400).round()
    y = _draw_counts(rng, -1.5 + 3e-5 * income + 0.015 * age)
    return BuiltinData(np.column_stack([income, age]), y, ("income", "age"), "visits")


def _make_exposure_poisson() -> BuiltinData:
    rng = RandomState(27)
    log_exposure, X = rng.uniform(0, 5, 250).round(3), rng.randn(250, 2).round(2)
    y = _draw_counts(rng, log_exposure - 2 + 0.5 * X[:, 0] - 0.3 * X[:, 1])
    return BuiltinData(X, y, ("a", "b"), "claims", offset=log_exposure)


def _make_large_counts() -> BuiltinData:
    rng = RandomState(28)
    X = rng.randn(120, 2).round(2)
    return BuiltinData(
        X, _draw_counts(rng, 11 + 0.8 * X[:, 0] - 0.4 * X[:, 1]), ("a", "b"), "count"
    )


SUITE = make_suite(
    {
        "spector": ("Improved grades of 32 students (Spector and Mazzeo)", _load_spector),
        "logistic-unscaled": ("Columns of very different scale", _make_unscaled_logistic),
        "logistic-rare-events": ("Under 1% positive rows", _make_rare_events),
        "logistic-near-separation": ("Four rows prevent separation", _make_near_separation),
        "logistic-weighted": ("Unequal row weights", _make_weighted_logistic),
        "logistic-collinear": ("Two nearly equal columns", _make_collinear_logistic),
    },
    model_kind="logistic",
) | make_suite(
    {
        "randhie-counts": ("Doctor visits in the RAND experiment, as counts", load_randhie),
        "poisson-large-column": ("A column near 60,000", _make_large_column_poisson),
        "poisson-offset": ("Claim counts, with log exposure as the offset", _make_exposure_poisson),
        "poisson-large-counts": ("Counts near 60,000, far from a zero start", _make_large_counts),
    },
    model_kind="poisson",
)
