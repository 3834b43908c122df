"""The worker's request loop. One process serves one backend on one device."""

from __future__ import annotations

import gc
import os
import pickle
import re
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from time import thread_time
from typing import Any

from regbench.errors import InputError
from regbench.protocol import DEFAULT_TOLERANCES, Backend, Unsupported
from regbench.worker import loading, messages, versions
from regbench.worker.adapters import build_backend, find_explicit_penalty
from regbench.worker.answers import MAX_MESSAGE_LENGTH, AnswerShapeError, limit_warnings
from regbench.worker.messages import Capabilities, Failure, FailureKind, PickleSource, StartRequest
from regbench.worker.redaction import REDACTION_MARK, list_literals, redact_message
from regbench.worker.session import FitSession
from regbench.worker.solver_options import pop_solver_settings

_IMPORT_GC_THRESHOLD = 500_000  # collections take a tenth of an import, and free almost nothing
_HIDDEN_GPU_ADVICE = (
    ". A run on the CPU hides the GPU. To use one, pass a function fit(X, y, device) that computes "
    "on that device."
)


class Server:
    backend: Backend

    def __init__(self, shared_fd: int, write_stub: loading.StubWriter) -> None:
        self.shared_fd, self.write_stub = shared_fd, write_stub
        self.session: FitSession | None = None
        self.has_fitted = False
        self.is_private = False  # stays True, because a backend can retain an earlier task's data

    def handle_request(self, request: messages.WorkerRequest[Any]) -> object:
        """Return the reply to `request`, or a `Failure`."""
        try:
            return self._dispatch_request(request)
        except BaseException as error:  # includes SystemExit from a backend that calls exit()
            if isinstance(request, StartRequest) and isinstance(error, ModuleNotFoundError):
                return _build_import_failure(request, error)
            return self._build_failure(error)

    def _build_failure(self, error: BaseException) -> Failure:
        message = format_exception(error, self.is_private)
        unredacted = format_exception(error) if REDACTION_MARK in message else ""
        if isinstance(error, Unsupported):
            return Failure(FailureKind.UNSUPPORTED, message, unredacted_message=unredacted)
        is_on_cpu = self.session and self.device == "cpu" and hasattr(self.backend, "adapts_models")
        if is_on_cpu and re.search(r"No CUDA GPUs|cudaErrorNoDevice|no CUDA-capable", str(error)):
            message += _HIDDEN_GPU_ADVICE
        warnings = limit_warnings(self.session.warnings if self.session else [])
        return Failure(FailureKind.ERROR, message, warnings, unredacted_message=unredacted)

    def _dispatch_request(self, request: messages.WorkerRequest[Any]) -> object:
        if isinstance(request, StartRequest):
            return self._start_backend(request)
        if isinstance(request, messages.LoadRequest):
            self.is_private |= request.is_private
            solver = request.solver or pop_solver_settings(
                dict(self.options), self.backend.solvers, request.rtol
            )
            request = replace(request, is_private=self.is_private, solver=solver)
            self.session = None  # frees the previous task's data first
            self.session = FitSession(self.backend, self.device, self.shared_fd, request)
            return self.session.load_task()
        if isinstance(request, messages.UnloadRequest):
            self.session = None
            gc.collect()
            self.backend.release_device_memory()
            return None
        assert self.session, "no task is loaded"
        if isinstance(request, messages.TransformRequest):
            return self.session.transform_inputs(request)
        if isinstance(request, messages.FirstFitRequest):
            is_first_in_process, self.has_fitted = not self.has_fitted, True
            return self.session.run_first_fit(is_first_in_process, request.is_last)
        if isinstance(request, messages.DescribeRequest):
            return self.session.describe_first_fit()
        if isinstance(request, messages.MemoryRequest):
            return self.session.measure_peak_memory(request.refit)
        assert isinstance(request, messages.SampleRequest), request
        return self.session.measure_sample(request.warm_up_seconds, request.sample_seconds)

    def _start_backend(self, request: StartRequest) -> Capabilities | Failure:
        start_time = thread_time()  # CPU time, because the workers import concurrently
        default_thresholds = gc.get_threshold()
        gc.set_threshold(_IMPORT_GC_THRESHOLD)
        try:
            target = loading.import_backend_object(request.source, self.write_stub)
        except InputError as error:
            return Failure(FailureKind.INVALID_BACKEND, str(error))
        try:
            is_pickled = isinstance(request.source, PickleSource)
            penalty = {} if is_pickled else find_explicit_penalty(target)
            self.options, options = request.options, {**penalty, **request.options}
            solvers = getattr(target, "solvers", ()) if hasattr(target, "list_solvers") else ()
            pop_solver_settings(options, solvers, DEFAULT_TOLERANCES["float64"])
            backend = build_backend(target, options)
        except (TypeError, ValueError) as error:
            return Failure(FailureKind.INVALID_BACKEND, str(error))
        self.backend, self.device = backend, request.device
        if request.device in backend.devices:
            backend.start(request.device, request.thread_count)
        import_seconds = thread_time() - start_time
        gc.freeze()  # otherwise a full collection traverses the whole library during some fit
        if gc.get_threshold()[0] == _IMPORT_GC_THRESHOLD:  # the backend has not set its own
            gc.set_threshold(*default_thresholds)
        return Capabilities(
            models=tuple(backend.models),
            weighted=bool(backend.weighted),
            supports_offset=bool(backend.supports_offset),
            supports_sparse=bool(backend.supports_sparse),
            supports_absorbed=bool(backend.supports_absorbed),
            supports_glm_l1=bool(backend.supports_glm_l1),
            uses_preprocessing=bool(backend.uses_preprocessing),
            devices=tuple(backend.devices),
            dtypes=tuple(backend.dtypes),
            copies=float(backend.copies),
            own_solver=bool(backend.own_solver),
            needs_source_columns=getattr(backend, "needs_source_columns", False),
            import_seconds=import_seconds,
            python_version=".".join(map(str, sys.version_info[:3])),
            versions=versions.collect_versions(request.source, backend),
            blas_builds=versions.list_blas_builds(),
            literals=list_literals(getattr(target, "fit", target)),
            is_pipeline=getattr(backend, "adapts_pipeline", False),
            configurable_models=tuple(getattr(backend, "configurable_models", backend.models)),
        )


def _build_import_failure(request: StartRequest, error: ModuleNotFoundError) -> Failure:
    message = format_exception(error)
    library = loading.find_missing_library(request, error.name or "")
    if not library:
        return Failure(FailureKind.MISSING_MODULE, message)
    version = sys.version_info.major, sys.version_info.minor
    return Failure(FailureKind.MISSING_LIBRARY, message, library=library, python_version=version)


def format_exception(error: BaseException, is_private: bool = False) -> str:
    """Return the type and message of `error`, and its outermost frame in the backend's code."""
    message = _redact_exception(error) if is_private else str(error)
    if isinstance(error, Unsupported):
        return message
    if isinstance(error, InputError):
        return f"Cannot judge its result: {message}"
    if isinstance(error, AnswerShapeError):
        return f"ValueError: {error}"
    text = f"{type(error).__name__}: {message[:MAX_MESSAGE_LENGTH]}".rstrip(": ")
    package = Path(__file__).parents[1]
    internal_prefixes = (*(str(package / n) for n in ("worker", "fitted", "arrays")), "<frozen")
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        is_import = path.parent.name == "importlib" or path.name.startswith("regbench_user_")
        if not is_import and not frame.filename.startswith(internal_prefixes):
            return f"{text} ({path.name}, line {frame.lineno})"
    return text


def _redact_exception(error: BaseException) -> str:
    """The message can be built in any frame, in a chained exception's, or in the constructor."""
    frames = [
        frame
        for exception in filter(None, (error, error.__cause__, error.__context__))
        for frame, _ in traceback.walk_tb(exception.__traceback__)
    ]
    modules = [str(frame.f_globals.get("__name__")) for frame in frames]
    if isinstance(error, Unsupported) and all(name.startswith("regbench.") for name in modules):
        return str(error)  # a built-in adapter's reason names only settings and versions
    code_objects = [frame.f_code for frame in frames]
    if constructor := getattr(type(error).__init__, "__code__", None):
        code_objects.append(constructor)
    own_constants = (  # another module's globals can hold data
        frame.f_globals.get(name)
        for frame, module in zip(frames, modules)
        if module.startswith("regbench.")
        for name in frame.f_code.co_names
    )
    return redact_message(str(error), code_objects, own_constants)


def serve_requests(socket_fd: int, shared_fd: int, write_stub: loading.StubWriter) -> None:
    """Answer requests until the parent closes the socket."""
    server = Server(shared_fd, write_stub)
    os.set_inheritable(socket_fd, False)
    with Connection(socket_fd) as connection:
        while True:
            try:
                request = pickle.loads(connection.recv_bytes())
            except EOFError:
                return
            connection.send_bytes(messages.serialize_message(server.handle_request(request)))
