"""Results and predictions as CSV, and results as a data frame."""

import csv
import io
from collections.abc import Iterable
from itertools import repeat
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from regbench.inputs.problem import Problem
from regbench.links import get_link
from regbench.protocol import Array
from regbench.reports.content import text
from regbench.reports.content.ranking import rank_results
from regbench.reports.content.timing_tables import compute_time_to_digits
from regbench.results.abridgement import abridge_results
from regbench.results.schema import DIGIT_TARGETS, ProblemResult, Result, RunResults

if TYPE_CHECKING:
    import pandas as pd

# Each column's attribute path, from a root in `_build_record`. Append new columns at the end.
_COLUMN_PATHS = {
    "problem": "problem.name",
    "dataset": "problem.dataset",
    "rows": "problem.rows",
    "model": "problem.model.kind",
    "alpha": "problem.model.alpha",
    "threads": "problem.threads",
    "host": "problem.host",
    "exact_r2": "problem.reference.r2",
    "terms": "term_count",
    **{name: f"result.{name}" for name in ("backend", "device", "dtype", "verdict", "digits")},
    **{name: f"result.{name}" for name in ("r2", "cause")},
    "seconds": "result.seconds.median",
    **{f"seconds_{n}": f"result.seconds.{n}" for n in ("low", "high", "first", "transfer")},
    "seconds_import": "result.seconds.imports",
    **{f"memory_{name}": f"result.memory.{name}" for name in ("host", "device")},
    **{f"test_{name}": f"result.test.{name}" for name in ("r2", "rmse", "mae")},
    **{f"cv_{n}": f"result.cv.{n}" for n in ("r2_mean", "r2_sd", "rmse_mean", "rmse_sd")},
    "stderr_digits": "result.stderr_digits",
    "ratio": "time_ratio",
    "fastest": "is_fastest",
    **{name: f"result.{name}" for name in ("method", "own_solver", "cause_kinds", "negligible")},
    **{name: f"result.{name}" for name in ("accepting_option", "warnings", "notes", "deviance")},
    **{name: f"result.{name}" for name in ("max_prediction_error", "max_stderr_distance")},
    "test_log_loss": "result.test.log_loss",
    "cv_log_loss_mean": "result.cv.log_loss_mean",
    "test_unique": "problem.reference.test.unique",
    "cv_unique": "problem.reference.cv.unique",
    "busy": "problem.busy",
    "intercept": "result.intercept",
    **{name: f"result.{name}" for name in ("joint_distance", "unjudged")},
    "sample_count": "sample_count",
    "objective": "problem.objective",
    **{name: f"problem.model.{name}" for name in ("l1_ratio", "standardize")},
    "link": "problem.model.family.link",
    "family_parameter": "problem.model.family.parameter",
    "theta": "result.theta",
    **{name: f"problem.reference.{name}" for name in ("guarantee", "error_bound")},
}
_TIME_TO_DIGITS_COLUMNS = {f"seconds_to_{count}_digits": count for count in DIGIT_TARGETS}
# No other column starts with this prefix, so a term's column cannot collide with one.
_COEFFICIENT_PREFIX = "coef_"
_PREDICTION_BLOCK_ROWS = 8192


def _escape_cell(value: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str):
        return value
    escaped = text.escape_line(value)
    return f"'{escaped}" if escaped.lstrip().startswith(("=", "+", "-", "@")) else escaped


def _resolve_path(roots: dict[str, Any], path: str) -> Any:
    """Follow a dotted path, propagating None. Join a tuple, and convert an enum to a string."""
    root_name, *attributes = path.split(".")
    value = roots[root_name]
    for attribute in attributes:
        value = None if value is None else getattr(value, attribute)
    if isinstance(value, tuple):
        return "; ".join(value)
    return str(value) if isinstance(value, str) else value


def _build_record(problem: ProblemResult, result: Result) -> dict[str, Any]:
    ranking = rank_results(problem.results, result.dtype)
    roots = {
        "problem": problem,
        "result": result,
        "term_count": problem.term_count,
        "sample_count": len(result.seconds.samples) if result.seconds else None,
        "time_ratio": ranking.get_time_ratio(result),
        "is_fastest": result in ranking.winners,
    }
    record = {column: _resolve_path(roots, path) for column, path in _COLUMN_PATHS.items()}
    for column, digit_count in _TIME_TO_DIGITS_COLUMNS.items():
        record[column] = compute_time_to_digits(result, digit_count)
    for term, coefficient in zip(problem.terms, result.coef, strict=False):
        record[_COEFFICIENT_PREFIX + term] = coefficient
    return record


def _build_rows(results: RunResults) -> tuple[list[str], list[list[Any]]]:
    """Return the column names, and a row for each result."""
    results = abridge_results(results)
    terms = dict.fromkeys(term for problem in results.problems for term in problem.terms)
    columns = [*_COLUMN_PATHS, *_TIME_TO_DIGITS_COLUMNS, *(_COEFFICIENT_PREFIX + t for t in terms)]
    records = (_build_record(problem, result) for problem, result in results)
    return columns, [list(map(record.get, columns)) for record in records]


def render_csv(results: RunResults) -> str:
    columns, rows = _build_rows(results)
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_escape_cell, r) for r in [columns, *rows])
    return file.getvalue()


def build_frame(results: RunResults) -> "pd.DataFrame":
    import pandas as pd

    columns, rows = _build_rows(results)
    return pd.DataFrame(rows, columns=columns)


def write_predictions(
    file: TextIO,
    problems: Iterable[tuple[Problem, ProblemResult]],
    result_keys: Iterable[tuple[str, str, str]] = (),
) -> None:
    """Write each row's predictions: the reference's, then those of each backend.

    The backends are the first problem's, then the others in `result_keys`.
    Predictions are on the scale of the target: probabilities or expected counts for a GLM.
    """
    writer = csv.writer(file, lineterminator="\n")
    keys: list[tuple[str, str, str]] | None = None
    for problem, problem_result in problems:
        results_by_key = {result.key: result for result in problem_result.results}
        if keys is None:
            keys = list(dict.fromkeys([*results_by_key, *result_keys]))
            labels = (_escape_cell(" ".join(key)) for key in keys)
            writer.writerow(["problem", "row", "set", "actual", "predicted", *labels])
        solutions = [problem_result.reference, *map(results_by_key.get, keys)]
        parameters = [np.array([s.intercept, *s.coef] if s else [], float) for s in solutions]
        for subset_name, subset in (("fitted", problem), ("held-out", problem.test)):
            if subset is None:
                continue
            order = subset.source_row_numbers.argsort(kind="stable")
            for start in range(0, len(order), _PREDICTION_BLOCK_ROWS):
                block = subset.select_rows(order[start : start + _PREDICTION_BLOCK_ROWS])
                columns = [
                    repeat(_escape_cell(problem_result.name)),
                    block.source_row_numbers.tolist(),
                    repeat(subset_name),
                    block.y.tolist(),
                    *(_predict_means(values, block) for values in parameters),
                ]
                writer.writerows(zip(*columns, strict=False))


def _predict_means(parameters: Array, problem: Problem) -> Iterable[float | None]:
    """`parameters` is (intercept, *coef), with NaN for a value that is not finite."""
    if len(parameters) < 2 or np.isnan(parameters).any():
        return repeat(None)
    with np.errstate(all="ignore"):
        eta = problem.design.multiply(parameters[1:]) + parameters[0]
        eta += problem.row_offsets
        means: list[float] = get_link(problem.model.family).apply_inverse(eta).tolist()
    return means
