"""The weighted Gram matrix of [X, y, 1] as integers, with no rounding.

Column j is divided by 2 ** exponents[j] and split into digits. Entry (i, j) stands for the integer
times 2 ** (exponents[i] + exponents[j] + shift). The exponent of the column of ones is 0.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from regbench.arrays import compute_column_maxima
from regbench.protocol import Array
from regbench.reference.digits import (
    DIGIT_BITS,
    EXACT_SUM_LENGTH,
    MAX_DIGITS,
    DigitMatrix,
    compute_digit_exponents,
    is_sparse,
    join_digits,
    propagate_carries,
    split_floats,
)
from regbench.reference.row_blocks import is_tall, map_row_blocks, use_row_threads

# 64 blocks of 12 digit pairs, each up to 2**53, fit in an int64.
_CHUNK_ROWS = 64 * EXACT_SUM_LENGTH
# Adding up narrow chunks costs little, so they are shorter, and a smaller table uses every thread.
_TALL_CHUNK_ROWS = 12 * EXACT_SUM_LENGTH
# A wider matrix is summed in panels of about 256 rows, from blocks of 512 rows of X. The
# products of all its digits at once would take 16 times the memory of one float64 matrix.
_PANEL_SIZE, _PANEL_BLOCK_ROWS = 256, 512

type Digits = dict[int, Array]  # key k has the unit 2 ** (-22 k)
type Rows = tuple[Array, Array, Array | None]  # X, y and the weights


@dataclass(frozen=True)
class Gram:
    """The matrix itself, with size term_count + 2."""

    digits: Digits  # int32 matrices, all multiplied by 2 ** weight_exponent
    exponents: Array
    weight_exponent: int

    @property
    def shift(self) -> int:
        return self.weight_exponent - DIGIT_BITS * max(self.digits)

    @property
    def _ordered_digits(self) -> list[Array]:
        return [self.digits[index] for index in sorted(self.digits)]

    @cached_property
    def _matrix(self) -> DigitMatrix:
        return DigitMatrix(self._ordered_digits)

    def multiply_integers(self, right: Array) -> Array:
        return self._matrix @ right

    def get_rows(self, indices: Array | slice) -> Array:
        return join_digits([digit[indices] for digit in self._ordered_digits])

    def compute_diagonal(self) -> Array:
        return join_digits([digit.diagonal() for digit in self._ordered_digits])

    def compute_mean_products(self) -> Array:
        """Return the matrix divided by its last entry, the total weight, in float64."""
        total = np.zeros(self.digits[0].shape)
        for digit in reversed(self._ordered_digits):
            total *= 2.0**-DIGIT_BITS
            total += digit
        total /= total[-1, -1]
        return total

    def subtract_rows(self, removed: Rows, remaining: Rows) -> "Gram":
        """Return the matrix of the `remaining` rows, which with `removed` are all of its rows.

        If an outlier's scale has truncated or underflowed other values, they are summed anew.
        """
        if max(self.digits) < 2 * (MAX_DIGITS - 1):
            part = _sum_rows(removed, self.exponents, self.weight_exponent).digits
            gram = replace(self, digits=_combine_digits(np.subtract, self.digits, part))
            X, y, _ = remaining
            is_zero = gram.compute_diagonal() == 0
            if not (X[:, is_zero[:-2]].any() or (is_zero[-2] and y.any())):
                return gram
        return compute_exact_gram(*remaining)


class FactoredGram:
    """The same matrix as Zᵀ W Z, never formed, for tables with more columns than rows."""

    def __init__(self, X: Array, y: Array, weights: Array | None) -> None:
        self.exponents = _compute_exponents(compute_column_maxima(X), y)
        scaled = np.column_stack([X, y, np.ones(len(y))]) * np.ldexp(1.0, -self.exponents)
        self._digits = split_floats(scaled)
        self.columns = DigitMatrix(self._digits.transpose(0, 2, 1))  # Zᵀ
        self._rows = DigitMatrix(self._digits)
        self.entry_shift = -DIGIT_BITS * (len(self._digits) - 1)  # the exponent of Z's unit
        self._weights, self.shift = np.ones(len(y), object), 2 * self.entry_shift
        if weights is not None:
            exponent = int(compute_digit_exponents(weights.max()))
            digits = split_floats(np.ldexp(weights, -exponent))
            self._weights = join_digits(digits.astype(np.int64))
            self.shift += exponent - DIGIT_BITS * (len(digits) - 1)

    def multiply_integers(self, right: Array) -> Array:
        return self.columns @ ((self._rows @ right).T * self._weights).T

    def get_rows(self, indices: Array | slice) -> Array:
        selected = join_digits(self._digits[:, :, indices].astype(np.int64))
        return (self.columns @ (selected * self._weights[:, None])).T

    def compute_diagonal(self) -> Array:
        rows = (join_digits(row.astype(np.int64)) for row in self._digits.transpose(1, 0, 2))
        return np.asarray(sum(row * row * w for row, w in zip(rows, self._weights, strict=True)))


class SplitTargetGram:
    """The matrix for a target y = low + high, from `parts`, which is that of [X, low, high, 1]."""

    def __init__(self, parts: Gram | FactoredGram) -> None:
        self.parts = parts
        self.exponents = np.delete(parts.exponents, -3)
        # Every other column is multiplied by 2 ** gap, which gives `high` the unit of `low`.
        self._gap = int(parts.exponents[-2] - parts.exponents[-3])
        self.shift = parts.shift - 2 * self._gap

    def multiply_integers(self, right: Array) -> Array:
        product = self.parts.multiply_integers(np.insert(right << self._gap, -2, right[-2], 0))
        merged = np.delete(product, -3, axis=0) << self._gap
        merged[-2] += product[-3]
        return np.asarray(merged)

    def get_rows(self, indices: Array | slice) -> Array:
        columns = np.arange(len(self.exponents))
        return self.multiply_integers((columns[:, None] == columns[indices]).astype(object) * 1).T

    def compute_diagonal(self) -> Array:
        diagonal: Array = np.delete(self.parts.compute_diagonal(), -3) << (2 * self._gap)
        diagonal[-2] = self.get_rows(slice(-2, -1))[0, -2]
        return diagonal

    def compute_mean_products(self) -> Array:
        assert isinstance(self.parts, Gram)
        return np.delete(np.delete(self.parts.compute_mean_products(), -3, 0), -3, 1)


def _compute_exponents(feature_maxima: Array, y: Array) -> Array:
    exponents = compute_digit_exponents(np.append(feature_maxima, np.abs(y).max()))
    return np.pad(exponents.astype(np.int64), (0, 1))


def compute_exact_gram(X: Array, y: Array, weights: Array | None) -> Gram:
    maxima = list(_map_chunks(lambda rows: compute_column_maxima(X[rows]), X))
    # `_multiply_by_weights` adds a leading digit.
    exponent = 0 if weights is None else int(compute_digit_exponents(weights.max())) + DIGIT_BITS
    return _sum_rows((X, y, weights), _compute_exponents(np.max(maxima, axis=0), y), exponent)


def _map_chunks[T](function: Callable[[slice], T], X: Array) -> Iterator[T]:
    size = _TALL_CHUNK_ROWS if is_tall(X.shape) else _CHUNK_ROWS
    with use_row_threads(len(X) > size or is_tall(X.shape)):
        yield from map_row_blocks(function, len(X), size)


def _sum_rows(inputs: Rows, exponents: Array, weight_exponent: int) -> Gram:
    """Sum each panel from its diagonal rightwards, and copy it to the lower triangle."""
    X, y, weights = inputs
    width, scales, has_few_nonzeros = len(exponents), np.ldexp(1.0, -exponents), is_sparse(X)
    panel_count = 1 if has_few_nonzeros else max(1, round(width / _PANEL_SIZE))
    sum_products = _sum_sparse_products if has_few_nonzeros else _sum_dense_products

    def sum_chunk(start: int, stop: int, rows: slice) -> Digits:
        scaled = None if weights is None else np.ldexp(weights[rows], DIGIT_BITS - weight_exponent)
        sums = _allocate_digits((stop - start, width - start), np.int64)
        sum_products((X[rows, start:], y[rows], scaled), scales[start:], sums)
        return propagate_carries(sums)

    digits = _allocate_digits((width, width), np.int32)
    for start, stop in itertools.pairwise(width * k // panel_count for k in range(panel_count + 1)):
        chunks = _map_chunks(partial(sum_chunk, start, stop), X)
        panel = reduce(partial(_combine_digits, np.add), chunks)
        for index in list(panel):
            digits[index][start:stop, start:] = digit = panel.pop(index)
            digits[index][stop:, start:stop] = digit[:, stop - start :].T
    return Gram(dict(digits), exponents, weight_exponent)


def _combine_digits(operation: np.ufunc, a: Digits, b: Digits) -> Digits:
    return propagate_carries({k: operation(a.get(k, 0), b.get(k, 0)) for k in a | b})


def _allocate_digits(shape: tuple[int, int], dtype: type) -> Digits:
    """Return digits that are zero until they are written."""
    return defaultdict(lambda: np.zeros(shape, dtype), {0: np.zeros(shape, dtype)})


def _sum_dense_products(inputs: Rows, scales: Array, sums: Digits) -> None:
    """Add the digit products to `sums`, whose rows are the first columns of [X, y, 1]."""
    (X, y, weights), (height, width) = inputs, sums[0].shape
    block_size = EXACT_SUM_LENGTH if height == width else _PANEL_BLOCK_ROWS
    batch_size = block_size * max(1, 24 // width)  # amortises Python's overhead
    # The cost is quadratic in the digit count, and few rows have a value that needs more digits.
    for digit_count in (3, 4, MAX_DIGITS) if width < 300 else (4, 5, MAX_DIGITS):
        is_deferred = np.zeros(len(y), bool)
        buffer = np.empty((digit_count + 1) * width * min(batch_size, len(y)))
        batched_count = len(y) - len(y) % batch_size
        edges = [
            *range(0, batched_count, batch_size),
            *range(batched_count, len(y), block_size),
            len(y),
        ]
        for rows in itertools.starmap(slice, itertools.pairwise(edges)):
            count = rows.stop - rows.start
            workspace = buffer[: (digit_count + 1) * width * count].reshape(-1, width, count)
            remainder = workspace[-1]
            remainder[:-2], remainder[-2], remainder[-1] = X[rows].T, y[rows], 1.0
            remainder *= scales[:, None]
            right = split_floats(remainder, workspace[:-1])
            if len(right) == digit_count < MAX_DIGITS:
                is_deferred[rows] = (remainder != 0).any(axis=0)
                right[:, :, np.flatnonzero(is_deferred[rows])] = 0
            left = right[:, :height]
            left = left if weights is None else _multiply_by_weights(left, weights[rows])
            a, b = (
                digits.reshape(len(digits) * digits.shape[1], -1, min(count, block_size))
                for digits in (left, right)
            )
            product = a.transpose(1, 0, 2) @ b.transpose(1, 2, 0)
            pairs = product.reshape(-1, len(left), height, len(right), width)
            for i, j in np.ndindex(len(left), len(right)):
                sums[i + j] += pairs[:, i, :, j].sum(axis=0, dtype=np.int64)
            del product, pairs  # before the next block allocates its own
        X, y = X[is_deferred], y[is_deferred]
        weights = None if weights is None else weights[is_deferred]
        if not len(y):
            break


def _sum_sparse_products(inputs: Rows, scales: Array, sums: Digits) -> None:
    """Multiply only nonzero digits, which suits indicator columns."""
    from scipy.sparse import csr_array

    (X, y, weights), width = inputs, len(scales)

    def stack_digits(digits: Array, rows: Array, columns: Array) -> Any:
        indices, entries = np.nonzero(digits)
        positions = rows[entries], indices * width + columns[entries]
        shape = EXACT_SUM_LENGTH, len(digits) * width
        return csr_array((digits[indices, entries], positions), shape=shape)

    for start in range(0, len(y), EXACT_SUM_LENGTH):
        span = slice(start, start + EXACT_SUM_LENGTH)
        block = np.column_stack([X[span], y[span], np.ones(len(y[span]))])
        rows, columns = np.divmod(np.flatnonzero(block != 0), width)
        right = split_floats(block[rows, columns] * scales[columns])
        sums[2 * len(right) - 2] += 0  # the last index shows truncation, even if its sum is zero
        left = right if weights is None else _multiply_by_weights(right, weights[span][rows])
        product = (stack_digits(left, rows, columns).T @ stack_digits(right, rows, columns)).tocoo()
        (left_index, i), (right_index, j) = (np.divmod(axis, width) for axis in product.coords)
        indices = left_index + right_index
        for index in np.flatnonzero(np.bincount(indices)).tolist():
            mask = indices == index
            np.add.at(sums[index], (i[mask], j[mask]), product.data[mask].astype(np.int64))


def _multiply_by_weights(digits: Array, weights: Array) -> Array:
    """Long multiplication along the last axis. The result has one more leading digit."""
    factors = split_floats(weights.copy())
    product = np.zeros((len(digits) + len(factors), *digits.shape[1:]))
    for index, factor in enumerate(factors, 1):
        product[index : index + len(digits)] += digits * factor
    for index in range(len(product) - 1, 0, -1):
        carry = np.rint(product[index] * 2.0**-DIGIT_BITS)
        product[index] -= carry * 2.0**DIGIT_BITS
        product[index - 1] += carry
    return product
