"""A small, mergeable and numerically stable summary of the rows: all that Gaussian noise needs."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt
from typing import Any

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.rows import Batch
from linbayes.runtime import Array
from linbayes.triangles import GRAM_CONDITION, cholesky, gram_root, lengths, triangle

# Below this many cells, QR costs less than the tests that avoid it.
_FEW_CELLS = 4_000
_BINS_PER_LOG = 1_000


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

    def column_root(self, centred: bool, columns: Any) -> Array:
        """Return a square, upper triangular root of the cross-products of some of Φ's columns."""
        root, size = self.about(centred), len(columns)
        if len(root) == root.shape[1] == size + 1 and (np.diff(columns) > 0).all():
            return root[:-1, :-1]
        return triangle(np.pad(root[:, columns], ((0, max(size - len(root), 0)), (0, 0))))

    def merge(self, other: Moments) -> Moments:
        """Return the moments of both sets of rows together."""
        weight = self.weight + other.weight
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        between = np.sqrt(self.weight * other.weight / weight) * gap
        root = triangle(np.vstack([self.root, other.root, between]))
        return Moments(weight, self.origin, self.offset + gap * (other.weight / weight), root)


@dataclass(frozen=True, eq=False)
class Summary:
    """The rows' count, their moments with and without the weights, and Σ log weight.

    `weight_bins` is a histogram of any weights: rows of each bin's number, count and sum.
    """

    count: int
    weighted: Moments
    plain: Moments
    log_weight: float = 0.0
    weight_bins: Array | None = None

    @classmethod
    def of(cls, batch: Batch) -> Summary:
        """Summarise a non-empty batch."""
        # A response that is too large to square spoils only its own entries.
        with np.errstate(over="ignore", invalid="ignore"):
            plain = _moments(batch.phi, batch.y, None)
            if batch.weights is None:
                return cls(len(batch.y), plain, plain)
            weighted, logs = _moments(*batch[:3]), np.log(batch.weights)
        bins = _binned(np.floor(_BINS_PER_LOG * logs), np.ones(len(logs)), batch.weights)
        return cls(len(batch.y), weighted, plain, float(logs.sum()), bins)

    @property
    def _bins(self) -> Array:
        ones = np.array([[0.0], [self.count], [self.count]])
        return ones if self.weight_bins is None else self.weight_bins

    @property
    def median_weight(self) -> float:
        """The median of the weights, to within 0.1%."""
        _, counts, sums = self._bins
        middle = np.searchsorted(counts.cumsum(), [(self.count + 1) // 2, self.count // 2 + 1])
        return float((sums / counts)[middle].mean())

    def merge(self, other: Summary) -> Summary:
        """Return the summary of both sets of rows together."""
        plain = self.plain.merge(other.plain)
        unweighted = self.weighted is self.plain and other.weighted is other.plain
        weighted = plain if unweighted else self.weighted.merge(other.weighted)
        bins = None if unweighted else _binned(*np.hstack([self._bins, other._bins]))
        count, log_weight = self.count + other.count, self.log_weight + other.log_weight
        return Summary(count, weighted, plain, log_weight, bins)


def _binned(numbers: Array, counts: Array, sums: Array) -> Array:
    """Add up the counts and sums that have the same bin number."""
    least = numbers.min()
    places = (numbers - least).astype(np.intp)
    counts, sums = np.bincount(places, counts), np.bincount(places, sums)
    filled = np.flatnonzero(counts)
    return np.stack([filled + least, counts[filled], sums[filled]])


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
    root = cholesky(gram - sums * offset[:, None], gram.diagonal(), condition=GRAM_CONDITION)
    return None if root is None else Moments(count, origin, offset, np.ascontiguousarray(root))


def _indexed(phi: Indexed, y: Array, weights: Array) -> Moments:
    shifted, origin = phi.about(np.asarray(phi[:1])[0])
    rows, target = shifted.reduced(y - y[0], weights)
    weight, level, rows[:, -1] = float(weights.sum()), rows[:, -1].copy(), target
    offset = level @ rows / weight
    rows -= np.outer(level, offset)
    # Levels that no row has leave too few rows for a triangle.
    rows = np.pad(rows, ((0, max(rows.shape[1] - len(rows), 0)), (0, 0)))
    return Moments(weight, np.append(origin, y[0]), offset, triangle(rows))


def _moments(phi: Matrix, y: Array, weights: Array | None) -> Moments:
    """Take the cheapest accurate route: raw cross-products, centred ones, or QR."""
    if isinstance(phi, Indexed):
        return _indexed(phi, y, np.ones(len(y)) if weights is None else weights)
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
    if not many or count <= width:
        return Moments(weight, origin, offset, triangle(rows))
    root = gram_root(rows.T @ rows, lambda: rows, condition=GRAM_CONDITION)
    return Moments(weight, origin, offset, np.ascontiguousarray(root))
