"""The Keras model of the `tensorflow` backend, on Keras' PyTorch back end."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from regbench.backends.keras import KerasSGD
from regbench.backends.torch_device import TorchBackend


class KerasOnTorch(TorchBackend, KerasSGD):
    libraries = ("keras", "torch")
    library_import = "from itertools import count"
    repeat_expression = "(batch for _ in count())"

    def start(self, device: str, threads: int) -> None:
        super().start(device, threads)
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
