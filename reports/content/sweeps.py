"""Scaling studies: the sweeps in a run, and the sizes at which the fastest backend changes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.ranking import add_transfer_time, is_faster, rank_results
from regbench.reports.content.table import Table, build_table
from regbench.results.schema import ProblemResult, Result, RunResults, Timings


@dataclass(frozen=True)
class Sweep:
    """Problems that differ only in `quantity`, in ascending order of it, at one dtype."""

    quantity: str  # "rows", "columns", "cells" or "threads"
    constants: str  # a description of what the problems share
    dtype: str
    steps: tuple[tuple[int, ProblemResult], ...]  # (size, problem)

    @property
    def title(self) -> str:
        return f"By {self.quantity} ({self.constants}, {self.dtype})"

    def format_size(self, size: int) -> str:
        return text.format_count(size, self.quantity.removesuffix("s"))


def find_sweeps(results: RunResults) -> list[Sweep]:
    dtypes = dict.fromkeys(result.dtype for _, result in results)

    def group_problems(
        quantity: str,
        problems: Iterable[ProblemResult],
        get_size: Callable[[ProblemResult], int],
        describe_constants: Callable[[ProblemResult], str],
    ) -> list[Sweep]:
        """Return the sweeps with the most sizes first, then those with the most work."""
        groups: dict[str, dict[int, ProblemResult]] = defaultdict(dict)
        for problem in problems:
            constants = f"{describe_constants(problem)}, {text.format_model(problem.model)}"
            constants += "" if problem.nonzeros is None else ", sparse"
            groups[constants].setdefault(get_size(problem), problem)
        sweeps = [
            Sweep(quantity, constants, dtype, tuple(sorted(steps.items())))
            for constants, steps in groups.items()
            for dtype in dtypes
            if len(steps) > 1
        ]
        return sorted(sweeps, key=lambda sweep: (-len(sweep.steps), -_estimate_work(sweep)))

    def format_threads(problem: ProblemResult) -> str:
        return text.format_count(problem.threads, "thread")

    study = [problem for problem in results.problems if problem.scaling]
    by_rows = group_problems(
        "rows",
        study,
        lambda p: p.rows,
        lambda p: f"{text.format_count(p.term_count, 'column')}, {format_threads(p)}",
    )
    by_columns = group_problems(
        "columns",
        study,
        lambda p: p.term_count,
        lambda p: f"{text.format_count(p.rows, 'row')}, {format_threads(p)}",
    )
    # Cells are the fallback where no two problems share a row count or a column count.
    by_size = by_rows + by_columns or group_problems(
        "cells", study, lambda p: p.rows * p.term_count, format_threads
    )
    by_threads = group_problems(
        "threads", results.problems, lambda p: p.threads, lambda p: p.dataset
    )
    return by_size + by_threads


def _estimate_work(sweep: Sweep) -> int:
    return sum(problem.rows * problem.term_count * problem.threads for _, problem in sweep.steps)


def find_winner_changes(sweep: Sweep) -> list[tuple[int, tuple[Result, ...]]]:
    """Return (size, winners) at the first size, and wherever a previous winner stops winning."""
    changes: list[tuple[int, tuple[Result, ...]]] = []
    for size, problem in sweep.steps:
        if not (winners := rank_results(problem.results, sweep.dtype).winners):
            continue
        winner_keys = {winner.key for winner in winners}
        if not changes or any(old.key not in winner_keys for old in changes[-1][1]):
            changes.append((size, winners))
    return changes


def compare_devices(sweep: Sweep, backend: str | None, with_transfer: bool) -> dict[int, bool]:
    """Map each size with correct fits on both devices to whether the GPU's best is faster.

    A `backend` of None compares the best of all backends.
    """
    is_gpu_faster = {}
    for size, problem in sweep.steps:
        cpu_timings: list[Timings] = []
        gpu_timings: list[Timings] = []
        for result, timings in rank_results(problem.results, sweep.dtype).entries:
            if backend in (None, result.backend):
                total = add_transfer_time(timings) if with_transfer else timings
                (cpu_timings if result.device == "cpu" else gpu_timings).append(total)
        if cpu_timings and gpu_timings:
            gpu, cpu = (min(side, key=lambda t: t.median) for side in (gpu_timings, cpu_timings))
            is_gpu_faster[size] = is_faster(gpu, cpu)
    return is_gpu_faster


def find_gpu_crossover(is_gpu_faster: dict[int, bool]) -> int | None:
    """Return the smallest size from which the GPU is faster at every measured size."""
    last_slower = max((size for size, is_won in is_gpu_faster.items() if not is_won), default=0)
    return min((size for size in is_gpu_faster if size > last_slower), default=None)


def describe_sweep(sweep: Sweep, get_label: text.ResultLabeler) -> str:
    changes = find_winner_changes(sweep)
    sentences = [
        f"{join_names(map(get_label, winners))} {'is' if len(winners) == 1 else 'are'} fastest "
        + ("throughout." if len(changes) == 1 else f"from {sweep.format_size(size)}.")
        for size, winners in changes
    ]
    hosts = {problem.host for _, problem in sweep.steps}
    if len(hosts) > 1:
        sentences.append(
            f"These sizes ran on {len(hosts)} hosts, so compare backends only within a size."
        )
    return " ".join(sentences)


def build_crossover_table(sweep: Sweep) -> Table:
    """Tabulate the GPU's crossover size, overall and for each backend that ran on both devices."""

    def format_crossover(is_gpu_faster: dict[int, bool]) -> str:
        if size := find_gpu_crossover(is_gpu_faster):
            return f"from {sweep.format_size(size)}"
        return f"not at {sweep.format_size(max(is_gpu_faster))}"

    backends = dict.fromkeys(r.backend for _, problem in sweep.steps for r in problem.results)
    rows = []
    for backend in (None, *backends):
        comparisons = [compare_devices(sweep, backend, transfer) for transfer in (False, True)]
        if comparisons[0]:
            rows.append(
                [backend or "best GPU against best CPU", *map(format_crossover, comparisons)]
            )
    return build_table(["GPU is faster", "fit alone", "with transfer"], rows, text_column_count=3)
