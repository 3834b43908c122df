"""The time of `verify_model` on a fitted GLM, over the time of the scikit-learn fit that it judges.

    python benchmarks/verdict_cost.py

Each time is the median of alternating calls, after one call of each that loads the libraries.
"""

import statistics
import timeit
from functools import partial

import numpy as np
from markdown_tables import print_header, print_row
from scipy.special import expit
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    TweedieRegressor,
)
from threadpoolctl import threadpool_limits

import regbench

REPEAT_COUNT = 3
CONVERGED = {"alpha": 0, "solver": "newton-cholesky", "tol": 1e-10}
SAMPLERS = {
    "logistic": lambda rng, eta: rng.binomial(1, expit(eta)),
    "Poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta) / 3),
    "Tweedie": lambda rng, eta: rng.gamma(rng.poisson(np.exp(eta / 2)), np.exp(eta / 2)),
}
CASES = [  # family, settings, estimator, row count, column count
    ("logistic", "converged", LogisticRegression(**CONVERGED), 400_000, 14),
    ("Poisson", "converged", PoissonRegressor(**CONVERGED), 60_000, 70),
    ("gamma", "converged", GammaRegressor(**CONVERGED), 100_000, 30),
    (
        "Tweedie",
        "converged",
        TweedieRegressor(power=1.5, **CONVERGED),
        250_000,
        8,
    ),
    ("logistic", "converged", LogisticRegression(**CONVERGED), 2_000, 10),
    ("logistic", "defaults", LogisticRegression(), 50_000, 25),
]


def generate_data(family: str, row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    eta = 0.3 + X @ rng.normal(size=column_count) / np.sqrt(column_count)
    return X, SAMPLERS[family](rng, eta).astype(float)


def main() -> None:
    print_header("Model", "Shape", "Threads", "`verify_model`, ms", "Fit, ms", "Ratio", "Verdict")
    for family, settings, estimator, row_count, column_count in CASES:
        X, y = generate_data(family, row_count, column_count)
        calls = partial(regbench.verify_model, estimator, X, y), partial(estimator.fit, X, y)
        ((_, result),) = regbench.verify_model(estimator.fit(X, y), X, y)
        for thread_count in (1, 2):
            with threadpool_limits(thread_count):
                times = [[timeit.timeit(c, number=1) for c in calls] for _ in range(REPEAT_COUNT)]
            verdict_time, fit_time = map(statistics.median, zip(*times, strict=True))
            print_row(
                *(f"{family}, {settings}", f"{row_count:,} × {column_count}", thread_count),
                *(f"{verdict_time * 1e3:.0f}", f"{fit_time * 1e3:.0f}"),
                *(f"{verdict_time / fit_time:.2f}", result.verdict),
            )


if __name__ == "__main__":
    main()
