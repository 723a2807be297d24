"""Describe a posterior to the compiled moves, and run several chains of them in threads.

A chain's *position* is θ followed by log σ, log ν and each block's log τ. A *trace* holds
positions, and has the shape (chain, draw, position).
`kernels.state` defines sites and loss rows.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.sampling.kernels import moves
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU, State, Target
from linbayes.inference.sampling.sites import Sites
from linbayes.inference.sampling.tuning import Tuning
from linbayes.jit.pointers import addresses, energy_pointer, mixer_pointer
from linbayes.models.problem import Problem
from linbayes.progress import Phase
from linbayes.runtime import Array, thread_map

# A run is cut into segments, between which Python updates the progress bar and sees Ctrl-C.
SEGMENT_SECONDS = 0.25
_SEGMENT_CELLS = 2_000_000


def _tiled(rows: Array) -> Array:
    """Return tiles of up to 512 rows each, transposed."""
    tiles = -(-len(rows) // 512)
    length = 8 * -(-len(rows) // (8 * tiles)) if tiles else 8
    padded = np.zeros((tiles * length, rows.shape[1]))
    padded[: len(rows)] = rows
    return padded.reshape(tiles, length, rows.shape[1]).transpose(0, 2, 1).copy()


def scale_names(problem: Problem) -> list[str]:
    """Return the name of each scale in a position."""
    return ["sigma", "nu", *(block.name for block in problem.assumptions.blocks)]


def named_scales(problem: Problem, trace: Array) -> dict[str, Array]:
    """Return σ, ν and each block's τ by name, at positions along the last axis."""
    names = scale_names(problem)
    logs = trace[..., problem.size : problem.size + len(names)]
    return dict(zip(names, np.moveaxis(np.exp(logs), -1, 0), strict=True))


def _stacked(shapes: list[Array]) -> Array:
    table = np.zeros((len(shapes), max(map(len, shapes))))
    for row, shape in zip(table, shapes, strict=True):
        row[: len(shape)] = shape
    return table


def build_target(
    problem: Problem,
    reference: Array,
    *,
    exact: Sites | None = None,
    approximate: Sites | None = None,
    latent: Sites | None = None,
    loss: tuple[Array, Array] | None = None,
    sigma_power: int,
    sigma_floor: float = 0.0,
    exact_prior: bool = True,
    surrogate: bool = False,
) -> Target:
    """Return the posterior given some sites on rows, and the `loss` rows with their response.

    `exact` and `approximate` sites have fixed precisions; `latent` ones are exact, and redrawn.
    Without `exact_prior`, the weights' sites replace a prior that is no normal mixture.
    A `surrogate` keeps σ and ν fixed, and its chain is reversible.
    """
    assumed, likelihood = problem.assumptions, problem.assumptions.likelihood
    priors = [block.prior for block in assumed.blocks]
    no_rows = np.empty((0, problem.size)), np.empty(0)
    fixed = reduce(Sites.join, [s for s in (exact, approximate) if s] or [Sites.of(*no_rows)])
    sites = fixed.join(latent or Sites.of(*no_rows))
    if prior_rows := problem.prior_rows:
        sites = sites.join(Sites.of(prior_rows.rows, prior_rows.means))
    site_exact = np.ones(len(sites.rows))
    site_exact[len(exact.rows) if exact else 0 : len(fixed.rows)] = 0
    weighted = fixed.rows * np.sqrt(fixed.precision)[:, None]
    wide = len(sites.rows) < problem.size and not assumed.flat
    rows, response = loss or no_rows
    tiles = _tiled(rows)
    loss_prior = [exact_prior and p.proper and not p.quadratic and not p.mixer for p in priors]
    all_exact = not (len(rows) or any(loss_prior))
    spikes = [all_exact and not surrogate and not prior.convex for prior in priors]
    laws = [assumed.free.get(name) for name in scale_names(problem)]
    if surrogate:
        laws[:TAU] = None, None
    free = np.array([law is not None for law in laws])
    bounds = np.array([problem.flat, *(span.stop for _, span in problem.blocks)])
    by_block = all_exact and not wide and len(priors) > 1
    return Target(
        sigma_power=sigma_power,
        first=problem.flat,
        bounds=bounds,
        loss_rows=np.ascontiguousarray(rows),
        loss_response=np.ascontiguousarray(response),
        tiles=tiles,
        single_tiles=tiles.astype(np.float32),
        reference=reference,
        reference_residual=_tiled((response - rows @ reference)[:, None])[:, 0].copy(),
        site_rows=np.ascontiguousarray(sites.rows),
        site_response=sites.response,
        site_precision=sites.precision,
        site_shift=sites.shift,
        site_exact=site_exact,
        first_latent=len(fixed.rows),
        first_observed=0 if likelihood.quadratic else len(fixed.rows),
        first_prior=len(sites.rows) - len(prior_rows),
        all_exact=all_exact,
        wide=wide,
        fixed_gram=np.empty((0, 0, 0)) if wide else (weighted.T @ weighted)[None],
        reweight=likelihood.mixer is None,
        tilt=likelihood.tilt,
        energies=addresses(energy_pointer(prior.energy) for prior in priors),
        mixers=addresses(mixer_pointer(prior.mixer) for prior in priors),
        prior_shapes=_stacked([prior.shape for prior in priors]),
        mixture_prior=np.array([prior.mixer is not None for prior in priors]),
        loss_prior=np.array(loss_prior),
        # A block move costs several factorisations of its own matrix, which must be small.
        block_moves=by_block & free[TAU:] & (np.diff(bounds) <= max(32, problem.size / 2)),
        spike_moves=np.array(spikes),
        typical_weight=np.array(
            [p.typical if on else np.nan for p, on in zip(priors, spikes, strict=True)]
        ),
        site_columns=sites.rows.T.copy() if any(spikes) else np.empty((0, 0)),
        free=free,
        forms=np.array([law.form if law else np.zeros(6) for law in laws]),
        lower=np.log([max(law.lower if law else 0, 1e-150) for law in laws]),
        upper=np.log([law.upper if law else np.inf for law in laws]),
        sigma_floor=float(sigma_floor),
        reversible=surrogate,
    )


class Run(NamedTuple):
    """A trace, the tuning as adapted, and `State.squared_steps` summed over the chains."""

    trace: Array
    tuning: Tuning
    squared_steps: Array

    @property
    def positions(self) -> Array:
        """Where the chains ended."""
        return self.trace[:, -1]


@dataclass(frozen=True, eq=False)
class Chains:
    """Runs chains on a problem. With a generator each, their draws do not depend on the threads."""

    problem: Problem
    rngs: Sequence[np.random.Generator]
    threads: int | None
    bar: Phase

    def state(self, target: Target, tuning: Tuning, position: Array) -> State:
        """Return new working arrays for a chain at a position."""
        theta, scales = position[: self.problem.size].copy(), position[self.problem.size :].copy()
        observed = slice(target.first_observed, target.first_prior)
        residual = np.append(
            target.loss_response - target.loss_rows @ theta,
            target.site_response[observed] - target.site_rows[observed] @ theta,
        )
        prior_precision = tuning.prior_precision.copy()
        if not target.wide:
            prior_precision[: target.first] = 0
        return State(
            theta=theta,
            scales=scales,
            noise_shape=self.problem.assumptions.likelihood.given(np.exp(scales[NU])).shape,
            residual=residual,
            row_precision=target.site_precision.copy(),
            squared_steps=np.zeros(len(scales)),
            prior_precision=prior_precision,
            prior_shift=tuning.prior_shift.copy(),
            log_steps=tuning.log_steps.copy(),
            directions=np.ascontiguousarray(tuning.directions),
            transported=tuning.transported,
            leaps=tuning.leaps,
            partner_starts=tuning.partner_starts,
            partners=tuning.partners,
        )

    def run(
        self,
        target: Target,
        tuning: Tuning,
        positions: Array,
        draws: int,
        thin: int = 1,
        rate: float = 0.0,
    ) -> Run:
        """Advance from the positions, keeping one iteration in `thin`. Steps adapt at `rate`."""
        noise = self.problem.assumptions.likelihood
        of_noise = energy_pointer(noise.energy), mixer_pointer(noise.mixer)
        states = [self.state(target, tuning, position) for position in positions]
        width, done, total = positions.shape[1], 0, draws * thin
        trace = np.empty((len(states), draws, width))
        cost = target.site_rows.size * min(target.site_rows.shape) + 50 * target.loss_rows.size
        length = int(2e8 // cost)  # a guess; later segments go by the clock
        while done < total:
            length = max(1, min(length, total - done, _SEGMENT_CELLS // width))
            segment = np.empty((len(states), length, width))

            def advance(k: int, segment: Array = segment) -> None:
                moves.run(target, states[k], *of_noise, self.rngs[k], rate, segment[k])

            started = time.perf_counter()
            thread_map(advance, range(len(states)), self.threads)
            refuse_collapse(target, segment[..., self.problem.size + SIGMA])
            kept = segment[:, (-done - 1) % thin :: thin]
            trace[:, done // thin : done // thin + kept.shape[1]] = kept
            done += length
            self.bar.update(length)
            length = int(length * SEGMENT_SECONDS / (time.perf_counter() - started))
        if rate:
            tuning = replace(tuning, log_steps=np.mean([s.log_steps for s in states], axis=0))
        return Run(trace, tuning, np.sum([s.squared_steps for s in states], axis=0))


def refuse_collapse(target: Target, log_sigmas: Array) -> None:
    """Raise an error if σ has fallen to the rounding error of y."""
    if target.free[SIGMA] and not np.exp(log_sigmas.min()) > target.sigma_floor:
        raise ImproperPosteriorError(
            "So many rows are fitted exactly (or y is constant) that the posterior of sigma is "
            "improper: it collapses to zero. Fix the likelihood's scale, give it a prior that "
            "excludes zero such as lb.InverseGamma, or use find_map for the limiting fit."
        )
