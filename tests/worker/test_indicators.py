"""Indicators for the fixed effects of a backend that does not absorb them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from regbench.backends.r import R
from regbench.backends.statsmodels import Statsmodels
from regbench.execution.problem_description import build_term_structure
from regbench.protocol import Backend, Fit, Unsupported
from regbench.worker.adapters import build_backend
from regbench.worker.indicators import IndicatorCoder
from regbench.worker.model_adapters import FunctionAdapter
from tests.support.adapters import run_script
from tests.support.judging import judge_fit
from tests.support.panels import LAYOUTS, expand_indicators, make_panel


def build_design(problem, is_sparse=False, convert=np.asarray):
    coder = IndicatorCoder(build_term_structure(problem), False, is_sparse)
    arrays = {"X": convert(problem.X), "y": problem.y, "absorbed": problem.absorbed}
    return coder, coder.transform_arrays(arrays)["X"]


def fit_in_session(open_session, backend, problem):
    session = open_session(backend, replace(problem, clusters=None))
    session.run_first_fit(False)
    return session.describe_first_fit()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", LAYOUTS)
def test_indicators_span_the_effects_with_full_rank(layout, seed):
    problem = make_panel(layout, seed=seed)
    design = np.insert(build_design(problem)[1], 0, 1, axis=1)
    rank = np.linalg.matrix_rank(expand_indicators(problem).X)
    assert np.linalg.matrix_rank(design) == rank
    assert design.shape[1] == rank + (layout == "cohorts")  # no pair of factors shows that one


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_the_sparse_design_and_its_script_equal_the_dense_design(convert):
    problem = make_panel("disconnected")
    expected = build_design(problem, False, convert)[1]
    coder, design = build_design(problem, True, convert)
    assert design.has_canonical_format
    assert np.array_equal(design.toarray(), expected)
    script = coder.restore_description(Fit(0.0, np.zeros(2), code="coef = np.zeros(99)")).code
    variables = {"X": convert(problem.X), "y": problem.y, "absorbed": problem.absorbed}
    exec(script, variables)
    assert np.array_equal(variables["X"].toarray(), expected)


def test_a_large_dense_design_is_skipped():
    problem = make_panel(row_count=40_000)
    with pytest.raises(Unsupported, match="would be 40,000 × 5,0"):
        build_design(problem)
    assert build_design(problem, is_sparse=True)[1].nnz <= 4 * 40_000


@pytest.mark.parametrize("kind", ["ols", "poisson"])
@pytest.mark.parametrize("backend_class", [Statsmodels, R])
def test_the_slopes_agree_and_the_script_reproduces_them(open_session, backend_class, kind):
    if backend_class is R and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    problem = make_panel("disconnected", kind, weighted=True, offset=True)
    problem = replace(problem, y=problem.y * (problem.absorbed[:, 0] > 1), clusters=None)
    backend = backend_class()
    backend.start("cpu", 1)
    fit = fit_in_session(open_session, backend, problem)
    result = judge_fit(problem, fit)
    assert result.verdict == "agree", result.cause
    assert fit.converged
    assert fit.stderr.shape == (2,)
    assert run_script(fit.code, problem) == pytest.approx([0, *fit.coef], rel=1e-10)


def test_a_function_receives_indicators_unless_it_takes_absorbed(open_session):
    problem = make_panel("one-way")

    def fit_indicators(X, y):
        solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y)[0]
        return solution[0], solution[1:]

    def fit_within(X, y, absorbed):
        indicators = np.eye(absorbed.max() + 1)[absorbed[:, 0]]
        return 0.0, np.linalg.lstsq(X - indicators @ np.linalg.lstsq(indicators, X)[0], y)[0]

    for function in (fit_indicators, fit_within):
        fit = fit_in_session(open_session, FunctionAdapter(function, {}), problem)
        assert judge_fit(replace(problem, clusters=None), fit).verdict == "agree"


def test_a_backend_with_sparse_support_receives_sparse_indicators(open_session):
    class SparseLeastSquares(Backend):
        supports_sparse = True

        def fit(self, data):
            solution = np.linalg.lstsq(np.insert(data.X.toarray(), 0, 1, axis=1), data.y)[0]
            return Fit(solution[0], solution[1:])

    problem = replace(make_panel("three-way"), clusters=None)
    fit = fit_in_session(open_session, SparseLeastSquares(), problem)
    assert judge_fit(problem, fit).verdict == "agree"


def test_a_pipeline_is_skipped(open_session):
    pipeline = build_backend(make_pipeline(StandardScaler(), LinearRegression()), {})
    with pytest.raises(Unsupported, match="a pipeline would transform"):
        open_session(pipeline, make_panel())
