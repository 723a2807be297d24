"""One term of the energy, such as the likelihood: its value at many points, and its expansion."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.kernels.state import NU, SIGMA
from linbayes.inference.sampling.sites import NormalFit
from linbayes.jit import linalg
from linbayes.jit.pointers import energy_pointer
from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.products import weighted_gram
from linbayes.models.families.base import Density, Energy, Likelihood
from linbayes.runtime import Array, compiled

_STEP = 1e-3


@compiled
def _sum_energies(
    rows: Array, response: Array, thetas: Array, factors: Array, shapes: Array, energy: Energy
) -> Array:
    """Return the energy of the residuals at each θ, tile by tile."""
    totals, residuals, slope = np.zeros(len(thetas)), np.empty((32, 512)), np.empty(512)
    for start in range(0, len(rows), slope.size):
        tile, observed = rows[start : start + slope.size], response[start:]
        for first in range(0, len(thetas), len(residuals)):
            some = thetas[first : first + len(residuals)]
            for k in range(len(some)):
                for i in range(len(tile)):
                    residuals[k, i] = observed[i]
            linalg.multiply(residuals, some, tile, -1.0, 1.0)
            for k in range(first, first + len(some)):
                totals[k] += energy(residuals[k - first, : len(tile)], factors[k], shapes[k], slope)
    return totals


def differences(function: Callable[[Array], Array], point: Array, axes: list[int]) -> Array:
    """Return a vector function's derivatives along the axes, then entry 0's second ones."""
    steps = _STEP * np.eye(len(point))[axes]
    middle = function(point)
    above, below = (np.array([function(point + sign * step) for step in steps]) for sign in (1, -1))
    above, below = above.reshape(-1, len(middle)), below.reshape(-1, len(middle))
    second = np.diag(above[:, 0] + below[:, 0] - 2 * middle[0])
    if len(axes) == 2:
        both = function(point + steps.sum(axis=0)) + function(point - steps.sum(axis=0))
        second[0, 1] = second[1, 0] = (both[0] - 2 * middle[0] - second.trace()) / 2
    return np.hstack([(above - below) / (2 * _STEP), second / _STEP**2])


@dataclass(frozen=True, eq=False)
class Term:
    """Σ loss((response − rows·θ)/s), where log s is at the position `scale` among the log scales.

    It leaves out the normaliser's power of s. A point is θ, then the log scales.
    """

    density: Density
    rows: Matrix
    response: Array
    scale: int = SIGMA

    def _given(self, log_scales: Array) -> Density:
        density = self.density
        return density.given(np.exp(log_scales[NU])) if isinstance(density, Likelihood) else density

    def take(self, kept: Any) -> Self:
        """Return the term of some of the rows."""
        return replace(self, rows=self.rows[kept], response=self.response[kept])

    def energies(self, points: Array) -> Array:
        """Return the term at each point."""
        (count, size), density = self.rows.shape, self.density
        thetas, logs = np.ascontiguousarray(points[:, :size]), points[:, size:]
        shapes = np.tile(self._given(np.zeros(2)).shape, (len(points), 1))
        if isinstance(density, Likelihood) and density.nu_prior:
            shapes[:, 0] = np.exp(logs[:, NU])
        factors = np.exp(-logs[:, self.scale])
        if isinstance(self.rows, Indexed):
            slope, each = np.empty(count), zip(thetas, factors, shapes, strict=True)
            return np.array(
                [density.energy(self.response - self.rows @ x, a, b, slope) for x, a, b in each]
            )
        arrays = np.ascontiguousarray(self.rows), np.ascontiguousarray(self.response)
        return _sum_energies(*arrays, thetas, factors, shapes, energy_pointer(density.energy))

    def pooled(self, centre: Array, reach: Array, scales: Array) -> Pooled:
        """Split a piecewise quadratic term into the rows that may cross a knot, and the rest's sum.

        The sum is exact at the points where each residual is within `reach` of its value at
        θ = `centre`, and s is within the range of `scales`.
        """
        density, size, middle = self.density, len(centre), scales.mean()
        residual, crossing = self.response - self.rows @ centre, np.zeros(len(reach), bool)
        for knot in density.knots or ():
            crossing |= np.abs(residual - knot * middle) <= reach + abs(knot) * np.ptp(scales)
        z = residual / middle
        curvature = density.curvature(z) * ~crossing
        slope = density.slope(z) * ~crossing - curvature * z
        level = (density.loss(z) - z * (slope + curvature * z / 2)) @ ~crossing
        gram = weighted_gram(self.rows, curvature) if curvature.any() else np.zeros((size, size))
        linear, square = slope @ residual, curvature @ residual**2
        gradient, across = slope @ self.rows, curvature * residual @ self.rows

        def rest(points: Array) -> Array:
            steps, factors = points[:, :size] - centre, np.exp(-points[:, size + self.scale])
            squares = square + np.vecdot(steps @ gram - 2 * across, steps)
            return np.asarray(level + factors * (linear - steps @ gradient + factors * squares / 2))

        return self.take(crossing), rest

    def expand(self, fit: NormalFit, log_scales: Array, axes: list[int]) -> Array:
        """Return [gradient, Hessian] over θ/s and the log scales on `axes`, averaged over `fit`."""
        rows, size, scale = self.rows, len(fit.mean), np.exp(log_scales[self.scale])
        residual, sd = fit.residuals(rows, self.response)
        density = self._given(log_scales)
        gradient, hessian = sites.expansion(density, rows, residual / scale, sd / scale)
        either_side = np.concatenate([residual - sd, residual + sd])

        def energy_and_gradient(point: Array) -> Array:
            slope, factor = np.empty_like(either_side), np.exp(-point[self.scale])
            energy = density.energy(either_side, factor, self._given(point).shape, slope)
            both = (slope[: len(sd)] + slope[len(sd) :]) @ rows
            return np.append(energy / 2, -factor * scale / 2 * both)

        across = differences(energy_and_gradient, log_scales, axes)
        return np.vstack([np.column_stack([gradient, hessian, across[:, 1 : 1 + size].T]), across])


type Pooled = tuple[Term, Callable[[Array], Array]]
