"""The file through which a problem's arrays reach the workers."""

import os
import tempfile
from typing import IO, Any

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.worker.messages import ArrayLayout, SparseLayout

_ALIGNMENT_BYTES = 4096
_BLOCK_ELEMENT_COUNT = 2**18
_CODE_FIELDS = ("clusters", "absorbed")


class SharedArrayFile:
    """An anonymous file that every worker maps. The system frees it however the run ends."""

    def __init__(self) -> None:
        self.file: IO[bytes]
        self._contents: object = None  # identifies the rows and the dtype that `_layouts` describes
        self._layouts: dict[str, ArrayLayout | SparseLayout] = {}
        if hasattr(os, "memfd_create"):  # in memory, but not limited by the size of /dev/shm
            self.file = os.fdopen(os.memfd_create("regbench"), "w+b")
        else:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def write_problem(self, problem: Problem, dtype: str) -> dict[str, ArrayLayout | SparseLayout]:
        """Replace the contents by the arrays of `problem`. Return the layouts by `Task` field."""
        contents = problem.compute_once(("shared file", dtype), object)
        if contents is self._contents:
            return self._layouts
        self._contents = None
        self.file.seek(0)  # overwriting is faster than allocating new pages
        layouts = {
            name: self._append_values(values, "int64" if name in _CODE_FIELDS else dtype)
            for name in ("X", "y", "weights", "offset", *_CODE_FIELDS)
            if (values := getattr(problem, name)) is not None
        }
        if problem.inputs:
            layouts["inputs"] = self._append_values(problem.inputs.X, dtype)
        self.file.truncate()
        self._contents, self._layouts = contents, layouts
        return layouts

    def _append_values(self, values: Any, dtype: str) -> ArrayLayout | SparseLayout:
        if isinstance(values, np.ndarray):
            return self._append_array(values, dtype)
        parts = ((values.data, dtype), (values.indices, "int32"), (values.indptr, "int32"))
        return SparseLayout(values.shape, tuple(self._append_array(*part) for part in parts))

    def _append_array(self, values: Array, dtype: str) -> ArrayLayout:
        """Write `values` in their memory order, converting one block at a time."""
        byte_offset = self.file.seek(-self.file.tell() % _ALIGNMENT_BYTES, os.SEEK_CUR)
        is_fortran = bool(values.flags.fnc)
        rows = values.T if is_fortran else values
        block_size = max(1, _BLOCK_ELEMENT_COUNT * len(rows) // max(rows.size, 1))
        for start in range(0, len(rows), block_size):
            self.file.write(np.ascontiguousarray(rows[start : start + block_size], dtype).data)
        return ArrayLayout(values.shape, dtype, byte_offset, is_fortran)

    def clear(self) -> None:
        self._contents = None
        self.file.seek(0)
        self.file.truncate()
