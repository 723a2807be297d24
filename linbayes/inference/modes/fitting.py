"""A model's mode at given `Scales`: builds the rows and objective, and calls the solvers.

It also finds the limit of the mode as σ goes to zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import hypot, sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from linbayes.inference.modes.solvers.blockwise import Blockwise
from linbayes.inference.modes.solvers.linear import row_space
from linbayes.inference.modes.solvers.objective import Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes, read
from linbayes.inference.modes.solvers.solve import search, solve
from linbayes.inference.modes.solvers.squares import SQUARES, unpenalised
from linbayes.models.data.indexed import Indexed
from linbayes.models.data.rows import Batch
from linbayes.models.families.flat import Flat
from linbayes.models.families.gaussian import Ridge
from linbayes.models.families.hyperpriors import Hyperprior
from linbayes.models.families.laplace import Laplace
from linbayes.models.problem import PriorRows, Problem
from linbayes.models.regression import Regression
from linbayes.runtime import EPSILON, Array
from linbayes.triangles import length, lengths, triangle


class Scales(NamedTuple):
    """σ, ν and the learned τ by name; and the mode, or a θ near it, if finding them gave one.

    Under a penalty, `held_weight` multiplies the priors of the blocks that are not penalised.
    """

    sigma: float
    nu: float | None
    taus: dict[str, float]
    solution: Solution | None = None
    near: Array | None = None
    held_weight: float = 1.0


@dataclass(frozen=True, eq=False)
class _Narrowed(Problem):
    """The rows of the `whole` problem on some `entries` of θ alone."""

    whole: Problem
    entries: Any

    @property
    def size(self) -> int:
        return len(self.entries)

    def standardize(self, batch: Batch) -> tuple[Any, Array]:
        Z, t = self.whole.standardize(batch)
        return Z[:, self.entries] if isinstance(Z, Indexed) else Z.take(self.entries, axis=1), t

    @cached_property
    def reduced(self) -> tuple[Array, Array]:
        Z, t = self.whole.reduced
        root = triangle(np.column_stack([Z[:, self.entries], t]))
        return np.ascontiguousarray(root[:, :-1]), root[:, -1].copy()


@dataclass(frozen=True, eq=False)
class Fitting:
    """A model with its rows in the solvers' coordinates."""

    model: Regression

    @cached_property
    def rows(self) -> Passes:
        """The rows on all the columns."""
        return read(self.model.data.rows, self.model.problem, self.model.likelihood.quadratic)

    @cached_property
    def fewest_rows(self) -> Passes:
        """The fewest rows with the same loss: under Gaussian noise, those of the summary."""
        return InMemory(*self.rows.root) if self.model.likelihood.quadratic else self.rows

    @cached_property
    def _independent(self) -> Problem:
        """The problem without its dependent columns, as a fit without a prior needs it."""
        problem, first = self.model.problem, self.model.problem.first
        columns = problem.reduced[0][first:, first:]
        if not columns.size or (len(problem.blocks) == 1 and problem.assumptions.invariant):
            return problem
        means = problem.scaling.columns(problem.means[:-1]) * sqrt(problem.summary.weighted.weight)
        sizes = np.hypot(lengths(columns), means)
        root, order = linalg.qr(columns / np.where(sizes > 0, sizes, 1.0), mode="r", pivoting=True)
        rank = max(1 - first, int(np.count_nonzero(np.abs(root.diagonal()) > 1e-13)))
        if rank == problem.width:
            return problem
        entries = np.append(np.arange(first), first + np.sort(order[:rank]))
        return _Narrowed(problem.assumptions, problem.design, problem.summary, problem, entries)

    @cached_property
    def plain_rows(self) -> Passes:
        """The rows on independent columns; `widened` takes their θ to that of `rows`."""
        if self._independent is self.model.problem:
            return self.rows
        return read(self.model.data.rows, self._independent, self.model.likelihood.quadratic)

    def widened(self, found: Solution) -> Solution:
        """Return a solution on `plain_rows` with zeros for the dependent columns."""
        if not isinstance(self._independent, _Narrowed):
            return found
        theta = np.zeros(self.model.problem.size)
        theta[self._independent.entries] = found.theta
        return found._replace(theta=theta)

    def objective(
        self,
        scales: Scales,
        penalty: float | None = None,
        more: Sequence[tuple[ScaledLoss, int]] = (),
    ) -> Objective:
        """Return the objective at the scales, or under a penalty in the place of some τ.

        A learned τ that `scales` lacks is taken as 1. `more` has the priors of further columns.
        """
        problem, parts = self.model.problem, []
        for block, span in problem.blocks:
            size = (span.stop - span.start) * block.prior.proper
            tau = scales.taus.get(block.name, 1.0) if block.learned else block.tau
            if penalty is not None and block.penalised:
                part = ScaledLoss(block.prior, 1.0, penalty) if penalty else ScaledLoss(Flat())
            elif tau == 0:
                part = ScaledLoss.zero_constraint(size)
            else:
                part = ScaledLoss(block.prior, tau, scales.held_weight)
            parts.append((part, size))
        loss = ScaledLoss(self.model.likelihood.given(scales.nu), scales.sigma)
        if (prior := ScaledLoss.join([*parts, *more])) is None or isinstance(prior.density, Flat):
            return Objective(loss, None, problem.first, problem.prior_rows)
        if isinstance(prior.density, Blockwise) and penalty == 0:
            prior = self._vanishing(prior)
        return Objective(loss, prior, problem.flat, problem.prior_rows)

    def _vanishing(self, prior: ScaledLoss) -> ScaledLoss:
        """Put a normal prior too wide to change a digit in the place of a flat one among others."""
        flat = prior.each(lambda density: not density.proper)
        densities = tuple(each if each.proper else Ridge() for each in prior.density.densities)
        wide = 1e10 * (self.rows.norms[1] or 1.0) / self.rows.units[self.model.problem.flat :]
        density = replace(prior.density, densities=densities)
        return ScaledLoss(density, np.where(flat, wide, prior.scale), prior.weight)

    @cached_property
    def penalised(self) -> Any:
        """Flags for the entries of θ that a penalty acts on."""
        flags = np.zeros(self.model.problem.size, bool)
        for block, span in self.model.problem.blocks:
            flags[span] = block.penalised
        return flags

    @cached_property
    def _least_squares(self) -> Array:
        problem = self.model.problem
        if problem.count <= problem.size:  # any y fits, so only a constant one says anything
            return np.zeros(problem.size)
        return self.widened(Solution(unpenalised(*self._independent.reduced), 0.0, 0.0)).theta

    @cached_property
    def spread(self) -> float:
        """The root mean square residual of least squares, or of no fit if any y would fit."""
        Z, t = self.model.problem.reduced
        return length(t - Z @ self._least_squares) / sqrt(self.model.problem.count)

    @cached_property
    def floor(self) -> float:
        """The σ that is no more than the rounding error of the data and of the fit."""
        problem, theta = self.model.problem, self._least_squares
        moments, working = problem.summary.weighted, problem.working(theta)
        stored = hypot(length(moments.rms[:-1] * working[1:]), moments.rms[-1])
        stored *= sqrt(moments.weight)
        floor = EPSILON * (2 * stored + 64 * self.rows.magnitude(theta)) / sqrt(problem.count)
        return max(float(floor), 1e-100)

    @cached_property
    def perfect(self) -> bool:
        """Whether σ is free to reach zero, and the fit has no residual to stop it."""
        problem, sigma = self.model.problem, self.model.assumptions.sigma
        if not isinstance(sigma, Hyperprior) or sigma.form[2] or sigma.form[0] > problem.count:
            return False
        return self.spread <= self.floor

    def _limit(self, scales: Scales, penalty: float | None) -> Solution:
        """Return the limit of the mode as σ goes to zero. Its value is that of the priors alone."""
        taus = {name: tau for name, tau in scales.taus.items() if tau}
        objective = self.objective(scales._replace(sigma=1.0, taus=taus), penalty)
        prior, first, gap = objective.prior, objective.first, 0.0
        if self.perfect:
            theta = self._least_squares
        elif objective.loss.density.convex:
            loss = objective.loss if objective.loss.linear else ScaledLoss(Laplace())
            plain = Objective(loss, None, self.model.problem.first)
            theta, _, gap = self.widened(solve(self.plain_rows, plain))
        else:
            assert scales.near is not None
            theta = scales.near
        Z, _ = self.rows.root
        if prior is not None and theta[first:].any() and self.plain_rows is not self.rows:
            # Of all the weights that give this fit, even the weakest prior picks one.
            target = Z @ theta
            weak = 1e-12 * (target @ target) / prior.value(theta[first:]).sum()
            prior = replace(prior, weight=prior.weight * weak)
            theta = search(InMemory(Z, target), Objective(SQUARES, prior, first)).theta
        if prior is not None and prior.kinked:
            sizes = np.abs(theta) * self.rows.norms[0] / np.sqrt(self.rows.shape[0])
            theta = np.where(sizes <= self.floor, 0.0, theta)
        value = self.objective(scales._replace(sigma=1.0), penalty).penalty(theta)
        return Solution(theta, value, gap)

    @cached_property
    def _rotated(self) -> tuple[Array, InMemory, PriorRows]:
        """A basis of the span of the rows, and the rows and the intercept's prior in that basis."""
        rows, problem = self.rows.loaded, self.model.problem
        first, Z = problem.first, problem.prior_rows.below(rows.Z)
        basis, square = row_space(Z[:, first:])
        Z = np.hstack([Z[:, :first], square])
        own, below = np.split(Z, [len(rows.t)])
        return basis, InMemory(own, rows.t), PriorRows(below, problem.prior_rows.means)

    def mode(
        self,
        scales: Scales,
        penalty: float | None,
        start: Array | None = None,
        explore: bool = True,
    ) -> Solution:
        """Return the mode at the scales: from `start`, and from others too if it may `explore`."""
        if not scales.sigma:
            return self._limit(scales, penalty)
        if scales.solution is not None:
            return scales.solution
        objective, start = self.objective(scales, penalty), scales.near if start is None else start
        (count, size), first = self.rows.shape, objective.first
        prior, alone = objective.prior, len(self.model.problem.blocks) == 1
        normal = alone and prior is not None and prior.quadratic

        def find(rows: Passes, objective: Objective, start: Array | None) -> Solution:
            known = None if start is None else solve(rows, objective, start)
            return known if known and not explore else search(rows, objective, known)

        if objective.loss.quadratic or not normal or size < count + 3:
            return find(self.rows, objective, start)
        # A normal prior is alike in every direction, so the weights lie in the span of the rows.
        basis, rows, prior_rows = self._rotated
        start = None if start is None else np.append(start[:first], start[first:] @ basis)
        found = find(rows, replace(objective, prior_rows=prior_rows), start)
        return found._replace(theta=np.append(found.theta[:first], basis @ found.theta[first:]))
