"""Fit Gaussian terms, called sites, to a density over the region where the posterior lies.

These Gaussian approximations only shape proposals; the true density accepts or rejects.
"""

from typing import NamedTuple

import numpy as np

from linbayes.models.data.indexed import Matrix
from linbayes.models.data.products import weighted_gram, whitened_squares
from linbayes.models.families.base import Density
from linbayes.runtime import Array


class Sites(NamedTuple):
    """Terms exp(−precision·z²/2 + shift·z), one for each row, in z = (response − row·θ)/σ."""

    rows: Array
    response: Array
    precision: Array
    shift: Array

    @classmethod
    def of(cls, rows: Array, response: Array, precision: object = 1, shift: object = 0) -> Sites:
        """Build sites whose precision or shift may be one number for all."""
        precisions, shifts = np.full(len(rows), precision, float), np.full(len(rows), shift, float)
        return cls(rows, response, precisions, shifts)

    def join(self, other: Sites) -> Sites:
        """Return these sites followed by the others."""
        return Sites(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class NormalFit(NamedTuple):
    """The mean and the covariance, rootᵀ·root, of some draws of θ."""

    mean: Array
    root: Array

    @classmethod
    def of(cls, draws: Array) -> NormalFit:
        """Summarise draws, a row each."""
        mean = draws.mean(axis=0)
        root = (draws - mean) / np.sqrt(len(draws))
        return cls(mean, np.linalg.qr(root, mode="r") if len(draws) > len(mean) else root)

    def residuals(self, rows: Matrix, response: Array) -> tuple[Array, Array]:
        """Return each residual's mean and standard deviation."""
        return response - rows @ self.mean, np.sqrt(whitened_squares(rows, self.root.T))


def smoothed(density: Density, z: Array, sd: Array) -> tuple[Array, Array]:
    """Return the loss's mean slope and mean curvature, where z has the given mean and sd.

    The normal law of z is approximated by a mixture of two uniform ones. The mean of a derivative
    over an interval is a difference between its ends, which is exact even across a kink.
    """
    slope, curvature = np.zeros_like(z), np.zeros_like(z)
    sd = np.maximum(sd, 1e-7 * (1 + np.abs(z)))
    for half_width in (1.1, 2.2):
        step = half_width * sd
        above, below, weight = z + step, z - step, 0.25 / step
        slope += (density.loss(above) - density.loss(below)) * weight
        curvature += (density.slope(above) - density.slope(below)) * weight
    return slope, curvature


def secant_precision(density: Density, z: Array, sd: Array) -> Array:
    """Return the precision of a site centred at 0 that has the loss's slope at a typical |z|."""
    size = np.maximum(np.hypot(z, sd), 1e-8)
    secant: Array = (density.slope(size) - density.slope(-size)) / (2 * size)
    return np.maximum(secant, 1e-12)


def expansion(density: Density, rows: Matrix, z: Array, sd: Array) -> tuple[Array, Array]:
    """Return the gradient and Hessian of the rows' smoothed loss, with respect to θ/σ."""
    slope, curvature = smoothed(density, z, sd)
    # A little curvature for every row, so that no direction is left without any.
    curvature += 0.01 * np.minimum(secant_precision(density, z, sd), 1)
    return -slope @ rows, weighted_gram(rows, curvature)


def from_derivatives(mean: Array, gradient: Array, hessian: Array) -> Sites:
    """Return a few sites whose energy has this gradient and Hessian at `mean`, in θ/σ."""
    unit = np.sqrt(np.abs(hessian.diagonal()))
    unit[unit == 0] = 1
    values, vectors = np.linalg.eigh(hessian / np.outer(unit, unit))
    roots = np.sqrt(np.where(np.abs(values) > 1e-13, np.abs(values), 0))
    rows = roots[:, None] * vectors.T * unit
    shift = np.divide(gradient / unit @ vectors, roots, np.zeros_like(roots), where=roots > 0)
    return Sites.of(rows, rows @ mean, 1, shift)
