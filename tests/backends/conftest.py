import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from regbench import plugins

_ISOLATED_LIBRARIES = ("torch", "tensorflow", "jax", "skglm")
_DISABLE_SKGLM_COMPILATION = """
import os
os.environ["NUMBA_DISABLE_JIT"] = "1"
from skglm.penalties import separable
separable.bool_ = bool  # Numba's type, which NumPy does not accept
"""


@pytest.fixture(scope="session")
def call_with_backend():
    """Return a function that calls `function(*arguments)` where a backend's library can run.

    PyTorch, TensorFlow and JAX each get a process, because Keras supports one per process.
    skglm gets one without Numba's compilation, which takes seconds for each family.
    """
    executors = {}

    def call_function(backend_name, function, *arguments, **keywords):
        modules = plugins.get_entry_points("backends")[backend_name].extras
        if not all(map(find_spec, modules)) or (
            backend_name in ("r", "r-glmnet") and not shutil.which("Rscript")
        ):
            pytest.skip(f"the library of {backend_name} is not installed")
        library = next((name for name in _ISOLATED_LIBRARIES if name in modules), None)
        if library is None:
            return function(*arguments, **keywords)
        if library not in executors:
            executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            executors[library] = stack.enter_context(executor)
            if library == "skglm":
                executor.submit(exec, _DISABLE_SKGLM_COMPILATION).result()
        return executors[library].submit(function, *arguments, **keywords).result()

    with ExitStack() as stack:
        yield call_function
