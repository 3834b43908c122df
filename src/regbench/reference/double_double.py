"""Double-double arithmetic on arrays: a value is the unevaluated sum of two float64 (106 bits).

NumPy's `longdouble` is plain float64 on Windows and on Apple processors, so it is not used.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from flint import arb, ctx

from regbench.protocol import Array

type DoubleDouble = tuple[Any, Any]  # (high, low), each an array or a float

RELATIVE_ERROR = 2.0**-100  # bounds each function here; for `exp`, times 1 + |x|
_TABLE_BITS = 16
_STEP_PART_BITS = 26  # a step count has up to 27 bits, so its product with a part is exact
# These leave a truncation error below 2 ** -106 on each side of _MILLS_TABLE_LIMIT.
_MILLS_TABLE_LIMIT, _MILLS_NODES_PER_UNIT, _MILLS_TAYLOR_TERMS, _MILLS_FRACTION_TERMS = (
    16,
    16,
    18,
    28,
)


def round_fraction(value: Fraction) -> DoubleDouble:
    high = float(value)
    return high, float(value - Fraction(high))


def round_ball(value: arb) -> DoubleDouble:
    high = float(value)
    return high, float(value - high)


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


def negate_pair(a: DoubleDouble) -> DoubleDouble:
    return -a[0], -a[1]


def select_pairs(condition: Array, a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    return np.where(condition, a[0], b[0]), np.where(condition, a[1], b[1])


def _compute_product_error(a: DoubleDouble, b: DoubleDouble, product: Any) -> Any:
    """Return a b - `product` exactly (Dekker), given the mantissa halves of a and b."""
    return ((a[0] * b[0] - product) + a[0] * b[1] + a[1] * b[0]) + a[1] * b[1]


def multiply_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    product = a[0] * b[0]
    error = _compute_product_error(_split_mantissa(a[0]), _split_mantissa(b[0]), product)
    error += a[0] * b[1] + a[1] * b[0]
    high = product + error
    return high, error - (high - product)


def divide_pairs(a: DoubleDouble, b: DoubleDouble) -> DoubleDouble:
    """Return a / b, by one correction of the float64 quotient."""
    quotient = a[0] / b[0]
    remainder = add_pairs(a, multiply_pairs((-quotient, 0.0), b))
    return add_floats(quotient, remainder[0] / b[0])


def evaluate_polynomial(coefficients: Iterable[DoubleDouble], x: DoubleDouble) -> DoubleDouble:
    """Apply compensated Horner's rule to a series of rapidly decreasing terms, the last first."""
    (high, low), *others = coefficients
    x_halves = _split_mantissa(x[0])
    for coefficient in others:
        product = high * x[0]
        error = _compute_product_error(_split_mantissa(high), x_halves, product)
        low = error + (high * x[1] + low * x[0]) + coefficient[1]
        high, error = add_floats(product, coefficient[0])
        low += error
    return add_floats(high, low)


@cache
def _build_exp_table() -> tuple[list[float], DoubleDouble]:
    """Return four parts whose sum is the step log(2) / 2**16, and exp(j step) for j < 2**16."""
    root_size = 1 << _TABLE_BITS // 2
    with ctx.workprec(200):
        step = remainder = arb(2).log() / root_size**2
        coarse, fine = (
            np.array([round_ball((j * stride * step).exp()) for j in range(root_size)]).T
            for stride in (root_size, 1)
        )
        parts = []
        for bit_count in (_STEP_PART_BITS,) * 3 + (53,):
            mantissa, exponent = math.frexp(remainder)
            parts.append(math.ldexp(round(mantissa * 2**bit_count), exponent - bit_count))
            remainder -= parts[-1]
    high, low = multiply_pairs((coarse[0, :, None], coarse[1, :, None]), (fine[0], fine[1]))
    return parts, (high.ravel(), low.ravel())


def compute_exp(x: DoubleDouble) -> DoubleDouble:
    """Return exp(x), by table look-up and a Taylor polynomial. `x` is clipped to [-800, 680]."""
    parts, (table_high, table_low) = _build_exp_table()
    clipped = np.clip(x[0], -800.0, 680.0)
    count = np.rint(clipped / sum(parts))
    # r = x - count × step (Cody and Waite). `r_low` is below 2**-52 |x|.
    r, r_low = add_floats(clipped - count * parts[0], count * -parts[1])
    r_low += np.where(clipped == x[0], x[1], 0.0) - count * parts[2] - count * parts[3]
    r, r_low = add_floats(r, r_low)
    # |r| < 2**-17, so float64 is enough from the third power on.
    halves, square = _split_mantissa(r), r * r
    high = r + square / 2
    low = (r - high) + square / 2
    low += _compute_product_error(halves, halves, square) / 2 + r_low * (1 + high)
    low += square * r * (1 / 6 + r * (1 / 24 + r / 120))
    steps = count.astype(np.int32)
    index, exponent = (steps & len(table_high) - 1).astype(np.intp), steps >> _TABLE_BITS
    power = table_high.take(index), table_low.take(index)
    high, low = add_pairs(power, multiply_pairs(power, (high, low)))
    return np.ldexp(high, exponent), np.ldexp(low, exponent)


def compute_log(x: DoubleDouble) -> DoubleDouble:
    """Return log(x), by one Newton step. Its error is relative to 1 + log(x)²."""
    estimate = np.log(x[0])
    ratio = multiply_pairs(x, compute_exp((-estimate, 0.0)))
    return add_pairs(add_pairs(ratio, (-1.0, 0.0)), (estimate, 0.0))


@cache
def _build_mills_table() -> tuple[DoubleDouble, Array]:
    """Return 1 / √(2π), and the Taylor coefficients with shape (term_count, 2, node_count)."""
    table = []
    with ctx.workprec(400):
        root = (2 * arb.pi()).sqrt()
        for index in range(_MILLS_TABLE_LIMIT * _MILLS_NODES_PER_UNIT + 1):
            x = arb(index) / _MILLS_NODES_PER_UNIT
            series = [arb(-1), (x / arb(2).sqrt()).erfc() * (x * x / 2).exp() * root / 2]
            for degree in range(1, _MILLS_TAYLOR_TERMS):  # from M' = x M - 1
                series.append((x * series[-1] + series[-2]) / degree)
            table.append([round_ball(coefficient) for coefficient in series[:0:-1]])
        return round_ball(1 / root), np.array(table).transpose(1, 2, 0).copy()


def compute_normal_density(x: DoubleDouble) -> DoubleDouble:
    """Return φ(x). Its error is relative to φ(x) (1 + x²)."""
    high, low = multiply_pairs(x, x)
    return multiply_pairs(compute_exp((-high / 2, -low / 2)), _build_mills_table()[0])


def compute_mills_ratio(x: DoubleDouble) -> DoubleDouble:
    """Return M(x) = Φ(-x) / φ(x) for x ≥ 0, by Taylor's series or Laplace's continued fraction."""
    is_near = x[0] < _MILLS_TABLE_LIMIT
    near = select_pairs(is_near, x, (0.0, 0.0))
    nodes = np.rint(near[0] * _MILLS_NODES_PER_UNIT).astype(int)
    coefficients = ((high[nodes], low[nodes]) for high, low in _build_mills_table()[1])
    ratio = evaluate_polynomial(coefficients, add_pairs(near, (-nodes / _MILLS_NODES_PER_UNIT, 0)))
    if not is_near.all():
        denominator = far = x[0][~is_near], x[1][~is_near]
        for index in range(_MILLS_FRACTION_TERMS, 0, -1):
            denominator = add_pairs(far, divide_pairs((index, 0.0), denominator))
        ratio[0][~is_near], ratio[1][~is_near] = divide_pairs((1.0, 0.0), denominator)
    return ratio
