"""Generated problems with a sparse X: TF-IDF features of text, and one-hot categories.

As in the `glm` suite, the generator's streams are frozen and real values are rounded.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import RandomState

from regbench.datasets.suites.builtin import BuiltinData, DataFactory, make_dataset
from regbench.protocol import Array, Model


def _draw_zipf_indexes(rng: RandomState, count: int, shape: tuple[int, ...]) -> Array:
    """Draw indexes below `count`, where index k has a probability of about 1 / k."""
    return np.asarray((count + 1.0) ** rng.random_sample(shape) - 1, np.int32).clip(max=count - 1)


def make_text_data(row_count: int, term_count: int, row_size: int) -> BuiltinData:
    """TF-IDF rows of unit norm, each with `row_size` distinct words, and a linear target."""
    from scipy.sparse import csr_array

    rng = RandomState([row_count, term_count, row_size])
    words = np.sort(_draw_zipf_indexes(rng, term_count - row_size + 1, (row_count, row_size)))
    words += np.arange(row_size, dtype=np.int32)  # makes a row's words distinct
    document_counts = np.bincount(words.ravel(), minlength=term_count)
    idf = np.log((1 + row_count) / (1 + document_counts)) + 1
    values = rng.geometric(0.7, words.shape) * idf[words]
    values = (values / np.linalg.norm(values, axis=1, keepdims=True)).round(6)
    y = 0.5 + (values * 2 * rng.randn(term_count)[words]).sum(axis=1) + rng.randn(row_count) / 2
    indptr = np.arange(row_count + 1, dtype=np.int32) * row_size
    X = csr_array((values.ravel(), words.ravel(), indptr), shape=(row_count, term_count))
    return BuiltinData(X, y.round(6))


def _make_text_labels() -> BuiltinData:
    data = make_text_data(2_000, 8_000, 25)
    return replace(data, y=(data.y > np.median(data.y)).astype(float))


def _make_sales(has_counts: bool) -> BuiltinData:
    """An indicator for every level of each category, as `OneHotEncoder` gives."""
    from scipy.sparse import csr_array

    rng, row_count, level_counts = RandomState(71), 8_000, {"store": 200, "product": 3_500}
    terms = [f"{name}[{level}]" for name, count in level_counts.items() for level in range(count)]
    stores, products = (_draw_zipf_indexes(rng, n, (row_count,)) for n in level_counts.values())
    columns = np.column_stack([stores, products + level_counts["store"]])
    X = csr_array(
        (np.ones(columns.size), columns.ravel(), np.arange(row_count + 1) * 2),
        shape=(row_count, len(terms)),
    )
    eta = 1 + 0.4 * rng.randn(len(terms))[columns].sum(axis=1)
    y = rng.poisson(np.exp(eta).round(6)) if has_counts else eta + rng.randn(row_count) / 2
    return BuiltinData(X, y.round(6).astype(float), terms, "sales")


_RIDGE, _make_text = Model("ridge", 1.0), partial(make_text_data, 2_000, 8_000, 25)
_MEMBERS: dict[str, tuple[Model, str, DataFactory]] = {
    "text-small": (_RIDGE, "TF-IDF of 300 words", partial(make_text_data, 1_000, 300, 12)),
    "text-ridge": (_RIDGE, "TF-IDF of 8,000 words in 2,000 documents", _make_text),
    "text-lasso": (Model("lasso", 0.003, 1.0), "The same, with few words selected", _make_text),
    "text-logistic": (Model("logistic", 1.0), "The same, with two classes", _make_text_labels),
    "one-hot-ridge": (_RIDGE, "200 stores and 3,500 products", partial(_make_sales, False)),
    "one-hot-poisson": (Model("poisson", 1.0), "The same, as counts", partial(_make_sales, True)),
}
SUITE = {
    name: replace(make_dataset(name, description, make_data), model=model)
    for name, (model, description, make_data) in _MEMBERS.items()
}
