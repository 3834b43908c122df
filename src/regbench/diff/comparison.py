"""Compare every quantity that two models share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace

import numpy as np

from regbench.diff import judgement, pairing
from regbench.diff.estimates import align_estimates, align_offsets
from regbench.diff.outputs import Tolerance, measure_distances
from regbench.diff.rows import Rows
from regbench.diff.sides import LABELS, PROBABILITIES, Side
from regbench.errors import InputError
from regbench.fitted.term_mapping import UnmatchedTermsError
from regbench.protocol import Array
from regbench.reports.content.findings import explain_result
from regbench.reports.content.text import format_problem_description
from regbench.results.difference import (
    DiffResult,
    ModelDescription,
    QuantityDifference,
    TermDifference,
)
from regbench.results.schema import RunResults, Verdict

_OFFSET_NOTE = "The second's coefficients were shifted by offsets that change no prediction."


@contextmanager
def explain_errors(subject: str, terms_advice: str = "") -> Iterator[None]:
    """Convert an exception from reading `subject` to an `InputError` that names it."""
    try:
        yield
    except (TypeError, ValueError, InputError) as error:
        advice = f" {terms_advice}" if isinstance(error, UnmatchedTermsError) else ""
        message = f"Cannot use {subject}: {str(error).rstrip('.')}.{advice}"
        raise InputError(message) from error.__cause__


def compare_sides(
    first: Side, second: Side, rows: Rows | None, tolerance: Tolerance
) -> tuple[DiffResult, float]:
    """Return the result, and the largest difference of the main outputs."""
    second = pairing.align_classes(second, first)
    results, differences, notes = _compare_predictions(first, second, rows, tolerance)
    is_different = bool(results) and results[0].verdict == Verdict.DISAGREE
    left, right = (
        side.estimates or (side.recover_estimates() if is_different else None)
        for side in (first, second)
    )
    compared: list[QuantityDifference] = []
    terms: list[TermDifference] = []
    if left and right and left.values.shape[1] == right.values.shape[1]:
        with suppress(InputError) if results else nullcontext():  # the predictions decide
            left, right = align_estimates(left, right, rows)
            compared, terms = judgement.compare_estimates(left, right, tolerance, rows)
    if left and right and rows and results and compared and not is_different:
        is_softmax = results[0].quantity == PROBABILITIES and left.values.shape[1] > 1
        right = align_offsets(left, right, rows, is_softmax)
        shifted, shifted_terms = judgement.compare_estimates(left, right, tolerance, rows)
        if shifted[0].differing_count < compared[0].differing_count:
            compared, terms = shifted, shifted_terms
            notes.append(_OFFSET_NOTE)
    if not compared:
        notes.append("Coefficients were not compared.")
    rtols = dict.fromkeys([tolerance.prediction_rtol, tolerance.rtol][not differences :])
    rtol_text = " for predictions and otherwise ".join(f"{rtol:g}" for rtol in rtols)
    notes.append(f"The relative tolerance is {rtol_text}, plus rounding in {tolerance.dtype}.")
    models = (ModelDescription(side.name, side.dtype) for side in (first, second))
    diff = DiffResult(next(models), next(models), (*results, *compared), tuple(terms), tuple(notes))
    return diff, next(iter(differences), np.nan)


def _compare_predictions(
    first: Side, second: Side, rows: Rows | None, tolerance: Tolerance
) -> tuple[list[QuantityDifference], list[float], list[str]]:
    """Return each quantity's result and largest difference, and notes."""
    if not (rows and first.outputs):
        return [], [], []
    results, differences = [], []
    pairs, notes = pairing.pair_outputs(first, second)
    is_tie = np.zeros(rows.design.shape[0], bool)  # rounding alone changes the most probable class
    for quantity, (left, right) in pairs.items():
        if left.values.shape != right.values.shape:
            counts = f"{left.values.shape[1]}, and the second has {right.values.shape[1]}"
            sentence = f"The numbers of output columns differ: the first has {counts}."
            result = QuantityDifference(quantity, Verdict.DISAGREE, sentences=(sentence,))
            difference = np.inf
        elif quantity == LABELS:
            result = judgement.compare_labels(quantity, left.values, right.values, is_tie)
            difference = float(result.differing_count > 0)
        else:
            result = judgement.compare_outputs(quantity, (left, right), tolerance, rows)
            difference = float(measure_distances(left.values, right.values).max())
            if result.verdict == Verdict.AGREE:
                is_tie |= _select_classes(left.values) != _select_classes(right.values)
        results.append(result)
        differences.append(difference)
    return results, differences, notes


def _select_classes(scores: Array) -> Array:
    return np.asarray(scores.argmax(axis=1) if scores.shape[1] > 1 else scores[:, 0] > 0)


def add_verdicts(result: DiffResult, runs: Sequence[RunResults | str]) -> DiffResult:
    """Add each model's verdict against the exact solution, or the reason that it has no run."""
    models = []
    for model, run in zip((result.first, result.second), runs, strict=True):
        verdict, explanation = Verdict.SKIPPED, [run] if isinstance(run, str) else []
        for problem, fit in () if isinstance(run, str) else run:
            verdict = fit.verdict
            explanation = [
                f"Objective: {problem.objective or format_problem_description(problem)}.",
                *explain_result(fit),
            ]
        models.append(replace(model, verdict=verdict, explanation=tuple(explanation)))
    return replace(result, first=models[0], second=models[1])
