"""Moves of the residuals r and the scales, for wide data under one normal prior.

With the coefficients integrated out, the fit f = t − r has the energy fᵀAf/2τ² + n log τ, where A
is the inverse of the rows' inner products, apart from the intercept's direction, and n is its rank.
So a sweep over r costs N², and nothing is factored. Each scale moves both alone and with its
vector, σ with r and τ with f, so that no funnel traps the chain.
"""

from typing import NamedTuple

import numpy as np

from linbayes.inference.sampling.kernels import energy
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU, Target
from linbayes.jit import linalg
from linbayes.jit.borrowing import borrow
from linbayes.models.families.base import Energy, Mixer
from linbayes.runtime import Array, compilable, compiled

_ROUNDS = 4
"""Rounds of the scales' moves in a sweep. They cost N each, and the scales mix slowest."""
_STRETCHES = 2


class Dual(NamedTuple):
    """The problem in the space of the rows."""

    response: Array
    level: Array
    """The intercept's column at unit length, or zeros."""
    inverse: Array
    """A."""
    pull: Array
    """A·t."""
    surplus: int
    """The number of weights, less n."""
    noise_precision: float
    """Roughly that of the standard noise. It shapes the proposals alone."""


@compilable
def _of_scales(target: Target, dual: Dual, log_sigma: float, log_tau: float, q: float) -> float:
    """Return the energy but for the noise's loss and ν's prior, where q = fᵀAf."""
    total = energy.of_scale(target, SIGMA, log_sigma) + energy.of_scale(target, TAU, log_tau)
    return float(total - dual.surplus * log_tau + q * np.exp(-2 * log_tau) / 2)


@compilable
def _sweep(
    target: Target,
    dual: Dual,
    r: Array,
    g: Array,
    scales: Array,
    noise: Energy,
    mixer: Mixer,
    shape: Array,
    rng: np.random.Generator,
) -> None:
    """Update each residual, and g = A·f with it, from its conditional law were the noise normal.

    That is exact given a mixture's latent precisions. For other noise they are random, and the
    draw is a proposal.
    """
    factor, precision = np.exp(-scales[SIGMA]), np.exp(-2 * scales[TAU])
    z, latent, value, slope = np.empty(r.size), np.empty(r.size), np.empty(1), np.empty(1)
    for i in range(r.size):
        z[i], latent[i] = r[i] * factor, rng.standard_exponential() * dual.noise_precision
    mixer(z, shape, rng, latent)
    for i in range(r.size):
        h, gradient = latent[i] * factor**2, (latent[i] * z[i] + target.tilt) * factor
        total = dual.inverse[i, i] * precision + h
        step = (g[i] * precision - gradient + np.sqrt(total) * rng.standard_normal()) / total
        if target.reweight:
            value[0] = r[i]
            rise = -noise(value, factor, shape, slope) - step * (gradient + h * step / 2)
            value[0] += step
            if not rise + noise(value, factor, shape, slope) < rng.standard_exponential():
                continue
        r[i] += step
        for j in range(r.size):
            g[j] -= step * dual.inverse[i, j]


@compilable
def _long_step(rng: np.random.Generator) -> float:
    """Return a step in a log scale, whose own scale is between 0.1 and 2."""
    return float(rng.standard_normal() * 0.1 * 20 ** rng.random())


@compilable
def _stretch_residuals(
    target: Target, dual: Dual, r: Array, g: Array, scales: Array, rng: np.random.Generator
) -> float:
    """Move σ with r/σ fixed, while τ follows the size of f, and then τ alone. Return q."""
    q = across = own = 0.0
    for i in range(r.size):
        q += (dual.response[i] - r[i]) * g[i]
        across += r[i] * g[i]
        own += r[i] * (dual.pull[i] - g[i])
    start, first = scales[SIGMA], q
    current = _of_scales(target, dual, start, scales[TAU], q)
    for attempt in range(2 * _STRETCHES):
        step = 0.0 if attempt % 2 or not target.free[SIGMA] else _long_step(rng)
        cut = -np.expm1(scales[SIGMA] + step - start)
        moved, log_tau = first + cut * (2 * across + cut * own), scales[TAU]
        if target.free[TAU]:
            log_tau += np.log(moved / q) / 2 if step else rng.normal(0, 1.7 / np.sqrt(r.size))
        proposed = _of_scales(target, dual, scales[SIGMA] + step, log_tau, moved)
        if proposed - current - r.size * step < rng.standard_exponential():
            scales[SIGMA], scales[TAU], q, current = scales[SIGMA] + step, log_tau, moved, proposed
    kept = np.exp(scales[SIGMA] - start)
    for i in range(r.size):
        r[i], g[i] = kept * r[i], kept * g[i] + (1 - kept) * dual.pull[i]
    return q


@compilable
def _move_given_noise(
    target: Target,
    dual: Dual,
    r: Array,
    g: Array,
    q: float,
    scales: Array,
    noise: Energy,
    shape: Array,
    rng: np.random.Generator,
) -> None:
    """Move σ and ν alone, the intercept, and τ with f/τ fixed while σ follows the size of r."""
    moved, slope, current = np.empty(r.size), np.empty(r.size), np.inf
    rank, intercept = target.bounds[1] - target.bounds[0] - dual.surplus, TAU + 1
    for which in range(-1, intercept + 1):  # −1 measures the current point
        if SIGMA <= which <= TAU and not target.free[which]:
            continue
        log_sigma, log_nu, log_tau = scales[SIGMA], scales[NU], scales[TAU]
        shift = 2 * np.exp(log_sigma) * rng.standard_normal() * (which == intercept)
        step, along = _long_step(rng) if which == TAU else 0.0, 0.0
        growth, before, after = np.expm1(step), 0.0, 0.0
        for i in range(r.size):
            along += (dual.response[i] - r[i]) * dual.level[i]
        for i in range(r.size):
            fit = dual.response[i] - r[i] - along * dual.level[i]
            moved[i] = r[i] + shift * dual.level[i] - growth * fit
            before, after = before + r[i] ** 2, after + moved[i] ** 2
        if which == SIGMA:
            log_sigma += rng.normal(0, 2 / np.sqrt(r.size))
        elif which == NU:
            log_nu += rng.normal(0, 10 / np.sqrt(r.size + 50))
        elif which == TAU and target.free[SIGMA]:
            log_sigma += np.log(after / before) / 2
        proposed = _of_scales(target, dual, log_sigma, log_tau + step, q * (1 + growth) ** 2)
        if target.free[NU]:
            shape[0] = np.exp(log_nu)
            proposed += energy.of_scale(target, NU, log_nu)
        proposed += noise(moved, np.exp(-log_sigma), shape, slope)
        if proposed - current - rank * step < rng.standard_exponential():
            scales[SIGMA], scales[NU], scales[TAU] = log_sigma, log_nu, log_tau + step
            current, q = proposed, q * (1 + growth) ** 2
            for i in range(r.size):
                r[i], g[i] = moved[i], g[i] * (1 + growth)
    if target.free[NU]:
        shape[0] = np.exp(scales[NU])


@compiled
def run(
    target: Target,
    dual: Dual,
    start: Array,
    noise: Energy,
    mixer: Mixer,
    shape: Array,
    sweeps: int,
    rng: np.random.Generator,
    trace: Array,
) -> None:
    """From `start`, write r and the log scales to each row of `trace`, `sweeps` apart."""
    target, dual, count = borrow(target), borrow(dual), dual.response.size
    r, scales = start[:count].copy(), start[count:].copy()
    for k in range(len(trace)):
        g = dual.pull.copy()
        linalg.add_product(g, -1.0, dual.inverse, r)
        for _ in range(sweeps):
            _sweep(target, dual, r, g, scales, noise, mixer, shape, rng)
            for _ in range(_ROUNDS):
                q = _stretch_residuals(target, dual, r, g, scales, rng)
                _move_given_noise(target, dual, r, g, q, scales, noise, shape, rng)
        linalg.assign(trace[k, :count], r)
        linalg.assign(trace[k, count:], scales)
