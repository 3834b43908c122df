"""Call an ONNX Runtime `InferenceSession` like a prediction method, without importing it."""

from __future__ import annotations

from typing import Any

import numpy as np

from regbench.errors import InputError
from regbench.protocol import Array

_DTYPE_BY_ELEMENT_TYPE = {"float": "float32", "double": "float64", "string": "object"}
_MAX_BATCH_SIZE = 3  # of the subsets of rows on which predictions are repeated


def is_session(value: Any) -> bool:
    return all(hasattr(type(value), name) for name in ("run", "get_inputs", "get_outputs"))


def _get_dtype(node: Any) -> str:
    """Convert a type such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    element_type = str(node.type).rpartition("(")[2].rstrip(")")
    return _DTYPE_BY_ELEMENT_TYPE.get(element_type, element_type)


def get_precision(session: Any) -> str:
    nodes = [*session.get_inputs(), *session.get_outputs()]
    return "float32" if {"float32", "float16"} & set(map(_get_dtype, nodes)) else "float64"


def list_output_names(session: Any) -> list[str]:
    """Return the name of the first floating-point output, then that of the first label output."""
    scores = [node.name for node in session.get_outputs() if "float" in _get_dtype(node)]
    labels = [node.name for node in session.get_outputs() if node.name not in scores]
    return [*scores[:1], *labels[:1]]


def compute_output(session: Any, output_name: str, rows: Any) -> Array:
    """Return one output for `rows`: a matrix, or a frame with a column for each of the inputs."""
    inputs = session.get_inputs()
    if inputs[0].shape[:1] == [1] and len(rows) > 1:  # exported with a fixed batch size
        batches = (rows[index : index + 1] for index in range(len(rows)))
        return np.vstack([compute_output(session, output_name, batch) for batch in batches])
    feed = {}
    for node in inputs:
        values = np.asarray(rows[node.name] if hasattr(rows, "columns") else rows, _get_dtype(node))
        feed[node.name] = values.reshape(-1 if len(node.shape) == 1 else (len(rows), -1))
    (output,) = session.run([output_name], feed)
    if isinstance(output, list):  # ZipMap: the probability of each class, for each row
        return np.array([[row[label] for label in sorted(row)] for row in output], "float32")
    # A session does not list its classes, and labels that are all 1 may be the lower of 1 and 2.
    is_ambiguous = len(rows) > _MAX_BATCH_SIZE and (output == 1).all()
    if output.dtype.kind != "f" and (is_ambiguous or not np.isin(output, (-1, 0, 1)).all()):
        raise InputError("its labels do not say which class is positive")
    return np.asarray(output)
