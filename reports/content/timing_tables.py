"""The tables of time and memory."""

from dataclasses import replace

from regbench.reports.content import solvers, text
from regbench.reports.content.ranking import (
    add_transfer_time,
    build_rank_cell,
    is_faster,
    rank_results,
)
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.schema import DIGIT_TARGETS, ProblemResult, Result, Timings

# With n samples, the range covers the median with probability 1 - 2^(1-n): 96.9% at n = 6.
MIN_SAMPLES_FOR_INTERVAL = 6


def list_timed_results(problem: ProblemResult) -> list[tuple[Result, Timings]]:
    return [(result, result.seconds) for result in problem.results if result.seconds]


def _get_interval_name(timings: Timings) -> str:
    sample_count = len(timings.samples)
    if sample_count >= MIN_SAMPLES_FOR_INTERVAL:
        return "95% interval"
    return f"range of {text.format_count(sample_count, 'sample')}"


def build_cost_table(problem: ProblemResult, get_label: text.ResultLabeler) -> Table:
    """Return a row for each of `list_timed_results`.

    The interval's name is its column's heading if all rows share it, and otherwise in each cell.
    """
    timed_results = list_timed_results(problem)
    interval_names = {_get_interval_name(t) for _, t in timed_results if len(t.samples) > 1}
    is_mixed = len(interval_names) != 1

    def format_interval(timings: Timings) -> str:
        if len(timings.samples) < 2:
            return text.MISSING
        interval = f"{text.format_duration(timings.low)} to {text.format_duration(timings.high)}"
        return f"{interval} ({_get_interval_name(timings)})" if is_mixed else interval

    rows: list[list[str | Cell]] = [
        [
            get_label(result),
            text.format_duration(timings.median if timings.samples else None),
            format_interval(timings),
            build_rank_cell(problem, result),
            *map(text.format_duration, (timings.first, timings.imports, timings.transfer)),
            text.format_bytes(result.memory.host if result.memory else None),
            text.format_bytes(result.memory.device if result.memory else None),
        ]
        for result, timings in timed_results
    ]
    headings = ["backend", "warm time", "interval" if is_mixed else next(iter(interval_names))]
    headings += ["vs fastest", "first fit", "import", "transfer", "memory", "GPU memory"]
    return build_table(headings, rows)


def list_error_bounds(result: Result) -> list[tuple[float, float]]:
    """Return (seconds, the largest error from then on) for each recorded step that has one."""
    if not (result.trace and result.digits is not None):
        return []
    bounds, bound = [], 10.0**-result.digits
    steps = zip(result.trace.seconds, result.trace.distance, strict=False)
    for seconds, error in reversed(list(steps)):
        if error is None:
            break
        bounds.append((seconds, bound := max(bound, error)))
    return bounds[::-1]


def compute_time_to_digits(result: Result, digit_count: int) -> float | None:
    """Return the time from which the error stays at most 10^-digit_count, or None if it never does.

    This is an upper bound: the earlier of the first such recorded step and the whole fit's time.
    """
    if result.digits is None or result.digits < digit_count:
        return None
    times = [seconds for seconds, error in list_error_bounds(result) if error <= 10.0**-digit_count]
    return min([*times, *([result.seconds.median] if result.seconds else [])], default=None)


def build_time_to_digits_table(problem: ProblemResult, get_label: text.ResultLabeler) -> Table:
    """Return an empty table unless there are solver series, or steps with elapsed times."""
    has_traces = any(result.trace and result.trace.seconds for result in problem.results)
    if not (has_traces or problem.solvers):
        return Table()
    rows: list[list[str | Cell]] = []
    for result in problem.results:
        if result.seconds:
            times = (compute_time_to_digits(result, count) for count in DIGIT_TARGETS)
            cells = ("not reached" if t is None else text.format_duration(t) for t in times)
            rows.append([get_label(result), *cells, ""])
        for series in solvers.list_series(problem, result):
            label = get_label(replace(result, backend=solvers.format_series_name(series)))
            rows.append([label, *solvers.build_series_cells(series)])
    note = (
        "The time from which the error stays within that many digits, as an upper bound: "
        "the first such recorded step, or the whole fit if that is less or no step was recorded."
    )
    if problem.solvers:
        budget = text.format_duration(problem.solvers[0].budget)
        note += (
            f" A solver’s row has its fastest such call, from a series with a budget of {budget}, "
            "then the digits and time at its defaults; ✗ marks those that are materially wrong."
        )
    prefix = "" if problem.solvers else "time to "
    headings = ["backend", *(f"{prefix}{count} digits" for count in DIGIT_TARGETS), "default"]
    return build_table(headings, rows, note=note)


def build_device_table(problem: ProblemResult) -> Table:
    """Compare CPU and GPU times, for each backend that agrees on both."""
    rows = []
    dtypes = dict.fromkeys(result.dtype for result in problem.results)
    for dtype in dtypes:
        entries = rank_results(problem.results, dtype).entries
        cpu_timings = {result.backend: t for result, t in entries if result.device == "cpu"}
        for result, gpu in entries:
            if result.device != "cpu" and (cpu := cpu_timings.get(result.backend)):
                rows.append(
                    [
                        f"{result.backend} {dtype}" if len(dtypes) > 1 else result.backend,
                        *map(text.format_duration, (cpu.median, gpu.median, gpu.transfer)),
                        _describe_faster_device(cpu, gpu),
                        _describe_faster_device(add_transfer_time(cpu), add_transfer_time(gpu)),
                    ]
                )
    return build_table(["backend", "CPU", "GPU", "transfer", "faster", "with transfer"], rows)


def _describe_faster_device(cpu: Timings, gpu: Timings) -> str:
    if is_faster(gpu, cpu):
        return f"GPU, {text.format_ratio(cpu.median / gpu.median)}"
    if is_faster(cpu, gpu):
        return f"CPU, {text.format_ratio(gpu.median / cpu.median)}"
    return "tie"
