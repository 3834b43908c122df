from types import SimpleNamespace

import pytest

from regbench.execution import system_load


@pytest.fixture
def counters(monkeypatch):
    """Fake cumulative clocks for four cores, this process, one worker and the worker's child."""
    state = SimpleNamespace(wall=0.0, per_core=0.0, parent=0.0, worker=0.0, child=0.0)

    def make_process(name):
        def get_cpu_times():
            user = getattr(state, name)
            return SimpleNamespace(user=user, system=0, children_user=0, children_system=0)

        return SimpleNamespace(
            cpu_times=get_cpu_times, children=lambda **_: [make_process("child")]
        )

    clock = SimpleNamespace(monotonic=lambda: state.wall, process_time=lambda: state.parent)
    fake_psutil = SimpleNamespace(
        Error=LookupError,
        Process=lambda pid: make_process("worker"),
        cpu_count=lambda logical: 4,
        cpu_times=lambda percpu: [SimpleNamespace(user=state.per_core)] * 4,
    )
    monkeypatch.setattr(system_load, "time", clock)
    monkeypatch.setattr(system_load, "psutil", fake_psutil)
    monkeypatch.setattr(system_load, "_list_allowed_cpus", lambda: [0, 1, 2, 3])
    return state


@pytest.mark.parametrize(
    ("per_core_seconds", "thread_count", "expected_cores", "expected_busy"),
    [(5, 4, 0, False), (7.5, 4, 1, True), (7.5, 2, 1, False)],
)
def test_load_excludes_our_processes(
    counters, per_core_seconds, thread_count, expected_cores, expected_busy
):
    with system_load.measure_other_load([1], thread_count) as load:
        vars(counters).update(wall=10, per_core=per_core_seconds, parent=2, worker=10, child=8)
    assert load.cores == pytest.approx(expected_cores)
    assert load.is_busy == expected_busy


def test_interval_below_the_counters_resolution_is_not_measured(counters):
    with system_load.measure_other_load([1], 4) as load:
        vars(counters).update(wall=0.01, per_core=0.01)
    assert load.cores is None
    assert not load.is_busy
