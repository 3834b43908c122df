"""Estimates of a Hessian's extreme eigenvalues from matrix-vector products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regbench.protocol import MAX_TERMS, Array

_MAX_ITERATIONS = 200
_NULL_THRESHOLD = 32  # eigenvalues under this many eps times the largest count as zero


class Curvature(NamedTuple):
    smallest: float  # the smallest non-zero eigenvalue
    largest: float


def estimate_curvature(multiply: Callable[[Array], Array], size: int, eps: float) -> Curvature:
    """Run the Lanczos method on a positive semidefinite operator.

    Up to the size of a dense problem, it is fully reorthogonalised. Beyond that, it holds two
    vectors; the loss of orthogonality then repeats Ritz values, but does not move the extreme ones.

    The start vector v is random. Iteration ends when the conjugate gradient residual for H x = v,
    Π β / Π θ over the off-diagonal entries β and Ritz values θ, is well under a typical component
    of v, 1 / sqrt(size). An eigenvalue far outside the Ritz values is then improbable.
    """
    iteration_limit = min(size, _MAX_ITERATIONS)
    basis = np.zeros((iteration_limit if size <= MAX_TERMS + 1 else 2, size))
    tridiagonal = np.zeros((iteration_limit + 1, iteration_limit))
    vector = np.random.default_rng(0).normal(size=size)
    norm, log_norm_product = math.sqrt(vector @ vector), 0.0
    for count in range(1, iteration_limit + 1):
        index = count - 1
        basis[index % len(basis)] = unit_vector = vector / norm
        vector = multiply(unit_vector)
        tridiagonal[index, index] = unit_vector @ vector
        for _ in range(2):
            vector = vector - (basis[:count] @ vector) @ basis[:count]
        tridiagonal[count, index] = norm = math.sqrt(vector @ vector)
        if not math.isfinite(norm):
            return Curvature(1.0, 1.0)  # the data overflows, which training then reports
        ritz_values, ritz_vectors = np.linalg.eigh(tridiagonal[:count, :count])
        threshold = _NULL_THRESHOLD * eps * ritz_values[-1]
        if threshold <= 0:
            return Curvature(1.0, 1.0)  # H = 0
        first = int(np.searchsorted(ritz_values, threshold))
        if norm <= threshold:
            break
        log_norm_product += math.log(norm)
        log_residual = log_norm_product - np.log(np.maximum(ritz_values, ritz_values[first])).sum()
        if log_residual <= math.log(0.05 / math.sqrt(size)):
            break
    error_bounds = norm * np.abs(ritz_vectors[-1])
    smallest = max(ritz_values[first] - error_bounds[first], ritz_values[first] / 2)
    return Curvature(float(smallest), float(ritz_values[-1] + error_bounds[-1]))
