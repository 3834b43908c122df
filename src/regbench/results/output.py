"""Output files and directories: atomic writes that lose neither an input nor an earlier run."""

import fcntl
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TextIO

from regbench.errors import InputError, format_option

DEFAULT_OUTPUT_ROOT = Path("regbench-results")
_ARCHIVE_NAME = "earlier"


def expand_home(path: str | Path) -> Path:
    """Expand `~`. A name such as `~$sales.xlsx`, which names no user, is left unchanged."""
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):
        return Path(path)


def write_text(path: Path, text: str) -> None:
    with open_output(path) as file:
        file.write(text)


def is_standard_output(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, which must be written in place."""
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """Open `path` for writing. A regular file, or a link's target, is replaced atomically."""
    try:
        if is_standard_output(path):
            yield sys.stdout
        elif is_stream(path):
            with path.open("w", encoding="utf-8", newline="") as file:
                yield file
        else:
            with _replace_atomically(path.resolve()) as file:
                yield file
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def _replace_atomically(path: Path) -> Iterator[TextIO]:
    temporary_path = path.with_name(f".regbench-{secrets.token_hex(4)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("w", encoding="utf-8", newline="") as file:
            if path.exists():
                shutil.copymode(path, temporary_path)
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def check_output_paths(outputs: Sequence[Path], inputs: Iterable[Path]) -> None:
    """Refuse an output that is a directory, an input, another output, or not writable."""
    input_files = [path for path in inputs if path.is_file()]
    for index, path in enumerate(outputs):
        if path.is_dir():
            raise InputError(f"The output {path} is a directory. Name a file.")
        if any(path.resolve() in other.resolve().parents for other in outputs):
            raise InputError(f"The output {path} is the directory of another. Choose another path.")
        if is_stream(path):
            continue
        if any(_is_same_file(path, source) for source in input_files):
            raise InputError(f"The output {path} would overwrite an input. Choose another path.")
        if any(_is_same_file(path, other) for other in outputs[:index]):
            raise InputError(f"Two outputs would be written to {path}. Choose another path.")
        _check_writable(path.resolve().parent)


def _is_same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def _check_writable(directory: Path) -> None:
    try:
        directory.resolve().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from None


def _make_directory_name(moment: datetime) -> str:
    return f"{moment:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}"


@contextmanager
def lock_output_directory(directory: Path | None) -> Iterator[Path]:
    """Reserve `directory` for one command; by default, a new one in `DEFAULT_OUTPUT_ROOT`."""
    directory = directory or DEFAULT_OUTPUT_ROOT / _make_directory_name(datetime.now())
    is_new = not directory.exists()
    _check_writable(directory)
    if (archive := directory / _ARCHIVE_NAME).exists(follow_symlinks=False):
        _check_writable(archive)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        remedy = f"Choose another {format_option('out')}."
        raise InputError(f"Another run is writing to {directory}. {remedy}") from None
    try:
        yield directory
    finally:
        if is_new and not any(directory.iterdir()):
            directory.resolve().rmdir()
        os.close(descriptor)


def archive_previous_outputs(directory: Path, filenames: Sequence[str]) -> None:
    """Move existing files to `earlier/`. A link stays in place, and its target is copied."""
    paths = [directory / name for name in filenames if (directory / name).is_file()]
    if not paths:
        return
    modified = datetime.fromtimestamp(paths[0].stat().st_mtime)
    archive = directory / _ARCHIVE_NAME / _make_directory_name(modified)
    archive.mkdir(parents=True)
    for path in paths:
        (shutil.copy2 if path.is_symlink() else shutil.move)(path, archive / path.name)


def find_latest_directory(filename: str) -> Path | None:
    """Return the default output directory in which `filename` was written last."""
    paths = filter(Path.is_file, DEFAULT_OUTPUT_ROOT.glob(f"*/{filename}"))
    latest = max(paths, key=lambda path: path.stat().st_mtime, default=None)
    return latest.parent if latest else None
