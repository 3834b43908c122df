"""`compare`, `assert_agrees` and `load_problem`: the runner's Python interface."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import msgspec
import numpy as np

from regbench.errors import InputError, spell_options_as_keywords
from regbench.execution.backend_spec import resolve_backends
from regbench.formatting import suggest_name
from regbench.inputs.problem import Dataset, Problem
from regbench.inputs.request import OPTION_TYPES, Request, get_item_type
from regbench.protocol import Array
from regbench.reports.content.findings import explain_result, fails_only_in_statistics
from regbench.results.schema import FAILING_VERDICTS, ProblemResult, Result, Verdict
from regbench.runner.cases import plan_cases, read_dataset
from regbench.runner.run import RunPlan, are_all_custom, execute_run
from regbench.views import Results, convert_accepting_options

_KEYWORDS = OPTION_TYPES.keys() - {"data", "backend", "coefficients"}
# These options take a column's name or its values. Each maps to its keyword in `load_frame`.
_COLUMN_OPTIONS = {
    "weights": "weights",
    "offset": "offset",
    "cluster": "clusters",
    "absorb": "absorbed",
}


def compare(
    X: Any = None,
    y: Any = None,
    *,
    backends: Iterable[Any] | Mapping[str, Any] = (),
    weights: Any = None,
    **options: Any,
) -> Results:
    """Fit, judge and time each backend.

    X: an array, a SciPy sparse array or a data frame; or one or more DATA arguments of
        `regbench run`. Default: the standard suite.
    y: the target, as values or as a column's name.
    backends: names, `file.py:object` strings, functions, unfitted estimators or `Backend`s.
        A mapping also names them. Default: the five default backends.
    weights: row weights, as values or as a column's name. So are `offset`, `cluster` and `absorb`.
    options: those of `regbench run`, such as `features`, `formula`, `intercept=False`, `model`,
        `alpha`, `cv`, `test_size`, `device`, `dtype`, `rtol` and `rounds`.
    """
    if callable(X) or hasattr(type(X), "fit"):
        raise InputError("The data come first: write compare(X, y, backends=[...]).")
    if isinstance(backends, str) or not isinstance(backends, Iterable) or hasattr(backends, "fit"):
        backends = [backends]
    backends = backends if isinstance(backends, Mapping) else list(backends)
    with spell_options_as_keywords():
        specs = resolve_backends(backends)
        targets = backends.values() if isinstance(backends, Mapping) else backends
        names = [t if isinstance(t, str) else s.name for t, s in zip(targets, specs, strict=False)]
        request, dataset = _read_arguments(X, y, weights, options, are_all_custom(specs))
        if not backends and (request.selection.has_effects or options.get("absorb") is not None):
            specs = resolve_backends((), has_effects=True)
        plan = RunPlan(request.apply_options({"backend": tuple(names)}), specs, dataset)
        return Results.from_run(execute_run(plan))


@dataclass(frozen=True, eq=False)
class LoadedProblem:
    """The arrays that the backends receive, with one row for each fitted row."""

    X: Any  # an ndarray or a `csr_array`, without a column of ones
    y: Array
    terms: tuple[str, ...]  # the names of X's columns
    target: str
    intercept: bool
    weights: Array | None
    offset: Array | None
    clusters: Array | None  # int64 codes from 0, with a column for each variable
    absorbed: Array | None  # the same, for fixed effects
    notes: tuple[str, ...]  # what was excluded or converted, and why
    test: "LoadedProblem | None"  # the held-out rows


def load_problem(data: Any, y: Any = None, *, weights: Any = None, **options: Any) -> LoadedProblem:
    """Return the arrays that `compare` gives its backends for the same arguments.

    data: one file, built-in dataset or size; or an array, a sparse array or a data frame.
    """
    with spell_options_as_keywords():
        request, dataset = _read_arguments(data, y, weights, options)
        if request.dtype == "all":
            raise InputError("dtype is 'all'; load_problem takes 'float64' or 'float32'.")
        cases = {case.dataset: case for case in plan_cases(request, dataset)}
        if len(cases) > 1:
            raise InputError(
                f"data names {len(cases)} datasets; load_problem takes one, such as "
                f"{next(iter(cases.values())).data_argument!r}."
            )
        return _export_problem(cases.popitem()[1].load_problem(), request.dtype)


def _export_problem(problem: Problem, dtype: str) -> LoadedProblem:
    values = {field.name: getattr(problem, field.name) for field in fields(LoadedProblem)}
    for name in ("X", "y", "weights", "offset"):
        if values[name] is not None:
            values[name] = values[name].astype(dtype, copy=False)
    values["test"] = problem.test and _export_problem(problem.test, dtype)
    return LoadedProblem(**values)


def build_problem(
    X: Any, y: Any, weights: Any, options: Mapping[str, Any]
) -> tuple[Request, Problem | None]:
    """Convert `compare`'s arguments. The problem is None if `X` names files or built-in data."""
    request, dataset = _read_arguments(X, y, weights, options)
    return request, dataset.load(request.selection) if dataset else None


def _read_arguments(
    X: Any, y: Any, weights: Any, options: Mapping[str, Any], defers_errors: bool = False
) -> tuple[Request, Dataset | None]:
    options = {**options, "weights": weights}
    if unknown := sorted(options.keys() - _KEYWORDS):
        suggestion = suggest_name(unknown[0], {*_KEYWORDS, "backends"})
        raise TypeError(f"unknown option {unknown[0]!r}.{suggestion}")
    if isinstance(y, str):
        options["target"], y = y, None
    columns = {
        keyword: options.pop(name)
        for name, keyword in _COLUMN_OPTIONS.items()
        if options.get(name) is not None and not _is_column_reference(options[name])
    }
    if "clusters" in columns:
        options.setdefault("cov_type", "cluster")
    converted = {k: _convert_option(k, v) for k, v in options.items() if v is not None}
    arguments = [X] if isinstance(X, str | os.PathLike) else [] if X is None else X
    is_text = isinstance(arguments, list | tuple) and all(
        isinstance(argument, str | os.PathLike) for argument in arguments
    )
    if is_text and len(arguments) > 1 and np.shape(y) == (len(arguments),):
        X = np.array(X, object)  # documents, with a target for each
    elif is_text:
        if y is not None or columns:
            raise InputError("X holds no data. With a file, give y and weights as column names.")
        return Request(tuple(os.fspath(path) for path in arguments)).apply_options(converted), None
    request = Request().apply_options(converted)
    return request, read_dataset(request, X, defers_errors, y=y, **columns)


def _is_column_reference(value: Any) -> bool:
    """Whether `value` is one column name, or a list too short or too distinct to be labels."""
    names = value if isinstance(value, list | tuple) else [value]
    is_text = all(isinstance(name, str) for name in names)
    return is_text and (len(names) <= 2 or len(set(names)) == len(names) <= 10)


def _convert_option(name: str, value: Any) -> Any:
    """Convert a keyword argument to the option's declared type."""
    if name == "dtype" and isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if item_type := get_item_type(name):
        is_scalar = isinstance(value, str) or not isinstance(value, Iterable)
        if item_type == int | str and isinstance(value, range) and value.step == 1:
            is_scalar = bool(value)  # a range of rows is one item, and is never expanded
        items = [_convert_scalar(item) for item in ([value] if is_scalar else value)]
        value = list(map(str, items)) if item_type is str else items
    elif name in ("intercept", "points", "standardize"):
        return bool(value)
    try:
        return msgspec.convert(_convert_scalar(value), OPTION_TYPES[name])
    except msgspec.ValidationError as error:
        raise InputError(f"{name} is {value!r}. {error}.") from None


def _convert_scalar(value: Any) -> Any:
    """Convert a NumPy scalar to Python's, and a range of rows to the inclusive form "8-12"."""
    if isinstance(value, range) and value.step == 1:
        return f"{value.start}-{value.stop - 1}"
    return value.item() if isinstance(value, np.generic) else value


def assert_agrees(backend: Any, X: Any = None, y: Any = None, **options: Any) -> Results:
    """Raise `AssertionError` unless a function, estimator or backend gets the exact solution.

    The data and options are those of `compare`. `rounds` defaults to 1.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    if hasattr(backend, "shape") or isinstance(backend, list | tuple):
        raise InputError("One backend comes first: write assert_agrees(my_fit, X, y).")
    results = compare(X, y, backends=[backend], **{"rounds": 1, **options})
    if results.exit_status:
        verdicts = (Verdict.SKIPPED,) if results.exit_status == 3 else FAILING_VERDICTS
        pairs = convert_accepting_options(results)
        messages = [format_failure_message(p, r) for p, r in pairs if r.verdict in verdicts]
        raise AssertionError("\n".join(messages) or repr(results))
    return results


def format_failure_message(problem: ProblemResult, result: Result) -> str:
    """Describe one failure: the worst term, its actual and exact values, and the cause."""
    lines = [
        f"{problem.name}: {result.backend} ({result.device}, {result.dtype}): {result.verdict}"
    ]
    if result.coef and not fails_only_in_statistics(result):
        reference, index = problem.reference, result.worst_term
        expected: float | None
        if index is not None:
            label = repr(problem.terms[index])
            actual, expected = result.coef[index], reference.limits[index + 1]
        elif reference.dependent:
            label, actual, expected = "R²", result.r2, reference.r2
        else:
            label, actual, expected = "the intercept", result.intercept, reference.intercept
        actual_text = "not finite" if actual is None else actual
        lines.append(f"{label} is {actual_text}, and the exact value is {expected}")
    return "\n  ".join([*lines, *explain_result(result)])
