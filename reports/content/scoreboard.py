"""Each backend's totals over the problems of a run."""

from collections import Counter, defaultdict
from collections.abc import Collection
from statistics import geometric_mean

from regbench.reports.content import text
from regbench.reports.content.ranking import rank_results
from regbench.reports.content.table import Table, build_table
from regbench.results.schema import FAILING_VERDICTS, Result, RunResults, Verdict

_MIN_PROBLEM_COUNT = 4  # with fewer, the explanations fit on the first screen
_NOTE = "Solved counts the verdict agree. Fewest digits covers every answer, solved or not."
_TIME_NOTE = (
    " A time is the geometric mean of its ratios to the fastest correct fit at that precision. "
    "Own problems are those that it and at least one other backend solved, so that column "
    "compares different sets. Common problems are those that every backend with a time solved."
)


def build_scoreboard(results: RunResults) -> Table:
    """Return a row for each backend, device and dtype; none if the run has few problems."""
    groups: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    time_ratios: dict[tuple[str, str, str], dict[str, float]] = defaultdict(dict)
    for problem, result in results:
        if result.verdict != Verdict.SKIPPED:
            groups[result.key].append(result)
        ranking = rank_results(problem.results, result.dtype)
        # The only correct fit would have the ratio 1, however slow it is.
        if len(ranking.entries) > 1 and (ratio := ranking.get_time_ratio(result)):
            time_ratios[result.key][problem.name] = ratio
    if max(map(len, groups.values()), default=0) < _MIN_PROBLEM_COUNT:
        return Table()
    get_label, rows = text.ResultLabeler(results), []
    for key, group in sorted(groups.items(), key=lambda item: _get_sort_key(item[1])):
        counts, ratios = Counter(result.verdict for result in group), time_ratios.get(key, {})
        peers = (other for (_, _, dtype), other in time_ratios.items() if dtype == key[2])
        common_problems = set(ratios).intersection(*peers)
        other_counts = (
            *(counts[Verdict.CLOSE], counts[Verdict.LIMITED]),
            sum(counts[verdict] for verdict in FAILING_VERDICTS),
        )
        rows.append(
            [
                get_label(group[0]) + f" ({text.OWN_SOLVER})" * group[0].own_solver,
                f"{counts[Verdict.AGREE]} of {len(group)}",
                *(str(count or text.MISSING) for count in other_counts),
                text.format_digits(
                    min((r.digits for r in group if r.digits is not None), default=None)
                ),
                _format_mean_ratio(ratios.values()),
                _format_mean_ratio([ratios[name] for name in common_problems]),
            ]
        )
    headings = ["backend", "solved", "close", "limited", "failed", "fewest digits"]
    headings += ["time (own)", "time (common)"]
    return build_table(headings, rows, note=_NOTE + _TIME_NOTE * bool(time_ratios))


def _get_sort_key(group: list[Result]) -> tuple[bool, int]:
    """Order by precision, then by problems solved."""
    return group[0].dtype != "float64", -sum(result.verdict == Verdict.AGREE for result in group)


def _format_mean_ratio(ratios: Collection[float]) -> str:
    return f"{text.format_ratio(geometric_mean(ratios))} on {len(ratios)}" if ratios else ""
