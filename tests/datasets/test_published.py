"""The reader and the reference together, against values that were computed elsewhere."""

import json
import re
from decimal import Decimal

import pytest

from regbench.datasets.loading import load_file
from regbench.datasets.suites import nist, tutorials
from regbench.inputs.selection import Selection
from regbench.reference.least_squares import solve_least_squares_reference


def approx_printed(text):
    """Equal to within one unit in the last printed digit."""
    return pytest.approx(float(text), rel=0, abs=10.0 ** Decimal(text).as_tuple().exponent)


def score_test_rows(name, test_size, seed):
    problem = tutorials.SUITE[name].load(Selection()).split_test_rows(test_size, seed)
    reference = solve_least_squares_reference(problem)
    return reference.compute_scores(reference.intercept, reference.coef, problem.test)


def test_advertising(data_dir):
    problem = tutorials.SUITE["advertising"].load(Selection())
    reference = solve_least_squares_reference(problem)
    assert problem.terms == ("TV", "Radio", "Newspaper")
    assert len(problem.y) == 200
    expected = ("2.938889", "0.045765", "0.188530", "-0.001037", "0.897")
    assert [reference.intercept, *reference.coef, reference.r2] == [*map(approx_printed, expected)]
    assert score_test_rows("advertising", 0.2, 46).rmse == approx_printed("1.700510")


def test_usa_housing(data_dir):
    r2 = score_test_rows("usa-housing", 0.33, 222).r2
    assert r2 == pytest.approx(0.91514416048022, abs=2e-14)  # published, from a float64 fit
    assert r2 == pytest.approx(0.9151441604802077, abs=1e-15)  # in rational arithmetic


def test_air_quality(data_dir):
    assert tutorials.SUITE["air-quality"].load(Selection()).X.shape == (6941, 14)
    assert score_test_rows("air-quality", 0.2, 0).r2 == approx_printed("0.909594")


@pytest.mark.slow
def test_air_quality_as_a_plain_file_and_as_a_workbook(data_dir):
    selection = Selection(target="CO(GT)", na=("-200",))
    text, book = (load_file(data_dir / f"AirQualityUCI.{s}", selection) for s in ("csv", "xlsx"))
    assert text.X.shape == (827, 12)
    assert text.X[0, -3:].tolist() == [13.6, 48.9, 0.7578]
    assert book.terms == text.terms
    assert pytest.approx(text.X, abs=0.51) == book.X  # the text file is rounded


@pytest.mark.parametrize(
    "file", ["winequality-red.csv", "Auto.data", "insurance.csv", "bike-sharing-daily.csv"]
)
def test_output_published_from_r(data_dir, file):
    entries = json.loads((data_dir / "tables/published.json").read_text())
    (entry,) = (entry for entry in entries if entry["file"] == file)
    selection = Selection(entry["target"], tuple(entry["features"]))
    problem = load_file(data_dir / "tables" / file, selection)
    reference = solve_least_squares_reference(problem)
    names = ["(Intercept)", *(re.sub(r"[\[\]]", "", term) for term in problem.terms)]
    assert len(problem.y) == entry["n"]
    assert reference.r2 == approx_printed(entry["r2"])
    assert dict(zip(names, [reference.intercept, *reference.coef], strict=True)) == {
        name: approx_printed(value) for name, value in entry["coef"].items()
    }


def test_bike_counts_are_an_exact_sum(data_dir):
    selection = Selection(formula="cnt ~ casual + registered")
    reference = solve_least_squares_reference(
        load_file(data_dir / "tables/bike-sharing-daily.csv", selection)
    )
    assert [reference.intercept, *reference.coef, reference.r2] == pytest.approx(
        [0, 1, 1, 1], abs=1e-15
    )


def test_small_cases_with_exact_answers(cases_dir):
    cases = json.loads((cases_dir / "expected.json").read_text())
    assert set(cases) == {path.name for path in cases_dir.glob("*.csv")}
    for file, case in cases.items():
        problem = load_file(cases_dir / file, Selection(intercept=file != "no_intercept.csv"))
        reference = solve_least_squares_reference(problem)
        assert len(problem.terms) + problem.intercept == case.pop("parameters"), file
        for field, value in case.items():
            expected = value and pytest.approx(value, rel=1e-15, abs=0)
            assert getattr(reference, field) == expected, (file, field)


# Certified values have 15 digits. Rounding the printed inputs to float64 costs these sets more.
DIGITS = {"nist-filip": 7.5, "nist-norris": 14, "nist-pontius": 13.5, "nist-wampler2": 13}


@pytest.mark.parametrize("name", nist.SUITE)
def test_nist_certified_values(data_dir, name):
    (path,) = (p for p in (data_dir / "nist").glob("*.dat") if f"nist-{p.stem.lower()}" == name)
    header = path.read_text()
    certified = [float(value) for value in re.findall(r"(?m)^ +B\d+ +(\S+) +\S+ *$", header)]
    problem = nist.SUITE[name].load(Selection())
    reference = solve_least_squares_reference(problem)
    actual = [reference.intercept, *reference.coef] if problem.intercept else list(reference.coef)
    tolerance = 10 ** -DIGITS.get(name, 14.3)
    assert actual == pytest.approx(certified, rel=tolerance, abs=0)
    if problem.intercept:  # without one, NIST's R² is not centred
        r2 = float(re.search(r"R-Squared +(\S+)", header)[1])
        assert reference.r2 == pytest.approx(r2, rel=tolerance, abs=0)


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("labels_with_digits.csv", {}, [45.0851358846, 1.71583685311, 33.415792056, 55.5773390503]),
        (
            "comment_header.txt",
            {"target": "V4", "features": ("V3",)},
            [-4917.05971607, 2.46338812661],
        ),
        ("two_sections.csv", {}, [10.8482588924, 0.528025914159, 2.99096742042]),
        ("tab_header.txt", {"target": "yield"}, [8.51825713409, 3.22469246004, 0.203774163854]),
    ],
)
def test_irregular_tables_with_known_coefficients(cases_dir, file, options, expected):
    reference = solve_least_squares_reference(
        load_file(cases_dir / "tables" / file, Selection(**options))
    )
    assert [reference.intercept, *reference.coef] == pytest.approx(expected, rel=1e-11)
