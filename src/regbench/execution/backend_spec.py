"""Resolve `NAME`, `file.py:object`, `package:object` or a Python object to a `BackendSpec`."""

import ast
import re
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from regbench import plugins
from regbench.errors import InputError, format_option
from regbench.execution.environment import get_gpu_name
from regbench.formatting import suggest_name
from regbench.inputs.request import DEFAULT_BACKENDS
from regbench.results.output import expand_home
from regbench.worker.adapters import check_backend_object, find_explicit_penalty
from regbench.worker.messages import FileSource, ModuleSource, PickleSource

_DISTRIBUTION_BY_MODULE = {"sklearn": "scikit-learn", "sklearnex": "scikit-learn-intelex"}
_NEWEST_TENSORFLOW_PYTHON = (3, 14)
_DEFAULT_GPU_BACKEND = "torch-cholesky"  # the counterpart of `numpy` on CUDA
_EFFECTS_BACKEND = "pyfixest"  # a default for fixed effects, if it is installed


@dataclass(frozen=True)
class BackendSpec:
    name: str
    source: ModuleSource | FileSource | PickleSource
    options: dict[str, Any] = field(default_factory=dict)
    required: bool = True  # named by the user, so that a missing library is an error
    python: str | None = None  # the interpreter given as the option `python=PATH`
    only_device: str | None = None  # if set, the backend gets no row for any other device

    @property
    def file_path(self) -> str | None:
        return self.source.path if isinstance(self.source, FileSource) else None


def parse_backend_spec(text: str) -> BackendSpec:
    """Parse a `--backend` argument. Any form may end in `[option=value,...]`.

    The options `python` and `name` are regbench's, and the backend does not receive them.
    """
    match = re.fullmatch(r"(.*?)(\[[^\[\]]*\])?", text.strip(), re.DOTALL)
    assert match
    target, brackets = match[1], match[2] or ""
    items = filter(str.strip, brackets[1:-1].split(","))
    try:
        options = dict(map(_parse_option, items))
        python = _find_interpreter(str(options.pop("python"))) if "python" in options else None
        name, source = _parse_source(target)
        if not (name := options.pop("name", name + brackets)):
            raise InputError("the option name is empty.")
    except InputError as error:
        raise InputError(f"{format_option('backend', text)}: {error}") from None
    return BackendSpec(name, source, options, python=python)


def _parse_source(target: str) -> tuple[str, ModuleSource | FileSource]:
    entry_points = plugins.get_entry_points("backends")
    if entry_point := entry_points.get(target):
        return target, ModuleSource(entry_point.module, entry_point.attr, tuple(entry_point.extras))
    if target.endswith(".py"):
        raise InputError(f"name the object too, as in {target}:fit.")
    location, _, attribute = target.rpartition(":")
    if location.endswith(".py"):
        if not (path := expand_home(location)).is_file():
            raise InputError(f"there is no file {location}.")
        return attribute, FileSource(str(path.resolve()), attribute)
    if all(part.isidentifier() for part in f"{location}.{attribute}".split(".")):
        return attribute, ModuleSource(location, attribute)
    raise InputError(
        f"no such backend.{suggest_name(target, entry_points)} "
        f"Give file.py:object, package:object, or one of {', '.join(sorted(entry_points))}."
    )


def _parse_option(item: str) -> tuple[str, Any]:
    name, separator, value = (part.strip() for part in item.partition("="))
    if not separator:
        raise InputError("write each option as name=value.")
    if name == "name":  # text, even if it reads as a number such as 1.10
        return name, value.strip("'\"")
    try:
        return name.replace("-", "_"), ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name.replace("-", "_"), value


def _find_interpreter(location: str) -> str:
    """Return the absolute path of an interpreter, given it or its virtual environment."""
    path = expand_home(location)
    candidate = path / "bin" / "python" if path.is_dir() else path
    executable = shutil.which(candidate.absolute()) or shutil.which(location)
    if not executable:
        raise InputError(f"{location!r} is not a Python interpreter or a virtual environment.")
    return executable  # symbolic links stay, because they identify the virtual environment


def _build_object_spec(target: Any) -> BackendSpec:
    from regbench.execution.pickling import pickle_backend

    named_object = target.func if isinstance(target, partial) else target
    name = getattr(named_object, "__name__", type(named_object).__name__)
    try:
        check_backend_object(target)
    except InputError as error:
        raise InputError(f"{name} cannot be a backend: {error}") from None
    options = find_explicit_penalty(target)
    try:
        return BackendSpec(name, pickle_backend(target), options)
    except Exception as error:
        raise InputError(
            f"{name} cannot be pickled for a worker process ({error}). "
            "Create its resources inside the fit, or name it as 'file.py:object'."
        ) from error


def resolve_backends(
    backends: Iterable[Any] | Mapping[str, Any], has_effects: bool = False
) -> list[BackendSpec]:
    """Return specs with distinct names; the default backends if `backends` is empty."""
    items = backends.values() if isinstance(backends, Mapping) else backends
    specs = [
        parse_backend_spec(item) if isinstance(item, str) else _build_object_spec(item)
        for item in items
    ]
    if isinstance(backends, Mapping):
        specs = [replace(spec, name=name) for spec, name in zip(specs, backends, strict=True)]
    name_counts: Counter[str] = Counter()
    for index, spec in enumerate(specs):
        name_counts[spec.name] += 1
        if name_counts[spec.name] > 1:
            specs[index] = replace(spec, name=f"{spec.name}#{name_counts[spec.name]}")
    return specs or _build_default_specs(has_effects)


def _build_default_specs(has_effects: bool) -> list[BackendSpec]:
    specs = [parse_backend_spec(name) for name in DEFAULT_BACKENDS]
    if has_effects and find_spec(_EFFECTS_BACKEND):
        specs.append(parse_backend_spec(_EFFECTS_BACKEND))
    if _DEFAULT_GPU_BACKEND in plugins.get_entry_points("backends") and get_gpu_name():
        specs.append(replace(parse_backend_spec(_DEFAULT_GPU_BACKEND), only_device="cuda"))
    return [replace(spec, required=False) for spec in specs]


def format_install_advice(module: str, python_version: tuple[int, int] | None = None) -> str:
    """Say how to get the missing `module` on `python_version`, by default this interpreter's."""
    module = module.partition(".")[0]
    major, minor = python_version or sys.version_info[:2]
    if module == "tensorflow" and (major, minor) > _NEWEST_TENSORFLOW_PYTHON:
        supported_version = ".".join(map(str, _NEWEST_TENSORFLOW_PYTHON))
        return (
            f"TensorFlow has no build for Python {major}.{minor}: install it in a Python "
            f"{supported_version} environment, and pass "
            f"{format_option('backend', 'tensorflow[python=PATH]')}"
        )
    return f"{module} is not installed: pip install {_DISTRIBUTION_BY_MODULE.get(module, module)}"
