"""Terminal output primitives. Users' text is wrapped in `Text`, so Rich never parses its markup."""

import io
from collections.abc import Callable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from regbench.reports.content.findings import Finding
from regbench.reports.content.style import Style
from regbench.reports.content.table import Cell, Column, Table
from regbench.reports.content.text import escape_line

COLORS = {
    Style.AGREE: "green",
    Style.CLOSE: "green",
    Style.LIMITED: "yellow",
    Style.NEGLIGIBLE: "yellow",
    Style.DISAGREE: "red",
    Style.ERROR: "red",
    Style.SKIPPED: "dim",
}
INDENT = 2
_COLUMN_GAP = 2


def render_text[Report](print_report: Callable[[Report, Console], None], report: Report) -> str:
    """Return what `print_report` prints, in 80 columns and without colour."""
    file = io.StringIO()
    print_report(report, Console(file=file, width=80, color_system=None, force_jupyter=False))
    return file.getvalue()


def print_paragraph(console: Console, text: str, style: str = "", indent: int = 0) -> None:
    """Print `text` wrapped to the console's width. Print nothing if it is empty."""
    if text:
        _print_wrapped(console, Text(escape_line(text), style), indent)


def _print_wrapped(console: Console, text: Text, indent: int, hanging_indent: int = 0) -> None:
    """Print line by line, because Rich pads indented text with trailing spaces."""
    for index, line in enumerate(
        text.wrap(console, max(console.width - indent - hanging_indent, 1))
    ):
        line.rstrip()
        margin = " " * (indent + (hanging_indent if index else 0))
        console.print(Text.assemble(margin, line), soft_wrap=True)


def print_finding(console: Console, finding: Finding, indent: int = 0) -> None:
    title = f"{finding.style.symbol} {finding.title}"
    print_paragraph(console, title, f"bold {COLORS[finding.style]}", indent)
    for paragraph in finding.paragraphs:
        print_paragraph(console, paragraph, indent=indent + INDENT)


def print_definitions(console: Console, pairs: Sequence[tuple[str, str]], indent: int = 0) -> None:
    for name, value in pairs:
        line = Text(escape_line(f"{name}: {value}"), "dim")
        _print_wrapped(console, line, indent, hanging_indent=INDENT)


def print_table(console: Console, table: Table, indent: int = 0) -> None:
    """Print aligned columns without truncating any cell.

    A label that leaves too little width gets its own line. Columns that still do not fit continue
    in a second block.
    """
    if table.rows:
        heading = [Cell(column.heading, bold=True) for column in table.columns]
        rows = [list(map(_style_cell, row)) for row in (heading, *table.rows)]
        widths = [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]
        available_width = console.width - indent
        min_label_width = min(widths[0], cell_len("statsmodels"))
        for block in _split_columns(widths, available_width - min_label_width):
            value_width = sum(widths[index] + _COLUMN_GAP for index in block)
            max_label_width = max(available_width - value_width, 0)
            fitting_widths = (row[0].cell_len for row in rows if row[0].cell_len <= max_label_width)
            label_width = max(fitting_widths, default=0)
            for row in rows:
                label = row[0]
                if label.cell_len > label_width:
                    _print_wrapped(console, label, indent)
                    label = Text()
                line = _pad_cell(label, label_width, table.columns[0])
                for index in block:
                    cell = _pad_cell(row[index], widths[index], table.columns[index])
                    line = Text.assemble(line, " " * _COLUMN_GAP, cell)
                line.rstrip()
                if line:
                    console.print(Text.assemble(" " * indent, line), soft_wrap=True)
    print_paragraph(console, table.note, indent=indent)


def _split_columns(widths: Sequence[int], max_width: int) -> list[list[int]]:
    """Partition the indexes of all columns but the first into blocks of at most `max_width`."""
    blocks: list[list[int]] = [[]]
    for index in range(1, len(widths)):
        if blocks[-1] and sum(widths[i] + _COLUMN_GAP for i in (*blocks[-1], index)) > max_width:
            blocks.append([])
        blocks[-1].append(index)
    return blocks


def _style_cell(cell: Cell) -> Text:
    color = COLORS[cell.style] if cell.style else ""
    return Text(escape_line(cell.text), f"{'bold' * cell.bold} {color}".strip())


def _pad_cell(cell: Text, width: int, column: Column) -> Text:
    padding = " " * (width - cell.cell_len)
    return Text.assemble(padding, cell) if column.is_numeric else Text.assemble(cell, padding)
