"""Whether a smooth has columns enough: a test for a pattern that is left in the residuals."""

from typing import Any

import numpy as np
from scipy import special

from linbayes.exceptions import DataWarning, warn
from linbayes.models.dataset import AbsentRows
from linbayes.models.design.terms import Smooth, smooths
from linbayes.models.families.base import Likelihood
from linbayes.models.groups.crossed import indicators
from linbayes.runtime import Array
from linbayes.triangles import length

_MOST_ROWS = 20_000
_FALSE_ALARMS = 1e-4
_LEAST_RATIO = 2.0
"""The cells' means must vary this many times as much as by noise, for a larger k to matter."""


def _cells(inputs: Array, count: int) -> Any:
    """Number the rows by about `count` cells that hold as many each. Ties share a cell."""
    cells, each = np.zeros(len(inputs), np.intp), round(count ** (1 / inputs.shape[1]))
    for column in inputs.T:
        edges = np.sort(column)[np.arange(1, each) * len(column) // each]
        cells = each * cells + np.searchsorted(edges, column)
    return cells


def _cells_differ(inputs: Array, scores: Array, size: int) -> bool:
    """Return whether the rows' scores have means that differ between small cells of the inputs."""
    if (count := min(4 * (size + 1), len(scores) // 3)) <= size:
        return False
    cells, scores = _cells(inputs, count), scores - scores.mean()
    # A cell's own scores allow for uneven noise, and those of all the rows for skewed noise.
    squares = np.maximum(np.bincount(cells, scores**2), np.bincount(cells) * np.mean(scores**2))
    total = np.sum(np.bincount(cells, scores)[squares > 0] ** 2 / squares[squares > 0])
    dof = np.count_nonzero(squares)
    beyond = dof > size + 1 and total > _LEAST_RATIO * dof
    return bool(beyond and special.chdtrc(dof, total) < _FALSE_ALARMS)


def _neighbours_agree(x: Array, residuals: Array, size: int) -> bool:
    """Return whether neighbours share much of their residual, as where one peak is missed."""
    shuffled = np.random.default_rng(0).permutation(len(x))  # ties may have come sorted by y
    order = shuffled[np.argsort(x[shuffled])]
    if np.count_nonzero(np.diff(x[order])) <= 2 * size:
        return False
    raw = residuals[order] - np.median(residuals)
    limit = 3 * np.median(np.abs(raw))
    # The raw residuals give the size of the misfit. Clipped, they show that it is no chance.
    clipped = raw.clip(-limit, limit) - raw.clip(-limit, limit).mean()
    products, raw = clipped[1:] * clipped[:-1], (raw - raw.mean()) / (np.abs(raw).max() or 1)
    significant = products.sum() > -special.ndtri(_FALSE_ALARMS) * length(products)
    return bool(
        significant and np.sum(raw[1:] * raw[:-1]) > (1 - 1 / _LEAST_RATIO) * np.sum(raw**2)
    )


def _has_pattern(smooth: Smooth, phi: Array, z: Array, root: Array, noise: Likelihood) -> bool:
    inputs = phi[:, smooth.linear if smooth.linear.size else smooth.rough[:2]]
    own, size = inputs.any(axis=1), len(smooth.linear) + len(smooth.rough)
    inputs, z, root = inputs[own], z[own], root[own]
    if not smooth.linear.size:  # the first two columns of a periodic smooth go round a circle
        inputs = np.arctan2(*inputs.T)[:, None]
    if _cells_differ(inputs, root * noise.slope(z), size):
        return True
    # About a quantile, the residuals' mean follows the size of the noise.
    return inputs.shape[1] == 1 and not noise.tilt and _neighbours_agree(inputs[:, 0], z, size)


def warn_if_too_stiff(fit: Any) -> None:
    """Warn of each smooth with a learned scale that the residuals vary along, past its columns."""
    model = fit.model
    learned = [b.columns for b in model.assumptions.blocks if b.smooth and b.learned]
    if not (learned and fit.scales["sigma"]) or isinstance(model.data.rows, AbsentRows):
        return
    working, scales = fit.point, fit.scales
    batch = model.data.rows.spaced(-(-model.problem.count // _MOST_ROWS)).dense
    root, noise = np.sqrt(batch.precisions), model.likelihood.given(scales.get("nu"))
    residuals = batch.y - working[0] - np.einsum("ij,j", batch.phi, working[1:])  # wakes no threads
    if batch.groups is not None:
        residuals -= indicators(batch.groups, model.data.design.shapes) @ np.concatenate(
            fit.point_effects, axis=None
        )
    z = root * residuals / scales["sigma"]
    for smooth in smooths(model.data.design):
        tested = np.isin(smooth.rough[:1], np.concatenate(learned)).any() and not smooth.multiplied
        if tested and _has_pattern(smooth, batch.phi, z, root, noise):
            size = len(smooth.linear) + len(smooth.rough)
            period = " Check the period, which for dates is in days." * (not smooth.linear.size)
            warn(
                f"The residuals still vary along the input of {smooth.name}, in finer detail than "
                f"its {size} columns can follow.{period} Raise k, as to k={10 * (size // 5 + 1)}. "
                "If that does not help, rows that are close in that input share their noise: "
                "pass cluster= to sample.",
                DataWarning,
            )
