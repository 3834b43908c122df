"""Weights over many orders of magnitude: each answer is correct, or is refused."""

import numpy as np
import pytest
from flint import arb, arb_mat, ctx

from regbench import InputError, fit_linear_model
from regbench.protocol import Model, Task
from tests.support.solver_problems import (
    BACKEND_NAMES,
    fit_problem,
    make_table,
    start_backend,
    wrap_as_problem,
)

PATTERNS = ("one heavy", "few heavy", "duplicate heavy", "few light", "light group", "graded")
DTYPES_AND_EXPONENTS = [("float64", exponent) for exponent in (8, 12, 16, 36, 300)]
DTYPES_AND_EXPONENTS += [("float32", exponent) for exponent in (9, 16, 36)]
TOLERANCES = {"float64": 1e-8, "float32": 1e-3}


def make_weighted_problem(seed, pattern, exponent, loss, dtype):
    """Return the arguments of `fit_linear_model`, with a weight ratio near 10 ** exponent."""
    rng = np.random.default_rng(seed)
    row_count, term_count, ratio = 30, rng.integers(1, 6), 10.0**exponent
    X = rng.normal(size=(row_count, term_count))
    if rng.random() < 0.3:
        X[:, 0] = np.arange(row_count) % 3 == 0
    eta = X @ rng.normal(size=term_count) / 3 + rng.normal(size=row_count)
    y = {"squared": eta, "logistic": 1 / (1 + np.exp(-eta)), "poisson": np.exp(eta)}[loss]
    if rng.random() < 0.3:
        X = (X + 100 * rng.normal(size=term_count)) * 10.0 ** rng.integers(-3, 4, term_count)
    weights = rng.uniform(0.5, 2, row_count)
    rows = rng.choice(row_count, 1 if pattern == "one heavy" else rng.integers(2, 8), replace=False)
    if pattern == "graded":
        weights *= ratio ** rng.uniform(-0.5, 0.5, row_count)
    else:
        weights[rows] *= ratio if "heavy" in pattern else 1 / ratio
    if pattern == "duplicate heavy":
        X[rows] = X[rows[0]]
    if pattern == "light group":
        X[:, 0] = 1
        X[rows, 0] = 0
    arrays = {"X": X, "y": y, "sample_weight": weights}
    options = {"alpha": rng.choice([0.0, 0.0, 1.0]), "fit_intercept": rng.random() < 0.8}
    return {name: values.astype(dtype) for name, values in arrays.items()} | options


def measure_newton_step(model, loss, X, y, sample_weight, alpha, fit_intercept):
    """Return the largest relative change in η from a Newton step in 4,000-bit arithmetic.

    For the squared loss, that is the distance to the solution.
    """
    design = np.column_stack([np.ones(len(y)), X])[:, 0 if fit_intercept else 1 :]
    parameters = [model.intercept] * fit_intercept + model.coef.tolist()
    with ctx.workprec(4000):
        matrix, hessian_rows, residuals = arb_mat(design.tolist()), [], []
        etas = (matrix * arb_mat([[value] for value in parameters])).entries()
        for row, eta, target, weight in zip(
            design.tolist(), etas, y.tolist(), sample_weight.tolist(), strict=True
        ):
            mean, curvature = eta, arb(1)
            if loss != "squared":
                mean = eta.exp() if loss == "poisson" else 1 / (1 + (-eta).exp())
                curvature = mean if loss == "poisson" else mean * (1 - mean)
            hessian_rows.append([curvature * weight * value for value in row])
            residuals.append([(target - mean) * weight])
        hessian = arb_mat(hessian_rows).transpose() * matrix
        gradient = matrix.transpose() * arb_mat(residuals)
        for index in range(fit_intercept, len(parameters)):
            hessian[index, index] += alpha
            gradient[index, 0] -= arb(alpha) * parameters[index]
        change = max(abs(float(value)) for value in (matrix * hessian.solve(gradient)).entries())
    return change / max(np.abs(design @ parameters).max(), 1)


@pytest.mark.parametrize(("dtype", "exponent"), DTYPES_AND_EXPONENTS)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_least_squares_is_solved(pattern, dtype, exponent):
    for seed in range(8):
        arguments = make_weighted_problem(seed, pattern, exponent, "squared", dtype)
        model = fit_linear_model(**arguments)
        assert measure_newton_step(model, "squared", **arguments) < TOLERANCES[dtype], seed


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "exponent"), DTYPES_AND_EXPONENTS)
@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_glm_is_solved_or_refused(loss, pattern, dtype, exponent):
    for seed in range(4):
        arguments = make_weighted_problem(seed, pattern, exponent, loss, dtype)
        try:
            model = fit_linear_model(**arguments, loss=loss)
        except InputError as error:
            message = str(error)
        else:
            assert measure_newton_step(model, loss, **arguments) < TOLERANCES[dtype], seed
            continue
        assert "sample_weight ranges from" in message
        assert "heavy" in pattern or exponent > 12


@pytest.mark.parametrize("term_count", [3, 60])
def test_dependent_columns_give_the_same_predictions(term_count):
    X, y = make_table(40, term_count)
    weights = np.append(1e36, np.ones(39))
    expected = fit_linear_model(X, y, sample_weight=weights)
    extended = np.column_stack([X, X[:, 0] + X[:, 1], np.full(40, 0.1)])
    actual = fit_linear_model(extended, y, sample_weight=weights)
    np.testing.assert_allclose(
        actual.intercept + extended @ actual.coef, expected.intercept + X @ expected.coef, atol=1e-9
    )


def test_nearly_dependent_heavy_rows_are_refused():
    X, y = make_table(40, 3)
    X[:3] = np.array([[1.0], [2.0], [3.0]]) * [0.1, 0.7, 1.3]
    X[2, 1] += 1e-12
    y[:3] = 1, 2, 3
    weights = np.append(np.full(3, 1e36), np.ones(37))
    with pytest.raises(InputError, match=r"sample_weight ranges from 1 to 1e\+36"):
        fit_linear_model(X, y, sample_weight=weights)


def test_backend_does_not_report_a_wrong_glm_as_converged():
    X, y = make_table(40, 3)
    task = Task(X, np.exp(y / 3), True, np.append(1e36, np.ones(39)), Model("poisson"))
    assert not start_backend("numpy").fit(task).converged


@pytest.mark.parametrize("name", BACKEND_NAMES)
def test_every_kernel_set_solves_stiff_weights(name):
    X, y = make_table(40, 3)
    problem = wrap_as_problem(X, y, weights=np.append(1e36, np.ones(39)))
    expected = np.linalg.lstsq(X[1:] - X[0], y[1:] - y[0])[0]  # the fit passes through row 0
    np.testing.assert_allclose(fit_problem(start_backend(name), problem).coef, expected, rtol=1e-10)
