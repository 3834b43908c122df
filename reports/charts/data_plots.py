"""Plots of one problem's data, and of the residuals of the reference solution."""

import math
from itertools import pairwise

import numpy as np

from regbench.links import get_link
from regbench.reports.charts.axis import Axis, format_integer_tick
from regbench.reports.charts.chart import Chart, Point
from regbench.reports.content import text
from regbench.results.schema import ProblemResult
from regbench.results.statistics import Histogram, Profile, Scatter

_SMALL_SIZE = (230, 165)
_MEDIUM_SIZE = (310, 220)
_CURVE_POINT_COUNT = 61


def plot_scatter(
    title: str, scatter: Scatter, x_title: str, y_title: str, size: tuple[int, int] = (360, 240)
) -> Chart:
    error_bars = [
        [(x, y - std), (x, y + std)]
        for x, y, std in zip(scatter.x, scatter.y, scatter.spread, strict=False)
    ]
    y_values = [*scatter.y, *(y for bar in error_bars for _, y in bar)]
    chart = Chart(title, Axis(x_title, scatter.x), Axis(y_title, y_values), size)
    chart.add_lines(error_bars, "error-bar")
    chart.add_dots(zip(scatter.x, scatter.y, strict=True), "means" if error_bars else "points")
    return chart


def compute_fitted_curve(
    problem: ProblemResult, intercept: float, slope: float, scatter: Scatter
) -> list[Point]:
    """Return the predicted mean of a one-term model over the x range of `scatter`."""
    point_count = _CURVE_POINT_COUNT // 3 if text.is_glm(problem.model) else 2
    x = np.linspace(min(scatter.x), max(scatter.x), point_count)
    with np.errstate(all="ignore"):
        mean = get_link(problem.model.family).apply_inverse(intercept + slope * x)
    return list(zip(x.tolist(), mean.tolist(), strict=True))


def _plot_histogram(
    title: str, histogram: Histogram, x_title: str, size: tuple[int, int], y_max: float = 0
) -> Chart:
    edges = [histogram.start + histogram.step * i for i in range(len(histogram.counts) + 1)]
    y_axis = Axis("", (0, y_max, *histogram.counts), format_label=format_integer_tick)
    chart = Chart(title, Axis(x_title, edges), y_axis, size)
    bars = [
        [(left, 0), (left, count), (right, count), (right, 0)]
        for (left, right), count in zip(pairwise(edges), histogram.counts, strict=True)
        if count
    ]
    chart.add_polygons(bars, "bars")
    if histogram.hidden:
        chart.caption = f"{text.format_count(histogram.hidden, 'row')} not shown."
    return chart


def plot_column_histograms(profile: Profile) -> list[Chart]:
    """Omit a histogram with one bin, which shows nothing about the distribution."""
    return [
        _plot_histogram(column.name, column.histogram, "", _SMALL_SIZE)
        for column in (profile.target, *profile.terms)
        if column and column.histogram and len(column.histogram.counts) > 1
    ]


def plot_target_against_terms(problem: ProblemResult, profile: Profile) -> list[Chart]:
    """Add the reference fit for one term, or else each term's own least-squares line.

    A GLM with several terms has no line, because its marginal fits are not in the profile.
    """
    charts, target, reference = [], profile.target, problem.reference
    for term in profile.terms:
        if not term.scatter or not target:
            continue
        chart = plot_scatter(term.name, term.scatter, "", "", _SMALL_SIZE)
        line = None
        if is_single_curve(problem):
            line = reference.intercept, reference.coef[0]
        elif not text.is_glm(problem.model) and term.correlation is not None and term.sd:
            slope = term.correlation * (target.sd or 0) / term.sd
            line = (target.mean or 0) - slope * (term.mean or 0), slope
        if line:
            chart.add_line(compute_fitted_curve(problem, *line, term.scatter), "fit")
        charts.append(chart)
    return charts


def is_single_curve(problem: ProblemResult) -> bool:
    """Return True if the predicted mean is a function of one term alone."""
    return len(problem.terms) == 1 and not (problem.has_offset or problem.reference.fixed_effects)


def plot_residuals(problem: ProblemResult, profile: Profile) -> list[Chart]:
    is_binary, is_glm = problem.model.family.is_binary, text.is_glm(problem.model)
    x_title = "predicted probability" if is_binary else "predicted mean" if is_glm else "predicted"
    residual_title = "response residual" if is_glm else "residual"
    charts = []
    if actual := profile.actual:
        title = "Calibration" if is_binary else "Actual against predicted"
        target_name = profile.target.name if profile.target else problem.target
        y_title = "observed proportion" if is_binary else target_name
        chart = plot_scatter(title, actual, x_title, y_title, _MEDIUM_SIZE)
        chart.add_line([(x, x) for x in (min(actual.x), max(actual.x))], "fit")
        charts.append(chart)
    if residuals := profile.residuals:
        title = "Residuals against predicted"
        chart = plot_scatter(title, residuals, x_title, residual_title, _MEDIUM_SIZE)
        chart.add_line([(x, 0) for x in (min(residuals.x), max(residuals.x))], "fit")
        charts.append(chart)
    if histogram := profile.residual_histogram:
        is_gaussian = not problem.weighted and not is_glm
        std = math.sqrt((profile.sse or 0) / problem.rows) if is_gaussian else 0.0
        charts.append(_plot_residual_histogram(histogram, residual_title, std, profile.sampled))
    return charts


def _plot_residual_histogram(
    histogram: Histogram, x_title: str, std: float, row_count: int
) -> Chart:
    """Overlay the density of N(0, std²), unless it is narrower than a bin."""
    has_curve = std > histogram.step / 2
    peak = row_count * histogram.step / (std * math.sqrt(math.tau)) if has_curve else 0
    title = "Distribution of the residuals"
    chart = _plot_histogram(title, histogram, x_title, _MEDIUM_SIZE, peak)
    if has_curve:
        end = histogram.start + histogram.step * len(histogram.counts)
        x_values = np.linspace(histogram.start, end, _CURVE_POINT_COUNT).tolist()
        chart.add_line([(x, peak * math.exp(-(x / std) * (x / std) / 2)) for x in x_values], "fit")
        chart.caption = f"The curve is a normal distribution. {chart.caption}"
    return chart
