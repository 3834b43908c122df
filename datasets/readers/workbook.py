"""Excel and OpenDocument workbooks, through Calamine."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetVisibleEnum,
)

from regbench.datasets import limits
from regbench.datasets.inference.header import SAMPLE_ROW_COUNT, find_header
from regbench.datasets.inference.numerals import is_number
from regbench.datasets.readers.layout import drop_layout_rows
from regbench.datasets.table import Table, convert_cells, format_cell, normalize_column_name
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.selection import Selection

_XLSX_CELL = re.compile(rb""" r=["']([A-Z]{1,3})([0-9]{1,9})["'][^>/]*>""")  # not <c ... />
_XLSX_SHARED_STRING = re.compile(rb""" t=["']s["'][^>]*>\s*<(?:\w+:)?v>([0-9]{1,9})<""")
_ODS_ELEMENT = re.compile(rb"<table:(?:covered-)?table(-row|-cell|)(\s[^>]*|/|)>")
_ODS_REPEAT_COUNT = re.compile(rb"""-repeated=["']([0-9]{1,12})""")


def _check_sheet_size(source: str, cell_count: int) -> None:
    advice = "Delete any stray cells far from the table, or save it as CSV."
    limits.check_limit(source, cell_count, limits.MAX_SHEET_CELLS, "cells in a sheet", advice)


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _check_xlsx_size(source: str, archive: zipfile.ZipFile, size: int) -> None:
    """Calamine allocates a sheet's bounding box, and copies a shared string into each cell."""
    names, strings_name = archive.namelist(), "xl/sharedStrings.xml"
    strings_xml = archive.read(strings_name) if strings_name in names else b""
    lengths = dict(enumerate(map(len, re.split(rb"<(?:\w+:)?si\b", strings_xml)[1:])))
    for name in filter(re.compile("xl/worksheets/[^/]*$").match, names):
        row_count, column_count, block = 0, 0, b""
        with archive.open(name) as member:
            while next_block := member.read(1 << 22):
                block = block[-200:] + next_block
                size += sum(lengths.get(int(i), 0) for i in _XLSX_SHARED_STRING.findall(block))
                limits.check_decompressed_size(source, size, limits.MAX_WORKBOOK_BYTES)
                if cells := _XLSX_CELL.findall(block):
                    row_count = max(row_count, int(cells[-1][1]))
                    letters = {cell[0] for cell in cells}
                    column_count = max(column_count, *map(_parse_column_letters, letters))
        _check_sheet_size(source, row_count * column_count)


def _iter_ods_extents(content: bytes) -> Iterator[int]:
    """Yield the area of the bounding box after each filled cell. ODS run-length encodes cells."""
    row = column = width = 0
    for element in _ODS_ELEMENT.finditer(content):
        tag, attributes = element.groups()
        count = int(match[1]) if (match := _ODS_REPEAT_COUNT.search(attributes)) else 1
        if tag == b"-cell":
            column += count
            if b"value-type" in attributes:
                width = max(width, column)
                yield row * width
        elif tag == b"-row":
            row, column = row + count, 0
        else:
            row = width = 0


def _check_archive_size(source: str, path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check_decompressed_size(source, size, limits.MAX_WORKBOOK_BYTES)
        if "content.xml" in archive.namelist():
            _check_sheet_size(
                source, max(_iter_ods_extents(archive.read("content.xml")), default=0)
            )
        else:
            _check_xlsx_size(source, archive, size)


def _format_rows(rows: list[list[Any]]) -> list[list[str]]:
    return [
        [
            repr(c).removesuffix(".0") if isinstance(c, float) else format_cell(c).strip()
            for c in row
        ]
        for row in rows
    ]


def _select_sheet(source: str, book: CalamineWorkbook, selection: Selection) -> str:
    """Return the title of --sheet, or of the first visible sheet with numbers and the target."""
    titles = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    if selection.sheet is not None:
        key = normalize_column_name(selection.sheet)
        titles = [title for title in book.sheet_names if normalize_column_name(title) == key]
    if not titles:
        raise InputError(
            f"{source}: no sheet {selection.sheet!r} for {format_option('sheet')}. "
            f"It has {join_quoted_names(book.sheet_names, limit=30)}."
        )

    def score_sheet(title: str) -> tuple[bool, bool]:
        sample = _format_rows(
            book.get_sheet_by_name(title, load_merged_cells=False).to_python(nrows=SAMPLE_ROW_COUNT)
        )
        has_numbers = sum(any(map(is_number, row)) for row in sample) > 1
        names = {normalize_column_name(cell) for row in sample for cell in row}
        return has_numbers, not selection.target or normalize_column_name(selection.target) in names

    return max(titles, key=score_sheet) if len(titles) > 1 else titles[0]


def _read_rows(source: str, book: CalamineWorkbook, title: str) -> tuple[list[list[Any]], int]:
    """Return a sheet's rows, and the number of the first.

    Errors such as #DIV/0! are missing values. A vertically merged cell fills its rows.
    """
    try:
        sheet = book.get_sheet_by_name(title, load_merged_cells=True)
        merged_ranges = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # ODS
        sheet, merged_ranges = book.get_sheet_by_name(title, load_merged_cells=False), []
    _check_sheet_size(source, sheet.height * sheet.width)
    stored_rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
    rows = [[None if isinstance(cell, CellError) else cell for cell in row] for row in stored_rows]
    top, left = sheet.start or (0, 0)
    for (first_row, column), (last_row, _) in merged_ranges:
        if first_row >= top and rows and 0 <= (index := column - left) < len(rows[0]):
            merged_rows = rows[first_row - top : last_row - top + 1]
            for row in merged_rows[1:]:
                row[index] = merged_rows[0][index]
    return rows, top + 1


def read_workbook(source: str, path: Path, selection: Selection) -> Table:
    limits.check_limit(source, path.stat().st_size, limits.MAX_WORKBOOK_BYTES, "bytes")
    if zipfile.is_zipfile(path):  # an .xls sheet has at most 65,536 x 256 cells
        _check_archive_size(source, path)
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            title, sheet_count = _select_sheet(source, book, selection), len(book.sheet_names)
            rows, first_row = _read_rows(source, book, title)
    except CalamineError as error:
        raise InputError(
            f"{source}: not a readable workbook ({error}). Save it again as xlsx or CSV."
        ) from None
    header_row = selection.header_row if isinstance(selection.header_row, int) else 0
    sample = _format_rows(rows[: header_row + SAMPLE_ROW_COUNT])
    header = find_header(f"{source}, sheet {title!r}", sample, selection, first_row)
    notes = header.notes
    if sheet_count > 1 and selection.sheet is None:
        notes = (f"Read sheet {title!r}. Choose another with {format_option('sheet')}.", *notes)
    body = rows[header.data_start :]
    arrays = [convert_cells([row[index] for row in body]) for index in range(len(header.names))]
    first_row += header.data_start
    table = Table.create(header.names, arrays, first_row, notes=notes, has_layout=True)
    return drop_layout_rows(source, table, header, selection)
