"""Decide which output of one model is compared with which of the other."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from regbench.diff.outputs import Output, measure_distances
from regbench.diff.sides import LABELS, LINEAR, PROBABILITIES, SCORES, Side, convert_to_labels
from regbench.fitted.linearization import are_class_probabilities


def align_classes(side: Side, other: Side) -> Side:
    """Give `side` the column order of `other`, if they list the same classes in other orders."""
    if side.classes == other.classes or sorted(side.classes) != sorted(other.classes):
        return side
    order, outputs = list(map(side.classes.index, other.classes)), dict(side.outputs)
    for quantity in outputs.keys() & {PROBABILITIES, SCORES}:
        outputs[quantity] = outputs[quantity].transform(
            lambda values: values[:, order] if values.shape[1] > 1 else -values
        )
    return replace(side, outputs=outputs, estimates=None, classes=other.classes)


def _select_positive_class(output: Output, other: Output) -> Output:
    """Reduce the probabilities of two classes to the second's, if `other` has one column."""
    complete = output.values[np.isfinite(output.values).all(axis=1)]
    is_reducible = other.values.shape[1] == 1 and are_class_probabilities(complete)
    return output.transform(lambda values: values[:, 1:]) if is_reducible else output


def _convert_output(side: Side, other: Side, target: Output) -> tuple[Output, str]:
    """Return the main output of `side` on the scale of `target`, and a note if it is converted."""
    quantity, output = next(iter(side.outputs.items()))
    if target.values.dtype.kind == "U" or output.values.dtype.kind == "U":
        return output.transform(convert_to_labels), ""
    may_be_linear = quantity == LINEAR or (side.is_module and not other.is_module)
    if not may_be_linear or other.inverse_link in (None, np.asarray) or LINEAR in other.outputs:
        return output, ""
    mean = output.transform(other.inverse_link)
    errors = [
        np.median(measure_distances(candidate.values[:, -1], target.values[:, -1]))
        for candidate in (output, mean)
    ]
    if quantity != LINEAR and errors[0] <= errors[1]:
        return output, ""
    return mean, f"The link was applied to the logits or linear predictor from {side.name}."


def _predicts_labels(side: Side, other: Side) -> bool:
    """Whether `side`, which is not known as a classifier, returns only the classes of `other`."""
    labels = convert_to_labels(next(iter(side.outputs.values())).values)
    return LABELS in other.outputs and labels.shape[1] == 1 and set(labels.flat) <= {*other.classes}


def iter_output_pairs(first: Side, second: Side) -> Iterator[tuple[str, Output, Output, str]]:
    """Yield each quantity's name, the two outputs, and a note on their conversion."""
    sides = first, second
    common = [
        name for name in (PROBABILITIES, SCORES, LABELS) if all(name in s.outputs for s in sides)
    ]
    for quantity in common:
        yield quantity, first.outputs[quantity], second.outputs[quantity], ""
    if common:
        return
    names = [next(iter(side.outputs)) for side in sides]
    if _predicts_labels(first, second) or _predicts_labels(second, first):
        names = [LABELS if LABELS in side.outputs else next(iter(side.outputs)) for side in sides]
    targets = [side.outputs[name] for side, name in zip(sides, names, strict=True)]
    if LABELS in names:
        first_labels, second_labels = (output.transform(convert_to_labels) for output in targets)
        yield LABELS, first_labels, second_labels, ""
        return
    left, left_note = _convert_output(first, second, targets[1])
    right, right_note = _convert_output(second, first, targets[0])
    quantity = next(
        (n for n in (PROBABILITIES, SCORES, *names) if n in names and n != LINEAR), LINEAR
    )
    left, right = _select_positive_class(left, right), _select_positive_class(right, left)
    yield quantity, left, right, left_note or right_note
