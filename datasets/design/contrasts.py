"""Contrast matrices other than treatment coding, with each program's names for their columns."""

from collections.abc import Callable, Sequence

import numpy as np

from regbench.errors import InputError
from regbench.protocol import Array

# R's contr.poly factorizes a Vandermonde matrix, and differs by more than 1e-8 above this.
_MAX_POLYNOMIAL_LEVELS = 20

type Contrasts = tuple[list[str], Array]  # suffixes, and a (level_count, level_count - 1) matrix


def _build_sum_contrasts(names: Sequence[object]) -> Contrasts:
    count = len(names) - 1
    return [f"[{name}]" for name in names[:-1]], np.vstack([np.eye(count), -np.ones(count)])


def _build_helmert_contrasts(levels: Sequence[str]) -> Contrasts:
    numbers = np.arange(1, len(levels))
    matrix = np.triu(-np.ones((len(levels), len(numbers)))) + numbers * np.eye(len(levels))[:, 1:]
    return [f"[{number}]" for number in numbers], matrix


def _build_polynomial_contrasts(level_count: int, *suffixes: str) -> Contrasts:
    from formulaic.transforms import poly

    if level_count > _MAX_POLYNOMIAL_LEVELS:
        raise InputError(
            f"Polynomial contrasts take at most {_MAX_POLYNOMIAL_LEVELS} levels, and a factor has "
            f"{level_count}. Use treatment or sum contrasts."
        )
    names = [*suffixes, *(f"^{degree}" for degree in range(4, level_count))][: level_count - 1]
    return names, np.asarray(poly(np.arange(float(level_count)), level_count - 1))


CONTRASTS: dict[str, Callable[[Sequence[str]], Contrasts]] = {
    "contr.sum": lambda levels: _build_sum_contrasts(range(1, len(levels) + 1)),
    "contr.helmert": _build_helmert_contrasts,
    "Sum": lambda levels: _build_sum_contrasts([f"S.{level}" for level in levels]),
    "effect": _build_sum_contrasts,  # SAS
    "contr.poly": lambda levels: _build_polynomial_contrasts(len(levels), ".L", ".Q", ".C"),
    "Poly": lambda levels: _build_polynomial_contrasts(
        len(levels), ".Linear", ".Quadratic", ".Cubic"
    ),
}
