"""Rough fits that outliers in x cannot drag, from which to look for further modes.

Heavy tails discount a row with an odd y. A row with an odd x can instead draw the fit through
itself, into a local mode that a solver or a chain does not leave.
"""

from collections.abc import Iterator

import numpy as np

from linbayes.models.data.indexed import Matrix
from linbayes.models.resistant import column_distances, normal_equations
from linbayes.runtime import Array

_MOST_CELLS = 100_000
_MOST_ELEMENTAL = 12
"""With more coefficients than this, a random set of as many rows is seldom free of outliers."""


def median_residual(residuals: Array, size: int) -> Array:
    """Return each fit's median absolute residual, but for the `size` that any fit can make 0."""
    count = residuals.shape[-1]
    return np.sort(np.abs(residuals))[..., min((count + size) // 2, count - 1)]


def _reweighted(
    rows: Array, response: Array, residuals: Array, counted: Array, steps: int = 5
) -> Array:
    """Improve several fits at once, each from its residuals and on its `counted` rows."""
    for _ in range(steps):
        spreads = median_residual(residuals, rows.shape[1])[:, None] + 1e-150
        weighted = rows.T * (counted / np.hypot(1, residuals / spreads) ** 2)[:, None]
        fits = normal_equations(weighted @ rows, weighted @ response)
        residuals = response - fits @ rows.T
    return fits


def descended(rows: Matrix, response: Array, theta: Array) -> Array:
    """Return the fit after reweighted steps on all rows, which are too short to leave its basin."""
    rows, residuals = np.asarray(rows), (response - rows @ theta)[None]
    return np.asarray(_reweighted(rows, response, residuals, np.ones_like(residuals), 30)[0])


def _elemental(rows: Array, response: Array) -> Array:
    """Return the best of many exact fits to random sets of rows (Rousseeuw 1984)."""
    count, size = rows.shape
    picks = np.random.default_rng(0).integers(count, size=(min(200, 20 * 2**size), size))
    fits = normal_equations(rows[picks].mT @ rows[picks], np.vecmat(response[picks], rows[picks]))
    some = slice(None, None, count // 200 + 1)
    spreads = median_residual(response[some] - fits @ rows[some].T, size)
    return np.asarray(fits[np.argsort(spreads)[:4]])


def resistant_starts(rows: Matrix, response: Array) -> Iterator[tuple[Array, float]]:
    """Yield different fits to the bulk of the rows, each with its median absolute residual.

    They come from the two thirds of the rows that are most central in x, and from elemental fits.
    """
    size = rows.shape[1]
    if len(rows) < 2 * size + 2:
        return
    some = slice(None, None, 1 + len(rows) // max(_MOST_CELLS // size, 20 * size))
    rows, response = np.asarray(rows[some]), response[some]
    distances = column_distances(rows).max(axis=1)
    residuals = (response - np.median(response))[None]
    if size <= _MOST_ELEMENTAL:
        residuals = np.vstack([residuals, response - _elemental(rows, response) @ rows.T])
    counted = np.ones_like(residuals)
    counted[0] = distances <= np.quantile(distances, 2 / 3)
    fits = _reweighted(rows, response, residuals, counted)
    spreads = median_residual(response - fits @ rows.T, size)
    found: list[Array] = []
    for k in np.argsort(spreads):
        if spreads[k] and all(
            is_elsewhere(rows, response, fits[k], other, spreads[k]) for other in found
        ):
            found.append(fits[k])
            yield fits[k], float(spreads[k])


def is_elsewhere(rows: Matrix, response: Array, theta: Array, other: Array, sigma: float) -> bool:
    """Return whether two fits differ by far more than their error, clipping wild residuals."""
    far = sigma * (4 + 3 * np.sqrt(len(theta)))
    one, another = (np.clip(response - rows @ fit, -2 * far, 2 * far) for fit in (theta, other))
    return bool(np.linalg.norm(one - another) > far)
