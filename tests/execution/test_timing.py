from types import SimpleNamespace

import numpy as np
import pytest

from regbench import Fit
from regbench.execution import timing
from regbench.worker import messages


class FakeWorker:
    """Replies as a backend whose every fit takes `seconds`, and counts those fits."""

    def __init__(self, seconds, log, converged=True, includes_setup=False):
        self.seconds, self.log, self.includes_setup = seconds, log, includes_setup
        self.fit = Fit(0.0, np.zeros(1), converged)
        self.capabilities = SimpleNamespace(import_seconds=0.0)

    def call(self, request, timeout):
        if isinstance(request, messages.DescribeRequest):
            return self.fit
        if isinstance(request, messages.MemoryRequest):
            self.log += [self.seconds] * request.refit
            return messages.MemoryReply(2**21, 0, ())
        self.log.append(self.seconds)
        if isinstance(request, messages.SampleRequest):
            return messages.SampleReply(self.seconds, ())
        return messages.FirstFitReply(self.seconds, self.fit, 2**22, None, self.includes_setup)


def start_trial(worker):
    trial = timing.Trial(worker, timeout=300)
    trial.run_first_fit()
    trial.measure_peak_memory()
    return trial


def test_rounds_are_shuffled_and_a_slow_backend_is_spread_over_them():
    log = []
    trials = [start_trial(FakeWorker(seconds, log)) for seconds in (0.001, 0.002, 2.0)]
    log.clear()
    timing.run_interleaved_rounds(trials, 40)
    assert [len(trial.samples) for trial in trials] == [40, 40, 3]
    assert len({tuple(pair) for pair in np.reshape([s for s in log if s < 1], (-1, 2))}) == 2
    assert 2.0 in log[len(log) // 2 :]


@pytest.mark.parametrize(
    ("seconds", "options", "expected_fit_count"),
    [
        (0.01, {}, 12),
        (0.4, {}, 4),
        (1.0, {}, 3),
        (1.0, {"includes_setup": True}, 4),
        (20.0, {"includes_setup": True}, 2),
        (20.0, {"converged": False}, 1),
    ],
)
def test_slow_fit_is_repeated_less(seconds, options, expected_fit_count):
    log = []
    trial = start_trial(FakeWorker(seconds, log, **options))
    timing.run_interleaved_rounds([trial], 10)
    assert len(log) == expected_fit_count
    assert trial.seconds.median == seconds


@pytest.mark.parametrize(
    ("count", "expected"), [(1, (1, 1)), (6, (1, 6)), (10, (2, 9)), (20, (6, 15))]
)
def test_median_interval_matches_the_sign_test_tables(count, expected):
    assert timing.compute_median_interval(range(1, count + 1)) == expected
