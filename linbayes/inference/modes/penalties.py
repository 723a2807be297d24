"""Modes along a sequence of penalties."""

import numpy as np

from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.solvers.objective import Objective, Solution
from linbayes.inference.modes.solvers.passes import InMemory
from linbayes.inference.modes.solvers.squares import profile, sparse_path
from linbayes.runtime import Array


def _ridge_path(A: Array, c: Array, precisions: Array) -> Array:
    """Shrink each principal direction by d²/(d² + λ), unless the columns' scales forbid it."""
    lengths = np.linalg.norm(A, axis=0)
    if not lengths.any() or lengths.max() > 1e4 * lengths[lengths > 0].min():
        return np.empty((0, A.shape[1]))
    left, values, right = np.linalg.svd(A, full_matrices=False)
    values[values < 1e-15 * values[0]] = 0
    return np.asarray((values * (c @ left) / (values**2 + precisions[:, None])) @ right)


def _at_once(fitting: Fitting, objective: Objective, penalties: Array) -> Array:
    """Return θ for as many leading penalties as least squares can do in one go."""
    prior = objective.prior
    if not (objective.loss.quadratic and prior is not None and prior.elastic and len(penalties)):
        return np.empty((0, fitting.rows.shape[1]))
    A, c, complete = profile(InMemory(*fitting.rows.root), objective)
    if prior.kinked:
        return complete(sparse_path(A, c, prior, penalties))
    return complete(_ridge_path(A, c, penalties * prior.elastic[1]))


def follow(fitting: Fitting, scales: Scales, penalties: Array) -> tuple[Array, float]:
    """Return a row of θ for each penalty, and the largest gap. Each starts from the next larger."""
    order = np.argsort(-penalties, kind="stable")
    descending = penalties[order]
    thetas = np.empty((len(order), fitting.rows.shape[1]))
    solved = _at_once(fitting, fitting.objective(scales, 1.0), descending[descending > 0])
    thetas[order[: len(solved)]] = solved
    start, rest = solved[-1] if len(solved) else None, descending[len(solved) :].tolist()
    # A mode that moves smoothly is followed, and tried against other starts ten times in all.
    stride = max(1, len(order) // 10) if fitting.model.prior.convex else 1
    modes: list[Solution] = []
    for turn, penalty in enumerate(rest):
        modes.append(fitting.mode(scales, penalty, start, explore=not turn % stride))
        start = modes[-1].theta
    # A better mode that turns up may have been the better one at larger penalties too.
    for turn in () if fitting.model.likelihood.convex else range(len(rest) - 2, 0, -1):
        theta, value, _ = modes[turn + 1]
        here, there = (fitting.objective(scales, rest[k]).penalty(theta) for k in (turn, turn + 1))
        if value + here - there < modes[turn].value:
            modes[turn] = fitting.mode(scales, rest[turn], theta, explore=False)
    for index, mode in zip(order[len(solved) :], modes, strict=True):
        thetas[index] = mode.theta
    return thetas, max((mode.gap for mode in modes), default=0.0)
