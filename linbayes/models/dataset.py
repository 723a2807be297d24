"""Training data: a fitted design and its rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from linbayes.exceptions import DataWarning, warn
from linbayes.models.data.chunks import Chunks, FirstPasses, Merge, StreamedRows, reduce_batches
from linbayes.models.data.functions import Function
from linbayes.models.data.indexed import Matrix
from linbayes.models.data.records import Records, Selection, all_finite, read_vector, report_rows
from linbayes.models.data.rows import Batch, MemoryRows, Rows
from linbayes.models.data.summary import Summary
from linbayes.models.data.tables import Table, as_level, as_sheet, is_lazy, is_range, names_of
from linbayes.models.design.formulas import plan_formula
from linbayes.models.design.matrix import Design
from linbayes.models.design.plans import Plan, plan_arrays
from linbayes.models.groups.crossed import Crossed
from linbayes.runtime import Array, freeze, thread_map

_CELLS_HELD, _CELLS_PER_PART = 10_000_000, 1_500_000


@dataclass(frozen=True, eq=False)
class AbsentRows(Rows):
    """Stands for rows that a saved file does not hold."""

    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        return function(self.whole("This method"))

    def whole(self, purpose: str) -> Batch:
        raise ValueError(
            f"{purpose} needs the training rows in memory, but this fit "
            "was saved without them (by rows=False, or from chunks). Fit it again on the data."
        )


@dataclass(frozen=True, eq=False)
class _Extended(Rows):
    """Rows that are not in memory, and then some that are."""

    first: Rows
    more: tuple[Batch, ...]

    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        total = self.first.reduce(function, merge, label)
        for batch in self.more:
            total = merge(total, batch.reduce(function, merge))
        return total

    def whole(self, purpose: str) -> Batch:
        return self.first.whole(purpose)


@dataclass(frozen=True, eq=False)
class _ExpandedRows(Rows):
    """Rows in memory whose many columns are made part by part, until a method needs them whole."""

    design: Design
    records: Records
    in_memory = True

    @cached_property
    def batch(self) -> Batch:
        batch = self.design.batch(self.records)
        freeze(*batch)
        return batch

    def reduce[T](
        self, function: Callable[[Batch], T], merge: Callable[[T, T], T], label: str
    ) -> T:
        made, step = (
            vars(self).get("batch"),
            max(_CELLS_PER_PART // self.design.width, 8 * self.design.width),
        )

        def part(start: int) -> T:
            rows = slice(start, start + step)
            return function(made.take(rows) if made else self.design.batch(self.records.take(rows)))

        return reduce(merge, thread_map(part, range(0, len(self.records.table), step)))

    def spaced(self, step: int) -> Batch:
        return self.design.batch(self.records.take(slice(None, None, step)))

    def whole(self, purpose: str) -> Batch:
        return self.batch


class Origin(NamedTuple):
    """The user's table with its unused columns, and which of its rows a dataset holds.

    Either is None where it is not known, as after pickling or loading.
    """

    table: Any = None
    selection: Selection | None = None


@dataclass(frozen=True, eq=False)
class Dataset:
    """A fitted design, the rows it made, their summary and, in memory, their raw inputs.

    With group terms, `crossed` has the cross-products of the effects' columns.
    """

    design: Design
    rows: Rows
    summary: Summary
    table: Table | None = None
    crossed: Crossed | None = None

    @classmethod
    def hold(cls, design: Design, table: Table, batch: Batch, summary: Any = None) -> Dataset:
        """Keep rows in memory. The arrays are made read-only, so they must not be the user's."""
        freeze(table.values, *batch)
        rows = MemoryRows(batch)
        summary = summary or rows.reduce_as_stored(Summary.of, Summary.merge, "Summarising")
        return _summarised(design, rows, summary, table)

    @property
    def index(self) -> pd.Index | None:
        """The rows' labels, if they are in memory."""
        return None if self.table is None else self.table.index

    @property
    def origin(self) -> Origin:
        """Where the rows came from. It is kept outside the fields, so it is never saved."""
        return _origins.get(self, Origin())

    @property
    def observations(self) -> Any:
        """The labels of `obs`: the index if xarray and NetCDF can hold it, else the positions."""
        index = self.index
        if index is not None and index.is_unique and index.inferred_type in ("integer", "string"):
            return np.array(index.tolist())
        return np.arange(self.summary.count)

    def _in_memory_rows(self, purpose: str) -> tuple[Table, Batch]:
        batch = self.rows.whole(purpose)
        assert self.table is not None
        return self.table, batch

    @property
    def inputs(self) -> pd.DataFrame:
        """The raw input columns, as floats and categories. Dates are in days from 1970."""
        return self._frame.copy(deep=False)

    @property
    def offset(self) -> Array:
        """Each row's offset, which is zero if the formula has none."""
        return self.design.offset(self._in_memory_rows("Reading the training inputs")[0])

    @property
    def response(self) -> Array:
        """Each row's response as the formula has it. The rows' own `y` lacks the offset."""
        return self.rows.whole("Reading the response").y + self.offset

    @cached_property
    def _frame(self) -> pd.DataFrame:
        return self._in_memory_rows("Reading the training inputs")[0].frame()

    def take(self, positions: Any) -> Dataset:
        """Return some of the rows, with the state of bases and transforms fitted to them."""
        table, batch = self._in_memory_rows("Refitting on some of the rows")
        rows: Any = np.arange(len(table))[positions]
        table, y = table.take(rows), self.response[rows]
        report_rows(len(table), 0)
        design = self.design.refit(table.sample(), lambda function, _: function(table))
        weights = None if batch.weights is None else batch.weights[rows]
        batch = design.batch(Records(table, y, weights), design.is_sparse(len(table)))
        data = self.hold(design, table, batch)
        source, selection = self.origin
        return _with_origin(data, source, selection and selection.take(rows))

    def without(self, positions: Any) -> Dataset:
        """Return the other rows under the same design, whose levels and bases all stay."""
        table, batch = self._in_memory_rows("Refitting on some of the rows")
        rows = np.delete(np.arange(len(table)), positions)
        return self.hold(self.design, table.take(rows), batch.take(rows))

    def with_response(self, y: Any) -> Dataset:
        """Return the same rows with other values of the response less the offset, by position."""
        table, batch = self._in_memory_rows("Replacing the response")
        y = read_vector("y", y, table.index, labelled=False, copy=True)
        if not all_finite(y):
            raise ValueError("y must be finite, but has NaN or infinite values.")
        return _with_origin(self.hold(self.design, table, batch._replace(y=y)), *self.origin)

    def _read(self, X: Any, y: Any, weights: Any) -> Records:
        records = self.design.reader.records(X, y, weights)
        report_rows(len(records.table), records.dropped)
        return records

    def encode(self, X: Any, y: Any = None, weights: Any = None) -> Batch:
        """Return further rows, encoded by the fitted design. A formula takes y from the table."""
        return self.design.batch(self._read(X, y, weights))

    def extend(self, X: Any, y: Any = None, weights: Any = None) -> Dataset:
        """Return the data with further rows, encoded by the fitted design."""
        records = self._read(X, y, weights)
        more = self.design.batch(records)
        summary = self.summary.merge(more.reduce(Summary.of, Summary.merge))
        if self.table is None:
            rows = self.rows if isinstance(self.rows, _Extended) else _Extended(self.rows, ())
            return Dataset(self.design, replace(rows, more=(*rows.more, more)), summary)
        table, batch = self._in_memory_rows("Adding rows")
        table = _stack(table, records.table.select(table.names))
        phi: Matrix = table.values
        if self.design.is_sparse(len(table)):
            phi = self.design.indexed(table)
        elif self.design.products is not None:
            phi = np.vstack([batch.phi, more.phi])
        shares = batch.precisions, more.precisions
        weights = None if summary.weighted is summary.plain else np.concatenate(shares)
        return self.hold(
            self.design, table, Batch(phi, np.append(batch.y, more.y), weights), summary
        )


def _summarised(
    design: Design, rows: Rows, summary: Summary, table: Table | None = None
) -> Dataset:
    """Return the dataset, after one more pass if there are group terms."""
    if not design.groupings:
        return Dataset(design, rows, summary, table)
    sums = partial(Crossed.of, design.shapes, summary.weighted.mean)
    # Each part's sums are as large as the whole's, so rows in memory are taken at once.
    crossed = (
        sums(rows.whole("Group effects"))
        if rows.in_memory
        else rows.reduce(sums, Crossed.merge, "Summarising the groups")
    )
    return Dataset(design, rows, summary, table, crossed)


_origins: WeakKeyDictionary[Dataset, Origin] = WeakKeyDictionary()


def _with_origin(data: Dataset, table: Any, selection: Selection | None = None) -> Dataset:
    _origins[data] = Origin(table, selection)
    return data


def _stack(first: Table, second: Table) -> Table:
    """Append rows. Row numbers run on, and other labels are kept."""
    both = first.index, second.index
    numbered = all(map(is_range, both))
    index = pd.RangeIndex(len(first) + len(second)) if numbered else both[0].append(both[1])
    values, levels = np.vstack([first.values, second.values]), dict(first.levels)
    for name, known in first.levels.items():
        codes, added = pd.factorize(second.column(name))
        labels = [as_level(level) for level in added]
        levels[name] = tuple(dict.fromkeys([*known, *labels]))
        recoded = np.array([levels[name].index(label) for label in labels])
        values[len(first) :, first.names.index(name)] = recoded[codes]
    return replace(first, values=values, index=index, levels=levels)


def _expand(design: Design, records: Records) -> Dataset:
    """Make the columns. Very many cells of smooths are not kept until a method needs them."""
    inputs = records.table.select(design.inputs)
    if design.is_sparse(len(inputs)):
        return Dataset.hold(design, inputs, design.batch(records, indexed=True))
    smooth = any(factor.kind == "smooth" for factor in design.factors)
    # The user's own functions may not be safe in threads, nor give the same values later.
    own = any(
        getattr(factor.source, "functions", None)
        for factor in (*design.factors, design.outcome)
        if factor
    )
    if own or not smooth or len(inputs) * design.width <= _CELLS_HELD:
        return Dataset.hold(design, inputs, design.batch(records))
    freeze(inputs.values, records.table.values, records.weights)
    rows = _ExpandedRows(design, records)
    return _summarised(design, rows, rows.reduce(Summary.of, Summary.merge, "Summarising"), inputs)


def _in_memory(plan: Plan, X: Any, y: Any, weights: Any, origin: Any = None) -> Dataset:
    records = plan.reader.records(X, y, weights)
    table = records.table
    report_rows(len(table), records.dropped)
    design = plan.fit(table, lambda function, _: function(table))
    data = _expand(design, records)
    for name, levels in design.levels.items():
        if table.kinds.get(name) == "text" and len(levels) > max(20, 0.9 * len(table)):
            warn(
                f"The text column {name!r} has {len(levels):,} levels in {len(table):,} rows. If "
                "it only names the rows, leave it out, or make it the index.",
                DataWarning,
            )
    return _with_origin(data, origin, records.selection)


def _streamed(source: Chunks, planner: Callable[[Any, Any], Plan], formula: bool) -> Dataset:
    """Fit a design to all of a source's rows, and summarise them."""
    passes = FirstPasses(source)
    plan, sample = passes.peek(planner, formula)
    reader = replace(plan.reader, kinds=sample.kinds)

    def scan(function: Callable[[Table], Any], merge: Merge) -> Any:
        return passes.run(reader, lambda records: function(records.table), merge, "Surveying")

    design = plan.fit(sample, scan)
    summarise = partial(reduce_batches, design, Summary.of, Summary.merge)
    summary = passes.run(reader, summarise, Summary.merge, "Summarising")
    assert passes.expected is not None
    return _summarised(design, StreamedRows(source, design, passes.expected), summary)


def _from_dask(planner: Callable[[Any, Any], Plan], X: Any, y: Any, weights: Any) -> Dataset:
    from linbayes.models.data.partitions import Partitions

    return _streamed(Partitions.of(X, y, weights), planner, formula=y is None)


def from_arrays(X: Any, y: Any, *, weights: Any, **options: Any) -> Dataset:
    """Read inputs and a response. The options are `basis`, `intercept`, `missing` and `centre`."""
    if y is None or isinstance(y, str):
        raise TypeError(f"y must be an array or a column, got {y!r}. See also from_formula.")
    planner: Any = partial(plan_arrays, weights=weights, **options)
    if is_lazy(X):
        return _from_dask(planner, X, y, weights)
    return _in_memory(planner(X, y), X, y, weights)


def from_formula(formula: str, data: Any, *, weights: Any, centre: bool, **options: Any) -> Dataset:
    """Read a table by a formula, whose terms are taken as written whatever `centre` says."""
    if not is_lazy(data):
        sheet = as_sheet(data, "data")
        plan = plan_formula(formula, names_of(sheet), weights=weights, **options)
        # Under pandas's copy-on-write, a shallow copy is free and is safe from later edits.
        origin = sheet.copy(deep=False) if isinstance(sheet, pd.DataFrame) else sheet
        return _in_memory(plan, data, None, weights, origin)
    plan = plan_formula(formula, names := names_of(data), weights=weights, **options)
    whole = data
    if hasattr(data, "columns"):
        # Dask then reads only these columns from the files.
        used = {*plan.reader.inputs, *plan.reader.outputs, plan.reader.weights}
        data = data[
            [label for label, name in zip(data.columns, names, strict=True) if name in used]
        ]
    return _with_origin(_from_dask(lambda *_: plan, data, None, weights), whole)


def from_chunks(
    source: Any, *, formula: str | None, basis: Any, weights: Any, centre: bool, **options: Any
) -> Dataset:
    """Read the chunks that each call of `source` yields."""
    if not callable(source):
        raise TypeError(
            f"source must be a function that returns a fresh iterator of chunks, got a "
            f"{type(source).__name__}. For a list, pass `lambda: chunks`; for a generator "
            "function, pass it without calling it."
        )
    if not isinstance(weights, str | None):
        raise TypeError("weights must name a column here. Or yield (X, y, weights) as each chunk.")
    if formula is not None and basis is not None:
        raise ValueError('Give basis or formula. A formula holds its bases: "y ~ Spline(x, 5)".')

    def planner(X: Any, y: Any) -> Plan:
        if formula is None:
            return plan_arrays(X, y, basis=basis, weights=weights, centre=centre, **options)
        return plan_formula(formula, names_of(as_sheet(X, "data")), weights=weights, **options)

    return _streamed(Chunks(Function(source)), planner, formula is not None)
