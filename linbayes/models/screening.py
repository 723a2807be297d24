"""Gross outliers and tied responses, found before the defaults of robust noise are set.

Means and sds that one row can set would undo what robust noise is for. So a resistant fit marks the
rows that lie very far from it, and if they matter, the defaults come from the others: the *bulk*.
On clean data nothing is marked, and the defaults are those of Gaussian noise.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.rows import Batch, MemoryRows, Rows
from linbayes.models.data.subsample import subsample
from linbayes.models.data.summary import Moments, Summary
from linbayes.models.families.base import Likelihood
from linbayes.models.resistant import Sample, central_weights, column_distances
from linbayes.runtime import Array

_GROSS = 10.0
"""A residual of this many robust sds is gross."""
_INFLATION = 0.3
"""Outliers inflate σ if what lies beyond that threshold would add this share to it."""
_SHARE_OF_SCATTER = 0.2
"""Outliers set the defaults if they make up this share of any column's sum of squares."""
_TIED = 0.1
"""A value of y is a tie if this share of the rows has it."""
FAR_LOSS = 1e6
"""Under exponential tails, a row with this loss influences the fit as one at infinity would."""
_CELLS_FITTED = 1_000_000
_REMOTE = 100


@dataclass(frozen=True, eq=False)
class Outliers:
    """What gross outliers change.

    `bulk` summarises the other rows. Solvers see each √weight·(y − `centre`) clipped at
    `limit`, which keeps their sums accurate, and `summary` is of the rows so clipped. The clipped
    parts have the loss `clipped_loss`/σ. Under noise that is not convex only the summary is
    clipped, as it serves for starting points alone.

    If outliers would inflate σ, `bulk_sigma` is what the bulk supports, and all the rows have the
    loss `total_loss`/σ, roughly. `remote` holds a few outliers whose x is wild as well, and
    `remote_residuals` how far the bulk's fit misses them. `bulk_taus` is what the bulk supports for
    the scale of each smooth.
    """

    count: int
    bulk: Summary
    summary: Summary
    centre: float
    limit: float
    clipped_loss: float
    bulk_sigma: float | None
    total_loss: float
    remote: Batch
    remote_residuals: Array
    bulk_taus: tuple[float, ...] = ()

    def clip(self, batch: Batch) -> Batch:
        """Return the rows as the solvers see them."""
        return _clip(self.centre, self.limit, batch) if self.clipped_loss else batch


@dataclass(frozen=True, eq=False)
class Screening:
    """Any outliers that matter, and the count of each value that many responses share."""

    outliers: Outliers | None = None
    ties: tuple[tuple[float, int], ...] = ()


def _clip(centre: float, limit: float, batch: Batch) -> Batch:
    bound = limit / np.sqrt(batch.precisions)
    return batch._replace(y=np.clip(batch.y, centre - bound, centre + bound))


@dataclass(frozen=True, eq=False)
class _Fit:
    """A regression on some columns about an `origin`, and the size of a gross residual from it."""

    columns: Any
    origin: Array
    intercept: bool
    theta: Array
    threshold: float = inf

    def residuals(self, batch: Batch) -> Array:
        weights = np.zeros(batch.phi.shape[1])
        weights[self.columns] = self.theta[int(self.intercept) :]
        level = self.theta[: self.intercept].sum() + self.origin[-1] - self.origin[:-1] @ weights
        return np.asarray((batch.y - level - batch.phi @ weights) * np.sqrt(batch.precisions))


@dataclass(frozen=True, eq=False)
class _Pilot:
    """A resistant fit to some of the rows."""

    batch: Batch
    sample: Sample
    fit: _Fit
    scale: float
    wild_x: Any


def _ties(y: Array, shares: Array) -> tuple[Array, Array]:
    """Return the values that many rows have, the commonest first, and their shares of the rows."""
    values, places, counts = np.unique(y, return_inverse=True, return_counts=True)
    shares = np.bincount(places, shares) / shares.sum()
    tied = np.flatnonzero((shares >= _TIED) & (counts >= 3))
    tied = tied[np.argsort(-shares[tied], kind="stable")]
    return values[tied], shares[tied]


def _threshold(noise: Likelihood, sample: Sample, residuals: Array) -> float:
    """Return the size of a gross residual. It is far beyond the quantile that the noise fits."""
    count, size = sample.rows.shape
    scale = sample.scale(residuals)
    if noise.tilt:
        low, high = noise.tail_slopes
        q = high / (high - low)
        # Ranks leave out the most extreme row, which may be the outlier.
        beyond = max(min(q, 1 - q) * (1 - abs(q - 0.5)), 1.5 / count)
        scale = max(scale, sample.quantile(residuals * np.sign(q - 0.5), 1 - beyond))
    # Few spare rows can give a small scale by chance.
    return _GROSS * scale * (1 + 5 / max(count - size, 1))


def _rounding(batch: Batch, centred: Array) -> float:
    """Return the size of a residual that rounding could leave, in storing y or in fitting it."""
    stored = np.abs(batch.y) * np.sqrt(batch.precisions)
    return float(1e-15 * np.median(stored) + 1e-12 * np.median(np.abs(centred))) or 1e-100


def _pilot(
    noise: Likelihood,
    columns: Any,
    intercept: bool,
    smooths: list[Any],
    batch: Batch,
    shares: Array,
) -> _Pilot:
    values, root = np.column_stack([batch.phi[:, columns], batch.y]), np.sqrt(batch.precisions)
    distances, origin = column_distances(values), np.zeros(batch.phi.shape[1] + 1)
    if intercept:
        origin[np.append(columns, -1)] = middle = values[distances.max(axis=1).argmin()]
        values = values - middle
    rows: Matrix = np.column_stack([np.ones((len(root), int(intercept))), values[:, :-1]])
    if isinstance(batch.phi, Indexed):
        chosen = np.append(np.zeros(int(intercept), int), columns + 1)
        rows = batch.phi.affine(origin[:-1], np.eye(len(origin))[:, chosen])
    rows, response = rows * root[:, None], values[:, -1] * root
    least = _rounding(batch, response)
    tied, tied_shares = _ties(batch.y, shares)
    if tied.size and tied_shares[0] >= 2.5 * _TIED and (others := batch.y != tied[0]).any():
        # A fit through the ties has a MAD of zero, so the other rows say what is ordinary. But the
        # ties may themselves be the outliers, as a code for missing values is.
        gaps = (np.abs(batch.y - tied[0]) * root)[others]
        if distances[~others, -1][0] <= _GROSS:
            least = 2 * float(np.quantile(gaps, 0.75, method="lower"))
    sample, sds = Sample(rows, response, shares, least), np.full(rows.shape[1], np.inf)
    for own in smooths:
        # Where rows are sparse, a smooth with no prior at all would pass through any y.
        sds[own] = 100 * sample.scale(response) / np.median(root)
        sample = replace(sample, prior_sds=sds)
    theta = sample.redescending_fit(central_weights(distances))
    residuals = sample.residuals(theta)
    fit = _Fit(columns, origin, intercept, theta, _threshold(noise, sample, residuals))
    wild_x = distances[:, :-1].max(axis=1, initial=0) > _GROSS
    return _Pilot(batch, sample, fit, sample.scale(residuals), wild_x)


def _tail_loss(noise: Likelihood, beyond: Array) -> float:
    """Return σ times the loss that exponential tails give to these parts of some residuals."""
    low, high = noise.tail_slopes
    return float(np.where(beyond < 0, low, high) @ beyond)


def _tally(noise: Likelihood, fit: _Fit, moments: Moments, ties: Array, batch: Batch) -> Array:
    """Return the loss past the threshold, each tie's count, and the gross rows' sums of squares."""
    residuals = fit.residuals(batch)
    is_gross = np.abs(residuals) > fit.threshold
    gross, residuals = batch.take(is_gross), residuals[is_gross]
    excess = _tail_loss(noise, residuals - np.copysign(fit.threshold, residuals))
    squares = np.zeros(len(moments.mean))
    with np.errstate(over="ignore"):
        for part in gross.split(_CELLS_FITTED // len(squares) + 1):
            squares += part.precisions @ (np.column_stack([part.phi, part.y]) - moments.mean) ** 2
    return np.hstack([excess, [np.count_nonzero(batch.y == value) for value in ties], squares])


def screen(
    noise: Likelihood,
    rows: Rows,
    summary: Summary,
    columns: Any,
    intercept: bool,
    smooths: list[Any],
) -> Screening:
    """Look for gross outliers and ties, in a regression on the given columns.

    `smooths` has the columns of each smooth whose scale is left to the default.
    A stream takes two passes, or three if it has outliers; a small one is gathered in one.
    """
    count = summary.count
    if count < len(columns) + intercept + 3:  # any y fits, so only y's own spread can tell
        columns, smooths = columns[:0], []
    size = len(columns) + 1
    few, many = max(1000, 10 * size), max(_CELLS_FITTED // size, 20 * size)

    entries = [np.searchsorted(columns, own) + intercept for own in smooths]
    fit_pilot = partial(_pilot, noise, columns, intercept, entries)

    def careful() -> _Pilot:
        batch, chance = subsample(rows, summary, intercept, many, 0)
        return fit_pilot(batch, 1 / chance)

    if rough := rows.in_memory and count > few:
        chosen = np.random.default_rng(0).choice(count, few, replace=False)
        shares = np.full(few, count / few)
        pilot = fit_pilot(rows.whole("").take(chosen), shares)
    else:
        pilot = careful()
        rows = MemoryRows(pilot.batch) if count <= many else rows
    values, moments = _ties(pilot.batch.y, pilot.sample.shares)[0], summary.weighted
    count_rows = partial(_tally, noise, pilot.fit, moments, values)
    tally = rows.reduce_as_stored(count_rows, operator.add, "Screening")
    excess, counts, squares = np.split(tally, [1, 1 + len(values)])
    ties = tuple(zip(values.tolist(), counts.astype(int).tolist(), strict=True))
    # The lesser slope times the robust sd is about σ.
    inflates = excess[0] > _INFLATION / 2 * count * np.abs(noise.tail_slopes).min() * pilot.scale
    sets = (np.sqrt(squares / _SHARE_OF_SCATTER / moments.weight) > moments.sd).any()
    if not (inflates or sets or np.isinf(squares[-1])):
        return Screening(None, ties)
    return Screening(_measure(noise, rows, count, careful() if rough else pilot, entries), ties)


def _own_fit(noise: Likelihood, pilot: _Pilot, centre: float) -> tuple[_Fit, float | None, bool]:
    """Return the convex fit, the σ that its bulk supports, and whether it follows a far y."""
    batch, sample, scale = pilot.batch, pilot.sample, pilot.scale
    ordinary = np.abs(pilot.fit.residuals(batch)) <= pilot.fit.threshold
    root = np.sqrt(batch.precisions)
    offsets = (batch.y - centre) * root
    bound = np.abs(offsets[ordinary]).max() + 1e3 * scale
    # The fit is the same for any y beyond it, unless x is as wild as y.
    near = np.where(pilot.wild_x, offsets, np.clip(offsets, -bound, bound))
    tamed = replace(sample, response=near + (centre - pilot.fit.origin[-1]) * root)
    theta = tamed.convex_fit(noise, pilot.fit.theta)
    residuals, far = tamed.residuals(theta), np.abs(offsets) > bound
    follows = bool((np.abs(residuals[far]) < np.abs(near[far]) / 2).any())
    fit = replace(pilot.fit, theta=theta, threshold=_threshold(noise, sample, residuals))
    sigma = sample.likeliest_scale(noise, residuals, np.abs(residuals) <= fit.threshold)
    lost = follows and sample.scale(residuals) > 3 * scale
    exact = sigma <= 1e-6 * scale or scale <= 10 * _rounding(batch, sample.response)
    return fit, None if lost or exact else sigma, follows


class _Totals(NamedTuple):
    """The bulk's summary if it has rows, that of the clipped rows, and three losses."""

    bulk: Summary | None
    clipped: Summary
    losses: Array

    def merge(self, other: _Totals) -> _Totals:
        bulk = self.bulk.merge(other.bulk) if self.bulk and other.bulk else self.bulk or other.bulk
        return _Totals(bulk, self.clipped.merge(other.clipped), self.losses + other.losses)


def _totals(
    noise: Likelihood, resistant: _Fit, own: _Fit, centre: float, limit: float, batch: Batch
) -> _Totals:
    bulk = batch.take(np.abs(resistant.residuals(batch)) <= resistant.threshold)
    clipped, residuals = _clip(centre, limit, batch), own.residuals(batch)
    excess = residuals - np.clip(residuals, -own.threshold, own.threshold)
    parts = residuals, excess, (batch.y - clipped.y) * np.sqrt(batch.precisions)
    losses = np.array([_tail_loss(noise, part) for part in parts])
    return _Totals(Summary.of(bulk) if len(bulk.y) else None, Summary.of(clipped), losses)


def _measure(
    noise: Likelihood, rows: Rows, count: int, pilot: _Pilot, smooths: list[Any]
) -> Outliers | None:
    """Summarise the bulk, and find what scales it supports, by one pass."""
    batch, fit, sigma, follows = pilot.batch, pilot.fit, None, False
    ordinary = batch.take(kept := np.abs(fit.residuals(batch)) <= fit.threshold)
    centre, taus = float(np.average(ordinary.y, weights=ordinary.weights)), tuple[float, ...]()
    if noise.convex and smooths:
        # Free to grow, a smooth's scale would let the curve reach a wild y where rows are sparse.
        pilot = replace(pilot, sample=pilot.sample.with_smooths(smooths, kept))
        taus = tuple(float(pilot.sample.prior_sds[own[0]]) for own in smooths)
    if noise.convex:
        fit, sigma, follows = _own_fit(noise, pilot, centre)
    stated = noise.scale if isinstance(noise.scale, float) else 0.0
    slope = min(float(np.abs(noise.tail_slopes).min()) or 1.0, 1.0)
    limit = 10 * float((np.abs(ordinary.y - centre) * np.sqrt(ordinary.precisions)).max())
    limit += 4 * FAR_LOSS * max(stated, sigma or pilot.scale) / slope
    limit = inf if follows else limit
    totals = partial(_totals, noise, pilot.fit, fit, centre, limit)
    bulk, clipped, (total, excess, cut) = rows.reduce_as_stored(totals, _Totals.merge, "Screening")
    if bulk is None or bulk.count == count:
        return None
    if sigma is not None:
        # A little more than the estimate, for its error and for the outliers' own influence.
        sigma = sigma * (1.05 + 1.5 / sqrt(count)) if excess > _INFLATION * count * sigma else None
    residuals = pilot.fit.residuals(batch)
    remote = np.flatnonzero(pilot.wild_x & (np.abs(residuals) > pilot.fit.threshold))[:_REMOTE]
    found = centre, limit, cut, sigma, total, batch.take(remote).dense, residuals[remote]
    return Outliers(count - bulk.count, bulk, clipped, *found, taus)
