"""One iteration of the Gibbs sampler with group effects, compiled.

Given the latent precisions the model is normal. Each `Move` takes some groupings, slice-samples
their scales with their effects and θ integrated out, and then draws those jointly
(Papaspiliopoulos, Roberts and Zanella 2020). The chain's `Target.site_response` is always the
response less all the effects, so that the moves of `kernels.moves` apply unchanged.
"""

from typing import Any, NamedTuple

import numpy as np

from linbayes.inference.analytic.groups.elimination import Factors, System, draw_one, factorise
from linbayes.inference.sampling.kernels import conditional, energy, moves
from linbayes.inference.sampling.kernels.state import SIGMA, TAU, State, Target
from linbayes.jit import linalg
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

    Row i is of level `codes[i]`, and has the `columns[:, i]`. The small groupings' columns are
    `values[:, i]`, at `places[:, i]` of the rest and at `slots[:, i]` of the `System`'s links.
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
def _gather(out: Array, places: Any, column: Array, effects: Array) -> None:
    """Add a column, each row's times the effect at its place."""
    for i in range(places.size):
        out[i] += column[i] * effects[places[i]]


@compilable
def _add_effects(move: Move, system: System, effects: Array, sign: float, response: Array) -> None:
    """Add or subtract the move's effects."""
    (size, levels), positions = system.own.shape[1:], move.positions
    small, own = positions.size - size * levels, np.empty(positions.size)
    for j in range(size):
        for level in range(levels):
            own[level] = sign * effects[positions[small + level * size + j]]
        _gather(response, move.codes, move.columns[j], own)
    for k in range(small):
        own[k] = sign * effects[positions[k]]
    for k in range(len(move.values)):
        _gather(response, move.places[k], move.values[k], own)


@compilable
def _scatter(out: Array, places: Any, first: Array, second: Array) -> None:
    """Add the product of two columns, each row's at its place."""
    for i in range(places.size):
        out[places[i]] += first[i] * second[i]


@compilable
def _fill_columns(target: Target, state: State, move: Move, system: System) -> None:
    """Write the cross-products of the effects' columns, under the latent precisions."""
    rows, gram, weighted = target.site_rows, system.gram, np.empty(move.codes.size)
    (terms, levels), size, few = system.own.shape[1:], rows.shape[1], len(move.values)
    small, weights, dense = len(gram) - size - 1, state.row_precision, system.dense
    own = system.own
    own.fill(0.0)
    system.links.fill(0.0)
    gram.fill(0.0)
    for j in range(terms + few):
        column = move.columns[j] if j < terms else move.values[j - terms]
        places = move.codes if j < terms else move.places[j - terms]
        sums = np.zeros((levels if j < terms else small, size))
        for i in range(weighted.size):
            weighted[i] = x = weights[i] * column[i]
            for c in range(size):
                sums[places[i], c] += x * rows[i, c]
        if j < terms:
            for k in range(j, terms):
                _scatter(own[j, k], places, weighted, move.columns[k])
                for level in range(levels):
                    own[k, j, level] = own[j, k, level]
            for k in range(few):
                _scatter(system.links[j], move.slots[k], weighted, move.values[k])
            for c in range(size):
                for level in range(levels):
                    dense[c, j, level] = sums[level, c]
            continue
        for k in range(j - terms, few):
            others, values = move.places[k], move.values[k]
            for i in range(weighted.size):
                gram[places[i], others[i]] += weighted[i] * values[i]
        for place in range(small):
            for c in range(size):
                gram[place, small + c] += sums[place, c]


@compilable
def _fill_response(
    target: Target, state: State, move: Move, products: Array, system: System
) -> None:
    """Write the response's cross-products, and θ's own `products`. A tilt shifts the response."""
    gram, weighted, size = system.gram, np.empty(move.codes.size), state.theta.size
    last, sigma, square = np.zeros(len(gram)), np.exp(state.scales[SIGMA]), 0.0
    small = last.size - size - 1
    weights, response, shifts = state.row_precision, target.site_response, target.site_shift
    for i in range(weighted.size):
        weighted[i] = weights[i] * response[i] - sigma * shifts[i]
        square += weighted[i] ** 2 / weights[i]
    system.dense[size].fill(0.0)
    for j in range(len(move.columns)):
        _scatter(system.dense[size, j], move.codes, weighted, move.columns[j])
    for k in range(len(move.values)):
        _scatter(last, move.places[k], weighted, move.values[k])
    linalg.add_transposed(last[small:], 1.0, target.site_rows[: weighted.size], weighted)
    last[-1] = square
    for j in range(last.size):
        gram[j, -1] = last[j]
    for j in range(size):
        for k in range(j, size):
            gram[small + j, small + k] = products[0, j, k]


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
    rest, own = np.empty(len(system.gram)), np.empty(system.own.shape[:0:-1])
    draw_one(system, factors, roots, rng, rest, own)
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
    latent, stale = target.first_latent < target.first_prior, True
    for row in trace:
        for _ in range(thin):
            moves.redraw_latents(target, state, noise, noise_mixer, rng)
            products = conditional.inner_products(target, state)
            for step in steps:
                move, system, factors = borrow(step[0]), borrow(step[1]), borrow(step[2])
                _add_effects(move, system, chain.effects, 1.0, target.site_response)
                if stale:
                    _fill_columns(target, state, move, system)
                _fill_response(target, state, move, products, system)
                _move(target, state, covariances, chain, move, system, factors, rng)
                _add_effects(move, system, chain.effects, -1.0, target.site_response)
            moves.slice_taus(target, state, rng)
            # Under Gaussian noise the moves have drawn σ, and the columns' products never change.
            if stale := latent:
                energy.find_residuals(target, state.theta, state.residual)
                shape = state.noise_shape
                moves.slice_scale(target, state, SIGMA, noise, state.residual, shape, rng)
        at = 0
        for part in (state.theta, state.scales, chain.point, chain.effects):
            for value in part:
                row[at] = value
                at += 1
