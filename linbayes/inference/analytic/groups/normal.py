"""The normal posterior of a model with group effects, given its scales."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from linbayes.inference.analytic.groups.elimination import Factors, empty_factors, factorise, solve
from linbayes.inference.analytic.groups.marginal import GroupedMarginal
from linbayes.inference.analytic.scales.multiscale import evidence_constant
from linbayes.inference.results.prediction import in_batches, regression
from linbayes.models.groups.covariances import root_at
from linbayes.models.groups.crossed import by_grouping, indicators, split_by_grouping
from linbayes.models.problem import Problem
from linbayes.runtime import Array
from linbayes.triangles import invert_upper


def split_effects(
    marginal: GroupedMarginal, rest: Array, largest: Array
) -> tuple[Array, tuple[Array, ...]]:
    """Return θ and each grouping's effects, in the design's order, from what `solve` gives."""
    effects = {marginal.order[0]: largest}
    for g, (first, levels, terms) in zip(marginal.order[1:], marginal.system.spans, strict=True):
        effects[g] = rest[..., first : first + levels * terms].reshape(
            *rest.shape[:-1], levels, terms
        )
    return rest[..., -1 - marginal.problem.size : -1], tuple(effects[g] for g in sorted(effects))


@dataclass(frozen=True, eq=False)
class GroupedNormal:
    """θ and the effects, given all the `scales` by name. It answers as a `Conditional` does."""

    marginal: GroupedMarginal
    scales: Mapping[str, Any]

    @property
    def problem(self) -> Problem:
        """The ordinary terms' problem."""
        return self.marginal.problem

    @property
    def sigma(self) -> float:
        """σ."""
        return float(self.scales["sigma"])

    @property
    def width(self) -> int:
        """About how many numbers `moments` holds for each row."""
        return len(self.marginal.system.gram)

    @cached_property
    def roots(self) -> list[Array]:
        """Each grouping's Λ, in the design's order."""
        return [root_at(grouping, self.scales) for grouping in self.problem.design.groupings]

    @cached_property
    def _arguments(self) -> tuple[Array, Array, Array]:
        return self.marginal.arguments(
            dict(self.scales), [self.roots[g][None] for g in self.marginal.order]
        )

    def _factorise(self, sigma: float) -> tuple[Factors, float, float]:
        factors, (_, precisions, roots) = empty_factors(self.marginal.system), self._arguments
        return factors, *factorise(self.marginal.system, sigma, precisions[0], roots[0], factors)

    @cached_property
    def _factors(self) -> tuple[Factors, float, float]:
        return self._factorise(self.sigma)

    @property
    def misfit(self) -> float:
        """The sum of squares of the standardised residuals, weights and effects."""
        return self._factors[2]

    def _solve(self, fill: Any) -> tuple[Array, tuple[Array, ...]]:
        system = self.marginal.system
        rest, largest = fill(len(system.gram)), fill(self.marginal.groupings[0].shape)
        solve(system, self._factors[0], self._arguments[2][0], rest, largest)
        return split_effects(self.marginal, rest, largest)

    @cached_property
    def _means(self) -> tuple[Array, tuple[Array, ...]]:
        return self._solve(np.zeros)

    @property
    def mean(self) -> Array:
        """The mean of θ."""
        return self._means[0]

    @property
    def effects(self) -> tuple[Array, ...]:
        """The means of each grouping's effects, levels × terms."""
        return self._means[1]

    def draw_jointly(self, size: int, rng: np.random.Generator) -> tuple[Array, tuple[Array, ...]]:
        """Return independent draws of θ and of each grouping's effects, along a first axis."""
        thetas, effects = zip(*(self._solve(rng.standard_normal) for _ in range(size)), strict=True)
        return np.array(thetas), tuple(np.array(own) for own in zip(*effects, strict=True))

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return independent draws of θ, one to a row."""
        root = self.root(np.eye(self.problem.size))
        return self.mean + rng.standard_normal((size, root.shape[1])) @ root.T

    @cached_property
    def _inverse(self) -> Array:
        """The matrix that maps standard normals to the rest's deviations from their mean."""
        inverse = invert_upper(np.triu(self._factors[0].root[:-1, :-1]))
        for g, (first, levels, terms) in zip(
            self.marginal.order[1:], self.marginal.system.spans, strict=True
        ):
            own = inverse[first : first + levels * terms]
            own[:] = (self.roots[g] @ own.reshape(levels, terms, -1)).reshape(own.shape)
        return np.ascontiguousarray(inverse)

    def root(self, rows: Array) -> Array:
        """Return F such that FFᵀ is the covariance of rows·θ."""
        size = self.problem.size
        return np.asarray(rows @ self._inverse[-size:, -size:])

    def variance(self, rows: Array) -> Array:
        """Return the variance of each entry of rows·θ."""
        return np.asarray(np.square(self.root(rows)).sum(axis=1))

    @cached_property
    def _largest(self) -> tuple[Any, Any]:
        """The `Factors` of the largest grouping's levels and of their links, as sparse matrices."""
        system, factors = self.marginal.system, self._factors[0]
        (width, terms, levels), blocks = system.dense.shape, np.moveaxis(factors.levels, 2, 0)
        own = sparse.bsr_array((blocks, np.arange(levels), np.arange(levels + 1)))
        parts = factors.links.T[..., None], system.places.astype(np.int64), system.starts
        links = sparse.bsr_array(parts, (levels * terms, len(system.gram) - width))
        dense = sparse.csr_array(factors.dense.T.reshape(-1, width)[:, :-1])
        return own.tocsr(), sparse.hstack([links, dense], "csr")

    def joint_variance(self, rows: Array, columns: Any) -> Array:
        """Return the variance of rows·θ + columns·effects, for sparse `columns`."""
        (own, links), largest = self._largest, self.marginal.is_largest
        white = columns[:, np.flatnonzero(largest)] @ own
        rest = sparse.hstack([columns[:, np.flatnonzero(~largest)], sparse.csr_array(rows)], "csr")
        spread = (rest - white @ links) @ self._inverse
        return np.asarray(np.vecdot(spread, spread) + (white * white).sum(axis=1))

    @cached_property
    def effect_sds(self) -> tuple[Array, ...]:
        """The standard deviation of each effect, levels × terms by grouping."""
        units = sparse.eye_array(len(self.marginal.is_largest), format="csr")

        def part(some: slice) -> Array:
            return self.joint_variance(
                np.zeros((some.stop - some.start, self.problem.size)), units[some]
            )

        sds = np.sqrt(in_batches(part, units.shape[0], len(self._inverse)))
        return tuple(split_by_grouping(sds, self.problem.design.shapes))

    def moments(self, phi: Array) -> tuple[Array, Array]:
        """Return the regression function's mean and variance, for Φ followed by any groups."""
        design = self.problem.design
        rows, groups = self.problem.features(phi[:, : design.width])[0], phi[:, design.width :]
        mean = regression(self.problem.working(self.mean), phi, effects=self.effects)
        if not groups.shape[1]:
            return mean, self.variance(rows)
        variance = self.joint_variance(rows, indicators(groups, design.shapes))
        for (codes, columns), root in zip(
            by_grouping(groups, design.shapes), self.roots, strict=True
        ):
            variance += (codes < 0) * np.square(columns @ root).sum(axis=1)
        return mean, variance

    @cached_property
    def effective_dof(self) -> float:
        """The trace of the hat matrix: the slope of half the log determinant in −log σ."""
        below, above = (self._factorise(self.sigma * np.exp(step))[1] for step in (-1e-4, 1e-4))
        return (below - above) / 2e-4

    @property
    def log_evidence(self) -> float:
        """log p(y | scales). A flat density counts as 1 in the data's units."""
        _, half_log_det, misfit = self._factors
        energy = half_log_det + misfit / 2 + self.marginal.normalisers(*self._arguments[:2])[0]
        return float(evidence_constant(self.problem) - energy)
