import math

import numpy as np
import pytest

from regbench.checks import paired


def run_sequential_test(ratios, rows=1):
    for count in range(1, len(ratios) + 1):
        if (
            change := paired.compare_paired_times(list(ratios[:count]), 0.05, rows)
        ).status != "inconclusive":
            break
    return change


@pytest.mark.parametrize(
    ("shift", "noise", "expected", "low", "high"),
    [
        (0.0, 0.02, "same", 0.97, 1),
        (0.0, 0.3, "slower", 0, 0.01),
        (0.02, 0.01, "slower", 0, 0),
        (0.1, 0.02, "slower", 0.97, 1),
        (-0.1, 0.02, "faster", 0.97, 1),
        (0.1, 0.3, "inconclusive", 0.9, 1),
    ],
)
def test_error_rates_of_the_sequential_rule(shift, noise, expected, low, high):
    rng = np.random.default_rng(0)
    draws = math.log1p(shift) + noise * rng.standard_normal((300, paired.MAX_PAIRS))
    assert (
        low
        <= np.mean([run_sequential_test(ratios.tolist()).status == expected for ratios in draws])
        <= high
    )


def test_pairs_stop_early_and_more_rows_need_more_evidence():
    ratios = [0.10, 0.12, 0.09, 0.11] * 5
    alone, among_many = (run_sequential_test(ratios, rows).ratio for rows in (1, 1000))
    assert paired.MIN_PAIRS <= alone.pairs < among_many.pairs < paired.MAX_PAIRS
    assert alone.low < math.exp(0.105) < alone.high


def test_one_odd_process_or_turn_decides_nothing():
    assert run_sequential_test([0.7, *[0.001, -0.001] * 9]).status == "same"
    assert paired.compute_log_ratio([1, 1, 1], [1, 9, 1]) == 0
    assert paired.compare_paired_times([0.7, 0.7], 0.05, 1).status == "inconclusive"
