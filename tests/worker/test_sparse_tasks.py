"""A sparse X and fixed effects, from the shared file to the backend."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from regbench import Backend, Fit
from regbench.execution.backend_spec import resolve_backends
from regbench.execution.pool import WorkerPool
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Model, Step
from regbench.reference.least_squares import solve_least_squares_reference
from regbench.worker.answers import add_description

RIDGE_SCRIPT = """\
import numpy as np

A = np.insert(X{conversion}, 0, 1, axis=1)
penalty = np.diag([0] + [3.0] * X.shape[1])
intercept, *coef = np.linalg.solve((A.T * w) @ A + penalty, (A.T * w) @ y)
"""


class DenseRidge(Backend):
    script, expected_type = RIDGE_SCRIPT.format(conversion=""), np.ndarray

    def fit(self, data):
        assert type(data.X) is self.expected_type
        variables = {"X": data.X, "y": data.y, "w": data.weights}
        exec(self.script, variables)
        return Fit(variables["intercept"], variables["coef"])

    def describe(self, data, fit):
        return replace(fit, code=self.script)


class SparseRidge(DenseRidge):
    supports_sparse = True
    script, expected_type = RIDGE_SCRIPT.format(conversion=".toarray()"), sparse.csr_array


class ModifyingRidge(SparseRidge):
    def fit(self, data):
        fit = super().fit(data)
        data.X.data[::2] = 0
        data.X.eliminate_zeros()
        return fit


def make_problem(seed, standardize=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(2, 1, (30, 8)) * (rng.random((30, 8)) < 0.4) * 10.0 ** rng.integers(-2, 3, 8)
    X[:, 0], X[:, 1] = 0.1, 0
    terms, model = tuple("abcdefgh"), Model("ridge", 3.0, standardize=standardize)
    y, weights = rng.normal(size=30), rng.random(30) + 0.1
    return Problem("p", sparse.csr_array(X), y, terms, weights=weights, model=model)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("backend", [DenseRidge, SparseRidge, ModifyingRidge])
def test_answer_and_script_match_the_dense_reference(open_session, backend, standardize, seed):
    problem = make_problem(seed, standardize)
    reference = solve_least_squares_reference(replace(problem, X=problem.X.toarray()))
    expected = pytest.approx([reference.intercept, *reference.coef], rel=1e-9, abs=1e-12)
    session = open_session(backend(), problem)
    session.run_first_fit(False)
    fit = session.describe_first_fit()
    assert [fit.intercept, *fit.coef] == expected
    assert not session.measure_sample(0, 0).new_fits
    variables = {"X": problem.X, "y": problem.y, "w": problem.weights}
    exec(fit.code, variables)
    assert [variables["intercept"], *variables["coef"]] == expected


def test_a_matrix_of_zeros_is_shared(open_session):
    problem = replace(make_problem(0), X=sparse.csr_array((30, 8)))
    assert not open_session(SparseRidge(), problem).run_first_fit(False).fit.coef.any()


def test_absorbed_codes_are_passed_to_the_backend(open_session):
    class AbsorbingBackend(Backend):
        supports_absorbed = True

        def load(self, task):
            self.absorbed = task.absorbed

    backend, codes = AbsorbingBackend(), np.arange(60).reshape(30, 2) // 2 % [3, 5]
    open_session(backend, replace(make_problem(0), absorbed=codes, intercept=False))
    assert backend.absorbed.dtype == np.int64
    assert (backend.absorbed == codes).all()


def test_steps_of_a_wide_fit_are_thinned_and_keep_both_ends():
    answer = Fit(0.0, np.zeros(1_000_000))
    steps = tuple(Step(number, 0.0, 0.0, answer.coef) for number in range(100))
    numbers = [step.number for step in add_description(answer, replace(answer, steps=steps)).steps]
    assert (numbers[0], numbers[-1], len(numbers)) == (0, 99, 5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "reason"),
    [(6000, "copy would need 0.27 GiB"), (9, "X has a limit of 3,000 terms")],
)
def test_a_dense_backend_is_skipped_if_the_dense_form_is_too_large(row_count, reason):
    X = sparse.eye(row_count, 6000)
    problem = Problem("p", X, np.ones(row_count), tuple(map(str, range(6000))))
    with (
        WorkerPool(resolve_backends([DenseRidge]), Request(device="cpu"), 1) as pool,
        pool.load_problem(problem, "float64", timed=False) as (trial,),
    ):
        assert trial.failure.is_skip
        assert f"no sparse X, and a dense {reason}" in str(trial.failure)
