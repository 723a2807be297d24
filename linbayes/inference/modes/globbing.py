"""A piecewise linear loss on very many rows, solved exactly on few (Portnoy and Koenker 1997).

Only the rows near the fit are kept. Those above it are summed into one row, and those below into
another, which can only lower the loss, and leaves it the same while none of them changes side.
Newton steps, with the curvature that the near rows show, first bring the fit close enough.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from linbayes.inference.modes.certificate import rounding
from linbayes.inference.modes.interior import interior_point
from linbayes.inference.modes.newton import square_model
from linbayes.inference.modes.objective import Objective, Solution, Term
from linbayes.inference.modes.passes import Held, Passes, weighted_gram
from linbayes.inference.modes.squares import model_step
from linbayes.runtime import EPSILON, Array

_STREAM_CELLS = 10_000_000
_BITS = 12


class _Pools(NamedTuple):
    """How rows are summed: by their side of the fit, and if `planes` is given, more finely.

    Ties can put a large share of all rows on the fit itself. Those within `width` of it are then
    summed with their like, told by their side of some random planes, and so stay on it together.
    """

    width: float = 0.0
    planes: Array | None = None

    def sums(self, Z: Array, r: Array) -> Array:
        """Return the sum of [z, r, 1] over each pool: above, below, and then the close ones."""
        sides = np.empty((2, len(r)))
        np.greater(r, self.width, out=sides[0])
        np.less_equal(r, -self.width, out=sides[1])
        sums = np.column_stack([sides @ Z, sides @ r, sides.sum(axis=1)])
        if self.planes is None:
            return sums
        close = ~sides.any(axis=0)
        rows = np.column_stack([Z[close], r[close], np.ones(np.count_nonzero(close))])
        signs = np.column_stack([rows[:, :-2] @ self.planes, rows[:, -2]]) > 0
        pool = signs @ 2 ** np.arange(_BITS + 1)
        finer = [np.bincount(pool, column, 2 ** (_BITS + 1)) for column in rows.T]
        return np.vstack([sums, np.transpose(finer)])


class _Screen(NamedTuple):
    """The loss at θ, the pools' sums, and the rows [z, r] that are nearest for their reach."""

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


def _screen(
    loss: Term, theta: Array, pools: _Pools, count: int, Z: Array, t: Array, reach: Array
) -> _Screen:
    r = t - Z @ theta
    distance = np.abs(r) / reach
    kept = np.argpartition(distance, count)[:count] if len(r) > count else slice(None)
    sums, near = pools.sums(Z, r), np.column_stack([Z[kept], r[kept]])
    return _Screen(float(loss.value(sums[:, -2]).sum()), sums, near, distance[kept], reach[kept])


def _merge(count: int, a: _Screen, b: _Screen) -> _Screen:
    joined = (np.concatenate(pair) for pair in zip(a[2:], b[2:], strict=True))
    return _Screen(a.value + b.value, a.sums + b.sums, *joined).nearest(count)


def _total(loss: Term, theta: Array, Z: Array, t: Array) -> float:
    return float(loss.value(t - Z @ theta).sum())


def kept_rows(rows: Passes) -> int:
    """Return how many rows near the fit are kept at first."""
    count, size = rows.shape
    if isinstance(rows, Held):
        return int(max(100 * size, 6 * np.sqrt(count)))
    return int(max(20 * size, min(max(400 * size, 30 * np.sqrt(count)), _STREAM_CELLS // size)))


def _look(rows: Passes, objective: Objective, theta: Array, pools: _Pools, count: int) -> _Screen:
    function = partial(_screen, objective.loss, theta, pools, count)
    screen: _Screen = rows.reduce_with_reach(function, partial(_merge, count))
    return screen._replace(value=screen.value + objective.penalty(theta))


def _approach(rows: Passes, objective: Objective, theta: Array) -> tuple[Array, _Screen]:
    """Take Newton steps until the minimum is within the band of the kept rows."""
    (low, high), (total, size), count = objective.loss.kink, rows.shape, kept_rows(rows)
    screen = _look(rows, objective, theta, _Pools(), count)
    for _ in range(8):
        band = screen.distance.max()
        if band <= 1e3 * EPSILON * rows.magnitude(theta) or count >= total:
            break
        hessian = weighted_gram(screen.near[:, :-1], (high - low) / (2 * band * screen.reach))
        model = square_model(high * screen.sums[0, :size] + low * screen.sums[1, :size], hessian)
        if model is None:
            break
        proposal = model_step(objective, *model, theta)
        # A change of whitened length d moves a typical row by d/√size of its reach.
        moved = np.linalg.norm(rows.whitening[0] @ (proposal - theta)) * min(1, 5 / np.sqrt(size))
        if moved <= band:
            enough = max(20 * size, int(1.5 * count * moved / band))
            return theta, screen.nearest(enough) if isinstance(rows, Held) else screen
        further = _look(rows, objective, proposal, _Pools(), count)
        if further.value >= screen.value:
            break
        theta, screen = proposal, further
    return theta, screen


def glob(rows: Passes, objective: Objective, theta: Array) -> Solution:
    """Minimise from a θ that is near the minimum, such as that of a subsample."""
    loss, (total, size), count = objective.loss, rows.shape, kept_rows(rows)
    most = total if isinstance(rows, Held) else max(count, _STREAM_CELLS // size)
    theta, screen = _approach(rows, objective, theta)
    pools, bound, spread = _Pools(), 0.0, np.abs(screen.sums[:, -2]).sum() / total
    rng, inverse = np.random.default_rng(0), rows.whitening[1]
    for attempt in range(12):
        near = screen.near
        globs = screen.sums - pools.sums(near[:, :-1], near[:, -1])
        few = np.vstack([near, globs[globs[:, -1] > 0.5, :-1]])
        Z = np.ascontiguousarray(few[:, :-1])
        found = interior_point(Held(Z, few[:, -1] + Z @ theta), objective, theta)
        bound = max(bound, found.value * (1 - found.gap))
        reached = rows.reduce(partial(_total, loss, found.theta), float.__add__)
        reached += objective.penalty(found.theta)
        gap = max(0.0, reached - bound - 4 * rounding(rows, loss, theta, 0.0)) / (reached or 1.0)
        if gap <= 1e-13 + found.gap or len(near) >= total:
            return Solution(found.theta, reached, gap)
        theta = found.theta if reached < screen.value else theta
        planes = rng.standard_normal((size, _BITS))
        planes = inverse[:, None] * planes if inverse.ndim == 1 else inverse @ planes
        # Gross outliers swell the mean residual, so each attempt narrows the pools.
        pools = _Pools(spread / 8 ** (attempt + 1), planes)
        count = min(most, count * (4 if attempt else 1))
        screen = _look(rows, objective, theta, pools, count)
    return Solution(theta, screen.value, max(0.0, 1 - bound / screen.value))
