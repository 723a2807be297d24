"""The sampler for a posterior that is nearly normal: its proposals are independent of the chain.

They follow a fitted normal law with heavier tails, and matrix products score them all at once.
Even weights cannot show a region that no proposal reaches, so `warm_up` first rules out the shapes
that hide one: rows of high leverage, a second robust fit, and a funnel or a spike in a prior.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.importance.bend import Bend
from linbayes.inference.sampling.importance.pools import PoolSampler
from linbayes.inference.sampling.importance.proposals import propose
from linbayes.inference.sampling.importance.terms import Pooled, Term
from linbayes.inference.sampling.importance.variational import Energy, JointNormal, fit_normal
from linbayes.inference.sampling.kernels.state import NU, SIGMA
from linbayes.inference.starts import descended, is_elsewhere, median_residual, resistant_starts
from linbayes.models.data.rows import Rows
from linbayes.models.data.subsample import leverage
from linbayes.progress import progress
from linbayes.runtime import Array, thread_map
from linbayes.triangles import length

_ROWS_PER_COEFFICIENT = 8
_PILOT = 300
_MOST_LEVERAGE = 0.4
_FAR = 15.0
"""A value of τ whose log evidence is this far below the greatest has no mass."""
_ROWS_TO_POOL = 2_000
_CELLS_PER_TASK = 200_000_000


def _bounds(law: JointNormal) -> tuple[float, float]:
    """Return a length of ξ, and a step in log σ, that nearly all proposals keep within."""
    return np.sqrt(len(law.moving)) + 1.6, 3 * length(law.padded_root[:, law.size + SIGMA])


def _pooled(noise: Term, law: JointNormal) -> Pooled | None:
    if noise.density.knots is None or len(noise.rows) < _ROWS_TO_POOL:
        return None
    radius, spread = _bounds(law)
    reach = radius * law.of_theta.residuals(noise.rows, noise.response)[1]
    sigmas = np.exp(law.centre[law.size + SIGMA] + np.array([-spread, spread]))
    return noise.pooled(law.of_theta.mean, reach, sigmas)


@dataclass(frozen=True, eq=False)
class IndependenceSampler(PoolSampler):
    """Exact draws from pools of independent proposals."""

    name = "independence"

    energy: Energy
    law: JointNormal
    pooled: Pooled | None
    """The noise's term for the proposals within `_bounds`, if that is much cheaper."""
    bend: Bend | None

    @property
    def _cells(self) -> int:
        """How many values are read to score a proposal."""
        return (self.pooled or [self.energy.noise])[0].rows.size

    @property
    def fair_pool(self) -> float:
        return 1.3 if self._cells < 20_000 else 0.8

    def _weighted(self, count: int, starts: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return points, which begin with the whitened `starts`, and their log weights."""
        law, noise = self.law, self.energy.noise
        white = np.empty((count, len(law.moving)))
        white[: len(starts)] = starts
        total, squares = propose(white, law.size, len(starts), rng)
        points = law.centre + white @ law.padded_root
        with np.errstate(all="ignore"):
            if self.bend:
                total -= self.bend.apply(points)
            total += self.energy.of_priors(points)
            if self.pooled is None:
                total += noise.energies(points)
            else:
                (few, rest), (radius, spread) = self.pooled, _bounds(law)
                step = points[:, law.size + SIGMA] - law.centre[law.size + SIGMA]
                near = (squares <= radius**2) & (np.abs(step) <= spread)
                total[near] += few.energies(points[near]) + rest(points[near])
                total[~near] += noise.energies(points[~near])
        return points, np.where(np.isfinite(total), -total, -np.inf)

    def weighted_pools(self, positions: Array, length: int) -> tuple[Array, Array]:
        straight = map(self.bend.undo, positions) if self.bend else positions
        chains, starts = self.chains, np.array([*map(self.law.whitened, straight)])
        # Short tasks keep the bar moving and Ctrl-C prompt.
        parts = min(1 + self._cells * length // _CELLS_PER_TASK, length)
        streams = [[rng, *rng.spawn(parts - 1)] for rng in chains.rngs]

        def task(key: tuple[int, ...]) -> tuple[Array, Array]:
            # The proposals are exchangeable, so the position may come first.
            (k, part), count = key, (length + parts - 1 - key[1]) // parts
            found = self._weighted(count, starts[k : k + (not part)], streams[k][part])
            bar.update(count)
            return found

        with progress("Sampling", length * len(starts), " proposals") as bar:
            found = thread_map(task, np.ndindex(len(starts), parts), chains.threads)
        points, log_weights = map(np.concatenate, zip(*found, strict=True))
        return points.reshape(len(starts), length, -1), log_weights.reshape(len(starts), length)

    def piloted(self) -> tuple[Self, Array]:
        """Return the sampler with its acceptance on a small pool, and positions from that."""
        rngs = self.chains.rngs
        points, log_weights = self._weighted(_PILOT, self.law.root[:0], rng := rngs[0].spawn(1)[0])
        shares = np.exp(log_weights - log_weights.max())
        shares /= shares.sum()
        chosen = np.searchsorted(shares.cumsum()[:-1], rng.random(len(rngs)))
        return replace(self, acceptance=float(1 / (_PILOT * shares @ shares))), points[chosen]


def _has_one_clear_tau(law: JointNormal, span: slice, tau: float, spiked: bool) -> bool:
    """Return whether the rows rule out a funnel, a spike and a second mode in a block's prior.

    It scans the evidence for the sd of a normal prior, taking the block's law as its likelihood.
    """
    root = law.root[:, span]
    variances, axes = np.linalg.eigh(root.T @ root)
    squares = (law.centre[span] @ axes) ** 2
    totals = variances + (squares.mean() * np.exp(np.linspace(-24, 0, 49)))[:, None]
    heights = -(np.log(totals) + squares / totals).sum(axis=1) / 2
    heights = np.maximum(heights[: heights.argmax() + 1], heights.max() - _FAR)
    rises = heights[0] == heights[-1] - _FAR and bool((np.diff(heights) >= 0).all())
    return rises and not (spiked and tau**2 < 4 * variances[-1])


def _is_only_fit(energy: Energy, law: JointNormal) -> bool:
    """Return whether the resistant fits that fit about as well all lead to the same law."""
    problem, mean, sigma = energy.problem, law.of_theta.mean, np.exp(law.centre[law.size + SIGMA])
    if problem.outliers is not None and len(problem.outliers.remote.y):
        return False
    some = energy.noise.take(slice(None, None, 1 + problem.count // max(2000, 20 * law.size)))
    worst = 1.2 * median_residual(some.response - some.rows @ mean, law.size)
    for theta, spread in resistant_starts(some.rows, some.response):
        far = is_elsewhere(some.rows, some.response, theta, mean, min(spread, sigma))
        if far and spread < worst:
            # Newton's method fails on a slope that bends downwards, which need not hide a fit.
            other = fit_normal(energy, theta, 1.5) or fit_normal(
                energy, descended(some.rows, some.response, theta), 1.5
            )
            if other is None or length(law.whitened(other.centre)) ** 2 > len(law.moving) / 4:
                return False
    return True


def warm_up(chains: Chains, source: Rows) -> tuple[PoolSampler, Array] | None:
    """Return the sampler and its positions, or None if it does not suit the posterior."""
    problem, noise = chains.problem, chains.problem.assumptions.likelihood
    if problem.count < max(_ROWS_PER_COEFFICIENT * problem.size, 60):
        return None
    rows, response = (
        problem.reduced if noise.quadratic else problem.standardize(source.whole("Sampling"))
    )
    if not noise.quadratic and leverage(rows, problem.reduced[0]).max() > _MOST_LEVERAGE:
        return None
    energy = Energy.of(problem, rows, response)
    if (law := fit_normal(energy)) is None:
        return None
    taus: Any = np.exp(law.centre[problem.size :])
    for term, span in energy.priors:
        spiked = not term.density.convex
        if (spiked or term.scale in energy.laws) and not _has_one_clear_tau(
            law, span, taus[term.scale] * term.density.typical if spiked else 0.0, spiked
        ):
            return None
    if not (noise.convex or _is_only_fit(energy, law)):
        return None
    pooled, bend = _pooled(energy.noise, law), Bend.of(energy, law) if NU in energy.laws else None
    sampler, positions = IndependenceSampler(chains, energy, law, pooled, bend).piloted()
    # Where scoring is nearly all the work, `resampling`'s closer proposals are worth their cost.
    very_tall = problem.count > 20_000 + 50 * problem.size**2
    rival = very_tall and not (noise.quadratic or sampler.pooled)
    return (sampler, positions) if sampler.acceptance >= (0.7 if rival else 0.2) else None
