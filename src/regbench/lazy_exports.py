"""Package attributes whose modules are imported on first use."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


def build_attribute_loader(package: str, module_by_name: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a `__getattr__` for `package`. The values of `module_by_name` are its submodules."""

    def load_attribute(name: str) -> Any:
        if name not in module_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{module_by_name[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return load_attribute
