"""One wrong answer and its problem in standardised coordinates, with a budget for the search."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regbench.evaluation.diagnosis.cause import Experiment
from regbench.evaluation.diagnosis.hypothesis import Hypothesis, TrainingData, build_penalty_terms
from regbench.evaluation.diagnosis.losses import Loss, differentiate_squared, get_family_loss
from regbench.evaluation.diagnosis.remedies import read_declared_penalty
from regbench.formatting import join_names
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Fit
from regbench.reference.families import get_likelihood
from regbench.results.cause_kinds import CauseKind

# Work is counted in array-element operations, so that a diagnosis does not depend on the clock.
BASE_WORK_BUDGET = 1_000_000_000
HESSIANS_IN_BUDGET = 4  # added to the base, so that a large problem is searched too
MAX_SORTED_CELLS = 500_000  # a larger X is not sorted by column
RANK_TOLERANCE = 1e-11  # Hessian eigenvalues below this fraction of the largest are ignored


class BudgetExhaustedError(Exception):
    """The search has used its work budget."""


class Modes(NamedTuple):
    """The Hessian's eigenvectors in the coordinates that a solver trains, by falling curvature."""

    vectors: Array  # (parameter_count, mode_count), of unit length in the Hessian's norm
    duals: Array  # the same shape: the coordinates of a parameter vector b are b @ duals
    curvatures: Array  # the eigenvalues
    origin: Array  # the solver's initial point
    is_standardized: bool


class SearchContext:
    """`answer` and `exact` are parameter vectors; see `hypothesis` for the coordinates.

    `raw_answer` and `raw_exact` are (intercept, *coef). For least squares, `problem` has the
    target y - `offset`, and an offset of zero. `half_units` is `PrintedRounding.coef`.
    """

    def __init__(
        self,
        problem: Problem,
        fit: Fit,
        raw_exact: Array,
        dtype: str,
        experiment: Experiment | None = None,
        half_units: Array | None = None,
    ) -> None:
        self.family, self.offset = problem.model.family, problem.offset
        if self.family.is_least_squares and self.offset is not None:
            problem = replace(problem, y=problem.y - self.offset, offset=0 * self.offset)
        self.problem, self.fit, self.dtype, self.experiment = problem, fit, dtype, experiment
        self.row_count, self.parameter_count = len(problem.y), len(problem.terms) + 1
        self.total_weight, weights = problem.total_weight, problem.row_weights
        design = np.ones((self.row_count, self.parameter_count), order="F")
        _, self.mean, self.scale = problem.design.standardize(
            weights, problem.intercept, out=design[:, 1:]
        )
        self.data = TrainingData(design, problem.y, weights, problem.row_offsets)
        self.raw_answer, self.raw_exact = get_raw_parameters(fit), raw_exact
        # A constant column of X is zero in `design`, and can hold the model's intercept.
        is_constant = ~design[:, 1:].any(axis=0) & (self.mean != 0)
        self._holds_intercept = is_constant & (not fit.intercept)
        self.raw_answer[0] += self.raw_answer[1:] @ (self.mean * self._holds_intercept)
        self.raw_answer[1:][self._holds_intercept] = 0
        self.answer, self.exact = self.from_raw(self.raw_answer), self.from_raw(raw_exact)

        self._half_units = half_units

        self._hessian_work = design.size * (5 + self.parameter_count / 12)
        self.reset_budget()
        self._gradients: dict[tuple[TrainingData, Loss, bytes], tuple[Array, float]] = {}
        self._gram_matrices: dict[TrainingData, Array] = {}
        self._whitening_matrices: dict[bytes, Array] = {}

    def reset_budget(self) -> None:
        self.remaining_work = BASE_WORK_BUDGET + HESSIANS_IN_BUDGET * self._hessian_work

    def spend_work(self, operation_count: float) -> None:
        self.remaining_work -= operation_count
        if self.remaining_work < 0:
            raise BudgetExhaustedError

    def from_raw(self, raw: Array) -> Array:
        """Convert (intercept, *coef) to standardised coordinates."""
        return np.concatenate([[raw[0] + self.mean @ raw[1:]], raw[1:] * self.scale])

    def to_raw(self, parameters: Array) -> Array:
        coef = parameters[1:] / self.scale
        return np.concatenate([[parameters[0] - self.mean @ coef], coef])

    @cached_property
    def uncentering_matrix(self) -> Array:
        """Maps a parameter vector to u: the raw intercept, then the standardised slopes."""
        matrix = np.eye(self.parameter_count)
        matrix[0, 1:] = -self.mean / self.scale
        return matrix

    @cached_property
    def centering_matrix(self) -> Array:
        """The inverse of `uncentering_matrix`."""
        return 2 * np.eye(self.parameter_count) - self.uncentering_matrix

    @cached_property
    def column_moments(self) -> tuple[Array, Array]:
        """The unweighted mean and standard deviation, as `StandardScaler` computes them."""
        return self.problem.design.standardize(np.ones(self.row_count), centered=True)[1:]

    @cached_property
    def column_scalings(self) -> dict[str, tuple[Array, Array]]:
        """Each usual scaler's (center, scale), by the name of the scale. A zero scale is 1."""
        X, (mean, std) = self.problem.design.to_dense(), self.column_moments
        low, high, zero = X.min(axis=0), X.max(axis=0), 0 * mean
        correction = math.sqrt(self.row_count / max(self.row_count - 1, 1))
        scalings = {
            "standard deviation": (mean, std),
            "standard deviation with ddof=1": (mean, std * correction),
            "variance": (mean, std**2),
            "range": (low, high - low),
            "largest absolute value": (zero, np.maximum(high, -low)),
            "root mean square": (zero, np.hypot(mean, std)),
            "Euclidean norm": (zero, np.hypot(mean, std) * math.sqrt(self.row_count)),
            "mean": (zero, np.abs(mean)),
        }
        if (weights := self.problem.weights) is not None:
            weighted_std = self.problem.design.compute_column_scales(weights)
            scalings["weighted standard deviation"] = self.mean, weighted_std
        if X.size <= MAX_SORTED_CELLS:
            first, median, third = np.quantile(X, [0.25, 0.5, 0.75], axis=0)
            scalings["interquartile range"] = median, third - first
        return {name: (c, np.where(s > 0, s, 1.0)) for name, (c, s) in scalings.items()}

    @cached_property
    def penalty_factors(self) -> Array:
        """The `PenaltyTerm.factors` of the requested penalty."""
        return np.append(0.0, self.problem.penalty_scales / self.scale)

    def compute_total_exposure(self, data: TrainingData) -> float:
        """Return scikit-learn's total weight, which has a log link's offset in the weights."""
        if not self.family.has_log_link:
            return float(data.weights.sum())
        compute_curvature = get_likelihood(self.family).compute_curvature
        zeros = np.zeros(self.row_count)
        return float(
            data.weights @ (compute_curvature(zeros + data.offset) / compute_curvature(zeros))
        )

    @cached_property
    def correct_hypothesis(self) -> Hypothesis:
        """The requested objective, to which faults are applied."""
        terms = build_penalty_terms(self.problem.model.penalty, self.penalty_factors)
        empty_mask = np.zeros(self.parameter_count, bool)
        fixed_mask = np.append(not self.problem.intercept, self._holds_intercept)
        loss = get_family_loss(self.family)
        return Hypothesis(self.data, loss, terms, self.answer, fixed_mask, empty_mask)

    def has_other_penalty(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.penalty is not self.correct_hypothesis.penalty

    @cached_property
    def declares_requested_penalty(self) -> bool:
        """A printed table does not name its penalty. The SGD adapters build the requested one."""
        declared = read_declared_penalty(self.fit) if self._half_units is None else None
        if declared is None:
            return self.fit.estimator == "regbench.SGDBackend"
        own = declared.to_sum(self.total_weight)
        requested = self.problem.model.penalty.to_sum(self.total_weight)
        return np.allclose([own.l1, own.l2], [requested.l1, requested.l2], atol=0)

    def contradicts_declaration(self, hypothesis: Hypothesis) -> bool:
        """Other weights or column scales can still multiply alpha by a conventional factor."""
        if not (self.declares_requested_penalty and self.has_other_penalty(hypothesis)):
            return False
        fitted_kinds = [CauseKind.ALPHA_SCALED] * hypothesis.free_parameter_count
        return hypothesis.has_fault(CauseKind.SHRUNK, CauseKind.DEFAULT_PENALTY, *fitted_kinds)

    def compute_row_derivatives(
        self, data: TrainingData, loss: Loss, parameters: Array
    ) -> tuple[Array, Array]:
        """Return each row's weighted loss derivative and curvature."""
        self.spend_work(data.design.size + 20 * self.row_count + 20_000)
        derivative, curvature = loss(data.design @ parameters + data.offset, data.y)
        return data.weights * derivative, data.weights * curvature

    def compute_gradient(
        self, data: TrainingData, loss: Loss, parameters: Array
    ) -> tuple[Array, float]:
        """Return the gradient of the mean loss, and the mean curvature of the rows."""
        key = (data, loss, parameters.tobytes())
        if key not in self._gradients:
            derivative, curvature = self.compute_row_derivatives(data, loss, parameters)
            total = data.weights.sum()
            self.spend_work(data.design.size)
            self._gradients[key] = derivative @ data.design / total, curvature.sum() / total
        return self._gradients[key]

    def compute_hessian(self, data: TrainingData, loss: Loss, parameters: Array) -> Array:
        """Return the Hessian of the mean loss."""
        if loss is differentiate_squared and data in self._gram_matrices:
            return self._gram_matrices[data]
        curvature = self.compute_row_derivatives(data, loss, parameters)[1]
        self.spend_work(self._hessian_work)
        weighted = data.design * np.sqrt(curvature / data.weights.sum())[:, None]
        hessian: Array = weighted.T @ weighted
        if loss is differentiate_squared:
            self._gram_matrices[data] = hessian
        return hessian

    def compute_penalty_diagonal(self, hypothesis: Hypothesis, power: int) -> Array:
        """Return the coefficient of |u|^power / power in the mean objective, for each u."""
        diagonal = np.zeros(self.parameter_count)
        for term in hypothesis.penalty:
            if term.power == power:
                diagonal += term.get_mean_size(hypothesis.data.weights.sum()) * term.factors**power
        return diagonal

    def compute_subgradient(self, hypothesis: Hypothesis) -> Array:
        """Return the least subgradient of the mean objective at `answer`."""
        l1, l2 = (self.compute_penalty_diagonal(hypothesis, power) for power in (1, 2))
        answer = self.answer
        gradient = self.compute_gradient(hypothesis.data, hypothesis.loss, answer)[0] + l2 * answer
        gradient += np.where(answer == 0, np.clip(-gradient, -l1, l1), l1 * np.sign(answer))
        return np.asarray(gradient)

    def iter_modes(self, hessian: Array, optimum: Array, has_intercept: bool) -> Iterator[Modes]:
        """Decompose `hessian` for a solver on raw, standardised or centred columns."""
        values, vectors = np.linalg.eigh(hessian)
        factor = (vectors * np.sqrt(np.maximum(values, 0))).T
        identity, zero = np.eye(self.parameter_count), np.zeros(self.parameter_count)
        raw_basis = self.centering_matrix * np.append(1.0, self.scale)
        solvers = [(raw_basis[:, 1:], zero, False), (self.centering_matrix[:, 1:], zero, True)]
        if has_intercept:
            center = identity[0] * optimum[0]  # if y was centred, no intercept was trained
            solvers = [(raw_basis, zero, False), (identity, zero, True)]
            slopes = identity[:, 1:]
            solvers += [(slopes, center, True), (slopes * self.scale, center, False)]
        for basis, origin, is_standardized in solvers:
            left, roots, right = np.linalg.svd(factor @ basis, full_matrices=False)
            if (is_kept := roots > 1e-12 * roots[0]).any():  # otherwise every column is constant
                left, roots, right = left[:, is_kept], roots[is_kept], right[is_kept]
                modes = basis @ right.T / roots
                yield Modes(modes, factor.T @ left, roots**2, origin, is_standardized)

    @cached_property
    def modes(self) -> list[Modes]:
        """Those of the requested objective."""
        return list(self.iter_modes(self.hessian, self.exact, self.problem.intercept))

    @cached_property
    def _loss_hessian(self) -> Array:
        return self.compute_hessian(self.data, self.correct_hypothesis.loss, self.exact)

    @cached_property
    def hessian(self) -> Array:
        """The Hessian of the requested objective at the exact solution."""
        l2 = self.compute_penalty_diagonal(self.correct_hypothesis, 2)
        return np.asarray(self._loss_hessian + np.diag(l2))

    def compute_excess_loss(self, error: Array) -> float:
        """Return the rise of the mean objective, to second order, at `exact` + `error`."""
        return float(error @ self.hessian @ error / 2)

    @cached_property
    def eigensystem(self) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors of the loss's Hessian, in the identifiable directions."""
        return self._decompose_symmetric(self._loss_hessian)

    def compute_whitening_matrix(self, active_mask: Array) -> Array:
        """Return W such that ‖W g‖ is the size of a Newton step for gradient g, in the H norm.

        The step changes only the parameters in `active_mask`. H is `hessian`.
        """
        key = active_mask.tobytes()
        if key not in self._whitening_matrices:
            identity = np.eye(self.parameter_count)
            basis = (identity if active_mask[0] else self.centering_matrix)[:, active_mask]
            restricted = basis.T @ self.hessian @ basis
            norms = np.sqrt(restricted.diagonal()) + 1e-300
            values, vectors = self._decompose_symmetric(restricted / norms / norms[:, None])
            self._whitening_matrices[key] = (vectors / np.sqrt(values)).T @ (basis / norms).T
        return self._whitening_matrices[key]

    def _decompose_symmetric(self, matrix: Array) -> tuple[Array, Array]:
        self.spend_work(len(matrix) ** 3 / 2)
        values, vectors = np.linalg.eigh(matrix)
        is_kept = values > RANK_TOLERANCE * values.max(initial=0)
        return values[is_kept], vectors[:, is_kept]

    def project_identifiable(self, parameters: Array) -> Array:
        """Remove the components of `parameters` that change no fitted value."""
        vectors = self.eigensystem[1]
        if vectors.shape[1] == self.parameter_count:
            return parameters
        return np.asarray(vectors @ (parameters @ vectors))

    def compute_fitted_norm(self, parameters: Array) -> float:
        """Return the root mean square of the linear predictor, weighted by curvature."""
        values, vectors = self.eigensystem
        return compute_norm(np.sqrt(values) * (parameters @ vectors))

    @cached_property
    def error(self) -> Array:
        return self.project_identifiable(self.answer - self.exact)

    @cached_property
    def rounding_noise(self) -> float:
        """The change in a parameter that rounding of the answer alone can cause."""
        is_float32 = (self.raw_answer.astype("float32") == self.raw_answer).all()
        eps = np.finfo("float32" if is_float32 and self.raw_answer.any() else self.dtype).eps
        terms = np.abs(self.raw_answer[1:]) @ (np.abs(self.mean) + self.scale)
        return 2 * float(eps) * float(abs(self.raw_answer[0]) + terms)

    def is_within_printed_digits(self, difference: Array) -> bool:
        """Return whether the answer is printed, and `difference` is within each last digit."""
        if self._half_units is None:
            return False
        raw = self.to_raw(difference)[-len(self._half_units) :]
        return bool((np.abs(raw) <= 2 * self._half_units + self.rounding_noise).all())

    def format_terms(self, mask: Array) -> str:
        """Return the names of the parameters in `mask`, whose index 0 is the intercept."""
        terms, indexes = self.problem.terms, np.flatnonzero(mask)
        return join_names([repr(terms[i - 1]) if i else "the intercept" for i in indexes])


def get_raw_parameters(fit: Fit) -> Array:
    return np.append(fit.intercept, fit.coef).astype(float)


def compute_norm(vector: Array) -> float:
    """Return the Euclidean norm, without overflow in the squares."""
    return math.hypot(*vector.tolist())
