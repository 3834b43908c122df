"""Intel's extension for scikit-learn."""

from __future__ import annotations

from typing import Any

from sklearnex import linear_model

from regbench.backends.sklearn import Sklearn
from regbench.protocol import Task


class Sklearnex(Sklearn):
    libraries = ("scikit-learn-intelex", "scikit-learn")
    models = ("ols", "ridge")
    weighted = False  # weighted fits fall back to scikit-learn
    supports_offset = supports_glm_l1 = supports_sparse = False
    solvers = {}  # noqa: RUF012
    copies = 1.0
    module = linear_model

    def list_solvers(self, task: Task) -> list[str]:
        return []

    def describe_algorithm(self, task: Task, estimator: Any) -> str:
        return "oneDAL"
