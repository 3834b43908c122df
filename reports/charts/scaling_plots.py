"""Plots of time and memory along a sweep."""

from collections import defaultdict
from collections.abc import Callable

from regbench.formatting import join_names
from regbench.reports.charts.axis import Axis
from regbench.reports.charts.chart import Chart, Point
from regbench.reports.charts.palette import Palette, Series
from regbench.reports.content import sweeps, text
from regbench.results.schema import Result, Verdict

_CHART_SIZE = (420, 290)


def plot_sweep(sweep: sweeps.Sweep, palette: Palette) -> list[Chart]:
    time_chart = _plot_measurement(sweep, palette, "Time", _get_median_time, text.format_duration)
    rules = [
        (size, f"{palette.get_series(winners[0]).name} leads")
        for size, winners in sweeps.find_winner_changes(sweep)[1:]
    ]
    for with_transfer, label in ((False, "GPU faster"), (True, "GPU faster with transfer")):
        if size := sweeps.find_gpu_crossover(sweeps.compare_devices(sweep, None, with_transfer)):
            rules.append((size, label))
    for label_row, (size, label) in enumerate(rules):
        time_chart.add_vertical_rule(label, size, label_row)
    time_chart.caption = "A hollow marker does not agree with the exact answer."
    results = (r for _, problem in sweep.steps for r in problem.results if r.dtype == sweep.dtype)
    if names := [r.backend for r in results if r.seconds and not r.seconds.samples]:
        time_chart.caption += (
            f" For {join_names(dict.fromkeys(names))}, a point with no warm sample is a first fit."
        )
    memory_chart = _plot_measurement(
        sweep, palette, "Peak memory", _get_peak_memory, text.format_bytes
    )
    memory_chart.caption = (
        "Host memory added by loading and fitting, or peak allocated GPU memory. Zero is not "
        "drawn. A backend’s first problem includes its library’s initialisation."
    )
    return [chart for chart in (time_chart, memory_chart) if chart.legend]


def _get_median_time(result: Result) -> float | None:
    return result.seconds.median if result.seconds else None


def _get_peak_memory(result: Result) -> float | None:
    if not result.memory:
        return None
    return result.memory.host if result.device == "cpu" else result.memory.device


def _plot_measurement(
    sweep: sweeps.Sweep,
    palette: Palette,
    name: str,
    get_value: Callable[[Result], float | None],
    format_label: Callable[[float], str],
) -> Chart:
    curves: dict[Series, dict[Point, bool]] = defaultdict(dict)  # point -> whether it agrees
    for size, problem in sweep.steps:
        for result in problem.results:
            if result.dtype == sweep.dtype and (value := get_value(result)):
                curves[palette.get_series(result)][size, value] = result.verdict == Verdict.AGREE
    sizes = [size for size, _ in sweep.steps]
    values = (value for curve in curves.values() for _, value in curve)
    chart = Chart(
        f"{name} against {sweep.quantity}",
        Axis(sweep.quantity, sizes, True, tick_values=sizes if sweep.quantity == "threads" else ()),
        Axis("", values, log=True, format_label=format_label),
        _CHART_SIZE,
    )
    for series, curve in curves.items():
        chart.add_line(curve, series.css_class)
        chart.add_markers(series, (point for point, agrees in curve.items() if agrees))
        chart.add_markers(series, (point for point, agrees in curve.items() if not agrees), True)
    return chart
