"""Sums of squares of a dense or indexed matrix, without a temporary as large as it is."""

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.runtime import Array

CELLS_IN_CACHE = 80_000


def weighted_gram(Z: Matrix, weights: Array) -> Array:
    """Return Zᵀ diag(weights) Z."""
    if isinstance(Z, Indexed):
        return Z.gram(weights)
    if Z.size <= CELLS_IN_CACHE // 16:
        return np.asarray((Z.T * weights) @ Z)
    gram = np.zeros((Z.shape[1],) * 2)
    positive = weights.min(initial=0) >= 0
    factors = np.sqrt(weights) if positive else weights
    step = max(CELLS_IN_CACHE // Z.shape[1], 4 * Z.shape[1])
    for start in range(0, len(Z), step):
        rows = Z[start : start + step]
        scaled = rows * factors[start : start + step, None]
        gram += scaled.T @ (scaled if positive else rows)
    return gram


def whitened_squares(rows: Matrix, white: Array) -> Array:
    """Return ‖row·W‖² for each row. A diagonal W may be given as a vector."""
    if isinstance(rows, Indexed):
        return rows.squares(np.diag(white) if white.ndim == 1 else white)
    squares, step = np.empty(len(rows)), max(CELLS_IN_CACHE // max(len(white), 1), 256)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        part = part * white if white.ndim == 1 else part @ white
        np.einsum("ij,ij->i", part, part, out=squares[start : start + step])
    return squares
