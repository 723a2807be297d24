"""Moves of one block's τ and weights together, given the other blocks.

The block's weights are integrated out while τ is slice-sampled, and are then drawn afresh. That
factors only the block's own small matrix, where a move with all of θ integrated out factors them
all. It needs exact sites, in the tall form.
"""

import numpy as np

from linbayes.inference.sampling.kernels import conditional, energy
from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit import linalg
from linbayes.runtime import Array, compilable

_SLICES = 3
_LEAST_SHARE = 1e-11
"""Beside the rows' precision, a prior's must be this large to survive rounding."""


@compilable
def _marginal(diagonal: Array, beside: Array, precision: float) -> float:
    """Return ½ log|A + λI| − ½ bᵀ(A + λI)⁻¹b, from the tridiagonal form of [[0, bᵀ], [b, A]]."""
    pivot, product, total = np.inf, 1.0, 0.0
    for i in range(diagonal.size - 1, 0, -1):
        pivot = diagonal[i] + precision - beside[i] ** 2 / pivot
        product *= pivot
        if not 1e-100 < product < 1e100:  # one logarithm serves many pivots
            total, product = total + np.log(product), 1.0
    return float(total + np.log(product) - beside[0] ** 2 / pivot) / 2


@compilable
def _slice(
    target: Target, state: State, which: int, bordered: Array, rng: np.random.Generator
) -> bool:
    """Slice-sample a log τ a few times, at little cost. Return False if it is too large to move."""
    least, width = 0.0, 0.0
    for i in range(len(bordered)):
        least += _LEAST_SHARE * bordered[i, i]
    for k in range(len(state.directions)):
        width += state.directions[k, which] / 2
    if not np.exp(-2 * state.scales[which]) > least:
        return False
    diagonal, beside = linalg.tridiagonalise(bordered)
    start = log_tau = state.scales[which]
    found = energy.of_scale(target, which, log_tau) + _marginal(
        diagonal, beside, np.exp(-2 * log_tau)
    )
    for _ in range(_SLICES):
        ceiling, low = found + rng.standard_exponential(), log_tau - width * rng.random()
        high = low + width
        for _ in range(100):
            point = low + (high - low) * rng.random()
            precision = np.exp(-2 * point)
            there = energy.of_scale(target, which, point) + _marginal(diagonal, beside, precision)
            if precision > least and there <= ceiling:
                log_tau, found = point, there
                break
            low, high = (point, high) if point < log_tau else (low, point)
    state.scales[which] = log_tau
    state.squared_steps[which] += (log_tau - start) ** 2
    return True


@compilable
def _move(
    target: Target, state: State, block: int, rows: Array, gradient: Array, rng: np.random.Generator
) -> None:
    """Move one block. `rows` is the site rows' precision; `gradient`, of all sites, is kept so.

    Given the rest, the block's v = u·√prior precision has the energy vᵀ(A + I/τ²)v/2 − bᵀv.
    """
    start, stop, which = target.bounds[block], target.bounds[block + 1], TAU + block
    size, u, prior = stop - start, state.theta[start:stop], state.prior_precision[start:stop]
    bordered, root = np.zeros((size + 1, size + 1)), np.empty((size, size))
    sds, white, precision = np.empty(size), np.empty(size), np.exp(-2 * state.scales[which])
    for i in range(size):
        sds[i] = 1 / np.sqrt(prior[i])
    for i in range(size):
        linear = prior[i] * u[i] * precision - gradient[start + i]
        for j in range(size):
            own = rows[start + min(i, j), start + max(i, j)]
            linear += own * u[j]
            bordered[i + 1, j + 1] = root[i, j] = own * sds[i] * sds[j]
        bordered[0, i + 1] = bordered[i + 1, 0] = white[i] = linear * sds[i]
    if not _slice(target, state, which, bordered, rng):
        return
    precision = np.exp(-2 * state.scales[which])
    for i in range(size):
        root[i, i] += precision
    linalg.cholesky(root)
    linalg.solve(root, white, False)
    for i in range(size):
        white[i] += rng.standard_normal()
    linalg.solve(root, white, True)
    for i in range(size):
        change, u[i] = white[i] * sds[i] - u[i], white[i] * sds[i]
        for j in range(start):
            gradient[j] += rows[j, start + i] * change
        for j in range(stop, gradient.size):
            gradient[j] += rows[start + i, j] * change


@compilable
def move_blocks(
    target: Target, state: State, products: Array, backwards: bool, rng: np.random.Generator
) -> None:
    """Move each block that has `block_moves`, in order or `backwards`."""
    if not len(state.directions):  # the scales are held
        return
    rows = conditional.rows_precision(target, products, state.scales[SIGMA])
    gradient, count = np.zeros(state.theta.size), len(target.energies)
    energy.of_sites(target, state, state.theta, state.scales, False, gradient)
    for turn in range(count):
        block = count - 1 - turn if backwards else turn
        if target.block_moves[block]:
            _move(target, state, block, rows, gradient, rng)
