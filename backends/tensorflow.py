"""TensorFlow: a Keras model trained by `Model.fit`, and `tf.linalg.lstsq`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

os.environ["KERAS_BACKEND"] = "tensorflow"  # TensorFlow can import Keras; overrides keras.json

import numpy as np

from regbench.backends import scripts
from regbench.backends.versions import hide_modules, require_version
from regbench.protocol import Array, Backend, Fit, Task, Unsupported

# TensorFlow and Keras import these if they are installed, which doubles the import time.
# They serve model conversion, plots, notebooks, audio and wrappers, and no fit calls them.
with hide_modules("jax", "matplotlib", "IPython", "scipy.signal", "sklearn"):
    import tensorflow as tf

    from regbench.backends.keras import KerasSGD


class TensorFlowBackend(Backend):
    """TensorFlow's allocator cannot return GPU memory, so `release_device_memory` does nothing."""

    libraries: tuple[str, ...] = ("tensorflow", "keras")
    devices: tuple[str, ...] = ("cpu", "cuda")
    copies = 3.2
    math_module: Any = tf.math

    def start(self, device: str, threads: int) -> None:
        self.gpus = tf.config.list_physical_devices("GPU")[:1] if device == "cuda" else []
        if device == "cuda" and not self.gpus:
            raise Unsupported(
                f"TensorFlow {tf.__version__} sees no GPU. Install 'regbench[tensorflow-cuda]' in "
                "an environment without PyTorch, and pass that environment's interpreter: "
                "--backend 'tensorflow[python=PATH]'"
            )
        if self.gpus:
            require_version("TensorFlow", tf.__version__, "2.12", "synchronising a GPU")
        tf.config.set_visible_devices(self.gpus, "GPU")
        for gpu in self.gpus:  # by default, it reserves all GPU memory
            tf.config.experimental.set_memory_growth(gpu, True)
        tf.config.experimental.enable_tensor_float_32_execution(False)
        tf.config.threading.set_intra_op_parallelism_threads(threads)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        self.to_tensor(np.zeros(1))  # excludes runtime initialisation from the first transfer time

    def to_tensor(self, values: Any) -> Any:
        if hasattr(values, "tocsr"):
            A = values.tocsr().tocoo()  # in row-major order
            indices = np.column_stack([A.row, A.col]).astype("int64")
            return tf.SparseTensor(self.to_tensor(indices), self.to_tensor(A.data), A.shape)
        constant = tf.constant(values)
        return tf.identity(constant) if self.gpus else constant  # a constant can stay on the host

    def multiply_matrix(self, matrix: Any, column: Any) -> Any:
        is_sparse = isinstance(matrix, tf.SparseTensor)
        return tf.sparse.sparse_dense_matmul(matrix, column) if is_sparse else matrix @ column

    def to_numpy(self, tensor: Any) -> Array:
        values: Array = tensor.numpy().astype(float)
        return values

    def get_device(self, tensor: Any) -> str:
        return "cuda" if "GPU" in tensor.device else "cpu"

    def synchronize(self) -> None:
        if self.gpus:
            tf.test.experimental.sync_devices()

    def device_memory(self) -> int | None:
        if not self.gpus:
            return None
        peak_bytes = int(tf.config.experimental.get_memory_info("GPU:0")["peak"])
        tf.config.experimental.reset_memory_stats("GPU:0")
        return peak_bytes


class TensorFlowSGD(TensorFlowBackend, KerasSGD):
    copies = 4.2
    supports_sparse = True
    library_import = "import tensorflow as tf"
    repeat_expression = "tf.data.Dataset.from_tensors(batch).repeat()"

    def start(self, device: str, threads: int) -> None:
        require_version("TensorFlow", tf.__version__, "2.16", "the Keras 3 API")
        super().start(device, threads)
        self.environment = {"KERAS_BACKEND": "tensorflow"}
        if device == "cuda":
            self.environment["NVIDIA_TF32_OVERRIDE"] = "0"  # disables TF32 in the printed script
        self.import_keras()

    def repeat_batch(self, batch: tuple[Any, ...]) -> Any:
        return tf.data.Dataset.from_tensors(batch).repeat()


class Lstsq(TensorFlowBackend):
    """`tf.linalg.lstsq` at its defaults."""

    def load(self, task: Task) -> tuple[Task, Any, Any]:
        design = np.insert(task.X, 0, 1, axis=1) if task.intercept else task.X
        return task, self.to_tensor(design), self.to_tensor(task.y[:, None])

    def fit(self, data: tuple[Task, Any, Any]) -> Fit:
        task, design, y = data
        solution = tf.linalg.lstsq(design, y)
        values = self.to_numpy(solution)[:, 0]
        intercept = values[0] if task.intercept else 0.0
        return Fit(intercept, values[task.intercept :], device=self.get_device(solution))

    def describe(self, data: tuple[Task, Any, Any], fit: Fit) -> Fit:
        task = data[0]
        code = scripts.join_script(
            ["import numpy as np", "import tensorflow as tf"],
            [
                scripts.format_dtype_conversion(task),
                scripts.format_design_matrix(task),
                "solution = tf.linalg.lstsq(A, y[:, None]).numpy()[:, 0]",
                scripts.format_solution_split(task, "solution"),
            ],
        )
        method = "tf.linalg.lstsq, Cholesky factorisation of the normal equations"
        return replace(fit, estimator="tensorflow.linalg.lstsq", method=method, code=code)
