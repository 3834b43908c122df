"""Identify a file's format from its first bytes, decompress it, and call its reader."""

import bz2
import csv
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow as pa

from regbench.datasets import limits
from regbench.datasets.readers import columnar, delimited, json_lines, libsvm, statistical, workbook
from regbench.datasets.table import Table
from regbench.errors import InputError, format_option
from regbench.formatting import join_quoted_names
from regbench.inputs.selection import Selection

_SIGNATURE_BYTES = 4096
_BLOCK_BYTES = 1 << 20
_ZIP_SIGNATURE = rb"PK(\x03\x04|\x05\x06)"
_TEXT_START = rb"(\xef\xbb\xbf)?\s*"
_READERS: dict[bytes, Callable[[str, Path, Selection], Table]] = {
    rb"PAR1": columnar.read_parquet,
    rb"ARROW1\0\0|FEA1\0": columnar.read_feather,
    _TEXT_START + rb'(((//|#|```).*\n)+\{.*\n)?\{ *"[^\n]*?":': json_lines.read_json_lines,
    _ZIP_SIGNATURE + rb"|\xd0\xcf\x11\xe0": workbook.read_workbook,
    rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01[\0\x01]": statistical.read_stata,
    rb"\$FL[23]": statistical.read_spss,
    rb"\0{12}\xc2\xea\x81\x60": statistical.read_sas,
    rb"HEADER RECORD\*{7}LIB": statistical.read_sas_transport,
    # The first rows can have a label and no feature. The lookahead excludes a time of day.
    rb"((#[^\n]*|[-+\d.eE]*[ \t\r]*)\n)*+[-+\d.eE,]+(?![ \t]+\d\d?:[0-5]\d\s*\n)"
    rb"([ \t]+(qid|\d+):[-+\d.eE]+)+([ \t]*([\r\n#]|\Z)|[ \t]\d*:?\Z)": libsvm.read_libsvm,
}
_UNSUPPORTED_FORMATS = {
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a PDF document": rb"%PDF-",
    "an HDF5 file": rb"\x89HDF",
    "a netCDF file": rb"CDF[\x01\x02\x05]",
    "a NumPy array file": rb"\x93NUMPY",
    "a Python pickle": rb"\x80[\x04\x05]\x95|\x80[\x02\x03][c(}\]\x8a]",
    "an R data file": rb"RD[XAB][23]\n|[XB]\n\0\0\0",
    "a MATLAB file": rb"MATLAB \d\.\d MAT-file",
    "an SQLite database": rb"SQLite format 3\0",
    "a DuckDB database": rb"(?s).{8}DUCK[^ -~]",
    "an ORC file": rb"ORC[\0-\x08\x11]|ORC\n[\0-\x08\x0b-\x1f]",
    "an Avro file": rb"Obj\x01",
    "an Arrow IPC stream": rb"\xff\xff\xff\xff",
    "an SPSS portable file": rb"(?s).{40}ASCII SPSS PORT FILE",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive": rb"(?s).{257}ustar[\0 ]",
    "LZ4-compressed": rb"\x04\x22\x4d\x18",
    "an HTML or XML document": _TEXT_START + rb"(?i:<(\?xml|!doctype|html|table)\b)",
    "a JSON document": _TEXT_START + rb'(\[\s*[\[{]|\{\s*\n\s*")',
    "JSON Lines of arrays": _TEXT_START + rb'\[[-\d"][^\n]*\]\r?\n\[',
    "an ARFF file": rb"(%[^\n]*\n|\s)*+(?i:@relation)\s",
}
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda path: pa.input_stream(path, "zstd"),
}
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def _open_zip_member(source: str, path: Path) -> IO[bytes] | None:
    """Open the only file in a zip archive. Return None if the archive is a workbook."""
    with zipfile.ZipFile(path) as archive:
        names = [info.filename for info in archive.infolist() if not info.is_dir()]
        if "content.xml" in names or any(name.startswith("xl/") for name in names):
            return None
        if "[Content_Types].xml" in names:
            raise _build_format_error(source, "a Word or PowerPoint document")
        if names and all(name.endswith(".npy") for name in names):
            raise _build_format_error(source, "a NumPy archive")
        names = [name for name in names if not PurePosixPath(name).name.startswith(".")]
        if len(names) != 1:
            raise InputError(
                f"{source}: the zip archive has {len(names):,} files; expected one. "
                f"Extract the table. {join_quoted_names(names)}".rstrip()
            )
        try:
            return archive.open(names[0])
        except RuntimeError as error:  # a password, or an unsupported compression method
            raise zipfile.BadZipFile(
                str(error).replace(repr(archive.getinfo(names[0])), names[0])
            ) from None


@contextmanager
def _decompress_file(source: str, path: Path) -> Iterator[Path]:
    """Yield the path of the decompressed content, or `path` if it is not compressed."""
    signature = _read_signature(path)
    streams = (open_(path) for key, open_ in _DECOMPRESSORS.items() if re.match(key, signature))
    stream = (
        _open_zip_member(source, path)
        if re.match(_ZIP_SIGNATURE, signature)
        else next(streams, None)
    )
    if stream is None:
        yield path
        return
    with stream, tempfile.NamedTemporaryFile(prefix="regbench-") as output:
        while block := stream.read(_BLOCK_BYTES):
            size = output.tell() + len(block)
            limit, advice = limits.MAX_DECOMPRESSED_BYTES, "Decompress it first."
            limits.check_limit(source, size, limit, "bytes once decompressed", advice)
            output.write(block)
        output.flush()
        yield Path(output.name)


def _build_format_error(source: str, description: str) -> InputError:
    return InputError(
        f"{source} is {description}, which regbench does not read. Save the table as CSV or "
        "Parquet, or load it in Python and call regbench.compare(X, y)."
    )


@contextmanager
def open_input(path: Path) -> Iterator[Path]:
    """Yield the path of the decompressed file, and report read errors as `InputError`."""
    if path.exists() and not path.is_file():  # a pipe cannot be read twice
        raise InputError(f"{path} is a directory or a pipe; expected a regular file.")
    try:
        with _decompress_file(path.name, path) as content_path:
            yield content_path
    except UnicodeError:
        raise InputError(
            f"{path.name}: cannot be read as text (it has NUL or undecodable bytes), and is in no "
            "known table format. If it is text, "
            f"name its encoding with {format_option('encoding', 'NAME')}, or save it as UTF-8."
        ) from None
    except csv.Error as error:
        raise InputError(f"{path.name}: {error}. Correct that line.") from None
    except (*_READ_ERRORS, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}).") from None


def read_table(path: Path, selection: Selection) -> Table:
    """Read a file. The format comes from the content, because suffixes are often wrong."""
    with open_input(path) as content_path:
        signature = _read_signature(content_path)
        for pattern, read_format in _READERS.items():
            if re.match(pattern, signature):
                return replace(read_format(path.name, content_path, selection), is_file=True)
        for description, pattern in _UNSUPPORTED_FORMATS.items():
            if re.match(pattern, signature):
                raise _build_format_error(path.name, description)
        if any(re.match(pattern, signature) for pattern in _DECOMPRESSORS):
            raise InputError(f"{path.name} is compressed twice. Decompress it first.")
        return replace(delimited.read_delimited(path.name, content_path, selection), is_file=True)
