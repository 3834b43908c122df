import sys

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.random_projection import GaussianRandomProjection

import regbench
from regbench.results.storage import load_results, save_results
from tests.support.pipelines import build_pipeline, make_table

pytestmark = pytest.mark.slow

TABLE = make_table()
RIDGE = {"model": "ridge", "alpha": 10, "rounds": 0}


def test_pipeline_is_judged_on_its_own_columns_beside_another_backend(tmp_path):
    TABLE.to_csv(path := tmp_path / "houses.csv", index=False)
    backends = {"own": build_pipeline(Ridge()), "numpy": "numpy"}
    results = regbench.compare(path, backends=backends, **{**RIDGE, "rounds": 1}, dtype="all")
    shared, own, single = results.problems
    assert [result.verdict for _, result in results] == ["agree"] * 4
    assert (shared.rows, own.rows) == (TABLE.age.count(), len(TABLE))
    assert (own.name, single.name) == ("houses.csv, own", "houses.csv, own, float32")
    expected = build_pipeline(Ridge(10)).fit(TABLE.drop(columns="price"), TABLE.price)
    assert own.terms == tuple(expected[:-1].get_feature_names_out())
    assert own.reference.coef == pytest.approx(expected[-1].coef_)
    assert own.results[0].seconds.samples
    assert not own.results[0].unjudged
    save_results(results, tmp_path / "results.json")
    assert load_results(tmp_path / "results.json").problems == results.problems
    assert "numeric__area" in results.render("html")


def test_wrong_penalty_and_wrong_predictions_disagree():
    class ClippedPipeline(Pipeline):
        def predict(self, X):
            return np.minimum(super().predict(X), 150)

    backends = [build_pipeline(Ridge(30)), ClippedPipeline(build_pipeline(Ridge()).steps)]
    (_, penalty), (_, clipped) = regbench.compare(TABLE, "price", backends=backends, **RIDGE)
    assert penalty.verdict == clipped.verdict == "disagree"
    assert clipped.cause_kind == "predictions"


def test_each_fold_is_transformed_separately_in_a_grid_search():
    options = {**RIDGE, "alpha": [0.1, 30], "cv": 3}
    results = regbench.assert_agrees(build_pipeline(Ridge()), TABLE, "price", **options)
    expected = GridSearchCV(build_pipeline(Ridge()), {"ridge__alpha": [0.1, 30]}, cv=3)
    expected.fit(TABLE.drop(columns="price"), TABLE.price)
    scores = [problem.reference.cv.r2_mean for problem in results.problems]
    assert scores == pytest.approx(expected.cv_results_["mean_test_score"], rel=1e-9)
    assert results.searches[0].alpha == expected.best_params_["ridge__alpha"]


def test_classifier_takes_a_table_with_no_complete_row_in_another_interpreter(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from sklearn.impute import SimpleImputer\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "from sklearn.pipeline import make_pipeline\n"
        "model = LogisticRegression(solver='newton-cholesky', tol=1e-12)\n"
        "pipeline = make_pipeline(SimpleImputer(), model)\n"
    )
    table = TABLE[["area", "age"]].assign(area=TABLE.area.where(TABLE.age.isna()))
    labels = np.where(TABLE.price > 100, "high", "low")
    backend = f"{tmp_path}/mine.py:pipeline[python={sys.executable}]"
    options = {"model": "logistic", "alpha": 1, "rounds": 0, "test_size": 0.25}
    ((problem, result),) = regbench.assert_agrees(backend, table, labels, **options)
    assert problem.rows == 90
    assert result.test.log_loss == pytest.approx(problem.reference.test.log_loss)
    with pytest.raises(regbench.InputError, match="each has a missing value"):
        regbench.compare(table, labels, backends=[LogisticRegression()], **options)


def test_array_with_missing_values_stays_an_array():
    pipeline = make_pipeline(FunctionTransformer(lambda X: X[:, ::-1]), SimpleImputer(), Ridge())
    X = TABLE[["area", "age"]].to_numpy()
    ((problem, _),) = regbench.assert_agrees(pipeline, X, TABLE.price.to_numpy(), **RIDGE)
    assert problem.rows == len(X)


def test_pipeline_that_rejects_text_gets_the_coded_terms():
    pipeline = make_pipeline(StandardScaler(), Ridge())
    ((problem, _),) = regbench.assert_agrees(pipeline, TABLE, "price", **RIDGE)
    assert problem.rows == TABLE.age.count()
    assert problem.terms == ("area", "age", "region[north]", "region[west]")
    assert "rejects the table" in problem.notes[-1]


def test_step_may_assign_to_the_frame():
    def take_logarithm(frame):
        frame["area"] = np.log(frame["area"])
        return frame

    pipeline = make_pipeline(FunctionTransformer(take_logarithm), Ridge())
    regbench.assert_agrees(pipeline, TABLE[["area", "price"]], "price", **{**RIDGE, "rounds": 2})


def test_words_of_single_rows_are_not_saved(tmp_path):
    notes = [f"{'garden' if i % 3 else 'garage'} owner{i}" for i in range(len(TABLE))]
    columns = make_column_transformer((CountVectorizer(), "note"), sparse_threshold=0)
    table = TABLE.assign(note=notes)
    results = regbench.assert_agrees(make_pipeline(columns, Ridge()), table, "price", **RIDGE)
    assert "countvectorizer__garden" in results.problems[0].terms
    save_results(results, tmp_path / "results.json")
    assert "owner" not in (tmp_path / "results.json").read_text()


def test_pipeline_that_raises_is_an_error_and_a_random_one_is_skipped():
    absent = make_column_transformer((OneHotEncoder(), ["absent"]))
    backends = [
        make_pipeline(absent, LinearRegression()),
        make_pipeline(GaussianRandomProjection(1), LinearRegression()),
    ]
    (_, raising), (_, random) = regbench.compare(TABLE, "price", backends=backends, rounds=0)
    assert (raising.verdict, random.verdict) == ("error", "skipped")
    assert "random_state" in random.cause


def test_declared_penalty_is_the_objective_unless_a_model_is_named():
    ridge = build_pipeline(Ridge(10))
    lasso = build_pipeline(Lasso(0.5, tol=1e-13, max_iter=10**6))
    search = GridSearchCV(ridge, {"ridge__alpha": [0.25, 1e6]}, cv=2)
    results = regbench.compare(TABLE, "price", backends=[ridge, lasso, search], rounds=0)
    judged = [(problem.model.kind, problem.model.alpha, r.verdict) for problem, r in results]
    assert judged == [("ridge", 10, "agree"), ("lasso", 0.5, "agree"), ("ridge", 0.25, "agree")]
    ((_, result),) = regbench.compare(TABLE, "price", backends=[ridge], model="ols", rounds=0)
    assert result.cause_kind == "shrunk"
