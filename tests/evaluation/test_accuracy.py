from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.evaluation.accuracy import count_digits, measure_errors
from regbench.reference.least_squares import solve_least_squares_reference
from tests.support.factories import make_problem

PROBLEM = make_problem()
REFERENCE = solve_least_squares_reference(PROBLEM)


def test_error_is_the_standardized_difference_over_the_largest_effect():
    step, std = np.array([1e-4, 0, 0]), PROBLEM.X.std(axis=0)
    errors = measure_errors(REFERENCE, REFERENCE.intercept, REFERENCE.coef + step)
    assert errors.coef_error == pytest.approx(1e-4 * std[0] / np.abs(REFERENCE.coef * std).max())
    assert errors.prediction_rmse == pytest.approx(np.sqrt(np.mean((PROBLEM.X @ step) ** 2)))
    assert errors.parameter_errors == pytest.approx([0, 1e-4, 0, 0])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.floats(-30, 30), min_size=4, max_size=4))
def test_error_does_not_depend_on_units(exponents):
    *column_units, target_unit = 10.0 ** np.array(exponents)
    coef = REFERENCE.coef + np.array([0, 1e-4, 0])
    scaled = solve_least_squares_reference(
        replace(PROBLEM, X=PROBLEM.X * column_units, y=PROBLEM.y * target_unit)
    )
    actual = measure_errors(
        scaled, REFERENCE.intercept * target_unit, coef * target_unit / column_units
    )
    expected = measure_errors(REFERENCE, REFERENCE.intercept, coef)
    assert actual.error == pytest.approx(expected.error, rel=1e-8)


def test_non_finite_answer_has_infinite_error_and_names_its_term():
    errors = measure_errors(REFERENCE, 0.0, np.array([1.0, np.nan, 1.0]))
    assert errors.max_error == np.inf
    assert errors.worst_term == 1


@pytest.mark.parametrize(("error", "digits"), [(0, 16), (1e-7, 7), (3, 0), (np.inf, 0)])
def test_digits_are_clipped(error, digits):
    assert count_digits(error) == digits
