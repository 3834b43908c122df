"""A user's tensors, models and functions on a device. Each CPU case runs the same code."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import regbench
from regbench.execution.environment import get_gpu_name

pytestmark = pytest.mark.slow
torch = pytest.importorskip("torch")
GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not get_gpu_name(), reason="needs a GPU")]
CUDA = pytest.param("cuda", marks=GPU_MARKS)
on_each_device = pytest.mark.parametrize("device", ["cpu", CUDA])
on_cuda = pytest.mark.parametrize("device", [CUDA])

generator = np.random.default_rng(0)
X = generator.normal(1, 1, (500, 3))
y = 2 + X @ [1.0, -2.0, 0.5] + generator.normal(size=500)


def define_functions():
    """Return local functions, which are pickled by value, because a worker cannot import this."""

    def fit_tensors(X, y, device):
        X, y = torch.as_tensor(X, device=device), torch.as_tensor(y, device=device)
        design = torch.column_stack([torch.ones_like(y), X])
        solution = torch.linalg.solve(design.T @ design, design.T @ y)
        return solution[0], solution[1:]

    def fit_layer(X, y, device):
        intercept, coef = fit_tensors(X, y, device)
        layer = torch.nn.Linear(len(coef), 1, device=device, dtype=coef.dtype)
        layer.load_state_dict({"weight": coef[None], "bias": intercept[None]})
        return layer

    return fit_tensors, fit_layer


fit_tensors, fit_layer = define_functions()


@on_each_device
@pytest.mark.parametrize("function", [fit_tensors, fit_layer])
def test_function_runs_on_the_requested_device(function, device):
    ((_, result),) = regbench.compare(X, y, backends=function, device=device, rounds=2)
    assert (result.device, result.verdict) == (device, "agree")


@on_cuda
def test_function_runs_on_both_devices_by_default(device):
    results = regbench.compare(X, y, backends=fit_tensors, rounds=2)
    assert [(r.device, r.verdict) for _, r in results] == [("cpu", "agree"), (device, "agree")]


@on_cuda
def test_function_with_a_fixed_device_has_one_result(device):
    ((_, result),) = regbench.compare(X, y, backends=partial(fit_tensors, device=device), rounds=0)
    assert (result.device, result.verdict) == (device, "agree")


@on_cuda
def test_clock_covers_a_kernel_from_another_thread_and_stream(device):
    def launch_kernels(X, y):
        answer = tuple(values.cpu().numpy() for values in fit_tensors(X, y, device))
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            torch.cuda._sleep(10**9)
        assert not stream.query()
        streams.append(stream)
        return answer

    def fit(X, y, device):
        with ThreadPoolExecutor(1) as executor:
            assert executor.submit(lambda: all(stream.query() for stream in streams)).result()
            return executor.submit(launch_kernels, X, y).result()

    streams = []
    ((_, result),) = regbench.compare(X, y, backends=fit, device=device, rounds=2)
    assert result.verdict == "agree", result.cause


@on_cuda
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_use_of_the_gpu_is_detected_for_other_libraries(library, device):
    def fit(X, y, device):
        xp = __import__(library, fromlist=["linalg"])
        design = xp.asarray(np.column_stack([np.ones_like(y), X]))
        solution = xp.linalg.lstsq(design, xp.asarray(y), rcond=None)[0]
        return solution[0], solution[1:]

    pytest.importorskip(library)
    ((_, result),) = regbench.compare(X, y, backends=fit, device=device, dtype="float32", rounds=1)
    assert result.verdict == "agree", result.cause


@on_cuda
def test_function_that_ignores_its_device_is_an_error(device):
    def fit(X, y, device):
        return fit_tensors(X, y, "cpu")

    ((_, result),) = regbench.compare(X, y, backends=fit, device=device, rounds=0)
    assert result.verdict == "error"
    assert "asked for cuda, but ran on cpu" in result.cause


def test_hard_coded_gpu_gets_advice():
    def fit(X, y):
        if not get_gpu_name():  # without a driver, PyTorch raises another message
            raise RuntimeError("No CUDA GPUs are available")
        return fit_tensors(X, y, "cuda")

    ((_, result),) = regbench.compare(X, y, backends=fit, rounds=0)
    assert result.verdict == "error"
    assert "fit(X, y, device)" in result.cause


@on_each_device
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_verify_model_reads_a_model_and_data_on_the_device(device, dtype):
    inputs, target = (torch.tensor(values, device=device, dtype=dtype) for values in (X, y))
    layer = fit_layer(inputs, target, device)
    intercept, coef = fit_tensors(inputs, target, device)
    for model in (layer, layer.state_dict(), (intercept, coef), lambda A: A @ coef + intercept):
        assert regbench.verify_model(model, inputs, target).exit_status == 0
    layer.weight.data *= 0.9
    assert regbench.verify_model(layer, inputs, target).exit_status == 1


@on_each_device
def test_compare_models_across_devices(device):
    on_host, layer = fit_layer(X, y, "cpu"), fit_layer(X, y, device)
    rows = torch.tensor(X, device=device)
    assert regbench.compare_models(on_host, layer, rows).exit_status == 0
    layer.bias.data += 0.25
    difference = regbench.compare_models(on_host, layer, rows).max_prediction_difference
    assert difference == pytest.approx(0.25)


@on_each_device
def test_data_on_the_device_is_accepted_as_input(device):
    inputs, target = torch.tensor(X, device=device), torch.tensor(y, device=device)
    weights = torch.ones_like(target)
    results = regbench.compare(inputs, target, weights=weights, backends="numpy", rounds=0)
    assert results.exit_status == 0
    model = regbench.fit_linear_model(inputs, target)
    np.testing.assert_allclose(model.predict(inputs.requires_grad_()), model.predict(X))
