"""One iteration of the Gibbs sampler with group effects, compiled.

Given the latent precisions the model is normal. Each `Move` takes some groupings, slice-samples
their scales with their effects and θ integrated out, and then draws those jointly
(Papaspiliopoulos, Roberts and Zanella 2020). The chain's `Target.site_response` is always the
response less all the effects, so that the moves of `kernels.moves` apply unchanged.
"""

from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.analytic.groups.elimination import Factors, System, factorise, solve
from linbayes.inference.sampling.kernels import conditional, energy, moves
from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit.borrowing import borrow
from linbayes.models.families.base import Energy, Mixer
from linbayes.models.families.hyperpriors import log_scale_kernel
from linbayes.runtime import Array, compilable, compiled


class Covariances(NamedTuple):
    """The groupings' log sds and inverse tanh partial correlations, which make up a *point*.

    `entries` has the grouping, row and column of Λ that each sets. An sd has a hyperprior's form
    and bounds; a partial correlation has its power under LKJ(1) first in `forms`.
    """

    entries: Any
    forms: Array
    lower: Array
    upper: Array


class Move(NamedTuple):
    """The rows as one grouping, which is eliminated, and a few small ones see them.

    Row i is of level `codes[i]`, and has the `columns[i]`. The small groupings' columns are
    `values[i]`, at `places[i]` of the rest and at `slots[i]` of the `System`'s links.
    `groupings` lists them all, and `positions` finds their effects among all the model's.
    `sliced` has the scales to move: the `State`'s by position, and after those the point's.
    """

    codes: Any
    columns: Array
    values: Array
    places: Any
    slots: Any
    groupings: Any
    positions: Any
    sliced: Any


class Chain(NamedTuple):
    """What a chain has besides its `State`.

    Slices go along the rows of `directions`, whose axes are both indexed as `Move.sliced` is.
    """

    point: Array
    effects: Array
    directions: Array


@compilable
def _add_effects(move: Move, effects: Array, sign: float, response: Array) -> None:
    """Add or subtract the move's effects."""
    own, size = np.empty(move.positions.size), move.columns.shape[1]
    for k in range(own.size):
        own[k] = sign * effects[move.positions[k]]
    small = move.positions.size - size * (move.codes.max() + 1)
    for i in range(len(move.codes)):
        total = response[i]
        for j in range(size):
            total += move.columns[i, j] * own[small + move.codes[i] * size + j]
        for k in range(move.values.shape[1]):
            total += move.values[i, k] * own[move.places[i, k]]
        response[i] = total


@compilable
def _fill(target: Target, state: State, move: Move, products: Array, system: System) -> None:
    """Write the cross-products under the latent precisions. A tilt shifts the response."""
    own, links, gram, rows = system.own, system.links, system.gram, target.site_rows
    size, terms, few = rows.shape[1], own.shape[1], move.values.shape[1]
    first, sigma = len(gram) - size - 1, np.exp(state.scales[SIGMA])
    own.fill(0.0)
    links.fill(0.0)
    gram.fill(0.0)
    last = np.zeros(size + 1)
    for i in range(len(move.codes)):
        level, weight = move.codes[i], state.row_precision[i]
        y = target.site_response[i] - sigma * target.site_shift[i] / weight
        start = np.uint64(system.starts[level + 1] - size - 1)
        for c in range(size):
            last[c] += weight * y * rows[i, c]
        last[size] += weight * y * y
        for j in range(terms):
            x = weight * move.columns[i, j]
            for k in range(terms):
                own[level, j, k] += x * move.columns[i, k]
            for k in range(few):
                links[j, move.slots[i, k]] += x * move.values[i, k]
            for c in range(np.uint64(size)):
                links[j, start + c] += x * rows[i, c]
            links[j, start + np.uint64(size)] += x * y
        for j in range(few):
            x, place = weight * move.values[i, j], move.places[i, j]
            for k in range(j, few):
                gram[place, move.places[i, k]] += x * move.values[i, k]
            for c in range(size):
                gram[place, first + c] += x * rows[i, c]
            gram[place, first + size] += x * y
    for j in range(size + 1):
        gram[first + j, first + size] = last[j]
        for k in range(j, size):
            gram[first + j, first + k] = products[0, j, k]


@compilable
def _set_roots(covariances: Covariances, point: Array, groupings: Any, roots: Array) -> None:
    """Write the Λ of some groupings. The partial correlations follow the sds in a point."""
    roots.fill(0.0)
    for g in range(len(groupings)):
        for k in range(point.size):
            if covariances.entries[k, 0] == groupings[g]:
                i, j = covariances.entries[k, 1], covariances.entries[k, 2]
                if i == j:
                    roots[g, i, i] = np.exp(point[k])
                else:
                    roots[g, i, j] = np.tanh(point[k]) * roots[g, i, i]
                    roots[g, i, i] /= np.cosh(point[k])


@compilable
def _step(
    target: Target, state: State, covariances: Covariances, chain: Chain, sliced: Any, to: Array
) -> float:
    """Set the `sliced` scales, and return the energy of their priors and normalisers."""
    total = 0.0
    for n in range(sliced.size):
        k, value = sliced[n] - state.scales.size, to[n]
        if k < 0:
            state.scales[sliced[n]] = value
            total += energy.of_scale(target, sliced[n], value)
            continue
        chain.point[k] = value
        if covariances.entries[k, 1] != covariances.entries[k, 2]:
            total += 2 * covariances.forms[k, 0] * np.log(np.cosh(value))
        elif covariances.lower[k] <= value <= covariances.upper[k]:
            total -= log_scale_kernel(value, covariances.forms[k])
        else:
            total = np.inf
    return total


@compilable
def _marginal(
    target: Target,
    state: State,
    covariances: Covariances,
    point: Array,
    move: Move,
    system: System,
    roots: Array,
    factors: Factors,
) -> float:
    """Factorise at the current scales, and return their energy without priors or normalisers."""
    precisions = np.zeros(state.theta.size)
    for block in range(len(target.energies)):
        inverse = np.exp(-2 * state.scales[TAU + block])
        for j in range(target.bounds[block], target.bounds[block + 1]):
            precisions[j] = state.prior_precision[j] * inverse
    _set_roots(covariances, point, move.groupings, roots)
    sigma = np.exp(state.scales[SIGMA])
    half_log_det, misfit = factorise(system, sigma, precisions, roots, factors)
    return half_log_det + misfit / 2


@compilable
def _move(
    target: Target,
    state: State,
    covariances: Covariances,
    chain: Chain,
    move: Move,
    system: System,
    factors: Factors,
    rng: np.random.Generator,
) -> None:
    """Move the scales, and then draw θ and the effects, given a filled `system`."""
    terms = covariances.entries[:, 1].max() + 1
    roots, count = np.empty((len(move.groupings), terms, terms)), state.scales.size
    found = _marginal(target, state, covariances, chain.point, move, system, roots, factors)
    if not np.isfinite(found):  # lost to rounding: stay, which leaves the posterior invariant
        return
    start, to = np.empty(move.sliced.size), np.empty(move.sliced.size)
    for n, which in enumerate(move.sliced):
        to[n] = state.scales[which] if which < count else chain.point[which - count]
    found += _step(target, state, covariances, chain, move.sliced, to)
    for which in move.sliced:
        start, to = to, start
        ceiling, low = found + rng.standard_exponential(), -rng.random()
        high = low + 1
        for attempt in range(100):
            step = low + (high - low) * rng.random() if attempt < 99 else 0.0
            for n in range(to.size):
                to[n] = start[n] + step * chain.directions[which, move.sliced[n]]
            found = _step(target, state, covariances, chain, move.sliced, to)
            found += _marginal(
                target, state, covariances, chain.point, move, system, roots, factors
            )
            if found <= ceiling:
                break
            low, high = (step, high) if step < 0 else (low, step)
    rest, own = np.empty(len(system.gram)), np.empty(system.own.shape[:2])
    for i in range(rest.size):
        rest[i] = rng.standard_normal()
    for level in range(len(own)):
        for j in range(own.shape[1]):
            own[level, j] = rng.standard_normal()
    solve(system, factors, roots, rest, own)
    small = rest.size - 1 - state.theta.size
    for j in range(state.theta.size):
        state.theta[j] = rest[small + j]
    for k in range(small):
        chain.effects[move.positions[k]] = rest[k]
    for k, value in enumerate(own.ravel()):
        chain.effects[move.positions[small + k]] = value


@compiled
def run(
    target: Target,
    state: State,
    covariances: Covariances,
    chain: Chain,
    steps: Any,
    noise: Energy,
    noise_mixer: Mixer,
    rng: np.random.Generator,
    thin: int,
    trace: Array,
) -> None:
    """Write θ, the log scales, the point and the effects to each row, after `thin` iterations.

    `steps` is a typed list of a `Move`, its `System` and its `Factors`.
    """
    target, state, chain = borrow(target), borrow(state), borrow(chain)
    covariances = borrow(covariances)
    for row in trace:
        for _ in range(thin):
            moves.redraw_latents(target, state, noise, noise_mixer, rng)
            products = conditional.inner_products(target, state)
            for step in steps:
                move, system, factors = borrow(step[0]), borrow(step[1]), borrow(step[2])
                _add_effects(move, chain.effects, 1.0, target.site_response)
                _fill(target, state, move, products, system)
                _move(target, state, covariances, chain, move, system, factors, rng)
                _add_effects(move, chain.effects, -1.0, target.site_response)
            energy.find_residuals(target, state.theta, state.residual)
            moves.slice_taus(target, state, rng)
            moves.slice_scale(target, state, SIGMA, noise, state.residual, state.noise_shape, rng)
        at = 0
        for part in (state.theta, state.scales, chain.point, chain.effects):
            for value in part:
                row[at] = value
                at += 1
