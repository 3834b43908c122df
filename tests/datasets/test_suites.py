"""The built-in suites, and the download of public files."""

import hashlib
import re
import subprocess
import sys
import threading
import tracemalloc
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Lasso, LinearRegression

from regbench.datasets.suites import download, glm, hard, nist, scale, sparse, standard, tutorials
from regbench.errors import InputError
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.request import Request
from regbench.inputs.selection import Selection
from regbench.reference.least_squares import solve_least_squares_reference


def load_dataset(name, **selection):
    return (standard.SUITE | hard.SUITE | glm.SUITE)[name].load(Selection(**selection))


def test_dataset_names_are_unique_and_lowercase():
    names = [
        name
        for module in (standard, tutorials, nist, hard, scale, glm, sparse)
        for name in module.SUITE
    ]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch("[a-z0-9-]+", name) for name in names)


@pytest.mark.slow
def test_the_offline_suites_load_without_heavy_imports():
    code = """
import sys
from regbench.datasets.suites import glm, hard, nist, scale, standard, tutorials
from regbench.inputs.selection import Selection
for name, dataset in (standard.SUITE | hard.SUITE | glm.SUITE).items():
    problem = dataset.load(Selection())
    assert problem.name == name and not problem.private
    assert problem.fingerprint == dataset.load(Selection()).fingerprint
assert not {"pandas", "pooch", "pyarrow", "sklearn", "statsmodels"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_line_has_its_known_answer():
    reference = solve_least_squares_reference(load_dataset("line"))
    expected = [2.0031670124623426, 0.3229396867092763]
    assert [reference.intercept, *reference.coef] == pytest.approx(expected, rel=1e-14, abs=0)


def test_shipped_tables_match_their_libraries_loaders():
    X, y = load_diabetes(return_X_y=True, scaled=False)
    assert np.array_equal(load_dataset("diabetes").X, X)
    assert np.array_equal(load_dataset("diabetes").y, y)
    for name in ("longley", "randhie", "spector"):
        problem, expected = load_dataset(name), getattr(sm.datasets, name).load_pandas()
        assert problem.terms == tuple(expected.exog)
        np.testing.assert_allclose(problem.X, expected.exog, rtol=1e-15)
        np.testing.assert_array_equal(problem.y, expected.endog)


def test_built_ins_honour_the_selection():
    assert load_dataset("diabetes", features=("bmi",), weights="age").terms == ("bmi",)
    assert load_dataset("diabetes", target="bmi").terms[-1] == "progression"
    assert load_dataset("line", formula="log(x + 9)").target == "y"
    assert not load_dataset("line", formula="x ~ y").private
    assert not load_dataset("line", intercept=False).intercept
    assert not load_dataset("no-intercept").intercept
    assert not load_dataset("no-intercept", formula="y ~ x").intercept


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_hard_problems_trigger_their_faults():
    problem = load_dataset("mixed-units")
    assert solve_least_squares_reference(problem).r2 > 0.99
    assert LinearRegression(tol=1e-6).fit(problem.X, problem.y).score(problem.X, problem.y) < 0.1
    problem = load_dataset("epoch-seconds")
    assert solve_least_squares_reference(problem).r2 > 0.99
    assert sm.OLS(problem.y, sm.add_constant(problem.X)).fit().rsquared < 0.01
    problem = load_dataset("near-collinear")
    assert solve_least_squares_reference(problem).coef == pytest.approx([2, 5], rel=1e-6)
    assert LinearRegression(tol=1e-6).fit(problem.X, problem.y).coef_ == pytest.approx([3.5, 3.5])
    problem = load_dataset("lasso-active-set")
    model = sm.OLS(problem.y, sm.add_constant(problem.X))
    assert model.fit_regularized(alpha=[0, *[1 / 16] * 4], maxiter=1000).params[3] == 0
    assert Lasso(1 / 16, tol=1e-10, max_iter=10**5).fit(problem.X, problem.y).coef_[2] > 0.4


@pytest.mark.parametrize(
    "name",
    ["dummy-trap", "dummy-trap-missed", "wide", "constant-column", "gelsy-repeat", "rounded-total"],
)
def test_singular_problems_are_singular(name):
    problem = load_dataset(name)
    assert solve_least_squares_reference(problem).rank <= len(problem.terms)


def test_a_sized_problem_is_correlated_and_made_without_a_second_copy():
    tracemalloc.start()
    problem = scale.make_sized_dataset(50_000, 40).load(Selection())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert problem.name == "50000x40"
    assert problem.X.shape == (50_000, 40)
    assert peak < 1.25 * problem.X.nbytes
    assert np.corrcoef(problem.X[:, :2].T)[0, 1] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    "shape", [(10**9, 100), (10, 10**6), (0, 3), (10**7, 10**6, 100), (9, 10**7, 1), (9, 3, 4)]
)
def test_a_size_past_the_limits_is_refused_before_it_is_made(shape):
    with pytest.raises(InputError):
        scale.make_sized_dataset(*shape)


@pytest.mark.parametrize("name", glm.SUITE)
def test_glm_problem_has_a_finite_optimum_unless_a_level_is_rare(name):
    problem = replace(load_dataset(name), model=glm.SUITE[name].model)
    reference = ProblemEvaluator(problem, Request()).describe_reference()
    assert bool(reference.separated_rows) == name.endswith("rare-level")
    family = {"logistic": sm.families.Binomial, "poisson": sm.families.Poisson}
    if reference.separated_rows or problem.model.kind not in family:
        return
    X = sm.add_constant((problem.X - problem.X.mean(axis=0)) / problem.X.std(axis=0))
    model = sm.GLM(
        problem.y, X, family[problem.model.kind](), problem.offset, var_weights=problem.weights
    )
    loose, tight = (model.fit(tol=tol, tol_criterion="params") for tol in (1e-3, 1e-7))
    assert tight.converged
    np.testing.assert_allclose(loose.params, tight.params, rtol=1e-2)


@pytest.mark.parametrize("size", [(50, 4000, 7), (5, 3, 3), (1, 1, 1)])
def test_a_sparse_size_has_that_many_non_zeros_in_each_row(size):
    X = scale.make_sized_dataset(*size).load(Selection()).X
    assert (X.shape, set(np.diff(X.indptr))) == (size[:2], {size[2]})


@pytest.mark.parametrize("name", sparse.SUITE)
def test_sparse_problem_is_reproducible_and_takes_a_selection(name):
    problem, selected = (sparse.SUITE[name].load(Selection(drop_rows=r)) for r in ((), (1,)))
    assert problem.design.is_sparse
    assert problem.design.fits_dense_reference == (name == "text-small")
    assert selected.terms == problem.terms
    assert selected.fingerprint == problem.select_rows(np.arange(1, len(problem.y))).fingerprint


def test_selection_keeps_a_built_in_offset_and_weights():
    for name, field in (("poisson-offset", "offset"), ("logistic-weighted", "weights")):
        problem = load_dataset(name, formula="~ a")
        assert problem.terms == ("a",)
        assert getattr(problem, field).tolist() == getattr(load_dataset(name), field).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("300x20", (300, 20)),
        ("1e5x3", (100_000, 3)),
        ("1e5x1e6-nz9", (100_000, 1_000_000, 9)),
        ("3x", None),
    ],
)
def test_parse_size(text, expected):
    assert scale.parse_size(text) == expected


CONTENT = b"x,y\n1,2\n"
FILE = download.PublicFile("set/t.csv", "remote.csv", hashlib.sha256(CONTENT).hexdigest())


@pytest.fixture
def served_file(tmp_path, monkeypatch):
    """The file behind a server on loopback, with an empty cache."""
    (tmp_path / "remote.csv").write_bytes(CONTENT)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setattr(download, "HOST", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("REGBENCH_DATA_DIR", raising=False)
    yield tmp_path / "remote.csv"
    server.shutdown()
    server.server_close()


def test_a_file_is_downloaded_once(served_file):
    assert FILE.fetch_path().read_bytes() == CONTENT
    served_file.unlink()
    assert FILE.fetch_path().read_bytes() == CONTENT


def test_a_download_with_the_wrong_hash_is_not_kept(served_file, tmp_path):
    served_file.write_bytes(b"something else")
    with pytest.raises(InputError, match="wrong SHA-256"):
        FILE.fetch_path()
    assert not (tmp_path / "cache" / FILE.name).exists()


def test_download_error_names_the_url_and_the_path(served_file, tmp_path):
    served_file.unlink()
    with pytest.raises(InputError, match=re.escape(f"csv as {tmp_path / 'cache' / FILE.name}")):
        FILE.fetch_path()


def test_data_directory_replaces_downloads_and_is_verified(served_file, tmp_path, monkeypatch):
    monkeypatch.setenv("REGBENCH_DATA_DIR", str(tmp_path))
    with pytest.raises(InputError, match="lacks set/t"):
        FILE.fetch_path()
    path = tmp_path / FILE.name
    path.parent.mkdir()
    path.write_bytes(b"something else")
    with pytest.raises(InputError, match="wrong SHA-256"):
        FILE.fetch_path()
    path.write_bytes(CONTENT)
    assert FILE.fetch_path() == path
