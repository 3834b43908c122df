"""Decide which output of one model is compared with which of the other."""

from dataclasses import replace

import numpy as np

from regbench.diff.outputs import Output, measure_distances
from regbench.diff.sides import (
    LABELS,
    LINEAR,
    PREDICTIONS,
    PROBABILITIES,
    SCORES,
    Side,
    convert_to_labels,
)
from regbench.fitted.linearization import are_class_probabilities
from regbench.protocol import Array


def align_classes(side: Side, other: Side) -> Side:
    """Give `side` the column order of `other`, if they list the same classes in other orders."""
    if side.classes == other.classes or sorted(side.classes) != sorted(other.classes):
        return side
    order, outputs = list(map(side.classes.index, other.classes)), dict(side.outputs)
    for quantity in outputs.keys() & {PROBABILITIES, SCORES}:
        outputs[quantity] = outputs[quantity].map_values(
            lambda values: values[:, order] if values.shape[1] > 1 else -values
        )
    return replace(side, outputs=outputs, estimates=None, classes=other.classes)


def _select_positive_class(output: Output, other: Output) -> Output:
    """Reduce the probabilities of two classes to the second's, if `other` has one column."""
    complete = output.values[np.isfinite(output.values).all(axis=1)]
    is_reducible = other.values.shape[1] == 1 and are_class_probabilities(complete)
    return output.map_values(lambda values: values[:, 1:]) if is_reducible else output


def _apply_link(output: Output, side: Side, other: Side, target: Output) -> Output:
    """Apply the inverse link of `other` if `output`, from `side`, is a linear predictor."""
    may_be_linear = LINEAR in side.outputs or (side.is_module and not other.is_module)
    if not may_be_linear or other.inverse_link in (None, np.asarray) or LINEAR in other.outputs:
        return output
    mean = output.map_values(other.inverse_link)
    errors = [
        np.median(measure_distances(candidate.values[:, -1], target.values[:, -1]))
        for candidate in (output, mean)
    ]
    return output if side.is_module and errors[0] <= errors[1] else mean


def _predicts_labels(side: Side, other: Side) -> bool:
    """Whether `side` returns only labels: as a classifier, or as the classes of `other`."""
    labels = convert_to_labels(side.main_output.values)
    is_subset = labels.shape[1] == 1 and set(labels.flat) <= {*other.classes}
    return list(side.outputs) == [LABELS] or (LABELS in other.outputs and is_subset)


def _center_scores(scores: Array) -> Array:
    """Softmax probabilities determine the scores only up to a constant in each row."""
    return scores - scores.mean(axis=1, keepdims=True) if scores.shape[1] > 1 else scores


def pair_outputs(first: Side, second: Side) -> tuple[dict[str, list[Output]], list[str]]:
    """Return the two outputs for each quantity, and notes on their conversion."""
    sides, notes = (first, second), []
    pairs = {
        quantity: [side.outputs[quantity] for side in sides]
        for quantity in (PROBABILITIES, SCORES, LABELS)
        if quantity in first.outputs and quantity in second.outputs
    }
    if not pairs and (_predicts_labels(first, second) or _predicts_labels(second, first)):
        outputs = [side.outputs.get(LABELS, side.main_output) for side in sides]
        pairs[LABELS] = [output.map_values(convert_to_labels) for output in outputs]
    elif not pairs:
        left, right = first.main_output, second.main_output
        outputs = [_apply_link(left, first, second, right), _apply_link(right, second, first, left)]
        if outputs != [left, right]:
            notes.append("One model's link was applied to the other's logits or linear predictor.")
        quantities = (PROBABILITIES, SCORES, PREDICTIONS, LINEAR)
        pairs[next(q for q in quantities if q in first.outputs | second.outputs)] = outputs
    if list(pairs) == [LABELS]:
        notes.append("One model returns only class labels, so probabilities were not compared.")
    if pairs.keys() >= {PROBABILITIES, SCORES}:
        pairs[SCORES] = [output.map_values(_center_scores) for output in pairs[SCORES]]
    for quantity in pairs.keys() - {LABELS}:
        left, right = pairs[quantity]
        pairs[quantity] = [_select_positive_class(left, right), _select_positive_class(right, left)]
    return pairs, notes
