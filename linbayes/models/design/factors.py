"""The factors that terms are products of: where their values come from, and how they are coded."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from linbayes.models.data.functions import Function
from linbayes.models.data.tables import Level, Table, as_level, as_sheet, is_named, listed, names_of
from linbayes.models.design.bases import Basis, check_size
from linbayes.models.design.surveys import Extent, Finding, Levels, Recall, Unknown
from linbayes.runtime import Array


@dataclass(frozen=True)
class Numbers:
    """Numeric columns, and a function that gives their labels and standardising groups.

    `spans` says that they sum to 1, so that the first is redundant beside an intercept.
    """

    values: Array
    describe: Callable[[str], tuple[Sequence[str], Sequence[int]]] = lambda name: ([name], [0])
    spans: bool = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)


class Coded(NamedTuple):
    """Categories as positions in their levels."""

    codes: Any
    levels: tuple[Level, ...]


class Categories(NamedTuple):
    """Categorical values, with formulaic's contrasts and the levels, if the user gave them."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None


class Source(Protocol):
    """Computes a factor's values from a table."""

    def evaluate(self, table: Table, recall: Recall) -> Numbers | Categories:
        """Return the values for the table's rows."""


@dataclass(frozen=True)
class Column:
    """An input column, without any transform."""

    name: str
    categorical: bool

    def evaluate(self, table: Table, recall: Recall) -> Numbers | Categories:
        if self.categorical and self.name in table.levels:
            return Categories(Coded(table.codes(self.name), table.levels[self.name]))
        values = table.column(self.name)
        return Categories(values) if self.categorical else Numbers(values[:, None])


@dataclass(frozen=True)
class Expanded:
    """A basis of some inputs, which may first be centred on their training means."""

    basis: Basis
    inputs: tuple[str, ...]
    centred: bool

    def evaluate(self, table: Table, recall: Recall) -> Numbers:
        x, basis = table.select(self.inputs).values, self.basis
        size = basis.size(x.shape[1])
        check_size(size if self.centred else 1, size)
        columns = basis.columns(x - recall(Extent.of, x).mean if self.centred else x, recall)
        return Numbers(columns, lambda _: (basis.labels(self.inputs), basis.groups(x.shape[1])))


def with_levels(values: Any, levels: Sequence[Level]) -> Any:
    """Return a Series as ordered categories: the training levels, and then any new ones."""
    values = values.astype("category").cat.remove_unused_categories()
    known = dict.fromkeys([*levels, *map(as_level, values.cat.categories)])
    return values.cat.set_categories(list(known), ordered=True)


@dataclass(frozen=True, eq=False)
class Mapped:
    """A user's map from X to Φ. It gets X as a "frame", a "matrix" or a "vector", as it came.

    A frame's categories have the training `levels`, so that codes and dummies keep their meaning.
    """

    function: Function
    inputs: tuple[str, ...]
    form: str
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    def evaluate(self, table: Table, recall: Recall) -> Numbers:
        table = table.select(self.inputs)
        x: Any = table.frame() if self.form == "frame" or self.levels else table.values.copy()
        for name, levels in self.levels.items():
            x[name] = with_levels(x[name], levels).cat.as_unordered()
        if self.form == "vector":
            x = x.iloc[:, 0] if self.levels else x[:, 0]
        result = self.function.call(x)
        phi = as_sheet(result.toarray() if hasattr(result, "toarray") else result, "its result")
        if len(phi) != len(table):
            raise ValueError(f"it returned {len(phi)} rows for {len(table)}")
        numbers = range(phi.shape[1])
        labels = names_of(phi) if is_named(phi) else [f"phi{j}" for j in numbers]
        return Numbers(np.asarray(phi, dtype=float), lambda _: (labels, numbers))


def _factorize(values: Any) -> tuple[Any, tuple[Level, ...], list[int]]:
    """Return codes, the levels that they stand for, and which codes occur."""
    if not isinstance(values, Coded):
        categorical = pd.Categorical(values)
        values = Coded(categorical.codes, tuple(map(as_level, categorical.categories.tolist())))
    codes, levels = values
    if (codes < 0).any():
        raise ValueError(f"it gives no category for {(codes < 0).sum():,} rows. Cover every value")
    return codes, levels, np.flatnonzero(np.bincount(codes)).tolist()


def _survey_levels(categories: Categories) -> Levels:
    _, levels, used = _factorize(categories.values)
    declared = levels if categories.levels is None else tuple(map(as_level, categories.levels))
    return Levels(declared, frozenset(levels[code] for code in used))


@dataclass(frozen=True, eq=False)
class Factor:
    """A source of values with its training state. It is fitted once it has `labels`.

    Beside terms that already span a constant, a factor with `reduced` labels uses those: its
    `contrasts` if it has them, and otherwise all columns but the first. `warns` lets its
    transforms warn of extrapolation.
    """

    name: str
    source: Source
    state: tuple[Any, ...] = ()
    labels: tuple[str, ...] | None = None
    groups: tuple[int, ...] = ()
    levels: tuple[Level, ...] | None = None
    reduced: tuple[str, ...] | None = None
    contrasts: Array | None = None
    warns: bool = True

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except Unknown:
            raise
        except Exception as error:
            reason = str(error).rstrip(".")
            raise ValueError(f"Cannot compute {self.name!r}: {reason}.") from error

    def evaluate(self, table: Table) -> tuple[Any, tuple[Level, ...] | None]:
        """Return the source's values and, for categories, the training levels."""
        recall = Recall(self.state, self.warns)
        with self._evaluating():
            values = self.source.evaluate(table, recall)
            return values, None if isinstance(values, Numbers) else recall(_survey_levels, values)

    def survey(self, table: Table) -> Finding:
        """Return what the rows show of the next thing that the factor must know."""
        try:
            self.evaluate(table)
        except Unknown as unknown:
            return unknown.finding
        raise ValueError(f"{self.name!r} is categorical in some rows and numeric in others.")

    def settle(self, sample: Table) -> "Factor":
        """Return the factor fitted, if it needs no more state."""
        try:
            values, levels = self.evaluate(sample)
        except Unknown:
            return self
        if levels is None:
            labels, groups = map(tuple, values.describe(self.name))
            reduced = labels[1:] if values.spans else None
            return replace(self, labels=labels, groups=groups, reduced=reduced)
        labels = tuple(f"{self.name}[{level}]" for level in levels)
        reduced, contrasts = tuple(f"{self.name}[T.{level}]" for level in levels[1:]), None
        if len(levels) < 2:
            # A lone level stays as a constant column, so that it is named and not lost.
            reduced = None
        elif values.contrasts is not None:
            check_size(len(levels), len(levels))
            with self._evaluating():
                coding = values.contrasts.get_coding_matrix(list(levels), reduced_rank=True)
                form = values.contrasts.get_factor_format(list(levels), reduced_rank=True)
            reduced = tuple(form.format(name=self.name, field=name) for name in coding.columns)
            contrasts = coding.to_numpy(float)
        groups = tuple(range(len(levels)))
        return Factor(
            self.name, self.source, self.state, labels, groups, levels, reduced, contrasts
        )

    @cached_property
    def _positions(self) -> dict[Level, int]:
        return {level: position for position, level in enumerate(self.levels or ())}

    def columns(self, table: Table, reduced: bool) -> Array:
        """Return the coded columns."""
        values = self.evaluate(table)[0].values
        with self._evaluating():
            if self.levels is None:
                if values.shape[1] != len(self.groups):
                    raise ValueError(
                        f"its number of columns depends on the rows: {values.shape[1]} here, and "
                        f"{len(self.groups)} in training. Look for a level that is new"
                    )
                return np.asarray(values[:, int(reduced) :])
            codes, levels, used = _factorize(values)
        if unseen := [levels[code] for code in used if levels[code] not in self._positions]:
            raise ValueError(
                f"{self.name!r} has the level {listed(unseen)}, which the model was not fitted "
                f"on. Its levels are {listed(self.levels)}. Recode or leave out those rows."
            )
        codes = np.array([self._positions.get(level, 0) for level in levels], dtype=np.intp)[codes]
        if reduced and self.contrasts is not None:
            return np.asarray(self.contrasts[codes])
        return np.asarray(np.arange(reduced, len(self.levels))[:, None] == codes, dtype=float).T


type Scan = Callable[[Callable[[Table], Any], Callable[[Any, Any], Any]], Any]
"""Makes one pass: applies a function to each table of training rows, and merges the results."""


def fit_factors(factors: Sequence[Factor], sample: Table, scan: Scan) -> tuple[Factor, ...]:
    """Give each factor its state, in as few passes as the most demanding one needs."""
    factors = [item.settle(sample) if item.labels is None else item for item in factors]
    pending = [item for item in factors if item.labels is None]
    if not pending:
        return tuple(factors)
    findings = scan(
        lambda table: [item.survey(table) for item in pending],
        lambda first, second: [a.merge(b) for a, b in zip(first, second, strict=True)],
    )
    taught = {
        item: replace(item, state=(*item.state, finding.state()))
        for item, finding in zip(pending, findings, strict=True)
    }
    return fit_factors([taught.get(item, item) for item in factors], sample, scan)
