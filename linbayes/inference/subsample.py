"""A subsample of the rows that misses no direction in which they vary."""

import zlib

import numpy as np

from linbayes.models.problem import Problem
from linbayes.models.rows import Block, Rows
from linbayes.runtime import Array


def leverage(rows: Array, problem: Problem) -> Array:
    """Return the least-squares leverage of some rows of Z, within the whole of Z."""
    root = problem.reduced[0]
    norms = np.linalg.norm(root, axis=0)
    norms[norms == 0] = 1
    whitened = rows @ (np.linalg.pinv(root / norms, rtol=1e-10) / norms[:, None])
    return np.asarray(np.einsum("ij,ij->i", whitened, whitened))


def subsample(rows: Rows, problem: Problem, size: int, seed: int) -> tuple[Array, Array, Array]:
    """Draw between about `size` and twice as many rows in one pass; return Z, t and their chances.

    A row's chance grows with its leverage, so the few rows of a rare level are all taken. It does
    not depend on y, so an unweighted fit to the subsample is consistent. If `size` is at least N,
    every row is returned, in order.
    """

    def pick(block: Block) -> list[tuple[Array, Array, Array]]:
        design, target = problem.standardize(block)
        share = np.maximum(1 / problem.count, leverage(design, problem) / problem.size)
        chance = np.ones(len(target)) if size >= problem.count else np.minimum(size * share, 1)
        # Seeded by its contents, a block draws alike on any worker and in any order.
        rng = np.random.default_rng([seed, zlib.crc32(target.tobytes())])
        taken = rng.random(len(target)) < chance
        return [(design[taken], target[taken], chance[taken])]

    design, target, chance = zip(*rows.reduce(pick, list.__add__, "Subsampling"), strict=True)
    return np.concatenate(design), np.concatenate(target), np.concatenate(chance)
