"""The energy, or negative log posterior, in the parts that the sampler's moves need."""

from typing import Any

import numpy as np

from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit import linalg
from linbayes.jit.pointers import energy_at
from linbayes.models.families.base import Energy
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.runtime import Array, compilable


@compilable
def of_scale(target: Target, which: int, log_scale: float) -> float:
    """Return one hyperprior's energy, with the normaliser N log σ or M log τ."""
    if not target.lower[which] <= log_scale <= target.upper[which]:
        return np.inf
    total = log_scale * target.sigma_power if which == SIGMA else 0.0
    if which >= TAU:
        total = log_scale * (target.bounds[which - TAU + 1] - target.bounds[which - TAU])
    if target.free[which]:
        total -= log_scale_kernel(log_scale, target.forms[which])
    return float(total)


@compilable
def of_sites(
    target: Target, state: State, theta: Array, scales: Array, exact_only: bool, gradient: Any
) -> float:
    """Return the energy of all the sites, or of the exact ones; add to any `gradient`."""
    rows, bounds = target.site_rows, target.bounds
    work = target.site_response.copy()
    linalg.add_product(work, -1.0, rows, theta)
    total, inverse = 0.0, np.exp(-scales[SIGMA])
    for i in range(len(rows)):
        factor = inverse if i < target.first_prior else 1.0
        z, included = work[i] * factor, target.site_exact[i] if exact_only else 1.0
        total += included * z * (state.row_precision[i] * z / 2 - target.site_shift[i])
        work[i] = included * (state.row_precision[i] * z - target.site_shift[i]) * factor
    if gradient is not None:
        linalg.add_transposed(gradient, -1.0, rows, work)
    for k in range(-1, len(bounds) - 1):  # the flat entries come before block 0
        if k >= 0 and exact_only and target.loss_prior[k]:
            continue
        start, factor = (0, 1.0) if k < 0 else (bounds[k], np.exp(-scales[TAU + k]))
        for j in range(start, bounds[k + 1]):
            z = theta[j] * factor
            total += z * (state.prior_precision[j] * z / 2 - state.prior_shift[j])
            if gradient is not None:
                gradient[j] += (state.prior_precision[j] * z - state.prior_shift[j]) * factor
    return total


@compilable
def of_residuals(
    target: Target, state: State, noise: Energy, residual: Array, scales: Array
) -> float:
    """Return the energy of the loss rows, given their residuals."""
    values = residual[: target.loss_response.size]
    return noise(values, np.exp(-scales[SIGMA]), state.noise_shape, np.empty(values.size))


@compilable
def add_row_gradient(
    target: Target, state: State, noise: Energy, theta: Array, gradient: Array
) -> None:
    """Add the gradient of the loss rows' energy, in one pass over them."""
    length, inverse = target.tiles.shape[2], np.exp(-state.scales[SIGMA])
    single, double = np.zeros(2 * theta.size + length, np.float32), np.empty((2, length))
    step, part, work = single[: theta.size], single[theta.size : -length], single[-length:]
    residual, slope = double[0], double[1]
    for j in range(theta.size):
        step[j] = (theta[j] - target.reference[j]) * inverse
    for k in range(len(target.tiles)):
        linalg.add_transposed(work, 1.0, target.single_tiles[k], step)
        for i in range(length):
            residual[i] = target.reference_residual[k, i] * inverse - work[i]
        noise(residual, 1.0, state.noise_shape, slope)
        for i in range(length):
            work[i] = slope[i]
        linalg.add_product(part, 1.0, target.single_tiles[k], work)
        for i in range(length):
            work[i] = 0
        for j in range(theta.size):
            gradient[j] -= part[j] * inverse
            part[j] = 0


@compilable
def of_weights(target: Target, theta: Array, scales: Array, gradient: Any) -> float:
    """Return the energy of the priors whose sites are not exact; add to any `gradient`."""
    total = 0.0
    for k in range(len(target.energies)):
        if target.loss_prior[k]:
            start, stop = target.bounds[k], target.bounds[k + 1]
            inverse, slope = np.exp(-scales[TAU + k]), np.empty(stop - start)
            prior = energy_at(target.energies[k])
            total += prior(theta[start:stop], inverse, target.prior_shapes[k], slope)
            if gradient is not None:
                for j in range(start, stop):
                    gradient[j] += slope[j - start] * inverse
    return total


@compilable
def find_residuals(target: Target, theta: Array, residual: Array) -> None:
    """Write the residuals at θ, laid out as in `State.residual`."""
    split, start, length = target.loss_response.size, target.first_observed, target.tiles.shape[2]
    fitted = np.zeros(len(target.tiles) * length)
    for k in range(len(target.tiles)):
        linalg.add_transposed(fitted[k * length :], 1.0, target.tiles[k], theta)
    for i in range(split):
        residual[i] = target.loss_response[i] - fitted[i]
    for i in range(start, target.first_prior):
        residual[split + i - start] = target.site_response[i]
    linalg.add_product(residual[split:], -1.0, target.site_rows[start : target.first_prior], theta)


@compilable
def total(
    target: Target, state: State, noise: Energy, theta: Array, scales: Array, residual: Array
) -> float:
    """Return the energy given ν and the latent precisions, at a θ whose residuals are known."""
    found = of_scale(target, SIGMA, scales[SIGMA]) + of_weights(target, theta, scales, None)
    for which in range(TAU, scales.size):
        found += of_scale(target, which, scales[which])
    found += of_sites(target, state, theta, scales, True, None)
    return found + of_residuals(target, state, noise, residual, scales)
