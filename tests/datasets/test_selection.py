"""Which columns become terms: defaults, categories, formulas, arrays and frames."""

import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

from regbench.cli.options import build_request
from regbench.datasets.loading import load_frame
from regbench.errors import InputError
from regbench.inputs.selection import Selection

rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "a": rng.uniform(1, 2, 24),
        "b": rng.normal(size=24),
        "g": ["west", "East", "north"] * 8,
        "h": ["p"] * 12 + ["q"] * 12,
        "y": rng.uniform(1, 9, 24),
    }
)


def load_selection(frame=FRAME, **selection):
    return load_frame(frame, None, Selection(**selection))


def test_categories_are_coded_against_the_first_level_alphabetically():
    problem = load_selection(target="y", features=("G",))
    assert problem.terms == ("g[north]", "g[west]")
    assert problem.X[:3].tolist() == [[0, 1], [0, 0], [1, 0]]


def test_with_no_intercept_only_the_first_category_keeps_every_level():
    problem = load_selection(target="y", features=("g", "h"), intercept=False)
    assert problem.terms == ("g[East]", "g[north]", "g[west]", "h[q]")


def test_a_level_seen_only_in_incomplete_rows_gets_no_column():
    frame = FRAME.assign(a=FRAME.a.where(FRAME.g != "East"))
    assert load_selection(frame).terms == ("a", "b", "g[west]", "h[q]")


def test_notes_name_excluded_columns_and_baselines_but_no_other_cell():
    frame = FRAME.assign(
        id=np.arange(24)[::-1],
        step=np.arange(1, 25),
        remark=[f"secret {i}" for i in range(24)],
        blank=None,
        day=pd.date_range("2024-01-01", periods=24),
        same="secret",
    )
    problem = load_selection(frame, target="y")
    assert problem.terms == ("a", "b", "g[north]", "g[west]", "h[q]", "step")
    notes = " ".join(problem.notes)
    assert all(repr(name) in notes for name in ("id", "remark", "blank", "day", "same"))
    assert "secret" not in notes
    assert "Baseline levels: 'East' for 'g' and 'p' for 'h'." in notes


def test_sparse_remark_column_drops_no_row():
    assert len(load_selection(FRAME.assign(remark=["checked"] * 2 + [None] * 22)).y) == 24


def test_a_name_that_holds_commas_can_be_a_feature():
    frame = FRAME.rename(columns={"a": "Area, net, m2", "g": "b, net", "h": "b,y"})
    selection = build_request({"features": ["b,area, net, m2,b, net"], "target": "y"}).selection
    terms = load_frame(frame, None, selection).terms
    assert terms == ("b", "Area, net, m2", "b, net[north]", "b, net[west]")
    assert load_selection(frame, features=("b", "y"), target="Area, net, m2").terms == ("b", "y")


def test_pandas_bins_are_categories_and_periods_are_dates():
    months = pd.period_range("1970-01", periods=24, freq="M")
    frame = FRAME.assign(bin=pd.cut(FRAME.a, [1, 1.5, 2]), month=months)
    assert load_selection(frame).terms[-1] == "bin[(1.5, 2.0]]"
    assert load_selection(frame, features=("month",)).X[:3, 0].tolist() == [0, 31, 59]


def test_selected_dates_are_days_since_the_epoch():
    frame = pd.DataFrame({"day": ["1970-01-03", "1970-02-01 12:00"], "y": [1, 2]})
    assert load_selection(frame, features=("day",)).X.tolist() == [[2], [31.5]]
    with pytest.raises(InputError, match="2024-01-31"):
        load_selection(frame.assign(day=["01/02/2024", "02/02/2024"]), features=("day",))


def test_none_is_a_level_among_words_and_missing_among_numbers():
    frame = pd.DataFrame({"g": ["None", "Big"] * 3, "x": ["None", *"12345"], "y": range(6)})
    problem = load_selection(frame)
    assert problem.terms == ("g[None]", "x")
    assert problem.missing == {"x": 1}


def test_stray_cell_is_named_and_each_option_resolves_it():
    frame = pd.DataFrame({"rooms": ["1", "2", "3", "4+"] * 2, "a": range(8), "y": range(8)})
    with pytest.raises(InputError, match=r"'rooms' is '4\+' in row 4"):
        load_selection(frame)
    assert load_selection(frame, features=("a",)).terms == ("a",)
    assert len(load_selection(frame, na=("4+",)).y) == 6
    assert load_selection(frame, formula="y ~ C(`rooms`)").terms[-1] == "C(rooms)[4+]"


def test_weights_by_name_are_not_a_feature():
    problem = load_selection(target="y", weights="a")
    assert "a" not in problem.terms
    assert problem.weights.tolist() == FRAME.a.tolist()


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"target": "yy"}, "Did you mean 'y'"),
        ({"target": "g"}, "must be one column of numbers"),
        ({"target": "y", "features": ("y",)}, "cannot be a feature"),
        ({"formula": "y ~ a", "features": ("a",)}, "not both"),
        ({"formula": "y ~ a", "target": "b"}, "only one"),
        ({"formula": "a + b"}, "needs a target"),
        ({"formula": "y + b ~ a"}, "one target"),
        ({"formula": "y ~ a +"}, "cannot be read"),
        ({"formula": "y ~ (a"}, "cannot be read"),
        ({"formula": "y ~ a | b | g"}, "instruments are not supported"),
        ({"formula": "y ~ a + (1 | g)"}, "random effects"),
        ({"formula": "y ~ a ~ b"}, "more than one ~"),
        ({"formula": "y ~ a > 1"}, "inside I"),
        ({"formula": "y ~ a %in% g"}, "% operators"),
        ({"formula": "y ~ frame$a"}, r"\$ is not supported"),
        ({"formula": "y ~ C(g, Helmert)"}, "only treatment, sum"),
        ({"formula": "y ~ cr(a, 3)"}, r"cannot use cr\(a, 3\)"),
        ({"formula": "y ~ C(g, Treatment('south'))"}, "levels of 'g' are 'East', 'north' and"),
        ({"formula": "y ~ I(g == 'south')"}, "its levels are"),
        ({"formula": "y ~ a:offset(b)"}, "interaction"),
        ({"categorical": ("gg",)}, "no column 'gg' for --categorical"),
        ({"cluster": ("a", "g", "h")}, "expected one or two"),
        ({"offset": "g"}, "offset 'g' must be one column of numbers"),
        ({"header_row": 1}, "only to text files and workbooks"),
        ({"formula": "y ~ aa"}, "Did you mean 'a'"),
        ({"formula": "y ~ 1"}, "no usable feature"),
        ({"formula": "y ~ log(b)"}, r"'log\(b\)' is nan in row"),
        ({"formula": "y ~ log(g)"}, "text"),
        ({"formula": "y ~ (a + b + g + h)^30"}, "too many terms"),
        ({"formula": "y ~ " + "*".join(f"I(a + {i})" for i in range(30))}, "too many terms"),
        ({"decimal": ";"}, "--decimal"),
    ],
)
def test_invalid_selection_is_rejected(selection, message):
    with pytest.raises(InputError, match=message):
        load_selection(**selection)


def test_more_than_a_thousand_levels_make_the_design_sparse():
    frame = pd.DataFrame({"g": [f"g{i % 1001}" for i in range(4004)], "a": 1.5, "y": 2.5})
    assert load_selection(frame).design.is_sparse
    assert not load_selection(frame[frame.g != "g0"]).design.is_sparse
    with pytest.raises(InputError, match=r"1,000 levels for contr\.sum"):
        load_selection(frame, formula="y ~ C(g, contr.sum)")


@pytest.mark.slow
def test_plain_arrays_are_not_copied_and_need_no_other_library():
    code = """
import sys, numpy as np
from regbench.datasets.loading import load_frame
from regbench.inputs.selection import Selection
X = np.eye(3)
problem = load_frame(X, [1, 2, 3], Selection())
assert problem.X is X and problem.terms == ("x0", "x1", "x2")
assert not {"pandas", "pyarrow"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


INCOMPLETE = {"x0": [1.0, None, 3.0, 4.5], "x1": [5, 6, 7, 9]}


@pytest.mark.parametrize(
    "X",
    [
        [[1, 5], [None, 6], [3, 7], [4.5, 9]],
        [["1", 5], ["NA", 6], [3, 7], [4.5, 9]],
        np.array([[1, 5], [np.nan, 6], [3, 7], [4.5, 9]], dtype=np.float32),
        np.ma.masked_equal([[1, 5], [-1, 6], [3, 7], [4.5, 9]], -1),
        INCOMPLETE,
        pd.DataFrame(INCOMPLETE),
        pd.DataFrame(INCOMPLETE).convert_dtypes(),
        pd.DataFrame(INCOMPLETE).assign(x1=[*map(Decimal, "5679")]),
        pl.DataFrame(INCOMPLETE),
    ],
)
@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, lambda y: np.array(y)[:, None]])
def test_every_container_gives_the_same_problem(X, container):
    problem = load_frame(X, container([1, 2, 3, 4]), Selection(), weights=container([0, 1, 2, 3]))
    assert problem.terms == ("x0", "x1")
    assert problem.X.tolist() == [[1, 5], [3, 7], [4.5, 9]]
    assert problem.y.tolist() == [1, 3, 4]
    assert problem.weights.tolist() == [0, 2, 3]


def test_declared_categories_stay_categories():
    codes = [10, 2, 2, 10, 1, 1]
    assert load_frame(pd.Series(codes, dtype="category", name="k"), codes, Selection()).terms == (
        "k[2]",
        "k[10]",
    )
    frame = pl.DataFrame({"k": [*"baabba"], "y": codes}, schema_overrides={"k": pl.Categorical})
    assert load_frame(frame, None, Selection(target="y")).terms == ("k[b]",)


def test_a_target_taken_from_the_frame_is_not_also_a_feature():
    assert load_frame(FRAME[["a", "y"]], FRAME.y, Selection()).terms == ("a",)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (FRAME[["a"]], FRAME.y[::-1], "different pandas indexes"),
        ({"a": FRAME.a, "b": FRAME.b[::-1]}, FRAME.y.values, "different pandas indexes"),
        (np.eye(3), [1, 2], "one column of 3 rows"),
        (np.eye(3), np.eye(3), "one column of 3 rows"),
        (np.eye(2) * 1j, [1, 2], "must be real"),
        (np.ones((2, 2, 2)), [1, 2], "one or two dimensions"),
        ([[1, 2], [3]], [1, 2], "differ in length"),
        ([1, np.inf], [1, 2], "finite"),
        (np.empty((0, 2)), [], "no rows"),
        (np.empty((2, 0)), [1, 2], "no usable feature"),
    ],
)
def test_invalid_arrays_are_rejected(X, y, message):
    with pytest.raises(InputError, match=message):
        load_frame(X, y, Selection())
