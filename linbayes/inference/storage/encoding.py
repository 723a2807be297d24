"""Convert a fit to JSON and flat arrays, and back. Loading builds only the schema's classes."""

from collections import defaultdict
from collections.abc import Mapping
from math import prod
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from linbayes.inference.storage import schema
from linbayes.inference.storage.checks import check_field
from linbayes.models.design.expressions import Expression
from linbayes.models.design.factors import Mapped
from linbayes.models.regression import Regression
from linbayes.runtime import freeze


def _plain(label: Any) -> Any:
    """Return a label as what JSON can hold, and as its text if it is anything else."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    return label if isinstance(label, str | int | float | None) else str(label)


def _index_parts(index: Any) -> tuple[Any, ...]:
    """Return an index's kind, and then the arguments from which `_INDEXES` makes it."""
    if isinstance(index, pd.RangeIndex):
        return "range", index.start, index.stop, index.step
    if isinstance(index, pd.MultiIndex):
        return "multi", *map(index.get_level_values, range(index.nlevels))
    if isinstance(index, pd.CategoricalIndex):
        return "categorical", index.codes, index.categories, index.ordered
    if isinstance(index, pd.IntervalIndex):
        return "interval", index.left, index.right, index.closed
    if isinstance(index, pd.PeriodIndex):
        return "period", index.asi8, index.freqstr
    if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
        return "zoned", index.tz_convert(None).to_numpy(), getattr(index.tz, "key", "UTC")
    values = index.to_numpy()
    return "values", values if values.dtype.kind in "fiubmM" else [*map(_plain, index)]


_INDEXES: dict[str, Any] = {
    "range": pd.RangeIndex,
    "multi": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "categorical": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    "interval": pd.IntervalIndex.from_arrays,
    "period": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
    "zoned": lambda times, zone: pd.DatetimeIndex(times, tz="UTC").tz_convert(ZoneInfo(zone)),
    "values": lambda values: pd.Index(values, tupleize_cols=False),
}


def _pool(dtype: Any) -> str:
    """Return the variable that holds the arrays of a type."""
    if dtype.kind not in "fiubmM":
        raise ValueError(f"it holds an array of the type {dtype}")
    return "floats" if dtype.kind == "f" else "integers"


class Encoder:
    """Turns values into JSON's types, and sets their arrays aside, each only once."""

    def __init__(self) -> None:
        self._pools: dict[str, list[Any]] = defaultdict(list)
        # Keeping each array alive stops another from taking its id.
        self._seen: dict[int, tuple[Any, dict[str, Any]]] = {}

    def arrays(self) -> dict[str, Any]:
        """Return all the floats, and all the integers, end to end."""
        return {pool: np.concatenate(parts) for pool, parts in self._pools.items()}

    def __call__(self, value: Any) -> Any:
        match value:
            case np.number() | np.bool_():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case tuple() | list() if not hasattr(value, "_fields"):  # a named tuple is a record
                return [*map(self, value)]
            case dict() if all(isinstance(key, str) and key != "type" for key in value):
                return {key: self(item) for key, item in value.items()}
            case dict():
                return {"type": "mapping", "items": self([*value.items()])}
            case np.ndarray():
                return self._array(value)
            case pd.Series():
                held = {"values": value.to_numpy(), "index": value.index, "name": value.name}
                return {"type": "series", **self(held)}
            case pd.Index():
                (kind, *parts), names = _index_parts(value), _plain(tuple(value.names))
                return {"type": "index", "kind": kind, "parts": self(parts), "names": self(names)}
            case Mapped():
                raise ValueError("its basis is a Python function")
            case Expression():
                value.vet()
                if value.functions:
                    raise ValueError(f"the formula calls your function {min(value.functions)!r}")
        name, layout = schema.record_type(type(value))
        return {"type": name, **self(schema.arrange(layout, value))}

    def _array(self, array: Any) -> dict[str, Any]:
        if id(array) not in self._seen:
            pool, order = _pool(array.dtype), "F" if array.flags.f_contiguous else "C"
            start, flat = sum(map(len, self._pools[pool])), array.ravel(order)
            self._pools[pool].append(flat.astype(float if pool == "floats" else "i8", copy=False))
            form = {"start": start, "shape": array.shape, "dtype": array.dtype.str, "order": order}
            self._seen[id(array)] = array, {"type": "array", **form}
        return self._seen[id(array)][1]


class Decoder:
    """Rebuilds what an `Encoder` took apart. `results` gives the class of each kind of fit."""

    def __init__(self, pools: Mapping[str, Any], results: Mapping[str, type]) -> None:
        self._pools, self._results = pools, results
        self._seen: dict[tuple[Any, ...], Any] = {}

    def __call__(self, stored: Any) -> Any:
        match stored:
            case list():
                return tuple(map(self, stored))
            case {"type": "mapping", "items": items}:
                return dict(self(items))
            case {"type": "array", "start": start, "shape": shape, "dtype": dtype, "order": order}:
                return self._array(start, tuple(shape), np.dtype(dtype), order)
            case {"type": "series", "values": values, "index": index, "name": name}:
                return pd.Series(self(values), self(index), name=self(name), copy=False)
            case {"type": "index", "kind": kind, "parts": parts, "names": names}:
                return _INDEXES[kind](*self(parts)).set_names(list(self(names)))
            case {"type": name, **keys}:
                return self._record(name, keys)
            case dict():
                return {key: self(item) for key, item in stored.items()}
        return stored

    def _array(self, start: int, shape: tuple[int, ...], dtype: Any, order: Any) -> Any:
        if (key := (start, shape, dtype, order)) not in self._seen:
            flat = self._pools[_pool(dtype)][start : start + prod(shape)]
            self._seen[key] = flat.astype(dtype).reshape(shape, order=order)
            freeze(self._seen[key])
        return self._seen[key]

    def _record(self, name: str, keys: Any) -> Any:
        is_fit = name in self._results
        kind, layout = (
            (self._results[name], schema.RESULTS[name]) if is_fit else schema.lookup(name)
        )
        if kind is None:
            raise ValueError(f"it holds an unknown type of record, {name!r:.60}")
        entries = list(schema.entries(layout, keys, name))
        values = {field: self(item) for field, _, item in entries}
        values |= schema.implied(kind, values)
        for field, path, _ in entries:
            check_field(kind, field, values[field], path)
        # An absent key takes the constructor's default, and the constructor checks the values.
        made = (Regression.assemble if kind is Regression else kind)(**values)
        if isinstance(made, Expression):
            made.vet()
        return made
