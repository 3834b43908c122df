"""Stata, SPSS and SAS data files, through ReadStat."""

import mmap
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from regbench.datasets import limits
from regbench.datasets.readers.frames import convert_series
from regbench.datasets.table import Table, normalize_whitespace
from regbench.errors import InputError
from regbench.inputs.selection import Selection


def _check_transport_file(source: str, path: Path, row_width: int) -> None:
    """XPORT stores no row count: one table's rows follow its header, space-padded to 80 bytes."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        start, size = content.find(b"HEADER RECORD*******OBS") + 80, len(content)
        if content.find(b"HEADER RECORD*******MEMB", start) >= 0:
            raise InputError(f"{source} holds several data sets. Export one of them alone.")
        if size % 80 or content[size - (size - start) % max(row_width, 1) :].strip(b" \0"):
            raise InputError(f"{source} is truncated at byte {size:,}. Copy or export it again.")


def _read_with_readstat(function_name: str, source: str, path: Path, selection: Selection) -> Table:
    """Read a file. A numeric variable becomes a category if each of its values has a label."""
    import pyreadstat

    read_file = partial(getattr(pyreadstat, function_name), path, encoding=selection.encoding)
    try:
        _, metadata = read_file(metadataonly=True)
        row_count = metadata.number_rows or 0
        limits.check_table_shape(source, row_count, metadata.number_columns)
        row_width = sum(metadata.variable_storage_width.values())
        limits.check_decompressed_size(source, row_count * row_width, limits.MAX_COLUMNAR_BYTES)
        if function_name == "read_xport":
            _check_transport_file(source, path, row_width)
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
        texts = [normalize_whitespace(str(labels.get(code) or "")) for code in codes]
        if codes and all(texts):
            if len(set(texts)) < len(texts):  # equal labels would merge their codes
                texts = [f"{code:.15g} {text}" for code, text in zip(codes, texts, strict=True)]
            levels = pa.array(texts)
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
