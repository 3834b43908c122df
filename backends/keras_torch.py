"""The Keras model of the `tensorflow` backend, on Keras' PyTorch back end."""

from __future__ import annotations

from regbench.backends.keras import KerasSGD
from regbench.backends.torch_device import TorchBackend


class KerasOnTorch(TorchBackend, KerasSGD):
    libraries = ("keras", "torch")
    minimum_torch_version = "2.1"  # Keras 3 fails to import on earlier releases
    library_import = "from itertools import count"

    def start(self, device: str, threads: int) -> None:
        super().start(device, threads)
        # Without KERAS_TORCH_DEVICE, Keras selects any accelerator that it finds.
        self.import_keras_without_tensorflow(KERAS_BACKEND="torch", KERAS_TORCH_DEVICE=device)
