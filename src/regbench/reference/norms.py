"""Norms, without overflow and without a cubic cost on large matrices."""

import math

import numpy as np

from regbench.protocol import Array

_MAX_DIRECT_SIZE = 500  # up to here, a full eigendecomposition is faster than importing ARPACK


def compute_root_mean_square(values: Array, weights: Array) -> float:
    scale = float(np.abs(values).max()) or 1.0
    return scale * math.sqrt(weights @ np.square(values / scale) / weights.sum())


def compute_spectral_norm(matrix: Array) -> float:
    """Return the largest singular value of `matrix`."""
    scale = float(max(matrix.max(initial=0), -matrix.min(initial=0)))
    if not 0 < scale < math.inf:
        return scale
    tall = (matrix if len(matrix) >= matrix.shape[1] else matrix.T) / scale
    if tall.shape[1] <= _MAX_DIRECT_SIZE:
        return scale * math.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1])
    from scipy.sparse.linalg import svds

    return scale * float(svds(tall, 1, tol=1e-3, return_singular_vectors=False, rng=0)[0])
