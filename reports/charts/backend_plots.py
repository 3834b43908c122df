"""Plots that compare the backends on one problem."""

import math
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from regbench.inputs.request import Request
from regbench.reports.charts import data_plots
from regbench.reports.charts.axis import Axis, Value, format_integer_tick
from regbench.reports.charts.chart import Chart, Point
from regbench.reports.charts.palette import Palette, Series
from regbench.reports.content import text
from regbench.reports.content.ranking import get_warm_timings
from regbench.reports.content.timing_tables import list_error_bounds
from regbench.results.schema import ProblemResult, Verdict

_MIN_PLOTTED_ERROR = 1e-16  # an error of zero has no position on a logarithmic axis
_ANIMATION_SECONDS = 5
_MAX_RECORDING_RATIO = 2  # a recorded fit that is slower than a warm fit by more is pointed out


def plot_backend_comparisons(
    problem: ProblemResult, palette: Palette, request: Request
) -> list[Chart]:
    tolerances = _get_labeled_tolerances(problem, request)
    charts = (
        _plot_accuracy(problem, palette, tolerances),
        None if problem.solvers else _plot_error_against_time(problem, palette, tolerances),
        _plot_error_against_steps(problem, palette, tolerances),
        _plot_line_animation(problem, palette),
    )
    return [chart for chart in charts if chart]


def _get_labeled_tolerances(problem: ProblemResult, request: Request) -> dict[str, float]:
    tolerances = {result.dtype: request.get_tolerance(result.dtype) for result in problem.results}
    is_shared = len(set(tolerances.values())) == 1
    name = "relative tolerance" if request.stderr_tol else "tolerance"
    return {name if is_shared else f"{dtype} {name}": rtol for dtype, rtol in tolerances.items()}


def _plot_accuracy(
    problem: ProblemResult, palette: Palette, tolerances: dict[str, float]
) -> Chart | None:
    timed_results = [
        (result, timings)
        for result in problem.results
        if (timings := get_warm_timings(result)) and result.digits is not None
    ]
    if not timed_results:
        return None
    times = [time for _, timings in timed_results for time in (timings.low, timings.high)]
    chart = Chart(
        "Accuracy against time",
        Axis("warm time", times, log=True, format_label=text.format_duration),
        Axis("correct digits", (0, 16), tick_values=(0, 4, 8, 12, 16)),
    )
    for label, tolerance in tolerances.items():
        chart.add_horizontal_rule(label, -math.log10(tolerance))
    for result, timings in timed_results:
        series, digits = palette.get_series(result), result.digits
        chart.add_line([(timings.low, digits), (timings.high, digits)], series.css_class)
        chart.add_markers(series, [(timings.median, digits)], result.verdict != Verdict.AGREE)
    chart.caption = "Top left is best. A hollow marker does not agree with the exact answer."
    return chart


def _plot_error_curves(
    title: str,
    build_x_axis: Callable[[Iterable[Value]], Axis],
    all_points: Iterable[tuple[Series, Iterable[Point]]],
    tolerances: dict[str, float],
) -> Chart | None:
    curves = {
        series: curve
        for series, points in all_points
        if (curve := [(x, max(y, _MIN_PLOTTED_ERROR)) for x, y in points if y is not None])
    }
    if not curves:
        return None
    x_values, errors = zip(*chain(*curves.values()), strict=True)
    y_axis = Axis("relative error", [*errors, *tolerances.values()], log=True)
    chart = Chart(title, build_x_axis(x_values), y_axis)
    for label, tolerance in tolerances.items():
        chart.add_horizontal_rule(label, tolerance)
    for series, points in curves.items():
        chart.add_steps(points, series.css_class)
        chart.add_markers(series, points[-1:])
    return chart


def _plot_error_against_time(
    problem: ProblemResult, palette: Palette, tolerances: dict[str, float]
) -> Chart | None:
    x_axis = partial(Axis, "elapsed time", log=True, format_label=text.format_duration)
    points = ((palette.get_series(r), list_error_bounds(r)) for r in problem.results)
    if not (chart := _plot_error_curves("Error against elapsed time", x_axis, points, tolerances)):
        return None
    chart.caption = (
        "The largest error from that time on, in one recorded fit for each solver, "
        "including its set-up."
    )
    for result in problem.results:
        timings = get_warm_timings(result)
        if timings and result.trace and result.trace.seconds:
            ratio = result.trace.seconds[-1] / timings.median
            if ratio > _MAX_RECORDING_RATIO:
                chart.caption += (
                    f" The recorded fit of {palette.get_series(result).name} took "
                    f"{text.format_ratio(ratio)} its warm time."
                )
    return chart


def _plot_error_against_steps(
    problem: ProblemResult, palette: Palette, tolerances: dict[str, float]
) -> Chart | None:
    x_axis = partial(Axis, "step", format_label=format_integer_tick)
    points = (
        (palette.get_series(result), zip(result.trace.steps, result.trace.distance, strict=True))
        for result in problem.results
        if result.trace
    )
    return _plot_error_curves("Error against steps", x_axis, points, tolerances)


def _plot_line_animation(problem: ProblemResult, palette: Palette) -> Chart | None:
    """Animate the fitted line of each iterative solver, for a problem with one term."""
    traces = [(result, result.trace) for result in problem.results if result.trace]
    terms = problem.profile.terms if problem.profile else ()
    if not data_plots.is_single_curve(problem) or not any(trace.lines for _, trace in traces):
        return None
    if not terms or not (scatter := terms[0].scatter):
        return None
    chart = data_plots.plot_scatter(
        "Fitted line at each step", scatter, terms[0].name, problem.target
    )
    resolution = (max(scatter.y) - min(scatter.y)) / 500  # about half a pixel
    for result, trace in traces:
        frames = [
            data_plots.compute_fitted_curve(problem, intercept, slope, scatter)
            for intercept, slope in trace.lines
            if intercept is not None and slope is not None
        ]
        frames = _drop_converged_frames(frames, resolution)
        chart.add_animation(palette.get_series(result), frames, _ANIMATION_SECONDS)
    chart.caption = "Faint lines are earlier steps."
    return chart


def _drop_converged_frames(frames: list[list[Point]], resolution: float) -> list[list[Point]]:
    """Keep only the first of the trailing frames that are within `resolution` of the last."""
    distinct_indexes = [
        index
        for index, frame in enumerate(frames)
        if any(
            abs((y or 0) - (final_y or 0)) > resolution
            for (_, y), (_, final_y) in zip(frame, frames[-1], strict=True)
        )
    ]
    return frames[: max(distinct_indexes, default=0) + 2]
