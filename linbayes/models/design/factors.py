"""Factors: the parts of a formula's terms, such as `x` and `C(g)` in `x:C(g)`.

As in formulaic and patsy, a factor may be numeric or categorical. Its `Source` computes its values
from a table, and the `Factor` adds the training state and codes the values as columns.
"""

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
from linbayes.models.design.surveys import Extent, Levels, MissingState, Statistic, TrainingState
from linbayes.runtime import Array


@dataclass(frozen=True)
class Numbers:
    """Numeric columns. `describe(factor_name)` returns their labels and scale groups.

    With `spans_intercept` they sum to 1, so that the first is redundant beside an intercept.
    The `kind` is "plain", "spline" or "smooth". A smooth's linear columns are in group 0, and its
    rough ones in group 1.
    """

    values: Array
    describe: Callable[[str], tuple[Sequence[str], Sequence[int]]] = lambda name: ([name], [0])
    spans_intercept: bool = False
    kind: str = "plain"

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

    def evaluate(self, table: Table, training: TrainingState) -> Numbers | Categories:
        """Return the values for the table's rows."""


@dataclass(frozen=True)
class Column:
    """An input column, without any transform."""

    name: str
    categorical: bool

    def evaluate(self, table: Table, training: TrainingState) -> Numbers | Categories:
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

    def evaluate(self, table: Table, training: TrainingState) -> Numbers:
        x, basis = table.select(self.inputs).values, self.basis
        size = basis.size(x.shape[1])
        check_size(size if self.centred else 1, size)
        columns = basis.columns(x - training(Extent.of, x).mean if self.centred else x, training)

        def describe(_: str) -> tuple[list[str], list[int]]:
            return basis.labels(self.inputs), basis.scale_groups(x.shape[1])

        return Numbers(columns, describe, kind=basis.kind)


def with_levels(values: Any, levels: Sequence[Level]) -> Any:
    """Return a Series as ordered categories: the training levels, and then any new ones."""
    values = values.astype("category").cat.remove_unused_categories()
    known = dict.fromkeys([*levels, *map(as_level, values.cat.categories)])
    return values.cat.set_categories(list(known), ordered=True)


@dataclass(frozen=True, eq=False)
class Mapped:
    """A user's basis function. It gets X in the `form` given: "frame", "matrix" or "vector".

    A frame's categories have the training `levels`, so that codes and dummies keep their meaning.
    """

    function: Function
    inputs: tuple[str, ...]
    form: str
    levels: dict[str, tuple[Level, ...]] = field(default_factory=dict)

    def evaluate(self, table: Table, training: TrainingState) -> Numbers:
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


def _levels_in(categories: Categories) -> Levels:
    _, levels, used = _factorize(categories.values)
    declared = levels if categories.levels is None else tuple(map(as_level, categories.levels))
    return Levels(declared, frozenset(levels[code] for code in used))


@dataclass(frozen=True, eq=False)
class Factor:
    """A source of values with its training state. It is fitted once it has `labels`.

    `labels` name the columns of its full coding, and `groups` are their scale groups. `reduced`
    names those of its reduced-rank coding, which is used if other terms already span a constant:
    the `contrasts` if there are any, or else all columns but the first. `warns` lets its
    transforms warn of extrapolation. `kind` is that of its `Numbers`.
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
    kind: str = "plain"

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        try:
            with np.errstate(all="ignore"):
                yield
        except MissingState:
            raise
        except Exception as error:
            reason = str(error).rstrip(".")
            raise ValueError(f"Cannot compute {self.name!r}: {reason}.") from error

    def evaluate(self, table: Table) -> tuple[Any, tuple[Level, ...] | None]:
        """Return the source's values and, for categories, the training levels."""
        training = TrainingState(self.state, self.warns)
        with self._evaluating():
            values = self.source.evaluate(table, training)
            return values, None if isinstance(values, Numbers) else training(_levels_in, values)

    def next_statistic(self, table: Table) -> Statistic:
        """Return the first statistic that the state lacks, computed on these rows."""
        try:
            self.evaluate(table)
        except MissingState as missing:
            return missing.statistic
        raise ValueError(f"{self.name!r} is categorical in some rows and numeric in others.")

    def try_to_finish(self, sample: Table) -> Factor:
        """Return the factor with its labels and coding, or unchanged if it still lacks state."""
        try:
            values, levels = self.evaluate(sample)
        except MissingState:
            return self
        if levels is None:
            labels, groups = map(tuple, values.describe(self.name))
            reduced = labels[1:] if values.spans_intercept else None
            return replace(self, labels=labels, groups=groups, reduced=reduced, kind=values.kind)
        labels = tuple(f"{self.name}[{level}]" for level in levels)
        reduced, contrasts = tuple(f"{self.name}[T.{level}]" for level in levels[1:]), None
        if len(levels) < 2:
            # Reduced, a single level would give no column, and the term would silently vanish.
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
        if self.levels is None:
            values = self.evaluate(table)[0].values
            with self._evaluating():
                if values.shape[1] != len(self.groups):
                    raise ValueError(
                        f"its number of columns depends on the rows: {values.shape[1]} here, and "
                        f"{len(self.groups)} in training. Look for a level that is new"
                    )
            return np.asarray(values[:, int(reduced) :])
        codes = self._codes(table)
        if reduced and self.contrasts is not None:
            return np.asarray(self.contrasts[codes])
        return np.asarray(np.arange(reduced, len(self.levels))[:, None] == codes, dtype=float).T

    def is_indicator(self, reduced: bool) -> bool:
        """Return whether each row has at most one column that is not zero."""
        return self.levels is not None and not (reduced and self.contrasts is not None)

    def entries(self, table: Table, reduced: bool) -> tuple[Any, Array]:
        """Return the places and values of the coded columns, as `Indexed` holds them."""
        if self.is_indicator(reduced):
            places = self._codes(table)[:, None] - reduced
            return np.maximum(places, 0), (places >= 0).astype(float)
        values = self.columns(table, reduced)
        return np.broadcast_to(np.arange(values.shape[1]), values.shape), values

    def _codes(self, table: Table) -> Any:
        values = self.evaluate(table)[0].values
        with self._evaluating():
            codes, levels, used = _factorize(values)
        if unseen := [levels[code] for code in used if levels[code] not in self._positions]:
            raise ValueError(
                f"{self.name!r} has the level {listed(unseen)}, which the model was not fitted "
                f"on. Its levels are {listed(self._positions)}. Recode or leave out those rows."
            )
        return np.array([self._positions.get(level, 0) for level in levels], dtype=np.intp)[codes]


type Scan = Callable[[Callable[[Table], Any], Callable[[Any, Any], Any]], Any]
"""Makes one pass: applies a function to each table of training rows, and merges the results."""


def fit_factors(factors: Sequence[Factor], sample: Table, scan: Scan) -> tuple[Factor, ...]:
    """Fit the factors. Each pass over the rows adds one statistic to every unfitted one."""
    factors = [item.try_to_finish(sample) if item.labels is None else item for item in factors]
    pending = [item for item in factors if item.labels is None]
    if not pending:
        return tuple(factors)
    statistics = scan(
        lambda table: [item.next_statistic(table) for item in pending],
        lambda first, second: [a.merge(b) for a, b in zip(first, second, strict=True)],
    )
    updated = {
        item: replace(item, state=(*item.state, statistic.state()))
        for item, statistic in zip(pending, statistics, strict=True)
    }
    return fit_factors([updated.get(item, item) for item in factors], sample, scan)
