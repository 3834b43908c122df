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
    """Map each row's first code span to the row's other code spans."""
    section = re.split(r"^#+ ", re.split(rf"^#+ {heading}\n", PAGE, flags=re.M)[1], flags=re.M)[0]
    body = section.partition("|---")[2]
    rows = [re.findall(r"`(.+?)`", line) for line in body.splitlines() if line.startswith("| `")]
    return {row[0]: row[1:] for row in rows}


def make_case(kind, penalized_glm=True, offset=False):
    """Return a weighted problem and the variables that the page defines."""
    is_glm = not Model(kind).family.is_least_squares
    name = f"{kind}-l2" if is_glm and penalized_glm else kind
    problem = adapters.make_model_problem(name, weighted=True, offset=offset and is_glm)
    problem = replace(problem, X=(problem.X - problem.X.mean(0)) / problem.X.std(0) + 0.1)
    variables = {"offset": None, **adapters.get_script_variables(problem), "np": np}
    variables |= {"alpha": problem.model.alpha, "rho": problem.model.l1_ratio}
    variables |= {"W": problem.weights.sum(), "A": np.insert(problem.X, 0, 1, axis=1)}
    return problem, variables | {"mask": np.array([0, 1, 1, 1])}


def approximate_solution(problem):
    return pytest.approx(adapters.get_exact_solution(problem), rel=1e-8, abs=1e-10)


@pytest.mark.parametrize("kind", MODELS)
def test_scikit_learn_call(kind):
    from sklearn import linear_model

    problem, variables = make_case(kind)
    estimator = eval(*read_table("scikit-learn")[kind], vars(linear_model) | variables)
    estimator.fit(problem.X, problem.y, sample_weight=problem.weights)
    assert np.append(estimator.intercept_, estimator.coef_) == approximate_solution(problem)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_statsmodels_call(kind):
    import statsmodels.api as sm

    problem, variables = make_case(kind, penalized_glm=False, offset=True)
    result = eval(*read_table("statsmodels")[kind], variables | {"sm": sm})
    assert result.params == approximate_solution(problem)


@pytest.mark.slow
@pytest.mark.parametrize("kind", MODELS)
def test_glum_call(kind):
    glum = pytest.importorskip("glum")
    problem, variables = make_case(kind, offset=True)
    estimator = eval(*read_table("glum")[kind], vars(glum) | variables)
    estimator.fit(problem.X, problem.y, sample_weight=problem.weights, offset=problem.offset)
    assert np.append(estimator.intercept_, estimator.coef_) == approximate_solution(problem)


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
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(
    ("backend", "train"), [("torch", train_in_pytorch), ("keras-torch", train_in_keras)]
)
def test_sgd_loss_and_penalties(call_with_backend, backend, train, kind):
    assert call_with_backend(backend, train, kind) == approximate_solution(make_case(kind)[0])


@pytest.mark.slow
@pytest.mark.parametrize("kind", read_table("R"))
def test_r_call(call_with_backend, kind):
    problem, _ = make_case(kind, penalized_glm=False, offset=True)
    code, variables = f"coef({read_table('R')[kind][0]})", adapters.get_script_variables(problem)
    actual = call_with_backend("r", adapters.evaluate_in_r, code, variables)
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
