"""Call an adapter, and the script that it prints, without a worker process."""

import pkgutil
import subprocess
import tempfile
import warnings
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from regbench import plugins
from regbench.conformance import draw_target
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.request import Request
from regbench.protocol import Model, Task
from tests.support.factories import make_problem

MODELS = {
    "ols": Model(),
    "ridge": Model("ridge", 20.0),
    "lasso": Model("lasso", 0.6, 1.0),
    "elastic-net": Model("elastic-net", 0.5, 0.7),
    "logistic": Model("logistic"),
    "logistic-l2": Model("logistic", 3.0),
    "poisson": Model("poisson"),
    "poisson-l2": Model("poisson", 3.0),
}
# The other families and penalties, which only the tests of the quick backends iterate over.
EXTENDED_MODELS = {
    "probit": Model("probit"),
    "cloglog": Model("cloglog"),
    "gamma": Model("gamma"),
    "gamma-inverse": Model("gamma", link="inverse"),
    "tweedie": Model("tweedie", power=1.25),
    "negative-binomial": Model("negative-binomial", theta=2.0),
    "negative-binomial-estimated": Model("negative-binomial"),
    "gamma-l2": Model("gamma", 3.0),
    "gamma-inverse-elastic-net": Model("gamma", 3.0, 0.5, link="inverse"),
    "logistic-l1": Model("logistic", 4.0, 1.0),
    "poisson-elastic-net": Model("poisson", 30.0, 0.7),
}
_DTYPES, _LEAST_SQUARES = {"float64", "float32"}, {"ols", "ridge", "lasso", "elastic-net"}
_GLMS = {"logistic", "poisson", "gamma", "weighted", "supports_offset"}
_ALL_GLMS = _GLMS | {"probit", "cloglog", "tweedie", "negative-binomial"}
_L1 = _LEAST_SQUARES | {"supports_glm_l1"}
# Selects test cases without importing the libraries. test_conformance.py checks it.
DECLARATIONS = {
    **dict.fromkeys(
        ["statsmodels", "torch", "tensorflow", "keras-torch"], _DTYPES | _L1 | _ALL_GLMS
    ),
    "sklearn": _DTYPES | _L1 | _GLMS | {"tweedie"},
    "glum": _DTYPES | _L1 | _ALL_GLMS - {"probit"},
    "skglm": {"float64"} | _L1 | _GLMS - {"supports_offset"},
    **dict.fromkeys(["numpy", "numba"], _DTYPES | {"ols", "ridge"} | _ALL_GLMS),
    **dict.fromkeys(["numpy-lstsq", "torch-lstsq", "tensorflow-lstsq"], _DTYPES | {"ols"}),
    "torch-cg": _DTYPES | _LEAST_SQUARES | {"weighted"},
    "torch-cholesky": _DTYPES | {"ols", "ridge", "weighted"},
    "jax": _DTYPES | _L1 | _ALL_GLMS,
    "sklearn-torch": _DTYPES | {"ridge", "logistic", "poisson", "weighted"},
    "sklearnex": _DTYPES | {"ols", "ridge"},
    "pyfixest": {"float64", "ols", "poisson", "weighted", "supports_offset"},
    "r": {"float64", "ols"} | _ALL_GLMS,
    "r-glmnet": {"float64"} | _L1 | _ALL_GLMS,
}
for _name in ("sklearn", "glum", "skglm", "torch", "tensorflow"):
    DECLARATIONS[_name] = DECLARATIONS[_name] | {"supports_sparse"}


def make_model_problem(model_name, weighted=False, offset=False, row_count=120, **fields):
    """A problem with columns of unequal scale and a target that suits the named model."""
    model, generator = (MODELS | EXTENDED_MODELS)[model_name], np.random.default_rng(1)
    problem = make_problem(row_count, model=model)
    predictor, y = 0.4 * (problem.X @ [1.0, -1.0, 0.5]), problem.y
    if model.kind == "logistic":
        y = (generator.random(row_count) < 1 / (1 + np.exp(-predictor))).astype(float)
    elif model.kind == "poisson":
        y = generator.poisson(3 * np.exp(predictor)).astype(float)
    elif not model.family.is_least_squares:
        eta = 1 + predictor / 4 if model.family.link == "inverse" else predictor
        y = draw_target(model.family, generator, eta + (model.family.link == "log"))
    if weighted:
        fields["weights"] = generator.uniform(0.2, 4, row_count)
    if offset:
        fields["offset"] = generator.uniform(-0.5, 1, row_count)
    return replace(problem, **{"X": problem.X * [1.0, 3.0, 0.5], "y": y, **fields})


def make_task(problem, dtype="float64", **fields):
    arrays = {name: getattr(problem, name) for name in ("X", "y", "weights", "offset")}
    arrays = {name: values.astype(dtype) for name, values in arrays.items() if values is not None}
    fields.setdefault("rtol", 1e-8 if dtype == "float64" else 1e-3)
    return Task(
        **arrays,
        intercept=problem.intercept,
        model=problem.model,
        clusters=problem.clusters,
        absorbed=problem.absorbed,
        **fields,
    )


@cache
def start_backend(name, **options):
    entry_point = plugins.get_entry_points("backends")[name]
    backend = pkgutil.resolve_name(f"{entry_point.module}:{entry_point.attr}")(**options)
    backend.start("cpu", 1)
    return backend


def fit_and_describe(name, task, **options):
    backend = start_backend(name, **options)
    data = backend.load(task)
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always")
        fit = backend.fit(data)
        messages = tuple(str(record.message) for record in records)
        fit = replace(backend.describe(data, fit), native=None, warnings=messages)
    return replace(fit, intercept=float(fit.intercept), coef=np.array(fit.coef, float))


def get_exact_solution(problem):
    """Return [intercept, *coef]."""
    reference = ProblemEvaluator(problem, Request()).describe_reference()
    return [reference.intercept, *reference.coef]


def get_script_variables(problem):
    arrays = {"X": problem.X, "y": problem.y, "w": problem.weights}
    arrays |= {"offset": problem.offset, "clusters": problem.clusters, "absorbed": problem.absorbed}
    return {name: values.copy() for name, values in arrays.items() if values is not None}


def run_script(code, problem):
    """Execute `code` on the problem's float64 arrays. Return [intercept, *coef]."""
    variables = get_script_variables(problem)
    if code.startswith("# R\n"):
        return evaluate_in_r(f"{code}c(intercept, coef)", variables)
    exec(code, variables)
    return [float(variables["intercept"]), *variables["coef"].tolist()]


def evaluate_in_r(code, variables):
    """Return the numeric value of `code`, from a new R process that shares no code with `r`."""
    lines = []
    for name, values in variables.items():
        vector = f"c({', '.join(map(repr, values.ravel('F').tolist()))})"
        value = f"matrix({vector}, {len(values)})" if values.ndim > 1 else vector
        lines.append(f"{name} <- {value}")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "script.R")
        path.write_text("\n".join([*lines, f'cat(sprintf("%.17g", {{\n{code}\n}}))']))
        output = subprocess.run(["Rscript", path], capture_output=True, check=True).stdout
    return [float(value) for value in output.split()]
