"""A small, mergeable and numerically stable summary of the rows: all that Gaussian noise needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from linbayes.models.rows import Block
from linbayes.runtime import Array

# A Gram matrix squares the condition number, so it serves only while it loses few digits.
_GRAM_CONDITION = 1e5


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
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.root, self.root) / self.weight))

    @cached_property
    def rms(self) -> Array:
        """The root mean square of each column."""
        return np.hypot(self.mean, self.sd)

    def about(self, centred: bool) -> Array:
        """Return a root of the cross-products, about the mean or about zero."""
        if centred:
            return self.root
        return _compress(np.vstack([np.sqrt(self.weight) * self.mean, self.root]))

    def merge(self, other: "Moments") -> "Moments":
        """Return the moments of both sets of rows together."""
        weight = self.weight + other.weight
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        between = np.sqrt(self.weight * other.weight / weight) * gap
        root = _compress(np.vstack([self.root, other.root, between]))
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


def _compress(rows: Array) -> Array:
    """Return a triangle with the same cross-products, unless the rows are fewer."""
    return np.linalg.qr(rows, mode="r") if len(rows) >= rows.shape[1] else rows


def _cholesky(scatter: Array, magnitude: Array) -> Array | None:
    """Factor a scatter matrix formed from squares of the given magnitude, if that is accurate."""
    if not (np.isfinite(magnitude).all() and magnitude.all()):
        return None
    unit = np.sqrt(magnitude)
    root, failed = lapack.dpotrf(scatter / np.outer(unit, unit))
    if failed or lapack.dpocon(root, 1.0)[0] * _GRAM_CONDITION < 1:
        return None
    return np.ascontiguousarray(root * unit)


def _moments(phi: Array, y: Array, weights: Array | None) -> Moments:
    """Take the cheapest accurate route: raw cross-products, centred ones, or QR."""
    count, width = len(y), phi.shape[1] + 1
    origin = np.append(phi[0], y[0])
    head = phi[:64] - phi[0]
    near_zero = np.all(np.abs(phi[0]) <= 30 * np.abs(head).max(axis=0))
    if weights is None and count > 8 * width and near_zero:
        origin[:-1] = 0
        sides = np.stack([y - y[0], np.ones(count)])
        gram = np.empty((width, width))
        gram[:-1, :-1] = phi.T @ phi
        gram[-1, :-1] = gram[:-1, -1] = sides[0] @ phi
        gram[-1, -1] = sides[0] @ sides[0]
        offset = np.append(sides[1] @ phi, sides[0].sum()) / count
        root = _cholesky(gram - count * np.outer(offset, offset), gram.diagonal())
        if root is not None:
            return Moments(count, origin, offset, root)
        origin[:-1] = phi[0]

    rows = np.empty((count, width))
    np.subtract(phi, origin[:-1], out=rows[:, :-1])
    np.subtract(y, origin[-1], out=rows[:, -1])
    shares = np.ones(count) if weights is None else weights
    weight = float(shares.sum())
    offset = shares @ rows / weight
    rows -= offset
    if weights is not None:
        rows *= np.sqrt(weights)[:, None]
    root = None
    if count > width:
        gram = rows.T @ rows
        root = _cholesky(gram, gram.diagonal())
    return Moments(weight, origin, offset, _compress(rows) if root is None else root)
