"""Two tables in one file, footers in every format, and ranges of rows."""

import re
import shlex

import msgspec
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.api import build_problem
from regbench.cli.options import build_request
from regbench.datasets.loading import load_file, load_frame
from regbench.errors import InputError
from regbench.inputs.request import Request
from regbench.inputs.selection import Selection, match_rows, merge_row_ranges

MONTHS = [(year, month) for year in range(2000, 2004) for month in range(1, 13)]
YEARS = range(1990, 2010)
WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "json-lines": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "stata": lambda frame, path: frame.to_stata(path, write_index=False),
    "spss": pyreadstat.write_sav,
    "sas-transport": pyreadstat.write_xport,
}
STATISTICS = {"N": len, "Obs": len, "Range": np.ptp, "SE": pd.Series.sem, "SD": pd.Series.std}
STATISTICS |= {"Mediana": np.median, "Varianz": pd.Series.var, "Stdev.p": np.std}


def format_section(labels, scale=1, seed=0):
    values = scale * np.random.default_rng(seed).normal(1, 4, (len(labels), 2))
    rows = (f"{label},{x:.2f},{y:.2f}\n" for label, (x, y) in zip(labels, values, strict=True))
    return "period,x,y\n" + "".join(rows)


def generate_frame(seed, row_count=30):
    rng = np.random.default_rng(seed)
    x, y = rng.uniform(1, 90, (2, row_count)).round(2)
    return pd.DataFrame({"g": rng.choice(["north", "south"], row_count), "x": x, "y": y})


def append_row(frame, *cells):
    return pd.concat([frame, pd.DataFrame([cells], columns=frame.columns)], ignore_index=True)


@pytest.mark.parametrize("template", ["{}{:02}", "{}-{:02}", "{}-{:02}-28", "{}M{}", "Jan {}"])
@pytest.mark.parametrize("has_header", [True, False])
def test_labels_of_another_form_stop_and_each_range_resolves_it(load_content, template, has_header):
    first, second = format_section([template.format(*m) for m in MONTHS]), format_section(YEARS)
    content = f"{first}\nAnnual\n{second if has_header else second.replace('period,x,y', '')}"
    options = {"target": "y", "features": ("x",)}
    with pytest.raises(InputError, match=r"--drop-rows 53-72 or .* --keep-rows 53-72$"):
        load_content(content, **options)
    assert len(load_content(content, drop_rows=("53-72",), **options).y) == 48
    assert len(load_content(content, drop_rows=("2-49",), **options).y) == 20
    assert len(load_content(content, keep_rows=("53-72",), **options).y) == 68


@pytest.mark.parametrize("scale", [0.01, 0.2, 5, 1000])
@pytest.mark.parametrize("labels", [YEARS, "abcdefghijklmnopqrst"])
@pytest.mark.parametrize("title", ["Second", ""])
def test_columns_of_another_scale_stop(load_content, scale, labels, title):
    content = f"{format_section(labels)}{title}\n{format_section(labels, scale, seed=1)}"
    with pytest.raises(InputError, match="from row 24, "):
        load_content(content)


def test_second_table_in_a_workbook_stops(tmp_path):
    rows = [[200001 + i, i % 7, i % 5] for i in range(12)]
    rows += [["Annual", None, None], ["period", "x", "y"], [2000, 3, 1], [2001, 4, 6]]
    pd.DataFrame(rows, columns=["period", "x", "y"]).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match="--drop-rows 16-17 "):
        load_file(tmp_path / "t.xlsx", Selection())


@pytest.mark.parametrize("page_size", [10, 33, 100])
@pytest.mark.parametrize("title", ["Page", ""])
def test_pages_of_one_table_are_pooled(load_content, page_size, title):
    labels = [range(start, min(start + page_size, 199)) for start in range(0, 199, page_size)]
    pages = (f"{title}\n{format_section(each, seed=seed)}" for seed, each in enumerate(labels))
    assert len(load_content("".join(pages)).y) == 199


def test_pages_of_a_trend_are_pooled(load_content):
    rows = [f"{i},{1.5 * i},{3 * i + i % 4}\n" for i in range(60)]
    pages = ("Page\nt,x,y\n" + "".join(rows[start : start + 20]) for start in (0, 20, 40))
    assert len(load_content("".join(pages)).y) == 60


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("header", ["g,x,y", "G,X,Y", "g,y,x", "site,p,q", "g,2019,2020"])
def test_header_below_a_blank_row_stops_and_each_range_resolves_it(tmp_path, header, suffix):
    first, second, path = generate_frame(0, 9), generate_frame(1, 7), tmp_path / f"t.{suffix}"
    frame = pd.concat([append_row(append_row(first, *[None] * 3), *header.split(",")), second])
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    with pytest.raises(InputError, match=r"second header.*--drop-rows 13-19 .*--keep-rows 13-19$"):
        load_file(path, Selection())
    np.testing.assert_allclose(load_file(path, Selection(drop_rows=("13-19",))).y, first.y)
    assert len(load_file(path, Selection(keep_rows=("13-19",))).y) == 16


def save_rows(path, rows):
    frame = pd.DataFrame([[*row, *[None] * (3 - len(row))] for row in rows], dtype=object)
    (frame.to_csv if path.suffix == ".csv" else frame.to_excel)(path, index=False, header=False)
    return path


def generate_rows(seed, row_count, header="g,x,y"):
    return [header.split(","), *generate_frame(seed, row_count).to_numpy().tolist()]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("header", ["g,x,y", "site,p,q", "g,2019,2020"])
@pytest.mark.parametrize(
    ("top", "gap"),
    [
        ([], [[], ["Second batch"]]),
        ([], [["Second batch"]]),
        ([], [[], ["Second batch"], ["Preliminary"]]),
        ([], [[], ["Second batch"], []]),
        ([], [[], [None, "Second batch"]]),
        ([["Field trial results"], []], [[], ["Validation set"]]),
        ([["Table 1"]], [[], ["Table 2"]]),
        ([["Training data"]], [[], ["Test data"]]),
        ([["Plots (train)"]], [[], ["Plots (validation)"]]),
    ],
)
def test_header_below_a_title_stops_and_each_range_resolves_it(tmp_path, top, gap, header, suffix):
    rows = [*top, *generate_rows(0, 9), *gap, *generate_rows(1, 7, header)]
    path, listed = save_rows(tmp_path / f"t.{suffix}", rows), f"{len(rows) - 6}-{len(rows)}"
    with pytest.raises(InputError, match=f"second header.*--drop-rows {listed} .*-rows {listed}$"):
        load_file(path, Selection())
    expected = generate_frame(0, 9).y
    np.testing.assert_allclose(load_file(path, Selection(drop_rows=(listed,))).y, expected)
    assert len(load_file(path, Selection(keep_rows=(listed,))).y) == 16


def test_header_below_a_title_of_two_cells_stops(tmp_path):
    rows = [*generate_rows(0, 9), [], ["Year", 2021], *generate_rows(1, 7)]
    with pytest.raises(InputError, match="second header"):
        load_file(save_rows(tmp_path / "t.csv", rows), Selection())


@pytest.mark.parametrize(
    ("top", "gap"),
    [
        ([["East plots"]], [[], ["West plots"]]),
        ([["Trial"], [], ["Site A"], []], [[], ["Site B"], []]),
        ([], [[], ["Page 2 of 2"]]),
        ([], [["Yields (continued)"]]),
        ([], []),
    ],
)
def test_sections_and_pages_with_unsorted_labels_are_pooled(tmp_path, top, gap):
    rows = [*top, *generate_rows(0, 9), *gap, *generate_rows(1, 7)]
    assert len(load_file(save_rows(tmp_path / "t.csv", rows), Selection()).y) == 16


@pytest.mark.parametrize("index", [2, 5, 8])
@pytest.mark.parametrize(
    ("template", "row"),
    [
        ("north,{},{}", "north,pending,"),
        ("north,{},{}", "west,pending,"),
        ("north,{},{}", "north,pending,lost"),
        ("P{0},{0},{1}", "P107,pending,lost"),
        ("2024-01-1{0},{0},{1}", "2024-02-01,pending,lost"),
    ],
)
def test_text_in_a_row_below_a_blank_row_is_a_stray_cell(load_content, template, row, index):
    lines = ["g,x,y", *(template.format(i, 7 * i % 5) for i in range(9))]
    content = "\n".join([*lines[:index], "", row, *lines[index:]])
    with pytest.raises(InputError, match=f"'(pending|lost)' in row {index + 2}, which is not a"):
        load_content(content, features=("x",))
    assert len(load_content(content, features=("x",), na=("pending", "lost")).y) == 9


def test_row_with_text_in_an_unused_column_is_fitted_below_a_blank_row(load_content):
    content = "g,x,y\na,1,no\nb,2,yes\n\na,pending,yes\nb,3,no\na,5,no\n"
    problem = load_content(content, binary_target=True, target="y", features=("g",))
    assert problem.y.tolist() == [0, 1, 1, 0, 0]


def test_row_that_is_a_header_or_data_gets_both_readings(load_content):
    content = "name,x,y\nAl,1,2\nBo,2,7\n\nCy,pending,lost\nDi,3,5\nEd,4,4\n"
    with pytest.raises(InputError, match="second header, or text to mark with --na"):
        load_content(content)
    assert load_content(content, na=("pending", "lost")).y.tolist() == [2, 7, 5, 4]


def test_same_labels_below_a_second_header_stop(load_content):
    with pytest.raises(InputError, match="second header"):
        load_content(f"{format_section(YEARS)}\n{format_section(YEARS, seed=1)}")


@pytest.mark.parametrize("labels", [YEARS[::-1], "abcdefghijklmnopqrst", np.arange(20) / 8])
def test_sorted_labels_continue_below_a_second_header(load_content, labels):
    content = f"{format_section(labels[:10])}\n{format_section(labels[10:], seed=1)}"
    assert len(load_content(content).y) == 20


@pytest.mark.parametrize(
    "rows",
    [
        "0,1,2\n3,7,4\n",
        "1950,1970,2010\n1961,1985,2020\n",
        "1950,1975,1978\n1961,1986,1985\n",
        "1921,1946,1950\n1895,1920,1924\n",
    ],
)
def test_blocks_with_no_header_are_pooled(load_content, rows):
    assert len(load_content("a,b,y\n" + f"{rows}\n" * 4).y) == 8


PERCENTILES = {"Lowest": np.nanmin, "Highest": np.nanmax, "Missing": lambda c: c.isna().sum()}
PERCENTILES |= {"Q1": lambda c: c.quantile(0.25), "Median": np.nanmedian, "Min": np.nanmin}
PERCENTILES |= {"3rd Qu.": lambda c: np.nanpercentile(c, 75, method="weibull"), "Mean": np.nanmean}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    labels=st.lists(st.sampled_from(list(PERCENTILES)), min_size=1, max_size=6, unique=True),
)
def test_percentile_footer_is_never_fitted(tmp_path_factory, seed, labels):
    frame = data = generate_frame(seed)
    data.loc[: seed % 3 - 1, "x"] = np.nan
    for label in labels:
        frame = append_row(frame, label, *(round(PERCENTILES[label](data[c]), 2) for c in "xy"))
    frame.to_csv(path := tmp_path_factory.getbasetemp() / "percentiles", index=False)
    try:
        problem = load_file(path, Selection())
    except InputError as error:
        request = build_request({"drop_rows": re.findall(r"--drop-rows (\S+)", str(error))})
        problem = load_file(path, request.selection)
    np.testing.assert_allclose(problem.y, data.dropna().y)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "labels",
    [
        "Q1 Q2 Q3 Q4 " * 3 + "Q1",
        "Q7 Q6 Q5 Q4 Q3 Q2 Q1",
        "Lowest B C D Highest",
        "a b " * 4 + "Missing",
    ],
)
def test_percentile_label_with_ordinary_values_is_data(load_content, labels, seed):
    frame = generate_frame(seed, len(labels.split())).assign(g=labels.split())
    assert len(load_content(frame.to_csv(index=False)).y) == len(frame)


def generate_indicator_frame(seed, share):
    indicators = np.random.default_rng([seed, 1]).binomial(1, share, (4, 60))
    return (
        generate_frame(seed, 60)
        .drop(columns="x")
        .assign(**dict(zip("abcd", indicators, strict=True)))
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("label", "share"), [("Missing", 0.1), ("Low", 0.1), ("High", 0.9)])
def test_rare_level_beside_common_indicator_values_is_data(load_content, label, share, seed):
    frame = generate_indicator_frame(seed, share)
    frame.loc[57] = label, 40.5, *[round(share)] * 4
    assert len(load_content(frame.to_csv(index=False), target="y").y) == 60


@pytest.mark.parametrize("label", ["Lowest", "Missing"])
def test_percentile_footer_below_indicators_stops(load_content, label):
    frame = generate_indicator_frame(0, 0.1)
    frame = append_row(frame, label, *(PERCENTILES[label](frame[name]) for name in "yabcd"))
    with pytest.raises(InputError, match="--drop-rows 62 "):
        load_content(frame.to_csv(index=False), target="y")


def test_keep_rows_overrides_a_percentile_footer(load_content):
    frame = generate_frame(0)
    content = append_row(frame, "Highest", frame.x.max(), frame.y.max()).to_csv(index=False)
    with pytest.raises(InputError, match=r"--keep-rows 32$"):
        load_content(content)
    assert len(load_content(content, keep_rows=(32,)).y) == 31


@pytest.mark.parametrize("name", WRITERS)
def test_total_is_dropped_in_every_format(tmp_path, name):
    frame = generate_frame(0)
    WRITERS[name](append_row(frame, "Total", frame.x.sum(), frame.y.sum()), path := tmp_path / "t")
    np.testing.assert_allclose(load_file(path, Selection()).y, frame.y)


def test_rows_in_memory_are_never_summaries():
    frame = generate_frame(0)
    frame = append_row(frame, "Total", frame.x.sum(), frame.y.sum())
    assert len(load_frame(frame, None, Selection()).y) == 31


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    name=st.sampled_from(list(WRITERS)),
    labels=st.lists(st.sampled_from(list(STATISTICS)), min_size=1, max_size=4, unique=True),
)
def test_footer_stops_and_the_suggested_option_drops_it(tmp_path_factory, seed, name, labels):
    frame = data = generate_frame(seed)
    for label in labels:
        frame = append_row(frame, label, *(round(STATISTICS[label](data[c]), 2) for c in "xy"))
    WRITERS[name](frame, path := tmp_path_factory.getbasetemp() / "footer")
    with pytest.raises(InputError, match="--drop-rows") as error:
        load_file(path, Selection())
    request = build_request({"drop_rows": re.findall(r"--drop-rows (\S+)", str(error.value))})
    np.testing.assert_allclose(load_file(path, request.selection).y, data.y)


@pytest.mark.parametrize("statistic", STATISTICS)
@pytest.mark.parametrize("label", ["", "Anzahl", "north"])
def test_footer_is_recognized_by_its_values_alone(load_content, statistic, label):
    frame = generate_frame(1)
    frame = append_row(frame, label, *(round(STATISTICS[statistic](frame[c]), 2) for c in "xy"))
    with pytest.raises(InputError, match="--drop-rows 32 "):
        load_content(frame.to_csv(index=False), features=("x",))


@pytest.mark.parametrize("codes", ["A B C D E F G H I J K L M N", "DK EE FI IS LT LV NO SE"])
def test_last_code_that_spells_a_statistic_is_data(load_content, codes):
    frame = generate_frame(2, len(codes.split())).assign(g=codes.split())
    assert len(load_content(frame.to_csv(index=False)).y) == len(frame)


@pytest.mark.parametrize("rows", ["0,1\n1,0\n0,0\n" * 3 + "1,1\n", "1,5\n5,4\n4,1\n" * 3 + "4,4\n"])
def test_usual_values_that_equal_the_range_are_data(load_content, rows):
    assert len(load_content(f"a,y\n{rows}").y) == 10


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 40), st.integers(0, 9))))
def test_ranges_match_the_rows_that_they_expand_to(bounds):
    items = [f"{start}-{start + length}" if length else start for start, length in bounds]
    expected = sorted({start + i for start, length in bounds for i in range(length + 1)})
    numbers = np.arange(1, 60)
    for each in (items, merge_row_ranges(np.array(expected, int))):
        assert numbers[match_rows(each, numbers)].tolist() == expected


def test_huge_range_is_saved_and_repeated_as_written(load_content):
    request = build_request({"drop_rows": ["3, 6-999999999999999"]})
    assert request.selection.drop_rows == (3, "6-999999999999999")
    assert msgspec.json.decode(msgspec.json.encode(request), type=Request) == request
    assert build_request({"drop_rows": shlex.split(request.format_command())[3::2]}) == request
    content = "x,y\n1,2\n2,7\n3,5\n4,9\nnot,a,row\n5,1\n"
    assert load_content(content, drop_rows=request.selection.drop_rows).y.tolist() == [2, 5, 9]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (range(4, 10**15), [0, 1, 2]),
        ("2-4", [0, 4, 5]),
        ([1, range(3, 5), "6"], [1, 4]),
        (range(1, 6, 2), [1, 3, 5]),
        (np.array([1, 2]), [2, 3, 4, 5]),
        (range(0), [0, 1, 2, 3, 4, 5]),
    ],
)
def test_python_ranges(rows, expected):
    _, problem = build_problem(np.arange(6.0) ** 2, np.arange(6.0), None, {"drop_rows": rows})
    assert problem.y.tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"drop_rows": [item]}, "ascending range") for item in ("9-8", "0-3", "3-", "x", "-2")),
        ({"drop_rows": ["9" * 5000]}, "--drop-rows"),
        ({"drop_rows": ["3-999999999999"], "keep_rows": ["1-2,7-9"]}, "Row 7 is in both"),
    ],
)
def test_invalid_range_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        build_request(options)
