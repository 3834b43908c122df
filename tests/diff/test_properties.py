"""Random linear models, with columns of any scale and offset."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

from regbench import compare_models

SEEDS = st.integers(0, 2**32 - 1)
SETTINGS = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def generate_model(seed, has_timestamp=False, strength=1.0):
    generator = np.random.default_rng(seed)
    scales = 10 ** generator.uniform(-3, 3, generator.integers(2, 12))
    means = scales * generator.normal(0, 10, len(scales))
    if has_timestamp:
        scales[0], means[0] = 86400 * generator.uniform(0.3, 30), 1.7e9
    X = means + scales * generator.normal(size=(200, len(scales)))
    coef = strength * generator.normal(size=len(scales)) / scales
    return X, -means @ coef + generator.normal(), coef


@SETTINGS
@given(SEEDS, st.booleans(), st.sampled_from([None, 1.0, 30.0]), st.booleans())
def test_a_float32_port_agrees(seed, has_timestamp, strength, is_upcast):
    X, intercept, coef = generate_model(seed, has_timestamp, strength or 1.0)
    link = expit if strength else np.asarray

    def predict_float32(rows):
        values = link(rows.astype("float32") @ coef.astype("float32") + np.float32(intercept))
        return values.astype(float) if is_upcast else values

    models = lambda rows: link(rows @ coef + intercept), predict_float32
    for pair in (models, models[::-1]):
        assert (result := compare_models(*pair, X)).exit_status == 0, result
    pair = np.float32(intercept), coef.astype("float32")
    assert compare_models((intercept, coef), pair, X).exit_status == 0


@SETTINGS
@given(
    SEEDS, st.integers(0, 199), st.sampled_from([1e-3, np.nan, np.inf]), st.sampled_from([0, 1e9])
)
def test_a_difference_in_one_row_is_found(seed, row, error, offset):
    X, intercept, coef = generate_model(seed)

    def predict(rows):
        return rows @ coef + intercept + offset + np.where(rows[:, 0] == X[row, 0], error, 0)

    for pair in (((intercept + offset, coef), predict), (predict, (intercept + offset, coef))):
        result = compare_models(*pair, X)
        predictions = result.quantities[0]
        assert (result.exit_status, predictions.differing_count) == (1, 1)
        assert (predictions.worst_row, predictions.relation) == (row, None)


@SETTINGS
@given(SEEDS, st.booleans())
def test_rounded_float32_predictions_differ(seed, has_timestamp):
    X, intercept, coef = generate_model(seed, has_timestamp)
    port = lambda rows: np.round(rows @ coef + intercept).astype("float32")  # noqa: E731
    assert compare_models((intercept, coef), port, X).exit_status == 1


@SETTINGS
@given(SEEDS, st.data())
def test_any_permutation_of_the_coefficients_is_named(seed, data):
    X, intercept, coef = generate_model(seed)
    order = data.draw(st.permutations(range(len(coef))).filter(lambda p: p != sorted(p)))
    result = compare_models((intercept, coef), (intercept, coef[order]), X)
    assert result.quantities[1].relation == "swapped-terms"
