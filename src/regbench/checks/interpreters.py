"""Validation of the interpreter of another environment."""

import os
import shutil
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from regbench.checks.package_index import ProcessKilledError
from regbench.errors import InputError

_PROBE_TIMEOUT_SECONDS = 300
_WORKER_PROBE = """import sys
del sys.path[0]
assert sys.version_info >= (3, 9), sys.version.split()[0]
import numpy"""


def find_interpreter(argument: str) -> str | None:
    # Links are not resolved: a virtual environment is identified by its link's location.
    path = shutil.which(os.path.expanduser(argument))  # noqa: PTH111 - a Path drops "./"
    return str(Path(path).absolute()) if path else None


def validate_interpreter(flag: str, argument: str) -> str:
    """Return the path of the interpreter `argument`, if a worker can run in it."""
    if not (python := find_interpreter(argument)):
        raise InputError(
            f"{flag} {argument}: no such program. Give an interpreter such as .venv/bin/python, "
            "or requirements with versions, such as scikit-learn==1.8.0."
        )
    if failure := run_probe([python, "-E", "-B", "-c", _WORKER_PROBE]):
        raise InputError(f"{flag} {argument} must be Python 3.9 or later, with NumPy: {failure}")
    return python


def run_probe(command: Sequence[str]) -> str | None:
    """Run `command`. Return the last line of its error output if it fails, otherwise None."""
    try:
        process = subprocess.run(
            command, input=b"", capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if process.returncode == 0:
        return None
    if process.returncode in (-signal.SIGKILL, -signal.SIGTERM):  # a crash has another signal
        raise ProcessKilledError(command[0], -process.returncode)
    last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2][-200:]
    return last_line or f"exit status {process.returncode}"
