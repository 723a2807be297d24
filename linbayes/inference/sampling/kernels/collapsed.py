"""Metropolis moves of the scales with θ integrated out. All sites must be exact.

Correlated columns can give (σ, τ) two modes: either a few directions are fitted closely or many
are. A *leap* moves all the scales at once, to cross between them.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.conditional import CovarianceRoot
from linbayes.inference.sampling.kernels.state import NU, SIGMA, State, Target
from linbayes.inference.sampling.kernels.steps import accepts, propose
from linbayes.jit.linalg import assign
from linbayes.models.families.base import Mixer
from linbayes.runtime import Array, compilable


@compilable
def marginal(target: Target, state: State, root: CovarianceRoot, scales: Array) -> float:
    """Return the energy of the scales given exact sites, with θ integrated out."""
    if root.wide:
        total = conditional.least_energy(target, state, root, scales)
    else:
        position = np.zeros(state.theta.size)
        total = energy.of_sites(target, state, state.theta, scales, False, position)
        conditional.apply(target.site_rows, root, position, True)
        for value in position:
            total -= value * value / 2
    for which in range(scales.size):
        total += energy.of_scale(target, which, scales[which])
    return total + root.half_log_det


@compilable
def move_scales(
    target: Target,
    state: State,
    noise_mixer: Mixer,
    products: Array,
    root: CovarianceRoot,
    rate: float,
    rng: np.random.Generator,
) -> CovarianceRoot:
    """Take steps and any leap; return the new B. A new ν draws its latent precisions afresh."""
    steps = state.transported.size
    tries = steps + min(len(state.leaps), 1)
    current = marginal(target, state, root, state.scales) if tries else 0.0
    latent = state.row_precision[target.first_latent : target.first_prior]
    for attempt in range(tries):
        if attempt < steps:
            which, scales = propose(target, state, rng)
        else:
            which, scales, rate = SIGMA, state.scales.copy(), 0.0
            leap = state.leaps[int(len(state.leaps) * rng.random())]
            for k in range(scales.size):
                scales[k] += leap[k]
        kept, shape, rise = latent.copy(), state.noise_shape.copy(), 0.0
        if which == NU:
            shape[0] = np.exp(scales[NU])
            noise_mixer(kept[:0], shape, rng, latent)
            for i in range(latent.size):
                rise += np.log(kept[i] / latent[i]) / 2
        moved = conditional.factorise(target, state, products, scales)
        proposed = marginal(target, state, moved, scales)
        # A shorter step in ν would not make fresh latents more acceptable.
        if accepts(state, which, rise + proposed - current, rate * (which != NU), rng):
            root, current = moved, proposed
            assign(state.scales, scales)
            assign(state.noise_shape, shape)
        else:
            assign(latent, kept)
    return root
