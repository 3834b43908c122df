"""Compare the outputs and the estimates of two models."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from regbench.arrays import is_sparse
from regbench.diff import relations
from regbench.diff.estimates import INTERCEPT, Estimates, multiply_design
from regbench.diff.outputs import (
    Output,
    Tolerance,
    find_differences,
    measure_distances,
    measure_spread,
)
from regbench.diff.rows import Rows
from regbench.errors import format_option
from regbench.evaluation.reported_statistics import GLM_STDERR_RTOL
from regbench.inputs.design import Design
from regbench.protocol import Array
from regbench.results.difference import QuantityDifference, Relation, TermDifference
from regbench.results.schema import Verdict

# A coefficient near 0 has no relative accuracy. Its error may move the linear predictor by this
# fraction of rtol × the predictor's standard deviation.
_NEGLIGIBLE_EFFECT = 0.01
_MAX_LISTED_TERMS = 10_000  # the largest differences are retained
_FLOAT32_RTOL = 1e-6  # a smaller difference may come from float32 inside a model


def _round_difference(difference: float) -> float | None:
    """Keep two significant digits, because the exact value is an equation in one private row."""
    return float(f"{difference:.2g}") if np.isfinite(difference) else None


def _summarize_differences(
    quantity: str, distances: Array, is_different: Array, finding: relations.Finding | None
) -> QuantityDifference:
    return QuantityDifference(
        quantity,
        Verdict.DISAGREE if is_different.any() else Verdict.AGREE,
        len(distances),
        int(is_different.any(axis=1).sum()),
        _round_difference(distances.max()),
        relation=finding[0] if finding else None,
        sentences=finding[1:] if finding else (),
    )


def _add_worst_row(result: QuantityDifference, excess: Array) -> QuantityDifference:
    if not result.differing_count:
        return result
    index, column = map(int, np.unravel_index(excess.argmax(), excess.shape))
    location = f"row {index}{f', output column {column}' * (excess.shape[1] > 1)}"
    sentence = f"The worst is {location} (counting from 0)"
    sentence += ", where a value is not finite." if np.isinf(excess.max()) else "."
    return replace(result, worst_row=index, sentences=(*result.sentences, sentence))


def compare_labels(quantity: str, first: Array, second: Array, is_tie: Array) -> QuantityDifference:
    is_different = (first != second) & ~is_tie[:, None]
    finding = None
    pair_count = len(set(zip(first.flat, second.flat, strict=True)))
    if is_different.any() and 1 < pair_count == len(set(first.flat)) == len(set(second.flat)):
        sentence = "The classes are swapped or renamed: each label has one counterpart."
        finding = (Relation.SWAPPED_CLASSES, sentence) if first.size > 2 * pair_count else None
    result = _summarize_differences(quantity, is_different * 1.0, is_different, finding)
    return _add_worst_row(replace(result, max_difference=None), is_different)


def compare_outputs(
    quantity: str, outputs: tuple[Output, Output], tolerance: Tolerance, rows: Rows
) -> QuantityDifference:
    first, second = outputs
    values, index = (first.values, second.values), tolerance.precise_index
    limit = tolerance.select_limit(outputs[index], values[1 - index])
    is_different = find_differences(*values, limit)
    finding = None
    if is_different.any():
        limits = [tolerance.compute_limit(output) for output in outputs]
        finding = relations.find_relation(values, limits) or relations.find_swapped_terms(
            first, second, limits[0], rows.structure.terms
        )
    distances = measure_distances(*values)
    result = _summarize_differences(quantity, distances, is_different, finding)
    if is_different.any():
        single_limit = Tolerance("float32", _FLOAT32_RTOL).compute_limit(outputs[index])
        if tolerance.dtype == "float64" and not finding and (distances <= single_limit).all():
            sentence = (
                f"If either model rounds to float32, give {format_option('dtype', 'float32')}."
            )
            result = replace(result, sentences=(sentence,))
        return _add_worst_row(result, np.where(is_different, distances, 0))
    if batch_result := _find_batch_difference(quantity, outputs, tolerance):
        return batch_result
    if not (is_finite := np.isfinite(first.values)).any():
        return replace(result, verdict=Verdict.SKIPPED, sentences=("No value is finite.",))
    if count := (~is_finite).any(axis=1).sum():
        result = replace(result, sentences=(f"Both are NaN or infinite in {count:,} row(s).",))
    if not (tolerance.atol or tolerance.explicit_rtol) and _accepts_constant(first.values, limit):
        sentence = "Rounding at this precision exceeds their variation, so a constant would pass."
        return replace(result, verdict=Verdict.SKIPPED, sentences=(sentence,))
    return result


def _find_batch_difference(
    quantity: str, outputs: tuple[Output, Output], tolerance: Tolerance
) -> QuantityDifference | None:
    """Compare outputs that agree on all rows again, from calls that receive fewer rows.

    A cell that becomes NaN is ignored, because a lag has no value in a batch's first row.
    """
    precise, row_count = outputs[tolerance.precise_index], len(outputs[0].values)
    other_index = _find_dissimilar_row(precise.design)
    batches = {
        "the first half of the rows": slice(0, (row_count + 1) // 2),
        "the first row": slice(0, 1),
        "one row": slice(other_index, other_index + 1),
    }
    for description, batch in batches.items():
        values = [output.values.copy() for output in outputs]
        with suppress(Exception):  # a model may have a fixed batch size
            first, second = (output.compute_batch(batch) for output in outputs)
            is_number = ~(np.isnan(first) | np.isnan(second))
            values[0][batch][is_number] = first[is_number]
            values[1][batch][is_number] = second[is_number]
        if not (distances := measure_distances(*values))[batch].any():
            continue
        limit = tolerance.select_limit(precise, precise.values + distances)
        if (is_different := find_differences(values[0], values[1], limit)).any():
            changes = [measure_distances(values[i], outputs[i].values).max() for i in (0, 1)]
            sentence = (
                f"They agree on all of X, and differ in a call with only {description}. The "
                f"{('first', 'second')[np.argmax(changes)]} model's output depends on the other "
                "rows, as when it computes indicators or means from its input."
            )
            result = _summarize_differences(quantity, distances, is_different, None)
            excess = np.where(is_different, distances, 0)
            return _add_worst_row(replace(result, sentences=(sentence,)), excess)
    return None


def _find_dissimilar_row(design: Array) -> int:
    """Return the last row that differs from the first in the most terms, and so in its levels."""
    last_index = design.shape[0] - 1
    if is_sparse(design):
        return int(last_index)
    return int(last_index - (design[::-1] != design[0]).sum(axis=1).argmax())


def _accepts_constant(values: Array, limit: Array) -> bool:
    """Whether `limit` hides all variation of `values`, unless they are saturated probabilities."""
    spread = measure_spread(values)
    is_saturated = (np.minimum(np.abs(values), np.abs(1 - values)) < _FLOAT32_RTOL).all()
    return bool(spread.any() and (spread <= limit).all() and not is_saturated)


def _compute_floors(estimates: Estimates, rows: Rows | None) -> Array | float:
    """Return the change of each coefficient that moves η by its standard deviation."""
    if rows is None or not (X := rows.context.X).shape[0]:
        return 0.0
    if rows.is_sparse and estimates.names == [INTERCEPT, *rows.structure.terms]:
        moments = Design(X).compute_column_moments(np.ones(X.shape[0]))
        means, deviations = np.append(1, moments[0]), np.append(0, np.sqrt(moments[1]))
        eta = multiply_design(X, estimates.values)
    elif estimates.matrix is not None and not rows.is_sparse:
        design = estimates.matrix[0] + X @ estimates.matrix[1:]
        deviations = np.where(np.ptp(design, axis=0) > 0, design.std(axis=0), 0)
        means, eta = design.mean(axis=0), design @ estimates.values
    else:
        return 0.0
    floors = np.where(deviations > 0, 1 / deviations, 0)
    floors[deviations == 0] = 1 + np.abs(means) @ floors  # the intercept's
    if rows.is_sparse:  # an empty column moves no prediction, which must not excuse its coefficient
        floors[(deviations == 0) & (means == 0)] = 1
    return np.asarray(np.nan_to_num(np.outer(floors, eta.std(axis=0))))


def compare_estimates(
    first: Estimates, second: Estimates, tolerance: Tolerance, rows: Rows | None
) -> tuple[list[QuantityDifference], list[TermDifference]]:
    """Compare the aligned coefficients and, if both have them, the standard errors.

    Two roundings of one number differ by at most half a unit of the coarser one's last digit.
    """
    rtol, values = tolerance.rtol, (first.values, second.values)
    limit = np.maximum(first.rounding, second.rounding) + rtol * np.minimum(*np.abs(values))
    limit += _NEGLIGIBLE_EFFECT * rtol * _compute_floors(first, rows)
    is_printed = bool(np.any(first.rounding))
    names = np.array(first.names)
    result, terms = _compare_terms("coefficients", names, *values, limit)
    if is_printed and not result.differing_count and not (values[0].any() and values[1].any()):
        result = replace(result, verdict=Verdict.SKIPPED, sentences=("Every value rounds to 0.",))
    if first.stderr is not None and second.stderr is not None:
        rtol = max(rtol, GLM_STDERR_RTOL * (first.is_glm or second.is_glm))
        limit = np.maximum(first.stderr_rounding, second.stderr_rounding) + rtol * first.stderr
        if (is_known := ~((first.stderr < 0) | (second.stderr < 0))[:, 0]).any():
            arrays = (array[is_known] for array in (names, first.stderr, second.stderr, limit))
            stderr_result, stderr_terms = _compare_terms("standard errors", *arrays)
            return [result, stderr_result], terms + stderr_terms
    return [result], terms


def _compare_terms(
    quantity: str, names: Array, first: Array, second: Array, limit: Array
) -> tuple[QuantityDifference, list[TermDifference]]:
    is_different = find_differences(first, second, limit)
    distances = measure_distances(first, second)
    finding = None
    if is_different.any():
        order = relations.match_terms(first[:, 0], second[:, 0], is_different.any(axis=1))
        if not find_differences(first[order], second, np.maximum(limit, limit[order])).any():
            finding = relations.describe_permutation(names.tolist(), order)
        elif is_different.sum() > 2:
            finding = relations.find_relation((first, second), (limit, limit))
    result = _summarize_differences(quantity, distances, is_different, finding)
    scales = np.nan_to_num(np.maximum(np.abs(first), np.abs(second)), nan=1, posinf=1)
    order = np.argsort(-np.where(is_different, distances / scales, -1), axis=None, kind="stable")

    def describe_term(flat_index: int) -> TermDifference:
        index, column = divmod(flat_index, first.shape[1])
        return TermDifference(
            f"{names[index]}{f' (output {column})' * (first.shape[1] > 1)}",
            quantity,
            float(first[index, column]),
            float(second[index, column]),
            not is_different[index, column],
        )

    if is_different.any():
        worst = describe_term(order[0])
        sentence = f"The worst is {worst.term!r}: {worst.first:.10g} against {worst.second:.10g}."
        result = replace(result, worst_term=worst.term, sentences=(*result.sentences, sentence))
    # A term that neither model uses may be named after a private value of a text column.
    is_listed = is_different | ~(np.maximum(np.abs(first), np.abs(second)) <= limit)
    listed = np.sort(order[is_listed.flat[order]][:_MAX_LISTED_TERMS])
    return result, list(map(describe_term, listed))
