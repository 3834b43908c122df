"""`regbench diff`: compare two printed tables of estimates."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from regbench.diff.comparison import add_verdicts, compare_sides, explain_errors
from regbench.diff.estimates import Estimates
from regbench.diff.outputs import Tolerance
from regbench.diff.rows import Rows
from regbench.diff.sides import Side
from regbench.errors import InputError
from regbench.execution.problem_description import build_term_structure
from regbench.fitted.declarations import ModelDeclaration
from regbench.fitted.term_mapping import map_by_name
from regbench.inputs.request import Request
from regbench.links import LINKS
from regbench.porting.coefficient_tables import CoefficientTable, read_coefficient_table
from regbench.porting.coefficients import (
    DOUBLE_ROUNDING_FACTOR,
    R_GLM_CONVERGENCE_ERROR,
    verify_coefficients,
)
from regbench.porting.printed_numbers import detect_decimal_separator, parse_printed_column
from regbench.porting.problems import load_single_problem, resolve_model_kind
from regbench.results.difference import DiffResult, QuantityDifference
from regbench.results.schema import RunResults, Verdict

_TERMS_ADVICE = "Select its terms with --target, --features, --categorical or --formula."
# Every program has the same name for these, so different names are different functions.
_COMPARABLE_LINKS = {*LINKS, "probit", "cloglog"}


@np.errstate(all="ignore")
def compare_tables(first: Path, second: Path, request: Request) -> DiffResult:
    """With `request.data`, also convert other baseline levels, and judge each."""
    paths, tables, rows = (first, second), [], None
    for path in paths:
        with explain_errors(str(path)):
            tables.append(read_coefficient_table(path))
    if request.data:
        kinds: list[str] = []
        for table in tables if not request.explicit_model else ():
            with suppress(InputError):  # a family that has no reference
                kinds += filter(None, [resolve_model_kind(table.declaration, None)])
        request = request.apply_options({"model": kinds[0]} if kinds else {})
        problem = load_single_problem(request)
        design = problem.design.to_dense()
        rows = Rows(design, design, build_term_structure(problem))
    sides = []
    for path, table in zip(paths, tables, strict=True):
        with explain_errors(str(path), _TERMS_ADVICE):
            sides.append(_convert_table(str(path), table, request, rows))
    result, _ = compare_sides(sides[0], sides[1], rows, Tolerance(request.dtype, request.rtol))
    notes = [
        f"{path}: {note}" for path, table in zip(paths, tables, strict=True) for note in table.notes
    ]
    notes.append("Printed digits widen it. Other printed statistics are not compared.")
    links = [_get_link_name(table.declaration) for table in tables]
    if links[0] != links[1] and set(links) <= _COMPARABLE_LINKS:
        sentence = f"The first has the {links[0]} link, and the second has the {links[1]} link."
        difference = QuantityDifference("links", Verdict.DISAGREE, sentences=(sentence,))
        result = replace(result, quantities=(*result.quantities, difference))
    result = replace(result, notes=(*result.notes, *notes))
    if rows:
        runs = [_verify_table(path, request) for path in paths]
        result = add_verdicts(result, runs, "regbench run --coefficients")
    return result


def _get_link_name(declaration: ModelDeclaration) -> str | None:
    return (
        declaration.family.link
        if declaration.family_name and declaration.family
        else declaration.link
    )


def _convert_table(name: str, table: CoefficientTable, request: Request, rows: Rows | None) -> Side:
    """A missing estimate marks an omitted term, and counts as 0."""
    if repeated := [term for term, count in Counter(table.names).items() if count > 1]:
        raise InputError(f"the term {repeated[0]!r} is in several rows; keep one")
    family = table.declaration.family
    is_glm = bool(table.declaration.family_name) and not (family and family.is_least_squares)
    columns = table.estimates, table.standard_errors or [""] * len(table.names)
    separator = request.selection.decimal or detect_decimal_separator([*columns[0], *columns[1]])
    values, rounding, stderr, stderr_rounding = (
        np.where(np.isnan(array), 0, array)[:, None]
        for cells, digit_count in zip(columns, table.exponent_digits, strict=True)
        for array in parse_printed_column(cells, separator, digit_count)
    )
    if np.isnan(parse_printed_column(table.estimates, separator)[0]).all():
        raise InputError("every estimate is missing")
    if table.is_r_summary:
        rounding = DOUBLE_ROUNDING_FACTOR * rounding + is_glm * R_GLM_CONVERGENCE_ERROR * stderr
        stderr_rounding *= DOUBLE_ROUNDING_FACTOR
    estimates = Estimates(
        table.names,
        values,
        map_by_name(rows.naming_context.X, rows.structure, table.names).matrix if rows else None,
        stderr if stderr.any() else None,
        rounding,
        stderr_rounding,
        is_glm,
    )
    return Side(name, {}, estimates)


def _verify_table(path: Path, request: Request) -> RunResults | None:
    with suppress(InputError):
        return verify_coefficients(replace(request, coefficients=str(path)))
    return None
