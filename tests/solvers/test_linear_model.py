"""`regbench.fit_linear_model`, and the scripts that the backends print."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from scipy import sparse

from regbench import InputError, fit_linear_model
from regbench.backends.numpy import Lstsq
from regbench.protocol import Model, Task
from tests.support.solver_problems import (
    BACKEND_NAMES,
    make_table,
    measure_fit_error,
    start_backend,
    wrap_as_problem,
)

X, Y = make_table(40, 3)
WEIGHTS = np.linspace(1, 3, 40)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def assert_same_model(actual, expected, rtol=1e-12):
    np.testing.assert_allclose(actual.intercept, expected.intercept, rtol)
    np.testing.assert_allclose(actual.coef, expected.coef, rtol)


def replace_value(values, index, value):
    values = values.copy()
    values[index] = value
    return values


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_weighted_ridge_matches_the_formula(fit_intercept):
    design = np.column_stack([np.full(40, float(fit_intercept)), X])
    gram = design.T * WEIGHTS @ design + np.diag([not fit_intercept, 2.0, 2.0, 2.0])
    expected = np.linalg.solve(gram, design.T @ (WEIGHTS * Y))
    model = fit_linear_model(X, Y, sample_weight=WEIGHTS, alpha=2, fit_intercept=fit_intercept)
    np.testing.assert_allclose([model.intercept, *model.coef], expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("features", "target"),
    [
        (X.tolist(), Y.tolist()),
        (FRAME, pd.Series(Y)),
        (FRAME.astype("Float64"), pd.DataFrame({"y": Y})),
        (X[::-1], Y[::-1, None]),
        (X.astype(object), Y.astype(">f8")),
    ],
    ids=["lists", "pandas", "nullable", "strided", "other dtypes"],
)
def test_containers_give_the_same_model(features, target):
    assert_same_model(fit_linear_model(features, target), fit_linear_model(X, Y))


def test_frames_with_mixed_column_types_are_converted():
    polars = pytest.importorskip("polars")
    columns = {"real": X[:, 0], "flag": X[:, 1] > 0, "count": np.arange(40)}
    expected = fit_linear_model(np.column_stack(list(columns.values())), Y)
    assert_same_model(fit_linear_model(pd.DataFrame(columns), Y), expected)
    assert_same_model(fit_linear_model(polars.DataFrame(columns), polars.Series(Y)), expected)


def test_a_vector_is_one_feature():
    model = fit_linear_model([1, 2, 3], [5, 7, 9])
    assert model.intercept == pytest.approx(3)
    assert model.coef.tolist() == pytest.approx([2])


def test_rows_of_zero_weight_are_ignored():
    weights = replace_value(WEIGHTS, 0, 0)
    actual = fit_linear_model(replace_value(X, 0, 1e200), Y, sample_weight=weights)
    assert_same_model(actual, fit_linear_model(X[1:], Y[1:], sample_weight=WEIGHTS[1:]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torch", pytest.param("torch-cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("engine", [None, "torch"])
def test_tensors_give_the_same_model(name, engine):
    device = start_backend(name).device
    import torch

    features = torch.tensor(X, device=device, requires_grad=True)
    model = fit_linear_model(features, Y, sample_weight=WEIGHTS, engine=engine)
    assert_same_model(model, fit_linear_model(X, Y, sample_weight=WEIGHTS))
    with pytest.raises(InputError, match="X is nan at row 5, column 1"):
        invalid = torch.tensor(replace_value(X, (5, 1), np.nan), device=device)
        fit_linear_model(invalid, Y, engine=engine)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": replace_value(X, (7, 2), np.nan)}, "X is nan at row 7, column 2"),
        ({"X": replace_value(X, (7, 2), np.inf), "y": Y > 0, "loss": "logistic"}, "X is inf at"),
        ({"X": FRAME.assign(b=replace_value(Y, 3, -np.inf))}, "X is -inf at row 3, column 'b'"),
        ({"y": replace_value(Y, 9, np.nan)}, "y is nan at row 9"),
        ({"X": X.T, "y": [1, 2, np.nan]}, "y is nan at row 2"),
        ({"X": FRAME.assign(b="1")}, r"X\['b'\] has text"),
        ({"X": FRAME.assign(b=pd.Timestamp(2020, 1, 1))}, r"X\['b'\] has dtype datetime"),
        ({"X": FRAME.assign(b=pd.Categorical([1, 2] * 20))}, "is categorical"),
        ({"X": X + 1j}, "X has dtype complex"),
        ({"X": sparse.csr_array(X)}, "X is a sparse matrix"),
        ({"X": np.ma.masked_greater(X, 1)}, "X has masked values"),
        ({"X": [[1, 2], [3]]}, "X is not a rectangular array"),
        ({"X": X[:, :0]}, r"X has shape \(40, 0\)"),
        ({"y": Y[1:]}, r"y has shape \(39,\); expected \(40,\)"),
        ({"y": X}, r"y has shape \(40, 3\)"),
        ({"X": FRAME, "y": pd.Series(Y)[::-1]}, "index labels in different orders"),
        ({"sample_weight": -WEIGHTS}, "sample_weight contains -3"),
        ({"sample_weight": WEIGHTS * np.nan}, "sample_weight contains nan"),
        ({"sample_weight": 0 * WEIGHTS}, "zero in every row"),
        ({"alpha": -1}, "alpha is -1"),
        ({"alpha": "1"}, "alpha is '1'"),
        ({"fit_intercept": "no"}, "fit_intercept is 'no'"),
        ({"loss": "hinge"}, "loss is 'hinge'"),
        ({"engine": "jax"}, "engine is 'jax'"),
        ({"engine": "torch", "loss": "poisson"}, "supports only"),
        ({"engine": "triton"}, "requires X to be a CUDA tensor"),
        ({"link": "inverse"}, "link is 'inverse'; for loss='squared', expected identity"),
        ({"loss": "poisson", "theta": 2}, "theta is 2, but loss='poisson' has no theta"),
        ({"loss": "tweedie", "power": 2}, r"power is 2; expected a number in \(1, 2\)"),
        ({"loss": "negative-binomial", "theta": 0}, "theta is 0; expected"),
        ({"y": np.maximum(Y, 0), "loss": "gamma"}, "y contains 0; expected a positive number"),
        ({"y": 3.0 + (Y > 0), "loss": "negative-binomial"}, 'overdispersed, use loss="poisson"'),
        ({"y": 2.0 * (Y > 0), "loss": "logistic"}, r"y contains 2; expected .* \[0, 1\]"),
        ({"y": X[:, 0] > 0, "loss": "logistic"}, "no finite minimiser"),
        ({"X": X * 1e-300, "y": Y * 1e300}, "overflow float64"),
    ],
)
def test_invalid_input_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        fit_linear_model(**{"X": X, "y": Y, **arguments})


def test_concurrent_fits_restore_the_blas_thread_limit():
    features, target = make_table(40_000, 10)
    with threadpoolctl.threadpool_limits(2):
        expected_limits = threadpoolctl.threadpool_info()
        with ThreadPoolExecutor(4) as executor:
            models = list(executor.map(fit_linear_model, [features] * 8, [target] * 8))
        assert threadpoolctl.threadpool_info() == expected_limits
    for model in models:
        assert_same_model(model, models[0])


@pytest.mark.slow
def test_fit_imports_only_numpy_and_works_after_a_fork():
    script = """
import os, sys, warnings
import numpy as np
from regbench import fit_linear_model
X = np.random.default_rng(0).normal(size=(40_000, 10))
fit_linear_model(X, X[:, 0])
assert not {"pandas", "scipy", "torch", "numba", "msgspec"} & set(sys.modules)
warnings.simplefilter("ignore", DeprecationWarning)
if os.fork() == 0:
    os._exit(int(abs(fit_linear_model(X, X[:, 0]).coef[0] - 1) > 1e-12))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.slow
def test_child_forked_during_a_fit_has_all_blas_threads_and_can_fit():
    script = """
import os, signal, threading, warnings
import numpy as np
from regbench import fit_linear_model
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.threads import count_blas_threads

X = np.random.default_rng(0).normal(size=(40_000, 10))
has_started, has_forked = threading.Event(), threading.Event()
compute_gram = NumpyKernels.compute_gram

def compute_gram_after_fork(*arguments):
    has_started.set()
    has_forked.wait()
    return compute_gram(*arguments)

NumpyKernels.compute_gram = compute_gram_after_fork
thread = threading.Thread(target=fit_linear_model, args=(X, X[:, 0]), daemon=True)
thread.start()
has_started.wait()
assert count_blas_threads(X) == 1
warnings.simplefilter("ignore", DeprecationWarning)
process_id = os.fork()
has_forked.set()
if process_id == 0:
    signal.alarm(60)
    assert count_blas_threads(X) == 2
    assert abs(fit_linear_model(X, X[:, 0]).coef[0] - 1) < 1e-12
else:
    thread.join()
    assert os.wait()[1] == 0
assert count_blas_threads(X) == 2
"""
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300, env=environment)


def assert_code_reproduces_fit(backend, task):
    data = backend.load(task)
    fit = backend.describe(data, backend.fit(data))
    namespace = {"X": task.X, "y": task.y, "w": task.weights, "offset": task.offset}
    exec(fit.code, namespace)
    assert fit.method
    assert namespace["intercept"] == fit.intercept
    np.testing.assert_array_equal(namespace["coef"], fit.coef)


@pytest.mark.parametrize("name", BACKEND_NAMES)
@pytest.mark.parametrize("task", [Task(X, Y), Task(X, Y, False, WEIGHTS, Model("ridge", 1 / 3))])
def test_printed_code_reproduces_a_least_squares_fit(name, task):
    backend = start_backend(name)
    assert backend.own_solver
    assert_code_reproduces_fit(backend, task)


@pytest.mark.parametrize("name", ["numpy", pytest.param("numba", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "task",
    [
        Task(X, 1.0 * (Y > 0), model=Model("logistic", 0.5)),
        Task(X, np.abs(Y).round(), weights=WEIGHTS, model=Model("poisson"), offset=WEIGHTS / 9),
    ],
    ids=lambda task: task.model.kind,
)
def test_printed_code_reproduces_a_glm_fit(name, task):
    assert_code_reproduces_fit(start_backend(name), task)


@pytest.mark.parametrize("intercept", [True, False])
def test_lstsq_is_accurate_on_well_conditioned_data(intercept):
    assert measure_fit_error(Lstsq(), wrap_as_problem(X, Y, intercept=intercept)) < 1e-13
    assert_code_reproduces_fit(Lstsq(), Task(X, Y, intercept))


def test_lstsq_retains_its_default_cut_off():
    problem = wrap_as_problem(1.7e9 + 100 * X[:, :1], Y)
    assert measure_fit_error(Lstsq(), problem) > 0.1
    assert measure_fit_error(start_backend("numpy"), problem) < 1e-8


def test_least_squares_offset_is_subtracted_from_y():
    offset = np.linspace(-3, 5, len(Y))
    actual, expected = fit_linear_model(X, Y, offset=offset), fit_linear_model(X, Y - offset)
    assert actual.predict(X, offset) == pytest.approx(expected.predict(X) + offset, abs=1e-13)
