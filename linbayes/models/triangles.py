"""Triangular factors, straight from LAPACK: on small tables its wrappers cost more than it does."""

from functools import lru_cache
from math import sqrt
from typing import Any

import numpy as np
from scipy.linalg import lapack

from linbayes.runtime import Array

GRAM_CONDITION = 1e5
"""A Gram matrix squares the condition number, so it serves only up to this loss of accuracy."""


def length(vector: Array) -> float:
    """Return a vector's Euclidean length."""
    return sqrt(vector.dot(vector))


def lengths(matrix: Array) -> Array:
    """Return the length of each column."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", matrix, matrix)))


@lru_cache(maxsize=8)
def _upper(size: int) -> Any:
    return ~np.tri(size, k=-1, dtype=bool)


def triangle(rows: Array) -> Array:
    """Return the R of a QR decomposition, or the rows themselves if they are fewer than R's."""
    count, size = rows.shape
    if count < size:
        return rows
    if not size:
        return rows[:0]
    factored = lapack.dgeqrf(rows, lwork=64 * size)[0]
    return np.ascontiguousarray(np.where(_upper(size), factored[:size], 0.0))


def is_triangle(rows: Array) -> bool:
    """Return whether the rows are an upper triangle, then zeros, and safely far from singular."""
    count, size = rows.shape
    if not size <= count <= size + 2 or rows[size:].any() or rows[:size][~_upper(size)].any():
        return False
    return bool((np.abs(rows.diagonal()) > 1e-14 * lengths(rows)).all())


def solve_upper(root: Array, side: Array, transposed: bool = False) -> Array:
    """Return R⁻¹·side or R⁻ᵀ·side, for an upper triangle R with no zero on its diagonal."""
    if not root.size:
        return side.copy()
    solution, singular = lapack.dtrtrs(root, side, trans=transposed)
    if singular:
        raise np.linalg.LinAlgError("The columns are linearly dependent.")
    return np.asarray(solution)
