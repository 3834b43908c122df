"""Models that agree on all rows are compared again on smaller batches."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import LinearRegression

from regbench import compare_models

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal([0, 5, -2], size=(120, 3))
COEF = np.array([1.5, -0.7, 0.3])
Y = 2 + X @ COEF + GENERATOR.normal(size=120)
LINEAR = LinearRegression().fit(X, Y)
GROUPS = pd.DataFrame({"x": X[:, 0], "group": np.tile(list("abc"), 40)})
INDICATORS = pd.get_dummies(GROUPS, drop_first=True)


def encode_from_batch(rows):
    return pd.get_dummies(rows, drop_first=True).reindex(columns=INDICATORS.columns, fill_value=0)


def encode_from_training(rows):
    return pd.get_dummies(rows).reindex(columns=INDICATORS.columns, fill_value=0)


def center_from_batch(rows):
    return encode_from_training(rows.assign(x=rows.x - rows.x.mean() + GROUPS.x.mean()))


@pytest.mark.parametrize("encode", [encode_from_batch, center_from_batch])
def test_port_that_depends_on_its_batch_differs(encode):
    linear = LinearRegression().fit(INDICATORS, Y)

    def predict_original(rows):
        return linear.predict(encode_from_training(rows))

    def predict_port(rows):
        return linear.predict(encode(rows))

    np.testing.assert_allclose(predict_port(GROUPS), predict_original(GROUPS))
    for models, position in (
        ((predict_original, predict_port), "second"),
        ((predict_port, predict_original), "first"),
    ):
        result = compare_models(*models, GROUPS)
        assert result.exit_status == 1
        assert f"The {position} model's output depends" in result.quantities[0].sentences[0]
    assert compare_models(predict_port, predict_port, GROUPS).exit_status == 0


def test_saved_predictions_and_lags_are_not_a_batch_difference():
    saved = LINEAR.predict(X)
    assert compare_models(LINEAR, lambda rows: saved, X).exit_status == 0
    frame = pd.DataFrame({"x": X[:, 0], "y": Y})
    lagged = smf.ols("y ~ x.shift(1)", frame).fit()
    intercept, slope = lagged.params
    result = compare_models(lagged, lambda rows: intercept + slope * rows.x.shift(1), frame[["x"]])
    assert result.exit_status == 0


def test_batch_indicators_are_found_if_the_first_and_last_rows_have_the_baseline():
    rows = GROUPS[:118]
    linear = LinearRegression().fit(INDICATORS, Y)
    assert {*rows.group.iloc[[0, -1]]} == {"a"}
    models = [
        lambda rows, encode=encode: linear.predict(encode(rows))
        for encode in (encode_from_training, encode_from_batch)
    ]
    assert compare_models(*models, rows).exit_status == 1
