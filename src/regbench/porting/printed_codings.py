"""Find the coding of each factor in a printed table, and load the problem with that coding.

Each estimate is then one parameter of the problem, so its standard error can be judged.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from regbench.datasets.design.contrasts import CONTRASTS
from regbench.errors import InputError, format_option
from regbench.evaluation.evaluator import ProblemEvaluator
from regbench.fitted.term_mapping import TermMapping
from regbench.fitted.term_names import TermNameParser
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.porting.layouts import r, sas
from regbench.porting.layouts.table import CoefficientTable
from regbench.porting.printed_names import resolve_names
from regbench.porting.problems import load_single_problem, map_terms
from regbench.protocol import Array
from regbench.terms import Factor

type Coding = tuple[str, str, tuple[str, ...]]  # an item of `Selection.codings`

# Another reading replaces the usual one only if it is this much nearer to the exact fit, so that
# wrong estimates are diagnosed in the usual one.
_MIN_DISTANCE_RATIO = 10
# The names of their columns hold no level.
_POSITIONAL_CONTRASTS = ("contr.sum", "contr.helmert", "contr.poly", "Poly")


@dataclass(frozen=True)
class Reading:
    """A table's estimates as parameters of the problem with `codings`."""

    codings: tuple[Coding, ...]
    problem: Problem
    mapping: TermMapping
    parameters: Array  # the intercept first

    def measure_distance(self, exact: Array) -> float:
        """Return ‖η − exact‖. A binary model may have either class as its event."""
        eta = self.parameters[0] + self.problem.design.multiply(self.parameters[1:])
        signs = (1, -1) if self.problem.model.family.is_binary else (1,)
        return min(float(np.linalg.norm(sign * eta - exact)) for sign in signs)


@np.errstate(all="ignore")
def select_reading(
    table: CoefficientTable, estimates: Array, errors: Array, problem: Problem, request: Request
) -> Reading:
    """Return the reading of `table`'s parsed columns on `problem`, which `request` loaded."""
    names = resolve_names(table, problem)

    def build_reading(codings: tuple[Coding, ...]) -> Reading:
        selection = replace(request.selection, codings=codings)
        coded = load_single_problem(replace(request, selection=selection)) if codings else problem
        mapping = map_terms(coded, names)
        return Reading(codings, coded, mapping, mapping.convert_estimates(estimates))

    is_omitted = (np.nan_to_num(estimates) == 0) & ~(errors > 0)
    pairs = list(_iter_coding_pairs(names, is_omitted, table.estimator, problem))
    usual_codings, other_codings = (tuple(filter(None, (p[i] for p in pairs))) for i in (0, 1))
    usual = build_reading(usual_codings)
    is_positional = any(coding[1] in _POSITIONAL_CONTRASTS for coding in usual_codings)
    if usual_codings == other_codings and not is_positional:
        return usual
    objective = ProblemEvaluator(problem, request).objective
    slopes = objective.parameters[problem.intercept :]
    exact = problem.design.multiply(slopes) + problem.intercept * objective.parameters[0]
    readings = [usual]
    for codings in dict.fromkeys([other_codings, _replace_sum_with_helmert(other_codings)]):
        with suppress(InputError):  # another coding need not have the table's terms
            readings += [build_reading(codings)] if codings != usual_codings else []
    reordered = [_infer_level_orders(reading, exact) for reading in readings]
    readings += [
        build_reading(c) for c, old in zip(reordered, readings, strict=True) if c != old.codings
    ]
    best = min(readings, key=lambda reading: reading.measure_distance(exact))
    if not _MIN_DISTANCE_RATIO * best.measure_distance(exact) < usual.measure_distance(exact):
        return usual
    for expression, contrasts, levels in best.codings:
        if (
            contrasts in _POSITIONAL_CONTRASTS
            and levels[::-1] == problem.codings[expression].levels
        ):
            vector = ", ".join(map(repr, levels))
            factor = f"factor({problem.codings[expression].column}, levels=c({vector}))"
            raise InputError(
                f"the contrasts of {expression!r} have a wrong sign, or its levels are in reverse "
                f"order. For that order, write {factor} in {format_option('formula')}"
            )
    return best


def _replace_sum_with_helmert(codings: tuple[Coding, ...]) -> tuple[Coding, ...]:
    """R gives both the same names. With two levels, Helmert would accept a wrong sign."""
    if not any(name == "contr.sum" and len(levels) > 2 for _, name, levels in codings):
        return codings
    return tuple(
        (expression, "contr.helmert" if name == "contr.sum" else name, levels)
        for expression, name, levels in codings
    )


def _iter_coding_pairs(
    names: list[str], is_omitted: Array, estimator: str, problem: Problem
) -> Iterator[tuple[Coding | None, Coding | None]]:
    """Yield each factor's usual coding for `names`, and any other that has the same names.

    None is the coding that `problem` has. `is_omitted` marks the rows without an estimate.
    """
    parser = TermNameParser((), (), {name: c.levels for name, c in problem.codings.items()})
    terms = [parser.parse_name(name) for name in names]
    estimated = {term for term, flag in zip(terms, is_omitted, strict=True) if not flag}
    for expression, coding in problem.codings.items():
        levels = coding.levels
        if coding.contrasts != "treatment" or coding.baseline is None or len(levels) < 2:
            continue
        omitted = tuple(level for level in levels if (Factor(expression, level),) not in estimated)
        # With a penalty, another baseline would be another objective than the requested one.
        is_rebased = len(omitted) == 1 and omitted != levels[:1] and not problem.model.penalty
        treatment = (expression, "treatment", omitted) if is_rebased else None
        contrasts = _find_contrasts(expression, levels, names, is_r=estimator in ("", r.GLMNET))
        if (
            len(omitted) == 1
            and estimator == sas.LOGISTIC
            and (Factor(expression, omitted[0]),) not in terms
        ):
            order = (*(level for level in levels if level not in omitted), *omitted)
            yield (expression, "effect", order), treatment
        elif contrasts == "contr.sum" and len(omitted) == 1:  # `tier1` may name the level 1
            yield treatment, (expression, contrasts, levels)
        else:
            only = (expression, contrasts, levels) if contrasts else treatment
            yield only, only


def _find_contrasts(
    expression: str, levels: tuple[str, ...], names: list[str], is_r: bool
) -> str | None:
    """Return the key in `CONTRASTS` whose every column of `expression` is one of `names`."""
    for contrasts, first_suffix in (
        ("contr.poly", ".L"),
        ("Poly", ".Linear"),
        ("Sum", f"[S.{levels[0]}]"),
        *[("contr.sum", "1")] * is_r,
    ):
        # Names are matched without their punctuation, so `sizeL` would pass for `size.L`.
        parser = TermNameParser([expression + first_suffix], (), {})
        if any(name.endswith(first_suffix) and parser.parse_name(name) for name in names):
            terms = [expression + suffix for suffix in CONTRASTS[contrasts](levels)[0]]
            parsed = map(TermNameParser(terms, (), {}).parse_name, names)
            if len({factors for factors in parsed if factors and len(factors) == 1}) == len(terms):
                return contrasts
    return None


def _infer_level_orders(reading: Reading, exact: Array) -> tuple[Coding, ...]:
    """Order each factor's levels so that their exact effects rank as the printed effects do.

    A table does not print the order. Centred contrasts give the same effects in any order.
    """
    problem, codings = reading.problem, []
    design = np.column_stack([np.ones(len(exact)), problem.design.to_dense()])
    exact_parameters = np.linalg.lstsq(design, np.nan_to_num(exact))[0]
    index_by_term = {term: index for index, term in enumerate(problem.terms, 1)}
    for expression, contrasts, levels in reading.codings:
        if contrasts in _POSITIONAL_CONTRASTS:
            suffixes, matrix = CONTRASTS[contrasts](levels)
            indexes = [index_by_term.get(expression + suffix, 0) for suffix in suffixes]
            ranks = np.argsort(np.argsort(matrix @ reading.parameters[indexes]))
            levels = tuple(levels[i] for i in np.argsort(matrix @ exact_parameters[indexes])[ranks])
        codings.append((expression, contrasts, levels))
    return tuple(codings)
