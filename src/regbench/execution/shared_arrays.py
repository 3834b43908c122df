"""The file through which a problem's arrays reach the workers."""

import os
import tempfile
from typing import IO

import numpy as np

from regbench.inputs.problem import Problem
from regbench.protocol import Array
from regbench.worker.messages import ArrayLayout

_ALIGNMENT_BYTES = 4096
_BLOCK_ELEMENT_COUNT = 2**18


class SharedArrayFile:
    """An anonymous file that every worker maps. The system frees it however the run ends."""

    def __init__(self) -> None:
        self.file: IO[bytes]
        if hasattr(os, "memfd_create"):  # in memory, but not limited by the size of /dev/shm
            self.file = os.fdopen(os.memfd_create("regbench"), "w+b")
        else:
            self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def write_problem(self, problem: Problem, dtype: str) -> dict[str, ArrayLayout]:
        """Replace the contents by the arrays of `problem`. Return the layouts by `Task` field."""
        self.clear()
        layouts = {
            name: self._append_array(values, "int64" if name in ("clusters", "absorbed") else dtype)
            for name in ("X", "y", "weights", "offset", "clusters", "absorbed")
            if (values := getattr(problem, name)) is not None
        }
        if problem.inputs:
            layouts["inputs"] = self._append_array(problem.inputs.X, dtype)
        self.file.flush()
        return layouts

    def _append_array(self, values: Array, dtype: str) -> ArrayLayout:
        """Write `values` in their memory order, converting one block at a time."""
        byte_offset = self.file.seek(-self.file.tell() % _ALIGNMENT_BYTES, os.SEEK_CUR)
        is_fortran = bool(values.flags.fnc)
        rows = values.T if is_fortran else values
        block_size = max(1, _BLOCK_ELEMENT_COUNT * len(rows) // rows.size)
        for start in range(0, len(rows), block_size):
            self.file.write(np.ascontiguousarray(rows[start : start + block_size], dtype).data)
        return ArrayLayout(values.shape, dtype, byte_offset, is_fortran)

    def clear(self) -> None:
        self.file.seek(0)
        self.file.truncate()
