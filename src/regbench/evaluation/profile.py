"""The data profile: descriptive statistics and plot data for the columns and the residuals.

Reports get shared. So for a private table without --points there are no extremes, quartiles are
rounded, bins and groups hold at least `MIN_GROUP_SIZE` rows, and a column that a few rows dominate
is withheld: the correlations of a one-row category disclose that whole row.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.reference.interface import Reference
from regbench.reference.solution import LeastSquaresSolution, finite_or_none
from regbench.results.statistics import MIN_GROUP_SIZE, ColumnProfile, Histogram, Profile, Scatter

MAX_SAMPLE_SIZE = 20_000  # rows for quartiles, histograms and groups
MAX_SCATTER_POINTS = 500
MAX_GROUP_COUNT = 24
MAX_DESCRIBED_TERMS = 200
MAX_PLOTTED_TERMS = 20
MAX_ROW_VARIANCE_SHARE = 0.8  # the row of a one-row category has at least 0.9 of its variance
_BLOCK_CELLS = 1 << 16


@dataclass(frozen=True)
class _ColumnStatistics:
    """Weighted statistics of the columns [X, y], about their means."""

    minimum: Array
    maximum: Array
    mean: Array
    std: Array
    target_correlation: Array


@np.errstate(all="ignore")
def compute_profile(problem: Problem, reference: Reference, points: bool) -> Profile:
    """Describe the columns and the residuals. `points` allows single rows of a private table."""
    points, solution = points or not problem.private, reference.factorization.columns
    describe_columns = partial(_describe_columns, problem, solution, points)
    profile, sample = problem.compute_once(("profile", points), describe_columns)
    if sample and problem.model.family.is_least_squares:
        profile = replace(
            profile, sse=finite_or_none(solution.sse), sst=finite_or_none(solution.sst)
        )
    if not sample or not np.isfinite(residuals := reference.compute_residuals(sample)).all():
        return profile
    predicted, plot_target = reference.predict(sample), _select_target_plot(problem, points)
    return replace(
        profile,
        actual=plot_target(predicted, sample.y),
        residuals=plot_target(predicted, residuals),
        residual_histogram=_compute_histogram(residuals, points),
    )


def _select_target_plot(problem: Problem, points: bool) -> Callable[[Array, Array], Scatter]:
    """Single rows of a binary target show nothing, so it is always averaged over groups."""
    return _list_points if points and not problem.model.family.is_binary else _average_groups


def _describe_columns(
    problem: Problem, solution: LeastSquaresSolution, points: bool
) -> tuple[Profile, Problem | None]:
    """Return what does not depend on alpha, and the sampled rows unless the target is withheld."""
    if problem.model.family.is_least_squares and problem.offset is not None:
        y, label = problem.y - problem.offset, f"{problem.target} − offset"  # as in `reference`
        problem = replace(problem, y=y, target=label, offset=None, test=None)
    row_count, shares = len(problem.y), problem.row_weights / problem.total_weight
    profile = Profile(missing=dict(problem.missing), points=points)
    if not points and 1 / (shares @ shares) < 2 * MIN_GROUP_SIZE - 1e-6:  # Kish's effective size
        return profile, None

    statistics = _compute_statistics(problem, solution, shares)
    is_withheld = np.zeros(len(statistics.mean), bool)
    if not points:
        is_withheld = _find_dominated_columns(problem, shares, statistics)
    is_uncorrelated = is_withheld | (statistics.std == 0)  # no correlation is reported for these
    strength = np.where(is_uncorrelated, -1.0, np.abs(statistics.target_correlation))[:-1]
    order = np.append(-1, np.argsort(-strength, kind="stable")[:MAX_DESCRIBED_TERMS])
    plotted = order[: MAX_PLOTTED_TERMS + 1]
    correlations = _compute_correlations(problem, solution, shares, statistics, plotted).round(4)
    correlations[is_uncorrelated[plotted]] = correlations[:, is_uncorrelated[plotted]] = np.nan

    # A random order makes the first rows a fair sample too; a stride would alias periodic data.
    size_limit = max(MAX_SCATTER_POINTS, 100 * MAX_SAMPLE_SIZE // len(problem.terms))
    sample_size = min(row_count, MAX_SAMPLE_SIZE, size_limit)
    sample = problem.select_rows(np.random.default_rng(0).choice(row_count, sample_size, False))
    plot_target = _select_target_plot(problem, points)

    def describe_column(position: int, index: int) -> ColumnProfile:
        is_term, is_plotted = position > 0, position <= MAX_PLOTTED_TERMS
        name = problem.terms[index] if is_term else problem.target
        if is_withheld[index]:
            return ColumnProfile(name)
        values = np.ascontiguousarray(_get_column(sample, index))
        has_correlation = not is_uncorrelated[[index, -1]].any()
        has_scatter = is_term and is_plotted and not is_withheld[-1]
        correction = np.sqrt(np.float64(row_count) / (row_count - 1))
        return ColumnProfile(
            name,
            mean=finite_or_none(statistics.mean[index]),
            sd=finite_or_none(statistics.std[index] * correction),
            minimum=float(statistics.minimum[index]) if points else None,
            quartiles=_compute_quartiles(values, points),
            maximum=float(statistics.maximum[index]) if points else None,
            correlation=finite_or_none(
                statistics.target_correlation[index] if has_correlation else None
            ),
            vif=finite_or_none(solution.vif[index]) if is_term else None,
            histogram=_compute_histogram(values, points) if is_plotted else None,
            scatter=plot_target(values, sample.y) if has_scatter else None,
        )

    target, *terms = (describe_column(*pair) for pair in enumerate(order.tolist()))
    profile = replace(
        profile,
        sampled=sample_size,
        target=target,
        terms=tuple(terms),
        correlations=tuple(tuple(map(finite_or_none, row)) for row in correlations),
    )
    return profile, None if is_withheld[-1] else sample


def _get_column(problem: Problem, index: int) -> Array:
    """Return column `index` of [X, y]."""
    return problem.design.to_dense()[:, index] if 0 <= index < len(problem.terms) else problem.y


def _iter_scaled_blocks(
    problem: Problem, shares: Array, center: Array, scale: Array
) -> Iterator[Array]:
    """Yield blocks of rows of sqrt(shares) ([X, y] - centre) / scale."""
    block_size = max(256, _BLOCK_CELLS // len(center))
    for start in range(0, len(shares), block_size):
        rows = slice(start, start + block_size)
        block = np.column_stack((problem.design.select_rows(rows).to_dense(), problem.y[rows]))
        block -= center
        block /= np.where(scale > 0, scale, 1.0)
        block *= np.sqrt(shares[rows, None])
        yield block


def _compute_statistics(
    problem: Problem, solution: LeastSquaresSolution, shares: Array
) -> _ColumnStatistics:
    X, (smallest, largest) = problem.design.to_dense(), problem.design.column_extremes
    minimum, maximum = np.append(smallest, problem.y.min()), np.append(largest, problem.y.max())
    if problem.intercept:
        (correlation,) = solution.compute_correlations(slice(-1, None))
        return _ColumnStatistics(minimum, maximum, solution.mean, solution.std, correlation)
    # Without an intercept, the reference's moments are about zero.
    mean = np.append(shares @ X, shares @ problem.y).clip(minimum, maximum)
    squares, products = np.zeros((2, len(mean)))
    for block in _iter_scaled_blocks(problem, shares, mean, maximum - minimum):
        squares += np.einsum("ij,ij->j", block, block)
        products += block[:, -1] @ block
    norms = np.sqrt(squares)
    correlation = products / norms / norms[-1]
    return _ColumnStatistics(minimum, maximum, mean, norms * (maximum - minimum), correlation)


def _compute_correlations(
    problem: Problem,
    solution: LeastSquaresSolution,
    shares: Array,
    statistics: _ColumnStatistics,
    indices: Array,
) -> Array:
    if problem.intercept:
        return solution.compute_correlations(indices)[:, indices]
    correlations = np.zeros((len(indices), len(indices)))
    for block in _iter_scaled_blocks(problem, shares, statistics.mean, statistics.std):
        correlations += block[:, indices].T @ block[:, indices]
    return correlations


def _find_dominated_columns(
    problem: Problem, shares: Array, statistics: _ColumnStatistics
) -> Array:
    """Mask the columns that owe most of their variance to one row, or all of it to a few rows."""
    mean, std = statistics.mean, statistics.std
    max_deviation = np.maximum(statistics.maximum - mean, mean - statistics.minimum)
    share_bound = np.where(std > 0, (max_deviation / std) ** 2 * shares.max(), 0)
    is_dominated: Array = share_bound > MAX_ROW_VARIANCE_SHARE
    if problem.weights is not None and is_dominated.any():
        blocks = _iter_scaled_blocks(problem, shares, mean, std)
        maxima = np.max([np.abs(block).max(axis=0) for block in blocks], axis=0)
        is_dominated &= maxima**2 > MAX_ROW_VARIANCE_SHARE
    for index in np.flatnonzero(share_bound > 0.5 / MIN_GROUP_SIZE).tolist():
        values = _get_column(problem, index)
        # If only a few values differ from the rest, the rest are the majority of any longer prefix.
        common_value = np.median(values[: 2 * MIN_GROUP_SIZE + 1])
        is_dominated[index] |= np.count_nonzero(values != common_value) < MIN_GROUP_SIZE
    return is_dominated


def _round_to_span(values: Array, span: float, digit_count: int) -> tuple[float, ...]:
    """Round to `digit_count` digits of `span`, which keeps the detail of a column far from zero."""
    decimals = digit_count - math.ceil(math.log10(span)) if span > 0 else 324
    return tuple(round(value, decimals) for value in values.tolist())


def _compute_quartiles(values: Array, points: bool) -> tuple[float, ...]:
    ranks = np.arange(len(values), dtype=float)  # np.quantile is slower than a full sort
    quartiles = np.interp(np.arange(1, 4) * (len(values) - 1) / 4, ranks, np.sort(values))
    span = quartiles[2] - quartiles[0] or np.ptp(values)
    return tuple(quartiles.tolist()) if points else _round_to_span(quartiles, span, 2)


def _compute_histogram(values: Array, points: bool) -> Histogram | None:
    """Bin edges are round numbers, so that they disclose no single value."""
    ordered = np.sort(values)
    trimmed_count = 0 if points else MIN_GROUP_SIZE - 1
    low, high = ordered[trimmed_count], ordered[-1 - trimmed_count]
    bin_count = min(30, 2 * math.sqrt(len(values)), len(values) / (1 if points else 22))
    width = max((high - low) / bin_count, 4 * np.spacing(max(-low, high)))
    if low == high or width < 1e-300:
        return None
    decade = 10.0 ** math.floor(math.log10(width))
    step = next(decade * m for m in (1, 2, 5, 10) if decade * m >= width * 0.8)
    start = math.floor(low / step) * step
    if step <= 1 and (values == values.round()).all():
        start, step = low - 0.5, 1.0
    inside = values[(values >= min(start, low)) & (values < high + 2 * step)]
    bin_indices = np.floor((inside - start) / step + 1e-9).clip(0)  # 0.3 / 0.1 is just under 3
    counts = np.bincount(bin_indices.astype(int))[: int((high - start) / step + 1e-9) + 1]
    if not points:
        counts[counts < MIN_GROUP_SIZE] = 0
    if not len(nonempty := np.flatnonzero(counts)):
        return None
    shown = tuple(counts[nonempty[0] : nonempty[-1] + 1].tolist())
    return Histogram(float(start + nonempty[0] * step), step, shown, len(values) - sum(shown))


def _list_points(x: Array, y: Array) -> Scatter:
    x, y = x[:MAX_SCATTER_POINTS], y[:MAX_SCATTER_POINTS]
    return Scatter(_round_to_span(x, np.ptp(x), 4), _round_to_span(y, np.ptp(y), 4))


def _average_groups(x: Array, y: Array) -> Scatter:
    """Group the rows by x. Equal values stay together, so that a category is one group."""
    order = np.argsort(x)
    x, y = x[order], y[order]
    starts, group_size = [0], max(MIN_GROUP_SIZE, len(x) // MAX_GROUP_COUNT)
    while starts[-1] + group_size <= len(x):
        start = int(np.searchsorted(x, x[starts[-1] + group_size - 1], side="right"))
        if len(x) - start < MIN_GROUP_SIZE:
            break
        starts.append(start)
    scale = np.ptp(y) or 1.0  # keeps the squares within float64's range
    sizes = np.diff([*starts, len(x)])
    x_means, y_means = np.add.reduceat([x, y], starts, axis=1) / sizes
    deviations = (y - np.repeat(y_means, sizes)) / scale
    y_stds = np.sqrt(np.add.reduceat(deviations**2, starts) / sizes) * scale
    y_span = np.ptp(y_means) + y_stds.max()
    return Scatter(
        _round_to_span(x_means, np.ptp(x_means) or np.ptp(x), 4),
        _round_to_span(y_means, y_span, 4),
        _round_to_span(y_stds, y_span, 4),
    )
