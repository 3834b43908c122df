"""The statistics that results carry about the data and the exact fit. None means undefined."""

from dataclasses import dataclass, field

# No statistic of a private table describes fewer rows than this, unless --points is given.
MIN_GROUP_SIZE = 5


@dataclass(frozen=True)
class Estimate:
    """Inference on one coefficient."""

    stderr: float | None
    t: float | None  # the z statistic if `Summary.distribution` is "normal"
    p: float | None
    low: float | None  # the 95% confidence interval
    high: float | None


@dataclass(frozen=True)
class Summary:
    """The regression summary of the exact, unpenalised fit, by statsmodels' definitions."""

    estimates: tuple[Estimate, ...]  # the intercept's first, if there is one
    df_model: int
    df_resid: int
    log_likelihood: float | None = None
    aic: float | None = None
    bic: float | None = None
    condition: float | None = None
    cov_type: str = "nonrobust"  # of the standard errors, and of `f`
    cluster_counts: tuple[int, ...] = ()  # for each cluster column
    distribution: str = "t"  # of the test statistics: "t", or "normal" if the dispersion is 1
    df_inference: int | None = None  # of the t tests: `df_resid`, or the cluster count minus 1

    # Least squares only.
    sigma: float | None = None  # the residual standard error
    adjusted_r2: float | None = None  # this and `f` are uncentred if there is no intercept
    f: float | None = None
    f_p: float | None = None
    durbin_watson: float | None = None
    omnibus: float | None = None
    omnibus_p: float | None = None
    jarque_bera: float | None = None
    jarque_bera_p: float | None = None
    skew: float | None = None
    kurtosis: float | None = None

    # GLMs only.
    deviance: float | None = None
    null_deviance: float | None = None
    pearson_chi2: float | None = None
    lr_chi2: float | None = None  # the likelihood-ratio statistic for all slopes being zero
    lr_p: float | None = None
    dispersion: float | None = None  # `pearson_chi2` / `df_resid`, if the family has a dispersion


@dataclass(frozen=True)
class Histogram:
    start: float
    step: float
    counts: tuple[int, ...]
    hidden: int = 0  # rows in bins that are too small to show


@dataclass(frozen=True)
class Scatter:
    """Single rows or, if there is a `spread`, the means of groups of rows that are close in x."""

    x: tuple[float, ...]
    y: tuple[float, ...]
    spread: tuple[float, ...] = ()  # the standard deviation of y in each group


@dataclass(frozen=True)
class ColumnProfile:
    """A term or the target. Only the name is kept if its statistics would disclose a row."""

    name: str
    mean: float | None = None
    sd: float | None = None
    minimum: float | None = None
    quartiles: tuple[float, ...] = ()
    maximum: float | None = None
    correlation: float | None = None  # with the target
    vif: float | None = None
    histogram: Histogram | None = None
    scatter: Scatter | None = None  # the target against this term


@dataclass(frozen=True)
class Profile:
    """The data and the residuals, at a size that does not depend on the number of rows."""

    missing: dict[str, int] = field(default_factory=dict)
    sse: float | None = None  # this and `sst` are None for a GLM
    sst: float | None = None
    points: bool = False  # whether single rows may be shown
    sampled: int = 0  # the sample size for quartiles, histograms and groups
    target: ColumnProfile | None = None  # None if a private table has too few rows to describe
    terms: tuple[ColumnProfile, ...] = ()  # the most correlated with the target first
    correlations: tuple[tuple[float | None, ...], ...] = ()  # the target, then the first terms
    actual: Scatter | None = None  # against predicted
    residuals: Scatter | None = None  # y - μ, against predicted
    residual_histogram: Histogram | None = None
