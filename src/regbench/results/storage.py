"""Reading and writing `results.json`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import msgspec

from regbench.errors import InputError
from regbench.results.abridgement import abridge_results
from regbench.results.bisection import BisectionResult
from regbench.results.difference import DiffResult
from regbench.results.migrations import migrate_results
from regbench.results.output import write_text
from regbench.results.schema import FORMAT_VERSION, ProblemResult, RunResults

RESULTS_FILENAME = "results.json"
_MAX_COUNT = 1e18  # of rows, bytes or seconds


@dataclass(frozen=True)
class _Header:
    format: int


def load_results(path: str | Path) -> RunResults:
    """Read and validate saved results. No file or code that they name is read or executed."""
    try:
        content = Path(path).read_bytes()
        format_version = msgspec.json.decode(content, type=_Header).format
        if format_version <= FORMAT_VERSION:
            results = msgspec.json.decode(content, type=RunResults)
            if inconsistency := next(_find_inconsistencies(results), None):
                raise ValueError(inconsistency)
            return migrate_results(results)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged, or is not a regbench results file: {error}") from None
    raise InputError(
        f"{path} has results format {format_version}, and this regbench reads up to "
        f"{FORMAT_VERSION}. Upgrade it."
    )


def save_results(results: RunResults | BisectionResult | DiffResult, path: str | Path) -> None:
    results = abridge_results(results) if isinstance(results, RunResults) else results
    write_text(Path(path), msgspec.json.encode(results).decode() + "\n")


def _find_inconsistencies(results: RunResults) -> Iterator[str]:
    """Yield each violation of the constraints that the schema's types cannot express."""
    if results.format < 1:
        yield f"`format` is {results.format}; the first format is 1"
    if any(abs(e.memory) > _MAX_COUNT for e in (results.environment, *results.hosts.values())):
        yield f"`memory` is above {_MAX_COUNT:g}"
    names = [problem.name for problem in results.problems]
    if len(set(names)) < len(names):
        yield "two problems have the same name"
    for search in results.searches:
        if len(search.alphas) != len(search.problems) or not search.problems:
            yield f"{search.name}: `alphas` and `problems` differ in length or are empty"
        if not set(search.problems) <= set(names):
            yield f"{search.name}: `problems` names a problem that is absent"
    for problem in results.problems:
        if not problem.terms:
            yield f"{problem.name}: `terms` is empty"
        for key, length, allowed in _iter_lengths(problem):
            if length not in allowed:
                yield f"{problem.name}: `{key}` has {length} values; expected {allowed[0]}"
        for key, value, low, high in _iter_ranges(problem):
            if value is not None and not low <= value <= high:
                yield f"{problem.name}: `{key}` is not from {low:g} to {high:g}"
        if len({result.key for result in problem.results}) < len(problem.results):
            yield f"{problem.name}: two results have the same backend, device and dtype"
        for result in problem.results:
            if result.worst_term is not None and not 0 <= result.worst_term < len(problem.terms):
                yield f"{problem.name}: `worst_term` is {result.worst_term}, which is out of range"
            if result.dtype not in ("float64", "float32"):
                yield f"{problem.name}: `dtype` is {result.dtype!r}"


def _iter_ranges(problem: ProblemResult) -> Iterator[tuple[str, float | None, float, float]]:
    """Yield the key, value and bounds of each number that the reports and checks compute with."""
    yield "rows", problem.rows, 1, _MAX_COUNT
    yield "omitted_terms", problem.omitted_terms, 0, _MAX_COUNT
    for sign in problem.reference.infinite_signs:
        yield "infinite_signs", sign, -1, 1
    for result in chain(problem.results, *(series.calls for series in problem.solvers)):
        yield "digits", result.digits, 0, 16
        yield "stderr_digits", result.stderr_digits, 0, 16
        if timings := result.seconds:
            for seconds in (timings.median, timings.low, timings.high, *timings.samples):
                yield "seconds", seconds, 0, _MAX_COUNT
        if memory := result.memory:
            for byte_count in (memory.host, memory.device, memory.kept):
                yield "memory", byte_count, -_MAX_COUNT, _MAX_COUNT
    if profile := problem.profile:
        yield "sse", profile.sse, 0, math.inf
        yield "sampled", profile.sampled, 0, _MAX_COUNT
        columns = filter(None, (profile.target, *profile.terms))
        for histogram in (profile.residual_histogram, *(column.histogram for column in columns)):
            yield "step", histogram.step if histogram else None, 0, math.inf
        for correlation in chain(*profile.correlations):
            yield "correlations", correlation, -1.01, 1.01  # with a margin for rounding


def _iter_lengths(problem: ProblemResult) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    """Yield the key, length and valid lengths of each array whose length is constrained."""
    term_count = len(problem.terms)
    parameter_count = term_count + problem.fit_intercept
    yield "reference.coef", len(problem.reference.coef), (term_count,)
    yield "reference.stderr", len(problem.reference.stderr), (parameter_count, term_count + 1, 0)
    yield "infinite_signs", len(problem.reference.infinite_signs), (term_count + 1, 0)
    if problem.summary:
        yield "summary.estimates", len(problem.summary.estimates), (parameter_count,)
    for result in problem.results:
        yield "coef", len(result.coef), (term_count, 0)
        if trace := result.trace:
            step_count = len(trace.steps)
            yield "trace.loss", len(trace.loss), (step_count,)
            yield "trace.distance", len(trace.distance), (step_count,)
            yield "trace.lines", len(trace.lines), (step_count, 0)
            yield "trace.seconds", len(trace.seconds), (step_count, 0)
    if profile := problem.profile:
        yield (
            "correlations",
            len(profile.correlations),
            tuple(range(len(profile.terms) + 1, -1, -1)),
        )
        for row in profile.correlations:
            yield "correlations", len(row), (len(profile.correlations),)
        for column in filter(None, (profile.target, *profile.terms)):
            yield "quartiles", len(column.quartiles), (3, 0)
        scatters = (profile.actual, profile.residuals, *(term.scatter for term in profile.terms))
        for scatter in filter(None, scatters):
            yield "scatter.y", len(scatter.y), (len(scatter.x),)
            yield "scatter.spread", len(scatter.spread), (len(scatter.x), 0)
