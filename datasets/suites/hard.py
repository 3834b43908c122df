"""Small generated problems, one for each kind of input that libraries get wrong.

NumPy's legacy generator is used because its streams are frozen across releases.
"""

from functools import partial

import numpy as np
from numpy.random import RandomState

from regbench.datasets.suites.builtin import BuiltinData, make_suite


def _make_mixed_units() -> BuiltinData:
    rng = RandomState(1)
    price, share = rng.uniform(2e5, 4e6, 60).round(), rng.uniform(0.01, 0.12, 60).round(4)
    y = 4 + 1e-7 * price + 150 * share + rng.normal(0, 0.3, 60)
    return BuiltinData(np.column_stack([price, share]), y, ("price_usd", "share"))


def _make_epoch_seconds() -> BuiltinData:
    elapsed = 30.0 * np.arange(48)
    y = 15 + 0.004 * elapsed + RandomState(2).normal(0, 0.15, 48)
    return BuiltinData(1_750_000_000 + elapsed, y, ("unix_time",))


def _make_near_collinear() -> BuiltinData:
    rng = RandomState(3)
    a = rng.randn(40)
    b = a + 3e-8 * rng.randn(40)
    return BuiltinData(np.column_stack([a, b]), 1 + 2 * a + 5 * b, ("a", "b"))


def _make_dummies(row_count: int, seed: int) -> BuiltinData:
    rng = RandomState(seed)
    group, x = rng.randint(3, size=row_count), rng.randn(row_count).round(1)
    y = (10 + 5 * group + 2 * x + rng.randn(row_count)).round(1)
    return BuiltinData(np.column_stack([np.eye(3)[group], x]), y, ("red", "green", "blue", "x"))


def _make_wide() -> BuiltinData:
    rng = RandomState(6)
    return BuiltinData(
        rng.randint(10, size=(5, 8)).astype(float), rng.randint(40, size=5).astype(float)
    )


def _make_constant_column() -> BuiltinData:
    x = np.arange(15.0)
    y = 20 + 0.5 * x + RandomState(7).randn(15)
    return BuiltinData(np.column_stack([np.full(15, 7.0), x]), y, ("seven", "x"))


def _make_gelsy_repeat() -> BuiltinData:
    rng = RandomState(8)
    a, b = rng.randint(10, size=(2, 10))
    y = 1 + 2 * a - b + rng.normal(0, 0.5, 10)
    return BuiltinData(np.column_stack([np.zeros(10), a, b]), y, ("zero", "a", "b"))


def _make_float32_cutoff() -> BuiltinData:
    rng = RandomState(9)
    metres, share = rng.uniform(0, 3e4, 3_000).round(), rng.uniform(size=3_000)
    y = 5 + 1e-4 * metres + 3 * share + rng.normal(0, 0.05, 3_000)
    return BuiltinData(np.column_stack([metres, share]), y, ("metres", "share"))


def _make_no_intercept() -> BuiltinData:
    x = np.arange(1.0, 16)
    return BuiltinData(x, 80 - 0.4 * x + RandomState(10).randn(15), intercept=False)


def _make_constant_y() -> BuiltinData:
    return BuiltinData(np.arange(1.0, 11), np.full(10, 6.0))


def _make_r2_offset() -> BuiltinData:
    rng = RandomState(11)
    x = rng.randn(64)
    return BuiltinData(x, 10_000 + x + rng.normal(0, 0.5, 64))


def _make_unscaled_sgd() -> BuiltinData:
    rng = RandomState(12)
    area, rooms = rng.uniform(500, 3_500, 50).round(), rng.randint(1, 7, 50)
    y = 40 + 0.12 * area + 12 * rooms + rng.normal(0, 5, 50)
    return BuiltinData(np.column_stack([area, rooms]), y, ("area", "rooms"))


def _make_lasso_active_set() -> BuiltinData:
    rng = RandomState(0)
    X = (rng.randn(32, 1) + 0.3 * rng.randn(32, 4)).round(2)
    return BuiltinData(X, (1 + (X * [-1, 2, 1, 2]).sum(axis=1) + rng.normal(0, 0.2, 32)).round(2))


def _make_rounded_total() -> BuiltinData:
    rng = RandomState(13)
    rent, food, travel = rng.uniform(50, 900, (3, 80)).round(2)
    y = 3 + 0.02 * rent - 0.01 * food + 0.03 * travel + rng.randn(80)
    X = np.column_stack([rent, food, travel, rent + food + travel])
    return BuiltinData(X, y, ("rent", "food", "travel", "total"))


SUITE = make_suite(
    {
        "mixed-units": ("Columns of very different size", _make_mixed_units),
        "epoch-seconds": ("Unix time as the feature: a large offset", _make_epoch_seconds),
        "near-collinear": ("Two nearly equal columns", _make_near_collinear),
        "dummy-trap": ("A full set of dummies beside the intercept", partial(_make_dummies, 36, 4)),
        "dummy-trap-missed": (
            "The same, with enough rows to pass an SVD cut-off",
            partial(_make_dummies, 5_000, 7),
        ),
        "wide": ("More columns than rows", _make_wide),
        "constant-column": ("A constant column beside the intercept", _make_constant_column),
        "gelsy-repeat": ("A column of zeros", _make_gelsy_repeat),
        "float32-cutoff": ("Many rows and mixed scales, for float32", _make_float32_cutoff),
        "no-intercept": ("Through the origin, where R² has two conventions", _make_no_intercept),
        "constant-y": ("A constant target, so R² is undefined", _make_constant_y),
        "r2-offset": ("A target far from zero", _make_r2_offset),
        "unscaled-sgd": ("Unscaled features, on which plain SGD fails", _make_unscaled_sgd),
        "lasso-active-set": (
            "Correlated columns, for lasso at alpha 0.0625",
            _make_lasso_active_set,
        ),
        "rounded-total": ("A total column, summed in floating point", _make_rounded_total),
    }
)
