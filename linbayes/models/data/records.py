"""Reads inputs, response and weights together: aligns them, and handles missing values."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from linbayes.exceptions import DataWarning, warn
from linbayes.models.data.column_checks import conform, list_texts, refuse_integer_dates
from linbayes.models.data.tables import (
    Sheet,
    Table,
    as_sheet,
    is_date,
    is_named,
    is_range,
    listed,
    names_of,
    read_table,
)
from linbayes.runtime import Array


class Selection(NamedTuple):
    """The `positions` of the rows in use, among all the rows that the user gave.

    `index_given` is None if the rows came without labels, as in an array.
    """

    count_given: int
    index_given: pd.Index | None
    positions: Any = slice(None)

    def take(self, rows: Any) -> Selection:
        """Keep those of the rows in use that a mask or positions select."""
        return self._replace(positions=np.arange(self.count_given)[self.positions][rows])


class Records(NamedTuple):
    """Rows without missing values. `y` is None where a formula computes it."""

    table: Table
    y: Array | None = None
    weights: Array | None = None
    selection: Selection | None = None

    @property
    def dropped(self) -> int:
        """The number of rows that were left out for missing values."""
        return 0 if self.selection is None else self.selection.count_given - len(self.table)

    def take(self, rows: Any) -> Records:
        y, weights = (None if part is None else part[rows] for part in (self.y, self.weights))
        return Records(self.table.take(rows), y, weights)


@dataclass(frozen=True, eq=False)
class Reader:
    """Which columns a model reads, of which kinds, and how to treat missing values.

    `outputs` are the columns of a formula's response and `weights` is the column of weights.
    `named` says whether the user named the inputs. `kinds` is None until rows have been seen.
    `labels` are the inputs that only name the levels of groupings.
    """

    inputs: tuple[str, ...]
    named: bool
    missing: str
    outputs: tuple[str, ...] = ()
    weights: str | None = None
    kinds: dict[str, str] | None = None
    labels: tuple[str, ...] = ()

    def only(self, names: Collection[str]) -> Reader:
        """Return the reader of some of the inputs."""
        inputs, labels = (
            tuple(x for x in each if x in names) for each in (self.inputs, self.labels)
        )
        kinds = {name: kind for name, kind in (self.kinds or {}).items() if name in names}
        return replace(self, inputs=inputs, kinds=kinds, labels=labels)

    def new_rows(self, new: Any) -> Table:
        """Read the inputs of rows to predict, which must be complete."""
        table = self._table(self._sheet(new, "The new data"), self.inputs, False, self.labels)
        _incomplete(table, {}, "Fill them in, or leave those rows out.")
        return table

    def records(self, X: Any, y: Any, weights: Any, copy: bool = True) -> Records:
        """Read rows to fit. Without `y`, the table holds the response's columns."""
        sheet = self._sheet(X, "X")
        if y is None and not self.outputs:
            raise TypeError("y must be an array or a column, got None.")
        if weights is None and (y is None or self.weights in names_of(sheet)):
            weights = self.weights
        if isinstance(weights, str):
            column = read_table(sheet, [weights], copy=False)
            weights = pd.Series(column.column(weights), column.index, name=weights)
        wanted = self.inputs if y is not None else tuple(dict.fromkeys(self.inputs + self.outputs))
        table = self._table(sheet, wanted, copy)
        labelled = isinstance(X, pd.DataFrame | pd.Series)
        if not labelled and isinstance(y, pd.Series) and len(y) == len(table):
            table, labelled = replace(table, index=y.index.copy()), True
        given = {"y": y, "weights": weights}
        vectors = {
            name: read_vector(name, values, table.index, labelled, copy)
            for name, values in given.items()
            if values is not None
        }
        remedy = 'Fill them in, or pass missing="drop" to leave those rows out.'
        missing = _incomplete(table, vectors, None if self.missing == "drop" else remedy)
        indexed = labelled or not is_range(table.index)
        selection = Selection(len(table), table.index if indexed else None)
        if missing is not None:
            table, selection = table.take(~missing), selection.take(~missing)
            vectors = {name: values[~missing] for name, values in vectors.items()}
        if "weights" in vectors and (bad := vectors["weights"] <= 0).any():
            raise ValueError(
                f"weights must be positive, but are not in the rows {listed(table.index[bad])}. "
                "To give a row no weight, leave it out."
            )
        return Records(table, vectors.get("y"), vectors.get("weights"), selection)

    def _sheet(self, data: Any, what: str) -> Sheet:
        """Return the data as a sheet. A vector with one value for each input is one row."""
        if isinstance(data, pd.Series) and self.inputs and data.name not in self.inputs:
            labels = data.index
            if labels.dtype.kind == "O" and all(name in labels for name in self.inputs):
                return data.to_frame().T.infer_objects()
        sheet = as_sheet(data, what)
        if len(self.inputs) > 1 and sheet.shape == (len(self.inputs), 1) and np.ndim(data) == 1:
            return sheet.T
        return sheet

    def _table(
        self, sheet: Sheet, wanted: tuple[str, ...], copy: bool, any_kind: tuple[str, ...] = ()
    ) -> Table:
        """Match columns by name where both sides have names, and by position otherwise."""
        sheet = _long_integers_as_categories(sheet, self.labels)
        by_name = is_named(sheet) and (self.named or set(wanted) <= set(names_of(sheet)))
        by_name = by_name or bool(self.outputs and len(wanted) != 1) or not wanted
        if by_name:
            table = read_table(sheet, wanted, copy)
        elif sheet.shape[1] == len(wanted):
            if isinstance(sheet, pd.DataFrame) and names_of(sheet) != wanted:
                sheet = sheet.set_axis(list(wanted), axis=1)
            table = replace(read_table(sheet, None, copy), names=wanted)
        else:
            raise ValueError(
                f"The data has {sheet.shape[1]} columns, but the model has {len(wanted)} inputs: "
                f"{listed(wanted)}. Give one column for each."
            )
        if self.kinds and (dates := [name for name in wanted if is_date(self.kinds.get(name))]):
            refuse_integer_dates(sheet, names_of(sheet) if by_name else wanted, dates)
        return table if self.kinds is None else conform(table, self.kinds, any_kind)


def _long_integers_as_categories(sheet: Sheet, names: tuple[str, ...]) -> Sheet:
    """Keep labels apart that floats would round together."""
    if names and isinstance(sheet, pd.DataFrame):
        for name, (label, column) in zip(names_of(sheet), sheet.items(), strict=True):
            if name in names and infer_dtype(column) == "integer" and column.abs().ge(2**53).any():
                sheet = sheet.astype({label: "category"})
    return sheet


def aligned_positions(labels: pd.Index, index: pd.Index) -> Any:
    """Return where each row of `index` is among `labels`, or None if that is not certain."""
    if labels.equals(index):
        return slice(None)
    found = labels.get_indexer(index) if labels.is_unique and index.is_unique else None
    return None if found is None or found.min() < 0 else found


def read_vector(name: str, values: Any, index: pd.Index, labelled: bool, copy: bool) -> Array:
    """Read one number for each row of `index`, aligned by label if both sides have labels."""
    plain = isinstance(values, pd.Series) and values.dtype == np.float64
    sheet = as_sheet(values.to_numpy() if plain and index.equals(values.index) else values, name)
    if sheet.shape[1] != 1:
        raise ValueError(f"{name} must be one column, got the shape {sheet.shape}.")
    if len(sheet) != len(index):
        raise ValueError(
            f"The lengths differ: X has {len(index):,} rows and {name} has {len(sheet):,}. "
            "Give one value for each row."
        )
    if isinstance(sheet, np.ndarray):
        return np.array(sheet[:, 0], dtype=float, order="C", copy=copy or None)
    if labelled and isinstance(values, pd.Series | pd.DataFrame):
        if (order := aligned_positions(sheet.index, index)) is None:
            raise ValueError(
                f"The index of {name} differs from that of X, so their rows cannot be aligned. "
                f"Give both the same index, or pass {name}.to_numpy() to pair rows by position."
            )
        sheet = sheet.iloc[order]
    table = read_table(sheet, None, copy)
    if text := [item for levels in table.levels.values() for item in levels if type(item) is str]:
        label = f" ({table.names[0]!r})" * is_named(sheet)
        raise ValueError(
            f"{name}{label} must be numeric, but holds text such as {list_texts(text)}. Convert it."
        )
    return np.asarray(table.column(table.names[0]), dtype=float)


def all_finite(values: Array) -> bool:
    return bool(np.isfinite(values).all())


def _incomplete(table: Table, vectors: dict[str, Array], remedy: str | None) -> Any:
    """Return a mask of the rows with missing values, or None if every value is finite.

    Infinite values are an error. So are missing ones, if a `remedy` for the message is given.
    """
    names, parts = [*table.names, *vectors], [table.values, *vectors.values()]
    if all(map(all_finite, parts)):
        return None
    missing = np.column_stack([np.isnan(part) for part in parts])
    incomplete = missing.any(axis=1)
    infinite = np.column_stack([np.isinf(part) for part in parts]) & ~incomplete[:, None]
    for flags, fault, advice in (
        (missing, "missing values (NaN)", remedy),
        (infinite, "infinite values", "Correct them, or leave those rows out."),
    ):
        if advice and flags.any():
            counts = flags.sum(axis=0)
            shown = [f"{counts[j]:,} in {names[j]!r}" for j in np.flatnonzero(counts)]
            more = f" and some in {len(shown) - 20:,} more columns" * (len(shown) > 20)
            rows = listed(table.index[flags.any(axis=1)])
            raise ValueError(
                f"There are {fault}: {', '.join(shown[:20])}{more} (rows {rows}). {advice}"
            )
    return incomplete


def no_rows(dropped: int) -> ValueError:
    """Return the error for data without a complete row."""
    cause = f": all {dropped:,} have missing values" if dropped else ""
    return ValueError(f"The data has no rows{cause}. Give at least one complete row.")


def report_rows(kept: int, dropped: int) -> None:
    """Refuse data without rows, and warn of rows that were dropped."""
    if not kept:
        raise no_rows(dropped)
    if dropped:
        warn(f"Dropped {dropped:,} of {kept + dropped:,} rows for missing values.", DataWarning)
