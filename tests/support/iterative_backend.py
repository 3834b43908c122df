"""A backend whose solvers have known errors, for `--solvers all`."""

import os
from dataclasses import replace

import numpy as np

from regbench import Backend, Fit

SOLVERS = {
    "precise": "tol",
    "floored": "tol",
    "slow": "max_iter",
    "truncated": "tol",
    "crashing": "none",
    "direct": "none",
    "unusable": "none",
}


class Iterative(Backend):
    solvers = SOLVERS

    def list_solvers(self, task):
        return [name for name in self.solvers if name != "unusable"]

    def fit(self, task):
        solution = np.linalg.lstsq(np.insert(task.X, 0, 1, axis=1), task.y)[0]
        task.y[:] = 0  # each later fit needs the data loaded again
        name = task.solver and task.solver.name
        if name == "crashing":
            os._exit(1)
        error, converged = 0.0, True
        if name in ("precise", "floored"):
            error = max((task.solver.tol or 0.6) / 2, 3e-5 * (name == "floored"))
        elif name == "truncated":  # it does not report reaching `max_iter`
            error = 1e-2 * ((task.solver.max_iter or 1000) < 300)
        elif name == "slow":
            error, converged = 1 / task.solver.max_iter, False
        seconds = (
            task.solver.max_iter / 1000 if name == "slow" else 1e-3 * -np.log10(error or 1e-20)
        )
        return Fit(solution[0], solution[1:] * (1 + error), converged, seconds=seconds)

    def describe(self, task, fit):
        return replace(fit, code=f"settings = {task.solver}")
