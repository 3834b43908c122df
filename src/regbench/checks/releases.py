"""Runs with one release of a package, and their comparison with the good release's run."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from regbench.checks import baseline
from regbench.checks.environments import BuiltEnvironment, EnvironmentBuilder
from regbench.checks.live import EnvironmentComparison
from regbench.checks.package_index import InstallError
from regbench.results.bisection import ReleaseStatus
from regbench.results.comparison import (
    REGRESSIONS,
    Aspect,
    ChangeStatus,
    CheckResult,
    ResultKey,
)
from regbench.results.schema import Result, RunResults, Verdict


@dataclass(frozen=True)
class EnvironmentRun:
    environment: BuiltEnvironment
    results: RunResults
    failed_run: "EnvironmentRun | None" = None  # with newer dependencies, if those gave an error

    @property
    def error_signatures(self) -> set[str]:
        results = (result for _, result in self.results)
        return {_get_error_signature(r) for r in results if r.verdict == Verdict.ERROR}


@dataclass(frozen=True)
class TrackedRegression:
    """The regression between the two ends: its aspect, and the results that show it."""

    aspect: Aspect
    keys: tuple[ResultKey, ...]
    error_signatures: Mapping[ResultKey, str]  # of each error or skip at the bad end


@dataclass(frozen=True)
class Classification:
    status: ReleaseStatus
    reason: str = ""
    check: CheckResult | None = None


class ReleaseRunner:
    """Builds environments for `package`, and runs and compares the plan in them."""

    def __init__(
        self,
        package: str,
        ends: Sequence[Version],
        builder: EnvironmentBuilder,
        comparison: EnvironmentComparison,
    ) -> None:
        self.package, self.comparison = package, comparison
        self._builder = builder
        self._python_versions = builder.rank_python_versions(*map(self._pin_version, ends))

    def _pin_version(self, version: Version | str) -> list[Requirement]:
        return [Requirement(f"{self.package}=={version}")]

    def run_release(self, version: Version) -> EnvironmentRun:
        """Run with the first set of dependencies that gives no error, or else with the newest."""
        self.comparison.report_progress(f"Trying {self.package} {version}")
        runs, errors = [], []
        for environment in self._builder.iter_environments(
            self._pin_version(version), self._python_versions
        ):
            try:
                runs.append(self._run_environment(environment))
            except InstallError as error:
                errors.append(error)
                continue
            if not runs[-1].error_signatures:
                return replace(runs[-1], failed_run=runs[0] if len(runs) > 1 else None)
        if not runs:
            raise errors[0]
        return runs[0]

    def run_packages(self, packages: Mapping[str, str], python_version: str) -> EnvironmentRun:
        """Run with exactly `packages`, whatever their declared requirements."""
        pin = self._pin_version(packages[self.package])
        return self._run_environment(self._builder.build_environment(packages, python_version, pin))

    def _run_environment(self, environment: BuiltEnvironment) -> EnvironmentRun:
        results = self.comparison.execute_run(environment.python)
        if "numpy" not in results.environment.versions:  # every worker that starts reports it
            cause = next((result.cause for _, result in results), None)
            raise InstallError(f"No backend starts: {cause}")
        return EnvironmentRun(environment, results)

    def find_regression(
        self, good: EnvironmentRun, bad: EnvironmentRun
    ) -> tuple[TrackedRegression | None, CheckResult]:
        """Compare the two ends. Answers take precedence over memory, and memory over time."""
        check = baseline.compare_answers(good.results, bad.results)
        if not _list_regressed_keys(check, "answer"):
            check = self._compare_live(good, bad, None)
        aspects: tuple[Aspect, ...] = ("answer", "memory", "time")
        for aspect in aspects:
            if keys := _list_regressed_keys(check, aspect):
                signatures = {row.key: _get_error_signature(row.new) for row in check.rows}
                return TrackedRegression(aspect, keys, signatures), check
        return None, check

    def classify_run(
        self, good: EnvironmentRun, run: EnvironmentRun, tracked: TrackedRegression
    ) -> Classification:
        if tracked.aspect == "answer":
            return classify_check(baseline.compare_answers(good.results, run.results), tracked)
        return classify_check(self._compare_live(good, run, tracked.keys), tracked)

    def _compare_live(
        self, good: EnvironmentRun, run: EnvironmentRun, keys: Sequence[ResultKey] | None
    ) -> CheckResult:
        pythons = good.environment.python, run.environment.python
        return self.comparison.compare_runs(good.results, run.results, pythons, keys)


def _get_error_signature(result: Result | None) -> str:
    """Identify an error or a skip by its message, without paths and numbers; "" for an answer."""
    if result is None or result.verdict not in (Verdict.ERROR, Verdict.SKIPPED):
        return ""
    return result.verdict + re.sub(r"\S*/\S*|0x[\da-f]+|\d+", "", result.cause or "")


def _list_regressed_keys(check: CheckResult, aspect: Aspect) -> tuple[ResultKey, ...]:
    return tuple(
        row.key
        for row in check.rows
        if aspect in row.changes and row.changes[aspect].status in REGRESSIONS
    )


def classify_check(check: CheckResult, tracked: TrackedRegression) -> Classification:
    """Bad if any tracked result regresses, and good only if every one is shown not to."""
    undecided = None
    for row in check.rows:
        if row.key not in tracked.keys:
            continue
        # A wrong answer has no time or memory to compare.
        change = row.changes.get(tracked.aspect)
        reason = f"{row.key[1]} on {row.key[0]}: {(change or row.changes['answer']).sentence}"
        if change is None or change.status == ChangeStatus.INCONCLUSIVE:
            undecided = Classification(ReleaseStatus.INCONCLUSIVE, reason, check)
        elif change.status not in REGRESSIONS:
            continue
        elif _get_error_signature(row.new) not in ("", tracked.error_signatures[row.key]):
            undecided = Classification(ReleaseStatus.SKIPPED, reason, check)  # another fault
        else:
            return Classification(ReleaseStatus.BAD, reason, check)
    return undecided or Classification(ReleaseStatus.GOOD, check=check)
