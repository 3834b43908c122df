"""Input paths, output files and progress messages, as every command handles them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console

from regbench.execution.backend_spec import BackendSpec
from regbench.execution.process import UNREDACTED_HANDLERS
from regbench.formatting import escape_control_characters
from regbench.inputs.request import Request
from regbench.results.output import expand_home
from regbench.results.storage import RESULTS_FILENAME

INTERRUPTED_STATUS = 130


def list_input_paths(request: Request, specs: Iterable[BackendSpec] = ()) -> list[Path]:
    """Return the files that a run may read, which no output may overwrite."""
    names = [*request.data, request.coefficients, *(spec.file_path for spec in specs)]
    return [expand_home(name) for name in names if name]


def find_results_file(argument: str | Path) -> Path:
    """Accept a results file, or a directory that contains one."""
    path = expand_home(argument)
    return path / RESULTS_FILENAME if (path / RESULTS_FILENAME).is_file() else path


def print_progress(message: str) -> None:
    console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
    console.print(escape_control_characters(message), style="dim")


@contextmanager
def show_unredacted_messages() -> Iterator[None]:
    """Print the backends' full errors, unless standard error goes to a file or a CI log."""
    if sys.stderr.isatty():
        UNREDACTED_HANDLERS.append(print_progress)
    try:
        yield
    finally:
        UNREDACTED_HANDLERS.clear()
