"""The sentences and tables of a bisection, which every format shares."""

import shlex

from regbench.formatting import join_names
from regbench.reports.content import speed, text
from regbench.reports.content.findings import Finding
from regbench.reports.content.style import Style
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.bisection import (
    Attribution,
    BisectionResult,
    ReleaseMeasurement,
    ReleaseResult,
    ReleaseStatus,
)

_STATUS_STYLES = {
    ReleaseStatus.GOOD: Style.AGREE,
    ReleaseStatus.BAD: Style.DISAGREE,
    ReleaseStatus.SKIPPED: Style.SKIPPED,
    ReleaseStatus.INCONCLUSIVE: Style.LIMITED,
}


def format_headline(bisection: BisectionResult) -> str:
    if bisection.is_partial and not bisection.first_bad:
        return f"The search stopped before both ends of {bisection.package} were compared."
    if not bisection.first_bad:
        return f"No regression was located in {bisection.package}."
    last_good = f"The last good release of {bisection.package} is {bisection.last_good}"
    if bisection.is_partial:
        last_good = f"The search stopped early. {last_good} so far"
    if bisection.unresolved:
        candidates = join_names([*bisection.unresolved, bisection.first_bad])
        return f"{last_good}, and the first bad is one of {candidates}."
    headline = f"{last_good}, and the first bad is {bisection.first_bad}."
    if bisection.attribution == Attribution.DEPENDENCY:
        return f"{headline} The cause is a dependency, not {bisection.package} itself."
    return headline


def describe_coverage(bisection: BisectionResult) -> str:
    releases = bisection.releases
    version_range = f" from {releases[0].version} to {releases[-1].version}" if releases[1:] else ""
    release_count = text.format_count(bisection.release_count, "release")
    return f"Tried {len(releases)} of the {release_count}{version_range}."


def collect_findings(bisection: BisectionResult) -> list[Finding]:
    """Return the releases that could not be classified, and then the regression and its cause."""
    findings = [
        Finding(
            _STATUS_STYLES[release.status],
            f"{release.version}: {release.status}",
            (text.format_sentence(release.reason),),
        )
        for release in bisection.releases
        if release.status in (ReleaseStatus.SKIPPED, ReleaseStatus.INCONCLUSIVE)
        and release.reason not in ("", bisection.cause)
    ]
    if bisection.is_partial:
        reason = bisection.error or "Run the command again to finish. Its environments are cached."
        title = "Interrupted" if bisection.interrupted else "Stopped"
        findings.append(Finding(Style.LIMITED, title, (text.format_sentence(reason),)))
        if not bisection.first_bad:
            return findings
    paragraphs = tuple(filter(None, (bisection.cause, bisection.attribution_detail)))
    if bisection.first_bad:
        aspect = f" in {'the answer' if bisection.aspect == 'answer' else bisection.aspect}"
        title = f"Regression{aspect if bisection.aspect else ''} at {bisection.first_bad}"
        return [*findings, Finding(Style.DISAGREE, title, paragraphs)]
    return [*findings, Finding(Style.LIMITED, "Nothing to bisect", paragraphs)]


def format_pin_command(bisection: BisectionResult) -> str:
    """Return the command that installs the versions without the regression, or ""."""
    return shlex.join(["pip", "install", *bisection.pin.split()]) if bisection.pin else ""


def _format_subject(measurement: ReleaseMeasurement) -> str:
    return (
        f"{measurement.backend} on {measurement.problem} "
        f"({measurement.device}, {measurement.dtype})"
    )


def build_release_tables(bisection: BisectionResult) -> dict[str, Table]:
    """Map a title for each problem and backend to a table with a row for each release tried."""
    subjects = dict.fromkeys(
        _format_subject(measurement)
        for release in bisection.releases
        for measurement in release.measurements
    )
    headings = ["release", "status", "verdict", "digits", "time", "time change (95% CI)", "memory"]
    return {
        subject: build_table(
            headings,
            [_build_release_row(release, subject) for release in bisection.releases],
            text_column_count=3,
        )
        for subject in subjects or [bisection.package]
    }


def _build_release_row(release: ReleaseResult, subject: str) -> list[str | Cell]:
    row: list[str | Cell] = [release.version, Cell(release.status, _STATUS_STYLES[release.status])]
    measurement = next((m for m in release.measurements if _format_subject(m) == subject), None)
    if measurement is None:
        return [*row, *[text.MISSING] * 5]
    return [
        *row,
        Cell(measurement.verdict, Style(measurement.verdict)),
        text.format_digits(measurement.digits),
        text.format_duration(measurement.seconds),
        str(measurement.time_ratio or text.MISSING),
        text.format_bytes(measurement.memory),
    ]


def describe_measurements(bisection: BisectionResult) -> str:
    """Return the notes on the tables of `build_release_tables`."""
    measurements = [m for release in bisection.releases for m in release.measurements]
    note = "Each time is from one process, so it does not decide a release’s status."
    if any(measurement.time_ratio for measurement in measurements):
        note += f" A time change is from paired processes, against {bisection.releases[0].version}."
    return f"{note} {speed.describe_own_solvers(measurements)}".rstrip()


def build_package_table(bisection: BisectionResult) -> Table:
    """List the versions that differ between the last good and the first bad environment."""
    releases = {release.version: release for release in bisection.releases}
    good, bad = releases.get(bisection.last_good or ""), releases.get(bisection.first_bad or "")
    if not good or not bad:
        return Table()
    versions = [("Python", good.python, bad.python)] + [
        (name, good.packages.get(name), bad.packages.get(name))
        for name in sorted(good.packages | bad.packages)
    ]
    rows = [[name, old or "absent", new or "absent"] for name, old, new in versions if old != new]
    return build_table(["changed package", "last good", "first bad"], rows, text_column_count=3)
