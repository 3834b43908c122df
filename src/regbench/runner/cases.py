"""Expansion of a request into cases: one for each dataset, alpha and thread count."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from regbench import plugins
from regbench.datasets.loading import load_file, load_frame
from regbench.datasets.suites.scale import format_size, make_sized_dataset, parse_size
from regbench.errors import InputError, format_option
from regbench.formatting import suggest_name
from regbench.inputs.problem import Dataset, Problem
from regbench.inputs.request import Request
from regbench.inputs.selection import Selection
from regbench.protocol import Model
from regbench.resources import count_usable_cores
from regbench.results.output import expand_home


@dataclass(frozen=True)
class Case:
    """One dataset, with one model and one thread count. Its data are loaded on demand."""

    name: str
    dataset: str
    load_problem: Callable[[], Problem]
    threads: int
    scaling: bool  # part of a scaling study
    search: str | None  # the name of the grid search that it belongs to
    load_unencoded: Callable[[], Problem] | None = None
    data_argument: str | None = None  # the DATA argument that loads it alone; None for memory
    alpha: float = 0.0


def load_suites() -> dict[str, dict[str, Dataset]]:
    return {name: entry.load() for name, entry in plugins.get_entry_points("suites").items()}


def _index_builtin_data() -> dict[str, dict[str, Dataset]]:
    """Map each dataset or suite name to its datasets."""
    suites = load_suites()
    return {name: {name: d} for suite in suites.values() for name, d in suite.items()} | suites


def is_builtin_data(argument: str) -> bool:
    """Whether a DATA argument can be resolved without reading a user's file."""
    is_size = bool(parse_size(argument)) and not Path(argument).exists()
    return is_size or argument in _index_builtin_data()


def read_dataset(request: Request, data: Any, defers_errors: bool, **arguments: Any) -> Dataset:
    """Read a `Path`, or data in memory with the `arguments` of `load_frame`.

    With `defers_errors`, a table whose features cannot be coded is refused only when a backend
    needs them coded, which a pipeline does not.
    """
    selection, is_binary = request.selection, request.preset.family.is_binary
    is_file = isinstance(data, Path)
    read: Callable[..., Problem] = load_file if is_file else load_frame
    load = partial(read, data, selection=selection, binary_target=is_binary, **arguments)

    def load_table(selection: Selection) -> Problem:
        from regbench.datasets.unencoded import load_unencoded

        return load_unencoded(data, selection, is_binary, **arguments)

    try:
        problem = load()
    except InputError:
        if defers_errors and not selection.formula:
            with suppress(InputError):
                table = load_table(selection)
                return Dataset(table.name, lambda _: load(), load_unencoded=lambda _: table)
        raise
    is_table = problem.source is not None and not selection.formula
    return Dataset(problem.name, lambda _: problem, load_unencoded=load_table if is_table else None)


def _resolve_datasets(
    request: Request, defers_errors: bool
) -> Iterator[tuple[str, Dataset, str | None]]:
    """Yield each name, dataset and DATA argument. An invalid file stops the run before any fit."""
    builtin_data = _index_builtin_data()
    for argument in dict.fromkeys(request.data or ("standard",)):
        path = expand_home(argument)
        if argument in builtin_data:
            yield from ((name, dataset, name) for name, dataset in builtin_data[argument].items())
        elif path.is_file():
            yield path.name, read_dataset(request, path, defers_errors), argument
        elif size := parse_size(argument):
            yield format_size(*size), make_sized_dataset(*size), argument
        else:
            suggestion = suggest_name(argument, builtin_data)
            raise InputError(
                f"{argument}: no such file, dataset or suite.{suggestion} "
                "`regbench list` shows what is built in."
            )


def get_thread_counts(request: Request) -> list[int]:
    return list(dict.fromkeys(request.threads)) or [count_usable_cores()]


def plan_cases(
    request: Request, data: Problem | Dataset | None = None, defers_errors: bool = False
) -> list[Case]:
    """Return the cases of `request.data`, or those of `data` if it is given."""
    name_counts, datasets = Counter[str](), {}
    given = Dataset(data.name, lambda _: data) if isinstance(data, Problem) else data
    named = (
        [(given.description, given, None)] if given else _resolve_datasets(request, defers_errors)
    )
    for name, dataset, argument in named:
        name_counts[name] += 1
        unique_name = name if name_counts[name] == 1 else f"{name}#{name_counts[name]}"
        datasets[unique_name] = dataset, argument
    thread_counts, cases = get_thread_counts(request), []
    for threads in thread_counts:
        suffix = f", {threads} thread{'s' * (threads > 1)}" if len(thread_counts) > 1 else ""
        for name, (dataset, argument) in datasets.items():
            models = request.list_models(dataset.model)
            search = name + suffix if len(models) > 1 else None
            for model in models:
                case_name = f"{search}, alpha={model.alpha:.15g}" if search else name + suffix
                load = partial(_load_problem, dataset.load, request, model)
                case = Case(case_name, name, load, threads, dataset.shape is not None, search)
                if dataset.load_unencoded:
                    load = partial(_load_problem, dataset.load_unencoded, request, model)
                    case = replace(case, load_unencoded=load)
                cases.append(replace(case, data_argument=argument, alpha=model.alpha))
    return cases


def _load_problem(load: Callable[[Selection], Problem], request: Request, model: Model) -> Problem:
    problem = load(request.selection).drop_zero_weights()
    if (problem.clusters is None) == (request.cov_type == "cluster"):
        options = f"{format_option('cov_type', 'cluster')} and {format_option('cluster')}"
        raise InputError(f"{options} go together. Give both, or neither.")
    if problem.absorbed is not None:
        for search_model in request.list_models(model):
            request.check_absorbed_effects(search_model)
    if model != problem.model:
        problem = replace(problem, model=model)
    if request.test_size:
        return problem.split_test_rows(request.test_size, request.seed)
    return problem
