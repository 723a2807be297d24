"""The duality gap: a bound on how far a point's objective lies above the minimum.

For any v, one number for each row, the objective exceeds the dual's value by the sum of the
Fenchel gaps f(x) + f*(v) − vx of its terms. Only slopes and values are needed to bound those.
"""

from functools import partial
from math import sqrt
from typing import Any

import numpy as np

from linbayes.inference.modes.solvers.objective import CERTIFIED, Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes, add
from linbayes.runtime import EPSILON, Array

_ROUNDING = 16 * EPSILON


def fenchel_gap(f: ScaledLoss, x: Array, v: Array) -> float:
    """Bound Σ f(x) + f*(v) − vx from above, for v within the range of f's slopes."""
    low, high = f.kink
    at_zero = (low <= v) & (v <= high)
    total = float((f.value(x) - v * x)[at_zero].sum())
    # Elsewhere the gap is ∫(v − f′) from x to where f′ = v: walk until that point is passed.
    excess = v - f.slope(x)
    left = np.flatnonzero(~at_zero & (np.abs(excess) > _ROUNDING * np.abs(v)))
    f, x, v, excess = f.take(left), x[left], v[left], excess[left]
    with np.errstate(divide="ignore", over="ignore"):
        newton = np.abs(excess / f.curvature(x))
    step = np.clip(1.01 * newton, EPSILON * np.abs(x) + 1e-60 * f.scale, np.abs(x) + f.scale)
    for _ in range(200):
        if not len(x):
            return total
        there = f.slope(x + np.copysign(step, excess))
        passed = (there - v) * np.sign(excess) >= -_ROUNDING * np.abs(v)
        total += float(np.abs(excess[passed]) @ step[passed])
        rest = ~passed
        f, x, v, excess, step = f.take(rest), x[rest], v[rest], excess[rest], 4 * step[rest]
    return np.inf


def _overshoot(f: ScaledLoss, v: Array) -> float:
    """Return the least factor, 1 or more, that v must be divided by to be a slope of f."""
    low, high = f.tails
    return float(np.maximum(v / low, v / high).max(initial=1.0))


def rounding(rows: Passes, loss: ScaledLoss, theta: Array, length: float) -> float:
    """Return the rounding error of the total loss at θ, where its slopes have this length."""
    return EPSILON * rows.magnitude(theta) * max(length, _steepest(rows, loss))


def _steepest(rows: Passes, loss: ScaledLoss) -> float:
    return float(np.abs(loss.kink).max()) * sqrt(rows.shape[0]) if loss.kinked else 0.0


def certify(
    rows: Passes, objective: Objective, theta: Array, dual: Array | None = None
) -> Solution:
    """Return θ with its objective and its relative duality gap, net of rounding error.

    `dual` is v for rows in memory; by default it is the slope at each residual. A smooth
    loss that is not convex is treated as the parabolas that touch it at θ. At a minimum this takes
    one pass, and otherwise two.
    """
    point, size = _DualPoint(rows, objective, theta, dual), len(theta)
    if point.stationary:
        return Solution(theta, point.value, 0.0)
    # v must be orthogonal to the columns that have no prior. A weak prior is served better so too.
    gap = point.gap(objective.free(size))
    if gap > CERTIFIED and objective.free(size) < size < rows.shape[0]:
        gap = min(gap, point.gap(size))
    return Solution(theta, point.value, gap)


class _DualPoint:
    """A dual point v for θ. At a minimum, `gradient` = Zᵀv is `prior_slopes` ± `noise`."""

    def __init__(
        self, rows: Passes, objective: Objective, theta: Array, dual: Array | None
    ) -> None:
        self.rows, self.objective, self.theta, self.dual = rows, objective, theta, dual
        self.reduce = rows.reduce if dual is None else InMemory(rows.loaded.Z, rows.loaded.t).reduce
        loss, prior, first = objective.loss, objective.prior, objective.first
        sums = partial(_row_sums, loss, theta, dual)
        fit, self.gradient, squares, curvatures = self.reduce(sums, add)
        self.value, self.length = fit + objective.penalty(theta), sqrt(squares)
        self.magnitude = rows.magnitude(theta)
        slopes = max(self.length, _steepest(rows, loss))
        slopes += sqrt(curvatures / rows.shape[0]) * self.magnitude
        self.noise = _ROUNDING * slopes * rows.norms[0]
        self.intercept_error = self.intercept_dual = 0.0
        for row, mean in objective.prior_rows:
            self._add_intercept_prior(row, mean)
        self.prior_slopes = np.zeros(len(theta))
        if prior is not None:
            u = theta[first:]
            self.prior_slopes[first:] = prior.slope(u)
            if not u.all():
                self.prior_slopes[first:][u == 0] = self.gradient[first:].clip(*prior.kink)[u == 0]

    def _add_intercept_prior(self, row: Array, mean: float) -> None:
        """Find the residual and the dual variable of the intercept's prior."""
        self.intercept_error = float(row @ self.theta - mean)
        error = _ROUNDING * (np.abs(row) @ np.abs(self.theta) + abs(mean))
        # Under a tight prior the residual is all rounding error, so take the dual from Zᵀv.
        self.intercept_dual, limit = self.gradient[0] / row[0], self.noise[0] / abs(row[0])
        if limit > error:
            self.intercept_dual, limit = self.intercept_error, error
        self.gradient = self.gradient - self.intercept_dual * row
        self.noise = self.noise + limit * np.abs(row)

    @property
    def stationary(self) -> bool:
        """Whether the objective's gradient is zero, to within rounding."""
        own = self.dual is None and self.intercept_error == self.intercept_dual
        return own and bool((np.abs(self.gradient - self.prior_slopes) <= self.noise).all())

    def _denoised(self, gradient: Array) -> Array:
        """Move Zᵀv towards the prior's slopes by as much as rounding error could explain."""
        excess = gradient - self.prior_slopes
        return np.asarray(self.prior_slopes + (excess - excess.clip(-self.noise, self.noise)))

    def gap(self, matched: int) -> float:
        """Return the gap, after moving v until Zᵀv is optimal on `matched` leading columns."""
        rows, theta, objective = self.rows, self.theta, self.objective
        loss, prior, first = objective.loss, objective.prior, objective.first
        gap, shrink, projection = 0.0, 1.0, np.zeros(len(theta))
        gradient = self._denoised(self.gradient)
        if (excess := (gradient - self.prior_slopes)[:matched]).any():
            root, unit = rows.root[0], rows.units[:matched]
            inverse = np.linalg.pinv(root[:, :matched] / unit, rtol=1e-13)
            projection[:matched] = inverse @ (excess / unit @ inverse) / unit
            gradient = self._denoised(gradient - (excess / unit @ inverse) @ root)
            gradient[: objective.free(len(theta))] = 0
        if prior is not None:
            shrink = 1 / _overshoot(prior, gradient[first:])
            slopes = np.clip(shrink * gradient[first:], *prior.tails)
            gap += fenchel_gap(prior, theta[first:], slopes)
        gap += (self.intercept_error - shrink * self.intercept_dual) ** 2 / 2
        if self.dual is not None or shrink < 1 or projection.any():
            gaps = partial(_row_gaps, loss, theta, self.dual, shrink, projection)
            rest, products, over = self.reduce(gaps, _sum_and_max)
            gap += rest + 2 * (1 - 1 / over) * (products + np.abs(gradient) @ np.abs(theta))
        error = np.array([_ROUNDING * self.magnitude])
        gap -= 4 * rounding(rows, loss, theta, self.length) + loss.value(error).max()
        # The objective is never negative, so the relative gap is at most 1.
        return 0.0 if gap <= 0 or self.value <= 0 else min(1.0, float(gap / self.value))


def _row_sums(
    loss: ScaledLoss, theta: Array, dual: Array | None, Z: Array, t: Array
) -> tuple[Any, ...]:
    """Return some rows' loss, Zᵀv, vᵀv and summed squared curvature."""
    r = t - Z @ theta
    v, curvature = (loss.slope(r), loss.curvature(r)) if dual is None else (dual, np.zeros(1))
    return float(loss.value(r).sum()), v @ Z, v @ v, np.vdot(curvature, curvature)


def _row_gaps(
    loss: ScaledLoss, theta: Array, dual: Any, shrink: float, projection: Array, Z: Array, t: Array
) -> tuple[float, float, float]:
    """Return some rows' Fenchel gap at the moved v, Σ|v·r|, and how far v overshoots the slopes."""
    r = t - Z @ theta
    start = loss.slope(r) if dual is None else dual
    v, products = shrink * (start - Z @ projection), float(np.abs(start) @ np.abs(r))
    if not loss.density.convex:
        return float(((v - loss.slope(r)) ** 2 / loss.secant(r)).sum() / 2), products, 1.0
    return fenchel_gap(loss, r, np.clip(v, *loss.tails)), products, _overshoot(loss, v)


def _sum_and_max(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, float, float]:
    return a[0] + b[0], a[1] + b[1], max(a[2], b[2])
