"""One iteration of the Markov chain, compiled. Each move leaves the posterior exactly invariant.

It draws the latent precisions, and then moves θ: by a Gaussian draw if all sites are exact, and
otherwise by split HMC, which solves the sites' part of the motion exactly (Shahbaba et al. 2014).
The scales move both with θ fixed and with θ following them (interweaving; Yu and Meng 2011), so
that no funnel traps the chain. ξ is θ whitened by the sites' Gaussian; see `conditional`.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.blockwise import move_blocks
from linbayes.inference.sampling.kernels.collapsed import move_scales
from linbayes.inference.sampling.kernels.conditional import CovarianceRoot
from linbayes.inference.sampling.kernels.state import LEAPFROG, NU, SIGMA, TAU, State, Target
from linbayes.inference.sampling.kernels.steps import accepts, propose
from linbayes.inference.sampling.kernels.swaps import swap_scales
from linbayes.inference.sampling.kernels.sweep import sweep
from linbayes.jit.borrowing import borrow
from linbayes.jit.linalg import assign
from linbayes.jit.pointers import energy_at, mixer_at
from linbayes.models.families.base import Energy, Mixer
from linbayes.runtime import Array, compilable, compiled

_MOST_LEAPFROG_STEPS = 48


@compilable
def _combine(a: float, x: Array, b: float, y: Array) -> Array:
    out = np.empty(x.size)
    for i in range(x.size):
        out[i] = a * x[i] + b * y[i]
    return out


@compilable
def _half_square(x: Array) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * x[i]
    return total / 2


@compilable
def _normals(rng: np.random.Generator, size: int) -> Array:
    out = np.empty(size)
    for i in range(size):
        out[i] = rng.standard_normal()
    return out


@compilable
def _whitened(target: Target, state: State, root: CovarianceRoot, scales: Array) -> Array:
    """Return the ξ of the current θ."""
    position = np.zeros(state.theta.size)
    energy.of_sites(target, state, state.theta, scales, False, position)
    conditional.apply(target.site_rows, root, position, True)
    return position


@compilable
def _moved(target: Target, state: State, root: CovarianceRoot, start: Array, end: Array) -> Array:
    """Return the θ whose ξ is `end`, where that of the current θ is `start`."""
    step = _combine(1.0, end, -1.0, start)
    conditional.apply(target.site_rows, root, step, False)
    return _combine(1.0, state.theta, 1.0, step)


@compilable
def redraw_latents(
    target: Target, state: State, noise: Energy, noise_mixer: Mixer, rng: np.random.Generator
) -> None:
    """Draw the rows' and the weights' latent precisions."""
    precision = state.row_precision[target.first_latent : target.first_prior]
    residual = state.residual[state.residual.size - precision.size :]
    z = _combine(np.exp(-state.scales[SIGMA]), residual, 0.0, residual)
    if target.reweight:
        noise(z, 1.0, state.noise_shape, precision)
        for i in range(z.size):
            precision[i] = max((precision[i] - target.tilt) / z[i], 1e-300) if z[i] else 1.0
    else:
        noise_mixer(z, state.noise_shape, rng, precision)
    for k in range(len(target.energies)):
        if target.mixture_prior[k]:
            if target.spike_moves[k]:
                sweep(target, state, k, rng)
            start, stop = target.bounds[k], target.bounds[k + 1]
            weights, mixer = state.theta[start:stop], mixer_at(target.mixers[k])
            z = _combine(np.exp(-state.scales[TAU + k]), weights, 0.0, weights)
            mixer(z, target.prior_shapes[k], rng, state.prior_precision[start:stop])
    # The wide form needs a proper prior on each flat coefficient b. Draw an auxiliary variable from
    # a normal about b: given that, b has a normal prior, and its marginal is unchanged.
    for j in range(target.first):
        weight = state.prior_precision[j]
        state.prior_shift[j] = weight * state.theta[j] + np.sqrt(weight) * rng.standard_normal()


@compilable
def slice_scale(
    target: Target,
    state: State,
    which: int,
    kernel: Energy,
    values: Array,
    shape: Array,
    rng: np.random.Generator,
) -> None:
    """Slice-sample τ given the weights, or σ and ν given the residuals; latents integrated out."""
    slope = np.empty(values.size)
    for k in range(len(state.directions)):
        along, along_nu = state.directions[k, which], state.directions[k, NU]
        if along == 0 and (which != SIGMA or along_nu == 0):
            continue
        step, low, high, ceiling = 0.0, 0.0, 0.0, 0.0
        # Attempt 0 measures the current point, and the last one returns to it.
        for attempt in range(100):
            step = low + (high - low) * rng.random() if 0 < attempt < 99 else 0.0
            scale, nu = state.scales[which] + step * along, state.scales[NU] + step * along_nu
            found = energy.of_scale(target, which, scale)
            if along_nu != 0:
                shape[0] = np.exp(nu)
                found += energy.of_scale(target, NU, nu)
            found += kernel(values, np.exp(-scale), shape, slope)
            if attempt == 0:
                ceiling, low = found + rng.standard_exponential(), -rng.random()
                high = low + 1
            elif found <= ceiling:
                break
            else:
                low, high = (step, high) if step < 0 else (low, step)
        state.squared_steps[which] += (step * along) ** 2
        state.scales[which] += step * along
        state.scales[NU] += step * along_nu


@compilable
def slice_taus(target: Target, state: State, rng: np.random.Generator) -> None:
    """Slice-sample each free τ given its weights."""
    for k in range(len(target.energies)):
        if target.free[TAU + k]:
            prior = energy_at(target.energies[k])
            weights = state.theta[target.bounds[k] : target.bounds[k + 1]]
            slice_scale(target, state, TAU + k, prior, weights, target.prior_shapes[k], rng)


@compilable
def _transport_scales(
    target: Target,
    state: State,
    noise: Energy,
    products: Array,
    root: CovarianceRoot,
    rate: float,
    rng: np.random.Generator,
) -> CovarianceRoot:
    """Move the scales with ξ fixed, so that θ follows them."""
    tries = state.transported.size
    if not tries:
        return root
    position = _whitened(target, state, root, state.scales)
    current = energy.total(target, state, noise, state.theta, state.scales, state.residual)
    residual = np.empty(state.residual.size)
    for _ in range(tries):
        which, scales = propose(target, state, rng)
        moved = conditional.factorise(target, state, products, scales)
        theta = _moved(target, state, moved, _whitened(target, state, moved, scales), position)
        energy.find_residuals(target, theta, residual)
        proposed = energy.total(target, state, noise, theta, scales, residual)
        rise = proposed - current + moved.half_log_det - root.half_log_det
        if accepts(state, which, rise, rate, rng):
            root, current = moved, proposed
            assign(state.theta, theta)
            assign(state.scales, scales)
            assign(state.residual, residual)
    return root


@compilable
def _move_theta(
    target: Target,
    state: State,
    noise: Energy,
    root: CovarianceRoot,
    rate: float,
    rng: np.random.Generator,
) -> None:
    start = _whitened(target, state, root, state.scales)
    momentum = _normals(rng, state.theta.size)
    if target.all_exact:
        assign(state.theta, _moved(target, state, root, start, momentum))
        energy.find_residuals(target, state.theta, state.residual)
        return

    before = energy.total(target, state, noise, state.theta, state.scales, state.residual)
    before += _half_square(momentum)
    # Under the sites alone, the motion is a rotation, and a quarter turn gives an independent draw.
    # Turning a little further offsets the correlation that rejections add.
    angle, step = 1.45 + 0.6 * rng.random(), np.exp(state.log_steps[LEAPFROG])
    steps = max(1, int(min(1.75 / step + rng.random(), _MOST_LEAPFROG_STEPS)))
    step = min(angle / steps, 2 * step)
    position = start
    for k in range(steps + 1):
        turn = step if 0 < k < steps else step / 2
        cos, sin = np.cos(turn), np.sin(turn)
        position, momentum = (
            _combine(cos, position, sin, momentum),
            _combine(cos, momentum, -sin, position),
        )
        theta = _moved(target, state, root, start, position)
        if k < steps:
            gradient = np.zeros(theta.size)
            energy.add_row_gradient(target, state, noise, theta, gradient)
            energy.of_sites(target, state, theta, state.scales, True, gradient)
            energy.of_weights(target, theta, state.scales, gradient)
            conditional.apply(target.site_rows, root, gradient, True)
            momentum = _combine(1.0, momentum, step, _combine(1.0, position, -1.0, gradient))

    residual = np.empty(state.residual.size)
    energy.find_residuals(target, theta, residual)
    after = energy.total(target, state, noise, theta, state.scales, residual)
    if accepts(state, LEAPFROG, after + _half_square(momentum) - before, rate, rng):
        assign(state.theta, theta)
        assign(state.residual, residual)


@compiled
def run(
    target: Target,
    state: State,
    noise: Energy,
    noise_mixer: Mixer,
    rng: np.random.Generator,
    rate: float,
    trace: Array,
) -> None:
    """Iterate once for each row of `trace`, and write θ and the log scales there.

    Step sizes adapt at `rate`, which is 0 after warm-up.
    """
    target, state = borrow(target), borrow(state)
    size, products, mixture, by_block = state.theta.size, target.fixed_gram, False, False
    for k in range(len(target.energies)):
        mixture, by_block = mixture or target.mixture_prior[k], by_block or target.block_moves[k]
    for i in range(len(trace)):
        if target.reversible:  # τ moves both first and last, so that the order is symmetric
            slice_taus(target, state, rng)
        redraw_latents(target, state, noise, noise_mixer, rng)
        if i == 0 or mixture or not target.wide:
            products = conditional.inner_products(target, state)
        if by_block:
            move_blocks(target, state, products, False, rng)
        root = conditional.factorise(target, state, products, state.scales)
        if target.all_exact:
            root = move_scales(target, state, noise_mixer, products, root, rate, rng)
            root = swap_scales(target, state, products, root, rng)
        else:
            root = _transport_scales(target, state, noise, products, root, rate, rng)
        _move_theta(target, state, noise, root, rate, rng)
        if by_block and target.reversible:
            move_blocks(target, state, products, True, rng)
            energy.find_residuals(target, state.theta, state.residual)
        if not target.all_exact:
            _transport_scales(target, state, noise, products, root, rate, rng)
        slice_taus(target, state, rng)
        slice_scale(target, state, SIGMA, noise, state.residual, state.noise_shape, rng)
        assign(trace[i, :size], state.theta)
        assign(trace[i, size:], state.scales)
