"""Validation, row selection and fingerprints of `Problem`."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest

from regbench.errors import InputError
from regbench.inputs.problem import Problem

VALUES = np.arange(1.0, 7.0)
PROBLEM = Problem("p", VALUES[:, None], VALUES**2, ("x",))


def test_offset_and_clusters_follow_folds_and_splits():
    problem = replace(PROBLEM, offset=-VALUES, clusters=np.array([[0], [0], [1], [1], [2], [2]]))
    for part in (*problem.iter_folds(3), problem.split_test_rows(0.3, seed=0)):
        for subset in (part, part.test):
            assert subset.offset.tolist() == (-subset.X[:, 0]).tolist()
            labels = (subset.X[:, 0] - 1) // 2
            assert (
                subset.clusters[:, 0].tolist() == np.unique(labels, return_inverse=True)[1].tolist()
            )


def test_fingerprint_without_an_offset_is_that_of_saved_results():
    content = b"((6, 1), True)" + VALUES.tobytes() + (VALUES**2).tobytes()
    assert PROBLEM.fingerprint == hashlib.sha256(content).hexdigest()[:32]


def test_fingerprint_distinguishes_an_offset_from_weights():
    problems = (PROBLEM, replace(PROBLEM, offset=VALUES), replace(PROBLEM, weights=VALUES))
    assert len({problem.fingerprint for problem in problems}) == 3


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"offset": VALUES[:5]}, r"offset has shape \(5,\)"),
        ({"offset": np.where(VALUES == 2, -np.inf, 0)}, "'offset' is -inf in row 2"),
        ({"weights": VALUES - 2}, "weight in row 1 is negative"),
        ({"clusters": np.zeros(6, int)}, "one or two columns"),
        ({"clusters": np.zeros((6, 1))}, "integer codes"),
    ],
)
def test_invalid_field_is_rejected(fields, message):
    with pytest.raises(InputError, match=message):
        replace(PROBLEM, **fields)


def test_source_frame_of_plain_arrays_has_the_terms():
    assert PROBLEM.to_source_frame().to_dict("list") == {"x": VALUES.tolist()}
    assert list(PROBLEM.to_source_frame(all_columns=True)) == ["x", "y"]


def test_replace_keeps_the_design_only_for_the_same_array():
    problem = Problem("p", np.arange(6.0).reshape(3, 2), np.arange(3.0), ("a", "b"))
    assert replace(problem, y=-problem.y).design is problem.design
    assert replace(problem, X=-problem.X).design.column_extremes[0].tolist() == [-4, -5]
    with pytest.raises(InputError, match="'a' is nan in row 1"):
        replace(problem, X=problem.X * np.nan)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("row_count", [1, 64, 65, 200, 256])
def test_column_extremes_match_numpy(row_count, order):
    X = np.random.default_rng(row_count).normal(size=(row_count, 3)).copy(order)
    extremes = Problem("p", X, X[:, 0], ("a", "b", "c")).design.column_extremes
    assert np.array_equal(extremes, [X.min(axis=0), X.max(axis=0)])
