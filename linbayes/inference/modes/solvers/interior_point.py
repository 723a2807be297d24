"""A primal-dual interior-point method for any convex loss and prior.

Steps follow Mehrotra (1992), with a line search on the barrier function where a term is curved.
"""

from dataclasses import replace
from itertools import product
from math import isqrt

import numpy as np

from linbayes.inference.modes.solvers.barrier import Parabola, Split
from linbayes.inference.modes.solvers.certificate import certify, rounding
from linbayes.inference.modes.solvers.linear import NormalEquations
from linbayes.inference.modes.solvers.objective import CERTIFIED, Objective, Solution
from linbayes.inference.modes.solvers.passes import InMemory
from linbayes.models.data.indexed import fewest_rows
from linbayes.runtime import EPSILON, Array

# The share of the objective below which the iterate is polished, and the gap that ends the search.
_TOLERANCE = 1e-13
_ENOUGH = 1e-11


def _most_steps(count: int) -> int:
    """Tens of steps are usual. Ties can slow the method, and the worst case grows as √N."""
    return 150 + 4 * isqrt(count)


class _Iterate:
    """θ, with the primal and dual variables of the loss and of any prior in `parts`."""

    def __init__(self, rows: InMemory, objective: Objective, theta: Array, level: float) -> None:
        self.rows, self.objective, self.theta = rows, objective, theta
        functions = filter(None, (objective.loss, objective.prior))
        self.parts = [
            Parabola(function, z) if function.quadratic else Split(function, z, level)
            for function, z in zip(functions, self._arguments(), strict=False)
        ]
        self.pairs = sum(part.pairs for part in self.parts)
        self.matrix = objective.prior_rows.below(rows.Z)

    def _arguments(self) -> tuple[Array, Array]:
        return self.rows.t - self.rows.Z @ self.theta, self.theta[self.objective.first :]

    def linearise(self) -> tuple[float, float]:
        """Factor Newton's system, and return the complementarity gap and the dual error."""
        prior, first = self.objective.prior, self.objective.first
        (count, size), (self.residuals, u) = self.rows.shape, self._arguments()
        for part, z in zip(self.parts, (self.residuals, u), strict=False):
            part.linearise(z)
        weights, diagonal = self.parts[0].weights, np.zeros(size)
        if prior is not None:
            diagonal[first:] = self.parts[1].weights
            if size > count:  # the wide system magnifies rounding by the inverse of this
                diagonal[first:] += 1e-8 * prior.secant(u) * (u != 0)
        weights = np.append(weights, np.ones(len(self.objective.prior_rows)))
        self.system = NormalEquations(self.matrix, weights, diagonal, first)
        gap = sum(part.complementarity() for part in self.parts)
        return gap, sum(part.dual_error() for part in self.parts)

    def find_direction(self, target: float, correct: bool, refine: bool) -> tuple[float, float]:
        """Find the direction to the barrier `target`; return the longest primal and dual steps."""
        (count, size), first, (loss, *priors) = self.rows.shape, self.objective.first, self.parts
        p, g = loss.offset(target, correct), np.zeros(size)
        p = np.append(p, self.objective.prior_rows.residuals(self.theta))
        for prior in priors:
            g[first:] = -prior.offset(target, correct)
        self.step, v = self.system(p, g, refine)
        self.v, change = v[:count], self.step[first:]
        longest = [loss.set_direction(self.v, -(self.rows.Z @ self.step))]
        for prior in priors:
            longest.append(prior.set_direction(prior.weights * change - g[first:], change))
        return min(item[0] for item in longest), min(item[1] for item in longest)

    def _barrier(self, length: float, target: float) -> float:
        total = sum(part.barrier(length, target) for part in self.parts)
        return total + float(self.objective.prior_rows.loss(self.theta + length * self.step))

    def _backtrack(
        self, length: float, target: float, tries: int, noise: float
    ) -> tuple[float, bool]:
        """Halve a step until the barrier function falls, and say whether it does."""
        here = self._barrier(0.0, target)
        for halving in range(tries):
            if self._barrier(length, target) <= here + 64 * EPSILON * abs(here) + 16 * noise:
                return length, True
            for part in self.parts if halving > 1 else ():
                part.record_secant(length)
            length /= 2
        return length, False

    def advance(self, target: float, gap: float, refine: bool, noise: float) -> None:
        """Step towards the barrier `target`, with Mehrotra's corrector if that serves."""
        curved = any(part.curved for part in self.parts)
        # A parabola ties its slope to its argument, so both must then take the same step.
        all_split = all(part.pairs for part in self.parts)
        same_step = bool(self.objective.prior_rows) or not all_split
        for correct in (True, False):
            primal, dual = self.find_direction(target, correct, refine)
            if correct and min(primal, dual) < 0.1:  # off centre, where the corrector misleads
                target = max(target, 0.2 * gap / max(self.pairs, 1))
                continue
            fraction = 0.9 + (0.09 if curved else 0.0995) * min(1.0, 1.25 * primal, 1.25 * dual)
            primal, dual = min(1.0, fraction * primal), min(1.0, fraction * dual)
            if same_step:
                primal = dual = min(primal, dual)
            if not curved:
                break
            primal, descends = self._backtrack(primal, target, 2 if correct else 40, noise)
            if descends:
                break
        self.theta = self.theta + primal * self.step
        for part in self.parts:
            part.move(primal, dual)


class _StoppingRule:
    """Watches the last iterates, polishes those close enough, and keeps the `best` solution."""

    def __init__(self, point: _Iterate, rough: bool) -> None:
        self.point, self.rough, self.noise, self.polished = point, rough, 0.0, 0
        self.best = Solution(point.theta, np.inf, np.inf)
        self.recent_duals: list[Array] = []
        self.feasible_duals: list[Array] = []

    def is_met(self, error: float, stalling: bool, length: float, last: bool) -> bool:
        """Return whether to stop, given the iterate's error and the length of its predictor."""
        point, rows, objective = self.point, self.point.rows, self.point.objective
        losses, penalty = objective.loss.value(point.residuals), objective.penalty(point.theta)
        value = float(losses.sum()) + penalty
        # Gross outliers swell the objective, and must not loosen the fit of the other rows.
        typical = np.minimum(losses, 100 * np.median(losses)).sum() + penalty
        self.noise = rounding(rows, objective.loss, point.theta, float(np.linalg.norm(point.v))) / 4
        if self.rough and error <= 3e-3 * typical + self.noise:
            self.best = Solution(point.theta, value, 1.0)
            return True
        self.recent_duals = [point.v, *self.recent_duals[:3]]
        # Where many rows tie, the predictor's duals overshoot their bounds. The iterate's own do
        # not, so one is saved before rounding can spoil it.
        if not self.feasible_duals and error <= _ENOUGH * value + 4 * self.noise:
            self.feasible_duals = [point.parts[0].v]
        stuck = stalling and error <= 1e-10 * typical + 100 * self.noise
        if not (error <= _TOLERANCE * typical + self.noise or stuck or last):
            return False
        end, duals = point.theta + length * point.step, self.recent_duals + self.feasible_duals
        found = _polish(rows, objective, end, point.parts, duals)
        self.best = min(found, self.best, key=lambda solution: solution.gap)
        self.polished += 1
        return self.best.gap <= _ENOUGH or self.polished > (2 if self.best.gap <= CERTIFIED else 10)


def interior_point(
    rows: InMemory, objective: Objective, start: Array | None = None, rough: bool = False
) -> Solution:
    """Minimise a convex objective, with exact zeros wherever the minimum lies on a kink."""
    if objective.prior is not None and np.isinf(objective.prior.weight).any():
        return _without_zeros(rows, objective, start, rough)
    start, count = _starting_point(rows, objective, start), rows.shape[0]
    if not (initial := _value(rows, objective, start)):
        return Solution(start, 0.0, 0.0)
    point = _Iterate(rows, objective, start, initial / count)
    stop, previous = _StoppingRule(point, rough), np.inf
    for remaining in reversed(range(_most_steps(count))):
        gap, dual_error = point.linearise()
        if not np.isfinite(error := gap + dual_error):
            break
        late, last = gap < 1e-6 * initial, not (remaining and point.pairs)
        # The predictor aims at a barrier of zero. The further it can go, the lower the next one.
        primal, dual = (min(1.0, length) for length in point.find_direction(0.0, False, late))
        if (late or rough or last) and stop.is_met(error, gap > previous / 2, primal, last):
            break
        previous = gap
        ratio = sum(part.complementarity(primal, dual) for part in point.parts) / (gap or 1)
        target = max(min(0.2, max(ratio**3, 1e-4)) * gap, min(gap, 0.1 * dual_error))
        point.advance(target / max(point.pairs, 1), gap, late, stop.noise)
    if np.isfinite(stop.best.gap):
        return stop.best
    return Solution(point.theta, _value(rows, objective, point.theta), 1.0)


def _value(rows: InMemory, objective: Objective, theta: Array) -> float:
    return float(objective.loss.value(rows.t - rows.Z @ theta).sum()) + objective.penalty(theta)


def _starting_point(rows: InMemory, objective: Objective, start: Array | None) -> Array:
    """Return `start` or a shifted least-squares fit, unless zero is better."""
    zero = np.zeros(rows.shape[1])
    if start is None and objective.loss.linear and rows.shape[0] > 2 * len(zero):
        start = _shifted_fit(rows, objective)
    if start is not None and _value(rows, objective, start) < _value(rows, objective, zero):
        return start
    return zero


def _shifted_fit(rows: InMemory, objective: Objective) -> Array:
    """Return least squares, moved to the quantile that a piecewise linear loss seeks."""
    Z, t = rows.root
    tiny = 1e-8 * rows.units**2
    theta = NormalEquations(Z, np.ones(len(t)), tiny, 0)(t, 0 * tiny)[0]
    if objective.first and (rows.Z[:, 0] > 0).all():
        low, high = objective.loss.density.kink
        theta[0] += np.quantile((rows.t - rows.Z @ theta) / rows.Z[:, 0], high / (high - low))
    return theta


def _polish(
    rows: InMemory, objective: Objective, theta: Array, parts: list[Parabola], duals: list[Array]
) -> Solution:
    """Put θ exactly on the kinks that it is converging to, unless that makes it worse."""
    zero, exact = np.zeros(len(theta), bool), parts[0].at_kink()
    if len(parts) > 1:
        zero[objective.first :] = parts[1].at_kink()
        zero &= np.abs(theta) * rows.norms[0] <= 1e-5 * rows.magnitude(theta)
    snapped = np.where(zero, 0.0, theta)
    candidates = [snapped, theta] if zero.any() else [theta]
    if exact.any() and not zero.all():
        unit = rows.units[~zero]
        batch, vertex = rows.Z[exact], snapped.copy()
        batch, misses = fewest_rows(batch, rows.t[exact] - batch @ snapped, np.ones(len(batch)))
        change = np.linalg.lstsq(batch[:, ~zero] / unit, misses, 1e-11)[0]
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


def _without_zeros(
    rows: InMemory, objective: Objective, start: Array | None, rough: bool
) -> Solution:
    """Solve without the columns whose weights an infinite penalty holds at zero."""
    assert objective.prior is not None
    moving = np.isfinite(objective.prior.weight)
    kept = np.append(np.ones(objective.first, bool), moving)
    theta = np.zeros(len(kept))
    if not kept.any():
        return Solution(theta, float(objective.loss.value(rows.t).sum()), 0.0)
    smaller = replace(
        objective,
        prior=objective.prior.take(moving) if moving.any() else None,
        prior_rows=objective.prior_rows.in_basis(lambda rows: rows[:, kept]),
    )
    start = None if start is None else start[kept]
    found = interior_point(InMemory(rows.Z[:, kept], rows.t), smaller, start, rough)
    theta[kept] = found.theta
    return found._replace(theta=theta)
