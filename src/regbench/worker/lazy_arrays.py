"""Wait for an answer that a library computes asynchronously or on demand, as JAX and Dask do."""

from __future__ import annotations

import gc
from collections.abc import Mapping
from contextlib import suppress
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from regbench.arrays import convert_to_array
from regbench.protocol import Fit

_HOST_TYPES = (np.ndarray, float, int, np.generic, str, bytes, type(None))
_UNSEARCHED_TYPES = (*_HOST_TYPES, type, ModuleType, FrameType)
_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "block_until_ready", "numpy")
_MAX_SEARCHED_OBJECTS = 5000  # the search is breadth-first, so a model's own arrays come first


def fetch_parameters(answer: Any) -> bool:
    """Copy the parameters in `answer` to the host. Return False if it does not expose them."""
    if isinstance(answer, _HOST_TYPES):
        return True
    if isinstance(answer, Fit):
        parameters: Any = (answer.intercept, answer.coef)
    elif isinstance(answer, (tuple, list)):
        parameters = answer
    elif isinstance(answer, Mapping):
        parameters = answer.values()
    elif _is_array(answer) or hasattr(answer, "__float__"):
        with suppress(TypeError, ValueError):  # the extraction reports an invalid answer
            convert_to_array(answer)
        return True
    else:
        from regbench.fitted import frameworks  # a built-in backend never returns a model

        estimator = frameworks.get_final_step(answer)[1]
        if (coef := getattr(estimator, "coef_", None)) is None:
            return False
        parameters = (coef, getattr(estimator, "intercept_", None))
    for value in parameters:
        fetch_parameters(value)
    return True


def find_lazy_arrays(model: Any) -> list[Any]:
    """Return the possibly unfinished arrays that `model`, an object or a closure, refers to."""
    from regbench.fitted import frameworks

    queue, visited_ids, arrays = [model], {id(model)}, []
    for value in queue:
        if _is_array(value):
            is_eager = frameworks.inherits_from(value, "pandas") or getattr(value, "is_cpu", False)
            arrays += [] if is_eager else [value]
        elif len(queue) < _MAX_SEARCHED_OBJECTS:
            for referent in _list_referents(value):
                if not isinstance(referent, _UNSEARCHED_TYPES) and id(referent) not in visited_ids:
                    visited_ids.add(id(referent))
                    queue.append(referent)
    return arrays


def _is_array(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in _ARRAY_PROTOCOLS)


def _list_referents(value: Any) -> list[Any]:
    """For a function, include only the globals that its code names."""
    if not isinstance(value, FunctionType):
        return gc.get_referents(value)
    named_globals = map(value.__globals__.get, value.__code__.co_names)
    return [value.__closure__, value.__defaults__, value.__kwdefaults__, *named_globals]


def wait_for_arrays(arrays: list[Any], design_shape: tuple[int, ...]) -> None:
    """Block until `arrays` are computed. A copy of the data is not transferred to the host."""
    row_count, term_count = design_shape
    for array in arrays:
        with suppress(Exception):  # a model can also hold deleted buffers and symbolic tensors
            shape = tuple(getattr(array, "shape", ()))
            is_design = len(shape) == 2 and shape[0] == row_count and shape[1] > 1
            is_parameter = np.prod(shape) <= term_count + 1
            if hasattr(array, "block_until_ready"):
                array.block_until_ready()
            elif is_parameter or not (is_design or getattr(array, "is_cuda", False)):
                convert_to_array(array)
