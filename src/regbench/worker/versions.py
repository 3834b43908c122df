"""The versions behind a backend: those of its libraries, and hashes of its own files."""

from __future__ import annotations

import dis
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType

from regbench.protocol import Backend
from regbench.worker.messages import FileSource, ModuleSource, PickleSource

_STANDARD_LIBRARY = str(Path(os.__file__).parent)
_UNRECORDED_PACKAGES = ("regbench", "cloudpickle", "__main__", "__mp_main__")


def collect_versions(
    source: ModuleSource | FileSource | PickleSource, backend: Backend
) -> dict[str, str]:
    """Return the versions of NumPy, the backend's libraries and its own code, by name.

    Imports are read from the code, so those inside a function count before it has run.
    """
    names, versions = ["numpy", *backend.libraries], dict(getattr(backend, "versions", {}))
    modules: set[str] = set()
    directory, paths = None, []
    if isinstance(source, FileSource):
        directory = Path(source.path).parent
    elif isinstance(source, PickleSource):
        modules.update(source.modules)
        paths = [path for name in modules if (path := _get_path(name)) and _is_local(path)]
    elif not source.module.startswith("regbench."):
        names.append(source.module.partition(".")[0])
        # The package can be a working copy, which changes without a new version. A namespace
        # package has no file of its own.
        paths = list(filter(None, map(_get_path, (names[-1], source.module))))
        directory = paths[0].parent if paths else None
    modules.update(*map(_read_imports, paths))
    for path, imports in _find_local_modules(directory).items() if directory else ():
        assert directory
        digest = hashlib.sha256(path.read_bytes()).hexdigest()
        versions[str(path.relative_to(directory))] = digest[:12]
        modules.update(imports)
    names += filter(_is_library, sorted({name.partition(".")[0] for name in modules}))
    return versions | {name: version for name in names if (version := _find_version(name))}


def iter_imports(code: CodeType) -> Iterator[str]:
    """Yield the modules that `code` and its nested functions import by a literal name."""
    previous_argument = None
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        if isinstance(argument, CodeType):
            yield from iter_imports(argument)
        elif instruction.opname == "IMPORT_NAME" or (
            instruction.opname == "LOAD_CONST" and previous_argument == "import_module"
        ):
            yield str(argument)
        if isinstance(argument, str):
            previous_argument = argument


def _read_imports(path: Path) -> set[str]:
    try:
        return set(iter_imports(compile(path.read_bytes(), path, "exec", dont_inherit=True)))
    except (OSError, SyntaxError, ValueError):  # such as an extension module
        return set()


def _get_path(module_name: str) -> Path | None:
    """Return the file of an imported module that is not part of regbench or the main script."""
    file = getattr(sys.modules.get(module_name), "__dict__", {}).get("__file__")
    is_recorded = module_name.partition(".")[0] not in _UNRECORDED_PACKAGES
    return Path(file) if is_recorded and isinstance(file, str) else None


def _is_local(path: Path) -> bool:
    """Whether `path` is a file that no installation owns."""
    is_installed = "-packages" in str(path) or str(path).startswith(_STANDARD_LIBRARY)
    return not is_installed and path.is_file()


def _find_local_modules(directory: Path) -> dict[Path, set[str]]:
    """Map each local file under `directory` that is imported, or will be, to its imports."""
    pending = list(filter(None, map(_get_path, list(sys.modules))))
    imports: dict[Path, set[str]] = {}
    prefix = str(directory).rstrip("/") + "/"  # `Path.parents` is slow for thousands of modules
    for path in pending:
        if path not in imports and str(path).startswith(prefix) and _is_local(path):
            imports[path] = _read_imports(path)
            for name in imports[path] - {"", *_UNRECORDED_PACKAGES}:
                stem = directory.joinpath(*name.split("."))
                pending += [stem / "__init__.py", stem.with_name(f"{stem.name}.py")]
    return imports


def _is_library(package: str) -> bool:
    """Whether the top-level `package` is importable, and outside the standard library."""
    if package not in _UNRECORDED_PACKAGES:
        with suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(package):
                origin = spec.origin or ""
                is_standard = origin.startswith(_STANDARD_LIBRARY) and "-packages" not in origin
                return not is_standard and origin not in ("built-in", "frozen")
    return False


def _find_version(name: str) -> str | None:
    """Return the version of a top-level module or a distribution, without importing it."""
    # A variant such as tensorflow-cpu has another distribution name, but the same module.
    if version := getattr(sys.modules.get(name), "__version__", None):
        return str(version)
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    # `packages_distributions` parses every installed file's path, at 10 times the cost.
    pattern = re.compile(rf"\n{re.escape(name)}(\n|/|\.py,|\.[^/,]*so,)")
    owners = [
        owner
        for owner in metadata.distributions()
        if pattern.search(
            f"\n{owner.read_text('top_level.txt') or owner.read_text('RECORD') or ''}\n"
        )
    ]
    return owners[0].version if len({owner.metadata["Name"] for owner in owners}) == 1 else None


def list_blas_builds() -> tuple[str, ...]:
    try:
        from threadpoolctl import threadpool_info
    except ImportError:  # an external interpreter need not have it
        return ()
    return tuple(
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture') or 'default kernel'})"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )
