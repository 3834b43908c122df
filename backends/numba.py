"""regbench's own solver, with kernels compiled by Numba."""

from __future__ import annotations

from regbench.backends.numpy import ClosedForm
from regbench.solvers.numba_kernels import NumbaKernels


class CompiledClosedForm(ClosedForm):
    """regbench's own solver, with its Gram pass and direct solve compiled by Numba."""

    libraries = ("numpy", "numba")
    engine = "numba"
    kernels = NumbaKernels()
