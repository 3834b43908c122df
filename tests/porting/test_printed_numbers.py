import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench import InputError
from regbench.porting.printed_numbers import (
    detect_decimal_separator,
    is_numeric_cell,
    parse_printed_column,
)


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-1e9, 1e9, allow_subnormal=False), min_size=1, max_size=5),
    st.sampled_from(["{:.2f}", "{:,.2f}", "{:.3e}", "{:.5f}***"]),
    st.sampled_from([".,", ",."]),
)
def test_each_value_is_within_its_half_unit(numbers, template, separators):
    cells = [template.format(n).translate(str.maketrans(".,", separators)) for n in numbers]
    assert detect_decimal_separator(cells) == separators[0]
    values, half_units = parse_printed_column(cells, separators[0])
    assert (abs(values - numbers) <= 1.01 * half_units).all()


def test_a_misplaced_separator_is_not_dropped():
    with pytest.raises(InputError, match="'0,5' is not a number"):
        parse_printed_column(["1.25", "0,5"], ".")


@pytest.mark.parametrize("cell", ["2.tier", "5kg", "10%", "_cons"])
def test_a_name_that_starts_with_digits_is_not_a_number(cell):
    assert not is_numeric_cell(cell)


def test_parentheses_negate_an_unsigned_number():
    values, _ = parse_printed_column(["(2.0225)", "(1.5)**", "(-0.3)", "(omitted)"], ".")
    assert values == pytest.approx([-2.0225, -1.5, -0.3, float("nan")], nan_ok=True)
