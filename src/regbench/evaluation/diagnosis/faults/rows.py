"""Rows that were left out of the fit, or paired with another row's target."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import SearchContext
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis
from regbench.evaluation.diagnosis.prediction import build_scan_equations, compute_penalty_gradient
from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind

COMMON_SEEDS = (0, 1, 42)
COMMON_TEST_SIZES = (0.2, 0.25, 0.3, 0.33)
COMMON_BATCH_SIZES = (1024, 1000, 512, 256, 128, 100, 64, 50, 32, 16, 10, 8, 4)
MOST_ROWS_DIGITS = 2.0  # the further evidence needed to state that most rows were omitted
ALIGNMENT_REMEDY = "Apply every shuffle, sort or slice to X and y together."


def omit_row_range(context: SearchContext, hypothesis: Hypothesis) -> Iterator[Hypothesis]:
    """Omit the last rows, the first rows, or one row.

    The rows' gradients sum to zero over the rows that were used, so one cumulative sum tests
    every prefix and suffix.
    """
    data, row_count = hypothesis.data, context.row_count
    equations = build_scan_equations(context, hypothesis)
    min_rows = context.parameter_count if not hypothesis.penalty else 2
    if not len(equations) or row_count <= min_rows:
        return
    context.spend_work(row_count * (2 * context.parameter_count + 200) + 300_000)
    derivative = context.compute_row_derivatives(data, hypothesis.loss, hypothesis.observed)[0]
    gradients = equations @ data.design.T * derivative

    def find_best_index(sums: Array, total_weights: Array) -> int:
        residuals = sums / total_weights
        residuals += compute_penalty_gradient(context, hypothesis, total_weights, equations)
        norms = np.einsum("ij,ij->j", residuals, residuals)
        return int(np.where(np.isfinite(norms), norms, np.inf).argmin())

    def omit_rows(omitted: slice, finding: str, remedy: str = "Fit all rows.") -> Hypothesis:
        weights = data.weights.copy()
        weights[omitted] = 0
        omits_most = 2 * np.count_nonzero(weights) < row_count
        digits = -math.log10(row_count) - MOST_ROWS_DIGITS * omits_most
        fault = Fault(CauseKind.ROWS_MISSING, "rows", finding, remedy)
        return hypothesis.add_fault(fault, digits=digits, data=replace(data, weights=weights))

    sums, totals = gradients.cumsum(axis=1), data.weights.cumsum()
    used_count = min_rows + find_best_index(sums[:, min_rows - 1 : -1], totals[min_rows - 1 : -1])
    finding = f"The last {row_count - used_count:,} of {row_count:,} rows were not used."
    remedy = "Fit all rows."
    for batch_size in COMMON_BATCH_SIZES:
        if row_count // batch_size * batch_size == used_count:
            remedy = f"With a batch size of {batch_size}, keep the last batch (drop_last=False)."
            break
    yield omit_rows(slice(used_count, None), finding, remedy)

    skipped_count = 1 + find_best_index(
        sums[:, -1:] - sums[:, :-min_rows], totals[-1] - totals[:-min_rows]
    )
    finding = f"The first {skipped_count:,} of {row_count:,} rows were not used."
    yield omit_rows(slice(skipped_count), finding)

    index = find_best_index(sums[:, -1:] - gradients, totals[-1] - data.weights)
    if 0 < index < row_count - 1:
        finding = f"Row {context.problem.source_row_numbers[index]} was not used."
        yield omit_rows(slice(index, index + 1), finding)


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
