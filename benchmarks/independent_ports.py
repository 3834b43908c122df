"""Causes given for 20 faulty ports: python benchmarks/independent_ports.py.

A language model wrote the ports, with one fault each, without sight of the hypotheses. The expected
kinds are model-labelled. The ports are held out: do not tune the diagnosis on them.

Each port returns ((intercept, coef), X, y, options). X, y and options describe the intended
model. The intended objectives have an unpenalized intercept:

    ols                 RSS
    ridge               RSS + alpha * ||b||^2
    lasso, elastic-net  RSS / (2 * n) + alpha * l1_ratio * ||b||_1
                        + alpha * (1 - l1_ratio) * ||b||^2 / 2, with l1_ratio = 1 for lasso
    logistic, poisson   summed negative log-likelihood + alpha * ||b||^2 / 2

weights multiplies the loss of each row; offset is added to the linear predictor.
"""

import sys
from collections import Counter

import numpy as np
from scipy.special import expit
from sklearn.linear_model import ElasticNet, Lasso, LinearRegression, Ridge

import regbench

COLUMN_NAMES = ["age", "tenure", "spend", "utilization", "visits", "rent", "delay", "distance"]
COLUMN_MEANS = np.array([45.0, 3.2, 120.0, 0.6, 14.0, 850.0, -2.0, 27.0])
COLUMN_SCALES = np.array([12.0, 0.9, 35.0, 0.15, 4.0, 220.0, 6.0, 4.5])
STANDARDIZED_COEF = np.array([1.0, -0.8, 0.6, 0.9, -0.5, 0.4, -0.7, 0.3])
SOLVER_OPTIONS = {"tol": 1e-12, "max_iter": 100_000}


def generate_features(rng, row_count, column_count):
    """Return X with AR(1) column correlation and a linear signal with expected value 0."""
    indices = np.arange(column_count)
    correlation = 0.5 ** np.abs(indices[:, None] - indices[None, :])
    scores = rng.standard_normal((row_count, column_count)) @ np.linalg.cholesky(correlation).T
    X = COLUMN_MEANS[:column_count] + scores * COLUMN_SCALES[:column_count]
    coef = STANDARDIZED_COEF[:column_count] * rng.uniform(0.8, 1.2, column_count)
    return X, scores @ coef


def generate_linear_data(seed, row_count, column_count):
    """Return X and a continuous y with Gaussian noise."""
    rng = np.random.default_rng(seed)
    X, signal = generate_features(rng, row_count, column_count)
    return X, 200.0 + 10.0 * signal + rng.normal(0.0, 8.0, row_count)


def generate_weighted_data(seed, row_count, column_count):
    """Return X, a mildly nonlinear y, and weights that increase with column 0."""
    rng = np.random.default_rng(seed)
    X, signal = generate_features(rng, row_count, column_count)
    score = (X[:, 0] - COLUMN_MEANS[0]) / COLUMN_SCALES[0]
    weights = np.ceil(np.exp(2.0 + 0.7 * score + rng.normal(0.0, 0.4, row_count)))
    y = 200.0 + 10.0 * signal + 2.0 * score**2 + rng.normal(0.0, 8.0, row_count)
    return X, y, weights


def generate_binary_data(seed, row_count, column_count):
    """Return X and a 0/1 y in which class 1 is the minority."""
    rng = np.random.default_rng(seed)
    X, signal = generate_features(rng, row_count, column_count)
    return X, rng.binomial(1, expit(signal - 1.5)).astype(float)


def generate_count_data(seed, row_count, column_count):
    """Return X, Poisson counts y, and an exposure that increases with column 1."""
    rng = np.random.default_rng(seed)
    X, signal = generate_features(rng, row_count, column_count)
    score = (X[:, 1] - COLUMN_MEANS[1]) / COLUMN_SCALES[1]
    exposure = np.clip(np.exp(0.4 * score + rng.normal(0.0, 0.6, row_count)), 0.05, 5.0)
    return X, rng.poisson(exposure * np.exp(0.3 + 0.4 * signal)).astype(float), exposure


def add_intercept_column(X):
    """Return X with a column of ones at index 0."""
    return np.column_stack([np.ones(len(X)), X])


def split_parameters(parameters):
    """Return (intercept, coef) from a vector with the intercept at index 0."""
    return float(parameters[0]), parameters[1:]


def get_parameters(estimator):
    """Return (intercept, coef) from a fitted estimator."""
    return float(estimator.intercept_), estimator.coef_


def solve_glm(model, X, y, alpha=0.0, weights=None, offset=0.0):
    """Return (intercept, coef) of a logistic or Poisson model by damped Newton iteration."""
    design = add_intercept_column(X)
    weights = np.ones(len(y)) if weights is None else weights
    penalty = np.r_[0.0, np.full(X.shape[1], alpha)]
    is_logistic = model == "logistic"

    def compute_objective(parameters):
        predictor = design @ parameters + offset
        with np.errstate(over="ignore"):
            cumulant = np.logaddexp(0.0, predictor) if is_logistic else np.exp(predictor)
            return weights @ (cumulant - y * predictor) + penalty @ parameters**2 / 2

    parameters = np.zeros(design.shape[1])
    for _ in range(200):
        predictor = design @ parameters + offset
        mean = expit(predictor) if is_logistic else np.exp(predictor)
        variance = mean * (1.0 - mean) if is_logistic else mean
        gradient = design.T @ (weights * (mean - y)) + penalty * parameters
        hessian = (design.T * (weights * variance)) @ design + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        if gradient @ step < 1e-12:
            return split_parameters(parameters - step)
        objective = compute_objective(parameters)
        threshold = objective + 1e-10 * (1.0 + abs(objective))
        while compute_objective(parameters - step) > threshold:
            step = step / 2
        parameters = parameters - step
    raise RuntimeError(f"Newton iteration did not converge in 200 steps for model={model!r}")


def fit_ols_without_intercept():
    """The design matrix has no constant column, so the intercept is fixed at 0."""
    X, y = generate_linear_data(101, 400, 4)
    coef = np.linalg.lstsq(X, y, rcond=None)[0]
    return (0.0, coef), X, y, {"model": "ols"}


def fit_ols_with_squared_weights():
    """Rows are multiplied by weights instead of sqrt(weights), which squares the weights."""
    X, y, weights = generate_weighted_data(102, 600, 3)
    design = add_intercept_column(X) * weights[:, None]
    parameters = np.linalg.lstsq(design, y * weights, rcond=None)[0]
    return split_parameters(parameters), X, y, {"model": "ols", "weights": weights}


def fit_ols_with_sorted_columns():
    """Columns are sorted by name for fitting, but coef is read in the original column order."""
    X, y = generate_linear_data(103, 900, 5)
    estimator = LinearRegression().fit(X[:, np.argsort(COLUMN_NAMES[:5])], y)
    return get_parameters(estimator), X, y, {"model": "ols"}


def fit_ols_with_integer_features():
    """X is copied into an integer array, which truncates the fractional part of each value."""
    X, y = generate_linear_data(104, 750, 3)
    estimator = LinearRegression().fit(X.astype(np.int64), y)
    return get_parameters(estimator), X, y, {"model": "ols"}


def fit_ols_without_final_batch():
    """Floor division in the batch count omits the final partial batch of 122 rows."""
    X, y = generate_linear_data(105, 250, 6)
    design = add_intercept_column(X)
    batch_size = 128
    gram = np.zeros((design.shape[1], design.shape[1]))
    moment = np.zeros(design.shape[1])
    for batch_index in range(len(y) // batch_size):
        rows = slice(batch_index * batch_size, (batch_index + 1) * batch_size)
        gram += design[rows].T @ design[rows]
        moment += design[rows].T @ y[rows]
    return split_parameters(np.linalg.solve(gram, moment)), X, y, {"model": "ols"}


def fit_ridge_with_penalized_intercept():
    """alpha is added to the whole Gram matrix diagonal, including the intercept entry."""
    X, y = generate_linear_data(106, 300, 5)
    alpha = 10.0
    design = add_intercept_column(X)
    gram = design.T @ design + alpha * np.eye(design.shape[1])
    parameters = np.linalg.solve(gram, design.T @ y)
    return split_parameters(parameters), X, y, {"model": "ridge", "alpha": alpha}


def fit_ridge_with_mean_loss():
    """The loss is the mean squared error instead of RSS, which multiplies alpha by n."""
    X, y = generate_linear_data(107, 1200, 6)
    alpha = 0.5
    centered = X - X.mean(axis=0)
    gram = centered.T @ centered / len(y) + alpha * np.eye(X.shape[1])
    coef = np.linalg.solve(gram, centered.T @ (y - y.mean()) / len(y))
    intercept = float(y.mean() - X.mean(axis=0) @ coef)
    return (intercept, coef), X, y, {"model": "ridge", "alpha": alpha}


def fit_ridge_with_standardized_penalty():
    """The penalty applies to the coefficients of standardized columns instead of raw columns."""
    X, y = generate_linear_data(108, 220, 7)
    alpha = 25.0
    means, scales = X.mean(axis=0), X.std(axis=0)
    estimator = Ridge(alpha=alpha).fit((X - means) / scales, y)
    coef = estimator.coef_ / scales
    intercept = float(estimator.intercept_ - means @ coef)
    return (intercept, coef), X, y, {"model": "ridge", "alpha": alpha}


def fit_ridge_with_unweighted_centering():
    """X and y are centered on unweighted means although the loss is weighted."""
    X, y, weights = generate_weighted_data(109, 800, 4)
    alpha = 30.0
    means = X.mean(axis=0)
    estimator = Ridge(alpha=alpha, fit_intercept=False)
    coef = estimator.fit(X - means, y - y.mean(), sample_weight=weights).coef_
    intercept = float(y.mean() - means @ coef)
    return (intercept, coef), X, y, {"model": "ridge", "alpha": alpha, "weights": weights}


def fit_lasso_with_halved_penalty():
    """The loss is RSS / n instead of RSS / (2 * n), which halves the effective alpha."""
    X, y = generate_linear_data(110, 500, 8)
    alpha = 1.2
    estimator = Lasso(alpha=alpha / 2, **SOLVER_OPTIONS).fit(X, y)
    return get_parameters(estimator), X, y, {"model": "lasso", "alpha": alpha}


def fit_lasso_with_one_sided_threshold():
    """The soft-threshold operator omits the negative branch, so no coefficient can be below 0."""
    X, y = generate_linear_data(111, 650, 6)
    alpha = 0.2
    centered = X - X.mean(axis=0)
    gram = centered.T @ centered / len(y)
    moment = centered.T @ (y - y.mean()) / len(y)
    coef = np.zeros(X.shape[1])
    for _ in range(500):
        for index in range(len(coef)):
            covariance = moment[index] - gram[index] @ coef + gram[index, index] * coef[index]
            coef[index] = max(covariance - alpha, 0.0) / gram[index, index]
    intercept = float(y.mean() - X.mean(axis=0) @ coef)
    return (intercept, coef), X, y, {"model": "lasso", "alpha": alpha}


def fit_elastic_net_with_complemented_ratio():
    """l1_ratio is interpreted as the L2 fraction of the penalty instead of the L1 fraction."""
    X, y = generate_linear_data(112, 1000, 7)
    alpha, l1_ratio = 0.4, 0.85
    estimator = ElasticNet(alpha=alpha, l1_ratio=1.0 - l1_ratio, **SOLVER_OPTIONS).fit(X, y)
    options = {"model": "elastic-net", "alpha": alpha, "l1_ratio": l1_ratio}
    return get_parameters(estimator), X, y, options


def fit_elastic_net_without_weights():
    """weights is never passed to the solver, so every row has the same weight."""
    X, y, weights = generate_weighted_data(113, 700, 5)
    alpha, l1_ratio = 0.1, 0.5
    estimator = ElasticNet(alpha=alpha, l1_ratio=l1_ratio, **SOLVER_OPTIONS).fit(X, y)
    options = {"model": "elastic-net", "alpha": alpha, "l1_ratio": l1_ratio, "weights": weights}
    return get_parameters(estimator), X, y, options


def fit_logistic_with_reciprocal_alpha():
    """alpha is passed as the inverse regularization strength C, so the penalty is 1 / alpha."""
    X, y = generate_binary_data(114, 600, 5)
    alpha = 8.0
    parameters = solve_glm("logistic", X, y, alpha=1.0 / alpha)
    return parameters, X, y, {"model": "logistic", "alpha": alpha}


def fit_logistic_with_balanced_classes():
    """Balanced class weights are applied although the intended model is unweighted."""
    X, y = generate_binary_data(115, 1500, 4)
    alpha = 1.0
    weights = np.where(y == 1.0, 0.5 / y.mean(), 0.5 / (1.0 - y.mean()))
    parameters = solve_glm("logistic", X, y, alpha=alpha, weights=weights)
    return parameters, X, y, {"model": "logistic", "alpha": alpha}


def fit_logistic_with_inverted_labels():
    """Alphabetical label encoding maps the event 'churned' to 0 and 'retained' to 1."""
    X, y = generate_binary_data(116, 850, 2)
    labels = np.where(y == 1.0, "churned", "retained")
    encoded_labels = np.unique(labels, return_inverse=True)[1].astype(float)
    return solve_glm("logistic", X, encoded_labels), X, y, {"model": "logistic"}


def fit_logistic_without_convergence():
    """Gradient descent stops after 500 iterations, before convergence on unscaled columns."""
    X, y = generate_binary_data(117, 2000, 3)
    design = add_intercept_column(X)
    learning_rate = 4.0 / np.linalg.norm(design, 2) ** 2
    parameters = np.zeros(design.shape[1])
    for _ in range(500):
        parameters -= learning_rate * (design.T @ (expit(design @ parameters) - y))
    return split_parameters(parameters), X, y, {"model": "logistic"}


def fit_poisson_with_raw_exposure_offset():
    """offset is set to exposure instead of log(exposure)."""
    X, y, exposure = generate_count_data(118, 1800, 4)
    parameters = solve_glm("poisson", X, y, offset=exposure)
    return parameters, X, y, {"model": "poisson", "offset": np.log(exposure)}


def fit_poisson_with_unweighted_rates():
    """The rate y / exposure is fitted without the exposure weights that replace the offset."""
    X, y, exposure = generate_count_data(119, 180, 6)
    alpha = 2.0
    parameters = solve_glm("poisson", X, y / exposure, alpha=alpha)
    return parameters, X, y, {"model": "poisson", "alpha": alpha, "offset": np.log(exposure)}


def fit_poisson_with_log_transformed_response():
    """The log link is implemented as least squares on log1p(y) instead of a Poisson GLM."""
    X, y, _ = generate_count_data(120, 1100, 5)
    estimator = LinearRegression().fit(X, np.log1p(y))
    return get_parameters(estimator), X, y, {"model": "poisson"}


EXPECTED_KINDS = {
    fit_ols_without_intercept: {"intercept-missing"},
    fit_ols_with_squared_weights: {"weights-ignored"},
    fit_ols_with_sorted_columns: {"swapped"},
    fit_ols_with_integer_features: {"features-transformed"},
    fit_ols_without_final_batch: {"rows-missing"},
    fit_ridge_with_penalized_intercept: {"intercept-penalised"},
    fit_ridge_with_mean_loss: {"alpha-scaled"},
    fit_ridge_with_standardized_penalty: {"units"},
    fit_ridge_with_unweighted_centering: {"units", "wrong-equations"},
    fit_lasso_with_halved_penalty: {"alpha-scaled"},
    fit_lasso_with_one_sided_threshold: {"constrained"},
    fit_elastic_net_with_complemented_ratio: {"alpha-scaled"},
    fit_elastic_net_without_weights: {"weights-ignored"},
    fit_logistic_with_reciprocal_alpha: {"alpha-scaled"},
    fit_logistic_with_balanced_classes: {"weights-added"},
    fit_logistic_with_inverted_labels: {"labels-flipped"},
    fit_logistic_without_convergence: {"not-converged"},
    fit_poisson_with_raw_exposure_offset: {"offset-ignored"},
    fit_poisson_with_unweighted_rates: {"offset-ignored", "weights-ignored"},
    fit_poisson_with_log_transformed_response: {"target-transformed", "other-model"},
}


def main() -> int:
    counts = Counter[str]()
    for port, expected_kinds in EXPECTED_KINDS.items():
        model, X, y, options = port()
        ((_, result),) = regbench.verify_model(model, X, y, **options)
        kinds = set(result.cause_kinds)
        if result.verdict != "disagree":
            outcome = "passed"
        elif kinds == {"unknown"}:
            outcome = "unknown"
        elif kinds <= expected_kinds:
            outcome = "true"
        else:
            outcome = "among others" if kinds & expected_kinds else "wrong"
        counts[outcome] += 1
        print(f"{port.__name__}: {outcome}\n  {result.cause}")
    print(dict(counts))
    return int(bool(counts["wrong"] or counts["passed"]))


if __name__ == "__main__":
    sys.exit(main())
