"""Backends that call a user's function or estimator, and read the model that it produces."""

from __future__ import annotations

import copy
import inspect
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from regbench.fitted import configuration, frameworks
from regbench.fitted.extraction import extract_fit
from regbench.fitted.identification import identify_estimator
from regbench.fitted.prediction_methods import ExtractionContext, unwrap_predict_method
from regbench.fitted.predictions import compute_predictions
from regbench.protocol import MODEL_PRESETS, MODELS, Backend, Fit, Model, Task, Unsupported
from regbench.terms import TermStructure
from regbench.worker import cuda_driver
from regbench.worker.messages import SourceColumns

_MAX_METHOD_LENGTH = 200


@dataclass(frozen=True)
class LoadedCall:
    """The arguments of one fit."""

    task: Task
    features: Any  # `task.X`, or the source table as a DataFrame
    keywords: dict[str, Any]
    estimator: Any = None  # with the problem's parameters set
    translation: str = ""


class ModelAdapter(Backend):
    """`fit` returns only the model, in `Fit.native`. `extract_fit` reads it outside the timing."""

    models = MODELS  # the objective may be hard-coded; if it differs, the verdict says so
    adapts_models = True
    supports_glm_l1 = True
    supports_sparse = True
    uses_preprocessing = False
    needs_source_columns = False
    structure: TermStructure  # this and `source_columns` are set before each `load`
    source_columns: SourceColumns | None

    def extract_fit(self, data: LoadedCall, fit: Fit) -> Fit:
        extracted = extract_fit(fit.native, self._build_context(data))[0]
        return extracted if extracted is fit.native else replace(extracted, native=fit.native)

    def describe(self, data: LoadedCall, fit: Fit) -> Fit:
        if not fit.estimator:  # a function that returns a `Fit` may set it
            estimator, parameters = identify_estimator(unwrap_predict_method(fit.native))
            fit = replace(fit, estimator=estimator, parameters=parameters)
        return replace(fit, predictions=compute_predictions(fit.native, self._build_context(data)))

    def _build_context(self, data: LoadedCall) -> ExtractionContext:
        task = data.task
        frame = data.features if self.needs_source_columns else None
        context = ExtractionContext(
            task.X, self.structure, task.model.family, task.cov_type, frame, frame is None
        )
        return replace(context, received_cov_type=data.keywords.get("cov_type") == task.cov_type)


def _wrap_model(model: Any) -> Fit:
    """Keep the device and the timing of a `Fit`, which the worker checks before extraction."""
    if isinstance(model, Fit):
        return replace(model, native=model)
    return Fit(math.nan, np.empty(0), native=model)


def _find_weights_parameter(parameters: Collection[str]) -> str | None:
    return next((name for name in ("sample_weight", "weights") if name in parameters), None)


class FunctionAdapter(ModelAdapter):
    """`fit(X, y, ...)`. The keywords in its signature declare what else it supports."""

    device = "cpu"

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        bound_keywords = function.keywords if isinstance(function, partial) else {}
        self.function, self.options = function, {**bound_keywords, **options}
        self.parameters = list(inspect.signature(function).parameters)
        self.weighted = _find_weights_parameter(self.parameters) is not None
        self.supports_offset = "offset" in self.parameters
        self.supports_absorbed = "absorbed" in self.parameters
        self.configurable_models = MODELS if "model" in self.parameters else ()
        if "device" in self.options:
            is_gpu = re.match(r"cuda|gpu|\d+$", str(self.options["device"]), re.IGNORECASE)
            self.devices = ("cuda" if is_gpu else "cpu",)
        elif "device" in self.parameters:
            self.devices = ("cpu", "cuda")

    def start(self, device: str, threads: int) -> None:
        self.device = device
        if device == "cuda":
            cuda_driver.load_driver()

    def synchronize(self) -> None:
        if self.device == "cuda":
            cuda_driver.synchronize_devices()

    def load(self, task: Task) -> LoadedCall:
        if not task.intercept and task.absorbed is None and "fit_intercept" not in self.parameters:
            raise Unsupported("it takes no fit_intercept keyword, and the problem has no intercept")
        available: dict[str, Any] = {
            "fit_intercept": task.intercept,
            "model": task.model.kind,
            "sample_weight": task.weights,
            "weights": task.weights,
            "offset": task.offset,
            "cov_type": task.cov_type,
            "clusters": task.clusters,
            "absorbed": task.absorbed,
            "terms": task.terms,
            "device": self.device,
            **configuration.list_family_options(task.model),
        }
        if configuration.takes_alpha(task.model):
            available.update(alpha=task.model.alpha, l1_ratio=task.model.l1_ratio)
        keywords = {k: v for k, v in available.items() if k in self.parameters and v is not None}
        return LoadedCall(task, task.X, {**keywords, **self.options})

    def fit(self, data: LoadedCall) -> Fit:
        fit = _wrap_model(self.function(data.features, data.task.y, **data.keywords))
        if self.device == "cuda" and not fit.device and cuda_driver.list_used_devices():
            return replace(fit, device="cuda")
        return fit

    def describe(self, data: LoadedCall, fit: Fit) -> Fit:
        function = self.function.func if isinstance(self.function, partial) else self.function
        name = getattr(function, "__name__", type(function).__name__)
        return replace(super().describe(data, fit), method=fit.method or f"your function {name}")


class EstimatorAdapter(ModelAdapter):
    """An estimator in scikit-learn's style. Parameters that the user left get the problem's."""

    def __init__(self, estimator: Any, option_names: Collection[str], is_configured: bool) -> None:
        """`is_configured` is True if the user, not regbench, called the constructor."""
        self.estimator, self.option_names = estimator, option_names
        self.is_configured = is_configured
        self.prefix, final_step = frameworks.get_final_step(estimator)
        fit_parameters = inspect.signature(final_step.fit).parameters
        self.weights_parameter = _find_weights_parameter(fit_parameters)
        self.weighted = self.weights_parameter is not None
        self.supports_offset = "offset" in fit_parameters
        self.needs_source_columns = _selects_columns_by_name(estimator)
        self.models = (
            tuple(
                kind
                for kind, (_, penalty) in MODEL_PRESETS.items()
                if not self._find_skip_reason(
                    Model(kind, penalty.alpha, penalty.l1_ratio, theta=1.0)
                )
            )
            or MODELS
        )  # `load` then gives the reason
        l1_models = (Model(kind, 1.0, ratio, theta=1.0) for kind in MODELS for ratio in (0.5, 1))
        self.supports_glm_l1 = not all(map(self._find_skip_reason, l1_models))
        # Only an unknown class accepts every model. On `ols`, an estimator keeps its penalty.
        excluded = MODELS if self.models == MODELS else ("ols",) * _has_penalty(final_step)
        self.configurable_models = tuple(kind for kind in self.models if kind not in excluded)

    def _find_skip_reason(self, model: Model) -> str | None:
        step = frameworks.get_final_step(self.estimator)[1]
        is_kept = partial(self._is_set_by_user, step)
        return configuration.find_skip_reason(model, step, is_kept, bool(self.prefix))

    def load(self, task: Task) -> LoadedCall:
        if reason := self._find_skip_reason(task.model):
            raise Unsupported(reason)
        estimator = copy.deepcopy(self.estimator)
        final_step = frameworks.get_final_step(estimator)[1]
        current = configuration.get_parameters(final_step)
        if not task.intercept and "fit_intercept" not in current:
            raise Unsupported("it has no fit_intercept parameter, and the problem has no intercept")
        is_classifier = any(base.__name__ == "ClassifierMixin" for base in type(final_step).__mro__)
        if is_classifier and task.model.family.is_binary and (task.y % 1).any():
            raise Unsupported("it is a classifier, and the target holds proportions")
        assigned, retained = [], []
        values: dict[str, Any] = {} if task.intercept else {"fit_intercept": False}
        values.update(configuration.translate_model(task.model, task.total_weight, final_step))
        for name, value in values.items():
            if not self._is_set_by_user(final_step, name):
                setattr(final_step, name, value)
                assigned.append(f"{self.prefix}{name}={value}")
            elif not np.array_equal(current[name], value):
                retained.append(f"{self.prefix}{name}={current[name]} (the problem's is {value})")
        clauses = (("set on the estimator", assigned), ("kept as you set it", retained))
        translation = "; ".join(f"{label}: {', '.join(items)}" for label, items in clauses if items)
        arrays = {self.weights_parameter: task.weights, "offset": task.offset}
        keywords = {f"{self.prefix}{k}": v for k, v in arrays.items() if v is not None}
        if task.model.standardize and task.weights is not None:  # its scales are weighted
            prefixes = _iter_scaler_prefixes(estimator)
            keywords.update({f"{prefix}sample_weight": task.weights for prefix in prefixes})
        features = self.source_columns.to_frame(task.X.dtype) if self.source_columns else task.X
        return LoadedCall(task, features, keywords, estimator, translation)

    def _is_set_by_user(self, final_step: Any, name: str) -> bool:
        """A value counts as the user's if it is an option, or differs from the default."""
        if self.prefix + name in self.option_names:
            return True
        parameter = inspect.signature(type(final_step)).parameters.get(name)
        value = configuration.get_parameters(final_step)[name]
        is_default = parameter is not None and np.array_equal(parameter.default, value)
        return self.is_configured and not is_default

    def fit(self, data: LoadedCall) -> Fit:
        estimator = copy.deepcopy(data.estimator)  # otherwise a warm start would be timed
        estimator.fit(data.features, data.task.y, **data.keywords)
        return _wrap_model(estimator)

    def describe(self, data: LoadedCall, fit: Fit) -> Fit:
        task, estimator, r2 = data.task, fit.native, None
        # Only scikit-learn's regressors guarantee that `score` is R².
        score_name = getattr(getattr(type(estimator), "score", None), "__qualname__", "")
        has_r2 = score_name == "RegressorMixin.score" and task.model.family.is_least_squares
        if has_r2 and task.offset is None and np.isfinite(fit.coef).all():
            r2 = estimator.score(data.features, task.y, task.weights)
        has_repr = hasattr(estimator, "get_params")
        method = " ".join(repr(estimator).split()) if has_repr else type(estimator).__name__
        if len(method) > _MAX_METHOD_LENGTH:
            method = type(estimator).__name__
        fit = super().describe(data, fit)
        return replace(fit, r2=r2, translation=data.translation, method=f"{method}.fit")


def _iter_scaler_prefixes(estimator: Any, prefix: str = "") -> Iterator[str]:
    """Yield the parameter prefix of each `StandardScaler` step of a (nested) pipeline."""
    if type(estimator).__name__ == "StandardScaler":
        yield prefix
    for name, step in getattr(estimator, "steps", ()):
        yield from _iter_scaler_prefixes(step, f"{prefix}{name}__")


def _has_penalty(estimator: Any) -> bool:
    return bool(np.any(getattr(estimator, "alpha", 0)))


def _selects_columns_by_name(estimator: Any) -> bool:
    """Whether `estimator` contains a ColumnTransformer with names or a callable as a selector."""
    parameters = estimator.get_params() if hasattr(estimator, "get_params") else {}
    return any(
        callable(selector) or any(isinstance(item, str) for item in np.ravel(selector))
        for step in parameters.values()
        for _, _, selector in getattr(step, "transformers", ())
    )
