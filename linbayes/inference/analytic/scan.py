"""A map of the scales' density along ρ = log(τ/σ), fine wherever it has mass."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from linbayes.inference.analytic.marginal import Marginal
from linbayes.runtime import Array

# How far ρ is followed past the spectrum. At the end, one scale is e⁻¹⁰⁰ of any that matters.
_TAIL = np.array([1, 2, 3, 4, 6, 8, 11, 15, 20, 28, 40, 60, 100.0])
_MOST_NODES = 1000
_STENCIL = np.array([-1e-3, 0, 1e-3])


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
    values = marginal.spectrum.values[marginal.spectrum.first :]
    low, high = -np.log(values[[0, -1]]) if len(values) else (0.0, 0.0)
    core = np.linspace(low - 3, high + 3, int(3 * (high - low)) + 19)
    ratio = np.concatenate([core[0] - _TAIL[::-1], core, core[-1] + _TAIL])
    found = _crest(marginal, ratio)
    for _ in range(12):
        rough = _bends(Scan(ratio, *found), depth) / roughness
        pieces = np.where(rough > 1, np.minimum(2 * np.sqrt(rough), 16), 1).astype(int)
        if not (cells := np.flatnonzero(pieces > 1)).size or len(ratio) > _MOST_NODES:
            break
        cell = np.repeat(cells, pieces[cells] - 1)
        share = (1 + np.arange(len(cell)) - np.searchsorted(cell, cell)) / pieces[cell]
        added = ratio[cell] + share * (ratio[cell + 1] - ratio[cell])
        ratio, order = np.unique(np.append(ratio, added), return_index=True)
        found = np.concatenate([found, _crest(marginal, added)], axis=-1)[..., order]
    return Scan(ratio, *found)


def _bends(grid: Scan, depth: float) -> Array:
    """Return how far the height or the crest bends in each cell, or 0 if the cell lies too low."""
    ratio, centre, height, width = grid
    step = np.diff(ratio)
    slopes = np.diff([height, centre]) / step
    slopes = np.concatenate([slopes[..., :1], slopes, slopes[..., -1:]], axis=-1)
    # A concave peak inside a cell lies below the lines that extend the cell's neighbours.
    from_left = height[:, :-1] + np.maximum(slopes[0, :, :-2], 0) * step
    from_right = height[:, 1:] - np.minimum(slopes[0, :, 2:], 0) * step
    ceiling = np.max([np.minimum(from_left, from_right), height[:, :-1], height[:, 1:]], axis=0)
    turns = np.abs(np.diff(slopes))
    bend = np.maximum(turns[..., :-1], turns[..., 1:]) * step
    rough = np.maximum(bend[0], bend[1] / width[:, 1:] / 2)
    return np.asarray(np.where(ceiling > height.max() - depth, rough, 0).max(axis=0))


@np.errstate(all="ignore")
def _crest(marginal: Marginal, ratio: Array) -> Array:
    """Return the centre, height and width of each peak in log σ, at each ρ."""
    terms = marginal.terms(ratio)
    density = marginal.along(ratio, terms)
    if len(marginal.free) == 1:
        centre = marginal.pinned(ratio)[None]
        found = np.array([centre, density(centre), np.ones_like(centre)])
    else:
        misfits = [terms.misfit]
        if marginal.problem.anchor is not None:
            misfits.append(terms.misfit + terms.gap**2 / terms.spread)
        variance = np.array(misfits) / max(marginal.count, 1)
        found = _climb(density, np.log(np.where(variance > 0, variance, 1)) / 2)
    found[1] = np.fmax(found[1], -1e200)
    return found


def _climb(density: Callable[[Array], Array], point: Array) -> Array:
    """Maximise many functions of one variable at once, by Newton's method inside a bracket."""
    low, high = np.full_like(point, -np.inf), np.full_like(point, np.inf)
    delta = _STENCIL[-1]
    for reach in range(2, 60):
        left, height, right = density(point + _STENCIL[:, None, None])
        slope = (right - left) / (2 * delta)
        curvature = np.fmax((2 * height - left - right) / delta**2, 1e-3)
        step = slope / curvature
        gain = slope * step / 2
        # The further a peak lies below the highest, the less its exact height matters.
        moving = gain > 1e-3 * (1 + np.fmax.reduce(height, axis=None) - height)
        if not moving.any():
            break
        low, high = np.where(slope > 0, point, low), np.where(slope < 0, point, high)
        # On an exponential wall a Newton step is about ½ however far the peak is; stride instead.
        stride = np.where(np.abs(step) > 0.4, np.sign(step) * reach, step) if reach > 3 else step
        trial = point + np.clip(stride, -reach, reach)
        trial = np.where((low < trial) & (trial < high), trial, (low + high) / 2)
        point = np.where(moving, trial, point)
    settled = np.abs(step) < 0.1
    peak = np.where(settled, [point + step, height + gain], [point, height])
    return np.array([*peak, curvature**-0.5])
