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


def fenchel_gap(term: ScaledLoss, x: Array, v: Array) -> float:
    """Bound Σ f(x) + f*(v) − vx from above, for v within the range of f's slopes."""
    low, high = term.kink
    at_zero = (low <= v) & (v <= high)
    total = float((term.value(x) - v * x)[at_zero].sum())
    # Elsewhere the gap is ∫(v − f′) from x to where f′ = v: walk until that point is passed.
    excess = v - term.slope(x)
    left = np.flatnonzero(~at_zero & (np.abs(excess) > _ROUNDING * np.abs(v)))
    term, x, v, excess = term.take(left), x[left], v[left], excess[left]
    with np.errstate(divide="ignore", over="ignore"):
        newton = np.abs(excess / term.curvature(x))
    reach = np.clip(1.01 * newton, EPSILON * np.abs(x) + 1e-60 * term.scale, np.abs(x) + term.scale)
    for _ in range(200):
        if not len(x):
            return total
        there = term.slope(x + np.copysign(reach, excess))
        passed = (there - v) * np.sign(excess) >= -_ROUNDING * np.abs(v)
        total += float(np.abs(excess[passed]) @ reach[passed])
        rest = ~passed
        term, x, v, excess, reach = term.take(rest), x[rest], v[rest], excess[rest], 4 * reach[rest]
    return np.inf


def _overshoot(term: ScaledLoss, v: Array) -> float:
    """Return the least factor, 1 or more, that v must be divided by to be a slope of the term."""
    low, high = term.tails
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

    `dual` is v for rows held as one batch; by default it is the slope at each residual. A smooth
    loss that is not convex is treated as the parabolas that touch it at θ. At a minimum this takes
    one pass, and otherwise two.
    """
    witness, size = _Witness(rows, objective, theta, dual), len(theta)
    if witness.stationary:
        return Solution(theta, witness.value, 0.0)
    # v must be orthogonal to the columns that have no prior. A weak prior is served better so too.
    gap = witness.gap(objective.free(size))
    if gap > CERTIFIED and objective.free(size) < size < rows.shape[0]:
        gap = min(gap, witness.gap(size))
    return Solution(theta, witness.value, gap)


class _Witness:
    """A dual point v for θ: its `pull` Zᵀv, what the prior `wanted` that to be, and its `noise`."""

    def __init__(
        self, rows: Passes, objective: Objective, theta: Array, dual: Array | None
    ) -> None:
        self.rows, self.objective, self.theta, self.dual = rows, objective, theta, dual
        self.reduce = rows.reduce if dual is None else InMemory(rows.loaded.Z, rows.loaded.t).reduce
        loss, prior, first = objective.loss, objective.prior, objective.first
        fit, self.pull, squares, stiffness = self.reduce(partial(_gather, loss, theta, dual), add)
        self.value, self.length = fit + objective.penalty(theta), sqrt(squares)
        self.magnitude = rows.magnitude(theta)
        force = max(self.length, _steepest(rows, loss))
        force += sqrt(stiffness / rows.shape[0]) * self.magnitude
        self.noise = _ROUNDING * force * rows.norms[0]
        self.offset = self.tension = 0.0
        if objective.intercept_prior is not None:
            self._add_anchor(*objective.intercept_prior)
        self.wanted = np.zeros(len(theta))
        if prior is not None:
            u = theta[first:]
            self.wanted[first:] = prior.slope(u)
            if not u.all():
                self.wanted[first:][u == 0] = self.pull[first:].clip(*prior.kink)[u == 0]

    def _add_anchor(self, row: Array, mean: float) -> None:
        """Find the anchor's residual, `offset`, and its dual variable, `tension`."""
        self.offset = float(row @ self.theta - mean)
        blur = _ROUNDING * (np.abs(row) @ np.abs(self.theta) + abs(mean))
        # A tight anchor's residual is all rounding error, so the rows say what it must be.
        self.tension, limit = self.pull[0] / row[0], self.noise[0] / abs(row[0])
        if limit > blur:
            self.tension, limit = self.offset, blur
        self.pull, self.noise = self.pull - self.tension * row, self.noise + limit * np.abs(row)

    @property
    def stationary(self) -> bool:
        """Whether the slopes themselves balance, to within rounding."""
        own = self.dual is None and self.offset == self.tension
        return own and bool((np.abs(self.pull - self.wanted) <= self.noise).all())

    def _forgive(self, pull: Array) -> Array:
        """Give the rounding error in Zᵀv the benefit of the doubt."""
        excess = pull - self.wanted
        return np.asarray(self.wanted + (excess - excess.clip(-self.noise, self.noise)))

    def gap(self, matched: int) -> float:
        """Return the gap, after moving v until Zᵀv is as wanted on so many leading columns."""
        rows, theta, objective = self.rows, self.theta, self.objective
        loss, prior, first = objective.loss, objective.prior, objective.first
        gap, shrink, pull, projection = 0.0, 1.0, self._forgive(self.pull), np.zeros(len(theta))
        if (excess := (pull - self.wanted)[:matched]).any():
            root, unit = rows.root[0], rows.units[:matched]
            inverse = np.linalg.pinv(root[:, :matched] / unit, rtol=1e-13)
            projection[:matched] = inverse @ (excess / unit @ inverse) / unit
            pull = self._forgive(pull - (excess / unit @ inverse) @ root)
            pull[: objective.free(len(theta))] = 0
        if prior is not None:
            shrink = 1 / _overshoot(prior, pull[first:])
            gap += fenchel_gap(prior, theta[first:], np.clip(shrink * pull[first:], *prior.tails))
        gap += (self.offset - shrink * self.tension) ** 2 / 2
        if self.dual is not None or shrink < 1 or projection.any():
            settle = partial(_settle, loss, theta, self.dual, shrink, projection)
            rest, work, over = self.reduce(settle, _sum_and_max)
            gap += rest + 2 * (1 - 1 / over) * (work + np.abs(pull) @ np.abs(theta))
        blurred = np.array([_ROUNDING * self.magnitude])
        gap -= 4 * rounding(rows, loss, theta, self.length) + loss.value(blurred).max()
        # Zero is a lower bound too.
        return 0.0 if gap <= 0 or self.value <= 0 else min(1.0, float(gap / self.value))


def _gather(
    loss: ScaledLoss, theta: Array, dual: Array | None, Z: Array, t: Array
) -> tuple[Any, ...]:
    """Return some rows' loss, Zᵀv, vᵀv and summed squared curvature."""
    r = t - Z @ theta
    v, bend = (loss.slope(r), loss.curvature(r)) if dual is None else (dual, np.zeros(1))
    return float(loss.value(r).sum()), v @ Z, v @ v, np.vdot(bend, bend)


def _settle(
    loss: ScaledLoss,
    theta: Array,
    dual: Array | None,
    shrink: float,
    projection: Array,
    Z: Array,
    t: Array,
) -> tuple[float, float, float]:
    """Return some rows' Fenchel gap at the moved v, Σ|v·r|, and how far v overshoots the slopes."""
    r = t - Z @ theta
    start = loss.slope(r) if dual is None else dual
    v, work = shrink * (start - Z @ projection), float(np.abs(start) @ np.abs(r))
    if not loss.density.convex:
        return float(((v - loss.slope(r)) ** 2 / loss.secant(r)).sum() / 2), work, 1.0
    return fenchel_gap(loss, r, np.clip(v, *loss.tails)), work, _overshoot(loss, v)


def _sum_and_max(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, float, float]:
    return a[0] + b[0], a[1] + b[1], max(a[2], b[2])
