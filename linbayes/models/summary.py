"""A small, mergeable and numerically stable summary of the rows: all that Gaussian noise needs."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np
from scipy.linalg import lapack

from linbayes.models.rows import Block
from linbayes.models.triangles import GRAM_CONDITION, lengths, triangle
from linbayes.runtime import Array

# Below this many cells, QR costs less than the tests that avoid it.
_FEW_CELLS = 4_000


@dataclass(frozen=True, eq=False)
class Moments:
    """The weighted mean and scatter of the columns [Φ, y].

    `root`ᵀ`root` is the scatter about the mean. It has at most M + 1 rows: on tall data it is upper
    triangular, and on wide data it is as large as the data. The mean is kept as `origin + offset`,
    so that means far from zero are subtracted from each other exactly.
    """

    weight: float
    origin: Array
    offset: Array
    root: Array

    @cached_property
    def mean(self) -> Array:
        """The mean of each column."""
        return self.origin + self.offset

    @cached_property
    def sd(self) -> Array:
        """The standard deviation of each column (ddof 0)."""
        return lengths(self.root) / sqrt(self.weight)

    @cached_property
    def rms(self) -> Array:
        """The root mean square of each column."""
        return np.hypot(self.mean, self.sd)

    def about(self, centred: bool) -> Array:
        """Return a root of the cross-products, about the mean or about zero."""
        if centred:
            return self.root
        return triangle(np.vstack([np.sqrt(self.weight) * self.mean, self.root]))

    def column_root(self, centred: bool) -> Array:
        """Return a triangular root of Φ's own cross-products. It needs at least M rows."""
        root = self.about(centred)
        return root[:-1, :-1] if len(root) == root.shape[1] else triangle(root[:, :-1])

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together."""
        weight = self.weight + other.weight
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        between = np.sqrt(self.weight * other.weight / weight) * gap
        root = triangle(np.vstack([self.root, other.root, between]))
        return Moments(weight, self.origin, self.offset + gap * (other.weight / weight), root)


@dataclass(frozen=True, eq=False)
class Summary:
    """The rows' count, their moments with and without the weights, and Σ log weight."""

    count: int
    weighted: Moments
    plain: Moments
    log_weight: float = 0.0

    @classmethod
    def of(cls, block: Block) -> "Summary":
        """Summarise a non-empty block."""
        plain = _moments(block.phi, block.y, None)
        if block.weights is None:
            return cls(len(block.y), plain, plain)
        return cls(len(block.y), _moments(*block), plain, float(np.log(block.weights).sum()))

    def merge(self, other: "Summary") -> "Summary":
        """Return the summary of both sets of rows together."""
        plain = self.plain.merge(other.plain)
        unweighted = self.weighted is self.plain and other.weighted is other.plain
        weighted = plain if unweighted else self.weighted.merge(other.weighted)
        return Summary(
            self.count + other.count, weighted, plain, self.log_weight + other.log_weight
        )


def _cholesky(scatter: Array, magnitude: Array) -> Array | None:
    """Factor a scatter matrix formed from squares of the given magnitude, if that is accurate."""
    if not 0 < magnitude.min() <= magnitude.max() < np.inf:
        return None
    unit = np.sqrt(magnitude)
    root, failed = lapack.dpotrf(scatter / unit / unit[:, None])
    if failed or lapack.dpocon(root, 1.0)[0] * GRAM_CONDITION < 1:
        return None
    return np.ascontiguousarray(root * unit)


def _uncentred(phi: Array, y: Array) -> Moments | None:
    """Work from Φ's raw cross-products, with no copy of it, if its means cancel little."""
    count, width = len(y), phi.shape[1] + 1
    if (np.abs(phi[0]) > 30 * np.abs(phi[:64] - phi[0]).max(axis=0)).any():
        return None
    origin, sums, gram = np.zeros(width), np.empty(width), np.empty((width, width))
    origin[-1], rest = y[0], y - y[0]
    gram[:-1, :-1] = phi.T @ phi
    gram[-1, :-1] = gram[:-1, -1] = rest @ phi
    gram[-1, -1] = rest @ rest
    sums[:-1], sums[-1] = np.ones(count) @ phi, rest.sum()
    offset = sums / count
    root = _cholesky(gram - sums * offset[:, None], gram.diagonal())
    return None if root is None else Moments(count, origin, offset, root)


def _moments(phi: Array, y: Array, weights: Array | None) -> Moments:
    """Take the cheapest accurate route: raw cross-products, centred ones, or QR."""
    count, width = len(y), phi.shape[1] + 1
    many = count * width > _FEW_CELLS
    if many and weights is None and count > 8 * width and (moments := _uncentred(phi, y)):
        return moments
    origin, rows = np.concatenate([phi[0], y[:1]]), np.empty((count, width))
    np.subtract(phi, origin[:-1], out=rows[:, :-1])
    np.subtract(y, origin[-1], out=rows[:, -1])
    shares = np.ones(count) if weights is None else weights
    weight = float(shares.sum())
    offset = shares @ rows / weight
    rows -= offset
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    root = None
    if many and count > width:
        gram = rows.T @ rows
        root = _cholesky(gram, gram.diagonal())
    return Moments(weight, origin, offset, triangle(rows) if root is None else root)
