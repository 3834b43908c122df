"""A factory for logistic and Poisson problems."""

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Model


def make_glm_problem(kind, row_count=80, term_count=3, seed=0, alpha=0.0, **fields):
    """A well-conditioned problem with a finite optimum. `fields` replace those of the `Problem`."""
    generator = np.random.default_rng(seed)
    X = generator.normal(0.3, 1, (row_count, term_count))
    eta = 0.2 + X @ np.resize([0.8, -0.6, 0.3], term_count) / max(1, term_count / 3)
    if kind == "poisson":
        y = generator.poisson(np.exp(eta))
    else:
        y = generator.uniform(size=row_count) < 1 / (1 + np.exp(-eta))
    fields = {"name": "p", "X": X, "y": y.astype(float), "model": Model(kind, alpha), **fields}
    return Problem(terms=tuple(f"x{index}" for index in range(fields["X"].shape[1])), **fields)
