"""A rough Gaussian stand-in for the likelihood, from which PyMC takes its coordinates and start.

Nothing here affects the posterior: a poor stand-in only makes NUTS slower.
"""

from dataclasses import dataclass

import numpy as np

from linbayes.models.data.rows import Batch
from linbayes.models.families.base import Prior
from linbayes.models.problem import Problem
from linbayes.models.resistant import central_weights, column_distances
from linbayes.runtime import Array

_ROUNDS = 100
_TYPICAL_NU = 4.0


@dataclass(frozen=True, eq=False)
class Pilot:
    """The likelihood of θ = (b, u) as two independent normal statements, for any σ.

    They are `rows`·u ≈ `target`·(1, σ) ± σ and b ≈ `level`·(1, σ) − `slope`·u ± σ/√`weight`.
    `scales` has typical values by name, and `spreads` has, for each block, the sd of a normal that
    is as wide as its prior at τ = 1.
    """

    rows: Array
    target: Array
    level: Array
    slope: Array
    weight: float
    scales: dict[str, float]
    spreads: list[float]


def _spread(prior: Prior) -> float:
    if not prior.proper or prior.quadratic:
        return 1.0
    return float(np.quantile(np.abs(prior.draw(np.random.default_rng(0), 999)), 0.68))


def _first_widths(problem: Problem, columns: Array, size: float, spreads: list[float]) -> Array:
    """Return the prior sd of each entry of u: as stated, or enough to explain y of this size."""
    widths = np.empty(problem.width)
    for (block, _), part, spread in zip(
        problem.blocks, problem.scaling.parts, spreads, strict=True
    ):
        own = columns[:, part.span]
        enough = size / (float(np.sqrt(np.vdot(own, own) / problem.count)) or 1.0)
        guess = enough if block.prior.proper else 1e5 * enough
        widths[part.span] = spread * block.tau if isinstance(block.tau, float) else guess
    return widths


def fit_pilot(problem: Problem, batch: Batch) -> Pilot:
    """Alternate a reweighted ridge fit with MacKay's updates of the scales."""
    assumed, first = problem.assumptions, problem.first
    noise = assumed.likelihood.given(_TYPICAL_NU)
    rows, target = problem.reduced if noise.quadratic else problem.standardize(batch)
    ones, columns = rows[:, :first], rows[:, first:]
    spreads = [_spread(block.prior) for block in assumed.blocks]
    spans = [(b, p.span) for b, p in zip(assumed.blocks, problem.scaling.parts, strict=True)]

    size = float(np.sqrt(target @ target / problem.count)) or 1.0
    precision = np.ones(len(target))
    if problem.outliers is not None:
        # Start from the bulk of the rows, so that no outlier captures the fit.
        bulk = problem.bulk.weighted
        size = float(bulk.sd[-1] * np.sqrt(bulk.weight / problem.bulk.count)) or size
        precision = np.maximum(central_weights(column_distances(np.c_[columns, target])), 1e-100)
    most = 0.9 * assumed.free["sigma"].upper if "sigma" in assumed.free else np.inf
    sigma = assumed.sigma if isinstance(assumed.sigma, float) else min(size, most)
    widths = _first_widths(problem, columns, size, spreads)
    for _ in range(_ROUNDS):
        pseudo = target + sigma * noise.tilt / precision
        centred, rest, _, _ = _centre(ones, columns, pseudo[:, None], precision)
        left, values, right = np.linalg.svd(centred * widths, full_matrices=False)
        gains = values / (values**2 + sigma**2)
        shares, projected = values * gains, left.T @ rest[:, 0]
        errors = (rest[:, 0] - left @ (shares * projected)) / np.sqrt(precision)
        z = (errors + target - pseudo) / sigma
        # Each residual is widened by its fit's variance, so that no row takes all the weight.
        leverage = left**2 @ shares / precision + first / precision.sum()
        widened = np.sqrt(z**2 + leverage + 1e-4)
        before = np.hstack([precision, sigma, widths])
        if "sigma" in assumed.free:
            squares = float(precision @ z**2 + noise.tilt * z.sum())
            step = np.sqrt((max(squares, 0) + 1) / (problem.count - first - shares.sum() + 1))
            sigma = min(max(sigma * step, 1e-14 * size), most)
        white, fitted = (gains * projected) @ right, shares @ right**2
        for span in (span for block, span in spans if block.learned):
            widths[span] *= np.sqrt((np.sum(white[span] ** 2) + 1) / (fitted[span].sum() + 1))
        precision = (noise.slope(widened) - noise.tilt) / widened
        if np.allclose(np.hstack([precision, sigma, widths]), before, rtol=0.02, atol=0):
            break

    # Near a kink the reweighting overstates the curvature. Cap it, and keep each row's gradient.
    capped = np.minimum(precision, np.median(precision))
    shift = ((precision - capped) * z + noise.tilt) / capped
    centred, rest, slope, level = _centre(ones, columns, np.c_[target, shift], capped)
    basis, root = np.linalg.qr(centred)
    weight = float(capped @ ones.sum(axis=1) ** 2)
    scales = {"sigma": float(sigma), "nu": _TYPICAL_NU}
    for (block, span), spread in zip(spans, spreads, strict=True):
        most = 0.9 * assumed.free[block.name].upper if block.learned else np.inf
        scales[block.name] = min(float(np.append(widths[span], size)[0] / spread), most)
    return Pilot(root, basis.T @ rest, level, slope, weight, scales, spreads)


def _centre(
    ones: Array, columns: Array, targets: Array, precision: Array
) -> tuple[Array, Array, Array, Array]:
    """Project the intercept's column, if any, out of the weighted columns and targets."""
    root, column = np.sqrt(precision)[:, None], ones.sum(axis=1, keepdims=True)
    shares = precision * column[:, 0] / (float(precision @ column[:, 0] ** 2) or 1.0)
    slope, level = shares @ columns, shares @ targets
    return root * (columns - column * slope), root * (targets - column * level), slope, level
