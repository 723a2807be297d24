"""Independence proposals: a product of one-dimensional densities, alone or mixed with a t."""

from collections.abc import Callable
from math import lgamma
from typing import Any

import numpy as np

from linbayes.runtime import Array

_NODES = 24
_REACH = 40.0
"""Each coordinate is followed this far from the peak, on either side."""
_WIDE_SHARE, _WIDE_POWER = 0.04, 0.3
"""A few proposals come from a flatter density, which reaches what the traces miss."""
_LOG_SHARES = np.log([[1 - _WIDE_SHARE], [_WIDE_SHARE]])
_T_SHARE, _NU = 0.7, 3


class Proposal:
    """A mixture of two products of densities whose logs are straight between the `nodes`."""

    def __init__(self, peak: Array, free: Any, nodes: Array, heights: Array) -> None:
        self.peak, self.free, self.nodes = peak, free, nodes
        self.heights = np.maximum(heights * np.array([1, _WIDE_POWER])[:, None, None], -40)
        rise = np.diff(self.heights)
        self.rise = np.where(np.abs(rise) < 1e-9, 1e-9, rise)
        cells = np.exp(self.heights[..., :-1]) * np.diff(nodes) * np.expm1(self.rise) / self.rise
        self.heights -= np.log(cells.sum(axis=2, keepdims=True))
        self.cumulative = cells.cumsum(axis=2) / cells.sum(axis=2, keepdims=True)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points, and the log of the proposal's density at each."""
        points, parts = np.tile(self.peak, (size, 1)), np.zeros((2, size))
        wide = (rng.random(size) < _WIDE_SHARE).astype(np.intp)
        for k, (column, nodes) in enumerate(
            zip(np.flatnonzero(self.free), self.nodes, strict=True)
        ):
            chance = rng.random(size)
            cell = np.choose(wide, [each[k, :-1].searchsorted(chance) for each in self.cumulative])
            rise = self.rise[wide, k, cell]
            share = np.log1p(rng.random(size) * np.expm1(rise)) / rise
            points[:, column] = nodes[cell] + share * (nodes[cell + 1] - nodes[cell])
            parts += self.heights[:, k, cell] + share * self.rise[:, k, cell]
        return points, np.logaddexp(*(parts + _LOG_SHARES))

    def log_density(self, points: Array) -> Array:
        """Return the log of the proposal's density at other points."""
        parts = np.zeros((2, len(points)))
        for k, (x, nodes) in enumerate(zip(points.T[self.free], self.nodes, strict=True)):
            parts += [np.interp(x, nodes, each[k], -np.inf, -np.inf) for each in self.heights]
        return np.asarray(np.logaddexp(*(parts + _LOG_SHARES)))

    @classmethod
    def through(
        cls, energy: Callable[[Array], Array], peak: Array, free: Any, hessian: Array
    ) -> Proposal | None:
        """Trace the energy along each free coordinate, and widen it by what the others add."""
        curvatures = hessian.diagonal()
        if not np.linalg.eigvalsh(hessian).min(initial=1) > 1e-3:
            return None
        powers = 0.92 / (curvatures * np.linalg.inv(hessian).diagonal())
        sds = (powers * curvatures)[:, None] ** -0.5
        offsets = sds * np.sinh(np.arcsinh(_REACH / sds) * np.linspace(-1, 1, 2 * _NODES + 1))
        points = peak + offsets[..., None] * np.eye(len(peak))[free][:, None]
        energies = energy(points.reshape(offsets.size, len(peak))).reshape(offsets.shape)
        heights = powers[:, None] * (energies[:, [_NODES]] - energies)
        # A density that is lost to rounding, or reaches the ends, must already be negligible there.
        edges = np.isnan(np.pad(heights, ((0, 0), (1, 1)), constant_values=np.nan))
        if (
            np.isnan(heights[:, _NODES]).any()
            or (heights[edges[:, :-2] | edges[:, 2:]] > -20).any()
        ):
            return None
        return cls(peak, free, peak[free, None] + offsets, np.nan_to_num(heights, nan=-np.inf))


class Blend:
    """A `Proposal` of free coordinates, mixed with a multivariate t fitted to weighted points.

    The t covers dependence between the coordinates, and the product covers long, skewed tails.
    """

    def __init__(self, product: Proposal, points: Array, shares: Array) -> None:
        shares = np.minimum(shares, 0.5 / np.sqrt(len(shares)))
        self.product, self.mean, size = product, shares @ points / shares.sum(), points.shape[1]
        scaled = (points - self.mean) * np.sqrt(0.8 * shares / shares.sum())[:, None]
        self.root = np.linalg.cholesky(scaled.T @ scaled + np.diag(1e-6 * points.var(axis=0)))
        self.log_normaliser = lgamma(_NU / 2) - lgamma((_NU + size) / 2)
        self.log_normaliser += np.log(np.sqrt(_NU * np.pi) * self.root.diagonal()).sum()

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points, and the log of the mixture's density at each."""
        points = rng.standard_normal((size, len(self.mean))) @ self.root.T
        points = self.mean + points * np.sqrt(_NU / rng.chisquare(_NU, (size, 1)))
        others = np.flatnonzero(rng.random(size) > _T_SHARE)
        points[others] = self.product.draw(len(others), rng)[0]
        white = np.linalg.inv(self.root) @ (points - self.mean).T
        t = -(_NU + len(white)) / 2 * np.log1p(np.square(white).sum(axis=0) / _NU)
        product = np.log1p(-_T_SHARE) + self.product.log_density(points)
        return points, np.logaddexp(np.log(_T_SHARE) + t - self.log_normaliser, product)
