"""Data too large for memory, which the user's function yields chunk by chunk.

A pass applies a function to every chunk and merges the results. Each pass reads the source again,
and checks by row counts and a checksum that it saw the same data as the first.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from linbayes.models.data.functions import Function
from linbayes.models.data.records import Reader, Records, no_rows, report_rows
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.tables import Table
from linbayes.progress import progress

type Merge = Callable[[Any, Any], Any]


class HasReader(Protocol):
    """A design, or the plan of one."""

    @property
    def reader(self) -> Reader: ...


class Encoder(HasReader, Protocol):
    """A fitted design, which turns rows that have been read into batches."""

    def batches(self, records: Records) -> Iterator[Batch]: ...


class Tally(NamedTuple):
    """The result of a pass so far (None without rows), with its row counts and checksum."""

    value: Any = None
    kept: int = 0
    dropped: int = 0
    checksum: int = 0


def add_tallies(merge: Merge, first: Tally, second: Tally) -> Tally:
    """Combine the tallies of two consecutive sets of chunks."""
    both = first.kept and second.kept
    value = merge(first.value, second.value) if both else (first if first.kept else second).value
    checksum = (first.checksum + second.checksum) % 2**64
    return Tally(value, first.kept + second.kept, first.dropped + second.dropped, checksum)


def _checksum(records: Records) -> int:
    """Add up the values' bits, which is exact and does not depend on the order of the rows."""
    total = int(records.table.values.view(np.uint64).sum())
    for vector in (records.y, records.weights):
        if vector is not None:
            bits = vector.view(np.uint64)
            total += int((bits ^ (bits >> 31)).sum())
    return total


@dataclass(frozen=True)
class Chunks:
    """The user's function that returns a fresh iterator of chunks. They are read in turn."""

    function: Function
    noun = "chunk"

    def open(self) -> Iterator[Any]:
        """Return a fresh iterator that reads the chunks in this process."""
        chunks = self.function.call()
        if not isinstance(chunks, Iterable) or hasattr(chunks, "shape"):
            raise TypeError(
                f"source must return an iterator of chunks, got a {type(chunks).__name__}. "
                "Write it as a generator function that yields them."
            )
        return iter(chunks)

    def reduce(
        self, visit: Callable[[int, Any], Tally], add: Merge, label: str, opened: Any = None
    ) -> Tally:
        """Add up `visit(position, chunk)`, reading from the `opened` iterator if one is given."""
        total = Tally()
        with progress(label, None, " rows") as bar:
            for tally in map(visit, count(), opened or self.open()):
                total = add(total, tally)
                bar.update(tally.kept + tally.dropped)
        return total

    def scan(
        self, reader: Reader, function: Any, merge: Merge, label: str, opened: Any = None
    ) -> Tally:
        """Make one pass: apply a function to each chunk's `Records`, and merge the results."""
        visit = partial(visit_chunk, reader, function, self.noun)
        return self.reduce(visit, partial(add_tallies, merge), label, opened)


@contextmanager
def _naming_chunk(noun: str, position: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {noun} {position} (counting from 0): {error}") from error


def _unpack(chunk: Any, formula: bool) -> tuple[Any, Any, Any] | None:
    """Return a chunk's inputs, response and weights, or None if it is empty."""
    parts = tuple(chunk) if isinstance(chunk, tuple | list) else (chunk, None)
    if len(parts) not in (2, 3) or (parts[1] is None) != formula:
        wanted = "a table, since there is a formula" if formula else "(X, y) or (X, y, weights)"
        raise TypeError(f"Each chunk must be {wanted}; got a {type(chunk).__name__}.")
    X, y, weights = (*parts, None)[:3]
    empty = all(part is None or (hasattr(part, "__len__") and not len(part)) for part in (X, y))
    return None if empty else (X, y, weights)


def visit_chunk(
    reader: Reader, function: Callable[[Records], Any], noun: str, position: int, chunk: Any
) -> Tally:
    """Apply a function to a chunk's complete rows. An error names the chunk."""
    with _naming_chunk(noun, position):
        if (parts := _unpack(chunk, bool(reader.outputs))) is None:
            return Tally()
        records = reader.records(*parts, copy=False)
        value = function(records) if len(records.table) else None
    return Tally(value, len(records.table), records.dropped, _checksum(records))


def reduce_batches(design: Encoder, function: Any, merge: Merge, records: Records) -> Any:
    """Apply a function to the batches of one chunk, and merge the results."""
    return reduce(merge, (batch.reduce(function, merge) for batch in design.batches(records)))


def _check_unchanged(tally: Tally, expected: Tally) -> None:
    if tally[1:] != expected[1:]:
        before, now = expected.kept + expected.dropped, tally.kept + tally.dropped
        change = "different values" if now == before else f"{now:,} rows after {before:,}"
        raise ValueError(
            f"The source {f'gave {change}' if now else 'was exhausted'} on a later pass. Each "
            "call must return a fresh iterator over the same data: create any generator or "
            "seeded random stream inside the function, and leave the files unchanged."
        )


@dataclass(frozen=True, eq=False)
class StreamedRows(Rows):
    """Rows from chunks or Dask partitions. `expected` is the tally that each pass must match."""

    source: Chunks
    design: Encoder
    expected: Tally

    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        apply = partial(reduce_batches, self.design, function, merge)
        tally = self.source.scan(self.design.reader, apply, merge, label)
        _check_unchanged(tally, self.expected)
        return tally.value  # type: ignore[no-any-return]

    def chunks(self) -> Iterator[tuple[Any, Any, Any]]:
        """Yield the inputs, response and weights of each chunk that is not empty, as given."""
        formula = bool(self.design.reader.outputs)
        return filter(None, (_unpack(chunk, formula) for chunk in self.source.open()))

    def whole(self, purpose: str) -> Batch:
        raise ValueError(
            f"{purpose} needs all the rows in memory, but this model "
            "reads them in chunks. Declare it on data in memory, such as a sample of the rows."
        )


class FirstPasses:
    """The passes that fit a design. The first reuses the iterator that `peek` has opened."""

    def __init__(self, source: Chunks) -> None:
        self.source = source
        self.opened: Iterator[Any] | None = None
        self.expected: Tally | None = None

    def peek[P: HasReader](self, planner: Callable[..., P], formula: bool) -> tuple[P, Table]:
        """Read up to the first chunk with complete rows. Return its plan and a few of them."""
        chunks, dropped = self.source.open(), 0
        peeked: list[Any] = []
        for position, chunk in enumerate(chunks):
            with _naming_chunk(self.source.noun, position):
                if (parts := _unpack(chunk, formula)) is None:
                    peeked.append(chunk)
                    continue
                plan = planner(*parts[:2])
                records = plan.reader.records(*parts, copy=False)
            if len(records.table):
                self.opened = None if dropped else _resume([*peeked, chunk], chunks)
                return plan, records.table.sample()
            dropped += records.dropped
        raise no_rows(dropped)

    def run(self, reader: Reader, function: Any, merge: Merge, label: str) -> Any:
        """Make a pass. The first sets the tally that all later ones must match."""
        opened, self.opened = self.opened, None
        tally = self.source.scan(reader, function, merge, label, opened)
        if self.expected is None:
            report_rows(tally.kept, tally.dropped)
            self.expected = tally._replace(value=None)
        _check_unchanged(tally, self.expected)
        return tally.value


def _resume(peeked: list[Any], rest: Iterator[Any]) -> Iterator[Any]:
    """Yield the chunks that `peek` read, releasing each from memory, and then the rest."""
    while peeked:
        yield peeked.pop(0)
    yield from rest
