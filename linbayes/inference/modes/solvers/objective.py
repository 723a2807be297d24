"""The function that every solver minimises, and what a solver returns."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.modes.solvers.blockwise import Blockwise
from linbayes.models.families.base import Density
from linbayes.models.families.laplace import Laplace, Lasso
from linbayes.models.problem import PriorRows
from linbayes.runtime import Array

CERTIFIED = 1e-10
"""The relative duality gap at which a solver's answer is accepted without trying another."""


@dataclass(frozen=True, eq=False)
class ScaledLoss:
    """The function weight·loss(x/scale) of each x. An infinite weight forces its x to zero.

    `density` is a `Density` or, with a scale and a weight for each x, a `Blockwise`.
    """

    density: Any
    scale: Any = 1.0
    weight: Any = 1.0

    @classmethod
    def join(cls, parts: list[tuple[ScaledLoss, int]]) -> ScaledLoss | None:
        """Return the function of several vectors end to end, given each one's and its length."""
        parts = [(part, size) for part, size in parts if size]
        if len(parts) < 2:
            return parts[0][0] if parts else None
        owners = np.repeat(np.arange(len(parts)), [size for _, size in parts])
        density = Blockwise(tuple(part.density for part, _ in parts), owners)
        weights = np.concatenate([np.broadcast_to(part.weight, size) for part, size in parts])
        return cls(density, np.array([part.scale for part, _ in parts])[owners], weights)

    def with_lasso(self, slopes: Any = None, where: Any = None) -> ScaledLoss:
        """Put slopes·|x|, by default |x/scale|, `where` asked: by default where it is concave."""
        if not isinstance(self.density, Blockwise):
            return (
                replace(self, density=Lasso())
                if slopes is None
                else ScaledLoss(Lasso(), 1.0, slopes)
            )
        where = self.density.each(lambda density: not density.convex) if where is None else where
        densities = self.density.densities
        density = Blockwise(
            (*densities, Lasso()), np.where(where, len(densities), self.density.owners)
        )
        if slopes is None:
            return replace(self, density=density)
        return ScaledLoss(
            density, np.where(where, 1.0, self.scale), np.where(where, slopes, self.weight)
        )

    def each(self, fact: Callable[[Any], Any]) -> Any:
        """Return a fact of the density, or of each x's density along the last axis."""
        return (
            self.density.each(fact) if isinstance(self.density, Blockwise) else fact(self.density)
        )

    @classmethod
    def zero_constraint(cls, count: int) -> ScaledLoss:
        """Return the penalty that forces each of `count` values to zero."""
        return cls(Laplace(), 1.0, np.full(count, np.inf))

    @property
    def uniform(self) -> bool:
        """Whether every x has the same weight."""
        return not isinstance(self.weight, np.ndarray)

    def _times(self, values: Any) -> Any:
        if self.uniform:
            return values if self.weight == 1 else values * self.weight
        return np.where(values == 0, 0.0, self.weight) * values

    def value(self, x: Array) -> Array:
        """Return the function at each x."""
        return np.asarray(self._times(self.density.loss(x / self.scale)))

    def slope(self, x: Array) -> Array:
        """Return its first derivative."""
        return np.asarray(self._times(self.density.slope(x / self.scale) / self.scale))

    def curvature(self, x: Array) -> Array:
        """Return its second derivative, away from a kink."""
        return np.asarray(self._times(self.density.curvature(x / self.scale) / self.scale**2))

    def secant(self, x: Array) -> Array:
        """Return slope/x: the curvature of the parabola about 0 that has the same slope at x."""
        x = np.copysign(np.maximum(np.abs(x), 1e-8 * self.scale), x)
        return np.asarray(self.slope(x) / x)

    def take(self, positions: Any) -> ScaledLoss:
        """Return the function for some of the x."""
        if isinstance(self.density, Blockwise):
            density = replace(self.density, owners=self.density.owners[positions])
            return ScaledLoss(density, self.scale[positions], self.weight[positions])
        return self if self.uniform else replace(self, weight=self.weight[positions])

    @cached_property
    def kink(self) -> tuple[Any, Any]:
        """The slopes just left and right of 0."""
        low, high = self.density.kink
        return self._times(low / self.scale), self._times(high / self.scale)

    @cached_property
    def tails(self) -> tuple[Any, Any]:
        """The least and greatest slopes."""
        low, high = self.density.tail_slopes
        return low / self.scale * self.weight, high / self.scale * self.weight

    @cached_property
    def kinked(self) -> bool:
        """Whether the slope jumps at 0, for any x."""
        return bool(np.any(self.density.kink[0] < self.density.kink[1]))

    @cached_property
    def linear(self) -> bool:
        """Whether the function is a straight line on either side of 0."""
        return self.kinked and np.array_equal(self.density.kink, self.density.tail_slopes)

    @cached_property
    def elastic(self) -> tuple[Any, Any] | None:
        """(a, c) if the function is a|x| + c·x²/2."""
        if (parts := self.density.elastic) is None:
            return None
        return self._times(parts[0] / self.scale), self._times(parts[1] / self.scale**2)

    @cached_property
    def quadratic(self) -> bool:
        """Whether the function is a parabola."""
        return not self.kinked and self.density.elastic is not None


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ loss(t − Zθ) + Σ prior(θ[first:]) + the loss of `prior_rows`.

    The `first` entries, which have no `prior`, are any intercept and then any flat weights.
    """

    loss: ScaledLoss
    prior: ScaledLoss | None
    first: int
    prior_rows: PriorRows = field(default_factory=PriorRows)

    def with_loss(self, density: Density) -> Objective:
        """Return the objective with another density for the noise, at the same scale."""
        return replace(self, loss=replace(self.loss, density=density))

    @property
    def unpenalised(self) -> Objective:
        """The loss alone."""
        return Objective(self.loss, None, min(self.first, 1))

    def free(self, size: int) -> int:
        """Return how many leading entries of θ the prior leaves alone."""
        return size if self.prior is None else self.first

    def penalty(self, theta: Array) -> float:
        """Return all of the objective that does not depend on the rows."""
        total = 0.0 if self.prior is None else float(self.prior.value(theta[self.first :]).sum())
        return total + float(self.prior_rows.loss(theta))

    def prior_gradient(self, theta: Array) -> Array:
        """Return the negative gradient of `penalty`."""
        gradient = np.zeros(len(theta))
        if self.prior is not None:
            gradient[self.first :] = -self.prior.slope(theta[self.first :])
        for row, mean in self.prior_rows:
            gradient += (mean - row @ theta) * row
        return gradient

    @property
    def concave_prior(self) -> bool:
        """Whether the prior's penalty is not convex, as under `Bridge(q < 1)`."""
        return self.prior is not None and not self.prior.density.convex

    @property
    def convex(self) -> bool:
        """Whether every local minimum is global."""
        return self.loss.density.convex and not self.concave_prior


class Solution(NamedTuple):
    """A point, the objective there, and the relative gap that certifies it."""

    theta: Array
    value: float
    gap: float
