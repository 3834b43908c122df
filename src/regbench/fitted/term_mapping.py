"""Map another program's named terms to the problem's, as a change of basis."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from regbench.arrays import densify_if_small, is_sparse
from regbench.errors import InputError
from regbench.fitted.term_names import TermNameParser
from regbench.formatting import join_quoted_names
from regbench.protocol import MAX_TERMS, Array
from regbench.terms import Factor, TermStructure

_DEPENDENCE_TOLERANCE = 1e-7  # R's `lm` drops a column whose relative residual is below this
_LISTED_NAME_COUNT = 12


class UnmatchedTermsError(InputError):
    def __init__(self, unknown: Sequence[str], missing: Sequence[str]) -> None:
        def format_names(names: Sequence[str]) -> str:
            return join_quoted_names(names, _LISTED_NAME_COUNT) or "none"

        super().__init__(
            f"the terms do not match. Only in the model: {format_names(unknown)}. "
            f"Only in the data: {format_names(missing)}"
        )
        self.has_unknown_terms = bool(unknown)


@dataclass(frozen=True)
class TermMapping:
    """The model's design matrix is [1, X] @ matrix, so the problem's parameters are matrix @ b."""

    matrix: Array  # (1 + term_count, name_count), with the intercept's row first
    X: Array

    def convert_rows(self, rows: Array) -> Array:
        """Return the model's design matrix for `rows` of X, in their dtype."""
        return np.asarray(self.matrix[0] + rows @ self.matrix[1:], rows.dtype)

    def convert_estimates(self, estimates: Array) -> Array:
        """Return (intercept, *coef). NaN counts as 0 where it marks a linearly dependent term."""
        is_missing = np.isnan(estimates)
        if is_missing.any() and not is_missing.all():
            retained, dropped = self.matrix[:, ~is_missing], self.matrix[:, is_missing]
            if _are_dependent_in_data(self.X, dropped, retained).all():
                estimates = np.where(is_missing, 0.0, estimates)
        with np.errstate(invalid="ignore"):  # 0 × inf
            parameters: Array = np.where(self.matrix != 0, self.matrix * estimates, 0).sum(axis=1)
        return parameters


def _require_dense(X: Array) -> Array:
    """Return X as an array. A mapping is a dense matrix of terms × names."""
    if is_sparse(X := densify_if_small(X)) or X.shape[1] > MAX_TERMS:
        raise InputError(
            f"X has {X.shape[1]:,} sparse columns, too many to match by name. Pass the pair "
            "(intercept, coef), in the order of X's columns"
        )
    return np.asarray(X)


def map_by_position(X: Array, name_count: int, intercept_index: int | None) -> TermMapping:
    """Map estimates that follow X's columns, with an optional intercept at `intercept_index`."""
    X, term_count = _require_dense(X), X.shape[1]
    row_indexes = list(range(1, term_count + 1))
    if intercept_index is not None and name_count == term_count + 1:
        row_indexes.insert(intercept_index, 0)
    if len(row_indexes) != name_count:
        raise InputError(f"it has {name_count} parameter(s), but X has {term_count} column(s)")
    return TermMapping(np.eye(term_count + 1)[:, row_indexes], X)


def _are_generated_names(names: Sequence[str]) -> bool:
    """Whether `names` are those that statsmodels gives the columns of an array: x1, x2, ..."""
    slopes = [name for name in names if name != "const"]
    return slopes == [f"x{index + 1}" for index in range(len(slopes))]


def map_by_name(
    X: Array, structure: TermStructure, names: Sequence[str], within_X: Array | None = None
) -> TermMapping:
    """Map `names` in any supported spelling and with any baseline levels.

    An absent intercept is 0, and so is an absent term that is linearly dependent in `X`.
    With fixed effects, `within_X` is X with them projected out, and decides the dependence.
    Any other term that only one side has raises `UnmatchedTermsError`, unless `names` are
    statsmodels' generated ones and can be mapped by position.
    """
    basis = _TermBasis(X := _require_dense(X), structure)
    columns = [basis.express_term(name) for name in names]
    unknown = [name for name, column in zip(names, columns) if column is None]
    known = [(name, column) for name, column in zip(names, columns) if column is not None]
    name_by_column: dict[bytes, str] = {}
    for name, column in known:
        if (key := column.tobytes()) in name_by_column:
            raise InputError(f"{name_by_column[key]!r} and {name!r} name the same term")
        name_by_column[key] = name
    identity = np.eye(1 + len(structure.terms))
    spanning = np.column_stack([identity[0], *(column for _, column in known)])
    if (np.count_nonzero(spanning, axis=0) == 1).all():
        is_missing = ~spanning.any(axis=1)
    else:
        is_missing = np.abs(spanning @ np.linalg.pinv(spanning) - identity).max(axis=0) > 1e-9
    if is_missing.any() and not unknown:
        data = X if within_X is None else within_X
        is_missing[is_missing] = ~_are_dependent_in_data(data, identity[:, is_missing], spanning)
    if unknown and _are_generated_names(names) and len(names) - ("const" in names) == X.shape[1]:
        return map_by_position(X, len(names), names.index("const") if "const" in names else None)
    if unknown or is_missing.any():
        missing = [term for term, flag in zip(structure.terms, is_missing[1:]) if flag]
        raise UnmatchedTermsError(unknown, missing)
    return TermMapping(spanning[:, 1:], X)


def _are_dependent_in_data(X: Array, candidates: Array, retained: Array) -> Array:
    """For each column of [1, X] @ candidates, whether [1, X] @ retained spans it."""
    targets, design = (X @ matrix[1:] + matrix[0] for matrix in (candidates, retained))
    design = design / np.maximum(np.abs(design).max(axis=0), np.finfo(float).tiny)
    residuals = targets - design @ np.linalg.lstsq(design, targets, rcond=None)[0]
    limits = _DEPENDENCE_TOLERANCE * np.linalg.norm(targets, axis=0)
    is_dependent: Array = np.linalg.norm(residuals, axis=0) <= limits
    return is_dependent


class _TermBasis:
    """Expresses a product of factors as a linear combination of the intercept and the terms."""

    def __init__(self, X: Array, structure: TermStructure) -> None:
        self.structure = structure
        products = [(), *map(_sort_factors, structure.factors)]
        self.index_by_product = {product: index for index, product in enumerate(products)}
        self.index_by_name = {term: index for index, term in enumerate(structure.terms, 1)}
        self.expansions = [self._expand_product(product) for product in products]
        numeric = {f.expression for product in products for f in product if f.level is None}
        binary = [
            term
            for term, column in zip(structure.terms, X.T)
            if term in numeric and column[0] in (0, 1) and ((column == 0) | (column == 1)).all()
        ]
        self.parser = TermNameParser(numeric, binary, structure.levels)

    def _expand_product(self, factors: Sequence[Factor]) -> dict[tuple[Factor, ...], int]:
        """Return the product as a polynomial, with each baseline written as 1 - Σ other levels."""
        polynomial: dict[tuple[Factor, ...], int] = {(): 1}
        for factor in factors:
            levels = self.structure.levels.get(factor.expression)
            summands: list[tuple[tuple[Factor, ...], int]] = [((factor,), 1)]
            if levels is None and factor.level is not None:  # the zeros of a binary column
                summands = [((), 1), ((Factor(factor.expression),), -1)]
            elif levels is not None and factor.level == levels[0]:
                summands = [((), 1), *(((Factor(factor.expression, v),), -1) for v in levels[1:])]
            product: Counter[tuple[Factor, ...]] = Counter()
            for monomial, weight in polynomial.items():
                for extra, sign in summands:
                    product[_sort_factors(monomial + extra)] += weight * sign
            polynomial = dict(product)
        return polynomial

    @cached_property
    def _monomial_system(self) -> tuple[list[tuple[Factor, ...]], Array, Array]:
        """The monomials, the matrix that expands the basis in them, and its pseudo-inverse."""
        monomials = list(dict.fromkeys(key for terms in self.expansions for key in terms))
        matrix = np.array([[terms.get(key, 0.0) for terms in self.expansions] for key in monomials])
        matrix[:, 0] *= self.structure.has_intercept
        return monomials, matrix, np.linalg.pinv(matrix)

    def express_term(self, name: str) -> Array | None:
        """Return the weights, of shape (1 + term_count,), or None if `name` is not in the span."""
        index = self.index_by_name.get(name)
        if index is None:
            if (factors := self.parser.parse_name(name)) is None:
                return None
            index = self.index_by_product.get(_sort_factors(factors))
            # Without an intercept, a full set of indicators may stand for the model's.
            if index is None or (index == 0 and not self.structure.has_intercept):
                weights = self._solve_weights(self._expand_product(factors))
                if weights is not None or index is None:
                    return weights
        return np.eye(1, len(self.expansions), index).ravel()

    def _solve_weights(self, polynomial: dict[tuple[Factor, ...], int]) -> Array | None:
        monomials, matrix, inverse = self._monomial_system
        target = np.array([polynomial.get(key, 0.0) for key in monomials])
        weights: Array = np.round(inverse @ target, 9) + 0.0  # integers; + 0.0 removes -0.0
        is_spanned = set(polynomial) <= set(monomials) and np.allclose(matrix @ weights, target)
        return weights if is_spanned else None


def _sort_factors(factors: Sequence[Factor]) -> tuple[Factor, ...]:
    return tuple(sorted(factors, key=repr))
