"""Rows that were left out of the fit, reweighted, or paired with another row's target."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from operator import itemgetter

import numpy as np

from regbench.evaluation.diagnosis.context import MAX_SORTED_CELLS, SearchContext
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

COMMON_SEEDS = (0, 1, 42)
COMMON_TEST_SIZES = (0.2, 0.25, 0.3, 0.33)
COMMON_BATCH_SIZES = (1024, 1000, 512, 256, 128, 100, 64, 50, 32, 16, 10, 8, 4)
MAX_FILTER_COLUMNS = 20
MOST_ROWS_DIGITS = 2.0  # the further evidence needed to state that most rows were omitted
ALIGNMENT_REMEDY = "Apply every shuffle, sort or slice to X and y together."


class _RowScan:
    """Tests every cut of an ordering of the rows with one cumulative sum.

    If the rows after a cut were left out, the gradients of the others sum to zero. If their
    weights were multiplied by m, the sum is linear in m.
    """

    def __init__(self, context: SearchContext, hypothesis: Hypothesis) -> None:
        self.context, self.hypothesis, data = context, hypothesis, hypothesis.data
        self.equations = build_scan_equations(context, hypothesis)
        self.min_rows = context.parameter_count if not hypothesis.penalty else 2
        self.is_possible = len(self.equations) > 0 and context.row_count > self.min_rows
        context.spend_work(2 * data.design.size)
        derivative = context.compute_row_derivatives(data, hypothesis.loss, hypothesis.observed)[0]
        self.gradients = self.equations @ data.design.T * derivative

    def add_penalty(self, sums: Array, totals: Array) -> Array:
        """Return the summed objective's gradient, for rows with these gradients and weights."""
        penalty = compute_penalty_gradient(self.context, self.hypothesis, totals, self.equations)
        return np.asarray(sums + totals * penalty)

    def find_cut(self, key: Array, fits_factor: bool = False) -> tuple[float, Array, float]:
        """Return (gradient norm, mask of the rows with the largest `key`, their factor m)."""
        self.context.spend_work(100 * len(key) + 100_000)
        order = np.argsort(key, kind="stable")
        sums = self.gradients[:, order].cumsum(axis=1)
        totals = self.hypothesis.data.weights[order].cumsum()
        kept, factors = self.add_penalty(sums, totals), np.zeros(len(key))
        if fits_factor:
            rest = kept[:, -1:] - kept
            factors = -np.einsum("ij,ij->j", kept, rest) / np.einsum("ij,ij->j", rest, rest)
            kept, totals = kept + factors * rest, totals + factors * (totals[-1] - totals)
        norms = np.linalg.norm(kept, axis=0) / totals
        is_valid = np.append(key[order][1:] > key[order][:-1], False) & (factors >= 0)
        is_valid[: self.min_rows - 1] = False
        norms = np.where(is_valid & np.isfinite(norms), norms, np.inf)
        index = int(norms.argmin())
        return float(norms[index]), key > key[order[index]], float(factors[index])

    def omit_rows(self, mask: Array, subject: str, remedy: str = "Fit all rows.") -> Hypothesis:
        data, omits_most = self.hypothesis.data, 2 * mask.sum() > len(mask)
        digits = -math.log10(len(mask)) - MOST_ROWS_DIGITS * omits_most
        fault = Fault(CauseKind.ROWS_MISSING, "rows", f"{subject} not used.", remedy)
        data = replace(data, weights=data.weights * ~mask)
        return self.hypothesis.add_fault(fault, digits=digits, data=data)


def omit_row_range(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Omit the last rows, the first rows, or one row."""
    scan, weights = _RowScan(context, hypothesis), hypothesis.data.weights
    if not scan.is_possible:
        return
    indices = np.arange(row_count := context.row_count)
    for end, key in (("last", indices), ("first", -indices)):
        mask, remedy = scan.find_cut(key)[1], "Fit all rows."
        sizes = [size for size in COMMON_BATCH_SIZES if row_count % size == mask.sum()]
        if end == "last" and sizes:
            remedy = f"With a batch size of {sizes[0]}, keep the last batch (drop_last=False)."
        yield scan.omit_rows(mask, f"The {end} {mask.sum():,} of {row_count:,} rows were", remedy)
    totals = weights.sum() - weights
    sums = scan.add_penalty(scan.gradients.sum(axis=1, keepdims=True) - scan.gradients, totals)
    index = int(np.nan_to_num(np.linalg.norm(sums, axis=0) / totals, nan=np.inf).argmin())
    if 0 < index < row_count - 1:
        number = context.problem.source_row_numbers[index]
        yield scan.omit_rows(indices == index, f"Row {number} was")


def select_rows_by_value(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Omit the rows beyond a threshold on a statistic, or reweight them by their target or index.

    A threshold is not printed, as it can be a private value.
    """
    scan, data, row_count = _RowScan(context, hypothesis), hypothesis.data, context.row_count
    if not scan.is_possible:
        return
    keys = dict(_iter_row_keys(context))
    cuts = {description: scan.find_cut(key) for description, key in keys.items()}
    least_norm, mask, _ = min(cuts.values(), key=itemgetter(0))
    if least_norm < math.inf:
        description = next(name for name, cut in cuts.items() if (cut[1] == mask).all())
        yield scan.omit_rows(mask, f"The {mask.sum():,} of {row_count:,} rows {description} were")
    indices, zero_class = np.arange(row_count), (data.y == 0) * 1
    keys = {"at the end": indices, "at the start": -indices}
    keys |= {"with y = 0": zero_class, "with a non-zero y": -zero_class}
    if not context.family.is_binary:
        keys |= {"with the largest y": data.y, "with the smallest y": -data.y}
    for description, key in keys.items():
        norm, mask, factor = scan.find_cut(key, fits_factor=True)
        if norm < math.inf and (factor > 1 or hypothesis.penalty):  # else the complement has it
            finding = (
                f"The {mask.sum():,} rows {description} had {factor:.4g} times their weight, as "
                "with class weights or repeated rows."
            )
            remedy = "Remove those weights, and use each row once."
            yield hypothesis.add_fault(
                Fault(CauseKind.WEIGHTS_ADDED, "reweighted", finding, remedy),
                free_parameters=1,
                digits=-math.log10(len(keys) * (1 + np.count_nonzero(np.diff(np.sort(key))))),
                data=replace(data, weights=data.weights * np.where(mask, factor, 1.0)),
            )


def _iter_row_keys(context: SearchContext) -> Iterator[tuple[str, Array]]:
    """Yield (description, key) for the filters that drop the rows with the largest key."""
    data, X, y = context.data, context.problem.design.to_dense(), context.data.y
    yield "with y = 0", y == 0
    yield "with the largest y", y
    yield "with the smallest y", -y
    yield "with y farthest from its mean", np.abs(y - y.mean())
    if X.size > MAX_SORTED_CELLS:
        return
    ordered = np.sort(y)
    ranks = np.searchsorted(ordered, y) + np.searchsorted(ordered, y, "right")
    yield "in both tails of y", np.abs(ranks - len(y))
    for name, quantiles in (("median", [0.5]), ("interquartile range", [0.25, 0.75])):
        yield f"with y farthest from its {name}", np.abs(y - np.quantile(y, quantiles).mean())
    loss = context.correct_hypothesis.loss
    yield (
        "with the largest residuals",
        np.abs(loss(data.design @ context.exact + data.offset, y)[0]),
    )
    yield "with an outlier in X", np.abs(data.design[:, 1:]).max(axis=1)
    yield "with a zero in X", (X == 0).any(axis=1)
    yield "with a negative value in X", (X < 0).any(axis=1)
    yield "with the smallest weights", -data.weights
    yield "with the smallest offsets", np.zeros(len(y)) - data.offset
    for step in (2, 3, 4, 5, 10):
        yield f"with an index not divisible by {step}", np.arange(len(y)) % step > 0
    for name, values in (("X", X), ("X and y", np.column_stack([X, y]))):
        first_indices = np.unique(values, axis=0, return_index=True)[1]
        yield f"that repeat an earlier row of {name}", ~np.isin(np.arange(len(y)), first_indices)
    for name, column in islice(zip(context.problem.terms, X.T, strict=True), MAX_FILTER_COLUMNS):
        yield f"with the largest {name!r}", column
        yield f"with the smallest {name!r}", -column


def iter_train_split_hypotheses(
    context: SearchContext, hypothesis: Hypothesis
) -> Iterator[Hypothesis]:
    """Keep the training rows of scikit-learn's `train_test_split`, with its usual arguments."""
    data = hypothesis.data
    for seed in COMMON_SEEDS:
        order = np.random.RandomState(seed).permutation(context.row_count)
        for test_size in COMMON_TEST_SIZES:
            weights = data.weights.copy()
            weights[order[: math.ceil(test_size * context.row_count)]] = 0
            fault = Fault(
                CauseKind.ROWS_MISSING,
                "rows",
                f"Only the training rows of train_test_split(test_size={test_size}, "
                f"random_state={seed}) were used.",
                "Fit all rows, or compare on the training rows only.",
            )
            yield hypothesis.add_fault(fault, digits=-1.0, data=replace(data, weights=weights))


def misalign_rows(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Reorder the target without the features. An experiment detects other permutations."""
    data, y = hypothesis.data, hypothesis.data.y
    variants = {
        "reversed": replace(data, y=y[::-1]),
        "sorted": replace(data, y=np.sort(y)),
        "sorted in descending order": replace(data, y=np.sort(y)[::-1]),
    }
    for shift, direction in ((1, "down"), (-1, "up")):
        shifted, weights = np.roll(y, shift), data.weights.copy()
        weights[min(shift, 0)] = 0
        variants[f"rotated {direction} by one row"] = replace(data, y=shifted)
        variants[f"shifted {direction} by one row"] = replace(data, y=shifted, weights=weights)
    for verb, variant in variants.items():
        finding = f"The rows are misaligned: y was {verb} relative to X."
        fault = Fault(CauseKind.ROWS_MISALIGNED, "alignment", finding, ALIGNMENT_REMEDY)
        yield hypothesis.add_fault(fault, digits=-0.5, data=variant)
