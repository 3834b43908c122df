"""Formulas: interactions, transforms, indicators, baselines and offsets."""

import formulaic
import numpy as np
import pandas as pd
import pytest

from regbench.datasets.loading import load_frame
from regbench.errors import InputError
from regbench.inputs.problem import CategoricalCoding, TermFactor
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


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ a + b + a:b",
        "y ~ a * g",
        "y ~ g * h",
        "y ~ a:g",
        "y ~ g / a",
        "y ~ 0 + g + h",
        "y ~ a + g - 1",
        "y ~ (a + b + h)**2",
        "y ~ . - b",
        "np.log(y) ~ np.sqrt(a) + I(2 * b**2) + scale(a)",
        "y ~ poly(a, 3) + poly(b, degree=2, raw=True)",
    ],
)
def test_formulas_give_the_columns_that_formulaic_does(formula):
    problem = load_selection(formula=formula)
    y, X = formulaic.model_matrix(formula, FRAME)
    assert problem.intercept == ("Intercept" in X)
    np.testing.assert_allclose(problem.X, X.drop(columns="Intercept", errors="ignore"), atol=1e-13)
    np.testing.assert_allclose(problem.y, y.iloc[:, 0])


def test_formula_accepts_r_syntax_and_quoted_names():
    frame = FRAME.rename(columns={"a": "Sepal.Length", "b": "CO(GT) ~ 2", "h": "class"})
    problem = load_selection(frame, formula="Y ~ I(2*sepal.length^2) + `CO(GT) ~ 2` + class")
    assert problem.terms == ("I(2 * Sepal.Length ** 2)", "CO(GT) ~ 2", "class[q]")
    assert problem.X[:, 0].tolist() == (2 * FRAME.a**2).tolist()


def test_neither_a_name_nor_a_formula_runs_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "open('ran','w')"
    frame = FRAME.rename(columns={"a": code})
    for formula in (None, "y ~ .", f"y ~ `{code}`"):
        assert load_selection(frame, formula=formula).terms[0] == code
    for formula in (code, f"I({code})", "{print(b)}", "b.tofile(1)", "I(b[0])", "I(np.save(1,b))"):
        with pytest.raises(InputError):
            load_selection(formula=f"y ~ {formula}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("I(a > 1.5)", FRAME.a > 1.5),
        ("I(-1 < b <= 0)", (FRAME.b > -1) & (FRAME.b <= 0)),
        ("I(a > 1.5 & b < 0)", (FRAME.a > 1.5) & (FRAME.b < 0)),
        ("I((a > 1.5) | (b < 0))", (FRAME.a > 1.5) | (FRAME.b < 0)),
        ("I(a > 1.5 and not b < 0)", (FRAME.a > 1.5) & (FRAME.b >= 0)),
        ("I(!(a > 1.5))", FRAME.a <= 1.5),
        ('I(g == "west")', FRAME.g == "west"),
        ("I(g != 'west')", FRAME.g != "west"),
        ("I((a - 1.5) * (a > 1.5))", (FRAME.a - 1.5).clip(0)),
        ("I((a > 1.5) + (b < 0))", 1.0 * (FRAME.a > 1.5) + (FRAME.b < 0)),
    ],
)
def test_indicator_values(expression, expected):
    assert load_selection(formula=f"y ~ {expression}").X[:, 0].tolist() == expected.tolist()


def test_comparison_with_nan_is_reported():
    with pytest.raises(InputError, match="is nan in row"):
        load_selection(formula="y ~ I(log(b) > 0)")


@pytest.mark.parametrize(
    "expression",
    [
        "C(g, Treatment('west'))",
        'C(g, Treatment(reference="west"))',
        "C(g, contr.treatment(base='west'))",
        "relevel(g, 'west')",
        "relevel(factor(g), ref = 'west')",
    ],
)
def test_formula_sets_the_baseline(expression):
    problem = load_selection(formula=f"y ~ {expression}")
    assert problem.terms == ("C(g)[East]", "C(g)[north]")
    assert problem.codings == {"C(g)": CategoricalCoding("g", ("west", "East", "north"), "west")}
    assert "Baseline levels: 'west' for 'C(g)'." in problem.notes


def test_numeric_baseline():
    problem = load_selection(FRAME.assign(k=[4, 6, 8] * 8), formula="y ~ C(k, Treatment(6))")
    assert problem.terms == ("C(k)[4]", "C(k)[8]")


def test_offset_term_is_not_a_feature():
    problem = load_selection(formula="y ~ b + offset(log(a))")
    assert problem.terms == ("b",)
    assert problem.offset.tolist() == np.log(FRAME.a.to_numpy()).tolist()


def test_interaction_lists_its_factors():
    problem = load_selection(formula="y ~ log(a) * h")
    assert problem.get_term_factors("log(a):h[q]") == (
        TermFactor("log(a)", ("a",)),
        TermFactor("h", ("h",), "q"),
    )
    assert problem.feature_columns == ["a", "h"]


@pytest.mark.parametrize(
    ("formula", "suggestion"),
    [("y ~ a + a^2", "I(x^2)"), ("y ~ log(a)**2", "I(x^2)"), ("y - a ~ b", "I(y - x)")],
)
def test_arithmetic_outside_identity_is_rejected(formula, suggestion):
    with pytest.raises(InputError) as error:
        load_selection(formula=formula)
    assert suggestion in str(error.value)


def test_power_of_the_dot_crosses_the_default_features():
    assert load_selection(FRAME[["a", "b", "y"]], formula="y ~ .^2").terms == ("a", "b", "a:b")
