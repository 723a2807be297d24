"""A primal-dual interior-point method for any convex loss and prior.

Each argument x of a term f is split as x⁺ − x⁻, both positive, and f(x⁺) + f(−x⁻) is minimised
under a vanishing log barrier. That removes the kink, so only slopes and curvatures are needed.
Steps follow Mehrotra (1992), with a line search on the barrier function where f is curved.
"""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.modes.certificate import certify, rounding
from linbayes.inference.modes.linear import Normal
from linbayes.inference.modes.objective import CERTIFIED, EPSILON, Objective, Solution, Term
from linbayes.inference.modes.passes import Table
from linbayes.runtime import Array

_SIGNS = np.array([[1.0], [-1.0]])
_LADDER = 2.0 ** np.arange(-60, 61)
_ITERATIONS = 150
_TOLERANCE = 1e-13
_ENOUGH = 1e-11


class _Parabola:
    """A quadratic term, which needs no split: its Newton model is exact."""

    pairs = 0
    curved = False

    def __init__(self, term: Term, z: Array) -> None:
        self.term, self.weights, self.v = term, term.curvature(z), np.zeros(len(z))

    def linearise(self, z: Array) -> None:
        self.z = z

    def offset(self, target: float, correct: bool) -> Array:
        return self.weights * self.z

    def direct(self, v: Array, change: Array) -> tuple[float, float]:
        self.change, self.next_v = change, v
        return np.inf, np.inf

    def slack(self, primal: float = 0.0, dual: float = 0.0) -> float:
        return 0.0

    def strain(self) -> float:
        return float(np.sum((self.weights * self.z - self.v) ** 2 / self.weights))

    def barrier(self, step: float, target: float) -> float:
        return float(self.term.value(self.z + step * self.change).sum())

    def stiffen(self, step: float) -> None:
        pass

    def move(self, primal: float, dual: float) -> None:
        self.v = self.v + dual * (self.next_v - self.v)

    def pinned(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.z), bool)


class _Split(_Parabola):
    """A term's split arguments x = (x⁺, x⁻), and the multipliers s of their bounds."""

    dx: Array
    ds: Array

    def __init__(self, term: Term, z: Array, level: float) -> None:
        self.term, self.pairs, self.curved = term, 2 * len(z), not term.linear
        with np.errstate(over="ignore"):
            heights = term.density.loss(_LADDER) + term.density.loss(-_LADDER)
        rung = np.minimum(np.searchsorted(heights, level / term.weight), len(_LADDER) - 1)
        self.x = np.maximum(_SIGNS * z, 0) + term.scale * _LADDER[rung]
        self.s = self.slopes = _SIGNS * term.slope(_SIGNS * self.x)
        self.v, self.met = np.zeros(len(z)), np.zeros(1)

    def linearise(self, z: Array) -> None:
        self.z, self.inverse = z, 1 / self.x
        self.ratio = stiffness = self.s * self.inverse
        if self.curved:
            self.slopes = _SIGNS * self.term.slope(_SIGNS * self.x)
            stiffness = stiffness + np.maximum(self.term.curvature(_SIGNS * self.x), self.met)
            self.met = self.met / 16
        self.give = 1 / stiffness
        self.weights = 1 / (self.give[0] + self.give[1])
        self.share = _SIGNS * self.give * self.weights
        self.drift = z - self.x[0] + self.x[1]

    def offset(self, target: float, correct: bool) -> Array:
        """Return p, such that the term's slope after a change of its argument is p + W·change."""
        self.push = (target - self.dx * self.ds if correct else target) * self.inverse
        rest = (self.slopes - self.push) * self.give
        self.common = self.share[0] * rest[1] - self.share[1] * rest[0]
        return np.asarray(self.weights * (self.drift + rest[0] - rest[1]))

    def direct(self, v: Array, change: Array) -> tuple[float, float]:
        """Take the direction that has these slopes, and return the longest steps along it."""
        self.change, self.next_v = change, v
        self.dx = self.share * (change + self.drift) - self.common
        self.ds = self.push - self.s - self.ratio * self.dx
        falls = -(self.dx * self.inverse).min(), -(self.ds / self.s).min()
        return 1 / max(falls[0], 1e-9), 1 / max(falls[1], 1e-9)

    def slack(self, primal: float = 0.0, dual: float = 0.0) -> float:
        if not primal:
            return float(np.vdot(self.x, self.s))
        return float(np.vdot(self.x + primal * self.dx, self.s + dual * self.ds))

    def strain(self) -> float:
        """Return the error that the term's curving has left, in units of the objective."""
        if not self.curved:
            return 0.0
        error = np.abs(self.slopes - self.s - _SIGNS * self.v)
        return float(np.vdot(error, np.minimum(self.x, error * self.give)))

    def barrier(self, step: float, target: float) -> float:
        x = self.x + step * self.dx
        with np.errstate(over="ignore"):
            value = self.term.value(_SIGNS * x).sum() - step * self.next_v @ self.drift
        return float(value - target * np.log(x / self.x).sum())

    def stiffen(self, step: float) -> None:
        """Remember the curvature that spoilt a step, which the one at x may not foretell."""
        if self.curved:
            moved = step * self.dx
            turn = _SIGNS * self.term.slope(_SIGNS * (self.x + moved)) - self.slopes
            real = np.abs(turn) > 1e-9 * self.slopes
            self.met = np.maximum(self.met, np.where(real, turn, 0) / np.where(real, moved, 1))

    def move(self, primal: float, dual: float) -> None:
        self.x, self.s = self.x + primal * self.dx, self.s + dual * self.ds
        super().move(primal, dual)

    def pinned(self) -> NDArray[np.bool_]:
        """Return which arguments the last direction takes to the kink (Tapia's indicator)."""
        return np.asarray(self.term.kinked & (self.dx.sum(axis=0) < -0.4 * self.x.sum(axis=0)))


def interior_point(
    rows: Table, objective: Objective, start: Array | None = None, rough: bool = False
) -> Solution:
    """Minimise a convex objective, with exact zeros wherever a kink holds the minimum."""
    Z, t, prior, first = rows.Z, rows.t, objective.prior, objective.first
    if prior is not None and np.isinf(prior.weight).any():
        return _without_held(rows, objective, start, rough)
    count, size = Z.shape

    def value(theta: Array) -> float:
        return float(objective.loss.value(t - Z @ theta).sum()) + objective.penalty(theta)

    theta = np.zeros(size)
    if start is None and objective.loss.linear and count > 2 * size:
        start = _shifted_fit(rows, objective)
    if start is not None and value(start) < value(theta):
        theta = start
    if not (height := value(theta)):
        return Solution(theta, 0.0, 0.0)
    terms = [objective.loss] if prior is None else [objective.loss, prior]
    sides = [
        _Parabola(term, z) if term.quadratic else _Split(term, z, height / count)
        for term, z in zip(terms, (t - Z @ theta, theta[first:]), strict=False)
    ]
    pairs = max(1, sum(side.pairs for side in sides))
    curved = any(side.curved for side in sides)
    # The anchor is one more row, under a parabola of its own.
    anchor = objective.anchor
    matrix = Z if anchor is None else np.vstack([Z, anchor[0]])
    best = Solution(theta, height, np.inf)
    stalls, previous, noise = 0, np.inf, 0.0
    duals: list[Array] = []

    def direction(target: float, correct: bool, refine: bool) -> tuple[Array, Array, float, float]:
        p, g = sides[0].offset(target, correct), np.zeros(size)
        if prior is not None:
            g[first:] = -sides[1].offset(target, correct)
        step, v = system(p if anchor is None else np.append(p, miss), g, refine)
        reach = [sides[0].direct(v[:count], -(Z @ step))]
        if prior is not None:
            reach.append(sides[1].direct(sides[1].weights * step[first:] - g[first:], step[first:]))
        return step, v[:count], min(item[0] for item in reach), min(item[1] for item in reach)

    def barrier(length: float, target: float) -> float:
        held = 0.0 if anchor is None else float(miss - length * (anchor[0] @ step)) ** 2 / 2
        return held + sum(side.barrier(length, target) for side in sides)

    for iteration in range(_ITERATIONS):
        residuals = t - Z @ theta
        for side, z in zip(sides, (residuals, theta[first:]), strict=False):
            side.linearise(z)
        weights, diagonal = sides[0].weights, np.zeros(size)
        if prior is not None:
            diagonal[first:] = sides[1].weights
            if size > count:  # the wide system magnifies rounding by the inverse of this
                diagonal[first:] += 1e-8 * prior.secant(theta[first:]) * (theta[first:] != 0)
        if anchor is not None:
            weights, miss = np.append(weights, 1.0), anchor[1] - anchor[0] @ theta
        system = Normal(matrix, weights, diagonal, first)
        slack, strain = sum(s.slack() for s in sides), sum(s.strain() for s in sides)
        if not np.isfinite(slack + strain):
            break
        late = slack < 1e-6 * height
        step, v, primal, dual = direction(0.0, False, late)

        last = iteration == _ITERATIONS - 1 or not any(side.pairs for side in sides)
        if late or rough or last:
            # Gross outliers swell the objective, and must not loosen the fit of the other rows.
            losses = objective.loss.value(residuals)
            typical = np.minimum(losses, 100 * np.median(losses)).sum() + objective.penalty(theta)
            noise = rounding(rows, objective.loss, theta, float(np.linalg.norm(v))) / 4
            if rough and slack + strain <= 3e-3 * typical + noise:
                return Solution(theta, float(losses.sum()) + objective.penalty(theta), 1.0)
            duals = [v, *duals[:3]]
            stuck = slack + strain <= 1e-10 * typical + 100 * noise and slack > previous / 2
            if slack + strain <= _TOLERANCE * typical + noise or stuck or last:
                point = theta + min(1, primal) * step
                found = _polish(rows, objective, point, sides, duals)
                best = min(found, best, key=lambda solution: solution.gap)
                stalls += 1
                if best.gap <= _ENOUGH or stalls > (2 if best.gap <= CERTIFIED else 10):
                    break
        previous = slack

        primal, dual = min(1.0, primal), min(1.0, dual)
        ratio = sum(side.slack(primal, dual) for side in sides) / (slack or 1.0)
        target = max(min(0.2, max(ratio**3, 1e-4)) * slack, min(slack, 0.1 * strain)) / pairs
        for correct in (True, False):
            step, v, primal, dual = direction(target, correct, late)
            if correct and min(primal, dual) < 0.1:  # off centre, where the corrector misleads
                target = max(target, 0.2 * slack / pairs)
                continue
            keep = 0.9 + (0.09 if curved else 0.0995) * min(1.0, 1.25 * primal, 1.25 * dual)
            primal, dual = min(1.0, keep * primal), min(1.0, keep * dual)
            if any(not side.pairs for side in sides) or anchor is not None:
                primal = dual = min(primal, dual)
            if not curved:
                break
            here = barrier(0.0, target)
            limit = here + 64 * EPSILON * abs(here) + 16 * noise
            for halving in range(2 if correct else 40):
                if descends := barrier(primal, target) <= limit:
                    break
                for side in sides if halving > 1 else ():
                    side.stiffen(primal)
                primal /= 2
            if descends:
                break
        theta = theta + primal * step
        for side in sides:
            side.move(primal, dual)
    return best if np.isfinite(best.gap) else Solution(theta, value(theta), 1.0)


def _shifted_fit(rows: Table, objective: Objective) -> Array:
    """Return least squares, moved to the quantile that a piecewise linear loss seeks."""
    Z, t = rows.root
    faint = 1e-8 * np.where(rows.norms[0] > 0, rows.norms[0], 1.0) ** 2
    theta = Normal(Z, np.ones(len(t)), faint, 0)(t, 0 * faint)[0]
    if objective.first and (rows.Z[:, 0] > 0).all():
        low, high = objective.loss.density.kink
        theta[0] += np.quantile((rows.t - rows.Z @ theta) / rows.Z[:, 0], high / (high - low))
    return theta


def _polish(
    rows: Table, objective: Objective, theta: Array, sides: list[_Parabola], duals: list[Array]
) -> Solution:
    """Put θ exactly on the kinks that it is converging to, unless that makes it worse."""
    zero, exact = np.zeros(len(theta), bool), sides[0].pinned()
    if len(sides) > 1:
        zero[objective.first :] = sides[1].pinned()
        zero &= np.abs(theta) * rows.norms[0] <= 1e-5 * rows.magnitude(theta)
    snapped = np.where(zero, 0.0, theta)
    candidates = [snapped, theta] if zero.any() else [theta]
    if exact.any() and not zero.all():
        unit = np.where(rows.norms[0] > 0, rows.norms[0], 1.0)[~zero]
        block, vertex = rows.Z[exact], snapped.copy()
        change = np.linalg.lstsq(block[:, ~zero] / unit, rows.t[exact] - block @ snapped, 1e-11)[0]
        vertex[~zero] += change / unit
        candidates.insert(0, vertex)
    found = []
    # The last slopes are the closest to the dual's optimum, but also the most rounded.
    for candidate, dual in product(candidates, duals):
        found.append(certify(rows, objective, candidate, dual))
        if found[-1].gap <= _ENOUGH:
            break
    least = min(solution.gap for solution in found)
    return next(solution for solution in found if solution.gap <= 2 * least + _ENOUGH)


def _without_held(rows: Table, objective: Objective, start: Array | None, rough: bool) -> Solution:
    """Solve without the columns whose weights an infinite penalty holds at zero."""
    assert objective.prior is not None
    moving = np.isfinite(objective.prior.weight)
    kept = np.append(np.ones(objective.first, bool), moving)
    theta, anchor = np.zeros(len(kept)), objective.anchor
    if not kept.any():
        return Solution(theta, float(objective.loss.value(rows.t).sum()), 0.0)
    smaller = replace(
        objective,
        prior=objective.prior.take(moving) if moving.any() else None,
        anchor=anchor and (anchor[0][kept], anchor[1]),
    )
    start = None if start is None else start[kept]
    found = interior_point(Table(rows.Z[:, kept], rows.t), smaller, start, rough)
    theta[kept] = found.theta
    return found._replace(theta=theta)
