"""Modes along a sequence of penalties."""

import numpy as np

from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.solvers.objective import Objective, Solution
from linbayes.inference.modes.solvers.squares import profile, sparse_path
from linbayes.models.problem import Problem
from linbayes.runtime import Array


def ridge_posteriors(problem: Problem, sigma: float, penalties: Array) -> Conditional:
    """Return the posteriors whose means are the modes at these penalties, under a normal prior."""
    with np.errstate(divide="ignore"):
        return Conditional(problem, sigma, penalties[:, None] ** -0.5)


def _at_once(fitting: Fitting, objective: Objective, penalties: Array) -> Array:
    """Return θ for as many leading penalties as least squares can do in one go."""
    prior, problem = objective.prior, fitting.model.problem
    linear = objective.loss.quadratic and prior is not None and prior.elastic and len(penalties)
    if prior is not None and linear and fitting.penalised[objective.first :].all():
        if prior.kinked:
            A, c, complete = profile(fitting.fewest_rows.loaded, objective)
            return complete(sparse_path(A, c, prior, penalties))
        if len(problem.blocks) == 1:
            return ridge_posteriors(problem, objective.loss.scale, penalties).mean
    return np.empty((0, problem.size))


def follow(fitting: Fitting, scales: Scales, penalties: Array) -> tuple[Array, float]:
    """Return a row of θ for each penalty, and the largest gap. Each starts from the next larger."""
    order = np.argsort(-penalties, kind="stable")
    descending = penalties[order]
    thetas = np.empty((len(order), fitting.rows.shape[1]))
    solved = _at_once(fitting, fitting.objective(scales, 1.0), descending[descending > 0])
    thetas[order[: len(solved)]] = solved
    start, rest = solved[-1] if len(solved) else None, descending[len(solved) :].tolist()
    # Under a convex prior the mode moves smoothly, so other starts are tried only ten times.
    stride = max(1, len(order) // 10) if fitting.model.assumptions.all_priors("convex") else 1
    modes: list[Solution] = []
    for turn, penalty in enumerate(rest):
        modes.append(fitting.mode(scales, penalty, start, explore=not turn % stride))
        start = modes[-1].theta
    # Sweep back up: a mode found at a small penalty may also be the better one at larger ones.
    for turn in () if fitting.model.likelihood.convex else range(len(rest) - 2, 0, -1):
        theta, value, _ = modes[turn + 1]
        here, there = (fitting.objective(scales, rest[k]).penalty(theta) for k in (turn, turn + 1))
        if value + here - there < modes[turn].value:
            modes[turn] = fitting.mode(scales, rest[turn], theta, explore=False)
    for index, mode in zip(order[len(solved) :], modes, strict=True):
        thetas[index] = mode.theta
    return thetas, max((mode.gap for mode in modes), default=0.0)
