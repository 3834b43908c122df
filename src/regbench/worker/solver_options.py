"""The options `solver`, `tol` and `max_iter`, which every backend that declares solvers takes."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from regbench.protocol import SolverSettings

SOLVER_OPTIONS = ("solver", "tol", "max_iter", "defaults")
_STRICT_MAX_ITER = 10_000
_STRICT_TOL_FACTOR = 1e-4  # times rtol: a stopping rule understates the error


def pop_solver_settings(
    options: dict[str, Any], solvers: Collection[str], rtol: float
) -> SolverSettings | None:
    """Remove the solver's options from `options`. Raises `ValueError` for an invalid value.

    A setting that is not given is strict enough for `rtol`, or the library's with `defaults=true`.
    """
    if not solvers or options.keys().isdisjoint(("solver", "tol", "max_iter")):
        return None
    name, tol, max_iter, defaults = (options.pop(option, None) for option in SOLVER_OPTIONS)
    if not (isinstance(name, str) and name in solvers):
        fault = "tol and max_iter need a solver" if name is None else f"unknown solver {name!r}"
        raise ValueError(f"{fault}; valid solvers: {', '.join(solvers)}")
    if tol is not None and not (type(tol) in (int, float) and 0 < tol < math.inf):
        raise ValueError(f"tol is {tol!r}; expected a positive number")
    if max_iter is not None and not (type(max_iter) is int and max_iter > 0):
        raise ValueError(f"max_iter is {max_iter!r}; expected a positive integer")
    if str(defaults).lower() in ("true", "1"):
        return SolverSettings(name, tol, max_iter)
    if str(defaults).lower() not in ("none", "false", "0"):
        raise ValueError(f"defaults is {defaults!r}; expected True or False")
    strict_tol = float(f"{_STRICT_TOL_FACTOR * rtol:.0e}")
    return SolverSettings(name, tol or strict_tol, max_iter or _STRICT_MAX_ITER)
