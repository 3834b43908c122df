"""Import the object that a backend's source names, and record the versions behind it."""

from __future__ import annotations

import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
import pickle
import re
import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from regbench.errors import InputError
from regbench.protocol import Backend
from regbench.worker.bootstrap import write_import_stub
from regbench.worker.messages import FileSource, ModuleSource, PickleSource, StartRequest

_STANDARD_LIBRARY = Path(os.__file__).parent


def import_backend_object(
    source: ModuleSource | FileSource | PickleSource, stub_directory: Path
) -> Any:
    """Return the function, class or instance in `source`. Raise `InputError` if it is missing."""
    if isinstance(source, PickleSource):
        return pickle.loads(source.payload)
    if isinstance(source, FileSource):
        path = Path(source.path)
        # A file such as torch.py must not shadow the installed package that it imports.
        is_shadowing = importlib.machinery.PathFinder.find_spec(path.stem) is not None
        sys.path.insert(len(sys.path) if is_shadowing else 0, str(path.parent))
        module_name, location = _get_module_name(source), path.name
        write_import_stub(stub_directory, module_name, source.path)
        importlib.invalidate_caches()
    else:
        module_name = location = source.module
    target: Any = importlib.import_module(module_name)
    for name in source.attribute.split("."):
        target = getattr(target, name, None)
    if target is None:
        raise InputError(f"there is no object named {source.attribute!r} in {location}")
    return target


def _get_module_name(source: FileSource) -> str:
    return "regbench_user_" + re.sub(r"\W", "_", Path(source.path).stem)


def find_missing_library(request: StartRequest, module_name: str) -> str | None:
    """Return the absent optional library that explains a failed import of `module_name`.

    Optional libraries are the entry point's extras and, in an external interpreter, every
    top-level package. The adapter's own package is never optional.
    """
    source = request.source
    if not isinstance(source, ModuleSource):
        return None
    if module_name.partition(".")[0] == source.module.partition(".")[0]:
        return None
    if module_name in source.optional_modules:
        return module_name
    for name in source.optional_modules:  # the adapter may import a dependency of `name` first
        if name not in sys.modules and importlib.util.find_spec(name) is None:
            return name
    return module_name if request.is_external and "." not in module_name else None


def collect_versions(
    source: ModuleSource | FileSource | PickleSource, backend: Backend
) -> dict[str, str]:
    """Return the versions of NumPy, the backend's libraries and its own code, by name."""
    names, versions = ["numpy", *backend.libraries], dict(getattr(backend, "versions", {}))
    if isinstance(source, FileSource):
        versions.update(_hash_local_modules(Path(source.path).parent))
        names += _list_imported_packages(sys.modules[_get_module_name(source)])
    elif isinstance(source, ModuleSource) and not source.module.startswith("regbench."):
        names.append(source.module.partition(".")[0])
        # The package can be a working copy, which changes without a new version. A namespace
        # package has no file of its own.
        files = (getattr(sys.modules.get(n), "__file__", None) for n in (names[-1], source.module))
        if file := next(filter(None, files), None):
            versions.update(_hash_local_modules(Path(file).parent))
    for name in names:
        # A variant such as tensorflow-cpu has another distribution name, but the same module.
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = str(version)
        else:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
    return versions


def _hash_local_modules(directory: Path) -> dict[str, str]:
    """Return a hash of each imported file under `directory` that no installation owns."""
    hashes = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(file, str) or directory not in Path(file).parents:
            continue
        is_installed = "-packages" in file or file.startswith(str(_STANDARD_LIBRARY))
        is_regbench = name.partition(".")[0] in ("regbench", "__main__", "__mp_main__")
        if not is_installed and not is_regbench and (path := Path(file)).is_file():
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            hashes[str(path.relative_to(directory))] = digest[:12]
    return hashes


def _list_imported_packages(module: ModuleType) -> list[str]:
    """Return the packages outside the standard library that `module` imports names from."""
    packages = set()
    for value in vars(module).values():
        name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        package = str(name).partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None)
        if file and ("-packages" in file or _STANDARD_LIBRARY not in Path(file).parents):
            packages.add(package)
    return sorted(packages - {module.__name__, "regbench"})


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
