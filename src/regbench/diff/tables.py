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
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.links import LINKS
from regbench.porting.coefficient_tables import read_coefficient_table
from regbench.porting.coefficients import (
    DOUBLE_ROUNDING_FACTOR,
    R_GLM_CONVERGENCE_ERROR,
    adopt_model,
    verify_coefficients,
)
from regbench.porting.layouts.table import CoefficientTable
from regbench.porting.printed_codings import Reading, select_reading
from regbench.porting.printed_numbers import detect_decimal_separator
from regbench.porting.problems import is_alpha_dispersion, is_class_negated, load_single_problem
from regbench.protocol import Array
from regbench.results.difference import DiffResult, QuantityDifference
from regbench.results.schema import RunResults, Verdict

_TERMS_ADVICE = "Select its terms with --target, --features, --categorical or --formula."
_ZERO_WEIGHT_RTOL = 1e-9  # a smaller weight in a change of coding is a rounding error


@np.errstate(all="ignore")
def compare_tables(first: Path, second: Path, request: Request) -> DiffResult:
    """With `request.data`, also convert other baseline levels, and judge each."""
    paths, tables, rows = (first, second), [], None
    for path in paths:
        with explain_errors(str(path)):
            tables.append(read_coefficient_table(path, request.selection.encoding))
    adopted, problem = request, None
    if request.data:
        for table in reversed(tables):
            with suppress(InputError):  # a family that has no reference, or not the requested one
                adopted = adopt_model(table, request)
        problem = load_single_problem(adopted)
        design = problem.design.to_dense()
        rows = Rows(design, design, build_term_structure(problem))
    if _has_dispersion_row(tables, problem):
        tables = [table.remove_alpha_row() for table in tables]
    sides = []
    for path, table in zip(paths, tables, strict=True):
        with explain_errors(str(path), _TERMS_ADVICE):
            sides.append(_convert_table(str(path), table, adopted, problem))
    result, _ = compare_sides(sides[0], sides[1], rows, Tolerance(request.dtype, request.rtol))
    notes = ["Printed digits widen it. Other printed statistics are not compared."]
    notes += [
        f"{path}: {note}" for path, table in zip(paths, tables, strict=True) for note in table.notes
    ]
    links = [_get_link_name(table.declaration) for table in tables]
    if links[0] != links[1] and set(links) <= set(LINKS):  # other links have several names
        sentence = f"The first has the {links[0]} link, and the second has the {links[1]} link."
        difference = QuantityDifference("links", Verdict.DISAGREE, sentences=(sentence,))
        result = replace(result, quantities=(*result.quantities, difference))
    result = replace(result, notes=(*result.notes, *notes))
    if rows:
        runs = [
            _verify_table(path, request if table.declaration.family_name else adopted)
            for path, table in zip(paths, tables, strict=True)
        ]
        result = add_verdicts(result, runs)
    return result


def _get_link_name(declaration: ModelDeclaration) -> str | None:
    family, link = declaration.family, declaration.link
    return family.link if family and link != "" else link


def _convert_table(
    name: str, table: CoefficientTable, request: Request, problem: Problem | None
) -> Side:
    """A missing estimate marks an omitted term, and counts as 0."""
    if repeated := [term for term, count in Counter(table.names).items() if count > 1]:
        raise InputError(f"the term {repeated[0]!r} is in several rows; keep one")
    family = table.declaration.family
    is_glm = bool(table.declaration.family_name) and not (family and family.is_least_squares)
    cells = [*table.estimates, *(table.standard_errors or ())]
    columns = table.parse_columns(request.selection.decimal or detect_decimal_separator(cells))
    if np.isnan(columns[0]).all():
        raise InputError("every estimate is missing")
    values, rounding, stderr, stderr_rounding = (
        np.where(np.isnan(c), 0, c)[:, None] for c in columns
    )
    names, matrix = table.names, None
    if problem:
        reading = select_reading(table, columns[0], columns[2], problem, request)
        matrix = _express_in_terms(reading, problem)
        if is_class_negated(table.declaration, problem):
            values = -values
        # `tier 1` is another parameter in effect coding than in treatment coding.
        if contrasts := {c for _, c, _ in reading.codings if c != "treatment"}:
            names = [f"{term} ({', '.join(sorted(contrasts))})" for term in names]
    if table.is_r_summary:
        rounding = DOUBLE_ROUNDING_FACTOR * rounding + is_glm * R_GLM_CONVERGENCE_ERROR * stderr
        stderr_rounding *= DOUBLE_ROUNDING_FACTOR
    estimates = Estimates(
        names,
        values,
        matrix,
        None if np.isnan(columns[2]).all() else stderr,
        rounding,
        stderr_rounding,
        is_glm,
    )
    return Side(name, {}, estimates)


def _has_dispersion_row(tables: list[CoefficientTable], problem: Problem | None) -> bool:
    """Whether the data, or a summary with an estimated θ, show that `alpha` is not a term."""
    if problem:
        return is_alpha_dispersion(problem)
    return any(table.theta and "alpha" not in table.names for table in tables)


def _express_in_terms(reading: Reading, problem: Problem) -> Array:
    """Return `TermMapping.matrix` for `problem`, whose factors may have another coding."""
    if not reading.codings:
        return reading.mapping.matrix
    design = np.column_stack(
        [np.full(len(problem.y), problem.intercept), problem.design.to_dense()]
    )
    columns = reading.mapping.convert_rows(reading.problem.design.to_dense())
    scales = np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    weights = np.linalg.lstsq(design / scales, columns)[0]
    weights[np.abs(weights) < _ZERO_WEIGHT_RTOL * np.abs(columns).max(axis=0)] = 0
    return np.asarray(weights / scales[:, None])


def _verify_table(path: Path, request: Request) -> RunResults | str:
    with suppress(InputError):
        return verify_coefficients(replace(request, coefficients=str(path)))
    return "For the reason, use regbench run --coefficients."
