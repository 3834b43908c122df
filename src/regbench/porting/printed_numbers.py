"""Parse a column of printed numbers, with the precision that each was printed to."""

from collections.abc import Sequence

import numpy as np

from regbench.datasets.inference.numerals import Numeral, infer_decimal_separator, parse_numeral
from regbench.errors import InputError
from regbench.protocol import Array

_MISSING_MARKERS = frozenset(
    {"", ".", "na", "nan", "n/a", "#n/a", "#num!", "omitted", "base", "empty", "dropped"}
)
_FULL_PRECISION_DIGITS = 10  # a column with such a value was not rounded for display
_MIN_INTEGER_DIGITS = 3  # 1000 has this many significant digits, even if no other value does
_INTEGER_FRACTION_HALF_UNIT = 0.005  # of an R² or a p-value that is printed as 0 or 1
_R_P_VALUE_BOUNDS = (2e-16, 2.2e-16)  # how R abbreviates its real bound, the machine epsilon


def _clean_cell(cell: str) -> str:
    """Remove significance stars. Parentheses stay around an unsigned number, which they negate."""
    text = cell.replace("−", "-").strip().rstrip("*").lower()
    inner = text.strip("() ")
    return inner if inner in _MISSING_MARKERS or inner.startswith("-") else text


def _parse_number(text: str, decimal_separator: str) -> Numeral | None:
    """An estimate has no unit. Text such as `2.tier` is a term's name."""
    numeral = parse_numeral(text, decimal_separator)
    return None if numeral is None or numeral.unit else numeral


def is_numeric_cell(cell: str) -> bool:
    """Whether `cell` is a number or a marker for a missing estimate."""
    text = _clean_cell(cell)
    return text in _MISSING_MARKERS or any(_parse_number(text, each) for each in ".,")


def detect_decimal_separator(cells: Sequence[str]) -> str:
    """Return "." or ",". Raise `InputError` if every comma could also separate thousands."""
    numbers = [text for text in map(_clean_cell, cells) if text not in _MISSING_MARKERS]
    if separators := set(filter(None, map(infer_decimal_separator, numbers))):
        return "." if "." in separators else ","
    with_comma = [text for text in numbers if "," in text]
    if with_comma and not any("." in text for text in numbers):
        raise InputError(
            f"{with_comma[0]!r} has two readings. Give --decimal , or --decimal . to choose one"
        )
    return "."


def parse_printed_column(
    cells: Sequence[str], decimal_separator: str, min_exponent_digits: int = 1
) -> tuple[Array, Array]:
    """Return the values (NaN if missing) and half a unit of each one's last digit.

    Formats such as %g drop trailing zeros, so a short number need not be coarse. An unpadded 0 has
    the column's finest unit, a full-precision column has ten digits throughout, and a number
    with an exponent has at least `min_exponent_digits` significant digits. The trailing zeros
    of an integer are not significant beyond the column's longest other digits.
    """
    values, units = np.full(len(cells), np.nan), np.zeros(len(cells))
    is_integer, is_padded = np.zeros((2, len(cells)), bool)
    max_digit_count = 0
    for index, cell in enumerate(cells):
        if (text := _clean_cell(cell)) in _MISSING_MARKERS:
            continue
        if not (numeral := _parse_number(text, decimal_separator)):
            raise InputError(f"{cell!r} is not a number")
        values[index] = numeral.value
        if np.isfinite(numeral.value):
            mantissa, _, exponent = numeral.digits.partition("e")
            decimal_count = len(mantissa.partition(".")[2])
            is_integer[index] = numeral.digits.isdigit()
            is_padded[index] = ".00" in mantissa and not exponent
            digits = mantissa.replace(".", "").lstrip("0") or "0"
            omitted_count = max(min_exponent_digits - len(digits), 0) if exponent else 0
            units[index] = 10.0 ** min(float(exponent or 0) - decimal_count - omitted_count, 300)
            digit_count = len(digits.rstrip("0") if is_integer[index] else digits)
            max_digit_count = max(max_digit_count, digit_count)
    for index in np.flatnonzero(is_integer & (values != 0)).tolist():
        zero_count = len(f"{abs(values[index]):.0f}") - max(max_digit_count, _MIN_INTEGER_DIGITS)
        units[index] = 10.0 ** max(zero_count, 0)
    if (is_zero := (values == 0) & ~is_padded).any():
        units[is_zero] = units[units > 0].min(initial=1.0)
    if max_digit_count >= _FULL_PRECISION_DIGITS:
        # It may have a fixed number of decimals, or of significant digits.
        relative_units = np.abs(np.nan_to_num(values)) * 10.0 ** (1 - _FULL_PRECISION_DIGITS)
        units = np.minimum(units, np.maximum(relative_units, units[units > 0].min()))
    return values, units / 2


def parse_printed_interval(
    cell: str, decimal_separator: str, unit_scale: float, is_fraction: bool
) -> tuple[float, float] | None:
    """Return the range of values that print as `cell`, or None if it holds no number.

    `unit_scale` multiplies the half-unit. A value that `is_fraction` may be a bound, such as <.001.
    """
    number = cell.strip().lstrip("<>")
    try:
        (value,), (half_unit,) = parse_printed_column([number], decimal_separator)
    except InputError:
        return None
    if np.isnan(value):
        return None
    if is_fraction and "<" in cell:
        return 0.0, float(np.finfo(float).eps) if value in _R_P_VALUE_BOUNDS else value
    if is_fraction and ">" in cell:
        return value, 1.0
    if is_fraction and half_unit == 0.5:
        half_unit = _INTEGER_FRACTION_HALF_UNIT
    return value - unit_scale * half_unit, value + unit_scale * half_unit
