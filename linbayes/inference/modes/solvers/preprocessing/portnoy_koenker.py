"""A piecewise linear loss on very many rows, solved exactly on few (Portnoy and Koenker 1997).

Only the rows near the fit are kept. Those above it are summed into one row, and those below into
another, which can only lower the loss, and leaves it the same while none of them changes side.
Newton steps, with the curvature that the near rows show, first bring the fit close enough.
Where the answer on few rows overshoots, the search goes on from the best point on the way to it.
"""

import operator
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from linbayes.inference.modes.solvers.certificate import rounding
from linbayes.inference.modes.solvers.interior_point import interior_point
from linbayes.inference.modes.solvers.newton import square_model
from linbayes.inference.modes.solvers.objective import Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes
from linbayes.inference.modes.solvers.squares import model_step
from linbayes.models.data.products import weighted_gram
from linbayes.runtime import EPSILON, Array
from linbayes.triangles import length

_STREAM_CELLS = 10_000_000
_ATTEMPTS = 60
# After this many attempts, each keeps more rows, if all are in memory.
_PATIENCE = 6
_SHARES = 2.0 ** -np.arange(0, 24, 0.5)
_BANDS = 2.0 ** np.arange(-9, 6)
_CUTS = 3
_POOL_CELLS = 10_000_000


class _Pools(NamedTuple):
    """How rows are summed: by their side of the fit, and if `planes` is given, more finely.

    Ties can put more rows on the fit than can be kept. Rows are then summed only with their like:
    those on the same sides of the planes, with residuals in the same band of multiples of `width`.
    """

    width: float = 0.0
    planes: Array | None = None

    def sums(self, Z: Array, r: Array) -> Array:
        """Return the sum of [z, r, 1] over each pool; of two, the one above the fit is first."""
        members: Any
        if self.planes is None:
            members = np.array([r > 0, r <= 0], float)
        else:
            edges = self.width * np.r_[-_BANDS[::-1], 0, _BANDS]
            bits = self.planes.shape[1]
            pool = (Z @ self.planes > 0) @ 2 ** np.arange(bits) + (edges.searchsorted(r) << bits)
            shape = (len(edges) + 1) << bits, len(r)
            members = sparse.csc_array((np.ones(len(r)), pool, np.arange(len(r) + 1)), shape)
        return np.column_stack([members @ Z, members @ r, members.sum(axis=1)])


class _Screen(NamedTuple):
    """The loss at θ, the pools' sums, and the rows [z, r] of least `distance`, |r|/√leverage."""

    value: float
    sums: Array
    near: Array
    distance: Array
    norm: Array

    def nearest(self, count: int) -> _Screen:
        if len(self.near) <= count:
            return self
        kept = np.argpartition(self.distance, count)[:count]
        return _Screen(*self[:2], self.near[kept], self.distance[kept], self.norm[kept])


def _screen_batch(
    loss: ScaledLoss, theta: Array, pools: _Pools, count: int, Z: Array, t: Array, leverage: Array
) -> _Screen:
    r, norm = t - Z @ theta, np.sqrt(leverage) + 1e-100
    distance = np.abs(r) / norm
    kept = np.argpartition(distance, count)[:count] if len(r) > count else slice(None)
    sums, near = pools.sums(Z, r), np.column_stack([Z[kept], r[kept]])
    return _Screen(float(loss.value(sums[:, -2]).sum()), sums, near, distance[kept], norm[kept])


def _merge(count: int, a: _Screen, b: _Screen) -> _Screen:
    joined = (np.concatenate(pair) for pair in zip(a[2:], b[2:], strict=True))
    return _Screen(a.value + b.value, a.sums + b.sums, *joined).nearest(count)


def _losses_along(loss: ScaledLoss, start: Array, end: Array, Z: Array, t: Array) -> Array:
    """Return the loss at each of `_SHARES` of the way from `start` to `end`."""
    before, after = t - Z @ start, t - Z @ end
    crosses = before * after < 0
    # The loss of a row that keeps its side changes linearly.
    first, last = (loss.value(r).sum(where=~crosses) for r in (before, after))
    before, after = before[crosses], after[crosses]
    crossing = [loss.value((1 - share) * before + share * after).sum() for share in _SHARES]
    return np.asarray((1 - _SHARES) * first + _SHARES * last + crossing)


def _typical_residual(rows: Passes, theta: Array) -> float:
    """Return a mean size of the residuals that gross outliers do not swell."""
    sample = rows.pilot[0]
    sizes = np.abs(sample.t - sample.Z @ theta)
    return float(np.minimum(sizes, np.quantile(sizes, 0.9)).mean() or sizes.mean())


def kept_rows(rows: Passes) -> int:
    """Return how many rows near the fit are kept at first."""
    count, size = rows.shape
    if rows.in_memory:
        return int(max(100 * size, 6 * np.sqrt(count)))
    return int(max(20 * size, min(max(400 * size, 30 * np.sqrt(count)), _STREAM_CELLS // size)))


def _screen_rows(
    rows: Passes, objective: Objective, theta: Array, pools: _Pools, count: int
) -> _Screen:
    function = partial(_screen_batch, objective.loss, theta, pools, count)
    screen: _Screen = rows.reduce_with_leverage(function, partial(_merge, count))
    return screen._replace(value=screen.value + objective.penalty(theta))


def _approach(rows: Passes, objective: Objective, theta: Array) -> tuple[Array, _Screen]:
    """Take Newton steps until the minimum is within the band of the kept rows."""
    (low, high), (total, size), count = objective.loss.kink, rows.shape, kept_rows(rows)
    screen = _screen_rows(rows, objective, theta, _Pools(), count)
    for _ in range(8):
        band = screen.distance.max()
        if band <= 1e3 * EPSILON * rows.magnitude(theta) or count >= total:
            break
        hessian = weighted_gram(screen.near[:, :-1], (high - low) / (2 * band * screen.norm))
        model = square_model(high * screen.sums[0, :size] + low * screen.sums[1, :size], hessian)
        if model is None:
            break
        proposal = model_step(objective, *model, theta)
        # A change of whitened length d moves a typical row by d/√size times its √leverage.
        moved = np.linalg.norm(rows.root[0] @ (proposal - theta)) * min(1, 5 / np.sqrt(size))
        if moved <= band:
            enough = max(20 * size, int(1.5 * count * moved / band))
            return theta, screen.nearest(enough) if rows.in_memory else screen
        further = _screen_rows(rows, objective, proposal, _Pools(), count)
        if further.value >= screen.value:
            break
        theta, screen = proposal, further
    return theta, screen


def _solve_on_few(objective: Objective, theta: Array, screen: _Screen, pools: _Pools) -> Solution:
    """Minimise over the near rows and the sums of the rest."""
    near = screen.near
    pooled = screen.sums - pools.sums(near[:, :-1], near[:, -1])
    few = np.vstack([near, pooled[pooled[:, -1] > 0.5, :-1]])
    Z = np.ascontiguousarray(few[:, :-1])
    return interior_point(InMemory(Z, few[:, -1] + Z @ theta), objective, theta)


def _planes(rows: Passes, tried: list[Array]) -> Array:
    """Return the last steps, which separate the rows they raised and lowered, and random planes."""
    cuts, whitener, size = tried[-_CUTS:], rows.whitener, rows.shape[1]
    # Enough to tell the levels of a factor apart, if there is room for their pools.
    room = _POOL_CELLS // (2 * len(_BANDS) * size)
    count = max(8, min(size.bit_length() + 5, room.bit_length() - 1))
    rng = np.random.default_rng(len(tried))
    normal = rng.standard_normal((whitener.shape[-1], count - len(cuts)))
    planes = whitener[:, None] * normal if whitener.ndim == 1 else whitener @ normal
    return np.column_stack([*cuts, planes])


def portnoy_koenker(rows: Passes, objective: Objective, theta: Array) -> Solution:
    """Minimise from a θ that is near the minimum, such as that of a subsample."""
    loss, total, count = objective.loss, rows.shape[0], kept_rows(rows)
    theta, screen = _approach(rows, objective, theta)
    pools, bound = _Pools(), 0.0
    tried: list[Array] = []
    for attempt in range(_ATTEMPTS):
        found = _solve_on_few(objective, theta, screen, pools)
        bound = max(bound, found.value * (1 - found.gap))
        values: Array = rows.reduce(partial(_losses_along, loss, theta, found.theta), operator.add)
        value = float(values[0]) + objective.penalty(found.theta)
        gap = max(0.0, value - bound - 4 * rounding(rows, loss, theta, 0.0)) / (value or 1.0)
        if gap <= 1e-13 + found.gap or len(screen.near) >= total:
            return Solution(found.theta, value, gap)

        tried.append(found.theta - theta)
        values += [objective.penalty(theta + share * tried[-1]) for share in _SHARES]
        step, width = tried[-1], _typical_residual(rows, theta) / 2
        if values.min() < screen.value * (1 - 1e-13):
            step = _SHARES[values.argmin()] * step
            theta = theta + step
        else:
            width = pools.width or width
        # The rows that tie at the minimum are about as far from the fit as it has just moved.
        width = min(width, 2 * length(rows.root[0] @ step) / sqrt(total))
        pools = _Pools(width, _planes(rows, tried))
        if rows.in_memory and attempt >= _PATIENCE:
            count = min(total, 4 * count)
        screen = _screen_rows(rows, objective, theta, pools, count)
    return Solution(theta, screen.value, max(0.0, 1 - bound / screen.value))
