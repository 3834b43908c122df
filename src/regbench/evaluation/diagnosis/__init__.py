"""Identifies why an answer is wrong, by reproducing it with a fault applied to the problem."""

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.causes import (
    diagnose_fit,
    diagnose_glm_fit,
    diagnose_variation,
    explain_precision_limit,
)

__all__ = [
    "Cause",
    "Experiment",
    "diagnose_fit",
    "diagnose_glm_fit",
    "diagnose_variation",
    "explain_precision_limit",
]
