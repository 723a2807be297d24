"""A piecewise linear loss on very many rows, solved exactly on few (Portnoy and Koenker 1997).

Only the rows near the fit are kept. Those above it are summed into one row, and those below into
another, which can only lower the loss, and leaves it the same while none of them changes side.
Newton steps, with the curvature that the near rows show, first bring the fit close enough.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.inference.modes.interior import interior_point
from linbayes.inference.modes.linear import cholesky
from linbayes.inference.modes.newton import square_model
from linbayes.inference.modes.objective import CERTIFIED, EPSILON, Objective, Solution, Term
from linbayes.inference.modes.passes import Passes, Table, weighted_gram
from linbayes.inference.modes.squares import model_step
from linbayes.runtime import Array

STREAM_CELLS = 20_000_000
"""The most numbers of streamed rows that are held at once."""


class _Screen(NamedTuple):
    """The loss at θ; sums of [z, r] over the rows above and below it; and the nearest rows."""

    value: float
    sums: Array
    near: Array
    distance: Array
    reach: Array

    def nearest(self, count: int) -> "_Screen":
        if len(self.near) <= count:
            return self
        kept = np.argpartition(self.distance, count)[:count]
        return _Screen(*self[:2], self.near[kept], self.distance[kept], self.reach[kept])


def _sums(Z: Array, r: Array) -> Array:
    sides = np.empty((2, len(r)))
    np.greater(r, 0, out=sides[0])
    np.subtract(1, sides[0], out=sides[1])
    return np.column_stack([sides @ Z, sides @ r])


def _reach(whiten: Array, Z: Array) -> Array:
    """Return how far each row's residual can move for a unit change of the whitened fit."""
    white = Z @ whiten
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", white, white)) + 1e-100)


def _screen(loss: Term, theta: Array, whiten: Array, count: int, Z: Array, t: Array) -> _Screen:
    r = t - Z @ theta
    reach = _reach(whiten, Z)
    distance = np.abs(r) / reach
    kept = np.argpartition(distance, count)[:count] if len(r) > count else slice(None)
    sums = _sums(Z, r)
    value = float(loss.kink[1] * sums[0, -1] + loss.kink[0] * sums[1, -1])
    return _Screen(value, sums, np.column_stack([Z[kept], r[kept]]), distance[kept], reach[kept])


def _merge(count: int, a: _Screen, b: _Screen) -> _Screen:
    joined = (np.concatenate(pair) for pair in zip(a[2:], b[2:], strict=True))
    return _Screen(a.value + b.value, a.sums + b.sums, *joined).nearest(count)


def kept_rows(rows: Passes) -> int:
    """Return how many rows near the fit are kept at first."""
    count, size = rows.shape
    if isinstance(rows, Table):
        return int(max(100 * size, 6 * np.sqrt(count)))
    return int(min(max(400 * size, 30 * np.sqrt(count)), STREAM_CELLS // size))


def glob(rows: Passes, objective: Objective, theta: Array) -> Solution:
    """Minimise from a θ that is near the minimum, such as that of a subsample."""
    loss, (total, size) = objective.loss, rows.shape
    low, high = loss.kink
    root = cholesky(rows.root[0].T @ rows.root[0], jitter=1e-10)
    assert root is not None
    whiten = solve_triangular(root, np.eye(size))
    count = kept_rows(rows)
    most = total if isinstance(rows, Table) else max(count, STREAM_CELLS // size)

    def look(theta: Array) -> tuple[float, _Screen]:
        screen = rows.reduce(partial(_screen, loss, theta, whiten, count), partial(_merge, count))
        return screen.value + objective.penalty(theta), screen

    value, screen = look(theta)
    for _ in range(8):
        band = screen.distance.max()
        if band <= 1e3 * EPSILON * rows.magnitude(theta) or count >= total:
            break
        hessian = weighted_gram(screen.near[:, :-1], (high - low) / (2 * band * screen.reach))
        model = square_model(high * screen.sums[0, :-1] + low * screen.sums[1, :-1], hessian)
        if model is None:
            break
        proposal = model_step(objective, *model, theta)
        # A change of whitened length d moves a typical row by d/√size of its reach.
        if np.linalg.norm(root @ (proposal - theta)) * min(1, 5 / np.sqrt(size)) <= band:
            break
        new_value, new_screen = look(proposal)
        if new_value >= value:
            break
        theta, value, screen = proposal, new_value, new_screen

    bound = 0.0
    for attempt in range(12):
        near = screen.near
        if len(near) < total:
            near = np.vstack([near, screen.sums - _sums(near[:, :-1], near[:, -1])])
        Z = np.ascontiguousarray(near[:, :-1])
        found = interior_point(Table(Z, near[:, -1] + Z @ theta), objective, theta)
        bound = max(bound, found.value * (1 - found.gap))
        complete, count = count >= total, min(most, count * (4 if attempt else 2))
        reached = objective.penalty(found.theta) + rows.reduce(
            partial(_total, loss, found.theta), float.__add__
        )
        noise = 4 * EPSILON * rows.magnitude(theta) * np.sqrt(total) * (high - low)
        gap = max(0.0, reached - bound - noise) / (reached or 1.0)
        if gap <= CERTIFIED / 1e3 + found.gap or complete:
            return Solution(found.theta, reached, gap)
        if reached < value:
            theta = found.theta
        value, screen = look(theta)
    return Solution(theta, value, max(0.0, 1 - bound / value))


def _total(loss: Term, theta: Array, Z: Array, t: Array) -> float:
    return float(loss.value(t - Z @ theta).sum())
