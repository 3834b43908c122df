"""Headers, summary rows, and the options that override decisions about rows."""

import numpy as np
import pytest

from regbench.errors import InputError

X = [[1.5, 1200], [-2.25, 30], [4, 4500], [0.5, 7]]
BODY = "1.5,1200,3\n-2.25,30,5\n4,4500,4\n0.5,7,9\n"
HEADER = "site,n,rate\n"
SITES = "A,14,4.2\nB,31,2.8\nC,25,8.5\nD,48,6.1\nE,9,3.3\nF,40,7.4\n"
RATES = [4.2, 2.8, 8.5, 6.1, 3.3, 7.4]
GROUPS = "n,14,4.2\nn,31,2.8\nn,25,8.5\n{},70,5.0\ns,48,6.1\ns,9,3.3\ns,40,7.4\n{},97,6.3\n"


def test_a_row_that_sums_a_few_columns_by_chance_is_kept(load_content):
    X = np.random.default_rng(0).integers(-2, 3, (8, 200))
    assert (X[-1] == X[:-1].sum(axis=0)).sum() > 2
    assert len(load_content("".join(",".join(map(str, row)) + "\n" for row in X)).y) == 8


def test_subtotals_are_left_out(load_content):
    rows = "g,y\nn,1\nn,2\nn Total,3\ns,4\nSum Total,5\ns Total,9\n"
    assert load_content(rows).y.tolist() == [1, 2, 4, 5]


def test_years_in_every_row_are_data(load_content):
    assert len(load_content("1950,1970,2010\n1961,1985,2020\n1944,1966,2001\n").y) == 3


def test_a_file_with_no_header_loses_no_row(load_content):
    problem = load_content(BODY)
    assert problem.terms == ("V1", "V2")
    assert problem.X.tolist() == X
    assert "no header" in problem.notes[0]


@pytest.mark.parametrize(
    "header",
    ["0,1,2", "2019,2020,2021", "1990,2000,2015", "400,410,420", "2yr,5yr,10yr", "400,410,y"],
)
def test_names_that_are_numbers(load_content, header):
    assert load_content(f"{header}\n{BODY}").X.tolist() == X


def test_sums_with_no_label_are_left_out(load_content):
    rows = "x,y\n1,2\n2,5\n3,5\n4,9\n5,9\n"
    assert len(load_content(rows + "15,30\n").y) == 5
    assert len(load_content(rows + "15,31\n").y) == 6
    assert load_content(rows.replace("y\n", "y\n15,30\n")).y.tolist() == [2, 5, 5, 9, 9]
    with_a_mean = "rate," + rows.replace("\n", "\n0.5,")
    assert len(load_content(with_a_mean + "15,30\n").y) == 5


@pytest.mark.parametrize(
    "body",
    [
        SITES + "Total,167,5.7\n",
        SITES + "Total (6 sites),168,\n",
        SITES + "TOTAL:,167,32.3\nAverage,27.8,5.38\n",
        SITES + "Everything,167,32.3\n",
        SITES + "Median,28,\n",
        "Gesamt,167,5.7\n" + SITES,
        GROUPS.format("n Total", "s Total") + "Total,167,5.7\n",
        GROUPS.format("Q1 total", "Q2 total"),
        GROUPS.format("Total", "Total") + "Grand Total,167,5.7\n",
    ],
)
def test_summary_row_with_clear_evidence_is_dropped(load_content, body):
    assert load_content(HEADER + body).y.tolist() == RATES


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (SITES + "Total,30,5.7\n", (8,)),
        ("Total,30,5.7\n" + SITES, (2,)),
        (SITES + "Everything,167,5.7\n", (8,)),
        (SITES + "National,27.8,5.38\n", (8,)),
        (SITES + "Mean,27.8,5.38\nError,6.1,0.94\nRel. SD,54,43\n", (8, 9, 10)),
        (SITES + "Min,9,2.8\nMax,48,8.5\n", (8, 9)),
    ],
)
def test_ambiguous_row_stops_and_each_option_resolves_it(load_content, body, rows):
    listed = "8-10" if rows == (8, 9, 10) else ",".join(map(str, rows))
    with pytest.raises(
        InputError, match=f"--drop-rows {listed} or data with --keep-rows {listed}$"
    ):
        load_content(HEADER + body)
    assert load_content(HEADER + body, drop_rows=rows).y.tolist() == RATES
    assert len(load_content(HEADER + body, keep_rows=rows).y) == 6 + len(rows)


@pytest.mark.parametrize("label", ["Total", "Average", "Total knee", "Max", "SD", "A Total"])
def test_repeated_level_with_a_summary_word_is_data(load_content, label):
    rng = np.random.default_rng(0)
    rows = [
        f"{('A', 'B', label)[i % 3]},{rng.integers(10, 99)},{rng.random():.2f}\n" for i in range(30)
    ]
    assert len(load_content(HEADER + "".join(rows)).y) == 30


def test_sum_in_one_column_beside_an_extreme_value_is_data(load_content):
    assert len(load_content(HEADER + "G,167,8.4\n" + SITES).y) == 7


def test_doubling_series_is_data(load_content):
    rows = "".join(f"{2**i},{(5 * i) % 7}\n" for i in range(9))
    assert len(load_content("dose,y\n" + rows).y) == 9


def test_keep_rows_overrides_a_clear_total(load_content):
    problem = load_content(HEADER + SITES + "Total,167,32.3\n", keep_rows=(8,))
    assert problem.y.tolist() == [*RATES, 32.3]


def test_total_is_recognized_when_one_of_its_rows_is_dropped(load_content):
    assert (
        load_content(HEADER + SITES + "Everything,167,32.3\n", drop_rows=(2,)).y.tolist()
        == RATES[1:]
    )


@pytest.mark.parametrize("delimiter", [",", " ", ', "",'])
def test_row_numbers_count_titles_comments_and_empty_lines(load_content, delimiter):
    content = "# remark\n# one more remark here\n\nx,y\n1,2\n\n2,7\n3,5\n4,9\n".replace(
        ",", delimiter
    )
    problem = load_content(content, drop_rows=(7,))
    assert problem.y.tolist() == [2, 5, 9]
    assert problem.row_numbers.tolist() == [1, 3, 4]
    assert problem.get_visible_row_number(1) == 8


def test_drop_rows_skips_a_malformed_line(load_content):
    content = "x,y\n1,2\n2,7,1\n3,5\n"
    with pytest.raises(InputError, match=r"line 3 has 3 fields; expected 2.*--drop-rows 3$"):
        load_content(content)
    assert load_content(content, drop_rows=(3,)).y.tolist() == [2, 5]


@pytest.mark.parametrize(
    "content",
    [
        "0,1\n1,3.5\n2,4.1\n3,6.8\n",
        "0,1,2\n1,5,3\n2,4,9\n3,9,4\n",
        "5,10,50\n" + "1.5,2.5,3.1\n" * 3,
    ],
)
def test_ambiguous_first_row_stops_and_header_row_resolves_it(load_content, content):
    with pytest.raises(InputError, match="--header-row 1 or data with --header-row none"):
        load_content(content)
    assert len(load_content(content, header_row=1).y) == 3
    assert len(load_content(content, header_row="none").y) == 4


def test_header_row_selects_a_line_beyond_the_sample(load_content):
    problem = load_content("p,q,r\n" + "7,8,9\n" * 300 + "a,b,y\n" + BODY, header_row=302)
    assert problem.terms == ("a", "b")
    assert problem.X.tolist() == X


def test_marker_in_the_first_row_does_not_make_it_the_header(load_content):
    content = ",x,y\n0,0.5,BDL\n1,1.5,2.4\n2,2.5,4.1\n3,3.5,6.6\n"
    with pytest.raises(InputError, match=r"'y' is 'BDL' in row 2.*--na BDL"):
        load_content(content)
    assert load_content(content, na=("BDL",)).y.tolist() == [2.4, 4.1, 6.6]


@pytest.mark.parametrize(
    ("content", "terms"),
    [
        ("# Readings\n#\n#   unit   value\n" + BODY.replace(",", "  "), ("V1", "V2")),
        ("plot size\train\ty\n" + BODY.replace(",", "   "), ("plot size", "rain")),
        ("plot size   rain   y\n" + BODY.replace(",", "   "), ("plot size", "rain")),
        ("East,,\na,b,y\n" + BODY.replace("4,4500", ",,\nWest,,\na,b,y\n4,4500"), ("a", "b")),
    ],
)
def test_comment_blocks_spaced_names_and_sections(load_content, content, terms):
    problem = load_content(content)
    assert problem.terms == terms
    assert problem.X.tolist() == X


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header_row": 0}, "row number from 1"),
        ({"header_row": 40}, "--header-row 40 is empty"),
        ({"drop_rows": (0,)}, "start at 1"),
        ({"drop_rows": (6,)}, "rows 2 to 5"),
        ({"keep_rows": (1,)}, "use --header-row"),
        ({"keep_rows": (2,), "drop_rows": (2,)}, "in both"),
        ({"drop_rows": (2, 3, 4, 5)}, "no rows to fit"),
    ],
)
def test_invalid_row_option_is_rejected(load_content, options, message):
    with pytest.raises(InputError, match=message):
        load_content("a,b,y\n" + BODY, **options)


EAST, WEST = SITES[: SITES.index("D")], SITES[SITES.index("D") :]


@pytest.mark.parametrize(
    "body",
    [
        f"{EAST},70,15.5\n{WEST},97,16.8\n",
        f"{EAST}East,70,15.5\n{WEST}West,97,16.8\nTotal,167,32.3\n",
        f"{EAST},70,15.5\n{WEST},97,16.8\n,167,32.3\n",
        f"World,167,32.3\nEast,70,15.5\n{EAST}West,97,16.8\n{WEST}",
        "A,14,4.2\n,14,4.2\nB,31,2.8\nC,25,8.5\n,56,11.3\n" + WEST + ",97,16.8\n",
    ],
)
def test_unlabeled_subtotals_are_dropped(load_content, body):
    assert load_content(HEADER + body).y.tolist() == RATES


@pytest.mark.parametrize(
    ("body", "rows"),
    [
        (f"{EAST}East,70,5.0\n{WEST}West,97,6.3\n", (5, 9)),
        (SITES + ",167,32.3\n,27.8,5.38\n", (8, 9)),
        (SITES + "Promedio,27.8,5.38\nDesviación,15,2.3\n", (8, 9)),
        (SITES + "count,6,6\nmean,27.8,5.38\n25%,16.8,3.5\nmax,48,8.5\n", (8, 10, 11)),
    ],
)
def test_summary_rows_with_one_sign_stop(load_content, body, rows):
    with pytest.raises(InputError, match=f"--drop-rows {','.join(map(str, rows))} or data"):
        load_content(HEADER + body)
    assert load_content(HEADER + body, drop_rows=rows).y.tolist() == RATES


@pytest.mark.parametrize("levels", [(1, 2, 3), (0, 1, 2, 3)])
def test_cycling_factor_is_not_a_subtotal(load_content, levels):
    y = np.random.default_rng(0).normal(50, 5, 12).round(1)
    rows = (f"{x},{10 * x},{value}\n" for x, value in zip(levels * 4, y, strict=False))
    assert len(load_content("level,dose,y\n" + "".join(rows)).y) == 12


@pytest.mark.parametrize(
    "content",
    [
        "1.2,ND,3\n2,2.5,4\n3,1,8\n5,2,2\n",
        "400.5,410.2,420.8,431.1,441.9\n" + "0.3,0.4,0.2,0.6,0.1\n" * 3,
    ],
)
def test_first_row_with_fractions_can_be_names_or_data(load_content, content):
    with pytest.raises(InputError, match="--header-row 1 or data with --header-row none"):
        load_content(content)
    assert len(load_content(content, header_row=1).y) == 3
    assert load_content(content, header_row="none", features=("V1",)).X.shape == (4, 1)


def test_percent_comments_are_not_the_header(load_content):
    problem = load_content("% saved on 3 May by a logger\na b y\n" + BODY.replace(",", " "))
    assert problem.terms == ("a", "b")


def test_stray_rows_are_offered_to_drop_rows(load_content):
    content = HEADER + SITES + "Source:,census,\nNote:,rounded,\n"
    with pytest.raises(InputError, match="--drop-rows 8,9 or"):
        load_content(content)
    assert load_content(content, drop_rows=(8, 9)).y.tolist() == RATES
