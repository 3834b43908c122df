"""Find the statistics of the whole model in a printed summary or around a table of estimates."""

import re
from collections.abc import Mapping, Sequence

from regbench.evaluation.rounding import StatisticKind
from regbench.families import Family
from regbench.porting.printed_numbers import is_numeric_cell

_VALUE = r"[ ,]*(<? ?[^\s,]+)"
# The labels of R and statsmodels. A summary's adjusted R² can precede its R².
_SUMMARY_PATTERNS = {
    StatisticKind.R2: r"(?<!Adj\. )(?<!Adjusted )R-squ(?:ared|\.)(?: \((?:uncentered|CS)\))?:",
    StatisticKind.ADJUSTED_R2: r"Adj(?:\.|usted) R-squared(?: \(uncentered\))?:",
    StatisticKind.F: r"F-statistic:",
    StatisticKind.F_P: r"(?:Prob \(F-statistic\)|DF, +p-value):",
    StatisticKind.DEVIANCE: r"(?:Residual deviance|Deviance):",
}
_UNJUDGED_SUMMARY_PATTERNS = {
    "confidence intervals": r"\[0\.\d+[ ,]+0\.\d+\]",
    "residual standard error": r"Residual standard error:",
    "dispersion": r"Dispersion parameter|Scale:",
    "null deviance": r"Null deviance:",
    "Pearson χ²": r"Pearson chi2:",
    "log-likelihood": r"Log-Likelihood:",
    "likelihood-ratio test": r"LLR p-value:",
    "AIC": r"AIC:",
    "BIC": r"BIC:",
    "degrees of freedom": r"degrees of freedom|Df Residuals:",
    "row count": r"No\. Observations:",
    "residual diagnostics": r"Omnibus:|^(?:\w+ )?Residuals:$",
    "condition number": r"Cond\S{1,5} No\.",
    "correlations of the estimates": r"Correlation of Coefficients:",
}
# The row labels of spreadsheets, esttab and outreg2.
_R2_LABEL = re.compile(r"(adj\w*\.? |pseudo )?r[- ]?(?:2|sq|squared?)(_a)?", re.IGNORECASE)


def is_statistic_label(label: str) -> bool:
    return label in ("N", "Observations", "Num.Obs.", "F") or bool(_R2_LABEL.fullmatch(label))


def search_statistics(
    patterns: Mapping[StatisticKind, str], text: str, suffix: str = ""
) -> dict[StatisticKind, str]:
    """Return the first group of each pattern, followed by `suffix`, that occurs in `text`."""
    matches = {kind: re.search(each + suffix, text, re.M) for kind, each in patterns.items()}
    return {kind: match[1].strip() for kind, match in matches.items() if match}


def read_summary_statistics(
    text: str, family: Family | None
) -> tuple[dict[StatisticKind, str], list[str]]:
    """Return the cells of the statistics that are judged, and the names of the others."""
    cells = search_statistics(_SUMMARY_PATTERNS, text, _VALUE)
    unjudged = [
        name
        for name, pattern in _UNJUDGED_SUMMARY_PATTERNS.items()
        if re.search(pattern, text, re.MULTILINE)
    ]
    # Cox and Snell's R² depends on the estimate of the dispersion, if the family has one.
    if family and family.has_dispersion and "(CS):" in text and cells.pop(StatisticKind.R2, None):
        unjudged.append("pseudo-R²")
    return cells, unjudged


def read_row_statistics(
    rows: Sequence[Sequence[str]],
) -> tuple[dict[StatisticKind, str], list[str]]:
    """Like `read_summary_statistics`, for the rows of a CSV file that are not terms."""
    cells, unjudged = {}, []
    filled_rows = [[cell for cell in row if cell] for row in rows]
    for previous, row in zip([[], *filled_rows], filled_rows, strict=False):
        if len(row) < 2 or is_numeric_cell(row[0]) or not is_numeric_cell(row[1]):
            continue
        if match := _R2_LABEL.fullmatch(row[0]):
            is_adjusted = match[2] or row[0].lower().startswith("adj")
            cells[StatisticKind.ADJUSTED_R2 if is_adjusted else StatisticKind.R2] = row[1]
        elif row[0] == "F":
            cells[StatisticKind.F] = row[1]
        elif previous[-2:] == ["F", "Significance F"] and len(row) == len(previous) + 1:
            cells[StatisticKind.F], cells[StatisticKind.F_P] = row[-2:]
            unjudged.append("sums of squares")
        else:
            unjudged.append(f"row {row[0]!r}")
    return cells, unjudged
