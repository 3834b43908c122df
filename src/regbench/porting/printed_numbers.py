"""Parse a column of printed numbers, with the precision that each was printed to."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from regbench.errors import InputError
from regbench.protocol import Array

_MISSING_MARKERS = frozenset({"", ".", "na", "nan", "n/a", "omitted", "base", "empty", "dropped"})
_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|[.,]\d+)(?:e[-+]?\d{1,3})?|[-+]?inf", re.IGNORECASE)
_FULL_PRECISION_DIGITS = 10  # a column with such a value was not rounded for display


def _clean_cell(cell: str) -> str:
    """Remove significance stars and the parentheses around a standard error."""
    return cell.replace("−", "-").strip().rstrip("*").strip("() ").lower()


def is_numeric_cell(cell: str) -> bool:
    """Whether `cell` is a number or a marker for a missing estimate."""
    text = _clean_cell(cell)
    return text in _MISSING_MARKERS or bool(_NUMBER.fullmatch(text))


def detect_decimal_separator(cells: Sequence[str]) -> str:
    """Return "." or ",". Raise `InputError` if every comma could also separate thousands."""
    with_comma = [text for text in map(_clean_cell, cells) if "," in text]
    if not with_comma:
        return "."
    if any(text.rfind(".") > text.rfind(",") for text in map(_clean_cell, cells) if text != "."):
        return "."
    if all(re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text) for text in with_comma):
        raise InputError(
            f"{with_comma[0]!r} has two readings. Give --decimal , or --decimal . to choose one"
        )
    return ","


def parse_printed_column(
    cells: Sequence[str], decimal_separator: str, min_exponent_digits: int = 1
) -> tuple[Array, Array]:
    """Return the values (NaN if missing) and half a unit of each one's last digit.

    Formats such as %g drop trailing zeros, so a short number need not be coarse. An exact 0 has
    the column's finest unit, a full-precision column has ten digits throughout, and a number
    with an exponent has at least `min_exponent_digits` significant digits.
    """
    values, units = np.full(len(cells), np.nan), np.zeros(len(cells))
    max_digit_count = 0
    for index, cell in enumerate(cells):
        if (text := _clean_cell(cell)) in _MISSING_MARKERS:
            continue
        text = text.replace("," if decimal_separator == "." else ".", "").replace(",", ".")
        if not _NUMBER.fullmatch(text) or text.count(".") > 1:
            raise InputError(f"{cell!r} is not a number")
        values[index], (_, digits, exponent) = float(text), Decimal(text).as_tuple()
        if isinstance(exponent, int) and np.isfinite(values[index]):
            omitted_count = max(min_exponent_digits - len(digits), 0) if "e" in text else 0
            units[index] = 10.0 ** min(exponent - omitted_count, 300)
            max_digit_count = max(max_digit_count, len(digits))
    if (is_zero := values == 0).any():
        units[is_zero] = units[units > 0].min(initial=1.0)
    if max_digit_count >= _FULL_PRECISION_DIGITS:
        # It may have a fixed number of decimals, or of significant digits.
        relative_units = np.abs(np.nan_to_num(values)) * 10.0 ** (1 - _FULL_PRECISION_DIGITS)
        units = np.minimum(units, np.maximum(relative_units, units[units > 0].min()))
    return values, units / 2
