"""Rank-normalised split R̂, effective sample sizes and their limits (Vehtari et al. 2021)."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from linbayes.runtime import Array, compiled, thread_map

R_HAT_LIMIT = 1.01
LEAST_ESS = 400

_CELLS_PER_TASK = 32_768


class Diagnostics(NamedTuple):
    """One value for each parameter; NaN where there are under four draws, or one is not finite."""

    ess_bulk: Array
    ess_tail: Array
    r_hat: Array


def _normal_scores(count: int) -> Array:
    """Return Blom's score for each rank 1, 1½, 2, ..., count; ties share a rank."""
    return np.asarray(special.ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)))


@compiled
def _spreads(values: Array, half: int) -> tuple[float, float]:
    """Centre each run of `half` values; return the variance within runs, and that of them all."""
    runs = values.size // half
    within = total = squares = 0.0
    for start in range(0, values.size, half):
        run = values[start : start + half]
        mean = 0.0
        for i in range(half):
            mean += run[i]
        mean /= half
        for i in range(half):
            run[i] -= mean
            within += run[i] * run[i]
        total += mean
        squares += mean * mean
    between = (squares - total * total / runs) / (runs - 1)
    return within / (values.size - runs), within / values.size + between


@compiled
def _ess(values: Array, half: int, within: float, pooled: float) -> float:
    """Sum the centred runs' autocorrelations in pairs, by Geyer's initial monotone sequence."""
    if pooled < 1e-20:
        return float(values.size)
    total, bound, even = 0.0, np.inf, 1.0
    for lag in range(0, half, 2):
        first = second = 0.0
        for start in range(0, values.size, half):
            run, later = values[start : start + half], values[start + lag : start + half]
            for i in range(later.size - 1):
                first += run[i] * later[i]
                second += run[i] * later[i + 1]
            first += run[later.size - 1] * later[-1]
        if lag:
            even = 1 - (within - first / values.size) / pooled
        pair = even + 1 - (within - second / values.size) / pooled
        if pair <= 0 or lag + 4 >= half:
            total += even if even > 0 or pair >= 0 else 0.0
            break
        bound = min(bound, pair)
        total += 2 * bound
    return float(values.size / max(total - 1, 1 / np.log10(values.size)))


@compiled
def _score(ordered: Array, places: Any, scores: Array, out: Array) -> None:
    """Write the normal score of each sorted value to its place."""
    start = 0
    for i in range(ordered.size):
        if i + 1 == ordered.size or ordered[i + 1] != ordered[i]:
            for tied in range(start, i + 1):
                out[places[tied]] = scores[start + i]
            start = i + 1


@compiled
def _quantile(ordered: Array, level: float) -> float:
    position = level * (ordered.size - 1)
    below = int(position)
    return float(ordered[below] + (position - below) * (ordered[below + 1] - ordered[below]))


@compiled
def _diagnose(ordered: Array, places: Any, half: int, scores: Array, out: Array) -> None:
    """Fill `out` for one parameter, from its sorted draws.

    `places` is where each lies in the split chains, or beyond them for an odd chain's middle draw.
    """
    cuts = _quantile(ordered, 0.05), _quantile(ordered, 0.95)
    count = (scores.size + 1) // 2
    kept = 0
    for i in range(ordered.size):
        ordered[kept], places[kept] = ordered[i], places[i]
        kept += places[i] < count
    ordered, work = ordered[:count], np.empty(count)

    _score(ordered, places, scores, work)
    within, pooled = _spreads(work, half)
    out[0] = _ess(work, half, within, pooled)
    out[2] = np.sqrt(pooled / within) if ordered[0] < ordered[-1] else np.nan

    # The distances from the median are two sorted runs, which one merge puts in order.
    distances, folded = np.empty(count), np.empty(count, np.uint32)
    median = (ordered[count // 2 - 1] + ordered[count // 2]) / 2
    low = 0
    for i in range(count - 1, -1, -1):
        below, above = median - ordered[np.uint64(low)], ordered[np.uint64(low + i)] - median
        left = below > above
        distances[i], folded[i] = max(below, above), places[np.uint64(low + i * (1 - left))]
        low += left
    _score(distances, folded, scores, work)
    within, pooled = _spreads(work, half)
    if distances[0] < distances[-1]:
        out[2] = max(out[2], np.sqrt(pooled / within))

    out[1] = np.inf
    for cut in cuts:
        work[:] = 0.0
        # An indicator and its complement have the same ESS, so mark the shorter side.
        i, step = (0, 1) if cut < median else (count - 1, -1)
        while 0 <= i < count and (ordered[i] <= cut) == (step > 0):
            work[places[i]] = 1.0
            i += step
        within, pooled = _spreads(work, half)
        out[1] = min(out[1], _ess(work, half, within, pooled))


def diagnose(draws: Array) -> Diagnostics:
    """Return the bulk ESS, the tail ESS (at 5% and 95%) and R̂ of each parameter.

    The values are ArviZ's, except that one chain has an R̂ too, from its two halves.

    Parameters
    ----------
    draws : array, chain × draw × parameter
    """
    chains, length, size = draws.shape
    half, out = length // 2, np.full((size, 3), np.nan)
    if length < 4:
        return Diagnostics(*out.T)
    slots = np.full((chains, length), chains * length, np.uint32)
    slots[:, :half], slots[:, -half:] = np.arange(2 * chains * half).reshape(2, chains, half)
    scores, flat = _normal_scores(2 * chains * half), draws.reshape(chains * length, size)
    step = max(1, _CELLS_PER_TASK // len(flat))

    def task(start: int) -> None:
        values = np.array(flat[:, start : start + step].T, float, order="C")
        for i in np.flatnonzero(np.isfinite(values).all(axis=1)):
            order = values[i].argsort()
            _diagnose(values[i].take(order), slots.take(order), half, scores, out[start + i])

    thread_map(task, range(0, size, step))
    return Diagnostics(*out.T)
