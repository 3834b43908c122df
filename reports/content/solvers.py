"""The sentences and tables of a comparison of solvers."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from regbench.formatting import join_names
from regbench.reports.content import tables, text
from regbench.reports.content.ranking import Ranking
from regbench.reports.content.style import Style
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.schema import (
    DIGIT_TARGETS,
    ProblemResult,
    Result,
    RunResults,
    SolverSeries,
    SolverStatus,
    Verdict,
)

_UNREACHED_LABELS = {SolverStatus.OUT_OF_BUDGET: "over budget", SolverStatus.ERROR: "error"}


def list_series(problem: ProblemResult, result: Result) -> list[SolverSeries]:
    return [s for s in problem.solvers if (s.backend, s.device, s.dtype) == result.key]


def list_calls(problem: ProblemResult) -> list[Result]:
    return [call for series in problem.solvers for call in series.calls]


def format_series_name(series: SolverSeries) -> str:
    return f"{series.backend} {series.solver}"


def rank_calls(calls: Iterable[Result], digit_count: int) -> Ranking:
    entries = [(c, c.seconds) for c in calls if c.seconds and (c.digits or 0) >= digit_count]
    return Ranking(tuple(sorted(entries, key=lambda entry: entry[1].median)))


def is_materially_wrong(call: Result) -> bool:
    """Whether `call` would fail as a fitted model, by an error that is not negligible."""
    return call.verdict == Verdict.DISAGREE and not call.negligible


def build_series_cells(series: SolverSeries) -> list[Cell]:
    """Return a cell for each of `DIGIT_TARGETS`, then one for the default call."""
    unreached = _UNREACHED_LABELS.get(series.status, "not reached")
    rankings = (rank_calls(series.calls, count).entries for count in DIGIT_TARGETS)
    cells = [Cell(text.format_duration(r[0][1].median) if r else unreached) for r in rankings]
    if not ((call := series.default_call) and call.seconds):
        return [*cells, Cell("")]
    outcome = f"{text.format_digits(call.digits)} in {text.format_duration(call.seconds.median)}"
    if is_materially_wrong(call):
        return [*cells, Cell(f"{Style.DISAGREE.symbol} {outcome}", Style.DISAGREE)]
    return [*cells, Cell(outcome)]


def build_call_table(problem: ProblemResult, get_label: text.ResultLabeler) -> Table:
    rows = [
        [
            get_label(c),
            text.format_digits(c.digits),
            text.format_duration(t.median),
            str(len(t.samples)),
        ]
        for c in list_calls(problem)
        if (t := c.seconds)
    ]
    return build_table(["call", "digits", "time", "samples"], rows)


def list_call_scripts(
    problem: ProblemResult, get_label: text.ResultLabeler
) -> list[tuple[str, str]]:
    return tables.list_scripts(replace(problem, results=tuple(list_calls(problem))), get_label)


def iter_summary_sentences(results: RunResults) -> Iterator[str]:
    """Name the fastest call for each target, the wrong defaults and the solvers that raised."""
    dtypes = dict.fromkeys(result.dtype for _, result in results)
    for problem in results.problems:
        for dtype in dtypes:
            scope = [problem.name] * (len(results.problems) > 1) + [dtype] * (len(dtypes) > 1)
            prefix = f"{', '.join(scope)}: " if scope else ""
            yield from (prefix + sentence for sentence in _iter_sentences(problem, dtype))


def _iter_sentences(problem: ProblemResult, dtype: str) -> Iterator[str]:
    all_series = [series for series in problem.solvers if series.dtype == dtype]
    # A solver's calls are one candidate, so that they do not tie with each other.
    groups = [(r,) for r in problem.results if r.dtype == dtype] + [s.calls for s in all_series]
    targets_by_answer: dict[str, list[str]] = {}
    for count in DIGIT_TARGETS:
        calls = [call for group in groups for call, _ in rank_calls(group, count).entries[:1]]
        targets_by_answer.setdefault(_describe_fastest(calls, count), []).append(str(count))
    if any(call.seconds and call.seconds.samples for group in groups for call in group):
        for answer, counts in targets_by_answer.items():
            yield f"Fastest to {join_names(counts)} digits: {answer}."
    wrong_defaults = [
        f"{_format_label(series)} ({text.format_digits(call.digits)} digits)"
        for series in all_series
        if (call := series.default_call) and is_materially_wrong(call)
    ]
    if wrong_defaults:
        yield f"Materially wrong at the defaults: {', '.join(wrong_defaults)}."
    for series in all_series:
        if series.status == SolverStatus.ERROR:
            yield f"{_format_label(series)} raised an error: {series.message.rstrip('.')}."


def _format_label(series: SolverSeries) -> str:
    return format_series_name(series) + f" {series.device}" * (series.device != "cpu")


def _describe_fastest(calls: list[Result], digit_count: int) -> str:
    ranking = rank_calls(calls, digit_count)
    if not ranking.entries:
        return "no call reached that accuracy"
    winners = [
        f"{text.format_backend(call)} ({f'{text.OWN_SOLVER}, ' * call.own_solver}"
        f"{text.format_duration(timings.median)})"
        for call, timings in ranking.entries
        if call in ranking.winners
    ]
    answer = winners[0] + (f", tied with {join_names(winners[1:], 3)}" if winners[1:] else "")
    if all(call.own_solver for call in ranking.winners):
        library_calls = [call for call in calls if not call.own_solver]
        answer += f"; among the libraries, {_describe_fastest(library_calls, digit_count)}"
    return answer
