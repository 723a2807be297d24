"""A normal law for θ and the free log scales together, fitted by Newton's method.

Each term is averaged over the current law, so a kink has a curvature, and the fixed point is nearly
the variational one (Opper and Archambeau 2009).
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import linalg

from linbayes.inference.sampling.chains import scale_names
from linbayes.inference.sampling.importance.terms import Term, differences
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU
from linbayes.inference.sampling.sites import NormalFit
from linbayes.models.data.indexed import Matrix
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.models.resistant import NORMAL_MAD
from linbayes.runtime import Array
from linbayes.triangles import cholesky, invert_upper, solve_upper

_MOST_STEPS = 12


@dataclass(frozen=True, eq=False)
class Energy:
    """The negative log posterior of θ and the log scales: the `noise`'s term, and the priors."""

    problem: Problem
    noise: Term

    @classmethod
    def of(cls, problem: Problem, rows: Matrix, response: Array) -> Self:
        """Return the energy of the standardised rows; under Gaussian noise, the reduced ones."""
        return cls(problem, Term(problem.assumptions.likelihood, rows, response))

    @cached_property
    def priors(self) -> list[tuple[Term, slice]]:
        """Each proper block's term, as a function of its own entries of θ, and those."""
        return [
            (Term(block.prior, -np.eye(len(block.scaling)), np.zeros(len(block.scaling)), k), span)
            for k, (block, span) in enumerate(self.problem.blocks, TAU)
            if block.prior.proper and len(block.scaling)
        ]

    @cached_property
    def laws(self) -> dict[int, Any]:
        """The hyperprior of each free scale, by its position."""
        free = self.problem.assumptions.free
        return {k: free[name] for k, name in enumerate(scale_names(self.problem)) if name in free}

    def of_scale(self, k: int, log_scale: Any) -> Any:
        """Return a free scale's hyperprior, with the normaliser N log σ or M log τ."""
        power = (
            (self.problem.count, 0)[k] if k < TAU else len(self.problem.blocks[k - TAU][0].scaling)
        )
        return power * log_scale - log_scale_kernel(log_scale, self.laws[k].form)

    def in_bounds(self, log_scales: Array) -> Any:
        """Return whether the scales, along the last axis, have any prior density."""
        scales, inside = np.exp(log_scales).T, np.ones(log_scales.shape[:-1], bool)
        for k, law in self.laws.items():
            inside &= (law.lower < scales[k]) & (scales[k] < law.upper)
        return inside

    def of_priors(self, points: Array) -> Array:
        """Return all but the noise's term, at each point."""
        theta, logs = points[:, : self.problem.size], points[:, self.problem.size :]
        total = self.problem.prior_rows.loss(theta)
        for term, span in self.priors:
            total += term.energies(np.hstack([theta[:, span], logs]))
        for k in self.laws:
            total += self.of_scale(k, logs[:, k])
        return np.where(self.in_bounds(logs), total, np.inf)

    def expand(self, fit: NormalFit, logs: Array) -> tuple[Array, Array]:
        """Return the gradient and Hessian over θ and the free log scales, averaged over `fit`."""
        size, free = self.problem.size, list(self.laws)
        gradient, hessian = np.zeros(size + len(free)), np.zeros((size + len(free),) * 2)
        for term, span in [(self.noise, slice(size)), *self.priors]:
            axes = [k for k in free if k == term.scale or (k, term.scale) == (NU, SIGMA)]
            table = term.expand(NormalFit(fit.mean[span], fit.root[:, span]), logs, axes)
            own = np.append(np.arange(size)[span], size + np.searchsorted(free, axes))
            units = np.where(own < size, np.exp(-logs[term.scale]), 1)
            gradient[own] += table[:, 0] * units
            hessian[own[:, None], own] += table[:, 1:] * units * units[:, None]
        for j, k in enumerate(free, size):
            slope, curvature = differences(partial(self.of_scale, k), logs[[k]], [0])[0]
            gradient[j] += slope
            hessian[j, j] += curvature
        for row, mean in self.problem.prior_rows:
            gradient[:size] += (row @ fit.mean - mean) * row
            hessian[:size, :size] += np.outer(row, row)
        return gradient, hessian


@dataclass(frozen=True, eq=False)
class JointNormal:
    """A normal law about the point `centre`, for the entries `moving` of it: θ and the free scales.

    With ξ standard normal, they are centre + ξ·`root`. The root is lower triangular, so the scales
    are driven by the last entries of ξ alone.
    """

    centre: Array
    moving: Any
    root: Array
    size: int

    @cached_property
    def padded_root(self) -> Array:
        """The root, with a column of zeros for each scale that is fixed."""
        padded = np.zeros((len(self.root), len(self.centre)))
        padded[:, self.moving] = self.root
        return padded

    def whitened(self, point: Array) -> Array:
        """Return a point's ξ."""
        return solve_upper(self.root.T, (point - self.centre)[self.moving])

    @property
    def of_theta(self) -> NormalFit:
        """The marginal law of θ."""
        return NormalFit(self.centre[: self.size], self.root[:, : self.size])


def _start(energy: Energy, theta: Array | None, nu: float) -> tuple[NormalFit, Array] | None:
    """Return a law for θ, by default about least squares on the bulk, and the log scales."""
    problem, noise, assumed = energy.problem, energy.noise, energy.problem.assumptions
    bulk = problem if problem.outliers is None else replace(problem, summary=problem.bulk)
    rows, target = bulk.reduced
    if (root := cholesky(rows.T @ rows, pivot=1e-5)) is None:
        return None
    inverse = invert_upper(root)
    theta = inverse @ (target @ rows @ inverse) if theta is None else theta
    residual, likelihood = noise.response - noise.rows @ theta, assumed.likelihood
    spread = sigma = float(np.sqrt(residual @ residual / problem.count))
    if not likelihood.quadratic:
        if problem.first and likelihood.tilt and likelihood.kink != (0, 0):
            (low, high), level = likelihood.kink, noise.rows[:, 0]
            theta[0] += (shift := np.quantile(residual / level, high / (high - low)))
            residual = residual - shift * level
        spread = sigma = float(np.median(np.abs(residual))) / NORMAL_MAD
        if sigma and likelihood.convex:
            clipped = residual.clip(-10 * spread, 10 * spread)
            sigma = float(clipped @ likelihood.slope(clipped / sigma)) / len(clipped)
    scales: list[Any] = [assumed.sigma if isinstance(assumed.sigma, float) else sigma, nu]
    for block, span in problem.blocks:
        sizes = np.abs(theta[span]).sum() / max(len(block.scaling), 1)
        scales.append(sizes if block.learned else block.tau or 1.0)
    return (NormalFit(theta, spread * inverse.T), np.log(scales)) if min(scales) > 0 else None


@np.errstate(all="ignore")
def fit_normal(energy: Energy, theta: Array | None = None, nu: float = 5.0) -> JointNormal | None:
    """Return the law, or None if Newton's method does not settle within the scales' bounds."""
    if (start := _start(energy, theta, nu)) is None:
        return None
    (fit, logs), size = start, energy.problem.size
    moving = np.append(np.arange(size), size + np.array(list(energy.laws), int))
    centre = np.append(fit.mean, logs)
    for _ in range(_MOST_STEPS):
        gradient, hessian = energy.expand(fit, centre[size:])
        factor = whole = cholesky(hessian, pivot=1e-7)
        if whole is None:  # far from the mode, each scale moves on its own
            scales = np.diag(np.abs(hessian.diagonal()[size:]))
            factor = cholesky(linalg.block_diag(hessian[:size, :size], scales), pivot=1e-7)
        if factor is None:
            return None
        white = solve_upper(factor, gradient, transposed=True)
        step = solve_upper(factor, white)
        centre[moving] -= step / max(1, 2 * np.abs(step[size:]).max(initial=0))
        found = JointNormal(centre.copy(), moving, invert_upper(factor).T, size)
        if not energy.in_bounds(centre[size:]):
            return None
        if whole is not None and white @ white < min(0.05 * len(white), 3):
            return found
        fit = found.of_theta
    return None
