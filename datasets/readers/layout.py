"""The layout of a text file or a worksheet: blank rows, titles, and a second table."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regbench.datasets.inference.columns import infer_columns
from regbench.datasets.inference.header import Header, is_later_header, is_section_title
from regbench.datasets.inference.numerals import is_number
from regbench.datasets.table import Column, ColumnKind, Table, convert_to_numpy, format_cell
from regbench.errors import InputError, format_option
from regbench.inputs.selection import Selection, match_rows
from regbench.protocol import Array

_MAX_SCALE_RATIO = 2  # annual returns are about √12 times as large as monthly ones
_MAX_TESTED_GAPS = 50  # a double-spaced file has one at every row
_MAX_TITLE_ROWS = 4  # between a blank row and a header


class _Breaks(NamedTuple):
    """The visible numbers of the rows that separate sections."""

    titles: Array
    repeated_headers: Array
    spaced_headers: Array  # repeated headers below a gap with no section title or page label
    other_headers: Array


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


def drop_layout_rows(source: str, table: Table, header: Header, selection: Selection) -> Table:
    """Drop blank rows, repeated headers, section titles and footnotes."""

    def is_blank(index: int, cells: Any) -> Any:
        return cells.is_null() if cells.type == "float64" else pc.equal(cells, "")

    def is_name(index: int, cells: Any) -> Any:
        name = header.names[index]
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
            tested = rows if index in header.numeric_columns else rows[rows > last_data_row]
            cells = pc.utf8_trim_whitespace(array.take(tested)).to_pylist()
            is_text_line[tested] |= np.array(
                [c != "" and not is_number(c, True) for c in cells], bool
            )
    numbers = table.visible_row_numbers
    is_droppable = ~match_rows(selection.keep_rows, numbers)
    is_below_blank = np.r_[False, filled_counts == 0][:-1]
    is_set_apart = is_below_blank & (filled_counts == 1)
    # In a table of two columns, one filled cell is more often a row with a missing value.
    is_gap = is_set_apart | is_text_line | (filled_counts <= (len(table.arrays) > 2))
    is_below_gap = np.r_[False, is_gap][:-1] & (filled_counts > 1)
    is_tested = is_below_gap & is_droppable & ~is_repeat & ~match_rows(selection.drop_rows, numbers)
    other_headers = _find_headers(table, is_tested, header, selection)
    repeats, filled_rows = np.flatnonzero(is_repeat), np.flatnonzero(filled_counts)
    rows_above = (repeats[:, None] - np.arange(_MAX_TITLE_ROWS + 1)).clip(0)
    repeats = repeats[is_below_gap[repeats] | is_below_blank[rows_above].any(axis=1)]
    title_rows = filled_rows.take(np.searchsorted(filled_rows, repeats) - 1, mode="clip")
    is_new = [not is_section_title(each, header.title) for each in _format_rows(table, title_rows)]
    table = table.drop_rows(other_headers, "another header")
    table = table.drop_rows(numbers[is_repeat & is_droppable], "the header, repeated")
    table = table.drop_rows(numbers[is_text_line & is_droppable], "a title or footnote")
    table = table.drop_rows(numbers[filled_counts == 0])
    # In a text column, a title looks like a row with missing values, except by its neighbours.
    # A blank row above a repeated header counts as a title.
    is_above_header = np.roll(is_repeat, -1) & (filled_counts <= 1)
    is_title = is_droppable & (is_text_line | is_set_apart | is_above_header)
    if len(other_headers) or (is_title | is_repeat)[: max(last_data_row, 0)].any():
        titles, headers = numbers[is_title], numbers[is_repeat]
        breaks = _Breaks(titles, headers, numbers[repeats[is_new]], other_headers)
        _check_sections(source, table.drop_rows(titles), breaks, selection)
    return table


def _format_rows(table: Table, rows: Array) -> list[tuple[str, ...]]:
    columns = (array.take(rows).to_pylist() for array in table.arrays if len(rows))
    return [*zip(*([format_cell(cell).strip() for cell in c] for c in columns), strict=True)]


def _find_headers(table: Table, is_tested: Array, header: Header, selection: Selection) -> Array:
    """Return the numbers of header-like rows whose labels, digits aside, are in no other row."""
    rows = np.flatnonzero(is_tested[:-1])[:_MAX_TESTED_GAPS]
    pairs = zip(_format_rows(table, rows), _format_rows(table, rows + 1), strict=True)
    rows = rows[[is_later_header(*pair, header.numeric_columns, selection) for pair in pairs]]
    for index, array in enumerate(table.arrays):
        if len(rows) and index not in header.numeric_columns and array.type != "float64":
            labels = pc.replace_substring_regex(pc.utf8_trim_whitespace(array), "[0-9]+", "0")
            others = labels.take(np.delete(np.arange(len(array)), rows))
            known = {*pc.unique(others).to_pylist()} - {"", header.names[index]}
            rows = rows[[label not in known for label in labels.take(rows).to_pylist()]]
    return table.visible_row_numbers[rows]


def _is_sorted(column: Column, rows: Array) -> bool:
    """Test whether `rows` ascend or descend, as a counter, dates or names in order do."""
    keys = column.values[rows]
    if column.text is not None and (column.kind is ColumnKind.CATEGORY or column.error):
        keys = convert_to_numpy(pc.rank(column.text.take(rows), tiebreaker="dense"))
    steps = np.diff(keys[~np.isnan(keys)])
    return bool((steps > 0).any() != (steps < 0).any())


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


def _check_sections(source: str, table: Table, breaks: _Breaks, selection: Selection) -> None:
    """Stop at a section that differs from the one above.

    The form of a row label is its digit count, and whether it has letters. A counter gains one
    digit at a time, so only a difference of two, as from 200312 to 2000, is a change.
    """
    numbers = table.visible_row_numbers
    table = table.drop_rows(numbers[match_rows(selection.drop_rows, numbers)])
    columns = [c for c in infer_columns(table, selection) if c.kind is not ColumnKind.EMPTY]
    numbers, forms = table.visible_row_numbers, np.zeros(len(table.row_numbers))
    if not columns:
        return
    first = columns[0]
    if not (first.kind is ColumnKind.NUMBER and (first.values % 1 > 0).any()):
        del columns[0]
        labels = pa.array(first.values).cast("string") if first.text is None else first.text
        forms += convert_to_numpy(pc.count_substring_regex(labels, "[0-9]"))
        forms += 100 * convert_to_numpy(pc.match_substring_regex(labels, r"\pL"))
    values = [column.values for column in columns if column.kind is ColumnKind.NUMBER]
    starts = [set(np.searchsorted(numbers, rows).tolist()) for rows in breaks]
    titled, repeated, spaced, renamed = starts
    sections = filter(len, np.split(np.arange(len(numbers)), sorted(set().union(*starts))))
    is_kept, titled_repeats = match_rows(selection.keep_rows, numbers), titled & repeated

    def describe_change(above: Array, below: Array) -> str:
        if abs(np.median(forms[above]) - np.median(forms[below])) >= 2 or (
            below[0] in titled_repeats and _has_scale_change(values, above, below)
        ):
            return "the row labels change form or the columns change scale"
        if below[0] in renamed:
            return f"the rows follow a second header, or text to mark with {format_option('na')}"
        is_restart = below[0] in spaced and not _is_sorted(first, np.r_[above, below])
        return "the rows follow a gap or a title, and a second header" * is_restart

    changes = [
        (numbers[below], change)
        for above, below in pairwise(sections)
        if not is_kept[below[0]] and (change := describe_change(above, below))
    ]
    if changes:
        start, ranges = changes[0][0][0], tuple(f"{r[0]}-{r[-1]}" for r, _ in changes[:50])
        raise InputError(
            f"{source}: from row {start}, {changes[0][1]}. That has two readings: another table "
            f"with {format_option('drop_rows', f'{start}-{numbers[-1]}')} or the same table with "
            f"{format_option('keep_rows', ranges)}"
        )
