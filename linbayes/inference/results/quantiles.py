"""Exact tail quantiles of many rows of draws, without sorting them."""

import numpy as np
from scipy import special

from linbayes.runtime import Array, compiled

_BRACKET = 48


@compiled
def _count(values: Array, low: float, high: float) -> tuple[int, int]:
    below = upto = 0
    for i in range(values.size):
        below += values[i] < low
        upto += values[i] <= high
    return below, upto


@compiled
def _select(values: Array, position: float, center: float, spacing: float, kept: Array) -> float:
    """Return the value at a fractional rank, or NaN if a few passes do not bracket it.

    `center` guesses the answer, and `spacing` the gap between neighbours there. Counting is
    vectorised, so a pass costs a small fraction of a partition.
    """
    rank, floor, ceiling = int(position), -np.inf, np.inf
    for _ in range(16):
        low, high = center - 8 * spacing, center + 8 * spacing
        below, upto = _count(values, low, high)
        if below <= rank and rank + 1 < upto and upto - below <= _BRACKET:
            break
        floor, ceiling = low if below <= rank else floor, high if rank + 1 < upto else ceiling
        spacing *= 32 / (16 + upto - below)
        center += (rank + 1 - (below + upto) / 2) * spacing
        if not floor < center < ceiling:
            center, spacing = (floor + ceiling) / 2, min(spacing, (ceiling - floor) / 32)
    else:
        return np.nan
    count = 0
    for start in range(0, values.size, 32):
        run = values[start : start + 32]
        before, through = _count(run, low, high)
        for i in range(run.size if through > before else 0):
            kept[count] = run[i]
            count += (run[i] >= low) & (run[i] <= high)
    for i in range(1, count):
        while i and kept[i - 1] > kept[i]:
            kept[i - 1], kept[i] = kept[i], kept[i - 1]
            i -= 1
    first = kept[rank - below]
    return float(first + (position - rank) * (kept[rank + 1 - below] - first))


@compiled
def _select_rows(
    draws: Array, noise: Array, factors: Array, tail: float, normal: tuple[float, float], out: Array
) -> None:
    values, kept = np.empty(noise.size), np.empty(_BRACKET + 1)
    size = draws.shape[1]
    # Rows have alike shapes, so the last row's answers, in units of its spread, are the guesses.
    lower, upper = normal[0], -normal[0]
    for row in range(len(draws)):
        total, source, factor = 0.0, draws[row], factors[row]
        for copy in range(len(noise)):
            target, added = values[copy * size : (copy + 1) * size], noise[copy]
            for i in range(size):
                target[i] = source[i] + factor * added[i]
                total += abs(target[i])
        spread, last = total / values.size, values.size - 1
        spacing = spread * normal[1] / values.size
        out[row, 0] = _select(values, tail * last, lower * spread, spacing, kept)
        out[row, 1] = _select(values, (1 - tail) * last, upper * spread, spacing, kept)
        if out[row, 0] < out[row, 1]:
            lower, upper = out[row, 0] / spread, out[row, 1] / spread


def sorted_bounds(draws: Array, prob: float) -> Array:
    """Return each row's equal-tailed interval, as `np.quantile` would, by one vectorised sort."""
    ordered, last = np.sort(draws, axis=1), draws.shape[1] - 1
    positions = np.array([1 - prob, 1 + prob]) / 2 * last
    ranks = positions.astype(int)
    first, second = ordered[:, ranks], ordered[:, np.minimum(ranks + 1, last)]
    return np.asarray(first + (positions - ranks) * (second - first))


def selected_bounds(draws: Array, noise: Array, factors: Array, prob: float) -> Array:
    """Return, for each row, the equal-tailed interval of all the values draws + factor·noise.

    `draws` is rows × S, best centred on zero; `noise` is copies × S, and is shared by the rows.
    """
    out, tail = np.full((len(draws), 2), np.nan), (1 - prob) / 2
    score = float(special.ndtri(tail))
    normal = score * np.sqrt(np.pi / 2), np.pi * np.exp(score**2 / 2)
    _select_rows(draws, noise, factors, tail, normal, out)
    for row in np.flatnonzero(np.isnan(out).any(axis=1)):
        out[row] = sorted_bounds((draws[row] + factors[row] * noise).reshape(1, -1), prob)[0]
    return out
