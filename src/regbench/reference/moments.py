"""A problem's exact weighted means and covariances."""

from fractions import Fraction
from functools import cached_property, partial

import numpy as np

from regbench.inputs.problem import Problem
from regbench.penalties import Penalty
from regbench.protocol import Array
from regbench.reference.double_double import add_floats
from regbench.reference.fixed_point import BITS, ONE, SymmetricOperator, to_floats
from regbench.reference.gram import FactoredGram, Gram, Rows, SplitTargetGram, compute_exact_gram
from regbench.reference.norms import compute_root_mean_square
from regbench.reference.rank import BINARY_ROUNDING, estimate_input_errors
from regbench.reference.rational import (
    RationalVector,
    compute_square_root,
    get_binary_exponent,
    power_of_two,
    to_fractions,
)

MAX_EXPLICIT_TERMS = 128  # above this, the covariance is not expanded into Python integers
_LAST_ROW = slice(-1, None)

type _AnyGram = Gram | FactoredGram | SplitTargetGram


def split_target(problem: Problem) -> tuple[Array, Array | float]:
    """Return y - offset in float64, and what that rounding omits."""
    return (problem.y, 0.0) if problem.offset is None else add_floats(problem.y, -problem.offset)


def _select_inputs(problem: Problem, is_split: bool, columns: Array | slice = slice(None)) -> Rows:
    """With `is_split`, the rounding error of y - offset follows the `columns` of X."""
    X, (target, remainder) = problem.design.to_dense()[:, columns], split_target(problem)
    return np.column_stack([X, remainder]) if is_split else X, target, problem.weights


def _build_gram(problem: Problem, is_factored: bool, columns: Array | slice) -> _AnyGram:
    is_split = bool(np.any(split_target(problem)[1]))
    build_gram = FactoredGram if is_factored else compute_exact_gram
    gram = build_gram(*_select_inputs(problem, is_split, columns))
    return SplitTargetGram(gram) if is_split else gram


def _compute_shared_gram(problem: Problem, is_factored: bool) -> _AnyGram:
    """All alphas share the matrix. A fold's is its parent's minus that of its held-out rows."""

    def compute_gram() -> _AnyGram:
        parent, test = problem.fold_parent, problem.test
        if is_factored or not (parent and test and parent.design.fits_dense_reference):
            return _build_gram(problem, is_factored, slice(None))
        total = _compute_shared_gram(parent, is_factored=False)
        parts = total.parts if isinstance(total, SplitTargetGram) else total
        assert isinstance(parts, Gram)
        is_split = parts is not total
        gram = parts.subtract_rows(*(_select_inputs(rows, is_split) for rows in (test, problem)))
        return SplitTargetGram(gram) if is_split else gram

    return problem.compute_once(("gram", is_factored), compute_gram)


class _ColumnMoments:
    """Each column's own moments, which do not depend on alpha."""

    def __init__(self, problem: Problem, gram: _AnyGram | None, is_wide: bool) -> None:
        self.gram = gram = gram or _compute_shared_gram(problem, is_wide)
        self.covariances: dict[bytes, SymmetricOperator] = {}  # explicit ones, by their units
        exponents, (*totals, count) = gram.exponents[:-1], gram.get_rows(_LAST_ROW)[0]
        self.total_weight = count * power_of_two(gram.shift)
        sums = np.array(totals, object) * int(problem.intercept)
        self.exact_mean = RationalVector(sums, Fraction(1, count)).shift_entries(exponents)
        self.mean = self.exact_mean.to_floats()
        scales = [power_of_two(exponent) for exponent in exponents.tolist()]
        columns = list(zip(gram.compute_diagonal(), sums, scales, strict=False))
        squares = [Fraction(square, count) * scale**2 for square, _, scale in columns]
        variances = [
            Fraction(square * count - total**2, count**2) * scale**2
            for square, total, scale in columns
        ]
        self.std = np.array([compute_square_root(variance) for variance in variances])
        self.norm = np.array([compute_square_root(square) for square in squares])
        if problem.concentration:  # like a mean, the removed effects set the size of rounding
            source, weights = problem.concentration.source, problem.row_weights
            inputs = dict(zip(source.terms, source.design.to_dense().T, strict=True))
            originals = (*(inputs[term] for term in problem.terms), source.y)
            self.norm = np.array([compute_root_mean_square(x, weights) for x in originals])
        self.squares, self.variances = squares, variances
        self.target_variance = squares[-1] - (Fraction(totals[-1], count) * scales[-1]) ** 2


class Moments:
    """Moments of the columns [X, y - offset]. Without an intercept they are about zero.

    Fixed-point values refer to column j divided by 2 ** units[j], which has a variance near 1
    once the problem's L2 penalty is added. `has_full_rank` says that the rank rule has already been
    applied under other weights, so the rounding of the inputs makes no column dependent.
    `penalty_scales` replaces the problem's, for one whose weights are not the user's.
    `gram` replaces the exact Gram matrix.
    """

    def __init__(
        self,
        problem: Problem,
        has_full_rank: bool = False,
        penalty_scales: Array | None = None,
        gram: _AnyGram | None = None,
    ) -> None:
        self.problem, self._has_full_rank = problem, has_full_rank
        row_count, self.term_count = problem.design.shape
        self.is_wide = self.term_count > max(row_count, MAX_EXPLICIT_TERMS)
        self.target, self.target_remainder = split_target(problem)
        compute_columns = partial(_ColumnMoments, problem, gram, self.is_wide)
        columns = compute_columns() if gram else problem.compute_once("moments", compute_columns)
        self.gram = gram = columns.gram
        self.total_weight, self.exact_mean = columns.total_weight, columns.exact_mean
        self.mean, self.std, self.norm = columns.mean, columns.std, columns.norm
        squares, variances = columns.squares, columns.variances
        self.target_square, self.null_mse = squares[-1], variances[-1]
        self.target_variance = columns.target_variance

        penalty = problem.model.penalty
        penalty = Penalty(Fraction(penalty.alpha), Fraction(penalty.l1_ratio), penalty.is_summed)
        penalty = penalty.to_mean(self.total_weight)
        self.l1, self.l2 = Fraction(penalty.l1), Fraction(penalty.l2)
        self.penalty_scales = problem.penalty_scales if penalty_scales is None else penalty_scales
        self.exact_scales = RationalVector.from_floats(self.penalty_scales)

        ridges = [*(self.l2 * to_fractions(self.penalty_scales) ** 2), 0]
        penalized = [variance + ridge for variance, ridge in zip(variances, ridges, strict=True)]
        sizes = (variance or square for variance, square in zip(penalized, squares, strict=True))
        self.units = np.array([get_binary_exponent(size) // 2 for size in sizes])
        key = self.units.tobytes()
        self.covariance = columns.covariances.get(key) or self._build_covariance(gram, self.units)
        if self.term_count <= MAX_EXPLICIT_TERMS:  # otherwise it refers to this object
            columns.covariances[key] = self.covariance

    def _build_covariance(self, gram: _AnyGram, units: Array) -> SymmetricOperator:
        """Centre and scale: (count S - t tᵀ) / count², for Gram matrix S and column sums t."""
        sums = gram.get_rows(_LAST_ROW)[0]
        count, sums = sums[-1], sums[:-1] * int(self.problem.intercept)
        shifts = gram.exponents[:-1] - units
        lowest = min(0, int(shifts.min()))
        left_shifts, denominator = (shifts - lowest).astype(object), count**2 << (-2 * lowest)

        def compute_rows(indices: Array) -> Array:
            centered = gram.get_rows(indices)[:, :-1] * count - np.outer(sums[indices], sums)
            scaled = centered << (left_shifts[indices, None] + left_shifts + BITS)
            return np.asarray(scaled // denominator)

        def multiply_covariance(right: Array) -> Array:
            scaled = right.reshape(len(right), -1) << left_shifts[:, None]
            product = gram.multiply_integers(np.vstack([scaled, 0 * scaled[:1]]))
            centered = product[:-1] * count - np.outer(sums, product[-1])
            result: Array = (centered << (left_shifts[:, None] + BITS)) // denominator
            return result.reshape(right.shape)

        def approximate_covariance() -> Array:
            if self.is_wide and gram is self.gram:
                return np.asarray(self.standardized_rows.T @ self.standardized_rows)
            assert not isinstance(gram, FactoredGram)
            products = gram.compute_mean_products()
            means, squares = products[-1, :-1] * self.problem.intercept, products.diagonal()[:-1]
            scales = np.ldexp(1.0, shifts)
            covariance: Array = np.outer(-means, means)
            covariance += products[:-1, :-1]
            covariance *= scales
            covariance *= scales[:, None]
            # Centring in float64 cancels in columns that lie far from zero.
            if len(offset := np.flatnonzero(means**2 > 0.9 * squares)):
                covariance[offset] = to_floats(compute_rows(offset))
                covariance[:, offset] = covariance[offset].T
            return covariance

        if len(units) <= MAX_EXPLICIT_TERMS + 1:
            return SymmetricOperator.from_entries(compute_rows(np.arange(len(units))))
        return SymmetricOperator(len(units), multiply_covariance, approximate_covariance)

    def select_covariance(self, indices: Array) -> SymmetricOperator:
        """Return the covariance of the terms `indices`."""
        if not (self.is_wide and len(indices)):
            return self.covariance.select_submatrix(indices)
        gram = _build_gram(self.problem, False, indices)
        covariance = self._build_covariance(gram, self.units[np.append(indices, -1)])
        return covariance.select_submatrix(np.arange(len(indices)))

    @cached_property
    def target_covariance(self) -> Array:
        """Each term's covariance with the target: the right side of the normal equations."""
        target = np.array([0] * self.term_count + [ONE], object)
        return np.asarray(self.covariance.multiply(target)[:-1] >> BITS)

    @cached_property
    def input_errors(self) -> Array:
        if self._has_full_rank:
            errors = BINARY_ROUNDING * self.std[:-1]
        else:
            errors = estimate_input_errors(self.problem.design.to_dense(), self.norm[:-1])
        return np.asarray(np.ldexp(errors, -self.units[:-1]))

    @cached_property
    def mean_remainder(self) -> Array:
        """`exact_mean - mean`, which matters for columns that lie far from zero."""
        return (self.exact_mean - RationalVector.from_floats(self.mean)).to_floats()

    @cached_property
    def standardized_rows(self) -> Array:
        """A in float64, with shape (row_count, term_count + 1), such that AᵀA is `covariance`."""
        problem, weights = self.problem, self.problem.row_weights
        centered = np.column_stack([problem.design.to_dense(), self.target]) - self.mean
        centered -= self.mean_remainder
        centered[:, -1] += self.target_remainder
        return np.asarray(
            np.ldexp(centered, -self.units) * np.sqrt(weights / weights.sum())[:, None]
        )

    @property
    def penalty_diagonal(self) -> Array:
        """What the L2 penalty adds to the diagonal of `covariance`."""
        scales = self.exact_scales
        penalty = RationalVector(scales.integers**2, scales.scale**2 * self.l2)
        return penalty.shift_entries(BITS - 2 * self.units[:-1]).to_integers()

    def to_fixed_point(self, coef: RationalVector) -> Array:
        return coef.shift_entries(BITS + self.units[:-1] - self.units[-1]).to_integers()

    def from_fixed_point(self, fixed: Array) -> RationalVector:
        vector = RationalVector(fixed, Fraction(1, ONE))
        return vector.shift_entries(self.units[-1] - self.units[:-1])
