import math

import numpy as np
import pytest

from regbench.penalties import (
    DEFAULT_PENALTIES,
    Penalty,
    convert_from_parameters,
    convert_to_parameters,
)


@pytest.mark.parametrize("estimator", DEFAULT_PENALTIES)
@pytest.mark.parametrize("is_summed", [True, False])
def test_conversion_round_trips(estimator, is_summed):
    alpha, l1_ratio, total_weight = np.random.default_rng(0).random(3) * [10, 1, 1000]
    penalty = Penalty(alpha, l1_ratio, is_summed)
    parameters = convert_to_parameters(
        penalty, total_weight, estimator, {"alpha": 1, "l1_ratio": 0}
    )
    actual = convert_from_parameters(estimator, parameters).to_sum(total_weight)
    expected = penalty.to_sum(total_weight)
    assert (actual.l1, actual.l2) == pytest.approx((expected.l1, expected.l2))


@pytest.mark.parametrize(
    ("alpha", "current", "expected"),
    [
        (4.0, {"C": 1.0, "l1_ratio": None}, {"C": 0.25}),
        (0.0, {"C": 1.0}, {"C": math.inf}),
        (4.0, {"alpha": 1.0, "C": "deprecated", "l1_ratio": 0.0}, {"alpha": 4.0}),
    ],
)
def test_logistic_regression_takes_the_parameter_of_its_version(alpha, current, expected):
    name = "sklearn.LogisticRegression"
    assert convert_to_parameters(Penalty(alpha), 100, name, current) == expected
    assert convert_from_parameters(name, current | expected) == Penalty(alpha)


@pytest.mark.parametrize(
    ("estimator", "parameters", "expected"),
    [
        ("sklearn.Lasso", {}, Penalty(1.0, 1.0, is_summed=False)),
        ("sklearn.LogisticRegression", {"C": 2, "penalty": "l1"}, Penalty(0.5, 1.0)),
        ("sklearn.LogisticRegression", {"C": 2, "penalty": None}, Penalty()),
        ("sklearn.Ridge", {"alpha": np.ones(2)}, None),
        ("other.Ridge", {"alpha": 1.0}, None),
    ],
)
def test_penalty_is_read_from_parameters(estimator, parameters, expected):
    assert convert_from_parameters(estimator, parameters) == expected
