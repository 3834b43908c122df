"""Workbooks, columnar and statistical formats, compression, and formats that are rejected."""

import bz2
import datetime
import gzip
import io
import lzma
import pickle
import tarfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

from regbench.datasets import limits
from regbench.datasets.loading import load_file
from regbench.errors import InputError
from regbench.inputs.selection import Selection

X = [[1.5, 1200], [-2.25, 30], [4, 4500], [0.5, 7]]
Y = [3, 5, 4, 9]
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(y=Y)
CLEAN = FRAME.to_csv(index=False)
BODY = CLEAN.partition("\n")[2]


def assert_clean_table(problem):
    assert problem.terms == ("a", "b")
    assert problem.X.tolist() == X
    assert problem.y.tolist() == Y


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_ods(rows, last_row=""):
    def format_cell(value):
        if isinstance(value, str):
            attributes = 'office:value-type="string"'
        else:
            attributes = f'office:value-type="float" office:value="{value}"'
        return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"

    body = "".join(
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>" for row in rows
    )
    content = (
        "<office:document-content><office:body><office:spreadsheet>"
        f'<table:table table:name="data">{body}{last_row}</table:table>'
        "</office:spreadsheet></office:body></office:document-content>"
    )
    mimetype = "application/vnd.oasis.opendocument.spreadsheet"
    return make_zip({"mimetype": mimetype, "META-INF/manifest.xml": "<m/>", "content.xml": content})


COMPRESSORS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "zip": lambda data: make_zip({"d/t.csv": data, "__MACOSX/d/._t.csv": "x"}),
}
WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": lambda frame, path: frame.to_feather(path),
    "polars-ipc": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "json-lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "stata-114": lambda frame, path: frame.to_stata(path, write_index=False),
    "stata-118": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "spss": pyreadstat.write_sav,
    "sas": pyreadstat.write_sas7bdat,
    "sas-transport": pyreadstat.write_xport,
    "ods": lambda frame, path: path.write_bytes(make_ods([list(frame), *frame.values.tolist()])),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_gives_the_same_problem_as_csv(tmp_path, load_content, name):
    frame = FRAME.assign(g=[*"pqqp"])
    WRITERS[name](frame, path := tmp_path / "table")
    expected = load_content(frame.to_csv(index=False))
    for problem in (load_file(path, Selection()), load_content(gzip.compress(path.read_bytes()))):
        assert problem.terms == expected.terms
        assert problem.fingerprint == expected.fingerprint


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_file_raises_input_error(tmp_path, load_content, name):
    WRITERS[name](FRAME, path := tmp_path / "table")
    with pytest.raises(InputError, match=r"t\.csv"):
        load_content(path.read_bytes()[:45])


def test_json_lines_with_nan_and_numbers_stored_as_text(load_content):
    lines = [
        '{"x": NaN, "y": 1}',
        '{"x": "n/a", "y": 1}',
        '{"y": 0.1, "x": "$2"}',
        '{"x": 1.5, "y": 0.30000000000000004}',
    ]
    problem = load_content("\n".join(lines).encode("utf-8-sig"), target="y")
    assert problem.X[:, 0].tolist() == [2, 1.5]
    assert problem.y.tolist() == [0.1, 0.30000000000000004]


def test_json_lines_integers_are_not_converted_to_dates(load_content):
    lines = [f'{{"run_time": {1_700_000_000 + i}, "y": {i % 2}}}\n' for i in range(3)]
    assert load_content("".join(lines)).X[:, 0].tolist() == [1.7e9, 1.7e9 + 1, 1.7e9 + 2]


def test_xls_that_statsmodels_ships():
    directory = Path(find_spec("statsmodels").origin).parent / "datasets/macrodata"
    if not (path := directory / "src/macrodata.xls/macrodata.xls").is_file():
        pytest.skip("this statsmodels has no .xls file")
    sheet = pd.read_excel(path, sheet_name=None, engine="calamine")
    title, expected = max(sheet.items(), key=lambda item: len(item[1]))
    target = expected.select_dtypes("number").columns[-1]
    problem = load_file(path, Selection(target=target, sheet=title))
    assert problem.y.tolist() == expected[target].iloc[problem.row_numbers - 1].tolist()


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compression_is_transparent_and_limited(load_content, monkeypatch, name):
    assert_clean_table(load_content(content := COMPRESSORS[name](CLEAN.encode())))
    with pytest.raises(InputError, match=r"t\.csv"):
        load_content(content[: len(content) // 2])
    monkeypatch.setattr(limits, "MAX_DECOMPRESSED_BYTES", 20)
    with pytest.raises(InputError, match="20 bytes once decompressed"):
        load_content(content)


def save_to_bytes(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def write_tar(buffer):
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("t.csv"))


@pytest.mark.parametrize(
    ("content", "description"),
    [
        ("% weka\n@RELATION r\n@DATA\n1,2\n", "ARFF"),
        (FRAME.to_json(orient="records"), "JSON document"),
        (FRAME.to_json(), "JSON document"),
        (FRAME.to_json(indent=2), "JSON document"),
        ("[1.5, 3]\n[4, 5]\n", "JSON Lines of arrays"),
        (FRAME.to_html(), "HTML"),
        (pickle.dumps(X), "pickle"),
        (save_to_bytes(lambda buffer: np.save(buffer, X)), "NumPy array"),
        (save_to_bytes(lambda buffer: np.savez(buffer, X)), "NumPy archive"),
        (save_to_bytes(write_tar), "tar archive"),
        (gzip.compress(b"X\n\0\0\0\3"), "R data"),
        (b"\x89HDF\r\n", "HDF5"),
        (b"SQLite format 3\0", "SQLite"),
        (make_zip({"a.csv": CLEAN, "b.csv": CLEAN}), "2 files.*'a.csv' and 'b.csv'"),
        (gzip.compress(gzip.compress(CLEAN.encode())), "compressed twice"),
        (b"\x01\0\x02\0\0\x03", "no known table format"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_unsupported_format_is_named(load_content, content, description):
    with pytest.raises(InputError, match=description):
        load_content(content)


@pytest.mark.parametrize(
    ("dtype", "terms"),
    [(pl.Enum(["c", "b", "a"]), ("g[b]", "g[a]")), (pl.Categorical, ("g[b]", "g[c]"))],
)
def test_feather_category_saved_by_polars(load_content, dtype, terms):
    frame = pl.DataFrame({"g": pl.Series([*"bca" * 2], dtype=dtype), "y": range(6)})
    assert load_content(save_to_bytes(frame.write_ipc)).terms == terms


def test_value_labels_are_levels_in_code_order_and_numbers_in_arithmetic(tmp_path):
    frame = pd.DataFrame({"g": [1, 2, 3] * 2, "age": [20, 99, 31, 44, 52, 38], "y": [0, 1] * 3})
    labels = {"g": {1: "low", 2: "mid", 3: "high"}, "age": {99: "99+"}, "y": {0: "no", 1: "yes"}}
    pyreadstat.write_sav(frame, path := tmp_path / "t.sav", variable_value_labels=labels)
    problem = load_file(path, Selection(target="y"))
    assert problem.terms == ("g[mid]", "g[high]", "age")
    assert problem.y.tolist() == frame.y.tolist()
    assert load_file(path, Selection(formula="y ~ I(g)")).X[:, 0].tolist() == frame.g.tolist()


@pytest.mark.parametrize("name", ["parquet", "feather", "stata-118"])
def test_saved_category_keeps_its_level_order(tmp_path, name):
    frame = FRAME.assign(g=pd.Categorical([*"pqqp"], categories=["q", "p"]))
    WRITERS[name](frame, path := tmp_path / "table")
    assert load_file(path, Selection(target="y")).terms[-1] == "g[p]"


@pytest.mark.parametrize("name", ["parquet", "feather", "json-lines", "stata-118", "spss", "sas"])
def test_column_limit_applies_to_each_format(tmp_path, monkeypatch, name):
    WRITERS[name](FRAME, path := tmp_path / "table")
    monkeypatch.setattr(limits, "MAX_COLUMNS", 2)
    with pytest.raises(InputError, match="limit of 2 columns"):
        load_file(path, Selection())


def test_ods_repeated_cells_count_only_if_filled(load_content):
    row = (
        '<table:table-row table:number-rows-repeated="1000000">'
        '<table:table-cell table:number-columns-repeated="1000"{}/></table:table-row>'
    )
    rows = [list(FRAME), *FRAME.values.tolist()]
    assert_clean_table(load_content(make_ods(rows, row.format(""))))
    with pytest.raises(InputError, match="cells in a sheet"):
        load_content(make_ods(rows, row.format(' office:value-type="float" office:value="1"')))


def test_workbook_row_numbers_are_those_of_the_sheet(tmp_path):
    rows = [[], [], ["Sales"], ["a", "b", "y"], [9, "?!", 9], [], *FRAME.values.tolist()]
    path = write_workbook(tmp_path / "t.xlsx", data=rows)
    with pytest.raises(InputError, match="'b' is '\\?!' in row 5"):
        load_file(path, Selection())
    assert_clean_table(load_file(path, Selection(header_row=4, drop_rows=(5,))))


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_with_a_cover_a_title_and_numbers_stored_as_text(tmp_path):
    day = datetime.date(2024, 1, 31)
    rows = [[None, *x, y, day] for x, y in zip(X, Y, strict=True)]
    rows[1][1] = "-2,25"
    data = [["Sales"], [], [None, "a", "b", "y", "day"], *rows]
    path = write_workbook(tmp_path / "t.xlsx", cover=[["Read me"]], data=data, old=[["p", "q"], *X])
    problem = load_file(path, Selection(target="y"))
    assert_clean_table(problem)
    assert "'data'" in problem.notes[0]
    assert load_file(path, Selection(sheet="OLD")).terms == ("p",)
    with pytest.raises(InputError, match="'cover', 'data' and 'old'"):
        load_file(path, Selection(sheet="new"))


def test_merged_cells_fill_their_rows_and_errors_are_missing(tmp_path):
    rows = [[], ["g", "y"], ["p", 1], [None, 2], ["q", "#DIV/0!"], [None, 4]]
    book = openpyxl.load_workbook(path := write_workbook(tmp_path / "t.xlsx", data=rows))
    book["data"].merge_cells("A3:A4")
    book["data"].merge_cells("A5:A6")
    book.save(path)
    problem = load_file(path, Selection())
    assert problem.X.tolist() == [[0], [0], [1]]
    assert problem.y.tolist() == [1, 2, 4]


def test_parquet_with_a_saved_index(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"], index=[9, 4, 7, 1]).assign(y=Y)
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean_table(load_file(tmp_path / "t.parquet", Selection()))


def test_text_in_parquet_is_read_as_in_any_file(load_content):
    frame = pd.DataFrame({"a": ["$1", "$2", None, "$2"], "g": [*"pqpq"], "k": [*"1212"], "y": Y})
    problem = load_content(frame.astype({"k": "category"}).to_parquet(row_group_size=3))
    assert problem.terms == ("a", "g[q]", "k[2]")
    assert problem.X[:, 0].tolist() == [1, 2, 2]


def test_sheet_extent_is_checked_before_loading(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", data=[["a", "y"], *X])
    book = openpyxl.load_workbook(path)
    book["data"]["ZZ100000"] = 1
    book.save(path)
    with pytest.raises(InputError, match="cells in a sheet"):
        load_file(path, Selection())


def test_limits_on_decompressed_size(load_content, tmp_path, monkeypatch):
    for name in ("MAX_DECOMPRESSED_BYTES", "MAX_WORKBOOK_BYTES", "MAX_COLUMNAR_BYTES"):
        monkeypatch.setattr(limits, name, 10_000)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 20_000)
    with zipfile.ZipFile(tmp_path / "shared.xlsx", "w") as archive:
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{'x' * 1000}</t></si></sst>")
        archive.writestr("xl/worksheets/sheet1.xml", '<c t="s"><v>0</v></c>' * 20)
    for content in (
        (tmp_path / "shared.xlsx").read_bytes(),
        gzip.compress((CLEAN + BODY * 1000).encode()),
        (tmp_path / "t.xlsx").read_bytes(),
        pd.DataFrame({"y": np.arange(5000.0)}).to_parquet(),
        pd.DataFrame({"g": ["long text" * 20] * 100, "y": 1}).to_parquet(),
    ):
        with pytest.raises(InputError, match="10,000 bytes once decompressed"):
            load_content(content)
