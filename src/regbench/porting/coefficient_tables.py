"""Read terms, estimates and standard errors from a CSV file or a printed model summary."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from regbench.datasets.loading import read_cells, read_text
from regbench.errors import InputError
from regbench.evaluation.rounding import StatisticKind
from regbench.families import Family, find_family
from regbench.fitted.declarations import STATSMODELS_FAMILIES, ModelDeclaration
from regbench.porting.printed_numbers import is_numeric_cell
from regbench.porting.printed_statistics import (
    is_statistic_label,
    read_row_statistics,
    read_summary_statistics,
)

_MAX_FILE_BYTES = 2**23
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

_CELL = r"(?:[-+]?[\d.]+(?:e[-+]?\d+)?|NA|NaN|nan|-?[Ii]nf)"
_R_HEADER = re.compile(r"^ *Estimate(?: +Std\. Error\b.*)?\n", re.MULTILINE)
_R_BLOCK_HEADER = re.compile(r"^ *(?:Estimate|Std\. Error|[tz] value|Pr\().*\n", re.MULTILINE)
_R_COLUMNS = ("Estimate", "Std. Error", " value", "Pr(")  # a part of each column's header
# `summary().as_csv()` has the same layout, with commas between the columns.
_STATSMODELS_HEADER = re.compile(
    r"^(?: *(?:coef +std err|Coef\. +Std\.Err\.) .*\n-+| +, +coef +, +std err .*)\n", re.MULTILINE
)
_STATSMODELS_ROW = re.compile("(.+?)" + rf"[ ,]+({_CELL})" * 6)


@dataclass(frozen=True)
class CoefficientTable:
    """The cells as they were printed."""

    names: Sequence[str]
    estimates: Sequence[str]
    standard_errors: Sequence[str] | None = None
    declaration: ModelDeclaration = field(default_factory=ModelDeclaration)
    exponent_digits: tuple[int, int] = (1, 1)  # of estimates and standard errors printed with %g
    is_r_summary: bool = False
    notes: tuple[str, ...] = ()
    tests: Mapping[StatisticKind, Sequence[str]] = field(default_factory=dict)  # t and p columns
    distribution: str = ""  # "t" or "z", if the column headers name one
    statistics: Mapping[StatisticKind, str] = field(default_factory=dict)  # of the whole model
    unjudged: Sequence[str] = ()  # the names of the other printed values


def read_coefficient_table(path: Path) -> CoefficientTable:
    """Raises `InputError`, whose message does not name the file."""
    if not path.is_file():
        raise InputError("there is no such file")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError("it is over the limit of 8 MiB; expected one row for each term")
    # knitr prefixes each line of output with "##", and reprex with "#>".
    lines = [re.sub(r"^#[#>] ?", "", line).rstrip() for line in read_text(path).splitlines()]
    text = "\n".join([*lines, ""])
    r_headers = list(_R_HEADER.finditer(text))
    statsmodels_headers = list(_STATSMODELS_HEADER.finditer(text))
    if (count := len(r_headers) + len(statsmodels_headers)) > 1:
        raise InputError(f"it holds {count} tables of coefficients; keep one")
    if r_headers:
        table = _parse_r_summary(text, r_headers[0])
    elif statsmodels_headers:
        table = _parse_statsmodels_summary(text, statsmodels_headers[0])
    else:
        table = _parse_cells(read_cells(path))
    invalid = [cell for cell in table.estimates if not is_numeric_cell(cell)]
    if invalid or not table.names:
        reason = f"{invalid[0]!r} is not a number" if invalid else "it holds no coefficients"
        raise InputError(
            f"{reason}. Expected a CSV file with a column of terms and one of estimates, or the "
            "text of summary() in R or statsmodels"
        )
    return table


def _parse_r_block(text: str, header: re.Match[str]) -> dict[str, Sequence[str]]:
    """Return the columns below `header`, by their keys in `_R_COLUMNS`, and the terms by "term".

    A narrow console wraps the columns into several blocks, so any may be absent. Rows are split
    from the right, because a name may contain spaces and digits.
    """
    keys = [key for key in _R_COLUMNS if key in header[0]]
    values = rf" +((?:< ?)?{_CELL})" * len(keys)
    pattern = re.compile(rf"(\S.*?){values}(?: +(?:\*+|\.))?")
    matches = (pattern.fullmatch(line.strip()) for line in text[header.end() :].splitlines())
    rows = [match.groups() for match in takewhile(bool, matches) if match]
    return {key: [row[index] for row in rows] for index, key in enumerate(["term", *keys])}


def _remove_r_padding(cell: str) -> str:
    """Turn 9.700e-02 into 0.097: R rounds t to a number of decimals before it picks a notation."""
    match = re.fullmatch(r"-?\d\.(\d+)e-\d+", cell)
    return f"{float(cell):.{len(match[1])}f}" if match else cell


def _parse_r_summary(text: str, header: re.Match[str]) -> CoefficientTable:
    """Parse `print(summary(lm(...)))` or its `glm` counterpart."""
    columns = _parse_r_block(text, header)
    for wrapped_header in _R_BLOCK_HEADER.finditer(text, header.end()):
        if len((block := _parse_r_block(text, wrapped_header))["term"]) == len(columns["term"]):
            columns = block | columns
    family = _search_group(r"Dispersion parameter for (\S+) family", text)
    if "Residual standard error" in text:
        family = "gaussian"
    link = _search_group(r"""(?:link\s*=\s*["']?|binomial\(["']?(?!link))(\w+)""", text)
    is_quasi = family is not None and family.startswith("quasi")
    family = family and family.removeprefix("quasi").lower()
    declaration = ModelDeclaration(family, link, "quasi-likelihood" if is_quasi else None)
    if " value" in columns:
        columns[" value"] = [_remove_r_padding(cell) for cell in columns[" value"]]
    test_keys = {StatisticKind.T: " value", StatisticKind.P: "Pr("}
    statistics, unjudged = read_summary_statistics(text, declaration.family)
    return CoefficientTable(
        columns["term"],
        columns["Estimate"],
        columns.get("Std. Error"),
        declaration,
        is_r_summary=True,
        tests={kind: columns[key] for kind, key in test_keys.items() if key in columns},
        distribution=_search_group(r"Pr\(>\|([tz])", text) or "",
        statistics=statistics,
        unjudged=unjudged,
    )


def _parse_statsmodels_summary(text: str, header: re.Match[str]) -> CoefficientTable:
    """Parse `print(result.summary())`, its `as_csv()` or `summary2()`."""
    lines = re.split(r"^[=-]+$", text[header.end() :], flags=re.MULTILINE)[0].splitlines()
    rows = [row for line in lines if (row := _STATSMODELS_ROW.fullmatch(line.strip()))]
    model_name = _search_group(r"^ *Model:[ ,]+(\w+)", text) or ""
    family, link = STATSMODELS_FAMILIES.get(model_name, (None, None))
    if glm_family := _search_group(r"Model Family:[ ,]+(\w+)", text):
        family = glm_family.lower()
        link = (_search_group(r"Link Function:[ ,]+(\w+)", text) or "").lower()
    # patsy codes a categorical target as two columns, and GLM takes the first as the successes.
    positive_class = _search_group(r"""Dep\S* Variable:[ ,]+\[['"][^[]+\[(.*?)\]['"], """, text)
    cov_type = _parse_statsmodels_cov_type(text, model_name, find_family(family, link))
    unsupported = None if model_name in (*STATSMODELS_FAMILIES, "GLM", "") else model_name
    declaration = ModelDeclaration(family, link, cov_type, positive_class, unsupported=unsupported)
    names, estimates, errors, t, p = ([row[group] for row in rows] for group in range(1, 6))
    statistics, unjudged = read_summary_statistics(text, declaration.family)
    return CoefficientTable(
        names,
        estimates,
        errors,
        declaration,
        exponent_digits=(4, 3),
        tests={StatisticKind.T: t, StatisticKind.P: p},
        distribution=_search_group(r"P>\|([tz])", header[0]) or "",
        statistics=statistics,
        unjudged=unjudged,
    )


def _parse_statsmodels_cov_type(text: str, model_name: str, family: Family | None) -> str | None:
    """Return the type that the standard errors have, which can differ from the printed label."""
    label = _search_group(r"Covariance Type:[ ,]+([\w-]+)", text)
    # summary2 names a robust type only in its notes.
    label = label or _search_group(r"Standard Errors are [^(\[]*\((\w+)\)", text)
    if label == "CRV1":
        return "cluster"
    if label and label.upper().startswith("HC"):  # only linear models implement HC1 to HC3
        is_glm = model_name == "GLM" or (family is not None and not family.is_least_squares)
        return "HC0" if is_glm else label.upper()
    scale = _search_group(r"Scale:[ ,]+(\d[\d.]*)", text) or "1"
    is_scaled = family is not None and not family.has_dispersion and scale.rstrip("0.") != "1"
    return "quasi-likelihood" if is_scaled and label in (None, "nonrobust") else label


def _search_group(pattern: str, text: str) -> str | None:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else None


def _find_column(header: Sequence[str], names: Sequence[str], start: int = 0) -> int | None:
    """Return the index of the column with the earliest of `names`, from column `start` on."""
    keys = [re.sub(r"[^a-z]", "", cell.lower()) for cell in header]
    return next((keys.index(name, start) for name in names if name in keys[start:]), None)


def _parse_cells(rows: list[list[str]]) -> CoefficientTable:
    """Locate the columns by their headers, or else take the first two."""
    # esttab writes each cell as the spreadsheet formula ="text".
    rows = [[re.sub(r'^="(.*)"$', r"\1", cell) for cell in row] for row in rows]
    if any(row[1:3] == ["(1)", "(2)"] for row in rows):
        raise InputError("it holds the columns of several models; keep one")
    width = max(map(len, rows), default=0)
    if width < 2:
        return CoefficientTable((), ())
    if len(rows[0]) == width - 1 and _find_column(rows[0], _ESTIMATE_HEADERS) == 0:
        rows = [["", *rows[0]], *rows[1:]]  # R's write.table gives row names no header
    rows = [row + [""] * (width - len(row)) for row in rows]
    header_index = next(  # a spreadsheet's regression output has other tables above this one
        (index for index, row in enumerate(rows) if _find_column(row, _ESTIMATE_HEADERS, 1)), None
    )
    if header_index is None and not is_numeric_cell(rows[0][1]):
        header_index = 0
    header = [] if header_index is None else rows[header_index]
    estimate_index = _find_column(header, _ESTIMATE_HEADERS, 1) or 1
    term_index = _find_column(header[:estimate_index], _TERM_HEADERS) or 0
    stderr_index = _find_column(header, _STDERR_HEADERS, 1)
    test_indexes = {
        kind: index
        for kind, headers in _TEST_HEADERS.items()
        if (index := _find_column(header, headers, 1))
    }
    start = 0 if header_index is None else header_index + 1
    body = [row for row in rows[start:] if row[term_index]]
    # A row without any value is a caption or a footnote, unless R wrote NA as empty cells.
    body = [row for row in body if any(row[term_index + 1 :]) or " " not in row[term_index]]
    names = [row[term_index] for row in body]
    end = next((i for i, name in enumerate(names) if name in ("_cons", "Constant")), len(names))
    footer = [row[term_index:] for row in body[end:] if is_statistic_label(row[term_index])]
    body[end:] = [row for row in body[end:] if not is_statistic_label(row[term_index])]
    statistics, unjudged = read_row_statistics([*rows[:start], *footer])
    if any(row[estimate_index].startswith("(") and not row[term_index] for row in rows[start:]):
        unjudged.append("values in parentheses")
    level_index = _find_column(header[:estimate_index], ("level", "classval"))  # SAS
    read_indexes = {estimate_index, stderr_index, level_index, *test_indexes.values()}
    unread_indexes = [
        index
        for index in range(term_index + 1, width)
        if index not in read_indexes and any(row[index] for row in body)
    ]
    unjudged += [f"column {(header and header[i]) or i + 1!r}" for i in unread_indexes]
    notes: tuple[str, ...] = ()
    if stderr_index is None and any(index > estimate_index for index in unread_indexes):
        notes = ("No standard errors were read. They need the header std.error.",)
    return CoefficientTable(
        names=[
            f"{row[term_index]} {row[level_index] if level_index else ''}".strip() for row in body
        ],
        estimates=[row[estimate_index] for row in body],
        standard_errors=None if stderr_index is None else [row[stderr_index] for row in body],
        notes=notes,
        tests={kind: [row[index] for row in body] for kind, index in test_indexes.items()},
        distribution=_detect_distribution([header[index] for index in test_indexes.values()]),
        statistics=statistics,
        unjudged=unjudged,
    )


def _detect_distribution(test_headers: Sequence[str]) -> str:
    """Return "t" or "z" if the headers of the test columns name one, and otherwise ""."""
    text = " ".join(test_headers).lower()
    return "z" if re.search("z|chi", text) else "t" if re.search(r"\bt|t\b", text) else ""
