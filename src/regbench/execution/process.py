"""The parent's handle on one worker process: start-up, calls with timeouts, and termination."""

import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any, cast

import psutil

import regbench
from regbench.errors import InputError, format_option
from regbench.execution.backend_spec import BackendSpec
from regbench.execution.environment import build_worker_environment
from regbench.worker import bootstrap
from regbench.worker.messages import (
    Capabilities,
    Failure,
    FailureKind,
    LoadRequest,
    StartRequest,
    WorkerRequest,
    serialize_message,
)
from regbench.worker.redaction import REDACTION_MARK, redact_message

# Each receives, in full, the messages that results hold in redacted form.
UNREDACTED_HANDLERS: list[Callable[[str], None]] = []
_MIN_START_TIMEOUT_SECONDS = 60
_POLL_INTERVAL_SECONDS = 0.5
_CLEANUP_TIMEOUT_SECONDS = 2
# A suspended worker cannot detect the parent's death. The watchdog can, as EOF on its stdin.
# It then does what `Worker.close` does. $0 is the worker's PID and $1 its temporary directory.
_WATCHDOG_SCRIPT = f"""read line
kill -s TERM -- "-$0"; kill -s CONT -- "-$0"; kill -s KILL "$0"; rm -rf -- "$1"
sleep {_CLEANUP_TIMEOUT_SECONDS}; kill -s KILL -- "-$0"; rm -rf -- "$1"
"""
_OUTPUT_TAIL_BYTES = 65536


def _add_redaction_advice(message: str) -> str:
    advice = (
        f"“{REDACTION_MARK}” may hold your data; a run with {format_option('points')} shows it."
    )
    return f"{message.rstrip('.')}. {advice}"


class WorkerError(Exception):
    """A backend gave no answer. `str()` of it is the cause that the result shows."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure, self.kind, self.warnings = failure, failure.kind, failure.warnings

    def __str__(self) -> str:
        return self.failure.message

    @property
    def is_skip(self) -> bool:
        return self.kind in (FailureKind.UNSUPPORTED, FailureKind.MISSING_LIBRARY)


class Worker:
    """One backend on one device, in its own process group, which is suspended between calls.

    With `python`, or a spec that names an interpreter, it sees only that interpreter's packages.
    """

    def __init__(
        self,
        spec: BackendSpec,
        device: str,
        thread_count: int,
        shared_fd: int,
        python: str | None = None,
    ) -> None:
        self.spec, self.device = spec, device
        self.capabilities: Capabilities | None = None
        self._has_private_data = False
        python = spec.python or python
        # As the worker's TMPDIR, this also collects what the backend's libraries leave behind.
        self._temporary_directory = tempfile.mkdtemp(prefix="regbench-")
        parent_socket, child_socket = socket.socketpair()
        parent_socket.setblocking(True)  # regardless of `socket.setdefaulttimeout`
        self._connection = Connection(parent_socket.detach())
        with child_socket:
            self._process = self._spawn_process(python, thread_count, child_socket, shared_fd)
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG_SCRIPT, str(self.pid), self._temporary_directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._output_tail = b""
        self._output_reader = threading.Thread(target=self._read_output, daemon=True)
        self._output_reader.start()
        self.is_alive = True
        is_external = python is not None
        self._send_request(
            StartRequest(spec.source, spec.options, device, thread_count, is_external)
        )

    def _spawn_process(
        self, python: str | None, thread_count: int, child_socket: socket.socket, shared_fd: int
    ) -> subprocess.Popen[bytes]:
        settings = {
            "sys_path": None if python else [os.fspath(entry) for entry in sys.path],
            "package_origin": regbench.__file__,
            "socket_fd": child_socket.fileno(),
            "shared_fd": shared_fd,
        }
        child_socket.setblocking(True)
        environment = build_worker_environment(self.device, thread_count, python is not None)
        try:
            return subprocess.Popen(
                [python or sys.executable, bootstrap.__file__, json.dumps(settings)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(child_socket.fileno(), shared_fd),
                env={**environment, "TMPDIR": self._temporary_directory},
                start_new_session=True,
            )
        except OSError as error:
            shutil.rmtree(self._temporary_directory)
            option = format_option("backend", self.spec.name)
            raise InputError(f"{option}: cannot start Python: {error}") from None

    @property
    def pid(self) -> int:
        return self._process.pid

    def _read_output(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while chunk := os.read(output.fileno(), _OUTPUT_TAIL_BYTES):
                self._output_tail = (self._output_tail + chunk)[-_OUTPUT_TAIL_BYTES:]

    def wait_until_started(self, timeout: float) -> Capabilities:
        """Block until the backend is imported, which may take longer than a fit's `timeout`."""
        if self.capabilities is None:
            timeout = max(timeout, _MIN_START_TIMEOUT_SECONDS)
            self.capabilities = cast(Capabilities, self._receive_reply(timeout))
        return self.capabilities

    def call[Reply](self, request: WorkerRequest[Reply], timeout: float) -> Reply:
        """Return the reply to `request`, or raise `WorkerError`. A timeout kills the worker."""
        self._has_private_data |= isinstance(request, LoadRequest) and request.is_private
        self._send_request(request)
        return cast(Reply, self._receive_reply(timeout))

    def _send_request(self, request: WorkerRequest[Any]) -> None:
        self._signal_group(signal.SIGCONT)
        with suppress(OSError):  # if the worker has died, `_receive_reply` reports how
            self._connection.send_bytes(serialize_message(request))

    def _receive_reply(self, timeout: float) -> object:
        deadline = time.monotonic() + timeout
        try:
            while not self._connection.poll(min(timeout, _POLL_INTERVAL_SECONDS)):
                if self._process.poll() is not None:  # a forked child holds the socket open
                    raise EOFError
                if time.monotonic() >= deadline:
                    self.close()
                    raise WorkerError(
                        Failure(FailureKind.TIMEOUT, f"It timed out after {timeout:g} s.")
                    )
            payload = self._connection.recv_bytes()
        except (EOFError, OSError):
            raise self._build_exit_error() from None
        # Idle BLAS and OpenMP threads spin, and would take cores from the next backend.
        self._signal_group(signal.SIGSTOP)
        reply = pickle.loads(payload)
        if isinstance(reply, Failure):
            self._log_unredacted(reply.unredacted_message)
            if (
                reply.unredacted_message
                and reply.kind is FailureKind.ERROR
                and self._has_private_data
            ):
                reply = replace(reply, message=_add_redaction_advice(reply.message))
            raise WorkerError(replace(reply, unredacted_message=""))
        return reply

    def _log_unredacted(self, message: str) -> None:
        for handle_message in UNREDACTED_HANDLERS if message else ():
            handle_message(f"{self.spec.name}: {message}")

    def _build_exit_error(self) -> WorkerError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.close()
        self._output_reader.join(1)
        status = self._process.returncode
        message = f"Its process exited with status {status}."
        if status < 0:
            message = f"Its process crashed: {signal.strsignal(-status)} (signal {-status})."
        if status == -signal.SIGKILL:
            message += " That usually means it ran out of memory."
        output = self._output_tail.decode(errors="replace").strip()
        if last_line := output.rpartition("\n")[2][-200:]:
            if self._has_private_data and self.capabilities:
                redacted = redact_message(last_line, constants=self.capabilities.literals)
                if redacted != last_line:
                    self._log_unredacted(last_line)
                    last_line = _add_redaction_advice(redacted)
            message += f" Its last output: {last_line}"
        return WorkerError(Failure(FailureKind.ERROR, message))

    def _signal_group(self, signal_number: int) -> None:
        if self.is_alive:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal_number)

    def _list_descendants(self) -> set[psutil.Process]:
        """Return the worker's descendants, including orphans that remain in its process group."""
        descendants: set[psutil.Process] = set()
        with suppress(psutil.Error):
            descendants.update(psutil.Process(self.pid).children(recursive=True))
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid != self.pid and os.getpgid(pid) == self.pid:
                    descendants.add(psutil.Process(pid))
        return descendants

    def close(self) -> None:
        """Kill the worker and its descendants, and remove its temporary files.

        The resource trackers of multiprocessing and joblib ignore SIGTERM. Once their clients
        have died, they unlink the semaphores and shared memory, so they get time to do that.
        """
        if not self.is_alive:
            return
        descendants = self._list_descendants()
        self._process.kill()
        for process in descendants:
            with suppress(psutil.Error):
                process.terminate()
        self._signal_group(signal.SIGCONT)
        deadline = time.monotonic() + _CLEANUP_TIMEOUT_SECONDS
        while any(map(_is_running, descendants)) and time.monotonic() < deadline:
            time.sleep(0.005)
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        self._signal_group(signal.SIGKILL)
        self.is_alive = False
        self._process.wait()
        self._connection.close()
        shutil.rmtree(self._temporary_directory, ignore_errors=True)
        self._watchdog.kill()
        self._watchdog.communicate()


def _is_running(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
