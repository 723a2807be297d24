"""A rough Gaussian stand-in for the likelihood, from which PyMC takes its coordinates and start.

Nothing here affects the posterior: a poor stand-in only makes NUTS slower.
"""

from dataclasses import dataclass

import numpy as np

from linbayes.models.data.rows import Batch
from linbayes.models.problem import Problem
from linbayes.models.resistant import central_weights, column_distances
from linbayes.runtime import Array

_ROUNDS = 100
_TYPICAL_NU = 4.0


@dataclass(frozen=True, eq=False)
class Pilot:
    """The likelihood of θ = (b, u) as two independent normal statements, for any σ.

    They are `rows`·u ≈ `target`·(1, σ) ± σ and b ≈ `level`·(1, σ) − `slope`·u ± σ/√`weight`.
    `sigma`, `tau` and `nu` are typical values, and `spread` is the sd of a normal that is as wide
    as the prior at τ = 1.
    """

    rows: Array
    target: Array
    level: Array
    slope: Array
    weight: float
    sigma: float
    tau: float
    nu: float
    spread: float


def fit_pilot(problem: Problem, batch: Batch) -> Pilot:
    """Alternate a reweighted ridge fit with MacKay's updates of the scales."""
    assumed, first = problem.assumptions, problem.first
    noise = assumed.likelihood.given(_TYPICAL_NU)
    rows, target = problem.reduced if noise.quadratic else problem.standardize(batch)
    ones, columns = rows[:, :first], rows[:, first:]
    spread = 1.0
    if assumed.prior.proper and not assumed.prior.quadratic:
        spread = float(np.quantile(np.abs(assumed.prior.draw(np.random.default_rng(0), 999)), 0.68))

    size = float(np.sqrt(target @ target / problem.count)) or 1.0
    precision = np.ones(len(target))
    if problem.outliers is not None:
        # Start from the bulk of the rows, so that no outlier captures the fit.
        bulk = problem.bulk.weighted
        size = float(bulk.sd[-1] * np.sqrt(bulk.weight / problem.bulk.count)) or size
        precision = np.maximum(central_weights(column_distances(np.c_[columns, target])), 1e-100)
    most = 0.9 * assumed.free["sigma"].upper if "sigma" in assumed.free else np.inf
    sigma = assumed.sigma if isinstance(assumed.sigma, float) else min(size, most)
    width = (
        np.inf
        if assumed.tau is None
        else spread * assumed.tau
        if isinstance(assumed.tau, float)
        else 0
    )
    width = width or size / (float(np.sqrt(np.vdot(columns, columns) / problem.count)) or 1.0)
    for _ in range(_ROUNDS):
        pseudo = target + sigma * noise.tilt / precision
        centred, rest, _, _ = _centre(ones, columns, pseudo[:, None], precision)
        left, values, _ = np.linalg.svd(centred, full_matrices=False)
        gains = values / (values**2 + (sigma / width) ** 2)
        shares, projected = values * gains, left.T @ rest[:, 0]
        errors = (rest[:, 0] - left @ (shares * projected)) / np.sqrt(precision)
        z = (errors + target - pseudo) / sigma
        # Each residual is widened by its fit's variance, so that no row takes all the weight.
        leverage = left**2 @ shares / precision + first / precision.sum()
        widened = np.sqrt(z**2 + leverage + 1e-4)
        before = np.append(precision, sigma)
        if "sigma" in assumed.free:
            squares = float(precision @ z**2 + noise.tilt * z.sum())
            step = np.sqrt((max(squares, 0) + 1) / (problem.count - first - shares.sum() + 1))
            sigma = min(max(sigma * step, 1e-14 * size), most)
        if "tau" in assumed.free:
            width = np.sqrt((np.sum((gains * projected) ** 2) + width**2) / (shares.sum() + 1))
        precision = (noise.slope(widened) - noise.tilt) / widened
        if np.allclose(np.append(precision, sigma), before, rtol=0.02, atol=0):
            break

    # Near a kink the reweighting overstates the curvature. Cap it, and keep each row's gradient.
    capped = np.minimum(precision, np.median(precision))
    shift = ((precision - capped) * z + noise.tilt) / capped
    centred, rest, slope, level = _centre(ones, columns, np.c_[target, shift], capped)
    basis, root = np.linalg.qr(centred)
    weight = float(capped @ ones.sum(axis=1) ** 2)
    scales = float(sigma), float(width / spread), _TYPICAL_NU
    return Pilot(root, basis.T @ rest, level, slope, weight, *scales, spread)


def _centre(
    ones: Array, columns: Array, targets: Array, precision: Array
) -> tuple[Array, Array, Array, Array]:
    """Project the intercept's column, if any, out of the weighted columns and targets."""
    root, column = np.sqrt(precision)[:, None], ones.sum(axis=1, keepdims=True)
    shares = precision * column[:, 0] / (float(precision @ column[:, 0] ** 2) or 1.0)
    slope, level = shares @ columns, shares @ targets
    return root * (columns - column * slope), root * (targets - column * level), slope, level
