"""Read terms, estimates and standard errors from a CSV file or a printed model summary."""

import re
from dataclasses import replace
from pathlib import Path

from regbench.datasets.loading import read_cells, read_text
from regbench.errors import InputError
from regbench.porting.layouts import delimited, esttab, fixest, r, sas, stata, statsmodels
from regbench.porting.layouts.table import MAX_LINE_LENGTH, CoefficientTable, search_group
from regbench.porting.printed_numbers import is_numeric_cell
from regbench.protocol import MAX_TERMS

_MAX_FILE_BYTES = 2**23
_MAX_ROW_COUNT = 2 * MAX_TERMS  # base levels have rows too
_MAX_LINE_COUNT = 10 * MAX_TERMS  # a term can take several lines
_TEXT_PARSERS = (
    *(r.parse_summary, r.parse_glmnet, statsmodels.parse_summary, fixest.parse_pyfixest),
    *(stata.parse_log, sas.parse_listing, esttab.parse_text),
)
# The dependent variable in a statsmodels summary, or in the call that R prints.
_TARGET_PATTERN = r"(?:Dep\. Variable: +|formula = )([\w`].{0,200}?)(?= ~|  | R-squared| No\. Obs)"
# Each group is the name of a model that has no reference, in output that no parser declares.
# `FUN` and `.f` are how lapply and purrr name the function that they call.
_OTHER_MODEL_PATTERNS = (
    r"^ *+Call:\s++(?:\w++:::?)?+(?!(?:g?lm|glm\.nb|(?:cv\.)?glmnet|FUN|\.f)\()([\w.]++)\(",
    r"^ *+((?:Generalized l|L|Nonl)inear mixed(?:-effects)? model|Generalized least squares) fit",
    r"^Approximate significance of (smooth terms)",
    r"^(Varying slopes|TSLS)(?::| estimation)",
    r"^ *+([\w-]++) Estimation Summary",
    r"^ *+Model:[ ,]++(MixedLM|PH Reg|GEE|MNLogit|OrderedModel|ZeroInflated\w++)",
    r"^ *+(Penalized log likelihood|Multiple-imputation|Prais.Winsten|Cochrane.Orcutt)",
    r"^ *+(Survey: .*regression|Instrumental.variables)",
    r"\b(GEE) Parameter Estimates",
    r"Analysis of (Penalized|Conditional) Maximum Likelihood",
    r"""\b(ran_pars|y\.level|HazardRatio)\b""",
)
REFUSAL_ADVICE = (
    "Export the estimates of a model that --model names, or export terms and estimates as CSV and "
    "compare two such files with regbench diff"
)
_EXPORT_ADVICE = (
    "Export a CSV file with the columns term, estimate and std.error, or the text of summary() in "
    "R or statsmodels, of a Stata log or of a SAS listing"
)


def read_coefficient_table(path: Path, encoding: str | None = None) -> CoefficientTable:
    """Raises `InputError`, whose message does not name the file.

    encoding: the data's, which applies only if the file's own is not recognised.
    """
    try:
        text, encoding = _read_limited_text(path, None), None
    except InputError:
        text = _read_limited_text(path, encoding)
    if "PanelOLS Estimation Summary" in text:
        raise InputError(
            "the summary of PanelOLS is not read. Export its params and std_errors as CSV, or pass "
            "the result to regbench.verify_model"
        )
    for pattern in _OTHER_MODEL_PATTERNS:
        if name := search_group(pattern, text):
            raise _build_refusal(name)
    if "iterations to convergence" in text:
        raise _build_refusal("nls")
    tables = [table for parse in _TEXT_PARSERS if (table := parse(text))]
    if len(tables) > 1:
        raise InputError(f"it holds {len(tables)} tables of coefficients; keep one")
    procedure = search_group(r"The ([A-Z]+) Procedure", text)
    if not tables and procedure and procedure not in sas.PROCEDURES:
        raise _build_refusal(f"PROC {procedure}")
    table = tables[0] if tables else delimited.parse_rows(read_cells(path, encoding))
    table = fixest.add_declaration(table, text)
    table = replace(table, target=search_group(_TARGET_PATTERN, text) or "")
    if len(table.names) > _MAX_ROW_COUNT:
        raise InputError(f"it has {len(table.names):,} terms, and the limit is {MAX_TERMS:,}")
    invalid = next((cell for cell in table.estimates if not is_numeric_cell(cell)), None)
    if invalid is None and table.names:
        return table
    if table.declaration.unsupported:
        raise _build_refusal(table.declaration.unsupported)
    reason = "it holds no coefficients" if invalid is None else f"{invalid!r} is not a number"
    raise InputError(f"{reason}. {_EXPORT_ADVICE}")


def _build_refusal(model_name: str) -> InputError:
    return InputError(f"the objective of {model_name} has no reference. {REFUSAL_ADVICE}")


def _read_limited_text(path: Path, encoding: str | None) -> str:
    """Return the text without comment prefixes. The limits bound the time of every parser."""
    if not path.is_file():
        raise InputError("there is no such file")
    if path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError("it is over the limit of 8 MiB; expected one row for each term")
    lines = read_text(path, encoding).splitlines()
    if len(lines) > _MAX_LINE_COUNT:
        raise InputError(
            f"it has {len(lines):,} lines, and the limit is {_MAX_LINE_COUNT:,}, "
            f"for {MAX_TERMS:,} terms"
        )
    # knitr prefixes each line of output with "##", and reprex with "#>".
    lines = [re.sub(r"^#[#>] ?", "", line).replace("\xa0", " ").rstrip() for line in lines]
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_LENGTH:
            raise InputError(
                f"line {number} has {len(line):,} characters, and the limit is "
                f"{MAX_LINE_LENGTH:,}; expected one row for each term"
            )
    return "\n".join([*lines, ""])
