"""Curvature estimates, schedules and stopping rules, with NumPy in place of a tensor library."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from regbench.protocol import Fit, Model, Task
from regbench.solvers.gradient.curvature import Curvature, estimate_curvature
from regbench.solvers.gradient.objective import StandardizedObjective, convert_task, soft_threshold
from regbench.solvers.gradient.schedule import SGDOptions, compute_convergence_rate, tune_stage
from regbench.solvers.gradient.trace import TraceRecorder
from regbench.solvers.gradient.training import train_with_momentum
from tests.support import adapters
from tests.support.judging import judge_fit

NUMPY_LIBRARY = SimpleNamespace(
    to_tensor=np.array,
    to_numpy=lambda values: np.array(values, float),
    multiply_matrix=np.matmul,
    math_module=np,
)


def run_stage(monitor):
    objective, stage = monitor.objective, monitor.stage
    parameters, velocity = monitor.parameters, 0.0
    thresholds = stage.learning_rate / (1 - stage.momentum) * objective.l1
    for epoch in range(1, stage.epochs + 1):
        gradient = objective.compute_gradient(parameters)
        velocity = stage.momentum * velocity + gradient
        step = gradient + stage.momentum * velocity if stage.nesterov else velocity
        parameters = soft_threshold(parameters - stage.learning_rate * step, thresholds)
        if monitor.needs_parameters(epoch) and monitor.should_stop(epoch, parameters):
            return


def train_and_judge(problem, stage_runner=run_stage, rtol=1e-8, **options):
    task = adapters.make_task(problem, rtol=rtol)
    objective = StandardizedObjective(convert_task(task, NUMPY_LIBRARY), NUMPY_LIBRARY)
    with np.errstate(all="ignore"):
        training = train_with_momentum(
            objective, SGDOptions(**options), stage_runner, TraceRecorder()
        )
    return training, judge_fit(
        problem, Fit(*objective.unstandardize_parameters(training.parameters))
    )


def make_collinear_problem(separation):
    problem = adapters.make_model_problem("ols")
    X = problem.X.copy()
    X[:, 2] = X[:, 0] + separation * X[:, 2]
    return replace(problem, X=X)


@pytest.mark.parametrize(
    "eigenvalues",
    [
        np.ones(1),
        np.geomspace(1e-6, 5, 12),
        np.linspace(0.5, 2, 300),
        np.append(np.linspace(0.5, 1, 298), [1e-4, 150]),
        np.append(np.zeros(100), np.linspace(0.1, 3, 200)),
    ],
    ids=["scalar", "ill-conditioned", "dense", "outliers", "singular"],
)
def test_curvature_estimate_is_near_the_extreme_eigenvalues(eigenvalues):
    size = len(eigenvalues)
    basis = np.linalg.qr(np.random.default_rng(1).normal(size=(size, size)))[0]
    matrix = basis * eigenvalues @ basis.T
    curvature = estimate_curvature(matrix.__matmul__, size, 2.2e-16)
    assert 0.45 <= curvature.smallest / eigenvalues[eigenvalues > 0].min() <= 1.1
    assert 0.99 <= curvature.largest / eigenvalues.max() <= 1.2


@pytest.mark.parametrize("nesterov", [False, True])
def test_tuned_stage_attains_the_accelerated_rate(nesterov):
    curvature = Curvature(1e-4, 1.0)
    stage = tune_stage(curvature, nesterov, 10_000)
    rate = compute_convergence_rate(stage.learning_rate, stage.momentum, nesterov, curvature)
    assert 1 - rate == pytest.approx(0.01 if nesterov else 0.02, rel=0.15)
    assert stage.contraction == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("model_name", adapters.MODELS)
def test_training_agrees_on_random_scales_and_correlations(model_name, seed):
    generator = np.random.default_rng(seed)
    has_offset = not adapters.MODELS[model_name].family.is_least_squares and seed == 1
    problem = adapters.make_model_problem(model_name, seed > 0, has_offset, intercept=seed < 2)
    X = problem.X + 2 * generator.normal(size=(len(problem.y), 1))
    training, result = train_and_judge(replace(problem, X=X * 10 ** generator.uniform(-2, 4, 3)))
    assert training.failure is None
    assert result.digits >= 9.5


def test_lasso_finds_a_coefficient_just_above_its_threshold():
    problem = make_collinear_problem(0.3)
    covariances = (problem.X - problem.X.mean(0)).T @ problem.y / len(problem.y)
    model = Model("lasso", np.abs(covariances).max() * (1 - 1e-6), 1.0)
    training, result = train_and_judge(replace(problem, model=model))
    assert np.count_nonzero(training.parameters[:-1]) == 1
    assert result.verdict == "agree"


def test_ill_conditioned_problem_stops_early():
    training, _ = train_and_judge(make_collinear_problem(1e-5))
    assert training.epoch_count == 500
    assert "condition number" in training.failure


def test_unattainable_tolerance_stops_at_rounding_error():
    training, result = train_and_judge(make_collinear_problem(0.1), rtol=1e-19)
    assert training.epoch_count < 3000
    assert result.digits > 12


def test_diverged_stage_is_discarded_and_the_rate_is_reduced():
    learning_rates = []

    def run_unstable_first_stage(monitor):
        learning_rates.append(monitor.stage.learning_rate)
        if len(learning_rates) == 1:
            monitor.stage = replace(monitor.stage, learning_rate=100.0)
        run_stage(monitor)

    training, result = train_and_judge(make_collinear_problem(1), run_unstable_first_stage)
    assert [stage.learning_rate for stage in training.stages] == learning_rates[1:]
    assert learning_rates[1] < learning_rates[0] / 2
    assert result.verdict == "agree"


@pytest.mark.parametrize("seed", range(2))
def test_inverse_link_converges_after_steps_past_its_pole(seed):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(300, 3))
    y = generator.gamma(2, np.exp(X.sum(axis=1) / 2))
    problem = replace(make_collinear_problem(1), X=X, y=y, model=Model("gamma", link="inverse"))
    training, result = train_and_judge(problem)
    assert sum(stage.epochs for stage in training.stages) < training.epoch_count < 2000
    assert result.verdict == "agree"


def test_small_learning_rate_is_not_reported_as_converged():
    training, _ = train_and_judge(make_collinear_problem(1), learning_rate=1e-14, epochs=100)
    assert training.failure == "it reached the epoch limit"
    assert training.epoch_count == 100


@pytest.mark.parametrize(
    "options",
    [{"batch_size": 0}, {"epochs": 2.5}, {"learning_rate": "fast"}, {"momentum": 1}],
    ids=lambda options: next(iter(options)),
)
def test_invalid_option_is_refused(options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"{name} is {value!r}; expected"):
        SGDOptions(**options)


def make_rare_level_problem(kind, is_baseline=False):
    problem = adapters.make_model_problem(kind)
    level = np.zeros(len(problem.y))
    level[np.flatnonzero(problem.y == 0)[:3]] = 1
    X = np.column_stack([problem.X, 1 - level if is_baseline else level])
    return replace(problem, X=X, terms=(*problem.terms, "level"))


@pytest.mark.parametrize("is_baseline", [False, True])
@pytest.mark.parametrize("kind", ["logistic", "probit", "poisson"])
def test_training_reaches_the_limit_of_a_separated_level(kind, is_baseline):
    training, result = train_and_judge(make_rare_level_problem(kind, is_baseline))
    assert (training.failure, result.verdict) == (None, "agree")
    assert training.epoch_count < 3000


def test_training_finds_the_optimum_when_one_outlier_resembles_a_separated_row():
    problem = adapters.make_model_problem("logistic")
    X = problem.X.copy()
    X[np.argmax(problem.y), 0] = 1e3 * X[:, 0].std() * np.sign(np.cov(X[:, 0], problem.y)[0, 1])
    training, result = train_and_judge(replace(problem, X=X))
    assert (training.failure, result.verdict) == (None, "agree")


def test_standardization_allocates_one_temporary_copy_of_the_design():
    """With two successive temporaries, PyTorch's peak memory varies between identical runs."""
    allocated_shapes = []

    class RecordingArray(np.ndarray):
        def __array_ufunc__(self, ufunc, method, *inputs, out=None):
            result = ufunc(*map(np.asarray, inputs), out=out and np.asarray(out[0]))
            if out is None:
                allocated_shapes.append(result.shape)
            return result.view(RecordingArray)

    values = np.random.default_rng(0).normal(size=(30, 5))
    task = Task(values[:, 1:], values[:, 0])
    tensors = replace(convert_task(task, NUMPY_LIBRARY), X=task.X.view(RecordingArray))
    library = SimpleNamespace(to_tensor=np.asarray, to_numpy=np.array)
    StandardizedObjective(tensors, library)
    assert allocated_shapes.count(task.X.shape) == 2  # the standardised copy and one temporary
