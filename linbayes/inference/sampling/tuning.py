"""The settings that warm-up fits. They affect how fast chains mix, never what they converge to."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.sampling.kernels.state import NU, TAU, Target
from linbayes.inference.sampling.sites import smoothed
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_PARTNERS = 2
# Between columns that correlate less than this, swaps gain less than they cost.
_ALIKE = 0.5


def _scale_covariance(target: Target, trace: Array) -> Array:
    """Return the covariance of the log scales, with each τ taken as independent of the rest."""
    size, count = target.site_rows.shape[1], target.sigma_power + 1
    floor = 0.1 / np.array([count, count, *np.diff(target.bounds) + 1])
    floor[np.isfinite(target.upper)] *= 1e-12  # a scale may be pressed against its bound
    linked = np.eye(len(floor))
    linked[:TAU, :TAU] = 1
    covariance = np.cov(trace[..., size:].reshape(-1, len(floor)).T) * linked
    return np.asarray(covariance * np.outer(target.free, target.free) + np.diag(floor))


def _nearest(columns: Array) -> NDArray[np.int64]:
    """Return pairs of positions: of each column, and of the few that correlate most with it."""
    unit = columns / np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    count, pairs = min(_PARTNERS, len(unit) - 1), []
    for rows in np.array_split(np.arange(len(unit)), 1 + len(unit) ** 2 // 4_000_000):
        likeness = np.abs(unit[rows] @ unit.T)
        likeness[np.arange(len(rows)), rows] = -1
        best = np.argpartition(-likeness, count - 1, axis=1)[:, :count]
        alike = np.take_along_axis(likeness, best, 1).ravel() > _ALIKE
        pairs.append([rows.repeat(count)[alike], best.ravel()[alike]])
    return np.hstack(pairs)


@dataclass(frozen=True, eq=False)
class Tuning:
    """The settings of the moves, the same for all chains. Each `fit_` method returns new ones."""

    log_steps: Array
    """The log step sizes of each scale's Metropolis move, then of the leapfrog integrator."""
    directions: Array
    """Rows along which the log scales are slice-sampled, each as long as its first bracket."""
    transported: NDArray[np.int64]
    """The scales that also get a Metropolis move in which θ follows them; once for each try."""
    prior_precision: Array
    """A site for each entry of θ. A flat entry's is auxiliary: only a wide target uses it."""
    prior_shift: Array
    leaps: Array
    """Steps of all the log scales at once; with each, its opposite. See `kernels.collapsed`."""
    partner_starts: NDArray[np.int64]
    partners: NDArray[np.int64]
    """The weights that each may swap with, from its `partner_starts` on. The relation is mutual."""

    @classmethod
    def initial(cls, target: Target, prior_precision: Array, held: slice = slice(0)) -> Self:
        """Return settings to start from, with no moves for the scales that are `held`."""
        free = target.free.copy()
        free[held] = False
        return cls(
            log_steps=np.array([-1.0, 0.0, *[-1.0] * len(target.energies), -0.3]),
            directions=4 * np.eye(len(free))[free],
            transported=np.flatnonzero(free & np.append([True, False], ~target.block_moves)),
            prior_precision=prior_precision,
            prior_shift=np.zeros_like(prior_precision),
            leaps=np.empty((0, len(free))),
            partner_starts=np.zeros(1, np.int64),
            partners=np.empty(0, np.int64),
        )

    def fit_directions(self, target: Target, trace: Array) -> Self:
        """Fit the slice directions to the spread of the scales in a trace."""
        root = np.linalg.cholesky(_scale_covariance(target, trace))
        return replace(self, directions=20 * root.T[target.free])

    def fit_scale_moves(self, target: Target, trace: Array, squared_steps: Array) -> Self:
        """Fit the directions, and transport the scales that slice sampling given θ moves slowly."""
        mean_squares = squared_steps / (trace.shape[0] * trace.shape[1])
        slow = mean_squares < 0.5 * _scale_covariance(target, trace).diagonal()
        slow[TAU:] |= target.spike_moves
        # In the wide form, these moves are cheap beside the inner products that they share.
        cheap = target.all_exact and target.wide
        slow[NU] = cheap and not target.reweight
        transported = np.flatnonzero(target.free & slow).repeat(2 if cheap else 1)
        return replace(self.fit_directions(target, trace), transported=transported)

    def fit_leaps(self, target: Target, trace: Array) -> Self:
        """Take the leaps from differences between far-apart draws of σ and τ."""
        scales = trace[..., target.site_rows.shape[1] :].reshape(-1, len(target.free))
        pairs = np.random.default_rng(0).integers(len(scales), size=(2, 500))
        leaps = np.subtract(*scales[pairs]) * (np.arange(len(target.free)) != NU)
        leaps = leaps[np.argsort(np.linalg.norm(leaps, axis=1))[len(leaps) // 2 :]]
        leaps = leaps[leaps.any(axis=1)]
        return replace(self, leaps=np.vstack([leaps, -leaps]))

    def fit_partners(self, target: Target) -> Self:
        """Pair each weight under a sparse prior with those whose columns are most like its own."""
        size, pairs = target.site_rows.shape[1], [np.empty((2, 0), np.int64)]
        for block in np.flatnonzero(target.spike_moves):
            start, stop = target.bounds[block : block + 2]
            pairs.append(start + _nearest(target.site_columns[start:stop]))
        one, other = np.hstack(pairs)
        one, other = np.divmod(np.union1d(one * size + other, other * size + one), size)
        return replace(self, partner_starts=one.searchsorted(np.arange(size + 1)), partners=other)

    def fit_prior_sites(self, problem: Problem, target: Target, trace: Array) -> Self:
        """Fit the sites of a prior that is no normal mixture, and a wide target's flat ones."""
        first, flat = target.first, trace.reshape(-1, trace.shape[-1])
        precision, shift = self.prior_precision.copy(), self.prior_shift.copy()
        if target.wide:
            variances = 100 * flat[:, :first].var(axis=0)
            precision[:first] = 1 / np.maximum(variances, 1e-4 / precision[:first])
        for k, (block, span) in enumerate(problem.blocks):
            if (prior := block.prior).mixer is None and prior.proper and not prior.quadratic:
                z = flat[:, span] * np.exp(-flat[:, problem.size + TAU + k, None])
                slope, curvature = smoothed(prior, z.mean(axis=0), z.std(axis=0))
                precision[span] = np.maximum(curvature, 0.1)
                shift[span] = precision[span] * z.mean(axis=0) - slope
        return replace(self, prior_precision=precision, prior_shift=shift)
