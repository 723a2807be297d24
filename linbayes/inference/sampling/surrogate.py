"""A quadratic in θ, log ν and log σ that stands in for the likelihood of very many rows."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from scipy import linalg, special

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.kernels.state import NU, SCALES, SIGMA, TAU
from linbayes.inference.sampling.sites import Cloud, Sites
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_STEP = 1e-3


def _differences(function: Callable[[Array], Array], point: Array, axes: list[int]) -> Array:
    """Return a vector function's derivatives along the axes, then entry 0's second ones."""
    steps = _STEP * np.eye(len(point))[axes]
    middle = function(point)
    above, below = (np.array([function(point + sign * step) for step in steps]) for sign in (1, -1))
    above, below = above.reshape(-1, len(middle)), below.reshape(-1, len(middle))
    second = np.diag(above[:, 0] + below[:, 0] - 2 * middle[0])
    if len(axes) == 2:
        both = function(point + steps.sum(axis=0)) + function(point - steps.sum(axis=0))
        second[0, 1] = second[1, 0] = (both[0] - 2 * middle[0] - second.trace()) / 2
    return np.hstack([(above - below) / (2 * _STEP), second / _STEP**2])


def _expand(
    problem: Problem, cloud: Cloud, scales: Array, axes: list[int], rows: Array, response: Array
) -> Array:
    """Return some rows' [gradient, Hessian] over θ/σ and the free log scales, without N log σ."""
    likelihood, size, sigma = problem.assumptions.likelihood, problem.size, np.exp(scales[SIGMA])
    residual, sd = cloud.residuals(rows, response)
    density = likelihood.given(np.exp(scales[NU]))
    gradient, hessian = sites.expansion(density, rows, residual / sigma, sd / sigma)
    either_side = np.concatenate([residual - sd, residual + sd])

    def energy_and_gradient(point: Array) -> Array:
        slope, factor = np.empty_like(either_side), np.exp(-point[SIGMA])
        shape = likelihood.given(np.exp(point[NU])).shape
        energy = likelihood.energy(either_side, factor, shape, slope)
        return np.append(energy / 2, -slope.reshape(2, -1).mean(axis=0) @ rows * factor * sigma)

    across = _differences(energy_and_gradient, scales, axes)
    return np.vstack([np.column_stack([gradient, hessian, across[:, 1 : 1 + size].T]), across])


def _expand_batch(
    problem: Problem, cloud: Cloud, scales: Array, axes: list[int], batch: Batch
) -> Array:
    return _expand(problem, cloud, scales, axes, *problem.standardize(batch))


class Surrogate:
    """The expansion about a trace's mean, from one pass. `own` rows are kept as they are.

    It is held as sites on θ, with ν and σ integrated out, and a normal law for those two given θ.
    """

    def __init__(
        self, problem: Problem, rows: Rows, own: tuple[Array, Array], trace: Array
    ) -> None:
        size, free = problem.size, problem.assumptions.free
        flat = trace.reshape(-1, trace.shape[-1])
        self.problem, self.own, self.cloud = problem, own, Cloud.of(flat[:, :size])
        self.scales = flat[:, size:].mean(axis=0)
        self.sigma = np.exp(self.scales[SIGMA])
        self.axes = axes = [k for k in (NU, SIGMA) if SCALES[k] in free]
        # The first free scale may have a bound: ν from below, or else σ from above.
        self.side, self.bound = 1, np.log(max(free["nu"].lower, 1e-150)) if NU in axes else -np.inf
        if axes == [SIGMA] and np.isfinite(free["sigma"].upper):
            self.side, self.bound = -1, np.log(free["sigma"].upper)
        about = problem, self.cloud, self.scales, axes
        table = rows.reduce(partial(_expand_batch, *about), operator.add, "Expanding")
        table[:size, : 1 + size] -= _expand(*about, *own)[:size, : 1 + size]
        gradient, hessian = table[:, 0], table[:, 1:]

        def remainder(point: Array) -> Array:
            laws = [log_scale_kernel(point[k], free[SCALES[k]].form) for k in axes]
            return np.array([problem.count * point[SIGMA] - sum(laws)])

        rest = _differences(remainder, self.scales, axes)
        hessian[size:, size:] += rest[:, 1:]
        pressed = False
        if SIGMA in axes and gradient[-1] < 0 < rest[-1, 0]:
            # The rows' pull is nearly exponential in log σ, so Newton's step is taken in logs.
            step = np.log(-gradient[-1] / rest[-1, 0])
            pressed = self.side < 0 and self.scales[SIGMA] + step > self.bound
            rest[-1, 0] = rest[-1, 0] if pressed else gradient[-1] * (step - 1)
        gradient[size:] += rest[:, 0]

        values, vectors = np.linalg.eigh(hessian[size:, size:])
        covariance = vectors / np.maximum(np.abs(values), 1) @ vectors.T
        self.root = np.linalg.cholesky(covariance)
        self.shift = -covariance @ gradient[size:]
        if NU in axes:
            self.shift /= max(1, abs(self.shift[0]))
        # Far from the mode, the cross terms say little and would throw θ.
        self.near = bool(np.abs(self.shift).max(initial=0) < 0.2 and not pressed)
        cross = hessian[size:, :size] * self.near
        self.gain = -covariance @ cross
        marginal = gradient[:size] + self.shift @ cross, hessian[:size, :size] + cross.T @ self.gain
        self.sites = sites.stand_ins(self.cloud.mean, *marginal)

    def aim(self, chains: Chains) -> None:
        """Make the chains sample θ and τ from the surrogate posterior."""
        density = self.problem.assumptions.likelihood.given(np.exp(self.scales[NU]))
        z, sd = (part / self.sigma for part in self.cloud.residuals(*self.own))
        own = Sites.of(*self.own, sites.secant_precision(density, z, sd), -density.tilt)
        exact, none = len(self.sites.rows), Sites.of(own.rows[:0], own.response[:0])
        if density.mixer is None:
            chains.aim(self.sites.join(own), none, self.own, count=0, exact=exact)
        else:
            chains.aim(self.sites, own, count=0, exact=exact)
        self.place(chains, chains.positions)

    def place(self, chains: Chains, points: Array) -> None:
        """Put the chains at the points, but for σ and ν, which the surrogate holds still."""
        size = self.problem.size
        chains.positions = points.copy()
        chains.positions[:, size : size + TAU] = self.scales[:TAU]

    def _noise_scale_law(self, points: Array) -> tuple[Array, Array]:
        """Return the mean of the free log ν and log σ, and the log chance of being in range."""
        step = (points[:, : self.problem.size] - self.cloud.mean) / self.sigma
        mean = self.scales[self.axes] + self.shift + step @ self.gain.T
        return mean, special.log_ndtr(
            self.side * (mean[:, :1] - self.bound) / self.root[:1, :1].ravel()
        )

    def draw_noise_scales(self, trace: Array, rngs: Sequence[np.random.Generator]) -> None:
        """Fill in ν and σ given θ."""
        for points, rng in zip(trace, rngs, strict=True):
            mean, log_mass = self._noise_scale_law(points)
            z = rng.standard_normal(mean.shape)
            tail = log_mass - rng.standard_exponential(log_mass.shape)
            z[:, :1] = -self.side * special.ndtri_exp(tail)
            points[:, [self.problem.size + k for k in self.axes]] = mean + z @ self.root.T

    def energy(self, points: Array) -> Array:
        """Return the energy of the sites on θ and of ν and σ given θ."""
        size = self.problem.size
        z = (self.sites.response - points[:, :size] @ self.sites.rows.T) / self.sigma
        mean, log_mass = self._noise_scale_law(points)
        gaps = points[:, [size + k for k in self.axes]] - mean
        white = linalg.solve_triangular(self.root, gaps.T, lower=True)
        total = (z * (z / 2 - self.sites.pull)).sum(axis=1) + (white**2).sum(axis=0) / 2
        return np.asarray(total + log_mass.sum(axis=1))

    def covers(self, trace: Array) -> bool:
        """Return whether draws from the surrogate lie where it was expanded, and as widely."""
        size = self.problem.size
        flat = trace.reshape(-1, trace.shape[-1])
        found = Cloud.of(flat[:, :size])
        step = np.linalg.lstsq(found.spread.T, found.mean - self.cloud.mean)[0]
        widths = np.linalg.norm(found.spread, axis=0) / np.linalg.norm(self.cloud.spread, axis=0)
        moved = np.abs(flat[:, size:].mean(axis=0) - self.scales)[self.axes]
        alike = np.abs(np.log(widths)).mean() < 0.4
        return bool(alike and step @ step < size and np.all(moved < 2 * self.root.diagonal()))
