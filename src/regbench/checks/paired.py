"""The sequential test that a live check applies to times.

Two processes that run the same code differ by a few percent for their whole lifetime, so samples
from one pair are not independent. The sampling unit is a pair of fresh processes.
"""

import math
import statistics
from collections.abc import Sequence

from regbench.results.comparison import Change, ChangeStatus, TimeRatio

MIN_PAIRS, MAX_PAIRS = 3, 20
FAMILYWISE_ERROR_RATE = 0.01  # divided among a check's results and interim analyses


def compute_log_ratio(old: Sequence[float], new: Sequence[float]) -> float:
    """Return the median of log(new / old) over one pair's rounds, which ignores an outlier."""
    return statistics.median(math.log(b / a) for a, b in zip(old, new, strict=True))


def compare_paired_times(
    log_ratios: Sequence[float], effect: float, result_count: int, max_pairs: int = MAX_PAIRS
) -> Change:
    """Apply a Bonferroni-corrected trimmed t-test to the pairs so far.

    The caller adds pairs while the result is inconclusive and there are fewer than `max_pairs`.
    """
    from scipy.special import stdtrit  # Student's t quantile

    pair_count, log_effect = len(log_ratios), math.log1p(effect)
    if pair_count < MIN_PAIRS:
        return Change(ChangeStatus.INCONCLUSIVE, "Too few pairs of processes could be timed.")
    mean, stderr, degrees_of_freedom = _compute_trimmed_mean(log_ratios)
    half_width = stderr * float(stdtrit(degrees_of_freedom, 0.975))
    low, high = math.exp(mean - half_width), math.exp(mean + half_width)
    ratio = TimeRatio(math.exp(mean), low, high, pair_count)
    if abs(mean) + half_width < log_effect:
        return Change(ChangeStatus.SAME, ratio=ratio)
    significance_level = FAMILYWISE_ERROR_RATE / result_count / (max_pairs - MIN_PAIRS + 1)
    is_significant = abs(mean) > stderr * float(stdtrit(degrees_of_freedom, 1 - significance_level))
    # An interim analysis needs the whole interval beyond the effect; the final one, the estimate.
    is_material = abs(mean) - (half_width if pair_count < max_pairs else 0.0) > log_effect
    text = f"The time changed by {ratio}, over {pair_count} pairs of processes"
    if is_significant and is_material:
        return Change(ChangeStatus.SLOWER if mean > 0 else ChangeStatus.FASTER, f"{text}.", ratio)
    advice = "Raise --pairs, or use an idle machine."
    return Change(
        ChangeStatus.INCONCLUSIVE, f"{text}; the limit is {effect * 100:g}%. {advice}", ratio
    )


def _compute_trimmed_mean(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the 1/6-trimmed mean, its Tukey-McLaughlin standard error and degrees of freedom."""
    count = len(values)
    trim_count = count // 6
    retained = sorted(values)[trim_count : count - trim_count]
    winsorised = [retained[0]] * trim_count + retained + [retained[-1]] * trim_count
    sum_of_squares = statistics.variance(winsorised) * (count - 1)
    stderr = math.sqrt(sum_of_squares / len(retained) / (len(retained) - 1))
    return statistics.fmean(retained), stderr, len(retained) - 1
