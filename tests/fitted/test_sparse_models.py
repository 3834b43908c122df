"""Fitted models and users' backends on sparse matrices and on documents."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import regbench
from regbench.errors import InputError
from regbench.protocol import MAX_TERMS
from regbench.runner.pipelines import build_term_names

ROW_COUNT = 300
TIGHT_LOGISTIC = {"solver": "newton-cg", "tol": 1e-13}


def generate_corpus(vocabulary_size):
    generator = np.random.default_rng(0)
    words = generator.integers(vocabulary_size, size=(ROW_COUNT, 20))
    words[:, :3] %= 10
    signal = generator.normal(size=vocabulary_size)[words].sum(axis=1)
    documents = [" ".join(f"word{index}" for index in row) for row in words]
    documents[0] += " confidential"
    return documents, (signal + generator.normal(size=ROW_COUNT) > np.median(signal)).astype(int)


@pytest.fixture(scope="module", params=[40, 20_000], ids=["narrow", "wide"])
def corpus(request):
    return generate_corpus(request.param)


@pytest.fixture(scope="module")
def wide_data():
    documents, y = generate_corpus(20_000)
    X = TfidfVectorizer().fit_transform(documents)
    assert X.shape[1] > MAX_TERMS
    return X, y, LogisticRegression(**TIGHT_LOGISTIC).fit(X, y)


@pytest.mark.parametrize("container", [list, pd.Series])
def test_text_pipeline_is_judged_on_its_words(corpus, container):
    documents, y = container(corpus[0]), corpus[1]
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(**TIGHT_LOGISTIC))
    results = regbench.verify_model(model.fit(documents, y), documents, y)
    ((problem, result),) = results
    assert (result.verdict, result.unjudged) == ("agree", ())
    assert "word1" in problem.terms
    assert "confidential" not in repr(results.problems)


def test_text_pipeline_that_stopped_early_disagrees(corpus):
    model = make_pipeline(TfidfVectorizer(), LogisticRegression(tol=0.02)).fit(*corpus)
    ((_, result),) = regbench.verify_model(model, *corpus)
    assert (result.verdict, result.cause_kind) == ("disagree", "not-converged")


@pytest.mark.parametrize("labels", [("ham", "spam"), ("yes", "no"), ("sick", "healthy"), (1, 0)])
def test_class_labels_need_no_dense_copy(wide_data, labels, monkeypatch):
    monkeypatch.setattr("regbench.inputs.design.MAX_DENSIFIED_CELLS", 0)
    X, y = wide_data[0], np.array(labels)[wide_data[1]]
    assert not regbench.verify_model(
        LogisticRegression(**TIGHT_LOGISTIC).fit(X, y), X, y
    ).exit_status


def test_liblinear_l1_keeps_its_penalized_intercept(wide_data):
    X, y, _ = wide_data
    model = LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-10, random_state=0).fit(X, y)
    ((problem, result),) = regbench.verify_model(model, X, y)
    assert problem.terms[0] == "(constant)"
    assert result.verdict in ("agree", "close")


@pytest.mark.parametrize("method", ["decision_function", "predict_proba"])
def test_function_is_probed_in_sparse_batches(wide_data, method):
    X, y, model = wide_data
    calls = []

    def predict(rows):
        calls.append(sparse.issparse(rows))
        return getattr(model, method)(rows)

    ((_, result),) = regbench.verify_model(predict, X, y, model="logistic", alpha=1)
    assert result.verdict == "agree"
    assert all(calls)
    assert len(calls) < 30


def test_nonlinear_function_is_refused(wide_data):
    X, y, model = wide_data
    with pytest.raises(InputError, match="not linear"):
        regbench.verify_model(lambda rows: model.decision_function(rows) ** 3, X, y, model="ridge")


def test_array_function_takes_a_small_sparse_matrix():
    documents, y = generate_corpus(40)
    X = CountVectorizer().fit_transform(documents)
    model = Ridge().fit(X.toarray(), y)
    predict = lambda rows: np.einsum("ij,j", rows, model.coef_) + model.intercept_  # noqa: E731
    assert not regbench.verify_model(predict, X, y, model="ridge", alpha=1).exit_status


def test_models_are_compared_on_a_sparse_matrix(wide_data):
    X, _, model = wide_data
    coef, intercept = model.coef_[0].copy(), model.intercept_[0]
    assert not regbench.compare_models(model, (intercept, coef), X).exit_status
    assert not regbench.compare_models(model, lambda A: expit(A @ coef + intercept), X).exit_status
    coef[7] *= 1.001
    for port in (intercept, coef), lambda A: expit(A @ coef + intercept):
        comparison = regbench.compare_models(model, port, X)
        assert comparison.exit_status
        assert "The worst is 'x7'" in repr(comparison)


def test_text_pipelines_are_compared_on_documents(corpus):
    first, second, third = (
        make_pipeline(TfidfVectorizer(), Ridge(alpha)).fit(*corpus) for alpha in (1, 1, 2)
    )
    assert not regbench.compare_models(first, second, corpus[0]).exit_status
    comparison = regbench.compare_models(first, third, *corpus)
    assert comparison.exit_status
    assert comparison.first.verdict != "skipped"
    assert "confidential" not in comparison.render("json")


@pytest.mark.parametrize("seed", range(5))
def test_rare_names_do_not_depend_on_the_storage(seed):
    generator = np.random.default_rng(seed)
    X = (generator.random((30, 40)) < np.linspace(0, 1, 40)).astype(float)
    names = [f"word{index}" for index in range(40)]
    expected = build_term_names(X, names, is_private=True)
    assert build_term_names(sparse.csr_array(X), names, is_private=True) == expected
    assert expected != tuple(names)


def fit_sparse_ridge(X, y, alpha):
    assert sparse.issparse(X)
    return Ridge(alpha, tol=1e-14).fit(X, y)


@pytest.mark.slow
def test_function_and_estimator_receive_the_sparse_matrix(wide_data):
    X, y, _ = wide_data
    backends = [fit_sparse_ridge, Ridge(tol=1e-14)]
    results = regbench.compare(X, y, backends=backends, model="ridge", alpha=1, rounds=1)
    assert [result.verdict for _, result in results] == ["agree", "agree"]


@pytest.mark.slow
def test_text_pipeline_is_a_backend():
    documents, y = generate_corpus(20_000)
    pipeline = make_pipeline(TfidfVectorizer(), LogisticRegression(**TIGHT_LOGISTIC))
    results = regbench.assert_agrees(pipeline, documents, y, model="logistic", alpha=1)
    assert len(results.problems[0].terms) > MAX_TERMS
    assert "confidential" not in repr(results.problems)


@pytest.mark.slow
def test_one_hot_pipeline_is_a_backend():
    generator = np.random.default_rng(0)
    X, y = generator.integers(4000, size=(2000, 3)), generator.normal(size=2000)
    results = regbench.assert_agrees(make_pipeline(OneHotEncoder(), Ridge(tol=1e-14)), X, y)
    assert len(results.problems[0].terms) > MAX_TERMS
