"""The density of all the scales, with the effects and coefficients integrated out, and its peak.

A *point* has the log of each free scale, and then the inverse tanh of each partial correlation.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.analytic.groups.elimination import (
    LEAST_NOISE,
    System,
    empty_factors,
    energies,
    prior_gram,
    spans_of,
)
from linbayes.models.design.groups import Grouping
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.models.groups import covariances
from linbayes.models.groups.crossed import Crossed
from linbayes.models.problem import Problem
from linbayes.runtime import Array, thread_map

_MOST_DENSE = 12_000
_STEP = 1e-3
_WORK_FOR_THREADS = 2_000_000


@dataclass(frozen=True, eq=False)
class GroupedMarginal:
    """A problem with group effects, and their cross-products.

    A point has each grouping's covariance about the `origins`, which by default are the priors'.
    """

    problem: Problem
    crossed: Crossed
    origins: tuple[Array, ...] = ()

    @property
    def _origins(self) -> tuple[Array, ...]:
        return self.origins or self.problem.assumptions.group_origins

    @cached_property
    def order(self) -> list[int]:
        """The positions of the groupings, the one with the most effects first."""
        sizes = self.problem.design.effect_counts
        largest = sizes.index(max(sizes))
        return [largest, *(g for g in range(len(sizes)) if g != largest)]

    @property
    def groupings(self) -> list[Grouping]:
        """The groupings, in that order."""
        return [self.problem.design.groupings[g] for g in self.order]

    @cached_property
    def is_largest(self) -> Any:
        """Flags for the largest grouping's effects, among all in the design's order."""
        sizes = self.problem.design.effect_counts
        return np.repeat(np.arange(len(sizes)) == self.order[0], sizes)

    def _sums(self) -> Array:
        """Return the effects' products with Z and t."""
        problem, totals = self.problem, self.crossed.sums[:, :1]
        centred = self.crossed.sums[:, 1:] + totals * (
            problem.summary.weighted.mean - problem.means
        )
        target = centred[:, -1] - centred[:, :-1] @ problem.assumptions.center
        return np.column_stack(
            [totals[:, : problem.first], problem.scaling.columns(centred[:, :-1]), target]
        )

    @cached_property
    def system(self) -> System:
        """The cross-products, laid out for elimination."""
        problem, largest, gram, sums = (
            self.problem,
            self.is_largest,
            self.crossed.gram,
            self._sums(),
        )
        (levels, terms), others = self.groupings[0].shape, np.flatnonzero(~largest)
        if (dense := len(others) + problem.size) > _MOST_DENSE:
            raise ValueError(
                f"Besides {self.groupings[0].name!r}, the model has {dense:,} effects and "
                f"coefficients, past the limit of {_MOST_DENSE:,}. Use fewer groupings or terms, "
                "or call lb.sample on rows in memory."
            )
        rows, own = gram[np.flatnonzero(largest)], np.zeros((terms, terms, levels))
        within = rows[:, np.flatnonzero(largest)].tocoo()
        own[within.row % terms, within.col % terms, within.row // terms] = within.data
        links = rows[:, others].tobsr((terms, 1))
        links.sort_indices()
        reduced = np.column_stack(problem.reduced)
        rest = np.block(
            [
                [gram[others][:, others].toarray(), sums[others]],
                [sums[others].T, reduced.T @ reduced],
            ]
        )
        spans = spans_of([grouping.shape for grouping in self.groupings[1:]])
        indices = links.indptr.astype(np.int64), links.indices.astype(np.uint32)
        products = own, sums[largest].reshape(levels, terms, -1).T.copy()
        return System(
            *products, *indices, links.data[..., 0].T.copy(), rest, prior_gram(problem), spans
        )

    def _unpack(self, points: Array) -> tuple[dict[str, Any], list[Array]]:
        """Return the scales by name, and each grouping's Λ, at each of some points."""
        assumed, roots = self.problem.assumptions, []
        scales = {"sigma": assumed.sigma, **assumed.group_sds}
        scales |= dict(zip(assumed.free, np.exp(points.T), strict=False))
        partials = dict(
            zip(assumed.correlations, np.tanh(points.T[len(assumed.free) :]), strict=True)
        )
        for grouping in self.groupings:
            sds = [np.broadcast_to(scales[name], len(points)) for name in grouping.sd_names]  # type: ignore[arg-type]
            roots.append(
                covariances.covariance_root(
                    grouping, sds, [partials[x] for x in grouping.correlations]
                )
            )
        for k, g in enumerate(self.order if self._origins else ()):
            roots[k] = covariances.root_about_zero(roots[k], self._origins[g])
        return scales, roots

    def scales(self, points: Array) -> dict[str, Any]:
        """Return the free scales and the correlations by name, at each of some points."""
        scales, roots = self._unpack(points)
        for grouping, root in zip(self.groupings, roots, strict=True):
            scales |= covariances.scales_of(grouping, root)
        return {name: scales[name] for name in self.problem.assumptions.variables}

    def arguments(self, scales: dict[str, Any], roots: list[Array]) -> tuple[Array, Array, Array]:
        """Return σ, θ's prior precisions and the padded Λ, as `elimination` takes them."""
        count, size = len(roots[0]), max(root.shape[1] for root in roots)
        precisions, padded = (
            np.zeros((count, self.problem.size)),
            np.zeros((count, len(roots), size, size)),
        )
        for (block, span), tau in zip(
            self.problem.blocks, self.problem.assumptions.taus(scales), strict=True
        ):
            if tau is not None:
                precisions[:, span] = np.reshape(tau * block.prior.normal_sd, (-1, 1)) ** -2.0
        for g, root in enumerate(roots):
            padded[:, g, : root.shape[1], : root.shape[1]] = root
        return np.full(count, scales["sigma"], float), precisions, padded

    def arguments_at(self, points: Array) -> tuple[Array, Array, Array]:
        """Return `arguments` at each of some points."""
        return self.arguments(*self._unpack(points))

    def normalisers(self, sigmas: Array, precisions: Array) -> Array:
        """Return N log σ + Σ log τ."""
        priors = np.log(precisions[:, self.problem.flat :]).sum(axis=1) / 2
        return np.asarray(self.problem.count * np.log(sigmas) - priors)

    def energies(
        self, points: Array, hyperpriors: bool = True, threads: int | None = None
    ) -> Array:
        """Return the negative log density of each point, less a constant; NaN where inaccurate."""
        system, assumed = self.system, self.problem.assumptions
        sigmas, precisions, roots = self.arguments_at(points)

        def part(some: Any) -> Array:
            return energies(
                system, sigmas[some], precisions[some], roots[some], empty_factors(system)
            )

        work = len(points) * (system.dense.size + system.links.size + system.gram.size)
        parts = np.array_split(
            np.arange(len(points)), 1 if work < _WORK_FOR_THREADS else min(len(points), 8)
        )
        found = np.concatenate(thread_map(part, parts, threads)) + self.normalisers(
            sigmas, precisions
        )
        if hyperpriors:
            for law, logs in zip(assumed.free.values(), points.T, strict=False):
                found -= log_scale_kernel(logs, law.form)
            powers = [b for g in self.problem.design.groupings for b in covariances.lkj_powers(g)]
            found += 2 * np.log(np.cosh(points[:, len(assumed.free) :])) @ powers
        return np.asarray(found)

    def expand(self, point: Array, hyperpriors: bool) -> tuple[float, Array, Array]:
        """Return the energy, with its gradient and Hessian by differences."""
        size, steps = len(point), _STEP * np.eye(len(point))
        pairs = list(combinations(range(size), 2))
        offsets = np.vstack(
            [np.zeros(size), steps, -steps, *(steps[i] + steps[j] for i, j in pairs)]
        )
        (here,), above, below, both = np.split(
            self.energies(point + offsets, hyperpriors), [1, 1 + size, 1 + 2 * size]
        )
        hessian = np.diag(above + below - 2 * here)
        for (i, j), value in zip(pairs, both, strict=True):
            hessian[i, j] = hessian[j, i] = value - above[i] - above[j] + here
        return float(here), (above - below) / (2 * _STEP), hessian / _STEP**2

    def _start(self) -> Array:
        """Give the noise most of the ordinary terms' misfit, and each other scale some of it."""
        assumed, (rows, target) = self.problem.assumptions, self.problem.reduced
        fit = rows @ np.linalg.lstsq(rows, target)[0] * (self.problem.count > 2 * self.problem.size)
        misfit = float(np.linalg.norm(target - fit)) or 1.0
        sizes = {"sigma": self.problem.count * 1.5}
        sizes |= {block.name: np.sum(rows[:, span] ** 2) / 9 for block, span in self.problem.blocks}
        for g, grouping in enumerate(self.problem.design.groupings):
            squares = self._moments[g][1] - (self._origins[g] ** 2 if self._origins else 0)
            squares *= 6 * self.problem.summary.weighted.weight
            sizes |= dict(zip(grouping.sd_names, squares, strict=True))
        logs = [np.log(misfit / np.sqrt(sizes[name] or 1)) for name in assumed.free]
        return np.append(logs, np.zeros(len(assumed.correlations)))

    @property
    def _moments(self) -> list[Array]:
        weight = self.problem.summary.weighted.weight
        return covariances.column_moments(self.problem.design, self.crossed, weight)

    def _centres(self) -> tuple[Array, ...]:
        """Return the means of the slopes that are far from 0 and correlate with an intercept."""
        found, free = [], self.problem.assumptions.free
        for g, (mean, square) in zip(self.problem.design.groupings, self._moments, strict=True):
            movable = g.terms[0] == "intercept" and all(name in free for name in g.sd_names)
            far = np.isin(np.arange(len(mean)), g.sets[0][1:]) & (mean**2 > 0.9 * square)
            found.append(mean * far * movable)
        return tuple(found)

    def learned(self, hyperpriors: bool) -> dict[str, float]:
        """Return the free scales and the correlations at the peak, by name."""
        # The likelihood does not depend on the origins, but its peak is hard to find from afar.
        origins = () if hyperpriors else self._centres()
        search = replace(self, origins=origins) if any(x.any() for x in origins) else self
        scales = search.scales(search.peak(hyperpriors)[0][None])
        return {name: float(value) for name, (value,) in scales.items()}

    def peak(self, hyperpriors: bool) -> tuple[Array, Array]:
        """Return the point of highest density and the Hessian there, by Newton's method."""
        point = self._start()
        least = point[0] + np.log(LEAST_NOISE) if "sigma" in self.problem.assumptions.free else None
        for _ in range(200 if len(point) else 0):
            value, gradient, hessian = self.expand(point, hyperpriors)
            if (least is not None and point[0] < least) or not np.isfinite(hessian).all():
                raise ImproperPosteriorError(
                    f"The response {self.problem.design.response!r} is fitted exactly by the "
                    "groups' effects, so sigma goes to 0. If it is the same within each level, fit "
                    "one row for each; or fix the noise, as in lb.Gaussian(scale=0.1)."
                )
            curvatures, axes = np.linalg.eigh(hessian)
            step = -axes @ (gradient @ axes / np.maximum(np.abs(curvatures), 1e-4))
            if -gradient @ step < 1e-7:
                return point + step * (np.abs(step).max() < 0.1), hessian
            step /= max(1, np.abs(step).max() / 1.5)
            # Where the density levels off towards a boundary, a longer step gets there sooner.
            for lengths in ([1, 2], [0.5, 0.25], [0.1, 0.01]):
                trials = point + np.outer(lengths, step)
                values = np.nan_to_num(self.energies(trials, hyperpriors), nan=np.inf)
                if values.min() < value:
                    point = trials[values.argmin()]
                    break
            else:
                return point, hessian
        return point, np.eye(len(point))
