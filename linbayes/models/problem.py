"""A regression in the coordinates that every solver and sampler works in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.assumptions import Assumptions
from linbayes.models.blocks import Block
from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.rows import Batch
from linbayes.models.data.summary import Summary
from linbayes.models.dependence import Aliasing
from linbayes.models.design.matrix import Design
from linbayes.models.families.hyperpriors import Normal
from linbayes.models.scaling import Scaling
from linbayes.models.screening import Outliers
from linbayes.runtime import Array
from linbayes.triangles import triangle


@dataclass(frozen=True, eq=False)
class PriorRows:
    """Normal priors as further observations: each of `means` − `rows`·θ is standard normal.

    There may be none, and then every method leaves its argument as it is, or adds nothing.
    """

    rows: Array = field(default_factory=lambda: np.empty((0, 0)))
    means: Array = field(default_factory=lambda: np.empty(0))

    def __len__(self) -> int:
        return len(self.means)

    def __iter__(self) -> Iterator[tuple[Array, float]]:
        return zip(self.rows, self.means.tolist(), strict=True)

    def residuals(self, theta: Array) -> Array:
        """Return the residuals at θ, along the last axis."""
        return self.means - theta @ self.rows.T if self else theta[..., :0]

    def loss(self, theta: Array) -> Any:
        """Return half the sum of the squared residuals."""
        return np.square(self.residuals(theta)).sum(axis=-1) / 2

    def below(self, matrix: Matrix) -> Any:
        """Return a matrix with these rows after its own."""
        return np.vstack([matrix, self.rows]) if self else matrix

    def in_basis(self, change: Callable[[Array], Array]) -> PriorRows:
        """Return the priors with their rows mapped to other coordinates."""
        return PriorRows(change(self.rows), self.means) if self else self


@dataclass(frozen=True, eq=False)
class Problem:
    """The model as t = Zθ + σ·noise, with θ = (b, u) and each uⱼ/τ independent under its prior.

    Z and t are centred if there is an intercept b, and their rows are multiplied by the square
    roots of the weights. So Z's first column is orthogonal to the rest, unless there are
    `outliers`, whose bulk then gives the centre. Z has the blocks' columns end to end, without the
    aliased ones, and each block has its own prior and τ. t, θ, σ and τ keep the units of y. The
    problem holds no rows, and can be sent to a worker.

    Coefficients come in three forms, each along the last axis: θ; `working`, which is
    [intercept, weights] on the design's working columns; and `reported`, the same on Φ. The last
    two always begin with the intercept, which is 0 in a model without one.
    """

    assumptions: Assumptions
    design: Design
    summary: Summary
    outliers: Outliers | None = field(default=None, kw_only=True)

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
        return self.first + self.width

    @property
    def width(self) -> int:
        """The number of weights in θ."""
        return self.scaling.width

    @cached_property
    def blocks(self) -> list[tuple[Block, slice]]:
        """Each block, with its entries of θ."""
        spans = (part.span for part in self.scaling.parts)
        shifted = (slice(span.start + self.first, span.stop + self.first) for span in spans)
        return list(zip(self.assumptions.blocks, shifted, strict=True))

    @property
    def flat(self) -> int:
        """How many leading entries of θ have no block's proper prior: b, and any flat weights."""
        block, span = self.blocks[0]
        return self.first if block.prior.proper else int(span.stop)

    @property
    def bulk(self) -> Summary:
        """The summary of the rows that set the defaults: all but any gross outliers."""
        return self.summary if self.outliers is None else self.outliers.bulk

    @cached_property
    def means(self) -> Array:
        """What is subtracted from each working column, and then from y."""
        return self.bulk.weighted.mean * self.first

    @cached_property
    def scaling(self) -> Scaling:
        """The map between u and the weights."""
        return Scaling(self.assumptions)

    def features(self, phi: Matrix) -> tuple[Any, Array]:
        """Return unweighted rows of Z and an offset, such that the regression is Zθ + offset."""
        center, means = self.assumptions.center, self.means[:-1]
        if isinstance(phi, Indexed):
            matrix = np.eye(len(means) + 1, self.size) * (np.arange(self.size) < self.first)
            matrix[1:, self.first :] = self.scaling.columns(np.eye(len(means)))
            return phi.affine(means, matrix), self.means[-1] - means @ center + phi @ center
        centred = phi - means
        rows = np.empty((len(phi), self.size))
        rows[:, : self.first] = 1
        self.scaling.columns(centred, out=rows[:, self.first :])
        return rows, self.means[-1] + (centred @ center if center.any() else np.zeros(len(phi)))

    def standardize(self, batch: Batch) -> tuple[Any, Array]:
        """Return Z and t for a batch, as new C-ordered arrays. Z is `Indexed` if Φ is."""
        if self.outliers is not None:
            batch = self.outliers.clip(batch)
        rows, offset = self.features(batch.phi)
        target = batch.y - offset
        if batch.weights is not None:
            root = np.sqrt(batch.weights)
            rows *= root[:, None]
            target *= root
        return rows, target

    @cached_property
    def reduced(self) -> tuple[Array, Array]:
        """At most M + 2 rows (R, c) with ‖c − Rθ‖ = ‖t − Zθ‖ for every θ.

        With an intercept, only the first row involves b. Without outliers it is √Σweight·b = 0.
        With more rows than coefficients, R is upper triangular.
        """
        moments, first = self.summary.weighted, self.first
        root, level = moments.about(self.design.intercept), np.sqrt(moments.weight)
        if first:
            root = np.vstack([level * (moments.mean - self.means), root])
        joined = np.zeros((len(root), self.size + 1))
        joined[:first, :first] = level
        joined[:, first:-1] = self.scaling.columns(root[:, :-1])
        joined[:, -1] = root[:, -1] - root[:, :-1] @ self.assumptions.center
        if not self.scaling.triangular:
            joined = np.vstack(
                [joined[:first], np.pad(triangle(joined[first:, first:]), ((0, 0), (first, 0)))]
            )
        return np.ascontiguousarray(joined[:, :-1]), joined[:, -1].copy()

    @cached_property
    def aliasing(self) -> Aliasing:
        """How the aliased columns follow the others in the training rows."""
        return Aliasing.of(self.summary.plain, self.design.intercept, self.assumptions.aliased)

    @cached_property
    def prior_rows(self) -> PriorRows:
        """The normal prior on the intercept, if it has one."""
        prior, expansion = self.assumptions.intercept, self.design.expansion
        if not isinstance(prior, Normal):
            return PriorRows()
        at_zero = np.zeros(len(self.means) - 1) if expansion is None else expansion[0, 1:]
        row, offset = self.features(at_zero[None])
        return PriorRows(row / prior.scale, (prior.mean - offset) / prior.scale)

    def working(self, theta: Array) -> Array:
        """Convert θ to [intercept, weights] on the working columns."""
        working = np.zeros((*theta.shape[:-1], len(self.means)))
        weights = working[..., 1:]
        np.add(self.scaling.weights(theta[..., self.first :]), self.assumptions.center, out=weights)
        if self.first:
            working[..., 0] = theta[..., 0] + self.means[-1] - weights @ self.means[:-1]
        return working

    def reported(self, working: Array) -> Array:
        """Convert [intercept, weights] on the working columns to those on Φ."""
        return working if self.design.expansion is None else working @ self.design.expansion.T

    def theta(self, working: Array) -> Array:
        """Convert [intercept, weights] on the working columns to θ."""
        weights = working[..., 1:]
        u = self.scaling.apply(weights - self.assumptions.center)
        level = working[..., 0] - self.means[-1] + weights @ self.means[:-1]
        return np.concatenate([level[..., None][..., : self.first], u], axis=-1)
