"""The Gibbs sampler with group effects: its start, its warm-up, and its runs.

A position has θ, the log scales, the point of the covariances, and then the effects.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numba.typed import List

from linbayes.inference.analytic.groups.elimination import LEAST_NOISE, System, empty_factors
from linbayes.inference.sampling.chains import (
    SEGMENT_SECONDS,
    Chains,
    named_scales,
    refuse_collapse,
)
from linbayes.inference.sampling.groups import kernel
from linbayes.inference.sampling.groups.far_levels import far_effects, log_mass
from linbayes.inference.sampling.groups.kernel import Chain, Covariances, Move
from linbayes.inference.sampling.groups.layout import covariances_of, interleaved, moves_of
from linbayes.inference.sampling.kernels.state import NU, SIGMA, Target
from linbayes.inference.sampling.markov import MOST_WINDOWS, Observations, drifts
from linbayes.inference.sampling.tuning import Tuning
from linbayes.jit.pointers import energy_pointer, mixer_pointer
from linbayes.models.data.rows import Batch
from linbayes.models.groups.covariances import about_zero, covariance_root, scales_of
from linbayes.models.groups.crossed import split_by_grouping, weighted_indicators
from linbayes.runtime import Array, thread_map

_MOST_THINNING = 64
# A mode is dropped if its rough log mass is this far below the other's.
_NEGLIGIBLE = 6.0


@dataclass(frozen=True, eq=False)
class GroupedSampler:
    """Gibbs moves on the rows, whose effects have the sparse `columns`."""

    chains: Chains
    target: Target
    tuning: Tuning
    covariances: Covariances
    moves: list[Move]
    steps: list[Any]
    """Each chain's own argument of `kernel.run`, with its working arrays."""
    columns: Any
    directions: Array
    name = "gibbs"

    def _split(self, positions: Array) -> list[Array]:
        """Return θ with the log scales, the point, and the effects."""
        start = self.chains.problem.size + len(self.target.free)
        return np.split(positions, [start, start + len(self.covariances.entries)], axis=-1)

    def _arguments(self, position: Array, steps: Any) -> tuple[Any, ...]:
        """Return a chain's own arguments of `kernel.run`, up to the generator."""
        ordinary, point, effects = self._split(position.copy())
        response = self.target.site_response.copy()
        response[: self.columns.shape[0]] -= self.columns @ effects
        target = self.target._replace(site_response=response)
        state = self.chains.state(target, self.tuning, ordinary)
        noise = self.chains.problem.assumptions.likelihood
        pointers = energy_pointer(noise.energy), mixer_pointer(noise.mixer)
        return (
            target,
            state,
            self.covariances,
            Chain(point, effects, self.directions),
            steps,
            *pointers,
        )

    def draw(self, positions: Array, draws: int, thin: int) -> tuple[Self, Array]:
        """Return the sampler, and one iteration in every `thin`."""
        chains = self.chains
        arguments = list(map(self._arguments, positions, self.steps, strict=True))
        trace, done = np.empty((len(positions), draws, positions.shape[1])), 0
        length = int(1e6 // (thin * self.target.site_rows.size))  # later segments go by the clock
        while done < draws:
            segment, started = trace[:, done : done + max(length, 1)], time.perf_counter()

            def advance(k: int, segment: Array = segment) -> None:
                kernel.run(*arguments[k] + (chains.rngs[k], thin, segment[k]))

            thread_map(advance, range(len(trace)), chains.threads)
            refuse_collapse(self.target, segment[..., chains.problem.size + SIGMA])
            done += (length := segment.shape[1])
            chains.bar.update(length * thin)
            length = int(length * SEGMENT_SECONDS / (time.perf_counter() - started))
        return self, trace

    def can_thin(self, thin: int) -> bool:
        """Return whether keeping one iteration in `thin` is within the bound."""
        return thin <= _MOST_THINNING

    def _logs(self, trace: Array) -> Array:
        return trace[..., self.chains.problem.size :][..., : len(self.directions)]

    def retune(self, trace: Array) -> tuple[Self, Array]:
        """Fit the slices to the later half of a trace; return a new sampler and positions."""
        late = trace[:, trace.shape[1] // 2 :]
        tuning = self.tuning.fit_directions(self.target, self._split(late)[0])
        tuning = replace(tuning, directions=tuning.directions / 2)
        scales = self._logs(late).reshape(-1, len(self.directions))
        # A chain that has hardly moved must keep a bracket to move in.
        covariance = 64 * np.cov(scales.T) + self.directions.T @ self.directions / 900
        directions = np.zeros_like(covariance)
        for move in self.moves:
            own = np.ix_(move.sliced, move.sliced)
            directions[own] = np.linalg.cholesky(covariance[own]).T
        return replace(self, tuning=tuning, directions=directions), trace[:, -1]

    def scales(self, trace: Array) -> dict[str, Array]:
        """Return every scale and correlation by name, about the priors' origins."""
        problem, points = self.chains.problem, self._split(trace)[1]
        design, entries = problem.design, self.covariances.entries
        scales = named_scales(problem, trace)
        for g, grouping in enumerate(design.groupings):
            own, terms = np.moveaxis(points[..., entries[:, 0] == g], -1, 0), len(grouping.terms)
            sds, partials = list(np.exp(own[:terms])), list(np.tanh(own[terms:]))
            scales |= scales_of(grouping, covariance_root(grouping, sds, partials))
        return scales

    def reported(self, trace: Array) -> tuple[dict[str, Array], list[Array]]:
        """Return the scales and each grouping's effects, about 0."""
        design, origins = self.chains.problem.design, self.chains.problem.assumptions.group_origins
        effects = split_by_grouping(self._split(trace)[2], design.shapes)
        effects = [own.copy() for own in effects] if origins else effects
        return about_zero(design.groupings, origins, self.scales(trace), effects), effects


def _steps(moves: list[tuple[Move, System]]) -> Any:
    steps = List()
    for move, system in moves:
        own = {x: np.empty_like(getattr(system, x)) for x in ("own", "dense", "links", "gram")}
        steps.append((move, system._replace(**own), empty_factors(system)))
    return steps


def warm_up(chains: Chains, batch: Batch) -> tuple[GroupedSampler, Array]:
    """Return a tuned sampler, and a position in the posterior for each chain."""
    problem, shapes = chains.problem, chains.problem.design.shapes
    batch = interleaved(problem, batch)
    if origins := problem.assumptions.group_origins:
        shifts = np.concatenate([np.append(0, origin) for origin in origins])
        batch = batch._replace(groups=batch.groups - shifts)
    data = Observations(problem, *problem.standardize(batch), problem.count)
    target, tuning, ordinary = data.start()
    if target.free[SIGMA]:
        target = target._replace(sigma_floor=LEAST_NOISE * np.exp(ordinary[problem.size + SIGMA]))
    covariances, free = covariances_of(problem)
    columns = weighted_indicators(batch, shapes)
    # Each term starts with effects about half as large as the response's spread.
    squares = split_by_grouping((columns**2).sum(axis=0), shapes)
    sizes = np.concatenate([own.sum(axis=0) for own in squares])
    point = np.zeros(len(free))
    point[: len(sizes)] = ordinary[problem.size + SIGMA] - np.log(4 * sizes / problem.count) / 2
    # Given latent precisions, σ can hardly move and ν is not in the marginal.
    collapsed = np.append(target.free, free)
    collapsed[SIGMA] &= problem.assumptions.likelihood.quadratic
    collapsed[NU] = False
    owners = np.append(np.full(len(target.free), -1), covariances.entries[:, 0])
    moves = moves_of(problem, batch, collapsed, owners)
    laid_out = [move for move, _ in moves], [_steps(moves) for _ in chains.rngs]
    directions = 3 * np.eye(len(owners))
    sampler = GroupedSampler(chains, target, tuning, covariances, *laid_out, columns, directions)
    settled = [_settle(sampler, ordinary, point, np.zeros(columns.shape[1]))]
    if not problem.assumptions.likelihood.convex:
        far = far_effects(problem, batch, data.response - data.rows @ ordinary[: problem.size])
        if any(own.any() for own in far):
            sds = np.concatenate([own.std(axis=0) for own in far])
            point[: len(sds)] = np.log(np.maximum(sds, np.exp(point[: len(sds)])))
            settled.append(_settle(sampler, ordinary, point, np.concatenate(far, axis=None)))
            masses = [log_mass(data, columns, x, each.scales(x[:, -1])) for each, x in settled]
            if np.ptp(masses) > _NEGLIGIBLE:
                del settled[int(np.argmin(masses))]
    # If two modes are about as heavy, each keeps some chains, and R̂ shows it.
    ends = [settled[k % len(settled)][1][k, -1] for k in range(len(chains.rngs))]
    return settled[0][0], np.array(ends)


def _settle(
    sampler: GroupedSampler, ordinary: Array, point: Array, effects: Array
) -> tuple[GroupedSampler, Array]:
    """Run from a start until the scales stop drifting; return the tuned sampler and last draws."""
    positions, target, bounds = [], sampler.target, sampler.covariances[2:]
    for rng in sampler.chains.rngs:
        own = np.clip(point + rng.uniform(-0.5, 0.5, len(point)), *bounds)
        positions.append(np.concatenate([ordinary, own, effects]))
    # Move θ under normal priors first: weights of zero would draw precisions that keep them there.
    normal = target._replace(mixture_prior=np.zeros_like(target.mixture_prior))
    trace = replace(sampler, target=normal).draw(np.array(positions), 1, 1)[1]
    for window in range(MOST_WINDOWS):
        trace = sampler.draw(trace[:, -1], 80 if window else 30, 1)[1]
        sampler = sampler.retune(trace)[0]
        if window and not drifts(sampler._logs(trace)):
            break
    return sampler, trace
