# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Vector operations for Numba, whose compiler does not keep a tile of sums in registers itself.

They emit portable LLVM vector types. An index is a flat offset, and is not checked.
"""

from __future__ import annotations

from functools import reduce
from itertools import product
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stub keeps the first parameter, which callers omit
VECTOR_BYTES = 32
TILE_HEIGHT = 4  # with three vectors, twelve sums and four operands fill AVX2's registers
_MAX_SUM_COUNT = 3 * TILE_HEIGHT
ROW_GROUP_SIZE = 2  # rows that a small tile adds at once


def _get_pointer(context, builder, array_type, array, index):
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _load_vector(builder, pointer, vector_type):
    return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)


def _store_vector(builder, vector, pointer):
    builder.store(vector, builder.bitcast(pointer, vector.type.as_pointer()), align=1)


def _pack_vector(builder, scalars):
    vector = ir.VectorType(scalars[0].type, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = builder.insert_element(vector, scalar, ir.IntType(32)(lane))
    return vector


@intrinsic
def prefetch_line(_, address):
    """Start loading the cache line at `address`. An invalid address is harmless."""

    def generate_code(context, builder, signature, arguments):
        pointer, integer = builder.inttoptr(arguments[0], cgutils.voidptr_t), ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, *[integer] * 3])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, integer(0), integer(2), integer(1)])  # read data, to L2

    return types.void(types.intp), generate_code


@intrinsic
def store_shifted_vector(_, values, shifts, scale, block, index):
    """Store (values - shifts) * scale from block[index]. The first two are tuples of float64."""

    def generate_code(context, builder, signature, arguments):
        tuples = (cgutils.unpack_tuple(builder, argument) for argument in arguments[:2])
        vector = builder.fsub(*(_pack_vector(builder, scalars) for scalars in tuples))
        vector = builder.fmul(vector, _pack_vector(builder, [arguments[2]] * len(values)))
        if block.dtype == types.float32:
            vector = builder.fptrunc(vector, ir.VectorType(ir.FloatType(), len(values)))
        _store_vector(builder, vector, _get_pointer(context, builder, block, *arguments[3:]))

    return types.void(values, shifts, types.float64, block, types.intp), generate_code


@intrinsic(prefer_literal=True)
def add_tile(_, block, sums, stride, row_count, top, left, height, vector_count):
    """Add the tile at (top, left) of block[:row_count].T @ block[:row_count] to `sums`.

    The tile is `height` high and `vector_count` vectors wide; both are literals. Both arrays are
    row-major, with rows `stride` elements apart. `row_count` is a multiple of ROW_GROUP_SIZE.
    """
    if not all(isinstance(size, types.IntegerLiteral) for size in (height, vector_count)):
        return None
    lane_count = 8 * VECTOR_BYTES // block.dtype.bitwidth
    offsets = range(0, lane_count * vector_count.literal_value, lane_count)
    cells = list(product(range(height.literal_value), offsets))
    # A small tile would wait for its own sums, so consecutive rows add to separate copies of it.
    copy_count = min(_MAX_SUM_COUNT // len(cells), ROW_GROUP_SIZE)

    def generate_code(context, builder, signature, arguments):
        block_value, sums_value, stride, row_count, top, left, _, _ = arguments
        vector_type = ir.VectorType(context.get_value_type(block.dtype), lane_count)
        to_index = top.type

        def get_cell_pointer(array, row, column, offset):
            start = builder.add(builder.mul(row, stride), builder.add(column, to_index(offset)))
            return _get_pointer(context, builder, block, array, start)

        tiles = [
            {cell: cgutils.alloca_once_value(builder, vector_type(None)) for cell in cells}
            for _ in range(copy_count)
        ]
        row_range = to_index(0), row_count, to_index(copy_count)
        with cgutils.for_range_slice(builder, *row_range) as (first, _):
            for copy, tile in enumerate(tiles):
                row = builder.add(first, to_index(copy))
                for (tile_row, offset), accumulator in tile.items():  # LLVM merges equal loads
                    scalar = builder.load(get_cell_pointer(block_value, row, top, tile_row))
                    pointer = get_cell_pointer(block_value, row, left, offset)
                    term = builder.fmul(
                        _pack_vector(builder, [scalar] * lane_count),
                        _load_vector(builder, pointer, vector_type),
                        flags=["contract"],
                    )
                    total = builder.fadd(builder.load(accumulator), term, flags=["contract"])
                    builder.store(total, accumulator)
        for tile_row, offset in cells:
            pointer = get_cell_pointer(
                sums_value, builder.add(top, to_index(tile_row)), left, offset
            )
            parts = [builder.load(tile[tile_row, offset]) for tile in tiles]
            total = reduce(builder.fadd, [*parts, _load_vector(builder, pointer, vector_type)])
            _store_vector(builder, total, pointer)

    return types.void(block, block, *[types.intp] * 4, height, vector_count), generate_code
