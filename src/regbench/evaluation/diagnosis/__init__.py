"""Identifies why an answer is wrong, by reproducing it with a fault applied to the problem.

Each function's module is imported on first use, so a run in which every fit agrees starts sooner.
"""

from typing import TYPE_CHECKING

from regbench.evaluation.diagnosis.cause import Cause as Cause
from regbench.evaluation.diagnosis.cause import Experiment as Experiment
from regbench.lazy_exports import build_attribute_loader

if TYPE_CHECKING:
    from regbench.evaluation.diagnosis.causes import diagnose_fit as diagnose_fit
    from regbench.evaluation.diagnosis.causes import diagnose_glm_fit as diagnose_glm_fit
    from regbench.evaluation.diagnosis.causes import diagnose_variation as diagnose_variation
    from regbench.evaluation.diagnosis.causes import (
        explain_precision_limit as explain_precision_limit,
    )
    from regbench.evaluation.diagnosis.sparse import diagnose_sparse_fit as diagnose_sparse_fit
    from regbench.evaluation.diagnosis.sparse import explain_rounding as explain_rounding

_MODULE_BY_FUNCTION = {
    "diagnose_fit": "causes",
    "diagnose_glm_fit": "causes",
    "diagnose_variation": "causes",
    "explain_precision_limit": "causes",
    "diagnose_sparse_fit": "sparse",
    "explain_rounding": "sparse",
}
__getattr__ = build_attribute_loader(__name__, _MODULE_BY_FUNCTION)
