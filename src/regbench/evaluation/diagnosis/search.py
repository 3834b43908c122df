"""The search over single faults and pairs of faults."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from regbench.evaluation.diagnosis.context import (
    MAX_SORTED_CELLS,
    BudgetExhaustedError,
    SearchContext,
)
from regbench.evaluation.diagnosis.evidence import Match, measure_match, select_matches
from regbench.evaluation.diagnosis.faults import (
    constraints,
    data,
    edits,
    equations,
    family,
    features,
    iteration,
    loss,
    output,
    penalty,
    rows,
    target,
)
from regbench.evaluation.diagnosis.hypothesis import Hypothesis
from regbench.evaluation.diagnosis.prediction import estimate_and_screen
from regbench.results.cause_kinds import CauseKind

# Yields each way of adding one family of faults to a hypothesis.
type FaultGenerator = Callable[[SearchContext, Hypothesis], Iterable[Hypothesis]]

PAIR_SEARCH_DIGITS = 2.0  # allows for the larger number of pairs

# Any two of these can be combined. A generator may read what an earlier one has set.
COMBINABLE_GENERATORS: tuple[FaultGenerator, ...] = (
    data.vary_weights,
    data.vary_offset,
    data.flip_labels,
    family.vary_family,
    constraints.vary_intercept,
    output.vary_output,
    constraints.vary_constraints,
    penalty.vary_penalty,
    rows.omit_row_range,
    loss.vary_robust_loss,
    iteration.stop_gradient_descent,
)
# These can be combined with another penalty only.
ROW_GENERATORS: tuple[FaultGenerator, ...] = (
    rows.iter_train_split_hypotheses,
    rows.misalign_rows,
)
# So can these. On a large problem they are fallbacks, as they would use much of the work budget.
PREPROCESSING_GENERATORS: tuple[FaultGenerator, ...] = (
    target.transform_target,
    target.fit_target_transform,
    rows.select_rows_by_value,
    features.transform_features,
)
STANDALONE_GENERATORS: tuple[FaultGenerator, ...] = (
    edits.edit_exact_solution,
    equations.vary_normal_equations,
    family.mishandle_mean_bounds,
    data.broadcast_target,
    data.transpose_regression,
    penalty.restrict_to_row_space,
    iteration.stop_at_null_model,
)
# These are expensive, and run only if nothing cheaper matches exactly.
FALLBACK_GENERATORS: tuple[FaultGenerator, ...] = (
    family.fit_family_parameter,
    loss.fit_orthogonal_distance,
    data.round_inputs,
    iteration.stop_coordinate_descent,
    iteration.stop_glm_solver,
)
# An L1 penalty can make the intercept zero, which ties with a fit through the origin.
TIED_KINDS = {
    constraints.vary_intercept: CauseKind.INTERCEPT_PENALIZED,
    penalty.vary_penalty: CauseKind.INTERCEPT_MISSING,
}
# What an `unknown` cause lists as ruled out, if the generator had hypotheses for the problem.
# Early stopping is never listed, because a solver can follow paths that are not simulated.
SUBJECTS: dict[FaultGenerator, str] = {
    data.vary_weights: "the weights",
    data.vary_offset: "the offset",
    family.vary_family: "the family and link",
    loss.vary_robust_loss: "the loss",
    penalty.vary_penalty: "the penalty",
    rows.omit_row_range: "the selection of rows",
    rows.misalign_rows: "their alignment",
    target.transform_target: "the target",
    features.transform_features: "the features",
    edits.edit_exact_solution: "the order and units of the coefficients",
    equations.vary_normal_equations: "the normal equations",
}


def search_hypotheses(context: SearchContext) -> tuple[list[Match], list[str]]:
    """Return every hypothesis that comes near the answer, as far as the work budget allows.

    Also return the `SUBJECTS` whose single faults were all tested.
    """
    matches: list[Match] = []
    correct, single_faults, tested = context.correct_hypothesis, {}, set()
    is_large = context.data.design.size > MAX_SORTED_CELLS
    row_generators = ROW_GENERATORS + PREPROCESSING_GENERATORS * (not is_large)
    fallbacks = FALLBACK_GENERATORS + PREPROCESSING_GENERATORS * is_large
    with suppress(BudgetExhaustedError):
        for generator in (*STANDALONE_GENERATORS, *COMBINABLE_GENERATORS, *row_generators):
            single_faults[generator] = _apply_generator(context, generator, correct)
            matches.extend(_iter_matches(context, single_faults[generator]))
            if single_faults[generator]:
                tested.add(generator)
        for first, second in _list_later_stages(row_generators, fallbacks):
            exact_matches = select_matches([match for match in matches if match.is_exact])
            kinds = [kind for key, kind in TIED_KINDS.items() if key in (first, second)]
            can_tie = context.problem.model.l1_ratio and any(
                match.hypothesis.has_fault(*kinds) for match in exact_matches
            )
            if exact_matches and not can_tie:
                continue
            for hypothesis in single_faults[first] if first else [correct]:
                digits = hypothesis.prior_digits - (PAIR_SEARCH_DIGITS if first else 0)
                base = replace(hypothesis, prior_digits=digits)
                matches.extend(_iter_matches(context, _apply_generator(context, second, base)))
    return matches, [subject for generator, subject in SUBJECTS.items() if generator in tested]


def _list_later_stages(
    row_generators: Iterable[FaultGenerator], fallbacks: Iterable[FaultGenerator]
) -> list[tuple[FaultGenerator | None, FaultGenerator]]:
    """Return the pairs of generators, and each fallback after None, in order of cost."""
    pairs = [
        (first, second)
        for index, second in enumerate(COMBINABLE_GENERATORS)
        for first in COMBINABLE_GENERATORS[:index]
    ]
    pairs += [(first, penalty.vary_penalty) for first in row_generators]
    return [
        *(pair for pair in pairs if pair[1] is penalty.vary_penalty),  # no pass over the rows
        *((None, generator) for generator in fallbacks),
        *(pair for pair in pairs if pair[1] is not penalty.vary_penalty),
    ]


def search_single_faults(context: SearchContext, generator: FaultGenerator) -> list[Match]:
    """Return the hypotheses of one generator that come near the answer."""
    hypotheses = _apply_generator(context, generator, context.correct_hypothesis)
    return list(_iter_matches(context, hypotheses))


def _apply_generator(
    context: SearchContext, generator: FaultGenerator, hypothesis: Hypothesis
) -> list[Hypothesis]:
    try:
        return list(generator(context, hypothesis))
    except (np.linalg.LinAlgError, ArithmeticError):  # the faulty objective overflowed
        return []


def _iter_matches(context: SearchContext, hypotheses: Iterable[Hypothesis]) -> Iterator[Match]:
    for hypothesis in hypotheses:
        with suppress(np.linalg.LinAlgError, ArithmeticError):
            for estimated in _estimate_parameters(context, hypothesis):
                if match := measure_match(context, estimated):
                    yield match


def _estimate_parameters(context: SearchContext, hypothesis: Hypothesis) -> Iterable[Hypothesis]:
    # Screening overstates the step where a penalty is far larger than the loss's curvature, as
    # the default one is for a small or collinear column.
    is_default_penalty = [fault.kind for fault in hypothesis.faults] == [CauseKind.DEFAULT_PENALTY]
    if hypothesis.prediction is not None or is_default_penalty:
        return [hypothesis]
    screened = estimate_and_screen(context, hypothesis)
    if screened is None:
        return []
    generate = screened.iter_penalty_hypotheses
    return generate(screened) if generate else [screened]
