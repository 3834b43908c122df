"""Formatted numbers: 1,234.5 or 1.234,5, with signs, parentheses, currencies and units."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regbench.datasets.table import convert_to_numpy
from regbench.protocol import Array

_SPACES = " \u00a0\u202f\u2009"
_CURRENCY = (
    "[A-Z]{0,2}[$€£¥₹₩₽₺₪₫₱₦฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SGD|HKD|SEK|NOK|DKK"
    "|PLN|BRL|MXN|ZAR|AED|Rs|Rp|kr)\\.?"
)
_LETTERS = "A-Za-zµ°łčΑ-ωА-я円元원"
_UNIT = f"[%‰]|{_CURRENCY}|(?:sq\\.? )?[{_LETTERS}][{_LETTERS}0-9/²³.]{{0,11}}"
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_IS_NEGATIVE = {"": False, "+": False, "-": True, "−": True, "–": True, "()": True}
_DIGIT_IN_UNIT = "[01].*[a-df-zA-CF-Z]1"  # 1974Q1 and 1974Q2 must not share a shape
_DIGITS_TO_SHAPE = bytes.maketrans(b"23456789", b"1" * 8)


def _compile_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    exponent = "(?:[eE][-+]?|D[-+])[0-9]+"
    # The separator in 6,259e+03 is decimal.
    grouped = f"[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACES}'’][0-9]{{3}})+(?!{exponent})"
    lakhs = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}|" * (grouping == ",")
    # In accounts, a dash stands for zero: "30,-" and "$-".
    mantissa = f"(?:{grouped}|{lakhs}[0-9]+)(?:[{decimal}](?:[-–]+|[0-9]*))?|[{decimal}][0-9]+"
    digits = f"(?:{mantissa})(?:{exponent})?|(?i:inf|infinity)|∞|-"
    gap, sign = f"[{_SPACES}]*+", "([-+−–(]?)"
    return re.compile(f"{sign}{gap}({_CURRENCY}|){gap}{sign}({digits}){gap}({_UNIT}|)([-)]?)")


_PATTERNS = {".": _compile_pattern(".", ","), ",": _compile_pattern(",", ".")}
_TO_PYTHON_SYNTAX = {
    decimal: str.maketrans(f"{decimal}D", ".e", f"{grouping}{_SPACES}'’")
    for decimal, grouping in (".,", ",.")
}


class Numeral(NamedTuple):
    digits: str  # unsigned, in Python's syntax
    sign: int
    unit: str

    @property
    def value(self) -> float:
        return self.sign * float(self.digits)


def parse_numeral(cell: str, decimal_separator: str) -> Numeral | None:
    if not (match := _PATTERNS[decimal_separator].fullmatch(cell)):
        return None
    outer_sign, currency, inner_sign, digits, unit, closing_sign = match.groups()
    is_negative = _IS_NEGATIVE.get(outer_sign + inner_sign + closing_sign)
    if is_negative is None or (digits == "-" and not re.fullmatch(_CURRENCY, currency + unit)):
        return None
    digits = digits.translate(_TO_PYTHON_SYNTAX[decimal_separator]).replace("∞", "inf")
    return Numeral(digits.rstrip("-–") or "0", -1 if is_negative else 1, currency + unit)


def is_number(cell: str, any_unit: bool = False) -> bool:
    """Test `cell`. Without `any_unit`, the only units accepted are % and currencies."""
    if _PLAIN_NUMBER.fullmatch(cell):  # the usual case, several times faster than parsing
        return True
    if not (numeral := parse_numeral(cell, ".") or parse_numeral(cell, ",")):
        return False
    return any_unit or not numeral.unit or bool(re.fullmatch(f"%|{_CURRENCY}", numeral.unit))


def infer_decimal_separator(cell: str) -> str | None:
    """Return the decimal separator if `cell` is a number with exactly one of the two."""
    separators = [separator for separator in ".," if parse_numeral(cell, separator)]
    return separators[0] if len(separators) == 1 else None


class CellShapes:
    """A text column, dictionary-encoded by shape: the cell with its digits 2 to 9 replaced by 1.

    A numeric column has few shapes, so regular expressions run once per shape, not per cell.
    """

    def __init__(self, cells: pa.LargeStringArray) -> None:
        self.cells = cells = cells.fill_null("")
        offsets = np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)
        self.data = cells.buffers()[2][offsets[0] : offsets[-1]].to_pybytes()
        shaped = _build_strings(offsets - offsets[0], self.data.translate(_DIGITS_TO_SHAPE))
        encoded = shaped.dictionary_encode()
        if pc.any(pc.match_substring_regex(encoded.dictionary, _DIGIT_IN_UNIT)).as_py():
            encoded = cells.dictionary_encode()
        self.shapes = [shape.strip() for shape in encoded.dictionary.to_pylist()]
        self.codes = encoded.indices.to_numpy().astype(np.intp)
        self.counts = np.bincount(self.codes)

    def broadcast(self, values: Iterable[Any]) -> Array:
        """Map one value per shape to one value per cell."""
        return np.asarray(np.take(list(values), self.codes))

    def count_cells(self, is_selected: Iterable[object]) -> int:
        return int(self.counts[[*map(bool, is_selected)]].sum())

    def parse_shapes(self, decimal_separator: str) -> list[Numeral | None]:
        """Parse each shape. A column has one unit; only a currency may be omitted in some cells."""
        numerals = [parse_numeral(shape, decimal_separator) for shape in self.shapes]
        unit_counts: Counter[str] = Counter()
        for numeral, count in zip(numerals, self.counts, strict=True):
            unit_counts.update({numeral.unit: count} if numeral else {})
        units = [unit for unit, _ in unit_counts.most_common(2)]
        if not ("" in units and re.fullmatch(_CURRENCY, "".join(units))):
            units = units[:1]
        return [numeral if numeral and numeral.unit in units else None for numeral in numerals]

    def convert_cells(self, numerals: list[Numeral | None], decimal_separator: str) -> Array:
        """Return the cells' values, with NaN where the shape's numeral is None.

        Deleting every byte but digits and the decimal separator leaves text that Arrow can cast.
        Shapes for which that is wrong, such as those with an exponent, are parsed cell by cell.
        """
        deleted = bytes(set(range(256)) - set(f"0123456789{decimal_separator}".encode()))
        to_point = bytes.maketrans(b",", b".")
        digits = [shape.encode().translate(to_point, deleted).decode() for shape in self.shapes]
        pairs = list(zip(numerals, digits, strict=True))
        signs = self.broadcast(n.sign * (n.digits == d) if n else np.nan for n, d in pairs)
        offsets = np.r_[0, self.broadcast(map(len, digits)).cumsum()]
        strings = _build_strings(offsets, self.data.translate(to_point, deleted), abs(signs) == 1)
        values: Array = convert_to_numpy(strings) * signs
        if len(rows := np.flatnonzero(signs == 0)):
            parsed = (parse_numeral(cell, decimal_separator) for cell in self.get_cells(rows))
            values[rows] = [numeral.value if numeral else np.nan for numeral in parsed]
        return values

    def get_cells(self, rows: Array) -> list[str]:
        return [cell.strip() for cell in self.cells.take(rows).to_pylist()]


def _build_strings(offsets: Array, data: bytes, is_valid: Array | None = None) -> pa.Array:
    bitmap = None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
    buffers = [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)
