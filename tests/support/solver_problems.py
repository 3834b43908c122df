"""Generated problems and error measurement for the tests of regbench's own solver."""

from functools import cache

import mpmath
import numpy as np
import pytest

from regbench.backends.numpy import ClosedForm
from regbench.evaluation.accuracy import measure_errors
from regbench.inputs.problem import Problem
from regbench.protocol import DEFAULT_TOLERANCES, Model, Task
from regbench.reference.least_squares import solve_least_squares_reference

GLM_MODELS = {
    **{kind: Model(kind) for kind in ("logistic", "probit", "cloglog", "poisson", "gamma")},
    "gamma-inverse": Model("gamma", link="inverse"),
    "tweedie": Model("tweedie", power=1.3),
    "negative-binomial": Model("negative-binomial", theta=2.5),
}
GPU_BACKEND_NAMES = ("torch-cuda", "triton-cuda")
BACKEND_NAMES = ["numpy"]
BACKEND_NAMES += [pytest.param(name, marks=pytest.mark.slow) for name in ("numba", "torch")]
BACKEND_NAMES += [
    pytest.param(name, marks=[pytest.mark.slow, pytest.mark.gpu]) for name in GPU_BACKEND_NAMES
]


@cache
def start_backend(name):
    """Return the started backend `name`, or skip the test if its library or device is absent."""
    backend_class, device = ClosedForm, "cuda" if name in GPU_BACKEND_NAMES else "cpu"
    if name == "numba":
        pytest.importorskip("numba")
        from regbench.backends.numba import CompiledClosedForm as backend_class
    elif name != "numpy":
        torch = pytest.importorskip("torch")
        if device == "cuda" and not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        from regbench.backends.torch_cholesky import TorchCholesky as backend_class
    backend = backend_class(triton=name == "triton-cuda") if device == "cuda" else backend_class()
    backend.start(device, 2)
    return backend


def make_table(row_count, term_count, log_condition=0, seed=0):
    """Return (X, y), where X has a condition number near 10 ** log_condition."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(term_count, term_count)))[0]
    spectrum = np.logspace(0, -log_condition, term_count)
    X = rng.normal(size=(row_count, term_count)) * spectrum @ rotation
    return X, X @ rng.normal(size=term_count) + rng.normal(size=row_count)


def compute_exact_loss(family, eta, y):
    """Return one row's loss in mpmath's working precision."""
    exp, log, parameter = mpmath.exp, mpmath.log, mpmath.mpf(family.parameter or 0)
    match family.name, family.link:
        case "binomial", "logit":
            return mpmath.log1p(exp(eta)) - y * eta
        case "binomial", "probit":
            return -y * log(mpmath.ncdf(eta)) - (1 - y) * log(mpmath.ncdf(-eta))
        case "binomial", "cloglog":
            return (1 - y) * exp(eta) - y * log(-mpmath.expm1(-exp(eta)))
        case "poisson", "log":
            return exp(eta) - y * eta
        case "gamma", "log":
            return y * exp(-eta) + eta
        case "gamma", "inverse":
            return y * eta - log(eta)
        case "tweedie", "log":
            rising, falling = 2 - parameter, 1 - parameter
            return exp(rising * eta) / rising - y * exp(falling * eta) / falling
        case "negative-binomial", "log":
            return (y + parameter) * mpmath.log1p(exp(eta) / parameter) - y * (eta - log(parameter))


def wrap_as_problem(X, y, **fields):
    return Problem("test", X, y, tuple(map(str, range(X.shape[1]))), **fields)


def fit_problem(backend, problem, dtype="float64"):
    """Fit copies of the problem's arrays, and check that the backend leaves them unchanged."""
    originals = (problem.X, problem.y, problem.weights)
    X, y, weights = copies = [a if a is None else a.astype(dtype) for a in originals]
    task = Task(X, y, problem.intercept, weights, problem.model, DEFAULT_TOLERANCES[dtype])
    fit = backend.fit(backend.load(task))
    for original, copy in zip(originals, copies, strict=True):
        assert original is None or (original.astype(dtype) == copy).all()
    return fit


def measure_fit_error(backend, problem, dtype="float64", method=""):
    """Return the error against the exact solution. The fit's method must start with `method`."""
    fit = fit_problem(backend, problem, dtype)
    assert fit.converged
    assert fit.method.startswith(method)
    return measure_errors(solve_least_squares_reference(problem), fit.intercept, fit.coef).max_error


def round_to_digits(values, digit_count):
    """Return `values` as read back from a file with `digit_count` significant digits."""
    return np.char.mod(f"%.{digit_count}g", values).astype(float)
