"""The sampler for robust noise on wide data under one normal prior.

Its chain runs on the residuals alone (`kernels.residuals`). The coefficients, which are normal
given those, are drawn for all the kept iterations at once.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.kernels import residuals
from linbayes.inference.sampling.kernels.residuals import Dual
from linbayes.inference.sampling.kernels.state import NU, TAU, Target
from linbayes.inference.sampling.markov import MOST_WINDOWS, Observations, drifts, scatter
from linbayes.jit.pointers import energy_pointer, mixer_pointer
from linbayes.models.problem import Problem
from linbayes.runtime import Array, thread_map
from linbayes.triangles import length

_SWEEPS = 10
_MOST_THINNING = 8
_MOST_SPREAD = 100
"""A bound on the largest eigenvalue of the rows' inner products, over their harmonic mean.

One residual at a time takes about that many sweeps to move along the largest's direction.
"""
_CELLS_PER_SEGMENT = 500_000_000


@dataclass(frozen=True, eq=False)
class DualSampler:
    """Exact draws from a chain on the residuals."""

    name = "dual"

    chains: Chains
    rows: Array
    target: Target
    dual: Dual

    def advance(self, starts: Array, draws: int, thin: int) -> Array:
        """Return a trace of the residuals and log scales, from a row of those for each chain."""
        chains, noise = self.chains, self.chains.problem.assumptions.likelihood
        trace, count = np.empty((len(starts), draws, starts.shape[1])), len(self.rows)
        kernels = energy_pointer(noise.energy), mixer_pointer(noise.mixer)
        step = 1 + _CELLS_PER_SEGMENT // (_SWEEPS * thin * count * (count + 1000))
        for done in range(0, draws, step):
            segment = trace[:, done : done + step]

            def task(k: int, starts: Array = starts, segment: Array = segment) -> None:
                shape = noise.given(np.exp(starts[k, count + NU])).shape
                arguments = self.target, self.dual, starts[k], *kernels, shape, _SWEEPS * thin
                residuals.run(*arguments, chains.rngs[k], segment[k])

            thread_map(task, range(len(starts)), chains.threads)
            chains.bar.update(segment.shape[1] * thin)
            starts = segment[:, -1].copy()
        return trace

    def as_residuals(self, positions: Array) -> Array:
        """Return the residuals and the log scales at each position."""
        theta, scales = np.hsplit(positions, [self.rows.shape[1]])
        return np.hstack([self.dual.response - theta @ self.rows.T, scales])

    def as_positions(self, trace: Array) -> Array:
        """Draw θ given each fit, by correcting a draw from the prior (Bhattacharya et al. 2016)."""
        (count, size), first = self.rows.shape, self.chains.problem.first
        positions = np.empty((*trace.shape[:2], size + TAU + 1))
        level, columns = np.hsplit(self.rows, [first])
        gain = self.dual.inverse @ columns

        def task(k: int) -> None:
            fits, scales = self.dual.response - trace[k, :, :count], trace[k, :, count:]
            weights = self.chains.rngs[k].standard_normal((len(fits), size - first))
            weights *= np.exp(scales[:, [TAU]])
            weights += (fits - weights @ columns.T) @ gain
            intercept = (fits @ level - weights @ (columns.T @ level)) / np.vdot(level, level)
            np.concatenate([intercept, weights, scales], axis=1, out=positions[k])

        thread_map(task, range(len(trace)), self.chains.threads)
        return positions

    def draw(self, positions: Array, draws: int, thin: int) -> tuple[Self, Array]:
        """Return the sampler, and one iteration in every `thin`."""
        return self, self.as_positions(self.advance(self.as_residuals(positions), draws, thin))

    def can_thin(self, thin: int) -> bool:
        """Return whether keeping one iteration in `thin` is within the bound."""
        return thin <= _MOST_THINNING

    def retune(self, trace: Array) -> tuple[Self, Array]:
        """Return the sampler, which has nothing to tune, and its positions."""
        return self, trace[:, -1]


def suits(problem: Problem) -> bool:
    """Return whether the model is of this kind. Gross outliers would cost the fit its digits."""
    assumed = problem.assumptions
    normal = len(assumed.blocks) == 1 and (prior := assumed.blocks[0].prior).proper
    plain = not (problem.prior_rows or assumed.likelihood.quadratic) and problem.outliers is None
    return normal and prior.quadratic and plain and 2 < problem.count < problem.size


def warm_up(chains: Chains, data: Observations) -> tuple[DualSampler, Array] | None:
    """Return the sampler and its positions, or None if the rows are too much alike."""
    problem, rows, first = data.problem, data.rows, data.problem.first
    level = first * rows[:, 0] / (length(rows[:, 0]) or 1)
    columns = rows[:, first:] - np.outer(level, level @ rows[:, first:])
    values, vectors = (part[..., first:] for part in np.linalg.eigh(columns @ columns.T))
    if not (values[0] > 0 and values[-1] * np.mean(1 / values) < _MOST_SPREAD):
        return None
    inverse, response = vectors / values @ vectors.T, np.ascontiguousarray(data.response)
    noise = problem.assumptions.likelihood.given(4.0).draw(np.random.default_rng(0), (1000,))
    precision = float(np.ptp(np.quantile(noise, [0.2, 0.8])) / 2) ** -2
    surplus = columns.shape[1] - len(values)
    dual = Dual(response, level, inverse, inverse @ response, surplus, precision)
    target, _, start = data.start()
    sampler = DualSampler(chains, rows, target, dual)
    trace = sampler.as_residuals(scatter(chains, target, start))[:, None]
    for _ in range(MOST_WINDOWS):
        trace = sampler.advance(trace[:, -1].copy(), 40, 1)
        if not drifts(trace[..., len(rows) :]):
            break
    return sampler, sampler.as_positions(trace[:, -1:])[:, 0]
