"""Each kernel against the plain formula or exact arithmetic."""

import os
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regbench.protocol import Task
from regbench.solvers.cholesky import compute_pivot_order, factorize_gram, invert_cholesky
from regbench.solvers.extended import ExtendedColumns
from regbench.solvers.normal import compute_accurate_dot
from tests.support.solver_problems import BACKEND_NAMES, make_table, start_backend


@pytest.fixture(scope="module", params=BACKEND_NAMES)
def backend(request):
    return start_backend(request.param)


def make_task(row_count, term_count, weighted=False, order="C", dtype="float64"):
    X, y = (np.asarray(values + 5, dtype, order) for values in make_table(row_count, term_count))
    return Task(X, y, weights=np.linspace(1, 2, row_count, dtype=dtype) if weighted else None)


def assert_gram_matches(task, shift, gram, dtype="float64"):
    columns = np.column_stack([np.ones(len(task.y)), task.X, task.y])
    assert shift[0] == 0
    assert (columns == shift)[:, 1:].any(axis=0).all()
    Z = columns - shift
    expected = Z.T * (1 if task.weights is None else task.weights) @ Z
    norms = np.sqrt(expected.diagonal())
    assert np.abs((gram - expected) / norms / norms[:, None]).max() < 200 * np.finfo(dtype).eps


def compute_exact_dot(left, right):
    return sum(Fraction(a) * Fraction(b) for a, b in zip(left, right, strict=True))


@pytest.mark.parametrize(("order", "dtype"), [("C", "float64"), ("F", "float32")])
@pytest.mark.parametrize("shape", [(3, 1), (70_003, 5), (11_001, 31), (5_001, 70), (901, 300)])
@pytest.mark.parametrize("weighted", [False, True])
def test_gram_matches_the_plain_product(backend, order, dtype, shape, weighted):
    task = make_task(*shape, weighted, order, dtype)
    shift, gram = backend.kernels.compute_gram(backend.load(task), dtype)
    assert_gram_matches(task, shift, backend.kernels.to_host(gram), dtype)


@pytest.mark.slow
@given(
    row_count=st.integers(1, 2_200),
    term_count=st.integers(1, 40) | st.integers(1, 260),
    weighted=st.booleans(),
    order=st.sampled_from(["C", "F", "reversed"]),
    dtype=st.sampled_from(["float64", "float32"]),
)
@settings(max_examples=120, deadline=None, derandomize=True)
def test_compiled_gram_matches_for_any_shape(row_count, term_count, weighted, order, dtype):
    """Covers every remainder of the tiles, the vectors, the blocks and the partial sums."""
    task = make_task(row_count + 1, term_count, weighted, "F" if order == "F" else "C")
    if order == "reversed":
        task = replace(task, X=task.X[::-1, ::-1])
    assert_gram_matches(task, *start_backend("numba").kernels.compute_gram(task, dtype), dtype)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
def test_gram_product_matches_the_plain_formula(backend, order, weighted):
    task, combination = make_task(11_001, 31, weighted, order), np.linspace(-1, 2, 33)
    shift = np.append(0, np.full(32, 5.0))
    Z = np.column_stack([np.ones(11_001), task.X, task.y]) - shift
    expected = (Z @ combination * (task.weights if weighted else 1)) @ Z
    actual = backend.kernels.multiply_gram(backend.load(task), shift, combination)
    np.testing.assert_allclose(actual, expected, atol=1e-14 * np.abs(expected).max())


def check_fused_gram_on_the_cpu():
    import torch

    from regbench.solvers.closed_form import convert_arrays
    from regbench.solvers.triton_gram import FusedGram

    cases = [(2, 1), (700, 14, True), (150, 15, False, "F"), (99, 40, True, "F", "f4")]
    for arguments in cases:
        task = make_task(*arguments)
        tensors = convert_arrays(task, torch.from_numpy)
        assert_gram_matches(task, *FusedGram(torch.device("cpu")).compute_gram(tensors))


@pytest.mark.slow
def test_fused_gram_in_the_triton_interpreter():
    pytest.importorskip("triton")
    script = (
        f"import runpy, sys; sys.path[:] = {sys.path!r}; "
        f"runpy.run_path({__file__!r})['check_fused_gram_on_the_cpu']()"
    )
    environment = {**os.environ, "TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "capability", "version", "compiler", "expected"),
    [
        ("cuda", (9, 0), "3.10.1", "gcc", "triton"),
        ("cuda", (9, 0), "3.5.0", "gcc", "torch"),
        ("cuda", (9, 0), "3.6.0", None, "torch"),
        ("cuda", (8, 6), "3.6.0", "gcc", "torch"),
        ("cpu", (9, 0), "3.6.0", "gcc", "torch"),
    ],
)
def test_default_engine(monkeypatch, device, capability, version, compiler, expected):
    torch, triton = pytest.importorskip("torch"), pytest.importorskip("triton")
    from regbench.solvers.torch_kernels import select_default_engine

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(triton, "__version__", version)
    monkeypatch.setattr("shutil.which", lambda _: compiler)
    assert select_default_engine.__wrapped__(torch.device(device)) == expected


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("order", "CF")
def test_pinned_upload_reuses_its_buffers_without_corruption(monkeypatch, order):
    start_backend("torch-cuda")
    from regbench.solvers import torch_kernels

    monkeypatch.setattr(torch_kernels, "STAGING_BUFFER_BYTES", 2**16)
    values = np.asarray(make_table(50_001, 7)[0], order=order)
    tensor = torch_kernels.PinnedUploader("cuda").upload_array(values)
    np.testing.assert_array_equal(tensor.cpu().numpy(), values)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 2), (45_001, 7)])
def test_column_extremes_cover_every_row(backend, shape, order):
    task = make_task(*shape, order=order)
    task.X[-1, 0], task.X[0, 1] = 99, -99
    columns = np.column_stack([np.ones(shape[0]), task.X, task.y])
    actual = backend.kernels.compute_column_extremes(backend.load(task))
    np.testing.assert_array_equal(actual, [columns.min(axis=0), columns.max(axis=0)])


def test_inverse_cholesky_factor_whitens_the_gram_matrix():
    X, _ = make_table(400, 130, 2)
    basis = X @ invert_cholesky(X.T @ X).T
    np.testing.assert_allclose(basis.T @ basis, np.eye(130), atol=1e-11)
    assert np.isnan(invert_cholesky(-X.T @ X)).any()


def test_partial_factor_skips_unresolvable_columns_in_any_panel():
    X, _ = make_table(400, 120)
    X[:, 5], X[:, 70], X[:, 110] = 0, X[:, 1] + X[:, 60], X[:, 109] + 1e-6 * X[:, 110]
    factor = factorize_gram(X.T @ X, np.arange(120) != 9)
    assert np.flatnonzero(~factor.resolved_mask).tolist() == [5, 9, 70, 110]
    basis = X / factor.norms @ factor.inverse.T
    np.testing.assert_allclose(basis.T @ basis, np.diag(factor.resolved_mask), atol=1e-12)


def test_pivot_order_puts_collinear_and_inexact_columns_last():
    first, second, third = np.eye(3)
    X = np.column_stack([first, first, third, second])
    assert compute_pivot_order(X.T @ X, np.array([1, 1, 50, 1])).tolist() == [0, 3, 2, 1]


@pytest.mark.parametrize(("split_count", "tolerance"), [(1, 1e-4), (2, 1e-11), (3, 1e-14)])
def test_each_split_adds_digits_to_a_combination_that_cancels(backend, split_count, tolerance):
    X, _ = make_table(30, 4)
    combination = np.array([0, 0.1, 0.2, 0.3, 0.4, -1])
    y = X @ combination[1:-1]
    rows = np.column_stack([X, y])
    expected = sum(compute_exact_dot([1, *row], combination) ** 2 for row in rows)
    columns = ExtendedColumns(backend.load(Task(X, y)), np.zeros(6), backend.kernels)
    actual = columns.compute_products(combination[None], split_count)[1].item()
    assert abs(actual / expected - 1) < tolerance


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_accurate_dot_is_accurate_under_cancellation(backend, seed):
    rng = np.random.default_rng(seed)
    scales = 10 ** rng.uniform(-150, 150, 20)
    left, right = rng.normal(size=20) * scales, rng.normal(size=20) / scales
    left, right = np.append(left, -1), np.append(right, left @ right)
    expected = compute_exact_dot(left, right)
    assert abs(backend.kernels.compute_accurate_dot(left, right) - expected) < 1e-28
    assert abs(compute_accurate_dot(left.tolist(), right.tolist()) - expected) < 1e-28
