"""Chains of the compiled kernel: their target, their states, and the threads that run them."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.sampling.kernels import moves
from linbayes.inference.sampling.kernels.state import LEAP, NU, SCALES, SIGMA, TAU, State, Target
from linbayes.inference.sampling.sites import Sites
from linbayes.jit.pointers import energy_pointer, mixer_pointer
from linbayes.models.families.hyperpriors import Hyperprior
from linbayes.models.problem import Problem
from linbayes.runtime import Array, thread_map

# Chains return to Python about this often, for the progress bar and Ctrl-C.
_BATCH_SECONDS = 0.25
_BATCH_CELLS = 2_000_000


def _tiled(rows: Array) -> Array:
    """Return tiles of up to 512 rows each, transposed."""
    tiles = -(-len(rows) // 512)
    length = 8 * -(-len(rows) // (8 * tiles)) if tiles else 8
    padded = np.zeros((tiles * length, rows.shape[1]))
    padded[: len(rows)] = rows
    return padded.reshape(tiles, length, rows.shape[1]).transpose(0, 2, 1).copy()


class Chains:
    """Several chains on one target. A trace has the shape (chain, draw, θ then log σ, ν, τ).

    Each chain has its own generator and its whole state in arrays, so its draws do not depend on
    the threads, or on how its iterations are cut into batches.
    """

    def __init__(
        self,
        problem: Problem,
        free: dict[str, Hyperprior],
        rngs: Sequence[np.random.Generator],
        threads: int | None,
        bar: Any,
    ) -> None:
        assumed = problem.assumptions
        self.problem, self.rngs, self.threads, self.bar = problem, rngs, threads, bar
        self.free = np.array([name in free for name in SCALES])
        self.forms = np.array([free[name].form if name in free else np.zeros(6) for name in SCALES])
        bounds = np.array([free[name].lower if name in free else 0 for name in SCALES])
        self.lower = np.log(np.maximum(bounds, 1e-150))
        self.upper = np.log([free[name].upper if name in free else np.inf for name in SCALES])
        self.kernels = (
            energy_pointer(assumed.likelihood.energy),
            mixer_pointer(assumed.likelihood.mixer),
            energy_pointer(assumed.prior.energy),
            mixer_pointer(assumed.prior.mixer),
        )
        self.positions = np.zeros((len(rngs), problem.size + len(SCALES)))
        self.prior_precision = np.zeros(problem.size)
        self.prior_pull = np.zeros(problem.size)
        self.tuning = np.array([-1.0, 0.0, -1.0, -0.3])
        self.directions = 4 * np.eye(len(SCALES))[self.free]
        self.transported = np.empty(0)
        self.states: list[State] = []
        self.negligible = 0.0

    def aim(
        self,
        fixed: Sites,
        latent: Sites,
        judged: tuple[Array, Array] | None = None,
        *,
        count: int,
        exact: int = 0,
        exact_prior: bool = True,
    ) -> None:
        """Set the target: `latent` sites, the first `exact` of the `fixed` ones, and `judged` rows.

        `count` is N, or 0 for a surrogate, whose chain is reversible and holds σ still.
        Without `exact_prior`, the weights' sites stand in for a prior that has no mixer.
        """
        problem, assumed = self.problem, self.problem.assumptions
        sites, intercept_prior = fixed.join(latent), problem.intercept_prior
        if intercept_prior is not None:
            sites = sites.join(Sites.of(intercept_prior[0][None], np.array([intercept_prior[1]])))
        shares = np.ones(len(sites.rows))
        shares[exact : len(fixed.rows)] = 0
        weighted = fixed.rows * np.sqrt(fixed.precision)[:, None]
        wide = len(sites.rows) < problem.size and assumed.prior.proper
        if not wide:
            self.prior_precision[: problem.first] = 0
        normal = assumed.prior.quadratic or not assumed.prior.proper
        rows, response = judged or (np.empty((0, problem.size)), np.empty(0))
        self.sites, self.judged = sites, (rows, response)
        smooth_prior = exact_prior and not normal and assumed.prior.mixer is None
        self.all_exact = not (len(rows) or smooth_prior)
        sweeps = self.all_exact and count > 0 and not assumed.prior.convex
        reference = self.positions[:, : problem.size].mean(axis=0)
        tiles = _tiled(rows)
        self.target = Target(
            observations=count,
            first=problem.first,
            tiles=tiles,
            coarse_tiles=tiles.astype(np.float32),
            reference=reference,
            reference_residual=_tiled((response - rows @ reference)[:, None])[:, 0].copy(),
            response=np.ascontiguousarray(response),
            site_rows=np.ascontiguousarray(sites.rows),
            site_response=sites.response,
            site_exact=shares,
            fixed=len(fixed.rows),
            has_intercept_prior=int(intercept_prior is not None),
            observed=0 if assumed.likelihood.quadratic else len(fixed.rows),
            fixed_gram=np.empty((0, 0)) if wide else weighted.T @ weighted,
            reweight=assumed.likelihood.mixer is None,
            tilt=assumed.likelihood.tilt,
            mixed_prior=assumed.prior.mixer is not None,
            smooth_prior=smooth_prior,
            spike=assumed.prior.typical if sweeps else 0.0,
            site_columns=sites.rows[: sweeps * len(sites.rows)].T.copy(),
            prior_shape=assumed.prior.shape,
            forms=self.forms,
            lower=self.lower,
            upper=self.upper,
            directions=self.directions,
            reversible=count == 0,
            transported=self.transported,
        )
        self._batch = max(1, int(2e8 // (sites.rows.size * min(sites.rows.shape) + 50 * rows.size)))

    def _state(self, position: Array) -> State:
        target, size = self.target, self.problem.size
        theta, scales = position[:size].copy(), position[size:].copy()
        observed = slice(target.observed, len(target.site_rows) - target.has_intercept_prior)
        residual = np.append(
            self.judged[1] - self.judged[0] @ theta,
            target.site_response[observed] - target.site_rows[observed] @ theta,
        )
        shape = self.problem.assumptions.likelihood.given(np.exp(scales[NU])).shape
        return State(
            theta=theta,
            scales=scales,
            noise_shape=shape,
            residual=residual,
            row_precision=self.sites.precision.copy(),
            row_pull=self.sites.pull.copy(),
            prior_precision=self.prior_precision.copy(),
            prior_pull=self.prior_pull.copy(),
            tuning=self.tuning.copy(),
            jumps=np.zeros(len(SCALES)),
        )

    def run(self, draws: int, thin: int = 1, rate: float = 0.0, **changes: Any) -> Array:
        """Advance every chain, adapting step sizes at `rate`, and return the trace."""
        moving = {"directions": self.directions, "transported": self.transported}
        target = self.target._replace(**moving | changes)
        self.states = [self._state(position) for position in self.positions]
        width, done, total = self.positions.shape[1], 0, draws * thin
        trace = np.empty((len(self.rngs), draws, width))
        self.bar.total = self.bar.n + total
        while done < total:
            length = min(self._batch, total - done, max(1, _BATCH_CELLS // width))
            batch = np.empty((len(self.rngs), length, width))

            def advance(k: int, batch: Array = batch) -> None:
                moves.run(target, self.states[k], *self.kernels, self.rngs[k], rate, batch[k])

            started = time.perf_counter()
            thread_map(advance, range(len(self.rngs)), self.threads)
            self._batch = max(1, int(length * _BATCH_SECONDS / (time.perf_counter() - started)))
            self._refuse_collapse(batch)
            kept = batch[:, (-done - 1) % thin :: thin]
            trace[:, done // thin : done // thin + kept.shape[1]] = kept
            done += length
            self.bar.update(length)
        self.positions = trace[:, -1].copy()
        if rate:
            self.tuning = np.mean([state.tuning for state in self.states], axis=0)
        return trace

    def _refuse_collapse(self, batch: Array) -> None:
        least = np.exp(batch[..., self.problem.size + SIGMA].min())
        if self.free[SIGMA] and not least > self.negligible:
            raise ImproperPosteriorError(
                "So many rows are fitted exactly (or y is constant) that the posterior of sigma is "
                "improper: it collapses to zero. Fix the likelihood's scale, give it a prior that "
                "excludes zero such as lb.InverseGamma, or use find_map for the limiting fit."
            )

    def tune_scales(self, trace: Array) -> None:
        """Fit the slices to the last run, and transport the scales that θ holds back."""
        scales = trace[..., self.problem.size :]
        flat = scales.reshape(-1, len(SCALES))
        count = self.target.observations + 1
        floor = 0.1 / np.array([count, count, self.problem.size])
        floor[np.isfinite(self.upper)] *= 1e-12  # a scale may be pressed against its bound
        covariance = np.cov(flat.T) * np.outer(self.free, self.free) + np.diag(floor)
        covariance[TAU, :TAU] = covariance[:TAU, TAU] = 0
        self.directions = 20 * np.linalg.cholesky(covariance).T[self.free].copy()
        jumps = np.sum([state.jumps for state in self.states], axis=0) / len(flat)
        slow = jumps < 0.5 * covariance.diagonal()
        slow[TAU] |= bool(self.target.spike)
        # In the wide form, these moves are cheap beside the inner products that they share.
        cheap = self.all_exact and not self.target.fixed_gram.size
        slow[NU] = cheap and not self.target.reweight
        self.transported = np.flatnonzero(self.free & slow).astype(float).repeat(2 if cheap else 1)

    @property
    def leap(self) -> float:
        """The Hamiltonian step, as an angle."""
        return float(np.exp(self.tuning[LEAP]))
