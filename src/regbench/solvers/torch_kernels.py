"""The solver's kernels on PyTorch tensors. Arithmetic is in float64 for either input precision."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Callable

import numpy as np
import torch

from regbench.protocol import Array, Task
from regbench.solvers.kernels import NumpyKernels
from regbench.solvers.normal import DirectSolution, solve_with_factor
from regbench.solvers.threads import Result

MAX_HOST_SOLVE_WIDTH = 128  # up to here, launching the solve on a GPU takes longer than NumPy's
STAGING_BUFFER_COUNT = 4
STAGING_BUFFER_BYTES = 2**25


@cache
def select_default_engine(device: torch.device) -> str:
    """Return "triton" where its kernel was measured to be faster and can be built, else "torch".

    That is on a Hopper GPU, with float64 tensor-core products (Triton 3.6) and a C compiler.
    """
    if device.type != "cuda" or torch.cuda.get_device_capability(device) != (9, 0):
        return "torch"
    if not (find_spec("triton") and any(map(shutil.which, ("gcc", "clang")))):
        return "torch"
    version = tuple(map(int, import_module("triton").__version__.split(".")[:2]))
    return "triton" if version >= (3, 6) else "torch"


class TorchKernels(NumpyKernels):
    """Passes over the rows on `device`. With `use_triton`, a narrow Gram matrix is one kernel."""

    array_module = torch
    has_fast_float32 = False
    max_extended_rows = 2**16 - 1

    def __init__(self, device: torch.device, use_triton: bool) -> None:
        self.device, self._fused_gram = device, None
        self.block_bytes = 2**22 if device.type == "cpu" else 2**28
        self.name = "PyTorch"
        if use_triton:
            from regbench.solvers.triton_gram import FusedGram

            self._fused_gram, self.name = FusedGram(device), "PyTorch and Triton"

    def to_host(self, values: Any) -> Array:
        return values if isinstance(values, np.ndarray) else values.cpu().numpy()

    def to_device(self, values: Array) -> Any:
        return torch.tensor(values, device=self.device)

    def allocate_buffer(self, size: int) -> Any:
        return torch.empty(size, dtype=torch.float64, device=self.device)

    def limit_blas_threads(self, task: Task) -> AbstractContextManager[Any]:
        return nullcontext()

    def map_row_ranges(self, function: Callable[[int, int], Result], task: Task) -> list[Result]:
        return [function(0, len(task.y))]

    def iter_blocks(
        self,
        task: Task,
        shift: Array,
        rows: range,
        dtype: str = "float64",
        column_major: bool = False,
    ) -> Iterator[tuple[slice, Any]]:
        X: Any = task.X
        y: Any = task.y
        width, device_shift = len(shift), self.to_device(shift)
        buffer = self.allocate_buffer(width * min(rows.step, rows.stop - rows.start))
        for first in rows:
            span = slice(first, min(first + rows.step, rows.stop))
            flat = buffer[: (span.stop - first) * width]
            block = flat.view(width, -1).T if column_major else flat.view(-1, width)
            block[:, 0] = 1
            torch.sub(X[span], device_shift[1:-1], out=block[:, 1:-1])
            torch.sub(y[span], device_shift[-1:], out=block[:, -1])
            yield span, block.T

    def compute_column_extremes(self, task: Task) -> Array:
        X: Any = task.X
        extremes = np.ones((2, X.shape[1] + 2))
        extremes[:, 1:-1] = self.to_host(torch.stack(tuple(X.aminmax(dim=0))))
        extremes[:, -1] = float(task.y.min()), float(task.y.max())
        return extremes

    def get_gram_block_rows(self, width: int, dtype: str) -> int:
        return max(self.block_bytes // (8 * width), width)

    def multiply_block(self, block: Any) -> Any:
        return block @ block.T

    def compute_square_roots(self, values: Any, dtype: str) -> Any:
        return values.double().sqrt()

    def compute_gram(self, task: Task, dtype: str) -> tuple[Array, Any]:
        if self._fused_gram is not None and self._fused_gram.supports_task(task):
            return self._fused_gram.compute_gram(task)
        shift, gram = super().compute_gram(task, dtype)
        return shift, self.to_host(gram) if len(shift) <= MAX_HOST_SOLVE_WIDTH else gram

    def solve_normal_equations(
        self, gram: Any, shift: Array, penalty: Array, has_intercept: bool, dtype: str
    ) -> DirectSolution:
        if isinstance(gram, np.ndarray):
            return super().solve_normal_equations(gram, shift, penalty, has_intercept, dtype)
        device_shift, device_penalty = self.to_device(np.array([shift, penalty]))
        squares, active = gram.diagonal(), gram.diagonal() > 0
        active[0], active[-1] = has_intercept, False
        matrix = gram * torch.outer(active, active)
        matrix.diagonal().copy_(torch.where(active, squares + device_penalty, 1.0))
        lower, status = torch.linalg.cholesky_ex(matrix)
        identity = torch.diag(torch.where(status == 0, active.double(), torch.nan))
        factor = torch.linalg.solve_triangular(lower, identity, upper=False)
        variances = factor.square().sum(dim=0)
        return solve_with_factor(gram, squares, factor, variances, device_shift, device_penalty)


class PinnedUploader:
    """Copies arrays to a GPU in chunks, overlapping each host copy with the previous transfer."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        shape = (STAGING_BUFFER_COUNT, STAGING_BUFFER_BYTES)
        self._buffers = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        self._events = [torch.cuda.Event() for _ in range(STAGING_BUFFER_COUNT)]  # type: ignore[no-untyped-call]

    def upload_array(self, values: Array) -> Any:
        """Return `values` on the device. A Fortran-ordered array keeps its order."""
        if values.flags.f_contiguous and not values.flags.c_contiguous:
            return self.upload_array(values.T).T
        source = torch.from_numpy(np.ascontiguousarray(values)).view(-1)
        destination = torch.empty_like(source, device=self.device)
        buffers = self._buffers.view(source.dtype)
        chunk_size = buffers.shape[1]
        for chunk_index, start in enumerate(range(0, len(source), chunk_size)):
            chunk, slot = source[start : start + chunk_size], chunk_index % STAGING_BUFFER_COUNT
            self._events[slot].synchronize()  # the buffer's previous transfer must have finished
            staged = buffers[slot, : len(chunk)].copy_(chunk)
            destination[start : start + chunk_size].copy_(staged, non_blocking=True)
            self._events[slot].record()
        return destination.view(values.shape)
