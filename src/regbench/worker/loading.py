"""Import the object that a backend's source names."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import pickle
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from regbench.errors import InputError
from regbench.worker.messages import FileSource, ModuleSource, PickleSource, StartRequest

StubWriter = Callable[[str, str], None]  # makes (module_name, path) importable


def import_backend_object(
    source: ModuleSource | FileSource | PickleSource, write_stub: StubWriter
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
        write_stub(module_name, source.path)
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
