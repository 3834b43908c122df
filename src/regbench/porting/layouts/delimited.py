"""A CSV file with a row for each term, whose columns are found by their headers."""

import re
from collections.abc import Sequence
from itertools import takewhile

from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.layouts import esttab, r, sas
from regbench.porting.layouts.table import CoefficientTable
from regbench.porting.printed_numbers import is_numeric_cell
from regbench.porting.printed_statistics import is_statistic_label, read_row_statistics

# Column headers, in lower case and with letters only.
_TERM_HEADERS = ("term", "parameter", "variable", "parm", "predictor", "feature", "name", "effect")
_ESTIMATE_HEADERS = (
    *("estimate", "estimates", "parameterestimate"),
    *("coef", "coeff", "coefs", "coefficient", "coefficients"),
    *("params", "b", "beta", "value"),
)
_STDERR_HEADERS = (
    *("stderr", "stderror", "standarderror", "standarderrors", "se", "bse", "secoef"),
    *("robuststderr", "robuststderror", "robustse"),
)
_TEST_HEADERS = {
    StatisticKind.T: (
        *("t", "tvalue", "tvalues", "tstat", "tstatistic", "tratio"),
        *("z", "zvalue", "zvalues", "zstat", "zstatistic", "statistic"),
    ),
    StatisticKind.P: (
        *("p", "pvalue", "pvalues", "pval", "prt", "pt", "probt"),
        *("prz", "pz", "probz", "probchisq", "prchisq"),
    ),
}
_RATIO_HEADERS = ("oddsratio", "oddsratios", "or", "irr", "rateratio", "expb", "expcoef")
_LEVEL_HEADER = re.compile(r"(?i)(level|classval)\d?")  # SAS has one for each factor of a term


def parse_rows(rows: list[list[str]]) -> CoefficientTable:
    """Locate the columns by their headers, or else take the first two."""
    # esttab writes each cell as the spreadsheet formula ="text".
    rows = [[re.sub(r'^="(.*)"$', r"\1", cell) for cell in row] for row in rows]
    rows = [row for row in rows if not row[0].startswith("```")]  # a Markdown code fence
    # A spreadsheet's regression output has other tables above and below the estimates.
    rows = list(
        takewhile(lambda row: row[0] not in ("RESIDUAL OUTPUT", "PROBABILITY OUTPUT"), rows)
    )
    width = max(map(len, rows), default=0)
    if width < 2:
        return CoefficientTable((), ())
    if len(rows[0]) == width - 1 and _find_column(rows[0], _ESTIMATE_HEADERS) is not None:
        rows = [["", *rows[0]], *rows[1:]]  # R's write.table gives row names no header
    rows = [row + [""] * (width - len(row)) for row in rows]
    header_index = next((index for index, row in enumerate(rows) if _is_header(row)), None)
    header = [] if header_index is None else rows[header_index]
    has_inference = _find_column(header, (*_STDERR_HEADERS, *_TEST_HEADERS[StatisticKind.T]))
    if esttab.is_esttab(rows) and has_inference is None:
        return esttab.parse_rows(rows)
    if header_index is None and not is_numeric_cell(rows[0][1]):
        header_index, header = 0, rows[0]
    start = 0 if header_index is None else header_index + 1
    estimate_index = _find_column(header, (*_ESTIMATE_HEADERS, *_RATIO_HEADERS))
    term_index = _find_column(header, _TERM_HEADERS)
    if estimate_index is None and term_index and _is_numeric_column(rows[start:], term_index):
        estimate_index, term_index = term_index, None  # linearmodels' `parameter`
    if term_index is None:  # the first column with text in the first row
        cells = enumerate(rows[start] if start < len(rows) else ())
        term_index = next((index for index, cell in cells if not is_numeric_cell(cell)), 0)
    if estimate_index is None:
        estimate_index = term_index + 1 if term_index + 1 < width else 0
    stderr_index = _find_column(header, _STDERR_HEADERS)
    test_indexes = {
        kind: index
        for kind, headers in _TEST_HEADERS.items()
        if (index := _find_column(header, headers)) is not None
    }
    body = [row for row in rows[start:] if row[term_index]]
    # A row without any value is a caption or a footnote, unless R wrote NA as empty cells.
    body = [row for row in body if sum(map(bool, row)) > 1 or " " not in row[term_index]]
    names = [row[term_index] for row in body]
    end = next((i for i, name in enumerate(names) if name in ("_cons", "Constant")), len(names))
    footer = [row[term_index:] for row in body[end:] if is_statistic_label(row[term_index])]
    body[end:] = [row for row in body[end:] if not is_statistic_label(row[term_index])]
    statistics, unjudged = read_row_statistics([*rows[:start], *footer])
    if any(row[estimate_index].startswith("(") and not row[term_index] for row in rows[start:]):
        unjudged.append("values in parentheses")
    name_indexes = [term_index, *(i for i, c in enumerate(header) if _LEVEL_HEADER.fullmatch(c))]
    read_indexes = {estimate_index, stderr_index, *name_indexes, *test_indexes.values()}
    unread_indexes = [
        index
        for index in range(min(term_index, estimate_index), width)
        if index not in read_indexes and any(row[index] for row in body)
    ]
    unjudged += [f"column {(header and header[i]) or i + 1!r}" for i in unread_indexes]
    notes: tuple[str, ...] = ()
    if stderr_index is None and any(index > estimate_index for index in unread_indexes):
        notes = ("No standard errors were read. They need the header std.error.",)
    estimator = _detect_estimator(header)
    table = CoefficientTable(
        names=[" ".join(filter(None, (row[index] for index in name_indexes))) for row in body],
        estimates=[row[estimate_index] for row in body],
        standard_errors=None if stderr_index is None else [row[stderr_index] for row in body],
        declaration=ModelDeclaration("binomial" if estimator == sas.LOGISTIC else None, ""),
        estimator=estimator,
        is_exponentiated=_find_column(header, _RATIO_HEADERS) == estimate_index,
        notes=notes,
        tests={kind: [row[index] for row in body] for kind, index in test_indexes.items()},
        distribution=_detect_distribution([header[index] for index in test_indexes.values()]),
        statistics=statistics,
        unjudged=unjudged,
    )
    if estimator == "sas.GENMOD":
        return sas.remove_ancillary_rows(table, [row[header.index("DF")] for row in body])
    return table


def _find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index of the column with the earliest of `names`."""
    keys = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
    return next((keys.index(name) for name in names if name in keys), None)


def _is_numeric_column(rows: Sequence[Sequence[str]], index: int) -> bool:
    return all(is_numeric_cell(row[index]) for row in rows)


def _is_header(row: Sequence[str]) -> bool:
    """Whether `row` names a column of estimates. In the row `b,0.5`, `b` is a term."""
    has_header = _find_column(row, (*_ESTIMATE_HEADERS, *_RATIO_HEADERS)) is not None
    return has_header and not any(cell and is_numeric_cell(cell) for cell in row[:2])


def _detect_estimator(header: Sequence[str]) -> str:
    """Recognise SAS's ParameterEstimates data sets, and `as.matrix(coef(glmnet(...)))`."""
    if "ClassVal0" in header or "WaldChiSq" in header:
        return sas.LOGISTIC
    if {"Parameter", "DF"} <= set(header):
        return "sas.GENMOD"
    if {"StdErr", "Estimate"} <= set(header):
        return "sas.REG"
    return r.GLMNET if header[1:] in (["s0"], ["s1"], ["lambda.min"], ["lambda.1se"]) else ""


def _detect_distribution(test_headers: Sequence[str]) -> str:
    """Return "t" or "z" if the headers of the test columns name one, and otherwise ""."""
    text = " ".join(test_headers).lower()
    return "z" if re.search("z|chi", text) else "t" if re.search(r"\bt|t\b", text) else ""
