"""The ranking of correct results by time, which every format shares."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from regbench.reports.content.table import Cell
from regbench.reports.content.text import format_ratio
from regbench.results.schema import ProblemResult, Result, Timings, Verdict

# The medians of two copies of one backend differ by up to 5%, however narrow their intervals.
MIN_TIME_RATIO = 1.05
# One or two samples give no usable interval, so the required ratio is larger.
MIN_TIME_RATIO_FOR_FEW_SAMPLES = 1.5


def get_warm_timings(result: Result) -> Timings | None:
    """Return the result's timings if it has any warm samples."""
    timings = result.seconds
    return timings if timings and timings.samples and timings.median > 0 else None


def is_faster(first: Timings, second: Timings) -> bool:
    """Return True if `first` is faster than `second` by more than the measurement noise."""
    has_few_samples = min(len(first.samples), len(second.samples)) <= 2
    min_ratio = MIN_TIME_RATIO_FOR_FEW_SAMPLES if has_few_samples else MIN_TIME_RATIO
    return first.high < second.low and first.median * min_ratio < second.median


def add_transfer_time(timings: Timings) -> Timings:
    """Return the timings of a fit whose data is not yet on the device."""
    transfer = timings.transfer
    return replace(
        timings,
        low=timings.low + transfer,
        median=timings.median + transfer,
        high=timings.high + transfer,
    )


@dataclass(frozen=True)
class Ranking:
    """The correct, timed results of one problem and dtype, fastest first."""

    entries: tuple[tuple[Result, Timings], ...]

    @property
    def winners(self) -> tuple[Result, ...]:
        """The fastest result, and those that tie with it."""
        return tuple(
            result for result, timings in self.entries if not is_faster(self.entries[0][1], timings)
        )

    @property
    def runner_up(self) -> Result | None:
        winners = self.winners
        return next((result for result, _ in self.entries if result not in winners), None)

    def get_time_ratio(self, result: Result) -> float | None:
        """Return the median time of `result` over the fastest median, or None if it is unranked."""
        for ranked_result, timings in self.entries:
            if ranked_result is result:
                return timings.median / self.entries[0][1].median
        return None


def rank_results(results: Iterable[Result], dtype: str) -> Ranking:
    """Rank the `agree` results. A `limited` result passes, but is outside the tolerance."""
    entries = [
        (result, timings)
        for result in results
        if result.dtype == dtype
        and result.verdict == Verdict.AGREE
        and (timings := get_warm_timings(result))
    ]
    return Ranking(tuple(sorted(entries, key=lambda entry: entry[1].median)))


def build_rank_cell(problem: ProblemResult, result: Result) -> Cell:
    """Return "fastest" or "tie" in bold, a time ratio, or an empty cell for an unranked result."""
    ranking = rank_results(problem.results, result.dtype)
    ratio, winners = ranking.get_time_ratio(result), ranking.winners
    if ratio is None:
        return Cell("")
    if result in winners:
        return Cell("fastest" if len(winners) == 1 else "tie", bold=True)
    return Cell(format_ratio(ratio))
