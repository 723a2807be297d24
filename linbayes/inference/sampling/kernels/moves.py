"""The compiled Markov kernel. Each move leaves the posterior exactly invariant.

One iteration draws the latent precisions; moves θ, by an exact Gaussian draw if all sites are exact
and otherwise by Hamiltonian steps that solve the Gaussian part exactly (Shahbaba et al. 2014); and
moves the scales, both given θ and carrying θ along (Yu and Meng 2011), so that no funnel traps it.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.conditional import Factor
from linbayes.inference.sampling.kernels.state import LEAP, NU, SIGMA, TAU, State, Target
from linbayes.inference.sampling.kernels.sweep import sweep
from linbayes.jit.borrowing import borrow
from linbayes.models.families.base import Energy, Mixer
from linbayes.runtime import Array, compilable, compiled

_MOST_LEAPS = 48


@compilable
def _assign(out: Array, values: Array) -> None:
    for i in range(out.size):
        out[i] = values[i]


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
def _whitened(target: Target, state: State, factor: Factor, scales: Array) -> Array:
    """Return the ξ of the current θ."""
    position = np.zeros(state.theta.size)
    energy.of_sites(target, state, state.theta, scales, False, position)
    conditional.apply(target.site_rows, factor, position, True)
    return position


@compilable
def _moved(target: Target, state: State, factor: Factor, start: Array, end: Array) -> Array:
    """Return the θ whose ξ is `end`, where that of the current θ is `start`."""
    step = _combine(1.0, end, -1.0, start)
    conditional.apply(target.site_rows, factor, step, False)
    return _combine(1.0, state.theta, 1.0, step)


@compilable
def _redraw_latents(
    target: Target,
    state: State,
    noise: Energy,
    noise_mixer: Mixer,
    prior: Energy,
    prior_mixer: Mixer,
    rng: np.random.Generator,
) -> None:
    precision = state.row_precision[
        target.fixed : len(target.site_rows) - target.has_intercept_prior
    ]
    residual = state.residual[state.residual.size - precision.size :]
    z = _combine(np.exp(-state.scales[SIGMA]), residual, 0.0, residual)
    if target.reweight:
        noise(z, 1.0, state.noise_shape, precision)
        for i in range(z.size):
            precision[i] = max((precision[i] - target.tilt) / z[i], 1e-300) if z[i] else 1.0
    else:
        noise_mixer(z, state.noise_shape, rng, precision)
    if target.mixed_prior:
        if target.spike:
            sweep(target, state, prior, rng)
        weights = state.theta[target.first :]
        z = _combine(np.exp(-state.scales[TAU]), weights, 0.0, weights)
        prior_mixer(z, target.prior_shape, rng, state.prior_precision[target.first :])
    # The wide form needs a proper prior, so a flat intercept gets a noisy copy to be normal about.
    if target.first:
        level = state.prior_precision[0]
        state.prior_pull[0] = level * state.theta[0] + np.sqrt(level) * rng.standard_normal()


@compilable
def _slice_scales(
    target: Target, state: State, kernel: Energy, which: int, rng: np.random.Generator
) -> None:
    """Slice-sample τ given the weights, or σ and ν given the residuals, with no latents."""
    values = state.theta[target.first :] if which == TAU else state.residual
    shape = target.prior_shape if which == TAU else state.noise_shape
    slope = np.empty(values.size)
    for k in range(len(target.directions)):
        along, along_nu = target.directions[k, which], target.directions[k, NU]
        if (target.directions[k, TAU] != 0) != (which == TAU):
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
        state.jumps[which] += (step * along) ** 2
        state.scales[which] += step * along
        state.scales[NU] += step * along_nu


@compilable
def _all_exact(target: Target) -> bool:
    return not (target.response.size or target.smooth_prior)


@compilable
def _propose(target: Target, state: State, rng: np.random.Generator) -> tuple[int, Array]:
    """Pick a scale to transport, and return it with the log scales after a step in it."""
    which = int(target.transported[int(target.transported.size * rng.random())])
    length, scales = np.exp(state.tuning[which] + 0.4 * rng.standard_normal()), state.scales.copy()
    scales[which] += length if rng.random() < 0.5 else -length
    return which, scales


@compilable
def _accepts(state: State, which: int, rise: float, rate: float, rng: np.random.Generator) -> bool:
    """Decide a Metropolis step, and adapt its size."""
    chance = 1.0 if rise <= 0 else np.exp(-rise) if rise > 0 else 0.0  # NaN is refused
    aim, most = (0.82, 0.6) if which == LEAP else (0.35, 0.3)
    state.tuning[which] = min(state.tuning[which] + rate * (chance - aim), most)
    return bool(rng.random() < chance)


@compilable
def _marginal(target: Target, state: State, factor: Factor, scales: Array) -> float:
    """Return the energy of the scales given exact sites, with θ integrated out."""
    if len(factor.root) < state.theta.size:
        total = conditional.least_energy(target, state, factor, scales)
    else:
        position = np.zeros(state.theta.size)
        total = energy.of_sites(target, state, state.theta, scales, False, position)
        conditional.apply(target.site_rows, factor, position, True)
        total -= _half_square(position)
    for which in range(scales.size):
        total += energy.of_scale(target, which, scales[which])
    return total + factor.half_log_det


@compilable
def _collapse(
    target: Target,
    state: State,
    noise_mixer: Mixer,
    products: Array,
    factor: Factor,
    rate: float,
    rng: np.random.Generator,
) -> Factor:
    """Move the scales with θ integrated out. ν brings fresh latent precisions from their prior."""
    current = _marginal(target, state, factor, state.scales) if target.transported.size else 0.0
    latent = state.row_precision[target.fixed : len(target.site_rows) - target.has_intercept_prior]
    for _ in range(target.transported.size):
        which, scales = _propose(target, state, rng)
        kept, shape, rise = latent.copy(), state.noise_shape.copy(), 0.0
        if which == NU:
            shape[0] = np.exp(scales[NU])
            noise_mixer(kept[:0], shape, rng, latent)
            for i in range(latent.size):
                rise += np.log(kept[i] / latent[i]) / 2
        moved = conditional.factorise(target, state, products, scales)
        proposed = _marginal(target, state, moved, scales)
        # A shorter step in ν would not make fresh latents more acceptable.
        if _accepts(state, which, rise + proposed - current, rate * (which != NU), rng):
            factor, current = moved, proposed
            _assign(state.scales, scales)
            _assign(state.noise_shape, shape)
        else:
            _assign(latent, kept)
    return factor


@compilable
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
    """Move the scales with ξ held, so that θ follows them."""
    tries = target.transported.size
    if not tries:
        return factor
    position = _whitened(target, state, factor, state.scales)
    current = energy.total(target, state, noise, prior, state.theta, state.scales, state.residual)
    residual = np.empty(state.residual.size)
    for _ in range(tries):
        which, scales = _propose(target, state, rng)
        moved = conditional.factorise(target, state, products, scales)
        theta = _moved(target, state, moved, _whitened(target, state, moved, scales), position)
        energy.find_residuals(target, theta, residual)
        proposed = energy.total(target, state, noise, prior, theta, scales, residual)
        rise = proposed - current + moved.half_log_det - factor.half_log_det
        if _accepts(state, which, rise, rate, rng):
            factor, current = moved, proposed
            _assign(state.theta, theta)
            _assign(state.scales, scales)
            _assign(state.residual, residual)
    return factor


@compilable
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
    if _all_exact(target):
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
    if _accepts(state, LEAP, after + _half_square(momentum) - before, rate, rng):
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

    Step sizes adapt at `rate`, which is 0 after warm-up.
    """
    target, state = borrow(target), borrow(state)
    size, wide = state.theta.size, target.fixed_gram.size == 0
    products = target.fixed_gram
    for i in range(len(trace)):
        if target.reversible:
            _slice_scales(target, state, prior, TAU, rng)
        _redraw_latents(target, state, noise, noise_mixer, prior, prior_mixer, rng)
        if i == 0 or target.mixed_prior or not wide:
            products = conditional.inner_products(target, state)
        factor = conditional.factorise(target, state, products, state.scales)
        if _all_exact(target):
            factor = _collapse(target, state, noise_mixer, products, factor, rate, rng)
        else:
            factor = _transport(target, state, noise, prior, products, factor, rate, rng)
        _move_theta(target, state, noise, prior, factor, rate, rng)
        if not _all_exact(target):
            _transport(target, state, noise, prior, products, factor, rate, rng)
        _slice_scales(target, state, prior, TAU, rng)
        _slice_scales(target, state, noise, SIGMA, rng)
        _assign(trace[i, :size], state.theta)
        _assign(trace[i, size:], state.scales)
