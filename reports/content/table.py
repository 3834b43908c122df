"""A format-independent table of unescaped text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from regbench.reports.content.style import Style
from regbench.reports.content.text import MISSING


@dataclass(frozen=True)
class Cell:
    text: str
    style: Style | None = None
    bold: bool = False


@dataclass(frozen=True)
class Column:
    heading: str
    is_numeric: bool = True  # numeric columns are right-aligned and never wrapped


@dataclass(frozen=True)
class Table:
    """The first cell of each row labels it. A table with no rows and no note is not displayed."""

    columns: tuple[Column, ...] = ()
    rows: tuple[tuple[Cell, ...], ...] = ()
    note: str = ""


def build_table(
    headings: Sequence[str],
    rows: Iterable[Sequence[str | Cell]],
    text_column_count: int = 1,
    note: str = "",
) -> Table:
    """Build a table whose first `text_column_count` columns are text, and the others numeric.

    Columns with no value are omitted, as are the times of an untimed run.
    """
    cells = [[cell if isinstance(cell, Cell) else Cell(cell) for cell in row] for row in rows]
    indexes = [
        index
        for index in range(len(headings))
        if index == 0 or any(row[index].text not in ("", MISSING) for row in cells)
    ]
    return Table(
        tuple(Column(headings[index], index >= text_column_count) for index in indexes),
        tuple(tuple(row[index] for index in indexes) for row in cells),
        note,
    )
