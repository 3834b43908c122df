"""Binary search over a package's releases for the first one with a regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from regbench.checks import baseline
from regbench.checks.attribution import attribute_regression
from regbench.checks.package_index import InstallError
from regbench.checks.releases import (
    Classification,
    EnvironmentRun,
    ReleaseRunner,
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
    """Verify both ends of `versions`, locate the regression, and attribute it."""
    last_index = len(versions) - 1
    runs = {0: _run_end(runner, "--good", versions[0])}
    runs[last_index] = _run_end(runner, "--bad", versions[-1])
    tracked, check = runner.find_regression(runs[0], runs[last_index])
    if not tracked and not runs[0].failed_run and (failed_run := runs[last_index].failed_run):
        runs[last_index] = failed_run  # the regression is an error with the newest dependencies
        tracked, check = runner.find_regression(runs[0], failed_run)
    classifications = {
        0: Classification(ReleaseStatus.GOOD),
        last_index: classify_check(check, tracked) if tracked else _classify_unchanged_end(check),
    }

    def build_result() -> BisectionResult:
        releases = tuple(
            _build_release_result(versions[index], classifications[index], runs.get(index))
            for index in sorted(classifications)
        )
        return BisectionResult(
            runner.package, runner.comparison.plan.request, releases, len(versions)
        )

    if not tracked:
        return replace(build_result(), cause=classifications[last_index].reason)

    def classify_release(index: int) -> ReleaseStatus:
        try:
            run = runner.run_release(versions[index])
            if run.failed_run and (
                run.failed_run.error_signatures <= runs[last_index].error_signatures
            ):
                run = run.failed_run
            runs[index] = run
            classifications[index] = runner.classify_run(runs[0], runs[index], tracked)
        except InstallError as error:
            classifications[index] = Classification(ReleaseStatus.SKIPPED, str(error))
        return classifications[index].status

    def classify_packages(packages: Mapping[str, str], python_version: str) -> ReleaseStatus:
        runner.comparison.report_progress("Changing one package at a time")
        try:
            run = runner.run_packages(packages, python_version)
        except InstallError:
            return ReleaseStatus.SKIPPED
        # Incompatible packages can raise errors, which must not be taken for the regression.
        if not run.error_signatures <= runs[high].error_signatures:
            return ReleaseStatus.SKIPPED
        return runner.classify_run(runs[0], run, tracked).status

    low, high = find_boundary(len(versions), classify_release)
    attribution = attribute_regression(
        runner.package, runs[low].environment, runs[high].environment, classify_packages
    )
    later_regression = ""
    if baseline.compare_answers(runs[high].results, runs[last_index].results).exit_status == 1:
        later_regression = (
            f" The answers of {versions[-1]} are worse again: to locate that change, "
            f"bisect with --good {versions[high]}."
        )
    return replace(
        build_result(),
        last_good=str(versions[low]),
        first_bad=str(versions[high]),
        unresolved=tuple(map(str, versions[low + 1 : high])),
        aspect=tracked.aspect,
        cause=classifications[high].reason + later_regression,
        attribution=attribution.attribution,
        attribution_detail=attribution.detail,
        pin=" ".join(f"{name}=={version}" for name, version in attribution.pins.items()),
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
