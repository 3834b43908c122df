"""Stata, SPSS and SAS data files, through ReadStat."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from regbench.datasets import limits
from regbench.datasets.readers.frames import convert_series
from regbench.datasets.table import Table
from regbench.errors import InputError
from regbench.inputs.selection import Selection


def _read_with_readstat(function_name: str, source: str, path: Path, selection: Selection) -> Table:
    """Read a file. A numeric variable becomes a category if each of its values has a label."""
    import pyreadstat

    read_file = partial(getattr(pyreadstat, function_name), path, encoding=selection.encoding)
    try:
        _, metadata = read_file(metadataonly=True)
        row_count = metadata.number_rows or 0
        limits.check_table_shape(source, row_count, metadata.number_columns)
        size = row_count * sum(metadata.variable_storage_width.values())
        limits.check_decompressed_size(source, size, limits.MAX_COLUMNAR_BYTES)
        frame, metadata = read_file()
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{source}: cannot be read ({error}).") from None
    table = Table.create(list(frame), [convert_series(series) for _, series in frame.items()])
    label_codes = {}
    for index, (name, series) in enumerate(frame.items()):
        labels = metadata.variable_value_labels.get(name)
        if not labels or table.arrays[index].type in ("string", "large_string"):
            continue
        codes = sorted(series.dropna().unique())
        if codes and all(code in labels for code in codes):
            levels = pa.array([str(labels[code]) for code in codes])
            indexes = pa.array(
                series.map({c: i for i, c in enumerate(codes)}), pa.int32(), from_pandas=True
            )
            table.arrays[index] = pa.DictionaryArray.from_arrays(indexes, levels, ordered=True)
            label_codes[table.names[index]] = series.to_numpy(float)
    return replace(table, label_codes=label_codes)


read_stata = partial(_read_with_readstat, "read_dta")
read_spss = partial(_read_with_readstat, "read_sav")
read_sas = partial(_read_with_readstat, "read_sas7bdat")
read_sas_transport = partial(_read_with_readstat, "read_xport")
