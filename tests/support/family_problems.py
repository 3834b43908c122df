"""A factory for problems of any family."""

import numpy as np

from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Model

GLM_MODELS = {
    **{kind: Model(kind) for kind in ("logistic", "probit", "cloglog", "poisson", "gamma")},
    "gamma-inverse": Model("gamma", link="inverse"),
    "tweedie": Model("tweedie", power=1.4),
    "negative-binomial": Model("negative-binomial", theta=2.0),
}


def make_family_problem(model, row_count=150, has_offset=False, **fields):
    """Return a well-conditioned problem with four columns of different scales."""
    generator, family = np.random.default_rng(0), model.family
    scales = np.array([1.0, 3.0, 0.4, 2.0])
    X = generator.uniform(-1, 1, (row_count, 4))
    offset = generator.uniform(0, 0.5, row_count) if has_offset else None
    eta = X @ [0.6, -0.5, 0.3, 0.1] + (offset if has_offset else 0)
    mean = get_link(family).apply_inverse(eta if family.is_binary else eta + 2)
    if family.is_binary:
        y = generator.binomial(1, mean)
    elif family.has_dispersion:
        y = mean * generator.gamma(5, 0.2, row_count)
    else:
        y = generator.poisson(mean * generator.gamma(3, 1 / 3, row_count))
    X, terms = X * scales + 0.2, ("a", "b", "c", "d")
    return Problem("p", X, y.astype(float), terms, offset=offset, model=model, **fields)
