"""Synthetic problems of any size, for scaling studies."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from regbench.datasets.suites.builtin import BuiltinData, make_dataset
from regbench.datasets.suites.sparse import make_text_data
from regbench.errors import InputError
from regbench.inputs.problem import Dataset
from regbench.inputs.validation import check_size
from regbench.protocol import Model

_BLOCK_CELLS = 1 << 17  # a block stays in the cache while it is transformed


def make_correlated_data(row_count: int, term_count: int) -> BuiltinData:
    """Columns that correlate at 0.5, with standard deviations from 0.3 to 3 and offset means."""
    rng = np.random.default_rng([row_count, term_count])
    std = 10 ** rng.uniform(-0.5, 0.5, term_count)
    mean = std * rng.uniform(-5, 5, term_count)
    coef = rng.standard_normal(term_count) / std
    X, y = np.empty((row_count, term_count)), np.empty(row_count)
    block_rows = max(1, _BLOCK_CELLS // term_count)
    for start in range(0, row_count, block_rows):
        block = X[start : start + block_rows]
        rng.standard_normal(out=block)
        block += rng.standard_normal((len(block), 1))
        block *= std / np.sqrt(2)
        block += mean
        # Not BLAS, whose last bits differ between machines and would change the fingerprint.
        signal = (block * coef).sum(axis=1)
        y[start : start + block_rows] = 3 + signal + rng.standard_normal(len(block))
    return BuiltinData(X, y)


def parse_size(text: str) -> tuple[int, ...] | None:
    """Return the arguments of `make_sized_dataset` for "1e5x20" or "1e5x1e6-nz100", or None."""
    count = r"(\d{1,30}(?:e\d{1,2})?)"
    match = re.fullmatch(f"{count}x{count}(?:-nz{count})?", text)
    return tuple(int(float(group)) for group in match.groups() if group) if match else None


def format_size(row_count: int, term_count: int, row_size: int | None = None) -> str:
    return f"{row_count}x{term_count}" + ("" if row_size is None else f"-nz{row_size}")


def make_sized_dataset(row_count: int, term_count: int, row_size: int | None = None) -> Dataset:
    """With `row_size`, X is sparse, with that many non-zeros per row, and the model is ridge."""
    name, shape = format_size(row_count, term_count, row_size), (row_count, term_count)
    if row_count < 1 or term_count < 1:
        raise InputError(f"{name}: a size needs at least one row and one column.")
    if row_size is None:
        check_size(name, *shape)
        description = f"{row_count:,} rows of {term_count:,} correlated, offset columns"
        return make_dataset(name, description, partial(make_correlated_data, *shape), shape)
    if not 1 <= row_size <= term_count:
        raise InputError(f"{name}: a row needs from 1 to {term_count:,} non-zeros.")
    check_size(name, *shape, row_count * row_size)
    description = f"{row_count:,} documents of {row_size:,} words from {term_count:,}, as TF-IDF"
    dataset = make_dataset(name, description, partial(make_text_data, *shape, row_size), shape)
    return replace(dataset, model=Model("ridge", 1.0))


_SHAPES: list[tuple[int, ...]] = [
    (row_count, 20) for row_count in (1_000, 10_000, 100_000, 1_000_000)
]
_SHAPES += [(20_000, term_count) for term_count in (10, 100, 300, 1_000)]
_SHAPES.sort(key=lambda shape: (shape[0] * shape[1], shape[1]))
# No sparse size shares a dimension with a dense one, so that they form a separate sweep.
_SPARSE_SIZES = [(row_count, 100_000, 20) for row_count in (2_000, 15_000, 120_000)]
SUITE = {format_size(*size): make_sized_dataset(*size) for size in (*_SHAPES, *_SPARSE_SIZES)}
