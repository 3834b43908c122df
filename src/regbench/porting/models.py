"""`verify_model`: judge a fitted Python object."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from regbench.api import build_problem
from regbench.errors import InputError, spell_options_as_keywords
from regbench.evaluation.predictions import judge_predictions
from regbench.execution.problem_description import build_term_structure
from regbench.fitted import frameworks
from regbench.fitted.declarations import identify_estimator, read_declaration
from regbench.fitted.extraction import extract_fit, is_read_by_position
from regbench.fitted.linearization import NonlinearModelError
from regbench.fitted.prediction_methods import ExtractionContext, unwrap_predict_method
from regbench.fitted.predictions import compute_predictions
from regbench.fitted.term_mapping import UnmatchedTermsError
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.porting.mismatches import add_mismatch_notes
from regbench.porting.model_statistics import read_statistics
from regbench.porting.problems import (
    adopt_cov_type,
    align_positive_class,
    load_single_problem,
    resolve_model_kind,
)
from regbench.protocol import MODEL_PRESETS, Array, Fit
from regbench.runner.verification import judge_answer
from regbench.views import Results
from regbench.worker import answers

_TERMS_ADVICE = (
    "Pass as X the columns that it was fitted to, or describe its terms with `formula`, "
    "`features` or `categorical`."
)


def verify_model(
    model: Any, /, X: Any, y: Any = None, *, weights: Any = None, **options: Any
) -> Results:
    """Judge a fitted model against the exact solution, with no refit and no timing.

    model: a scikit-learn estimator or pipeline, a statsmodels result, an `nn.Module`, a Keras
        model, a `predict` function, `(intercept, coef)`, or a mapping or Series of coefficients
        by term. It is not modified.
    X, y, weights: the data that it was fitted to, as for `compare`.
    options: those of `compare` that define the problem and the tolerance, such as `formula`,
        `model`, `alpha`, `offset`, `cov_type`, `rtol` and `stderr_tol`. `dtype` defaults to the
        model's own precision.

    Raises `InputError` if the model is not linear in the terms of X, or has other terms.
    """
    argument, model = model, unwrap_predict_method(model)
    name = _get_model_name(model)
    if getattr(model, "ndim", None) == 2 or isinstance(model, str):
        raise InputError("The model comes first: write verify_model(model, X, y).")
    with spell_options_as_keywords():
        declaration = read_declaration(model)
        try:
            options["model"] = resolve_model_kind(declaration, options.get("model"))
        except InputError as error:
            raise InputError(f"Cannot judge {name}: {error}.") from None
        request, problem = build_problem(X, y, weights, options)
        request = adopt_cov_type(declaration, request)
        problem = load_single_problem(request, problem)
        context = _build_context(model, problem, request.cov_type, X)
        if inspect.isfunction(model) and hasattr(X, "detach"):
            argument = _wrap_tensor_function(model, X)
        own_fit, dtype = _read_model(argument, name, problem, context)
        fit, notes = align_positive_class(declaration, own_fit, problem)
        is_negated = fit is not own_fit
        statistics, unjudged = None, list[str]()
        if frameworks.is_statsmodels_result(model):
            statistics, unjudged = read_statistics(model, fit, context, is_negated)
        problem = replace(problem, notes=(*problem.notes, *notes))
        request = replace(request, dtype=request.dtype if options.get("dtype") else dtype)
        run = judge_answer(
            request,
            problem,
            name,
            request.dtype,
            fit,
            declared_cov_type=declaration.cov_type,
            rounding=statistics,
        )
        (problem_result,) = run.problems
        (result,) = problem_result.results
        result = replace(result, unjudged=tuple(dict.fromkeys([*result.unjudged, *unjudged])))
        predictions = compute_predictions(argument, context)
        result = judge_predictions(
            result, fit, predictions, problem, problem_result.reference, request, is_negated
        )
        results = (add_mismatch_notes(result, model, declaration, problem),)
        return Results.from_run(replace(run, problems=(replace(problem_result, results=results),)))


def _get_model_name(model: Any) -> str:
    if frameworks.is_statsmodels_result(model):
        return type(model.model).__name__
    if isinstance(model, tuple | list) or hasattr(model, "items"):
        return "coefficients"
    return str(getattr(model, "__name__", type(model).__name__)).replace("<lambda>", "predict")


def _wrap_tensor_function(predict: Callable[[Any], Any], tensor: Any) -> Callable[[Array], Any]:
    """Call `predict` with PyTorch tensors of the dtype and device that the caller's X has."""
    return lambda rows: predict(tensor.new_tensor(rows))


def _build_context(model: Any, problem: Problem, cov_type: str, X: Any) -> ExtractionContext:
    """`X` is the caller's argument, whose type and dtype the model is assumed to take."""
    is_function = callable(model) and not hasattr(model, "predict")
    needs_frame = hasattr(X, "columns") if is_function else problem.source is not None
    selects_by_name = not is_function and not is_read_by_position(model)
    is_single = "float32" in str(getattr(X, "dtype", ""))
    return ExtractionContext(
        X=problem.design.to_dense().astype("float32" if is_single else "float64", copy=False),
        structure=build_term_structure(problem),
        family=problem.model.family,
        cov_type=cov_type,
        frame=problem.to_source_frame(all_columns=selects_by_name) if needs_frame else None,
        checks_predictions=True,
    )


def _read_model(
    argument: Any, name: str, problem: Problem, context: ExtractionContext
) -> tuple[Fit, str]:
    """Return the model's validated answer and its dtype."""
    model = unwrap_predict_method(argument)
    try:
        if inspect.isclass(model):
            raise InputError("it is a class, not a fitted model. To fit it, use regbench.compare")
        fit, dtype = extract_fit(argument, context)
        answer = answers.normalize_answer(fit, len(problem.terms))
        answer = answers.add_description(answer, fit)
    except (NonlinearModelError, UnmatchedTermsError) as error:
        advice = _TERMS_ADVICE
        if formula := getattr(getattr(model, "model", None), "formula", None):
            formula = re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"`\2`", str(formula))
            advice = f"To judge it on its own terms, pass formula={formula!r}."
        elif isinstance(error, NonlinearModelError) and problem.model.family.is_least_squares:
            kinds = [k for k, preset in MODEL_PRESETS.items() if not preset.family.is_least_squares]
            advice += f" For a GLM, pass {' or '.join(f'model={kind!r}' for kind in kinds)}."
        raise InputError(f"Cannot judge {name}: {error}. {advice}") from None
    except InputError as error:
        raise InputError(f"Cannot judge {name}: {error}.") from None
    except Exception as error:  # from the model's own code, or from the shapes of its parameters
        raise InputError(
            f"Cannot judge {name} on the {len(problem.terms)} term(s) "
            f"{join_quoted_names(problem.terms)}. {type(error).__name__}: {error}"
        ) from error
    estimator, parameters = identify_estimator(model)
    answer = replace(answer, estimator=estimator, parameters=parameters)
    return replace(answer, method=answer.method or "fitted elsewhere, and judged as it is"), dtype
