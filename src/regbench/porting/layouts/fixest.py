"""The summaries of pyfixest and of R's fixest, whose table is that of `summary.lm`."""

import re
from dataclasses import replace

from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.fixed_effects import convert_cov_type
from regbench.porting.layouts import delimited
from regbench.porting.layouts.table import CoefficientTable, find_table_header, search_group

_FAMILIES = {"OLS": "gaussian", "Poisson": "poisson"}


def parse_pyfixest(text: str) -> CoefficientTable | None:
    if not (header := find_table_header(r"^\| Coefficient ++\| ++Estimate \|.*\n", text)):
        return None
    lines = re.findall(r"(?m)^\| (.*) \|$", text[header.start() :])
    return delimited.parse_rows([[cell.strip() for cell in line.split(" | ")] for line in lines])


def add_declaration(table: CoefficientTable, text: str) -> CoefficientTable:
    """Add the family, the covariance type and the effects, if `text` is one of these summaries."""
    name = search_group(r"^(?:Estimation: ++|(?=\w++ estimation, ))(\w++)", text)
    effects = search_group(r"(?:^Fixed-|, Fixed )effects: (?!0$|None$)(.+)", text)
    if name is None or (name == "GLM" and not effects):
        return table
    label = search_group(r"^(?:Standard-errors|Inference): ++(\S++)", text)
    family = _FAMILIES.get(name)
    cov_type = label and convert_cov_type(label, family, bool(effects))
    unsupported = None if family else f"{name} estimation"
    declaration = ModelDeclaration(family, cov_type=cov_type, unsupported=unsupported)
    columns = re.sub(r": [\d,]*\d", "", effects or "").replace("+", ",").replace(" ", "")
    unjudged = [*table.unjudged, "measures of fit"]
    return replace(table, declaration=declaration, absorbed=columns, unjudged=unjudged)
