"""Find the rows that are not observations.

A summary row is dropped on two independent items of evidence: a label and matching arithmetic, or
sums in two columns. With one it is ambiguous, and the run stops if the row would be fitted.
"""

import re
from itertools import chain
from typing import Any

import numpy as np
import pyarrow.compute as pc

from regbench.datasets.inference.columns import infer_columns
from regbench.datasets.table import Column, ColumnKind, Table, convert_to_numpy
from regbench.errors import format_option
from regbench.inputs.selection import Selection, match_rows
from regbench.protocol import Array

_TOTAL = (
    r"(?i)(^|[ (_-])((sub|zwischen)-?)?(total[es]?|totaal|sum|summe|suma|somme|(ins)?gesamt"
    r"|итого|всего|合计|合計|总计)($|[ :.,(_-])"
)
_MEAN = r"(?i)(^|[ (_-])(mean|average|avg|mittelwert|moyenne)($|[ :.,(_-])"
_STATISTIC = (
    r"(?i)^\s*(m[eé]dian[ae]?|mode|s\.?d|st(an)?d(ard)?\.? ?(d?ev[a-z.]*|err(or)?)?"
    r"|(min|max)(imum)?( value)?|range|iqr|25%|50%|75%|9\d% ci|overall|count|var(iance|ianz)?"
    r"|(valid |total )?n|(n(o|umber)?\.? ?(of )?)?obs(ervations)?|s\.?e\.?m?|c\.?v ?%?"
    r"|skew(ness)?|kurt(osis)?|correlation)[ :.]*$"
)
# Labels that are also ordinary levels, with the percentile that each can name. None counts NaNs.
_PERCENTILE_LABELS = {
    "low(est)?|smallest": 0,
    r"q1|(1st|first|lower) qu(\.|artile)|25th percentile": 25,
    "q2|50th percentile": 50,
    r"q3|(3rd|third|upper) qu(\.|artile)|75th percentile": 75,
    "high(est)?|largest": 100,
    "(n[ _]?)?(miss(ing)?|blanks?|na'?s|nulls)( values| count)?": None,
}
# The quartiles of Excel's two functions, Tukey's hinges, and the default of SAS and Stata.
_PERCENTILE_METHODS: tuple[Any, ...] = ("linear", "weibull", "hazen", "averaged_inverted_cdf")
_MAX_FOOTER_CHANCE = 0.05  # that rows of data match the statistics as well as the labelled rows
_MAX_FOOTER_ROWS = 8
_MAX_GROUP_ROWS = 1_000
_MAX_SCANNED_COLUMNS = 10


def _match_aggregates(numbers: list[Array], rows: Array) -> tuple[Array, Array]:
    """Test whether each of `rows` is the sum, and the mean, of a block of the other rows.

    The blocks are the run above it, the run below it and the whole table. 1% allows for rounding.
    """
    positions = rows - np.arange(len(rows))
    bounds = np.unique(np.r_[0, positions, len(numbers[0]) - len(rows)])
    index = np.searchsorted(bounds, positions)
    starts = np.array([bounds.take(index - 1, mode="clip"), positions, 0 * index])
    stops = np.array([positions, bounds.take(index + 1, mode="clip"), 0 * index + bounds[-1]])
    filled, sum_matches, mean_matches, addend_count = np.zeros((4, *starts.shape))
    for values in numbers:
        data = np.delete(values, rows)
        prefixes = (np.r_[0, np.nancumsum(each)] for each in (data, data == data, abs(data) > 0))
        total, count, nonzero_count = (prefix[stops] - prefix[starts] for prefix in prefixes)
        rtol = np.where((nonzero_count > 2) & ~(data < 0).any(), 0.01, 1e-9)
        is_sum = np.isclose(values[rows], total, rtol, atol=0) & (count > 0)
        filled += ~np.isnan(values[rows])
        sum_matches += is_sum
        addend_count += is_sum * (nonzero_count - 1).clip(0)
        mean_matches += np.isclose(values[rows], total / count, 0.01, atol=0) & (count > 1)
    is_sum = (addend_count >= 2) | ((sum_matches == filled) & (filled > 0))
    return is_sum.any(axis=0), (2 * mean_matches > filled).any(axis=0)


def _find_labels(columns: list[Column], is_kept: Array) -> dict[tuple[Column, str], list[int]]:
    """Return the rows of each cell text that can label a summary."""
    labels: dict[tuple[Column, str], list[int]] = {}
    for column in columns:
        if column.text is not None and (column.kind is not ColumnKind.NUMBER or column.error):
            is_label = pc.match_substring_regex(column.text, f"{_TOTAL}|{_MEAN}|{_STATISTIC}")
            rows = np.flatnonzero(convert_to_numpy(is_label.fill_null(False), "bool") & ~is_kept)
            code = re.fullmatch("[A-Z]{1,2}", str(column.text[0]))  # below DK, SE is a country
            for row, label in zip(rows, column.text.take(rows).to_pylist(), strict=True):
                if not code or len(label) != len(code[0]):
                    labels.setdefault((column, label.strip()), []).append(int(row))
    return labels


def _match_percentile(value: float, data: Array, percent: int | None) -> Array:
    """Return which of [`value`, *`data`] equal the percentile of `data`, or else its NaN count.

    A percentile is compared to the decimal places of `value`.
    """
    present, cells = data[~np.isnan(data)], np.append(value, data)
    if percent is None or not len(present):
        return np.asarray(cells == len(data) - len(present))
    exact = np.array([np.percentile(present, percent, method=m) for m in _PERCENTILE_METHODS])
    decimal_count = len(np.format_float_positional(value, 9).partition(".")[2])
    return np.asarray((abs(exact[:, None] - cells) <= 0.501 * 10.0**-decimal_count).any(axis=0))


def _find_percentile_labels(
    columns: list[Column], numbers: list[Array], unlabeled: Array
) -> dict[tuple[Column, str], list[int]]:
    """Return the labels near the end that occur once, and that most of their row's values confirm.

    `unlabeled` holds the rows that have no other label of a summary. In columns of indicators or
    ratings, many rows of data equal a percentile, so a labelled row must match better than those.
    """
    tail = unlabeled[4:][-_MAX_FOOTER_ROWS:]
    candidates = [
        (column, label, int(row), percent)
        for column in columns
        if column.text is not None and len(tail)
        for row, label in zip(tail, column.text.take(tail).to_pylist(), strict=True)
        for pattern, percent in _PERCENTILE_LABELS.items()
        if re.fullmatch(f"(?i) *({pattern})[ :]*", label or "")
        and pc.sum(pc.equal(column.text, label)).as_py() == 1
    ]
    labels, chance = {}, 1.0
    for column, label, row, percent in candidates:
        above = np.setdiff1d(unlabeled[unlabeled < row], [each[2] for each in candidates])
        filled = [values for values in numbers if not np.isnan(values[row])]
        matches = (_match_percentile(values[row], values[above], percent) for values in filled)
        counts = sum(matches, np.zeros(1 + len(above)))
        if 2 * counts[0] > len(filled):
            labels[column, label] = [row]
            # One row of data can hold the extreme of every column.
            chance *= max(int((counts[1:] >= counts[0]).sum()) - 1, 0) / len(counts)
    return labels if chance < _MAX_FOOTER_CHANCE else {}


def _classify_labeled_rows(
    labels: dict[tuple[Column, str], list[int]], numbers: list[Array]
) -> Array:
    """Return each row's evidence count, up to 2, from `labels` and the arithmetic."""
    row_count, rejected, has_total_below = len(numbers[0]), set(), False
    evidence = np.zeros(row_count, dtype=int)
    if not labels:
        return evidence
    rows = np.unique(np.concatenate(list(labels.values())))
    is_sum, is_mean = _match_aggregates(numbers, rows)
    footer_start = row_count - int((rows == np.arange(-len(rows), 0) + row_count).sum())
    for (column, label), members in sorted(labels.items(), key=lambda item: -item[1][-1]):
        row, indexes, is_unique = members[0], np.searchsorted(rows, members), len(members) == 1
        is_total, is_average = (bool(re.search(each, label)) for each in (_TOTAL, _MEAN))
        group = re.sub(_TOTAL, "", label).strip()  # "North", for "North Total"
        is_subtotal = (
            is_total and bool(group) and group in column.text[max(row - 2, 0) : row].to_pylist()
        )
        footer_start = row_count if is_subtotal else footer_start
        is_edge = is_unique and (row >= footer_start or (is_total and row == indexes[0]))
        matches = (is_total & is_sum[indexes]) | ((is_average or is_subtotal) & is_mean[indexes])
        is_plausible = is_edge or (is_subtotal and is_unique) or matches.mean() >= 0.5
        is_certain = (
            re.fullmatch("(?i)(sub|grand)[- ]?total:?", label)
            or (matches.all() and (is_total or is_edge or not is_unique))
            or (is_plausible and column.kind is ColumnKind.NUMBER and (is_total or is_average))
        )
        if not (is_certain or is_plausible):
            rejected.add((column, label))
            continue
        evidence[members] = evidence[members].clip(2 if is_certain else 1)
        if (is_total or is_average) and not has_total_below:
            has_total_below = True
            if is_unique and not is_subtotal and row >= max(3, row_count - _MAX_FOOTER_ROWS):
                evidence[row:] = evidence[row:].clip(1)  # statistics of any name can follow
    if rejected:  # those rows are data, so they count towards the totals
        return _classify_labeled_rows(
            {k: v for k, v in labels.items() if k not in rejected}, numbers
        )
    return evidence


def _is_sum(value: Any, total: Any, largest: Any) -> Any:
    """Compare `value` with the `total` of addends whose largest magnitude is `largest`."""
    ratio = abs(value) / largest
    rtol = np.where(ratio > 2.1, 0.01, 1e-9)  # a doubling series ends in almost the sum of the rest
    return (ratio > 1) & np.isclose(value, total, rtol, atol=0)


def _classify_subtotals(numbers: list[Array], rows: Array) -> tuple[Array, int]:
    """Split `rows` into groups that end in their sums. Return the sums and the evidence count.

    Evidence is sums in two columns, and groups that cover all rows but a grand total. A column
    whose sums are all equal does not count: it can be a factor that cycles through 1, 2, 3.
    """
    numbers, ends = numbers[-_MAX_SCANNED_COLUMNS:], [-1]
    sums: list[Array] = []
    while len(window := rows[ends[-1] + 1 :][:_MAX_GROUP_ROWS]) > 1:
        block = np.nan_to_num([values[window] for values in numbers])
        above = block[:, :-1]
        is_sum = _is_sum(block[:, 1:], above.cumsum(1), np.maximum.accumulate(abs(above), 1))
        is_end = 2 * is_sum.sum(axis=0) >= np.count_nonzero(block[:, 1:], axis=0).clip(1)
        is_end[0] = (block[:, 0] == block[:, 1]).all()  # a group of one row
        if not is_end.any():
            break
        index = int(is_end.argmax())
        ends.append(ends[-1] + 2 + index)
        sums.append(np.where(is_sum[:, index], block[:, index + 1], np.nan))
    sum_counts = (len(np.unique(each[~np.isnan(each)])) for each in np.transpose(sums))
    column_count = sum(count > 1 for count in sum_counts)
    evidence_count = int(ends[-1] >= len(rows) - 2) + (column_count > 1)
    # Groups of two small counts often end in their sum by chance.
    has_groups = column_count > 0 and np.diff(ends).mean() >= (3 if evidence_count == 2 else 4)
    return rows[ends[1:]], evidence_count if has_groups else 0


def _is_column_total(value: float, values: Array, others: Array) -> bool:
    if abs(value) <= np.fmax.reduce(abs(values[others[:100]])):  # avoids most full passes
        return False
    addends = np.nan_to_num(values[others])
    is_sum = _is_sum(value, addends.sum(), abs(addends).max())
    return bool(is_sum and np.count_nonzero(addends) >= 4)


def _classify_edge_row(numbers: list[Array], row: int, is_data: Array) -> int:
    """Return the evidence count, up to 2, of an unlabelled first or last row."""
    others = np.flatnonzero(is_data & (np.arange(len(is_data)) != row))
    filled = [values for values in numbers if not np.isnan(values[row])]
    if len(others) < 4:
        return 0
    rest = [values for values in filled if not _is_column_total(values[row], values, others)]
    if (sum_count := len(filled) - len(rest)) >= max(2, len(filled) / 2):
        return 2
    # The other cells of a total are weighted means, or sums that include missing values.
    # Small integers equal a range or a count by chance, so one value must be new to its column.
    is_new = not sum_count and any(values[row] not in values[others] for values in rest)
    matches = np.array([True, *[is_new] * 7])  # the mean, then each of `statistics`
    for values in rest:
        data = values[others][~np.isnan(values[others])]
        mean = data.sum() / len(data)
        std = np.sqrt(((data - mean) ** 2).sum() / len(data))
        tolerance = (std or np.inf) if sum_count else 0.02 * min(abs(mean), std)
        is_partial_sum = sum_count and len(data) < len(others) and values[row] > data.sum()
        low, median, high = np.percentile(data if len(data) else np.nan, [0, 50, 100])
        variance = std**2 * (count := np.float64(len(data))) / (count - 1)
        statistics = np.r_[count, high - low, median, std, variance, np.sqrt(variance / [1, count])]
        is_rounded = [np.isclose(statistics.round(d), values[row], 1e-6, 0) for d in range(1, 10)]
        matches[0] &= bool(abs(values[row] - mean) < tolerance or is_partial_sum)
        matches[1:] &= np.any(is_rounded, axis=0) & (values[row] > 0)
        if not matches.any():
            return int(sum_count > 1)
    return int(sum_count > 0 or len(filled) > 1)


def _classify_summary_rows(table: Table, columns: list[Column], selection: Selection) -> Array:
    numbers = [column.values for column in columns if column.kind is ColumnKind.NUMBER]
    is_kept = match_rows(selection.keep_rows, table.visible_row_numbers)
    if not (table.is_file and numbers) or table.sparse_columns:
        return np.zeros(len(is_kept), dtype=int)
    with np.errstate(all="ignore"):
        labels, evidence = _find_labels(columns, is_kept), np.zeros(len(is_kept), dtype=int)
        unlabeled = np.delete(np.arange(len(evidence)), [*chain(*labels.values())])
        percentile_labels = _find_percentile_labels(columns, numbers, unlabeled)
        labels |= percentile_labels
        evidence[min(chain(*percentile_labels.values()), default=len(evidence)) :] = 1
        for ordered_rows in (unlabeled, unlabeled[::-1]):  # sums below, then above, their groups
            rows, evidence_count = _classify_subtotals(numbers, ordered_rows)
            evidence[rows] = evidence[rows].clip(evidence_count)
        numbers = (
            [np.where(evidence, np.nan, each) for each in numbers] if evidence.any() else numbers
        )
        evidence = np.maximum(evidence, _classify_labeled_rows(labels, numbers))
        data_rows = np.flatnonzero(evidence == 0)
        for row in (*data_rows[-1:], *data_rows[:1]):
            evidence[row] = _classify_edge_row(numbers, row, evidence == 0)
        # A second statistic can hide the first.
        if len(data_rows) > 2 and not evidence[data_rows[-1]]:
            evidence[data_rows[-1]] = 1
            evidence_count = _classify_edge_row(numbers, data_rows[-2], evidence == 0)
            evidence[data_rows[-2:]] = min(evidence_count, 1)
    return np.where(is_kept, 0, evidence)


def infer_table(table: Table, selection: Selection) -> tuple[Table, list[Column], set[int]]:
    """Drop summary rows and --drop-rows. Return the rest, its columns and its ambiguous rows."""
    ambiguous_rows: set[int] = set()
    columns = infer_columns(table, selection)
    # A total includes the rows in --drop-rows, and those rows can hide a total, so test twice.
    for listed_rows in (selection.drop_rows, ())[: 1 + bool(selection.drop_rows)]:
        evidence = _classify_summary_rows(table, columns, selection)
        numbers = table.visible_row_numbers
        ambiguous_rows.update(numbers[evidence == 1].tolist())
        remaining = table.drop_rows(
            numbers[evidence == 2], f"a total or mean; {format_option('keep_rows')} overrides this"
        )
        listed = numbers[match_rows(listed_rows, numbers)]
        remaining = remaining.drop_rows(listed, f"listed in {format_option('drop_rows')}")
        if remaining is not table:
            table, columns = remaining, infer_columns(remaining, selection)
    return table, columns, ambiguous_rows
