"""The special functions that NumPy lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from regbench.protocol import Array

_TERM_COUNT = 40  # of Weideman's series; its truncation error is then under 1e-15
_POLE = math.sqrt(_TERM_COUNT * math.sqrt(2))
_DIGAMMA_SHIFT = 12  # from here, the asymptotic series is accurate to 1e-16
_DIGAMMA_SERIES = (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12, 0.0)  # B₂ₖ / 2k


def _compute_mills_coefficients() -> list[float]:
    """Return the cosine series of (L² + t²) exp(-t² / 2) in θ, for t = L tan(θ / 2), reversed."""
    squares = (_POLE * np.tan(np.pi * np.fft.fftfreq(4 * _TERM_COUNT))) ** 2
    series = np.fft.rfft((_POLE**2 + squares) * np.exp(-squares / 2)).real / len(squares)
    return [math.sqrt(2 * math.pi) * value for value in series[_TERM_COUNT:0:-1].tolist()]


_MILLS_COEFFICIENTS = _compute_mills_coefficients()


def compute_mills_ratio(x: Any) -> Any:
    """Return Φ(-x) / φ(x) for x ≥ 0, an array or a tensor, by Weideman's rational series."""
    reciprocal = 1 / (_POLE + x)
    argument, polynomial = (_POLE - x) * reciprocal, 0 * x
    for coefficient in _MILLS_COEFFICIENTS:
        polynomial *= argument
        polynomial += coefficient
    return (polynomial * reciprocal + 1) * reciprocal


def compute_digamma_remainder(x: Array) -> Array:
    """Return ψ(x) - log x for x > 0, by recurrence and the asymptotic series."""
    shifted = x + _DIGAMMA_SHIFT
    recurrence = np.log1p(_DIGAMMA_SHIFT / x) - sum(1 / (x + k) for k in range(_DIGAMMA_SHIFT))
    return np.asarray(recurrence - 0.5 / shifted - np.polyval(_DIGAMMA_SERIES, shifted**-2.0))
