"""Leverage, and a subsample of the rows that misses no direction in which they vary."""

import zlib

import numpy as np

from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.summary import Summary
from linbayes.runtime import Array


def _whitener(root: Array) -> Array:
    norms = np.linalg.norm(root, axis=0)
    norms[norms == 0] = 1
    return np.asarray(np.linalg.pinv(root / norms, rtol=1e-10) / norms[:, None])


def leverage(rows: Array, root: Array) -> Array:
    """Return the leverage of some rows of a matrix that has the cross-products of `root`."""
    whitened = rows @ _whitener(root)
    return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


def gather(rows: Rows, label: str) -> Batch:
    """Return all the rows as one batch, by one pass if they are not in memory."""
    if rows.in_memory:
        return rows.whole(label)
    batches: list[Batch] = rows.reduce(lambda batch: [batch], list.__add__, label)
    return Batch.join(batches)


def subsample(
    rows: Rows, summary: Summary, intercept: bool, size: int, seed: int
) -> tuple[Batch, Array]:
    """Draw between about `size` and twice as many rows in one pass; return them and their chances.

    A row's chance grows with its leverage, so the few rows of a rare level are all taken. It does
    not depend on y, so an unweighted fit to the subsample is consistent. If `size` is at least N,
    every row is returned, in order.
    """
    if size >= summary.count:
        return gather(rows, "Gathering"), np.ones(summary.count)
    moments = summary.weighted
    whitener, centre = _whitener(moments.about(intercept)[:, :-1]), moments.mean[:-1] * intercept
    level, width = intercept / moments.weight, intercept + len(centre)

    def pick(batch: Batch) -> list[tuple[Batch, Array]]:
        whitened = (batch.phi - centre) @ whitener
        leverages = (level + np.einsum("ij,ij->i", whitened, whitened)) * batch.precisions
        chance = np.minimum(size * np.maximum(1 / summary.count, leverages / width), 1)
        # Seeded by its contents, a batch draws alike on any worker and in any order.
        rng = np.random.default_rng([seed, zlib.crc32(batch.y.tobytes())])
        taken = rng.random(len(chance)) < chance
        return [(batch.take(taken), chance[taken])]

    batches, chances = zip(*rows.reduce(pick, list.__add__, "Subsampling"), strict=True)
    return Batch.join(batches), np.concatenate(chances)
