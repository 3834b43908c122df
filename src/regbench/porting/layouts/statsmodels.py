"""statsmodels' `summary()`, its `as_csv()`, and `summary2()`."""

import re
from dataclasses import replace

from regbench.evaluation.rounding import StatisticKind
from regbench.families import Family, find_family
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.statsmodels_results import STATSMODELS_FAMILIES
from regbench.porting.layouts.table import (
    CELL_PATTERN,
    QUASI_LIKELIHOOD,
    CoefficientTable,
    find_table_header,
    normalize_family,
    search_group,
)
from regbench.porting.printed_statistics import read_summary_statistics

# `as_csv()` has the same layout, with commas between the columns.
_HEADER = r"^ *+(?:(?:coef +std err|Coef\. +Std\.Err\.) .*\n-+|, +coef +, +std err .*)\n"
_VALUE_COUNT = 6  # the estimate, its standard error, t, p and two confidence limits


def parse_summary(text: str) -> CoefficientTable | None:
    if not (header := find_table_header(_HEADER, text)):
        return None
    lines = re.split(r"^[=-]++$", text[header.end() :], flags=re.MULTILINE)[0].splitlines()
    separator = "," if "," in header[0] else None
    rows = [[cell.strip() for cell in line.rsplit(separator, _VALUE_COUNT)] for line in lines]
    rows = [r for r in rows if len(r) > _VALUE_COUNT and re.fullmatch(CELL_PATTERN, r[1])]
    model_name = search_group(r"^ *+Model:[ ,]+(\w+)", text) or ""
    family, link = STATSMODELS_FAMILIES.get(model_name, (None, None))
    if glm_family := search_group(r"Model Family:[ ,]+(\w+)", text):
        family, link = glm_family, search_group(r"Link Function:[ ,]+(\w+)", text) or ""
    family, link = normalize_family(family, link)
    # patsy codes a categorical target as two columns, and GLM takes the first as the successes.
    positive_class = search_group(r"""Dep\S{1,6} Variable:[ ,]+\[['"][^[]+\[(.*?)\]['"], """, text)
    cov_type = _parse_cov_type(text, model_name, find_family(family, link))
    unsupported = None if model_name in (*STATSMODELS_FAMILIES, "GLM", "") else model_name
    declaration = ModelDeclaration(family, link, cov_type, positive_class, unsupported=unsupported)
    statistics, unjudged = read_summary_statistics(text, declaration.family)
    has_alpha = model_name == "NegativeBinomial" and rows and rows[-1][0] == "alpha"
    if model_name == "NegativeBinomial" and not has_alpha:  # loglike_method="geometric"
        declaration = replace(declaration, family_parameter=1.0)
    names, estimates, errors, t, p = ([row[index] for row in rows] for index in range(5))
    table = CoefficientTable(
        names,
        estimates,
        errors,
        declaration,
        estimator=f"statsmodels.{model_name}" if model_name else "",
        exponent_digits=(4, 3),
        tests={StatisticKind.T: t, StatisticKind.P: p},
        distribution=search_group(r"P>\|([tz])", header[0]) or "",
        statistics=statistics,
        unjudged=unjudged,
    )
    return table.remove_alpha_row() if has_alpha else table


def _parse_cov_type(text: str, model_name: str, family: Family | None) -> str | None:
    """Return the type that the standard errors have, which can differ from the printed label."""
    label = search_group(r"Covariance Type:[ ,]+([\w-]+)", text)
    # summary2 names a robust type only in its notes.
    label = label or search_group(r"Standard Errors are [^(\[]{0,99}\((\w+)\)", text)
    if label == "CRV1":
        return "cluster"
    if label and label.upper().startswith("HC"):  # only linear models implement HC1 to HC3
        is_glm = model_name == "GLM" or (family is not None and not family.is_least_squares)
        return "HC0" if is_glm else label.upper()
    scale = search_group(r"Scale:[ ,]+(\d[\d.]*)", text) or "1"
    is_scaled = family is not None and not family.has_dispersion and scale.rstrip("0.") != "1"
    return QUASI_LIKELIHOOD if is_scaled and label in (None, "nonrobust") else label
