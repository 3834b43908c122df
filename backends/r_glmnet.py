"""R's `glmnet`, in the R process of the `r` backend."""

from __future__ import annotations

from dataclasses import replace

from regbench.backends import settings
from regbench.backends.r import R, format_family
from regbench.families import FAMILIES, GAUSSIAN, LOGISTIC, POISSON
from regbench.protocol import Fit, Task, Unsupported

# These families have compiled solvers, and their `y` arguments. The others take a family object.
_BUILTIN_FAMILIES = {GAUSSIAN: "y", LOGISTIC: "cbind(1 - y, y)", POISSON: "y"}
# IRLS on a family object stops on the change in the objective, which leaves errors near √eps. Each
# repetition of `lambda` continues from the previous solution, with at least one more iteration.
_LAMBDA_REPETITIONS = 30


class RGlmnet(R):
    """`defaults=True` keeps glmnet's own stopping rules."""

    models = settings.list_models(FAMILIES, l1_families=FAMILIES)
    supports_glm_l1 = True
    copies = 4.0
    packages = ("glmnet", "MASS", "statmod")
    convergence_test = (
        "!model$jerr && isTRUE(all.equal(model$beta[, last], model$beta[, max(last - 1, 1)]))"
    )

    def check_task(self, task: Task) -> None:
        settings.require_given_theta(task, "glmnet")
        settings.require_valid_start(task, "glmnet")
        if task.X.shape[1] < 2:
            raise Unsupported("glmnet needs at least two columns")

    def format_fit(self, task: Task) -> list[str]:
        family, statements = task.model.family, []
        penalty = task.model.penalty.to_mean(task.total_weight)
        strength, l1_ratio = repr(float(penalty.alpha)), repr(penalty.l1_ratio)
        if family.is_least_squares and penalty.l2:  # glmnet divides the L2 term by the scale of y
            weights = ", w" * (task.weights is not None)
            deviation = f"(y - weighted.mean(y{weights}))" if task.intercept else "y"
            scale = f"sqrt(weighted.mean({deviation}^2{weights}))"
            statements.append(f"lambda <- {float(penalty.l1)!r} + {float(penalty.l2)!r} * {scale}")
            strength, l1_ratio = "lambda", f"{float(penalty.l1)!r} / lambda"
        if family in _BUILTIN_FAMILIES:
            arguments = f'X, {_BUILTIN_FAMILIES[family]}, "{family.name}"'
        else:
            arguments = f"X, y, {format_family(family)}"
            if not self.uses_defaults:
                statements.append("glmnet::glmnet.control(epsnr = 1e-14, mxitnr = 100)")
                strength = f"rep({strength}, {_LAMBDA_REPETITIONS})"
        arguments += ", weights = w" * (task.weights is not None)
        arguments += ", offset = offset" * (task.offset is not None)
        arguments += f", alpha = {l1_ratio}, lambda = {strength}, standardize = FALSE"
        arguments += ", intercept = FALSE" * (not task.intercept)
        call = f"model <- glmnet::glmnet({arguments})"
        if not self.uses_defaults:  # `thresh` bounds a step's square, relative to the null deviance
            threshold = settings.round_tolerance(settings.get_relative_tolerance(task) ** 2)
            call = f"{call[:-1]}, thresh = thresh, maxit = 1e6)"
            # At `maxit`, glmnet discards its iterate and returns an empty model.
            call = f"for (thresh in c({threshold!r}, 1e-12)) {{ {call}; if (!model$jerr) break }}"
        coef = "unname(model$beta[, last])"
        return [
            *statements,
            call,
            "last <- ncol(model$beta)",
            f"estimates <- c(model$a0[[last]], {coef})"
            if task.intercept
            else f"estimates <- {coef}",
        ]

    def describe(self, data: Task, fit: Fit) -> Fit:
        translation = "; ".join(self.format_fit(data)[:-2]).replace("model <- ", "")
        method = (
            f"glmnet, {'IRLS with ' * (not data.model.family.is_least_squares)}coordinate descent"
        )
        return replace(
            fit, translation=translation, method=method, code=self.format_script(data, [])
        )
