"""A model is matched to the columns that it was fitted to, whatever their names and order."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LinearRegression, Ridge

from regbench import InputError, fit_linear_model, verify_model

MODEL_BUILDERS = {
    "own": fit_linear_model,
    "frame": lambda X, y: Ridge(3).fit(X, y),
    "array": lambda X, y: LinearRegression().fit(X.to_numpy(), y),
    "statsmodels": lambda X, y: sm.OLS(y, sm.add_constant(X)).fit(),
    "pair": lambda X, y: ((model := LinearRegression().fit(X, y)).intercept_, model.coef_),
    "function": lambda X, y: partial(LinearRegression.predict, LinearRegression().fit(X, y)),
}


@pytest.mark.parametrize("form", MODEL_BUILDERS)
@pytest.mark.parametrize("name", ["instant", "index", "id"])
def test_column_named_as_a_row_index_is_kept_if_the_model_uses_it(houses, form, name):
    X = houses[["area", "age"]].copy()
    X.insert(1, name, np.arange(len(X)))
    ((problem, result),) = verify_model(MODEL_BUILDERS[form](X, houses.price), X, houses.price)
    assert (problem.terms, result.verdict) == (("area", name, "age"), "agree")


def test_row_index_is_left_out_if_the_model_does_not_use_it(houses):
    X = houses[["area", "age"]]
    model = LinearRegression().fit(X, houses.price)
    assert verify_model(model, X.assign(id=range(len(X))), houses.price).exit_status == 0


def test_only_the_row_index_that_the_model_uses_is_kept(houses):
    X, counts = houses[["area"]].assign(instant=range(len(houses))), np.arange(len(houses)) + 5
    model = LinearRegression().fit(X, houses.price, counts)
    table = X.assign(id=counts**2, count=counts)
    assert verify_model(model, table, houses.price, weights="count").exit_status == 0


def test_other_terms_are_reported_without_the_row_index(houses):
    model = LinearRegression().fit(houses[["area", "age"]], houses.price)
    with pytest.raises(InputError, match=r"Only in the model: 'age'\. Only in the data: none"):
        verify_model(model, houses[["area"]].assign(id=range(len(houses))), houses.price)


@pytest.mark.parametrize("labels", [["area", "age"], [1, 0], ["area", 1]])
def test_own_model_is_matched_by_name(houses, labels):
    X = houses[["area", "age"]].set_axis(labels, axis=1)
    model = fit_linear_model(X, houses.price, alpha=3)
    for rows in (X[labels[::-1]], X.to_numpy()):
        assert verify_model(model, rows, houses.price).exit_status == 0


def test_own_ridge_is_judged_in_its_coding(houses):
    X = houses[["area", "region"]]
    model = fit_linear_model(pd.get_dummies(X, dtype=float), houses.price, alpha=2)
    assert verify_model(model, X, houses.price).exit_status == 0


def test_penalty_of_the_own_model_is_a_cause(houses):
    X = houses[["area", "age"]]
    model = fit_linear_model(X, houses.price, alpha=300)
    ((_, result),) = verify_model(model, X, houses.price, model="ols")
    assert (result.verdict, result.cause_kind) == ("disagree", "shrunk")
