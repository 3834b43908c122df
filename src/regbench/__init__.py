"""Judge regression fits against the exact solution, and time them fairly."""

from typing import TYPE_CHECKING

from regbench.lazy_exports import build_attribute_loader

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
# A worker in another environment has no dependency but NumPy.
__getattr__ = build_attribute_loader(__name__, _MODULE_BY_NAME)
