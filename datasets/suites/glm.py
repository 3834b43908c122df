"""Problems for each GLM family: published ones, and generated ones that solvers get wrong.

NumPy's legacy generator is used because its streams are frozen, and real-valued data are rounded,
so that they do not depend on the last bit of exp or log.
"""

from dataclasses import replace

import numpy as np
from numpy.random import RandomState

from regbench.datasets.suites.builtin import BuiltinData, load_statsmodels_data, make_dataset
from regbench.datasets.suites.standard import load_randhie
from regbench.protocol import Array, Model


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


def _load_star98() -> BuiltinData:
    data = load_statsmodels_data("star98", "PR50M", "MATHTOT LOWINC PERASIAN PTRATIO")
    student_counts = data.X[:, 0].copy()
    proportions = data.y / student_counts
    return BuiltinData(data.X[:, 1:], proportions, data.terms[1:], weights=student_counts)


def _load_scotland() -> BuiltinData:
    return load_statsmodels_data("scotland", "YES", "COUTAX UNEMPF MOR", stem="scotvote")


def _load_strikes() -> BuiltinData:
    return load_statsmodels_data("strikes", "duration", "iprod")


def _make_correlated_logistic() -> BuiltinData:
    rng = RandomState(29)
    X = (rng.randn(200, 1) + 0.3 * rng.randn(200, 8)).round(3)
    return BuiltinData(X, _draw_labels(rng, 2.5 * X[:, 0] - 2 * X[:, 1] + X[:, 2]))


def _make_rare_level() -> BuiltinData:
    rng = RandomState(30)
    x, is_rare = rng.randn(150).round(2), np.arange(150) < 4
    y = _draw_labels(rng, 0.3 + x) * ~is_rare
    return BuiltinData(np.column_stack([x, is_rare]), y, ("x", "rare_level"))


def _make_probit_outlier() -> BuiltinData:
    rng = RandomState(35)
    x = rng.randn(1_000).round(3)
    y = (rng.randn(1_000) < 3 * x).astype(float)
    x[0], y[0] = 4, 0  # its probability at the optimum is below eps
    return BuiltinData(x, y)


def _make_inverse_gamma() -> BuiltinData:
    rng = RandomState(35)
    x = rng.uniform(0, 1, 100).round(3)
    return BuiltinData(x, (rng.exponential(size=100) / (0.01 + x)).round(6), target="duration")


def _make_skewed_gamma() -> BuiltinData:
    rng = RandomState(32)
    X = rng.randn(150, 2).round(2)
    costs = rng.lognormal(12 + 0.6 * X[:, 0] - 0.4 * X[:, 1], 2.5).round(2)
    return BuiltinData(X, costs, ("a", "b"), "cost")


def _make_tweedie_claims() -> BuiltinData:
    rng = RandomState(33)
    X, exposure = rng.randn(300, 2).round(2), rng.uniform(0.1, 1, 300).round(2)
    claim_counts = _draw_counts(rng, np.log(exposure) + 0.5 * X[:, 0] - 0.3 * X[:, 1])
    premiums = (rng.gamma(2 * claim_counts, 2_000) / exposure).round(2)
    return BuiltinData(X, premiums, ("a", "b"), "pure_premium", weights=exposure)


def _make_near_poisson() -> BuiltinData:
    rng = RandomState(37)
    X = rng.randn(400, 2).round(2)
    log_mean = 1.5 + 0.4 * X[:, 0] - 0.2 * X[:, 1] + np.log(rng.gamma(300, 1 / 300, 400))
    return BuiltinData(X, _draw_counts(rng, log_mean), ("a", "b"), "count")


_MEMBERS_BY_MODEL = {
    Model("logistic"): {
        "spector": ("Improved grades of 32 students (Spector and Mazzeo)", _load_spector),
        "logistic-unscaled": ("Columns of very different scale", _make_unscaled_logistic),
        "logistic-rare-events": ("Under 1% positive rows", _make_rare_events),
        "logistic-near-separation": ("Four rows prevent separation", _make_near_separation),
        "logistic-weighted": ("Unequal row weights", _make_weighted_logistic),
        "logistic-collinear": ("Two nearly equal columns", _make_collinear_logistic),
        "logistic-rare-level": ("One coefficient is infinite", _make_rare_level),
        "star98": ("Proportions of students above the median, by district", _load_star98),
    },
    Model("logistic", 1.5, 1.0): {
        "logistic-l1": ("An L1 penalty on correlated columns", _make_correlated_logistic),
    },
    Model("probit"): {
        "spector-probit": ("The spector data, as in Greene's probit example", _load_spector),
        "probit-near-separation": ("Probabilities that round to 0 and 1", _make_near_separation),
        "probit-outlier": ("One mislabelled row far from the boundary", _make_probit_outlier),
    },
    Model("cloglog"): {
        "cloglog-near-separation": ("Probabilities that round to 1", _make_near_separation),
    },
    Model("poisson"): {
        "randhie-counts": ("Doctor visits in the RAND experiment, as counts", load_randhie),
        "poisson-large-column": ("A column near 60,000", _make_large_column_poisson),
        "poisson-offset": ("Claim counts, with log exposure as the offset", _make_exposure_poisson),
        "poisson-large-counts": ("Counts near 60,000, far from a zero start", _make_large_counts),
    },
    Model("gamma"): {
        "gamma-skewed": ("Large, skewed costs, where Fisher scoring is slow", _make_skewed_gamma),
    },
    Model("gamma", link="inverse"): {
        "scotland": ("Votes for Scottish taxation powers (Gill)", _load_scotland),
        "gamma-inverse-boundary": ("A full Newton step makes μ negative", _make_inverse_gamma),
    },
    Model("tweedie", power=1.3): {
        "tweedie-claims": ("Pure premiums, weighted by exposure", _make_tweedie_claims),
    },
    Model("negative-binomial"): {
        "strikes": ("Durations of 62 strikes (Kennan)", _load_strikes),
        "negative-binomial-near-poisson": ("Slight overdispersion: a large θ", _make_near_poisson),
    },
    Model("negative-binomial", theta=1.0): {
        "strikes-geometric": ("The strikes data, with θ = 1", _load_strikes),
    },
}
SUITE = {
    name: replace(make_dataset(name, *member), model=model)
    for model, members in _MEMBERS_BY_MODEL.items()
    for name, member in members.items()
}
