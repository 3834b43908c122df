"""Experiments for faults that cannot be reproduced from the answer alone.

Each refits the backend off the clock. It states a cause only if it observes the fault directly,
and the original error is of the kind and size that the fault causes.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from regbench.evaluation.diagnosis.cause import Cause, Experiment
from regbench.evaluation.diagnosis.context import SearchContext, compute_norm, get_raw_parameters
from regbench.evaluation.diagnosis.evidence import select_matches
from regbench.evaluation.diagnosis.faults.iteration import stop_gradient_descent
from regbench.evaluation.diagnosis.faults.rows import ALIGNMENT_REMEDY
from regbench.evaluation.diagnosis.precision import (
    ROUNDING_MARGIN,
    compute_backward_error,
    round_significand,
)
from regbench.evaluation.diagnosis.probe import Probe
from regbench.evaluation.diagnosis.remedies import find_iterative_solver
from regbench.evaluation.diagnosis.search import search_single_faults
from regbench.inputs.problem import Problem
from regbench.protocol import Array, Fit, Model
from regbench.results.cause_kinds import CauseKind

MAX_REFIT_CELLS = 200_000  # a larger problem is never refitted
SATURATING_SCALE = 1e6  # of y: the optimum is then beyond the reach of normalised steps
DIVERGENT_GROWTH = 1000  # no convergent solver's error or answer grows by this factor
MAX_DIVERGENCE_SCALE = 20  # of X: a larger factor makes a stable learning rate diverge too
LARGE_ERROR = 0.5  # of the exact fitted values: divergence exceeds it, and gradient noise does not
STEP_LIMIT_RTOL = 0.2  # the variation in the distance that Adam moves each parameter
MAX_NOISELESS_ERROR = 0.6  # of the error: what gradient noise leaves on a target with no residuals
MIN_ROW_WEIGHT = 0.01  # of the largest recovered weight; a row with less was not used
# By dtype: the error that the next narrower format can cause, and a change in X that it discards.
DISCARDED_BITS_LIMITS = {"float64": (1e-5, 2.0**-42), "float32": (5e-3, 2.0**-15)}


def _refit_backend(experiment: Experiment | None, problem: Problem, **changes: Any) -> Array | None:
    """Return (intercept, *coef) for `problem` with `changes`; None if it fails or is too large."""
    if experiment is None or math.prod(problem.design.shape) > MAX_REFIT_CELLS:
        return None
    fit = experiment(replace(problem, test=None, **changes))
    return None if fit is None else get_raw_parameters(fit)


def _remove_penalty(model: Model) -> Model:
    """Make alpha negligible. A backend may reject another kind of model, or an alpha of 0."""
    return replace(model, alpha=1e-12 * model.alpha)


def _make_unpenalized_problem(template: Problem, X: Array, y: Array) -> Problem:
    """Keep the presence of weights, which a backend may require."""
    return Problem(
        "experiment",
        X,
        y,
        tuple(f"x{index}" for index in range(1, X.shape[1] + 1)),
        intercept=template.intercept,
        weights=None if template.weights is None else np.ones(len(y)),
        model=_remove_penalty(template.model),
    )


def detect_overflow(problem: Problem, experiment: Experiment | None) -> bool:
    """Return True if a non-finite answer is finite once X is scaled down, as after divergence."""
    X = problem.design.to_dense()
    largest = float(np.abs(X).max())
    if not 0 < largest < 1e15:  # beyond that, the squares alone can overflow float32
        return False
    raw = _refit_backend(experiment, problem, X=X / largest / 10)
    return raw is not None and bool(np.abs(raw).max() <= DIVERGENT_GROWTH * np.abs(problem.y).max())


def diagnose_divergence(context: SearchContext) -> Cause | None:
    """Scaling X up raises the curvature, which makes a divergent error grow exponentially."""
    problem, error_norm = context.problem, context.compute_fitted_norm(context.error)
    if not error_norm > LARGE_ERROR * context.compute_fitted_norm(context.exact):
        return None
    factor = 2 * max(1.0, 1 / np.hypot(context.mean, context.scale).max())
    raw = _refit_backend(context.experiment, problem, X=problem.design.to_dense() * factor)
    if raw is None or factor > MAX_DIVERGENCE_SCALE:
        return None
    error = context.from_raw(np.append(raw[0], raw[1:] * factor)) - context.exact
    if context.compute_fitted_norm(error) < DIVERGENT_GROWTH * error_norm:
        return None
    text = f"with X multiplied by {factor:.2g}, the error grows over {DIVERGENT_GROWTH:,}-fold"
    return Cause(CauseKind.DIVERGED, f"Training diverged: {text}. Lower the learning rate.")


def diagnose_step_limit(context: SearchContext) -> Cause | None:
    """Measure how far an optimiser with normalised steps, such as Adam, can move a parameter.

    For a huge target ±K y, each parameter ends at its initial value ± that distance.
    """
    problem, first = context.problem, int(not context.problem.intercept)
    if (solver := find_iterative_solver(context.fit)) and not solver.is_stochastic:
        return None  # its steps are not normalised, and a huge target takes all of its iterations
    fits = []
    for scale in (SATURATING_SCALE, 4 * SATURATING_SCALE, -SATURATING_SCALE):
        raw = _refit_backend(context.experiment, problem, y=problem.y * scale)
        if (
            raw is None
            or not np.abs(raw).max() < DIVERGENT_GROWTH * np.abs(context.raw_exact).max()
        ):
            return None
        fits.append(raw)
    for transform in (np.asarray, context.from_raw):  # it may standardise the columns itself
        positive, larger, negative, answer, exact = (
            transform(raw)[first:] for raw in (*fits, context.raw_answer, context.raw_exact)
        )
        distances, initial = np.abs(positive - negative) / 2, (positive + negative) / 2
        limit, worst = float(np.median(distances)), np.abs(answer - exact).argmax()
        required = np.abs(exact - initial).max()
        is_uniform = (np.abs(distances - limit) < STEP_LIMIT_RTOL * limit).mean() > 0.7
        is_saturated = np.abs(larger - positive).max() < STEP_LIMIT_RTOL * limit
        is_clipped = (np.abs(np.abs(answer - initial) - limit) < 1e-9 * limit).any()
        is_short = 0 < (answer - initial)[worst] / (exact - initial)[worst] < 1
        is_limiting = required > limit or (required > limit / 3 and is_short)
        if is_uniform and is_saturated and is_limiting and not is_clipped:
            text = (
                "Training stopped before it converged. In an experiment the optimiser moved each "
                f"parameter by at most {limit:.2g} (learning rate times steps), and the optimum is "
                f"{required:.2g} from its initial point. Run more steps, or raise the rate."
            )
            return Cause(CauseKind.NOT_CONVERGED, text)
    return None


def diagnose_initial_point(context: SearchContext) -> Cause | None:
    """Gradient descent is affine in y: less its answer for y = 0, it is on the path from zero."""
    problem = context.problem
    remainder = _refit_backend(context.experiment, problem, y=np.zeros(len(problem.y)))
    if remainder is None or not (remainder.any() and np.isfinite(remainder).all()):
        return None
    raw = context.raw_answer - remainder
    shifted = SearchContext(problem, Fit(raw[0], raw[1:]), context.raw_exact, context.dtype)
    matches = select_matches(search_single_faults(shifted, stop_gradient_descent))
    if not matches:
        return None
    fault = matches[0].hypothesis.faults[0]
    finding = fault.finding.replace("from zero", "from its initial point")
    return Cause(fault.kind, f"{finding} {fault.remedy}")


def diagnose_minibatch_noise(context: SearchContext) -> Cause | None:
    """The error of stochastic gradients depends on the row order, and vanishes with the residuals.

    So does the error of a fit to a subset of the rows, which a third experiment excludes.
    """
    problem, error_norm = context.problem, context.compute_fitted_norm(context.error)
    if not error_norm < LARGE_ERROR * context.compute_fitted_norm(
        np.append(0.0, context.exact[1:])
    ):
        return None

    def measure_distance(changed: Problem, parameters: Array) -> float:
        raw = _refit_backend(context.experiment, changed)
        if raw is None:
            return np.nan
        return context.compute_fitted_norm(context.from_raw(raw) - parameters) / error_norm

    order = np.random.default_rng(0).permutation(context.row_count)
    depends_on_order = 0.3 < measure_distance(problem.select_rows(order), context.answer) < 10
    if not depends_on_order:
        return None
    # With a penalty, the target that has no residuals has another optimum.
    fitted_values = context.data.design @ context.exact
    unpenalized = replace(problem, y=fitted_values, model=_remove_penalty(problem.model))
    if not measure_distance(unpenalized, context.exact) < MAX_NOISELESS_ERROR:
        return None
    # The coefficient of a row's indicator column moves only if that row is used.
    y = np.resize([100.0, -100.0], 46)
    raw = _refit_backend(context.experiment, _make_unpenalized_problem(problem, np.eye(len(y)), y))
    uses_every_row = raw is not None and (raw[1:] / y).min() > 0.2 * np.median(raw[1:] / y) > 0
    if not uses_every_row:
        return None
    text = (
        "Training stopped at the noise level of its stochastic gradients: in experiments the error "
        "depends on the order of the rows, and shrinks for a target without residuals. Decay the "
        "learning rate, or use full batches."
    )
    return Cause(CauseKind.NOT_CONVERGED, text)


def _is_chance_fit(context: SearchContext) -> bool:
    """Return True if the answer fits the mean, and its slopes explain no more than y's variance."""
    y = context.problem.y
    slope_norm = context.compute_fitted_norm(np.append(0.0, context.answer[1:]))
    fits_mean = abs(context.error[0]) <= 0.02 * y.std() or context.problem.weights is not None
    return bool(fits_mean and 0 < slope_norm <= np.hypot(y.std(), context.exact[0] - y.mean()))


def diagnose_row_pairing(context: SearchContext, probe: Probe) -> Cause | None:
    """With an indicator column for a row, its fitted value is the target paired with it."""
    if not (_is_chance_fit(context) and _is_chance_fit(probe.context)):
        return None
    row_count, rows = 31, np.arange(1, 31, 4)
    X, y = 4 * np.eye(row_count)[:, rows], np.arange(row_count) / 4 - 3
    raw = _refit_backend(context.experiment, _make_unpenalized_problem(context.problem, X, y))
    if raw is None:
        return None
    positions = (raw[0] + 4 * raw[1:] + 3) * 4
    sources = np.round(positions)
    is_valid = (np.abs(positions - sources) < 0.1) & (sources >= 0) & (sources < row_count)
    if not is_valid.all() or len(set(sources)) < len(rows) or (sources == rows).all():
        return None
    index = np.flatnonzero(sources != rows)[0]
    text = (
        f"The rows are misaligned: in an experiment, row {rows[index] + 1} of X was fitted to "
        f"row {sources[index] + 1:.0f} of y."
    )
    return Cause(CauseKind.ROWS_MISALIGNED, f"{text} {ALIGNMENT_REMEDY}")


def _has_sampling_error(context: SearchContext) -> bool:
    """Return True if the error is of the size that fitting a subset of the rows causes."""
    data = context.data
    variance = np.average((data.design @ context.exact - data.y) ** 2, weights=data.weights)
    expected = np.sqrt(variance * context.parameter_count / context.row_count)
    return bool(1e-3 * expected < context.compute_fitted_norm(context.error) < 5 * expected)


def diagnose_row_usage(context: SearchContext, probe: Probe) -> Cause | None:
    """Recover each row's weight w from three fits, as the null vector of Σ w r x = 0."""
    if not (_has_sampling_error(context) and _has_sampling_error(probe.context)):
        return None
    generator, row_count, term_count, equations = np.random.default_rng(0), 61, 22, []
    for _ in range(3):
        X, y = generator.normal(size=(row_count, term_count)), generator.normal(size=row_count)
        raw = _refit_backend(context.experiment, _make_unpenalized_problem(context.problem, X, y))
        if raw is None or not np.isfinite(raw).all():
            return None
        equations.append(X.T * (y - raw[0] - X @ raw[1:]))
    _, singular_values, vectors = np.linalg.svd(np.vstack(equations))
    weights = vectors[-1] / vectors[-1][np.abs(vectors[-1]).argmax()]
    is_unused = np.abs(weights) < MIN_ROW_WEIGHT
    is_solved = singular_values[-1] < 1e-2 * singular_values[-2] and weights.min() > -MIN_ROW_WEIGHT
    if not (is_solved and 0 < is_unused.sum() < row_count - term_count):
        return None
    text = f"Some rows are not used: an experiment's fit omitted {is_unused.sum()} of {row_count}."
    return Cause(CauseKind.ROWS_MISSING, f"{text} Fit all rows.")


def diagnose_discarded_bits(context: SearchContext, probe: Probe) -> Cause | None:
    """A computation in a narrower format gives identical answers when X's low bits change."""
    max_error, change = DISCARDED_BITS_LIMITS[context.dtype]
    noise = ROUNDING_MARGIN * probe.context.rounding_noise
    if not (compute_norm(probe.context.error) > noise and probe.relative_error < max_error):
        return None
    if not compute_backward_error(context) <= 30 * probe.relative_error:
        return None
    problem = probe.context.problem
    X = round_significand(problem.design.to_dense(), 6)
    changed_X = X * (1 + change * np.random.default_rng(0).uniform(size=X.shape))
    first, second = (
        _refit_backend(context.experiment, problem, X=values) for values in (X, changed_X)
    )
    if first is None or second is None or (first[1:] != second[1:]).any():
        return None
    text = (
        f"The fit uses less precision than {context.dtype}: in an experiment, changing X by "
        f"{change:.0e} of its size did not change any coefficient. Look for a cast, TF32 or "
        "mixed precision."
    )
    return Cause(CauseKind.LOWER_PRECISION, text)
