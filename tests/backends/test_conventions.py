"""Execute each call in docs/models.md as printed, and compare it with the exact solution."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.request import Request
from regbench.protocol import COVARIANCE_TYPES, MODELS, Model
from tests.support import adapters

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text()
LEARNING_RATE, STEP_COUNT = 0.15, 250


def read_table(heading):
    """Map each row's first cell, without backticks, to the code spans of its other cells."""
    section = re.split(r"^#+ ", re.split(rf"^#+ {heading}\n", PAGE, flags=re.M)[1], flags=re.M)[0]
    rows = re.findall(r"^\| (.+?) \|(.*)", section.partition("|---")[2], flags=re.M)
    return {key.replace("`", ""): re.findall(r"`(.+?)`", cells) for key, cells in rows}


FAMILIES = read_table("Families")
LEAST_SQUARES_KINDS = ["ols", "ridge", "lasso", "elastic-net"]


def make_case(kind, penalized_glm=True, offset=False, weighted=True):
    """Return a problem and the variables that the page defines."""
    is_glm = kind not in LEAST_SQUARES_KINDS
    name = kind.replace(" --link ", "-")
    problem = adapters.make_model_problem(name, weighted, offset=offset and is_glm)
    problem = replace(problem, X=(problem.X - problem.X.mean(0)) / problem.X.std(0) + 0.1)
    if is_glm and penalized_glm:
        problem = replace(problem, model=replace(problem.model, alpha=6.0, l1_ratio=0.5))
    model, row_count = problem.model, len(problem.y)
    variables = {"offset": None, **adapters.get_script_variables(problem), "np": np}
    variables |= {"alpha": model.alpha, "rho": model.l1_ratio, "n": row_count}
    variables |= {"power": model.power, "theta": model.theta, "W": problem.row_weights.sum()}
    variables |= {"A": np.insert(problem.X, 0, 1, axis=1), "mask": np.array([0, 1, 1, 1])}
    return problem, variables


def approximate_solution(problem, rel=1e-8):
    return pytest.approx(adapters.get_exact_solution(problem), rel=rel, abs=rel / 100)


def test_every_glm_has_family_arguments():
    glm_kinds = {kind for kind in MODELS if not Model(kind).family.is_least_squares}
    assert {kind.split()[0] for kind in FAMILIES} == glm_kinds


@pytest.mark.parametrize("kind", read_table("scikit-learn"))
def test_scikit_learn_call(kind):
    from sklearn import linear_model

    problem, variables = make_case(kind)
    estimator = eval(*read_table("scikit-learn")[kind], vars(linear_model) | variables)
    estimator.fit(problem.X, problem.y, sample_weight=problem.weights)
    assert np.append(estimator.intercept_, estimator.coef_) == approximate_solution(problem)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "kind"),
    [(kind, kind) for kind in LEAST_SQUARES_KINDS]
    + [(row, kind) for row in ("GLM, α = 0", "GLM, ρ > 0") for kind in FAMILIES]
    + [("Estimated θ, no weights", "negative-binomial-estimated")],
)
def test_statsmodels_call(row, kind):
    import statsmodels.api as sm

    problem, variables = make_case(kind, "ρ > 0" in row, True, "no weights" not in row)
    if kind in FAMILIES:
        variables["family"] = eval(FAMILIES[kind][0], vars(sm.families) | variables)
    result = eval(*read_table("statsmodels")[row], variables | {"sm": sm})
    assert result.params[:4] == approximate_solution(problem)


@pytest.mark.slow
@pytest.mark.parametrize("kind", LEAST_SQUARES_KINDS + [k for k in FAMILIES if k != "probit"])
def test_glum_call(kind):
    glum = pytest.importorskip("glum")
    problem, variables = make_case(kind, offset=True)
    if kind in FAMILIES:
        variables["family"] = eval(FAMILIES[kind][2], variables)
    table = read_table("glum")
    estimator = eval(*table.get(kind, table["GLM"]), vars(glum) | variables)
    estimator.fit(problem.X, problem.y, sample_weight=problem.weights, offset=problem.offset)
    assert np.append(estimator.intercept_, estimator.coef_) == approximate_solution(problem)


def fit_in_skglm(kind):
    from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

    problem, variables = make_case(kind, weighted=kind in LEAST_SQUARES_KINDS)
    variables |= vars(datafits) | vars(solvers)
    datafit, strength, solver = (eval(text, variables) for text in read_table("skglm")[kind])
    penalty = penalties.L1_plus_L2(strength, variables["rho"])
    estimator = GeneralizedLinearEstimator(datafit, penalty, solver).fit(problem.X, problem.y)
    return np.append(estimator.intercept_, estimator.coef_).tolist()


@pytest.mark.slow
@pytest.mark.parametrize("kind", read_table("skglm"))
def test_skglm_call(call_with_backend, kind):
    problem, _ = make_case(kind, weighted=kind in LEAST_SQUARES_KINDS)
    assert call_with_backend("skglm", fit_in_skglm, kind) == approximate_solution(problem)


@pytest.mark.parametrize("kind", read_table("NumPy"))
def test_numpy_call(kind):
    problem, variables = make_case(kind)
    assert eval(*read_table("NumPy")[kind], variables) == approximate_solution(problem)


def train_in_pytorch(kind):
    import torch

    problem, variables = make_case(kind)
    variables["F"] = torch.nn.functional
    l1, l2, loss, _ = read_table("PyTorch and Keras")[kind]
    l1, l2, loss_function = (eval(expression, variables) for expression in (l1, l2, loss))
    X, y, w = map(torch.tensor, (problem.X, problem.y, problem.weights))
    layer = torch.nn.Linear(3, 1, dtype=torch.float64)
    groups = [{"params": [layer.weight], "weight_decay": 2 * l2}, {"params": [layer.bias]}]
    optimizer = torch.optim.SGD(groups, lr=LEARNING_RATE)
    for _ in range(4 * STEP_COUNT):
        optimizer.zero_grad()
        (w / w.mean() * loss_function(layer(X)[:, 0], y, reduction="none")).mean().backward()
        optimizer.step()
        layer.weight.data = torch.nn.functional.softshrink(layer.weight.data, LEARNING_RATE * l1)
    return [layer.bias.item(), *layer.weight[0].tolist()]


def train_in_keras(kind):
    keras = adapters.start_backend("keras-torch").keras
    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    problem, variables = make_case(kind)
    l1, l2, _, loss = read_table("PyTorch and Keras")[kind]
    l1, l2, loss = (eval(text, variables | {"keras": keras}) for text in (l1, l2, loss))
    rate = 2.0 if kind == "logistic" else LEARNING_RATE
    dense = keras.layers.Dense(
        1,
        kernel_initializer="zeros",
        kernel_regularizer=keras.regularizers.L2(l2),
        kernel_constraint=lambda b: b - keras.ops.clip(b, -rate * l1, rate * l1),
    )
    model = keras.Sequential([keras.Input((3,)), dense])
    model.compile(keras.optimizers.SGD(rate), loss)
    for _ in range(STEP_COUNT // 2):
        model.train_on_batch(problem.X, problem.y, problem.weights / problem.weights.mean())
    kernel, bias = dense.get_weights()
    return [bias[0], *kernel[:, 0]]


@pytest.mark.slow
@pytest.mark.parametrize("kind", read_table("PyTorch and Keras"))
@pytest.mark.parametrize(
    ("backend", "train"), [("torch", train_in_pytorch), ("keras-torch", train_in_keras)]
)
def test_sgd_loss_and_penalties(call_with_backend, backend, train, kind):
    assert call_with_backend(backend, train, kind) == approximate_solution(make_case(kind)[0])


def evaluate_r_call(call_with_backend, code, kind, variables):
    """Evaluate `code` with the numeric `variables` and the page's `family` for `kind`."""
    numbers = {name: v for name, v in variables.items() if name != "np" and v is not None}
    arrays = {name: np.atleast_1d(value) for name, value in numbers.items()}
    code = f"family <- {FAMILIES[kind][1]}; {code}" if kind in FAMILIES else code
    session = call_with_backend("r", adapters.start_backend, "r").session
    for package in re.findall(r"(\w+)::", code):
        if not session.find_version(package):
            pytest.skip(f"the R package {package} is not installed")
    for name, values in arrays.items():
        session.assign_array(name, values)
    return session.evaluate_code(code)[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "kind"),
    [("ols", "ols"), ("Estimated θ", "negative-binomial-estimated")]
    + [("GLM, α = 0", kind) for kind in FAMILIES],
)
def test_r_call(call_with_backend, row, kind):
    problem, variables = make_case(kind, penalized_glm=False, offset=True)
    code = f"coef({read_table('R')[row][0]})"
    tolerance = 1e-8 if problem.model.family.is_canonical else 1e-6
    actual = evaluate_r_call(call_with_backend, code, kind, variables)
    assert actual == approximate_solution(problem, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*LEAST_SQUARES_KINDS[1:], *FAMILIES])
def test_glmnet_call(call_with_backend, kind):
    problem, variables = make_case(kind, offset=True)
    variables["s"] = np.cov(problem.y, aweights=problem.weights, ddof=0) ** 0.5
    table = read_table("glmnet")
    call = table.get(kind, table["GLM"])[0].removesuffix(")")
    code = f"b <- coef(glmnet::{call}, weights = w, standardize = FALSE, thresh = 1e-24))"
    actual = evaluate_r_call(call_with_backend, f"{code}; b[, ncol(b)]", kind, variables)
    assert actual == approximate_solution(problem)


@pytest.mark.slow
@pytest.mark.parametrize("cov_type", COVARIANCE_TYPES)
def test_standard_error_calls(call_with_backend, cov_type):
    import statsmodels.api as sm

    problem, variables = make_case("ols")
    groups = np.random.default_rng(0).integers(0, [12, 9], (len(problem.y), 2))
    request = Request(cov_type=cov_type)
    evaluator = ProblemEvaluator(replace(problem, clusters=groups), request)
    expected = pytest.approx(evaluator.describe_reference().stderr, rel=1e-10)
    python_call, r_call = read_table("Standard errors")[cov_type]
    model = sm.WLS(problem.y, variables["A"], problem.weights).fit()
    assert eval(python_call, {"model": model, "g": groups}).tolist() == expected
    code = f"model <- lm(y ~ X, weights = w); sqrt(diag({r_call}))"
    r_variables = adapters.get_script_variables(problem) | {"g": groups}
    assert call_with_backend("r", adapters.evaluate_in_r, code, r_variables) == expected
