"""Leverages, a random subsample that favours high ones, and loading all the rows as one batch."""

import zlib

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.products import whitened_squares
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.summary import Summary
from linbayes.runtime import Array


def whitener(root: Array) -> Array:
    """Return W such that a row's leverage is ‖row·W‖², given a root of the cross-products.

    If the columns are orthogonal, W is diagonal and is returned as a vector.
    """
    norms = np.linalg.norm(root, axis=0)
    norms[norms == 0] = 1
    scaled, size = root / norms, len(norms)
    if len(root) >= size and np.abs(scaled.T @ scaled - np.eye(size)).max(initial=0) < 1e-6:
        return np.asarray(1 / norms)
    return np.asarray(np.linalg.pinv(scaled, rtol=1e-10) / norms[:, None])


def leverage(rows: Matrix, root: Array) -> Array:
    """Return the leverage of some rows of a matrix that has the cross-products of `root`."""
    return whitened_squares(rows, whitener(root))


def chances(leverages: Array, count: int, width: int, size: int) -> Array:
    """Return the chances that rows of a count × width matrix enter a subsample of about `size`."""
    return np.asarray(np.minimum(size * np.maximum(1 / count, leverages / width), 1))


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
    white, centre = whitener(moments.about(intercept)[:, :-1]), moments.mean[:-1] * intercept
    level, width = intercept / moments.weight, intercept + len(centre)

    def pick(batch: Batch) -> list[tuple[Batch, Array]]:
        phi = centred = batch.phi
        if isinstance(phi, Indexed):
            centred = phi.affine(centre, np.eye(len(centre) + 1, len(centre), -1))
        else:
            centred = phi - centre
        leverages = (level + whitened_squares(centred, white)) * batch.precisions
        chance = chances(leverages, summary.count, width, size)
        # Seeded by its contents, a batch draws alike on any worker and in any order.
        rng = np.random.default_rng([seed, zlib.crc32(batch.y.tobytes())])
        taken = rng.random(len(chance)) < chance
        return [(batch.take(taken), chance[taken])]

    batches, taken = zip(*rows.reduce_as_stored(pick, list.__add__, "Subsampling"), strict=True)
    return Batch.join(batches), np.concatenate(taken)
