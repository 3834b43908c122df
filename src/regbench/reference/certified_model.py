"""A sparse objective's quadratic model at one point: its error bound, and its minimiser.

Centring the columns by the curvature separates the intercept from the Hessian H. If the rest of H
is at least diag(m), the Newton decrement λ is at most the norm of any subgradient under 1 / m.
With R as in `certification`, λ R ≤ 1/4 puts the optimum within 2 λ in the norm of H.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from regbench.protocol import Array
from regbench.reference.certified_objective import Gradient, SparseObjective
from regbench.reference.certified_products import EPSILON

# Without an L2 penalty, m assumes this of the active columns, centred and scaled to unit norm.
MIN_SINGULAR_VALUE = 1e-5
_MAX_DOMINANT_COUNT = 50  # of columns whose Gram matrix may raise m
_HEAVY_COLUMN_SHARE = 0.05  # of the row count, that a wide design scales; 0.02 to 0.3 are alike
_MIN_ENTERING_COUNT = 100  # of zero coefficients that one L1 step may change
_MAX_PROXIMAL_ITERATIONS = 3000  # in one step


class QuadraticModel:
    """Vectors have an entry for each column of `objective.matrix`, unless they are parameters."""

    def __init__(self, objective: SparseObjective, parameters: Array, gradient: Gradient) -> None:
        self._objective, self._coef, problem = objective, parameters[1:], objective.problem
        likelihood = objective.likelihood
        self._l2: Array = objective.l2[1:]
        self.rate = likelihood.bound_curvature_rate(gradient.eta)
        curvature = likelihood.compute_derivatives(problem.y, gradient.eta)[1]
        self._weights = problem.row_weights * curvature
        self._total_weight = self._weights.sum()
        self._mean, self._diagonal = objective.compute_moments(self._weights)
        self._moduli = self._bound_hessian()
        share = 1.0 if objective.penalty.l2 else MIN_SINGULAR_VALUE**2
        self._center_modulus = share * self._total_weight

        self._center_slope = gradient.lower[0]
        self._lower, self._upper = (g[1:] - self._center_slope * self._mean for g in gradient[:2])
        # The subgradients are the interval from `least` to `most`.
        least = np.where(self._coef > 0, self._upper, self._lower)
        most = np.where(self._coef < 0, self._lower, self._upper)
        self._subgradient = np.clip(0, least, most)
        errors = gradient.errors + np.zeros(len(parameters))
        center_error = errors[0] + 2 * len(problem.y) * EPSILON * abs(self._center_slope)
        self._magnitudes = np.maximum(np.maximum(least, -most) + errors[1:] + center_error, 0)
        self.decrement = self._compute_dual_norm(
            self._magnitudes, abs(self._center_slope) + errors[0]
        )
        self.decrement += 2 * math.sqrt((self._weights * gradient.eta_errors**2).sum())
        self.resolved_decrement = self._compute_dual_norm(self._subgradient, self._center_slope)
        self.entering_decrement = self._compute_dual_norm(self._subgradient * (self._coef == 0))

    def _compute_dual_norm(self, slopes: Array, center_slope: float = 0.0) -> float:
        return math.sqrt(slopes @ (slopes / self._moduli) + center_slope**2 / self._center_modulus)

    def _bound_hessian(self) -> Array:
        """Return m. It is the L2 penalty, except in a few columns whose data outweigh the rest.

        With t the sum of diagonal / l2 over the other columns, H is also at least the Gram matrix
        of the k dominant columns, divided by 1 + t. The mean M of these two bounds is at least
        1 / (k diag(M⁻¹)) in those columns.
        """
        if not self._objective.penalty.l2:
            return MIN_SINGULAR_VALUE**2 * self._diagonal
        ratios = self._diagonal / self._l2
        rest_count = max(len(ratios) - _MAX_DOMINANT_COUNT, 0)
        is_dominant = ratios > 10 * (1 + np.sort(ratios)[:rest_count].sum())
        if not is_dominant.any():
            return self._l2
        columns, mean = self._objective.matrix[:, is_dominant], self._mean[is_dominant]
        gram = (columns.T @ (columns * self._weights[:, None])).toarray()
        diagonal, count = self._diagonal[is_dominant], len(mean)
        rounding = 4 * (len(self._weights) + count) * EPSILON * (gram.diagonal() / diagonal).sum()
        gram -= self._total_weight * np.outer(mean, mean) + np.diag(rounding * diagonal)
        block = gram / (1 + ratios[~is_dominant].sum()) + np.diag(self._l2[is_dominant])
        norms = np.sqrt(diagonal)
        values, vectors = np.linalg.eigh(np.nan_to_num(block / np.outer(norms, norms)))
        if values[0] <= 0:
            return self._l2
        moduli = self._l2 / 2
        moduli[is_dominant] = diagonal / (2 * count * (vectors**2 @ (1 / values)))
        return moduli

    def bound_contraction(self) -> float:
        """Bound λ R. Without an L2 penalty, R covers the columns that are or could be active."""
        if not np.any(self.rate):
            return 0.0
        inverse = ((self._magnitudes > 0) | bool(self._objective.penalty.l2)) / self._moduli
        center_norm = math.sqrt(1 / self._total_weight + inverse @ self._mean**2)
        row_norms = np.sqrt(self._objective.squares @ inverse) + center_norm
        return self.decrement * float(np.max(self.rate * np.fmin(row_norms, self._weights**-0.5)))

    def bound_errors(self) -> tuple[float, float]:
        """Bound the error of η at the mean, and the error that `CertifiedReference` describes."""
        objective, distance = self._objective, 2 * self.decrement
        fitted = distance / math.sqrt(self._total_weight)
        if not objective.penalty.l2:
            return fitted, fitted
        center = math.hypot(fitted, distance * self._compute_dual_norm(objective.mean - self._mean))
        return center, distance * np.max(objective.std / np.sqrt(self._moduli), initial=0)

    def solve_step(self, tolerance: float, count_product: Callable[[int], None]) -> Array:
        """Return a step in the parameters that multiplies the decrement by about `tolerance`.

        `count_product` is called with the number of values that each Hessian product reads.
        """
        matrix, step = self._objective.matrix, np.zeros(len(self._coef))
        has_l1 = bool(self._objective.penalty.l1)
        columns = self._select_working_set() if has_l1 else slice(None)
        matrix = matrix[:, columns] if has_l1 else matrix
        transposed, mean, l2 = matrix.T, self._mean[columns], self._l2[columns]

        def multiply_hessian(vector: Array) -> Array:
            count_product(matrix.nnz + 4 * sum(matrix.shape))
            rows = self._weights * (matrix @ vector - mean @ vector)
            return np.asarray(transposed @ rows - rows.sum() * mean + l2 * vector)

        inverse_moduli = 1 / self._moduli[columns]

        def is_converged(residual: Array) -> bool:
            norm = math.sqrt(residual @ (residual * inverse_moduli))
            return not norm > tolerance * self.resolved_decrement

        def changes_sign(change: Array) -> bool:
            return has_l1 and not (change / self._coef[columns] > -1).all()

        # The model is smooth while no coefficient leaves or reaches zero.
        if is_smooth := not (has_l1 and self.entering_decrement):
            system = -self._subgradient[columns], 1 / self._compute_preconditioner()[columns]
            for change, residual in _iter_conjugate_gradients(multiply_hessian, *system):
                if not (is_smooth := not changes_sign(change)) or is_converged(residual):
                    break
        if not is_smooth:
            change = self._solve_proximal_step(multiply_hessian, columns, is_converged)
        step[columns] = change
        return np.append(-self._center_slope / self._total_weight - self._mean @ step, step)

    def _compute_preconditioner(self) -> Array:
        """Return the diagonal of H, with a floor if there are more columns than rows.

        H then has an eigenvalue at the penalty for each extra column. Scaling only the heaviest
        columns keeps those in one cluster.
        """
        row_count = len(self._weights)
        if len(self._l2) <= row_count or not self._objective.penalty.l2:
            return np.asarray(self._diagonal + self._l2)
        ratios, index = self._diagonal / self._l2, -1 - int(row_count * _HEAVY_COLUMN_SHARE)
        return np.asarray(self._l2 * (1 + np.maximum(ratios, np.partition(ratios, index)[index])))

    def _select_working_set(self) -> Array:
        """Return a mask of the non-zero coefficients and the zeros furthest from optimal."""
        is_active = self._coef != 0
        violations = np.abs(self._subgradient) / np.sqrt(self._diagonal + self._l2) * ~is_active
        count = min(max(_MIN_ENTERING_COUNT, is_active.sum()), len(violations))
        threshold = np.sort(violations)[-count:].min(initial=math.inf)
        return np.asarray(is_active | ((violations >= threshold) & (violations > 0)))

    def _solve_proximal_step(
        self,
        multiply_hessian: Callable[[Array], Array],
        columns: Array | slice,
        is_converged: Callable[[Array], bool],
    ) -> Array:
        """Apply FISTA, with diagonal scaling, backtracking and adaptive restart.

        It iterates on the step, not on the coefficients, so a step can be below their rounding.
        """
        lower, upper, to_zero = self._lower[columns], self._upper[columns], -self._coef[columns]
        metric = (self._diagonal + self._l2)[columns]
        step = product = point = point_product = np.zeros(len(metric))
        age = 0  # iterations since the last restart
        for _ in range(_MAX_PROXIMAL_ITERATIONS):
            limits = (point - (point_product + slope) / metric for slope in (upper, lower))
            trial = np.clip(to_zero, *limits)
            trial_product = multiply_hessian(trial)
            change, product_change = trial - point, trial_product - point_product
            scaled_change = metric * change
            if is_converged(product_change - scaled_change):  # a subgradient at `trial`
                return np.asarray(trial)
            if change @ product_change > change @ scaled_change:
                metric = 1.5 * metric
                continue
            age = 0 if scaled_change @ (trial - step) < 0 else age + 1
            momentum = age / (age + 3)
            point, step = trial + momentum * (trial - step), trial
            point_product = trial_product + momentum * (trial_product - product)
            product = trial_product
        return step


def _iter_conjugate_gradients(
    multiply: Callable[[Array], Array], residual: Array, inverse_preconditioner: Array
) -> Iterator[tuple[Array, Array]]:
    """Yield each iterate from zero, and its residual. Both arrays are updated in place."""
    (solution, direction), previous = np.zeros((2, len(residual))), math.inf
    while True:
        yield solution, residual
        preconditioned = inverse_preconditioner * residual
        current = residual @ preconditioned
        direction *= current / previous
        direction += preconditioned
        product, previous = multiply(direction), current
        length = current / (direction @ product)
        solution += length * direction
        residual -= length * product
