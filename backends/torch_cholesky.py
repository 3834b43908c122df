"""regbench's own solver, with its passes over the rows on PyTorch tensors."""

from __future__ import annotations

from dataclasses import replace

import torch

from regbench.backends import settings
from regbench.backends.numpy import ClosedForm
from regbench.backends.torch_device import TorchBackend
from regbench.protocol import Fit, Task, Unsupported
from regbench.solvers.closed_form import convert_arrays
from regbench.solvers.linear_model import solve_task
from regbench.solvers.torch_kernels import PinnedUploader, TorchKernels, select_default_engine


class TorchCholesky(TorchBackend, ClosedForm):
    """regbench's own solver, with its passes over the rows in PyTorch or one Triton kernel."""

    libraries = ("torch", "numpy")
    models = ("ols", "ridge")
    supports_offset = False
    minimum_torch_version = "2.1"  # has Tensor.itemsize

    def __init__(self, triton: bool | None = None) -> None:
        self.triton = triton if triton is None else settings.parse_boolean_option("triton", triton)

    def start(self, device: str, threads: int) -> None:
        if self.triton and device != "cuda":
            raise Unsupported("triton=true requires the device cuda")
        super().start(device, threads)
        torch_device = torch.device(device)
        self.engine = "triton" if self.triton else "torch"
        if self.triton is None:
            self.engine = select_default_engine(torch_device)
        self.kernels = TorchKernels(torch_device, self.engine == "triton")
        self._upload_array = self.to_tensor
        if device == "cuda":
            self._upload_array = PinnedUploader(torch_device).upload_array

    def load(self, task: Task) -> Task:
        return convert_arrays(task, self._upload_array)

    def fit(self, data: Task) -> Fit:
        intercept, coef, converged, method, _ = solve_task(data, self.kernels)
        return Fit(intercept, coef, converged, device=self.device, method=method)

    def describe(self, data: Task, fit: Fit) -> Fit:
        upload = f'X, y = (torch.as_tensor(a, device="{self.device}") for a in (X, y))'
        code = self.format_code(data, ("import torch", "", upload))
        return replace(super().describe(data, fit), code=code)
