"""448-bit fixed point: object arrays of Python integers, in which `ONE` stands for 1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flint import fmpz_mat

from regbench.protocol import Array

BITS = 448
ONE = 1 << BITS
ZERO_THRESHOLD_BITS = 160  # a value below 2**-160 is the rounding error of an exact zero


def to_floats(fixed: Array) -> Array:
    values: Array = np.ldexp(fixed.astype(float), -BITS)
    return values


def to_integers(values: Array) -> Array:
    return np.array(list(map(int, values.flat)), dtype=object).reshape(values.shape)


def flush_to_zero(fixed: Array) -> Array:
    return np.where(np.abs(fixed) > ONE >> ZERO_THRESHOLD_BITS, fixed, 0)


def scatter_rows(rows: Array, indices: Array, row_count: int) -> Array:
    """Return `row_count` rows that are zero, except for `rows` at `indices`."""
    scattered = np.zeros((row_count, *rows.shape[1:]), rows.dtype)
    scattered[indices] = rows
    return scattered


class IntegerMatrix:
    """A left operand, converted once for FLINT's exact products."""

    def __init__(self, entries: Array) -> None:
        row_count, column_count = entries.shape
        self._flint: Any = fmpz_mat(row_count, column_count, entries.ravel().tolist())

    def __matmul__(self, right: Array) -> Array:
        product = self._flint * IntegerMatrix(right.reshape(len(right), -1))._flint
        entries = np.array(list(map(int, product.entries())), dtype=object)
        return entries.reshape(-1, *right.shape[1:])


@dataclass(frozen=True)
class SymmetricOperator:
    """A symmetric fixed-point matrix, known through exact products and a float64 approximation."""

    size: int
    multiply: Callable[[Array], Array]  # the result has twice the fractional bits
    compute_approximation: Callable[[], Array]

    @staticmethod
    def from_entries(entries: Array) -> "SymmetricOperator":
        multiply = IntegerMatrix(entries).__matmul__
        return SymmetricOperator(len(entries), multiply, lambda: to_floats(entries))

    @cached_property
    def approximation(self) -> Array:
        return self.compute_approximation()

    def select_submatrix(self, indices: Array) -> "SymmetricOperator":
        is_leading = np.array_equal(indices, np.arange(len(indices)))  # then a view suffices
        block = (slice(len(indices)),) * 2 if is_leading else np.ix_(indices, indices)
        return SymmetricOperator(
            len(indices),
            lambda right: self.multiply(scatter_rows(right, indices, self.size))[indices],
            lambda: self.approximation[block],
        )

    def add_diagonal(self, diagonal: Array) -> "SymmetricOperator":
        return SymmetricOperator(
            self.size,
            lambda right: self.multiply(right) + (right.T * diagonal).T,
            lambda: self.approximation + np.diag(to_floats(diagonal)),
        )
