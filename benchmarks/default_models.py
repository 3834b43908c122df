"""Judge default scikit-learn and statsmodels fits of the data sets that those libraries bundle.

    python benchmarks/default_models.py [DATASET ...] [--other-families] [--verbose]

Each fit goes to `verify_model(model, X, y)`. A scikit-learn GLM goes a second time, with the
`alpha` of its default penalty. The script confirms each outcome by its own evidence, and exits 1
if it cannot confirm one. `--other-families` fits `OTHER_FAMILIES` to the same data, also with glum.
"""

import argparse
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

import glum
import numpy as np
import pandas as pd
import statsmodels.api as sm
from markdown_tables import print_header, print_row
from scipy.optimize import linprog
from sklearn import datasets, linear_model
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import regbench

OUTCOMES = (
    "agree",
    "limited",
    "close",
    "fails, cause confirmed",
    "refused",
    "unconfirmed",
    "library raises",
)
MAX_PASSING_DISTANCE = 0.26  # 0.25, with a margin for the refit's own error
STRICT_STOPPING = {"tol": 1e-13, "max_iter": 1_000_000}
SKLEARN_ESTIMATORS = {
    "gaussian": (
        *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV"),
        *("ElasticNet", "ElasticNetCV", "SGDRegressor"),
    ),
    "binomial": ("LogisticRegression",),
    "poisson": ("PoissonRegressor",),
    "L1 logistic": ("LogisticRegression",),
    "gamma": ("GammaRegressor",),
    "tweedie": ("TweedieRegressor",),
}
SKLEARN_ARGUMENTS = {
    "L1 logistic": {"l1_ratio": 1, "solver": "saga", "random_state": 0},
    "tweedie": {"power": 1.5},
}
STATSMODELS_CLASSES = {
    "gaussian": sm.OLS,
    "binomial": sm.Logit,
    "poisson": sm.Poisson,
    "probit": sm.Probit,
    "negative-binomial": sm.NegativeBinomial,
}
GLM_FAMILIES = {
    "gaussian": sm.families.Gaussian(),
    **dict.fromkeys(("binomial", "L1 logistic"), sm.families.Binomial()),
    "poisson": sm.families.Poisson(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "cloglog": sm.families.Binomial(sm.families.links.CLogLog()),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "inverse gamma": sm.families.Gamma(),
    "tweedie": sm.families.Tweedie(var_power=1.5),
    "negative-binomial": sm.families.NegativeBinomial(alpha=1),
}
GLUM_ARGUMENTS = {
    "cloglog": {"family": "binomial", "link": "cloglog"},
    "gamma": {"family": "gamma"},
    "tweedie": {"family": "tweedie"},
    "negative-binomial": {"family": "negative.binomial"},
}
OTHER_FAMILIES = {  # by the data set's own family; every continuous target is positive
    "gaussian": ("gamma", "inverse gamma"),
    "binomial": ("probit", "cloglog", "L1 logistic"),
    "poisson": ("tweedie", "negative-binomial"),
}


def load_statsmodels(name, target=None, features=None):
    dataset = getattr(sm.datasets, name).load_pandas()
    y = dataset.data[target] if target else dataset.endog
    return (dataset.data[features.split()] if features else dataset.exog), y


def load_sklearn(name, **options):
    return getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True, **options)


def load_datasets():
    """Return (family, X, y) by name. A multiclass target becomes one class against the rest."""
    (iris, species), (wine, cultivar) = load_sklearn("iris"), load_sklearn("wine")
    exercises, measurements = load_sklearn("linnerud")
    marriages, affairs = load_statsmodels("fair")
    return {
        "diabetes": ("gaussian", *load_sklearn("diabetes", scaled=False)),
        "linnerud": ("gaussian", exercises, measurements["Waist"]),
        **{
            name: ("gaussian", *load_statsmodels(name))
            for name in ("ccard", "copper", "longley", "scotland", "stackloss", "statecrime")
        },
        "engel": ("gaussian", *load_statsmodels("engel", "foodexp", "income")),
        "grunfeld": ("gaussian", *load_statsmodels("grunfeld", "invest", "value capital")),
        "breast_cancer": ("binomial", *load_sklearn("breast_cancer")),
        "iris": ("binomial", iris, (species == 2).astype(int)),
        "wine": ("binomial", wine, (cultivar == 1).astype(int)),
        "anes96": ("binomial", *load_statsmodels("anes96", "vote", "TVnews PID age educ income")),
        "fair": ("binomial", marriages, (affairs > 0).astype(int)),
        **{name: ("binomial", *load_statsmodels(name)) for name in ("modechoice", "spector")},
        **{
            name: ("poisson", *load_statsmodels(name))
            for name in ("committee", "cpunish", "randhie", "strikes")
        },
    }


@dataclass
class DefaultFit:
    """One estimator with its default settings, on one data set."""

    name: str
    family: str
    X: pd.DataFrame
    y: pd.Series
    is_scaled: bool = False
    gives_alpha: bool = False

    @property
    def is_sklearn(self):
        return hasattr(linear_model, self.name)

    @property
    def is_binary(self):
        return isinstance(GLM_FAMILIES[self.family], sm.families.Binomial)

    @property
    def has_default_penalty(self):
        return self.is_sklearn and self.family not in ("gaussian", "L1 logistic")

    def fit_estimator(self, estimator):
        model = make_pipeline(StandardScaler(), estimator) if self.is_scaled else estimator
        return model.fit(self.X, self.y)

    @cached_property
    def model(self):
        if self.is_sklearn:
            estimator = getattr(linear_model, self.name)(**SKLEARN_ARGUMENTS.get(self.family, {}))
            if self.name == "SGDRegressor":
                estimator.set_params(random_state=0)
            return self.fit_estimator(estimator)
        if self.name == "glum":
            return glum.GeneralizedLinearRegressor(**GLUM_ARGUMENTS[self.family]).fit(
                self.X, self.y
            )
        if self.name == "GLM":
            return self.fit_statsmodels_glm()
        model = STATSMODELS_CLASSES[self.family](self.y, sm.add_constant(self.X))
        return model.fit() if self.name == "OLS" else model.fit(disp=0)

    def fit_statsmodels_glm(self, **options):
        return sm.GLM(self.y, sm.add_constant(self.X), GLM_FAMILIES[self.family]).fit(**options)

    @property
    def estimator(self):
        return self.model[-1] if self.is_scaled else self.model

    @property
    def penalty_options(self):
        """The defaults, C=1 and a mean loss's alpha=1, as regbench's penalty on the summed loss."""
        return {"alpha": 1.0 if self.family == "binomial" else float(len(self.y))}

    @cached_property
    def converged_model(self):
        """The same objective, with a direct solver or a strict stopping rule."""
        if self.name == "NegativeBinomial":
            # BFGS on raw columns can fail, so the start is a GLM's solution.
            start = np.append(self.fit_statsmodels_glm().params, 0.5)
            model = sm.NegativeBinomial(self.y, sm.add_constant(self.X))
            start = model.fit(start, method="nm", maxiter=20_000, disp=0).params
            return model.fit(start, method="newton", maxiter=200, disp=0)
        if not self.is_sklearn:
            return self.fit_statsmodels_glm(tol=1e-12, maxiter=1000)
        estimator = self.estimator
        if self.family != "gaussian":
            solver = "auto" if estimator.l1_ratio else "newton-cholesky"
            options = {"solver": solver, "tol": 1e-12, "max_iter": 1000}
            return self.fit_estimator(clone(estimator).set_params(**options))
        alpha = getattr(estimator, "alpha_", getattr(estimator, "alpha", 0.0))
        if self.name.startswith(("Lasso", "ElasticNet")):
            l1_ratio = getattr(estimator, "l1_ratio", 1.0)
            return self.fit_estimator(
                linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, **STRICT_STOPPING)
            )
        alpha *= len(self.y) if self.name == "SGDRegressor" else 1
        return self.fit_estimator(linear_model.Ridge(alpha, solver="svd"))

    def predict_link(self, model):
        if hasattr(model, "params"):
            return np.asarray(sm.add_constant(self.X)) @ model.params.iloc[: self.X.shape[1] + 1]
        if self.name == "glum":
            return model.linear_predictor(self.X)
        if self.is_binary:
            return model.decision_function(self.X)
        return GLM_FAMILIES[self.family].link(model.predict(self.X))

    def compute_distance(self, model):
        """Return the joint distance from `converged_model`, by NumPy alone."""
        eta = self.predict_link(self.converged_model)
        family = GLM_FAMILIES[self.family]
        if self.name == "NegativeBinomial":
            family = sm.families.NegativeBinomial(alpha=self.converged_model.params.iloc[-1])
        mean = family.fitted(eta)
        weights = family.weights(mean)
        if self.family in ("gaussian", "gamma", "inverse gamma", "tweedie"):
            pearson_chi2 = np.sum((self.y - mean) ** 2 / family.variance(mean))
            weights = weights * (len(eta) - self.X.shape[1] - 1) / pearson_chi2
        return np.sqrt(np.sum(weights * (self.predict_link(model) - eta) ** 2))

    def verify_model(self, model, gives_alpha):
        options = self.penalty_options if gives_alpha else {}
        return regbench.verify_model(model, self.X, self.y, **options)


def confirm_convergence_failure(fit):
    """A refit that changes only the solver passes. SGD gets nearer with 30 times the epochs."""
    if fit.name != "SGDRegressor":
        is_penalized = fit.has_default_penalty
        has_moved = fit.compute_distance(fit.model) > 1e-6
        return has_moved and fit.verify_model(fit.converged_model, is_penalized).exit_status == 0
    longer = clone(fit.estimator).set_params(tol=None, max_iter=30 * fit.estimator.n_iter_)
    return fit.compute_distance(fit.fit_estimator(longer)) < fit.compute_distance(fit.model)


def confirm_divergence(fit):
    """The error is far above that of the starting point, which is zero."""
    residuals = fit.y - fit.predict_link(fit.model)
    return fit.family == "gaussian" and np.sum(residuals**2) > 100 * np.sum(fit.y**2)


def confirm_default_penalty(fit):
    """The converged refit passes with the penalty's `alpha`, and fails without it."""
    if fit.gives_alpha or not fit.has_default_penalty:
        return False
    statuses = [fit.verify_model(fit.converged_model, flag).exit_status for flag in (True, False)]
    return statuses == [0, 1]


def confirm_cutoff(fit):
    """The library reports a rank below that of the standardised columns."""
    rank = np.linalg.matrix_rank(StandardScaler().fit_transform(fit.X))
    return getattr(fit.estimator, "rank_", rank) < rank


def confirm_separation(fit):
    """A linear programme finds b with (2 y - 1) [1, X] b ≥ 0 on every row, and > 0 on some."""
    if not fit.is_binary or fit.gives_alpha:
        return False
    signs = 2 * fit.y.to_numpy()[:, None] - 1
    margins = signs * sm.add_constant(StandardScaler().fit_transform(fit.X))
    solution = linprog(-margins.sum(axis=0), -margins, np.zeros(len(signs)), bounds=(-1, 1))
    return solution.fun < -1e-6


CONFIRMATIONS = {
    "not-converged": confirm_convergence_failure,
    "diverged": confirm_divergence,
    "default-penalty": confirm_default_penalty,
    "cut-off": confirm_cutoff,
}


def classify_fit(fit):
    """Return the outcome, the cause kinds, and regbench's explanation."""
    try:
        model = fit.model
    except ValueError as error:  # includes LinAlgError
        return "library raises", (), repr(error)
    try:
        results = fit.verify_model(model, fit.gives_alpha)
    except regbench.InputError as error:
        is_confirmed = "separa" in str(error) and confirm_separation(fit)
        return "refused" if is_confirmed else "unconfirmed", (), str(error)
    ((_, result),) = results
    if results.exit_status == 0:
        is_confirmed = fit.compute_distance(fit.model) <= MAX_PASSING_DISTANCE
        outcome = str(result.verdict)
    else:
        is_confirmed = bool(result.cause_kinds) and all(
            kind in CONFIRMATIONS and CONFIRMATIONS[kind](fit) for kind in result.cause_kinds
        )
        outcome = "fails, cause confirmed"
    explanation = f"{result.verdict}, D = {result.joint_distance}. {result.cause or ''}"
    return outcome if is_confirmed else "unconfirmed", result.cause_kinds, explanation


def iter_default_fits(family, X, y):
    for name in SKLEARN_ESTIMATORS.get(family, ()):
        for gives_alpha in {False, DefaultFit(name, family, X, y).has_default_penalty}:
            for is_scaled in (False, True):
                yield DefaultFit(name, family, X, y, is_scaled, gives_alpha)
    if family in STATSMODELS_CLASSES:
        yield DefaultFit(STATSMODELS_CLASSES[family].__name__, family, X, y)
    if family != "L1 logistic":
        yield DefaultFit("GLM", family, X, y)
    if family in GLUM_ARGUMENTS:
        yield DefaultFit("glum", family, X, y)


def main():
    all_datasets = load_datasets()
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("datasets", nargs="*", choices=all_datasets, metavar="DATASET")
    parser.add_argument("--verbose", action="store_true", help="print every outcome but agree")
    parser.add_argument("--other-families", action="store_true", help="fit OTHER_FAMILIES")
    arguments = parser.parse_args()
    dataset_names = arguments.datasets or list(all_datasets)
    counts, cause_counts = defaultdict(Counter), Counter()
    for dataset_name in dataset_names:
        own_family, X, y = all_datasets[dataset_name]
        families = OTHER_FAMILIES[own_family] if arguments.other_families else [own_family]
        for fit in (fit for family in families for fit in iter_default_fits(family, X, y)):
            outcome, kinds, explanation = classify_fit(fit)
            label = f"`{fit.name}`{', with `alpha`' * fit.gives_alpha}"
            label += f", {fit.family}" * arguments.other_families
            counts[label][outcome] += 1
            if outcome == "fails, cause confirmed":
                cause_counts[" and ".join(kinds)] += 1
            if outcome == "unconfirmed" or (arguments.verbose and outcome != "agree"):
                subject = f"{dataset_name}, {label}{', scaled' * fit.is_scaled}"
                print(f"{outcome}: {subject} [{', '.join(kinds)}]: {explanation}\n", flush=True)
    totals = sum(counts.values(), Counter())
    print_header("Estimator", "Checks", *OUTCOMES)
    for label, row in (*counts.items(), (f"All, on {len(dataset_names)} data sets", totals)):
        print_row(label, row.total(), *(row[outcome] for outcome in OUTCOMES))
    print("\nConfirmed causes:", ", ".join(f"{k} {n}" for k, n in cause_counts.most_common()))
    return int(totals["unconfirmed"] > 0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        raise SystemExit(main())
