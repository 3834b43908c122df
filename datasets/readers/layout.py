"""The layout of a text file or a worksheet: blank rows, titles, and a second table."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regbench.datasets.inference.columns import infer_columns
from regbench.datasets.inference.numerals import is_number
from regbench.datasets.table import ColumnKind, Table, convert_to_numpy
from regbench.errors import InputError, format_option
from regbench.inputs.selection import Selection, match_rows
from regbench.protocol import Array

_MAX_SCALE_RATIO = 2  # annual returns are about √12 times as large as monthly ones


def _find_rows(arrays: Sequence[Any], test: Callable[[int, Any], Any], max_failures: int) -> Array:
    """Return, per row, the number of columns that fail `test`, counted up to `max_failures` + 1."""
    failures = np.zeros(len(arrays[0]), dtype=np.int32)
    for index, array in enumerate(arrays):
        if not len(rows := np.flatnonzero(failures <= max_failures)):
            break
        cells = array if len(rows) == len(array) else array.take(rows)
        cells = pc.utf8_trim_whitespace(cells) if array.type != "float64" else cells
        failures[rows] += ~convert_to_numpy(test(index, cells), "bool")
    return failures


def drop_layout_rows(
    source: str,
    table: Table,
    header_names: Sequence[str],
    numeric_columns: set[int],
    selection: Selection,
) -> Table:
    """Drop blank rows, repeated headers, section titles and footnotes."""

    def is_blank(index: int, cells: Any) -> Any:
        return cells.is_null() if cells.type == "float64" else pc.equal(cells, "")

    def is_name(index: int, cells: Any) -> Any:
        name = header_names[index]
        return (
            pc.equal(cells, name) if cells.type != "float64" else pc.and_(cells.is_null(), not name)
        )

    filled_counts = _find_rows(table.arrays, is_blank, max_failures=1)
    is_repeat = (_find_rows(table.arrays, is_name, max_failures=0) == 0) & (filled_counts > 0)
    last_data_row = np.flatnonzero(filled_counts > 1).max(initial=-1)
    rows = np.flatnonzero(filled_counts == 1) if last_data_row >= 0 else np.zeros(0, int)
    is_text_line = np.zeros(len(filled_counts), dtype=bool)
    for index, array in enumerate(table.arrays if len(rows) else []):
        if array.type != "float64":
            tested = rows if index in numeric_columns else rows[rows > last_data_row]
            cells = pc.utf8_trim_whitespace(array.take(tested)).to_pylist()
            is_text_line[tested] |= np.array(
                [c != "" and not is_number(c, True) for c in cells], bool
            )
    numbers = table.visible_row_numbers
    is_droppable = ~match_rows(selection.keep_rows, numbers)
    table = table.drop_rows(numbers[is_repeat & is_droppable], "the header, repeated")
    table = table.drop_rows(numbers[is_text_line & is_droppable], "a title or footnote")
    table = table.drop_rows(numbers[filled_counts == 0])
    # In a text column, a title looks like a row with missing values, except by its neighbours.
    # A blank row above a repeated header counts as a title.
    is_set_apart = np.roll(filled_counts == 0, 1) & (filled_counts == 1)
    is_above_header = np.roll(is_repeat, -1) & (filled_counts <= 1)
    is_title = is_droppable & (is_text_line | is_set_apart | is_above_header)
    if (is_title | is_repeat)[: max(last_data_row, 0)].any():
        titles, headers = numbers[is_title], numbers[is_repeat]
        _check_sections(source, table.drop_rows(titles), titles, headers, selection)
    return table


def _has_scale_change(columns: list[Array], above: Array, below: Array) -> bool:
    """Test the geometric mean, over `columns`, of the ratios of both magnitude and spread.

    The logarithm of a scale has a standard error near 1 / √n, so few rows need a larger ratio.
    """

    def compute_log_scales(values: Array) -> Any:
        values = values[np.isfinite(values)]
        lower, upper = np.percentile(values, [25, 75]) if len(values) > 2 else (0, 0)
        return np.log([abs(lower) + abs(upper), upper - lower])

    with np.errstate(all="ignore"):
        ratios = [compute_log_scales(c[below]) - compute_log_scales(c[above]) for c in columns]
    ratios = [each for each in ratios if np.isfinite(each).all()]
    threshold = max(np.log(_MAX_SCALE_RATIO), 2 * np.sqrt(1 / len(above) + 1 / len(below)))
    return bool(ratios and abs(np.mean(ratios, axis=0)).min() > threshold)


def _check_sections(
    source: str, table: Table, titles: Array, headers: Array, selection: Selection
) -> None:
    """Stop at a section that differs from the one above. `titles` and `headers` are row numbers.

    The form of a row label is its digit count, and whether it has letters. A counter gains one
    digit at a time, so only a difference of two, as from 200312 to 2000, is a change.
    """
    numbers = table.visible_row_numbers
    table = table.drop_rows(numbers[match_rows(selection.drop_rows, numbers)])
    columns = [c for c in infer_columns(table, selection) if c.kind is not ColumnKind.EMPTY]
    numbers, forms = table.visible_row_numbers, np.zeros(len(table.row_numbers))
    if columns and not (columns[0].kind is ColumnKind.NUMBER and (columns[0].values % 1 > 0).any()):
        first = columns.pop(0)
        labels = pa.array(first.values).cast("string") if first.text is None else first.text
        forms += convert_to_numpy(pc.count_substring_regex(labels, "[0-9]"))
        forms += 100 * convert_to_numpy(pc.match_substring_regex(labels, r"\pL"))
    values = [column.values for column in columns if column.kind is ColumnKind.NUMBER]
    starts = np.searchsorted(numbers, titles), np.searchsorted(numbers, headers)
    sections = filter(len, np.split(np.arange(len(numbers)), np.union1d(*starts)))
    is_kept, titled_starts = match_rows(selection.keep_rows, numbers), set(np.intersect1d(*starts))
    changed = [
        numbers[below]
        for above, below in pairwise(sections)
        if not is_kept[below[0]]
        and (
            abs(np.median(forms[above]) - np.median(forms[below])) >= 2
            or (below[0] in titled_starts and _has_scale_change(values, above, below))
        )
    ]
    if changed:
        start, ranges = changed[0][0], tuple(f"{rows[0]}-{rows[-1]}" for rows in changed[:50])
        raise InputError(
            f"{source}: from row {start}, the row labels change form or the columns change scale. "
            "That has two readings: another table with "
            f"{format_option('drop_rows', f'{start}-{numbers[-1]}')} or the same table with "
            f"{format_option('keep_rows', ranges)}"
        )
