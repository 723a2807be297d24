"""Reads the user's data, from any supported library, into a `Table` of floats.

`as_sheet` first makes it a sheet: a pandas DataFrame or a two-dimensional NumPy array. `read_table`
then converts the columns that are needed, and notes the kind and the levels of each.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timezone, tzinfo
from functools import cached_property, lru_cache, partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from linbayes.runtime import Array

type Level = str | int | float | bool
type Sheet = pd.DataFrame | Array

_NUMBERS = {"floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"}
# The layouts that pandas can hold, but only Arrow can read.
_ARROW_ONLY = re.compile(r"dictionary|run_end_encoded|\w+_view")
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns as C-ordered float64, with NaN for what is missing.

    `kinds` names the kind of each column that did not hold plain numbers. A "boolean" is stored
    as 0 or 1, a "date" or "date in <zone>" as days from 1970, and "text" or a "category" as
    positions in the column's `levels`.
    """

    names: tuple[str, ...]
    values: Array
    index: pd.Index
    kinds: dict[str, str] = field(default_factory=dict)
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def column(self, name: str) -> Any:
        """Return one column as an array or a `Categorical`."""
        if name not in self.levels:
            return self.values[:, self._positions[name]]
        return pd.Categorical.from_codes(self.codes(name), pd.Index(self.levels[name]), True)

    def codes(self, name: str) -> Any:
        """Return each row's position in the column's levels, or −1 where it is missing."""
        return np.fmax(self.values[:, self._positions[name]], -1).astype(np.intp)

    def select(self, names: tuple[str, ...]) -> Table:
        if names == self.names:
            return self
        values = self.values.take([self._positions[name] for name in names], axis=1)
        kinds = {name: self.kinds[name] for name in names if name in self.kinds}
        levels = {name: self.levels[name] for name in names if name in self.levels}
        return Table(names, values, self.index, kinds, levels)

    def take(self, rows: Any) -> Table:
        """Return the rows that a slice, a mask or positions select."""
        return replace(self, values=self.values[rows], index=self.index[rows])

    @property
    def spaced_rows(self) -> Any:
        """The positions of a few rows, evenly spaced from the first to the last."""
        return np.linspace(0, len(self) - 1, min(len(self), 8)).astype(np.intp)

    def sample(self) -> Table:
        """Return a copy of the `spaced_rows`."""
        return self.take(self.spaced_rows)

    def frame(self) -> pd.DataFrame:
        """Return the columns as a new DataFrame."""
        frame = pd.DataFrame(self.values, self.index.copy(), list(self.names), copy=True)
        for name in self.levels:
            frame[name] = self.column(name).as_unordered()
        return frame


def listed(items: Iterable[Any], most: int = 8) -> str:
    """Show the first few items, for a message."""
    shown = items if isinstance(items, pd.Index) else list(items)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(repr(as_level(item)) for item in shown[:most]) + more


def renaming_hint(name: str, names: Iterable[str]) -> str:
    """Return the remedy for a column whose name differs only by spaces, case or a file's BOM."""
    for other in names:
        if other.removeprefix("ï»¿").replace("\ufeff", "").strip().lower() == name.lower():
            return f"Rename {other!r} to {name!r}."
    return ""


def as_level(value: Any) -> Level:
    """Return a category as a plain value, the same whichever dtype held it."""
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float) else str(value)


def is_date(kind: str | None) -> bool:
    return kind is not None and kind.startswith("date")


def zone_of(kind: str | None) -> str | None:
    """Return the time zone of a kind of column, if it has one."""
    return (kind or "").partition(" in ")[2] or None


def is_range(index: pd.Index) -> bool:
    """Return whether an index just numbers its rows from 0."""
    return bool(index.equals(pd.RangeIndex(len(index))))


def is_lazy(data: Any) -> bool:
    """Return whether the data is a Dask collection."""
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "npartitions")


def as_sheet(data: Any, what: str) -> Sheet:
    """Return the data as a DataFrame or a two-dimensional array of numbers, uncopied."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = pd.Series(data)
        return series.to_frame(series.name if isinstance(series.name, str) and series.name else 0)
    if isinstance(data, Mapping):
        return _from_columns(data, what)
    if is_lazy(data) or hasattr(type(data), "collect"):
        raise TypeError(f"{what} is lazy, but is needed in memory here. Compute or collect it.")
    if hasattr(data, "to_pandas"):
        return _sort_unordered(as_sheet(_to_pandas(data), what))
    if hasattr(data, "toarray"):
        raise TypeError(f"{what} is sparse, and dense data is needed. Pass {what}.toarray().")
    if np.ma.isMaskedArray(data):
        data = np.ma.filled(data.astype(float), np.nan)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {what} differ in length. Give each the same.") from error
    if array.ndim == 0 and array.dtype.kind not in "fiub":
        raise TypeError(f"{what} must be an array, a list or a table, got {data!r:.80}.")
    if array.ndim > 2:
        raise ValueError(f"{what} must have one or two dimensions, got the shape {array.shape}.")
    if array.dtype.kind not in "fiub":
        return pd.DataFrame(data if isinstance(data, np.ndarray) else list(data))
    return array if array.ndim == 2 else array.reshape(-1, 1)


def _from_columns(data: Mapping[Any, Any], what: str) -> pd.DataFrame:
    """Return a dict of columns, or of one row's values, as a DataFrame."""
    lengths = {name: len(item) for name, item in data.items() if np.ndim(item)}
    if not lengths and not any(isinstance(item, Mapping) for item in data.values()):
        return pd.DataFrame([dict(data)])
    try:
        return pd.DataFrame(dict(data))
    except ValueError as error:
        raise ValueError(
            f"The columns of {what} must be vectors of one length, but their lengths are "
            f"{lengths!r:.200} ({error})."
        ) from error


def _to_pandas(data: Any) -> Any:
    """Convert a polars or Arrow table or column. `to_pandas` fails on polars's Int128."""
    if type(data).__module__.startswith("polars."):
        if "Int128" in str(getattr(data, "dtype", None)):
            return pd.Series(data.to_list(), name=data.name)
        if "Int128" in str(getattr(data, "dtypes", None)):
            return pd.DataFrame({column.name: _to_pandas(column) for column in data})
    return data.to_pandas()


def _sort_unordered(sheet: Sheet) -> Sheet:
    """Sort unordered categories, which polars and Arrow list in order of appearance."""
    if isinstance(sheet, pd.DataFrame):
        for label, dtype in sheet.dtypes.items():
            if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
                sheet[label] = sheet[label].cat.reorder_categories(dtype.categories.sort_values())
    return sheet


def names_of(sheet: Any) -> tuple[str, ...]:
    """Return the columns' names. Numbered columns are x0, x1 and so on."""
    if not hasattr(sheet, "columns"):
        return _numbered(sheet.shape[1])
    return tuple(f"x{name}" if type(name) is int else str(name) for name in sheet.columns.tolist())


@lru_cache(maxsize=2)
def _numbered(count: int) -> tuple[str, ...]:
    return tuple(f"x{position}" for position in range(count))


def is_named(sheet: Sheet) -> bool:
    """Return whether the user named the columns."""
    return isinstance(sheet, pd.DataFrame) and sheet.columns.tolist() != [*range(sheet.shape[1])]


def read_table(sheet: Sheet, wanted: Sequence[str] | None, copy: bool) -> Table:
    """Read the wanted columns, or all of them. The others may hold anything."""
    names = names_of(sheet)
    if wanted is not None and tuple(wanted) != names:
        positions = {name: position for position, name in enumerate(names)}
        if absent := [name for name in wanted if name not in positions]:
            remedy = renaming_hint(absent[0], names) or "Add or rename it."
            raise ValueError(
                f"The table has no column {listed(absent)}. It has {listed(names)}. {remedy}"
            )
        _refuse_repeats(names, wanted)
        chosen, names = [positions[name] for name in wanted], tuple(wanted)
        sheet = sheet.iloc[:, chosen] if isinstance(sheet, pd.DataFrame) else sheet[:, chosen]
    floats = partial(np.array, dtype=float, order="C", copy=copy or None)
    if isinstance(sheet, np.ndarray):
        return Table(names, floats(sheet), pd.RangeIndex(len(sheet)))
    _refuse_repeats(names, names)
    index, dtypes = sheet.index.copy(), set(sheet.dtypes.tolist())
    if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes):
        return Table(names, floats(sheet.to_numpy()), index)
    table = Table(names, np.empty(sheet.shape), index)
    for position, (name, (_, column)) in enumerate(zip(names, sheet.items(), strict=True)):
        table.values[:, position], kind, levels = _convert(name, column)
        if kind:
            table.kinds[name] = kind
        if levels is not None:
            table.levels[name] = levels
    return table


def _refuse_repeats(names: Sequence[str], wanted: Sequence[str]) -> None:
    counts = Counter(names)
    if repeated := [name for name in dict.fromkeys(wanted) if counts[name] > 1]:
        raise ValueError(f"Several columns are named {listed(repeated)}. Rename them.")


def _convert(name: str, column: Any) -> tuple[Array, str | None, tuple[Level, ...] | None]:
    """Return a column's floats, its kind and its levels."""
    if isinstance(column.dtype, pd.ArrowDtype) and _ARROW_ONLY.match(str(column.dtype)):
        column = pd.DataFrame(as_sheet(column.array.__arrow_array__(), name)).iloc[:, 0]
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, levels = column.cat.codes.to_numpy(), column.cat.categories.tolist()
        return _coded(codes, "category", tuple(map(as_level, levels)))
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    inferred = infer_dtype(column.dropna() if column.dtype == object else column)
    if column.dtype.kind in "fiub" or inferred in _NUMBERS:
        kind = "boolean" if inferred == "boolean" else None
        return column.to_numpy(float, na_value=np.nan), kind, None
    if column.dtype.kind == "M" or inferred in ("datetime", "datetime64", "date"):
        since = pd.to_datetime(column, utc=True) - pd.Timestamp("1970-01-01", tz="UTC")
        kind = _date_kind(name, column.dropna())
        return (since / _DAY).to_numpy(float, na_value=np.nan), kind, None
    if column.dtype.kind == "m" or inferred in ("timedelta", "timedelta64"):
        return (pd.to_timedelta(column) / _DAY).to_numpy(float, na_value=np.nan), None, None
    if inferred == "complex" or not all(map(pd.api.types.is_hashable, column.iloc[:100])):
        raise TypeError(
            f"The column {name!r} holds values such as {column.iloc[0]!r:.60}. "
            "Give it real numbers, text, categories or dates."
        )
    text = column if inferred == "string" else column.astype("str")
    codes, labels = pd.factorize(text, sort=True)
    return _coded(codes, "text", tuple(map(str, labels.tolist())))


def _coded(codes: Any, kind: str, levels: tuple[Level, ...]) -> tuple[Array, str, Any]:
    """Return codes as floats. Blank text is missing, as CSV readers use it for empty cells."""
    kept = [not isinstance(level, str) or bool(level.strip()) for level in levels]
    recoded = np.append(np.where(kept, np.cumsum(kept) - 1, np.nan), np.nan)
    return recoded[codes], kind, tuple(compress(levels, kept))


def _date_kind(name: str, dates: Any) -> str:
    """Return the kind of non-missing dates. In an object column, each may have its own zone."""
    sample = dates if dates.dtype == object else dates.iloc[:1]
    zones = {_zone_name(getattr(date, "tzinfo", None)) for date in sample}
    if len(zones) > 1:
        raise ValueError(
            f"The column {name!r} mixes the time zones {listed(sorted(zones, key=str))}. Give it "
            "one, by pd.to_datetime(..., utc=True).dt.tz_convert(zone)."
        )
    return f"date in {zone}" if (zone := next(iter(zones), None)) else "date"


def _zone_name(zone: tzinfo | None) -> str | None:
    """Return a name by which pandas finds the zone again, whichever library made it."""
    if zone is None:
        return None
    if (offset := zone.utcoffset(None)) is not None:
        return str(timezone(offset))
    return re.sub(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", r"\1", str(zone))
