"""Fields that results saved by an earlier release lack, filled in from what that release did."""

import re
from dataclasses import replace

from regbench.results.schema import Result, RunResults

_OWN_SOLVERS_IN_0_1 = ("numpy", "numba")
_TRAINING_LOOPS_IN_0_1 = ("torch", "tensorflow", "keras-torch")


def migrate_results(results: RunResults) -> RunResults:
    """Add `own_solver` and `method` to the problems of 0.1, which have no `input_fingerprint`."""
    problems = tuple(
        problem
        if problem.input_fingerprint
        else replace(problem, results=tuple(map(_migrate_result, problem.results)))
        for problem in results.problems
    )
    return replace(results, problems=problems)


def _migrate_result(result: Result) -> Result:
    backend_name = re.split(r"[\[#]", result.backend)[0]
    if backend_name in _OWN_SOLVERS_IN_0_1:
        return replace(result, own_solver=True)
    if backend_name in _TRAINING_LOOPS_IN_0_1 and result.coef and not result.method:
        return replace(result, method="the custom training loop of regbench 0.1")
    return result
