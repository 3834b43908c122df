"""Combinations of the columns of [1, X, y] in extended precision, from float64 BLAS alone.

Both operands are split into slices so short that BLAS multiplies and sums the leading ones without
rounding (Ozaki, Ogita, Oishi and Rump, "Error-free transformations of matrix multiplication").
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from regbench.protocol import Array, Task
from regbench.solvers.kernels import NumpyKernels

_ROUNDING_OFFSET = 1.5 * 2.0**52  # adding and subtracting it rounds to an integer


def compute_next_power_of_two(values: Any) -> Array:
    """Return the least power of two above each magnitude. Scaling by it is exact."""
    return np.ldexp(1.0, np.frexp(values)[1])  # type: ignore[no-any-return]


def _round_to_multiple(values: Any, unit: Any) -> Any:
    """Round `values` to multiples of `unit`, a power of two."""
    offset = unit * _ROUNDING_OFFSET
    return values + offset - offset


class ExtendedColumns:
    """The columns of Z = [1, X, y] - origin, where `origin` is the exact part of `shift`."""

    def __init__(self, task: Task, shift: Array, kernels: NumpyKernels) -> None:
        self.task, self.kernels, self.width = task, kernels, len(shift)
        block_rows = max(kernels.block_bytes // (8 * self.width), 512)
        self.block_rows = min(len(task.y), block_rows, kernels.max_extended_rows)
        self.slice_bits = (52 - self.width.bit_length()) // 2
        self.gradient_bits = 52 - self.slice_bits - self.block_rows.bit_length()
        extremes = kernels.compute_column_extremes(task)
        is_exact = np.abs(extremes - shift).max(axis=0) <= np.abs(shift) / 2  # Sterbenz's lemma
        self.origin = shift * is_exact
        self.bounds = compute_next_power_of_two(np.abs(extremes - self.origin).max(axis=0))

    def _split_combinations(self, combinations: Array, split_count: int) -> list[Any]:
        """Return, for each magnitude level, the matrix that multiplies the stacked slices of Z.

        The products within a level are summed exactly. The last level holds the remainder.
        """
        largest = np.abs(combinations * self.bounds).max(axis=1, keepdims=True)
        unit = compute_next_power_of_two(largest)
        heads, tails = [], [combinations * self.bounds]
        for split in range(1, split_count + 1):
            heads.append(_round_to_multiple(tails[-1], unit * 2.0 ** (-self.slice_bits * split)))
            tails.append(tails[-1] - heads[-1])
        levels = [heads[:count] for count in range(1, split_count + 1)] + [tails]
        matrices = [np.hstack([part / self.bounds for part in level[::-1]]) for level in levels]
        return [self.kernels.to_device(matrix) for matrix in matrices]

    def compute_products(self, combinations: Array, split_count: int) -> tuple[Array, Array]:
        """Return (E W Z, E W Eᵀ) for E = combinations @ Zᵀ, of shape (count, row_count).

        Each split adds `slice_bits` bits to E before it is rounded. The last row of E is the
        residual. Its products with Z nearly cancel, so they carry `gradient_bits` extra bits.
        """
        kernels, xp, width = self.kernels, self.kernels.array_module, self.width
        weights, levels = self.task.weights, self._split_combinations(combinations, split_count)
        offsets = [
            kernels.to_device(self.bounds[:, None] * (_ROUNDING_OFFSET * 2.0 ** (-bits)))
            for bits in range(self.slice_bits, self.slice_bits * split_count + 1, self.slice_bits)
        ]

        def accumulate_rows(start: int, stop: int) -> tuple[Array, Array, Array]:
            cross: Any = 0.0
            square: Any = 0.0
            gradient_parts = []
            buffer = kernels.allocate_buffer((split_count + 1) * width * self.block_rows)
            rows = range(start, stop, self.block_rows)
            for span, block in kernels.iter_blocks(self.task, self.origin, rows, column_major=True):
                stacked = buffer[: (split_count + 1) * width * block.shape[1]]
                slices = stacked.reshape(split_count + 1, width, -1)
                stacked, remainder = stacked.reshape((split_count + 1) * width, -1), block
                for head, offset in zip(slices, offsets):
                    xp.add(remainder, offset, out=head)
                    head -= offset
                    remainder = xp.subtract(remainder, head, out=slices[-1])
                combined = levels[0] @ slices[0]
                rounding_error: Any = 0.0  # of the residual
                for level in levels[1:]:
                    previous, term = combined, level @ stacked[: level.shape[1]]
                    combined = previous + term
                    rounding_error = rounding_error + (previous[-1] - combined[-1] + term[-1])
                weighted = combined
                if weights is not None:
                    weighted = combined * weights[span]
                    rounding_error = rounding_error * weights[span]
                square = square + weighted @ combined.T
                cross = cross + weighted[:-1] @ block.T
                residual = weighted[-1]
                exponent = math.frexp(abs(residual).max())[1] - self.gradient_bits
                high = _round_to_multiple(residual, 2.0**exponent)
                low = residual - high + rounding_error
                gradient_parts += [stacked @ high, block @ low]
            parts = kernels.to_host(xp.concatenate(gradient_parts))
            return kernels.to_host(cross), kernels.to_host(square), parts

        crosses, squares, parts = zip(*kernels.map_row_ranges(accumulate_rows, self.task))
        gradient = [math.fsum(c) for c in np.concatenate(parts).reshape(-1, width).T.tolist()]
        return np.vstack([np.sum(crosses, axis=0), gradient]), np.sum(squares, axis=0)
