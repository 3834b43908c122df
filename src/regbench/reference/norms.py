"""The spectral norm, without overflow and without a cubic cost on large matrices."""

import math

import numpy as np

from regbench.protocol import Array

_MAX_DIRECT_SIZE = 500
_MAX_LANCZOS_STEPS = 60


def spectral_norm(matrix: Array) -> float:
    """Return the largest singular value of `matrix`."""
    scale = float(max(matrix.max(initial=0), -matrix.min(initial=0)))
    if not 0 < scale < math.inf:
        return scale
    tall = (matrix if len(matrix) >= matrix.shape[1] else matrix.T) / scale
    if tall.shape[1] <= _MAX_DIRECT_SIZE:
        return scale * math.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1])
    return scale * math.sqrt(_run_lanczos(tall))


def _run_lanczos(matrix: Array) -> float:
    """Estimate the largest eigenvalue of MᵀM from below, with full reorthogonalisation."""
    vectors = np.zeros((_MAX_LANCZOS_STEPS, matrix.shape[1]))
    projected = np.zeros((_MAX_LANCZOS_STEPS,) * 2)
    vector, estimate = np.random.default_rng(0).normal(size=matrix.shape[1]), 0.0
    for count in range(1, _MAX_LANCZOS_STEPS + 1):
        basis = vectors[:count]
        basis[-1] = vector / np.linalg.norm(vector)
        vector = (matrix @ basis[-1]) @ matrix
        projected[count - 1, :count] = basis @ vector
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        previous, estimate = estimate, float(np.linalg.eigvalsh(projected[:count, :count])[-1])
        if estimate - previous <= 1e-15 * estimate or np.linalg.norm(vector) <= 1e-13 * estimate:
            break
    return estimate
