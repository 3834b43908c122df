"""Exact matrix products from float64 BLAS (Ozaki's scheme).

Numbers are split into signed 22-bit digits, most significant first, along a new leading axis. A
product of two digits is at most 2**42, so float64 sums 2,048 of them exactly, in any order.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from regbench.protocol import Array

DIGIT_BITS = 22
EXACT_SUM_LENGTH = 2048
MAX_DIGITS = 12  # 263 bits below a column's largest value; lower bits are truncated
_HALF_BASE = 1 << (DIGIT_BITS - 1)
_BLOCK_CELLS = 2**17  # of an int32 digit matrix, converted to float64 within the cache


def compute_digit_exponents(maxima: Array | float) -> Array:
    """Return exponents e such that `maxima / 2**e` is below 2**21."""
    exponents: Array = np.maximum(np.frexp(maxima)[1] - (DIGIT_BITS - 1), -1000)
    return exponents


def split_floats(remainder: Array, out: Array | None = None) -> Array:
    """Move digits from `remainder` (below 2**21) to `out`, until it is zero or `out` is full.

    Digit k has the unit 2 ** (-22 k). Both arguments are overwritten.
    """
    out = np.empty((MAX_DIGITS, *remainder.shape)) if out is None else out
    for count, digit in enumerate(out, 1):
        remainder -= np.rint(remainder, out=digit)
        if count == len(out) or not (remainder[..., :8].any() or remainder.any()):
            break
        remainder *= 2.0**DIGIT_BITS
    return out[:count]


def split_integers(integers: Array) -> Array:
    """Split an object array of integers into float64 digits. The last digit has the unit 1."""
    count = (int(np.abs(integers).max(initial=0)).bit_length() + 1) // DIGIT_BITS + 1
    # Adding half the base to every digit turns signed digits into plain bit fields.
    biased = integers + sum(_HALF_BASE << (DIGIT_BITS * index) for index in range(count))
    digits = np.empty((count, *integers.shape))
    for index in reversed(range(count)):
        digits[index] = biased & (2 * _HALF_BASE - 1)
        biased = biased >> DIGIT_BITS
    return digits - _HALF_BASE


def join_digits(digits: Sequence[Array] | Array) -> Array:
    """Combine integer digits, which may exceed the base, into an object array of integers."""
    integers: Array = digits[0].astype(object)
    for digit in digits[1:]:
        integers = (integers << DIGIT_BITS) + digit.astype(object)
    return integers


def multiply_digits(left: Array, right: Array) -> Array:
    """Multiply digit matrices (a, m, k) and (b, k, n) exactly, giving int64 (a + b - 1, m, n)."""
    left_count, row_count, inner_count = left.shape
    product = np.zeros((left_count + len(right) - 1, row_count, right.shape[2]), np.int64)
    stacked = left.reshape(-1, inner_count)
    for start in range(0, inner_count, EXACT_SUM_LENGTH):
        inner = slice(start, start + EXACT_SUM_LENGTH)
        for index, digit in enumerate(right):
            terms = (stacked[:, inner] @ digit[inner]).reshape(left_count, row_count, -1)
            product[index : index + left_count] += terms.astype(np.int64)
    return product


def propagate_carries(sums: dict[int, Array]) -> dict[int, Array]:
    """Reduce integer sums, keyed by digit index, to int32 digits. This empties `sums`."""
    digits, index = {}, max(sums)
    carry = np.zeros_like(sums[index])
    while sums or carry.any():
        total = sums.pop(index, 0) + carry
        carry = (total + _HALF_BASE) >> DIGIT_BITS
        digits[index] = (total - (carry << DIGIT_BITS)).astype(np.int32)
        index -= 1
    return digits


def is_sparse(matrix: Array) -> bool:
    """Return whether sparse products repay their overhead, judging by a sample of the rows."""
    sample = matrix[:: len(matrix) // 256 + 1]
    is_large = matrix.shape[1] >= 100 and matrix.size >= 200_000
    return is_large and bool(np.count_nonzero(sample) < 0.1 * sample.size)


class DigitMatrix:
    """A large integer matrix, held as digits, that multiplies object arrays of integers."""

    def __init__(self, digits: Sequence[Array] | Array) -> None:
        self._digit_count, self._row_count = len(digits), len(digits[0])
        self._blocks: list[tuple[int, slice, slice, Any]] = []
        for index, digit in enumerate(digits):
            for start in range(0, digit.shape[1], EXACT_SUM_LENGTH):
                columns = slice(start, start + EXACT_SUM_LENGTH)
                for rows, block in self._iter_blocks(digit[:, columns]):
                    self._blocks.append((index, rows, columns, block))

    @staticmethod
    def _iter_blocks(matrix: Array) -> Iterator[tuple[slice, Any]]:
        """Yield views of the rows of `matrix`, or one copy if it is sparse."""
        if is_sparse(matrix):
            from scipy.sparse import csr_array

            yield slice(None), csr_array(matrix, dtype=float)
            return
        size = len(matrix) if matrix.dtype == float else _BLOCK_CELLS // matrix.shape[1]
        for start in range(0, len(matrix), size):
            yield slice(start, start + size), matrix[start : start + size]

    def __matmul__(self, right: Array) -> Array:
        # A refinement step has few significant bits, so drop the trailing zeros that all share.
        combined_bits = int(np.bitwise_or.reduce(right, axis=None))
        zero_count = max((combined_bits & -combined_bits).bit_length() - 1, 0)
        digits = split_integers(right.reshape(len(right), -1) >> zero_count)
        stacked = digits.transpose(1, 0, 2).reshape(len(right), -1)
        count, _, column_count = digits.shape
        sums = np.zeros((self._row_count, self._digit_count + count - 1, column_count), np.int64)
        for index, rows, columns, block in self._blocks:
            product = (block @ stacked[columns]).reshape(-1, count, column_count)
            sums[rows, index : index + count] += product.astype(np.int64)
        return (join_digits(sums.transpose(1, 0, 2)) << zero_count).reshape(-1, *right.shape[1:])
