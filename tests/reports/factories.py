"""Constructed results for the report tests."""

from dataclasses import replace

import numpy as np

from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import Model
from regbench.results.bisection import (
    Attribution,
    BisectionResult,
    ReleaseMeasurement,
    ReleaseResult,
    ReleaseStatus,
)
from regbench.results.comparison import (
    Change,
    ChangeStatus,
    CheckResult,
    ResultComparison,
    TimeRatio,
)
from regbench.results.schema import (
    AlphaChoice,
    CrossValidation,
    Environment,
    GridSearch,
    MemoryUsage,
    ProblemResult,
    ReferenceSolution,
    Result,
    Scores,
    Timings,
    Trace,
    Verdict,
)
from regbench.views import Results

MARKUP = "=[red]<img src=x>$a$ *b* |c| `d` @e www.example.com \x1b[2J\u202e\n"
ENVIRONMENT = Environment("3.14", "Linux", "a CPU", 2, 2**33, versions={"numpy": "2.0"})
REFERENCE = ReferenceSolution(1.0, (2.0,), 0.9, 2)


def make_timed_result(
    backend, time=1e-3, verdict="agree", *, half_width=0.01, transfer=0.0, sample_count=10, **fields
):
    """A result for `REFERENCE`. `half_width` is the relative half-width of its interval."""
    low, high = time * (1 - half_width), time * (1 + half_width)
    defaults = {
        "device": "cpu",
        "dtype": "float64",
        "intercept": 1.0,
        "coef": (2.0,),
        "r2": 0.9,
        "digits": 15.0,
        "seconds": Timings(time, time, (time,) * sample_count, low, high, transfer, 0.1),
        "memory": MemoryUsage(4096),
    }
    return Result(backend, verdict=Verdict(verdict), **defaults | fields)


def make_skipped_result(backend, cause=None):
    return Result(backend, "cpu", "float64", Verdict.SKIPPED, cause)


def make_problem_result(*results, name="table", **fields):
    problem = ProblemResult(
        name, name, 100, ("x",), "y", True, False, Model(), "", 2, REFERENCE, results
    )
    return replace(problem, **fields)


def make_run(*problems, **fields):
    return replace(Results(1, "2025-01-01T00:00:00", ENVIRONMENT, Request(), problems), **fields)


def make_single_problem_run(*results, **problem_fields):
    return make_run(make_problem_result(*results, **problem_fields))


def make_run_with_markup():
    """A run with `MARKUP` in every text field that a user or a backend controls."""
    texts = dict.fromkeys(("cause", "translation", "method"), MARKUP)
    lists = dict.fromkeys(("warnings", "notes", "unjudged"), (MARKUP,))
    incorrect = make_timed_result(MARKUP, verdict="disagree", coef=(None,), **texts, **lists)
    correct = make_timed_result("numpy", code=f"# ```\n# {MARKUP}")
    problem = make_problem_result(
        incorrect, correct, name=MARKUP, terms=(MARKUP,), target=MARKUP, notes=(MARKUP,)
    )
    return make_run(problem, request=Request(data=("``` " + MARKUP,)))


def make_search_run(unique=True):
    problems = []
    for alpha, r2 in ((0.1, 0.5), (1.0, 0.6), (10.0, 0.2)):
        cv = CrossValidation((Scores(r2, 1.0, 1.0),) * 3, r2, 0.05, 1.25, 0.1, unique=unique)
        test = Scores(0.777, 1.5, 1.0)
        reference = replace(REFERENCE, coef=(2 / (1 + alpha),), test=test, cv=cv)
        result = make_timed_result("sklearn", cv=cv, translation=f"Ridge(alpha={alpha})")
        problems.append(
            make_problem_result(
                result, name=f"table {alpha}", model=Model("ridge", alpha), reference=reference
            )
        )
    choices = (AlphaChoice("sklearn", "cpu", "float64", 10.0, agrees=not unique),)
    names = tuple(problem.name for problem in problems)
    search = GridSearch("table", (0.1, 1.0, 10.0), names, 1.0 if unique else None, choices)
    return make_run(*problems, searches=(search,), request=Request(cv=3))


def make_scaling_run():
    """The GPU is faster than the CPU above 1,000 rows, or above 100,000 with the transfer."""
    problems = [
        make_problem_result(
            make_timed_result("numpy", row_count * 1e-6),
            make_timed_result("torch", row_count * 1e-5),
            make_timed_result(
                "torch", 2e-3, device="cuda", transfer=0.2, memory=MemoryUsage(1, row_count * 8)
            ),
            make_timed_result("broken", 1e-6, "disagree"),
            name=f"{row_count}x1",
            rows=row_count,
            scaling=True,
        )
        for row_count in (100, 1_000, 10_000, 100_000, 1_000_000)
    ]
    return make_run(*problems)


def make_ten_result_run():
    """Five backends at two precisions on one problem, with every optional column."""
    trace = Trace((0, 5, 9), (4.0, 1.0, 0.5), (1.0, 1e-4, 1e-9), seconds=(0.01, 0.1, 0.3))
    results = [
        make_timed_result(
            backend,
            1.234e-4 * 7**index,
            "disagree" if index == 1 else "agree",
            dtype=dtype,
            sample_count=3 if index == 4 else 10,
            coef=(-2.000000012345678e-5,),
            negligible=dtype == "float32",
            max_prediction_error=1.5e-9,
            max_stderr_distance=0.0012,
            stderr_digits=12.0,
            trace=trace if index > 2 else None,
        )
        for dtype in ("float64", "float32")
        for index, backend in enumerate(("numpy", "sklearn", "statsmodels", "torch", "tensorflow"))
    ]
    return make_single_problem_run(*results)


def make_profiled_problem(row_count=200, points=False, name=MARKUP, kind="ols", **request_fields):
    """A one-term problem with the real profile and summary of generated data."""
    generator = np.random.default_rng(0)
    x = generator.normal(size=row_count)
    y = 1 + 2 * x + generator.normal(size=row_count)
    y = {"ols": y, "logistic": (y > 1) * 1.0, "poisson": np.round(np.exp(y / 3))}[kind]
    problem = Problem(name, x[:, None], y, (name,), name, model=Model(kind), missing={name: 3})
    evaluator = ProblemEvaluator(problem, Request(points=points, model=kind, **request_fields))
    reference = evaluator.describe_reference()
    lines = ((0.0, 0.0), (None, None), (0.5, 1.0), (reference.intercept, reference.coef[0]))
    trace = Trace((0, 1, 2, 3), (4.0, None, 1.0, 0.5), (1.0, None, 0.5, 0.0), lines)
    return make_problem_result(
        make_timed_result(name, trace=trace, stderr_digits=12.0, deviance=reference.deviance),
        name=name,
        rows=row_count,
        terms=(name,),
        target=name,
        model=problem.model,
        reference=reference,
        profile=evaluator.compute_profile(),
        summary=evaluator.compute_summary(),
    )


def make_check():
    """A check with a regression, an undecided time and an unchanged result."""
    old = make_timed_result("numpy", own_solver=True)
    same = Change(ChangeStatus.SAME)
    changes = {
        "numpy": {"answer": same, "time": Change(ChangeStatus.SAME, "", TimeRatio(1, 0.98, 1.02))},
        "torch": {"answer": same, "time": Change(ChangeStatus.CHANGED_METHOD, "It was CG.")},
        MARKUP: {"answer": Change(ChangeStatus.WORSE, MARKUP)},
    }
    rows = tuple(
        ResultComparison(("table", backend, "cpu", "float64"), old, old, backend_changes)
        for backend, backend_changes in changes.items()
    )
    return CheckResult(ENVIRONMENT, replace(ENVIRONMENT, versions={"numpy": "2.1"}), rows)


def make_bisection(**fields):
    def make_release(version, status, verdict, digits, scipy_version):
        measurement = ReleaseMeasurement(
            "mixed-units", "sklearn", "cpu", "float64", Verdict(verdict), digits, 2.5e-4, 10**6
        )
        packages = {"scikit-learn": version, "scipy": scipy_version, "numpy": "2.0"}
        return ReleaseResult(version, ReleaseStatus(status), "", "3.14", packages, (measurement,))

    releases = (
        make_release("1.5.2", "good", "agree", 14.2, "1.14"),
        ReleaseResult("1.7.0", ReleaseStatus.SKIPPED, "It has no wheel."),
        make_release("1.8.0", "good", "agree", 13.9, "1.16"),
        make_release("1.9.0", "bad", "disagree", 0.0, "1.17"),
    )
    bisection = BisectionResult(
        "scikit-learn",
        Request(),
        releases,
        release_count=9,
        last_good="1.8.0",
        first_bad="1.9.0",
        aspect="answer",
        cause="A singular value was truncated.",
        attribution=Attribution.PACKAGE,
        attribution_detail="Changing only scikit-learn reproduces it.",
        pin="scikit-learn==1.8.0",
    )
    return replace(bisection, **fields)


def render_unwrapped(results, suffix):
    """Render with whitespace collapsed and Markdown's escapes removed, for phrase searches."""
    return " ".join(results.render(suffix).replace("\\", "").split())
