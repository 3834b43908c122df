"""Why a backend skips a problem: a capability that it lacks, or too little free memory."""

import math
from collections.abc import Sequence

import numpy as np

from regbench.execution.process import WorkerError
from regbench.inputs.problem import Problem
from regbench.protocol import MAX_TERMS, Array
from regbench.resources import get_free_memory
from regbench.worker.messages import Capabilities, Failure, FailureKind

_MIN_CHECKED_BYTES = 2**26  # a smaller allocation is attempted without reading the free memory


def estimate_fit_bytes(capabilities: Capabilities, problem: Problem, dtype: str) -> float:
    design, item_size = problem.design, np.dtype(dtype).itemsize
    if design.is_sparse and capabilities.supports_sparse:
        return capabilities.copies * design.stored_count * (item_size + 4)  # an int32 index each
    return (capabilities.copies + design.is_sparse) * math.prod(design.shape) * item_size


def build_skip_error(reason: str) -> WorkerError:
    return WorkerError(Failure(FailureKind.UNSUPPORTED, reason))


def get_skip_reason(
    capabilities: Capabilities | None,
    problem: Problem,
    dtype: str,
    timed_out_shapes: Sequence[tuple[str, int, int]] = (),
) -> str | None:
    """Each of `timed_out_shapes` is a dtype, a row count and a term count."""
    row_count, term_count = problem.design.shape
    assert capabilities
    if problem.model.kind not in capabilities.models:
        return f"it does not fit {problem.model.kind}, only {', '.join(capabilities.models)}"
    if problem.weights is not None and not capabilities.weighted:
        return "it takes no weights"
    is_least_squares = problem.model.family.is_least_squares
    subtracts_offset = is_least_squares and capabilities.uses_preprocessing
    if problem.offset is not None and not (capabilities.supports_offset or subtracts_offset):
        return "it takes no offset"
    if problem.model.penalty.l1 and not (is_least_squares or capabilities.supports_glm_l1):
        return "it takes no L1 penalty in a GLM"
    if not (capabilities.supports_sparse or problem.design.can_densify):
        dense_bytes = row_count * term_count * np.dtype(dtype).itemsize
        return f"it takes no sparse X, and a dense copy would need {dense_bytes / 2**30:,.2f} GiB"
    if term_count > MAX_TERMS and not capabilities.supports_sparse:
        return f"it takes no sparse X, and a dense X has a limit of {MAX_TERMS:,} terms"
    if dtype not in capabilities.dtypes:
        return f"it does not compute in {dtype}"
    if any(
        failed_dtype == dtype and failed_row_count <= row_count and failed_term_count <= term_count
        for failed_dtype, failed_row_count, failed_term_count in timed_out_shapes
    ):
        return "it timed out on a smaller size"
    arrays = (problem.X, problem.y)
    if dtype == "float32" and not all(map(_is_in_float32_range, arrays)):
        return "the data are outside the range of float32"
    return None


def _is_in_float32_range(values: Array) -> bool:
    largest, limits = max(values.max(), -values.min()), np.finfo("float32")
    return not largest or float(limits.tiny) < largest < float(limits.max)


def check_free_memory(required_bytes: float) -> WorkerError | None:
    if required_bytes < _MIN_CHECKED_BYTES or required_bytes < (free_bytes := get_free_memory()):
        return None
    return build_skip_error(
        f"it would need about {required_bytes / 2**30:.1f} GiB of memory, "
        f"and {free_bytes / 2**30:.1f} GiB is free"
    )
