"""Results for an answer that already exists, with no worker and no timing."""

from typing import Any

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.execution.environment import describe_machine
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Fit
from regbench.results.schema import RunResults
from regbench.runner.cases import Case
from regbench.runner.fitting import build_problem_result
from regbench.runner.run import build_results


def judge_answer(
    request: Request, problem: Problem, name: str, dtype: str, fit: Fit, **keywords: Any
) -> RunResults:
    """Judge `fit` as the backend `name`. `keywords` go to `ProblemEvaluator.judge_fits`.

    `problem` must have its model set, as `Case.load_problem` returns it.
    """
    environment = describe_machine()
    case = Case(problem.name, problem.name, lambda: problem, environment.cores, False, None)
    evaluator = ProblemEvaluator(problem, request)
    result = evaluator.judge_fits((name, fit.device or "cpu", dtype), [fit], **keywords)
    finished = {case.name: build_problem_result(case, evaluator, [result])}
    return build_results(request, [case], finished, {None: environment})
