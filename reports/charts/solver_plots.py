"""Accuracy against time for every solver: a panel for each backend, all on the same axes."""

import math
from collections.abc import Iterable

from regbench.reports.charts.axis import Axis
from regbench.reports.charts.chart import Chart
from regbench.reports.charts.palette import Series
from regbench.reports.content import solvers, text, timing_tables
from regbench.results.schema import DIGIT_TARGETS, ProblemResult, Result

_DIGITS_AXIS = Axis("correct digits", (0, 16), tick_values=(0, *DIGIT_TARGETS, 12, 16))


def plot_solvers(problem: ProblemResult, get_label: text.ResultLabeler) -> list[Chart]:
    all_calls = [*problem.results, *solvers.list_calls(problem)]
    traces = [point for result in problem.results for point in _list_trace_points(result)]
    times = [seconds for seconds, _ in (*_list_points(all_calls), *traces)]
    x_axis = Axis("time of the call", times, log=True, format_label=text.format_duration)
    panels: dict[str, list[tuple[str, tuple[Result, ...], Result | None]]] = {}
    for result in problem.results:
        all_series = solvers.list_series(problem, result)
        curves = panels.setdefault(get_label(result) if all_series else "", [])
        curves.extend((series.solver, series.calls, series.default_call) for series in all_series)
        note = text.OWN_SOLVER if result.own_solver else "regbench’s settings"
        curves.append((f"{get_label(result)} ({note})", (result,), None))
    frontier = _select_frontier(_list_points(call for call in all_calls if not call.own_solver))
    frontier += [(max(times), digits) for _, digits in frontier[-1:]]
    charts = []
    for title, curves in sorted(panels.items(), key=lambda panel: not panel[0]):
        chart = Chart(title or "Other backends", x_axis, _DIGITS_AXIS)
        chart.add_steps(frontier, "frontier")
        for index, (name, calls, default) in enumerate(curves):
            if points := _list_points(calls):
                series = Series(name, index)
                chart.add_steps(
                    _select_frontier(points + _list_trace_points(calls[0])), series.css_class
                )
                chart.add_markers(series, _list_points(c for c in calls if c is not default))
                chart.add_markers(series, _list_points(filter(None, [default])), hollow=True)
        charts += [chart] * bool(chart.legend)
    return charts


def _list_points(calls: Iterable[Result]) -> list[tuple[float, float]]:
    return [(c.seconds.median, c.digits) for c in calls if c.seconds and c.digits is not None]


def _list_trace_points(result: Result) -> list[tuple[float, float]]:
    bounds = timing_tables.list_error_bounds(result)
    return [(seconds, -math.log10(error)) for seconds, error in bounds if error < 0.5]


def _select_frontier(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (seconds, digits) that no faster call matches in accuracy."""
    frontier: list[tuple[float, float]] = []
    for point in sorted(points):
        if not frontier or point[1] > frontier[-1][1]:
            frontier.append(point)
    return frontier
