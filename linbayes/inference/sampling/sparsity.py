"""The noise's density at the fitted quantile, row by row: the curvature of a loss with a kink.

Its inverse is Tukey's *sparsity*. A linear model of the residuals' size gives each row's scale, the
spacings of the scaled residuals give the level (Siddiqui 1960), and a kernel corrects both where
there are rows enough (Powell 1991). The constants give 95% coverage from a few hundred rows up.
"""

import numpy as np
from scipy import special

from linbayes.models.resistant import normal_equations
from linbayes.runtime import Array

_CLIP = 3.0
"""Residuals count up to this many times their median size."""
_LEAST_SCALE = 0.25
"""No row's scale is below this share of the median scale."""


def _clipped(values: Array) -> Array:
    sizes = np.abs(values)
    limit = _CLIP * (np.median(sizes) or sizes.mean())
    return np.asarray(np.clip(values, -limit, limit))


def _relative_scales(features: Array, residuals: Array, leverage: Array) -> Array:
    """Regress the residuals' sizes on the features. Rows of high leverage lean on the others."""
    scales, doubt = np.ones(len(residuals)), 2 * leverage / (1 + 2 * leverage)
    for _ in range(10 if len(features) > 4 * features.shape[1] else 0):
        sizes = np.abs(_clipped(residuals / scales))
        sizes += doubt * (sizes.mean() - sizes)
        fitted = features @ normal_equations((features.T / scales) @ features, sizes @ features)
        if (middle := np.median(fitted)) <= 0:
            break
        scales, before = np.maximum(fitted / middle, _LEAST_SCALE), scales
        if np.abs(scales / before - 1).max() < 0.15:
            break
    return scales


def _bandwidth(q: float, count: int) -> float:
    """Return nearly Hall and Sheather's (1988) half-width, as a share of the rows."""
    z = float(special.ndtri(q))
    width = 1.41 * (1.5 * np.exp(-z * z) / (2 * np.pi * (2 * z * z + 1) * count)) ** (1 / 3)
    return float(max(min(width, 0.9 * q, 0.9 * (1 - q)), 2 / count))


def densities(q: float, features: Array, residuals: Array, leverage: Array, least: float) -> Array:
    """Return the density of each row's noise at its q-quantile. `least` bounds the sparsity."""
    count, scales = len(residuals), _relative_scales(features, residuals, leverage)
    scaled, half = residuals / scales, _bandwidth(q, count)
    window = np.maximum(1 - ((np.arange(1, count) / count - q) / half) ** 2, 0)
    # The fit draws rows towards itself, which crowds the window, and the more so in a tail.
    spacings = max(window.sum() - 0.15 * abs(1 - 2 * q) * leverage.sum(), window.sum() / 2, 1e-9)
    sparsity = max(count * float(np.diff(np.sort(_clipped(scaled))) @ window) / spacings, least)
    kernel = np.exp(-(np.minimum(np.abs(scaled) / (0.9 * half * sparsity), 30) ** 2) / 2)
    trust = half / (half + leverage / 2)
    return np.asarray((1 + trust * (kernel / kernel.mean() - 1)) / (scales * sparsity))
