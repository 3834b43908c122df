"""Run on each built-in backend the conformance checks that it declares."""

import pytest

from regbench import conformance, plugins
from regbench.conformance import BACKEND_PARAMETERS, CHECKS, get_pool, worker_pool  # noqa: F401
from regbench.runner.fitting import fit_problem
from tests.support.adapters import DECLARATIONS

pytestmark = pytest.mark.slow


# These are slow to fit or to compile, so they get each kind of check on only some families.
SLOW_BACKENDS = ("torch", "tensorflow", "keras-torch", "numba", "glum", "r-glmnet")
REDUCED_CHECKS = {"probit-proportions", "cloglog", "gamma-l1", "gamma-inverse", "tweedie-offset"}
REDUCED_CHECKS |= {"negative-binomial-theta-penalised"}
REDUCED_PREFIXES = ("probit", "cloglog", "gamma", "tweedie", "negative-binomial")


def is_selected(name, check):
    if name in SLOW_BACKENDS and check.startswith(REDUCED_PREFIXES) and check not in REDUCED_CHECKS:
        return False
    if name == "jax" and check != "poisson-weighted":
        return False  # each fit compiles for seconds, and keras-torch shares its training code
    if name == "skglm" and check not in ("ols", "lasso-no-intercept", "elastic-net"):
        return False  # each other datafit is compiled for seconds; test_conventions.py covers them
    return conformance.list_requirements(CHECKS[check], "float64") <= DECLARATIONS[name]


# None stands for the comparison of DECLARATIONS with the worker's, which needs the same worker.
CASES = [
    pytest.param(
        *backend.values, check, id=f"{backend.id}-{check or 'declarations'}", marks=backend.marks
    )
    for backend in BACKEND_PARAMETERS
    if (name := backend.values[0][0]) in DECLARATIONS
    for check in (None, *CHECKS)
    if check is None or is_selected(name, check)
]


def assert_declarations_match(pool):
    try:
        fit_problem(pool, CHECKS["ols"])
    except conformance.DeviceUnavailableError as error:
        pytest.skip(str(error))
    (slot,) = pool.slots
    if not slot.worker.capabilities:
        pytest.skip("its library is not installed")
    actual = conformance.list_declarations(slot.worker.capabilities)
    assert actual == DECLARATIONS[slot.spec.name]


@pytest.mark.parametrize(("worker_pool", "check"), CASES, indirect=["worker_pool"])
def test_conforms(worker_pool, check):  # noqa: F811
    if check is None:
        assert_declarations_match(worker_pool)
    else:
        conformance.test_conforms(worker_pool, check)


def test_every_builtin_backend_is_in_the_table():
    entry_points = plugins.get_entry_points("backends")
    builtins = {
        name for name, entry in entry_points.items() if entry.module.startswith("regbench.")
    }
    assert builtins == set(DECLARATIONS)
