"""Decode a text file, split it into records and infer its delimiter."""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import bytesense

from regbench.datasets import limits
from regbench.datasets.inference.numerals import is_number
from regbench.errors import InputError, format_option

DELIMITERS = "\t;|, "  # in order of preference: commas and spaces also occur inside values
# Each further candidate is chosen for more Western files: benchmarks/encoding_detection.py.
ENCODINGS = [
    *("utf_8", "utf_8_sig", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "gb2312", "big5", "cp932", "cp949"),
]
TRUSTED_ENCODINGS = ("utf", "cp1252")  # prefixes; any other answer needs the user's confirmation


def _detect_encoding(source: str, content: bytes) -> str:
    encoding = bytesense.from_bytes(content, cp_isolation=ENCODINGS).encoding
    if encoding is None:
        raise UnicodeError
    if encoding.startswith(TRUSTED_ENCODINGS):
        return encoding
    start = match.start() if (match := re.search(rb"[\x80-\xff]", content)) else 0
    start = max(content.rfind(b"\n", 0, start) + 1, start - 20)
    sample = content[start : start + 60].partition(b"\n")[0].strip()
    raise InputError(
        f"{source} is not Unicode, and seems to be {encoding}. It has "
        f"{sample.decode(encoding, 'ignore')!r} with {format_option('encoding', encoding)} or "
        f"{sample.decode('cp1252', 'ignore')!r} with {format_option('encoding', 'cp1252')}. "
        "Give the encoding that reads correctly, or save the file as UTF-8."
    )


@dataclass(frozen=True)
class TextFile:
    source: str  # the name in messages
    path: Path
    encoding: str  # the codec's canonical name

    @classmethod
    def open(cls, source: str, path: Path, encoding: str | None) -> Self:
        if encoding is None:
            advice = f"Name its encoding with {format_option('encoding', 'NAME')}."
            limits.check_limit(source, path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes", advice)
            encoding = _detect_encoding(source, path.read_bytes())
        try:
            "".encode(encoding)
        except LookupError:
            option = format_option("encoding", encoding)
            raise InputError(f"{option} is unknown. Try cp1252.") from None
        return cls(source, path, codecs.lookup(encoding).name.removesuffix("-sig"))

    def iter_lines(self) -> Iterator[str]:
        limit = limits.MAX_LINE_CHARACTERS
        with self.path.open(encoding=self.encoding, newline="") as file:
            while line := file.readline(limit + 1):
                limits.check_limit(
                    self.source, len(line), limit, "characters in a line", "Is it a table?"
                )
                yield line.lstrip("\ufeff")


def iter_records(
    lines: Iterable[str], delimiter: str, strict: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each record's last line, and its cells. " " means any whitespace."""
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_CHARACTERS))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    last_line = 0
    try:
        for cells in reader:
            last_line = reader.line_num
            yield last_line, cells
    except csv.Error as error:
        raise csv.Error(f"a quote in line {last_line + 1} is not closed ({error})") from None


def split_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    return [[cell.strip() for cell in cells] for _, cells in iter_records(lines, delimiter)]


def infer_delimiter(lines: list[str]) -> str:
    """Return the delimiter that gives most rows one width, with numbers in them and names above."""
    line_count = sum(not line.isspace() for line in lines)

    def score_delimiter(delimiter: str) -> tuple[bool, bool, int]:
        rows = [row for row in split_rows(lines, delimiter) if len(row) > 1]
        if not rows:
            return False, False, 0
        width, count = Counter(map(len, reversed(rows))).most_common(1)[0]
        if 2 * count < len(rows) and delimiter == " ":
            return False, False, 0
        body = [row for row in rows if len(row) == width][:20]
        is_numeric = 2 * sum(any(is_number(c, any_unit=True) for c in row) for row in body) >= len(
            body
        )
        has_names = any(
            abs(len(row) - width) <= 1 and not any(map(is_number, row))
            for row in rows[: rows.index(body[0]) + 1]
            if delimiter != " " or not re.search("[,;|]", "".join(row))
        )
        return is_numeric and 4 * count >= line_count, is_numeric and has_names and count > 2, count

    return max(DELIMITERS, key=score_delimiter)
