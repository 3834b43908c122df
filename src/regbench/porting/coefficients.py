"""`--coefficients FILE`: judge saved estimates to the digits that were printed."""

from dataclasses import replace

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.rounding import PrintedRounding
from regbench.execution.problem_description import build_term_structure
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.coefficient_tables import CoefficientTable, read_coefficient_table
from regbench.porting.printed_numbers import detect_decimal_separator, parse_printed_column
from regbench.porting.problems import load_single_problem
from regbench.protocol import Array, Fit
from regbench.results.output import expand_home
from regbench.results.schema import RunResults
from regbench.runner.verification import judge_answer
from regbench.worker.term_mapping import UnmatchedTermsError, map_by_name

_DOUBLE_ROUNDING_FACTOR = 1.1  # rounding to d + 1 digits and then to d errs by up to 0.55 units
# IRLS reports standard errors from the weights before its last step, which is about 1e-4 long.
_GLM_STDERR_TOLERANCE = 1e-3


def verify_coefficients(request: Request) -> RunResults:
    """Judge the table in `request.coefficients` on the request's one dataset."""
    assert request.coefficients
    path = expand_home(request.coefficients)
    prefix = f"--coefficients {request.coefficients}"
    if not request.data:
        raise InputError(f"{prefix}: also name the data that the model was fitted to.")
    try:
        table = read_coefficient_table(path)
        is_explicit = request.explicit_model or request.model != "ols"
        kind = table.declaration.resolve_model_kind(request.model if is_explicit else None)
    except (InputError, OSError) as error:
        raise InputError(f"{prefix}: {str(error).rstrip('.')}.") from None
    request = table.declaration.adopt_cov_type(replace(request, model=kind or request.model))
    problem = load_single_problem(request)
    try:
        fit, rounding, notes = _convert_table(table, problem, request)
    except UnmatchedTermsError as error:
        raise InputError(
            f"{prefix}: {error}. Select the model's terms with --target, --features, "
            "--categorical or --formula."
        ) from None
    except InputError as error:
        raise InputError(f"{prefix}: {error}.") from None
    fit, class_notes = table.declaration.align_positive_class(fit, problem)
    problem = replace(problem, notes=(*problem.notes, *table.notes, *class_notes, *notes))
    return judge_answer(
        request,
        problem,
        path.name,
        request.dtype,
        fit,
        declared_cov_type=table.declaration.cov_type,
        rounding=rounding,
    )


def _convert_table(
    table: CoefficientTable, problem: Problem, request: Request
) -> tuple[Fit, PrintedRounding, list[str]]:
    """Return the answer and its rounding for the problem's terms, and notes on what is omitted."""
    cells = [*table.estimates, *(table.standard_errors or ())]
    try:
        separator = detect_decimal_separator(cells)
    except InputError:
        if not request.selection.decimal:
            raise
        separator = request.selection.decimal
    scale = _DOUBLE_ROUNDING_FACTOR if table.is_rounded_twice else 1.0
    estimates, half_units = parse_printed_column(
        table.estimates, separator, table.exponent_digits[0]
    )
    mapping = map_by_name(problem.X, build_term_structure(problem), table.names)
    parameters = mapping.convert_estimates(estimates)
    rows = slice(0 if problem.intercept else 1, None)
    matrix = np.abs(mapping.matrix[rows])
    fit = Fit(parameters[0], parameters[1:], method="estimates read from a file")
    is_reference_level = np.zeros(len(estimates), bool)
    stderr: Array | None = None
    stderr_half_units: Array | None = None
    notes = []
    if table.standard_errors:
        errors, error_half_units = parse_printed_column(
            table.standard_errors, separator, table.exponent_digits[1]
        )
        # Stata and SAS print a base level or an omitted term as 0, with no standard error.
        is_reference_level = (estimates == 0) & ~(errors > 0)
        if problem.model.loss != "squared":
            error_half_units += _GLM_STDERR_TOLERANCE * np.nan_to_num(errors)
        estimated = matrix * ~(is_reference_level | np.isnan(estimates))
        # The standard error of a sum of estimates would need their covariances.
        summand_counts = np.count_nonzero(estimated, axis=1)
        sources = estimated.argmax(axis=1)
        stderr = np.where(summand_counts == 1, errors[sources] * estimated.max(axis=1), np.nan)
        stderr_half_units = scale * error_half_units[sources]
        labels = np.array(["(intercept)", *problem.terms])[rows][summand_counts > 1].tolist()
        if labels:
            notes.append(
                "The file uses other baseline levels, so the standard errors of "
                f"{join_quoted_names(labels)} are not judged."
            )
    coef_half_units = scale * matrix @ np.where(is_reference_level, 0.0, half_units)
    return replace(fit, stderr=stderr), PrintedRounding(coef_half_units, stderr_half_units), notes
