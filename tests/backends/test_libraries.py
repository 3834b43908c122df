"""The default backends on hard and public data: correct, or wrong for a known reason."""

import pytest
from known_faults import KNOWN_FAULTS

import regbench
from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.runner.cases import load_suites

pytestmark = pytest.mark.slow
UNTIMED = {"rounds": 0, "device": "cpu"}
CASES = [(name, "float64") for name in load_suites()["hard"]]
CASES += [(name, "float32") for name in load_suites()["standard"]]


def index_results(results):
    return {(problem.name, result.backend, result.dtype): result for problem, result in results}


@pytest.fixture(scope="module")
def results_by_key():
    hard_results = index_results(regbench.compare("hard", **UNTIMED))
    return hard_results | index_results(regbench.compare(dtype="float32", **UNTIMED))


@pytest.mark.parametrize("backend", DEFAULT_BACKENDS)
@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_agrees_or_has_a_known_fault(results_by_key, name, backend, dtype):
    result, fault = results_by_key[name, backend, dtype], KNOWN_FAULTS.get((name, backend, dtype))
    if fault and (fault.is_portable or result.verdict == "disagree"):
        assert result.verdict == "disagree"
        assert result.cause_kind in fault.cause_kinds, result.cause
        pytest.xfail(fault.reason)
    assert result.verdict == "agree", result.cause


def test_glm_suite_exposes_only_the_known_faults_of_sklearn_and_statsmodels():
    results = regbench.compare("glm", backends=["numpy", "sklearn", "statsmodels"], **UNTIMED)
    failures = {
        key: result
        for key, result in index_results(results).items()
        if result.verdict not in ("agree", "skipped")
    }
    assert {key[:2] for key in failures} == {
        ("probit-outlier", "statsmodels"),
        ("gamma-inverse-boundary", "statsmodels"),
    }, [result.cause for result in failures.values()]
    for key, result in failures.items():
        assert result.cause_kind in KNOWN_FAULTS[key].cause_kinds, result.cause


def test_default_backends_agree_on_the_tutorials(data_dir):
    verdicts = [result.verdict for _, result in regbench.compare("tutorials", **UNTIMED)]
    assert verdicts == ["agree"] * 15


def test_reported_cases_fail_in_the_expected_libraries(cases_dir):
    names = ["mixed_units.csv", "epoch_seconds.csv", "dummy_trap.csv"]
    options = {"backends": ["numpy", "sklearn", "statsmodels"], **UNTIMED}
    results = index_results(regbench.compare([cases_dir / name for name in names], "y", **options))
    causes = {key[:2]: result.cause for key, result in results.items() if result.verdict != "agree"}
    assert set(causes) == {("mixed_units.csv", "sklearn"), ("epoch_seconds.csv", "statsmodels")}
    assert "'loan_usd'" in causes["mixed_units.csv", "sklearn"]
    assert "'rate'" in causes["mixed_units.csv", "sklearn"]
