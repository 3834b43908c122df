"""The values of `cause_kind` and `cause_kinds` in saved results."""

from enum import StrEnum


class CauseKind(StrEnum):
    VARIES = "varies"
    DIVERGED = "diverged"
    NOT_CONVERGED = "not-converged"
    NOT_FINITE = "not-finite"
    INTERCEPT_MISSING = "intercept-missing"
    SWAPPED = "swapped"
    WEIGHTS_IGNORED = "weights-ignored"
    ALPHA_SCALED = "alpha-scaled"
    INTERCEPT_PENALISED = "intercept-penalised"
    SHRUNK = "shrunk"
    LOWER_PRECISION = "lower-precision"
    CUT_OFF = "cut-off"
    MISSED_DEPENDENCY = "missed-dependency"
    WRONG_ZEROS = "wrong-zeros"
    OFFSET = "offset"
    COLLINEARITY = "collinearity"
    SCALE = "scale"
    UNITS = "units"
    ROW_SPACE = "row-space"
    PRECISION = "precision"
    REPORTED_R2 = "reported-r2"
    STANDARD_ERRORS = "standard-errors"
    UNKNOWN = "unknown"
