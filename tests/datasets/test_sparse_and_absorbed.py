"""Sparse features, categories with many levels, and absorbed fixed effects."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from regbench import api
from regbench.datasets import limits
from regbench.datasets.loading import load_file
from regbench.errors import InputError
from regbench.inputs.selection import Selection
from regbench.runner.cases import plan_cases


def load_problem(X, y=None, weights=None, **options):
    return plan_cases(*api.build_problem(X, y, weights, options))[0].load_problem()


def assert_same_problem(actual, expected):
    assert actual.design.is_sparse
    assert not expected.design.is_sparse
    assert actual.terms == expected.terms
    for name in ("y", "weights", "clusters", "absorbed", "source_row_numbers"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))
    np.testing.assert_array_equal(actual.X.toarray(), expected.X)


def make_panel(seed=0, row_count=60):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "firm": rng.choice(list("abcdef"), row_count),
            "year": rng.integers(2001, 2005, row_count),
            "g": rng.choice(list("uvw"), row_count),
            "x": rng.normal(size=row_count),
            "y": rng.poisson(3, row_count),
        }
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"features": ["x4", "x1", "x2"]},
        {"weights": "x0", "drop_rows": [2, 9]},
        {"cluster": np.arange(30) % 3, "weights": np.arange(30.0)},
        {"categorical": "x2"},
        {"model": "logistic", "y": np.array(["ham", "spam"] * 15)},
        {"y": "x3"},
    ],
)
@pytest.mark.parametrize("container", ["scipy", "pandas"])
def test_options_apply_to_sparse_features_as_to_dense_ones(options, container):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.7, (30, 6)).astype(float)
    y = rng.normal(size=30)
    X[4, 1] = y[7] = np.nan
    features = sparse.coo_matrix(X)
    if container == "pandas":
        features = pd.DataFrame.sparse.from_spmatrix(features).add_prefix("x")
    options = {"y": y, **options}
    assert_same_problem(load_problem(features, **options), load_problem(X, **options))


def test_wide_frame_keeps_its_dense_columns_in_order():
    words = pd.DataFrame.sparse.from_spmatrix(sparse.eye(60, 3100)).add_prefix("w")
    panel = make_panel()
    problem = load_problem(pd.concat([panel[["g"]], words, panel[["x", "y"]]], axis=1), "y")
    assert problem.terms == ("g[v]", "g[w]", *words.columns, "x")
    assert (problem.X[:, [-1]].toarray().ravel() == panel.x).all()


def test_sparse_input_is_refused_before_it_is_converted():
    with pytest.raises(InputError, match="limit is 2,000,000"):
        load_problem(sparse.coo_array((3, 10**12)), [1, 2, 3])
    with pytest.raises(InputError, match="at most 3,000 sparse columns"):
        load_problem(sparse.coo_array((3, 4000)), [1, 2, 3], formula="y ~ .")
    with pytest.raises(InputError, match=r"no column 'x9'\. X has x0 to x2"):
        load_problem(sparse.eye(3), [1, 2, 3], features=["x9"])
    with pytest.raises(InputError, match="y must be one column of 3 rows"):
        load_problem(sparse.eye(3), [1, 2])


def test_libsvm_file_stays_sparse(tmp_path):
    X = sparse.random_array((40, 5000), density=0.01, rng=0, format="lil")
    X[0, -1] = 1
    dump_svmlight_file(X.tocsr(), np.arange(40), str(tmp_path / "a.svm"), zero_based=False)
    problem = load_file(tmp_path / "a.svm", Selection())
    assert (problem.terms[0], problem.terms[-1], problem.target) == ("x1", "x5000", "y")
    np.testing.assert_allclose(problem.X.toarray(), X.toarray(), rtol=1e-15)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ .",
        "y ~ 0 + firm + g",
        "y ~ firm * x",
        "y ~ firm:g + x",
        "y ~ poly(x, 2):firm:C(year)",
        "y ~ firm * C(g, contr.sum) + firm:g:x",
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_sparse_coding_equals_dense_coding(formula, seed, monkeypatch):
    expected = load_problem(make_panel(seed), formula=formula)
    monkeypatch.setattr(limits, "MAX_LEVELS", 4)
    actual = load_problem(make_panel(seed), formula=formula)
    assert_same_problem(actual, expected)
    assert (actual.term_factors, actual.codings) == (expected.term_factors, expected.codings)


def test_many_levels_are_kept_but_identifiers_and_free_text_are_not():
    rows = np.arange(12_000)
    columns = {"store": rows % 4000, "order": rows, "review": rows % 2000}
    frame = pd.DataFrame(columns).astype(str).radd(["s", "o", "a long sentence " * 5])
    problem = load_problem(frame, np.sin(rows))
    assert (problem.X.shape, problem.X.nnz) == ((12_000, 3999), 11_997)
    assert problem.feature_columns == ["store"]
    assert "Left out 'review': free text." in problem.notes


@pytest.mark.parametrize(
    "get_options",
    [
        lambda panel: {"formula": "y ~ g + x | firm + year"},
        lambda panel: {"formula": "y ~ . | C(firm)+`year`"},
        lambda panel: {"formula": "y ~ 0 + g + x | firm", "absorb": "year"},
        lambda panel: {"y": "y", "absorb": ["firm", "year"]},
        lambda panel: {"y": "y", "absorb": panel[["firm", "year"]]},
        lambda panel: {"y": "y", "absorb": [panel.firm, panel.year]},
    ],
)
def test_absorbed_columns_replace_the_intercept_and_are_not_features(get_options):
    panel = make_panel()
    panel.loc[3, "firm"] = None
    problem = load_problem(panel, **get_options(panel))
    assert (problem.terms, problem.intercept) == (("g[v]", "g[w]", "x"), False)
    assert sorted(problem.absorbed_names) == ["firm", "year"]
    for name, codes in zip(problem.absorbed_names, problem.absorbed.T, strict=True):
        assert (pd.factorize(codes)[0] == pd.factorize(panel[name].drop(3))[0]).all()


@pytest.mark.parametrize(
    "labels",
    [
        2**60 + np.arange(3),
        [str(2**70 + index) for index in range(3)],
        pd.to_datetime(["2020-01-01", "2020-02-01", "2020-03-01"]),
        ["1/2/2020", "3/4/2020", "5/6/2020"],
        ["17", "17b", "18"],
        [0.5, 1.5, -1],
    ],
)
def test_any_column_type_can_be_absorbed(labels):
    panel = make_panel().assign(firm=np.tile(labels, 20))
    codes = load_problem(panel, formula="y ~ x | firm").absorbed[:, 0]
    assert (pd.factorize(codes)[0] == np.arange(60) % 3).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gamma"}, "the model is gamma"),
        ({"model": "ridge"}, "the model is ridge"),
        ({"model": "poisson", "alpha": 1}, "poisson with a penalty"),
        ({"cv": 3}, "cv.* cannot be used with absorbed"),
        ({"test_size": 0.2}, "test.size.* cannot be used with absorbed"),
        ({"absorb": ["year", "g", "x"]}, "4 columns are absorbed"),
        ({"absorb": "y"}, "is the target"),
        ({"formula": "y ~ x | firm^year"}, "only column names"),
        ({"formula": "y ~ 1 | firm | x ~ g"}, "instruments"),
        ({"formula": "y ~ x + (1 | firm)"}, "random effects"),
        ({"formula": "y ~ x | frim"}, "Did you mean 'firm'"),
    ],
)
def test_unsupported_fixed_effects_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        load_problem(make_panel(), **{"formula": "y ~ x | firm", **options})
