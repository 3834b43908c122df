"""JSON Lines, through pandas. Arrow's reader rejects NaN and columns of mixed types."""

from pathlib import Path

import pyarrow as pa

from regbench.datasets import limits
from regbench.datasets.readers.frames import convert_series
from regbench.datasets.table import Table
from regbench.errors import InputError
from regbench.inputs.selection import Selection

_CHUNK_ROWS = 10_000


def read_json_lines(source: str, path: Path, selection: Selection) -> Table:
    import pandas as pd

    limits.check_limit(source, path.stat().st_size, limits.MAX_TEXT_BYTES, "bytes")
    chunks, row_count = [], 0
    names: set[str] = set()
    try:
        with path.open("rb") as file:
            for chunk in pd.read_json(
                file,
                encoding="utf-8-sig",
                lines=True,
                chunksize=_CHUNK_ROWS,
                dtype=False,
                convert_axes=False,
                precise_float=True,
            ):
                chunks.append(chunk)
                names.update(chunk.columns)
                row_count += len(chunk)
                limits.check_table_shape(source, row_count, len(names))
    except InputError:
        raise
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(
            f"{source}: invalid JSON Lines ({error}); expected one object per line."
        ) from None
    frame = pd.concat(chunks, ignore_index=True)
    arrays = [convert_series(series) for _, series in frame.items()]
    if row_count == 1 and any(pa.types.is_nested(array.type) for array in arrays):
        raise InputError(
            f"{source} is a JSON document, which regbench does not read. Save it as JSON Lines, "
            "with one object per row."
        )
    return Table.create([*map(str, frame)], arrays)
