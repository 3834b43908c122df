"""A pipeline as a backend: it is fitted and timed whole, and its last step gives the answer."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.arrays import compute_column_maxima
from regbench.errors import InputError
from regbench.fitted import pipelines
from regbench.fitted.extraction import extract_fit
from regbench.fitted.objectives import read_declaration
from regbench.fitted.prediction_methods import ExtractionContext
from regbench.protocol import DEFAULT_TOLERANCES, Array, Fit, Task, Unsupported
from regbench.worker.messages import SourceColumns, TransformReply
from regbench.worker.model_adapters import EstimatorAdapter, LoadedCall


class PipelineAdapter(EstimatorAdapter):
    adapts_pipeline = True
    inputs: Array | None = None  # set before each `load`, if `Task.X` has the transformed columns

    def load(self, task: Task) -> LoadedCall:
        rows = self.source_columns or (task.X if self.inputs is None else self.inputs)
        return replace(super().load(task), features=self._convert_rows(rows, task))

    def _convert_rows(self, rows: Array | SourceColumns, task: Task) -> Any:
        if not isinstance(rows, SourceColumns):
            return rows
        frame = rows.to_frame(task.X.dtype)
        is_vectorizer = pipelines.has_vectorizer(self.estimator)
        if is_vectorizer and frame.shape[1] == 1 and not self.needs_source_columns:
            return frame.iloc[:, 0]  # iterating over a frame yields its column names
        was_array = list(frame) == [f"x{index}" for index in range(frame.shape[1])]
        return frame.to_numpy(copy=True) if was_array and not self.needs_source_columns else frame

    def transform_inputs(
        self, data: LoadedCall, test_rows: Array | SourceColumns | None
    ) -> TransformReply:
        """Fit twice, because one problem must describe every later fit."""
        models = [self.fit(replace(data, features=copy.deepcopy(data.features))) for _ in range(2)]
        terms = None if self.source_columns else list(data.task.terms)
        try:
            (X, names), (other, _) = (
                pipelines.transform_columns(fit.native, data.features, terms) for fit in models
            )
        except InputError as error:
            raise Unsupported(str(error)) from None
        tolerance = DEFAULT_TOLERANCES[str(data.task.X.dtype)] * compute_column_maxima(X)
        if X.shape != other.shape or (compute_column_maxima(X - other) > tolerance).any():
            raise Unsupported("its transformed columns differ between fits; set each random_state")
        declaration = read_declaration(models[0].native)
        model = declaration.convert_penalty(X.shape[0], data.task.total_weight)
        if test_rows is None:
            return TransformReply(names, X, None, model)
        rows = self._convert_rows(test_rows, data.task)
        test_X = pipelines.transform_columns(models[0].native, rows)[0]
        return TransformReply(names, X, test_X, model)

    def extract_fit(self, data: LoadedCall, fit: Fit) -> Fit:
        if self.inputs is None:
            return super().extract_fit(data, fit)
        task, last_step = data.task, pipelines.list_steps(fit.native)[-1][1]
        context = ExtractionContext(
            task.X, self.structure, task.model.family, task.cov_type, was_fitted_on_array=True
        )
        return replace(extract_fit(last_step, context)[0], native=fit.native)

    def _build_context(self, data: LoadedCall) -> ExtractionContext:
        """The whole pipeline predicts from its inputs, whatever its outputs are named."""
        context, rows = super()._build_context(data), data.features
        if self.inputs is None:
            return context
        X, frame = (
            (np.empty((len(rows), 0), context.X.dtype), rows)
            if hasattr(rows, "columns")
            else (rows, None)
        )
        return replace(context, X=X, frame=frame, structure=replace(self.structure, terms=()))
