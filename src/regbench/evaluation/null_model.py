"""The intercept-only fit of a model whose θ is estimated."""

from dataclasses import replace

import numpy as np

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.reference.glm import solve_glm_reference


def compute_null_log_likelihood(problem: Problem) -> float | None:
    """Maximise over the intercept and θ. None if θ is given, or has no finite estimate."""
    if not problem.model.estimates_theta:
        return None
    model = replace(problem.model, alpha=0.0, l1_ratio=0.0, estimated_theta=None)
    ones = np.ones((len(problem.y), 1))
    null = Problem("null", ones, problem.y, ("ones",), intercept=False, model=model)
    null = replace(null, weights=problem.weights, offset=problem.offset)
    try:
        return solve_glm_reference(null).log_likelihood
    except InputError:
        return None
