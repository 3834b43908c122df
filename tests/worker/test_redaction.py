"""A backend's messages copy no private value into the results."""

import os
import re
import sys
import time
import warnings

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import regbench
from regbench.backends.versions import require_version
from regbench.cli.common import show_unredacted_messages
from regbench.execution.backend_spec import resolve_backends
from regbench.execution.pool import WorkerPool
from regbench.inputs.request import Request
from regbench.reports.registry import REPORT_RENDERERS
from regbench.runner.fitting import fit_problem
from regbench.worker.redaction import redact_message
from regbench.worker.server import format_exception
from tests.support.factories import make_problem

X = np.random.default_rng(0).integers(7_000_001, 9_999_999, (60, 2)).astype(float)
Y = X @ [1e-6, 2e-6] + np.random.default_rng(1).normal(size=60)
LEVELS = ["Quimper", "San Remo", "yes", "a"]


def raise_rows(X, y):
    raise ValueError(f"cannot fit {X.astype(int).tolist()} with levels {LEVELS}")


def warn_rows(X, y):
    warnings.warn(f"did you check {X[:, 0]}?", stacklevel=1)
    return regbench.Fit(0.0, np.zeros(2), warnings=(f"{X[0]} {LEVELS[0]}",))


def skip_rows(X, y):
    raise regbench.Unsupported(f"too large: {X[0, 0]}")


def print_rows_and_exit(X, y):
    for part in ("out of memory at", X[0], LEVELS[0], "\n"):  # one line, in separate reads
        print(part, end=" ", flush=True)
        time.sleep(0.02)
    os._exit(2)


def return_rows_as_names(X, y):
    return dict(zip(X[:, 0], y, strict=True))


def return_rows_as_text(X, y):
    return 0.0, X[0].astype(str)


BACKENDS = [raise_rows, warn_rows, skip_rows, print_rows_and_exit]
BACKENDS += [return_rows_as_names, return_rows_as_text]


def find_values(text):
    return set(re.findall(r"(?<![\d.])\d{7}(?!\d)|Quimper", text)) & {
        *map(str, X.astype(int).flat),
        "Quimper",
    }


@pytest.mark.slow
def test_no_output_holds_a_private_value(tmp_path, capfd):
    results = regbench.compare(X, Y, backends=BACKENDS, rounds=0)
    regbench.save(results, tmp_path / "results.json")
    outputs = [(tmp_path / "results.json").read_text(), results._repr_html_(), *capfd.readouterr()]
    assert not find_values("".join([*outputs, *map(results.render, REPORT_RENDERERS)]))
    raised, warned, skipped, exited, *_ = (result for _, result in results)
    assert raised.cause.startswith("ValueError: cannot fit … with levels … (test_redaction.py")
    assert warned.warnings[0] == "UserWarning: did you check …"
    assert skipped.cause == "too large: …"
    assert "Its last output: out of memory at …" in exited.cause


@pytest.mark.slow
def test_points_keeps_the_full_messages():
    for _, result in regbench.compare(X, Y, backends=BACKENDS, rounds=0, points=True):
        assert find_values(f"{result.cause} {result.warnings}"), result.backend


@pytest.mark.slow
def test_worker_redacts_from_its_first_private_problem_on():
    with WorkerPool(resolve_backends([skip_rows]), Request(rounds=0), 1) as pool:
        results = [fit_problem(pool, make_problem(private=p))[1][0] for p in (False, True, False)]
    assert ["…" in result.cause for result in results] == [False, True, True]


@pytest.mark.slow
@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_shows_the_full_error(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with show_unredacted_messages():
        regbench.compare(X, Y, backends=raise_rows, rounds=0)
    assert bool(find_values(capsys.readouterr().err)) == is_terminal


@pytest.mark.parametrize("seed", range(20))
def test_redacted_message_does_not_depend_on_the_values(seed):
    def build_message(values):
        return f"found {values} in column {values[0]!r}; use %s or more" % values[1]

    generator = np.random.default_rng(seed)
    candidates = [*LEVELS, True, np.nan, b"\x00A", *generator.integers(-5, 99, 5), *X[0] / 7]
    values = [candidates[index] for index in generator.permutation(len(candidates))]
    message = redact_message(build_message(values), [build_message.__code__])
    assert message == "found … in column …; use … or more"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda: 1 / 0, "ZeroDivisionError: division by zero ("),
        (lambda: np.linalg.inv(np.zeros((2, 2))), "LinAlgError: Singular matrix ("),
        (lambda: X.absent, "has no attribute 'absent' ("),
        (lambda: X + X.T, "could not be broadcast together with shapes … ("),
        (lambda: float(LEVELS[0]), "could not convert string to float: … ("),
        (lambda: {}[LEVELS[0]], "KeyError: … ("),
        (lambda: {}["learning_rate"], "KeyError: 'learning_rate' ("),
        (lambda: np.float_, "`np.float_` was removed"),
        (lambda: np.linalg.lstsq(X, Y, tol=1), "lstsq() got an unexpected keyword argument 'tol'"),
        (lambda: Ridge(solver="qr").fit(X, Y), "The 'solver' parameter of Ridge must"),
        (lambda: getattr(X, LEVELS[0]), "has no attribute … ("),
    ],
)
def test_common_errors_stay_recognizable(function, expected):
    with pytest.raises(Exception, match=r".") as raised:
        function()
    assert expected in format_exception(raised.value, is_private=True)


def test_message_from_r_keeps_its_known_phrase():
    assert redact_message("R: glm.fit: y = 81234 did not converge") == "… did not converge"


def test_builtin_adapters_skip_reason_is_kept():
    with pytest.raises(regbench.Unsupported) as raised:
        require_version("scikit-learn", "1.1.3", "1.2", "newton-cholesky")
    raised.value.__traceback__ = raised.tb.tb_next  # without this test's frame
    assert format_exception(raised.value, is_private=True) == str(raised.value)


@pytest.mark.slow
def test_sgd_warning_is_kept():
    ((_, result),) = regbench.compare(X, Y, backends="torch[learning_rate=10]", rounds=0)
    assert "diverged at a learning rate of 10" in result.warnings[0]
