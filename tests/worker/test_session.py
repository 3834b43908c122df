"""Timing inside the worker, on a fake clock."""

import numpy as np
import pytest

from regbench import Backend, Fit
from regbench.worker import session as session_module
from regbench.worker.model_adapters import FunctionAdapter
from tests.support.factories import make_problem


class FakeClockBackend(Backend):
    """Each fit takes the next of `durations`; the last one repeats."""

    now = queued_seconds = 0.0
    fit_count = 0

    def __init__(self, *durations):
        self.durations = list(durations)

    def fit(self, data):
        self.fit_count += 1
        self.queued_seconds += self.durations.pop(0) if self.durations[1:] else self.durations[0]
        return Fit(0.0, np.zeros(3))

    def synchronize(self):
        self.now, self.queued_seconds = self.now + self.queued_seconds, 0.0


@pytest.fixture
def open_timed_session(open_session, monkeypatch):
    def open_backend(backend, clock=None):
        monkeypatch.setattr(session_module, "perf_counter", lambda: (clock or backend).now)
        return open_session(backend, make_problem())

    return open_backend


def test_clock_covers_the_devices_work_for_this_fit_only(open_timed_session):
    session = open_timed_session(backend := FakeClockBackend(7))
    backend.queued_seconds = 100
    assert session.measure_sample(0, 1).seconds == 7


@pytest.mark.parametrize(("slow_fit_count", "expected"), [(4, 0.001), (1000, 0.02)])
def test_warm_up_outlasts_a_transient_slowdown_only(open_timed_session, slow_fit_count, expected):
    session = open_timed_session(backend := FakeClockBackend(0.001))
    session.measure_sample(0.005, 0.01)
    backend.durations = [0.02] * slow_fit_count + [0.001]
    assert session.measure_sample(0.005, 0.01).seconds == pytest.approx(expected)


def test_slow_fit_gets_no_warm_up(open_timed_session):
    session = open_timed_session(backend := FakeClockBackend(1.0))
    assert session.measure_sample(0.005, 0.01).seconds == 1
    assert backend.fit_count == 1


def test_slow_compilation_is_not_a_sample(open_timed_session):
    session = open_timed_session(FakeClockBackend(20.0, 0.001))
    assert session.run_first_fit(True).seconds == 20
    assert session.measure_sample(0.005, 0.01).seconds == pytest.approx(0.001)


def test_predictions_are_read_outside_the_timing(open_timed_session):
    clock = FakeClockBackend()

    def predict(rows):
        clock.now += 100
        return rows.sum(axis=1)

    session = open_timed_session(FunctionAdapter(lambda X, y: predict, {}), clock)
    reply = session.run_first_fit(True)
    assert reply.fit.coef.tolist() == [1, 1, 1]
    assert reply.seconds == 0
