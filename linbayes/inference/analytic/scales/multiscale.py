"""The evidence of a model with several blocks, and its maximum over their scales.

Each normal prior is one more set of rows, so the data, each block and the intercept's prior are all
groups of rows, each divided by its own scale. Let Q be the orthonormal factor of all these rows, e
their residuals, and Π = QQᵀ. Group g, of n rows, gives the negative log evidence the slope
n − tr Π_gg − ‖e_g‖² in its log scale, and the Hessian follows likewise (Wood 2011).
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, pi, sqrt
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.families.hyperpriors import Hyperprior, log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array
from linbayes.triangles import gram_root, invert_upper, length, lengths, triangle

_STEP = 1e-4
_SHIFTS = np.arange(-16, 16.1, 0.5)
"""The changes in one log τ that are tried for a higher peak."""


def evidence_constant(problem: Problem) -> float:
    """Return the part of the log evidence that no scale changes."""
    free_rows, first = problem.count - problem.flat + len(problem.prior_rows), problem.blocks[0][0]
    constant = (problem.summary.log_weight - free_rows * log(2 * pi)) / 2
    constant += sum(log(row[0]) for row in problem.prior_rows.rows)
    return (
        constant if first.prior.proper else constant - float(np.log(first.scaling.diagonal()).sum())
    )


class _Point(NamedTuple):
    """The negative log evidence less a constant, and its derivatives in log σ and each log τ.

    `projection` and `residuals` are Π and e on the priors' rows.
    """

    value: float
    gradient: Array
    hessian: Array
    projection: Array
    residuals: Array


@dataclass(frozen=True, eq=False)
class Multiscale:
    """A problem's evidence. Its `logs` are log σ, and log τ for each block with a proper prior."""

    problem: Problem

    @cached_property
    def _proper(self) -> list[Any]:
        return [pair for pair in self.problem.blocks if pair[0].prior.proper]

    @cached_property
    def _rows(self) -> tuple[Array, Array, Any]:
        """The summary's rows and then the intercept prior's, and the group of each prior's row.

        The blocks' columns are scaled to priors of sd τ. A block with more columns than there are
        rows is rotated into the span of its rows, since the data say nothing of the rest.
        """
        problem = self.problem
        rows = problem.prior_rows.below(problem.reduced[0])
        parts = [
            triangle(rows[:, span].T).T if span.stop - span.start > len(rows) else rows[:, span]
            for _, span in self._proper
        ]
        parts = [
            part * block.prior.normal_sd
            for part, (block, _) in zip(parts, self._proper, strict=True)
        ]
        sizes = [*(part.shape[1] for part in parts), len(problem.prior_rows)]
        rows, count = np.hstack([rows[:, : problem.flat], *parts]), len(problem.reduced[1])
        return rows[:count], rows[count:], np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def _grams(self) -> tuple[Array, Array]:
        rows, prior_rows, _ = self._rows
        return rows.T @ rows, prior_rows.T @ prior_rows

    @cached_property
    def _latest(self) -> dict[bytes, _Point]:
        return {}

    def at(self, logs: Array) -> _Point:
        """Return the evidence and its derivatives. Those of the latest point are kept."""
        if (key := logs.tobytes()) not in self._latest:
            self._latest.clear()
            self._latest[key] = self._compute(logs)
        return self._latest[key]

    def derivatives(self, logs: Array, forms: Array) -> tuple[Array, Array]:
        """Return the gradient and Hessian, with hyperpriors that have a column of `forms` each."""
        left, here, right = -log_scale_kernel(logs + _STEP * np.arange(-1, 2)[:, None], forms)
        point, curvatures = self.at(logs), (left - 2 * here + right) / _STEP**2
        return point.gradient + (right - left) / (2 * _STEP), point.hessian + np.diag(curvatures)

    def _compute(self, logs: Array) -> _Point:
        (rows, prior_rows, groups), problem = self._rows, self.problem
        target, means, flat = problem.reduced[1], problem.prior_rows.means, problem.flat
        size, sigma = rows.shape[1], np.exp(logs[0])
        roots = np.append(np.zeros(flat), np.exp(-logs[1:])[groups[: size - flat]])
        precision = self._grams[0] / sigma**2 + self._grams[1] + np.diag(roots**2)
        root = gram_root(
            precision, lambda: np.vstack([rows / sigma, prior_rows, np.diag(roots)]), pivot=1e-4
        )
        inverse, theta = invert_upper(root), np.zeros(size)
        for _ in range(2):  # the second step removes the rounding error of the first
            gradient = (target - rows @ theta) @ rows / sigma**2 - roots**2 * theta
            theta += inverse @ ((gradient + (means - prior_rows @ theta) @ prior_rows) @ inverse)
        white = np.vstack([inverse[flat:] * roots[flat:, None], prior_rows @ inverse])
        residuals = np.append(-(roots * theta)[flat:], means - prior_rows @ theta)
        projection, members = white @ white.T, np.arange(len(logs))[:, None] == groups
        # The data's group is what the others leave, as ΣQ_gᵀQ_g = I and ΣQ_gᵀe_g = 0.
        traces = members @ projection.diagonal()
        to_all = np.vstack([-np.ones(len(logs)), np.eye(len(logs))[:-1]])
        products = 2 * projection**2 + 4 * residuals * projection * residuals[:, None]
        shared = to_all @ members @ products @ members.T @ to_all.T
        shared[0] += 2 * to_all @ traces
        shared[:, 0] += 2 * to_all @ traces
        shared[0, 0] += 2 * size
        misfit = (length(target - rows @ theta) / sigma) ** 2
        explained = np.append(size - traces.sum() + misfit, (traces + members @ residuals**2)[:-1])
        counts = np.append(problem.count, members[:-1].sum(axis=1))
        value = counts @ logs + np.log(np.abs(root.diagonal())).sum()
        value += (misfit + residuals @ residuals) / 2
        hessian = np.diag(2 * explained) - shared
        return _Point(float(value), counts - explained, hessian, projection, residuals)

    def log_evidence(self, sigma: float, taus: list[Any]) -> float:
        """Return log p(y | σ, τ). A flat density counts as 1 in the data's units."""
        return evidence_constant(self.problem) - self.at(np.log([sigma, *filter(None, taus)])).value

    def _starts(self) -> list[Array]:
        """Return a start at which the blocks explain y and, if it may matter, one where σ does."""
        problem, (rows, target) = self.problem, self.problem.reduced
        spread, spare = length(target) / sqrt(problem.count) or 1.0, problem.count - problem.size
        noise = length(target[problem.size :]) / sqrt(spare) if spare > 5 else 0.0
        sizes = [length(lengths(rows[:, span])) / sqrt(problem.count) for _, span in self._proper]
        close = np.log([noise or spread / 10, *(3 * spread / (size or 1) for size in sizes)])
        stated = any(not (block.learned or block.invariant) for block, _ in self._proper)
        if spare > problem.size and not (stated or problem.prior_rows):
            return [close]
        level = sum(mean / row[0] for row, mean in problem.prior_rows)
        return [close, np.append(log(np.hypot(spread, level)), close[1:] - 3)]

    def maximise(self, sigma: Any, hyperpriors: bool) -> dict[str, float]:
        """Return the free scales at the highest peak. `sigma` is a number or a hyperprior."""
        stated = [sigma, *(block.tau for block, _ in self._proper)]
        free = np.array([isinstance(value, Hyperprior) for value in stated])
        if not free.any():
            return {}
        forms = [
            x.form if hyperpriors and on else np.zeros(6)
            for x, on in zip(stated, free, strict=True)
        ]
        fixed = np.log([1.0 if on else x for x, on in zip(stated, free, strict=True)])
        climb = _Climb(self, free, np.transpose(forms))
        logs = min(
            (climb.from_start(np.where(free, start, fixed)) for start in self._starts()),
            key=climb.cost,
        )
        names = ["sigma", *(block.name for block, _ in self._proper)]
        return {name: float(np.exp(x)) for name, x, on in zip(names, logs, free, strict=True) if on}


class _Climb:
    """Newton's method on the `free` log scales, under hyperpriors with a column of `forms` each."""

    def __init__(self, evidence: Multiscale, free: Any, forms: Array) -> None:
        self.evidence, self.groups, self.free, self.forms = evidence, evidence._rows[2], free, forms

    def _hyperpriors(self, logs: Array) -> Array:
        return np.asarray(-log_scale_kernel(logs, self.forms))

    def cost(self, logs: Array) -> float:
        return float(self.evidence.at(logs).value + self._hyperpriors(logs).sum())

    def _local(self, logs: Array) -> Array:
        from scipy.optimize import minimize

        def whole(x: Array) -> Array:
            point = logs.copy()
            point[self.free] = x
            return point

        def derivatives(x: Array) -> tuple[Array, Array]:
            gradient, hessian = self.evidence.derivatives(whole(x), self.forms)
            return gradient[self.free], hessian[self.free][:, self.free]

        found = minimize(
            lambda x: self.cost(whole(x)),
            logs[self.free],
            method="trust-exact",
            jac=lambda x: derivatives(x)[0],
            hess=lambda x: derivatives(x)[1],
            options={"gtol": 1e-6, "initial_trust_radius": 2, "max_trust_radius": 6},
        )
        return whole(found.x)

    def _leap(self, logs: Array) -> Array | None:
        """Return a point beyond some valley that is lower, along one τ, if there is one."""
        point, changes = self.evidence.at(logs), np.zeros((len(_SHIFTS), len(logs)))
        moved = self._hyperpriors(logs + _SHIFTS[:, None]) - self._hyperpriors(logs)
        for k in np.flatnonzero(self.free[1:]):
            own, factor = self.groups == k, np.exp(-2 * _SHIFTS)[:, None]
            shares, axes = np.linalg.eigh(point.projection[own][:, own])
            shares = shares.clip(0, 1 - 1e-14)
            growth = 1 - shares + factor * shares
            parts = (
                np.log(growth / factor) + (point.residuals[own] @ axes) ** 2 * (factor - 1) / growth
            )
            changes[:, k + 1] = parts.sum(axis=1) / 2 + moved[:, k + 1]
        shift, which = divmod(changes.argmin(), len(logs))
        return (
            logs + _SHIFTS[shift] * (np.arange(len(logs)) == which)
            if changes.min() < -0.01
            else None
        )

    def from_start(self, logs: Array) -> Array:
        """Return the peak that a start leads to, after leaps to any higher ones."""
        for _ in range(2 * len(logs)):
            logs = self._local(logs)
            cost, further = self.cost(logs), self._leap(logs)
            # A long leap magnifies the rounding error of its forecast, so it is checked.
            if further is None or not self.cost(further) < cost:
                break
            logs = further
        return logs
