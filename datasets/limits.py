"""Limits on input files. Those on the design matrix are in `regbench.inputs.problem`."""

from regbench.errors import InputError
from regbench.protocol import MAX_CELLS

MAX_COLUMNS = 50_000
MAX_LEVELS = 1_000  # in a dense design; more make it sparse
MAX_LINE_CHARACTERS = 4_000_000
MAX_TEXT_BYTES = 5_000_000_000  # without --encoding; detection holds the file in memory
MAX_DECOMPRESSED_BYTES = 2_000_000_000
MAX_COLUMNAR_BYTES = 20_000_000_000
MAX_WORKBOOK_BYTES = 1_000_000_000
MAX_SHEET_CELLS = 30_000_000  # a sheet is held as Python objects, about 100 bytes per cell
_SUBSET_ADVICE = "Save only the rows and columns that you need."


def check_limit(
    source: str, amount: int, limit: int, unit: str, advice: str = _SUBSET_ADVICE
) -> None:
    if amount > limit:
        raise InputError(f"{source}: more than the limit of {limit:,} {unit}. {advice}")


def check_table_shape(source: str, row_count: int, column_count: int) -> None:
    check_limit(source, column_count, MAX_COLUMNS, "columns")
    check_limit(source, row_count * column_count, MAX_CELLS, "cells")


def check_decompressed_size(source: str, byte_count: int, limit: int) -> None:
    check_limit(source, byte_count, limit, "bytes once decompressed")
