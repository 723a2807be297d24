"""Metropolis moves that exchange two local scales, with θ integrated out. All sites must be exact.

Under a sparse prior, any one of several like columns can carry a weight. An exchange changes the
matrix that `conditional` factors by two terms δ·vvᵀ, so it is judged from u = L⁻¹v alone. Each
term that is accepted whitens all later vectors by (I + δ·uuᵀ)^−½; L is made anew at the end.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.conditional import CovarianceRoot
from linbayes.inference.sampling.kernels.state import TAU, State, Target
from linbayes.jit import linalg
from linbayes.runtime import Array, compilable

_SWAPS = 16


@compilable
def _pair(
    target: Target, state: State, block: int, rng: np.random.Generator
) -> tuple[int, int, float]:
    """Return a weight, mostly a large one, a partner, and the log odds of the swap to its reverse.

    The sum of the weights' chances is the same after any swap.
    """
    start, stop, starts = target.bounds[block], target.bounds[block + 1], state.partner_starts
    large, total = (target.typical_weight[block] * max(10, (stop - start) / 10)) ** 2, 0.0
    for j in range(start, stop):
        total += 1 / (1 + large * state.prior_precision[j])
    total *= rng.random()
    j = start
    for i in range(start, stop - 1):
        total -= 1 / (1 + large * state.prior_precision[i])
        j += total >= 0
    choices = starts[j + 1] - starts[j]
    if choices == 0:
        return j, j, 0.0
    k = state.partners[starts[j] + int(choices * rng.random())]
    return j, k, np.log((starts[k + 1] - starts[k]) / choices)


@compilable
def _dot(x: Array, y: Array) -> float:
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@compilable
def _whiten(vector: Array, u: Array, shrink: float) -> None:
    along = shrink * _dot(u, vector)
    for i in range(u.size):
        vector[i] -= along * u[i]


@compilable
def _target_vector(target: Target, state: State, root: CovarianceRoot) -> Array:
    """Return g, such that the least energy is a constant + ‖g‖²/2 if wide, and else − ‖g‖²/2."""
    if root.wide:
        return conditional.whitened_gaps(target, state, root, state.scales)
    gradient = np.zeros(state.theta.size)
    energy.of_sites(target, state, gradient.copy(), state.scales, False, gradient)
    linalg.solve(root.lower, gradient, False)
    return gradient


@compilable
def swap_scales(
    target: Target, state: State, products: Array, root: CovarianceRoot, rng: np.random.Generator
) -> CovarianceRoot:
    """Try some swaps, if there are partners. Return the new B; wide `products` change in place."""
    if not state.partners.size:
        return root
    precision, columns, size = state.prior_precision, target.site_columns, len(root.lower)
    gaps, sign, kept = _target_vector(target, state, root), -1.0 if root.wide else 1.0, 0
    vectors, shrinks = np.empty((2 * _SWAPS, size)), np.empty(2 * _SWAPS)
    for _ in range(_SWAPS):
        block = int(len(target.energies) * rng.random())
        while not target.spike_moves[block]:
            block = (block + 1) % len(target.energies)
        j, k, rise = _pair(target, state, block, rng)
        if j == k:
            continue
        # δ is a change of precision in the tall form, and of variance in the wide one.
        variances = 1 / precision[k] - 1 / precision[j]
        change = variances if root.wide else precision[k] - precision[j]
        change *= np.exp(-2 * sign * state.scales[TAU + block])
        moved = gaps.copy()
        for step in range(2):  # add before subtracting, which keeps the matrix far from singular
            u, column = vectors[kept + step], j if (change > 0) == (step == 0) else k
            for i in range(size):
                u[i] = columns[column, i] * root.row_scale[i] if root.wide else i == column
            linalg.solve(root.lower, u, False)
            for earlier in range(kept + step):
                _whiten(u, vectors[earlier], shrinks[earlier])
            delta = abs(change) * (1 - 2 * step)
            growth = 1 + delta * _dot(u, u)
            rise += (np.log(growth) + sign * delta * _dot(u, moved) ** 2 / growth) / 2
            shrinks[kept + step] = delta / (growth + np.sqrt(growth))
            _whiten(moved, u, shrinks[kept + step])
        # Where the subtraction has lost its digits, the move is refused.
        if growth > 1e-10 and rise < rng.standard_exponential():
            gaps, kept, precision[j], precision[k] = moved, kept + 2, precision[k], precision[j]
            for i in range(products.shape[1] if target.wide else 0):
                row, one, other = products[block, i], columns[j, i], columns[k, i]
                for m in range(row.size):
                    row[m] += variances * (one * columns[j, m] - other * columns[k, m])
    return conditional.factorise(target, state, products, state.scales) if kept else root
