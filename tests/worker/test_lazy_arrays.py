"""The clock covers lazily computed answers. The arrays and the clock are simulated."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from regbench import Backend, Fit
from regbench.worker import cuda_driver, lazy_arrays
from regbench.worker import session as session_module
from regbench.worker.adapters import build_backend
from tests.support.factories import make_problem

CLOCK = SimpleNamespace(now=0.0)
PROBLEM = make_problem()


class LazyArray:
    """Advances the clock by `seconds` on its first conversion."""

    def __init__(self, values, seconds=7.0):
        self.values, self.seconds, self.shape = np.asarray(values), seconds, np.shape(values)

    def __array__(self, dtype=None, copy=None):
        CLOCK.now, self.seconds = CLOCK.now + self.seconds, 0.0
        return self.values


class AsynchronousArray(LazyArray):
    def block_until_ready(self):
        self.__array__()


class PredictOnlyModel:
    def __init__(self, coef):
        self.state = {"layers": [SimpleNamespace(weight=coef)], "owner": self}

    def predict(self, rows):
        return rows @ np.asarray(self.state["layers"][0].weight)


class DeferredEstimator:
    intercept_ = 0.0

    def __init__(self, coef):
        self._coef = coef

    @property
    def coef_(self):
        return np.asarray(self._coef)


def predict_rows(coef, rows):
    return rows @ np.asarray(coef)


ANSWER_BUILDERS = {
    "pair": lambda coef: (0.0, coef),
    "intercept": lambda coef: (type(coef)(0.0), np.ones(3)),
    "fit": lambda coef: Fit(0.0, coef),
    "mapping": lambda coef: (
        {"intercept": type(coef)(0.0)} | dict.fromkeys(PROBLEM.terms, np.float64(1))
    ),
    "state-dict": lambda coef: {"weight": np.ones((1, 3)), "bias": type(coef)([0.0])},
    "estimator": lambda coef: SimpleNamespace(coef_=coef, intercept_=0.0),
    "property": DeferredEstimator,
    "model": PredictOnlyModel,
    "bound-method": lambda coef: PredictOnlyModel(coef).predict,
    "closure": lambda coef: lambda rows: predict_rows(coef, rows),
    "default-argument": lambda coef: lambda rows, coef=coef: predict_rows(coef, rows),
    "partial": lambda coef: partial(predict_rows, coef),
}


@pytest.fixture
def measure_times(open_session, monkeypatch):
    """Return a function that gives the times of a backend's first fit and of one sample."""
    monkeypatch.setattr(session_module, "perf_counter", lambda: CLOCK.now)

    def measure_backend(target, device="cpu"):
        session = open_session(build_backend(target, {}), PROBLEM, device)
        reply = session.run_first_fit(True)
        np.testing.assert_allclose(reply.fit.coef, 1)
        return reply.seconds, session.measure_sample(0, 1).seconds

    return measure_backend


@pytest.mark.parametrize("array_type", [LazyArray, AsynchronousArray])
@pytest.mark.parametrize("form", ANSWER_BUILDERS)
def test_clock_covers_a_functions_lazy_answer(measure_times, form, array_type):
    assert measure_times(lambda X, y: ANSWER_BUILDERS[form](array_type(np.ones(3)))) == (7, 7)


def test_clock_covers_a_backends_lazy_answer(measure_times):
    class LazyBackend(Backend):
        def fit(self, data):
            return Fit(0.0, LazyArray(np.ones(3)), native=LazyArray(0.0, seconds=100))

    assert measure_times(LazyBackend) == (7, 7)


def test_captured_design_is_not_transferred(measure_times):
    def fit(X, y):
        model = PredictOnlyModel(LazyArray(np.ones(3)))
        model.design = LazyArray(X, seconds=100)
        return model

    assert measure_times(fit) == (7, 7)


def test_search_of_an_eager_model_is_not_timed(measure_times, monkeypatch):
    def search_slowly(model):
        CLOCK.now += 100
        return []

    monkeypatch.setattr(lazy_arrays, "find_lazy_arrays", search_slowly)
    assert measure_times(lambda X, y: PredictOnlyModel(np.ones(3))) == (0, 0)


class FakeDriver:
    """Two devices. The second has a context from its first kernel on, which no thread has bound."""

    def __init__(self):
        self.queued_seconds, self.is_active, self.stack, self.status = 0.0, 0, [], 0

    def launch_kernel(self, seconds):
        self.queued_seconds, self.is_active = self.queued_seconds + seconds, 1

    def cuDeviceGetCount(self, count):
        count.contents.value = 2

    def cuDevicePrimaryCtxGetState(self, device, flags, is_active):
        is_active.contents.value = self.is_active * device

    def cuDevicePrimaryCtxRetain(self, context, device):
        context.contents.value = 100 + device

    def cuDevicePrimaryCtxRelease_v2(self, device):
        assert not self.stack

    def cuCtxPushCurrent_v2(self, context):
        self.stack.append(context.value)

    def cuCtxPopCurrent_v2(self, context):
        self.stack.pop()

    def cuCtxSynchronize(self):
        assert self.stack == [101]
        CLOCK.now, self.queued_seconds = CLOCK.now + self.queued_seconds, 0.0
        return self.status


@pytest.fixture
def driver(monkeypatch):
    driver = FakeDriver()
    monkeypatch.setattr(cuda_driver, "load_driver", lambda: driver)
    return driver


def test_clock_covers_the_cuda_kernels_of_this_fit_only(measure_times, driver):
    def fit(X, y, device):
        assert device == "cuda"
        driver.launch_kernel(7.0)
        return 0.0, np.ones(3)

    driver.launch_kernel(100.0)
    assert measure_times(fit, "cuda") == (7, 7)


def test_failed_kernel_is_an_error(measure_times, driver):
    def fit(X, y, device):
        driver.launch_kernel(1.0)
        driver.status = 700
        return 0.0, np.ones(3)

    with pytest.raises(RuntimeError, match="CUDA error 700"):
        measure_times(fit, "cuda")


@pytest.mark.usefixtures("driver")
def test_device_of_a_fit_may_have_an_index(measure_times):
    fit = Fit(0.0, np.ones(3), device="cuda:0")
    assert measure_times(lambda X, y, device: fit, "cuda") == (0, 0)


@pytest.mark.usefixtures("driver")
def test_function_that_ignores_its_device_is_not_timed_as_cuda(measure_times):
    with pytest.raises(RuntimeError, match="asked for cuda, but ran on cpu"):
        measure_times(lambda X, y, device: (0.0, np.ones(3)), "cuda")


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (lambda X, y: None, {}, ("cpu",)),
        (lambda X, y, device="cpu": None, {}, ("cpu", "cuda")),
        (lambda X, y, device: None, {"device": "cuda:0"}, ("cuda",)),
        (lambda X, y, device: None, {"device": "gpu"}, ("cuda",)),
        (lambda X, y, device: None, {"device": 0}, ("cuda",)),
        (partial(lambda X, y, device: None, device="cpu"), {}, ("cpu",)),
    ],
)
def test_device_keyword_declares_the_devices(function, options, expected):
    assert build_backend(function, options).devices == expected
