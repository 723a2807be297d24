"""The duality gap: a bound on how far a point's objective lies above the minimum.

For any v, one number for each row, the objective exceeds the dual's value by the sum of the
Fenchel gaps f(x) + f*(v) − vx of its terms. Only slopes and values are needed to bound those.
"""

from functools import partial
from typing import Any

import numpy as np

from linbayes.inference.modes.objective import CERTIFIED, Objective, Solution, Term
from linbayes.inference.modes.passes import Held, Passes, add
from linbayes.runtime import EPSILON, Array

_ROUNDING = 16 * EPSILON


def fenchel_gap(term: Term, x: Array, v: Array) -> float:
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


def _overshoot(term: Term, v: Array) -> float:
    """Return the least factor, 1 or more, that v must be divided by to be a slope of the term."""
    low, high = term.tails
    return float(np.maximum(v / low, v / high).max(initial=1.0))


def rounding(rows: Passes, loss: Term, theta: Array, length: float) -> float:
    """Return the rounding error of the total loss at θ, where its slopes have this length."""
    return EPSILON * rows.magnitude(theta) * max(length, _steepest(rows, loss))


def _steepest(rows: Passes, loss: Term) -> float:
    return float(np.abs(loss.kink).max() * np.sqrt(rows.shape[0]))


def certify(
    rows: Passes, objective: Objective, theta: Array, dual: Array | None = None
) -> Solution:
    """Return θ with its objective and its relative duality gap, net of rounding error.

    `dual` is v for rows held as one block; by default it is the slope at each residual. A smooth
    loss that is not convex is treated as the parabolas that touch it at θ. At a minimum this takes
    one pass, and otherwise two.
    """
    loss, prior, first = objective.loss, objective.prior, objective.first
    magnitude, columns = rows.magnitude(theta), rows.norms[0]

    def gather(Z: Array, t: Array) -> tuple[Any, ...]:
        r = t - Z @ theta
        v = loss.slope(r) if dual is None else dual
        bend = loss.curvature(r) if dual is None else np.zeros(1)
        return float(loss.value(r).sum()), v @ Z, v @ v, np.vdot(bend, bend), np.abs(v) @ np.abs(r)

    sweep = rows.reduce if dual is None else Held(rows.held.Z, rows.held.t).reduce
    fit, pull, length, stiffness, work = sweep(gather, add)
    value = fit + objective.penalty(theta)
    length, stiffness = np.sqrt(length), np.sqrt(stiffness / rows.shape[0])
    noise = _ROUNDING * columns * (max(length, _steepest(rows, loss)) + stiffness * magnitude)
    held, offset, blurred = 0.0, 0.0, np.array([_ROUNDING * magnitude])
    if objective.anchor is not None:
        row, mean = objective.anchor
        offset = float(row @ theta - mean)
        blur = _ROUNDING * (np.abs(row) @ np.abs(theta) + abs(mean))
        # A tight anchor's residual is all rounding error, so the rows say what it must be.
        held, limit = pull[0] / row[0], noise[0] / abs(row[0])
        if limit > blur:
            held, limit = offset, blur
        pull, noise = pull - held * row, noise + limit * np.abs(row)

    free = objective.free(len(theta))
    wanted = np.zeros(len(theta))
    if prior is not None:
        u = theta[first:]
        wanted[first:] = np.where(u == 0, np.clip(pull[first:], *prior.kink), prior.slope(u))

    def forgive(pull: Array) -> Array:
        """Give the rounding error in Zᵀv the benefit of the doubt."""
        return np.asarray(wanted + (pull - wanted - np.clip(pull - wanted, -noise, noise)))

    pull = forgive(pull)

    def settle(shrink: float, projection: Array, Z: Array, t: Array) -> tuple[float, float]:
        r = t - Z @ theta
        v = shrink * ((loss.slope(r) if dual is None else dual) - Z @ projection)
        if not loss.density.convex:
            return float(((v - loss.slope(r)) ** 2 / loss.secant(r)).sum() / 2), 1.0
        return fenchel_gap(loss, r, np.clip(v, *loss.tails)), _overshoot(loss, v)

    def bound(matched: int) -> float:
        """Return the gap, after moving v until Zᵀv is as wanted on so many leading columns."""
        gap, shrink, moved, projection = 0.0, 1.0, pull, np.zeros(len(theta))
        if (excess := (pull - wanted)[:matched]).any():
            root, unit = rows.root[0], rows.units[:matched]
            inverse = np.linalg.pinv(root[:, :matched] / unit, rtol=1e-13)
            projection[:matched] = inverse @ (excess / unit @ inverse) / unit
            moved = forgive(pull - (excess / unit @ inverse) @ root)
            moved[:free] = 0
        if prior is not None:
            shrink = 1 / _overshoot(prior, moved[first:])
            gap += fenchel_gap(prior, theta[first:], np.clip(shrink * moved[first:], *prior.tails))
        gap += (offset - shrink * held) ** 2 / 2
        if dual is not None or shrink < 1 or projection.any():
            rest, over = sweep(partial(settle, shrink, projection), _sum_and_max)
            gap += rest + 2 * (1 - 1 / over) * (work + np.abs(moved) @ np.abs(theta))
        gap -= 4 * rounding(rows, loss, theta, length) + loss.value(blurred).max()
        # Zero is a lower bound too.
        return 0.0 if gap <= 0 or value <= 0 else min(1.0, float(gap / value))

    # v must be orthogonal to the columns that have no prior. A weak prior is served better so too.
    gap = bound(free)
    if gap > CERTIFIED and free < len(theta) < rows.shape[0]:
        gap = min(gap, bound(len(theta)))
    return Solution(theta, value, gap)


def _sum_and_max(a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    return a[0] + b[0], max(a[1], b[1])
