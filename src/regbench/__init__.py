"""Judge regression fits against the exact solution, and time them fairly."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from regbench.api import assert_agrees as assert_agrees
    from regbench.api import compare as compare
    from regbench.api import load_problem as load_problem
    from regbench.diff.models import compare_models as compare_models
    from regbench.errors import InputError as InputError
    from regbench.porting.models import verify_model as verify_model
    from regbench.protocol import Backend as Backend
    from regbench.protocol import Fit as Fit
    from regbench.protocol import Task as Task
    from regbench.protocol import Unsupported as Unsupported
    from regbench.solvers.linear_model import fit_linear_model as fit_linear_model
    from regbench.views import Results as Results
    from regbench.views import load as load
    from regbench.views import save as save

_MODULE_BY_NAME = {
    "Backend": "protocol",
    "Fit": "protocol",
    "InputError": "errors",
    "Results": "views",
    "Task": "protocol",
    "Unsupported": "protocol",
    "assert_agrees": "api",
    "compare": "api",
    "compare_models": "diff.models",
    "fit_linear_model": "solvers.linear_model",
    "load": "views",
    "load_problem": "api",
    "save": "views",
    "verify_model": "porting.models",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    """Import on first use: a worker in another environment has no dependency but NumPy."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'regbench' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"regbench.{_MODULE_BY_NAME[name]}"), name)
    return value
