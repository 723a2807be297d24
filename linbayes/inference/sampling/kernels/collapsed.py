"""Long Metropolis moves with θ integrated out, which cross between modes. All sites must be exact.

Correlated columns give a posterior two kinds of mode. Either a few directions are fitted closely or
many are, which are two modes in (σ, τ): a *leap* moves all the scales at once. And under a sparse
prior any one of several like columns can carry a weight: a *swap* exchanges two local scales.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.conditional import CovarianceRoot
from linbayes.inference.sampling.kernels.state import State, Target
from linbayes.runtime import Array, compilable

_SWAPS = 8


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
def _pick(target: Target, state: State, block: int, rng: np.random.Generator) -> int:
    """Pick a weight, mostly a large one. The sum of the chances is the same after any swap."""
    start, stop = target.bounds[block], target.bounds[block + 1]
    large = (target.typical_weight[block] * max(10, (stop - start) / 10)) ** 2
    total = 0.0
    for j in range(start, stop):
        total += 1 / (1 + large * state.prior_precision[j])
    total *= rng.random()
    for j in range(start, stop):
        total -= 1 / (1 + large * state.prior_precision[j])
        if total < 0:
            return j
    return int(stop - 1)


@compilable
def _pair(target: Target, state: State, rng: np.random.Generator) -> tuple[int, int, int, float]:
    """Return a block, two of its weights, and the log odds of this swap to its reverse."""
    block, starts = int(len(target.energies) * rng.random()), state.partner_starts
    while not target.spike_moves[block]:
        block = (block + 1) % len(target.energies)
    j = _pick(target, state, block, rng)
    choices = starts[j + 1] - starts[j]
    if choices == 0:
        return block, j, j, 0.0
    k = state.partners[starts[j] + int(choices * rng.random())]
    return block, j, k, np.log((starts[k + 1] - starts[k]) / choices)


@compilable
def _swap(target: Target, state: State, products: Array, block: int, j: int, k: int) -> Array:
    """Exchange two latent precisions, and return the inner products that go with them."""
    rows, precision = target.site_rows, state.prior_precision
    change = 1 / precision[k] - 1 / precision[j]
    precision[j], precision[k] = precision[k], precision[j]
    if not target.wide:
        return products
    changed, one, other = products.copy(), rows[:, j].copy(), rows[:, k].copy()
    for i in range(len(rows)):
        row = changed[block, i]
        for m in range(len(rows)):
            row[m] += change * (one[i] * one[m] - other[i] * other[m])
    return changed


@compilable
def cross_modes(
    target: Target, state: State, products: Array, root: CovarianceRoot, rng: np.random.Generator
) -> CovarianceRoot:
    """Try some swaps and a leap, as far as the tuning has any, and return the new B."""
    precision, held = state.prior_precision, products
    swaps = _SWAPS if state.partners.size else 0
    tries = swaps + min(len(state.leaps), 1)
    current = marginal(target, state, root, state.scales) if tries else 0.0
    for attempt in range(tries):
        scales, changed, j, k, rise = state.scales.copy(), held, 0, 0, 0.0
        if attempt < swaps:
            block, j, k, rise = _pair(target, state, rng)
            if j == k:
                continue
            changed = _swap(target, state, held, block, j, k)
        else:
            leap = state.leaps[int(len(state.leaps) * rng.random())]
            for which in range(scales.size):
                scales[which] += leap[which]
        moved = conditional.factorise(target, state, changed, scales)
        proposed = marginal(target, state, moved, scales)
        if rise + proposed - current < rng.standard_exponential():
            root, current, held = moved, proposed, changed
            for which in range(scales.size):
                state.scales[which] = scales[which]
        else:
            precision[j], precision[k] = precision[k], precision[j]
    return root
