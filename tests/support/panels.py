"""Seeded problems with fixed effects, and their equivalents with indicators."""

from dataclasses import replace

import numpy as np

from regbench.inputs.problem import Problem, encode_clusters
from regbench.protocol import Model

LAYOUTS = ("one-way", "two-way", "three-way", "chain", "disconnected", "nested", "cohorts")


def generate_codes(layout, rng, row_count):
    workers = rng.integers(row_count // 8, size=row_count)
    firms, years = rng.integers(9, size=row_count), rng.integers(4, size=row_count)
    links = workers + (rng.random(row_count) < 0.3)
    factors = {
        "one-way": [workers],
        "two-way": [workers, firms],
        "three-way": [years, workers, firms],
        "chain": [workers, links],
        "disconnected": [workers, 3 * firms + workers % 3],
        "nested": [workers // 4, workers],
        "cohorts": [firms, years, firms - years],
    }
    return encode_clusters(factors[layout])


def make_panel(layout="two-way", kind="ols", seed=0, row_count=240, weighted=False, offset=False):
    """Two slopes that are correlated with the effects. The first factor is the cluster column."""
    rng = np.random.default_rng(seed)
    codes = generate_codes(layout, rng, row_count)
    effects = sum(rng.normal(size=row_count)[column] for column in codes.T) / 2
    X = rng.normal(size=(row_count, 2)) + effects[:, None]
    offsets = rng.normal(size=row_count) / 2 if offset else None
    eta = X @ [0.4, -0.3] + effects + (offsets if offset else 0)
    y = eta + rng.normal(size=row_count) if kind == "ols" else rng.poisson(np.exp(eta + 2))
    return Problem(
        "panel",
        X,
        y.astype(float),
        ("a", "b"),
        intercept=False,
        weights=rng.uniform(0.2, 3, row_count) if weighted else None,
        offset=offsets,
        model=Model(kind),
        clusters=codes[:, :1],
        absorbed=codes,
        absorbed_names=("f", "g", "h")[: codes.shape[1]],
    )


def expand_indicators(problem):
    """Return the dense problem with an indicator for every level, after the slopes."""
    blocks = [np.eye(column.max() + 1)[column] for column in problem.absorbed.T]
    X = np.hstack([problem.X, *blocks])
    terms = (*problem.terms, *(f"d{index}" for index in range(X.shape[1] - len(problem.terms))))
    return replace(problem, X=X, terms=terms, absorbed=None, absorbed_names=())
