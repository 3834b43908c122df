"""The selection of terms that is saved and shown for a problem with a certified reference."""

from dataclasses import replace

import numpy as np

from regbench.results.schema import ProblemResult, Result, RunResults

LARGEST_TERM_COUNT = 100


def abridge_problem(problem: ProblemResult) -> ProblemResult:
    """Keep the terms with the largest |coef|, in that order, then each result's worst term."""
    reference = problem.reference
    if reference.guarantee == "exact" or problem.omitted_terms:
        return problem
    largest = np.argsort(-np.abs(reference.coef), kind="stable")[:LARGEST_TERM_COUNT].tolist()
    worst = [result.worst_term for result in problem.results if result.worst_term is not None]
    indexes = list(dict.fromkeys(largest + worst))
    if len(indexes) == len(problem.terms):
        return problem

    def select_terms[T](values: tuple[T, ...]) -> tuple[T, ...]:
        return values and tuple(values[index] for index in indexes)

    def abridge_result(result: Result) -> Result:
        worst_term = None if result.worst_term is None else indexes.index(result.worst_term)
        return replace(result, coef=select_terms(result.coef), worst_term=worst_term)

    return replace(
        problem,
        terms=select_terms(problem.terms),
        omitted_terms=len(problem.terms) - len(indexes),
        reference=replace(
            reference,
            coef=select_terms(reference.coef),
            dependent=select_terms(reference.dependent),  # all terms, or none
        ),
        results=tuple(map(abridge_result, problem.results)),
    )


def abridge_results(results: RunResults) -> RunResults:
    return replace(results, problems=tuple(map(abridge_problem, results.problems)))
