"""An adaptive grid over ρ = log(τ/σ), the log ratio of the prior's scale to the noise's.

Their posterior can have several peaks. The grid finds them all, to be maximised or sampled.
"""

from math import log
from typing import NamedTuple

import numpy as np

from linbayes.inference.analytic.scales.marginal import (
    Evidence,
    Marginal,
    Sums,
    log_density,
    sums_at,
)
from linbayes.runtime import Array, compilable, compiled

# How far ρ is followed past the spectrum. At the end, one scale is e⁻¹⁰⁰ of any that matters.
_TAIL = np.array([1, 2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 60, 100.0])
_MOST_NODES = 1000
_MOST_PIECES = 16
_STEP = 1e-3


class Scan(NamedTuple):
    """At each `ratio` ρ: the best log σ (`centre`), the log density there and the peak's width.

    The last three have a row for each peak in log σ. Given ρ the density is log-concave, except
    that a normal prior on the intercept can add a second peak, where noise explains a conflict.
    """

    ratio: Array
    centre: Array
    height: Array
    width: Array


def scan(marginal: Marginal, depth: float = 20.0, roughness: float = 0.4) -> Scan:
    """Cover every ρ coarsely, then split the cells that may come within `depth` of the top.

    In the end their log density strays from a straight line by about `roughness`/8 at most.
    """
    values, evidence = marginal.spectrum.values[marginal.spectrum.first :], marginal.evidence
    low, high = (-log(values[0]) - 3, -log(values[-1]) + 3) if len(values) else (-3.0, 3.0)
    cells = int(3 * (high - low))
    core = low + (high - low) / cells * np.arange(cells + 1)
    ratio = np.concatenate([low - _TAIL[::-1], core, core[-1] + _TAIL])
    found = _peaks(evidence, ratio, -np.inf)
    for _ in range(12):
        top = float(found[1].max())
        added = _finer(ratio, found, top - depth, float(roughness))
        if not added.size or len(ratio) > _MOST_NODES:
            break
        ratio = np.concatenate([ratio, added])
        order = ratio.argsort()
        ratio = ratio[order]
        found = np.concatenate([found, _peaks(evidence, added, top)], axis=2).take(order, axis=2)
    return Scan(ratio, found[0], found[1], found[2])


@compilable
def _slope(ratio: Array, values: Array, cell: int) -> float:
    """Return the slope across a cell; past either end, that of the last."""
    cell = min(max(cell, 0), ratio.size - 2)
    return float((values[cell + 1] - values[cell]) / (ratio[cell + 1] - ratio[cell]))


@compilable
def _curvature(ratio: Array, values: Array, cell: int) -> float:
    """Return the larger change of slope at a cell's two ends, times its length."""
    here = _slope(ratio, values, cell)
    left, right = _slope(ratio, values, cell - 1), _slope(ratio, values, cell + 1)
    return float(max(abs(here - left), abs(right - here)) * (ratio[cell + 1] - ratio[cell]))


@compiled
def _finer(ratio: Array, found: Array, floor: float, roughness: float) -> Array:
    """Return further ρ for the cells that may rise above `floor`, more for the more curved."""
    added, count = np.empty(_MOST_PIECES * ratio.size), 0
    for cell in range(ratio.size - 1):
        span, rough = ratio[cell + 1] - ratio[cell], 0.0
        for peak in range(found.shape[1]):
            centre, height, width = found[0, peak], found[1, peak], found[2, peak]
            # A concave peak inside a cell lies below the lines that extend the cell's neighbours.
            from_left = height[cell] + max(_slope(ratio, height, cell - 1), 0.0) * span
            from_right = height[cell + 1] - min(_slope(ratio, height, cell + 1), 0.0) * span
            if max(min(from_left, from_right), max(height[cell], height[cell + 1])) > floor:
                rough = max(rough, _curvature(ratio, height, cell))
                rough = max(rough, _curvature(ratio, centre, cell) / width[cell + 1] / 2)
        pieces = int(min(2 * np.sqrt(rough / roughness), _MOST_PIECES)) if rough > roughness else 1
        for piece in range(1, pieces if span > 1e-12 else 0):
            added[count] = ratio[cell] + span * piece / pieces
            count += 1
    return added[:count]


@compiled
def _peaks(evidence: Evidence, ratio: Array, top: float) -> Array:
    """Return the centre, height and width of each peak in log σ, at each ρ.

    `top` is the greatest height that is known.
    """
    one_free = not np.isnan(evidence.sigma_offset)
    found = np.empty((3, 2 if evidence.has_intercept_prior and not one_free else 1, ratio.size))
    for i in range(ratio.size):
        sums = sums_at(evidence, ratio[i])
        for peak in range(found.shape[1]):
            if one_free:
                centre = evidence.sigma_offset + evidence.sigma_slope * ratio[i]
                height, width = log_density(evidence, sums, centre), 1.0
            else:
                misfit = sums.misfit + (sums.residual**2 / sums.spread if peak else 0.0)
                start = np.log(misfit / max(evidence.rows, 1)) / 2 if misfit > 0 else 0.0
                centre, height, width = _climb(evidence, sums, start, top)
            height = height if height > -1e200 else -1e200  # NaN too
            found[0, peak, i], found[1, peak, i], found[2, peak, i] = centre, height, width
            top = max(top, height)
    return found


@compilable
def _climb(evidence: Evidence, sums: Sums, point: float, top: float) -> tuple[float, float, float]:
    """Return the centre, height and width of a peak in log σ, by Newton's method in a bracket."""
    low, high = -np.inf, np.inf
    height = step = gain = curvature = 0.0
    for stride in range(2, 60):
        height = log_density(evidence, sums, point)
        left = log_density(evidence, sums, point - _STEP)
        right = log_density(evidence, sums, point + _STEP)
        slope, curvature = (right - left) / (2 * _STEP), (2 * height - left - right) / _STEP**2
        curvature = curvature if curvature > 1e-3 else 1e-3
        step = slope / curvature
        gain = slope * step / 2
        # The further a peak lies below the highest, the less its exact height matters.
        if not gain > 1e-3 * (1 + max(top - height, 0.0)):
            break
        low, high = (point, high) if slope > 0 else (low, point)
        # Where the log density is exponential, Newton steps stay near ½; take growing ones.
        strides = abs(step) > (0.4 if stride > 3 else stride)
        point += (stride if step > 0 else -stride) if strides else step
        if not low < point < high:
            point = (low + high) / 2
    if abs(step) < 0.1:
        point, height = point + step, height + gain
    return point, height, 1 / np.sqrt(curvature)
