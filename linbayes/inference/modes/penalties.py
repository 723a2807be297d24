"""Modes along a sequence of penalties, and the sequence to use by default."""

from dataclasses import replace

import numpy as np

from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.objective import Objective, Term
from linbayes.inference.modes.passes import Held, add
from linbayes.inference.modes.solve import solve
from linbayes.inference.modes.squares import profile, sparse_path
from linbayes.runtime import Array

_COUNT = 100


def default_penalties(fitting: Fitting, scales: Scales) -> Array:
    """Return 100 penalties, even in logs, from (nearly) no weights to (nearly) free ones."""
    objective = fitting.objective(scales, 1.0)
    loss, prior, first = objective.loss, objective.prior, objective.first
    assert prior is not None
    rows = Held(*fitting.rows.root) if loss.quadratic else fitting.rows
    count, size = fitting.rows.shape
    theta = np.zeros(size)
    if first and not (loss.quadratic and objective.anchor is None):
        theta = solve(rows, replace(objective, prior=Term.held(size - first))).theta

    def gather(Z: Array, t: Array) -> tuple[Array, float, float]:
        r = t - Z[:, :first] @ theta[:first]
        v = loss.slope(r)
        return v @ Z, float(v @ v), float(v @ r)

    pull, squares, work = rows.reduce(gather, add)
    if objective.anchor is not None:
        row, mean = objective.anchor
        pull = pull + (mean - row @ theta) * row
    pull, lengths = np.abs(pull[first:]), rows.norms[0][first:]
    if not (pull.any() and lengths.any() and work):
        return np.geomspace(1, 1e-4, _COUNT)
    # The weight with which each column could explain the whole response.
    pull, lengths = pull[lengths > 0], lengths[lengths > 0]
    reach = work / np.sqrt(squares) / lengths
    depth = 1e-4 if count > size else 1e-2
    if not prior.density.convex:
        top = 2 * float(np.max(pull * reach / prior.value(reach)))
        return np.geomspace(top, top * depth / 10, _COUNT)
    if prior.kinked:
        top = float(pull.max() / prior.kink[1]) * (1 + 1e-12)
        # Rows that lie on the fit leave their slopes open, so the top must be tried.
        for _ in range(60 if loss.kinked else 0):
            if not fitting.mode(scales, top).theta[first:].any():
                break
            top *= 1.2
        # Under a ridge part too, the weights are free only once that is slight beside the data.
        bend = float(prior.curvature(reach).max())
        free = 1e-2 * squares / work * lengths.min() ** 2 / bend if bend else np.inf
        return np.geomspace(top, min(top * depth, free if count > size else np.inf), _COUNT)
    root = rows.root[0][:, first:][:, rows.norms[0][first:] > 0] / lengths
    values = np.linalg.eigvalsh(root.T @ root if count > size else root @ root.T)
    values = values[values > 1e-12 * values[-1]]
    force = np.sqrt(squares) * lengths
    top = values[-1] * np.max(force / prior.slope(reach / 100))
    return np.geomspace(top, 1e-3 * min(1, values[0]) * np.min(force / prior.slope(reach)), _COUNT)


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
    A, c, complete = profile(Held(*fitting.rows.root), objective)
    if prior.kinked:
        return complete(sparse_path(A, c, prior, penalties))
    return complete(_ridge_path(A, c, penalties * prior.elastic[1]))


def follow(fitting: Fitting, scales: Scales, penalties: Array) -> tuple[Array, float]:
    """Return a row of θ for each penalty, and the largest gap. Each starts from the next larger."""
    order = np.argsort(-penalties, kind="stable")
    descending = penalties[order]
    thetas, gap = np.empty((len(order), fitting.rows.shape[1])), 0.0
    solved = _at_once(fitting, fitting.objective(scales, 1.0), descending[descending > 0])
    thetas[order[: len(solved)]] = solved
    start = solved[-1] if len(solved) else None
    # A mode that moves smoothly is followed, and tried against other starts ten times in all.
    stride = max(1, len(order) // 10) if fitting.model.prior.convex else 1
    for turn, index in enumerate(order[len(solved) :]):
        found = fitting.mode(scales, float(penalties[index]), start, explore=not turn % stride)
        thetas[index] = start = found.theta
        gap = max(gap, found.gap)
    return thetas, gap
