"""Plots of a grid search over alpha."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import pstdev

from regbench.reports.charts.axis import Axis
from regbench.reports.charts.chart import Chart, Point
from regbench.reports.charts.palette import Palette, Series
from regbench.reports.content import scores, text
from regbench.results.abridgement import abridge_problem
from regbench.results.schema import CrossValidation, GridSearch, ProblemResult, RunResults

_CHART_SIZE = (420, 290)
_MAX_NAMED_TERMS, _MAX_PLOTTED_TERMS = 8, 100
_MAX_MARKED_ALPHAS = 8


def plot_grid_search(search: GridSearch, results: RunResults, palette: Palette) -> list[Chart]:
    problems = scores.get_search_problems(search, results)
    if not problems:
        return []
    x_axis = Axis("alpha", (problem.model.alpha for problem in problems), log=True)
    is_unique = scores.has_unique_scores(search, results)
    charts = [
        _plot_validation_curve(x_axis, problems, palette, is_unique),
        _plot_coefficient_path(x_axis, problems),
    ]
    for chart in charts:
        chart.add_vertical_rule(f"chosen: {text.format_number(search.alpha)}", search.alpha)
    return charts


def _get_search_score(cv: CrossValidation, is_glm: bool) -> tuple[float | None, float]:
    """Return the mean score by which the search chooses, and its standard deviation or 0."""
    if not is_glm:
        return cv.r2_mean, cv.r2_sd or 0.0
    losses = [fold.log_loss for fold in cv.folds if fold.log_loss is not None]
    return cv.log_loss_mean, pstdev(losses) if losses else 0.0


def _plot_validation_curve(
    x_axis: Axis, problems: Sequence[ProblemResult], palette: Palette, is_unique: bool
) -> Chart:
    is_glm = text.is_glm(problems[0].model)
    reference_scores = []
    for problem in problems:
        if problem.reference.cv:
            mean, std = _get_search_score(problem.reference.cv, is_glm)
            if mean is not None:
                reference_scores.append((problem.model.alpha, mean, std))
    band: list[Point] = [(alpha, mean + std) for alpha, mean, std in reference_scores]
    band += [(alpha, mean - std) for alpha, mean, std in reversed(reference_scores)]
    backend_scores: dict[Series, list[Point]] = defaultdict(list)
    for problem in problems:
        for result in problem.results:
            if result.cv:
                point = problem.model.alpha, _get_search_score(result.cv, is_glm)[0]
                backend_scores[palette.get_series(result)].append(point)
    y_values = [y for points in (band, *backend_scores.values()) for _, y in points]
    score_label = text.get_loss_label(problems[0].model) if is_glm else "R²"
    y_axis = Axis(f"mean {score_label} over the folds", y_values)
    chart = Chart("Validation curve", x_axis, y_axis, _CHART_SIZE)
    chart.add_polygons([band], "band")
    chart.add_line([(alpha, mean) for alpha, mean, _ in reference_scores], "reference")
    for series, points in backend_scores.items():
        chart.add_markers(series, points, hollow=True)
    line = "exact" if is_unique else "one optimal fit, and its scores are not unique"
    chart.caption = f"The line is {line}."
    if any(std for _, _, std in reference_scores):
        chart.caption += " The band is one standard deviation over the folds."
    return chart


def _plot_coefficient_path(x_axis: Axis, problems: Sequence[ProblemResult]) -> Chart:
    points_by_term: dict[str, list[tuple[float, float]]] = {}
    for problem in map(abridge_problem, problems):
        for term, coefficient in zip(problem.terms, problem.reference.coef, strict=True):
            points_by_term.setdefault(term, []).append((problem.model.alpha, coefficient))
    paths = list(points_by_term.items())
    paths.sort(key=lambda path: -max(abs(coefficient) for _, coefficient in path[1]))
    y_axis = Axis("exact coefficient", (y for _, points in paths for _, y in points))
    chart = Chart("Coefficient path", x_axis, y_axis, _CHART_SIZE)
    unnamed_paths = [points for _, points in paths[_MAX_NAMED_TERMS:_MAX_PLOTTED_TERMS]]
    chart.add_lines(unnamed_paths, "faint")
    for index, (term, points) in enumerate(paths[:_MAX_NAMED_TERMS]):
        series = Series(term, index)
        chart.add_line(points, series.css_class)
        chart.add_markers(series, points if len(problems) <= _MAX_MARKED_ALPHAS else points[-1:])
    if unnamed_paths:
        chart.caption = (
            f"The {_MAX_NAMED_TERMS} largest are named, and the next {len(unnamed_paths)} are grey."
        )
    return chart
