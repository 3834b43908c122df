"""Column scaling and the least-squares offset, for backends that have neither."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from regbench import Backend, Fit
from regbench.protocol import Model, Step
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.worker.model_adapters import FunctionAdapter
from regbench.worker.preprocessing import Preprocessor
from tests.support.adapters import run_script
from tests.support.factories import make_problem

RIDGE = Model("ridge", 3.0, standardize=True)
PYTHON_SCRIPT = """\
import numpy as np

A = np.insert(X, 0, {intercept}, axis=1)
penalty = np.diag([not {intercept}] + [3.0] * X.shape[1])
intercept, *coef = np.linalg.solve((A.T * w) @ A + penalty, (A.T * w) @ y)
"""
R_SCRIPT = """\
# R

A <- cbind({intercept}, X)
b <- solve(crossprod(A, w * A) + diag(c(!{intercept}, rep(3, ncol(X)))), crossprod(A, w * y))
intercept <- b[1]
coef <- b[-1]
"""


class ScriptedRidge(Backend):
    def __init__(self, script=PYTHON_SCRIPT):
        self.script = script

    def fit(self, data):
        assert (data.offset, data.model.standardize) == (None, False)
        variables = {"X": data.X, "y": data.y, "w": data.weights}
        exec(PYTHON_SCRIPT.format(intercept=int(data.intercept)), variables)
        return Fit(variables["intercept"], variables["coef"])

    def describe(self, data, fit):
        steps = (Step(1, 0.0, fit.intercept, fit.coef),)
        return replace(fit, steps=steps, code=self.script.format(intercept=int(data.intercept)))


def make_unscaled_problem(intercept=True):
    rng, problem = np.random.default_rng(0), make_problem(term_count=4)
    X = problem.X * [1e-4, 1, 1e5, 0] + [0, 20, 0, 0.1]
    fields = {"weights": rng.lognormal(size=60), "offset": rng.normal(size=60)}
    return replace(problem, X=X, intercept=intercept, model=RIDGE, **fields)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("script", [PYTHON_SCRIPT, R_SCRIPT], ids=["python", "r"])
def test_the_answer_its_steps_and_its_script_solve_the_original_problem(
    open_session, intercept, script
):
    if script == R_SCRIPT and not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    problem = make_unscaled_problem(intercept)
    session = open_session(ScriptedRidge(script), problem)
    session.run_first_fit(False)
    fit, reference = session.describe_first_fit(), solve_least_squares_reference(problem)
    expected = pytest.approx([reference.intercept, *reference.coef], rel=1e-10)
    assert [fit.intercept, *fit.coef] == expected
    assert [fit.steps[0].intercept, *fit.steps[0].coef] == expected
    assert run_script(fit.code, problem) == expected


def test_float32_columns_far_from_zero_keep_their_digits():
    X = (1e6 + np.arange(100.0))[:, None].astype("float32")
    columns = Preprocessor(RIDGE, True, True).transform_arrays({"X": X})["X"]
    assert columns.dtype == "float32"
    assert columns[:, 0] == pytest.approx((np.arange(100) - 49.5) / np.arange(100).std(), rel=1e-7)


def test_a_function_receives_the_original_task_and_its_options(open_session):
    calls = []

    def fit(X, y, weights, offset, standardize=False, link=None, power=None, theta=None):
        calls.append((X[0, 1], offset[0], standardize, link, power, theta))
        return 0.0, np.zeros(4)

    problem = make_unscaled_problem()
    for model in (RIDGE, Model("tweedie", power=1.2), Model("negative-binomial", theta=2.0)):
        open_session(FunctionAdapter(fit, {}), replace(problem, model=model)).run_first_fit(False)
    data = problem.X[0, 1], problem.offset[0]
    options = [(True, None, None, None), (False, "log", 1.2, None), (False, "log", None, 2.0)]
    assert calls == [(*data, *values) for values in options]
