"""Two ways to find θ and the noise's scales that are each optimal given the other.

`alternate` alternates full solves. `simultaneous` needs fewer passes, but only works from close by.
"""

from functools import partial
from math import exp, sqrt
from typing import Any

import numpy as np

from linbayes.inference.modes.scales.noise import TOLERANCE, FixedPoint, Observer, ScaleRule, Seen
from linbayes.inference.modes.solvers.certificate import certify
from linbayes.inference.modes.solvers.newton import square_model
from linbayes.inference.modes.solvers.objective import CERTIFIED, ScaledLoss
from linbayes.inference.modes.solvers.passes import add
from linbayes.inference.modes.solvers.solve import solve
from linbayes.inference.modes.solvers.squares import model_step
from linbayes.models.data.products import weighted_gram
from linbayes.runtime import Array
from linbayes.triangles import length

_MOST_TURNS = 400
_MOST_PASSES = 25
# After so many turns the tolerance eases; after twice as many, extrapolation is mostly given up.
_PATIENCE = 20


def _extrapolate(points: list[Array], moves: list[Array]) -> Array:
    """Return the step to the fixed point that the last few moves point to (Anderson 1965)."""
    if len(moves) < 2:
        return moves[-1]
    x, f = np.array(points), np.array(moves)
    dx, df = x[1:] - x[:-1], f[1:] - f[:-1]
    return np.asarray(f[-1] - np.linalg.lstsq(df.T, f[-1], 1e-8)[0] @ (dx + df))


def _stride(points: list[Array], moves: list[Array], last: Array, longest: float) -> Array:
    """Return the extrapolated step. It may exceed the plain move only up to `longest`."""
    move, guess = moves[-1], _extrapolate(points, moves)
    size = np.abs(move).max()
    if guess @ move <= 0:  # no fixed point in sight: speed up
        guess = move * max(1.0, 2 * np.abs(last).max() / size * (last @ move > 0))
    return np.asarray(guess * min(1.0, max(size, min(longest, 100 * size)) / np.abs(guess).max()))


def alternate(rule: ScaleRule, logs: Array, theta: Array | None, rough: bool) -> FixedPoint:
    """Solve for θ and for the scales by turns, extrapolating the scales."""
    points: list[Array] = []
    moves: list[Array] = []
    stated, top, step, memory = rule.objective, logs[0], np.zeros(2), int(rule.free.sum())
    # A subsample's scales are not worth more digits than these.
    sampling = 0.0 if stated.loss.uniform else 1e-2 if rough else 1e-3
    for turn in range(_MOST_TURNS):
        objective = rule.at(logs)
        found = solve(rule.rows, objective, theta, rough)
        theta, new = found.theta, rule.estimate_scales(objective, found, logs)
        if rule.likelihood.scale_free and stated.prior is None and not stated.prior_rows:
            # σ only multiplies this objective, so θ will not move.
            power = 2 if objective.loss.quadratic else 1
            value = found.value * exp(power * (logs[0] - new[0]))
            return FixedPoint(found._replace(value=value), new)
        if rule.collapsed(new):
            return FixedPoint(found, new)
        move, rounding = new - logs, sampling + rule.rounding(new)
        if (np.abs(move) <= TOLERANCE + rounding * (11 if turn > _PATIENCE else 1)).all():
            return FixedPoint(found, logs)
        points, moves = [*points[-memory:], logs], [*moves[-memory:], move]
        # A long leap could pass a local maximum of the likelihood, and fall to σ = 0.
        step = _stride(points, moves, step, 2.0 if objective.convex or logs[0] < top - 5 else 0.2)
        logs = rule.bounded(logs + (step if turn < 2 * _PATIENCE or turn % 8 == 0 else move))
    return FixedPoint(found, points[-1], float(np.abs(move).max()))


def simultaneous(rule: ScaleRule, logs: Array, theta: Array) -> FixedPoint | None:
    """From close by, take a Newton step in θ and update the scales in each single pass.

    Returns None if the steps do not shrink as they should.
    """
    points: list[Array] = []
    moves: list[Array] = []
    rows, root_count = rule.rows, sqrt(rule.rows.shape[0])
    unit = rows.units / exp(logs[0]) / root_count
    fresh, previous = True, np.inf
    for turn in range(_MOST_PASSES):
        objective, observer = rule.at(logs), rule.observer(logs)
        (gradient, curvature), seen = rows.reduce(
            partial(_expand, objective.loss, theta, fresh, observer), partial(_merge, observer)
        )
        if fresh:
            hessian = curvature * objective.loss.scale**2
        model = square_model(gradient, hessian / objective.loss.scale**2)
        new = rule.rescale(seen, logs)
        if model is None or rule.collapsed(new):
            return None
        proposal, rounding = model_step(objective, *model, theta), rule.rounding(new)
        distance = length(model[0] @ (proposal - theta)) / root_count
        if distance < 1e-8 + rounding and (np.abs(new - logs) <= 10 * TOLERANCE + rounding).all():
            found = certify(rows, objective, proposal)
            return FixedPoint(found, logs) if found.gap <= CERTIFIED else None
        if distance > (1.0 if turn < 3 else 0.1):
            return None
        # In memory the Hessian costs more than the pass, and is kept while it serves.
        fresh = not rows.in_memory or distance > max(previous / 4, 1e-4)
        previous = distance
        points = [*points[-2:], np.concatenate([logs, theta * unit])]
        moves = [*moves[-2:], np.concatenate([new - logs, (proposal - theta) * unit])]
        step = _extrapolate(points, moves) if turn > 2 else moves[-1]
        if new[1] == logs[1]:  # ν is fixed, or rests on its bound
            step[1] = 0
        logs, theta = logs + step[:2] * rule.free, theta + step[2:] / unit
    return None


def _expand(
    loss: ScaledLoss, theta: Array, fresh: bool, observer: Observer, Z: Array, t: Array
) -> tuple[Any, Seen]:
    r = t - Z @ theta
    hessian = weighted_gram(Z, loss.curvature(r)) if fresh else 0.0
    return (loss.slope(r) @ Z, hessian), observer.see(r)


def _merge(observer: Observer, a: tuple[Any, Seen], b: tuple[Any, Seen]) -> tuple[Any, Seen]:
    return add(a[0], b[0]), observer.join(a[1], b[1])
