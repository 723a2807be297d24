"""A rough fit that outliers in x cannot drag, from which to look for a second mode."""

import numpy as np

from linbayes.runtime import Array

_MOST_CELLS = 100_000


def trimmed_fit(rows: Array, response: Array) -> tuple[Array, float] | None:
    """Return θ and σ from the most central two thirds of the rows, if they are enough.

    Heavy tails discount a row with an odd y. A row with an odd x can pull the fit through itself
    instead, into a local mode that a solver or a chain does not leave.
    """
    size = rows.shape[1]
    if len(rows) < 3 * size + 3:
        return None
    some = slice(None, None, 1 + len(rows) // max(_MOST_CELLS // size, 20 * size))
    rows, response = rows[some], response[some]
    gaps = np.abs(rows - np.median(rows, axis=0))
    spreads = np.median(gaps, axis=0)
    varies = spreads > 1e-9 * gaps.max(axis=0)
    distance = (gaps[:, varies] / spreads[varies]).max(axis=1, initial=0)
    central = distance <= np.quantile(distance, 2 / 3)
    rows, response = rows[central], response[central]
    residual, theta, spread = response - np.median(response), np.zeros(size), 0.0
    for _ in range(5):
        if not (spread := float(np.median(np.abs(residual)))):
            return None
        weighted = rows.T / (1 + (residual / (2 * spread)) ** 2)
        gram = weighted @ rows
        ridge = np.diag(1e-10 * gram.diagonal() + (gram.diagonal() == 0))
        theta = np.linalg.solve(gram + ridge, weighted @ response)
        residual = response - rows @ theta
    return theta, float(np.median(np.abs(residual))) or spread


def is_elsewhere(rows: Array, theta: Array, other: Array, sigma: float) -> bool:
    """Return whether two fits differ by far more than their sampling error."""
    return bool(np.linalg.norm(rows @ (theta - other)) > sigma * (4 + 3 * np.sqrt(len(theta))))
