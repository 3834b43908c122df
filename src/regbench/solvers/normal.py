"""The direct solution of the shifted normal equations, with an estimate of its error.

These functions are shared by every set of kernels: they run on NumPy arrays, on PyTorch tensors,
and compiled by Numba, so they use only operators and methods that all three provide.
"""

from __future__ import annotations

from typing import Any, NamedTuple

EPS = 2.0**-52
EPS_BY_DTYPE = {"float64": EPS, "float32": 2.0**-23}


class DirectSolution(NamedTuple):
    """A Cholesky solution. Errors are in effects: coefficients times their columns' norms."""

    combination: Any  # (width,), of the residual
    factor: Any  # (width, width); factor.T @ factor inverts the Gram matrix of the active columns
    scale: float  # the largest effect, which errors are relative to
    inverse_norm: float  # bounds the rows of G⁻¹ for the slopes, with G scaled to a unit diagonal
    inverse_trace: float  # of the same G⁻¹; bounds the condition number up to the width
    effect_norm: float
    rank_sensitivity: float  # a relative input error of its reciprocal could make G singular
    min_square: float  # the range of the Gram matrix's diagonal
    max_square: float

    def estimate_error(self, eps: float) -> float:
        """Return the first-order error of the effects, for relative errors `eps` in G."""
        return 2 * eps * self.inverse_norm * self.effect_norm


def compute_dot(left: Any, right: Any) -> Any:
    """Return left @ right. Numba overloads it, since its own `@` requires SciPy."""
    return left @ right


def solve_with_factor(
    gram: Any, squares: Any, factor: Any, variances: Any, shift: Any, penalty: Any
) -> DirectSolution:
    """Solve the normal equations from an inverse Cholesky factor.

    `squares` is the diagonal of `gram`, and `variances` that of factor.T @ factor. A `factor` that
    contains NaN gives NaN estimates, which fail every comparison.
    """
    combination = -compute_dot(compute_dot(factor, gram[-1]), factor)
    combination[-1] = 1.0
    # An explicit inverse is less accurate than a triangular solve, until it is corrected once.
    gradient = compute_dot(gram, combination) + penalty * combination
    combination -= compute_dot(compute_dot(factor, gradient), factor)

    total_weight, sums, squared_combination = gram[0, 0], gram[0], combination * combination
    centered_effects = squared_combination * (squares - sums / total_weight * sums)
    centered_effects[-1] *= 1e-6
    inflations = variances[1:] * (squares + penalty)[1:]
    slope_trace = inflations.sum()
    # The same trace for the unshifted columns' norms, within a factor of 2.
    stored_trace = slope_trace + total_weight * compute_dot(variances * shift, shift)
    return DirectSolution(
        combination,
        factor,
        float(centered_effects.max() ** 0.5),
        float((inflations.max() * slope_trace) ** 0.5),
        float(slope_trace + variances[0] * total_weight),
        float(compute_dot(squared_combination, squares) ** 0.5),
        float(3 * (len(shift) * stored_trace) ** 0.5),
        float(squares.min()),
        float(squares.max()),
    )


def compute_accurate_dot(left: Any, right: Any) -> float:
    """Return the dot product of two sequences as if in twice the precision of float64.

    This is Dot2 of Ogita, Rump and Oishi, with Veltkamp's splitting for the exact products.
    """
    total = compensation = 0.0
    for a, b in zip(left, right):
        if b == 0:  # an unused entry of `left` could overflow the splitting
            continue
        product, scaled_a, scaled_b = a * b, a * (2.0**27 + 1), b * (2.0**27 + 1)
        a_high, b_high = scaled_a - (scaled_a - a), scaled_b - (scaled_b - b)
        a_low, b_low = a - a_high, b - b_high
        compensation += a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        updated = total + product
        added = updated - total
        compensation += (total - (updated - added)) + (product - added)
        total = updated
    return total + compensation
