"""A regression in the coordinates that every solver and sampler works in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from linbayes.models.assumptions import Assumptions
from linbayes.models.design import Design
from linbayes.models.hyperpriors import Normal
from linbayes.models.rows import Block
from linbayes.models.summary import Summary
from linbayes.models.triangles import invert_upper
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Problem:
    """The model as t = Zθ + σ·noise, with θ = (b, u) and each uⱼ/τ independent under the prior.

    Z and t are centred if there is an intercept b, and their rows are multiplied by the square
    roots of the weights, so Z's first column is orthogonal to the rest. t, θ, σ and τ keep the
    units of y. The problem holds no rows, and can be sent to a worker.

    Coefficients come in three forms, each along the last axis: θ; `working`, which is
    [intercept, weights] on the design's working columns; and `reported`, the same on Φ. The last
    two always begin with the intercept, which is 0 in a model without one.
    """

    assumptions: Assumptions
    design: Design
    summary: Summary

    @property
    def count(self) -> int:
        """The number of rows, N."""
        return self.summary.count

    @property
    def first(self) -> int:
        """The position in θ of the first weight: 1 with an intercept, else 0."""
        return int(self.design.intercept)

    @property
    def size(self) -> int:
        """The length of θ."""
        return self.first + len(self.design.terms)

    @cached_property
    def _means(self) -> Array:
        return self.summary.weighted.mean * self.first

    @cached_property
    def unscaling(self) -> Array:
        """The map from u to the weights about their prior's centre: a diagonal or a triangle."""
        scaling = self.assumptions.scaling
        return 1 / scaling if scaling.ndim == 1 else invert_upper(scaling)

    def _columns(self, centred: Array, out: Array | None = None) -> Array:
        product = np.multiply if self.unscaling.ndim == 1 else np.matmul
        return np.asarray(product(centred, self.unscaling, out=out))

    def features(self, phi: Array) -> tuple[Array, Array]:
        """Return unweighted rows of Z and an offset, such that the regression is Zθ + offset."""
        centred = phi - self._means[:-1]
        rows = np.empty((len(phi), self.size))
        rows[:, : self.first] = 1
        self._columns(centred, out=rows[:, self.first :])
        center = self.assumptions.center
        return rows, self._means[-1] + (centred @ center if center.any() else np.zeros(len(phi)))

    def standardize(self, block: Block) -> tuple[Array, Array]:
        """Return Z and t for a block, as new C-ordered arrays."""
        rows, offset = self.features(block.phi)
        target = block.y - offset
        if block.weights is not None:
            root = np.sqrt(block.weights)
            rows *= root[:, None]
            target *= root
        return rows, target

    @cached_property
    def reduced(self) -> tuple[Array, Array]:
        """At most M + 2 rows (R, c) with ‖c − Rθ‖ = ‖t − Zθ‖ for every θ.

        With an intercept, the first row is √Σweight·b = 0, and the others do not involve b.
        With more rows than coefficients, R is upper triangular.
        """
        root = self.summary.weighted.about(self.design.intercept)
        first = self.first
        rows, target = np.zeros((len(root) + first, self.size)), np.zeros(len(root) + first)
        rows[:first, :first] = np.sqrt(self.summary.weighted.weight)
        rows[first:, first:] = self._columns(root[:, :-1])
        target[first:] = root[:, -1] - root[:, :-1] @ self.assumptions.center
        return rows, target

    @cached_property
    def anchor(self) -> tuple[Array, float] | None:
        """(a, m) such that a·θ − m is standard normal, if the intercept has a normal prior."""
        prior = self.assumptions.intercept
        if not isinstance(prior, Normal):
            return None
        expansion = self.design.expansion
        at_zero = np.zeros(self.size - 1) if expansion is None else expansion[0, 1:]
        row, offset = self.features(at_zero[None])
        return row[0] / prior.scale, float(prior.mean - offset[0]) / prior.scale

    def working(self, theta: Array) -> Array:
        """Convert θ to [intercept, weights] on the working columns."""
        u = theta[..., self.first :]
        working = np.zeros((*theta.shape[:-1], 1 + u.shape[-1]))
        weights = u * self.unscaling if self.unscaling.ndim == 1 else u @ self.unscaling.T
        weights += self.assumptions.center
        working[..., 1:] = weights
        if self.first:
            working[..., 0] = theta[..., 0] + self._means[-1] - weights @ self._means[:-1]
        return working

    def reported(self, working: Array) -> Array:
        """Convert [intercept, weights] on the working columns to those on Φ."""
        return working if self.design.expansion is None else working @ self.design.expansion.T

    def theta(self, working: Array) -> Array:
        """Convert [intercept, weights] on the working columns to θ."""
        weights, scaling = working[..., 1:], self.assumptions.scaling
        shifted = weights - self.assumptions.center
        u = shifted * scaling if scaling.ndim == 1 else shifted @ scaling.T
        level = working[..., 0] - self._means[-1] + weights @ self._means[:-1]
        return np.concatenate([level[..., None][..., : self.first], u], axis=-1)
