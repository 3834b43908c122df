"""Synthetic problems of any size, for scaling studies."""

import re
from functools import partial

import numpy as np

from regbench.datasets.suites.builtin import BuiltinData, make_dataset
from regbench.errors import InputError
from regbench.inputs.problem import Dataset, check_size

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


def parse_size(text: str) -> tuple[int, int] | None:
    """Parse "100000x20" or "1e5x20" as (row_count, term_count). Return None for other text."""
    match = re.fullmatch(r"(\d{1,30}(?:e\d{1,2})?)x(\d{1,30})", text)
    return (int(float(match[1])), int(match[2])) if match else None


def make_sized_dataset(row_count: int, term_count: int) -> Dataset:
    name = f"{row_count}x{term_count}"
    if row_count < 1 or term_count < 1:
        raise InputError(f"{name}: a size needs at least one row and one column.")
    check_size(name, row_count, term_count)
    description = f"{row_count:,} rows of {term_count:,} correlated, offset columns"
    return make_dataset(
        name,
        description,
        partial(make_correlated_data, row_count, term_count),
        (row_count, term_count),
    )


_SHAPES = [(row_count, 20) for row_count in (1_000, 10_000, 100_000, 1_000_000)]
_SHAPES += [(20_000, term_count) for term_count in (10, 100, 300, 1_000)]
SUITE = {
    f"{shape[0]}x{shape[1]}": make_sized_dataset(*shape)
    for shape in sorted(_SHAPES, key=lambda shape: (shape[0] * shape[1], shape[1]))
}
