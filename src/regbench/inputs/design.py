"""The design matrix, behind the operations that do not depend on how it is stored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from regbench.arrays import CACHE_BLOCK_CELLS, compute_column_extremes
from regbench.errors import InputError
from regbench.protocol import MAX_DENSIFIED_CELLS, MAX_TERMS, Array


def convert_to_csr(matrix: Any) -> Any:
    """Return a float64 `csr_array` with sorted int32 indexes, and no duplicate or stored zero.

    `matrix` is never modified. The result shares the arrays that need no conversion.
    """
    from scipy.sparse import csr_array

    X = csr_array(matrix)
    if not (X.has_canonical_format and X.data.all()):
        X = X.copy()
        X.sum_duplicates()  # in the original dtype, as `toarray` does
        X.eliminate_zeros()
    indexes = (array.astype(np.int32, copy=False) for array in (X.indices, X.indptr))
    return csr_array((X.data.astype(np.float64, copy=False), *indexes), shape=X.shape)


class Standardization(NamedTuple):
    """`columns` is (X - mean) / scale. A constant column is exactly zero, with a scale of 1."""

    columns: Array  # (row_count, term_count)
    mean: Array  # (term_count,)
    scale: Array  # (term_count,)


@dataclass(frozen=True, eq=False)
class Design:
    """X, of shape (row_count, term_count), without a column of ones.

    Code that needs every entry calls `to_dense`, so those calls mark what depends on the storage.
    """

    values: Any  # an ndarray, or the result of `convert_to_csr`

    @property
    def shape(self) -> tuple[int, int]:
        row_count, term_count = self.values.shape
        return row_count, term_count

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def stored_count(self) -> int:
        """The number of non-zeros if X is sparse, and otherwise the number of cells."""
        return int(self.values.size)

    @property
    def can_densify(self) -> bool:
        return not self.is_sparse or self.shape[0] * self.shape[1] <= MAX_DENSIFIED_CELLS

    @property
    def fits_dense_reference(self) -> bool:
        return self.shape[1] <= MAX_TERMS and self.can_densify

    @cached_property
    def column_extremes(self) -> tuple[Array, Array]:
        """Each column's minimum and maximum."""
        return compute_column_extremes(self.values)

    def multiply(self, coef: Array) -> Array:
        """Return X `coef`."""
        return np.asarray(self.values @ coef)

    def multiply_transposed(self, row_values: Array) -> Array:
        """Return Xᵀ `row_values`."""
        return np.asarray(self.values.T @ row_values)

    def multiply_deviations(self, centers: Array, coef: Array) -> Array:
        """Return |X - `centers`| `coef`."""
        if not self.is_sparse:
            blocks = np.array_split(self.values, self.values.size // CACHE_BLOCK_CELLS + 1)
            tiled = np.full_like(blocks[0], centers, float)  # faster than broadcasting
            return np.concatenate([np.abs(block - tiled[: len(block)]) @ coef for block in blocks])
        excess, column_centers = self.values.copy(), centers[self.values.indices]
        excess.data = np.abs(excess.data - column_centers) - np.abs(column_centers)
        return np.asarray(excess @ coef + np.abs(centers) @ coef)

    def select_rows(self, rows: Array | slice) -> Self:
        if self.is_sparse:
            return type(self)(convert_to_csr(self.values[rows]))
        if self.values.flags.c_contiguous and np.asarray(rows).dtype.kind == "i":
            return type(self)(self.values.take(rows, axis=0))  # up to three times as fast
        return type(self)(self.values[rows])

    def to_dense(self) -> Array:
        """Return X. It shares memory with this design, so do not modify it."""
        return self._dense_values

    @cached_property
    def _dense_values(self) -> Array:
        if not self.can_densify:
            raise InputError(
                f"This needs a dense copy of the sparse X, and {self.shape[0]:,} rows x "
                f"{self.shape[1]:,} terms exceeds the limit of {MAX_DENSIFIED_CELLS:,} cells. "
                "Use fewer rows or features."
            )
        return np.asarray(self.values.toarray() if self.is_sparse else self.values)

    def compute_column_moments(self, weights: Array, centered: bool = True) -> tuple[Array, Array]:
        """Return each column's weighted mean and variance, with the divisor Σ `weights`.

        Unless `centered`, the mean is taken as zero. A constant column has a variance of exactly 0.
        """
        if not self.is_sparse:
            columns, mean, scale = self.standardize(weights, centered)
            return mean, scale**2 * columns.any(axis=0)
        X, (row_count, term_count) = self.values, self.shape
        shares = np.repeat(weights / weights.sum(), np.diff(X.indptr))  # of each non-zero's row
        is_full = np.bincount(X.indices, minlength=term_count) == row_count
        origin = X[:1].toarray()[0] * is_full * centered
        values = X.data - origin[X.indices]
        shift = np.bincount(X.indices, shares * values, term_count) * centered
        values -= shift[X.indices]
        zero_share = np.maximum(1 - np.bincount(X.indices, shares, term_count), 0) * ~is_full
        squares = np.bincount(X.indices, shares * values**2, term_count)
        return origin + shift, squares + zero_share * shift**2

    def compute_column_scales(self, weights: Array) -> Array:
        """Return each column's standard deviation, with the divisor Σ `weights`; 1 if constant."""
        if not self.is_sparse:
            return self.standardize(weights, centered=True).scale
        variance = self.compute_column_moments(weights)[1]
        return np.sqrt(np.where(variance > 0, variance, 1.0))

    def standardize(
        self, weights: Array, centered: bool, out: Array | None = None
    ) -> Standardization:
        """Scale each column to a weighted mean square of 1, with the divisor Σ `weights`.

        Unless `centered`, the mean is taken as zero. The columns are written to `out`, if given.
        """
        shares = weights / weights.sum()
        origin = self.to_dense()[0] * centered  # makes a constant column exactly zero
        columns = np.subtract(self.to_dense(), origin, out=out)
        shift = shares @ columns * centered
        columns -= shift
        scale = np.sqrt(np.einsum("i,ij,ij->j", shares, columns, columns))
        scale[scale == 0] = 1.0
        columns /= scale
        return Standardization(columns, origin + shift, scale)
