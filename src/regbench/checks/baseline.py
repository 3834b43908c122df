"""Comparison of two saved runs. No file or code that either run names is read or executed."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from regbench.checks import rules
from regbench.checks.rules import MinimumEffectSizes
from regbench.families import Family
from regbench.protocol import DEFAULT_TOLERANCES, Model
from regbench.results.abridgement import abridge_results
from regbench.results.comparison import (
    Aspect,
    Change,
    ChangeStatus,
    CheckResult,
    ResultComparison,
    ResultKey,
    TimeRatio,
)
from regbench.results.schema import (
    FAILING_VERDICTS,
    AlphaChoice,
    GridSearch,
    ProblemResult,
    Result,
    RunResults,
    Timings,
    Verdict,
)

# The factor by which a time may differ between processes, in addition to the measured drift.
# The heap's layout alone can add 32%.
PROCESS_VARIATION = 1.5
_MAX_CALIBRATION_DRIFT = 1.25
_MIN_SAMPLE_COUNT = 3
_LONG_FIT_SECONDS = 0.5  # a longer fit is sampled fewer times, and varies less
_METHOD_NUMBERS = re.compile(r"0x[\da-f]+|[\d,.]+(e[+-]\d+)?|s\b")  # and plural endings
_LIVE_CHECK_ADVICE = "For a verdict, use `regbench check --old PYTHON --new PYTHON`."
_NEW_BASELINE_ADVICE = "Save a new baseline."


@dataclass(frozen=True)
class _ResultContext:
    """A result with the problem and run that contain it."""

    run: RunResults
    problem: ProblemResult
    result: Result

    @property
    def hardware(self) -> dict[str, object]:
        host = self.run.hosts.get(self.problem.host or "", self.run.environment)
        return {
            "CPU": host.cpu,
            "number of cores": host.cores,
            "number of threads": self.problem.threads,
            "GPU": None if self.result.device == "cpu" else host.gpu,
        }

    @property
    def settings(self) -> dict[str, object]:
        request, model = self.run.request, self.problem.model
        return {
            "model": (model.kind, model.alpha, model.l1_ratio, _get_form(model)),
            "tolerance": (
                request.rtol or DEFAULT_TOLERANCES.get(self.result.dtype),
                request.stderr_tol,
            ),
            "number of folds": request.cv,
            "covariance type": request.cov_type,
        }

    @property
    def preceding_problems(self) -> list[tuple[str, str]]:
        """The problems that its worker fitted before, which determine the memory already held."""
        fitted = [(p.name, r.dtype) for p, r in self.run if r.key[:2] == self.result.key[:2]]
        return fitted[: fitted.index((self.problem.name, self.result.dtype))]


def _get_form(model: Model) -> tuple[Family, bool]:
    """Return the objective, apart from the penalty's size. An estimated θ is part of the answer."""
    return replace(model, estimated_theta=None).family, model.standardize


def compare_runs(
    baseline: RunResults, current: RunResults, effects: MinimumEffectSizes | None = None
) -> CheckResult:
    old, new = (_index_results(abridge_results(run)) for run in (baseline, current))
    effects = effects or MinimumEffectSizes()
    rows = [_compare_results(key, old.get(key), new.get(key), effects) for key in old | new]
    rows += _compare_grid_searches(baseline, current)
    return CheckResult(baseline.environment, current.environment, tuple(rows))


def compare_answers(baseline: RunResults, current: RunResults) -> CheckResult:
    """Compare the two runs without their times and memory."""
    check = compare_runs(baseline, current)
    rows = (replace(row, changes={"answer": row.changes["answer"]}) for row in check.rows)
    return replace(check, rows=tuple(rows))


def find_regressions(baseline: RunResults, current: RunResults, key: ResultKey) -> list[str]:
    """Return a sentence for each regression of the result with `key`."""
    old, new = _index_results(baseline).get(key), _index_results(current).get(key)
    return _compare_results(key, old, new, MinimumEffectSizes()).regressions


def describe_uncompared(baseline: RunResults, current: RunResults) -> dict[ResultKey, str]:
    """Return the reason for each current result that has no comparable one in `baseline`."""
    statuses = (ChangeStatus.CHANGED_DATA, ChangeStatus.CHANGED_MODEL, ChangeStatus.NEW)
    answers = {row.key: row.changes["answer"] for row in compare_runs(baseline, current).rows}
    return {key: change.sentence for key, change in answers.items() if change.status in statuses}


def is_known_failure(baseline: RunResults, current: RunResults, key: ResultKey) -> bool:
    """Whether the result with `key` already failed, on the same data and with the same settings."""
    old, new = _index_results(baseline).get(key), _index_results(current).get(key)
    if not (old and new and old.result.verdict in FAILING_VERDICTS):
        return False
    return _find_changed_input(old, new) is None and not _has_changed_transform(old, new)


def _index_results(run: RunResults) -> dict[ResultKey, _ResultContext]:
    return {(p.name, *result.key): _ResultContext(run, p, result) for p, result in run}


def _find_first_difference(old: dict[str, object], new: dict[str, object]) -> str | None:
    return next((name for name in old if old[name] != new[name]), None)


def _has_same_data(old: ProblemResult, new: ProblemResult) -> bool:
    if old.input_fingerprint and new.input_fingerprint:  # absent from older baselines
        return old.input_fingerprint == new.input_fingerprint
    return old.fingerprint == new.fingerprint


def _find_changed_input(old: _ResultContext, new: _ResultContext) -> Change | None:
    consequence = f"so nothing is compared. {_NEW_BASELINE_ADVICE}"
    if not _has_same_data(old.problem, new.problem):
        return Change(ChangeStatus.CHANGED_DATA, f"The data have changed, {consequence}")
    settings = old.settings
    is_pipeline = old.problem.sketch or new.problem.sketch
    if is_pipeline and not (old.run.request.explicit_model or new.run.request.explicit_model):
        del settings["model"]  # the pipeline declares it, so a change is a regression
    if setting := _find_first_difference(settings, new.settings):
        return Change(ChangeStatus.CHANGED_MODEL, f"The {setting} has changed, {consequence}")
    return None


def _has_changed_transform(old: _ResultContext, new: _ResultContext) -> bool:
    """Whether the same data gave other columns or another objective. An error has neither."""
    if Verdict.ERROR in (old.result.verdict, new.result.verdict):
        return False
    if _get_form(old.problem.model) != _get_form(new.problem.model):
        return True
    penalties = [(c.problem.model.alpha, c.problem.model.l1_ratio) for c in (old, new)]
    rtol = DEFAULT_TOLERANCES[new.result.dtype]  # a selected alpha depends on rounding
    if not all(math.isclose(a, b, rel_tol=rtol) for a, b in zip(*penalties, strict=True)):
        return True
    if not (old.problem.sketch and new.problem.sketch):
        return old.problem.fingerprint != new.problem.fingerprint
    differences = (abs(a - b) for a, b in zip(old.problem.sketch, new.problem.sketch, strict=False))
    return max(differences) > rtol


def _find_changed_method(old: Result, new: Result) -> Change | None:
    """Numbers, such as a step count or an object's address, are not part of a method's identity."""
    old_signature, new_signature = (_METHOD_NUMBERS.sub("", r.method) for r in (old, new))
    if not (old_signature and new_signature) or old_signature == new_signature:
        return None
    return Change(
        ChangeStatus.CHANGED_METHOD,
        f"The method changed from {old.method!r} to {new.method!r}, so times and memory are not "
        f"compared. {_NEW_BASELINE_ADVICE}",
    )


def _is_other_release(old: _ResultContext, new: _ResultContext) -> bool:
    return len({side.run.environment.versions.get("regbench") for side in (old, new)}) > 1


def _is_rejudged(old: _ResultContext, new: _ResultContext) -> bool:
    """Whether another regbench release gave the same answer another verdict."""
    answers = {(side.result.intercept, side.result.coef) for side in (old, new)}
    return _is_other_release(old, new) and len(answers) == 1 and bool(new.result.coef)


def _compare_results(
    key: ResultKey,
    old: _ResultContext | None,
    new: _ResultContext | None,
    effects: MinimumEffectSizes,
) -> ResultComparison:
    before, after = (side.result if side else None for side in (old, new))
    problem = new.problem if new else None
    changes: dict[Aspect, Change] = {"answer": rules.compare_answers(before, after, problem)}
    if not (old and new) or Verdict.SKIPPED in (old.result.verdict, new.result.verdict):
        return ResultComparison(key, before, after, changes)
    if changed_input := _find_changed_input(old, new):
        changes["answer"] = changed_input
    elif _has_changed_transform(old, new):
        changes["answer"] = Change(
            ChangeStatus.WORSE,
            "The pipeline's penalty or transformed columns have changed, on the same data. "
            "If that is intended, save a new baseline.",
        )
    elif changes["answer"].status == ChangeStatus.WORSE and _is_rejudged(old, new):
        changes["answer"] = Change(
            ChangeStatus.INCONCLUSIVE,
            f"The coefficients are unchanged, but this regbench release judges them "
            f"{rules.format_state(new.result)}. {_NEW_BASELINE_ADVICE}",
        )
    elif changed_method := _find_changed_method(old.result, new.result):
        changes["time"] = changed_method
        # A backend that regbench itself reimplemented has only its verdict in common.
        if _is_other_release(old, new) and old.result.verdict == new.result.verdict:
            changes["answer"] = rules.describe_unchanged_verdict(old.result, new.result)
    elif rules.is_passing(before) and rules.is_passing(after):
        if old.result.seconds:  # an accuracy baseline has no times
            changes["time"] = _compare_times(old, new, effects.get_effect(key[1]))
        if memory_change := _compare_saved_memory(old, new):
            changes["memory"] = memory_change
    return ResultComparison(key, before, after, changes)


def _get_usable_timings(result: Result) -> Timings | None:
    timings = result.seconds
    if not (timings and timings.samples and rules.is_passing(result)):
        return None
    if len(timings.samples) < _MIN_SAMPLE_COUNT and min(timings.samples) <= _LONG_FIT_SECONDS:
        return None
    return timings if min(timings.low, timings.median, timings.high) > 0 else None


def _compute_time_ratio(old: Result, new: Result) -> TimeRatio | None:
    before, after = _get_usable_timings(old), _get_usable_timings(new)
    if not (before and after):
        return None
    return TimeRatio(after.median / before.median, after.low / before.high, after.high / before.low)


def _compute_drift_ratios(old: _ResultContext, new: _ResultContext) -> list[float]:
    """Return the time ratio of the calibration task, then those of the problem's other backends."""
    if not (old.problem.pace and new.problem.pace):
        return []
    old_results = {result.key: result for result in old.problem.results}
    other_ratios = [
        ratio.estimate
        for result in new.problem.results
        if result.backend != new.result.backend and result.key in old_results
        if not _find_changed_method(old_results[result.key], result)
        if (ratio := _compute_time_ratio(old_results[result.key], result))
    ]
    return [new.problem.pace / old.problem.pace, *other_ratios]


def _report_inconclusive(reason: str, ratio: TimeRatio | None = None) -> Change:
    return Change(ChangeStatus.INCONCLUSIVE, f"{reason} {_LIVE_CHECK_ADVICE}", ratio)


def _compare_times(old: _ResultContext, new: _ResultContext, effect: float) -> Change:
    ratio, drifts = _compute_time_ratio(old.result, new.result), _compute_drift_ratios(old, new)
    if component := _find_first_difference(old.hardware, new.hardware):
        return _report_inconclusive(f"The {component} differs, so times are not compared.")
    if not ratio or not drifts:
        return _report_inconclusive("Too few rounds were timed to compare times.")
    if old.problem.busy or new.problem.busy:  # load slows each library by a different factor
        return _report_inconclusive("The machine was busy during one of the runs.", ratio)
    if not 1 / _MAX_CALIBRATION_DRIFT < drifts[0] < _MAX_CALIBRATION_DRIFT:
        return _report_inconclusive("The machine's speed has changed.", ratio)
    margin = (1 + effect) * PROCESS_VARIATION
    sentence = f"The time changed by {ratio}, more than the machine's drift explains."
    if ratio.low > margin * max(1.0, *drifts):
        return Change(ChangeStatus.SLOWER, sentence, ratio)
    if ratio.high < min(1.0, *drifts) / margin:
        return Change(ChangeStatus.FASTER, sentence, ratio)
    is_within_margin = 1 / margin < ratio.low and ratio.high < margin
    if is_within_margin and 1 / (1 + effect) <= ratio.estimate / drifts[0] <= 1 + effect:
        return Change(ChangeStatus.SAME, ratio=ratio)
    return _report_inconclusive("Saved times cannot distinguish this change from drift.", ratio)


def _compare_saved_memory(old: _ResultContext, new: _ResultContext) -> Change | None:
    if not (old.result.memory and new.result.memory):
        return None
    change = rules.compare_memory([(old.result.memory, new.result.memory)])
    difference = _find_first_difference(old.hardware, new.hardware)
    if old.preceding_problems != new.preceding_problems:
        difference = "order of the problems"
    if difference and change.status != ChangeStatus.SAME:
        return _report_inconclusive(f"{change.sentence} But the {difference} differs.")
    return change


def _find_old_choice(
    baseline: RunResults, current: RunResults, search: GridSearch, choice: AlphaChoice
) -> AlphaChoice | None:
    """Return the baseline's counterpart of `choice`, if it was made from the same inputs.

    A failing backend without a seed could have made any choice, so `choice` is its own counterpart.
    """
    old, new = _index_results(baseline), _index_results(current)
    backend_key = choice.backend, choice.device, choice.dtype
    for key in ((name, *backend_key) for name in search.problems):
        if key not in old or key not in new or _find_changed_input(old[key], new[key]):
            return None
        if rules.is_random_failure(old[key].result):
            return choice
    for old_search in baseline.searches:
        for old_choice in old_search.choices if old_search.problems == search.problems else ():
            if (old_choice.backend, old_choice.device, old_choice.dtype) == backend_key:
                return old_choice
    return None


def is_known_wrong_choice(
    baseline: RunResults, current: RunResults, search: GridSearch, choice: AlphaChoice
) -> bool:
    """Whether the backend of `choice` already chose a wrong alpha in this grid search."""
    old_choice = _find_old_choice(baseline, current, search, choice)
    return old_choice is not None and not old_choice.agrees


def _compare_grid_searches(baseline: RunResults, current: RunResults) -> Iterator[ResultComparison]:
    """Yield a row for each grid search whose choice of alpha became incorrect, or correct."""
    for search in current.searches:
        for new in search.choices:
            old = _find_old_choice(baseline, current, search, new)
            if old and old.agrees != new.agrees:
                text = f"It chose alpha {old.alpha}, and now {new.alpha}; {search.alpha} is best."
                change = Change(ChangeStatus.FIXED if new.agrees else ChangeStatus.WORSE, text)
                row_key = (f"{search.name}, grid search", new.backend, new.device, new.dtype)
                yield ResultComparison(row_key, None, None, {"answer": change})
