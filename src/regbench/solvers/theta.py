"""The negative binomial's θ, as the root of its profile score."""

from __future__ import annotations

import math
from typing import Callable

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.special import compute_digamma_remainder

MAX_EVALUATIONS = 60
MAX_LOG_STEP = 2.0
MAX_RELATIVE_THETA = 1e10  # times max(y); the model is then Poisson's to ten digits
LOG_TOLERANCE = 1e-11


def estimate_theta(task: Task, fit_eta: Callable[[float], Array]) -> tuple[float, bool]:
    """Return (θ, converged), by the secant method on log θ within a bracket.

    `fit_eta(θ)` returns η at the optimal coefficients for θ. Its last call is at the result.
    """
    y = task.y.astype(float)
    counts, count_indexes = np.unique(y, return_inverse=True)
    lower, upper, log_theta = -math.inf, math.inf, 0.0
    step, previous_score = 0.0, math.nan
    for _ in range(MAX_EVALUATIONS):
        theta = math.exp(log_theta)
        mean = np.exp(fit_eta(theta))
        # ∂ log-likelihood / ∂θ = ψ(y + θ) - ψ(θ) - log(1 + μ / θ) - excess, without cancellation.
        excess = (y - mean) / (theta + mean)
        log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log((theta + y) / (theta + mean)))
        remainders = compute_digamma_remainder(theta + np.append(counts, 0.0))
        row_scores = (remainders - remainders[-1])[count_indexes] + (log_ratio - excess)
        score = theta * np.average(row_scores, weights=task.weights)
        if not (np.isfinite(score) and theta < MAX_RELATIVE_THETA * counts[-1]):
            break
        lower, upper = (log_theta, upper) if score > 0 else (lower, log_theta)
        step *= score / (previous_score - score)
        if abs(step) <= LOG_TOLERANCE or upper - lower <= LOG_TOLERANCE:
            return theta, True
        if not lower < log_theta + step < upper:
            step = (upper if score > 0 else lower) / 2 - log_theta / 2
        step = float(np.clip(step, -MAX_LOG_STEP, MAX_LOG_STEP))
        log_theta, previous_score = log_theta + step, score
    return theta, False
