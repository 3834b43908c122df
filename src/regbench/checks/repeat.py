"""The request that repeats a baseline's run, without trusting the code and files that it names."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from regbench import plugins
from regbench.errors import InputError
from regbench.inputs.request import DEFAULT_BACKENDS, Request
from regbench.results.schema import RunResults
from regbench.runner.cases import is_builtin_data


def rebuild_request(baseline: RunResults, options: Mapping[str, Any]) -> Request:
    """Return the baseline's request with `options` applied. `data` and `backend` are additive."""
    saved = baseline.request
    if not saved.data and any(problem.private for problem in baseline.problems):
        raise InputError(
            "The baseline was made in Python from data in memory, so its run cannot be repeated. "
            "Save the new results too, and use `regbench check BASELINE.json CURRENT.json`."
        )
    if saved.coefficients:
        raise InputError(
            "The baseline judged a coefficient table, so it has no fit to repeat. "
            "Judge the new table too, and use `regbench check BASELINE.json CURRENT.json`."
        )
    data, unconfirmed_files = _match_saved_arguments(
        saved.data or ("standard",),
        options.get("data", ()),
        is_builtin_data,
        lambda argument: Path(argument).name,
    )
    installed_backends = plugins.get_entry_points("backends")
    backends, unconfirmed_backends = _match_saved_arguments(
        saved.backend or DEFAULT_BACKENDS,
        options.get("backend", ()),
        lambda argument: argument in installed_backends,
        lambda argument: argument.strip().rpartition(".py:")[2],
    )
    required = list(unconfirmed_files)
    for backend in unconfirmed_backends:
        required += ["--backend", backend]
    if saved.selection.formula is not None and "formula" not in options:
        required += ["--formula", saved.selection.formula]
    if required:
        raise InputError(
            "The baseline names files, formulas or backend options, which are used only if you "
            f"name them again. If you trust them, add: {shlex.join(required)}"
        )
    if not (saved.backend or options.get("backend")):
        backends = ()
    saved = replace(saved, solvers="auto", solver_budget=None)  # checks do not compare the series
    return saved.apply_options({**options, "data": data, "backend": backends, "points": False})


def _match_saved_arguments(
    saved: Sequence[str],
    given: Sequence[str],
    is_trusted: Callable[[str], bool],
    get_base_name: Callable[[str], str],
) -> tuple[tuple[str, ...], list[str]]:
    """Return the arguments to use, in the saved order, and the saved ones that are unconfirmed.

    A file may have moved, so a given argument replaces a saved one with the same base name.
    """
    unmatched, arguments, unconfirmed = list(given), list[str](), list[str]()
    for argument in saved:
        same_name = (
            candidate
            for candidate in unmatched
            if candidate not in saved and get_base_name(candidate) == get_base_name(argument)
        )
        if match := argument if argument in unmatched else next(same_name, None):
            unmatched.remove(match)
            arguments.append(match)
        else:
            (arguments if is_trusted(argument) else unconfirmed).append(argument)
    return (*arguments, *unmatched), unconfirmed
