"""A decorated table gives the clean fit, or an error whose suggested option gives the clean fit."""

import csv
import io
import re
import shlex
from dataclasses import dataclass

import numpy as np
import pytest

from regbench.errors import InputError

NUMBER_STYLES = ["{:.{}f}", "{:,.{}f}", "${:,.{}f}", "{:,.{}f} €", "{:.{}f} kg"]
LEVEL_SETS = [
    ["north", "south", "west"],
    ["NA", "EU", "APAC"],
    ["Market 1", "Market 2", "Market 3"],
    ["Shell", "Esso", "Total"],
    ["Poor", "Average", "Good"],
    ["1Bed", "Loft", "Villa"],
]
TITLES = [["Quarterly report"], ["Sales 2024"], ["Exported by", "Accounts"], [], ["# draft 3"]]
MARKERS = ["", "NA", "?", "n/a", "-", "#N/A", "ND", "missing"]


@dataclass
class GeneratedTable:
    text: str
    levels: list[str]
    values: np.ndarray  # the complete rows
    data_rows: set[int]  # their visible numbers
    header_row: int
    decimal: str


def generate_table(seed):
    rng = np.random.default_rng(seed)

    def choose(options):
        return options[rng.integers(len(options))]

    row_count, decimal = int(rng.integers(9, 25)), choose(".,")
    digits = [choose([0, 0, 1, 2]) for _ in range(3)]
    scales, styles = 10.0 ** rng.integers(2, 6, 3), [choose(NUMBER_STYLES) for _ in range(3)]
    # Each column has a value under 1,000: otherwise 1.234 in every cell has no second reading.
    values = rng.uniform(0.05, 1, (row_count, 3)) * scales
    values[rng.integers(2, row_count)] = rng.uniform(100, 999, 3)
    values = np.column_stack([column.round(d) for column, d in zip(values.T, digits, strict=True)])
    names = choose(LEVEL_SETS)
    levels = [names[i % 3] for i in range(row_count)]
    has_subtotals = rng.random() < 0.2
    levels = sorted(levels) if has_subtotals else levels

    def format_row(label, numbers):
        cells = [style.format(n, d) for style, n, d in zip(styles, numbers, digits, strict=True)]
        swap = str.maketrans(".,", ",." if decimal == "," else ".,")
        return [label, *(cell.translate(swap) for cell in cells)]

    rows = [list(choose(TITLES)) for _ in range(rng.integers(3))]
    rows.append(["group", "a", "b", "y"])
    header_row, data_rows, is_complete = len(rows), set(), np.ones(row_count, dtype=bool)
    is_complete[rng.integers(2)] = rng.random() < 0.6
    totals = np.where(rng.random(3) < [1, 0.7, 0.7], values.sum(axis=0), values.mean(axis=0))
    total_label = choose(["Total", "TOTAL", "Total (all)", "Grand Total", "All sites", "Summe"])
    position = choose(["none", "first", "last", "last", "statistics"])
    if position == "first":
        rows.append(format_row(total_label, totals))
    for i, level in enumerate(levels):
        rows.append(format_row(level, values[i]))
        data_rows.add(len(rows))
        if not is_complete[i]:
            rows[-1][rng.integers(2, 4)] = choose(MARKERS)
        if has_subtotals and levels[i + 1 : i + 2] != [level]:
            label = choose([f"{level} Total", "Subtotal"])
            rows.append(format_row(label, values[np.array(levels) == level].sum(axis=0)))
        if rng.random() < 0.03:
            rows.append([])
    if position == "last":
        rows.append(format_row(total_label, totals))
    elif position == "statistics":
        rows += [format_row("Mean", values.mean(axis=0)), format_row("SD", values.std(axis=0))]
    rows += [[], ["Source: survey"]] * (rng.random() < 0.3)
    if rng.random() < 0.5:  # spreadsheets pad every row to the table's width
        rows = [row + [""] * (4 - len(row)) for row in rows]
    csv.writer(buffer := io.StringIO(), delimiter=choose(",;\t")).writerows(rows)
    levels = np.array(levels)[is_complete].tolist()
    return GeneratedTable(
        buffer.getvalue(), levels, values[is_complete], data_rows, header_row, decimal
    )


def apply_suggestion(message, table, options):
    """Add the option from `message` that a user who knows the table would choose."""
    if match := re.search(r"--drop-rows ([\d,]+) or data with --keep-rows", message):
        for row in map(int, match[1].split(",")):
            options["keep_rows" if row in table.data_rows else "drop_rows"] += (row,)
    elif f"with --decimal {table.decimal}" in message:
        options["decimal"] = table.decimal
    elif "a level with --categorical group" in message:
        options["categorical"] = ("group",)
    else:
        markers = {shlex.split(each)[0] for each in re.findall(r"--na[ =]('.*?'|\S+)", message)}
        assert markers & set(MARKERS), message
        options["na"] += tuple(markers & set(MARKERS))


def load_with_suggestions(load_content, table):
    options = {"target": "y", "drop_rows": (), "keep_rows": (), "na": ()}
    for _ in range(4):
        try:
            return load_content(table.text, **options)
        except InputError as error:
            apply_suggestion(str(error), table, options)
    return load_content(table.text, **options)


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_generated_table_gives_the_clean_fit(load_content, first_seed):
    for seed in range(first_seed, first_seed + 50):
        table = generate_table(seed)
        problem = load_with_suggestions(load_content, table)
        context = f"seed {seed}\n{table.text}"
        assert np.column_stack([problem.X[:, -2:], problem.y]).tolist() == table.values.tolist(), (
            context
        )
        assert problem.to_source_frame()["group"].tolist() == table.levels, context
