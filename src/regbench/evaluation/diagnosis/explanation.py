"""From a wrong answer to a stated cause, for any loss: the search, then the experiments."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from regbench.errors import InputError
from regbench.evaluation.diagnosis import experiments, precision
from regbench.evaluation.diagnosis.cause import Cause
from regbench.evaluation.diagnosis.context import BudgetExhaustedError, SearchContext
from regbench.evaluation.diagnosis.evidence import select_matches
from regbench.evaluation.diagnosis.probe import (
    Probe,
    confirm_matches,
    drop_contradicted_matches,
    run_probe,
)
from regbench.evaluation.diagnosis.remedies import get_convergence_remedy
from regbench.evaluation.diagnosis.search import search_hypotheses
from regbench.evaluation.diagnosis.stopping import diagnose_weak_modes, has_reported_failure
from regbench.results.cause_kinds import CauseKind

MAX_ALTERNATIVES = 3
# A solver whose error comes from ill-conditioning meets both of these on the probe.
MAX_PROBE_ERROR = 1e-3
MIN_PROBE_IMPROVEMENT = 10


class FaultAnalysis:
    """The evidence on one finite answer. Each piece is computed once, when it is first needed."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        self.is_confirmed = False  # True if the probe has the faults of `matches` too
        candidates, self.searched_subjects = search_hypotheses(context)
        self.is_search_complete = context.remaining_work >= 0
        context.reset_budget()
        self.matches = select_matches(candidates)
        is_decided = len(self.matches) == 1 and self.matches[0].is_exact
        if candidates and not is_decided and self.probe:
            confirmed = confirm_matches(candidates, self.matches, self.probe)
            self.is_confirmed = bool(confirmed)
            self.matches = confirmed or drop_contradicted_matches(self.matches, self.probe)

    @cached_property
    def probe(self) -> Probe | None:
        problem, experiment = self.context.problem, self.context.experiment
        return run_probe(problem, self.context.dtype, experiment) if experiment else None

    def describe_matches(self) -> Cause | None:
        matches = self.matches[:MAX_ALTERNATIVES]
        if not matches:
            return None
        causes = [match.hypothesis.to_cause() for match in matches]
        if len(causes) > 1:
            listed = " ".join(f"({number}) {cause.text}" for number, cause in enumerate(causes, 1))
            text = f"{len(causes)} causes fit this answer equally well. {listed}"
            return Cause(causes[0].kind, text, tuple(k for cause in causes for k in cause.kinds))
        evidence = "reproduces the answer"
        if not matches[0].is_exact:
            percentage = min(math.floor(100 * (1 - matches[0].residual)), 99)
            evidence = f"accounts for {percentage}% of the error"
        if self.is_confirmed:
            evidence += ", and an experiment on other data confirms it"
        return replace(causes[0], text=f"{causes[0].text} Simulating this cause {evidence}.")

    def is_accurate_on_probe(self, relative_error: float) -> bool | None:
        """Return whether the backend does far better on well-conditioned data; None if unknown."""
        if self.probe is None:
            return None
        return self.probe.relative_error < min(
            MAX_PROBE_ERROR, relative_error / MIN_PROBE_IMPROVEMENT
        )

    def diagnose_without_match(self, is_close: bool) -> Cause | None:
        """Apply the tests that need no prediction. `is_close` is about the fitted values."""
        with suppress(BudgetExhaustedError, InputError):  # a scaled problem can exceed the limits
            cause = precision.diagnose_output_format(self.context)
            if cause and (is_close or self.is_accurate_on_probe(1.0)):
                return cause
            return self._run_experiments() if self.context.experiment else None
        return None

    def _run_experiments(self) -> Cause | None:
        context, probe = self.context, self.probe
        cause = experiments.diagnose_discarded_bits(context, probe) if probe else None
        if cause or not context.family.is_least_squares:
            return cause
        cause = experiments.diagnose_divergence(context)
        if cause or probe is None:  # no probe: the backend fails on other data, or is too slow
            return cause
        return (
            experiments.diagnose_row_pairing(context, probe)
            or experiments.diagnose_row_usage(context, probe)
            or experiments.diagnose_initial_point(context)
            or experiments.diagnose_step_limit(context)
            or experiments.diagnose_minibatch_noise(context)
        )

    def describe_unexplained(self, observations: Sequence[str] = ()) -> Cause:
        """Return the backend's own convergence warning if there is one; otherwise `unknown`."""
        context = self.context
        if has_reported_failure(context.fit):
            text = "The solver warned that it did not converge, and no other fault was found."
            remedy = get_convergence_remedy(context.fit, context.dtype)
            return Cause(CauseKind.NOT_CONVERGED, f"{text} {remedy}")
        with suppress(BudgetExhaustedError, np.linalg.LinAlgError):
            probe_error = self.probe.relative_error if self.probe else math.inf
            if self.is_search_complete and (cause := diagnose_weak_modes(context, probe_error)):
                return cause
        sentences = ["No known fault reproduces this answer.", _describe_worst_term(context)]
        if not self.is_search_complete:
            sentences[0] = "No fault was found within the work limit for a problem of this size."
        elif context.eigensystem[1].shape[1] < context.parameter_count:  # no term is unique
            fitted_error = context.compute_fitted_norm(context.error)
            sentences[1] = f"The root mean square error of the fitted values is {fitted_error:.2g}."
        sentences += observations
        if self.searched_subjects:
            subjects = ", ".join(self.searched_subjects)
            sentences.append(f"Ruled out, each alone: the known faults in {subjects}.")
        if number_format := precision.find_output_format(context):
            sentences.append(f"The coefficients are {number_format.name} values.")
        if self.probe:
            error = f"{self.probe.relative_error:.2g}"
            sentences.append(f"On a small, well-conditioned problem its relative error is {error}.")
            if len(self.probe.matches) == 1:
                findings = (fault.finding for fault in self.probe.matches[0].hypothesis.faults)
                sentences.append(f"The diagnosis on that problem: {' '.join(findings)}")
        return Cause(CauseKind.UNKNOWN, " ".join(sentences))


def _describe_worst_term(context: SearchContext) -> str:
    if not context.raw_answer[1:].any():
        return f"Every coefficient is zero, and the intercept is {context.raw_answer[0]:.6g}."
    errors = np.abs(context.answer - context.exact)
    # A wrong slope also moves the predictor at the column means, though the intercept is right.
    errors[0] = min(errors[0], abs(context.raw_answer[0] - context.raw_exact[0]))
    index = int(np.nan_to_num(errors).argmax())
    name = context.format_terms(np.arange(len(errors)) == index)
    actual, expected = context.raw_answer[index], context.raw_exact[index]
    relative_error = abs(actual - expected) / (abs(expected) or 1.0)
    digits = int(np.clip(3 - np.log10(relative_error + 1e-17), 4, 17))
    return f"The largest error is in {name}: {actual:.{digits}g}; expected {expected:.{digits}g}."
