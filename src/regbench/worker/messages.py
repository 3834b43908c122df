"""The requests and replies that the parent and a worker exchange, and their serialisation.

Each request type is parameterised by its reply type. Any request may get a `Failure` instead.
"""

from __future__ import annotations

import io
import math
import pickle
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar

import numpy as np

from regbench.protocol import Array, Fit, Model, SolverControl, SolverSettings
from regbench.terms import TermStructure

Reply = TypeVar("Reply")
_PICKLE_PROTOCOL = 5  # the highest that Python 3.9 reads


class FailureKind(Enum):
    ERROR = "error"  # the backend raised an exception, or its process died
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"  # the backend cannot handle this task or device
    MISSING_LIBRARY = "missing-library"  # an optional library is not installed
    MISSING_MODULE = "missing-module"  # any other import at start-up found no module
    INVALID_BACKEND = "invalid-backend"  # the object is missing, or is unusable as a backend


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    message: str
    warnings: tuple[str, ...] = ()  # raised by the first fit before it failed
    library: str = ""  # the top-level module, for MISSING_LIBRARY
    python_version: tuple[int, int] | None = None  # the worker's, for MISSING_LIBRARY
    unredacted_message: str = field(default="", repr=False)  # for the terminal only


@dataclass(frozen=True)
class ModuleSource:
    module: str
    attribute: str
    optional_modules: tuple[str, ...] = ()  # the entry point's extras


@dataclass(frozen=True)
class FileSource:
    path: str
    attribute: str


@dataclass(frozen=True)
class PickleSource:
    payload: bytes
    modules: tuple[str, ...] = ()  # that the pickled objects come from or import


@dataclass(frozen=True)
class Capabilities:
    """The backend's declarations, and the environment that it runs in."""

    models: tuple[str, ...]
    weighted: bool
    supports_offset: bool
    supports_sparse: bool
    supports_absorbed: bool
    supports_glm_l1: bool
    uses_preprocessing: bool
    devices: tuple[str, ...]
    dtypes: tuple[str, ...]
    copies: float
    own_solver: bool
    needs_source_columns: bool
    import_seconds: float
    python_version: str
    versions: dict[str, str]
    blas_builds: tuple[str, ...]
    literals: tuple[str, ...] = ()  # of its fit function, for `redact_message`
    is_pipeline: bool = False  # True if it answers a `TransformRequest`
    # The models whose objective regbench can set; empty if the backend has it hard-coded.
    configurable_models: tuple[str, ...] = ()


@dataclass(frozen=True)
class ArrayLayout:
    """The location of one array in the shared file."""

    shape: tuple[int, ...]
    dtype: str
    byte_offset: int
    is_fortran: bool

    def map_array(self, buffer: Any) -> Array:
        order: Any = "F" if self.is_fortran else "C"
        return np.ndarray(self.shape, self.dtype, buffer, self.byte_offset, order=order)


@dataclass(frozen=True)
class SparseLayout:
    """The location of a `csr_array` in the shared file."""

    shape: tuple[int, int]
    parts: tuple[ArrayLayout, ...]  # data, indices, indptr

    def map_array(self, buffer: Any) -> Any:
        from scipy.sparse import csr_array

        return csr_array(tuple(part.map_array(buffer) for part in self.parts), shape=self.shape)

    def build_dense_array(self, buffer: Any) -> Array:
        """Needs no SciPy, which the backend's interpreter may lack."""
        data, indices, indptr = (part.map_array(buffer) for part in self.parts)
        values = np.zeros(self.shape, data.dtype)
        values[np.repeat(np.arange(len(values)), np.diff(indptr)), indices] = data
        return values


@dataclass(frozen=True)
class SourceColumns:
    """The source table's feature columns, in a form that any version of pandas can rebuild."""

    values: dict[Any, list[Any]]
    dtypes: dict[Any, str]

    def to_frame(self, float_dtype: Any) -> Any:
        import pandas as pd

        dtypes = {k: float_dtype if v.startswith("float") else v for k, v in self.dtypes.items()}
        dtypes = {k: v for k, v in dtypes.items() if v != "str"}  # pandas 2 would write "nan"
        return pd.DataFrame({k: pd.Series(v, dtype=dtypes.get(k)) for k, v in self.values.items()})


@dataclass(frozen=True)
class LoadReply:
    transfer_seconds: float
    loaded_bytes: int
    solvers: dict[str, SolverControl]  # those that can fit the task


@dataclass(frozen=True)
class FirstFitReply:
    seconds: float
    fit: Fit
    host_bytes: int | None  # None if the fit ran in another process
    device_bytes: int | None
    includes_setup: bool  # True if this was the worker's first fit, or it imported a module
    modifies_data: bool = False


@dataclass(frozen=True)
class MemoryReply:
    host_bytes: int
    retained_bytes: int
    new_fits: tuple[Fit, ...]  # answers that no earlier reply for this task contained


@dataclass(frozen=True)
class SampleReply:
    seconds: float  # the mean time of one fit
    new_fits: tuple[Fit, ...]


@dataclass(frozen=True)
class TransformReply:
    names: list[str]
    X: Array
    test_X: Array | None
    model: Model | None  # the objective that the last step declares


class WorkerRequest(Generic[Reply]):
    """The base class of requests."""


@dataclass(frozen=True)
class StartRequest(WorkerRequest[Capabilities]):
    source: ModuleSource | FileSource | PickleSource
    options: dict[str, Any]
    device: str
    thread_count: int
    is_external: bool  # True in an interpreter that need not have regbench's dependencies


@dataclass(frozen=True)
class LoadRequest(WorkerRequest[LoadReply]):
    # By `Task` field, and "inputs" if X is a pipeline's output.
    arrays: dict[str, ArrayLayout | SparseLayout]
    model: Model
    rtol: float
    cov_type: str
    structure: TermStructure
    source_columns: SourceColumns | None = None  # only for a backend that needs them
    is_private: bool = False  # True to redact this worker's messages from now on
    solver: SolverSettings | None = None  # overrides the backend's options
    # From earlier fits with these settings, if a `SampleRequest` follows without a first fit.
    modifies_data: bool = False
    fastest_seconds: float = math.inf


@dataclass(frozen=True)
class TransformRequest(WorkerRequest[TransformReply]):
    """Fit a pipeline to the loaded task, and return the columns that its last step receives."""

    test_rows: Array | SourceColumns | None


@dataclass(frozen=True)
class FirstFitRequest(WorkerRequest[FirstFitReply]):
    """Fit once, and record the warnings and the peak memory."""

    is_last: bool = False  # no fit follows, so the data are assumed modified, and not compared


@dataclass(frozen=True)
class DescribeRequest(WorkerRequest[Fit]):
    """Return the first fit with the details that `Backend.describe` adds."""


@dataclass(frozen=True)
class MemoryRequest(WorkerRequest[MemoryReply]):
    refit: bool  # False keeps the first fit's peak, and measures only the retained memory


@dataclass(frozen=True)
class SampleRequest(WorkerRequest[SampleReply]):
    warm_up_seconds: float
    sample_seconds: float


@dataclass(frozen=True)
class UnloadRequest(WorkerRequest[None]):
    """Free the task's host and device memory."""


class _PortablePickler(pickle.Pickler):
    """Pickles arrays as bytes, because NumPy 1 cannot load the pickles of NumPy 2."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return _build_array, (value.tobytes(), value.dtype.str, value.shape)
        if isinstance(value, np.generic):
            item = value.item()
            return type(item), (item,)
        return NotImplemented


def _build_array(data: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    return np.frombuffer(data, dtype).reshape(shape).copy()


def serialize_message(message: object) -> bytes:
    """Return bytes that `pickle.loads` reads in every supported Python and NumPy version."""
    buffer = io.BytesIO()
    _PortablePickler(buffer, _PICKLE_PROTOCOL).dump(message)
    return buffer.getvalue()
