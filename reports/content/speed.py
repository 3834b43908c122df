"""Sentences on which backend is fastest, and the qualifications that apply to them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from regbench.formatting import join_names
from regbench.reports.content import solvers, text
from regbench.reports.content.ranking import Ranking, get_warm_timings, rank_results
from regbench.results.bisection import ReleaseMeasurement
from regbench.results.schema import Result, RunResults, Verdict

type _RankingsByProblem = dict[str, Ranking]

_MAX_OUTSIDE_WINNERS = 3


def describe_fastest_backends(results: RunResults, limit: int | None = None) -> list[str]:
    """For each dtype, say which backend is fastest, on which problems, and by what ratio.

    The dtypes share `limit` sentences. Where regbench's own solver wins, one more sentence names
    the fastest outside library. A comparison of solvers has its own sentences instead.
    """
    if any(problem.solvers for problem in results.problems):
        return list(solvers.iter_summary_sentences(results))
    dtypes = dict.fromkeys(result.dtype for _, result in results)
    sentences = []
    for dtype in dtypes:
        prefix = f"In {dtype}, " if len(dtypes) > 1 else ""
        rankings = {p.name: rank_results(p.results, dtype) for p in results.problems}
        clauses = islice(_iter_winner_clauses(rankings), limit and limit // len(dtypes))
        sentences += [f"{prefix}{clause}." for clause in clauses]
        if outside_winners := _describe_outside_winners(rankings):
            subject = f"{prefix}the" if prefix else "The"
            sentences.append(f"{subject} fastest outside library is {outside_winners}.")
    return sentences


def _group_by_winners(
    rankings: _RankingsByProblem,
) -> list[tuple[tuple[str, ...], _RankingsByProblem]]:
    """Return outright winners before ties, each in descending order of problems won."""
    groups: dict[tuple[str, ...], _RankingsByProblem] = defaultdict(dict)
    for problem_name, ranking in rankings.items():
        if ranking.entries:
            groups[tuple(sorted(map(_format_name, ranking.winners)))][problem_name] = ranking
    return sorted(groups.items(), key=lambda group: (len(group[0]) > 1, -len(group[1])))


def _format_name(result: Result) -> str:
    name = text.format_backend(result)
    return f"{name} ({text.OWN_SOLVER})" if result.own_solver else name


def _iter_winner_clauses(rankings: _RankingsByProblem) -> Iterator[str]:
    for index, (names, won_rankings) in enumerate(_group_by_winners(rankings)):
        scope = _format_scope(list(won_rankings), len(rankings))
        runner_up, ratios = _describe_runners_up(won_rankings.values())
        # A problem with no runner-up contributes no ratio.
        compared_problems = [name for name, ranking in won_rankings.items() if ranking.runner_up]
        ratio_scope = ""
        if len(compared_problems) < len(won_rankings):
            ratio_scope = _format_scope(compared_problems, len(rankings))
        if len(names) > 1 and index:
            yield f"{join_names(names)} tie{scope}"
        elif len(names) > 1:
            margin = f"; {runner_up} takes {ratios} the best time{ratio_scope}" if ratios else ""
            yield f"{join_names(names)} tie as the fastest correct backends{scope}{margin}"
        elif ratios:
            title = "fastest" if index else "the fastest correct backend"
            yield f"{names[0]} is {title}{scope}, {ratios} as fast as {runner_up}{ratio_scope}"
        else:
            yield f"{names[0]} is the only correct backend that was timed{scope}"


def _describe_outside_winners(rankings: _RankingsByProblem) -> str:
    """Rank again without regbench's own solver. Return "" unless it won a problem outright."""
    if not any(
        ranking.entries and all(winner.own_solver for winner in ranking.winners)
        for ranking in rankings.values()
    ):
        return ""
    outside_rankings = {
        problem_name: Ranking(tuple(entry for entry in ranking.entries if not entry[0].own_solver))
        for problem_name, ranking in rankings.items()
    }
    clauses = [
        " or ".join(names)
        + (" (tied)" if len(names) > 1 else "")
        + _format_scope(list(won_rankings), len(rankings))
        for names, won_rankings in _group_by_winners(outside_rankings)
    ]
    return "; ".join(clauses[:_MAX_OUTSIDE_WINNERS])


def _describe_runners_up(rankings: Iterable[Ranking]) -> tuple[str, str]:
    """Return the runner-up's name and the range of its time ratios, which is "" if it has none."""
    runners_up = [
        (_format_name(result), ranking.get_time_ratio(result))
        for ranking in rankings
        if (result := ranking.runner_up)
    ]
    ratios = sorted(ratio for _, ratio in runners_up if ratio)
    names = {name for name, _ in runners_up}
    ratio_range = " to ".join(dict.fromkeys(map(text.format_ratio, ratios[:1] + ratios[-1:])))
    return names.pop() if len(names) == 1 else "the next best", ratio_range


def _format_scope(problem_names: list[str], problem_count: int) -> str:
    if problem_count == 1:
        return ""
    if len(problem_names) == problem_count:
        return " on both problems" if problem_count == 2 else f" on all {problem_count} problems"
    if len(problem_names) < 3:
        return f" on {join_names(problem_names)}"
    return f" on {len(problem_names)} of {problem_count} problems"


def describe_busy_machine(results: RunResults) -> str:
    """Return a warning if other processes disturbed any problem's warm timings, or else ""."""
    busy_problems = [problem for problem in results.problems if problem.busy]
    if not any(get_warm_timings(result) for p in busy_problems for result in p.results):
        return ""
    is_ranked = any(
        problem.solvers or len(rank_results(problem.results, dtype).entries) > 1
        for problem in busy_problems
        for dtype in results.request.dtypes
    )
    scope = _format_scope([problem.name for problem in busy_problems], len(results.problems))
    load = max(problem.other_load or 0.0 for problem in busy_problems)
    usage = f": other processes used up to {load:.1f} CPU cores" if load else ""
    return (
        f"The machine was busy during timing{scope}{usage}. "
        f"These times{' and rankings' * is_ranked} are unreliable; "
        "repeat the run on an idle machine."
    )


def describe_own_solvers(results: Iterable[Result | ReleaseMeasurement]) -> str:
    """Name the backends that are regbench's own solver. Return "" if none ran."""
    names = dict.fromkeys(
        result.backend
        for result in results
        if result.own_solver and result.verdict != Verdict.SKIPPED
    )
    if not names:
        return ""
    sentence = f"{join_names(names)} {'is' if len(names) == 1 else 'are'} {text.OWN_SOLVER}"
    return f"{sentence}; NumPy’s routine is numpy-lstsq." if "numpy" in names else f"{sentence}."
