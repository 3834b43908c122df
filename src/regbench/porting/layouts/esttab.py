"""Stata's `esttab` and `outreg2`: one column, with t or a standard error below each estimate."""

import re
from collections.abc import Sequence

from regbench.errors import InputError
from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.layouts.table import CoefficientTable
from regbench.porting.printed_numbers import is_numeric_cell
from regbench.porting.printed_statistics import is_statistic_label, read_row_statistics

_LEGEND = r"(?i)(t statistics|z statistics|standard errors|p-values) in (?:parentheses|brackets)"


def parse_text(text: str) -> CoefficientTable | None:
    """Parse the fixed-width table, in which two spaces separate the columns."""
    if not re.search(r"(?m)^ *+-{9,}+\n(?: ++\(1\)|(?:N|Observations) ++\d)", text):
        return None
    indent = min(len(line) - len(line.lstrip()) for line in text.splitlines() if line.strip())
    lines = [line[indent:] for line in text.splitlines() if line.strip(" -")]
    return parse_rows([[cell.strip() for cell in re.split(r"(?<! )  ++", line)] for line in lines])


def is_esttab(rows: Sequence[Sequence[str]]) -> bool:
    """Whether `rows` have a model number, a legend, or a value below the estimate of `_cons`."""
    return any(
        (list(row[:2]) == ["", "(1)"])
        or re.search(_LEGEND, row[0])
        or (previous[0] == "_cons" and not row[0])
        for previous, row in zip([[""], *rows], rows, strict=False)
    )


def parse_rows(rows: Sequence[Sequence[str]]) -> CoefficientTable:
    rows = [[*row, "", ""] for row in rows]
    legend = " ".join(row[0] for row in rows if not row[1])
    first = next(
        (i for i, row in enumerate(rows) if row[0] and row[1] and is_numeric_cell(row[1])), 0
    )
    if any(row[1:3] == ["(1)", "(2)"] for row in rows):
        raise InputError("it holds the columns of several models; keep one")
    # The wide layout has the second value beside the estimate, and the default has it below.
    body = [
        (row[0], row[1], row[2] or ("" if following[0] else following[1]))
        for row, following in zip(rows[first:], [*rows[first + 1 :], [""] * 2], strict=False)
        if row[0] and row[1] and not re.search(r"[*+] ?p ?<", row[0])
    ]
    names = [name for name, _, _ in body]
    end = next((i + 1 for i, name in enumerate(names) if i and name in ("_cons", "Constant")), None)
    labels = (
        i
        for i, row in enumerate(body)
        if row[0] == "cut1" or (is_statistic_label(row[0]) and not row[2])
    )
    end = end or next(labels, len(body))
    terms, footer = body[:end], body[end:]
    equations = {row[0] for row in rows if re.fullmatch(r"[\w/]+", row[0]) and not row[1]}
    later_equations = [row[0] for row in rows[first:] if row[0] in equations]
    declaration = ModelDeclaration()
    # Another equation repeats the names of terms, or has parameters of its own.
    extras = [name for name, _, second in footer if second.startswith(("(", "["))]
    extras = [*later_equations, *(name for name in extras if name not in names[:end])]
    if others := [name for name in extras if name.lstrip("/") not in ("", "lnalpha")]:
        declaration = ModelDeclaration(unsupported=f"a Stata model with the row {others[0]!r}")
    elif any(name.endswith("lnalpha") for name in (*extras, *names[end:])):
        declaration = ModelDeclaration("negative-binomial")
    statistics, unjudged = read_row_statistics([row[:2] for row in footer])
    seconds = [second.strip("()[]") for _, _, second in terms]
    match = re.search(_LEGEND, legend)
    kind = match[1].lower() if match else ""
    test_kind = StatisticKind.P if kind == "p-values" else StatisticKind.T
    return CoefficientTable(
        names[:end],
        [estimate for _, estimate, _ in terms],
        seconds if kind == "standard errors" else None,
        declaration,
        estimator="stata",
        is_exponentiated="Exponentiated coefficients" in legend,
        suggests_glm=bool(equations),
        has_optional_inference=True,
        tests={test_kind: seconds} if kind not in ("", "standard errors") else {},
        statistics=statistics,
        unjudged=unjudged + ["values in parentheses"] * (any(seconds) and not kind),
    )
