"""The rules for answers and memory that saved checks, live checks and bisection share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from regbench.checks.answer_change import describe_answer_change
from regbench.results.cause_kinds import CauseKind
from regbench.results.comparison import Change, ChangeStatus
from regbench.results.schema import (
    FAILING_VERDICTS,
    PASSING_VERDICTS,
    MemoryUsage,
    ProblemResult,
    Result,
    Verdict,
)

# Another BLAS kernel changes a rounding error by a factor of about 10, and an answer can be exact
# by chance. So a loss is a factor of 100, counted from at most these ceilings.
ROUNDING_DIGITS_MARGIN = 2.0
DIGITS_CEILING = {"float64": 13.0, "float32": 6.0}
# The error of a failure that rounding does not cause is reproducible, so a factor of 10 counts.
FAILURE_DIGITS_MARGIN = 1.0
SYSTEMATIC_STDERR_DIGITS = 3.0  # with fewer, standard errors are of another type or convention
R2_MARGIN, RANDOM_R2_MARGIN = 0.05, 0.5
# Allocators and thread pools grow in steps of several megabytes.
MEMORY_FACTOR, MEMORY_FLOOR_BYTES = 1.25, 16e6

_ROUNDING_CAUSES = (
    CauseKind.MISSED_DEPENDENCY,
    CauseKind.LOWER_PRECISION,
    CauseKind.COLLINEARITY,
    CauseKind.OFFSET,
    CauseKind.SCALE,
    CauseKind.PRECISION,
    CauseKind.REPORTED_R2,
    CauseKind.STANDARD_ERRORS,
)
# Rounding and a missing seed can also be diagnosed as these.
_UNSPECIFIC_CAUSES = (None, CauseKind.UNKNOWN, CauseKind.NOT_CONVERGED, CauseKind.DIVERGED)


@dataclass(frozen=True)
class MinimumEffectSizes:
    """The smallest relative change in time that counts, by default and for each backend."""

    default: float = 0.05
    backends: Mapping[str, float] = field(default_factory=dict)

    def get_effect(self, backend: str) -> float:
        return self.backends.get(backend, self.default)


def is_passing(result: Result | None) -> bool:
    return result is not None and result.verdict in PASSING_VERDICTS


def get_severity_key(result: Result) -> tuple[int, float]:
    """Return a sort key that orders results from best to worst."""
    return result.verdict.severity, -(result.digits or 0.0)


def compare_answers(
    old: Result | None, new: Result | None, problem: ProblemResult | None = None
) -> Change:
    """Classify the change in verdict and accuracy from `old` to `new`.

    With the `problem` that both solved, two wrong answers are also compared with each other.
    """
    cause = f" {new.cause}" if new and new.cause else ""
    if new is None or new.verdict == Verdict.SKIPPED:
        if old is None or old.verdict in (Verdict.SKIPPED, Verdict.ERROR):
            return Change(ChangeStatus.SKIPPED, f"Skipped:{cause}" if cause else "")
        return Change(
            ChangeStatus.MISSING, f"The new run has no result{':' if cause else '.'}{cause}"
        )
    if old is None or old.verdict == Verdict.SKIPPED:
        skip_reason = f" ({old.cause})" if old and old.cause else ""
        sentence = f"There is no old result{skip_reason}. The new one is {format_state(new)}."
        return Change(ChangeStatus.NEW, sentence + cause)
    transition = f"It went from {format_state(old)} to {format_state(new)}."
    if new.verdict.severity > old.verdict.severity:
        return Change(ChangeStatus.WORSE, transition + cause)
    if _has_dropped_stderr(old, new):
        sentence = "It no longer reports standard errors of the requested type."
        return Change(ChangeStatus.WORSE, sentence)
    if new.verdict.severity < old.verdict.severity:
        is_fixed = old.verdict in FAILING_VERDICTS and is_passing(new)
        return Change(ChangeStatus.FIXED if is_fixed else ChangeStatus.BETTER, transition)
    if new.verdict == Verdict.ERROR:
        return describe_unchanged_verdict(old, new)
    if new.verdict == Verdict.DISAGREE:
        if deterioration := _describe_deterioration(old, new):
            return Change(ChangeStatus.WORSE, f"A known failure got worse: {deterioration}.{cause}")
        if problem and (change := _compare_wrong_answers(problem, old, new)):
            return replace(change, sentence=change.sentence + cause)
        return describe_unchanged_verdict(old, new)
    lost_digits = _count_lost_digits(old.digits, new.digits, new.dtype)
    if lost_digits >= ROUNDING_DIGITS_MARGIN:
        return Change(ChangeStatus.WORSE, f"It lost digits. {transition}")
    if lost_digits <= -ROUNDING_DIGITS_MARGIN:
        return Change(ChangeStatus.BETTER, transition)
    return Change(ChangeStatus.SAME)


def describe_unchanged_verdict(old: Result, new: Result) -> Change:
    """Classify two results with the same verdict, whatever their accuracy."""
    cause = f" {new.cause}" if new.cause else ""
    if new.verdict == Verdict.ERROR:
        return Change(ChangeStatus.KNOWN_ERROR, f"It was already an error.{cause}")
    if new.verdict == Verdict.DISAGREE:
        sentence = f"It already failed: {format_state(old)}, and now {format_state(new)}."
        return Change(ChangeStatus.KNOWN_FAILURE, sentence + cause)
    return Change(ChangeStatus.SAME)


def _count_lost_digits(old: float | None, new: float | None, dtype: str) -> float:
    if old is None or new is None:
        return 0.0
    ceiling = DIGITS_CEILING.get(dtype, 16.0)
    return min(old, ceiling) - min(new, ceiling)


def _has_dropped_stderr(old: Result, new: Result) -> bool:
    """Standard errors that are reported and have no reference are listed in `unjudged`."""
    is_reported = new.stderr_digits is not None or "standard errors" in new.unjudged
    return old.stderr_digits is not None and is_passing(new) and not is_reported


def _get_stderr_margin(old: Result, new: Result, default: float) -> float:
    """Digits stop at 0, so a large error in the standard errors has a smaller margin."""
    digits = old.stderr_digits or 0.0
    if _is_random(old, new) or digits >= SYSTEMATIC_STDERR_DIGITS:
        return default
    return min(FAILURE_DIGITS_MARGIN, max(digits, math.log10(2)))


def _is_random(old: Result, new: Result) -> bool:
    return is_random_failure(old) or (old.varies is None and bool(new.varies))


def _is_reproducible(old: Result, new: Result) -> bool:
    return not _is_random(old, new) and old.cause_kind not in _ROUNDING_CAUSES


def _compare_wrong_answers(problem: ProblemResult, old: Result, new: Result) -> Change | None:
    """Classify a reproducible failure whose answer changed materially; None for any other."""
    # An error from rounding has no reproducible direction. A systematic fault that replaces it has.
    has_new_fault = new.cause_kind not in (*_ROUNDING_CAUSES, *_UNSPECIFIC_CAUSES)
    if _is_random(old, new) or not (_is_reproducible(old, new) or has_new_fault):
        return None
    if not (description := describe_answer_change(problem, old, new)):
        return None
    sentence = f"A known failure changed to another wrong answer: {description}."
    was_repeated = any(
        r.varies is not None or (r.seconds and r.seconds.samples) for r in (old, new)
    )
    if not was_repeated and new.cause_kind in _UNSPECIFIC_CAUSES:
        advice = "It was fitted once, so it may lack a seed. Check it with --rounds 1."
        return Change(ChangeStatus.INCONCLUSIVE, f"{sentence} {advice}")
    return Change(ChangeStatus.WORSE, sentence)


def _describe_deterioration(old: Result, new: Result) -> str | None:
    """Say how one `disagree` result is materially worse than another; None if it is not."""
    is_random, is_reproducible = _is_random(old, new), _is_reproducible(old, new)
    margin = FAILURE_DIGITS_MARGIN if is_reproducible else ROUNDING_DIGITS_MARGIN
    if _count_lost_digits(old.digits, new.digits, new.dtype) >= margin:
        return f"its accuracy fell from {old.digits:.1f} to {new.digits:.1f} digits"
    stderr_margin = _get_stderr_margin(old, new, margin)
    if _count_lost_digits(old.stderr_digits, new.stderr_digits, new.dtype) >= stderr_margin:
        return (
            f"its standard errors fell from {old.stderr_digits:.1f} "
            f"to {new.stderr_digits:.1f} digits"
        )
    if is_random and (old.r2 is None or old.r2 < 0):  # a random divergence has no typical size
        return None
    if _is_finite(old) and not _is_finite(new):
        return "its coefficients are no longer finite"
    # `digits` stops at 0, so R² and the distance in standard errors decide between large errors.
    new_r2 = -math.inf if new.r2 is None else new.r2
    if old.r2 is not None and new.coef and new_r2 < _get_r2_threshold(old.r2, is_random, margin):
        return f"its R² fell from {old.r2:.3g} to {new_r2:.3g}"
    before, after = old.max_stderr_distance, new.max_stderr_distance
    if is_reproducible and before and after and after >= max(before * 10**margin, 1.0):
        return f"its largest error grew from {before:.3g} to {after:.3g} standard errors"
    return None


def is_random_failure(result: Result) -> bool:
    """Whether `result` is a `disagree` whose error differs between fits, as without a seed."""
    return bool(result.varies) or result.cause_kind == CauseKind.VARIES


def _get_r2_threshold(old_r2: float, is_random: bool, digits_margin: float) -> float:
    """Return the R² below which a failure is worse. 1 - R² is a ratio of squared errors."""
    if is_random:
        return min(old_r2 - RANDOM_R2_MARGIN, 1 - (1 - old_r2) * 4)
    return old_r2 - R2_MARGIN if old_r2 >= 0 else 1 - (1 - old_r2) * math.pow(4, digits_margin)


def _is_finite(result: Result) -> bool:
    return None not in result.coef and (result.intercept is not None or not result.coef)


def format_state(result: Result) -> str:
    if result.digits is None:
        return result.verdict
    return f"{result.verdict} ({int(result.digits * 10) / 10:.1f} digits)"


def compare_memory(pairs: Sequence[tuple[MemoryUsage, MemoryUsage]]) -> Change:
    """A change must appear in every (old, new) pair. Growth in at least half is inconclusive."""
    sentences = {}
    for location in ("host", "device"):
        peaks = [(getattr(old, location) or 0, getattr(new, location) or 0) for old, new in pairs]
        before, after = sorted(peaks, key=lambda peak: peak[1] - peak[0])[len(peaks) // 2]
        text = f"Peak {location} memory went from {before / 1e6:,.1f} MB to {after / 1e6:,.1f} MB"
        # The size of a library's memory pool depends on the scheduling of its threads.
        tolerance = min(old.kept for old, _ in pairs) if location == "host" else 0
        growths = [_has_grown(old, new - tolerance) for old, new in peaks]
        if all(growths):
            sentences[ChangeStatus.MORE_MEMORY] = f"{text}."
        elif 2 * sum(growths) >= len(growths):
            sentences[ChangeStatus.INCONCLUSIVE] = f"{text}, but not in every pair of processes."
        elif all(_has_grown(new, old - tolerance) for old, new in peaks):
            sentences[ChangeStatus.LESS_MEMORY] = f"{text}."
    for status in (ChangeStatus.MORE_MEMORY, ChangeStatus.INCONCLUSIVE, ChangeStatus.LESS_MEMORY):
        if status in sentences:
            return Change(status, sentences[status])
    return Change(ChangeStatus.SAME)


def _has_grown(before: int, after: int) -> bool:
    return after > max(before * MEMORY_FACTOR, before + MEMORY_FLOOR_BYTES)
