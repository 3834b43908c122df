"""Weighted projection on the indicators D of up to three factors, and the rank of D.

The factor with the most levels is eliminated exactly. That leaves the Schur complement
S = D₂ᵀWD₂ - Cᵀ (D₁ᵀWD₁)⁻¹ C in the other levels, with C = D₁ᵀWD₂.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from regbench.protocol import Array
from regbench.reference.double_double import add_floats

_EPS = float(np.finfo(float).eps)
_CG_RTOL = 1e-9  # far above the rounding error in the null space of S, on which CG would diverge
_MIN_GRADIENT = 1e-3 * _EPS  # relative to the residual; the group sums resolve nothing smaller
_JACOBI_ITERATIONS = 60  # enough for well-connected levels; then S is factorised, if it is small
_MAX_ITERATIONS = 5000
_MAX_REFINEMENTS = 10
_BLOCK_ROWS = 1 << 14  # keeps the temporaries of double-double sums in the cache
_MAX_SCHUR_PRODUCTS = 2e8  # multiplications that form S
_MAX_FACTOR_CELLS = 1e7  # in its dense or banded Cholesky factor
_DIAGONAL_SHIFT = 1e-10  # relative to D₂ᵀWD₂; exceeds the rounding error of the singular S


class ProjectionError(ArithmeticError):
    """The projection did not reach its tolerance."""


class Projection(NamedTuple):
    residual: Array  # (row_count,)
    fitted: Array  # (row_count,), in the span of D
    error: float  # the last correction's weighted norm, relative to that of `residual`


class EffectProjector:
    """`codes` has shape (row_count, factor_count), and each column is consecutive from 0."""

    def __init__(self, codes: Array, weights: Array) -> None:
        from scipy.sparse import csr_array

        self._codes = sorted(np.ascontiguousarray(codes.T), key=np.max, reverse=True)
        self._weights = weights = weights / weights.sum()
        totals = [np.bincount(column, weights) for column in self._codes]
        self._starts = np.cumsum([0, *map(len, totals)])  # of each factor, among all levels
        self._totals, first_count = np.concatenate(totals), len(totals[0])
        self._first_totals, self._other_totals = np.split(self._totals, [first_count])
        first, *others = self._codes
        others = [
            c + start - first_count for c, start in zip(others, self._starts[1:-1], strict=True)
        ]
        count = len(self._other_totals)
        self._cross: Any = csr_array((first_count, count))
        self._gram: Any = csr_array((self._other_totals, np.diag_indices(count)), (count, count))
        for column in others:
            self._cross += csr_array((weights, (first, column)), self._cross.shape)
        if len(others) == 2:
            pairs = csr_array((weights, tuple(others)), self._gram.shape)
            self._gram += pairs + pairs.T
        self._is_slow = False  # whether Jacobi's preconditioner has exceeded its iterations

    def project_column(self, values: Array, rtol: float = 1e-13) -> Projection:
        """Refine until a correction is below `rtol`, or the residual is far below rounding.

        The residual is a double-double, so large group means cancel without error.
        """
        scale = math.ldexp(1.0, math.frexp(np.abs(values).max())[1])
        high, low = values / scale, np.zeros(len(values))
        min_norm = _EPS * math.sqrt(self._weights @ high**2)
        for _ in range(_MAX_REFINEMENTS):
            weighted = self._weights * high
            norm = math.sqrt(weighted @ high)
            if norm <= min_norm:
                return Projection(np.zeros(len(values)), values, 0.0)
            gradient = self._sum_groups(weighted)
            effects = self._solve_effects(gradient, _MIN_GRADIENT * norm)
            self._subtract_effects(effects, high, low)
            if (error := math.sqrt(abs(effects @ gradient)) / norm) <= rtol:
                return Projection(high * scale, (values - high * scale) - low * scale, error)
        raise ProjectionError

    def _subtract_effects(self, effects: Array, high: Array, low: Array) -> None:
        """Subtract D `effects` from the double-double (`high`, `low`), in place."""
        negated = np.split(-effects, self._starts[1:-1])
        for start in range(0, len(high), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            total, remainder = high[rows], low[rows]
            for codes, values in zip(self._codes, negated, strict=True):
                total, rounding = add_floats(total, values[codes[rows]])
                remainder += rounding
            high[rows], low[rows] = add_floats(total, remainder)

    def _sum_groups(self, values: Array) -> Array:
        """Return Dᵀ `values`. The leading bits lie on a grid on which every sum is exact."""
        anchor = math.ldexp(2.0, math.frexp(np.abs(values).sum())[1])
        leading = (values + anchor) - anchor
        trailing = values - leading
        return np.concatenate(
            [np.bincount(codes, leading) + np.bincount(codes, trailing) for codes in self._codes]
        )

    def _solve_effects(self, gradient: Array, min_gradient: float) -> Array:
        """Solve DᵀWD a = `gradient` approximately."""
        tolerance = max(_CG_RTOL * math.sqrt(gradient @ (gradient / self._totals)), min_gradient)
        first, other = np.split(gradient, self._starts[1:2])
        right = other - self._cross.T @ (first / self._first_totals)
        effects = None if self._is_slow else self._solve_schur(right, tolerance, _JACOBI_ITERATIONS)
        if effects is None:
            self._is_slow = True
            if (effects := self._solve_schur(right, tolerance, _MAX_ITERATIONS)) is None:
                raise ProjectionError
        return np.append((first - self._cross @ effects) / self._first_totals, effects)

    def _solve_schur(self, right: Array, tolerance: float, max_iterations: int) -> Array | None:
        """Solve S a = `right` by preconditioned CG. Return None if it does not converge."""
        from scipy.linalg import cho_solve_banded

        cross, transposed = self._cross, self._cross.T
        solution, direction, residual, previous = 0 * right, 0 * right, right, 1.0
        for _ in range(max_iterations):
            preconditioned = residual / self._other_totals
            if residual @ preconditioned <= tolerance**2:
                return solution
            if self._is_slow and self._banded_factor:
                order, factor = self._banded_factor
                preconditioned[order] = cho_solve_banded(
                    (factor, True), residual[order], False, False
                )
            current = residual @ preconditioned
            direction = preconditioned + current / previous * direction
            product = self._gram @ direction - transposed @ (cross @ direction / self._first_totals)
            step, previous = current / (direction @ product), current
            solution, residual = solution + step * direction, residual - step * product
        return None

    def _compute_schur(self) -> Any:
        """Return the sparse S, or None if forming it is too expensive."""
        cross = self._cross
        if np.square(np.diff(cross.indptr), dtype=float).sum() > _MAX_SCHUR_PRODUCTS:
            return None
        return self._gram - cross.T @ (cross / self._first_totals[:, None]).tocsr()

    @cached_property
    def _banded_factor(self) -> tuple[Array, Array] | None:
        """The Cuthill-McKee order and Cholesky factor of S, if it is small or has a narrow band."""
        from scipy.linalg import cholesky_banded
        from scipy.sparse import tril
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if (schur := self._compute_schur()) is None:
            return None
        order = reverse_cuthill_mckee(schur.tocsr(), symmetric_mode=True)
        lower = tril(schur[order][:, order])
        band_count = int((lower.row - lower.col).max(initial=0)) + 1
        if band_count * len(order) > _MAX_FACTOR_CELLS:
            return None
        bands = np.zeros((band_count, len(order)))
        bands[lower.row - lower.col, lower.col] = lower.data
        bands[0] += _DIAGONAL_SHIFT * self._other_totals[order]
        return order, cholesky_banded(bands, lower=True)

    def compute_rank(self) -> int | None:
        """Return the rank of D by pivoted Cholesky, or None if S is large. Use equal weights."""
        from scipy.linalg.lapack import dpstrf

        scales = np.sqrt(self._other_totals)
        if len(scales) ** 2 > _MAX_FACTOR_CELLS or (schur := self._compute_schur()) is None:
            return None
        scaled = schur.toarray() / scales / scales[:, None]
        rank = dpstrf(scaled, tol=_DIAGONAL_SHIFT)[2] if scaled.max() > _DIAGONAL_SHIFT else 0
        return len(self._first_totals) + int(rank)


def count_components(first: Array, second: Array) -> int:
    """Count the connected groups of the bipartite graph whose edges are the rows."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    second = second + first.max() + 1
    graph = coo_array((np.ones(len(first)), (first, second)), (second.max() + 1,) * 2)
    return int(connected_components(graph, directed=False)[0])


def bound_rank_pairwise(codes: Array) -> int:
    """Return the levels, less each factor's most connected groups with one earlier factor.

    This is the rank of D for one or two factors, and an upper bound for three.
    """
    return sum(
        int(column.max())
        + 1
        - max((count_components(earlier, column) for earlier in codes.T[:index]), default=0)
        for index, column in enumerate(codes.T)
    )


def compute_effect_rank(codes: Array) -> tuple[int, bool]:
    """Return the rank of D and True, or else an upper bound and False."""
    if codes.shape[1] < 3:
        return bound_rank_pairwise(codes), True
    rank = EffectProjector(codes, np.ones(len(codes))).compute_rank()
    return (bound_rank_pairwise(codes), False) if rank is None else (rank, True)
