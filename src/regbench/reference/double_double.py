"""Double-double arithmetic on arrays: a value is the unevaluated sum of two float64 (106 bits).

NumPy's `longdouble` is plain float64 on Windows and on Apple processors, so it is not used.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from regbench.protocol import Array

type DoubleDouble = tuple[Any, Any]  # (high, low), each an array or a float

RELATIVE_ERROR = 2.0**-100  # bounds each function here; for `exp`, times 1 + |x|
_TABLE_BITS = 10


def round_fraction(value: Fraction) -> DoubleDouble:
    high = float(value)
    return high, float(value - Fraction(high))


def add_floats(a: Any, b: Any) -> DoubleDouble:
    """Return a + b exactly (Knuth's TwoSum)."""
    total = a + b
    rounded_b = total - a
    return total, (a - (total - rounded_b)) + (b - rounded_b)


def _split_mantissa(value: Any) -> DoubleDouble:
    """Split into two 26-bit halves (Veltkamp)."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high


def add_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a + b, with an error relative to |a| + |b|."""
    high, low = add_floats(a[0], b[0])
    return add_floats(high, low + (a[1] + b[1]))


def multiply_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a b (Dekker)."""
    (a_high, a_low), (b_high, b_low) = _split_mantissa(a[0]), _split_mantissa(b[0])
    product = a[0] * b[0]
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    error += a[0] * b[1] + a[1] * b[0]
    high = product + error
    return high, error - (high - product)


def divide_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a / b, by one correction of the float64 quotient."""
    quotient = a[0] / b[0]
    remainder = add_pairs(a, multiply_pairs((-quotient, 0.0), b))
    return add_floats(quotient, remainder[0] / b[0])


@cache
def _build_exp_table() -> tuple[DoubleDouble, Array]:
    """Return the step log(2) / 1024, and exp(j step) for j < 1024 with shape (2, 1024)."""
    with localcontext(prec=50):
        step = Decimal(2).ln() / (1 << _TABLE_BITS)
        ratio = step.exp()
        powers = [round_fraction(Fraction(ratio**index)) for index in range(1 << _TABLE_BITS)]
    return round_fraction(Fraction(step)), np.array(powers).T


def compute_exp(x: DoubleDouble) -> DoubleDouble:
    """Return exp(x), by table look-up and a Taylor polynomial. `x` is clipped to [-800, 680]."""
    step, table = _build_exp_table()
    high = np.clip(x[0], -800.0, 680.0)
    step_count = np.rint(high / step[0])
    clipped = high, np.where(high == x[0], x[1], 0.0)
    reduced = add_pairs(clipped, multiply_pairs((-step_count, 0.0), step))
    # |reduced| < 2**-11, so float64 is enough from the fourth power on.
    tail = np.polyval([1 / math.factorial(degree) for degree in range(8, 3, -1)], reduced[0])
    series: DoubleDouble = tail, 0.0
    for factorial in (6, 2, 1, 1):
        series = add_pairs(multiply_pairs(series, reduced), round_fraction(Fraction(1, factorial)))
    exponent, index = np.divmod(step_count.astype(np.int32), 1 << _TABLE_BITS)
    high, low = multiply_pairs(series, (table[0, index], table[1, index]))
    return np.ldexp(high, exponent), np.ldexp(low, exponent)
