"""Direct comparison of two wrong answers to one problem.

Two answers can be equally far from the reference and still far from each other, so a comparison of
their accuracies misses the change.
"""

import math
from collections.abc import Callable

import numpy as np

from regbench.protocol import Array
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import ProblemResult, Result

type _ErrorPairs = dict[str, tuple[float, float]]  # the old and new value, by name

# A change is material above this fraction of both the old error and the standard error.
_MATERIAL_FRACTION = 0.1
# Without a standard error, as for a penalised fit, this fraction of the coefficient replaces it.
_MATERIAL_RELATIVE_CHANGE = 0.01
# A coefficient's magnitude counts as at least this fraction of the largest, so that 0 has a scale.
_MIN_RELATIVE_MAGNITUDE = 0.01
# Errors of private data are saved with two digits, so rounding alone changes them by up to 10%.
_ERROR_CHANGE_FACTOR = 1.2
# Rounding changes where an iterative solver stops, so only the size of its error is compared.
_UNCONVERGED_GROWTH_FACTOR = 3.0
# An improvement divides every error by the first factor, or one by the second while none grows.
_UNIFORM_IMPROVEMENT_FACTOR, _PARTIAL_IMPROVEMENT_FACTOR = 2.0, 10.0
# With this many correct digits, an error can be a solver's stopping tolerance or rounding.
_NEAR_OPTIMUM_DIGITS = 3.0
# A smaller loss of R² can be rounding of the R² itself in float32.
_MIN_R2_LOSS = 1e-6


def describe_answer_change(problem: ProblemResult, old: Result, new: Result) -> str | None:
    """Describe a material change that is not clearly an improvement; None if there is none."""
    if problem.reference.guarantee != "exact":  # the two may hold different terms
        return _describe_sketch_change(problem, old, new)
    old_parameters, new_parameters = _stack_parameters(old), _stack_parameters(new)
    expected = np.array([problem.reference.intercept, *problem.reference.coef])
    if not old_parameters.shape == new_parameters.shape == expected.shape:
        return None  # an accuracy baseline has no coefficients
    if not np.isfinite([old_parameters, new_parameters]).all() or _is_negligible(old, new):
        return None
    floors = _compute_change_floors(problem, new, expected)
    old_errors, new_errors = (
        np.abs(p - expected) / floors for p in (old_parameters, new_parameters)
    )
    error_pairs = _collect_prediction_errors(problem, old, new)
    coefficient_errors = max(old_errors.max(), 1.0), max(new_errors.max(), 1.0)
    compared_errors = list(error_pairs.values())
    if max(coefficient_errors) > 1:
        compared_errors.append(coefficient_errors)
    if _is_improvement(compared_errors):
        return None
    if old.cause_kind == new.cause_kind == CauseKind.NOT_CONVERGED:
        return _describe_error_growth(new, error_pairs, _UNCONVERGED_GROWTH_FACTOR)
    changes = np.abs(new_parameters - old_parameters) / floors
    excesses = changes / np.maximum(_MATERIAL_FRACTION * old_errors, 1.0)
    if excesses[index := int(excesses.argmax())] > 1:
        name = f"the coefficient of {problem.terms[index - 1]!r}" if index else "the intercept"
        values = _format_values(old_parameters[index], new_parameters[index], expected[index])
        return "{} went from {} to {}, where the exact value is {}".format(name, *values)
    # The predictions cover coefficients that are not unique or have no standard error.
    if problem.reference.stderr and not problem.reference.dependent:
        return None
    is_two_sided = bool(problem.reference.dependent)
    return _describe_error_growth(new, error_pairs, _ERROR_CHANGE_FACTOR, is_two_sided)


def _describe_sketch_change(problem: ProblemResult, old: Result, new: Result) -> str | None:
    """The RMS difference of two sketches estimates the joint distance between their answers."""
    error_pairs = _collect_prediction_errors(problem, old, new)
    if _is_negligible(old, new) or _is_improvement(list(error_pairs.values())):
        return None
    is_unconverged = old.cause_kind == new.cause_kind == CauseKind.NOT_CONVERGED
    if is_unconverged or not len(old.sketch) == len(new.sketch) > 0:
        return _describe_error_growth(new, error_pairs, _UNCONVERGED_GROWTH_FACTOR)
    size, change = (
        math.dist(old.sketch, other) / math.sqrt(len(other))
        for other in ([0] * len(old.sketch), new.sketch)
    )
    is_material = change > _MATERIAL_FRACTION * max(size, 1.0)
    if not is_material or (new.digits or 0.0) >= _NEAR_OPTIMUM_DIGITS:
        return None
    return f"its fitted values moved by a joint distance of about {change:.2g}"


def _describe_error_growth(
    new: Result, error_pairs: _ErrorPairs, factor: float, is_two_sided: bool = False
) -> str | None:
    """Each error is a norm, so its change is a lower bound on the change of the predictions."""
    if (new.digits or 0.0) >= _NEAR_OPTIMUM_DIGITS:
        return None
    for name, (before, after) in error_pairs.items():
        if after > factor * before or (is_two_sided and before > factor * after):
            return f"its {name} went from {before:.3g} to {after:.3g}"
    return None


def _stack_parameters(result: Result) -> Array:
    """Return the intercept and the coefficients, with NaN for those that are not finite."""
    return np.array([result.intercept, *result.coef], dtype=float)


def _is_negligible(old: Result, new: Result) -> bool:
    """Whether both answers are so near the reference that their difference is not material."""
    distances = [r.max_stderr_distance for r in (old, new) if r.max_stderr_distance is not None]
    is_near_optimum = min(old.digits or 0.0, new.digits or 0.0) >= _NEAR_OPTIMUM_DIGITS
    if len(distances) < 2:
        return False
    return sum(distances) <= (1.0 if is_near_optimum else _MATERIAL_FRACTION)


def _compute_change_floors(problem: ProblemResult, new: Result, expected: Array) -> Array:
    """Return each parameter's smallest material change; infinite if the parameter is not unique."""
    reference, magnitudes = problem.reference, np.abs(expected)
    largest = magnitudes[1:].max(initial=0.0) or magnitudes[0] or 1.0
    floors = _MATERIAL_RELATIVE_CHANGE * np.maximum(magnitudes, _MIN_RELATIVE_MAGNITUDE * largest)
    if reference.stderr and new.max_stderr_distance is not None:  # None for data without noise
        stderr = np.array([None] * (not problem.fit_intercept) + [*reference.stderr], dtype=float)
        floors = np.where(stderr > 0, _MATERIAL_FRACTION * stderr, floors)
    is_dependent = [bool(reference.dependent), *(t in reference.dependent for t in problem.terms)]
    return np.where(is_dependent, math.inf, floors)


def _collect_prediction_errors(problem: ProblemResult, old: Result, new: Result) -> _ErrorPairs:
    """Return the old and new value of each error of the predictions that both results have."""

    def compute_r2_distance(result: Result) -> float | None:
        if result.r2 is None or problem.reference.r2 is None:
            return None
        return math.sqrt(max(abs(problem.reference.r2 - result.r2), _MIN_R2_LOSS))

    measures: dict[str, Callable[[Result], float | None]] = {
        "largest prediction error": lambda result: result.max_prediction_error,
        "joint distance": lambda result: result.joint_distance,
    }
    if problem.reference.dependent and old.max_prediction_error is None:  # an early baseline
        measures["RMS prediction error, in standard deviations of y,"] = compute_r2_distance
    pairs = {name: (measure(old), measure(new)) for name, measure in measures.items()}
    return {name: (before, after) for name, (before, after) in pairs.items() if before and after}


def _is_improvement(error_pairs: list[tuple[float, float]]) -> bool:
    if not (factors := [before / after for before, after in error_pairs]):
        return False
    has_growth = min(factors) < 1 / _ERROR_CHANGE_FACTOR
    return min(factors) >= _UNIFORM_IMPROVEMENT_FACTOR or (
        max(factors) >= _PARTIAL_IMPROVEMENT_FACTOR and not has_growth
    )


def _format_values(*values: float) -> list[str]:
    """Format `values` with the fewest digits, from 4, that keep distinct values distinct."""
    for digit_count in range(4, 18):
        texts = [f"{value:.{digit_count}g}" for value in values]
        if len(set(texts)) == len(set(values)):
            break
    return texts
