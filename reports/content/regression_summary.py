"""The regression summary of the reference solution: estimates and fit statistics."""

from regbench.formatting import join_names
from regbench.reports.content import text
from regbench.reports.content.table import Table, build_table
from regbench.results.schema import ProblemResult
from regbench.results.statistics import Summary

MAX_DISPLAYED_ESTIMATES = 501  # 500 terms and the intercept


def describe_covariance(summary: Summary) -> str:
    """Name the covariance type and the distribution behind the p-values."""
    if summary.cov_type == "cluster":
        counts = join_names(f"{count:,}" for count in summary.cluster_counts)
        description = f"cluster-robust, {counts} clusters"
    elif summary.cov_type == "nonrobust":
        description = "model-based"
    else:
        description = "heteroskedasticity-consistent"
    degrees = summary.df_resid if summary.df_inference is None else summary.df_inference
    distribution = (
        "the normal distribution"
        if summary.distribution == "normal"
        else f"the t distribution with {text.format_count(degrees, 'degree')} of freedom"
    )
    return f"Covariance type: {summary.cov_type} ({description}). Tests use {distribution}."


def build_estimate_table(problem: ProblemResult, summary: Summary) -> Table:
    parameters = zip(("intercept", *problem.terms), problem.reference.limits, strict=True)
    coefficients = list(parameters)[not problem.fit_intercept :]
    rows = [
        [
            term,
            text.format_number(coefficient),
            text.format_number(estimate.stderr, 4),
            text.format_number(estimate.t, 5),
            text.format_p_value(estimate.p),
            text.format_number(estimate.low),
            text.format_number(estimate.high),
        ]
        for (term, coefficient), estimate in zip(
            coefficients, summary.estimates[:MAX_DISPLAYED_ESTIMATES], strict=False
        )
    ]
    statistic = "z" if summary.distribution == "normal" else "t"
    headings = ["term", "coefficient", "std. error", statistic, "p", "95% CI, low", "95% CI, high"]
    is_truncated = len(summary.estimates) > MAX_DISPLAYED_ESTIMATES
    note = f"These are the first {len(rows)} estimates; results.json has all." * is_truncated
    return build_table(headings, rows, note=note)


def list_fit_statistics(problem: ProblemResult, summary: Summary) -> list[tuple[str, str]]:
    common = [
        ("Log-likelihood", text.format_number(summary.log_likelihood, 7)),
        ("AIC", text.format_number(summary.aic, 7)),
        ("BIC", text.format_number(summary.bic, 7)),
        (
            "Condition number",
            text.format_number(summary.condition, 3) if summary.condition else "∞",
        ),
    ]
    if text.is_glm(problem.model):
        estimates = {"Dispersion": summary.dispersion, "Theta": problem.model.estimated_theta}
        return [
            *((name, text.format_number(value)) for name, value in estimates.items() if value),
            ("Deviance", text.format_number(summary.deviance, 7)),
            ("Null deviance", text.format_number(summary.null_deviance, 7)),
            ("Pseudo-R² (deviance)", text.format_r2(problem.reference.r2)),
            ("Pearson χ²", text.format_number(summary.pearson_chi2)),
            (f"Likelihood-ratio χ² ({summary.df_model})", text.format_number(summary.lr_chi2)),
            ("p of likelihood ratio", text.format_p_value(summary.lr_p)),
            *common,
        ]
    f_name = "F" if summary.cov_type == "nonrobust" else "Wald F"
    f_degrees = summary.df_resid if summary.df_inference is None else summary.df_inference
    return [
        ("Adjusted R²", text.format_r2(summary.adjusted_r2)),
        ("Residual std. error", text.format_number(summary.sigma)),
        (f"{f_name} ({summary.df_model}, {f_degrees})", text.format_number(summary.f)),
        (f"p of {f_name}", text.format_p_value(summary.f_p)),
        *common,
        ("Omnibus", text.format_number(summary.omnibus)),
        ("p of omnibus", text.format_p_value(summary.omnibus_p)),
        ("Jarque-Bera", text.format_number(summary.jarque_bera)),
        ("p of Jarque-Bera", text.format_p_value(summary.jarque_bera_p)),
        ("Skew", text.format_number(summary.skew, 4)),
        ("Kurtosis", text.format_number(summary.kurtosis, 4)),
        ("Durbin-Watson", text.format_number(summary.durbin_watson, 4)),
    ]
