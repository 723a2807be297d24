"""B-splines on [0, 1], and coordinates in which their roughness ∫f″² is a sum of squares."""

from typing import Any

import numpy as np

from linbayes.runtime import Array, compilable, compiled
from linbayes.triangles import invert_upper, length, lengths, triangle


def clamped(inner: Any, degree: int) -> Array:
    """Return all the knots, given the inner ones."""
    return np.concatenate([np.zeros(degree + 1), inner, np.ones(degree + 1)])


@compilable
def _nonzero(knots: Array, degree: int, u: float, values: Array) -> int:
    """Write the degree + 1 B-splines that are not 0 at u, and return the first's number (de Boor).

    SciPy does the same, but three times slower, and in one thread at a time.
    """
    place, width = degree, len(knots) - 2 * degree - 1
    while width > 1:
        half = width // 2
        place, width = place + half * (knots[place + half] <= u), width - half
    values[0] = 1.0
    for order in range(1, degree + 1):
        carried = 0.0
        for j in range(order):
            right, left = knots[place + j + 1], knots[place + j + 1 - order]
            share = values[j] / (right - left)
            values[j], carried = carried + (right - u) * share, (u - left) * share
        values[order] = carried
    return place - degree


@compiled
def _combine(knots: Array, coefficients: Array, degree: int, u: Array, out: Array) -> None:
    values = np.zeros(4)
    for i in range(u.size):
        first, row = _nonzero(knots, degree, u[i], values), out[i]
        for k in range(degree + 1):
            value, own = values[k], coefficients[first + k]
            for j in range(row.size):
                row[j] += value * own[j]


@compiled
def totals(knots: Array, degree: int, u: Array) -> Array:
    """Return the sum of each B-spline over some values from 0 to 1."""
    sums, values = np.zeros(len(knots) - degree - 1), np.zeros(4)
    for i in range(u.size):
        first = _nonzero(knots, degree, u[i], values)
        for k in range(degree + 1):
            sums[first + k] += values[k]
    return sums


def evaluate(knots: Array, coefficients: Array, degree: int, u: Array) -> Array:
    """Return a spline for each column of coefficients, continued as straight lines past 0 and 1."""
    inside, values = np.clip(u, 0, 1), np.zeros((len(u), coefficients.shape[1]))
    # Copies are writable and C-ordered, so that one compilation serves.
    _combine(knots.copy(), coefficients.copy(), degree, inside, values)
    if (beyond := u != inside).any():
        gaps = np.array([[knots[degree + 1]], [1 - knots[-degree - 2]]])
        slopes = degree * (coefficients[[1, -1]] - coefficients[[0, -2]]) / gaps
        values[beyond] += (u - inside)[beyond, None] * slopes[inside[beyond].astype(np.intp)]
    return values


def roughness_basis(knots: Array, degree: int) -> Array:
    """Return the B-spline coefficients of the line f(u) = u, and then of curves with ∫f″g″ = δ.

    With the constant they span the splines, and all are 0 at 0. The curves are made by integrating
    orthonormal second derivatives twice, which is accurate however uneven the knots are.
    """
    from scipy.interpolate import BSpline

    size, edges = len(knots) - degree - 1, np.unique(knots)
    line = np.convolve(knots[1:-1], np.ones(degree) / degree, "valid")
    # Two Gauss points in each interval integrate a product of two straight lines exactly.
    halves = np.diff(edges) / 2
    points = (edges[:-1] + halves * (1 + np.array([[-1], [1]]) / np.sqrt(3))).ravel()
    second = BSpline(knots[2:-2], np.eye(size - 2), degree - 2)(points)
    root = triangle(second * np.sqrt(np.tile(halves, 2))[:, None])
    curves = BSpline(knots[2:-2], invert_upper(root), degree - 2).antiderivative(2)
    return np.column_stack([line, curves.c[:size]])


def demmler_reinsch(root: Array, linear: int) -> tuple[Array, int]:
    """Return the matrix that decorrelates a roughness basis, and how many of its columns vary.

    `root` is a root of the basis's covariance over the rows, with the `linear` columns first. Those
    get the variance 1. The others are freed of them and rotated, which keeps their roughness a sum
    of squares. They come in order of falling variance, and their variances add up to 1.
    """
    root, rotation = triangle(root), np.eye(root.shape[1])
    lines, curves = root[:, :linear], root[:, linear:]
    slopes = np.linalg.lstsq(lines, curves, 1e-10)[0]
    _, sds, axes = np.linalg.svd(curves - lines @ slopes)
    axes *= np.where(axes @ np.arange(len(axes)) < 0, -1, 1)[:, None]  # or rounding picks the signs
    seen = int(np.count_nonzero(sds > 1e-13 * length(lengths(curves))))
    rotation[:linear, :linear] /= lengths(lines) + ~lines.any(axis=0)
    rotation[:, linear:] = np.vstack([-slopes @ axes.T, axes.T]) / (length(sds[:seen]) or 1)
    return rotation, linear + seen
