"""The weights together with the noise's scales: a fixed point of fitting each to the other."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.modes.certificate import certify
from linbayes.inference.modes.newton import square_model
from linbayes.inference.modes.objective import CERTIFIED, Objective, Solution, Term
from linbayes.inference.modes.passes import Held, Passes, add, weighted_gram
from linbayes.inference.modes.residuals import MAD, Residuals, Window, cost_of_scales, most_likely
from linbayes.inference.modes.solve import search, solve
from linbayes.inference.modes.squares import model_step
from linbayes.inference.trimming import is_elsewhere, trimmed_fit
from linbayes.models.families.base import Likelihood
from linbayes.models.families.gaussian import Gaussian
from linbayes.models.families.laplace import Laplace
from linbayes.runtime import Array

type _Seen = tuple[Residuals, Window | None]

_TOLERANCE = np.array([1e-10, 1e-7])


class Settled(NamedTuple):
    """A solution and its (log σ, log ν). `drift` is how far they would still move, if at all."""

    solution: Solution
    logs: Array
    drift: float = 0.0


def _observe(guess: float | None, rows: int, streamed: bool, r: Array) -> _Seen:
    if not streamed:
        return Residuals(r), None
    return Residuals(r).condensed(), None if guess is None else Window.of(r, guess, rows)


def _join(streamed: bool, a: _Seen, b: _Seen) -> _Seen:
    both = a[0].join(b[0])
    crowded = streamed and len(both.values) > 200_000
    return both.condensed() if crowded else both, a[1] and b[1] and a[1].join(b[1])


def _extrapolate(points: list[Array], moves: list[Array]) -> Array:
    """Return the step to the fixed point that the last few moves point to (Anderson 1965)."""
    if len(moves) < 2:
        return moves[-1]
    dx, df = np.diff(points, axis=0), np.diff(moves, axis=0)
    return np.asarray(moves[-1] - np.linalg.lstsq(df.T, moves[-1], 1e-8)[0] @ (dx + df))


@dataclass(frozen=True, eq=False)
class Joint:
    """Fits θ with those of (σ, ν) that are `free`. A σ at `floor` is rounding error: zero.

    σ is the median absolute residual over 0.6745 if `by_median`, and else the most likely.
    `objective` supplies the priors, and the rows' weights if they are a subsample.
    """

    rows: Passes
    objective: Objective
    likelihood: Likelihood
    free: Any
    by_median: bool
    floor: float
    rough: bool = False

    def at(self, logs: Array) -> Objective:
        """Return the objective at (log σ, log ν)."""
        sigma, nu = np.exp(logs).tolist()
        loss = Term(self.likelihood.given(nu), sigma, self.objective.loss.weight)
        return replace(self.objective, loss=loss)

    def collapsed(self, logs: Array) -> bool:
        """Return whether σ has gone to zero."""
        return bool(self.free[0] and logs[0] <= np.log(self.floor))

    @cached_property
    def _sampled(self) -> bool:
        return bool(np.ndim(self.objective.loss.weight))

    def _readers(self, logs: Array) -> tuple[Any, Any]:
        streamed = not isinstance(self.rows, Held)
        guess = MAD * float(np.exp(logs[0])) if self.by_median else None
        return partial(_observe, guess, self.rows.shape[0], streamed), partial(_join, streamed)

    def _rescale(self, seen: _Seen, logs: Array) -> Array:
        residuals, window = seen
        if self._sampled:
            residuals = Residuals(residuals.values, self.objective.loss.weight)
        if not self.by_median:
            return most_likely(self.likelihood, residuals.condensed(), logs, self.free, self.floor)
        median = (window and window.median(self.rows.shape[0])) or residuals.median_size()
        return np.array([np.log(max(median / MAD, self.floor / 2)), logs[1]])

    def _called_for(self, found: Solution, logs: Array) -> Array:
        """Return the scales that the residuals of a solution at `logs` call for."""
        objective, theta, count = self.at(logs), found.theta, self.rows.shape[0]
        if objective.loss.quadratic:
            Z, t = self.rows.root
            size = float(np.linalg.norm(t - Z @ theta)) / np.sqrt(count)
            if self.likelihood.scale is None:
                return np.array([np.log(max(size, self.floor / 2)), logs[1]])
        elif objective.loss.linear and not isinstance(self.rows, Held):
            size = (found.value - objective.penalty(theta)) / objective.loss.kink[1] / count
        else:
            observe, join = self._readers(logs)
            return self._rescale(self.rows.reduce(lambda Z, t: observe(t - Z @ theta), join), logs)
        # One residual with the mean loss stands for all.
        return self._rescale((Residuals(np.array([size]), np.array([float(count)])), None), logs)

    def fit(self, logs: Array) -> Settled:
        """Return the fixed point; the free ones of `logs` are only a first guess."""
        loss = self.at(logs).loss
        theta: Array | None = None
        if self.rows.large and not loss.quadratic:
            table, weights = self.rows.pilot
            sampled = replace(self.objective, loss=replace(loss, weight=weights))
            rough = isinstance(self.rows, Held)  # passes in memory are cheaper than care
            first = replace(self, rows=table, objective=sampled, rough=rough).fit(logs)
            logs, theta = first.logs.copy(), first.solution.theta
            if self.collapsed(logs):
                logs[0] = np.log(1e3 * self.floor)
            smooth = not loss.kinked and (sampled.prior is None or sampled.prior.density.convex)
            return (smooth and self._together(logs, theta)) or self._in_turn(logs, theta)

        if not (loss.linear or loss.quadratic):
            # Least squares starts the median's iteration, as in rlm; heavy tails need better.
            kin = Gaussian() if loss.density.convex else Laplace()
            kindred = replace(self.objective, loss=replace(loss, density=kin))
            theta = solve(self.rows, kindred, rough=True).theta
            if self.free[0]:
                Z, t = self.rows.held.Z, self.rows.held.t
                sizes = np.sort(np.abs(t - Z @ theta))[0 if loss.density.convex else len(theta) :]
                guess = Residuals(sizes).median_size() / MAD or float(sizes.mean())
                logs = np.array([np.log(max(guess, 1e3 * self.floor)), logs[1]])
        settled = self._in_turn(logs, theta)
        for _ in range(0 if self.at(logs).convex else 4):
            if self.collapsed(settled.logs):
                break
            other = search(self.rows, self.at(settled.logs), settled.solution)
            if other is settled.solution:
                break
            settled = self._in_turn(settled.logs, other.theta)
        return settled if loss.density.convex else self._or_trimmed(settled)

    def _or_trimmed(self, held: Settled) -> Settled:
        """Try the fit that ignores outlying x. Its mode shows only at its own, smaller, σ."""
        Z, t = self.rows.held.Z, self.rows.held.t
        fit = None if self.collapsed(held.logs) else trimmed_fit(Z, t)
        if fit is None or not is_elsewhere(Z, fit[0], held.solution.theta, np.exp(held.logs[0])):
            return held
        other = self._in_turn(np.where(self.free, np.log([fit[1], 1.5]), held.logs), fit[0])
        rows = float(np.sum(self.objective.loss.weight)) if self._sampled else len(t)

        def cost(settled: Settled) -> float:
            scales = cost_of_scales(self.likelihood, rows, settled.logs, self.free)
            return settled.solution.value + scales

        return held if self.collapsed(other.logs) else min(held, other, key=cost)

    def _in_turn(self, logs: Array, theta: Array | None) -> Settled:
        """Solve for θ and for the scales by turns, extrapolating the scales."""
        points: list[Array] = []
        moves: list[Array] = []
        objective, top, step = self.at(logs), logs[0], np.zeros(2)
        alone = self.likelihood.scale_free and objective.prior is None and not objective.anchor
        for turn in range(400):
            found = solve(self.rows, self.at(logs), theta, self.rough)
            theta, new = found.theta, self._called_for(found, logs)
            if alone:
                power = 2 if objective.loss.quadratic else 1
                value = found.value * np.exp(power * (logs[0] - new[0]))
                return Settled(found._replace(value=value), new)
            if self.collapsed(new):
                return Settled(found, new)
            move = new - logs
            blur = self._sampled * (1e-2 if self.rough else 1e-3) + self.floor / np.exp(new[0]) / 8
            if np.all(np.abs(move) <= _TOLERANCE + blur * (1 + 10 * (turn > 20))):
                return Settled(found, logs)
            kept = -int(self.free.sum())
            points, moves = [*points[kept:], logs], [*moves[kept:], move]
            guess, size = _extrapolate(points, moves), np.abs(move).max()
            if guess @ move <= 0:  # no fixed point in sight: speed up
                guess = move * max(1.0, 2 * np.abs(step).max() / size * (step @ move > 0))
            # A long leap could pass a local maximum of the likelihood, and fall to σ = 0.
            leap = 2.0 if objective.convex or logs[0] < top - 5 else 0.2
            step = guess * min(1.0, max(size, min(leap, 100 * size)) / np.abs(guess).max())
            logs = logs + (step if turn < 40 or turn % 8 == 0 else move)
            logs[0] = max(logs[0], np.log(self.floor)) if self.free[0] else logs[0]
            if nu_prior := self.likelihood.nu_prior:
                logs[1] = max(logs[1], np.log(nu_prior.lower or 1e-3))
        return Settled(found, points[-1], float(np.abs(move).max()))

    def _together(self, logs: Array, theta: Array) -> Settled | None:
        """From close by, take a Newton step in θ and update the scales in each single pass."""
        points: list[Array] = []
        moves: list[Array] = []
        unit = self.rows.units
        unit = unit / np.exp(logs[0]) / np.sqrt(self.rows.shape[0])
        fresh, previous = True, np.inf
        for turn in range(25):
            objective, (observe, join) = self.at(logs), self._readers(logs)
            (pull, bent), seen = self.rows.reduce(
                partial(_both, objective.loss, theta, fresh, observe), partial(_merge_both, join)
            )
            if fresh:
                hessian = bent * objective.loss.scale**2
            model = square_model(pull, hessian / objective.loss.scale**2)
            new = self._rescale(seen, logs)
            if model is None or self.collapsed(new):
                return None
            proposal = model_step(objective, *model, theta)
            distance = np.linalg.norm(model[0] @ (proposal - theta)) / np.sqrt(self.rows.shape[0])
            blur = self.floor / np.exp(new[0]) / 8
            if distance < 1e-8 + blur and np.all(np.abs(new - logs) <= 10 * _TOLERANCE + blur):
                found = certify(self.rows, objective, proposal)
                return Settled(found, logs) if found.gap <= CERTIFIED else None
            if distance > (1.0 if turn < 3 else 0.1):
                return None
            # In memory the Hessian costs more than the pass, and is kept while it serves.
            fresh = not isinstance(self.rows, Held) or distance > max(previous / 4, 1e-4)
            previous = distance
            points = [*points[-3:], np.append(logs, theta * unit)]
            moves = [*moves[-3:], np.append(new - logs, (proposal - theta) * unit)]
            step = _extrapolate(points[1:], moves[1:]) if turn > 2 else moves[-1]
            if new[1] == logs[1]:  # ν is fixed, or rests on its bound
                step[1] = 0
            logs, theta = logs + step[:2] * self.free, theta + step[2:] / unit
        return None


def _both(
    loss: Term, theta: Array, fresh: bool, observe: Any, Z: Array, t: Array
) -> tuple[Any, _Seen]:
    r = t - Z @ theta
    return (loss.slope(r) @ Z, weighted_gram(Z, loss.curvature(r)) if fresh else 0.0), observe(r)


def _merge_both(join: Any, a: tuple[Any, _Seen], b: tuple[Any, _Seen]) -> tuple[Any, _Seen]:
    return add(a[0], b[0]), join(a[1], b[1])
