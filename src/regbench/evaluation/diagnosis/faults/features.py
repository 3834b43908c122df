"""Columns of X that were transformed or coded differently before the fit."""

import heapq
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from operator import itemgetter

import numpy as np

from regbench.evaluation.diagnosis.context import BASE_WORK_BUDGET, SearchContext, compute_norm
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

KEPT_CANDIDATE_COUNT = 2  # each holds a copy of the design matrix
MAX_BUDGET_FRACTION = 0.2  # above this, single columns are not tried


def _winsorize_columns(X: Array, tail: float) -> Array:
    return np.asarray(np.clip(X, *np.quantile(X, [tail, 1 - tail], axis=0)))


# Each applies to every column, or to one.
COLUMN_TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "rounded to integers": np.round,
    "rounded to 1 decimal": lambda X: np.round(X, 1),
    "rounded to 2 decimals": lambda X: np.round(X, 2),
    "rounded to 3 decimals": lambda X: np.round(X, 3),
    "rounded to tens": lambda X: np.round(X, -1),
    "truncated to integers": np.trunc,
    "rounded down to integers": np.floor,
    "replaced by log(x)": np.log,
    "replaced by log(1 + x)": np.log1p,
    "replaced by sqrt(x)": np.sqrt,
    "replaced by x²": np.square,
    "replaced by abs(x)": np.abs,
    "replaced by max(x, 0)": lambda X: np.maximum(X, 0),
    "replaced by 1 if x > 0, and otherwise 0": lambda X: (X > 0) * 1.0,
    "imputed with the mean where x is 0": lambda X: np.where(X, X, X.sum(0) / (X != 0).sum(0)),
    "clipped at the 1st and 99th percentiles": lambda X: _winsorize_columns(X, 0.01),
    "clipped at the 5th and 95th percentiles": lambda X: _winsorize_columns(X, 0.05),
    "clipped at 3 standard deviations": lambda X: X.clip(*X.mean(0) + np.c_[[-3, 3]] * X.std(0)),
    "sorted, unlike the other data": lambda X: np.sort(X, axis=0),
}


def transform_features(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Yield the replacements of columns for which the answer is most nearly stationary."""
    data, equations = hypothesis.data, build_scan_equations(context, hypothesis)
    total_weight, X = data.weights.sum(), context.problem.design.to_dense()
    penalty_gradient = compute_penalty_gradient(context, hypothesis, total_weight, equations)
    eta, candidates = data.design @ hypothesis.observed + data.offset, []
    for index, (columns, verb, values) in enumerate(_iter_replacements(context, X)):
        context.spend_work(data.design.size + 20 * (values.size + context.row_count) + 60_000)
        change = (values - X[:, columns]) / context.scale[columns]
        derivative = hypothesis.loss(eta + change @ hypothesis.observed[1:][columns], data.y)[0]
        derivative = derivative * data.weights / total_weight
        gradient = derivative @ data.design
        gradient[1:][columns] += derivative @ change
        norm = compute_norm(equations @ gradient + penalty_gradient)
        if math.isfinite(norm) and change.any() and np.ptp(values, axis=0).any():
            candidates.append((norm, index, columns, verb, change))
            candidates = heapq.nsmallest(KEPT_CANDIDATE_COUNT, candidates, key=itemgetter(0, 1))
    for _, _, columns, verb, change in candidates:
        design, mask = data.design.copy(), np.zeros(context.parameter_count, bool)
        design[:, 1:][:, columns] += change
        mask[1:][columns] = change.any(axis=0)
        finding = f"The values of {context.format_terms(mask)} were {verb} before the fit."
        fault = Fault(CauseKind.FEATURES_TRANSFORMED, "features", finding, "Fit X unchanged.")
        digits = -math.log10(len(COLUMN_TRANSFORMS) * context.parameter_count)
        yield hypothesis.add_fault(fault, digits=digits, data=replace(data, design=design))


def _iter_replacements(context: SearchContext, X: Array) -> Iterator[tuple[slice, str, Array]]:
    """Yield (columns, description, their new values)."""
    term_count, all_columns = X.shape[1], slice(None)
    work = 30 * len(COLUMN_TRANSFORMS) * (X.size + 2000) * (2 + term_count / 30)
    if work > MAX_BUDGET_FRACTION * BASE_WORK_BUDGET:
        return
    for columns in (all_columns, *(slice(index, index + 1) for index in range(term_count))):
        for verb, transform in COLUMN_TRANSFORMS.items():
            yield columns, verb, transform(X[:, columns])
        for shift in (1, -1) if X[:, columns].size < X.size else ():  # else see `misalign_rows`
            yield columns, "shifted by one row", np.roll(X[:, columns], shift, axis=0)
    yield all_columns, "divided by each row's norm", X / np.linalg.norm(X, axis=1, keepdims=True)
    yield all_columns, "stored by row and read by column", X.reshape(X.shape[::-1]).T
    yield all_columns, "stored by column and read by row", X.T.reshape(X.shape)
    is_indicator = np.isin(X, (0, 1)).all(axis=0)
    start = 0
    while start < term_count:  # consecutive indicators that exclude each other are one factor
        is_member = is_indicator[start:] & (X[:, start:].cumsum(axis=1) <= 1).all(axis=0)
        columns = slice(start, start + int(is_member.cumprod().sum()))
        start = max(columns.stop, start + 1)
        if (levels := X[:, columns]).size:
            baseline = 1 - levels.sum(axis=1, keepdims=True)
            first_kept, last_kept = np.hstack([baseline, levels]), np.hstack([levels, baseline])
            verb = "coded with another baseline level"
            yield columns, verb, first_kept[:, :-1]
            yield columns, verb, last_kept[:, 1:]
            verb = "coded as effects (-1, 0, 1) in place of indicators"
            yield columns, verb, levels - baseline
            yield columns, verb, first_kept[:, :-1] - levels[:, -1:]
