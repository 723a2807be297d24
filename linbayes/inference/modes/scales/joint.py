"""The weights together with the noise's scales: where to start, and which fixed point to keep."""

from dataclasses import replace
from math import exp, log, sqrt

import numpy as np

from linbayes.inference.modes.scales.fixed_point import alternate, simultaneous
from linbayes.inference.modes.scales.noise import FixedPoint, ScaleRule
from linbayes.inference.modes.scales.residuals import MAD, cost_of_scales
from linbayes.inference.modes.solvers.solve import on_pilot, search, solve
from linbayes.inference.starts import is_elsewhere, median_residual, resistant_starts
from linbayes.models.families.gaussian import Gaussian
from linbayes.models.families.laplace import Laplace
from linbayes.runtime import Array
from linbayes.triangles import length

_MOST_SEARCHES = 4
# A starting σ is kept this far above the floor, so that it does not count as collapsed.
_HEADROOM = 1e3


def best_fixed_point(rule: ScaleRule, logs: Array, spread: float) -> FixedPoint:
    """Return the most likely fixed point. A free σ starts at `spread`, that of least squares.

    Where the priors conflict with the data, there may be a second fixed point, which follows the
    priors and has a far larger σ. Under normal noise and priors it needs a penalty of N/4 at the
    first; to be safe, it is sought from N/20.
    """
    if not rule.free[0]:
        return _fixed_point(rule, logs)
    close = None
    if spread > _HEADROOM * rule.floor:
        close = _fixed_point(rule, np.array([log(spread), logs[1]]))
        if rule.objective.penalty(close.solution.theta) < rule.rows.shape[0] / 20:
            return close
    far = _fixed_point(rule, np.array([log(_sigma_at_priors(rule) or 1.0), logs[1]]))
    return far if close is None else _likelier(rule, far, close)


def _sigma_at_priors(rule: ScaleRule) -> float:
    """Return the root mean square residual of the fit that the priors alone would choose."""
    Z, t = rule.rows.root
    level = sum(mean / row[0] for row, mean in rule.objective.prior_rows)
    return length(t - Z[:, 0] * level) / sqrt(rule.rows.shape[0])


def _likelier(rule: ScaleRule, known: FixedPoint, other: FixedPoint) -> FixedPoint:
    """Return the better of two fixed points. One whose σ has collapsed is a last resort."""
    loss, rows = rule.objective.loss, rule.rows.shape[0]
    count = rows if loss.uniform else float(loss.weight.sum())

    def cost(found: FixedPoint) -> tuple[bool, float]:
        scales = cost_of_scales(rule.likelihood, count, found.logs, rule.free)
        return rule.collapsed(found.logs), found.solution.value + scales

    return min(known, other, key=cost)


def _fixed_point(rule: ScaleRule, logs: Array, rough: bool = False) -> FixedPoint:
    """Return the fixed point that a first guess at the scales leads to."""
    loss = rule.objective.loss
    # Indexed rows have few for each coefficient in a subsample, whose kinks then give a poor start.
    if loss.quadratic or not rule.rows.large or (rule.rows.indexed and loss.linear):
        theta = None
        if not (loss.linear or loss.quadratic):
            logs, theta = _start(rule, logs)
        found = alternate(rule, logs, theta, rough)
        return found if rule.objective.convex else _best_mode(rule, found, rough)
    pilot, sampled = on_pilot(rule.rows, rule.objective)
    # In memory, further passes cost less than an accurate fit to the subsample.
    first = _fixed_point(replace(rule, rows=pilot, objective=sampled), logs, rule.rows.in_memory)
    logs, theta = first.logs.copy(), first.solution.theta
    if rule.collapsed(logs):
        logs[0] = log(_HEADROOM * rule.floor)
    smooth = not (loss.kinked or sampled.concave_prior)
    return (smooth and simultaneous(rule, logs, theta)) or alternate(rule, logs, theta, rough)


def _start(rule: ScaleRule, logs: Array) -> tuple[Array, Array]:
    """Start from least squares, as R's rlm does, or from the median fit if tails are heavy."""
    convex, rows = rule.likelihood.convex, rule.rows.loaded
    simpler = rule.at(logs).with_loss(Gaussian() if convex else Laplace())
    theta = solve(rows, simpler, rough=True).theta
    if not rule.free[0]:
        return logs, theta
    # The median fit passes through as many rows as it has coefficients.
    sizes = np.abs(rows.t - rows.Z @ theta)
    guess = float(median_residual(sizes, 0 if convex else len(theta)) / MAD or sizes.mean())
    return np.array([log(max(guess, _HEADROOM * rule.floor)), logs[1]]), theta


def _best_mode(rule: ScaleRule, found: FixedPoint, rough: bool) -> FixedPoint:
    """Look for a better mode at the fixed point's scales, and iterate again from it."""
    for _ in range(_MOST_SEARCHES):
        if rule.collapsed(found.logs):
            return found
        other = search(rule.rows, rule.at(found.logs), found.solution)
        if other is found.solution:
            break
        found = alternate(rule, found.logs, other.theta, rough)
    return found if rule.likelihood.convex else _or_resistant(rule, found, rough)


def _or_resistant(rule: ScaleRule, known: FixedPoint, rough: bool) -> FixedPoint:
    """Try the fits that ignore outlying x. Their modes show only at their own, smaller, σ."""
    Z, t = rule.rows.loaded.Z, rule.rows.loaded.t
    for theta, spread in () if rule.collapsed(known.logs) else resistant_starts(Z, t):
        if is_elsewhere(Z, t, theta, known.solution.theta, min(spread, exp(known.logs[0]))):
            logs = np.where(rule.free, np.log([spread, 1.5]), known.logs)
            known = _likelier(rule, known, alternate(rule, logs, theta, rough))
    return known
