"""The SGD backends' options, traces and devices, with the real libraries."""

import os
import sys
from importlib.util import find_spec

import pytest

import regbench
from regbench.execution.backend_spec import resolve_backends
from regbench.execution.environment import describe_machine
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import Request
from regbench.protocol import Unsupported
from tests.support import adapters
from tests.support.judging import judge_fit

pytestmark = pytest.mark.slow
PROBLEM = adapters.make_model_problem("ols", row_count=500)


@pytest.fixture(params=["torch", "tensorflow"])
def fit_with_options(request, call_with_backend):
    name, task = request.param, adapters.make_task(PROBLEM)
    return lambda **options: call_with_backend(
        name, adapters.fit_and_describe, name, task, **options
    )


def test_trace_has_increasing_times_and_ends_at_the_answer(fit_with_options):
    fit = fit_with_options()
    times = [step.seconds for step in fit.steps]
    assert fit.standardized
    assert times == sorted(times)
    assert times[0] > 0
    assert fit.steps[-1].coef.tolist() == fit.coef.tolist()
    assert fit.method.endswith(f"SGD with momentum, full batch, {fit.steps[-1].number} steps")


def test_epochs_limits_the_training(fit_with_options):
    fit = fit_with_options(learning_rate=0.01, epochs=5)
    losses = [step.loss for step in fit.steps]
    assert [step.number for step in fit.steps] == [0, 1, 2, 3, 4, 5]
    assert losses == sorted(losses, reverse=True)
    assert judge_fit(PROBLEM, fit, diagnose=True).cause_kind == "not-converged"


def test_divergence_stops_early(fit_with_options):
    fit = fit_with_options(learning_rate=10)
    assert fit.steps[-1].number <= 20
    assert "SGD stopped after 20 steps: it diverged at a learning rate of 10." in fit.warnings
    assert judge_fit(PROBLEM, fit, diagnose=True).cause_kind == "diverged"


def test_mini_batches_are_seeded_and_within_a_standard_error(fit_with_options):
    fit = fit_with_options(batch_size=32)
    assert fit_with_options(batch_size=32).coef.tolist() == fit.coef.tolist()
    assert judge_fit(PROBLEM, fit).verdict == "disagree"
    assert judge_fit(PROBLEM, fit, stderr_tol=1.0).verdict == "agree"


def test_unknown_option_lists_the_valid_ones():
    pytest.importorskip("torch")
    with pytest.raises(regbench.InputError, match="batch_size, learning_rate, momentum, epochs"):
        regbench.compare("line", backends="torch[lr=0.1]", rounds=0)


def get_keras_torch_state():
    adapters.start_backend("keras-torch")
    return os.environ["KERAS_TORCH_DEVICE"], sys.modules["tensorflow"]


def test_keras_torch_selects_the_device_and_excludes_tensorflow(call_with_backend):
    device, tensorflow_module = call_with_backend("keras-torch", get_keras_torch_state)
    assert device == "cpu"
    assert tensorflow_module is None


def start_on_cuda(name):
    type(adapters.start_backend(name))().start("cuda", 1)


@pytest.mark.parametrize(
    ("name", "advice"), [("torch", "Install a"), ("tensorflow", r"regbench\[tensorflow-cuda\]")]
)
def test_missing_gpu_support_says_what_to_install(call_with_backend, name, advice):
    if describe_machine().gpu:
        pytest.skip("this machine has a GPU")
    with pytest.raises(Unsupported, match=advice):
        call_with_backend(name, start_on_cuda, name)


def measure_reserved_gpu_bytes(name):
    """Fit on CUDA, and return the allocator's reserved bytes before and after the release."""
    import torch

    backend = type(adapters.start_backend(name))()
    backend.start("cuda", 1)
    backend.fit(
        backend.load(adapters.make_task(adapters.make_model_problem("ols", row_count=10**7)))
    )
    reserved_bytes = torch.cuda.memory_reserved()
    backend.release_device_memory()
    return reserved_bytes, torch.cuda.memory_reserved()


def test_tensorflow_declares_its_peak_memory():
    """With too few `copies`, a fit that exceeds the free memory is killed instead of skipped."""
    if not find_spec("tensorflow"):
        pytest.skip("tensorflow is not installed")
    spec, x_bytes = "tensorflow[epochs=2]", 400_000 * 50 * 8
    ((_, result),) = regbench.compare("400000x50", backends=spec, device="cpu", rounds=0)
    with WorkerPool(resolve_backends([spec]), Request(device="cpu"), 1) as pool:
        pool.start_workers()
        copies = pool.slots[0].worker.capabilities.copies
    assert result.memory.host < (copies + 0.4) * x_bytes  # the margin is Keras's fixed cost


@pytest.mark.gpu
def test_cached_gpu_memory_is_released(call_with_backend):
    if not describe_machine().gpu:
        pytest.skip("no GPU")
    bytes_before, bytes_after = call_with_backend("torch", measure_reserved_gpu_bytes, "torch")
    assert bytes_before > 480 * 10**6
    assert bytes_after < bytes_before / 2


@pytest.mark.gpu
def test_default_run_times_the_gpu_and_the_cpu():
    if not describe_machine().gpu:
        pytest.skip("no GPU")
    results = regbench.compare("correlated", backends=["numpy", "torch"], rounds=2)
    results_by_key = {result.key[:2]: result for _, result in results}
    assert set(results_by_key) == {("numpy", "cpu"), ("torch", "cpu"), ("torch", "cuda")}
    assert results.exit_status == 0
    assert results_by_key["torch", "cuda"].memory.device > 100_000 * 20 * 8
