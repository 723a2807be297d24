"""The negative log posterior, in the parts that the sampler's moves need."""

import numpy as np

from linbayes.inference.sampling import native
from linbayes.inference.sampling.state import SIGMA, TAU, State, Target
from linbayes.models.families.base import Energy
from linbayes.models.hyperpriors import log_scale_kernel
from linbayes.runtime import Array, compiled

_log_scale_kernel = compiled(log_scale_kernel)
# A run of rows this large is still in cache when the gradient reads it again.
_CELLS = 16_384


@compiled
def of_scales(target: Target, scales: Array) -> float:
    """Return the hyperpriors' energy, with the normalisers N log σ and M log τ."""
    width = target.site_rows.shape[1] - target.first
    total = target.count * scales[SIGMA] + width * scales[TAU]
    for k in range(scales.size):
        if scales[k] < target.lower[k]:
            return np.inf
        if target.forms[k, 0] != 0:
            total -= _log_scale_kernel(scales[k], target.forms[k])
    return float(total)


@compiled
def of_sites(
    target: Target, state: State, theta: Array, scales: Array, exact_only: bool, gradient: Array
) -> float:
    """Return the energy of all the sites, or of the exact ones; add to `gradient` unless empty."""
    rows, first = target.site_rows, target.first
    work = target.site_response.copy()
    native.add_product(work, -1.0, rows, theta)
    total, inverse = 0.0, np.exp(-scales[SIGMA])
    for i in range(len(rows)):
        factor = inverse if i < len(rows) - target.anchored else 1.0
        z, share = work[i] * factor, target.site_exact[i] if exact_only else 1.0
        total += share * z * (state.row_precision[i] * z / 2 - state.row_pull[i])
        work[i] = share * (state.row_precision[i] * z - state.row_pull[i]) * factor
    if gradient.size:
        native.add_transposed(gradient, -1.0, rows, work)
    inverse = np.exp(-scales[TAU])
    for j in range(first if exact_only and target.smooth_prior else theta.size):
        factor = inverse if j >= first else 1.0
        z = theta[j] * factor
        total += z * (state.prior_precision[j] * z / 2 - state.prior_pull[j])
        if gradient.size:
            gradient[j] += (state.prior_precision[j] * z - state.prior_pull[j]) * factor
    return total


@compiled
def of_residuals(
    target: Target, state: State, noise: Energy, residual: Array, scales: Array
) -> float:
    """Return the energy of `target.rows`, given their residuals."""
    judged = residual[: len(target.rows)]
    return noise(judged, np.exp(-scales[SIGMA]), state.noise_shape, np.empty(judged.size))


@compiled
def add_row_gradient(
    target: Target, state: State, noise: Energy, theta: Array, gradient: Array
) -> None:
    """Add the gradient of the energy of `target.rows`, in one pass over them."""
    step, inverse = max(16, _CELLS // theta.size), np.exp(-state.scales[SIGMA])
    slope = np.empty(step)
    for start in range(0, len(target.rows), step):
        rows = target.rows[start : start + step]
        residual = target.response[start : start + step].copy()
        native.add_product(residual, -1.0, rows, theta)
        noise(residual, inverse, state.noise_shape, slope)
        native.add_transposed(gradient, -inverse, rows, slope)


@compiled
def of_weights(
    target: Target, prior: Energy, theta: Array, scales: Array, gradient: Array
) -> float:
    """Return the prior's energy, unless its sites are exact; add to `gradient` unless empty."""
    if not target.smooth_prior:
        return 0.0
    inverse, slope = np.exp(-scales[TAU]), np.empty(theta.size)
    total = prior(theta[target.first :], inverse, target.prior_shape, slope)
    for j in range(target.first, gradient.size):
        gradient[j] += slope[j - target.first] * inverse
    return total


@compiled
def find_residuals(target: Target, theta: Array, residual: Array) -> None:
    """Write the residuals at θ, laid out as in `State.residual`."""
    split, start = len(target.rows), target.observed
    stop = len(target.site_rows) - target.anchored
    for i in range(split):
        residual[i] = target.response[i]
    for i in range(start, stop):
        residual[split + i - start] = target.site_response[i]
    native.add_product(residual, -1.0, target.rows, theta)
    native.add_product(residual[split:], -1.0, target.site_rows[start:stop], theta)


@compiled
def total(
    target: Target,
    state: State,
    noise: Energy,
    prior: Energy,
    theta: Array,
    scales: Array,
    residual: Array,
) -> float:
    """Return the whole energy given the latent precisions, at a θ whose residuals are known."""
    none = np.empty(0)
    return (
        of_scales(target, scales)
        + of_sites(target, state, theta, scales, True, none)
        + of_residuals(target, state, noise, residual, scales)
        + of_weights(target, prior, theta, scales, none)
    )
