"""Pickle a function or an estimator for a worker process."""

import io
import pickle
import pkgutil
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from regbench.worker.messages import PickleSource
from regbench.worker.versions import iter_imports


class _BackendPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Records the modules that the pickled code uses."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.modules.update(iter_imports(value))
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType):
            self.modules.add(str(value.__module__))
        elif isinstance(value, np.ufunc):
            # SciPy's ufuncs have no `__module__`. The C pickler, unlike `whichmodule`, would
            # look them up in `__mp_main__`, which is multiprocessing's alias for the script.
            module = pickle.whichmodule(value, value.__name__)  # type: ignore[attr-defined]
            if module != "__main__":
                self.modules.add(module)
                return pkgutil.resolve_name, (f"{module}:{value.__name__}",)
        return super().reducer_override(value)


def pickle_backend(target: Any) -> PickleSource:
    buffer = io.BytesIO()
    pickler = _BackendPickler(buffer)
    pickler.dump(target)
    return PickleSource(buffer.getvalue(), tuple(sorted(pickler.modules)))
