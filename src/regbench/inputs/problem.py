"""A regression problem: validated float64 data, and the model to fit to it."""

import copy
import hashlib
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from regbench.errors import InputError, format_option
from regbench.inputs.design import Design, convert_to_csr
from regbench.inputs.selection import Selection
from regbench.inputs.validation import check_finite, check_row_values, check_size
from regbench.protocol import Array, Fit, Model

if TYPE_CHECKING:
    from pandas import DataFrame

_ROW_FIELDS = ("X", "y", "weights", "offset", "trials")


@dataclass(frozen=True)
class TermFactor:
    """One factor of a term. An interaction term is the product of several."""

    expression: str  # such as "age", "log(age)", "region" or "C(region)"
    columns: tuple[str, ...]  # the source columns that the expression reads
    level: str | None = None  # the level that the factor indicates, if it is categorical


@dataclass(frozen=True)
class CategoricalCoding:
    """The coding of one categorical factor."""

    column: str
    levels: tuple[str, ...]  # those in the complete rows, in coding order
    baseline: str | None  # `levels[0]`, if a term omits its indicator
    contrasts: str = "treatment"  # any other has numeric `TermFactor`s, such as "g.L"


class SourceTable(Protocol):
    """The table that a problem was built from. Rows are identified by `Problem.row_numbers`."""

    def to_frame(self, row_numbers: Array, names: list[str] | None) -> "DataFrame":
        """Return those rows of the named columns, or of all columns, in the table's order."""

    def get_level_codes(self, name: str) -> dict[str, float]:
        """Map each level of a labelled or numeric category to its code; otherwise return {}."""

    def get_visible_row_number(self, row_number: int) -> int:
        """Return the number that an editor or a spreadsheet shows beside that row."""


@dataclass(frozen=True, eq=False)
class Concentration:
    """What remains of the fixed effects in a problem whose columns are residualised on them."""

    source: "Problem"  # with the effects, on the same rows
    rank: int = 0  # of their indicators
    null_deviance: float | None = None  # of the effects alone, for a GLM


@dataclass(frozen=True, eq=False)
class Problem:
    """Complete rows only. `X` and `terms` exclude the intercept."""

    name: str
    X: Any  # (row_count, term_count): an ndarray, or SciPy sparse, which becomes a `csr_array`
    y: Array  # (row_count,)
    terms: tuple[str, ...]
    target: str = "y"
    intercept: bool = True
    weights: Array | None = None  # (row_count,)
    model: Model = field(default_factory=Model)
    notes: tuple[str, ...] = ()  # what was excluded or converted, and why
    missing: Mapping[str, int] = field(default_factory=dict)  # missing cells, by source column
    private: bool = True  # a user's own data: results hold no row of it without --points
    row_numbers: Array | None = None  # each row's position among the source's data rows, from 1
    test: "Problem | None" = None  # held-out rows
    offset: Array | None = None  # (row_count,), added to the linear predictor
    clusters: Array | None = None  # (row_count, 1 or 2) int64 codes from 0, for standard errors
    term_factors: Mapping[str, tuple[TermFactor, ...]] = field(default_factory=dict)  # by term
    codings: Mapping[str, CategoricalCoding] = field(default_factory=dict)  # by expression
    source: SourceTable | None = field(default=None, repr=False)
    is_unencoded: bool = False  # True if only `to_source_frame` has the features; X is their hash
    inputs: "Problem | None" = None  # if X is a pipeline's output, what the pipeline receives
    source_fingerprint: str = ""  # for a pipeline: the input fingerprint of the untransformed data
    trials: Array | None = None  # (row_count,), of a cbind() target; a factor of `weights`
    # Fixed effects: (row_count, 1 to 3) int64 codes from 0. They replace the intercept.
    absorbed: Array | None = None
    absorbed_names: tuple[str, ...] = ()
    concentration: Concentration | None = None  # replaces `absorbed` in the reference's problem
    start: Fit | None = None  # an answer that may be near the optimum; it only saves iterations
    # Set from `X`. `replace` keeps it if X is unchanged, so X is checked and summarised once.
    design: Design = field(default=Design(None), repr=False)

    def __post_init__(self) -> None:
        row_count, term_count = self.X.shape
        if row_count == 0:
            raise InputError(f"{self.name}: no rows to fit.")
        if term_count == 0:
            raise InputError(f"{self.name}: no usable feature.")
        is_sparse = not isinstance(self.X, np.ndarray)
        check_size(self.name, row_count, term_count, self.X.nnz if is_sparse else None)
        check_row_values(self)
        if self.design.values is not self.X:
            object.__setattr__(self, "X", convert_to_csr(self.X) if is_sparse else self.X)
            check_finite(self, self.X, self.terms)
            object.__setattr__(self, "design", Design(self.X))

    @cached_property
    def shared_values(self) -> dict[Hashable, Any]:
        """What does not depend on alpha. `replace_alpha` shares it, and `replace` discards it."""
        return {}

    def compute_once[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which must not depend on alpha, from `shared_values` if possible."""
        if key not in self.shared_values:
            self.shared_values[key] = compute()
        return cast(T, self.shared_values[key])

    def replace_alpha(self, alpha: float) -> "Problem":
        problem, test = copy.copy(self), self.test and self.test.replace_alpha(alpha)
        model = replace(self.model, alpha=alpha)
        vars(problem).update(model=model, test=test, shared_values=self.shared_values)
        return problem

    @property
    def fold_parent(self) -> "Problem | None":
        """For a result of `iter_folds`, the problem that has its rows and those of `test`."""
        return self.shared_values.get("fold_parent")

    @cached_property
    def row_weights(self) -> Array:
        """`weights`, or ones if the problem is unweighted."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return float(self.row_weights.sum())

    @property
    def absorbed_rank(self) -> int:
        """The degrees of freedom that concentrated fixed effects have used."""
        return self.concentration.rank if self.concentration else 0

    @property
    def row_offsets(self) -> Array | float:
        """`offset`, or zero if the problem has none."""
        return 0.0 if self.offset is None else self.offset

    @cached_property
    def penalty_scales(self) -> Array:
        """The penalty applies to `coef` times these: ones, unless the model has `standardize`."""
        if self.model.standardize:
            compute_scales = partial(self.design.compute_column_scales, self.row_weights)
            return self.compute_once("penalty_scales", compute_scales)
        return np.ones(len(self.terms))

    def check_target_range(self) -> None:
        """Raise `InputError` if a fitted or held-out target is outside the family's range."""
        target_range = self.model.family.target_range
        for rows in filter(None, (self, self.test)):
            if not (is_valid := target_range.contains(rows.y)).all():
                index = int(is_valid.argmin())
                raise InputError(
                    f"{self.name}: {self.target!r} is {rows.y[index]:g} in row "
                    f"{rows.get_visible_row_number(index)}, but "
                    f"{format_option('model', self.model.kind)} needs {target_range.description}. "
                    f"Recode the column, or choose another {format_option('target')} or "
                    f"{format_option('model')}."
                )

    @property
    def source_row_numbers(self) -> Array:
        return np.arange(1, len(self.y) + 1) if self.row_numbers is None else self.row_numbers

    def get_visible_row_number(self, index: int) -> int:
        """Return the number that the user sees beside row `index` of `X`, for messages."""
        row_number = int(self.source_row_numbers[index])
        return self.source.get_visible_row_number(row_number) if self.source else row_number

    def get_term_factors(self, term: str) -> tuple[TermFactor, ...]:
        """Return the factors whose product is `term`."""
        return self.term_factors.get(term, (TermFactor(term, (term,)),))

    @property
    def feature_columns(self) -> list[str]:
        """The source columns that the terms read."""
        if not self.term_factors:
            return list(self.terms)
        factors = (factor for term in self.terms for factor in self.get_term_factors(term))
        return list(dict.fromkeys(column for factor in factors for column in factor.columns))

    def to_source_frame(self, all_columns: bool = False) -> "DataFrame":
        """Return the source's `feature_columns` on this problem's rows, before any coding.

        `all_columns` adds the target and every other column. Columns that came from pandas keep
        their labels and dtypes. The index is 0 to row_count - 1.
        """
        if self.source is not None:
            names = None if all_columns else self.feature_columns
            return self.source.to_frame(self.source_row_numbers, names)
        import pandas as pd

        frame = pd.DataFrame(self.design.to_dense(), columns=list(self.terms), copy=True)
        if all_columns:
            frame[self.target] = self.y
        return frame

    @property
    def fingerprint(self) -> str:
        """A hash of the fitted values that does not depend on their memory layout.

        A sparse X that fits the dense reference has the hash of its dense form.
        """
        return self.compute_once("fingerprint", self._compute_fingerprint)

    def _compute_fingerprint(self) -> str:
        header: tuple[object, ...] = (self.X.shape, self.intercept)
        if self.offset is not None:  # distinguishes an offset from weights with the same values
            header += ("offset",)
        digest = hashlib.sha256(repr(header).encode())
        X = self.X
        arrays = [self.design.to_dense()] if self.design.fits_dense_reference else None
        arrays = arrays or [X.indptr, X.indices, X.data]
        for values in (*arrays, *(getattr(self, name) for name in _ROW_FIELDS[1:])):
            if values is not None:
                for start in range(0, len(values), 4096):
                    digest.update(np.ascontiguousarray(values[start : start + 4096], "<f8").data)
        if self.absorbed is not None:
            digest.update(self.absorbed.astype("<i8").tobytes())
        return digest.hexdigest()[:32]

    def compute_input_fingerprint(self) -> str:
        """Hash every number that affects a result: fitted rows, held-out rows and clusters."""
        digest = hashlib.sha256(self.fingerprint.encode())
        if self.test:
            digest.update(self.test.fingerprint.encode())
        if self.clusters is not None:
            digest.update(self.clusters.astype("<i8").tobytes())
        return self.source_fingerprint or digest.hexdigest()[:32]

    def select_rows(self, rows: Array | slice, **changes: Any) -> "Problem":
        """Return the problem on `rows` (indexes, a mask or a slice). Level codes are renumbered."""
        arrays = {name: getattr(self, name) for name in _ROW_FIELDS[1:]}
        selected = {name: values[rows] for name, values in arrays.items() if values is not None}
        selected["design"] = design = self.design.select_rows(rows)
        selected["X"] = design.values
        for name in ("clusters", "absorbed"):
            if (codes := getattr(self, name)) is not None:
                selected[name] = encode_clusters(list(codes[rows].T))
        return replace(self, row_numbers=self.source_row_numbers[rows], **selected, **changes)

    def drop_zero_weights(self) -> "Problem":
        if self.weights is None or self.weights.all():
            return self
        indexes = np.flatnonzero(self.weights)
        if not len(indexes):
            raise InputError(f"{self.name}: every weight is zero, so there are no rows to fit.")
        note = f"Left out {len(self.y) - len(indexes):,} row(s) with a weight of zero."
        return self.select_rows(indexes, notes=(*self.notes, note))

    def split_test_rows(self, test_size: float, seed: int) -> "Problem":
        """Hold out the same rows as scikit-learn's `train_test_split`."""
        test_count = math.ceil(test_size * len(self.y))
        if test_count >= len(self.y):
            option = format_option("test_size", test_size)
            raise InputError(f"{self.name}: {option} leaves no rows to fit.")
        order = np.random.RandomState(seed).permutation(len(self.y))
        test = self.select_rows(order[:test_count])
        return self.select_rows(order[test_count:], test=test)

    def iter_folds(self, count: int) -> Iterator["Problem"]:
        """Yield the folds of scikit-learn's `KFold(count)`: contiguous, not shuffled."""
        if count > len(self.y):
            option = format_option("cv", count)
            raise InputError(f"{self.name}: {option} is more than its {len(self.y)} rows.")
        size, remainder = divmod(len(self.y), count)
        for start, stop in pairwise(k * size + min(k, remainder) for k in range(count + 1)):
            test = self.select_rows(slice(start, stop))
            fold = self.select_rows(np.r_[:start, stop : len(self.y)], test=test)
            fold.shared_values["fold_parent"] = self
            yield fold


def encode_clusters(label_columns: list[Array]) -> Array:
    """Return consecutive int64 codes from 0, with shape (row_count, len(label_columns))."""
    codes = [np.unique(labels, return_inverse=True)[1] for labels in label_columns]
    return np.column_stack(codes).astype(np.int64, copy=False)


@dataclass(frozen=True)
class Dataset:
    """A named source of one problem. A suite is a mapping from names to datasets."""

    description: str
    load: Callable[[Selection], Problem]
    shape: tuple[int, int] | None = None  # (row_count, term_count), in a scaling study
    model: Model = field(default_factory=Model)  # fitted unless the request names a model
    load_unencoded: Callable[[Selection], Problem] | None = None  # a user's table, for a pipeline
