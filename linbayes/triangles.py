"""Small linear algebra: QR, Cholesky, triangular solves, vector norms and error-free arithmetic.

LAPACK is called directly, because on small matrices SciPy's wrappers cost more than the work.
"""

from collections.abc import Callable
from math import inf, sqrt
from typing import Any

import numpy as np
from scipy.linalg import blas, lapack

from linbayes.runtime import Array

GRAM_CONDITION = 1e5
"""A Gram matrix squares the condition number, so it serves only up to this loss of accuracy."""


def length(vector: Array) -> float:
    """Return a vector's Euclidean length."""
    return sqrt(vector.dot(vector))


def lengths(matrix: Array) -> Array:
    """Return the length of each column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)))


def two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a + b and its rounding error (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(value: Array) -> tuple[Array, Array]:
    """Split floats into two of 26 bits, whose products are exact."""
    spread = value * (2.0**27 + 1)
    high = spread - (spread - value)
    return high, value - high


def two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """Return a·b and its rounding error (Dekker 1971)."""
    product, (a1, a2), (b1, b2) = a * b, _halves(a), _halves(b)
    return product, a2 * b2 - (((product - a1 * b1) - a2 * b1) - a1 * b2)


def triangle(rows: Array) -> Array:
    """Return the R of a QR decomposition, or the rows themselves if they are fewer than R's."""
    count, size = rows.shape
    if count < size:
        return rows
    if not size:
        return rows[:0]
    return np.ascontiguousarray(np.triu(lapack.dgeqrf(rows, lwork=64 * size)[0][:size]))


def cholesky(
    gram: Array,
    squares: Array | None = None,
    jitter: float = 0.0,
    pivot: float = 0.0,
    condition: float = inf,
) -> Array | None:
    """Return the upper triangle R with RᵀR = `gram`, or None if it would be inaccurate.

    The matrix is first scaled by the `squares` that it was summed from, by default its diagonal.
    In those units `jitter` is added to the diagonal, each pivot must exceed `pivot`, and the norm
    of the inverse must not exceed `condition`.
    """
    squares = gram.diagonal() if squares is None else squares
    if not 0 <= (least := squares.min()) <= squares.max() < inf:
        return None
    unit = np.sqrt(squares if least else np.where(squares > 0, squares, 1.0))
    scaled = gram / unit / unit[:, None]
    scaled.flat[:: len(unit) + 1] += jitter
    root, failed = lapack.dpotrf(scaled)
    if failed or not root.diagonal().min() > pivot:
        return None
    if condition < inf and lapack.dpocon(root, 1.0)[0] * condition < 1:
        return None
    return np.asarray(root * unit)


def gram_root(gram: Array, rows: Callable[[], Array], **limits: Any) -> Array:
    """Factor a Gram matrix by `cholesky` within its limits, or else by QR of the `rows()`."""
    root = cholesky(gram, **limits)
    return triangle(rows()) if root is None else root


def is_triangle(rows: Array) -> bool:
    """Return whether the rows are an upper triangle, then zeros, and safely far from singular."""
    count, size = rows.shape
    if not size <= count <= size + 2 or np.tril(rows, -1).any():
        return False
    return not np.count_nonzero(rows.diagonal() ** 2 <= 1e-28 * np.vecdot(rows.T, rows.T))


def solve_upper(root: Array, vector: Array, transposed: bool = False) -> Array:
    """Return R⁻¹·vector or R⁻ᵀ·vector, for an upper triangle R with no zero on its diagonal."""
    # LAPACK's dtrtrs would wake SciPy's BLAS threads, which then spin against NumPy's.
    return np.asarray(blas.dtrsv(root, vector, trans=transposed)) if root.size else vector


def invert_upper(root: Array) -> Array:
    """Return the inverse of such a triangle."""
    return np.asarray(lapack.dtrtri(root)[0]) if root.size else root
