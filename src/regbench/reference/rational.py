"""Exact rational scalars and vectors, and their rounding to float64."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

import numpy as np

from regbench.protocol import Array


def power_of_two(exponent: int) -> Fraction:
    return Fraction(1 << exponent) if exponent >= 0 else Fraction(1, 1 << -exponent)


def get_binary_exponent(value: Fraction) -> int:
    """Return log2 |value| to within 1, or 0 for zero."""
    return value.numerator.bit_length() - value.denominator.bit_length() if value else 0


def round_ratio(numerator: int, denominator: int) -> float:
    """Round to the nearest float64, or to infinity on overflow. `denominator` is positive."""
    try:
        return numerator / denominator
    except OverflowError:
        return math.inf if numerator > 0 else -math.inf


def round_to_float(value: Fraction) -> float:
    return round_ratio(value.numerator, value.denominator)


def compute_square_root(square: Fraction) -> float:
    """Return the square root, even if `square` is outside float64's range."""
    numerator, denominator = square.as_integer_ratio()
    exponent = get_binary_exponent(square) // 2
    scaled = (max(numerator, 0) << max(-2 * exponent, 0)) / (denominator << max(2 * exponent, 0))
    numerator, denominator = math.sqrt(scaled).as_integer_ratio()
    return round_ratio(numerator << max(exponent, 0), denominator << max(-exponent, 0))


def to_fractions(values: Array) -> Array:
    return np.array([Fraction(value) for value in values.tolist()], object)


@dataclass(frozen=True)
class RationalVector:
    """The vector `integers * scale`. One shared positive scale avoids a gcd for each entry."""

    integers: Array  # dtype object
    scale: Fraction

    @classmethod
    def from_floats(cls, values: Array) -> Self:
        if not np.isfinite(values).all():
            raise ValueError("values must be finite")
        mantissas, exponents = np.frexp(np.asarray(values, float))
        integers = np.ldexp(mantissas, 53).astype(np.int64).astype(object)
        return cls(integers, power_of_two(-53)).shift_entries(exponents)

    def shift_entries(self, exponents: Array) -> Self:
        """Multiply entry j by 2 ** exponents[j]."""
        lowest = int(exponents.min())
        shifted = self.integers << (exponents - lowest).astype(object)
        return type(self)(shifted, self.scale * power_of_two(lowest))

    def __mul__(self, other: Self) -> Self:
        """Multiply entry by entry."""
        return type(self)(self.integers * other.integers, self.scale * other.scale)

    def __getitem__(self, index: int) -> Fraction:
        return Fraction(self.integers[index] * self.scale)

    def __sub__(self, other: Self) -> Self:
        ratio = self.scale / other.scale
        integers = self.integers * ratio.numerator - other.integers * ratio.denominator
        return type(self)(integers, other.scale / ratio.denominator)

    def __matmul__(self, other: Self) -> Fraction:
        """Return the dot product over the entries that both vectors have."""
        count = min(len(self.integers), len(other.integers))
        return int(self.integers[:count] @ other.integers[:count]) * self.scale * other.scale

    def compute_l1_norm(self) -> Fraction:
        return int(np.abs(self.integers).sum()) * self.scale

    def to_floats(self) -> Array:
        numerator, denominator = self.scale.as_integer_ratio()
        return np.array([round_ratio(value * numerator, denominator) for value in self.integers])

    def to_integers(self) -> Array:
        """Round each entry down."""
        return np.asarray(self.integers * self.scale.numerator // self.scale.denominator)
