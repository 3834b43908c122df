"""Convert a problem's term structure and source table to the types that worker code reads."""

from regbench.inputs.problem import Problem
from regbench.terms import Factor, TermStructure
from regbench.worker.messages import SourceColumns


def build_term_structure(problem: Problem) -> TermStructure:
    factors = tuple(
        tuple(Factor(factor.expression, factor.level) for factor in problem.get_term_factors(term))
        for term in (problem.terms if problem.term_factors else ())
    )
    expressions = {factor.expression for term in factors for factor in term}
    levels = {  # of the factors that have indicators; other contrasts are numeric
        expression: coding.levels
        for expression, coding in problem.codings.items()
        if coding.contrasts == "treatment" or expression in expressions
    }
    return TermStructure(problem.terms, factors, levels, problem.intercept)


def build_source_columns(problem: Problem) -> SourceColumns:
    frame = problem.to_source_frame()
    return SourceColumns(
        {name: column.tolist() for name, column in frame.items()},
        {name: str(column.dtype) for name, column in frame.items()},
    )
