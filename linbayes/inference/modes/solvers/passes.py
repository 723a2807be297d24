"""The rows (Z, t) as the solvers read them: held in memory, or streamed one pass at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack

from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.subsample import gather, subsample
from linbayes.models.problem import Problem
from linbayes.runtime import Array, thread_map
from linbayes.triangles import length, lengths

_CELLS_IN_CACHE = 80_000
_CELLS_PER_TASK = 1_100_000
_CELLS_GATHERED = 1_000_000


def _pilot_rows(size: int) -> int:
    return max(1500, 60 * size)


def add(left: Any, right: Any) -> Any:
    """Add two tuples, item by item."""
    return tuple(a + b for a, b in zip(left, right, strict=True))


def weighted_gram(Z: Array, weights: Array) -> Array:
    """Return Zᵀ diag(weights) Z, without a temporary as large as Z."""
    if Z.size <= _CELLS_IN_CACHE // 16:
        return (Z.T * weights) @ Z
    gram = np.zeros((Z.shape[1],) * 2)
    positive = weights.min(initial=0) >= 0
    factors = np.sqrt(weights) if positive else weights
    step = max(_CELLS_IN_CACHE // Z.shape[1], 4 * Z.shape[1])
    for start in range(0, len(Z), step):
        rows = Z[start : start + step]
        scaled = rows * factors[start : start + step, None]
        gram += scaled.T @ (scaled if positive else rows)
    return gram


def _reach(inverse: Array, Z: Array) -> Array:
    squares, step = np.empty(len(Z)), max(_CELLS_IN_CACHE // Z.shape[1], 256)
    for start in range(0, len(Z), step):
        rows = Z[start : start + step]
        if inverse.ndim == 1:
            np.matmul(rows * rows, inverse**2, out=squares[start : start + step])
        else:
            white = rows @ inverse
            np.einsum("ij,ij->i", white, white, out=squares[start : start + step])
    return np.asarray(np.sqrt(squares) + 1e-100)


class Passes(ABC):
    """Rows that can be read again and again. `problem` is theirs if they are a model's own."""

    problem: Problem | None

    @abstractmethod
    def reduce[T](self, function: Callable[[Array, Array], T], merge: Callable[[T, T], T]) -> T:
        """Make one pass: apply a pure function to batches (Z, t), and merge its results."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The shape of Z."""

    @property
    @abstractmethod
    def root(self) -> tuple[Array, Array]:
        """Rows in memory that have the same cross-products as (Z, t)."""

    @property
    @abstractmethod
    def held(self) -> "Held":
        """All the rows, in memory."""

    @property
    @abstractmethod
    def pilot(self) -> tuple["Held", Array]:
        """A subsample that favours rows of high leverage, and how many rows each stands for."""

    @property
    def large(self) -> bool:
        """Whether a solver should start from the fit to a subsample."""
        return self.problem is not None and self.shape[0] > 4 * _pilot_rows(self.shape[1])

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
    def _scaled_gram(self) -> Array:
        return self.root[0].T @ self.root[0] / self.units / self.units[:, None]

    @cached_property
    def delicate(self) -> bool:
        """Whether a Hessian would be too large, or would lose the weakest direction."""
        if self.shape[0] <= self.shape[1]:
            return True
        root, failed = lapack.dpotrf(self._scaled_gram)
        return bool(failed or not root.diagonal().min() > 1e-6)

    @cached_property
    def whitening(self) -> tuple[Array, Array]:
        """A triangle R with RᵀR = ZᵀZ, and its inverse: a vector if that is diagonal."""
        scaled, units, identity = self._scaled_gram, self.units, np.eye(self.shape[1])
        root = np.linalg.cholesky(scaled + 1e-10 * identity).T * units
        plain = np.abs(scaled - identity).max() < 1e-6
        return root, 1 / units if plain else np.linalg.inv(root)

    def reduce_with_reach[T](
        self, function: Callable[[Array, Array, Array], T], merge: Callable[[T, T], T]
    ) -> T:
        """Make a pass that is also given the root of each row's leverage."""
        inverse = self.whitening[1]
        return self.reduce(lambda Z, t: function(Z, t, _reach(inverse, Z)), merge)

    def magnitude(self, theta: Array) -> float:
        """Return the length of what is summed in t − Zθ, which sets its rounding error."""
        columns, target = self.norms
        return target + length(columns * theta)


@dataclass(frozen=True, eq=False)
class Held(Passes):
    """Rows in memory."""

    Z: Array
    t: Array
    problem: Problem | None = None

    @classmethod
    def of(cls, batch: Batch, problem: Problem) -> "Held":
        """Put a model's rows into its solvers' coordinates."""
        count, step = len(batch.y), max(_CELLS_IN_CACHE // problem.size, 256)
        if count <= step:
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
        if parts < 2 or self.problem is None:  # a subproblem may weight its rows one by one
            return [function(*arrays)]
        cuts = zip(*(np.array_split(array, parts) for array in arrays), strict=True)
        return thread_map(lambda cut: function(*cut), cuts)

    def reduce[T](self, function: Callable[[Array, Array], T], merge: Callable[[T, T], T]) -> T:
        return reduce(merge, self._in_parts(function))

    @cached_property
    def _reaches(self) -> Array:
        inverse = self.whitening[1]
        return np.concatenate(self._in_parts(lambda Z, t: _reach(inverse, Z)))

    def reduce_with_reach[T](
        self, function: Callable[[Array, Array, Array], T], merge: Callable[[T, T], T]
    ) -> T:
        return reduce(merge, self._in_parts(function, self._reaches))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.t), self.Z.shape[1]

    @property
    def root(self) -> tuple[Array, Array]:
        return (self.Z, self.t) if self.problem is None else self.problem.reduced

    @property
    def held(self) -> "Held":
        return self

    @cached_property
    def pilot(self) -> tuple["Held", Array]:
        count, size = self.shape
        chance = np.minimum(1, _pilot_rows(size) * (self._reaches**2 / size + 1 / count) / 2)
        kept = np.flatnonzero(np.random.default_rng(0).random(count) < chance)
        return Held(self.Z[kept], self.t[kept]), 1 / chance[kept]


@dataclass(frozen=True, eq=False)
class Stream(Passes):
    """Rows that are not in memory."""

    rows: Rows
    problem: Problem

    def reduce[T](self, function: Callable[[Array, Array], T], merge: Callable[[T, T], T]) -> T:
        problem = self.problem
        return self.rows.reduce(
            lambda batch: function(*problem.standardize(batch)), merge, "Finding the mode"
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.problem.count, self.problem.size

    @property
    def root(self) -> tuple[Array, Array]:
        return self.problem.reduced

    @property
    def held(self) -> Held:
        return Held.of(self.rows.whole("The mode under this likelihood"), self.problem)

    @property
    def large(self) -> bool:
        return True

    @cached_property
    def pilot(self) -> tuple[Held, Array]:
        problem, size = self.problem, self.problem.size
        wanted = max(_pilot_rows(size), min(50_000, _CELLS_GATHERED // size))
        batch, chance = subsample(self.rows, problem.summary, problem.design.intercept, wanted, 0)
        return Held(*problem.standardize(batch)), 1 / chance


def read(rows: Rows, problem: Problem, quadratic: bool) -> Passes:
    """Return a model's rows. A `quadratic` loss never reads them, and a small stream only once."""
    stream = Stream(rows, problem)
    if quadratic:
        return stream
    if rows.in_memory:
        return stream.held
    if problem.count > max(_CELLS_GATHERED // problem.size, _pilot_rows(problem.size)):
        return stream
    return Held.of(gather(rows, "Gathering"), problem)
