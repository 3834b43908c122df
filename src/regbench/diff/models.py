"""`compare_models`: compare two fitted Python objects."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.api import build_problem
from regbench.diff.comparison import add_verdicts, compare_sides, explain_errors
from regbench.diff.outputs import Tolerance
from regbench.diff.rows import Rows, convert_rows
from regbench.diff.sides import INVERSE_LINKS, Side, read_side
from regbench.errors import InputError, spell_options_as_keywords
from regbench.fitted.objectives import read_declaration
from regbench.fitted.prediction_methods import unwrap_predict_method
from regbench.porting.models import TERMS_ADVICE, get_model_name, judge_model, wrap_tensor_function
from regbench.porting.objectives import list_model_options
from regbench.reports.formats.html import render_template
from regbench.reports.registry import DIFF_RENDERERS
from regbench.results.difference import DiffResult
from regbench.results.schema import ProblemResult
from regbench.views import Results, convert_accepting_options

_REFUSED = "For the reason, use verify_model."
_NO_OFFSET = "It does not record an offset, and the other model has one. Pass `offset`."
_NO_OBJECTIVE = "It declares no objective, and the other model declares none for X as it is given."


class ModelComparison(DiffResult):
    """A `DiffResult` with its reports."""

    # Not a field, so it is never saved. It is inf if only one model predicts NaN in some row.
    max_prediction_difference: float

    def render(self, suffix: str) -> str:
        """Return the report in one format: txt, json, html, md or xml."""
        if suffix not in DIFF_RENDERERS:
            raise InputError(f"suffix is {suffix!r}; expected one of {', '.join(DIFF_RENDERERS)}.")
        return DIFF_RENDERERS[suffix](self)

    def __repr__(self) -> str:
        return self.render("txt")

    def _repr_html_(self) -> str:
        return render_template("diff_notebook.html", diff=self)


def compare_models(
    first: Any, second: Any, X: Any, y: Any = None, *, atol: float = 0.0, **options: Any
) -> ModelComparison:
    """Compare two fitted models' predictions on `X`, and their coefficients and standard errors.

    first, second: anything that `verify_model` takes, or any other model that predicts.
    X: any rows, as an array, a sparse matrix, a tensor, a data frame or a list of documents. They
        may have missing values.
    y: if `X` holds the training rows, their target. Each model that has a reference is then also
        judged by `verify_model`, which does not affect `exit_status`.
    atol: an absolute difference in predictions that is always accepted.
    options: `rtol`; `dtype`, which defaults to the lower precision; `formula`, `features` or
        `categorical`, for the terms of a model that takes no frame; the others of `verify_model`.
    """
    if getattr(first, "ndim", None) == 2 or isinstance(first, str) or isinstance(X, str):
        raise InputError("Write compare_models(first, second, X), with X an array or a data frame.")
    with (
        spell_options_as_keywords(),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
    ):
        scalars = {k: v for k, v in options.items() if k not in ("weights", "offset", "cluster")}
        request = build_problem(None, None, None, scalars)[0]
        with explain_errors("X"):
            rows = convert_rows(X, {**options, "target": y} if isinstance(y, str) else options)
        y = options.pop("target", None) if y is None else y
        if isinstance(y, str) and y not in getattr(X, "columns", ()):
            raise InputError(f"y is {y!r}, but X has no such column.")
        if not isinstance(y, str | None) and np.shape(y)[:1] != (rows.design.shape[0],):
            raise InputError(f"X has {rows.design.shape[0]:,} rows, but y has shape {np.shape(y)}.")
        link = (request.link or request.preset.family.link) if options.get("model") else None
        sides = [
            _read_side(*pair, X, rows, link) for pair in (("first", first), ("second", second))
        ]
        dtype = request.dtype if options.get("dtype") else min(side.dtype for side in sides)
        tolerance = Tolerance(dtype, request.rtol, atol, int(sides[0].dtype < sides[1].dtype))
        result, difference = compare_sides(sides[0], sides[1], rows, tolerance)
        if y is not None:
            result = _add_verdicts(result, (first, second), X, y, options)
    comparison = ModelComparison(**vars(result))
    comparison.max_prediction_difference = difference
    return comparison


def _read_side(position: str, model: Any, X: Any, rows: Rows, link: str | None) -> Side:
    name = get_model_name(unwrap_predict_method(model))
    if inspect.isfunction(model) and hasattr(X, "detach"):
        model = wrap_tensor_function(model, X)
    with explain_errors(f"the {position} model, {name}", TERMS_ADVICE):
        side = read_side(model, name, rows)
    return replace(side, inverse_link=INVERSE_LINKS[link]) if link and link != "identity" else side


def _add_verdicts(
    result: DiffResult, models: Sequence[Any], X: Any, y: Any, options: Mapping[str, Any]
) -> DiffResult:
    """Judge each model. One that declares no objective is judged on the other's objective."""
    options = {name: value for name, value in options.items() if name not in ("rtol", "dtype")}

    declarations = [read_declaration(unwrap_predict_method(model)) for model in models]

    def verify_side(index: int, **objective: Any) -> Results | None:
        arguments = {"y": y, **objective, **options}
        with suppress(InputError):  # its message may contain values of X
            run = judge_model(models[index], X, arguments, declarations[1 - index].positive_class)
            return Results.from_run(convert_accepting_options(run))
        return None

    def verify_port(index: int, other: Results | None) -> Results | str:
        objective = {}
        if other:
            objective = list_model_options(other.problems[0].model)
            objective["intercept"] = other.problems[0].fit_intercept
        if not (run := verify_side(index, **objective)):
            return _REFUSED
        if other:
            is_applicable = _have_same_objective(run.problems[0], other.problems[0])
        else:  # a port of a model that has no reference has none either
            is_applicable = "model" in options or not hasattr(models[1 - index], "predict")
        return run if is_applicable or not run.exit_status else _NO_OBJECTIVE

    is_declared = [declaration.family_name for declaration in declarations]
    declared_runs = [verify_side(index) if is_declared[index] else None for index in (0, 1)]
    runs = [
        (run or _REFUSED) if is_declared[index] else verify_port(index, declared_runs[1 - index])
        for index, run in enumerate(declared_runs)
    ]
    for index, run in enumerate(declared_runs):
        is_unrecorded = "offset" in declarations[1 - index].row_values and "offset" not in options
        if run and run.exit_status and is_unrecorded and not declarations[index].row_count:
            runs[index] = _NO_OFFSET
    return add_verdicts(result, runs)


def _have_same_objective(first: ProblemResult, second: ProblemResult) -> bool:
    """A pipeline's penalty applies to its own columns. Without one, scaling them has no effect."""
    shapes = {
        (p.rows, p.reference.rank, p.fit_intercept, p.weighted, p.has_offset)
        for p in (first, second)
    }
    return first.fingerprint == second.fingerprint or (len(shapes) == 1 and not first.model.alpha)
