"""`pytest --benchmark-only`: one benchmark for each dataset, backend, device and precision."""

import pytest
from known_faults import KNOWN_FAULTS


def test_fit(benchmark, regbench_fit):
    problem, result = regbench_fit.problem, regbench_fit.result
    fault = KNOWN_FAULTS.get((problem.name, result.backend, result.dtype))
    if fault and result.cause_kind in fault.cause_kinds and not regbench_fit.regressions:
        pytest.xfail(fault.reason)
    regbench_fit.assert_agrees()
