"""Results as JSON and flat arrays, and back. Only listed classes are made, and no code is run."""

from collections import defaultdict
from dataclasses import MISSING, fields, is_dataclass
from math import prod
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

import linbayes
from linbayes.inference.storage.schema import check_fields
from linbayes.models.assumptions import Assumptions
from linbayes.models.data.records import Reader
from linbayes.models.data.rows import Batch, MemoryRows
from linbayes.models.data.summary import Moments, Summary
from linbayes.models.data.tables import Table
from linbayes.models.dataset import AbsentRows, Dataset
from linbayes.models.design.expressions import Expression
from linbayes.models.design.factors import Column, Expanded, Factor, Mapped
from linbayes.models.design.matrix import Design
from linbayes.models.design.surveys import Extent
from linbayes.models.families.hyperpriors import Uniform
from linbayes.models.screening import Outliers, Screening
from linbayes.runtime import freeze

_PARTS = {
    kind.__name__: kind
    for kind in (
        *(Assumptions, Dataset, Summary, Moments, MemoryRows, AbsentRows, Table),
        *(Design, Reader, Factor, Column, Expanded, Expression, Extent),
        *(Screening, Outliers, Uniform),
    )
}


def _class(name: str) -> Any:
    """Return a part of a model, or a public dataclass: a density, a basis or a result."""
    kind = getattr(linbayes, name) if name in dir(linbayes) else _PARTS.get(name)
    return kind if isinstance(kind, type) and is_dataclass(kind) else None


def _plain(label: Any) -> Any:
    """Return a label as what JSON can hold, and as its text if it is anything else."""
    if isinstance(label, np.number | np.bool_):
        label = label.item()
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    return label if isinstance(label, str | int | float | None) else str(label)


class Encoder:
    """Turns values into JSON's types, and sets their arrays aside. Shared parts stay shared."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self._arrays: dict[str, list[Any]] = defaultdict(list)
        self._sizes: dict[str, int] = defaultdict(int)
        self._seen: dict[int, tuple[int, Any]] = {}

    def arrays(self) -> dict[str, Any]:
        """Return all the floats, and all the integers, end to end."""
        return {pool: np.concatenate(parts) for pool, parts in self._arrays.items()}

    def __call__(self, value: Any) -> Any:
        match value:
            case np.number() | np.bool_():
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case Batch():
                return ["block", [self(item) for item in value]]
            case tuple() | list():
                return ["list" if isinstance(value, list) else "tuple", [*map(self, value)]]
            case dict():
                return ["dict", [[self(key), self(item)] for key, item in value.items()]]
            case pd.Series():
                return ["series", *map(self, (value.to_numpy(), value.index, _plain(value.name)))]
            case pd.Index():
                return ["index", self(_plain(tuple(value.names))), *self._index(value)]
        if id(value) not in self._seen:
            encoded = self._array(value) if isinstance(value, np.ndarray) else self._object(value)
            self._seen[id(value)] = len(self.objects), value
            self.objects.append(encoded)
        return ["object", self._seen[id(value)][0]]

    def _array(self, array: Any) -> Any:
        if array.dtype.kind not in "fiubmM":
            raise ValueError(f"it holds an array of the type {array.dtype}")
        pool = "floats" if array.dtype.kind == "f" else "integers"
        order = "F" if array.flags.f_contiguous else "C"
        flat = array.ravel(order).astype(float if pool == "floats" else np.int64, copy=False)
        self._arrays[pool].append(flat)
        self._sizes[pool] += flat.size
        return ["array", pool, self._sizes[pool] - flat.size, array.shape, array.dtype.str, order]

    def _object(self, value: Any) -> Any:
        name = type(value).__name__
        if isinstance(value, Mapped):
            raise ValueError("its basis is a Python function")
        if isinstance(value, Expression):
            value.vet()
        if _class(name) is not type(value):
            raise ValueError(f"it holds a {name}, which is not one of linbayes's own classes")
        return [name, {item.name: self(getattr(value, item.name)) for item in fields(value)}]

    def _index(self, index: Any) -> list[Any]:
        if isinstance(index, pd.RangeIndex):
            return ["range", index.start, index.stop, index.step]
        if isinstance(index, pd.MultiIndex):
            return ["multi", *(self(index.get_level_values(i)) for i in range(index.nlevels))]
        if isinstance(index, pd.CategoricalIndex):
            return ["categorical", *map(self, (index.codes, index.categories, index.ordered))]
        if isinstance(index, pd.IntervalIndex):
            return ["interval", self(index.left), self(index.right), index.closed]
        if isinstance(index, pd.PeriodIndex):
            return ["period", self(index.asi8), index.freqstr]
        if isinstance(index, pd.DatetimeIndex) and index.tz is not None:
            zone = getattr(index.tz, "key", "UTC")
            return ["zoned", self(index.tz_convert(None).to_numpy()), zone]
        if (values := index.to_numpy()).dtype.kind in "fiubmM":
            return ["values", self(values)]
        return ["values", self([_plain(label) for label in index])]


_INDEXES: dict[str, Any] = {
    "range": pd.RangeIndex,
    "multi": lambda *levels: pd.MultiIndex.from_arrays(levels),
    "categorical": lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    "interval": pd.IntervalIndex.from_arrays,
    "period": lambda ordinals, freq: pd.PeriodIndex.from_ordinals(ordinals, freq=freq),
    "zoned": lambda times, zone: pd.DatetimeIndex(times, tz="UTC").tz_convert(ZoneInfo(zone)),
    "values": lambda values: pd.Index(values, tupleize_cols=False),
}


class Decoder:
    """Rebuilds what an `Encoder` took apart. A field that an older file lacks has its default."""

    def __init__(self, objects: list[Any], arrays: dict[str, Any]) -> None:
        self._arrays = arrays
        self._objects: list[Any] = []
        for name, *parts in objects:
            made = self._array(*parts) if name == "array" else self._object(name, *parts)
            self._objects.append(made)

    def __call__(self, encoded: Any) -> Any:
        match encoded:
            case None | bool() | int() | float() | str():
                return encoded
            case ["object", position]:
                return self._objects[position]
            case ["block", items]:
                return Batch(*map(self, items))
            case ["tuple", items]:
                return tuple(map(self, items))
            case ["list", items]:
                return list(map(self, items))
            case ["dict", pairs]:
                return {self(key): self(item) for key, item in pairs}
            case ["series", values, index, name]:
                return pd.Series(self(values), self(index), name=self(name), copy=False)
            case ["index", names, kind, *parts]:
                return _INDEXES[kind](*map(self, parts)).set_names(list(self(names)))
        raise ValueError(f"it holds the unknown entry {encoded!r:.60}")

    def _array(self, pool: str, start: int, shape: list[int], dtype: str, order: Any) -> Any:
        if np.dtype(dtype).kind not in "fiubmM":
            raise ValueError(f"it holds an array of the type {dtype}")
        flat = self._arrays[pool][start : start + prod(shape)]
        array = flat.astype(dtype).reshape(shape, order=order)
        freeze(array)
        return array

    def _object(self, name: str, values: dict[str, Any]) -> Any:
        kind = _class(name)
        values = {"batch" if field == "block" else field: item for field, item in values.items()}
        defaults = {item.name: item.default for item in fields(kind)} if kind else {}
        needed = {field for field, default in defaults.items() if default is MISSING}
        if kind is None or not needed <= set(values) <= set(defaults):
            raise ValueError(f"it holds an unknown kind of object, {name!r:.60}")
        made = object.__new__(kind)
        for field, default in defaults.items():
            object.__setattr__(made, field, self(values[field]) if field in values else default)
        check_fields(made)
        if isinstance(made, Expression):
            made.vet()
        return made
