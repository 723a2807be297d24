"""A piecewise linear loss on indexed rows, solved exactly on few (Portnoy and Koenker 1997).

As in `portnoy_koenker`, the rows far from the fit are summed by their side of it. Here only rows
with the same levels are summed, so that the sums are indexed too, and each level keeps its own.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.inference.modes.solvers.interior_point import interior_point
from linbayes.inference.modes.solvers.objective import Objective, Solution
from linbayes.inference.modes.solvers.passes import InMemory
from linbayes.models.data.indexed import Indexed
from linbayes.runtime import EPSILON, Array

_ATTEMPTS = 8
_NEAR = 6
"""The rows that are kept at first, for each coefficient."""


def _pooled(rows: InMemory, pools: Any) -> InMemory:
    """Return the sum of each pool of rows."""
    Z: Any = rows.Z
    count = len(pools)
    members = sparse.csc_array((np.ones(count), pools, np.arange(count + 1)))
    examples = np.empty(members.shape[0], np.intp)
    examples[pools] = np.arange(count)
    return InMemory(
        replace(Z, places=Z.places[examples], values=members @ Z.values), members @ rows.t
    )


def by_patterns(rows: InMemory, objective: Objective, start: Array | None) -> Solution:
    """Minimise on a few rows, and add those that turn out to be on the wrong side of the fit."""
    assert isinstance(rows.Z, Indexed)
    (count, size), patterns = rows.shape, rows.Z.patterns
    theta, kept = start, np.zeros(count, bool)
    if theta is None:
        theta = interior_point(rows, objective, rough=True).theta
    residuals, wanted = rows.t - rows.Z @ theta, _NEAR * size
    for _ in range(_ATTEMPTS):
        if 4 * (wanted + 2 * patterns.max()) > count:
            break
        distances = np.abs(residuals) / (np.sqrt(rows.leverages) + 1e-100)
        kept[np.argpartition(distances, wanted)[:wanted]] = True
        above = residuals > 0
        keys = np.where(kept, 2 * patterns.max() + 1 + kept.cumsum(), 2 * patterns + above)
        pools = (np.cumsum(np.bincount(keys) > 0) - 1)[keys]
        found = interior_point(_pooled(rows, pools), objective, theta)
        residuals = rows.t - rows.Z @ found.theta
        # Summing can only lower the loss, and leaves it the same unless a row has changed side.
        value = float(objective.loss.value(residuals).sum()) + objective.penalty(found.theta)
        if value <= found.value * (1 + 64 * EPSILON):
            return found._replace(value=value)
        wrong = ~kept & (above != (residuals > 0))
        kept |= wrong
        theta, wanted = found.theta, wanted + int(wrong.sum())
    return interior_point(rows, objective, theta)
