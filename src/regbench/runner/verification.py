"""Results for an answer that already exists, with no worker and no timing."""

from dataclasses import replace
from typing import Any

from regbench.errors import format_option
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.execution.environment import describe_machine
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import COVARIANCE_TYPES, Fit
from regbench.reference.row_blocks import is_tall, use_row_threads
from regbench.results.cause_kinds import CauseKind
from regbench.results.schema import FAILING_VERDICTS, Result, RunResults, Verdict
from regbench.runner.cases import Case
from regbench.runner.fitting import build_problem_result
from regbench.runner.run import build_results

# The types that a model's declaration can set. "cluster" would also need the clusters.
ADOPTABLE_COV_TYPES = tuple(name for name in COVARIANCE_TYPES if name != "cluster")


def judge_answer(
    request: Request,
    problem: Problem,
    name: str,
    dtype: str,
    fit: Fit,
    *,
    declared_cov_type: str | None = None,
    objective: str = "",
    **keywords: Any,
) -> RunResults:
    """Judge `fit` as the backend `name`. `keywords` go to `ProblemEvaluator.judge_fits`.

    problem: must have its model set, as `Case.load_problem` returns it.
    declared_cov_type: the type that the model gives for its standard errors, if it gives one.
        If the request names a type, the answer passes only if it has standard errors of that type.
    objective: a phrase for the objective that the model declares, which the headline shows.
    """
    environment = describe_machine()
    case = Case(problem.name, problem.name, lambda: problem, environment.cores, False, None)
    with use_row_threads(is_tall(problem.design.shape)):
        evaluator = ProblemEvaluator(replace(problem, start=fit), request)
        other_type = None if declared_cov_type == request.cov_type else declared_cov_type
        if other_type:
            fit = replace(fit, stderr=None, p_values=None)
        key = name, fit.device or "cpu", dtype
        result = evaluator.judge_fits(key, [fit], allow_close=True, **keywords)
        if other_type:  # replaces the entry that says that none were reported
            others = [name for name in result.unjudged if "standard errors" not in name]
            result = replace(result, unjudged=(f"standard errors of type {other_type}", *others))
        if fit.stderr is None and request.names_cov_type:
            result = _reject_missing_stderr(result, request.cov_type, other_type)
    problem_result = build_problem_result(case, evaluator, [result])
    finished = {case.name: replace(problem_result, objective=objective)}
    evaluator.break_reference_cycle()
    return build_results(request, [case], finished, {None: environment})


def _reject_missing_stderr(result: Result, cov_type: str, other_type: str | None) -> Result:
    """Make `result` `disagree` if the model has `other_type`, and `skipped` if it has no type."""
    if other_type:
        verdict = Verdict.DISAGREE
        cause = (
            f"The model's standard errors are of type {other_type}, but {cov_type} was requested. "
            f"Refit it with {cov_type} standard errors"
        )
        option = format_option("cov_type", other_type)
        cause += f", or pass {option}." if other_type in ADOPTABLE_COV_TYPES else "."
    else:
        verdict = Verdict.SKIPPED
        cause = (
            f"Standard errors of type {cov_type} were requested, but the model has none. Supply "
            f"them, or omit {format_option('cov_type')} and {format_option('cluster')} to judge "
            "only the coefficients."
        )
    if result.verdict in FAILING_VERDICTS:  # no tolerance makes it pass
        return replace(result, cause=f"{result.cause} {cause}").replace_tolerances({})
    kind = CauseKind.STANDARD_ERRORS
    return replace(result, verdict=verdict, cause=cause, cause_kind=kind, cause_kinds=(kind,))
