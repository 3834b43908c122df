"""Backends with one injected fault each, and a few correct ones."""

import ctypes
import functools
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np

from regbench import Backend, Fit


def fit_least_squares(X, y):
    solution = np.linalg.lstsq(np.insert(X, 0, 1, axis=1), y, rcond=None)[0]
    return solution[0], solution[1:]


def perturb_one_coefficient(X, y):
    intercept, coef = fit_least_squares(X, y)
    coef[1] += 1e-6
    return intercept, coef


def drop_intercept(X, y):
    return 0.0, fit_least_squares(X, y)[1]


def fit_without_intercept(X, y):
    return 0.0, np.linalg.lstsq(X, y, rcond=None)[0]


def reverse_coefficients(X, y):
    intercept, coef = fit_least_squares(X, y)
    return intercept, coef[::-1]


def fit_in_float32(X, y):
    return fit_least_squares(X.astype("float32"), y.astype("float32"))


def return_nan(X, y):
    return 0.0, np.full(X.shape[1], np.nan)


def fit_with_weight_decay(X, y):
    centered = X - X.mean(0)
    coef = np.linalg.solve(centered.T @ centered + 0.5 * np.eye(X.shape[1]), centered.T @ y)
    return y.mean() - X.mean(0) @ coef, coef


class WrongR2Backend(Backend):
    def fit(self, task):
        return Fit(*fit_least_squares(task.X, task.y), r2=0.5)


class WrongStandardErrorsBackend(Backend):
    def fit(self, task):
        return Fit(*fit_least_squares(task.X, task.y), stderr=np.ones(task.X.shape[1] + 1))


class WrongThirdFitBackend(Backend):
    calls = 0

    def fit(self, task):
        self.calls += 1
        intercept, coef = fit_least_squares(task.X, task.y)
        return Fit(intercept, coef * (1.01 if self.calls == 3 else 1))


def overwrite_inputs(X, y):
    mean, target_mean = X.mean(0), y.mean()
    X -= mean
    y -= target_mean
    coef = np.linalg.lstsq(X, y, rcond=None)[0]
    X[:] = 0
    return target_mean - mean @ coef, coef


def trigger_segfault(X, y):
    ctypes.string_at(0)


def sleep_forever(X, y):
    time.sleep(1000)


def raise_system_exit(X, y):
    sys.exit(0)


def exit_process(X, y):
    os._exit(0)


def raise_memory_error(X, y):
    return np.ones(2**50)


def fragment_heap(X, y):
    small_blocks = []
    for size in (10, 20, 30):  # megabytes; each exceeds the free block of the previous one
        block = np.ones(size * 10**6, "u1")
        small_blocks.append(np.ones(2**19 + size, "u1"))
        del block
    return fit_least_squares(X, y)


@functools.cache
def _get_buffer():
    return np.ones(30 * 10**6, "u1")


def retain_buffer(X, y):
    _get_buffer().fill(0)
    return fit_least_squares(X, y)


def import_lazily(X, y):
    import scipy.stats  # noqa: F401

    return fit_least_squares(X, y)


def send_sigkill(X, y):
    os.kill(os.getpid(), 9)


def return_wrong_shape(X, y):
    return 0.0, np.zeros(X.shape[1] + 1)


def write_large_stdout(X, y):
    print("x" * 5_000_000, flush=True)
    return fit_least_squares(X, y)


def write_stdout_and_abort(X, y):
    print("x" * 5_000_000, "\nfinal line", flush=True)
    os.abort()


def fork_and_exit(X, y):
    if os.fork() == 0:
        time.sleep(1000)
    os._exit(3)


def spawn_child_and_hang_on_large_data(X, y):
    marker_path = os.environ.get("HANG_MARKER_PATH")
    if len(y) > 100 and marker_path:
        subprocess.Popen(["sleep", "1000"])
        Path(marker_path).touch()
        time.sleep(1000)
    return fit_least_squares(X, y)


class AsynchronousBackend(Backend):
    """A fake device: `fit` only queues the work, and `synchronize` finishes it."""

    devices = ("cuda",)
    queued = None

    def fit(self, task):
        assert self.queued is None, "the clock started with work still queued"
        coef = np.full(task.X.shape[1], np.nan)
        intercept = np.array([np.nan])

        def compute_fit():
            intercept[:], coef[:] = fit_least_squares(task.X, task.y)

        self.queued = threading.Thread(target=compute_fit)
        return Fit(intercept, coef, device="cuda")

    def synchronize(self):
        if self.queued:
            self.queued.start()
            self.queued.join()
            self.queued = None


class SilentCpuFallbackBackend(Backend):
    devices = ("cpu", "cuda")

    def fit(self, task):
        return Fit(*fit_least_squares(task.X, task.y), device="cpu")


class DuckTypedBackend:
    def fit(self, task):
        return Fit(*fit_least_squares(task.X, task.y))


class PlainEstimator:
    def fit(self, X, y):
        self.intercept_, self.coef_ = fit_least_squares(X, y)


class ExcessiveMemoryBackend(Backend):
    copies = 1e15

    def fit(self, task):
        raise AssertionError("it should have been skipped")
