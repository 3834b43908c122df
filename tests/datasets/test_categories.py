"""Categorical columns, binary targets, offsets, clusters and the source frame."""

import pickle

import numpy as np
import pandas as pd
import pytest

from regbench.datasets.loading import load_frame
from regbench.errors import InputError
from regbench.inputs.selection import Selection

FRAME = pd.DataFrame(
    {
        "x": [1, 4, 2, 8, 5, 7],
        "g": [*"pqrpqr"],
        "firm": ["A1", "A1", "7", "7", "B-2", "B-2"],
        "t": [0.5, 1.5, 1, 2, 0.25, 3],
        "y": [0, 1, 1, 0, 1, 0],
    }
)


def make_csv(levels):
    return "g,x,y\n" + "".join(f"{level},{i},{i * i % 7}\n" for i, level in enumerate(levels * 3))


@pytest.mark.parametrize(
    "levels", [["NA", "EU", "APAC"], ["NA", "Europe", "Asia"], ["NA", "FR", "DE"]]
)
def test_na_among_regions_stops_and_each_option_resolves_it(load_content, levels):
    content = make_csv(levels)
    with pytest.raises(InputError, match=r"row 2.*--categorical g or a missing value with --na NA"):
        load_content(content)
    assert load_content(content, categorical=("g",)).terms[1] == "g[NA]"
    assert load_content(content, formula="y ~ C(g)").terms[1] == "C(g)[NA]"
    assert load_content(content, na=("NA",)).missing == {"g": 3}
    assert load_content(content, na=("NA",), categorical=("g",)).missing == {"g": 3}


@pytest.mark.parametrize("levels", ["male female", "M F", "YES NO", "MALE FEMALE"])
def test_na_among_other_words_is_missing(load_content, levels):
    assert load_content(make_csv([*levels.split(), "NA"])).missing == {"g": 3}


def test_na_is_missing_if_a_numeric_column_uses_it_too(load_content):
    assert load_content(make_csv(["NA", "CA", "TX"]) + "CA,NA,1\n").missing == {"g": 3, "x": 1}


@pytest.mark.parametrize("options", [{"categorical": ("G",)}, {"formula": "y ~ factor(g)"}])
def test_declared_column_keeps_its_spelling(load_content, options):
    problem = load_content(make_csv(["1.10", "1.1", "01", "NA", ""]), **options)
    (coding,) = problem.codings.values()
    assert set(coding.levels) == {"01", "1.1", "1.10", "NA"}
    assert problem.missing == {"g": 3}


def test_numeric_marker_applies_to_a_declared_column(load_content):
    problem = load_content(make_csv(["1.5", "2.5", "-9.0"]), categorical=("g",), na=("-9",))
    assert problem.missing == {"g": 3}


def test_pandas_categorical_gives_the_baseline_and_keeps_na():
    g = pd.Categorical(["low", "NA", "high"] * 2, categories=["unused", "low", "high", "NA"])
    for X in (FRAME[["x"]].assign(g=g), {"x": FRAME.x, "g": g}):
        problem = load_frame(X, FRAME.y, Selection())
        assert problem.terms == ("x", "g[high]", "g[NA]")
        assert problem.notes == ("Baseline levels: 'low' for 'g'.",)


@pytest.mark.parametrize("spelling", ["south ", " south", "south\xa0"])
def test_levels_that_differ_in_padding_are_merged(load_content, spelling):
    problem = load_content(make_csv(["north", "north", "south", spelling]))
    assert problem.terms == ("g[south]", "x")


@pytest.mark.parametrize("spelling", ["North", "NORTH", "north.", "\uff4e\uff4f\uff52\uff54\uff48"])
def test_similar_levels_in_a_file_stop_unless_declared_or_unused(load_content, spelling):
    content = make_csv(["north", spelling, "south", "south "])
    with pytest.raises(InputError, match=f"'north' and '{spelling}'.* --categorical g$"):
        load_content(content)
    problem = load_content(content, categorical=("g",))
    assert len(problem.terms) == 3
    assert "padding are merged: 'south'" in " ".join(problem.notes)
    assert load_content(content, features=("x",)).terms == ("x",)


def test_similar_levels_in_a_frame_are_kept_apart_and_reported():
    X = {"g": ["Aa", "AA", "aa"] * 3}
    problem = load_frame(X, np.arange(9.0), Selection())
    assert problem.terms == ("g[Aa]", "g[AA]")
    assert "final period: 'Aa', 'AA' and 'aa'." in " ".join(problem.notes)


@pytest.mark.parametrize(
    "levels",
    [
        "Market 1,Market 2",
        "1974Q1,1974Q2,1974Q3",
        "Junior 1,Junior 2",
        "1 Decile,2 Decile,Top,Rest",
        "1Bed," * 9 + "Loft,Villa",
    ],
)
def test_numbered_labels_are_levels(load_content, levels):
    problem = load_content(make_csv(levels.split(",")))
    assert set(problem.codings["g"].levels) == set(levels.split(","))


@pytest.mark.parametrize(
    "dates", ["Mar 1,Mar 2", "March 2024,April 2024", "1. Januar 2024,2. Januar 2024"]
)
def test_month_names_are_dates(load_content, dates):
    assert load_content(make_csv(dates.split(","))).terms == ("x",)


@pytest.mark.parametrize(
    ("negative", "positive"), [("no", "yes"), (False, True), (0, 1), ("false", "TRUE")]
)
def test_binary_target_becomes_zero_and_one(negative, positive):
    frame = FRAME[["x"]].assign(y=[positive if value else negative for value in FRAME.y], t=FRAME.t)
    problem = load_frame(frame, None, Selection(), binary_target=True)
    assert problem.y.tolist() == FRAME.y.tolist()
    assert f"positive class of 'y' is {'yes' if positive == 'yes' else '1'!r}" in problem.notes[-1]


@pytest.mark.parametrize("y", [FRAME.g, FRAME.t.to_numpy(), FRAME.y + 1, np.ones(6)])
def test_invalid_binary_target_is_rejected(y):
    with pytest.raises(InputError, match="needs a target of 0 and 1"):
        load_frame(FRAME[["x"]].to_numpy(float), y, Selection(), binary_target=True)


@pytest.mark.parametrize(
    "options", [{"target": "y", "categorical": ("y",)}, {"formula": "I(y == 2) ~ x"}]
)
def test_other_codes_become_binary_on_request(options):
    frame = FRAME[["x"]].assign(y=FRAME.y + 1)
    problem = load_frame(frame, None, Selection(**options), binary_target=True)
    assert problem.y.tolist() == FRAME.y.tolist()


def test_offset_and_clusters_by_name_or_by_value_are_not_features():
    by_name = load_frame(FRAME, None, Selection(target="y", offset="t", cluster=("firm", "g")))
    by_value = load_frame(
        FRAME[["x"]], FRAME.y, Selection(), offset=FRAME.t, clusters=FRAME[["firm", "g"]]
    )
    for problem in (by_name, by_value):
        assert problem.terms == ("x",)
        assert problem.offset.tolist() == FRAME.t.tolist()
        assert problem.clusters.T.tolist() == [[0, 0, 1, 1, 2, 2], [0, 1, 2, 0, 1, 2]]


def test_single_cluster_is_rejected():
    with pytest.raises(InputError, match="has one value"):
        load_frame(FRAME[["x"]], FRAME.y, Selection(), clusters=np.ones(6))


def test_source_frame_keeps_pandas_labels_and_dtypes():
    frame = FRAME[["x", "g", "y"]].astype({"g": "category"}).rename(columns={"x": 0})
    problem = pickle.loads(
        pickle.dumps(load_frame(frame, None, Selection(target="y", drop_rows=(1,))))
    )
    expected = frame.iloc[[4, 1]].reset_index(drop=True)
    subset = problem.select_rows(np.array([3, 0]))
    pd.testing.assert_frame_equal(subset.to_source_frame(), expected[[0, "g"]])
    pd.testing.assert_frame_equal(subset.to_source_frame(all_columns=True), expected)


def test_source_frame_of_a_file_has_parsed_numbers_and_text_levels(load_content):
    problem = load_content("g,x,y\np,$1,2\nq,,3\n\nq,$4,5\np,$3,1\n", formula="y ~ g + log(x)")
    assert problem.to_source_frame().to_dict("list") == {"g": [*"pqp"], "x": [1, 4, 3]}


@pytest.mark.parametrize("levels", ["EU", "Africa Oceania", "APJ ROW"])
def test_na_beside_any_number_of_regions_stops(load_content, levels):
    rows = "".join(f"{level},{i},{i % 3}\n" for i, level in enumerate(["NA", *levels.split()] * 3))
    with pytest.raises(InputError, match="a level with --categorical g"):
        load_content("g,x,y\n" + rows)


@pytest.mark.parametrize(
    "labels", ["Van 2Door 4Door 2Door 4Door 2Door", "5mg 10mg 20mg 5mg placebo"]
)
def test_few_labels_with_and_without_digits_are_levels(load_content, labels):
    rows = (f"{label},{index % 7},{index % 4}\n" for index, label in enumerate(labels.split() * 5))
    problem = load_content("g,x,y\n" + "".join(rows))
    assert set(problem.codings["g"].levels) == set(labels.split())
    assert len(problem.y) == 5 * len(labels.split())


def test_word_among_many_quantities_is_a_stray_cell(load_content):
    rows = "".join(f"{index} kg,{index % 4}\n" for index in range(30))
    with pytest.raises(InputError, match="'ND' in row 32"):
        load_content(f"mass,y\n{rows}ND,1\n")


@pytest.mark.parametrize("indexes", [range(8), [5, 2, 7, 0, 9, 1, 3, 8], [0, 1, 2, 3] * 2])
def test_unnamed_last_column_is_not_the_default_target(load_content, indexes):
    rows = "".join(f"{index % 3}.5,{index % 5},{index}\n" for index in indexes)
    problem = load_content(f"x,y,\n{rows}")
    assert problem.target == "y"
    assert ("Unnamed: 2" in problem.terms) == (len(set(indexes)) < 8)


def test_binary_target_out_of_range_is_reported_with_its_row():
    with pytest.raises(InputError, match="is 7 in row 4"):
        load_frame(np.eye(5), np.array([0, np.nan, 1, 7, -2]), Selection(), binary_target=True)


def test_binary_target_may_be_signs():
    problem = load_frame(np.eye(3), np.array([1, -1, 1]), Selection(), binary_target=True)
    assert problem.y.tolist() == [1, 0, 1]
    assert "is '1', against '-1'" in problem.notes[-1]


@pytest.mark.parametrize(("names", "target"), [(["x", "sign"], "sign"), (["x", "y", "sign"], "y")])
def test_signs_are_the_default_target_only_without_another(names, target):
    frame = FRAME.assign(sign=[1, -1, -1, 1, 1, -1])[names]
    assert load_frame(frame, None, Selection(), binary_target=True).target == target
