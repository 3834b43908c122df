"""Give each pipeline a problem of its own, whose terms are the pipeline's transformed columns."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.arrays import is_sparse
from regbench.errors import InputError
from regbench.execution.pool import WorkerPool
from regbench.execution.process import WorkerError
from regbench.inputs.design import Design, convert_to_csr
from regbench.inputs.problem import Problem
from regbench.results.statistics import MIN_GROUP_SIZE
from regbench.runner.cases import Case

_CODED_INPUT_NOTE = "The pipeline rejects the table's columns, so it gets the complete rows' terms."
_SKETCH_LENGTH = 3


def format_problem_name(case_name: str, backend: str, dtype: str) -> str:
    """Return the name of a pipeline's own problem."""
    return f"{case_name}, {backend}" + (f", {dtype}" if dtype != "float64" else "")


def split_case(pool: WorkerPool, case: Case) -> Iterator[tuple[WorkerPool, Case, Problem]]:
    """Yield the problem that the other backends share, then each pipeline's, with their workers."""
    pool.start_workers()
    if other_slots := [slot for slot in pool.slots if not slot.is_pipeline]:
        yield pool.select_slots(other_slots), case, case.load_problem()
    for slot in (slot for slot in pool.slots if slot.is_pipeline):
        for dtype in pool.request.dtypes:
            own_pool, problem = _load_own_problem(pool.select_slots([slot], dtype), case)
            name = format_problem_name(case.name, slot.spec.name, dtype)
            yield own_pool, replace(case, name=name), problem


def _load_own_problem(pool: WorkerPool, case: Case) -> tuple[WorkerPool, Problem]:
    """Transform the table or, if the pipeline rejects that, the terms that other backends get.

    If it rejects both, the problem is untransformed, and the pool reports the pipeline's error.
    """
    (slot,), candidates, errors = pool.slots, list[Problem](), list[WorkerError]()
    with suppress(InputError):
        candidates += [case.load_unencoded()] if case.load_unencoded else []
    try:
        candidates.append(case.load_problem())
    except InputError:
        if not candidates:
            raise
    fingerprint = candidates[0].compute_input_fingerprint()
    for inputs in candidates:
        try:
            problem = transform_problem(pool, inputs)
        except WorkerError as error:
            errors.append(error)
            if error.is_skip:
                break
            continue
        notes = problem.notes + (_CODED_INPUT_NOTE,) * bool(errors)
        return pool, replace(problem, notes=notes, source_fingerprint=fingerprint)
    failed_slot = replace(slot, startup_error=errors[0 if slot.needs_source_columns else -1])
    problem = replace(candidates[-1], source_fingerprint=fingerprint)
    return pool.select_slots([failed_slot]), problem


def transform_problem(pool: WorkerPool, inputs: Problem) -> Problem:
    """Return `inputs` with the columns of the pipeline in `pool`, or raise `WorkerError`.

    Unless the request names a model, least squares gets the penalty that the last step declares.
    """
    reply = pool.transform_inputs(inputs)
    terms = build_term_names(reply.X, reply.names, inputs.private and not pool.request.points)
    is_default = not pool.request.explicit_model and inputs.model.kind == "ols"
    if is_default and reply.model and reply.model.family.is_least_squares:
        inputs = replace(inputs, model=reply.model)

    def replace_columns(rows: Problem, X: Any, test: Problem | None) -> Problem:
        coding: dict[str, Any] = {"term_factors": {}, "codings": {}, "is_unencoded": False}
        X = convert_to_csr(X) if is_sparse(X) else np.asarray(X, float)
        return replace(rows, X=X, terms=terms, test=test, inputs=rows, **coding)

    test = inputs.test and replace_columns(inputs.test, reply.test_X, None)
    return replace_columns(inputs, reply.X, test)


def _count_atypical_rows(X: Any) -> Any:
    """Return the number of rows that differ from each column's median."""
    if not is_sparse(X):
        return (np.median(X, axis=0) != X).sum(axis=0)
    X = convert_to_csr(X)
    counts = np.bincount(X.indices, minlength=X.shape[1])
    is_frequent = 2 * counts >= X.shape[0]  # the median of the others is 0
    counts[is_frequent] = _count_atypical_rows(X[:, is_frequent].toarray())
    return counts


def build_term_names(X: Any, names: list[str], is_private: bool) -> tuple[str, ...]:
    """Replace each repeated name by `column N`, and each private one that is in few rows."""
    if is_private:  # the name of a rare level or word is a value of those rows
        is_rare = np.isin(_count_atypical_rows(X), range(1, MIN_GROUP_SIZE))
        names = ["" if flag else name for name, flag in zip(names, is_rare, strict=True)]
    name_counts = Counter(names)
    return tuple(
        name if name and name_counts[name] == 1 else f"column {index}"
        for index, name in enumerate(names)
    )


def compute_sketch(problem: Problem) -> tuple[float, ...]:
    """Return uᵀ Z v / √(n p), for Z the standardised X with its log scales and means as rows.

    u and v are fixed Gaussian vectors. Two sketches differ by about the RMS difference of their
    Z, so, unlike a hash, they separate rounding from a change. A tiny private table has none.
    """
    if not problem.inputs or (problem.private and len(problem.y) < 2 * MIN_GROUP_SIZE):
        return ()
    from scipy import sparse

    module = sparse if problem.design.is_sparse else np
    design = Design(module.vstack([rows.X for rows in (problem, problem.test) if rows]))
    ones = np.ones(design.shape[0])
    mean, scale = design.compute_column_moments(ones)[0], design.compute_column_scales(ones)
    generator = np.random.RandomState(0)  # its stream is the same in every NumPy release
    u, v = (generator.standard_normal((_SKETCH_LENGTH, count)) for count in design.shape)
    if design.is_sparse:  # centring u is equivalent to centring X
        products = design.multiply_transposed((u - u.mean(axis=1, keepdims=True)).T).T / scale
    else:
        products = u @ design.standardize(ones, centered=True).columns
    rows = products / np.sqrt(len(ones)) + np.log(scale) + u[:, :1] * np.arcsinh(mean / scale)
    return tuple(((rows * v).sum(axis=1) / np.sqrt(len(scale))).tolist())
