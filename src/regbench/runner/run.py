"""The runner behind the command line, the Python API and the pytest plugin."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from importlib.metadata import version
from itertools import batched, groupby, product
from typing import Self

from regbench.errors import InputError
from regbench.execution.backend_spec import BackendSpec
from regbench.execution.pool import WorkerPool
from regbench.formatting import join_names
from regbench.inputs.problem import Dataset, Problem
from regbench.inputs.request import Request
from regbench.results.schema import Environment, ProblemResult, RunResults, select_format_version
from regbench.runner.cases import Case, get_thread_counts, plan_cases
from regbench.runner.pipelines import format_problem_name, split_case
from regbench.worker.messages import ModuleSource

# Alphas that run together share their folds, but an interruption loses the results of them all.
_MAX_BATCH_ALPHAS = 10
_get_version = cache(version)  # reading the metadata takes 6% of a small verification


@dataclass(frozen=True)
class RunPlan:
    """The backends and cases of a run."""

    request: Request
    specs: Sequence[BackendSpec]
    problem: Problem | Dataset | None = None  # data from memory, in place of `request.data`
    selected_cases: Sequence[Case] | None = None

    @cached_property
    def cases(self) -> Sequence[Case]:
        """Planned on first use, so that files are read while the workers import."""
        if self.selected_cases is not None:
            return self.selected_cases
        return plan_cases(self.request, self.problem, are_all_custom(self.specs))

    def select_cases(self, names: Iterable[str]) -> Self:
        """Keep the cases of the problems `names`, which may be those of pipelines."""
        selected_names, keys = set(names), list(product(self.specs, self.request.dtypes))
        cases = [
            case
            for case in self.cases
            if case.name in selected_names
            or any(format_problem_name(case.name, s.name, d) in selected_names for s, d in keys)
        ]
        return replace(self, selected_cases=cases)


def are_all_custom(specs: Sequence[BackendSpec]) -> bool:
    """Whether there are backends and none is built in, so that all of them may be pipelines."""
    modules = [spec.source.module for spec in specs if isinstance(spec.source, ModuleSource)]
    return bool(specs) and not any(module.startswith("regbench.") for module in modules)


def execute_run(
    plan: RunPlan,
    *,
    python: str | None = None,
    resumed: RunResults | None = None,
    scheduler: str | None = None,
    on_problem_finished: Callable[[ProblemResult, RunResults], None] = lambda *_: None,
) -> RunResults:
    """Run every case, and pass each result with the results so far to `on_problem_finished`.

    python: the workers' interpreter; by default, this one.
    resumed: an interrupted run, whose results are reused where their inputs are unchanged.
    scheduler: the address of a Dask scheduler; by default, the cases run on this machine.
    """
    if scheduler and resumed:
        raise InputError("--resume cannot check a cluster's versions. Leave out --scheduler.")
    if scheduler:
        from regbench.runner.cluster import run_cases_on_cluster

        outcomes = run_cases_on_cluster(plan.request, plan.specs, plan.cases, scheduler)
    else:
        outcomes = _run_cases_locally(plan, python, resumed)
    finished: dict[str, ProblemResult] = {}
    environments: dict[str | None, Environment] = {}  # by host; None is this machine
    parts: dict[str, list[Case]] = {}  # of each finished case, one for each of its problems
    with closing(outcomes):
        for case, problems, environment in outcomes:
            for problem in problems:
                finished[problem.name], environments[problem.host] = problem, environment
                search = case.search and case.search + problem.name.removeprefix(case.name)
                part = replace(case, name=problem.name, search=search)
                parts.setdefault(case.name, []).append(part)
            cases = [part for case in plan.cases for part in parts.get(case.name, [case])]
            results = build_results(plan.request, cases, finished, environments)
            for problem in problems:
                on_problem_finished(problem, results)
    return results


def _run_cases_locally(
    plan: RunPlan, python: str | None, resumed: RunResults | None
) -> Generator[tuple[Case, list[ProblemResult], Environment], None, None]:
    find_saved = partial(_find_reusable_result, resumed)
    for threads in get_thread_counts(plan.request):
        with WorkerPool(plan.specs, plan.request, threads, python) as pool:
            from regbench.runner.fitting import run_cases  # while the workers import

            cases = [case for case in plan.cases if case.threads == threads]
            environment = pool.start_workers()
            if resumed:
                _check_resumable(resumed, plan.request, environment)
            # A pipeline's columns come from fitting it, so they can depend on alpha.
            size = 1 if any(slot.is_pipeline for slot in pool.slots) else _MAX_BATCH_ALPHAS
            for _, search in groupby(cases, lambda case: case.search or case.name):
                for batch in batched(search, size):
                    parts = [
                        run_cases(view, [part, *batch[1:]], problem, find_saved)
                        for view, part, problem in split_case(pool, batch[0])
                    ]
                    for case, *problems in zip(batch, *parts, strict=True):
                        yield case, problems, environment


def iter_problems(plan: RunPlan, results: RunResults) -> Iterator[Problem]:
    """Load the problem of each of `results.problems`. Only a pipeline's needs its worker."""
    if [c.name for c in plan.cases] == [p.name for p in results.problems]:
        yield from (case.load_problem() for case in plan.cases)
        return
    with WorkerPool(plan.specs, plan.request, plan.cases[0].threads) as pool:
        for case in plan.cases:
            yield from (problem for _, _, problem in split_case(pool, case))


def _check_resumable(resumed: RunResults, request: Request, environment: Environment) -> None:
    if resumed.request != request:
        raise InputError(f"--resume: the earlier run was `{resumed.request.format_command()}`.")
    old, new = map(_flatten_environment, (resumed.environment, _add_regbench_version(environment)))
    if changed := [name for name in old | new if old.get(name) != new.get(name)]:
        raise InputError(
            "--resume: the machine, a library or a backend's file has changed "
            f"({join_names(changed)}). Start a new run."
        )


def _flatten_environment(environment: Environment) -> dict[str, object]:
    properties = asdict(environment)
    versions = properties.pop("versions")
    return properties | {f"version of {name}": value for name, value in versions.items()}


def _find_reusable_result(
    resumed: RunResults | None, case: Case, problem: Problem
) -> ProblemResult | None:
    if not resumed:
        return None
    fingerprint = problem.compute_input_fingerprint()
    for saved in resumed.problems:
        if (
            (saved.name, saved.input_fingerprint) == (case.name, fingerprint)
            and saved.target == problem.target
            and (saved.terms == problem.terms or _has_saved_terms(problem, saved))
            and (saved.model, saved.notes) == (problem.model, problem.notes)
            and (not saved.profile or saved.profile.missing == dict(problem.missing))
        ):
            return saved
    return None


def _has_saved_terms(problem: Problem, saved: ProblemResult) -> bool:
    return saved.omitted_terms > 0 and set(saved.terms) <= set(problem.terms)


def _add_regbench_version(environment: Environment) -> Environment:
    return replace(
        environment, versions={"regbench": _get_version("regbench"), **environment.versions}
    )


def build_results(
    request: Request,
    cases: Sequence[Case],
    finished: Mapping[str, ProblemResult],
    environments: Mapping[str | None, Environment],
) -> RunResults:
    """Assemble the finished problems, in the order of `cases`, with each completed grid search."""
    from regbench.evaluation import cross_validation

    searches = []
    for search_name in dict.fromkeys(case.search for case in cases if case.search):
        names = [case.name for case in cases if case.search == search_name]
        # A case that has not run may still add a problem to a pipeline's search.
        if len(names) == len(set(request.alpha)) and all(name in finished for name in names):
            grid = [finished[name] for name in names]
            searches.append(cross_validation.evaluate_grid_search(search_name, grid, request.rtol))
    return RunResults(
        format=select_format_version(finished.values()),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        environment=_add_regbench_version(next(iter(environments.values()))),
        request=request,
        problems=tuple(finished[case.name] for case in cases if case.name in finished),
        searches=tuple(searches),
        hosts={host: environment for host, environment in environments.items() if host},
        complete=len(finished) == len(cases),
    )
