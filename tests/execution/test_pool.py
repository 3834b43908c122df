"""Real worker processes, with injected faults."""

import platform
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import regbench
from regbench.errors import InputError
from regbench.execution import backend_spec, timing
from regbench.execution import pool as pool_module
from regbench.execution.backend_spec import BackendSpec
from regbench.execution.pool import WorkerPool
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Model
from regbench.worker.messages import FailureKind, ModuleSource
from tests.support import faulty_backends

pytestmark = pytest.mark.slow
generator = np.random.default_rng(0)
X = generator.normal(1, 1, (60, 3))
y = 2 + X @ [1.0, -2.0, 0.5] + generator.normal(size=60)
PROBLEM = Problem("problem", X, y, ("a", "b", "c"))
CPU_REQUEST = Request(device="cpu")

EXPECTED_CAUSE_KINDS = {
    "drop_intercept": "intercept-missing",
    "return_nan": "not-finite",
    "WrongR2Backend": "reported-r2",
    "WrongStandardErrorsBackend": "standard-errors",
    "WrongThirdFitBackend": "varies",
}
EXPECTED_ERRORS = {
    "trigger_segfault": "Segmentation fault",
    "sleep_forever": "timed out",
    "raise_system_exit": "SystemExit",
    "exit_process": "exited with status 0",
    "raise_memory_error": "MemoryError",
    "send_sigkill": "out of memory",
    "return_wrong_shape": "4 coefficient(s)",
    "write_stdout_and_abort": "final line",
    "fork_and_exit": "status 3",
}
CORRECT_BACKENDS = [
    "overwrite_inputs",
    "fit_least_squares",
    "write_large_stdout",
    "DuckTypedBackend",
    "PlainEstimator",
]


def compare_backends(names, *data, **options):
    backends = [f"{faulty_backends.__file__}:{name}" for name in names]
    return regbench.compare(*data, backends=backends, **options)


def write_backend(directory, source, attribute="fit", file_name="backend.py"):
    (directory / file_name).write_text(source)
    return backend_spec.parse_backend_spec(f"{directory / file_name}:{attribute}")


def run_trial(spec, problem=PROBLEM, request=CPU_REQUEST, dtype="float64"):
    with WorkerPool([spec], request, 1) as pool, pool.load_problem(problem, dtype) as (trial,):
        return trial


@pytest.fixture(scope="module")
def results():
    names = [*EXPECTED_CAUSE_KINDS, *EXPECTED_ERRORS, *CORRECT_BACKENDS]
    run = compare_backends(names, X, y, rounds=2, timeout=2, device="cpu")
    return {result.backend: result for _, result in run}


@pytest.mark.parametrize("name", EXPECTED_CAUSE_KINDS)
def test_wrong_answer_disagrees_with_its_cause(results, name):
    assert results[name].verdict == "disagree"
    assert results[name].cause_kind == EXPECTED_CAUSE_KINDS[name]


@pytest.mark.parametrize("name", EXPECTED_ERRORS)
def test_failing_backend_is_an_error_with_its_cause(results, name):
    assert results[name].verdict == "error"
    assert EXPECTED_ERRORS[name] in results[name].cause
    assert len(results[name].cause) < 1000


@pytest.mark.parametrize("name", CORRECT_BACKENDS)
def test_correct_backend_is_isolated_from_crashes_and_writes(results, name):
    assert results[name].verdict == "agree"
    assert len(results[name].seconds.samples) == 2


def test_dead_worker_is_replaced_for_the_next_problem(monkeypatch, tmp_path):
    monkeypatch.setenv("HANG_MARKER_PATH", str(tmp_path / "marker"))
    sizes = ["200x2", "50x2", "300x2"]
    run = compare_backends(["spawn_child_and_hang_on_large_data"], sizes, timeout=0.5, rounds=1)
    assert [result.verdict for _, result in run] == ["error", "agree", "skipped"]
    assert "smaller size" in run.problems[2].results[0].cause


def test_backend_that_exceeds_free_memory_is_skipped():
    run = compare_backends(["ExcessiveMemoryBackend"], X, y)
    assert "GiB of memory" in run.problems[0].results[0].cause
    assert run.exit_status == 3


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's heap")
@pytest.mark.parametrize(
    ("name", "min_megabytes", "max_megabytes"),
    [("fragment_heap", 28, 34), ("retain_buffer", 28, 34), ("import_lazily", 0, 5)],
)
def test_peak_memory_excludes_fragmentation_and_imports(name, min_megabytes, max_megabytes):
    trial = run_trial(backend_spec.parse_backend_spec(f"{faulty_backends.__file__}:{name}"))
    assert min_megabytes <= trial.memory.host / 1e6 <= max_megabytes


def test_asynchronous_device_is_synchronized():
    assert compare_backends(["AsynchronousBackend"], X, y, device="cuda", rounds=2).exit_status == 0


def test_silent_cpu_fallback_is_an_error():
    ((_, result),) = compare_backends(["SilentCpuFallbackBackend"], X, y, device="cuda")
    assert result.verdict == "error"
    assert "ran on cpu" in result.cause


def test_cuda_only_backend_has_no_cpu_result_beside_a_gpu(monkeypatch):
    machine = replace(pool_module.describe_machine(), gpu="Card A")
    monkeypatch.setattr(pool_module, "describe_machine", lambda: machine)
    ((_, result),) = compare_backends(["AsynchronousBackend"], X, y, device="all", rounds=0)
    assert (result.device, result.verdict) == ("cuda", "agree")


def test_cuda_is_refused_if_no_backend_can_use_it():
    with pytest.raises(InputError, match=r"no backend can use a GPU.*runs on cpu only"):
        regbench.compare(X, y, backends=["numpy"], device="cuda")


def test_idle_workers_are_suspended():
    specs = backend_spec.resolve_backends([faulty_backends.fit_least_squares] * 2)
    with WorkerPool(specs, CPU_REQUEST, 1) as pool, pool.load_problem(PROBLEM, "float64") as trials:
        timing.run_interleaved_rounds(trials, 2)
        timing.wait_until_idle()
        states = [psutil.Process(trial.worker.pid).status() for trial in trials]
    assert states == [psutil.STATUS_STOPPED] * 2


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch):
    (tmp_path / "plugin_adapter.py").write_text("import absent_library\n")
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


@pytest.mark.usefixtures("plugin_directory")
def test_absent_optional_library_is_skipped_unless_the_backend_was_named():
    spec = BackendSpec("plugin", ModuleSource("plugin_adapter", "X", ("absent_library",)))
    failure = run_trial(replace(spec, required=False)).failure
    assert failure.is_skip
    assert "pip install absent_library" in str(failure)
    with pytest.raises(InputError, match="pip install absent_library"):
        run_trial(spec)


@pytest.mark.usefixtures("plugin_directory")
@pytest.mark.parametrize(
    "source",
    [ModuleSource("plugin_adapter", "X"), ModuleSource("regbench.backends.absent", "X", ("abc_",))],
)
def test_other_missing_module_is_an_error(source):
    failure = run_trial(BackendSpec("plugin", source, required=False)).failure
    assert failure.kind is FailureKind.MISSING_MODULE
    assert not failure.is_skip
    assert "pip install" not in str(failure)


def test_missing_adapter_class_is_refused():
    spec = BackendSpec("plugin", ModuleSource("regbench.protocol", "Absent"), required=False)
    with pytest.raises(InputError, match="no object named 'Absent'"):
        run_trial(spec)


DETAILED_BACKEND = """
import pathlib, warnings
import numpy as np
from regbench import Backend, Fit
from regbench.protocol import Step

class Detailed(Backend):
    models, supports_offset = ("poisson",), True

    def fit(self, task):
        for _ in range(3):
            warnings.warn("shapes differ")
        warnings.warn("old name", DeprecationWarning)
        return Fit(task.offset.sum(), np.ones(3), seconds=0.125)

    def describe(self, task, fit):
        return Fit(
            0, [], method=f"{task.cov_type} {task.terms}", code=str(task.clusters.dtype),
            p_values=task.clusters.max(axis=0), steps=(Step(np.int8(1), 2, 3, fit.coef, 0.5),),
        )

    def release_device_memory(self):
        pathlib.Path(__file__).with_name("released").touch()
"""


def test_every_task_and_fit_field_crosses_the_process_boundary(tmp_path):
    clusters = np.column_stack([np.arange(60) % 5, np.arange(60) % 7])
    problem = replace(
        PROBLEM,
        y=np.ones(60),
        model=Model("poisson"),
        offset=np.full(60, 0.5),
        clusters=clusters,
    )
    spec = write_backend(tmp_path, DETAILED_BACKEND, "Detailed")
    trial = run_trial(spec, problem, Request(device="cpu", cov_type="HC1"), "float32")
    (fit,) = trial.fits
    assert fit.intercept == 30
    assert fit.method == "HC1 ('a', 'b', 'c')"
    assert fit.code == "int64"
    assert fit.p_values.tolist() == [4, 6]
    assert fit.steps[0].seconds == 0.5
    assert fit.warnings == ("UserWarning: shapes differ",)
    assert trial.seconds.first == 0.125
    assert trial.memory is None
    assert (tmp_path / "released").exists()


def test_offset_is_skipped_without_support(tmp_path):
    spec = write_backend(tmp_path, "def fit(X, y): ...")
    model = Model("poisson")
    trial = run_trial(spec, replace(PROBLEM, y=np.ones(60), model=model, offset=np.ones(60)))
    assert trial.failure.is_skip
    assert "no offset" in str(trial.failure)


def test_pipeline_that_selects_by_name_is_fitted_but_gets_no_experiments():
    selector = make_column_transformer(("passthrough", ["c", "a", "b"]))
    (spec,) = backend_spec.resolve_backends([make_pipeline(selector, LinearRegression())])
    with WorkerPool([spec], CPU_REQUEST, 1) as pool:
        with pool.load_problem(PROBLEM, "float64") as (trial,):
            assert trial.fits[0].coef == pytest.approx(faulty_backends.fit_least_squares(X, y)[1])
        assert pool.fit_once(trial.key, "float64", replace(PROBLEM, X=2 * X)) is None


def test_warnings_are_kept_with_an_exception(tmp_path):
    source = "import warnings\ndef fit(X, y):\n    warnings.warn('overflow')\n    1 / 0"
    failure = run_trial(write_backend(tmp_path, source)).failure
    assert str(failure) == "ZeroDivisionError: division by zero (backend.py, line 4)"
    assert failure.warnings == ("UserWarning: overflow",)


def test_backend_file_does_not_shadow_the_package_of_the_same_name(tmp_path):
    source = "import psutil\ndef fit(X, y): return psutil.POSIX, [0, 0, 0]"
    assert run_trial(write_backend(tmp_path, source, file_name="psutil.py")).fits[0].intercept == 1


def test_versions_name_the_backend_whose_interpreter_differs(tmp_path):
    source = "import numpy\nnumpy.__version__ = '0.1'\n"
    spec = replace(write_backend(tmp_path, source + "def fit(X, y): ..."), python=sys.executable)
    specs = [spec, *backend_spec.resolve_backends([faulty_backends.fit_least_squares])]
    with WorkerPool(specs, CPU_REQUEST, 1) as pool:
        versions = pool.start_workers().versions
    assert versions["numpy"] == np.__version__
    assert versions["numpy (fit)"] == "0.1"
