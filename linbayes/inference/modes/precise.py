"""Least squares to the last digit, by refinement in double-double arithmetic (Björck 1967).

The arithmetic is NumPy's, one rounded operation at a time, so it is the same on every machine.
"""

from fractions import Fraction
from math import fsum, sqrt

import numpy as np

from linbayes.models.regression import Regression
from linbayes.runtime import EPSILON, Array
from linbayes.triangles import invert_upper, length, lengths, solve_upper, two_product, two_sum

_SMALL = 20_000


def _sum(high: Array, low: Array) -> tuple[Array, Array]:
    """Sum double-double numbers along the first axis, in pairs."""
    low = low.sum(axis=0)
    while len(high) > 1:
        half = len(high) // 2
        total, error = two_sum(high[:half], high[half : 2 * half])
        high, low = np.concatenate([total, high[2 * half :]]), low + error.sum(axis=0)
    return two_sum(high[0], low)


def _gradient(model: Regression, errors: Array | None, high: Array, low: Array) -> Array:
    """Return [1, Φ]ᵀW(y − [1, Φ]w) for w = high + low, correct though nearly all of it cancels."""
    batch = model.data.rows.whole("Extra precision")
    step = max(64, _SMALL // len(high))
    parts: list[Array] = []
    for start in range(0, len(batch.y), step):
        cut = slice(start, start + step)
        phi, y, weights, _ = batch.take(cut)
        columns = np.vstack([np.ones(len(y)), np.transpose(phi)])
        column_errors = np.zeros_like(columns)
        if errors is not None:
            column_errors[1:] = errors[cut].T
        product, error = two_product(columns, -high[:, None])
        error -= columns * low[:, None] + column_errors * high[:, None]
        r, r_low = _sum(np.vstack([y, product]), error)
        if weights is not None:
            r, error = two_product(r, weights)
            r_low = r_low * weights + error
        product, error = two_product(columns, r)
        parts += _sum(product.T, (error + columns * r_low + column_errors * r).T)
    return np.array([fsum(column) for column in np.transpose(parts)])


def _needs_more(model: Regression, working: Array, reported: Array) -> bool:
    """Return whether rounding may have cost a coefficient one of its first twelve digits."""
    problem, (R, c) = model.problem, model.problem.reduced
    size, first, moments = problem.size, problem.first, problem.summary.weighted
    # The map from whitened errors in the fit to the working coefficients.
    white, gain = invert_upper(R[:size]).T, np.zeros((size, len(working)))
    gain[:, 1:] = problem.scaling.weights(white[:, first:])
    if first:
        gain[:, 0] = white[:, 0] - gain[:, 1:] @ moments.mean[:-1]
    spread = lengths(problem.reported(gain))
    columns = (moments.sd if first else moments.rms)[:-1] * sqrt(moments.weight)
    condition = 1 + length((gain[:, 1:] * columns).ravel())
    error = 4 * EPSILON * condition * (length(c) + length(columns * working[1:])) * spread
    sizes, means, expansion = np.abs(working), np.abs(moments.mean), problem.design.expansion
    sizes[0] = first * (means[-1] + means[:-1] @ sizes[1:])
    error += EPSILON * (sizes if expansion is None else np.abs(expansion) @ sizes)
    if problem.count * size <= _SMALL:
        return bool((error > 1e-12 * np.abs(reported)).any())
    # On many rows, a coefficient that is small only by chance is not worth the passes.
    typical = spread * length(c) / sqrt(size)
    return bool(condition > 1e3 or np.any(error > 1e-11 * np.maximum(np.abs(reported), typical)))


def refined(model: Regression, theta: Array) -> tuple[Array, Array]:
    """Return the working and reported coefficients of least squares under a flat prior.

    θ is improved only if the conditioning calls for it and the rows are in memory.
    """
    problem, design = model.problem, model.data.design
    high = problem.working(theta)
    reported = problem.reported(high)
    if not (problem.width and model.data.rows.in_memory and _needs_more(model, high, reported)):
        return high, reported
    errors, low = design.power_errors(model.data.inputs), np.zeros_like(high)
    first, mean = problem.first, problem.summary.weighted.mean[:-1] * problem.first
    kept = np.arange(design.width)[problem.assumptions.kept]
    root = problem.summary.weighted.column_root(design.intercept, kept)
    previous = np.inf
    for _ in range(12):
        gradient = _gradient(model, errors, high, low)
        white = solve_upper(root, (gradient[1:] - mean * gradient[0])[kept], transposed=True)
        level = first * gradient[0] / problem.summary.weighted.weight
        size = float(white @ white + level * gradient[0])
        if not size < previous / 4:
            break
        step = np.zeros(design.width)
        step[kept] = solve_upper(root, white)
        step, previous = np.append(level - mean @ step, step), size
        high, error = two_sum(high, step)
        high, low = two_sum(high, low + error)
        if np.all(np.abs(problem.reported(step)) <= 1e-14 * np.abs(reported)):
            break
    if design.exact_expansion is None:
        return high, high
    exact = np.array([Fraction(a) + Fraction(b) for a, b in zip(high, low, strict=True)])
    return high, (np.array(design.exact_expansion) @ exact).astype(float)
