"""The Keras model of the `tensorflow` backend, on Keras' PyTorch back end."""

from __future__ import annotations

import itertools
import sys
from contextlib import suppress
from importlib import metadata
from typing import Any

from regbench.backends.keras import KerasSGD
from regbench.backends.torch_device import TorchBackend
from regbench.backends.versions import require_version


class KerasOnTorch(TorchBackend, KerasSGD):
    libraries = ("keras", "torch")
    minimum_torch_version = "2.1"  # Keras 3 fails to import on earlier releases
    library_import = "from itertools import count"
    repeat_expression = "(batch for _ in count())"

    def start(self, device: str, threads: int) -> None:
        super().start(device, threads)
        # Earlier releases lack KERAS_X64_MODE, and Keras 2 cannot be imported without TensorFlow.
        with suppress(metadata.PackageNotFoundError):  # `import_keras` reports a missing library
            require_version("Keras", metadata.version("keras"), "3.16", "this backend")
        self.environment = {
            "KERAS_BACKEND": "torch",
            "KERAS_TORCH_DEVICE": device,  # otherwise Keras selects any accelerator that it finds
            "KERAS_X64_MODE": "explicit_x64",  # otherwise it converts float64 to float32
        }
        # Keras imports TensorFlow if it can, and the two CUDA runtimes conflict in one process.
        sys.modules.setdefault("tensorflow", None)  # type: ignore[arg-type]
        self.import_keras()

    def repeat_batch(self, batch: tuple[Any, ...]) -> Any:
        return (batch for _ in itertools.count())
