import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
    TargetEncoder,
)

import regbench
from regbench.errors import InputError
from regbench.fitted.pipelines import split_pipeline
from tests.support.pipelines import build_pipeline, make_table

TABLE = make_table()
FEATURES, TARGET = TABLE.drop(columns="price"), TABLE.price
NUMBERS = np.random.default_rng(0).normal(size=(len(TABLE), 2))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda pipeline: pipeline,
        lambda pipeline: pipeline.set_params(columntransformer__sparse_threshold=1),
        lambda pipeline: GridSearchCV(pipeline, {"ridge__alpha": [1, 2]}, cv=2),
        lambda pipeline: make_pipeline("passthrough", pipeline),
        lambda pipeline: make_pipeline(pipeline[:-1], GridSearchCV(Ridge(), {}, cv=2)),
    ],
    ids=["plain", "sparse", "in a search", "nested", "ending in a search"],
)
def test_last_step_reproduces_the_predictions_on_the_named_columns(wrap):
    model = wrap(build_pipeline(Ridge())).fit(FEATURES, TARGET)
    table = TABLE.sample(frac=1, random_state=0)
    estimator, columns, names = split_pipeline(model, table)
    assert isinstance(estimator, Ridge)
    assert names[:3] == ["numeric__area", "numeric__age", "coded__region_east"]
    expected = model.predict(table.drop(columns="price"))
    assert estimator.predict(columns) == pytest.approx(expected)


def test_names_pass_through_steps_that_take_arrays():
    frame = pd.DataFrame(NUMBERS, columns=["a", "b"])
    model = make_pipeline(StandardScaler(), PolynomialFeatures(), Ridge()).fit(frame, TARGET)
    assert split_pipeline(model, frame)[2] == ["1", "a", "b", "a^2", "a b", "b^2"]


def test_only_the_step_without_names_gets_generated_names():
    columns = make_column_transformer(
        (FunctionTransformer(lambda X: np.log(X.to_numpy())), ["area"]),
        (OneHotEncoder(drop="first"), ["region"]),
    )
    model = make_pipeline(columns, Ridge()).fit(FEATURES, TARGET)
    names = split_pipeline(model, FEATURES)[2]
    assert names[:2] == ["functiontransformer__x0", "onehotencoder__region_north"]


def test_model_and_data_are_not_modified():
    model = make_pipeline(StandardScaler(copy=False), Ridge()).fit(NUMBERS.copy(), TARGET)
    before = pickle.dumps((model, NUMBERS))
    split_pipeline(model, NUMBERS)
    assert pickle.dumps((model, NUMBERS)) == before


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(Ridge()), (0.0, [1.0]), len, Ridge])
def test_model_without_a_transformer_is_not_split(model):
    assert split_pipeline(model, NUMBERS) is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (TransformedTargetRegressor(make_pipeline(StandardScaler(), Ridge())), "another target"),
        (make_pipeline(StandardScaler(), TransformedTargetRegressor()), "another target"),
        (make_pipeline(make_column_transformer((TargetEncoder(), [0])), Ridge()), "cross-fitted"),
        (make_pipeline(PolynomialFeatures(80), Ridge()), "3,321 columns"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_pipeline_without_a_reference_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        split_pipeline(model.fit(NUMBERS / 10, TARGET), NUMBERS / 10)


@pytest.mark.parametrize("dtype", [str, object])
def test_labels_of_a_pipeline_on_a_text_array_are_judged(dtype):
    rows, labels = TABLE[["region"]].to_numpy().astype(dtype), (TARGET > 100).to_numpy()
    classifier = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    model = make_pipeline(OneHotEncoder(), classifier).fit(rows, labels)
    ((_, result),) = regbench.verify_model(model, rows, labels, alpha=1)
    assert (result.verdict, result.unjudged) == ("agree", ())
