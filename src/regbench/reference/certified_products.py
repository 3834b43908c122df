"""Sparse matrix-vector products in extended precision, from float64 products that are exact."""

import math
from typing import Any

import numpy as np

from regbench.protocol import Array
from regbench.reference.double_double import RELATIVE_ERROR, DoubleDouble, add_floats

EPSILON = float(np.finfo(float).eps)
_MIN_EXTRA_BITS = 40  # beyond float64, in each term of a sum


def replace_entries(matrix: Any, entries: Array) -> Any:
    """Return a CSR or CSC array that shares the indexes of `matrix`."""
    return type(matrix)((entries, matrix.indices, matrix.indptr), shape=matrix.shape)


def _extract_slice(remainder: Array, unit: float, out: Array | None = None) -> Array:
    """Return `remainder` rounded to multiples of `unit`, and subtract that in place (Rump)."""
    shift = 1.5 * unit / EPSILON
    rounded: Array = np.add(remainder, shift, out=out)
    rounded -= shift
    remainder -= rounded
    return rounded


def multiply_extended(
    matrix: Any, row_lengths: Array, vector: DoubleDouble
) -> tuple[DoubleDouble, Array]:
    """Return `matrix` @ `vector`, and a bound on each entry's error (Ozaki's scheme).

    `matrix` has entries within ±1, and `row_lengths` of them in each row. Both factors are cut into
    slices of so few bits that the products of the leading slices are summed without rounding.
    """
    bits = (53 - int(row_lengths.max(initial=1)).bit_length()) // 2
    units = 2.0 ** (-bits * np.arange(1, math.ceil(_MIN_EXTRA_BITS / bits) + 1))
    scale = np.ldexp(1.0, np.frexp(np.abs(vector[0]).max(initial=0))[1])
    remainder, slices, tails = vector[0].copy(), [], []
    for unit in units:
        slices.append(_extract_slice(remainder, unit * scale))
        tails.append(remainder + vector[1])

    remainder, entries = matrix.data.copy(), np.empty(matrix.nnz)
    high, low = np.zeros((2, len(row_lengths)))
    for unit in units:
        part = replace_entries(matrix, _extract_slice(remainder, unit, entries))
        *exact_products, rounded_product = (part @ np.column_stack([*slices, tails.pop()])).T
        for product in exact_products:
            high, error = add_floats(high, product)
            low += error
        low += rounded_product
        slices.pop()
        if not remainder.any():  # as for indicators and counts
            break
    else:
        low += replace_entries(matrix, remainder) @ vector[0]
    term_error = 4 * (row_lengths + 10) * EPSILON * (units[-1] + EPSILON) + RELATIVE_ERROR
    return add_floats(high, low), term_error * row_lengths * scale
