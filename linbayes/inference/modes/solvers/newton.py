"""Proximal Newton's method, for a smooth loss under any convex prior. A step is one pass."""

import numpy as np

from linbayes.inference.modes.solvers.certificate import certify
from linbayes.inference.modes.solvers.objective import Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes, add
from linbayes.inference.modes.solvers.squares import model_step
from linbayes.models.data.indexed import fewest_rows
from linbayes.models.data.products import weighted_gram
from linbayes.runtime import EPSILON, Array, single_threaded_blas
from linbayes.triangles import cholesky, length, solve_upper, triangle

_MANY_COLUMNS = 150
"""From here on, a Hessian costs as much as dozens of gradients."""
_FEW_ROWS = 30
"""With more rows than this for each column, Newton's method takes only a few steps anyway."""


def _damped_curvature(loss: ScaledLoss, r: Array, damping: float) -> Array:
    """Return each row's curvature, floored at `damping` times its IRLS weight."""
    curvature = loss.curvature(r)
    return np.maximum(curvature, damping * loss.secant(r)) if damping else curvature


def square_model(gradient: Array, hessian: Array) -> tuple[Array, Array] | None:
    """Return a quadratic model as least-squares rows, unless it has no minimum."""
    root = cholesky(hessian, jitter=1e-14 * len(gradient))
    if root is None:
        return None
    return root, solve_upper(root, gradient, transposed=True)


def _model(
    rows: Passes, loss: ScaledLoss, theta: Array, damping: float
) -> tuple[float, tuple[Array, Array] | None]:
    """Return the loss at θ, and its quadratic model: by QR if the Hessian would be inaccurate."""
    if rows.in_memory and rows.ill_conditioned:
        Z, t = rows.loaded.Z, rows.loaded.t
        r = t - Z @ theta
        weights = _damped_curvature(loss, r, damping)
        stack = np.column_stack(fewest_rows(Z, loss.slope(r) / weights, weights))
        if len(stack) > len(theta):
            stack = triangle(stack)[: len(theta)]
        return float(loss.value(r).sum()), (stack[:, :-1], stack[:, -1])

    def expand(Z: Array, t: Array) -> tuple[float, Array, Array]:
        r = t - Z @ theta
        hessian = weighted_gram(Z, _damped_curvature(loss, r, damping))
        return float(loss.value(r).sum()), loss.slope(r) @ Z, hessian

    value, gradient, hessian = rows.reduce(expand, add)
    return value, square_model(gradient, hessian)


def _quasi_newton(rows: InMemory, objective: Objective, start: Array) -> Array:
    """Approach the minimum of a smooth objective by L-BFGS, whitened by one Hessian at `start`."""
    from scipy.optimize import minimize

    Z, t, loss, first = rows.Z, rows.t, objective.loss, objective.first
    hessian = weighted_gram(Z, loss.secant(t - Z @ start))
    if objective.prior is not None:
        hessian[first:, first:] += np.diag(objective.prior.curvature(start[first:]))
    for row, _ in objective.prior_rows:
        hessian += np.outer(row, row)
    if (root := cholesky(hessian, pivot=1e-6)) is None:
        return start

    def value_and_gradient(white: Array) -> tuple[float, Array]:
        r = t - Z @ (theta := start + solve_upper(root, white))
        descent = solve_upper(root, loss.slope(r) @ Z + objective.prior_gradient(theta), True)
        return float(loss.value(r).sum()) + objective.penalty(theta), -descent

    options = {"maxfun": len(start), "ftol": 4 * EPSILON, "gtol": 0}
    with single_threaded_blas():
        found = minimize(
            value_and_gradient, 0 * start, jac=True, method="L-BFGS-B", options=options
        )
    return start + solve_upper(root, found.x)


def newton(rows: Passes, objective: Objective, theta: Array, steps: int, rough: bool) -> Solution:
    """Descend from θ to a minimum, local if the loss is not convex.

    Where the Hessian's step fails, it is damped towards that of reweighted least squares.
    """
    loss, count = objective.loss, rows.shape[0]
    smooth = objective.prior is None or objective.prior.quadratic
    dense = rows.in_memory and not rows.indexed
    if smooth and dense and len(theta) >= max(_MANY_COLUMNS, count / _FEW_ROWS):
        theta = _quasi_newton(rows.loaded, objective, theta)
    least = 1e-4 if rows.in_memory and rows.ill_conditioned else 0.0
    damping, previous = least, np.inf
    fit, model = _model(rows, loss, theta, damping)
    for _ in range(steps):
        value = fit + objective.penalty(theta)
        if model is not None:
            proposal = model_step(objective, *model, theta)
            distance = length(model[0] @ (proposal - theta)) ** 2
            rounding = (8 * EPSILON * length(np.abs(model[0]) @ np.abs(theta))) ** 2
            unit = min(value, count)
            if rough and distance <= 1e-3 * unit:
                return Solution(proposal, value, 1.0)
            stuck = previous <= distance <= 1e-13 * unit
            if distance <= (1e-20 if damping else 1e-16) * unit + rounding or stuck:
                theta = proposal
                break
            previous = distance
            eased = least if damping <= 1e-4 else damping / 10
            new_fit, new_model = _model(rows, loss, proposal, eased)
            allowance = 32 * EPSILON * value + np.sqrt(rounding * unit)
            if new_fit + objective.penalty(proposal) <= value + allowance:
                theta, fit, model, damping = proposal, new_fit, new_model, eased
                continue
        if damping > 1e6:
            break
        damping = max(1e-2, 10 * damping)
        fit, model = _model(rows, loss, theta, damping)
    return certify(rows, objective, theta)
