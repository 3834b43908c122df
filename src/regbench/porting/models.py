"""`verify_model`: judge a fitted Python object."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from regbench.arrays import convert_to_rows
from regbench.errors import InputError, spell_options_as_keywords
from regbench.evaluation.predictions import judge_predictions
from regbench.execution.problem_description import build_term_structure
from regbench.fitted import fixed_effects, frameworks
from regbench.fitted.extraction import extract_fit, is_read_by_position
from regbench.fitted.identification import identify_estimator
from regbench.fitted.linearization import NonlinearModelError
from regbench.fitted.objectives import read_declaration
from regbench.fitted.pipelines import only_standardizes
from regbench.fitted.prediction_methods import ExtractionContext, unwrap_predict_method
from regbench.fitted.predictions import compute_predictions
from regbench.fitted.term_mapping import UnmatchedTermsError
from regbench.formatting import join_quoted_names
from regbench.inputs.problem import Problem
from regbench.porting.fixed_effects import judge_effects_result
from regbench.porting.formulas import uses_batch_statistic
from regbench.porting.mismatches import add_mismatch_notes, judge_with_differences
from regbench.porting.model_inputs import (
    convert_binomial_counts,
    convert_class_labels,
    iter_features_with_indexes,
    load_problem,
    recode_terms,
    requires_penalty,
    transform_arguments,
)
from regbench.porting.model_statistics import read_statistics
from regbench.porting.objectives import (
    adopt_intercept_penalty,
    adopt_penalty,
    adopt_row_values,
    describe_objective,
    names_objective,
    select_default_options,
)
from regbench.porting.problems import (
    NoReferenceError,
    adopt_positive_class,
    align_positive_class,
    encode_positive_class,
)
from regbench.protocol import MODEL_PRESETS, Array, Fit
from regbench.results.schema import FAILING_VERDICTS, RunResults, Verdict
from regbench.runner.verification import judge_answer
from regbench.views import Results
from regbench.worker import answers

TERMS_ADVICE = (
    "Pass as X the columns that it was fitted to, or describe its terms with `formula`, "
    "`features` or `categorical`."
)
_COMPARE_ADVICE = "To compare it with another model, use regbench.compare_models(first, second, X)."


def verify_model(
    model: Any, /, X: Any, y: Any = None, *, weights: Any = None, **options: Any
) -> Results:
    """Judge a fitted model against the exact solution, with no refit and no timing.

    model: a scikit-learn estimator or pipeline, a statsmodels, pyfixest or `PanelOLS` result, an
        `nn.Module`, a Keras model, a `predict` function, `(intercept, coef)`, or a mapping or
        Series of coefficients by term. It is not modified.
    X, y, weights: the data that it was fitted to, as for `compare`. X may be sparse or, for a
        pipeline, a list of documents.
    options: those of `compare` that define the problem and the tolerance, such as `formula`,
        `model`, `alpha`, `offset`, `cov_type`, `rtol` and `stderr_tol`. Without `model` and
        `alpha`, the objective is the one that the model declares. `dtype` defaults to its own.

    Raises `InputError` if the model's objective has no reference, if it is not linear in the
    terms of X, or if it has other terms.
    """
    if getattr(model, "ndim", None) == 2 or isinstance(model, str):
        raise InputError("The model comes first: write verify_model(model, X, y).")
    options = {"y": options.pop("target", None) if y is None else y, "weights": weights, **options}
    with spell_options_as_keywords():
        try:
            return Results.from_run(judge_model(model, X, options))
        except NoReferenceError as error:
            name = get_model_name(unwrap_predict_method(model))
            raise NoReferenceError(f"Cannot judge {name}: {error}. {_COMPARE_ADVICE}") from None


def judge_model(
    user_model: Any, X: Any, options: Mapping[str, Any], positive_class: str | None = None
) -> RunResults:
    """`options` include y. `positive_class` applies to a model that declares no objective."""
    options = {name: value for name, value in options.items() if value is not None}
    argument, model = user_model, unwrap_predict_method(user_model)
    name, owner = get_model_name(model), model.__self__ if inspect.ismethod(model) else model
    with _explain_errors(name):
        if fixed_effects.is_effects_result(model):
            return judge_effects_result(model, X, options)
        declaration = read_declaration(model)
        if not declaration.family_name:
            declaration = replace(declaration, positive_class=positive_class)
        options = convert_binomial_counts(declaration, options)
        X, options = convert_class_labels(declaration, X, options)
        is_weighted = "weights" in options or declaration.class_weights  # a scaler may ignore them
        compares_scaler = "standardize" in options and not is_weighted
        if compares_scaler and only_standardizes(owner, bool(declaration.intercept)):
            declaration = replace(declaration, standardize=True, has_transforms=False)
        is_split = declaration.has_transforms or not declaration.standardize
        transformed = transform_arguments(owner, X, options) if is_split else None
        if declaration.has_transforms and declaration.penalty and not transformed:
            declaration = replace(declaration, penalty=None)  # it applies to other columns
        if requires_penalty(owner, transformed["X"] if transformed else X):
            declaration = replace(declaration, has_default_penalty=False)
        defaults = select_default_options(declaration, options)
    request, problem = load_problem(declaration, defaults | (transformed or {"X": X, **options}))
    declaration = encode_positive_class(declaration, problem, (transformed or options).get("y"))
    request = replace(request, explicit_model="model" in options)
    with _explain_errors(name):
        problem = adopt_row_values(declaration, problem)
    declaration, problem = adopt_positive_class(declaration, problem)
    request, problem = adopt_penalty(declaration, request, problem, options)

    # `source` has the coefficients for the terms, and `argument` makes the user's predictions.
    if inspect.isfunction(model) and hasattr(X, "detach"):
        argument = wrap_tensor_function(model, X)
    source = declaration.estimator if transformed else argument
    context = _build_context(unwrap_predict_method(source), problem, request.cov_type, X)
    if declaration.link and declaration.family:  # the user may have named another link
        context = replace(context, family=declaration.family)
    needs_raw_rows = transformed or uses_batch_statistic(declaration, X)
    prediction_context = _bind_raw_rows(context, X, problem) if needs_raw_rows else context
    if (recoded := recode_terms(declaration, problem)) is not problem:
        problem = recoded
        if not frameworks.is_own_model(model):  # whose coefficients are read without predicting
            source = declaration.estimator.intercept_, declaration.estimator.coef_
        context = replace(context, X=problem.X, structure=build_term_structure(problem))
    try:
        with _explain_errors(name, problem):
            own_fit, dtype = _read_model(source, context)
    except InputError:  # the model may use a column that was left out as a row index
        for features in iter_features_with_indexes(request, problem):
            with suppress(InputError):
                return judge_model(user_model, X, {**options, "features": features}, positive_class)
        raise
    estimator, parameters = identify_estimator(owner)
    converged = own_fit.converged and declaration.converged
    own_fit = replace(own_fit, estimator=estimator, parameters=parameters, converged=converged)
    fit, notes = align_positive_class(declaration, own_fit, problem)
    is_negated = fit is not own_fit
    objective = describe_objective(declaration, problem, is_split=bool(transformed))
    # liblinear and a scalar alpha are the usual ways to an L1 penalty, so their objective is kept.
    is_named = {"model", "alpha", "intercept", "standardize"} & options.keys()
    if declaration.intercept_penalty and problem.model.penalty.l1 and not is_named:
        declaration, problem, fit = adopt_intercept_penalty(declaration, problem, fit)
    statistics, unjudged = None, list[str]()
    if frameworks.is_statsmodels_result(model):
        statistics, unjudged = read_statistics(model, fit, context, is_negated)
    problem = replace(problem, notes=(*problem.notes, *notes))
    request = replace(request, dtype=request.dtype if "dtype" in options else dtype)

    judge_fit = partial(
        judge_answer,
        *(request, problem, name, request.dtype, fit),
        declared_cov_type=declaration.cov_type,
        objective=objective,
        rounding=statistics,
    )
    judge_with_options = partial(judge_model, argument, X, positive_class=positive_class)
    run = judge_with_differences(declaration, problem, options, judge_fit, judge_with_options)
    (problem_result,) = run.problems
    (result,) = problem_result.results
    is_undeclared = estimator and declaration.penalty is None and not names_objective(options)
    if is_undeclared and result.verdict in (*FAILING_VERDICTS, Verdict.CLOSE):
        raise NoReferenceError(
            f"it does not declare its objective for X, and it differs from plain "
            f"{problem.model.family.label}. If you know its objective, pass `model` and `alpha`"
        )
    result = replace(result, unjudged=tuple(dict.fromkeys([*result.unjudged, *unjudged])))
    problem = replace(problem, model=problem_result.model)  # with any estimated θ
    predictions = compute_predictions(argument, prediction_context)
    result = judge_predictions(
        result, fit, predictions, problem, problem_result.reference, request, is_negated
    )
    results = (
        add_mismatch_notes(result, declaration.estimator if transformed else model, problem),
    )
    return replace(run, problems=(replace(problem_result, results=results),))


def get_model_name(model: Any) -> str:
    if fixed_effects.is_effects_result(model):
        return fixed_effects.get_estimator_name(model)
    if frameworks.is_statsmodels_result(model):
        return type(model.model).__name__
    if isinstance(model, tuple | list) or hasattr(model, "items"):
        return "coefficients"
    return str(getattr(model, "__name__", type(model).__name__)).replace("<lambda>", "predict")


def wrap_tensor_function(predict: Callable[[Any], Any], tensor: Any) -> Callable[[Array], Any]:
    """Call `predict` with PyTorch tensors of the dtype and device that the caller's X has."""
    return lambda rows: predict(tensor.new_tensor(rows))


def _build_context(model: Any, problem: Problem, cov_type: str, X: Any) -> ExtractionContext:
    """`X` is the caller's argument, whose type and dtype the model is assumed to take."""
    is_function = callable(model) and not hasattr(model, "predict")
    needs_frame = hasattr(X, "columns") if is_function else problem.source is not None
    needs_frame = needs_frame and bool(problem.codings or not problem.design.is_sparse)
    selects_by_name = not is_function and not is_read_by_position(model)
    is_single = "float32" in str(getattr(X, "dtype", ""))
    return ExtractionContext(
        X=problem.X.astype("float32" if is_single else "float64", copy=False),
        structure=build_term_structure(problem),
        family=problem.model.family,
        cov_type=cov_type,
        frame=problem.to_source_frame(all_columns=selects_by_name) if needs_frame else None,
        checks_predictions=True,
    )


def _bind_raw_rows(context: ExtractionContext, X: Any, problem: Problem) -> ExtractionContext:
    """Return `context` for a whole pipeline or formula, which takes the rows of the caller's X."""
    import pandas as pd

    rows, structure = problem.source_row_numbers - 1, replace(context.structure, terms=())
    if hasattr(X, "columns"):
        frame = X if hasattr(X, "iloc") else pd.DataFrame({name: X[name] for name in X.columns})
        return replace(
            context, X=frame.to_numpy()[rows], frame=frame.iloc[rows], structure=structure
        )
    values = X.iloc[rows] if hasattr(X, "iloc") else convert_to_rows(X)[rows]
    return replace(context, X=values, frame=None, structure=structure)


def _read_model(model: Any, context: ExtractionContext) -> tuple[Fit, str]:
    """Return the model's validated answer and its dtype."""
    if inspect.isclass(model):
        raise InputError("it is a class, not a fitted model. To fit it, use regbench.compare")
    fit, dtype = extract_fit(model, context)
    answer = answers.add_description(answers.normalize_answer(fit, context.X.shape[1]), fit)
    return replace(answer, method=answer.method or "fitted elsewhere, and judged as it is"), dtype


@contextmanager
def _explain_errors(name: str, problem: Problem | None = None) -> Iterator[None]:
    """Convert an exception from reading the model `name` to an `InputError` with advice."""
    try:
        yield
    except NoReferenceError:
        raise
    except (NonlinearModelError, UnmatchedTermsError) as error:
        advice = TERMS_ADVICE
        if isinstance(error, NonlinearModelError):
            if problem and problem.model.family.is_least_squares:
                kinds = [k for k, p in MODEL_PRESETS.items() if not p.family.is_least_squares]
                advice += f" For a GLM, pass model={' or '.join(map(repr, kinds))}."
            advice += f" {_COMPARE_ADVICE}"
        raise InputError(f"Cannot judge {name}: {error}. {advice}") from None
    except InputError as error:
        raise InputError(f"Cannot judge {name}: {str(error).rstrip('.')}.") from None
    except Exception as error:  # from the model's own code, or from the shapes of its parameters
        terms = (
            problem and f" on the {len(problem.terms)} term(s) {join_quoted_names(problem.terms)}"
        )
        raise InputError(
            f"Cannot judge {name}{terms or ''}. {type(error).__name__}: {error}"
        ) from error
