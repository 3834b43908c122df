"""The report as JUnit XML that is valid under Jenkins' junit-10.xsd.

Each problem is a test suite, and each fit is a test case.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree import ElementTree as ET

from regbench.reports.content import findings, scores, speed, text
from regbench.results.schema import GridSearch, ProblemResult, Result, RunResults, Verdict

type Outcome = Literal["failure", "error", "skipped"] | None  # None is a pass

_VERDICT_OUTCOMES: dict[Verdict, Outcome] = {
    Verdict.DISAGREE: "failure",
    Verdict.ERROR: "error",
    Verdict.SKIPPED: "skipped",
}


@dataclass(frozen=True)
class Case:
    name: str
    outcome: Outcome = None
    message: str = ""
    seconds: float = 0.0


def render_suites(name: str, suites: Iterable[tuple[str, Sequence[Case]]]) -> str:
    root = ET.Element("testsuites", name=name)
    all_cases: list[Case] = []
    for suite_name, cases in suites:
        all_cases += cases
        escaped_name = text.escape_line(suite_name)
        suite = ET.SubElement(root, "testsuite", {"name": escaped_name, **_count_outcomes(cases)})
        suite.extend(_build_case_element(case, escaped_name) for case in cases)
    root.attrib.update(_count_outcomes(all_cases))
    del root.attrib["skipped"]  # the schema allows it only on <testsuite>
    ET.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ET.tostring(root, encoding="unicode")}\n'


def _format_time(seconds: float) -> str:
    return f"{seconds:.3f}"  # the schema allows at most three decimals


def _build_case_element(case: Case, class_name: str) -> ET.Element:
    name, message = text.escape_line(case.name), text.escape_line(case.message)
    element = ET.Element(
        "testcase", classname=class_name, name=name, time=_format_time(case.seconds)
    )
    if case.outcome:
        ET.SubElement(element, case.outcome, message=message).text = message
    elif message:
        ET.SubElement(element, "system-out").text = message
    return element


def _count_outcomes(cases: Sequence[Case]) -> dict[str, str]:
    counts = Counter(case.outcome for case in cases)
    return {
        "tests": str(len(cases)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": _format_time(sum(case.seconds for case in cases)),
    }


def render_junit(results: RunResults) -> str:
    suites = [
        (problem.name, [_build_result_case(problem, result) for result in problem.results])
        for problem in results.problems
    ]
    suites += [
        (f"{search.name}: grid search", _build_search_cases(search, results))
        for search in results.searches
    ]
    run_cases = []
    if not results.complete or results.exit_status == 3:  # neither may appear to pass
        run_cases.append(Case("run", "error", findings.format_headline(results)))
    if warning := speed.describe_busy_machine(results):
        run_cases.append(Case("timing", "skipped", warning))
    title = text.escape_line(results.request.title or "regbench")
    return render_suites(title, [*suites, ("regbench", run_cases)] if run_cases else suites)


def _build_result_case(problem: ProblemResult, result: Result) -> Case:
    status: list[str] = [result.verdict]
    if result.digits is not None:
        status.append(f"{text.format_digits(result.digits)} digits")
    if result.seconds:
        status.append(text.format_fit_time(result.seconds))
    sentences = [", ".join(status), findings.describe_objective(problem)]
    sentences += [*findings.explain_result(result), findings.describe_guarantee(problem)]
    if result.verdict not in findings.INEXACT_VERDICTS:  # otherwise the explanation includes it
        sentences.append(findings.describe_error_size(result))
    if result.verdict != Verdict.SKIPPED and (method := text.format_method(result)):
        sentences.append(f"Method: {method}")
    return Case(
        "-".join(result.key),
        _VERDICT_OUTCOMES.get(result.verdict),
        " ".join(
            map(text.format_sentence, filter(None, [*sentences, *findings.list_notes(result)]))
        ),
        result.seconds.median if result.seconds else 0.0,
    )


def _build_search_cases(search: GridSearch, results: RunResults) -> list[Case]:
    reference_choice = scores.describe_reference_choice(search, results)
    return [
        Case(
            f"{choice.backend}-{choice.device}-{choice.dtype}",
            None if choice.agrees else "failure",
            f"Chose alpha {text.format_number(choice.alpha)}. {reference_choice}",
        )
        for choice in search.choices
    ]
