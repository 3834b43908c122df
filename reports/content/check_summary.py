"""The sentences and the table of a regression check, which every format shares."""

from collections import Counter, defaultdict

from regbench.formatting import join_names
from regbench.reports.content import speed, text
from regbench.reports.content.findings import Finding
from regbench.reports.content.style import Style
from regbench.reports.content.table import Cell, Table, build_table
from regbench.results.comparison import (
    IMPROVEMENTS,
    REGRESSIONS,
    UNDECIDED,
    Aspect,
    ChangeStatus,
    CheckResult,
    ResultComparison,
)
from regbench.results.schema import Environment

_ASPECTS: tuple[Aspect, ...] = ("answer", "time", "memory")


def get_status_style(status: ChangeStatus) -> Style:
    if status in REGRESSIONS:
        return Style.DISAGREE
    if status in UNDECIDED:
        return Style.LIMITED
    return Style.AGREE if status in (*IMPROVEMENTS, ChangeStatus.SAME) else Style.SKIPPED


def describe_environment_changes(check: CheckResult) -> list[str]:
    """List what differs between the two environments, the libraries first."""
    sides = {"old": check.old, "new": check.new}
    # Every worker that starts records its NumPy version.
    if failed_sides := [name for name, side in sides.items() if "numpy" not in side.versions]:
        return [f"No backend started in the {' or the '.join(failed_sides)} environment."]
    libraries = sorted(check.old.versions | check.new.versions)
    old, new = (_get_settings(side, libraries) for side in sides.values())
    changes = [
        f"{name} {old[name] or 'absent'} → {new[name] or 'absent'}"
        for name in old
        if old[name] != new[name]
    ]
    return changes or ["No recorded version differs."]


def _get_settings(environment: Environment, libraries: list[str]) -> dict[str, str | None]:
    return {
        **{name: environment.versions.get(name) for name in libraries},
        "Python": environment.python,
        "BLAS": "; ".join(environment.blas) or "unknown",
        "CPU": environment.cpu,
        "GPU": environment.gpu,
    }


def describe_own_solvers(check: CheckResult) -> str:
    return speed.describe_own_solvers(row.new for row in check.rows if row.new)


def format_headline(check: CheckResult) -> str:
    if check.exit_status == 3:
        return "Nothing could be compared."
    regression_count = sum(bool(row.regressions) for row in check.rows)
    result_count = sum(row.compared or bool(row.regressions) for row in check.rows)
    status_counts = Counter(status for row in check.rows for status in _list_other_statuses(row))
    other_statuses = [f"{status} in {count}" for status, count in status_counts.items()]
    subject = text.format_count(regression_count, "regression")
    headline = (
        f"{subject if regression_count else 'No regression'} "
        f"in {text.format_count(result_count, 'result')}."
    )
    return f"{headline} Also: {join_names(other_statuses, 20)}." if other_statuses else headline


def _list_other_statuses(row: ResultComparison) -> list[str]:
    """Return the distinct statuses that are neither a regression nor the absence of a change."""
    statuses = (
        change.status
        if aspect == "answer" or change.status == ChangeStatus.CHANGED_METHOD
        else f"{aspect} {change.status}"
        for aspect, change in row.changes.items()
        if change.status not in (*REGRESSIONS, ChangeStatus.SAME, ChangeStatus.SKIPPED)
    )
    return list(dict.fromkeys(statuses))


def _format_label(check: CheckResult, row: ResultComparison) -> str:
    _, backend, device, dtype = row.key
    has_several_dtypes = any(other.key[3] != dtype for other in check.rows)
    return " ".join(filter(None, (backend, device * (device != "cpu"), dtype * has_several_dtypes)))


def collect_findings(check: CheckResult) -> list[Finding]:
    """Return the regressions first. Results with the same explanation share one finding."""
    groups: dict[tuple[Style, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in check.rows:
        for change in row.changes.values():
            if change.sentence:
                group = groups[get_status_style(change.status), change.sentence]
                group[_format_label(check, row)].append(row.key[0])
    findings = [
        Finding(style, _format_subjects(problems_by_label), (sentence,))
        for (style, sentence), problems_by_label in groups.items()
    ]
    return sorted(findings, key=lambda finding: finding.style.display_order)


def _format_subjects(problems_by_label: dict[str, list[str]]) -> str:
    all_problems = dict.fromkeys(name for names in problems_by_label.values() for name in names)
    if all(len(names) == len(all_problems) for names in problems_by_label.values()):
        return f"{join_names(problems_by_label)} on {join_names(all_problems, 4)}"
    return "; ".join(
        f"{label} on {join_names(names, 4)}" for label, names in problems_by_label.items()
    )


def build_comparison_tables(check: CheckResult) -> list[Table]:
    """Return a table for each problem, without the results that were skipped in both runs."""
    rows_by_problem: dict[str, list[list[str | Cell]]] = defaultdict(list)
    for row in check.rows:
        if row.changes["answer"].status == ChangeStatus.SKIPPED:
            continue
        statuses = [
            Cell(change.status, get_status_style(change.status)) if change else text.MISSING
            for change in map(row.changes.get, _ASPECTS)
        ]
        digits = (text.format_digits(side.digits if side else None) for side in (row.old, row.new))
        ratio = row.changes["time"].ratio if "time" in row.changes else None
        rows_by_problem[row.key[0]].append(
            [_format_label(check, row), *statuses, " → ".join(digits), str(ratio or text.MISSING)]
        )
    # Only paired processes give a confidence interval. Saved times give the ratio's extremes.
    is_paired = any(c.ratio and c.ratio.pairs for row in check.rows for c in row.changes.values())
    headings = [*_ASPECTS, "digits", f"time change ({'95% CI' if is_paired else 'bounds'})"]
    return [
        build_table([name, *headings], rows, text_column_count=4)
        for name, rows in rows_by_problem.items()
    ]
