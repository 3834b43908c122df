"""Binary search over a package's releases for the first one with a regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from packaging.version import Version

from regbench.checks import baseline
from regbench.checks.attribution import attribute_regression
from regbench.checks.package_index import InstallError, ToolError
from regbench.checks.releases import (
    Classification,
    EnvironmentRun,
    ReleaseRunner,
    TrackedRegression,
    classify_check,
)
from regbench.errors import InputError
from regbench.formatting import join_names
from regbench.results.bisection import (
    BisectionResult,
    ReleaseMeasurement,
    ReleaseResult,
    ReleaseStatus,
)
from regbench.results.comparison import ChangeStatus, CheckResult
from regbench.results.schema import FAILING_VERDICTS


def select_versions(
    package: str, available: Iterable[Version], good: Version, bad: Version
) -> list[Version]:
    """Return the releases from `good` to `bad`. Pre-releases count only as ends."""
    versions = sorted(available)
    for flag, version in (("--good", good), ("--bad", bad)):
        if version not in versions:
            earlier = [str(v) for v in versions if v < version][-2:]
            later = [str(v) for v in versions if v > version][:2]
            raise InputError(
                f"{flag} {version}: {package} has no such release on the index. "
                f"The nearest are {join_names(earlier + later)}."
            )
    if good == bad:
        raise InputError(f"--good and --bad are both {good}. Give two different releases.")
    low, high = sorted((good, bad))
    selected = [v for v in versions if v in (low, high) or (low < v < high and not v.is_prerelease)]
    return selected if good < bad else selected[::-1]


def find_boundary(count: int, classify: Callable[[int], ReleaseStatus]) -> tuple[int, int]:
    """Return the last good and first bad index, given that 0 is good and `count - 1` is bad.

    The indexes are adjacent unless all those between them are skipped or inconclusive.
    """
    low, high, untried = 0, count - 1, set(range(1, count - 1))
    while candidates := sorted(index for index in untried if low < index < high):
        index = candidates[len(candidates) // 2]
        untried.remove(index)
        status = classify(index)
        if status == ReleaseStatus.GOOD:
            low = index
        elif status == ReleaseStatus.BAD:
            high = index
    return low, high


def bisect_versions(runner: ReleaseRunner, versions: Sequence[Version]) -> BisectionResult:
    """Verify both ends of `versions`, locate the regression, and attribute it.

    After Ctrl-C or a `ToolError`, the result has the releases that were classified until then.
    """
    search = _ReleaseSearch(runner, versions)
    try:
        return search.locate_regression()
    except (KeyboardInterrupt, ToolError) as error:
        if not search.classifications:
            raise
        is_interrupted = isinstance(error, KeyboardInterrupt)
        return replace(
            search.build_result(),
            interrupted=is_interrupted,
            error=None if is_interrupted else str(error),
        )


class _ReleaseSearch:
    """The runs and classifications of one bisection, by index in `versions`."""

    def __init__(self, runner: ReleaseRunner, versions: Sequence[Version]) -> None:
        self._runner, self._versions, self._last_index = runner, versions, len(versions) - 1
        self._runs: dict[int, EnvironmentRun] = {}
        self._tracked: TrackedRegression | None = None
        self.classifications: dict[int, Classification] = {}

    def locate_regression(self) -> BisectionResult:
        runner, versions, runs = self._runner, self._versions, self._runs
        self._compare_ends()
        if not (tracked := self._tracked):
            return replace(self.build_result(), cause=self.classifications[self._last_index].reason)
        low, high = find_boundary(len(versions), partial(self._classify_release, tracked))
        attribution = attribute_regression(
            runner.package,
            runs[low].environment,
            runs[high].environment,
            partial(self._classify_packages, tracked, runs[high]),
        )
        result, later_regression = self.build_result(), ""
        later_check = baseline.compare_answers(runs[high].results, runs[self._last_index].results)
        if later_check.exit_status == 1:
            later_regression = (
                f" The answers of {versions[-1]} are worse again: to locate that change, "
                f"bisect with --good {versions[high]}."
            )
        return replace(
            result,
            cause=result.cause + later_regression,
            attribution=attribution.attribution,
            attribution_detail=attribution.detail,
            pin=" ".join(f"{name}=={version}" for name, version in attribution.pins.items()),
        )

    def _compare_ends(self) -> None:
        runner, runs, last_index = self._runner, self._runs, self._last_index
        good = runs[0] = _run_end(runner, "--good", self._versions[0])
        self.classifications[0] = Classification(ReleaseStatus.GOOD)
        runs[last_index] = _run_end(runner, "--bad", self._versions[-1])
        tracked, check = runner.find_regression(good, runs[last_index])
        if not tracked and not good.failed_run and (failed_run := runs[last_index].failed_run):
            runs[last_index] = failed_run  # the regression is an error with the newest dependencies
            tracked, check = runner.find_regression(good, failed_run)
        self.classifications[last_index] = (
            classify_check(check, tracked) if tracked else _classify_unchanged_end(check)
        )
        self._tracked = tracked

    def _classify_release(self, tracked: TrackedRegression, index: int) -> ReleaseStatus:
        try:
            run = self._runner.run_release(self._versions[index])
            if run.failed_run and (
                run.failed_run.error_signatures <= self._runs[self._last_index].error_signatures
            ):
                run = run.failed_run
            self._runs[index] = run
            self.classifications[index] = self._runner.classify_run(self._runs[0], run, tracked)
        except InstallError as error:
            self.classifications[index] = Classification(ReleaseStatus.SKIPPED, str(error))
        return self.classifications[index].status

    def _classify_packages(
        self,
        tracked: TrackedRegression,
        first_bad: EnvironmentRun,
        packages: Mapping[str, str],
        python_version: str,
    ) -> ReleaseStatus:
        self._runner.comparison.report_progress("Changing one package at a time")
        try:
            run = self._runner.run_packages(packages, python_version)
        except InstallError:
            return ReleaseStatus.SKIPPED
        # Incompatible packages can raise errors, which must not be taken for the regression.
        if not run.error_signatures <= first_bad.error_signatures:
            return ReleaseStatus.SKIPPED
        return self._runner.classify_run(self._runs[0], run, tracked).status

    def build_result(self) -> BisectionResult:
        """Return the releases classified so far, and the narrowest range that they give."""
        runner, versions = self._runner, self._versions
        classifications = dict(sorted(self.classifications.items()))
        releases = tuple(
            _build_release_result(versions[index], classification, self._runs.get(index))
            for index, classification in classifications.items()
        )
        request = runner.comparison.plan.request
        result = BisectionResult(runner.package, request, releases, len(versions))
        if not self._tracked:
            return result
        low = max(i for i, c in classifications.items() if c.status == ReleaseStatus.GOOD)
        high = min(i for i, c in classifications.items() if c.status == ReleaseStatus.BAD)
        return replace(
            result,
            last_good=str(versions[low]),
            first_bad=str(versions[high]),
            unresolved=tuple(map(str, versions[low + 1 : high])),
            aspect=self._tracked.aspect,
            cause=classifications[high].reason,
        )


def _run_end(runner: ReleaseRunner, flag: str, version: Version) -> EnvironmentRun:
    try:
        return runner.run_release(version)
    except InstallError as error:
        raise InputError(
            f"{flag} {version} cannot be run. {str(error).rstrip('.')}. "
            "Choose another release, or add a missing package with --with."
        ) from None


def _classify_unchanged_end(check: CheckResult) -> Classification:
    """Explain why the bad end shows no regression."""
    for row in check.rows:
        subject = f"{row.key[1]} on {row.key[0]}"
        for change in row.changes.values():
            if change.status == ChangeStatus.INCONCLUSIVE:
                return Classification(
                    ReleaseStatus.INCONCLUSIVE, f"{subject}: {change.sentence}", check
                )
        if row.old and row.old.verdict in FAILING_VERDICTS:
            reason = f"{subject} already fails with the --good release. {row.old.cause}"
            return Classification(ReleaseStatus.INCONCLUSIVE, reason, check)
    if check.exit_status == 3:
        return Classification(ReleaseStatus.SKIPPED, "Every backend was skipped.", check)
    reason = "The --bad release is no worse than the --good release in answers, memory or time."
    return Classification(ReleaseStatus.GOOD, reason, check)


def _build_release_result(
    version: Version, classification: Classification, run: EnvironmentRun | None
) -> ReleaseResult:
    release = ReleaseResult(str(version), classification.status, classification.reason)
    if not run:
        return release
    rows = classification.check.rows if classification.check else ()
    ratios = {row.key: row.changes["time"].ratio for row in rows if "time" in row.changes}
    measurements = tuple(
        ReleaseMeasurement(
            problem.name,
            *result.key,
            result.verdict,
            result.digits,
            result.seconds.median if result.seconds else None,
            result.memory.host if result.memory else None,
            ratios.get((problem.name, *result.key)),
            result.own_solver,
        )
        for problem, result in run.results
    )
    return replace(
        release,
        python=run.results.environment.python,
        packages=dict(run.environment.packages),
        measurements=measurements,
    )
