"""Parquet and Feather, through Arrow's readers."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from regbench.datasets import limits
from regbench.datasets.table import Table
from regbench.errors import InputError
from regbench.inputs.selection import Selection


def convert_arrow_table(table: pa.Table) -> Table:
    """Wrap an Arrow table. Categories saved by pandas and factors saved by R keep their order."""
    has_level_order = bool({b"pandas", b"r"} & set(table.schema.metadata or ()))
    arrays = table.columns
    for index, dtype in enumerate(table.schema.types):
        if pa.types.is_dictionary(dtype):
            # Polars saves levels as string views, which Arrow cannot decode by index.
            value_type = (
                pa.large_string() if dtype.value_type == "string_view" else dtype.value_type
            )
            is_ordered = dtype.ordered or has_level_order
            arrays[index] = arrays[index].cast(
                pa.dictionary(dtype.index_type, value_type, is_ordered)
            )
    return Table.create(table.column_names, arrays)


def _count_decoded_bytes(array: pa.ChunkedArray) -> int:
    """Return the size of a dictionary-encoded text column once it is decoded."""
    value_type = array.type.value_type if pa.types.is_dictionary(array.type) else None
    if value_type not in (pa.string(), pa.large_string(), pa.string_view(), pa.binary()):
        return 0
    lengths = (
        pc.binary_length(chunk.dictionary.cast(pa.large_binary())).take(chunk.indices)
        for chunk in array.chunks
    )
    return sum(pc.sum(each, min_count=0).as_py() for each in lengths)


def _check_decoded_size(source: str, table: pa.Table, stored_size: int) -> None:
    size = stored_size + sum(map(_count_decoded_bytes, table.columns))
    limits.check_decompressed_size(source, size, limits.MAX_COLUMNAR_BYTES)


def read_parquet(source: str, path: Path, selection: Selection) -> Table:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    limits.check_table_shape(source, metadata.num_rows, metadata.num_columns)
    limits.check_decompressed_size(source, size, limits.MAX_COLUMNAR_BYTES)
    # `size` counts a repeated value once, so text stays dictionary-encoded until it is measured.
    schema = metadata.schema.to_arrow_schema()
    names = [field.name for field in schema if field.type in ("string", "large_string", "binary")]
    with pyarrow.parquet.ParquetFile(path, read_dictionary=names) as file:
        table = file.read()
    _check_decoded_size(source, table, size)
    for index, field in enumerate(schema):
        if field.name in names:
            dtype = pa.large_binary() if field.type == "binary" else pa.large_string()
            table = table.set_column(index, field.name, table.column(index).cast(dtype))
    return convert_arrow_table(table)


def read_feather(source: str, path: Path, selection: Selection) -> Table:
    with pa.OSFile(str(path)) as file:
        if file.read(4) == b"FEA1":
            raise InputError(f"{source} is a Feather version 1 file. Save it as version 2.")
        reader, batches, size = pa.ipc.open_file(file), [], 0
        for index in range(reader.num_record_batches):  # the metadata omits decompressed sizes
            batches.append(reader.get_batch(index))
            size += batches[-1].get_total_buffer_size()
            limits.check_decompressed_size(source, size, limits.MAX_COLUMNAR_BYTES)
    table = pa.Table.from_batches(batches, reader.schema)
    limits.check_table_shape(source, table.num_rows, table.num_columns)
    _check_decoded_size(source, table, size)
    return convert_arrow_table(table)
