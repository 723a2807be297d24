"""Gaussian approximations to a density, where the posterior lies. They steer, and never decide."""

from typing import NamedTuple

import numpy as np

from linbayes.models.families.base import Density
from linbayes.runtime import Array


class Sites(NamedTuple):
    """Rows, each with the factor exp(−p·z²/2 + h·z) in z = (response − row·θ)/σ."""

    rows: Array
    response: Array
    precision: Array
    pull: Array

    @classmethod
    def of(cls, rows: Array, response: Array, precision: object = 1, pull: object = 0) -> "Sites":
        """Build sites whose precision or pull may be one number for all."""
        return cls(
            rows, response, np.full(len(rows), precision, float), np.full(len(rows), pull, float)
        )

    def join(self, other: "Sites") -> "Sites":
        """Return these sites followed by the others."""
        return Sites(*(np.concatenate(pair) for pair in zip(self, other, strict=True)))


class Cloud(NamedTuple):
    """Where θ lies: its mean, and a matrix whose rows' cross-products are its covariance."""

    mean: Array
    spread: Array

    @classmethod
    def of(cls, draws: Array) -> "Cloud":
        """Summarise draws, a row each."""
        mean = draws.mean(axis=0)
        spread = (draws - mean) / np.sqrt(len(draws))
        return cls(mean, np.linalg.qr(spread, mode="r") if len(draws) > len(mean) else spread)

    def residuals(self, rows: Array, response: Array) -> tuple[Array, Array]:
        """Return each residual's mean and standard deviation."""
        images = rows @ self.spread.T
        return response - rows @ self.mean, np.sqrt(np.einsum("ij,ij->i", images, images))


def smoothed(density: Density, z: Array, sd: Array) -> tuple[Array, Array]:
    """Return the loss's mean slope and mean curvature, where z has the given mean and sd.

    Two boxes stand in for a normal: differences across a box are exact means, even over a kink.
    """
    slope, curvature = np.zeros_like(z), np.zeros_like(z)
    sd = np.maximum(sd, 1e-7 * (1 + np.abs(z)))
    for half_width in (1.1, 2.2):
        step = half_width * sd
        above, below, share = z + step, z - step, 0.25 / step
        slope += (density.loss(above) - density.loss(below)) * share
        curvature += (density.slope(above) - density.slope(below)) * share
    return slope, curvature


def secant_precision(density: Density, z: Array, sd: Array) -> Array:
    """Return the precision of a site centred at 0 that has the loss's slope at a typical |z|."""
    size = np.maximum(np.hypot(z, sd), 1e-8)
    secant: Array = (density.slope(size) - density.slope(-size)) / (2 * size)
    return np.maximum(secant, 1e-12)


def expansion(density: Density, rows: Array, z: Array, sd: Array) -> tuple[Array, Array]:
    """Return the gradient and Hessian of the rows' smoothed loss, with respect to θ/σ."""
    slope, curvature = smoothed(density, z, sd)
    # A little curvature for every row, so that no direction is left without any.
    curvature += 0.01 * np.minimum(secant_precision(density, z, sd), 1)
    return -slope @ rows, rows.T @ (rows * curvature[:, None])


def stand_ins(mean: Array, gradient: Array, hessian: Array) -> Sites:
    """Return a few sites whose energy has this gradient and Hessian at `mean`, in θ/σ."""
    unit = np.sqrt(np.abs(hessian.diagonal()))
    unit[unit == 0] = 1
    values, vectors = np.linalg.eigh(hessian / np.outer(unit, unit))
    roots = np.sqrt(np.where(np.abs(values) > 1e-13, np.abs(values), 0))
    rows = roots[:, None] * vectors.T * unit
    pull = np.divide(gradient / unit @ vectors, roots, np.zeros_like(roots), where=roots > 0)
    return Sites.of(rows, rows @ mean, 1, pull)
