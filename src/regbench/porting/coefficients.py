"""`--coefficients FILE`: judge saved estimates to the digits that were printed."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.reported_statistics import GLM_STDERR_RTOL
from regbench.evaluation.rounding import PrintedRounding, PrintedStatistic, StatisticKind
from regbench.fitted.term_mapping import TermMapping, UnmatchedTermsError
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.coefficient_tables import REFUSAL_ADVICE, read_coefficient_table
from regbench.porting.layouts.r import GLMNET
from regbench.porting.layouts.table import QUASI_LIKELIHOOD, CoefficientTable
from regbench.porting.printed_codings import select_reading
from regbench.porting.printed_numbers import detect_decimal_separator, parse_printed_interval
from regbench.porting.problems import (
    NoReferenceError,
    adopt_cov_type,
    adopt_positive_class,
    align_positive_class,
    is_alpha_dispersion,
    load_single_problem,
    resolve_model_options,
)
from regbench.protocol import DEFAULT_TWEEDIE_POWER, Array, Fit
from regbench.results.output import expand_home
from regbench.results.schema import RunResults
from regbench.runner.verification import judge_answer

DOUBLE_ROUNDING_FACTOR = 1.1  # R rounds to d + 1 digits and then to d: up to 0.55 units
# In standard errors. R's glm stops at a deviance change of 1e-8, and summary can print more digits.
R_GLM_CONVERGENCE_ERROR = 1e-6
_STDERR_RTOL = 1e-6  # a table or its data may have been saved in float32
_FRACTION_KINDS = (StatisticKind.P, StatisticKind.F_P, StatisticKind.R2, StatisticKind.ADJUSTED_R2)
_COVARIANCE_KINDS = (StatisticKind.T, StatisticKind.P, StatisticKind.F, StatisticKind.F_P)


def verify_coefficients(request: Request) -> RunResults:
    """Judge the table in `request.coefficients` on the request's one dataset."""
    return judge_coefficients(request)[0]


def judge_coefficients(request: Request) -> tuple[RunResults, Problem]:
    """Also return the problem, which has the table's model, baseline levels and contrasts."""
    assert request.coefficients
    path = expand_home(request.coefficients)
    if not request.data:
        raise InputError(f"--coefficients {path}: also name the data that the model was fitted to.")
    with _explain_errors(path):
        table = read_coefficient_table(path, request.selection.encoding)
        request = adopt_model(table, request)
        _check_parameters(table, request)
    request = adopt_cov_type(table.declaration, request)
    problem = load_single_problem(request)
    if is_alpha_dispersion(problem):
        table = table.remove_alpha_row()
    table = _exclude_unjudged(table, problem, request)
    with _explain_errors(path):
        problem, fit, rounding = _convert_table(table, problem, request)
    results = judge_answer(
        request,
        problem,
        path.name,
        request.dtype,
        fit,
        declared_cov_type=table.declaration.cov_type,
        rounding=rounding,
    )
    if results.exit_status:
        with _explain_errors(path):
            _check_assumed_model(table, problem, fit, request)
    return results, problem


def _check_assumed_model(
    table: CoefficientTable, problem: Problem, fit: Fit, request: Request
) -> None:
    """Raise `InputError` if `table`, which failed, may be right for another model or target."""
    is_target_assumed = not (request.selection.target or request.selection.formula)
    if is_target_assumed and table.target not in ("", "y", problem.target):
        raise InputError(
            f"its dependent variable is {table.target!r}, and the default target is "
            f"{problem.target!r}. Give --target, or --formula for an expression"
        )
    is_assumed = not (table.declaration.family_name or _names_model(request))
    # statsmodels prints z for least squares too.
    may_be_glm = table.suggests_glm or table.is_exponentiated or table.distribution == "z"
    if is_assumed and may_be_glm and problem.model.family.is_least_squares:
        raise InputError(
            "it has the layout of a GLM and names no family. "
            "Give --model, or --model ols if it is least squares"
        )
    is_scaled = any("scale(" in name for name in (table.target, *table.names))
    if is_scaled and table.estimator.startswith("statsmodels.") and request.selection.formula:
        raise InputError(
            "patsy's scale() has the divisor n, and that of --formula has n - 1. "
            "Judge the fitted result with regbench.verify_model"
        )
    if table.estimator == "statsmodels.NegativeBinomial" and _has_nb1_dispersion(fit, problem):
        raise InputError(f"its alpha is that of NB1, which has no reference. {REFUSAL_ADVICE}")


@np.errstate(all="ignore")
def _has_nb1_dispersion(fit: Fit, problem: Problem) -> bool:
    """Whether α = 1 / θ maximizes, within 1%, the likelihood with the variance μ (1 + α)."""
    from scipy.stats import nbinom

    mu = np.exp(fit.intercept + problem.design.multiply(np.asarray(fit.coef)) + problem.row_offsets)
    alphas = np.array([[0.98], [1], [1.02]]) / (fit.theta or np.nan)
    return bool(nbinom.logpmf(problem.y, mu / alphas, 1 / (1 + alphas)).sum(axis=1).argmax() == 1)


@contextmanager
def _explain_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        message = f"--coefficients {path}: {str(error).rstrip('.')}."
        if isinstance(error, UnmatchedTermsError):
            message += (
                " Select the model's terms with --target, --features, --categorical or --formula."
            )
        raise InputError(message) from None


def _names_model(request: Request) -> bool:
    return request.explicit_model or request.model != Request.model


def adopt_model(table: CoefficientTable, request: Request) -> Request:
    """Return `request` with the family, link, power and θ that `table` declares."""
    options = {name: getattr(request, name) for name in ("link", "power", "theta")}
    options["model"] = request.model if _names_model(request) else None
    try:
        declared = resolve_model_options(table.declaration, options)
    except NoReferenceError as error:
        raise InputError(f"{error}. {REFUSAL_ADVICE}") from None
    if not 1 < declared.get("power", DEFAULT_TWEEDIE_POWER) < 2:
        raise InputError(f"its Tweedie power is {declared['power']:g}; expected one in (1, 2)")
    return replace(request, **declared)


def _check_parameters(table: CoefficientTable, request: Request) -> None:
    """Raise `InputError` if neither `table` nor `request` gives a parameter of the model."""
    name = table.declaration.family_name
    if name == "tweedie" and request.power is None:
        raise InputError("it does not print the Tweedie power. Give --power")
    if name == "negative-binomial" and table.estimator == "statsmodels.GLM" and not request.theta:
        raise InputError("it does not print its fixed alpha. Give --theta, which is 1 / alpha")
    if table.absorbed and not request.selection.has_effects:
        raise InputError(f"the model has fixed effects. Give --absorb {table.absorbed}")
    if table.estimator == GLMNET and not (request.alpha and _names_model(request)):
        raise InputError(
            "glmnet prints neither its family nor its penalty. Give --model, --alpha and "
            "--l1-ratio, and --standardize unless the fit had standardize = FALSE"
        )


def _exclude_unjudged(
    table: CoefficientTable, problem: Problem, request: Request
) -> CoefficientTable:
    if table.has_optional_inference and not request.names_cov_type:
        unjudged = ["values in parentheses"] * bool(table.standard_errors or table.tests)
        table = replace(
            table, standard_errors=None, tests={}, unjudged=[*table.unjudged, *unjudged]
        )
    # A pseudo-R² depends on an estimated scale, and its null model has another θ.
    estimates_theta = problem.model.family.parameter_name == "theta" and not request.theta
    is_scaled = estimates_theta or table.declaration.cov_type == QUASI_LIKELIHOOD
    labels = {StatisticKind.R2: "pseudo-R²"} if is_scaled else {}
    if table.is_r_summary and problem.offset is not None:
        # Some versions of summary.lm count the offset as explained variance.
        labels = {kind: kind.label for kind in table.statistics if kind != StatisticKind.DEVIANCE}
    statistics = {kind: cell for kind, cell in table.statistics.items() if kind not in labels}
    unjudged = [label for kind, label in labels.items() if kind in table.statistics]
    return replace(table, statistics=statistics, unjudged=[*table.unjudged, *unjudged])


def _convert_table(
    table: CoefficientTable, problem: Problem, request: Request
) -> tuple[Problem, Fit, PrintedRounding]:
    """Return the problem in the table's coding, and the answer and its rounding for its terms."""
    cells = [*table.estimates, *(table.standard_errors or ()), *table.statistics.values()]
    cells += [cell for column in table.tests.values() for cell in column]
    try:
        separator = detect_decimal_separator(cells)
    except InputError:
        if not request.selection.decimal:
            raise
        separator = request.selection.decimal
    scale = DOUBLE_ROUNDING_FACTOR if table.is_r_summary else 1.0
    estimates, half_units, errors, error_half_units = table.parse_columns(separator)
    reading = select_reading(table, estimates, errors, problem, request)
    problem, mapping, parameters = reading.problem, reading.mapping, reading.parameters
    rows = slice(0 if problem.intercept else 1, None)
    fit = Fit(parameters[0], parameters[1:], method="estimates read from a file")
    fit = replace(fit, estimator=table.estimator, theta=table.theta)
    declaration, problem = adopt_positive_class(table.declaration, problem)
    fit, notes = align_positive_class(declaration, fit, problem)
    class_sign = -1.0 if notes else 1.0
    if reading.codings:
        notes.append("The file uses other baseline levels or contrasts, and is judged in those.")
    is_reference_level = _find_reference_levels(mapping, estimates, errors)
    is_estimated = ~(is_reference_level | np.isnan(estimates))
    factors = class_sign * mapping.matrix[rows] * is_estimated
    # Inference on a sum of estimates would need their covariances.
    summand_counts = np.count_nonzero(factors, axis=1)
    sources = np.abs(factors).argmax(axis=1)
    source_factors = np.where(summand_counts == 1, factors.sum(axis=1), np.nan)
    unjudged = []
    parameter_names = np.array(["(intercept)", *problem.terms])[rows]
    labels = parameter_names[summand_counts > 1].tolist()
    if labels and (table.standard_errors or table.tests):
        subject = f"standard errors and tests of {join_quoted_names(labels)}"
        unjudged.append(subject)
        notes.append(f"The file uses other baseline levels, so the {subject} are not judged.")
    if not np.isnan(errors).all():
        fit = replace(fit, stderr=errors[sources] * np.abs(source_factors))
        is_absent = (summand_counts == 1) & (np.isnan(errors) & (estimates != 0))[sources]
        if absent := parameter_names[is_absent].tolist():
            unjudged.append(f"standard errors of {join_quoted_names(absent)} (none given)")
    if request.rtol is None:
        error_half_units += _STDERR_RTOL * np.nan_to_num(errors)
    if not problem.model.family.is_least_squares:
        error_half_units += GLM_STDERR_RTOL * np.nan_to_num(errors)
        if table.is_r_summary and request.rtol is None:
            half_units += R_GLM_CONVERGENCE_ERROR * np.nan_to_num(errors)

    statistics, r2_half_unit = [], 0.0
    has_intercept = _has_intercept_term(mapping.matrix[:, is_estimated])
    if problem.absorbed is not None:
        unjudged += ["the constant"] * has_intercept
        has_intercept = True
    if table.is_exponentiated and problem.intercept and not has_intercept:
        raise InputError("it has ratios and no constant; export the coefficients")
    has_other_covariance = table.declaration.cov_type not in (None, request.cov_type)
    for kind, index, cell, sign in _iter_statistic_cells(table, sources, source_factors):
        interval = parse_printed_interval(cell, separator, scale, kind in _FRACTION_KINDS)
        if interval is None or (has_other_covariance and kind in _COVARIANCE_KINDS):
            unjudged.append(f"{'some ' * (interval is None and index is not None)}{kind.label}")
            continue
        low, high = sorted(sign * end for end in interval)
        if kind == StatisticKind.R2:
            fit = replace(fit, r2=(low + high) / 2, r2_centred=has_intercept)
            r2_half_unit = (high - low) / 2 if np.isfinite(high) else 0.0
        else:
            text = cell if sign > 0 else f"{(low + high) / 2:.7g} (with the sign converted)"
            statistics.append(PrintedStatistic(kind, text, low, high, index))
    rounding = PrintedRounding(
        coef=scale * np.abs(mapping.matrix[rows]) @ np.where(is_reference_level, 0.0, half_units),
        stderr=scale * error_half_units[sources],
        r2=r2_half_unit,
        statistics=tuple(statistics),
        distribution=table.distribution,
        has_intercept=has_intercept,
        unjudged=(*unjudged, *table.unjudged),
    )
    return replace(problem, notes=(*problem.notes, *table.notes, *notes)), fit, rounding


def _find_reference_levels(mapping: TermMapping, estimates: Array, errors: Array) -> Array:
    """Mark the base levels and omitted terms, which Stata and SAS print as 0 with no error.

    A small estimate can be rounded to the same cells, but its term is not linearly dependent.
    """
    is_reference_level: Array = (estimates == 0) & ~(errors > 0)
    for index in np.flatnonzero(is_reference_level):
        probe = np.where(np.arange(len(estimates)) == index, np.nan, 0.0)
        is_reference_level[index] = not np.isnan(mapping.convert_estimates(probe)).any()
    return is_reference_level


def _has_intercept_term(matrix: Array) -> bool:
    """Return whether a column of `TermMapping.matrix` is the constant alone."""
    return bool(((matrix[0] != 0) & ~matrix[1:].any(axis=0)).any())


def _iter_statistic_cells(
    table: CoefficientTable, sources: Array, source_factors: Array
) -> Iterator[tuple[StatisticKind, int | None, str, float]]:
    """Yield each statistic's kind, parameter index, cell, and sign in the problem's coding.

    Parameter i is `source_factors[i]` times the estimate in row `sources[i]`, unless that is NaN.
    """
    for kind, column in table.tests.items():
        if all(cell.startswith("(") for cell in column if cell):  # otherwise they negate a value
            column = [cell.strip("()") for cell in column]
        for index in np.flatnonzero(~np.isnan(source_factors)).tolist():
            sign = np.sign(source_factors[index]) if kind == StatisticKind.T else 1.0
            yield kind, index, column[sources[index]], float(sign)
    for kind, cell in table.statistics.items():
        yield kind, None, cell, 1.0
