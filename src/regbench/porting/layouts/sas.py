"""The listing of SAS's REG, GLM, LOGISTIC and GENMOD, and their ParameterEstimates data sets."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise, takewhile

from regbench.evaluation.rounding import StatisticKind
from regbench.fitted.declarations import ModelDeclaration
from regbench.porting.layouts.table import (
    CELL_PATTERN,
    QUASI_LIKELIHOOD,
    CoefficientTable,
    find_table_header,
    normalize_family,
    parse_positive,
    search_group,
)
from regbench.porting.printed_statistics import search_statistics

LOGISTIC = "sas.LOGISTIC"
PROCEDURES = ("REG", "GLM", "LOGISTIC", "GENMOD")
_HEADER = r"^ *+(?:Parameter|Variable) ++(?:Label ++)?(?:DF ++)?Estimate ++Error\b.*\n"
_STATISTIC_PATTERNS = {
    StatisticKind.R2: r"(?:Root MSE ++\S++ ++R-Square ++|^ *+R-Square ++Coeff Var.*+\s++)(\S++)",
    StatisticKind.ADJUSTED_R2: r"Adj R-Sq ++(\S++)",
    StatisticKind.F: r"^ *+Model ++\d++(?: ++\S++){2} ++(\S++) ++\S++$",
    StatisticKind.F_P: r"^ *+Model ++\d++(?: ++\S++){3} ++(\S++)$",
    StatisticKind.DEVIANCE: r"^ *+Deviance ++\d++ ++(\S++)",
}


def parse_listing(text: str) -> CoefficientTable | None:
    if not (header := find_table_header(_HEADER, text)):
        return None
    preamble = text[: header.start()]
    procedure = ["", *re.findall(r"The (\w+) Procedure", preamble)][-1]
    has_chi_square = "Chi" in header[0]
    has_limits = "Limits" in header[0].partition("Pr")[0]  # before the tests, as in GENMOD
    procedure = procedure or ("GENMOD" if has_limits else "LOGISTIC" if has_chi_square else "REG")
    lines = filter(None, text[header.end() :].splitlines())
    rows = list(takewhile(bool, (_split_row(line.split(), header[0]) for line in lines)))
    t_index = 6 if has_limits else 4
    names, dfs, estimates, errors, t, p = (
        [row[index] if index < len(row) else "" for row in rows]
        for index in (0, 1, 2, 3, t_index, t_index + 1)
    )
    tests = {StatisticKind.P: p} if has_chi_square else {StatisticKind.T: t, StatisticKind.P: p}
    table = CoefficientTable(
        names,
        estimates,
        errors,
        _parse_declaration(preamble, procedure),
        estimator=f"sas.{procedure}",
        tests=tests,
        distribution="z" if has_chi_square else "t",
        statistics=search_statistics(_STATISTIC_PATTERNS, preamble),
        unjudged=["Wald χ²"] * has_chi_square + ["confidence intervals"] * ("Limits" in header[0]),
    )
    return remove_ancillary_rows(table, dfs) if procedure == "GENMOD" else table


def _split_row(tokens: list[str], header: str) -> list[str]:
    """Return the name with its levels, DF and the values, or [] if `tokens` are not such a row."""
    values = [*takewhile(re.compile(f"<?{CELL_PATTERN}|B|-?Infty").fullmatch, tokens[:0:-1])][::-1]
    if "DF" not in header:  # GLM fills every column, and flags an estimate that is not unique
        value_count = 6 if "Limits" in header else 4
        flag_count = int(values[-value_count:][:1] == ["B"])
        values = values[-value_count - flag_count :]
        row = ["", *(value for value in values if value != "B")]
    else:  # a level can be a number too, so the row's values start at the last possible DF
        starts = [
            index
            for index, (df, estimate) in enumerate(pairwise(values[:-1]))
            if df in ("0", "1", "B") and estimate != "."
        ]
        row = values = values[starts[-1] :] if starts else []
    name_tokens = tokens[:1] if "Label" in header else tokens[: len(tokens) - len(values)]
    return [" ".join(name_tokens), *row] if len(row) > 2 else []


def _parse_declaration(preamble: str, procedure: str) -> ModelDeclaration:
    if procedure not in PROCEDURES:
        return ModelDeclaration(unsupported=f"PROC {procedure}")
    if procedure in ("REG", "GLM"):
        return ModelDeclaration("gaussian")
    family = search_group(r"^ *+Distribution {2,}+(.+)", preamble)
    link = search_group(r"^ *+Link Function {2,}+(.+)", preamble)
    if procedure == "LOGISTIC":
        model = search_group(r"^ *+Model {2,}+([a-z].+)", preamble) or "binary "
        if not model.startswith("binary "):
            return ModelDeclaration(unsupported=f"PROC LOGISTIC's {model} model")
        family, link = "binomial", model.removeprefix("binary ")
    event = search_group(
        r"(?:Probability modeled is|probability that) \w++ ?= ?'?([^'\n]*)", preamble
    )
    positive_class = event and event.removesuffix(".")
    return ModelDeclaration(*normalize_family(family, link), positive_class=positive_class)


def remove_ancillary_rows(table: CoefficientTable, dfs: Sequence[str]) -> CoefficientTable:
    """Move GENMOD's last rows into the declaration. A row's DF is 0 if its value was fixed."""
    declaration, end, theta = table.declaration, len(table.names), None
    while end > 1 and (name := table.names[end - 1]) in ("Scale", "Dispersion", "Power"):
        end -= 1
        is_fixed, value = dfs[end] == "0", parse_positive(table.estimates[end])
        if name == "Scale":
            if value != 1 or not is_fixed:
                cov_type = QUASI_LIKELIHOOD if is_fixed else "maximum-likelihood scale"
                declaration = replace(declaration, cov_type=cov_type)
        elif name == "Power":
            declaration = replace(declaration, family_name="tweedie", family_parameter=value)
        elif declaration.family_name == "tweedie":
            declaration = replace(declaration, cov_type="maximum-likelihood scale")
        else:
            theta = value and 1 / value
            declaration = replace(
                declaration,
                family_name="negative-binomial",
                family_parameter=theta if is_fixed else None,
            )
    return replace(
        table,
        names=table.names[:end],
        estimates=table.estimates[:end],
        standard_errors=table.standard_errors and table.standard_errors[:end],
        declaration=declaration,
        suggests_glm=True,
        tests={kind: column[:end] for kind, column in table.tests.items()},
        unjudged=[*table.unjudged, *["dispersion"] * (theta is None)],
        theta=theta,
    )
