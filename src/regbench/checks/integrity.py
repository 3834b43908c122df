"""Verification of a built environment's contents."""

import base64
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.utils import canonicalize_name

_MANIFEST_NAME = "manifest.json"


def _compute_digest(path: Path) -> str | None:
    """Return the SHA-256 of a file as a wheel's RECORD writes it; None if it cannot be read."""
    try:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    except OSError:
        return None
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def _iter_distributions(directory: Path) -> Iterable[Distribution]:
    return distributions(path=[str(path) for path in directory.glob("lib/*/site-packages")])


def _iter_files(directory: Path) -> Iterator[Path]:
    """Bytecode is left out, because any import may write it."""
    for parent, directory_names, filenames in directory.walk():
        directory_names[:] = [name for name in directory_names if name != "__pycache__"]
        paths = (
            parent / name for name in filenames if name != _MANIFEST_NAME or parent != directory
        )
        yield from (path for path in paths if not path.is_symlink())


def _compute_digests(directory: Path) -> Mapping[str, str | None]:
    return {str(p.relative_to(directory)): _compute_digest(p) for p in _iter_files(directory)}


def list_installed_pins(directory: Path) -> list[tuple[str, str]]:
    """Return the (canonical name, version) of each distribution in the environment."""
    return sorted((canonicalize_name(d.name), d.version) for d in _iter_distributions(directory))


def matches_wheel_records(directory: Path) -> bool:
    """Whether each installed file has the digest that its wheel declares."""
    return all(
        _compute_digest(Path(str(file.locate()))) == file.hash.value
        for distribution in _iter_distributions(directory)
        for file in distribution.files or ()
        if file.hash and file.hash.mode == "sha256"
    )


def write_manifest(directory: Path) -> None:
    (directory / _MANIFEST_NAME).write_text(json.dumps(_compute_digests(directory)))


def find_changed_files(directory: Path) -> list[Path] | None:
    """Return the files added, modified or deleted since `write_manifest`; None without one."""
    try:
        expected = dict(json.loads((directory / _MANIFEST_NAME).read_text()))
    except (OSError, ValueError, TypeError):
        return None
    actual = _compute_digests(directory)
    return [
        directory / name
        for name in {**expected, **actual}
        if expected.get(name) != actual.get(name)
    ]
