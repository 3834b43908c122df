"""The tables of verdicts, methods and environments that several formats share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.ranking import build_rank_cell
from regbench.reports.content.style import Style, get_result_style
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.schema import Environment, ProblemResult, Result, RunResults, Verdict

_ERROR_NOTE = (
    "{} is the largest prediction difference from the exact fit, in the target’s units. "
    "{} is the largest coefficient error, in standard errors."
)
_JOINT_DISTANCE_NOTE = (
    "Joint distance is the error of all coefficients together, in standard errors, "
    "allowing for their correlation."
)
_FIRST_FIT_LABEL = "(first fit)"  # follows the time, in place of the rank that it cannot have


def build_verdict_cell(result: Result) -> Cell:
    """Return the verdict with its symbol, and a qualifier if the error is negligible."""
    style = get_result_style(result)
    qualifier = " (negligible)" if style == Style.NEGLIGIBLE else ""
    return Cell(f"{style.symbol} {result.verdict}{qualifier}", style)


def build_compact_tables(problem: ProblemResult) -> list[Table]:
    """Return a table of verdicts, errors and times for each dtype. Each fits in 80 columns."""
    dtypes = dict.fromkeys(result.dtype for result in problem.results)
    return [
        _build_compact_table(
            problem,
            [result for result in problem.results if result.dtype == dtype],
            dtype if len(dtypes) > 1 else "backend",
        )
        for dtype in dtypes
    ]


def _build_compact_table(problem: ProblemResult, results: Sequence[Result], title: str) -> Table:
    has_samples = any(result.seconds and result.seconds.samples for result in results)
    headings = [title, "verdict", "digits", text.get_fit_r2_label(problem), "Δy", "Δb/SE"]
    headings += ["time" if has_samples else "first fit", "vs fastest"]
    rows: list[list[str | Cell]] = [
        [
            text.format_backend(result),
            Cell(result.verdict, get_result_style(result)),
            text.format_digits(result.digits),
            text.format_r2(result.r2),
            text.format_error(result.max_prediction_error),
            text.format_error(result.max_stderr_distance),
            text.format_duration(result.seconds.median if result.seconds else None),
            _FIRST_FIT_LABEL
            if has_samples and result.seconds and not result.seconds.samples
            else build_rank_cell(problem, result),
        ]
        for result in results
    ]
    rows.append(["exact", "", "", text.format_r2(problem.reference.r2), "", "", "", ""])
    return build_table(headings, rows, text_column_count=2)


def get_error_legend(results: RunResults) -> str:
    """Return the legend of `build_compact_tables`, or "" if its error columns are all omitted."""
    has_error_sizes = any(map(_has_error_sizes, results.problems))
    return _ERROR_NOTE.format("Δy", "Δb/SE") if has_error_sizes else ""


def _has_error_sizes(problem: ProblemResult) -> bool:
    return any(
        result.max_prediction_error is not None or result.max_stderr_distance is not None
        for result in problem.results
    )


def build_accuracy_table(problem: ProblemResult, get_label: text.ResultLabeler) -> Table:
    headings = ["backend", "verdict", "digits", text.get_fit_r2_label(problem), "deviance"]
    headings += ["prediction error", "coef. error / SE", "joint distance", "digits of SE"]
    rows: list[list[str | Cell]] = [
        [
            get_label(result),
            build_verdict_cell(result),
            text.format_digits(result.digits),
            text.format_r2(result.r2),
            text.format_number(result.deviance, 7),
            text.format_error(result.max_prediction_error),
            text.format_error(result.max_stderr_distance),
            text.format_error(result.joint_distance),
            text.format_digits(result.stderr_digits),
        ]
        for result in problem.results
    ]
    note = _ERROR_NOTE.format("Prediction error", "Coef. error / SE")
    if any(result.joint_distance is not None for result in problem.results):
        note += f" {_JOINT_DISTANCE_NOTE}"
    return build_table(headings, rows, 2, note if _has_error_sizes(problem) else "")


def _group_labels(
    labeled_values: Iterable[tuple[Result, str]], get_label: text.ResultLabeler
) -> list[tuple[str, str]]:
    """Return (label, value) pairs, merging the results of a backend that all have one value."""
    by_backend: dict[str, list[tuple[Result, str]]] = defaultdict(list)
    for result, value in labeled_values:
        if value and result.verdict != Verdict.SKIPPED:
            by_backend[result.backend].append((result, value))
    pairs = []
    for backend, entries in by_backend.items():
        labels_by_value: dict[str, list[str]] = defaultdict(list)
        for result, value in entries:
            labels_by_value[value].append(get_label(result))
        pairs += [
            (join_names(labels) if len(labels_by_value) > 1 else backend, value)
            for value, labels in labels_by_value.items()
        ]
    return pairs


def list_methods(problem: ProblemResult, get_label: text.ResultLabeler) -> list[tuple[str, str]]:
    """Return (label, what ran) for each backend that reports it."""
    return _group_labels(((r, text.format_method(r)) for r in problem.results), get_label)


def list_translations(
    problem: ProblemResult, get_label: text.ResultLabeler
) -> list[tuple[str, str]]:
    """Return (label, the model's parameters in the library's terms)."""
    return _group_labels(((r, r.translation) for r in problem.results), get_label)


def list_scripts(problem: ProblemResult, get_label: text.ResultLabeler) -> list[tuple[str, str]]:
    """Return (label, a script that reproduces the fit)."""
    return _group_labels(((r, r.code.expandtabs().strip()) for r in problem.results), get_label)


def build_result_grid(
    results: RunResults,
) -> tuple[list[str], list[tuple[ProblemResult, list[Result | None]]]]:
    """Return the column labels, and each problem with its result in each column.

    A backend that was skipped on every problem has no column.
    """
    get_label = text.ResultLabeler(results)
    labels = {r.key: get_label(r) for _, r in results if r.verdict != Verdict.SKIPPED}
    rows = []
    for problem in results.problems:
        results_by_key = {result.key: result for result in problem.results}
        rows.append((problem, [results_by_key.get(key) for key in labels]))
    return list(labels.values()), rows


def list_environment(environment: Environment) -> list[tuple[str, str]]:
    libraries = (f"{name} {version}" for name, version in environment.versions.items())
    values = {
        "CPU": f"{environment.cpu}, {text.format_count(environment.cores, 'core')}",
        "Memory": text.format_bytes(environment.memory),
        "GPU": environment.gpu,
        "System": environment.system,
        "Python": environment.python,
        "BLAS": "; ".join(environment.blas),
        "Libraries": ", ".join(libraries),
    }
    return [(name, value) for name, value in values.items() if value]
