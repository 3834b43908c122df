"""Find the header of a text file or a worksheet, and the first row of data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import mode

from regbench.datasets.inference.columns import is_missing
from regbench.datasets.inference.numerals import is_number
from regbench.datasets.table import normalize_column_name
from regbench.errors import InputError, format_option
from regbench.inputs.selection import Selection, match_rows

SAMPLE_ROW_COUNT = 200
_DECIMAL = "-?[0-9]+([.,][0-9]+)?"
_PAGE_LABEL = r"\b(page|seite|p[aá]gina)[ :]*([0-9]|$)|\bcontinued\b"
_SPLIT_NAME = r"\W*(train(ing)?|test(ing)?|valid(ation)?|hold-?out)\W*"


@dataclass(frozen=True)
class Header:
    names: list[str]
    index: int | None  # None if the names are generated
    data_start: int  # the index of the first row of data
    numeric_columns: set[int]
    notes: tuple[str, ...]
    title: Sequence[str]  # the cells of the nearest filled row above


class _Row:
    def __init__(self, cells: Sequence[str], selection: Selection) -> None:
        self.cells = list(cells)
        self.filled_count = sum(map(bool, cells))
        self.numbers = {j for j, cell in enumerate(cells) if is_number(cell, any_unit=True)}
        present = {
            j for j, cell in enumerate(cells) if not is_missing(cell) and cell not in selection.na
        }
        self.words = present - self.numbers
        target = normalize_column_name(selection.target or "")
        self.has_target = bool(target) and target in map(normalize_column_name, cells)

    def get_increasing_values(self, pattern: str = "[0-9]{1,5}") -> list[float]:
        """Return the numbers if there are two or more, they match `pattern` and they increase."""
        cells = [self.cells[j] for j in sorted(self.numbers)]
        if len(cells) < 2 or not all(re.fullmatch(pattern, cell) for cell in cells):
            return []
        values = [float(cell.replace(",", ".")) for cell in cells]
        return values if all(a < b for a, b in pairwise(values)) else []

    def is_label_sequence(self) -> bool:
        """Test for pandas' default names 0, 1, 2, for years, or for evenly spaced wavelengths."""
        if not (values := self.get_increasing_values()):
            return False
        steps = {b - a for a, b in pairwise(values)}
        if values[0] > 1900 and values[-1] < 2100:
            return len(values) > 2 or steps == {1}
        is_grid = values[0] >= 200 and len(values) > 2 and len(steps) == 1
        return is_grid or (values[0] == 0 and steps == {1})


def _is_header(top: _Row, below: list[_Row], numeric_columns: set[int]) -> bool | None:
    """Decide whether the top row of a table is its header. Return None if both are plausible."""
    if not top.numbers or top.has_target:
        return True
    integers = top.get_increasing_values()
    if names := top.words & numeric_columns:  # 1.2,ND,3 can be data with a missing-value marker
        numbers = [cell for cell in top.cells if re.fullmatch(_DECIMAL, cell)]
        is_data = len(numbers) > len(names) or not all(map(str.isdigit, numbers))
        return None if is_data and not integers else True
    if not any(map(is_number, top.cells)):  # names such as 5yr, above numbers with no unit
        return any(is_number(cell) for row in below[:1] for cell in row.cells)
    if not integers:  # five increasing values, above rows that do not increase, can be wavelengths
        increasing_count = sum(bool(row.get_increasing_values(_DECIMAL)) for row in below)
        is_axis = len(top.get_increasing_values(_DECIMAL)) > 4 and 2 * increasing_count < len(below)
        return None if is_axis else False
    columns = [[row.cells[j] for row in below if j in row.numbers] for j in sorted(top.numbers)]
    is_above_fractions = not any(cell.isdigit() for column in columns for cell in column)
    if not top.is_label_sequence() or any(row.is_label_sequence() for row in below[:2]):
        return None if is_above_fractions and len(integers) > 2 and integers[0] else False
    if integers[0] or numeric_columns - top.numbers:
        return True
    # 0, 1, 2 can also be the first observation of a series that starts at zero.
    series = [float(cell) for cell in columns[0] if re.fullmatch(r"[0-9]+\.?[0-9]*", cell)]
    is_series = len(series) == len(below) and series == sorted(series)
    return True if (len(integers) > 2 or is_above_fractions) and not is_series else None


def is_later_header(
    cells: Sequence[str], next_cells: Sequence[str], numeric_columns: set[int], selection: Selection
) -> bool:
    """Test a row below a gap for distinct names or for years, above a row of ordinary numbers."""
    row, below = _Row(cells, selection), _Row(next_cells, selection)
    names = [cells[j] for j in row.words & numeric_columns]
    has_names = 0 < len(names) == len(set(names)) and not row.numbers & numeric_columns
    has_names = has_names and all(cells[j] for j in below.numbers - {0})
    years = row.get_increasing_values()
    has_years = row.is_label_sequence() and years[0] > 0 and not below.is_label_sequence()
    has_years = has_years and not all(  # in columns of years, the next row has similar values
        cell.isdecimal() and 0.9 * years[0] < float(cell) < 1.1 * years[-1]
        for cell in (next_cells[j] for j in below.numbers)
    )
    return bool(below.numbers) and (has_names or has_years)


def is_section_title(cells: Sequence[str], first_cells: Sequence[str]) -> bool:
    """Test for a page label, or a title that differs from `first_cells` in at most one word.

    If that word names a split, as in `Test data`, the rows may be held out from the fit.
    """
    title, first_title = (" ".join(each).casefold() for each in (cells, first_cells))
    if re.search(_PAGE_LABEL, title):
        return True
    words, first_words = title.split(), first_title.split()
    if len(words) != len(first_words) or title.startswith("table"):
        return False
    changed = [word for word, first in zip(words, first_words, strict=True) if word != first]
    return len(changed) <= 1 and not re.fullmatch(_SPLIT_NAME, "".join(changed))


def find_header(
    source: str, sample: Sequence[Sequence[str]], selection: Selection, first_row: int = 1
) -> Header:
    """Locate the header in `sample`, the trimmed cells of the rows from visible row `first_row`."""
    index = selection.header_row - first_row if isinstance(selection.header_row, int) else None
    numbers = range(first_row, first_row + len(sample))
    is_dropped = match_rows(selection.drop_rows, numbers)
    rows = [
        _Row([] if i < (index or 0) or is_dropped[i] else cells, selection)
        for i, cells in enumerate(sample)
    ]
    if index is not None and not (0 <= index < len(rows) and rows[index].filled_count):
        option = format_option("header_row", selection.header_row)
        raise InputError(f"{source}: {option} is empty or dropped.")
    data = [row for row in rows if row.numbers] or [row for row in rows if row.filled_count]
    if not data:
        raise InputError(f"{source}: no rows to fit: the table is empty.")
    usual_count = mode(row.filled_count for row in reversed(data))
    votes = Counter(j for row in data for j in row.numbers)
    numeric = {j for j, count in votes.items() if 2 * count >= len(data)}
    full = [row for row in data if row.filled_count >= usual_count and row.numbers & numeric]
    first_data = rows.index(
        next((row for row in full if not row.words & numeric), (full or data)[0])
    )
    top = next(i for i, row in enumerate(rows) if 2 * row.filled_count > usual_count)

    def is_text_row(i: int) -> bool:
        return bool(rows[i].words & numeric) and not rows[i].numbers & numeric

    def score_candidate(i: int) -> tuple[int, ...]:
        """Prefer a full set of distinct names, then no numbers, the target, and a gap above."""
        row = rows[i]
        name_count = len({*row.cells} - {""})
        gap_count = sum(not above.filled_count for above in rows[:i])
        gap_count -= sum(cell.endswith(":") for cell in row.cells)
        is_complete = name_count + (not row.cells[0] and i == top) >= usual_count
        is_comment = bool(re.match("#|%( |$)", row.cells[0]))
        return (
            is_complete,
            not is_comment,
            is_text_row(i),
            name_count,
            row.has_target,
            gap_count,
            -i,
        )

    if selection.header_row is None:
        candidates = [i for i in range(first_data) if 2 * rows[i].filled_count > usual_count]
        candidates = [i for i in candidates if rows[i].words & numeric]
        above = first_data - 1
        if not candidates and first_data and rows[above].filled_count > 1 and is_text_row(above):
            candidates = [above] * (len(rows[above].cells) == len(rows[first_data].cells))
        index = max(candidates, key=score_candidate, default=top)
        below = [row for row in rows[index + 1 :] if row.numbers]
        if (is_header := _is_header(rows[index], below, numeric)) is None:
            raise InputError(
                f"{source}: row {index + first_row} has two readings: column names with "
                f"{format_option('header_row', index + first_row)} or data with "
                f"{format_option('header_row', 'none')}"
            )
        index = index if is_header else None
    if index is None:
        start = min(top, next((i for i, row in enumerate(rows) if row.numbers & numeric), top))
        names = [f"V{j + 1}" for j in range(mode(len(row.cells) for row in data))]
        notes = [f"There is no header, so the columns are named V1 to {names[-1]}."]
    else:
        start, names = index + 1, rows[index].cells
        notes = [f"The header is row {index + first_row}."] if any(map(any, sample[:index])) else []
        is_kept = match_rows(selection.keep_rows, numbers)
        is_units = start < first_data and is_text_row(start) and not is_kept[start]
        if is_units and (len(numeric) > 1 or len(rows[start].words) < usual_count):
            notes.append(f"Left out row {start + first_row}: units or labels, not numbers.")
            start += 1
    title = next(filter(any, reversed(sample[: index or 0])), ())
    return Header(names, index, start, numeric, tuple(notes), title)
