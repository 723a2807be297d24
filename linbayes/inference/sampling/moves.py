"""The compiled Markov kernel. Each move leaves the posterior exactly invariant.

One iteration draws the latent precisions; moves θ, by an exact Gaussian draw if all sites are exact
and otherwise by Hamiltonian steps that solve the Gaussian part exactly (Shahbaba et al. 2014); and
moves the scales, both given θ and carrying θ along (Yu and Meng 2011), so that no funnel traps it.
"""

import numpy as np

from linbayes.inference.sampling import conditional, energy
from linbayes.inference.sampling.conditional import Factor
from linbayes.inference.sampling.state import LEAP, NU, SIGMA, TAU, State, Target
from linbayes.models.families.base import Energy, Mixer
from linbayes.runtime import Array, compiled

_MOST_LEAPS = 48


@compiled
def _assign(out: Array, values: Array) -> None:
    for i in range(out.size):
        out[i] = values[i]


@compiled
def _combine(a: float, x: Array, b: float, y: Array) -> Array:
    out = np.empty(x.size)
    for i in range(x.size):
        out[i] = a * x[i] + b * y[i]
    return out


@compiled
def _half_square(x: Array) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * x[i]
    return total / 2


@compiled
def _normals(rng: np.random.Generator, size: int) -> Array:
    out = np.empty(size)
    for i in range(size):
        out[i] = rng.standard_normal()
    return out


@compiled
def _chance(rise: float) -> float:
    """Return the Metropolis probability of a rise in energy; NaN is refused."""
    return 1.0 if rise <= 0 else float(np.exp(-rise)) if rise > 0 else 0.0


@compiled
def _whitened(target: Target, state: State, factor: Factor, scales: Array) -> Array:
    """Return the ξ of the current θ."""
    position = np.zeros(state.theta.size)
    energy.of_sites(target, state, state.theta, scales, False, position)
    conditional.apply(target.site_rows, factor, position, True)
    return position


@compiled
def _moved(target: Target, state: State, factor: Factor, start: Array, end: Array) -> Array:
    """Return the θ whose ξ is `end`, where that of the current θ is `start`."""
    step = _combine(1.0, end, -1.0, start)
    conditional.apply(target.site_rows, factor, step, False)
    return _combine(1.0, state.theta, 1.0, step)


@compiled
def _redraw_latents(
    target: Target,
    state: State,
    noise: Energy,
    noise_mixer: Mixer,
    prior_mixer: Mixer,
    rng: np.random.Generator,
) -> None:
    precision = state.row_precision[target.fixed : len(target.site_rows) - target.anchored]
    residual = state.residual[state.residual.size - precision.size :]
    z = _combine(np.exp(-state.scales[SIGMA]), residual, 0.0, residual)
    if target.reweight:
        noise(z, 1.0, state.noise_shape, precision)
        for i in range(z.size):
            precision[i] = max((precision[i] - target.tilt) / z[i], 1e-300) if z[i] else 1.0
    else:
        noise_mixer(z, state.noise_shape, rng, precision)
    if target.mixed_prior:
        weights = state.theta[target.first :]
        z = _combine(np.exp(-state.scales[TAU]), weights, 0.0, weights)
        prior_mixer(z, target.prior_shape, rng, state.prior_precision[target.first :])
    # The wide form needs a proper prior, so a flat intercept gets a noisy copy to be normal about.
    if target.first:
        level = state.prior_precision[0]
        state.prior_pull[0] = level * state.theta[0] + np.sqrt(level) * rng.standard_normal()


@compiled
def _slice_scales(
    target: Target, state: State, kernel: Energy, which: int, rng: np.random.Generator
) -> None:
    """Slice-sample τ given the weights, or σ and ν given the residuals, with no latents."""
    values = state.theta[target.first :] if which == TAU else state.residual
    shape = target.prior_shape if which == TAU else state.noise_shape
    slope, current = np.empty(values.size), np.nan
    for k in range(len(target.directions)):
        direction = target.directions[k]
        if (direction[TAU] != 0) != (which == TAU):
            continue
        if np.isnan(current):
            current = energy.of_scales(target, state.scales)
            current += kernel(values, np.exp(-state.scales[which]), shape, slope)
        ceiling, low = current + rng.standard_exponential(), -rng.random()
        high = low + 1
        for attempt in range(101):
            step = low + (high - low) * rng.random() if attempt < 100 else 0.0
            scales = _combine(1.0, state.scales, step, direction)
            if direction[NU] != 0:
                shape[0] = np.exp(scales[NU])
            current = energy.of_scales(target, scales)
            current += kernel(values, np.exp(-scales[which]), shape, slope)
            if current <= ceiling:
                break
            low, high = (step, high) if step < 0 else (low, step)
        state.jumps[which] += (step * direction[which]) ** 2
        _assign(state.scales, scales)


@compiled
def _transport(
    target: Target,
    state: State,
    noise: Energy,
    prior: Energy,
    products: Array,
    factor: Factor,
    rate: float,
    rng: np.random.Generator,
) -> Factor:
    """Propose new scales with ξ held, which integrates θ out where the sites are exact."""
    tries = target.transported.size
    if not tries:
        return factor
    position = _whitened(target, state, factor, state.scales)
    current = energy.total(target, state, noise, prior, state.theta, state.scales, state.residual)
    residual = np.empty(state.residual.size)
    for _ in range(tries):
        which, scales = int(target.transported[int(tries * rng.random())]), state.scales.copy()
        length = np.exp(state.tuning[which] + 0.4 * rng.standard_normal())
        scales[which] += length if rng.random() < 0.5 else -length
        moved = conditional.factorise(target, state, products, scales)
        theta = _moved(target, state, moved, _whitened(target, state, moved, scales), position)
        energy.find_residuals(target, theta, residual)
        proposed = energy.total(target, state, noise, prior, theta, scales, residual)
        chance = _chance(proposed - current + moved.half_log_det - factor.half_log_det)
        state.tuning[which] = min(state.tuning[which] + rate * (chance - 0.35), 1.0)
        if rng.random() < chance:
            factor, current = moved, proposed
            _assign(state.theta, theta)
            _assign(state.scales, scales)
            _assign(state.residual, residual)
    return factor


@compiled
def _move_theta(
    target: Target,
    state: State,
    noise: Energy,
    prior: Energy,
    factor: Factor,
    rate: float,
    rng: np.random.Generator,
) -> None:
    start, momentum = (
        _whitened(target, state, factor, state.scales),
        _normals(rng, state.theta.size),
    )
    if not (len(target.rows) or target.smooth_prior):
        _assign(state.theta, _moved(target, state, factor, start, momentum))
        energy.find_residuals(target, state.theta, state.residual)
        return

    before = energy.total(target, state, noise, prior, state.theta, state.scales, state.residual)
    before += _half_square(momentum)
    # A quarter turn would make draws from a Gaussian independent; a little more offsets refusals.
    angle, leap = 1.45 + 0.6 * rng.random(), np.exp(state.tuning[LEAP])
    leaps = max(1, int(min(1.75 / leap + rng.random(), _MOST_LEAPS)))
    leap = min(angle / leaps, 2 * leap)
    position = start
    for k in range(leaps + 1):
        turn = leap if 0 < k < leaps else leap / 2
        cos, sin = np.cos(turn), np.sin(turn)
        position, momentum = (
            _combine(cos, position, sin, momentum),
            _combine(cos, momentum, -sin, position),
        )
        theta = _moved(target, state, factor, start, position)
        if k < leaps:
            gradient = np.zeros(theta.size)
            energy.add_row_gradient(target, state, noise, theta, gradient)
            energy.of_sites(target, state, theta, state.scales, True, gradient)
            energy.of_weights(target, prior, theta, state.scales, gradient)
            conditional.apply(target.site_rows, factor, gradient, True)
            momentum = _combine(1.0, momentum, leap, _combine(1.0, position, -1.0, gradient))

    residual = np.empty(state.residual.size)
    energy.find_residuals(target, theta, residual)
    after = energy.total(target, state, noise, prior, theta, state.scales, residual)
    chance = _chance(after + _half_square(momentum) - before)
    state.tuning[LEAP] = min(state.tuning[LEAP] + rate * (chance - 0.72), 0.6)
    if rng.random() < chance:
        _assign(state.theta, theta)
        _assign(state.residual, residual)


@compiled
def run(
    target: Target,
    state: State,
    noise: Energy,
    noise_mixer: Mixer,
    prior: Energy,
    prior_mixer: Mixer,
    rng: np.random.Generator,
    rate: float,
    trace: Array,
) -> None:
    """Iterate once for each row of `trace`, and write θ and the log scales there.

    Step sizes adapt at `rate`, which is 0 after warm-up. With σ and ν fixed the moves read the same
    backwards, so the kernel is reversible.
    """
    size, wide = state.theta.size, target.fixed_gram.size == 0
    products = target.fixed_gram
    for i in range(len(trace)):
        _slice_scales(target, state, prior, np.int64(TAU), rng)
        _redraw_latents(target, state, noise, noise_mixer, prior_mixer, rng)
        if i == 0 or target.mixed_prior or not wide:
            products = conditional.inner_products(target, state)
        factor = conditional.factorise(target, state, products, state.scales)
        factor = _transport(target, state, noise, prior, products, factor, rate, rng)
        _move_theta(target, state, noise, prior, factor, rate, rng)
        _transport(target, state, noise, prior, products, factor, rate, rng)
        _slice_scales(target, state, prior, np.int64(TAU), rng)
        _slice_scales(target, state, noise, np.int64(SIGMA), rng)
        _assign(trace[i, :size], state.theta)
        _assign(trace[i, size:], state.scales)
