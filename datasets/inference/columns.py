"""Infer whether each column holds numbers, dates or categories, and parse it."""

import re
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regbench.datasets.inference.numerals import CellShapes, Numeral, is_number, parse_numeral
from regbench.datasets.limits import MAX_LEVELS
from regbench.datasets.table import (
    Column,
    ColumnKind,
    Table,
    convert_to_numpy,
    normalize_column_name,
    normalize_whitespace,
)
from regbench.errors import format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.selection import Selection
from regbench.protocol import Array

MISSING_MARKERS = (
    *("", "?", "NA", "N/A", "n/a", "NaN", "nan", "<NA>", "NaT", "NULL", "null", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
# These are missing values among numbers, and levels among words.
_NUMERIC_MARKERS = {"na", "n.a.", "n/a", "nan", "-nan", "null", "none", *"-–—.", "--", ".."}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_MONTH_SUFFIX = r"(?:r?uary?|ch|il|e|y|ust|t|(?:t?em|o)?ber)?\.?"
_DATE_SHAPE = re.compile(
    r"(?i)(?:[a-z]{3,9},? )?(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})"
    rf"|[12]\d{{3}}[-/]\d\d|\d\d?[-. ]+{_MONTH}[a-z]{{0,6}}\.?[-, ]+\d{{2,4}}|\d\d?:\d\d[:.\d]*"
    rf"|\d\d?[-. ]+{_MONTH}{_MONTH_SUFFIX}|{_MONTH}{_MONTH_SUFFIX}[- ]\d{{1,4}})(?:,?[T ].*)?"
)
_QUANTITY = re.compile(r"(?:[^\w#]|_)*[0-9][0-9.,]*[^0-9]*")  # such as <0.5, '12 and 3.4M
_LABEL = re.compile(r"([0-9]{1,2} ?)?[^\W\d][^0-9]+")
# Beside these levels or two-letter codes, NA can be North America or Namibia.
_REGION = re.compile(r"(?i)^(eu|emea|ap(ac|j)|latam|mena|europe|africa|oceania|asia(.pacific)?)$")


def is_missing(cell: str) -> bool:
    return cell in MISSING_MARKERS or cell.lower() in _NUMERIC_MARKERS


def encode_levels(name: str, text: Any, markers: Sequence[str]) -> Column:
    """Encode text or a dictionary array as a category. Cells in `markers` are missing."""
    encoded = text.dictionary_encode()
    spellings = pc.utf8_trim_whitespace(encoded.dictionary.cast(pa.large_string()))
    is_marker = pc.is_in(spellings, pa.array(["", *markers], spellings.type))
    levels = pc.if_else(is_marker, None, spellings).dictionary_encode()
    values = convert_to_numpy(levels.indices.take(encoded.indices))
    return Column(name, ColumnKind.CATEGORY, values, levels.dictionary, text)


def declare_categorical(column: Column, selection: Selection) -> Column:
    """Treat `column` as a category. Only empty cells and --na values are missing."""
    if column.is_declared:
        return column
    text = column.text
    if text is None:
        numbers = pa.array(column.values + 0.0, from_pandas=True).dictionary_encode()
        labels = [repr(value).removesuffix(".0") for value in numbers.dictionary.to_pylist()]
        text = pa.array(labels, pa.large_string()).take(numbers.indices)
    category = encode_levels(column.name, text, selection.na)
    codes = column.values if column.kind is ColumnKind.NUMBER and not column.error else None
    if codes is not None:  # --na -200 also matches -200.0
        is_number_cell = pc.match_substring_regex(text, r"^\s*[-+]?[0-9.,]*[0-9]").fill_null(False)
        is_masked = np.isnan(codes) & convert_to_numpy(is_number_cell, "bool")
        category = replace(category, values=np.where(is_masked, np.nan, category.values))
    return replace(category, is_declared=True, label_codes=codes)


def _parse_dates(name: str, array: Any, text: Any = None) -> Column:
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            days = convert_to_numpy(array.cast(timestamp_type, safe=False).cast("int64")) / 86_400e6
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
        note = f"The dates in {name!r} are counted in days from 1970-01-01."
        return Column(name, ColumnKind.DATE, days, text=text, note=note)
    error = (
        f"{name!r} holds dates or times. Write them as 2024-01-31 or as numbers, or use them as "
        f"levels with {format_option('categorical', name)}"
    )
    return Column(name, ColumnKind.DATE, np.zeros(len(array)), text=text, error=error)


@dataclass(frozen=True)
class _ColumnParser:
    table: Table
    selection: Selection
    separators: frozenset[str] = frozenset()  # decimal separators that other columns determine

    def parse_array(self, name: str, array: Any) -> Column:
        if isinstance(array, np.ndarray):
            return self._wrap_numbers(name, array)
        array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        dtype, types = array.type, pa.types
        if types.is_floating(dtype) or types.is_integer(dtype) or dtype in ("bool", "null"):
            return self._wrap_numbers(name, convert_to_numpy(array))
        if types.is_temporal(dtype):
            return _parse_dates(name, array)
        try:
            text = array.cast(pa.large_string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            error = f"{name!r} has type {dtype}; expected numbers or text."
            return Column(name, ColumnKind.OTHER, np.zeros(len(array)), error=error)
        if types.is_decimal(dtype):
            return self._wrap_numbers(name, convert_to_numpy(text))
        if not types.is_dictionary(dtype):
            return replace(self._parse_text(name, text), text=text)
        category = encode_levels(name, array, self.selection.na)
        codes = self.table.label_codes.get(name)
        return replace(
            category, text=text, is_declared=True, is_ordered=dtype.ordered, label_codes=codes
        )

    def _wrap_numbers(self, name: str, values: Array) -> Column:
        for marker in filter(is_number, self.selection.na):
            if numeral := parse_numeral(marker, ".") or parse_numeral(marker, ","):
                values = np.where(values == numeral.value, np.nan, values)
        is_empty = np.isnan(values[0]) and np.isnan(values).all()
        return Column(name, ColumnKind.EMPTY if is_empty else ColumnKind.NUMBER, values)

    def _parse_text(self, name: str, text: pa.Array) -> Column:
        if self.selection.na:
            markers = pa.array(self.selection.na, text.type)
            text = pc.if_else(pc.is_in(pc.utf8_trim_whitespace(text), markers), None, text)
        cells = CellShapes(text)
        shapes = ["" if is_missing(shape) else shape.lower() for shape in cells.shapes]
        filled_count = cells.count_cells(shapes)
        if set(shapes) <= (booleans := {"": np.nan, "false": 0.0, "true": 1.0}).keys():
            return self._wrap_numbers(name, cells.broadcast(map(booleans.get, shapes)))
        if not re.search("[0-9]", "".join(shapes)):
            return self._parse_category(name, text)
        if 2 * cells.count_cells(map(_DATE_SHAPE.fullmatch, shapes)) > filled_count:
            is_filled = cells.broadcast(map(bool, shapes))
            return _parse_dates(name, pc.if_else(is_filled, pc.utf8_trim_whitespace(text), None))

        readings = {each: cells.parse_shapes(each) for each in self.selection.decimal or ".,"}
        counts = {each: cells.count_cells(numerals) for each, numerals in readings.items()}
        best = [each for each in readings if counts[each] == max(counts.values())]
        separator = min(self.separators & set(best) or best, key=".,".index)
        numerals = readings[separator]
        values = cells.convert_cells(numerals, separator)
        has_unit = any(numeral.unit for numeral in numerals if numeral)
        if counts[separator] < filled_count:
            is_stray = np.isnan(values) & cells.broadcast(map(bool, shapes))
            return self._parse_mixed(name, cells, values, is_stray, has_unit)
        column = self._wrap_numbers(name, values)
        if has_unit:
            column = replace(column, note=f"Read {name!r} without its currency sign or unit.")
        if len(best) == 1:
            return replace(column, decimal_separators=frozenset(best))
        return self._check_separator(column, cells, readings)

    def _check_separator(
        self, column: Column, cells: CellShapes, readings: dict[str, list[Numeral | None]]
    ) -> Column:
        """Set an error if cells such as 1.245 are not settled by their context."""
        differs = cells.broadcast(a != b for a, b in zip(*readings.values(), strict=True))
        name, values, delimiter = column.name, column.values, self.table.delimiter
        if not differs.any() or (len(self.separators) == 1 and delimiter not in self.separators):
            return column
        row = int(differs.argmax())
        (cell,) = cells.get_cells(np.array([row]))
        if "," in cell:
            is_conventional = delimiter == "," or cell.lstrip("-(")[0] in "$£"
        else:  # 850 beside 1.245, or 5 beside 1.200, suggests thousands
            is_padded = any(re.search(r"\.\d\d0", shape) for shape in cells.shapes)
            bound = 0 if is_padded else min(100, 2 * abs(values[differs]).max())
            is_european = delimiter == ";" or "€" in cell
            is_conventional = not is_european and not (abs(values[~differs]) >= bound).any()
        point_option, comma_option = (format_option("decimal", each) for each in ".,")
        if is_conventional and not self.separators:
            return replace(column, note=f"Read {name!r} with {point_option} by convention.")
        point, comma = (
            numeral and numeral.value for numeral in map(parse_numeral, [cell] * 2, ".,")
        )
        error = (
            f"{self._describe_cell(name, cell, row)}, which has two readings: {point:.15g} with "
            f"{point_option} or {comma:.15g} with {comma_option}"
        )
        return replace(column, error=error)

    def _parse_category(self, name: str, text: pa.Array) -> Column:
        column = encode_levels(name, text, (*MISSING_MARKERS, *self.selection.na))
        levels = column.levels[:MAX_LEVELS].to_pylist()
        keys = {normalize_whitespace(x): normalize_column_name(x).rstrip(".") for x in levels}
        counts = Counter(keys.values())
        if similar := join_quoted_names(x for x, key in keys.items() if counts[key] > 1):
            note = f"Levels of {name!r} differ only in case, width or a final period: {similar}."
            option = format_option("categorical", name)
            error = f"{note} Give each level one spelling, or keep them apart with {option}"
            column = replace(column, note=note, error=error if self.table.is_file else None)
        has_codes = all(map(str.isupper, levels)) and 2 in map(len, set(levels) - {"NO"})
        is_regional = any(map(_REGION.search, levels)) or (
            has_codes and not self.table.na_marks_missing_numbers
        )
        if not is_regional or (row := pc.index(pc.utf8_trim_whitespace(text), "NA").as_py()) < 0:
            return column
        error = (
            f"{self._describe_cell(name, 'NA', row)}, which has two readings: a level with "
            f"{format_option('categorical', name)} or a missing value with "
            f"{format_option('na', 'NA')}"
        )
        return replace(column, error=error)

    def _parse_mixed(
        self, name: str, cells: CellShapes, values: Array, is_stray: Array, has_unit: bool
    ) -> Column:
        """Parse a column with numbers and other text: labels, or numbers with stray cells."""
        rows, is_numeric = np.flatnonzero(is_stray), ~np.isnan(values)
        strays = pc.unique(pc.utf8_trim_whitespace(cells.cells.take(rows)))
        number_count, distinct_count = is_numeric.sum(), len(np.unique(values[is_numeric]))
        shapes = [shape for shape in cells.shapes if not is_missing(shape)]
        is_quantity = (  # such as 1.2 kg with 300 g
            all(map(_QUANTITY.fullmatch, shapes))
            and len({re.sub("[-0-9., ]", "", shape) for shape in shapes}) <= 4
            and (re.search("[0-9][.,][0-9]", " ".join(shapes)) or len(strays) + distinct_count > 20)
        )
        is_mostly_text = number_count < len(rows) and distinct_count <= max(2, len(strays))
        is_frequent = 4 * len(rows) > number_count or distinct_count <= len(strays)
        is_labels = (len(strays) > 1 and is_frequent) or (  # such as 2Door, 4Door and Van
            distinct_count <= min(10, number_count / 2) and all(map(_LABEL.fullmatch, shapes))
        )
        if not is_quantity and (is_mostly_text or (has_unit and is_labels)):
            return self._parse_category(name, cells.cells)
        markers = format_option("na", [cell[:60] for cell in strays[:3].to_pylist()])
        if len(rows) <= 3:
            listed = tuple(self.table.visible_row_numbers[rows].tolist())
            markers += f" or leave it out with {format_option('drop_rows', listed)}"
        error = (
            f"{self._describe_cell(name, strays[0].as_py(), rows[0])}, which is not a number like "
            f"the others ({len(rows):,} such cell(s)). Correct it, mark it as missing with "
            f"{markers} or treat the column as levels with {format_option('categorical', name)}"
        )
        is_code = len(strays) > 20 and 10 * len(rows) > number_count and not is_quantity
        return Column(name, ColumnKind.OTHER if is_code else ColumnKind.NUMBER, values, error=error)

    def _describe_cell(self, name: str, cell: str, row: int) -> str:
        return f"{name!r} is {cell[:60]!r} in row {self.table.visible_row_numbers[row]}"


def infer_columns(table: Table, selection: Selection) -> list[Column]:
    """Parse every column. Cells such as 1,234 follow the decimal separator of the other columns."""
    if not len(table.row_numbers):
        return []
    parser = _ColumnParser(table, selection, table.decimal_separators)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        futures = [  # `format_option` reads the caller's context
            pool.submit(copy_context().run, parser.parse_array, name, array)
            for name, array in zip(table.names, table.stack_float_columns(pool), strict=True)
        ]
    columns = [future.result() for future in futures]
    separators = parser.separators.union(*(column.decimal_separators for column in columns))
    if separators == parser.separators:
        return columns
    parser = replace(parser, separators=separators)
    return [
        parser.parse_array(column.name, column.text)
        if column.kind is ColumnKind.NUMBER
        and (column.error or column.note)
        and not column.decimal_separators
        else column
        for column in columns
    ]
