"""Sparse problems that are too wide for the exact reference."""

import numpy as np
from scipy import sparse, special

from regbench.inputs.problem import Problem
from regbench.protocol import MAX_TERMS


def make_text_problem(model, seed=0, row_count=300, term_count=MAX_TERMS + 200, weighted=False):
    """Rows have unit norm and about 20 terms, whose frequencies follow Zipf's law."""
    generator = np.random.default_rng(seed)
    frequencies = 1 / np.arange(5, term_count + 5)
    columns = generator.choice(term_count, 20 * row_count, p=frequencies / frequencies.sum())
    rows = np.repeat(np.arange(row_count), 20)
    X = sparse.csr_array((np.log(columns + 5.0), (rows, columns)), (row_count, term_count))
    X = sparse.diags_array((X * X).sum(axis=1) ** -0.5) @ X
    eta = 0.7 + X @ generator.normal(0, 2, term_count)
    if model.family.is_least_squares:
        y = 3 + eta + generator.normal(size=row_count)
    elif model.family.is_binary:
        y = generator.binomial(1, special.expit(eta))
    else:
        y = generator.poisson(np.exp(eta / 3))
    weights = generator.uniform(0.2, 3, row_count) if weighted else None
    terms = tuple(f"word{index}" for index in range(term_count))
    return Problem("text", X, y.astype(float), terms, weights=weights, model=model)
