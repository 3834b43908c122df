"""Standard errors and p-values from statsmodels and R, and the R process."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.backends.r import R
from regbench.protocol import Unsupported
from tests.support import adapters
from tests.support.judging import judge_fit

COVARIANCES = [(name, 0) for name in ("nonrobust", "HC0", "HC1", "HC2", "HC3")]
COVARIANCES += [("cluster", 1), ("cluster", 2)]


@pytest.mark.parametrize(("cov_type", "cluster_column_count"), COVARIANCES)
@pytest.mark.parametrize("model_name", ["ols", "logistic", "poisson"])
@pytest.mark.parametrize("name", ["statsmodels", pytest.param("r", marks=pytest.mark.slow)])
def test_standard_errors_match_the_reference(
    call_with_backend, name, model_name, cov_type, cluster_column_count
):
    problem = adapters.make_model_problem(model_name, weighted=True, offset=model_name != "ols")
    if cluster_column_count:
        codes = np.random.default_rng(0).integers(0, [15, 11], (len(problem.y), 2))
        problem = replace(problem, clusters=codes[:, :cluster_column_count])
    task = adapters.make_task(problem, cov_type=cov_type)
    fit = call_with_backend(name, adapters.fit_and_describe, name, task)
    result = judge_fit(problem, fit, diagnose=True, cov_type=cov_type)
    assert len(fit.p_values) == 4
    if name == "statsmodels" and model_name != "ols" and cov_type in ("HC1", "HC2", "HC3"):
        assert result.cause_kind == "standard-errors"
        assert "HC0" in result.cause
    else:
        assert result.verdict == "agree", result.cause
        assert result.stderr_digits >= 10


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
@pytest.mark.parametrize(
    "model_name", [name for name, model in adapters.EXTENDED_MODELS.items() if not model.penalty]
)
@pytest.mark.parametrize("name", ["statsmodels", pytest.param("r", marks=pytest.mark.slow)])
def test_standard_errors_of_the_other_families(call_with_backend, name, model_name, cov_type):
    problem = adapters.make_model_problem(model_name, "estimated" not in model_name, offset=True)
    task = adapters.make_task(problem, cov_type=cov_type)
    fit = call_with_backend(name, adapters.fit_and_describe, name, task)
    result = judge_fit(problem, fit, diagnose=True, cov_type=cov_type)
    assert result.verdict == "agree", result.cause
    assert result.stderr_digits >= 8


@pytest.mark.slow
def test_r_skips_a_family_whose_package_is_missing(call_with_backend, monkeypatch):
    backend = call_with_backend("r", adapters.start_backend, "r")
    monkeypatch.delitem(backend.versions, "statmod", raising=False)
    with pytest.raises(Unsupported, match="apt install r-base-core r-cran-statmod"):
        backend.load(adapters.make_task(adapters.make_model_problem("tweedie")))


@pytest.mark.slow
def test_r_converges_with_small_weights(call_with_backend):
    problem = adapters.make_model_problem("logistic", weighted=True)
    problem = replace(problem, weights=problem.weights * 1e-9)
    fit = call_with_backend("r", adapters.fit_and_describe, "r", adapters.make_task(problem))
    result = judge_fit(problem, fit)
    assert result.digits > 12
    assert result.stderr_digits > 10


def test_missing_r_is_reported_with_install_advice(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unsupported, match="apt install r-base-core r-cran-sandwich"):
        R().start("cpu", 1)


@pytest.mark.slow
def test_column_names_are_not_sent_to_r(call_with_backend, tmp_path):
    marker_path = tmp_path / "created"
    terms = (f'file.create("{marker_path}")', "a`b", "y")
    task = adapters.make_task(adapters.make_model_problem("ols"), terms=terms)
    fit = call_with_backend("r", adapters.fit_and_describe, "r", task)
    assert not marker_path.exists()
    assert "file.create" not in fit.code
    assert fit.seconds > 0


@pytest.mark.slow
def test_r_session_reports_errors_and_continues(call_with_backend):
    session = call_with_backend("r", adapters.start_backend, "r").session
    with pytest.raises(RuntimeError, match="R: first second"):
        session.evaluate_code(r'stop("first\nsecond")')
    with pytest.warns(RuntimeWarning, match="R: NaNs produced"):
        _, values = session.evaluate_code("c(sqrt(-1), NA, -Inf, 0.1)")
    np.testing.assert_array_equal(values, [np.nan, np.nan, -np.inf, 0.1])


@pytest.mark.slow
@pytest.mark.parametrize("is_idle", [False, True])
def test_r_crash_does_not_fail_the_next_task(call_with_backend, is_idle):
    session = call_with_backend("r", adapters.start_backend, "r").session
    if is_idle:
        session.process.kill()
        session.process.wait()
    with pytest.raises(RuntimeError, match="R exited with status -9"):
        session.evaluate_code("tools::pskill(Sys.getpid(), tools::SIGKILL)")
    problem = adapters.make_model_problem("ols")
    fit = call_with_backend("r", adapters.fit_and_describe, "r", adapters.make_task(problem))
    assert [fit.intercept, *fit.coef] == pytest.approx(adapters.get_exact_solution(problem))


@pytest.mark.slow
def test_r_skips_a_penalty(call_with_backend):
    task = adapters.make_task(adapters.make_model_problem("poisson-l2"))
    with pytest.raises(Unsupported, match="no penalty"):
        call_with_backend("r", adapters.fit_and_describe, "r", task)
