"""The weights together with the noise's scales: where to start, and which fixed point to keep."""

from dataclasses import replace
from math import exp, log

import numpy as np

from linbayes.inference.modes.fixed_point import in_turn, together
from linbayes.inference.modes.noise import Rule, Settled
from linbayes.inference.modes.passes import Held
from linbayes.inference.modes.residuals import MAD, Residuals, cost_of_scales
from linbayes.inference.modes.solve import on_pilot, search, solve
from linbayes.inference.trimming import is_elsewhere, trimmed_fit
from linbayes.models.families.gaussian import Gaussian
from linbayes.models.families.laplace import Laplace
from linbayes.runtime import Array

_MOST_SEARCHES = 4
# A starting σ is kept this far above the floor, so that it does not count as collapsed.
_HEADROOM = 1e3


def fit_jointly(rule: Rule, logs: Array, rough: bool = False) -> Settled:
    """Return the fixed point; the free ones of `logs` are only a first guess."""
    loss = rule.objective.loss
    if loss.quadratic or not rule.rows.large:
        theta = None
        if not (loss.linear or loss.quadratic):
            logs, theta = _start(rule, logs)
        settled = in_turn(rule, logs, theta, rough)
        return settled if rule.objective.convex else _best_mode(rule, settled, rough)
    pilot, sampled = on_pilot(rule.rows, rule.objective)
    # Passes in memory are cheaper than care over the pilot.
    first = fit_jointly(
        replace(rule, rows=pilot, objective=sampled), logs, isinstance(rule.rows, Held)
    )
    logs, theta = first.logs.copy(), first.solution.theta
    if rule.collapsed(logs):
        logs[0] = log(_HEADROOM * rule.floor)
    smooth = not loss.kinked and (sampled.prior is None or sampled.prior.density.convex)
    return (smooth and together(rule, logs, theta)) or in_turn(rule, logs, theta, rough)


def _start(rule: Rule, logs: Array) -> tuple[Array, Array]:
    """Start from least squares, as R's rlm does, or from the median fit if tails are heavy."""
    convex, rows = rule.likelihood.convex, rule.rows.held
    kin = replace(rule.at(logs).loss, density=Gaussian() if convex else Laplace())
    theta = solve(rows, replace(rule.objective, loss=kin), rough=True).theta
    if not rule.free[0]:
        return logs, theta
    # The median fit passes through as many rows as it has coefficients.
    sizes = np.sort(np.abs(rows.t - rows.Z @ theta))[0 if convex else len(theta) :]
    guess = Residuals(sizes).median_size() / MAD or float(sizes.mean())
    return np.array([log(max(guess, _HEADROOM * rule.floor)), logs[1]]), theta


def _best_mode(rule: Rule, settled: Settled, rough: bool) -> Settled:
    """Look for a better mode at the settled scales, and settle again from it."""
    for _ in range(_MOST_SEARCHES):
        if rule.collapsed(settled.logs):
            return settled
        other = search(rule.rows, rule.at(settled.logs), settled.solution)
        if other is settled.solution:
            break
        settled = in_turn(rule, settled.logs, other.theta, rough)
    return settled if rule.likelihood.convex else _or_trimmed(rule, settled, rough)


def _or_trimmed(rule: Rule, known: Settled, rough: bool) -> Settled:
    """Try the fit that ignores outlying x. Its mode shows only at its own, smaller, σ."""
    Z, t = rule.rows.held.Z, rule.rows.held.t
    fit = None if rule.collapsed(known.logs) else trimmed_fit(Z, t)
    if fit is None or not is_elsewhere(Z, fit[0], known.solution.theta, exp(known.logs[0])):
        return known
    other = in_turn(rule, np.where(rule.free, np.log([fit[1], 1.5]), known.logs), fit[0], rough)
    count = float(np.broadcast_to(rule.objective.loss.weight, len(t)).sum())

    def cost(settled: Settled) -> float:
        scales = cost_of_scales(rule.likelihood, count, settled.logs, rule.free)
        return settled.solution.value + scales

    return known if rule.collapsed(other.logs) else min(known, other, key=cost)
