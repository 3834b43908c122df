"""Simple transformations between two models. One is named only if it reproduces every value."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import combinations

import numpy as np

from regbench.diff.outputs import Output, convert_logits, find_differences, measure_distances
from regbench.formatting import join_names, join_quoted_names
from regbench.protocol import Array
from regbench.results.difference import Relation

type Finding = tuple[Relation, str]
type _Candidate = tuple[Relation, str, Callable[[Array], Array]]

_MIN_DISTINCT_COUNT = 3  # a shift or a scale can relate fewer values by chance
_MAX_RESIDUAL = 0.25  # of the largest difference; any relation fits one near the tolerance
_MAX_SWAPPED_TERMS = 16  # every pair is tried, with one call of the model each


def find_relation(values: Sequence[Array], limits: Sequence[Array]) -> Finding | None:
    """`values` holds the two models' outputs, and `limits` the error that each may have."""
    max_residual = _MAX_RESIDUAL * measure_distances(values[0], values[1]).max()
    for source, target in ((0, 1), (1, 0)):
        inputs, limit = values[source], limits[source]
        candidates = _iter_links(*[("first", "second")[index] for index in (source, target)])
        if source == 0:
            candidates = iter([*_iter_linear_maps(inputs, values[1], limits[1]), *candidates])
        for relation, sentence, function in candidates:
            expected = function(inputs)
            error = np.nan_to_num(np.abs(function(inputs + limit) - expected), posinf=0)
            allowed = np.minimum(limits[target] + error, max_residual)
            is_different = find_differences(expected, values[target], allowed)
            if not is_different.any() and len(np.unique(values[target])) > 1:
                return relation, sentence
    return None


def _iter_links(source: str, target: str) -> Iterator[_Candidate]:
    yield Relation.LOGARITHM, f"The {source} gives the logarithm of the {target}.", np.exp
    sentence = f"The {source} gives logits, and the {target} gives their probabilities."
    yield Relation.LOGITS, sentence, convert_logits


def _iter_linear_maps(first: Array, second: Array, limit: Array) -> Iterator[_Candidate]:
    """Fit each column by least squares, weighted by 1 / `limit`."""
    is_finite = np.isfinite(first + second).all(axis=1)
    x, y, limit = first[is_finite], second[is_finite], limit[is_finite]
    if not len(x):
        return
    order = [int(np.abs(x.T - column).max(axis=1).argmin()) for column in y.T]
    if sorted(order) == list(range(len(order))) != order:
        sentence = (
            f"The classes or targets are swapped: the second has the first's columns {order}."
        )
        yield Relation.SWAPPED_CLASSES, sentence, lambda values: values[:, order]
    if ((x >= 0) & (x <= 1)).all():
        sentence = "The classes are swapped: the second is 1 minus the first."
        yield Relation.SWAPPED_CLASSES, sentence, lambda values: 1 - values
    distinct_count = min(len(np.unique(column)) for column in (*x.T, *y.T))
    if distinct_count < _MIN_DISTINCT_COUNT:
        return
    sentence = "The second is the first with the opposite sign, as when two classes are swapped."
    yield Relation.SCALE, sentence, np.negative
    average = partial(np.average, axis=0, weights=(limit.max() / (limit + limit.max() * 1e-8)) ** 2)
    shift, ratio = average(y - x), average(x * y) / average(x * x)
    yield Relation.SHIFT, f"The second is the first plus {_format_values(shift)}.", shift.__add__
    yield Relation.SCALE, f"The second is the first times {_format_values(ratio)}.", ratio.__mul__
    if distinct_count > _MIN_DISTINCT_COUNT:
        centered = x - average(x)
        slope = average(centered * (y - average(y))) / average(centered**2)
        offset = average(y - slope * x)
        sentence = f"The second is the first times {_format_values(slope)}, plus "
        yield Relation.AFFINE, f"{sentence}{_format_values(offset)}.", lambda v: slope * v + offset


def _format_values(values: Array) -> str:
    texts = [f"{value:.6g}" for value in values]
    return texts[0] if len(set(texts)) == 1 else f"{join_names(texts)} (by column)"


def match_terms(first: Array, second: Array, is_different: Array) -> Array:
    """Return the permutation of the differing terms that orders `first` as `second` is."""
    moved, order = np.flatnonzero(is_different), np.arange(len(first))
    order[moved[np.argsort(second[moved])]] = moved[np.argsort(first[moved])]
    return order


def describe_permutation(terms: Sequence[str], order: Array) -> Finding:
    moved = join_quoted_names(term for index, term in enumerate(terms) if order[index] != index)
    return Relation.SWAPPED_TERMS, f"The terms {moved} are swapped: that alone explains it."


def find_swapped_terms(
    first: Output, second: Output, limit: Array, terms: Sequence[str]
) -> Finding | None:
    """Call `second` with each pair of columns swapped."""
    if len(terms) > _MAX_SWAPPED_TERMS or len(np.unique(first.values)) < _MIN_DISTINCT_COUNT:
        return None
    for pair in combinations(range(len(terms)), 2):
        candidate = np.arange(len(terms))
        candidate[list(pair)] = pair[::-1]
        with suppress(Exception):  # the model may reject another column's values
            values = second.predict(second.design[:, candidate])
            if not find_differences(first.values, values, limit).any():
                return describe_permutation(terms, candidate)
    return None
