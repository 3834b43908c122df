"""Each adapter's answer is right, and the script that it prints reproduces that answer."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from regbench.inputs.problem import Problem
from regbench.protocol import Model, Unsupported
from tests.support import adapters
from tests.support.judging import judge_fit

ALL_CASES = [
    (model_name, variant)
    for model_name in adapters.MODELS
    for variant in ("plain", "weighted", "float32-no-intercept")
]
OLS_CASES = [("ols", "plain"), ("ols", "float32-no-intercept")]
PAIRWISE_CASES = [
    ("ols", "plain"),
    ("ridge", "float32-no-intercept"),
    ("elastic-net", "weighted"),
    ("logistic", "plain"),
    ("poisson-l2", "weighted"),
]


def list_extended_cases(*excluded_prefixes):
    names = (name for name in adapters.EXTENDED_MODELS if not name.startswith(excluded_prefixes))
    return [(name, "plain" if name.endswith("estimated") else "weighted") for name in names]


CASES = {
    "sklearn": ALL_CASES
    + list_extended_cases("probit", "cloglog", "gamma-inverse", "negative")
    + [("logistic", "weighted-proportions"), ("logistic-l1", "proportions")],
    "statsmodels": [*ALL_CASES, *list_extended_cases(), ("probit", "weighted-proportions")],
    "glum": ALL_CASES + list_extended_cases("probit", "negative-binomial-estimated"),
    "skglm": [("elastic-net", "weighted"), ("logistic-l1", "plain")],
    "r-glmnet": [
        ("elastic-net", "weighted-no-intercept"),
        ("logistic-l1", "weighted-proportions"),
        ("gamma-l2", "weighted"),
    ],
    "torch": ALL_CASES + list_extended_cases("negative-binomial-estimated"),
    "torch-cg": PAIRWISE_CASES[:3],
    "keras-torch": [*PAIRWISE_CASES, ("probit", "weighted")],
    "tensorflow": [*PAIRWISE_CASES, ("gamma-inverse-elastic-net", "weighted")],
    "r": [(name, kind) for name in ("ols", "logistic", "poisson") for kind in ("plain", "weighted")]
    + list_extended_cases("gamma-l2", "logistic", "poisson", "cloglog", "gamma-inverse"),
    "jax": [("ridge", "weighted")],
    "sklearn-torch": [
        ("ridge", "weighted-no-intercept"),
        ("logistic", "plain"),
        ("poisson", "plain"),
    ],
    "sklearnex": OLS_CASES,
    "torch-lstsq": OLS_CASES,
    "tensorflow-lstsq": OLS_CASES,
}


SPARSE_CASES = [
    ("ridge", "sparse-float32-no-intercept"),
    ("elastic-net", "sparse-weighted"),
    ("logistic", "sparse"),
    ("poisson-l2", "sparse-weighted"),
]
for name in ("sklearn", "glum", "torch", "tensorflow"):
    CASES[name] = CASES[name] + SPARSE_CASES
CASES["sklearn"] += [("ols", "sparse-weighted"), ("logistic", "sparse-proportions")]
CASES["skglm"] += SPARSE_CASES[1:3]


def convert_to_sparse(problem):
    """Set half of the values to 0, except in the first column."""
    is_stored = np.random.default_rng(0).random(problem.X.shape) < 0.5
    is_stored[:, 0] = True
    return replace(problem, X=sparse.csr_array(problem.X * is_stored))


def make_wide_problem(model):
    generator = np.random.default_rng(0)
    X = sparse.random_array((200, 6000), density=0.003, format="csr", rng=generator)
    terms = tuple(f"x{index}" for index in range(6000))
    return Problem("wide", X, generator.integers(2, size=200) * 1.0, terms, model=model)


def make_backend_parameter(name, *values):
    marks = [] if name in ("sklearn", "statsmodels") else [pytest.mark.slow]
    return pytest.param(name, *values, marks=marks)


@pytest.fixture
def fit_and_reproduce(call_with_backend):
    def fit_problem(name, problem, dtype="float64", **options):
        task = adapters.make_task(problem, dtype)
        fit = call_with_backend(name, adapters.fit_and_describe, name, task, **options)
        actual = call_with_backend(name, adapters.run_script, fit.code, problem)
        tolerance = 1e-11 if dtype == "float64" else 1e-5
        assert actual == pytest.approx([fit.intercept, *fit.coef], rel=tolerance, abs=tolerance)
        assert fit.method
        return fit

    return fit_problem


@pytest.mark.parametrize(
    ("name", "model_name", "variant"),
    [make_backend_parameter(name, *case) for name, cases in CASES.items() for case in cases],
)
def test_script_reproduces_a_correct_fit(fit_and_reproduce, name, model_name, variant):
    is_weighted, model = (
        "weighted" in variant,
        (adapters.MODELS | adapters.EXTENDED_MODELS)[model_name],
    )
    has_offset = (
        is_weighted
        and not model.family.is_least_squares
        and (name, model.kind) != ("sklearn", "logistic")
    )
    dtype = "float32" if "float32" in variant else "float64"
    problem = adapters.make_model_problem(
        model_name, is_weighted, has_offset, intercept="no-intercept" not in variant
    )
    if "proportions" in variant:
        problem = replace(problem, y=(problem.y + np.roll(problem.y, 1) / 2) / 1.5)
    if "sparse" in variant:
        problem = convert_to_sparse(problem)
    fit = fit_and_reproduce(name, problem, dtype)
    result = judge_fit(problem, fit, dtype)
    assert result.verdict == "agree", result.cause
    assert fit.converged


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_script_reproduces_sparse_mini_batches(fit_and_reproduce, name):
    problem = convert_to_sparse(adapters.make_model_problem("ridge", True, False))
    assert "batches of 64" in fit_and_reproduce(name, problem, batch_size=64, epochs=2).method


@pytest.mark.parametrize("name", ["sklearn", make_backend_parameter("torch")])
@pytest.mark.parametrize(
    "model", [Model("ridge", 1.0), Model("logistic", 1.0), Model("logistic", 0.3, 1.0)]
)
def test_wide_sparse_design_converges(fit_and_reproduce, name, model):
    problem = make_wide_problem(model)
    fit = fit_and_reproduce(name, problem)
    assert fit.converged
    assert judge_fit(problem, fit, "float64").verdict == "agree"


def test_glum_refuses_a_large_gram_matrix(fit_and_reproduce):
    with pytest.raises(Unsupported, match="limit is 5,000 terms, and X has 6,000"):
        fit_and_reproduce("glum", make_wide_problem(Model("ridge", 1.0)))


@pytest.mark.parametrize("model_name", adapters.MODELS)
@pytest.mark.parametrize("name", ["sklearn", "statsmodels"])
def test_script_reproduces_library_defaults(fit_and_reproduce, name, model_name):
    fit = fit_and_reproduce(name, adapters.make_model_problem(model_name), defaults=True)
    assert "tol=" not in fit.code
    for statement in fit.translation.split("; "):
        assert statement in fit.code


@pytest.mark.parametrize(
    "model_name", ["probit", "gamma", "negative-binomial-estimated", "logistic-l1"]
)
def test_script_reproduces_statsmodels_defaults(fit_and_reproduce, model_name):
    problem = adapters.make_model_problem(model_name)
    assert "tol" not in fit_and_reproduce("statsmodels", problem, defaults=True).code


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "keras-torch", "tensorflow"])
def test_script_reproduces_mini_batch_training(fit_and_reproduce, name):
    problem = adapters.make_model_problem("poisson-l2", weighted=True, offset=True)
    fit = fit_and_reproduce(name, problem, batch_size=32, epochs=3, momentum=0.5)
    assert fit.method.endswith("SGD with momentum, batches of 32, 3 epochs")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "tensorflow"])
def test_script_reproduces_several_stages(fit_and_reproduce, name):
    problem = adapters.make_model_problem("logistic")
    noise = np.random.default_rng(0).logistic(size=len(problem.y))
    problem = replace(problem, y=(6 * (problem.X[:, 0] - 1) > noise).astype(float))
    fit = fit_and_reproduce(name, problem)
    assert "for rate, momentum" in fit.code
    assert judge_fit(problem, fit).verdict == "agree"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", "r"])
def test_script_handles_a_constant_column(fit_and_reproduce, name):
    problem = adapters.make_model_problem("ols")
    problem = replace(problem, X=np.column_stack([problem.X[:, :2], np.full(len(problem.y), 0.1)]))
    assert judge_fit(problem, fit_and_reproduce(name, problem)).verdict == "agree"


@pytest.mark.parametrize(
    ("name", "model_name", "defaults", "estimator", "parameter_names"),
    [
        ("sklearn", "ols", False, "sklearn.LinearRegression", set()),
        ("sklearn", "logistic", True, "sklearn.LogisticRegression", set()),
        ("sklearn", "poisson", False, "sklearn.PoissonRegressor", {"alpha", "solver", "tol"}),
        ("statsmodels", "ols", False, "statsmodels.OLS", set()),
        ("statsmodels", "lasso", True, "statsmodels.OLS.fit_regularized", {"alpha"}),
        ("statsmodels", "poisson", True, "statsmodels.Poisson", set()),
        ("statsmodels", "poisson", False, "statsmodels.GLM", {"tol"}),
        ("statsmodels", "poisson-l2", True, "statsmodels.GLM.fit_regularized", {"alpha", "L1_wt"}),
    ],
)
def test_fit_names_estimator_and_non_default_arguments(
    name, model_name, defaults, estimator, parameter_names
):
    task = adapters.make_task(adapters.make_model_problem(model_name))
    fit = adapters.fit_and_describe(name, task, defaults=defaults)
    assert (fit.estimator, set(fit.parameters)) == (estimator, parameter_names)
