"""The pyfixest adapter's answers, standard errors and scripts."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.execution.backend_spec import resolve_backends
from regbench.inputs.request import Request
from regbench.inputs.selection import Selection
from regbench.protocol import Model, Unsupported
from tests.support import adapters
from tests.support.panels import make_panel

pytest.importorskip("pyfixest")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def fit_and_judge(problem, cov_type="nonrobust"):
    problem = problem if cov_type == "cluster" else replace(problem, clusters=None)
    task = adapters.make_task(problem, cov_type=cov_type, terms=problem.terms)
    fit = adapters.fit_and_describe("pyfixest", task)
    evaluator = ProblemEvaluator(problem, Request(cov_type=cov_type))
    result = evaluator.judge_fits(("pyfixest", "cpu", "float64"), [fit])
    assert result.verdict == "agree", result.cause
    assert adapters.run_script(fit.code, problem) == pytest.approx([fit.intercept, *fit.coef])
    return fit


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "HC1", "cluster"])
@pytest.mark.parametrize("kind", ["ols", "poisson"])
@pytest.mark.parametrize("layout", [None, "chain", "three-way"])
def test_estimates_and_standard_errors_agree(layout, kind, cov_type):
    problem = make_panel(layout or "two-way", kind, weighted=True, offset=kind == "poisson")
    if layout is None:
        problem = replace(problem, absorbed=None, absorbed_names=(), intercept=cov_type != "HC0")
    assert np.isfinite(fit_and_judge(problem, cov_type).stderr).all()


@pytest.mark.parametrize("cov_type", ["HC2", "HC3", "cluster"])
@pytest.mark.parametrize("kind", ["ols", "poisson"])
def test_other_standard_errors_agree_without_effects(kind, cov_type):
    problem = make_panel(kind=kind, weighted=True)
    changes = {"absorbed": None, "absorbed_names": (), "clusters": problem.absorbed}
    fit_and_judge(replace(problem, intercept=True, **changes), cov_type)


def test_an_absorbed_term_gets_zero_and_no_name_reaches_the_formula():
    problem = make_panel()
    X = np.insert(problem.X, 1, problem.absorbed[:, 0] % 3, axis=1)
    fit = fit_and_judge(replace(problem, X=X, terms=("a + b", "I(1 / 0)", "y")))
    assert fit.coef[1] == 0
    assert "'y ~ x0 + x1 + x2 | f0 + f1'" in fit.code


def test_a_penalty_is_unsupported():
    task = adapters.make_task(replace(make_panel(), model=Model("poisson", 1.0)))
    with pytest.raises(Unsupported, match="no penalty"):
        adapters.start_backend("pyfixest").load(task)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"absorb": ("firm",)}, True),
        ({"formula": "y ~ log(a) | C(firm)"}, True),
        ({"formula": "y ~ I(a | b)"}, False),
        ({}, False),
    ],
)
def test_it_is_a_default_backend_only_for_fixed_effects(options, expected):
    specs = resolve_backends((), Selection(**options).has_effects)
    assert ("pyfixest" in [spec.name for spec in specs]) == expected
