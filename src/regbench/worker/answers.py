"""Validate what a backend returns, and convert it to values that the parent can unpickle."""

from __future__ import annotations

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from regbench.arrays import convert_to_plain, convert_to_vector
from regbench.protocol import Fit, Step
from regbench.worker.redaction import redact_message

MAX_MESSAGE_LENGTH = 500
_MAX_WARNING_COUNT = 5
_MAX_STEP_VALUES = 4_000_000  # 32 MB of coefficients in all the steps of one answer
_MAX_RECORDED_WARNINGS = 100
_DEVELOPER_WARNINGS = (
    DeprecationWarning,
    PendingDeprecationWarning,
    ImportWarning,
    ResourceWarning,
)


class AnswerShapeError(ValueError):
    """The answer has the wrong number of parameters. The message holds only counts."""


def normalize_answer(fit: Fit, term_count: int) -> Fit:
    """Return the parameters and the convergence flag of `fit`, with shapes checked."""
    intercept, coef = convert_to_vector(fit.intercept), convert_to_vector(fit.coef)
    if (len(intercept), len(coef)) != (1, term_count):
        raise AnswerShapeError(
            f"it returned {len(intercept)} intercept(s) and {len(coef)} coefficient(s); expected "
            f"one intercept first, then {term_count} coefficient(s), one for each column of X"
        )
    theta = None if fit.theta is None else float(fit.theta)
    return Fit(float(intercept[0]), coef, converged=bool(fit.converged), theta=theta)


def add_description(answer: Fit, described: Fit) -> Fit:
    """Return `answer` with the details of `described`, which `Backend.describe` returned."""
    steps = tuple(described.steps)
    stride = len(steps) * len(answer.coef) // _MAX_STEP_VALUES + 1
    return replace(
        answer,
        r2=None if described.r2 is None else float(described.r2),
        r2_centred=bool(described.r2_centred),
        stderr=None if described.stderr is None else convert_to_vector(described.stderr),
        p_values=None if described.p_values is None else convert_to_vector(described.p_values),
        steps=tuple(map(_normalize_step, (*steps[:-1:stride], *steps[-1:]))),
        translation=str(described.translation),
        method=str(described.method),
        code=str(described.code),
        estimator=str(described.estimator),
        parameters={str(k): convert_to_plain(value) for k, value in described.parameters.items()},
        predictions=described.predictions,
        standardized=bool(described.standardized),
    )


def _normalize_step(step: Step) -> Step:
    seconds = None if step.seconds is None else float(step.seconds)
    coef = convert_to_vector(step.coef)
    return Step(int(step.number), float(step.loss), float(step.intercept), coef, seconds)


def limit_warnings(messages: list[str]) -> tuple[str, ...]:
    """Return the first few distinct messages, each on one line and truncated."""
    lines = (" ".join(str(message).split())[:MAX_MESSAGE_LENGTH] for message in messages)
    return tuple(dict.fromkeys(lines))[:_MAX_WARNING_COUNT]


@contextmanager
def record_warnings(messages: list[str], is_private: bool) -> Iterator[None]:
    """Append to `messages` the warnings that Python would show by default, also on an exception."""
    records = []

    def record_warning(message: Any, category: type, filename: str, *_: Any, **__: Any) -> None:
        code_objects = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe())]
        # The SGD adapters' own warning names only a step count and a setting.
        is_safe = filename == getattr(sys.modules.get("regbench.backends.sgd"), "__file__", None)
        records.append((category.__name__, str(message), code_objects, is_private and not is_safe))

    with warnings.catch_warnings():
        warnings.simplefilter("default")  # once per location, so a training loop pays once
        for category in _DEVELOPER_WARNINGS:
            warnings.simplefilter("ignore", category)
        warnings.showwarning = record_warning
        try:
            yield
        finally:
            messages.extend(
                f"{name}: {redact_message(text, code_objects) if redacts else text}"
                for name, text, code_objects, redacts in records[:_MAX_RECORDED_WARNINGS]
            )
