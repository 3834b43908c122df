"""Diagnosis without a Hessian: gradients rank the hypotheses, and a solve confirms the best."""

import heapq
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import override

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.accuracy import (
    MAX_PENALIZED_TERM_ERROR,
    ErrorMetrics,
    has_row_outlier,
    measure_penalized_errors,
)
from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.causes import DIVERGED_ERROR, NOT_FINITE, REPORTED_FAILURE
from regbench.evaluation.diagnosis.context import SearchContext, get_raw_parameters
from regbench.evaluation.diagnosis.faults.constraints import vary_intercept
from regbench.evaluation.diagnosis.faults.data import flip_labels, vary_weights
from regbench.evaluation.diagnosis.faults.penalty import vary_penalty
from regbench.evaluation.diagnosis.hypothesis import Fault, Hypothesis, TrainingData
from regbench.evaluation.diagnosis.losses import Loss
from regbench.evaluation.diagnosis.precision import NARROW_FORMATS
from regbench.evaluation.diagnosis.remedies import get_convergence_remedy
from regbench.evaluation.diagnosis.stopping import diagnose_stopping_rule, has_reported_failure
from regbench.protocol import Array, Fit, Model
from regbench.reference.certified import CertifiedReference, solve_certified_reference
from regbench.results.cause_kinds import CauseKind

# The fraction of the error that a hypothesis may leave; default tolerances leave a few percent.
MAX_DISTINCTIVE_RESIDUAL, MAX_RESIDUAL = 0.1, 0.01
COMPLEXITY_FACTOR = 2.0  # by which each fault or fitted size must reduce the gradient
MAX_SOLVE_COUNT = 2
MAX_ERROR_CONCENTRATION = 15  # term over norm error; a GLM's early stop leaves up to about 10
_UNSUPPORTED_FAULTS = {"dropout", "exempt column", "refit"}  # no `Model` has these objectives
_OFFSET_FAULT = Fault(
    CauseKind.OFFSET_IGNORED, "offset", "The offset was ignored.", "Add it to the linear predictor."
)


class SparseContext(SearchContext):
    """The parameters are (intercept, *coef), and `data.design` is empty: no column is copied."""

    def __init__(self, fit: Fit, reference: CertifiedReference, dtype: str) -> None:
        self.problem = problem = reference.problem
        self.fit, self.reference, self.experiment = fit, reference, None
        self.family, self.total_weight = problem.model.family, problem.total_weight
        self.row_count, self.parameter_count = len(problem.y), len(problem.terms) + 1
        self.mean, self.scale = np.zeros(len(fit.coef)), np.ones(len(fit.coef))
        self.data = TrainingData(np.empty(0), problem.y, problem.row_weights, problem.row_offsets)
        self.answer = self.raw_answer = get_raw_parameters(fit)
        self.exact, self.dtype = np.append(reference.intercept, reference.coef), dtype
        self.error = self.answer - self.exact
        self._holds_intercept, self._half_units = np.zeros(len(fit.coef), bool), None
        self._hessian_work = 0
        std = np.where(reference.std[:-1] > 0, reference.std[:-1], 1.0)
        name = f"{'weighted ' * (problem.weights is not None)}standard deviation"
        self.column_scalings, self._gradients = {name: (self.mean, std)}, {}
        self._units = reference.diagonal_sensitivities

    @override
    def compute_gradient(
        self, data: TrainingData, loss: Loss, parameters: Array
    ) -> tuple[Array, float]:
        if (key := (data, loss, b"")) not in self._gradients:  # `parameters` is always `answer`
            design, shares = self.problem.design, data.weights / data.weights.sum()
            eta = design.multiply(parameters[1:]) + parameters[0] + data.offset
            derivative, curvature = loss(eta, data.y)
            slopes = design.multiply_transposed(shares * derivative)
            self._gradients = {key: (np.append(shares @ derivative, slopes), shares @ curvature)}
        return self._gradients[key]

    @override
    def compute_excess_loss(self, error: Array) -> float:
        reference = self.reference
        center = error[0] + reference.mean[:-1] @ error[1:]
        eta = center + reference.multiply_centered(error[1:])
        penalty = reference.l2 * np.sum((reference.penalty_scales * error[1:]) ** 2)
        return float(reference.working_weights @ eta**2 / self.total_weight + penalty) / 2

    def _scale_gradient(self, gradient: Array, hypothesis: Hypothesis) -> Array:
        """Centre `gradient`, and divide it by the root of the Hessian's diagonal."""
        intercept = gradient[0] * (not hypothesis.fixed_mask[0])
        centered = np.append(intercept, gradient[1:] - self.reference.mean[:-1] * intercept)
        return np.asarray(centered * self._units)

    def score_hypothesis(self, hypothesis: Hypothesis) -> float:
        """Return the scaled norm of the least subgradient at the answer, times the complexity."""
        norm = np.linalg.norm(
            self._scale_gradient(self.compute_subgradient(hypothesis), hypothesis)
        )
        complexity = len(hypothesis.faults) + hypothesis.free_parameter_count
        return float(np.nan_to_num(norm, nan=math.inf)) * COMPLEXITY_FACTOR**complexity

    def iter_penalty_hypotheses(self, base: Hypothesis) -> Iterator[Hypothesis]:
        """Unknown sizes are fitted by least squares to the gradient of the non-zero parameters."""
        answer, is_active = self.answer, self.answer != 0
        derivatives = {1: np.sign(answer), 2: answer}  # of |b|^power / power
        for hypothesis in vary_penalty(self, base):
            if not hypothesis.iter_penalty_hypotheses:
                yield hypothesis
                continue
            terms = hypothesis.penalty
            vectors = [-self.compute_gradient(base.data, base.loss, answer)[0]]
            vectors += [t.factors**t.power * derivatives[t.power] for t in terms]
            rows = np.array([self._scale_gradient(v, base)[is_active] for v in vectors])
            sizes = np.linalg.lstsq(rows[1:].T, rows[0])[0] if np.isfinite(rows).all() else [0]
            if all(0 < size < math.inf for size in sizes):
                pairs = zip(terms, map(float, sizes), strict=True)
                penalty = tuple(replace(t, size=size, is_summed=False) for t, size in pairs)
                yield from hypothesis.iter_penalty_hypotheses(replace(hypothesis, penalty=penalty))

    def solve_hypothesis(self, hypothesis: Hypothesis) -> Array:
        """Return its optimum. Columns are divided by the penalty's factors, ones included."""
        from scipy import sparse

        problem, data, terms = self.problem, hypothesis.data, hypothesis.penalty
        factors = terms[0].factors if terms else np.append(0.0, self.scale)
        X = sparse.hstack([np.ones((self.row_count, 1)), problem.X], format="csr")
        X = X @ sparse.diags_array(inverses := np.where(factors > 0, 1 / factors, 0.0))
        sizes = {term.power: term.get_mean_size(data.weights.sum()) for term in terms}
        alpha = sum(sizes.values())
        model = replace(problem.model, alpha=alpha * data.weights.sum(), standardize=False)
        model = Model("elastic-net", alpha) if self.family.is_least_squares else model
        other = replace(
            problem,
            X=X,
            y=data.y,
            terms=("", *problem.terms),
            intercept=not (factors[0] or hypothesis.fixed_mask[0]),
            weights=data.weights,
            offset=data.offset + 0 * data.y,
            model=replace(model, l1_ratio=sizes.get(1, 0.0) / (alpha or 1.0)),
        )
        start = self.answer[0], self.answer * factors
        optimum = solve_certified_reference(other, start, error_bound=1e-8)
        parameters = optimum.coef * inverses
        parameters[0] += optimum.intercept
        return np.asarray(parameters)

    def _is_candidate(self, hypothesis: Hypothesis) -> bool:
        """Another size can cancel the gradient in one weak direction, but not in most terms."""
        if hypothesis.fault_names & _UNSUPPORTED_FAULTS or self.contradicts_declaration(hypothesis):
            return False
        has_other_size = hypothesis.has_fault(CauseKind.SHRUNK, CauseKind.ALPHA_SCALED)
        if not (has_other_size and self.answer[1:].any()):
            return True
        own, requested = (
            np.median(np.abs(self.compute_subgradient(other) * self._units)[self.answer != 0])
            for other in (hypothesis, self.correct_hypothesis)
        )
        return bool(COMPLEXITY_FACTOR * own < requested)

    def _is_distinctive(self, hypothesis: Hypothesis) -> bool:
        """Stopping early resembles a penalty of a fitted size, or one on the slow intercept."""
        if hypothesis.has_fault(CauseKind.INTERCEPT_PENALIZED):
            return self.fit.parameters.get("solver") == "liblinear"  # which always has one
        return not (has_reported_failure(self.fit) or hypothesis.free_parameter_count)

    def find_fault(self) -> Cause | None:
        """Return the best hypothesis whose optimum reproduces the answer."""
        correct, score = self.correct_hypothesis, self.score_hypothesis
        variations = (vary_intercept, flip_labels, vary_weights)
        hypotheses = [h for vary in variations for h in vary(self, correct)]
        if self.problem.offset is not None:
            hypotheses.append(correct.add_fault(_OFFSET_FAULT, data=replace(self.data, offset=0.0)))
        for base in (correct, *heapq.nsmallest(1, hypotheses, score)):
            penalties = self.iter_penalty_hypotheses(base)
            hypotheses += heapq.nsmallest(
                MAX_SOLVE_COUNT, filter(self._is_candidate, penalties), score
            )
        # An answer near zero is near the optimum of any large penalty.
        loss = min(map(self.compute_excess_loss, (self.error, self.answer)))
        for hypothesis in heapq.nsmallest(MAX_SOLVE_COUNT, hypotheses, score):
            if not score(hypothesis) < score(correct):
                break
            limit = MAX_DISTINCTIVE_RESIDUAL if self._is_distinctive(hypothesis) else MAX_RESIDUAL
            with suppress(InputError):  # the hypothesis has no optimum within the work limit
                residual = self.compute_excess_loss(self.answer - self.solve_hypothesis(hypothesis))
                if residual < limit**2 * loss:
                    return hypothesis.to_cause()
        return None


def explain_rounding(dtype: str) -> Cause:
    text = (
        f"The gradient is zero to within the rounding of {dtype}, so more steps will not help. "
        f"Raise alpha{', or use float64' * (dtype == 'float32')}."
    )
    return Cause(CauseKind.PRECISION, text)


@np.errstate(all="ignore")
def diagnose_sparse_fit(
    fit: Fit,
    errors: ErrorMetrics,
    reference: CertifiedReference,
    dtype: str,
    stationary_dtype: str | None,
) -> Cause:
    """`stationary_dtype` is the precision in which the answer's gradient is only rounding."""
    if not np.isfinite(get_raw_parameters(fit)).all():
        return Cause(CauseKind.NOT_FINITE, NOT_FINITE)
    if stationary_dtype == dtype:
        return explain_rounding(dtype)
    context = SparseContext(fit, reference, dtype)
    if cause := context.find_fault():
        return cause
    if stationary_dtype:
        text = "The coefficients are float32 values, and optimal to within that precision."
        return Cause(CauseKind.LOWER_PRECISION, f"{text} {NARROW_FORMATS[-1].remedy}")
    if has_reported_failure(fit):
        if errors.error > DIVERGED_ERROR:
            return Cause(CauseKind.DIVERGED, "Training diverged. Lower the learning rate.")
        remedy = get_convergence_remedy(fit, dtype, "Allow more steps.", is_sparse=True)
        return Cause(CauseKind.NOT_CONVERGED, f"{REPORTED_FAILURE} {remedy}")
    text = (
        "No fault in the penalty, the intercept, the weights or the labels reproduces this answer. "
        "If the solver is iterative, tighten its tolerance and allow more steps."
    )
    # A wrong coefficient of a rare column meets any usual stopping rule.
    norm_error, term_error = measure_penalized_errors(reference, fit.coef)
    has_outlier = term_error > MAX_PENALIZED_TERM_ERROR
    is_coordinate_descent = fit.estimator.startswith(("sklearn.Lasso", "sklearn.ElasticNet"))
    is_concentrated = term_error > MAX_ERROR_CONCENTRATION * norm_error
    if is_coordinate_descent or (is_concentrated and not context.family.is_least_squares):
        has_outlier |= has_row_outlier(reference, fit.coef)
    cause = None if has_outlier else diagnose_stopping_rule(context)
    return cause or Cause(CauseKind.UNKNOWN, text)
