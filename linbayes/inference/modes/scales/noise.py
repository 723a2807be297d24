"""The noise's scale σ and degrees of freedom ν, estimated from residuals in memory or streamed."""

from dataclasses import dataclass
from math import exp, inf, log, sqrt
from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.modes.scales.residuals import MAD, Residuals, Window, most_likely
from linbayes.inference.modes.solvers.objective import Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import Passes
from linbayes.models.families.base import Likelihood
from linbayes.runtime import Array
from linbayes.triangles import length

type Seen = tuple[Residuals, Window | None]

TOLERANCE = np.array([1e-10, 1e-7])
"""How far log σ and log ν may still move at a fixed point."""

_MOST_RESIDUALS = 200_000


class FixedPoint(NamedTuple):
    """A solution and its (log σ, log ν). `drift` is how far they would still move, if at all."""

    solution: Solution
    logs: Array
    drift: float = 0.0


class Observer(NamedTuple):
    """Keeps what the scales need of each batch's residuals: all, or a digest if they are streamed.

    A digest for the median also holds the residuals close to a `guess` at it.
    """

    rows: int
    streamed: bool
    guess: float | None

    def see(self, r: Array) -> Seen:
        """Return what is kept of one batch."""
        if not self.streamed:
            return Residuals(r), None
        window = None if self.guess is None else Window.of(r, self.guess, self.rows)
        return Residuals(r).condensed(), window

    def join(self, a: Seen, b: Seen) -> Seen:
        """Return what is kept of two."""
        both = a[0].join(b[0])
        crowded = self.streamed and len(both.values) > _MOST_RESIDUALS
        return both.condensed() if crowded else both, a[1] and b[1] and a[1].join(b[1])


@dataclass(frozen=True, eq=False)
class ScaleRule:
    """Estimates those of (σ, ν) that are `free`. A σ as small as `floor` counts as zero.

    σ is the median absolute residual over 0.6745 if `by_median`, and else the most likely.
    The most likely σ is at most `ceiling`. `objective` supplies the priors, and the rows' weights
    if they are a subsample.
    """

    rows: Passes
    objective: Objective
    likelihood: Likelihood
    free: Any
    by_median: bool
    floor: float
    ceiling: float = inf

    def at(self, logs: Array) -> Objective:
        """Return the objective at (log σ, log ν)."""
        stated, (sigma, nu) = self.objective, np.exp(logs).tolist()
        loss = ScaledLoss(self.likelihood.given(nu), sigma, stated.loss.weight)
        return Objective(loss, stated.prior, stated.first, stated.prior_rows)

    def collapsed(self, logs: Array) -> bool:
        """Return whether σ has gone to zero."""
        return bool(self.free[0] and logs[0] <= log(self.floor))

    def rounding(self, logs: Array) -> float:
        """Return how far rounding error alone can move the log scales."""
        return self.floor / exp(logs[0]) / 8

    def bounded(self, logs: Array) -> Array:
        """Return the nearest scales that are in range."""
        sigma, nu = logs
        if self.free[0]:
            sigma = max(sigma, log(self.floor))
        if prior := self.likelihood.nu_prior:
            nu = max(nu, log(prior.lower or 1e-3))
        return np.array([sigma, nu])

    def observer(self, logs: Array) -> Observer:
        guess = MAD * exp(logs[0]) if self.by_median else None
        return Observer(self.rows.shape[0], not self.rows.in_memory, guess)

    def _with_sigma(self, sigma: float, logs: Array) -> Array:
        return np.array([log(max(sigma, self.floor / 2)), logs[1]])

    def rescale(self, seen: Seen, logs: Array) -> Array:
        """Estimate the scales from some residuals, starting from `logs`."""
        residuals, window = seen
        if not self.objective.loss.uniform:
            residuals = Residuals(residuals.values, self.objective.loss.weight)
        if not self.by_median:
            best = most_likely(self.likelihood, residuals.condensed(), logs, self.free, self.floor)
            return np.minimum(best, [log(self.ceiling), inf])
        median = (window and window.median(self.rows.shape[0])) or residuals.median_size()
        return self._with_sigma(median / MAD, logs)

    def estimate_scales(self, objective: Objective, found: Solution, logs: Array) -> Array:
        """Estimate the scales from the residuals of a solution of the objective at `logs`."""
        theta, count = found.theta, self.rows.shape[0]
        if objective.loss.quadratic:
            Z, t = self.rows.root
            size = length(t - Z @ theta) / sqrt(count)
            if self.likelihood.scale is None:
                return self._with_sigma(size, logs)
        elif objective.loss.linear and not self.rows.in_memory:
            size = (found.value - objective.penalty(theta)) / objective.loss.kink[1] / count
        else:
            observer = self.observer(logs)
            seen = self.rows.reduce(lambda Z, t: observer.see(t - Z @ theta), observer.join)
            return self.rescale(seen, logs)
        # Only the mean loss matters here, so one residual that has it can stand for all.
        return self.rescale((Residuals(np.array([size]), np.array([float(count)])), None), logs)
