"""Pareto-smoothed leave-one-out densities for many rows at once.

The method and its constants are ArviZ's, which takes the rows one at a time (Vehtari et al. 2024;
Zhang and Stephens 2009).
"""

import numpy as np
from scipy import special

from linbayes.runtime import Array


def log_sum_exp(values: Array) -> Array:
    """Return log Σ exp of each row. SciPy's takes ten times as long."""
    top = values.max(axis=1)
    return np.asarray(top + np.log(np.exp(values - top[:, None]).sum(axis=1)))


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Return the shape and scale of a generalised Pareto for each sorted row, or NaN."""
    size = excess.shape[1]
    points, quartile = 30 + int(size**0.5), excess[:, int(size / 4 - 0.5)]
    quartile = np.where(quartile > excess[:, 0], quartile, np.nan)
    grid = 1 - np.sqrt(points / np.arange(0.5, points))
    rates = grid / (3 * quartile[:, None]) + 1 / excess[:, -1:]
    shapes = np.column_stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates.T])
    profile = size * (np.log(-rates / shapes) - shapes - 1)
    rate = (rates * special.softmax(profile, axis=1)).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (size * shape + 5) / (size + 10), -shape / rate


def leave_one_out(values: Array, efficiency: float) -> Array:
    """Return each row's elpd, its log predictive density within the fit, and Pareto's k.

    `values` is the log likelihood, rows × draws, and `efficiency` the draws' ESS over their number.
    """
    draws = values.shape[1]
    size = int(3 * (draws / efficiency) ** 0.5 if draws * efficiency > 225 else draws / 5)
    parted = np.partition(values, size, axis=1)
    least = parted[:, :size].min(axis=1, keepdims=True)
    # Log importance ratios, the largest 0. The body's first is where the tail is cut.
    tail, body = np.sort(least - parted[:, :size], axis=1), least - parted[:, size:]
    with np.errstate(all="ignore"):
        cut = np.exp(body[:, :1])
        k, scale = _fit_pareto(np.exp(tail) - cut)
        exponential = -np.log1p(-np.arange(0.5, size) / size)
        quantiles = cut + scale[:, None] * exponential * special.exprel(k[:, None] * exponential)
        smoothed = np.where(np.isfinite(k)[:, None], np.minimum(np.log(quantiles), 0), tail)
    weighted = np.logaddexp(np.log(draws - size), log_sum_exp(smoothed - tail))
    elpd = least[:, 0] + weighted - np.logaddexp(log_sum_exp(body), log_sum_exp(smoothed))
    # No Pareto tail fits where a few draws hold all the weight, which is the worst case; nor
    # where no parameter bears on the row, so that its weights are equal.
    k = np.where(np.isnan(k), np.where(body.any(axis=1) | tail.any(axis=1), np.inf, 0), k)
    return np.stack([elpd, log_sum_exp(values) - np.log(draws), k])
