"""The rows that a contrast or a slope averages over, and copies of them with an input changed."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.clusters import row_labels
from linbayes.models.data.records import Reader
from linbayes.models.data.tables import Table, as_level, as_sheet, listed, names_of, zone_of
from linbayes.models.dataset import Dataset
from linbayes.models.design.matrix import Design


def check_inputs(design: Design, names: Collection[Any]) -> None:
    """Refuse a name that is not an input's."""
    if absent := [name for name in names if name not in design.inputs]:
        raise ValueError(
            f"The model has no input {listed(absent)}. It has {listed(design.inputs, 20)}. Name "
            "a column of the table, and not a term."
        )


def _read_value(reader: Reader, name: str, value: Any) -> Table:
    kind = (reader.kinds or {}).get(name, "")
    if kind.startswith("date") and isinstance(value, str):
        value = pd.Timestamp(value, tz=zone_of(kind))
    return reader.only([name]).new_rows({name: [value]})


def with_value(reader: Reader, table: Table, name: str, value: Any) -> Table:
    """Return the rows with one value of an input, whether or not they had that input."""
    one, others = _read_value(reader, name, value), tuple(x for x in table.names if x != name)
    rest = table.select(others)
    values = np.column_stack([rest.values, np.full(len(table), one.values[0, 0])])
    return Table(
        (*others, name), values, table.index, rest.kinds | one.kinds, rest.levels | one.levels
    )


def as_given(design: Design, name: str, column: Any) -> Any:
    """Return a column of a `Table` with booleans and dates as the user had them."""
    kind = (design.reader.kinds or {}).get(name, "")
    if kind.startswith("date"):
        return pd.to_datetime(column, unit="D", utc=True).round("ms").tz_convert(zone_of(kind))
    return column.astype(bool) if kind == "boolean" else column


@dataclass(frozen=True, eq=False)
class Cells:
    """Rows to average: row i counts `shares[i]` towards the cell `codes[i]` of `labels`."""

    table: Table
    codes: Any
    shares: Any
    labels: pd.DataFrame


def _source(data: Dataset, over: Any, needed: set[str]) -> Table:
    """Return the needed inputs of the rows to average over."""
    reader = data.design.reader
    if over is not None:
        table = (reader.only(needed) if reader.named else reader).new_rows(over)
        if not len(table):
            raise ValueError("over has no rows. Give at least one.")
    elif data.table is not None:
        table = data.table
    elif needed:
        raise ValueError(
            f"The answer depends on {listed(sorted(needed))}, and this fit does not hold its "
            "training rows. Pass rows as over=, or values as at=."
        )
    else:
        table = Table((), np.empty((1, 0)), pd.RangeIndex(1))
    return table.select(tuple(name for name in table.names if name in needed))


def _by_column(data: Dataset, over: Any, name: str) -> Any:
    if name in data.design.inputs:
        return as_given(data.design, name, _source(data, over, {name}).column(name))
    if over is None:
        return row_labels(data, name, "by")
    if name not in (names := names_of(sheet := as_sheet(over, "over"))):
        raise ValueError(f"by names the column {name!r}, but over has only {listed(names)}.")
    if (column := pd.DataFrame(sheet).iloc[:, names.index(name)]).isna().any():
        raise ValueError(f"by names the column {name!r}, which has missing values. Fill them in.")
    return column.array


def _merge_repeats(cells: Cells) -> Cells:
    """Keep one of each set of equal rows, if all their inputs are categories."""
    if set(cells.table.names) - set(cells.table.levels):
        return cells
    keys = cells.codes
    for name, levels in cells.table.levels.items():
        keys = pd.factorize(keys * len(levels) + cells.table.codes(name))[0]
    some: Any = np.empty(keys.max() + 1, np.intp)
    some[keys] = np.arange(len(keys))
    shares = np.bincount(keys, cells.shares)
    return replace(cells, table=cells.table.take(some), codes=cells.codes[some], shares=shares)


def cells_of(
    data: Dataset, needed: Collection[str], by: Sequence[str], over: Any, at: Mapping[str, Any]
) -> Cells:
    """Return the `needed` inputs of the rows, with one value of each of `at`, in cells `by`."""
    table = _source(data, over, set(needed) - set(at))
    for name, value in at.items():
        table = with_value(data.design.reader, table, name, value)
    codes: Any = np.zeros(len(table), np.intp)
    labels = pd.DataFrame(index=[0])
    if by:
        columns = pd.DataFrame({name: _by_column(data, over, name) for name in by})
        grouped = columns.groupby(list(by), observed=True)
        codes, labels = grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)
        labels = labels.map(lambda x: x if isinstance(x, pd.Timestamp) else as_level(x))
    cells = Cells(table, codes, 1 / np.bincount(codes)[codes], labels)
    return _merge_repeats(cells)
