"""Several priors' densities as one, for a vector whose entries each belong to one of them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.families.base import Density
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Blockwise:
    """Entry j of the last axis has the density `densities[owners[j]]`.

    It has the facts of a `Density` that the solvers read, with a value for each entry.
    """

    densities: tuple[Density, ...]
    owners: Any

    @cached_property
    def _used(self) -> list[tuple[Density, Any]]:
        return [(self.densities[k], self.owners == k) for k in np.unique(self.owners)]

    def _map(self, method: str, z: Array) -> Array:
        values = np.empty(np.shape(z))
        for density, own in self._used:
            values[..., own] = getattr(density, method)(z[..., own])
        return values

    def loss(self, z: Array) -> Array:
        return self._map("loss", z)

    def slope(self, z: Array) -> Array:
        return self._map("slope", z)

    def curvature(self, z: Array) -> Array:
        return self._map("curvature", z)

    def each(self, fact: Callable[[Density], Any]) -> Any:
        """Return a fact of each entry's density, along the last axis."""
        return np.array([fact(density) for density in self.densities])[self.owners].T

    @cached_property
    def kink(self) -> Any:
        return self.each(lambda density: density.kink)

    @cached_property
    def tail_slopes(self) -> Any:
        return self.each(lambda density: density.tail_slopes)

    @cached_property
    def elastic(self) -> Any:
        known = all(density.elastic for density, _ in self._used)
        return self.each(lambda density: density.elastic or (0.0, 0.0)) if known else None

    @property
    def convex(self) -> bool:
        return all(density.convex for density, _ in self._used)
