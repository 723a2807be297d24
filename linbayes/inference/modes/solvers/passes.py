"""The standardised columns Z and response t, which the solvers read in batches.

`Passes` converts each batch as it goes by. `InMemory` keeps the converted rows, so that repeated
passes cost nothing extra, and also serves for the small problems that solvers set each other.
Both also give the columns' norms, the rows' leverages and a subsample to start from.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.models.data.products import CELLS_IN_CACHE, whitened_squares
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.subsample import chances, gather, subsample, whitener
from linbayes.models.problem import Problem
from linbayes.runtime import Array, thread_map
from linbayes.triangles import cholesky, length, lengths

_CELLS_PER_TASK = 1_100_000
_CELLS_GATHERED = 1_000_000


def _pilot_rows(size: int) -> int:
    return max(1500, 60 * size)


def add(left: Any, right: Any) -> Any:
    """Add two tuples, item by item."""
    return tuple(a + b for a, b in zip(left, right, strict=True))


class Passes:
    """A view of a model's rows as (Z, t), which can be read any number of times."""

    in_memory = False
    """Whether Z and t are stored, so that a pass is cheap."""
    indexed = False
    """Whether Z is `Indexed`, so that a pass costs little more than with a few columns."""
    _splits = True

    def __init__(self, source: Rows, problem: Problem) -> None:
        self._source, self._problem = source, problem
        self.shape = problem.count, problem.size

    def reduce[T](self, function: Callable[[Array, Array], T], merge: Callable[[T, T], T]) -> T:
        """Make one pass: apply a pure function to batches (Z, t), and merge its results."""
        standardize = self._problem.standardize
        return self._source.reduce(
            lambda batch: function(*standardize(batch)), merge, "Finding the mode"
        )

    def reduce_with_leverage[T](
        self, function: Callable[[Array, Array, Array], T], merge: Callable[[T, T], T]
    ) -> T:
        """Make a pass whose function is also given each row's leverage."""
        white = self.whitener
        return self.reduce(lambda Z, t: function(Z, t, whitened_squares(Z, white)), merge)

    @cached_property
    def root(self) -> tuple[Array, Array]:
        """Rows in memory that have the same cross-products as (Z, t)."""
        return self._problem.reduced

    @property
    def loaded(self) -> InMemory:
        """All the rows, in memory. Chunked data refuse this."""
        return InMemory.of(self._source.whole("The mode under this likelihood"), self._problem)

    @property
    def large(self) -> bool:
        """Whether a solver should start from the fit to a subsample."""
        count, size = self.shape
        return not self.in_memory or (self._splits and count > 4 * _pilot_rows(size))

    @cached_property
    def pilot(self) -> tuple[InMemory, Array]:
        """A subsample that favours rows of high leverage, and how many rows each stands for."""
        problem, size = self._problem, self.shape[1]
        wanted = max(_pilot_rows(size), min(50_000, _CELLS_GATHERED // size))
        batch, chance = subsample(self._source, problem.summary, bool(problem.first), wanted, 0)
        return InMemory(*problem.standardize(batch)), 1 / chance

    @cached_property
    def norms(self) -> tuple[Array, float]:
        """The length of each column of Z, and of t."""
        Z, t = self.root
        return lengths(Z), length(t)

    @cached_property
    def units(self) -> Array:
        """The length of each column of Z, or 1 if it has none."""
        return np.where(self.norms[0] > 0, self.norms[0], 1.0)

    @cached_property
    def ill_conditioned(self) -> bool:
        """Whether ZᵀZ is singular, or so nearly that forming it loses the weakest direction."""
        Z = self.root[0]
        return self.shape[0] <= self.shape[1] or cholesky(Z.T @ Z, pivot=1e-6) is None

    @cached_property
    def whitener(self) -> Array:
        """W such that ZW has orthonormal columns; a vector if it is diagonal."""
        return whitener(self.root[0])

    def magnitude(self, theta: Array) -> float:
        """Return the length of what is summed in t − Zθ, which sets its rounding error."""
        columns, target = self.norms
        return target + length(columns * theta)


class InMemory(Passes):
    """Stored rows. If they are all the rows of a `problem`, its summary saves work on them."""

    in_memory = True

    def __init__(self, Z: Matrix, t: Array, problem: Problem | None = None) -> None:
        self.Z, self.t, self.problem, self.shape = Z, t, problem, (len(t), Z.shape[1])
        # A subproblem's loss may have a weight for each row, so its rows must stay together.
        self._splits, self.indexed = problem is not None, isinstance(Z, Indexed)

    @classmethod
    def of(cls, batch: Batch, problem: Problem) -> InMemory:
        """Convert a model's rows to (Z, t), in threads if they are many."""
        count, step = len(batch.y), max(CELLS_IN_CACHE // problem.size, 256)
        if count <= step or isinstance(batch.phi, Indexed):
            return cls(*problem.standardize(batch), problem)
        Z, t = np.empty((count, problem.size)), np.empty(count)

        def fill(start: int) -> None:
            part = slice(start, start + step)
            Z[part], t[part] = problem.standardize(batch.take(part))

        thread_map(fill, range(0, count, step))
        return cls(Z, t, problem)

    def _in_parts[T](self, function: Callable[..., T], *more: Array) -> list[T]:
        (count, size), arrays = self.shape, (self.Z, self.t, *more)
        parts = min(self.Z.size // _CELLS_PER_TASK + 1, count // (8 * size))
        if parts < 2 or not self._splits:
            return [function(*arrays)]
        cuts = (slice(k * count // parts, (k + 1) * count // parts) for k in range(parts))
        return thread_map(lambda cut: function(*(array[cut] for array in arrays)), cuts)

    def reduce[T](self, function: Callable[[Array, Array], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self._in_parts(function))

    @cached_property
    def leverages(self) -> Array:
        """Each row's leverage."""
        white = self.whitener
        return np.concatenate(self._in_parts(lambda Z, t: whitened_squares(Z, white)))

    def reduce_with_leverage[T](
        self, function: Callable[[Array, Array, Array], T], merge: Callable[[T, T], T]
    ) -> T:
        return reduce(merge, self._in_parts(function, self.leverages))

    @cached_property
    def root(self) -> tuple[Array, Array]:
        if self.problem is not None:
            return self.problem.reduced
        if isinstance(self.Z, Indexed):
            return self.Z.reduced(self.t, np.ones(len(self.t)))
        return self.Z, self.t

    @property
    def loaded(self) -> InMemory:
        return self

    @cached_property
    def pilot(self) -> tuple[InMemory, Array]:
        chance = chances(self.leverages, *self.shape, _pilot_rows(self.shape[1]))
        kept = np.flatnonzero(np.random.default_rng(0).random(len(chance)) < chance)
        return InMemory(self.Z[kept], self.t[kept]), 1 / chance[kept]


def read(rows: Rows, problem: Problem, quadratic: bool) -> Passes:
    """Return a model's rows. A `quadratic` loss never reads them, and a small stream only once."""
    small = problem.count <= max(_CELLS_GATHERED // problem.size, _pilot_rows(problem.size))
    if quadratic or not (rows.in_memory or small):
        return Passes(rows, problem)
    return InMemory.of(gather(rows, "Gathering"), problem)
