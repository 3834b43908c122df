"""pyfixest's `feols` and `fepois`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyfixest import LsmrDemeaner, feols, fepois, ssc

from regbench.backends import scripts, settings
from regbench.protocol import Fit, Task, Unsupported

_FUNCTIONS = {"ols": feols, "poisson": fepois}
_CONSTRUCTORS = {"demeaner": LsmrDemeaner, "ssc": ssc}  # by the keyword that takes the object
_MAX_ITERATIONS = 100  # of IWLS; the default is 25


class Pyfixest(settings.TunedBackend):
    """`defaults=True` keeps pyfixest's own tolerances. The formula has only generated names."""

    libraries = ("pyfixest",)
    models = tuple(_FUNCTIONS)
    weighted = True
    supports_offset = True
    supports_absorbed = True
    dtypes = ("float64",)
    copies = 7.0

    def _choose_arguments(self, task: Task) -> dict[str, Any]:
        """Return the keywords of the fit. Those in `_CONSTRUCTORS` hold their own keywords."""
        vcov: Any = {"nonrobust": "iid", "HC0": "hetero"}.get(task.cov_type, task.cov_type)
        if task.clusters is not None:
            vcov = {"CRV1": " + ".join(_list_names("c", task.clusters))}
        keywords = {"vcov": vcov}
        keywords.update({"weights": "w"} if task.weights is not None else {})
        keywords.update({"offset": "offset"} if task.offset is not None else {})
        is_poisson = not task.model.family.is_least_squares
        if task.cov_type in ("HC0", "HC2", "HC3") or (is_poisson and vcov == "iid"):
            keywords["ssc"] = {"k_adj": False}  # these types have no small-sample factor
        if task.clusters is not None and task.clusters.shape[1] > 1:
            keywords["ssc"] = {"G_df": "conventional"}  # each grouping has its own G
        if not self.uses_defaults:
            tolerance = settings.get_relative_tolerance(task)
            if task.absorbed is not None:
                keywords["demeaner"] = {"fixef_atol": tolerance, "fixef_btol": tolerance}
            if is_poisson:
                keywords.update(iwls_tol=tolerance, iwls_maxiter=_MAX_ITERATIONS)
        return keywords

    def load(self, task: Task) -> tuple[Task, str, pd.DataFrame, dict[str, Any]]:
        if task.model.penalty:
            raise Unsupported("pyfixest takes no penalty")
        matrices = {"x": task.X, "f": task.absorbed, "c": task.clusters}
        columns = {"y": task.y, "w": task.weights, "offset": task.offset}
        for prefix, matrix in matrices.items():
            columns.update({} if matrix is None else zip(_list_names(prefix, matrix), matrix.T))
        frame = pd.DataFrame({name: v for name, v in columns.items() if v is not None})
        formula = f"y ~ {' + '.join(_list_names('x', task.X))}"
        if task.absorbed is not None:
            formula += f" | {' + '.join(_list_names('f', task.absorbed))}"
        elif not task.intercept:
            formula += " - 1"
        keywords = {
            name: _CONSTRUCTORS[name](**value) if name in _CONSTRUCTORS else value
            for name, value in self._choose_arguments(task).items()
        }
        return task, formula, frame, keywords

    def fit(self, data: tuple[Task, str, pd.DataFrame, dict[str, Any]]) -> Fit:
        task, formula, frame, keywords = data
        model = _FUNCTIONS[task.model.kind](formula, frame, **keywords)
        # A collinear term has no row in the result.
        estimates = model.coef().reindex(["Intercept", *_list_names("x", task.X)], fill_value=0.0)
        return Fit(estimates.iloc[0], estimates.to_numpy()[1:], native=model)

    def describe(self, data: tuple[Task, str, pd.DataFrame, dict[str, Any]], fit: Fit) -> Fit:
        task, formula, _, _ = data
        function, names = _FUNCTIONS[task.model.kind].__name__, _list_names("x", task.X)
        arguments = [
            f"{name}={scripts.format_call(f'pf.{_CONSTRUCTORS[name].__name__}', **value)}"
            if name in _CONSTRUCTORS
            else f"{name}={value!r}"
            for name, value in self._choose_arguments(task).items()
        ]
        call = scripts.format_call(f"pf.{function}", repr(formula), "data", *arguments)
        vectors = {"y": task.y, "w": task.weights, "offset": task.offset}
        assigned = ", ".join(f"{name}={name}" for name, v in vectors.items() if v is not None)
        join = 'data = data.join(pd.DataFrame({}).add_prefix("{}"))'.format
        code = scripts.join_script(
            ["import pandas as pd", "import pyfixest as pf"],
            [
                f'data = pd.DataFrame(X).add_prefix("x").assign({assigned})',
                join("absorbed", "f") * (task.absorbed is not None),
                join("clusters", "c") * (task.clusters is not None),
                f"model = {call}",
                'intercept = model.coef().get("Intercept", 0.0)',
                "terms = data.columns[: X.shape[1]]",
                "coef = model.coef().reindex(terms, fill_value=0.0).to_numpy()",
            ],
        )
        table = fit.native.tidy().reindex(["Intercept"] * task.intercept + names)
        stderr, p_values = (table[name].to_numpy() for name in ("Std. Error", "Pr(>|t|)"))
        r2 = fit.native.fitstat.r2
        fit = replace(fit, stderr=stderr, p_values=p_values, r2=None if np.isnan(r2) else r2)
        method = function + ", demeaning" * (task.absorbed is not None)
        return replace(fit, estimator=f"pyfixest.{function}", method=method, code=code)


def _list_names(prefix: str, matrix: Any) -> list[str]:
    return [f"{prefix}{index}" for index in range(matrix.shape[1])]
