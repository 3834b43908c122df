"""The default suite. It needs no download."""

import numpy as np

from regbench.datasets.suites.builtin import (
    BuiltinData,
    find_packaged_file,
    load_statsmodels_data,
    make_suite,
)
from regbench.datasets.suites.scale import make_correlated_data


def _make_line() -> BuiltinData:
    rng = np.random.RandomState(0)
    x = 2.5 * rng.randn(100) + 1.5
    return BuiltinData(x, 2 + 0.3 * x + 0.5 * rng.randn(100))


def _make_noisy_line() -> BuiltinData:
    rng = np.random.RandomState(0)
    x = rng.uniform(size=500)
    return BuiltinData(x, 2 * x + 3 + rng.normal(0, 0.25, 500))


def _load_diabetes() -> BuiltinData:
    X = np.loadtxt(find_packaged_file("sklearn", "data/diabetes_data_raw.csv.gz"))
    y = np.loadtxt(find_packaged_file("sklearn", "data/diabetes_target.csv.gz"))
    terms = ("age", "sex", "bmi", "bp", "s1", "s2", "s3", "s4", "s5", "s6")
    return BuiltinData(X, y, terms, "progression")


def _load_longley() -> BuiltinData:
    return load_statsmodels_data("longley", "TOTEMP", "GNPDEFL GNP UNEMP ARMED POP YEAR")


def load_randhie() -> BuiltinData:
    return load_statsmodels_data(
        "randhie", "mdvis", "lncoins idp lpi fmde physlm disea hlthg hlthf hlthp"
    )


def _make_correlated() -> BuiltinData:
    return make_correlated_data(100_000, 20)


SUITE = make_suite(
    {
        "line": ("100 points near y = 2 + 0.3x", _make_line),
        "noisy-line": ("500 points near y = 3 + 2x", _make_noisy_line),
        "diabetes": (
            "Disease progression of 442 patients, unscaled (Efron et al.)",
            _load_diabetes,
        ),
        "longley": ("16 years of US employment, highly collinear (Longley)", _load_longley),
        "randhie": ("Doctor visits in the RAND Health Insurance Experiment", load_randhie),
        "correlated": ("100,000 rows of 20 correlated, offset columns", _make_correlated),
    }
)
