"""The Keras model of the `tensorflow` backend, on Keras' JAX back end."""

from __future__ import annotations

import os
from typing import Any

import jax
import numpy as np

from regbench.backends.keras import KerasSGD
from regbench.backends.versions import require_version
from regbench.protocol import Array, Unsupported


class KerasOnJax(KerasSGD):
    libraries = ("keras", "jax", "jaxlib")
    # On JAX, Keras would stack `steps_per_execution` copies of X, and compile that operation.
    uses_steps_per_execution = False
    math_module: Any = jax.numpy
    library_import = (
        "import jax\nfrom itertools import count\n\n"
        'jax.config.update("jax_enable_x64", True)\n'
        'jax.config.update("jax_default_matmul_precision", "highest")'
    )

    def start(self, device: str, threads: int) -> None:
        require_version("JAX", jax.__version__, "0.8", "float64 in Keras")
        # XLA reads these on first use. By default, it takes every core and most GPU memory.
        os.environ.update(PJRT_NPROC=str(threads), XLA_PYTHON_CLIENT_PREALLOCATE="false")
        if device == "cpu":
            jax.config.update("jax_platforms", "cpu")
        elif jax.default_backend() != "gpu":
            raise Unsupported(f"JAX {jax.__version__} sees no GPU. Install 'jax[cuda13]'")
        jax.config.update("jax_default_matmul_precision", "highest")  # otherwise TF32 on a GPU
        self.import_keras_without_tensorflow(KERAS_BACKEND="jax")
        jax.config.update("jax_enable_x64", True)  # Keras refuses to be imported with it
        self.to_tensor(np.zeros(1))  # excludes runtime initialisation from the first transfer time

    def to_tensor(self, values: Any) -> Any:
        return jax.numpy.asarray(values)

    def multiply_matrix(self, matrix: Any, column: Any) -> Any:
        return matrix @ column

    def to_numpy(self, tensor: Any) -> Array:
        """Block until `tensor` is computed, and copy it to a float64 array on the host."""
        return np.array(tensor, float)

    def get_device(self, tensor: Any) -> str:
        return "cuda" if tensor.device.platform == "gpu" else "cpu"

    def synchronize(self) -> None:
        jax.block_until_ready(jax.live_arrays())
