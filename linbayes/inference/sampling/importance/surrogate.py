"""A quadratic in θ, log ν and log σ that approximates the log likelihood of very many rows.

One pass over the rows gives its gradient and Hessian. The resampling sampler draws its proposals
from the posterior under this surrogate, which costs nothing that grows with N.
"""

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import linalg, special

from linbayes.inference.sampling import sites
from linbayes.inference.sampling.chains import build_target, scale_names
from linbayes.inference.sampling.importance.terms import Term, differences
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU, Target
from linbayes.inference.sampling.sites import NormalFit, Sites
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.models.problem import Problem
from linbayes.runtime import Array


def _expand_batch(
    problem: Problem, fit: NormalFit, scales: Array, axes: list[int], batch: Batch
) -> Array:
    noise = Term(problem.assumptions.likelihood, *problem.standardize(batch))
    return noise.expand(fit, scales, axes)


class Surrogate:
    """The expansion about a trace's mean. The `high_leverage` rows keep their true density.

    It has two parts: sites on θ, with ν and σ integrated out, and a normal law for log ν and log σ
    given θ. It is not changed once built.
    """

    def __init__(
        self, problem: Problem, rows: Rows, high_leverage: tuple[Array, Array], trace: Array
    ) -> None:
        size, free, names = problem.size, problem.assumptions.free, scale_names(problem)
        flat = trace.reshape(-1, trace.shape[-1])
        self.problem, self.high_leverage = problem, high_leverage
        self.fit = NormalFit.of(flat[:, :size])
        self.scales = flat[:, size:].mean(axis=0)
        self.sigma = np.exp(self.scales[SIGMA])
        self.axes = axes = [k for k in (NU, SIGMA) if names[k] in free]
        # The first free scale may have a bound: ν from below, or else σ from above.
        self.side, self.bound = 1, np.log(max(free["nu"].lower, 1e-150)) if NU in axes else -np.inf
        if axes == [SIGMA] and np.isfinite(free["sigma"].upper):
            self.side, self.bound = -1, np.log(free["sigma"].upper)
        about, apart = (
            (self.fit, self.scales, axes),
            Term(problem.assumptions.likelihood, *high_leverage),
        )
        expand = partial(_expand_batch, problem, *about)
        table = rows.reduce_as_stored(expand, operator.add, "Expanding")
        table[:size, : 1 + size] -= apart.expand(*about)[:size, : 1 + size]
        gradient, hessian = table[:, 0], table[:, 1:]

        def remainder(point: Array) -> Array:
            laws = [log_scale_kernel(point[k], free[names[k]].form) for k in axes]
            return np.array([problem.count * point[SIGMA] - sum(laws)])

        rest = differences(remainder, self.scales, axes)
        hessian[size:, size:] += rest[:, 1:]
        at_bound = False
        if SIGMA in axes and gradient[-1] < 0 < rest[-1, 0]:
            # The rows' gradient is nearly exponential in log σ, so Newton's step is taken in logs.
            step = np.log(-gradient[-1] / rest[-1, 0])
            at_bound = self.side < 0 and self.scales[SIGMA] + step > self.bound
            rest[-1, 0] = rest[-1, 0] if at_bound else gradient[-1] * (step - 1)
        gradient[size:] += rest[:, 0]
        pressed = NU in axes and self._part_nu_at_bound(gradient, hessian)

        values, vectors = np.linalg.eigh(hessian[size:, size:])
        covariance = vectors / np.maximum(np.abs(values), 1) @ vectors.T
        self.root = np.linalg.cholesky(covariance)
        self.newton_step = -covariance @ gradient[size:]
        steps = self.newton_step[int(pressed) :]
        if NU in axes:
            steps /= max(1, np.abs(steps).max(initial=0))
        # Far from the mode, the cross terms are unreliable and would send θ far off.
        near = bool(np.abs(steps).max(initial=0) < 0.2 and not at_bound)
        cross = hessian[size:, :size] * near
        self.gain = -covariance @ cross
        marginal = (
            gradient[:size] + self.newton_step @ cross,
            hessian[:size, :size] + cross.T @ self.gain,
        )
        self.sites = sites.from_derivatives(self.fit.mean, *marginal)

    def _part_nu_at_bound(self, gradient: Array, hessian: Array) -> bool:
        """If the rows press ν against its bound, expand the rest there, with no ties to ν."""
        k, gap = self.problem.size, self.bound - self.scales[NU]
        if gap < -0.1 or gradient[k] + gap * hessian[k, k] < 5 * np.sqrt(abs(hessian[k, k])):
            return False
        others = np.arange(len(gradient)) != k
        gradient[others] += gap * hessian[k, others]
        hessian[k, others] = hessian[others, k] = 0
        return True

    def target(self, positions: Array) -> Target:
        """Return the surrogate posterior of θ and τ, for chains that are near the positions."""
        density = self.problem.assumptions.likelihood.given(np.exp(self.scales[NU]))
        z, sd = (part / self.sigma for part in self.fit.residuals(*self.high_leverage))
        single = Sites.of(
            *self.high_leverage, sites.secant_precision(density, z, sd), -density.tilt
        )
        reference = positions[:, : self.problem.size].mean(axis=0)
        build = partial(build_target, self.problem, reference, sigma_power=0, surrogate=True)
        if density.mixer is None:
            return build(exact=self.sites, approximate=single, loss=self.high_leverage)
        return build(exact=self.sites, latent=single)

    def with_fixed_scales(self, points: Array) -> Array:
        """Return the points with σ and ν at the values that the surrogate's chains keep."""
        size, points = self.problem.size, points.copy()
        points[:, size : size + TAU] = self.scales[:TAU]
        return points

    def _noise_scale_law(self, points: Array) -> tuple[Array, Array]:
        """Return the mean of the free log ν and log σ, and the log chance of being in range."""
        step = (points[:, : self.problem.size] - self.fit.mean) / self.sigma
        mean = self.scales[self.axes] + self.newton_step + step @ self.gain.T
        return mean, special.log_ndtr(
            self.side * (mean[:, :1] - self.bound) / self.root[:1, :1].ravel()
        )

    def draw_noise_scales(self, trace: Array, rngs: Sequence[np.random.Generator]) -> None:
        """Overwrite ν and σ in a trace with draws given θ."""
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
        total = (z * (z / 2 - self.sites.shift)).sum(axis=1) + (white**2).sum(axis=0) / 2
        return np.asarray(total + log_mass.sum(axis=1))

    def covers(self, trace: Array) -> bool:
        """Return whether draws from the surrogate lie where it was expanded, and as widely."""
        size = self.problem.size
        flat = trace.reshape(-1, trace.shape[-1])
        found = NormalFit.of(flat[:, :size])
        step = np.linalg.lstsq(found.root.T, found.mean - self.fit.mean)[0]
        widths = np.linalg.norm(found.root, axis=0) / np.linalg.norm(self.fit.root, axis=0)
        moved = np.abs(flat[:, size:].mean(axis=0) - self.scales)[self.axes]
        alike = np.abs(np.log(widths)).mean() < 0.4
        return bool(alike and step @ step < size and np.all(moved < 2 * self.root.diagonal()))
