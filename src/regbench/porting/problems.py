"""The one problem that an existing model is judged on."""

from dataclasses import dataclass, replace

import numpy as np

from regbench.errors import InputError
from regbench.inputs.problem import Problem
from regbench.inputs.request import Request
from regbench.protocol import COVARIANCE_TYPES, GLM_MODELS, Fit
from regbench.runner.cases import plan_cases

_MODEL_KIND_BY_FAMILY = {"gaussian": "ols", "binomial": "logistic", "poisson": "poisson"}
_CANONICAL_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log"}
# The family and link of statsmodels' model classes other than GLM.
STATSMODELS_FAMILIES = {
    "OLS": ("gaussian", None),
    "WLS": ("gaussian", None),
    "Logit": ("binomial", None),
    "Probit": ("binomial", "probit"),
    "Poisson": ("poisson", None),
    "NegativeBinomial": ("negativebinomial", None),
    "MNLogit": ("multinomial", None),
}


@dataclass(frozen=True)
class ModelDeclaration:
    """What a fitted model says about itself. None means that it does not say."""

    family: str | None = None  # "gaussian", "binomial", "poisson" or another, in lower case
    link: str | None = None  # None for the family's canonical link
    cov_type: str | None = None
    positive_class: str | None = None  # the label whose probability a binomial model predicts

    def resolve_model_kind(self, requested_kind: str | None) -> str | None:
        """Return the model to judge against. Raise `InputError` if the two sources conflict."""
        if self.family is None:
            return requested_kind
        link = self.link or _CANONICAL_LINKS.get(self.family)
        kind = _MODEL_KIND_BY_FAMILY.get(self.family)
        if kind is None or link != _CANONICAL_LINKS[self.family]:
            raise InputError(
                f"the model has family {self.family}{f' and link {link}' if link else ''}; "
                "regbench judges least-squares, logistic and log-linear Poisson regression"
            )
        if requested_kind and (requested_kind if requested_kind in GLM_MODELS else "ols") != kind:
            raise InputError(
                f"the model has family {self.family}, but the request has --model {requested_kind}"
            )
        return requested_kind or (kind if kind in GLM_MODELS else None)

    def adopt_cov_type(self, request: Request) -> Request:
        """Use the model's robust covariance type, unless the request names one."""
        is_supported = self.cov_type in COVARIANCE_TYPES and self.cov_type != "cluster"
        if self.cov_type and is_supported and not request.names_cov_type:
            return replace(request, cov_type=self.cov_type)
        return request

    def align_positive_class(self, fit: Fit, problem: Problem) -> tuple[Fit, list[str]]:
        """Negate `fit`, with a note, if it declares the log-odds of the problem's class 0."""
        if self.positive_class is None or problem.model.loss != "logistic":
            return fit, []
        labels = problem.to_source_frame(all_columns=True).get(problem.target)
        negative_class = False if labels is None else labels.iloc[int(problem.y.argmin())]
        if self.positive_class.strip() != str(negative_class).strip():
            return fit, []
        note = f"The model's positive class is {self.positive_class!r}, so its signs are reversed."
        return replace(fit, intercept=-fit.intercept, coef=np.negative(fit.coef)), [note]


def load_single_problem(request: Request, problem: Problem | None = None) -> Problem:
    """Return the request's problem with its model set, and refuse options that need a refit."""
    if request.cv or len(request.alpha) > 1:
        raise InputError(
            "A fitted model cannot be cross-validated: give one --alpha value, and no --cv."
        )
    if request.backend:
        raise InputError("--coefficients fits nothing, so it cannot be combined with --backend.")
    if request.dtype == "all":
        raise InputError("A fitted model has one precision: give --dtype float64 or float32.")
    cases = plan_cases(replace(request, threads=()), problem)
    if len(cases) > 1:
        raise InputError(
            f"A fitted model is judged on the one dataset that it was fitted to, and the request "
            f"has {len(cases)}."
        )
    return cases[0].load_problem()
