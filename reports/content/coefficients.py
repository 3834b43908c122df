"""Each backend's coefficients beside the reference's, split at the first incorrect digit."""

import math
from dataclasses import dataclass
from decimal import Decimal

from regbench.reports.content.text import MISSING, format_number
from regbench.results.abridgement import abridge_problem
from regbench.results.schema import ProblemResult, Result, Verdict

MAX_DISPLAYED_TERMS = 30


@dataclass(frozen=True)
class SplitNumber:
    """The concatenation of these fields is the formatted number."""

    correct: str
    incorrect: str = ""
    exponent: str = ""


@dataclass(frozen=True)
class CoefficientRow:
    term: str
    is_unique: bool
    reference: SplitNumber
    values: list[tuple[Result, SplitNumber]]


def split_at_first_error(
    value: float | None, expected: float, significant_digits: int = 15
) -> SplitNumber:
    """Split `value` at the first digit whose unit is at most |value - expected|.

    The comparison is numeric, so 0.9999 has correct leading digits if 1.0000 is expected.
    """
    if value is None:
        return SplitNumber("", "not finite")
    mantissa, separator, power = (f"{value:#.{significant_digits}g}" if value else "0").partition(
        "e"
    )
    mantissa = mantissa.removesuffix(".")
    if value == expected:
        return SplitNumber(mantissa, "", separator + power)
    error_exponent = (Decimal(value) - Decimal(expected)).adjusted() - int(power or 0)
    integer_length = len(mantissa.partition(".")[0])
    split_index = max(0, integer_length - error_exponent - (error_exponent >= 0))
    if not mantissa[:split_index].strip("-0."):
        split_index = 0
    return SplitNumber(mantissa[:split_index], mantissa[split_index:], separator + power)


def build_coefficient_rows(problem: ProblemResult) -> list[CoefficientRow]:
    """Return rows for the first terms, and the worst term of each result that is not `agree`."""
    problem = abridge_problem(problem)
    terms, reference, limits = problem.terms, problem.reference, problem.reference.limits
    results = [result for result in problem.results if len(result.coef) == len(terms)]
    if not results:
        return []

    def build_row(
        term: str, is_unique: bool, expected: float, values: list[float | None]
    ) -> CoefficientRow:
        cells = [
            (result, split_at_first_error(value, expected if is_unique else value or 0.0))
            for result, value in zip(results, values, strict=True)
        ]
        if math.isinf(expected):
            return CoefficientRow(term, True, SplitNumber(format_number(expected)), cells)
        return CoefficientRow(term, is_unique, split_at_first_error(expected, expected), cells)

    worst_indexes = [
        result.worst_term
        for result in results
        if result.verdict != Verdict.AGREE and result.worst_term is not None
    ]
    indexes = list(dict.fromkeys([*worst_indexes, *range(len(terms))]))[:MAX_DISPLAYED_TERMS]
    rows = [
        build_row(
            terms[index],
            terms[index] not in reference.dependent,
            limits[index + 1],
            [result.coef[index] for result in results],
        )
        for index in sorted(indexes)
    ]
    if problem.fit_intercept or any(result.intercept for result in results):
        # The intercept may be one of the dependent columns, unless it has a standard error.
        is_unique = not reference.dependent or any(reference.stderr[: problem.fit_intercept])
        intercepts = [result.intercept for result in results]
        rows.insert(0, build_row("intercept", is_unique, limits[0], intercepts))
    if theta := problem.model.estimated_theta:
        cells = [
            (r, SplitNumber(MISSING) if r.theta is None else split_at_first_error(r.theta, theta))
            for r in results
        ]
        rows.append(CoefficientRow("θ", True, split_at_first_error(theta, theta), cells))
    return rows
