# mypy: disable-error-code="no-untyped-def, no-untyped-call, untyped-decorator"
"""Vector operations for Numba, whose compiler does not keep a tile of sums in registers itself.

They emit portable LLVM vector types. An index is a flat offset, and is not checked.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # its stub keeps the first parameter, which callers omit
VECTOR_BYTES = 32
TILE_HEIGHT = 4  # with three vectors, twelve sums and four operands fill AVX2's registers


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
def add_tile(_, block, sums, stride, row_count, top, left, vector_count):
    """Add the tile at (top, left) of block[:row_count].T @ block[:row_count] to `sums`.

    The tile is TILE_HEIGHT high and `vector_count` (a literal) vectors wide. Both arrays are
    row-major, with rows `stride` elements apart.
    """
    if not isinstance(vector_count, types.IntegerLiteral):
        return None
    lane_count = 8 * VECTOR_BYTES // block.dtype.bitwidth
    offsets = range(0, lane_count * vector_count.literal_value, lane_count)

    def generate_code(context, builder, signature, arguments):
        block_value, sums_value, stride, row_count, top, left, _ = arguments
        vector_type = ir.VectorType(context.get_value_type(block.dtype), lane_count)

        def get_cell_pointer(array, row, column, offset):
            index = builder.add(builder.mul(row, stride), builder.add(column, stride.type(offset)))
            return _get_pointer(context, builder, block, array, index)

        tile = [
            [cgutils.alloca_once_value(builder, vector_type(None)) for _ in offsets]
            for _ in range(TILE_HEIGHT)
        ]
        with cgutils.for_range(builder, row_count) as loop:
            pointers = [get_cell_pointer(block_value, loop.index, left, n) for n in offsets]
            vectors = [_load_vector(builder, pointer, vector_type) for pointer in pointers]
            for height, accumulators in enumerate(tile):
                scalar = builder.load(get_cell_pointer(block_value, loop.index, top, height))
                factor = _pack_vector(builder, [scalar] * lane_count)
                for vector, accumulator in zip(vectors, accumulators):
                    product = builder.fmul(factor, vector, flags=["contract"])
                    total = builder.fadd(builder.load(accumulator), product, flags=["contract"])
                    builder.store(total, accumulator)
        for height, accumulators in enumerate(tile):
            row = builder.add(top, top.type(height))
            for offset, accumulator in zip(offsets, accumulators):
                pointer = get_cell_pointer(sums_value, row, left, offset)
                previous = _load_vector(builder, pointer, vector_type)
                _store_vector(builder, builder.fadd(previous, builder.load(accumulator)), pointer)

    return types.void(block, block, *[types.intp] * 4, vector_count), generate_code
