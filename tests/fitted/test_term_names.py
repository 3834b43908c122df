import pytest

from regbench.fitted.term_names import TermNameParser
from regbench.terms import Factor

PARSER = TermNameParser(
    ["age", "a", "b", "ab", "floor area", "I(age ** 2)", "np.log(age)", "flag", "2020"],
    ["flag"],
    {"region": ("north", "south", "west:end"), "C(cyl)": ("4", "6"), "grade": ("A+", "A-")},
)
SOUTH = (Factor("region", "south"),)
SPELLINGS = {
    (): ["(Intercept)", "Intercept", "const", "_cons", "intercept_"],
    SOUTH: [
        "regionsouth",
        "region_south",
        "C(region)[T.south]",
        "C(region, Treatment(reference='north'))[T.south]",
        'relevel(factor(region), ref = "north")south',
        "cat__region_south",
        "region=south",
        "region South",
    ],
    (Factor("region", "west:end"),): ["regionwest:end", "region[T.west:end]"],
    (Factor("C(cyl)", "6"),): ["factor(cyl)6", "6.cyl", "cyl_6.0"],
    (Factor("grade", "A-"),): ["gradeA-"],
    (Factor("floor area"),): ["floor.area", "`floor area`", "Q('floor area')"],
    (Factor("I(age ** 2)"),): ["I(age^2)"],
    (Factor("np.log(age)"),): ["log(age)"],
    (Factor("age"),): ["houses$age"],
    (Factor("2020"),): ["X2020"],
    (Factor("flag"),): ["flagTRUE", "flag[T.True]", "1.flag"],
    (Factor("flag", "0"),): ["flag_False"],
    (Factor("a"), Factor("b")): ["a:b", "c.a#c.b"],
    (Factor("age"), *SOUTH): ["age:regionsouth", "age:C(region)[T.south]"],
    None: ["region", "regioneast", "C(region, Sum)[S.south]", "gradeA", "age1", "I(a/b)", ""],
}


@pytest.mark.parametrize(
    ("name", "expected"), [(name, key) for key, names in SPELLINGS.items() for name in names]
)
def test_spelling_resolves_to_its_factors(name, expected):
    assert PARSER.parse_name(name) == expected


def test_column_named_like_the_intercept_is_a_column():
    assert TermNameParser(["bias"], [], {}).parse_name("bias") == (Factor("bias"),)
