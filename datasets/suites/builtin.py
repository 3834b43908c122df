"""Shared by the built-in suites: load a dataset whole, or through the user's selection."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from regbench.datasets.loading import selects_everything
from regbench.datasets.sparse_columns import separate_sparse_columns
from regbench.inputs.problem import Dataset, Problem
from regbench.inputs.selection import Selection
from regbench.protocol import Array

if TYPE_CHECKING:
    from regbench.datasets.table import Table


@dataclass(frozen=True)
class BuiltinData:
    X: Any  # dense or sparse
    y: Array
    terms: Sequence[str] = ()  # default: x, or x0, x1, ...
    target: str = "y"
    intercept: bool = True
    weights: Array | None = None
    offset: Array | None = None


type DataFactory = Callable[[], BuiltinData]


def find_packaged_file(package: str, name: str) -> Path:
    """Locate a data file inside a dependency without importing it, which takes seconds."""
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(package)
    return Path(spec.origin).parent / "datasets" / name


def load_statsmodels_data(name: str, target: str, features: str, stem: str = "") -> BuiltinData:
    """Read a table that statsmodels ships. `features` is separated by spaces."""
    text = find_packaged_file("statsmodels", f"{name}/{stem or name}.csv").read_text("ascii")
    header, *lines = text.replace(",", " ").splitlines()
    names, terms = [each.strip("\"'") for each in header.split()], features.split()
    values = np.loadtxt(lines, usecols=[*map(names.index, [target, *terms])])
    return BuiltinData(values[:, 1:].copy(), values[:, 0].copy(), terms, target)


def build_public_problem(name: str, table: "Table", target: str, selection: Selection) -> Problem:
    """`target` is the dataset's usual one, which applies unless `selection` has its own."""
    from regbench.datasets.design.builder import build_problem

    has_target = selection.target is not None or "~" in (selection.formula or "").strip()[1:]
    selection = selection if has_target else replace(selection, target=target)
    return replace(build_problem(name, table, selection), private=False)


def _load_problem(name: str, make_data: DataFactory, selection: Selection) -> Problem:
    data = make_data()
    X = data.X.reshape(len(data.y), -1)
    terms = data.terms or (["x"] if X.shape[1] == 1 else [f"x{j}" for j in range(X.shape[1])])
    intercept = selection.intercept and data.intercept
    vectors: dict[str, Any] = {"weights": data.weights, "offset": data.offset}
    if selects_everything(selection):
        return Problem(
            name, X, data.y, tuple(terms), data.target, intercept, private=False, **vectors
        )
    from regbench.datasets.table import Table

    if isinstance(X, np.ndarray):
        columns, sparse = dict(zip(terms, X.T, strict=True)), None
    else:
        columns, sparse = separate_sparse_columns(name, terms, X, selection, order=terms)
    columns[data.target] = data.y
    options: dict[str, Any] = {"intercept": intercept}
    for role, values in vectors.items():
        if values is not None and getattr(selection, role) is None:
            columns[role], options[role] = values, role
    table = Table.create(list(columns), list(columns.values()), sparse_columns=sparse)
    return build_public_problem(name, table, data.target, replace(selection, **options))


def make_dataset(
    name: str, description: str, make_data: DataFactory, shape: tuple[int, int] | None = None
) -> Dataset:
    return Dataset(description, partial(_load_problem, name, make_data), shape)


def make_suite(members: Mapping[str, tuple[str, DataFactory]]) -> dict[str, Dataset]:
    """Build a least-squares suite from {name: (description, factory)}."""
    return {name: make_dataset(name, *member) for name, member in members.items()}
