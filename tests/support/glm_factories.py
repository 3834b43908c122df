"""Factories for GLM problems."""

from dataclasses import replace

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


GLM_MODELS = {
    "logistic": Model("logistic"),
    "probit": Model("probit"),
    "cloglog": Model("cloglog"),
    "poisson": Model("poisson"),
    "gamma": Model("gamma"),
    "gamma-inverse": Model("gamma", link="inverse"),
    "tweedie": Model("tweedie", power=1.3),
    "given-theta": Model("negative-binomial", theta=1.7),
    "estimated-theta": Model("negative-binomial"),
}


def make_family_problem(name, row_count=30, term_count=3, seed=0, penalty=None, **fields):
    generator, model = np.random.default_rng(seed), replace(GLM_MODELS[name], **(penalty or {}))
    X = generator.normal(0.3, 1, (row_count, term_count))
    mean = np.exp(0.3 + X[:, :2] @ [0.6, -0.4])
    if model.family.is_binary:
        y = generator.binomial(2, mean / (1 + mean)) / 2
    elif model.kind == "gamma":
        y = generator.gamma(3, mean / 3)
    else:
        y = generator.poisson(3 * generator.gamma(1, mean)) * (0.7 if name == "tweedie" else 1.0)
    fields = {"X": X, "y": y, "model": model, **fields}
    return Problem("p", terms=tuple(f"x{j}" for j in range(fields["X"].shape[1])), **fields)
