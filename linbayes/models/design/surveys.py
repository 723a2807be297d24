"""Training state: the statistics, such as means and levels, that transforms take from all rows.

A transform asks `TrainingState` for each statistic that it needs. If that is not yet known, the
request raises `MissingState` with the statistic of the rows at hand. These are merged over all
chunks, the result is stored, and the transform is evaluated again.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd

from linbayes.models.data.tables import Level, Table
from linbayes.runtime import Array

# The grid for quantiles is finer at both ends, where skew or an outlier crowds the rows.
_ENDS = np.geomspace(1e-12, 2**-7, 2048)
_GRID = np.union1d(np.linspace(0, 1, 2**14 + 1), np.r_[_ENDS, 1 - _ENDS])
_EDGES = np.r_[-np.inf, (_GRID[:-1] + _GRID[1:]) / 2, np.inf]


class Statistic(Protocol):
    """A statistic of some rows, which can be merged with that of other rows."""

    def merge(self, other: Self) -> Self:
        """Return the statistic of both sets of rows."""

    def state(self) -> Any:
        """Return the part to store in the factor, in a form that can be saved."""


class MissingState(Exception):
    """Stops an evaluation that lacks a statistic, and carries its value for the rows at hand."""

    def __init__(self, statistic: Statistic) -> None:
        self.statistic = statistic


class TrainingState:
    """Returns the stored statistics to one evaluation, in the order of the requests."""

    def __init__(self, state: Iterable[Any], warns: bool) -> None:
        self._state, self.warns = iter(state), warns

    def __call__(self, compute: Callable[..., Statistic], *arguments: Any) -> Any:
        for item in self._state:
            return item
        raise MissingState(compute(*arguments))


@dataclass(frozen=True)
class Extent:
    """The range, mean and sum of squared deviations of each column."""

    count: int
    low: Array
    high: Array
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, x: Array) -> Extent:
        """Compute the statistic for some rows."""
        x = np.asfortranarray(x)
        if not np.isfinite(x).all():
            raise ValueError("its argument is NaN or infinite in some rows")
        mean = x[0] + (x - x[0]).mean(axis=0)
        return cls(len(x), x.min(axis=0), x.max(axis=0), mean, ((x - mean) ** 2).sum(axis=0))

    def merge(self, other: Extent) -> Extent:
        count, gap = self.count + other.count, other.mean - self.mean
        scatter = self.scatter + other.scatter + gap**2 * (self.count * other.count / count)
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Extent(count, low, high, self.mean + gap * (other.count / count), scatter)

    def state(self) -> Extent:
        return self

    @property
    def span(self) -> Array:
        """The length of each range, or 1 for a constant column."""
        return np.where(self.high > self.low, self.high - self.low, 1.0)


@dataclass(frozen=True)
class Quantiles:
    """Evenly spaced quantiles of columns in [0, 1], on a fine grid so that they merge exactly."""

    number: int
    counts: Any

    @classmethod
    def of(cls, unit: Array, number: int) -> Quantiles:
        """Compute the statistic for some rows."""
        return cls(number, np.array([np.histogram(column, _EDGES)[0] for column in unit.T]))

    def merge(self, other: Quantiles) -> Quantiles:
        return Quantiles(self.number, self.counts + other.counts)

    def state(self) -> Array:
        return np.array([self._points(counts) for counts in self.counts])

    def _points(self, counts: Any) -> Any:
        """Return the inner quantiles or, if those are tied, quantiles of the distinct values."""
        shares, total = np.linspace(0, 1, self.number + 2)[1:-1], np.cumsum(counts)
        points = _GRID[np.searchsorted(total, shares * total[-1])]
        if np.all(np.diff(points, prepend=0, append=1) > 0):
            return points
        return np.quantile(np.union1d(_GRID[counts > 0], [1]), shares)


@dataclass(frozen=True)
class Mean:
    """The mean of some vectors, as their count and sum."""

    count: int
    total: Array

    def merge(self, other: Mean) -> Mean:
        return Mean(self.count + other.count, self.total + other.total)

    def state(self) -> Array:
        return self.total / self.count


@dataclass(frozen=True)
class Distinct:
    """The distinct rows in order or, of more than `size`, a sample with any one input's extremes.

    Rows are sampled by a hash of their absolute values, so the sample is the same however the rows
    are ordered, cut into chunks or negated. The state is what `finish` makes of them.
    """

    points: Array
    size: int
    finish: Callable[[Array], Any]

    @classmethod
    def of(cls, x: Array, size: int, finish: Callable[[Array], Any]) -> Distinct:
        """Compute the statistic for some rows."""
        x = np.unique(x)[:, None] if x.shape[1] == 1 else pd.DataFrame(x).drop_duplicates().values
        if len(x) > size:
            hashes = sum(
                pd.util.hash_array(np.abs(column)) * (2 * j + 1) for j, column in enumerate(x.T)
            )
            kept = hashes <= np.partition(hashes, size)[size]
            if x.shape[1] == 1:
                kept[[0, -1]] = True
            x = x[kept]
        return cls(x[np.lexsort(x.T)], size, finish)

    def merge(self, other: Distinct) -> Distinct:
        return self.of(np.vstack([self.points, other.points]), self.size, self.finish)

    def state(self) -> Any:
        return self.finish(self.points)


def _ordered(levels: Iterable[Level]) -> tuple[Level, ...]:
    return tuple(sorted(levels, key=lambda level: (isinstance(level, str), level)))


@dataclass(frozen=True)
class Levels:
    """The categories that occur, in their declared order."""

    declared: tuple[Level, ...]
    seen: frozenset[Level]

    @classmethod
    def declared_in(cls, table: Table, name: str) -> Levels:
        """Return all the levels of a column, counting the unused ones as seen."""
        levels = table.levels.get(name, ())
        return cls(levels, frozenset(levels))

    def merge(self, other: Levels) -> Levels:
        declared = self.declared
        if declared != other.declared:
            both = dict.fromkeys(declared + other.declared)
            in_order = all(part == _ordered(part) for part in (declared, other.declared))
            declared = _ordered(both) if in_order else tuple(both)
        return Levels(declared, self.seen | other.seen)

    def state(self) -> tuple[Level, ...]:
        return tuple(level for level in self.declared if level in self.seen)
