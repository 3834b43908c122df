"""The checks that every installed backend gets: `pytest --pyargs regbench.conformance -k NAME`.

With `--regbench="--backend SPEC"`, only that backend is checked, on the cases that it declares.

A check is skipped if the backend's declarations exclude it, or if a module in the extras of its
entry point is not installed. A missing adapter module or class is a failure, and so is a
declaration for which every check raises `Unsupported`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import pytest

from regbench import families, plugins
from regbench.errors import InputError
from regbench.execution.backend_spec import BackendSpec, parse_backend_spec
from regbench.execution.environment import get_gpu_name
from regbench.execution.pool import DeviceUnavailableError, WorkerPool
from regbench.inputs.design import convert_to_csr
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.links import get_link
from regbench.protocol import MODEL_PRESETS, Array, Model
from regbench.pytest_suite import BenchmarkSuite
from regbench.results.schema import Result, Verdict
from regbench.runner.fitting import fit_problem
from regbench.worker.messages import Capabilities, FailureKind, ModuleSource

__all__ = ["test_conforms", "worker_pool"]

_ROW_COUNT = 80
_GLMS = {
    **{kind: Model(kind) for kind in MODEL_PRESETS if not Model(kind).family.is_least_squares},
    "gamma-inverse": Model("gamma", link="inverse"),
    "negative-binomial-theta": Model("negative-binomial", theta=2.5),
}
_MODELS = {
    "ols": Model(),
    "ridge": Model("ridge", 20.0),
    "lasso": Model("lasso", 0.3, 1.0),
    "elastic-net": Model("elastic-net", 0.5, 0.7),
    **_GLMS,
}
_SPARSE_CHECKS = (
    *("ols", "ridge-weighted", "lasso-standardize", "elastic-net-no-intercept"),
    *("logistic-penalised", "logistic-proportions", "logistic-l1", "poisson-offset", "gamma"),
)
# Each draws y from (a random generator, μ). The key is the family's name.
_TARGET_SAMPLERS: dict[str, Callable[[np.random.Generator, Array], Array]] = {
    "binomial": lambda rng, mean: rng.binomial(1, mean),
    "poisson": lambda rng, mean: rng.poisson(mean),
    "gamma": lambda rng, mean: rng.gamma(4, mean / 4),
    "tweedie": lambda rng, mean: rng.gamma(rng.poisson(mean), 1),
    "negative-binomial": lambda rng, mean: rng.poisson(rng.gamma(1.5, mean / 1.5)),
}


def draw_target(family: families.Family, generator: np.random.Generator, eta: Array) -> Array:
    """Draw a GLM's target, given the linear predictor `eta`."""
    mean = get_link(family).apply_inverse(eta)
    return _TARGET_SAMPLERS[family.name](generator, mean).astype(float)


def _make_problem(model: Model, seed: int, term_count: int = 4, **fields: Any) -> Problem:
    """Return a well-conditioned problem with unequal column scales and non-zero means."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(_ROW_COUNT, term_count)) * np.arange(1, term_count + 1) + 0.5
    signal = X @ np.resize([2.0, 0.0, -1.0], term_count)
    if model.family.is_least_squares:
        y = 3 + signal + generator.normal(size=_ROW_COUNT) / 2
    elif model.family.link == "inverse":  # every η must be positive, also without an intercept
        X = np.abs(X)
        y = draw_target(model.family, generator, X.mean(axis=1))
    else:
        intercept, scale = (0.5, 10) if model.family.is_binary else (1, 20)
        eta = intercept * fields.get("intercept", True) + signal / scale
        y = draw_target(model.family, generator, eta)
    terms = tuple(f"x{index}" for index in range(term_count))
    return Problem("conformance", X, y, terms, model=model, **fields)


def _build_checks() -> dict[str, Problem]:
    generator = np.random.default_rng(0)
    weights, offset = generator.uniform(0.1, 5, _ROW_COUNT), generator.normal(0, 0.3, _ROW_COUNT)
    checks = {}
    for name, model in _MODELS.items():
        checks[name] = _make_problem(model, 1)
        checks[f"{name}-weighted"] = _make_problem(model, 2, weights=weights)
        checks[f"{name}-no-intercept"] = _make_problem(model, 3, intercept=False)
    for name, model in _GLMS.items():
        penalized = replace(model, alpha=20.0)
        checks[f"{name}-offset"] = _make_problem(model, 6, offset=offset)
        checks[f"{name}-penalised"] = _make_problem(penalized, 7, weights=weights)
        checks[f"{name}-l1"] = _make_problem(replace(model, alpha=12.0, l1_ratio=0.8), 8)
        if model.family.is_binary:
            trial_counts = np.ceil(weights)
            problem = _make_problem(model, 9, weights=trial_counts)
            successes = generator.binomial(trial_counts.astype(int), 0.25 + problem.y / 2)
            checks[f"{name}-proportions"] = replace(problem, y=successes / trial_counts)
    for name, model in {"lasso": _MODELS["lasso"], "logistic": Model("logistic", 20.0)}.items():
        standardized = replace(model, standardize=True)
        checks[f"{name}-standardize"] = _make_problem(standardized, 10, weights=weights)
    for name in _SPARSE_CHECKS:
        X = checks[name].X.copy()
        X[:, 1:] *= generator.random(X[:, 1:].shape) < 0.4  # the first column has no zeros
        checks[f"sparse-{name}"] = replace(checks[name], X=convert_to_csr(X))
    checks["ols-offset"] = _make_problem(Model(), 11, offset=offset)
    checks["one-term"] = _make_problem(Model(), 4, term_count=1)
    problem = _make_problem(Model(), 5)
    return checks | {"fortran-order": replace(problem, X=np.asfortranarray(problem.X))}


CHECKS = _build_checks()
_DEVICES = ("cpu", "cuda") if get_gpu_name() else ("cpu",)
BACKEND_PARAMETERS = [
    pytest.param((name, device), id=f"{name}-{device}", marks=[pytest.mark.gpu] * (device != "cpu"))
    for name in plugins.get_entry_points("backends")
    for device in _DEVICES
]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    plan = BenchmarkSuite(metafunc.config).plan
    if plan.request.backend:
        try:
            cases = [case for spec in plan.specs for case in _list_cases(spec, plan.request)]
        except InputError as error:
            pytest.fail(f"regbench: {error}", pytrace=False)
    else:
        cases = [
            pytest.param(*backend.values, check, id=f"{backend.id}-{check}", marks=backend.marks)
            for backend in BACKEND_PARAMETERS
            for check in CHECKS
        ]
    metafunc.parametrize(("worker_pool", "check"), cases, indirect=["worker_pool"])


def _list_cases(spec: BackendSpec, request: Request) -> list[Any]:
    """Start the backend to read its declarations, and return a case for each declared check."""
    cases = []
    with WorkerPool([spec], request, 1) as pool:
        pool.start_workers()
        for slot in pool.slots:
            if not (capabilities := slot.worker.capabilities) or slot.is_unsupported_device:
                raise InputError(f"{spec.name} did not start: {slot.startup_error}")
            backend = (spec, slot.device)
            cases += [
                pytest.param(backend, check, id=f"{spec.name}-{slot.device}-{check}")
                for check, problem in CHECKS.items()
                if _is_declared(problem, capabilities, request)
            ]
    if not cases:
        raise InputError(f"{spec.name} declares no check of the model {request.model}.")
    return cases


def _is_declared(problem: Problem, capabilities: Capabilities, request: Request) -> bool:
    """A hard-coded objective is taken to be `request.model`, with no variant, on dense data."""
    model, configurable_models = problem.model, capabilities.configurable_models
    if configurable_models:
        is_selected = model.kind == request.model or not request.explicit_model
        is_selected &= model.kind in configurable_models
    else:
        is_selected = model == _MODELS[request.model] and not problem.design.is_sparse
    requirements = list_requirements(problem, capabilities.dtypes[0])
    return is_selected and requirements <= list_declarations(capabilities)


@pytest.fixture(scope="module")
def get_pool() -> Iterator[Callable[[BackendSpec, str], WorkerPool]]:
    """Consecutive checks of one backend and device share its worker."""
    cached: tuple[tuple[BackendSpec, str], WorkerPool] | None = None

    def get_cached_pool(spec: BackendSpec, device: str) -> WorkerPool:
        nonlocal cached
        if not cached or cached[0] != (spec, device):
            stack.close()
            request = Request(device=device, dtype="all", rounds=1)
            cached = (spec, device), stack.enter_context(WorkerPool([spec], request, 1))
        return cached[1]

    with ExitStack() as stack:
        yield get_cached_pool


@pytest.fixture
def worker_pool(request: Any, get_pool: Callable[[BackendSpec, str], WorkerPool]) -> WorkerPool:
    """The parameter is (an entry point's name or a `BackendSpec`, a device)."""
    spec, device = request.param
    if isinstance(spec, str):
        spec = replace(parse_backend_spec(spec), required=False)
    return get_pool(spec, device)


def list_requirements(problem: Problem, dtype: str) -> set[str]:
    """Return the declarations that a backend needs to fit `problem` in `dtype`."""
    is_glm = not problem.model.family.is_least_squares
    flags = {
        "weighted": problem.weights is not None,
        "supports_offset": is_glm and problem.offset is not None,
        "supports_glm_l1": is_glm and problem.model.penalty.l1,
        "supports_sparse": problem.design.is_sparse,
    }
    return {problem.model.kind, dtype, *(name for name in flags if flags[name])}


def list_declarations(capabilities: Capabilities) -> set[str]:
    names = ("weighted", "supports_offset", "supports_glm_l1", "supports_sparse")
    flags = (name for name in names if getattr(capabilities, name))
    return {*capabilities.models, *capabilities.dtypes, *flags}


def _is_accepted(pool: WorkerPool, problem: Problem, dtype: str) -> bool:
    with pool.load_problem(problem, dtype, timed=False) as (trial,):
        return not (trial.failure and trial.failure.is_skip)


def _check_refusal(pool: WorkerPool, problem: Problem, result: Result) -> None:
    """A backend may refuse a combination, such as a penalised GLM, but not a whole declaration."""
    (slot,) = pool.slots
    if not (capabilities := slot.worker.capabilities):
        # A built-in backend can need an optional program, such as R.
        source = slot.spec.source
        is_builtin = isinstance(source, ModuleSource) and source.module.startswith("regbench.")
        is_refusal = slot.startup_error and slot.startup_error.kind is FailureKind.UNSUPPORTED
        assert is_builtin or not is_refusal, f"`start` raised Unsupported: {result.cause}"
        return
    requirements = list_requirements(problem, result.dtype)
    if slot.is_unsupported_device or not requirements <= list_declarations(capabilities):
        return
    for declaration in sorted(requirements):
        is_implemented = any(
            _is_accepted(pool, other, dtype)
            for other in CHECKS.values()
            for dtype in capabilities.dtypes
            if declaration in list_requirements(other, dtype)
        )
        assert is_implemented, (
            f"it declares {declaration}, but refuses each such check: {result.cause}"
        )


def test_conforms(worker_pool: WorkerPool, check: str) -> None:
    """One worker fits every check, which also exposes state kept from an earlier problem."""
    try:
        if CHECKS[check].design.is_sparse:
            worker_pool.start_workers()
            capabilities = worker_pool.slots[0].worker.capabilities
            if not (capabilities and capabilities.supports_sparse):
                pytest.skip("it does not declare supports_sparse")
        evaluator, results = fit_problem(worker_pool, CHECKS[check])
    except DeviceUnavailableError as error:
        pytest.skip(str(error))
    for result in results:
        if result.verdict is Verdict.SKIPPED:
            _check_refusal(worker_pool, CHECKS[check], result)
    judged_results = [result for result in results if result.verdict is not Verdict.SKIPPED]
    if not judged_results:
        pytest.skip(results[0].cause or "")
    for result in judged_results:
        assert result.verdict is Verdict.AGREE, f"{result.dtype}: {result.cause}"
        if CHECKS[check].model.l1_ratio:
            expected_zeros = [value == 0 for value in evaluator.describe_reference().coef]
            assert [value == 0 for value in result.coef] == expected_zeros
