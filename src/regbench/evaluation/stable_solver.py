"""The solver that defines `limited`: centred, scaled and rank-revealing, in the run's precision.

It uses Householder QR followed by an SVD of the triangular factor, and shares no code with any
backend.
"""

import math
from dataclasses import dataclass

import numpy as np

from regbench.inputs.design import Design
from regbench.protocol import Array
from regbench.reference.rank import DECIMAL_ROUNDING

RANK_CUTOFFS = (0.5, 8.0, 32.0)  # in units of eps, relative to the largest singular value
# A further cut-off drops directions that are close to dependent by the reference's rank rule.
MAX_INPUT_ERROR = 2 * DECIMAL_ROUNDING


@dataclass(frozen=True, eq=False)
class LeastSquaresSystem:
    """Minimise Σ w r² / (2 Σ w) + `l1_gradient` · b + `l2` · b² / 2 over the terms in `columns`."""

    design: Design
    y: Array  # (row_count,)
    weights: Array  # (row_count,)
    intercept: bool
    columns: Array  # indexes of terms
    l1_gradient: Array  # (len(columns),): l1 sign(b), for a known active set
    l2: Array  # (len(columns),)


@dataclass(frozen=True, eq=False)
class DesignSvd:
    """The SVD U Σ Vᵀ of the standardised design."""

    singular_values: Array  # descending
    right_vectors: Array  # V
    rotated_target: Array  # Uᵀ y


class StableSolver:
    """Rounds a system to `dtype` and standardises it, once for all trials."""

    @np.errstate(all="ignore")
    def __init__(self, system: LeastSquaresSystem, dtype: str) -> None:
        from scipy.linalg import norm

        self._system, self._dtype = system, dtype
        row_count, column_count = len(system.y), len(system.columns)
        X, weights = system.design.to_dense(), system.weights / system.weights.max()
        weights /= weights.sum()
        row_scales = np.sqrt(weights)
        self._means, self._scales = np.zeros(column_count + 1), np.ones(column_count + 1)
        self._design = np.empty((row_count, column_count + 1), dtype, order="F")  # [X, y]
        for index in range(column_count + 1):
            is_target = index == column_count
            source = system.y if is_target else X[:, system.columns[index]]
            values = np.nan_to_num(source.astype(dtype)).astype(float)
            if system.intercept:
                # Shifting by one of its values first leaves a constant column exactly zero.
                shift = values[weights.argmax()]
                values -= shift
                values -= (mean := np.average(values, weights=weights))
                self._means[index] = shift + mean
            values *= row_scales
            penalty_scale = 0.0 if is_target else math.sqrt(system.l2[index])
            self._scales[index] = math.hypot(norm(values, check_finite=False), penalty_scale) or 1.0
            self._design[:, index] = values / self._scales[index]

    @np.errstate(all="ignore")
    def measure_dependencies(self, null_space: Array) -> Array:
        """Return ‖A v‖ / ‖v‖ in the rounded, standardised design A, for each column v."""
        vectors = null_space[self._system.columns] * self._scales[:-1, None]
        vectors /= np.hypot.reduce(vectors, axis=0, initial=0)
        return np.asarray(np.linalg.norm(self._design[:, :-1] @ vectors, axis=0))

    def compute_svd(self, trial_index: int) -> DesignSvd:
        """Factorise with the rows as given (trial 0), sorted by y (trial 1) or shuffled.

        Shuffled trials also rescale the columns by up to 10%, so that they round differently.
        """
        from scipy.linalg import qr, svd

        system, column_count = self._system, len(self._system.columns)
        row_order, factors = np.arange(len(system.y)), np.ones(column_count, self._dtype)
        if trial_index == 1:  # sorted rows are common, and accumulate more rounding error
            row_order = np.argsort(system.y)
        elif trial_index > 1:
            generator = np.random.default_rng(trial_index)
            row_order = generator.permutation(row_order)
            factors[:] = generator.uniform(0.9, 1.1, column_count)
        design = self._design[row_order]
        if system.l2.any():
            penalty_rows = np.diag(np.append(np.sqrt(system.l2), 0) / self._scales)[:-1]
            design = np.vstack([design, penalty_rows.astype(self._dtype)])
        design[:, :-1] *= factors
        upper = qr(design, mode="raw", overwrite_a=True, check_finite=False)[1][:column_count]
        left, singular_values, right = svd(upper[:, :-1], full_matrices=False, check_finite=False)
        return DesignSvd(singular_values, (right * factors).T, left.T @ upper[:, -1])

    def list_rank_masks(self, svd: DesignSvd, max_rank: int) -> list[Array]:
        """Mask the singular values that each cut-off keeps, the smallest cut-off first."""
        values, eps = svd.singular_values, float(np.finfo(self._dtype).eps)
        cutoffs = [cutoff * eps * values.max(initial=0) for cutoff in RANK_CUTOFFS]
        uncentered_norms = np.hypot(self._means[:-1] / self._scales[:-1], 1.0)
        input_noise = MAX_INPUT_ERROR * uncentered_norms @ np.abs(svd.right_vectors)
        return [
            (values > cutoff) & (np.arange(len(values)) < max_rank)
            for cutoff in (*cutoffs, np.maximum(cutoffs[0], input_noise))
        ]

    @np.errstate(all="ignore")
    def solve_truncated(self, svd: DesignSvd, is_kept: Array) -> tuple[float, Array]:
        """Return the intercept and coefficients from the singular values in the mask `is_kept`.

        The intercept is mean(y) - mean(X) · coef, in float64.
        """
        system, target_scale = self._system, self._scales[-1]
        vectors = svd.right_vectors[:, is_kept]
        values = svd.singular_values[is_kept]
        l1_gradient = (system.l1_gradient / self._scales[:-1] / target_scale).astype(self._dtype)
        rotated = svd.rotated_target[is_kept] - (l1_gradient @ vectors) / values
        solution = (vectors @ (rotated / values)) * (target_scale / self._scales[:-1])
        coef = np.zeros(system.design.shape[1])
        coef[system.columns] = solution
        return float(self._means[-1] - self._means[:-1] @ solution), coef
