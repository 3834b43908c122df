"""Device handling and tensor conversion for every backend that runs on PyTorch."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from regbench.backends.versions import require_version
from regbench.protocol import Array, Backend, Unsupported


class TorchBackend(Backend):
    libraries: tuple[str, ...] = ("torch",)
    devices: tuple[str, ...] = ("cpu", "cuda")
    device = "cpu"
    math_module: Any = torch
    minimum_torch_version = "1.9"  # has torch.linalg.lstsq, and a layer's device and dtype

    def start(self, device: str, threads: int) -> None:
        require_version("PyTorch", torch.__version__, self.minimum_torch_version, "this backend")
        if device == "cuda" and not torch.cuda.is_available():
            remedy = (
                f"Install an NVIDIA driver for CUDA {torch.version.cuda}, or a PyTorch build for "
                "the installed driver"
                if torch.version.cuda
                else "It is a CPU-only build. Install a CUDA build"
            )
            raise Unsupported(
                f"PyTorch {torch.__version__} sees no GPU. {remedy}: "
                "https://pytorch.org/get-started/locally/"
            )
        self.device = device
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        torch.zeros(1, device=device)  # excludes CUDA initialisation from the first transfer time

    def to_tensor(self, values: Any) -> Any:
        if not hasattr(values, "tocsr"):
            return torch.from_numpy(values).to(self.device)
        A = values.tocsr()
        with warnings.catch_warnings():  # that CSR tensors are in beta, and are not validated
            warnings.filterwarnings("ignore", "Sparse ")
            return torch.sparse_csr_tensor(A.indptr, A.indices, A.data, A.shape, device=self.device)

    def multiply_matrix(self, matrix: Any, column: Any) -> Any:
        return matrix @ column

    def to_numpy(self, tensor: Any) -> Array:
        """Copy `tensor` to a float64 array on the host."""
        values: Array = tensor.detach().cpu().numpy().astype(float)
        return values

    def get_device(self, tensor: Any) -> str:
        return str(tensor.device.type)

    def synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def device_memory(self) -> int | None:
        if self.device != "cuda":
            return None
        peak_bytes = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak_bytes

    def release_device_memory(self) -> None:
        if self.device == "cuda":
            torch.cuda.empty_cache()
