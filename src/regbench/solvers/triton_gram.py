# mypy: disable-error-code="no-untyped-def, untyped-decorator, import-untyped"
"""The shift and the Gram matrix of [1, X, y] in one persistent Triton kernel.

Each program reads interleaved row blocks once and accumulates a float64 tile. The tiles are summed
afterwards, without atomics, so the result is deterministic.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from regbench.protocol import Array, Task


class LaunchConfig(NamedTuple):
    block_rows: int
    warp_count: int
    stage_count: int
    programs_per_multiprocessor: int


CONFIG_BY_TILE_WIDTH = {
    16: LaunchConfig(32, 1, 2, 16),
    32: LaunchConfig(32, 2, 2, 8),
    64: LaunchConfig(32, 4, 2, 2),
}
_MAX_TILE_WIDTH = max(CONFIG_BY_TILE_WIDTH)  # cuBLAS is faster on a wider matrix


@triton.jit
def _compute_median_of_three(first, second, third):
    return tl.maximum(tl.minimum(first, second), tl.minimum(tl.maximum(first, second), third))


@triton.jit
def _sample_median(pointers, strides, mask, row_count, GROUP: tl.constexpr):
    """Return the median of three rows from the third of the table that `GROUP` selects."""
    first = tl.load(pointers + row_count * (6 * GROUP + 1) // 18 * strides, mask, other=0.0)
    second = tl.load(pointers + row_count * (6 * GROUP + 3) // 18 * strides, mask, other=0.0)
    third = tl.load(pointers + row_count * (6 * GROUP + 5) // 18 * strides, mask, other=0.0)
    return _compute_median_of_three(first, second, third)


@triton.jit(do_not_specialize=["row_count", "term_count", "y_stride", "weight_stride"])
def _accumulate_gram(
    X,
    y,
    weights,
    tiles,
    row_count,
    term_count,
    row_stride,
    column_stride,
    y_stride,
    weight_stride,
    HAS_INTERCEPT: tl.constexpr,
    HAS_WEIGHTS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    TILE_WIDTH: tl.constexpr,
):
    """Write this program's partial Gram matrix to its tile, and its part of the shift below it."""
    program = tl.program_id(0)
    row_count = row_count.to(tl.int64)
    columns = tl.arange(0, TILE_WIDTH)
    is_target = columns == term_count + 1
    is_loaded = (columns > 0) & (columns <= term_count + 1)
    pointers = tl.where(is_target, y, X + (columns - 1).to(tl.int64) * column_stride)
    strides = tl.where(is_target, y_stride, row_stride).to(tl.int64)

    shift = tl.zeros((TILE_WIDTH,), tl.float64)
    if HAS_INTERCEPT:  # Tukey's ninther: like the median, it is one of the column's own values
        shift = _compute_median_of_three(
            _sample_median(pointers, strides, is_loaded, row_count, 0),
            _sample_median(pointers, strides, is_loaded, row_count, 1),
            _sample_median(pointers, strides, is_loaded, row_count, 2),
        ).to(tl.float64)
    subtrahend = tl.where(columns == 0, -1.0, shift)  # column 0 loads as zero and becomes one

    gram = tl.zeros((TILE_WIDTH, TILE_WIDTH), tl.float64)
    for start in range(program * BLOCK_ROWS, row_count, tl.num_programs(0) * BLOCK_ROWS):
        rows = start + tl.arange(0, BLOCK_ROWS).to(tl.int64)
        is_valid = rows < row_count
        addresses = pointers[None, :] + rows[:, None] * strides[None, :]
        block = tl.load(addresses, is_valid[:, None] & is_loaded[None, :], other=0.0)
        block = tl.where(is_valid[:, None], block.to(tl.float64) - subtrahend[None, :], 0.0)
        weighted = block
        if HAS_WEIGHTS:
            row_weights = tl.load(weights + rows * weight_stride, is_valid, other=0.0)
            weighted = block * row_weights.to(tl.float64)[:, None]
        gram = tl.dot(tl.trans(weighted), block, gram, out_dtype=tl.float64)

    width = term_count + 2
    tile, in_tile = tiles + program * (width + 1) * width, columns < width
    offsets = columns[:, None] * width + columns[None, :]
    tl.store(tile + offsets, gram, in_tile[:, None] & in_tile[None, :])
    tl.store(tile + width * width + columns, tl.where(program == 0, shift, 0.0), in_tile)


class FusedGram:
    """Launches the kernel on `device`: a GPU, or the CPU under TRITON_INTERPRET=1."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.multiprocessor_count = device, 1
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            self.multiprocessor_count = properties.multi_processor_count

    def supports_task(self, task: Task) -> bool:
        return bool(task.X.shape[1] + 2 <= _MAX_TILE_WIDTH)

    def compute_gram(self, task: Task) -> tuple[Array, Array]:
        """Return (shift, ZᵀWZ) on the host, for Z = [1, X, y] - shift."""
        X: Any = task.X
        y: Any = task.y
        weights: Any = y if task.weights is None else task.weights
        row_count, term_count = X.shape
        width = term_count + 2
        tile_width = max(16, 1 << (width - 1).bit_length())
        config = CONFIG_BY_TILE_WIDTH[tile_width]
        program_count = min(
            self.multiprocessor_count * config.programs_per_multiprocessor,
            -(-row_count // config.block_rows),
        )
        shape = (program_count, width + 1, width)
        tiles = torch.empty(shape, dtype=torch.float64, device=self.device)
        _accumulate_gram[(program_count,)](
            *(X, y, weights, tiles, row_count, term_count),
            *(*X.stride(), y.stride(0), weights.stride(0)),
            HAS_INTERCEPT=task.intercept,
            HAS_WEIGHTS=task.weights is not None,
            BLOCK_ROWS=config.block_rows,
            TILE_WIDTH=tile_width,
            num_warps=config.warp_count,
            num_stages=config.stage_count,
        )
        total = tiles.sum(dim=0).cpu().numpy()
        return total[-1], total[:-1]
