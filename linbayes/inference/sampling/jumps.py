"""A move between modes that have already been sampled, and the log posterior that it uses."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import linalg, special

from linbayes.inference.sampling.chains import scale_names
from linbayes.inference.sampling.kernels.state import NU, SIGMA, TAU
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_DOF = 5.0
_TRIES = 30


def log_posterior(
    problem: Problem, rows: Array, response: Array, row_weights: Array, points: Array
) -> Array:
    """Return the unnormalised log density of each point: θ, then log σ, log ν and each log τ."""
    assumed = problem.assumptions
    theta, logs = points[:, : problem.size], points[:, problem.size :].T
    z = (response[:, None] - rows @ theta.T) / np.exp(logs[SIGMA])
    fit = assumed.likelihood.given(np.exp(logs[NU])).log_density(z) - logs[SIGMA]
    total = (row_weights * fit.T).sum(axis=1)
    for (block, span), log_tau in zip(problem.blocks, logs[TAU:], strict=True):
        total += (block.prior.log_density(theta[:, span].T / np.exp(log_tau)) - log_tau).sum(axis=0)
    for name, law in assumed.free.items():
        total += law.log_density_of_log(logs[scale_names(problem).index(name)])
    return np.asarray(total - problem.prior_rows.loss(theta))


class ModeJumps:
    """A move that proposes from a mixture of t distributions, one fitted to each mode's draws.

    The current point joins a few proposals, and one is chosen in proportion to the posterior over
    the mixture. That leaves the posterior invariant, so each mode gets its true share of the draws.
    """

    def __init__(self, density: Callable[[Array], Array], modes: Sequence[Array]) -> None:
        draws = [trace.reshape(-1, trace.shape[-1]) for trace in modes]
        self.density, self.moving = density, np.ptp(draws[0], axis=0) > 0
        draws = [part[:, self.moving] for part in draws]
        self.means = np.array([part.mean(axis=0) for part in draws])
        # QR keeps the narrow directions that a row of high leverage makes.
        stacks = [(part - part.mean(axis=0)) / np.sqrt(len(part)) for part in draws]
        self.roots = np.array([np.linalg.qr(stack, mode="r") for stack in stacks])
        self.inverses = np.array([linalg.inv(root) for root in self.roots])
        self.log_dets = np.log(np.abs(np.einsum("kii->ki", self.roots))).sum(axis=1)

    def _propose(self, point: Array, rng: np.random.Generator) -> Array:
        modes = rng.integers(len(self.means), size=_TRIES)
        white = rng.standard_normal((_TRIES, self.means.shape[1]))
        white /= np.sqrt(rng.chisquare(_DOF, (_TRIES, 1)) / _DOF)
        pool = np.tile(point, (_TRIES + 1, 1))
        pool[1:, self.moving] = self.means[modes] + np.vecmat(white, self.roots[modes])
        return pool

    def _log_proposal(self, points: Array) -> Array:
        white = (points[:, self.moving] - self.means[:, None]) @ self.inverses
        tails = (_DOF + white.shape[2]) / 2 * np.log1p((white**2).sum(axis=2) / _DOF)
        return np.asarray(special.logsumexp(-tails - self.log_dets[:, None], axis=0))

    def move(self, points: Array, rngs: Sequence[np.random.Generator]) -> Array:
        """Return each chain's next point."""
        pools = np.array([self._propose(*each) for each in zip(points, rngs, strict=True)])
        flat = pools.reshape(-1, points.shape[1])
        with np.errstate(all="ignore"):
            logs = np.nan_to_num(self.density(flat) - self._log_proposal(flat), nan=-np.inf)
        noise = np.array([rng.gumbel(size=_TRIES + 1) for rng in rngs])
        return np.asarray(
            pools[np.arange(len(pools)), (logs.reshape(noise.shape) + noise).argmax(axis=1)]
        )
