"""CSV, TSV and whitespace-separated text."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from regbench.datasets import limits
from regbench.datasets.inference.columns import MISSING_MARKERS, is_missing
from regbench.datasets.inference.header import SAMPLE_ROW_COUNT, find_header
from regbench.datasets.inference.numerals import infer_decimal_separator, is_number
from regbench.datasets.readers.layout import drop_layout_rows
from regbench.datasets.readers.text import (
    DELIMITERS,
    TextFile,
    infer_delimiter,
    iter_records,
    split_rows,
)
from regbench.datasets.table import Table, make_unique_names, normalize_column_name
from regbench.errors import InputError, format_option
from regbench.inputs.selection import Selection, match_rows

_BLOCK_SIZE = 1 << 20
_MAX_SAMPLE_CHARACTERS = 200_000
_MAX_COMMENT_LINES = 5_000
_NO_SEPARATOR = "\x01"  # as Arrow's decimal point, it admits only integers


@dataclass(frozen=True)
class _Body:
    """The records below the header. Both readers return one row per record, blank or not."""

    file: TextFile
    delimiter: str
    skipped_lines: int
    first_row: int  # the visible number of the first record

    def iter_records(self, strict: bool) -> Iterator[tuple[int, list[str]]]:
        lines = enumerate(self.file.iter_lines())
        blanked = ("\n" if index < self.skipped_lines else line for index, line in lines)
        return islice(iter_records(blanked, self.delimiter, strict), self.skipped_lines, None)

    def read_with_arrow(
        self, is_float: list[bool], decimal_separator: str, markers: Iterable[str]
    ) -> list[pa.ChunkedArray] | None:
        """Return the columns, or None if a row is irregular or an `is_float` column is not."""
        types = {str(j): pa.float64() if each else pa.string() for j, each in enumerate(is_float)}
        try:
            with pa.memory_map(str(self.file.path)) as stream:
                table = pa.csv.read_csv(
                    stream,
                    pa.csv.ReadOptions(
                        column_names=list(types),
                        skip_rows=self.skipped_lines,
                        block_size=max(4 * _BLOCK_SIZE, 4096 * len(types)),
                        encoding=self.file.encoding,
                    ),
                    pa.csv.ParseOptions(
                        delimiter=self.delimiter,
                        newlines_in_values=not all(is_float),
                        ignore_empty_lines=False,
                    ),
                    pa.csv.ConvertOptions(
                        column_types=types,
                        null_values=[*MISSING_MARKERS, *markers],
                        decimal_point=decimal_separator,
                    ),
                )
        except pa.ArrowInvalid:
            return None
        # Arrow reads the rows after an unclosed quote as one cell. The strict reader reports it.
        embedded_row = f"[\r\n]([^\r\n]*[{self.delimiter}]){{{min(len(types) - 1, 100)}}}"
        for chunk in (chunk for c in table.columns if c.type == "string" for chunk in c.chunks):
            data = chunk.buffers()[2].to_pybytes()
            has_line_break = b"\n" in data or b"\r" in data
            if has_line_break and pc.any(pc.match_substring_regex(chunk, embedded_row)).as_py():
                return None
        return list(table.columns)

    def read_with_python(
        self, is_numeric: list[bool], drop_rows: Sequence[int | str]
    ) -> list[pa.ChunkedArray]:
        """Read irregular rows, more slowly. A row may omit fields after its last numeric one."""
        rows = self._iter_padded_rows(is_numeric, drop_rows)
        columns: list[list[pa.Array]] = [[] for _ in is_numeric]
        while block := list(islice(rows, 1 + _BLOCK_SIZE // len(columns))):
            for chunks, cells in zip(columns, zip(*block, strict=True), strict=True):
                chunks.append(pa.array(cells, pa.string()))
        return [pa.chunked_array(chunks, pa.string()) for chunks in columns]

    def _iter_padded_rows(
        self, is_numeric: list[bool], drop_rows: Sequence[int | str]
    ) -> Iterator[list[str]]:
        width, previous_line = len(is_numeric), self.skipped_lines
        required_width = max(compress(range(1, width + 1), is_numeric), default=width)
        for number, (line, row) in enumerate(self.iter_records(strict=True), self.first_row):
            if line > previous_line + 2 and self._has_embedded_rows(row, is_numeric):
                raise csv.Error(
                    f"a quote in line {previous_line + 1} encloses the rows up to line {line}"
                )
            previous_line = line
            is_too_long = any(map(str.strip, row[width:]))
            is_too_short = 1 < len(row) < required_width and any(is_number(c.strip()) for c in row)
            if row and len(row) != width and row[0].startswith("#"):
                row = []
            elif is_too_long or is_too_short:
                if not match_rows(drop_rows, [number])[0]:
                    raise InputError(
                        f"{self.file.source}: line {line} has {len(row)} fields; expected {width}. "
                        f"Quote values that contain {self.delimiter!r}, or leave the row out with "
                        f"{format_option('drop_rows', number)}"
                    )
                row = []
            elif len(row) < required_width:
                row = [self.delimiter.join(row) if any(row) else ""]
            yield row[:width] + [""] * (width - len(row))

    def _has_embedded_rows(self, row: list[str], is_numeric: list[bool]) -> bool:
        """Test whether whole rows of the table lie in one cell, between two stray quotes."""
        inner_rows = (
            line.split(self.delimiter) for cell in row for line in cell.splitlines()[1:-1]
        )
        return any(is_numeric) and any(
            len(cells) == len(is_numeric)
            and all(is_number(cell.strip()) for cell in compress(cells, is_numeric))
            for cells in inner_rows
        )

    def renumber_rows(self, table: Table) -> Table:
        """Exclude empty lines from `table.row_numbers`, as pandas and R do."""
        if table.row_numbers.max(initial=0) == len(table.row_numbers):
            return table
        counts = np.cumsum([bool(cells) for _, cells in self.iter_records(strict=False)])
        return replace(table, row_numbers=counts[table.row_numbers - 1])


def _read_sample(file: TextFile, header_row: int) -> tuple[list[str], int]:
    """Return the first lines, and the number of comment lines that they begin with."""
    lines: list[str] = []
    size = comment_count = 0
    for line in file.iter_lines():
        if len(lines) == comment_count < _MAX_COMMENT_LINES and re.match(r"#[#\s]", line):
            comment_count += 1
        lines.append(line)
        size += len(line)
        row_count = len(lines) - max(comment_count, header_row)
        if row_count >= (10 if size > _MAX_SAMPLE_CHARACTERS else SAMPLE_ROW_COUNT):
            break
    if "\0" in "".join(lines):
        raise UnicodeError
    return lines, comment_count


def _split_sample(file: TextFile, header_row: int) -> tuple[list[str], str]:
    """Return the first lines and the delimiter. Comments are blanked, unless one is the header."""
    lines, comment_count = _read_sample(file, header_row)
    widest = max((line.count(each) for line in lines for each in DELIMITERS[:-1]), default=0)
    limits.check_table_shape(file.source, 1, widest)
    start = max((header_row or comment_count) - 1, 0)
    lines[: min(start, comment_count)] = ["\n"] * min(start, comment_count)
    delimiter = infer_delimiter(lines[start:])
    if start < comment_count:
        lines[start] = re.sub(r"^#+\s+(?!of )", "", lines[start]) or "\n"  # numpy.savetxt's header
        comment, *rows = (
            _split_names(lines[start], delimiter),
            *split_rows(lines[start + 1 :], delimiter),
        )
        widths = [len(row) for row in rows if row]
        if (
            not header_row
            and widths
            and mode(widths) not in (len(comment), len(lines[start].split()))
        ):
            lines[start] = "\n"
    return lines, delimiter


def _split_names(line: str, delimiter: str) -> list[str]:
    """Split a header. Above aligned columns, single spaces can be part of a name."""
    return (
        re.split(r"\s*\t\s*|\s{2,}", line.strip())
        if delimiter == " "
        else split_rows([line], delimiter)[0]
    )


def _align_header_to_rows(names: list[str], rows: list[list[str]], delimiter: str) -> list[str]:
    """Give the header the width of the rows, if the difference has a known cause."""
    width = mode(map(len, rows)) if rows else len(names)
    if len(names) > width:
        return names if any(names[width:]) else names[:width]
    if not any(cell for row in rows for cell in row[len(names) :]):
        return names + [""] * (width - len(names))
    has_row_names = len({row[0] for row in rows}) == len(rows) and {*map(len, rows)} == {
        len(names) + 1
    }
    if has_row_names and delimiter != ",":  # with commas, the extra field can be a decimal comma
        return ["", *names]
    return names


def _may_be_declared(name: str, selection: Selection) -> bool:
    """Test loosely whether --categorical or the formula names the column as a category."""
    in_formula = re.findall(r"(?:C|factor|relevel)\((.*)", selection.formula or "")
    declared = " ".join([*selection.categorical, *in_formula])
    key, declared_key = (normalize_column_name(each.replace(",", " ")) for each in (name, declared))
    return key in declared_key


def _read_body(
    body: _Body, names: list[str], sample: list[list[str]], is_padded: bool, selection: Selection
) -> Table:
    """Read the rows. `sample` holds the first regular ones, which give the columns' types."""
    columns = [[row[j] for row in sample if not is_missing(row[j])] for j in range(len(names))]
    is_numeric = [bool(cells) and all(map(is_number, cells)) for cells in columns]
    numbers = "\n".join(cell for cells in compress(columns, is_numeric) for cell in cells)
    # Runs of four or more digits are never groups of thousands, so they can share one shape.
    shapes = set(re.sub("[0-9]{4,}", "1111", numbers).split("\n"))
    separators = frozenset(filter(None, map(infer_decimal_separator, shapes)))
    # Arrow converts plain numbers as it reads: integers, and others once the separator is known.
    # A declared category stays text, so that 01 and NA keep their spelling.
    is_known = len(separators) == 1 and body.delimiter not in separators
    separator = selection.decimal or (min(separators) if is_known else _NO_SEPARATOR)
    is_float = [
        numeric
        and not "".join(cells).strip(f"0123456789eE+-{separator}")
        and not _may_be_declared(name, selection)
        for name, cells, numeric in zip(make_unique_names(names), columns, is_numeric, strict=True)
    ]
    arrays = None
    if not is_padded:  # Arrow would take the padding for part of a value
        if any(is_float):
            arrays = body.read_with_arrow(is_float, separator, selection.na)
        arrays = arrays or body.read_with_arrow([False] * len(names), separator, ())
    return Table.create(
        names,
        arrays or body.read_with_python(is_numeric, selection.drop_rows),
        body.first_row,
        has_layout=True,
        delimiter=body.delimiter,
        decimal_separators=separators,
        na_marks_missing_numbers=any("NA" in compress(row, is_numeric) for row in sample),
    )


def read_delimited(source: str, path: Path, selection: Selection) -> Table:
    file = TextFile.open(source, path, selection.encoding)
    header_row = selection.header_row if isinstance(selection.header_row, int) else 0
    lines, delimiter = _split_sample(file, header_row)
    line_offsets = [0, *(last_line for last_line, _ in iter_records(lines, delimiter))]
    sample = split_rows(lines, delimiter)
    header = find_header(file.source, sample, selection)
    rows = [row for row in sample[header.data_start :] if any(row) and len(row) > 1]
    names = header.names
    if header.index is not None and rows and delimiter == " ":
        spaced_names = _split_names(lines[line_offsets[header.index]], delimiter)
        names = spaced_names if len(names) > len(spaced_names) == mode(map(len, rows)) else names
    names = _align_header_to_rows(names, rows, delimiter)
    estimated_row_count = len(rows) * file.path.stat().st_size // sum(map(len, lines))
    limits.check_table_shape(file.source, estimated_row_count, len(names))

    body = _Body(file, delimiter, line_offsets[header.data_start], header.data_start + 1)
    regular_rows = [row for row in rows if len(row) == len(names) and row != names]
    padding = r"(?m)^ | \s|\t" if delimiter == " " else f'[{delimiter}] +"'
    is_padded = bool(re.search(padding, "".join(lines)))
    table = _read_body(body, names, regular_rows, is_padded, selection)
    table = replace(table, notes=header.notes, encoding=file.encoding)
    table = drop_layout_rows(file.source, table, replace(header, names=names), selection)
    return body.renumber_rows(table)
