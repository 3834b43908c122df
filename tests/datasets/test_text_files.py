"""One table, saved in the ways that people save tables, must always give the same numbers."""

import csv
import gzip
import re
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.datasets import limits
from regbench.datasets.design import builder
from regbench.datasets.inference.numerals import CellShapes, parse_numeral
from regbench.datasets.loading import load_file, read_cells, read_text
from regbench.datasets.readers.formats import read_table
from regbench.errors import InputError
from regbench.inputs.selection import Selection

CLEAN = "a,b,y\n1.5,1200,3\n-2.25,30,5\n4,4500,4\n0.5,7,9\n"
X = [[1.5, 1200], [-2.25, 30], [4, 4500], [0.5, 7]]
Y = [3, 5, 4, 9]
BODY = CLEAN.partition("\n")[2]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def assert_clean_table(problem):
    assert problem.terms == ("a", "b")
    assert problem.X.tolist() == X
    assert problem.y.tolist() == Y


VARIANTS = {
    "plain": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "aligned": "  " + CLEAN.replace(",", " \t  "),
    "padded": CLEAN.replace(",", " , "),
    "padded-quotes": '"a", "b", "y"\n' + BODY.replace("1200", ' "1,200"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decimal-comma": GERMAN,
    "thousands-points": GERMAN.replace("1200", "1.200").replace("4500", "4.500"),
    "thousands-spaces": GERMAN.replace("1200", "1\u202f200"),
    "thousands-commas": CLEAN.replace("1200", '"1,200"'),
    "quoted-decimal-comma": CLEAN.replace("1.5", '"1,5"')
    .replace("-2.25", '"-2,25"')
    .replace("0.5", '"0,5"'),
    "dollars": CLEAN.replace("1200", '"$1,200.00"').replace("-2.25", "($2.25)"),
    "euros-cp1252": GERMAN.replace("1200", "1.200,00 €").encode("cp1252"),
    "dash-for-no-cents": GERMAN.replace("1200", "1.200,-").replace(";30", ";30,--"),
    "fortran": CLEAN.replace("1200", "1.2D+03").replace(",", " "),
    "subtotal": CLEAN.replace("4,4500", "Subtotal,1230,8\n4,4500"),
    "minus-sign": CLEAN.replace("-", "−"),
    "title": "Sales, by month\n\n" + CLEAN,
    "padded-title": "Sales 2024,,\n,,\n" + CLEAN,
    "title-with-a-line-break": '"Sales\nby month",,\n\n' + CLEAN,
    "export-details": "Exported by,Accounts\nRows,4\n" + CLEAN,
    "sep-line": "sep=;\n" + GERMAN,
    "comments": "# made, by, a, logger\n" + CLEAN.replace("4,4500", "# restart\n4,4500"),
    "long-preamble": "# a remark in 5 words\n" * 300 + CLEAN,
    "optional-last-field": "a,b,y,remark\n" + BODY.replace(",5\n", ",5,odd\n"),
    "group-names": "Inputs,,Output\n" + CLEAN,
    "units": "a,b,y\nkg,m,s\n" + BODY,
    "savetxt": "# " + CLEAN.replace(",", " "),
    "r-row-names": '"a" "b" "y"\n"1" 1.5 1200 3\n"2" -2.25 30 5\n"3" 4 4500 4\n"4" 0.5 7 9\n',
    "saved-index": ",a,b,y\n0,1.5,1200,3\n1,-2.25,30,5\n5,4,4500,4\n7,0.5,7,9\n",
    "blank-rows": CLEAN.replace("4,4500", "\n,,\n  \n4,4500") + ",,\n",
    "blank-columns": "".join(f",{line},,\n" for line in CLEAN.split()),
    "separator-ends-rows": "a,b,y\n" + BODY.replace("\n", ",\n"),
    "separator-ends-header": "a,b,y,\n" + BODY,
    "repeated-header": CLEAN.replace("4,4500", "a,b,y\n4,4500"),
    "footnote": CLEAN + "\nSource: a survey\n",
    "total": CLEAN + "Total,5737,21\n",
    "total-and-mean": CLEAN + "Total,5737,21\nMean,1434.25,5.25\n",
    "free-text": 'a,b,y,c\n1.5,1200,3,"x\n1,2,3,4"\n-2.25,30,5,p; q\n4,4500,4,5" r\n0.5,7,9,\n',
}


@pytest.mark.parametrize("target", [None, " Y"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_format_variants_give_the_same_problem(load_content, variant, target):
    assert_clean_table(load_content(VARIANTS[variant], target=target))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b,y\n", "no rows"),
        ("y\n1\n2\n", "no usable feature"),
        ("a,y\n1,\n,2\n", "each has a missing value"),
        (CLEAN.replace("30", "inf"), "'b' is inf in row 3"),
        (CLEAN.replace("30", "1e999"), "'b' is inf in row 3"),
        (CLEAN.replace("30", "3O"), "'b' is '3O' in row 3"),
        (CLEAN.replace("1.5", "about 1.5"), "'a' is 'about 1.5' in row 2"),
        (CLEAN.replace("30", "30%"), "'b' is '30%' in row 3"),
        (CLEAN.replace("30", "0x1E"), "'b' is '0x1E' in row 3"),
        (GERMAN.replace("0,5", "0.5"), "'a' is '0.5' in row 5"),
        ("a,y\n$1,1\n$2,2\n€3,4\n", "'a' is '€3' in row 4"),
        (CLEAN.replace("1200", "1,200"), "line 2 has 4 fields"),
        ("a,y\n1,2,5\n2,3,5\n3,1,5\n", "line 2 has 3 fields"),
        ("a\ty\n1.200\t1\n950\t2\n", "--decimal"),
        (CLEAN.replace("30,", ""), "line 3 has 2 fields"),
        ('a,y,c\n1,2,p\n2,3,"q\n3,5,p\n4,4,q\n', "quote in line 3"),
        ("a,y\n1.200,1\n950,2\n", "--decimal"),
        ('a,c,y\n1,"big,2\n3,x,5\n4,12",4\n5,x,4\n', "quote in line 2 encloses the rows"),
        ("a,y\n1.2 kg,1\n300 g,2\n2 kg,4\n400 g,3\n", "'a' is '300 g' in row 3"),
        ("a,y\n1.2K,1\n3M,2\n500K,4\n2M,3\n", "'a' is '3M' in row 3"),
        ("a,y\n<0.5,1\n<0.5,2\n1.2,4\n<0.5,3\n", "'a' is '<0.5' in row 2"),
        ("a,y\n" + "".join(f"'{i},{i % 3}\n" for i in range(30)), "row 2, which is not"),
        (b"\x89PNG\r\n\x1a\n\0\0\0", "is an image"),
        (b"PAR1 but no more", "cannot be read"),
        (b"PK\x03\x04 but no more", "not a zip file"),
        (gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
    ],
)
def test_invalid_file_raises_with_the_cause(load_content, content, message):
    with pytest.raises(InputError, match=message):
        load_content(content, target="y")


@pytest.mark.parametrize("features", ["ab", "ba", "by", "ay", "yb"])
def test_features_keep_the_requested_order(load_content, features):
    columns = dict(zip("aby", np.column_stack([X, Y]).T.tolist(), strict=True))
    problem = load_content(CLEAN, features=tuple(features))
    assert problem.X.T.tolist() == [columns[name] for name in features]


def test_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="directory"):
        load_file(tmp_path, Selection())


@pytest.mark.parametrize(("separator", "point", "comma"), [(".", 1.234, 1234), (",", 1234, 1.234)])
def test_an_ambiguous_number_needs_the_decimal_option(load_content, separator, point, comma):
    for cell, expected in (("1.234", point), ("1,234", comma)):
        content = f"a;y\n{cell};1\n7;2\n"
        with pytest.raises(InputError, match="--decimal"):
            load_content(content)
        assert load_content(content, decimal=separator).X[0, 0] == expected


def test_rows_after_the_sample_are_validated(load_content):
    rows = "".join(f"{i};{i % 7}\n" for i in range(1000))
    assert load_content(f"a;y\n{rows}1.234;0,5\n").X[-1, 0] == 1234
    assert load_content(f"a;y\n1,5;1\n{rows}1.234;2\n").X[-1, 0] == 1234
    with pytest.raises(InputError, match="'oops' in row 1002"):
        load_content(f"a;y\n{rows}oops;1\n".replace(";", ","))


def test_encoding_option_overrides_detection(load_content):
    assert load_content("Größe,y\n1,2\n3,5\n".encode("cp1252")).terms == ("Größe",)
    assert load_content("Größe,y\n1,2\n3,5\n").terms == ("Größe",)
    assert load_content("вес,y\n1,2\n3,5\n".encode("cp1251"), encoding="cp1251").terms == ("вес",)
    with pytest.raises(InputError, match="--encoding klingon"):
        load_content(CLEAN, encoding="klingon")


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_cp1252_byte_after_the_first_megabyte(load_content, compress):
    rows = "g,y\n" + "north,1\nsouth,2\n" * 80_000 + "Zürich,3\n"
    assert load_content(compress(rows.encode("cp1252"))).terms == ("g[south]", "g[Zürich]")


def test_text_size_limit_applies_only_to_encoding_detection(load_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TEXT_BYTES", 10)
    with pytest.raises(InputError, match="limit of 10 bytes"):
        load_content(CLEAN)
    assert_clean_table(load_content(CLEAN, encoding="utf-8"))


@pytest.mark.parametrize("delimiter", "\t;|, ")
def test_whole_numbers_are_converted_while_they_are_read(tmp_path, delimiter):
    path = tmp_path / "t.txt"
    path.write_text("a,y\n1,2\n30,-4\n".replace(",", delimiter))
    assert [array.type for array in read_table(path, Selection()).arrays] == ["f8", "f8"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ([" $1,200.00 ", " $-   ", " $(30.00)"], [1200, 0, -30]),
        (["1.200,50 €", " -   € ", "30,- €"], [1200.5, 0, 30]),
        (["1 200,50 лв.", "30,00 лв."], [1200.5, 30]),
        (["1200円", "30円"], [1200, 30]),
        (["Rp 1.200.000", "Rp 30.000"], [1_200_000, 30_000]),
        (["1200 sq ft", "30 sq ft"], [1200, 30]),
    ],
)
def test_money_and_units(load_content, cells, values):
    assert (
        load_content("a;y\n" + "".join(f"{cell};1\n" for cell in cells)).X[:, 0].tolist() == values
    )


@pytest.mark.parametrize("levels", ["1st 2nd 3rd", "18-25 26-35 36+", "1A 2B 3C", "v1.0 v1.1 v2.0"])
def test_labels_with_digits_stay_categories(load_content, levels):
    problem = load_content("g,y\n" + "".join(f"{level},1\n" for level in levels.split() * 2))
    assert problem.terms == tuple(f"g[{level}]" for level in levels.split()[1:])


@pytest.mark.parametrize("cell", ["", "NA", "?", "n/a", "NaN", "#DIV/0!", "-", "-200", "-200.0"])
def test_missing_values(load_content, cell):
    problem = load_content(CLEAN.replace("30", cell), na=("-200",))
    assert problem.missing == {"b": 1}
    assert problem.source_row_numbers.tolist() == [1, 3, 4]
    assert "1 of 4 rows" in problem.notes[-1]


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.lists(st.tuples(*[st.floats(-1e150, 1e150)] * 2), min_size=1, max_size=5),
    st.sampled_from([",.", ";,", ";.", "\t.", "\t,", " ."]),
    st.sampled_from(["{!r}", "{:.17e}", "{:.25g}"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_floats_round_trip_exactly(rows, dialect, template, quoting):
    delimiter, separator = dialect
    rows = [*rows, (0.5, 0.25)]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "t.txt")
        with path.open("w", newline="") as file:
            writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
            writer.writerow(["x", "y"])
            writer.writerows(
                [template.format(v).replace(".", separator) for v in row] for row in rows
            )
        problem = load_file(path, Selection())
    assert list(zip(problem.X[:, 0], problem.y, strict=True)) == rows


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.sampled_from([*',,;\t \n\n\n"#.-$é(', "1", "25", "y", "a", "NA", "1,234"])))
def test_arbitrary_text_loads_or_raises_input_error(pieces):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "t.csv")
        path.write_text("".join(pieces), "utf-8")
        try:
            assert np.isfinite(load_file(path, Selection()).X).all()
        except InputError as error:
            assert "t.csv" in str(error)


def test_memory_error_becomes_input_error(load_content, monkeypatch):
    monkeypatch.setattr(builder, "build_design_matrix", lambda *_: np.empty(2**59))
    with pytest.raises(InputError, match="not enough memory"):
        load_content(CLEAN)


def test_limits_on_width(load_content):
    with pytest.raises(InputError, match="50,000 columns"):
        load_content("a," * 60_000)
    with pytest.raises(InputError, match="characters in a line"):
        load_content("a" * 5_000_000)


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        *((name, "cp1252") for name in ("Größe", "Höhe", "año", "população", "créé")),
        *((name, "cp1252") for name in ("Preis (€)", "Temp °C", "µg/m³", "Owner’s")),
        *((name, "cp1252") for name in ("âge", "Grüße", "Conceição")),
        *(("вес;€£¥;面积", encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        *(("Größe;вес", encoding) for encoding in ("utf-16-le", "utf-16-be")),
    ],
)
def test_encoding_is_detected_and_reported(load_content, names, encoding):
    rows = "".join(f"{value};" * len(names.split(";")) + f"{value + 1}\n" for value in (1.5, 3, 8))
    problem = load_content(f"{names};y\n{rows}".encode(encoding))
    assert problem.terms == tuple(names.split(";"))
    assert (f"as {encoding}." in problem.notes[0]) == (not encoding.startswith("utf-8"))


@pytest.mark.parametrize("template", ["{},50 €", "{},50\xa0€", "{} °C", "{} µm"])
def test_western_symbols_in_every_row_stay_cp1252(load_content, template):
    rows = "".join(
        f"{template.format(value)};{template.format(value + 2)}\n" for value in range(20)
    )
    assert load_content(f"Größe;Gebühr\n{rows}".encode("cp1252")).terms == ("Größe",)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("level", ["Größe", "Conceição", "5 € or less"])
def test_only_non_ascii_cell_is_in_the_last_row(load_content, level, encoding):
    content = "g,y\n" + "0 to 4,1\n" * 2000 + f"{level},3\n"
    assert load_content(content.encode(encoding)).terms == (f"g[{level}]",)


def test_unknown_column_error_names_the_encoding(load_content):
    with pytest.raises(InputError, match=r"no column 'año'.* as cp1252\..*--encoding"):
        load_content("Größe,y\n1,2\n3,5\n".encode("cp1252"), target="año")


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        *[("площадь", "cp1251"), ("Wysokość", "cp1250"), ("ηλικία", "cp1253"), ("年龄", "gb2312")],
        *[("データ　量", "cp932"), ("가격", "cp949"), ("cost £", "cp1252"), ("¿Edad?", "cp1252")],
    ],
)
def test_other_code_page_stops_and_the_encoding_option_resolves_it(load_content, name, encoding):
    content = f"{name},y\n1.5,2\n3,5\n8,9\n".encode(encoding)
    with pytest.raises(InputError, match=r"seems to be (\w+)\. It has '.*,y' with --encoding \1"):
        load_content(content)
    assert load_content(content, encoding=encoding).terms == (" ".join(name.split()),)


def test_undecodable_file_is_rejected(load_content):
    with pytest.raises(InputError, match="--encoding NAME"):
        load_content(b"a,y\n1,2\n\0\0\0\x813,5\n")


def test_small_files_are_read_as_text_and_as_cells(tmp_path):
    (path := tmp_path / "t.csv").write_text("term; estimate\n\nGröße; 1,5\n", "utf-16")
    assert read_text(path) == "term; estimate\n\nGröße; 1,5\n"
    assert read_cells(path) == [["term", "estimate"], ["Größe", "1,5"]]
    with pytest.raises(InputError, match="cannot be read"):
        read_cells(tmp_path / "absent.csv")


@pytest.mark.parametrize("separator", ".,")
@pytest.mark.parametrize(
    "template", ["${:,.2f}", "({:,.0f})", " {:,.3f} kr. ", "-{:.3e}", "{:,.1f} m2", "Rs. {:,.0f}"]
)
def test_vectorized_conversion_equals_parsing_each_cell(template, separator):
    values = 10 ** np.random.default_rng(0).uniform(-3, 9, 300)
    cells = [template.format(value) for value in values]
    if separator == ",":
        cells = [re.sub(r"(?<=\d)[.,]", lambda m: ".,"[m[0] == "."], cell) for cell in cells]
    shapes = CellShapes(pa.array(["skipped", *cells, None, "NA"], pa.large_string())[1:])
    actual = shapes.convert_cells(shapes.parse_shapes(separator), separator)
    expected = [parse_numeral(cell.strip(), separator).value for cell in cells]
    np.testing.assert_array_equal(actual, [*expected, np.nan, np.nan])


@pytest.mark.parametrize("delimiter", "\t,;| ")
def test_three_decimals_beside_hundreds_need_the_decimal_option(load_content, delimiter):
    content = "rent,y\n850,45\n1.245,70\n990,55\n".replace(",", delimiter)
    with pytest.raises(
        InputError, match=r"row 3.* 1\.245 with --decimal \. or 1245 with --decimal ,"
    ):
        load_content(content)
    assert load_content(content, decimal=",").X[:, 0].tolist() == [850, 1245, 990]


def test_three_decimals_with_no_sign_of_thousands_are_fractions(load_content):
    problem = load_content("x,y\n2.125,4\n3,7\n4.375,5\n")
    assert problem.X[:, 0].tolist() == [2.125, 3, 4.375]
    assert "--decimal ." in problem.notes[-1]


def test_euros_with_three_decimals_need_the_decimal_option(load_content):
    content = "rent\ty\n1.245 €\t70\n2.310 €\t95\n1.105 €\t61\n"
    with pytest.raises(InputError, match="1245 with --decimal ,"):
        load_content(content)
    assert load_content(content, decimal=",").X[:, 0].tolist() == [1245, 2310, 1105]


@pytest.mark.parametrize("first_line", ["// exported today", "# exported today", "```jsonl"])
def test_json_lines_below_a_comment_are_reported_as_invalid_json(load_content, first_line):
    with pytest.raises(InputError, match="invalid JSON Lines"):
        load_content(f'{first_line}\n{{"x":1,"y":2}}\n{{"x":2,"y":5}}\n')


def test_one_json_line_below_a_comment_is_part_of_a_preamble(load_content):
    problem = load_content('# metadata\n{"source": "lab"}\n\nx,y\n1,2\n2,5\n3,5.5\n')
    assert problem.y.tolist() == [2, 5, 5.5]
