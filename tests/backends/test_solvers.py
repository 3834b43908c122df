"""Each declared solver minimises the task's objective, and its script reproduces its answer."""

from dataclasses import replace

import numpy as np
import pytest

from regbench.protocol import SolverSettings
from tests.backends.test_scripts import convert_to_sparse, make_backend_parameter
from tests.support import adapters

CASES = {
    "sklearn": [
        *((model, "weighted") for model in ("ridge", "elastic-net", "logistic", "logistic-l1")),
        *((model, "sparse") for model in ("ridge", "poisson-l2")),
    ],
    "statsmodels": [
        *((model, "weighted") for model in ("ols", "lasso", "logistic", "poisson-l2")),
        ("negative-binomial-estimated", "plain"),
    ],
    "glum": [("ridge", "weighted"), ("poisson-l2", "sparse"), ("logistic-l1", "plain")],
    "skglm": [("elastic-net", "weighted"), ("logistic-l1", "no-intercept")],
    "torch": [("poisson-l2", "sparse-weighted")],
    "tensorflow": [("logistic", "weighted")],
}


def fit_every_solver(name, problem, tol, max_iter):
    """Return {solver: (the fit's parameters, its script's)}."""
    task, answers = adapters.make_task(problem), {}
    for solver in adapters.start_backend(name).list_solvers(task):
        if (name, solver) == ("glum", "lbfgs"):  # glum 3.4 passes `iprint`, which SciPy removed
            continue
        settings = SolverSettings(solver, tol, max_iter)
        options = {"learning_rate": 0.05} if solver == "adam" else {}
        fit = adapters.fit_and_describe(name, replace(task, solver=settings), **options)
        answers[solver] = [fit.intercept, *fit.coef], adapters.run_script(fit.code, problem)
    return answers


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "model_name", "variant"),
    [make_backend_parameter(name, *case) for name, cases in CASES.items() for case in cases],
)
def test_every_solver_reaches_the_optimum_and_is_reproduced(
    call_with_backend, name, model_name, variant
):
    problem = adapters.make_model_problem(
        model_name, "weighted" in variant, intercept="no-intercept" not in variant
    )
    problem = convert_to_sparse(problem) if "sparse" in variant else problem
    max_iter = 300 if name in ("torch", "tensorflow") else 5000
    answers = call_with_backend(name, fit_every_solver, name, problem, 1e-9, max_iter)
    assert answers
    for solver, (actual, reproduced) in answers.items():
        assert reproduced == pytest.approx(actual, rel=1e-9, abs=1e-9), solver
        assert actual == pytest.approx(adapters.get_exact_solution(problem), abs=2e-3), solver


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "model_name"),
    [("sklearn", "logistic"), ("statsmodels", "negative-binomial-estimated")],
)
def test_the_settings_are_passed_to_the_library(name, model_name):
    problem = adapters.make_model_problem(model_name)
    strict = fit_every_solver(name, problem, 1e-9, 500)
    for solver, (actual, _) in fit_every_solver(name, problem, 0.5, 1).items():
        assert not np.array_equal(actual, strict[solver][0]), solver
