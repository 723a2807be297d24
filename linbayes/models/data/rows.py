"""The rows of a regression, wherever they are kept, behind one kind of pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.data.indexed import Indexed, Matrix
from linbayes.runtime import Array, thread_map

_CELLS_PER_TASK = 500_000
# BLAS does not use its threads on so few cells, so it need not be held to one.
_TOO_FEW_FOR_THREADS = 2_000


class Batch(NamedTuple):
    """Some rows: the design's working columns (no intercept), the response and the weights.

    With group terms, `groups` has for each grouping a column of level numbers, then its terms'.
    Only `whole` and `reduce_as_stored` may give a `phi` that is `Indexed`.
    """

    phi: Matrix
    y: Array
    weights: Array | None = None
    groups: Array | None = None

    @property
    def dense(self) -> Batch:
        """The rows with Φ as an array."""
        return self._replace(phi=np.asarray(self.phi))

    @property
    def joined(self) -> Array:
        """Φ, followed by any `groups`."""
        return np.asarray(self.phi) if self.groups is None else np.hstack([self.phi, self.groups])

    @property
    def precisions(self) -> Array:
        """The weights, or ones."""
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @classmethod
    def join(cls, batches: Sequence[Batch]) -> Batch:
        """Return the batches' rows end to end."""
        if len(batches) == 1 and isinstance(batches[0].phi, Indexed):
            return batches[0]
        phi, y, weights, groups = zip(*batches, strict=True)
        weighted = any(part is not None for part in weights)
        precisions = np.concatenate([batch.precisions for batch in batches]) if weighted else None
        return cls(
            np.concatenate(phi),
            np.concatenate(y),
            precisions,
            None if groups[0] is None else np.concatenate(groups),
        )

    def take(self, rows: Any) -> Batch:
        """Return the rows that a slice, a mask or positions select."""
        weights, groups = (None if x is None else x[rows] for x in (self.weights, self.groups))
        return Batch(self.phi[rows], self.y[rows], weights, groups)

    def split(self, size: int) -> Iterator[Batch]:
        """Yield views of at most `size` consecutive rows."""
        return (self.take(slice(start, start + size)) for start in range(0, len(self.y), size))

    def reduce[T](self, function: Callable[[Batch], T], merge: Callable[[T, T], T]) -> T:
        """Apply a function to parts of the batch in threads; the parts depend on its shape only."""
        rows, columns = self.phi.shape
        if rows * (columns + 1) <= _TOO_FEW_FOR_THREADS:
            return function(self.dense)
        # Merging two parts can cost the cube of the columns, so each part has many rows for each.
        least = (1 if isinstance(self.phi, Indexed) else 64) * columns + 1
        parts = max(1, min(rows * (columns + 1) // _CELLS_PER_TASK, rows // least))
        batches = self.split(-(-rows // parts))
        return reduce(merge, thread_map(lambda batch: function(batch.dense), batches))


class Rows(ABC):
    """A source of rows that can be read any number of times."""

    in_memory = False

    @abstractmethod
    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        """Make one pass: apply `function` to non-empty batches and merge its results in row order.

        Both functions must be pure and picklable by cloudpickle. `label` names the progress bar.
        """

    def reduce_as_stored[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        """Make a pass with a function that can also take all the rows at once, `Indexed`."""
        return self.reduce(function, merge, label)

    def spaced(self, step: int) -> Batch:
        """Return one row in every `step`, by one pass."""
        some: list[Batch] = self.reduce(
            lambda batch: [batch.take(np.arange(0, len(batch.y), step))], list.__add__, "Checking"
        )
        return Batch.join(some)

    @abstractmethod
    def whole(self, purpose: str) -> Batch:
        """Return all the rows, or raise an error that says that `purpose` needs them in memory."""


@dataclass(frozen=True, eq=False)
class MemoryRows(Rows):
    """Rows held in read-only, C-ordered float64 arrays."""

    batch: Batch
    in_memory = True

    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        return self.batch.reduce(function, merge)

    def reduce_as_stored[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        if isinstance(self.batch.phi, Indexed):
            return function(self.batch)
        return self.reduce(function, merge, label)

    def spaced(self, step: int) -> Batch:
        return self.batch.take(slice(None, None, step))

    def whole(self, purpose: str) -> Batch:
        return self.batch
