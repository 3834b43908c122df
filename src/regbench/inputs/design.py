"""The design matrix, behind the operations that do not depend on how it is stored."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from regbench.protocol import Array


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

    _values: Array

    @property
    def shape(self) -> tuple[int, int]:
        row_count, term_count = self._values.shape
        return row_count, term_count

    def multiply(self, coef: Array) -> Array:
        """Return X `coef`."""
        return np.asarray(self._values @ coef)

    def multiply_transposed(self, row_values: Array) -> Array:
        """Return Xᵀ `row_values`."""
        return np.asarray(self._values.T @ row_values)

    def select_rows(self, rows: Array | slice) -> Self:
        return type(self)(self._values[rows])

    def to_dense(self) -> Array:
        """Return X. It may share memory with this design, so do not modify it."""
        return self._values

    def compute_column_scales(self, weights: Array) -> Array:
        """Return each column's standard deviation, with the divisor Σ `weights`; 1 if constant."""
        return self.standardize(weights, centered=True).scale

    def standardize(
        self, weights: Array, centered: bool, out: Array | None = None
    ) -> Standardization:
        """Scale each column to a weighted mean square of 1, with the divisor Σ `weights`.

        Unless `centered`, the mean is taken as zero. The columns are written to `out`, if given.
        """
        shares = weights / weights.sum()
        origin = self._values[0] * centered  # makes a constant column exactly zero
        columns = np.subtract(self._values, origin, out=out)
        shift = shares @ columns * centered
        columns -= shift
        scale = np.sqrt(np.einsum("i,ij,ij->j", shares, columns, columns))
        scale[scale == 0] = 1.0
        columns /= scale
        return Standardization(columns, origin + shift, scale)
