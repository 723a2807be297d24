"""`Design`: the fitted map from the user's rows to the design matrix Φ."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property, reduce
from itertools import compress, product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from linbayes.models.data.indexed import Indexed
from linbayes.models.data.records import Reader, Records, all_finite
from linbayes.models.data.rows import Batch
from linbayes.models.data.tables import Level, Table, is_date, listed
from linbayes.models.design import powers
from linbayes.models.design.bases import Polynomial, check_size
from linbayes.models.design.factors import Column, Expanded, Factor, Scan, fit_factors
from linbayes.models.design.groups import Grouping, find_levels
from linbayes.runtime import Array, freeze

type Product = tuple[tuple[int, bool], ...]
"""Factors multiplied together: the position of each, and whether its coding is reduced."""

_CELLS_PER_STEP = 500_000
_CELLS_PER_BATCH = 8_000_000
_CELLS_INDEXED = 1_000_000
_MOST_INDEXED = 10_000


@dataclass(frozen=True, eq=False)
class Design:
    """Turns rows into working columns, which are Φ's except that a polynomial may be centred.

    Without `products`, the columns are the inputs themselves. `outcome` computes a formula's
    response, and `levels` lists those of each categorical input. `sources` has, for each product,
    the factors of the formula's term that gave it. The factors at the positions `offsets` have the
    weight 1: they are taken from the response before any fit, and added to each prediction.
    """

    reader: Reader
    response: str
    intercept: bool
    levels: dict[str, tuple[Level, ...]]
    factors: tuple[Factor, ...] = ()
    products: tuple[Product, ...] | None = None
    outcome: Factor | None = None
    formula: str | None = None
    sources: tuple[tuple[int, ...], ...] = ()
    groupings: tuple[Grouping, ...] = ()
    offsets: tuple[int, ...] = ()

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """The numbers of levels and of terms of each grouping."""
        return [grouping.shape for grouping in self.groupings]

    @property
    def effect_counts(self) -> list[int]:
        """The number of effects of each grouping."""
        return [levels * terms for levels, terms in self.shapes]

    @cached_property
    def population(self) -> Design:
        """The design without its group terms, which reads none of the inputs that only they use."""
        return self.only(self.products or (), (), self.offsets) if self.groupings else self

    def inputs_of(self, factors: Iterable[int]) -> set[str]:
        """Return the inputs of the factors at some positions."""
        sources: Any = (self.factors[i].source for i in factors)
        return {name for x in sources for name in ([x.name] if isinstance(x, Column) else x.inputs)}

    def only(
        self, products: Sequence[Product], groupings: Sequence[Grouping], offsets: Sequence[int]
    ) -> Design:
        """Return the design of some terms, which reads only their inputs."""
        every = [*products, *(item for grouping in groupings for item in grouping.products)]
        used = self.inputs_of([*(i for item in every for i, _ in item), *offsets])
        used |= {name for grouping in groupings for name in grouping.columns}
        return replace(
            self,
            reader=self.reader.only(used),
            products=tuple(products),
            groupings=tuple(groupings),
            offsets=tuple(offsets),
        )

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the raw columns that Φ is made from."""
        return self.reader.inputs

    @property
    def dates(self) -> tuple[str, ...]:
        """The inputs that were dates. They count days from 1970, as matplotlib does."""
        kinds = self.reader.kinds or {}
        return tuple(name for name in self.inputs if is_date(kinds.get(name)))

    def _labels(self, item: Product) -> list[tuple[str, ...]]:
        chosen = [(self.factors[i], reduced) for i, reduced in item]
        return [(factor.reduced if reduced else factor.labels) or () for factor, reduced in chosen]

    @cached_property
    def layout(self) -> list[tuple[Product, list[tuple[str, ...]], Any]]:
        """Each product, with the labels of each of its factors and the positions of its columns."""
        found, start = [], 0
        for item in self.products or ():
            size = prod(map(len, labels := self._labels(item)))
            found.append((item, labels, np.arange(start, start + size)))
            start += size
        return found

    @cached_property
    def width(self) -> int:
        """The number of columns, M, found without naming them."""
        if self.products is None:
            return len(self.inputs)
        return sum(prod(map(len, self._labels(item))) for item in self.products)

    @cached_property
    def terms(self) -> tuple[str, ...]:
        """The names of the columns."""
        if self.products is None:
            return self.inputs
        check_size(1, self.width)
        terms = self.names(self.products)
        if repeated := [term for term, times in Counter(terms).items() if times > 1]:
            raise ValueError(f"Several terms are named {listed(repeated)}. Rename their columns.")
        return tuple(terms)

    def labels(self, reserved: Sequence[str] = ()) -> list[str]:
        """Return a distinct name for each coefficient, the intercept first.

        A term named "intercept", or one of `reserved`, appears as "w[name]".
        """
        clashing = {"intercept", *reserved}
        taken, labels = {*clashing, *self.terms}, ["intercept"] * self.intercept
        for term in self.terms:
            if term in clashing:
                while term in taken:
                    term = f"w[{term}]"
            labels.append(term)
        return labels

    @cached_property
    def scale_groups(self) -> Any:
        """A group number from 0 for each column. Those of a group are standardised together."""
        if self.products is None:
            return np.arange(self.width)
        labels: dict[Any, int] = {}
        groups = []
        for item in self.products:
            sizes = map(len, self._labels(item))
            parts = [self.factors[i].groups[-n:] for (i, _), n in zip(item, sizes, strict=True)]
            groups += [labels.setdefault((item, row), len(labels)) for row in crossed(parts)]
        return np.array(groups, dtype=np.intp)

    @cached_property
    def _polynomial(self) -> tuple[Expanded, Array, powers.Monomials] | None:
        """The polynomial basis, whose columns come first, with its origin and its monomials."""
        source = self.factors[0].source if self.factors else None
        if not (isinstance(source, Expanded) and isinstance(source.basis, Polynomial)):
            return None
        inputs = len(source.inputs)
        origin = self.factors[0].state[0].mean if source.centred else np.zeros(inputs)
        return source, origin, source.basis.monomials(inputs)

    def _expansion(self, number: type) -> Any:
        if self._polynomial is None or not self._polynomial[0].centred:
            return None
        matrix = np.full((self.width + 1,) * 2, number(0))
        np.fill_diagonal(matrix, number(1))
        for position, coefficient in powers.multiply_out(*self._polynomial[1:]).items():
            matrix[position] = coefficient
        freeze(matrix)
        return matrix

    @cached_property
    def expansion(self) -> Array | None:
        """The matrix from [intercept, weights] on working columns to those on Φ, if they differ."""
        try:
            return self._expansion(float)  # type: ignore[no-any-return]
        except OverflowError:
            raise ValueError("The raw powers overflow. Rescale X, or lower the degree.") from None

    @cached_property
    def exact_expansion(self) -> Any:
        """`expansion` as an array of Fractions, or None."""
        return self._expansion(Fraction)

    def power_errors(self, inputs: Any) -> Array | None:
        """Return the rounding errors of a polynomial's working columns, or None without one."""
        if self._polynomial is None:
            return None
        source, origin, monomials = self._polynomial
        x = self.reader.new_rows(inputs).select(source.inputs).values
        errors = np.zeros((len(x), self.width))
        errors[:, : len(monomials)] = powers.power_errors(x, origin, monomials)
        return errors

    def matrix(self, new: Any) -> tuple[Array, pd.Index]:
        """Return the working columns of new rows, which may be a view of them, and their index."""
        table = self.reader.new_rows(new)
        return self.columns(table), table.index

    def columns(self, table: Table) -> Array:
        """Return the working columns of rows that have been read."""
        if self.products is None:
            return table.values
        check_size(len(table), self.width)
        phi = np.empty((len(table), self.width))
        step = max(256, _CELLS_PER_STEP // max(self.width, 1))
        for start in range(0, len(table), step):
            rows = slice(start, start + step)
            self._fill(table.take(rows) if step < len(table) else table, phi[rows], self.products)
        _refuse_non_finite(phi, self.terms, table.index)
        return phi

    def _slots(self, item: Product) -> int:
        """Return how many of a product's columns one row can use."""
        pairs = zip(item, self._labels(item), strict=True)
        return prod(
            len(x) for (i, reduced), x in pairs if not self.factors[i].is_indicator(reduced)
        )

    def is_sparse(self, rows: int) -> bool:
        """Return whether it pays to hold this many training rows as `Indexed`."""
        if self.products is None or self.groupings or self.width > min(rows / 2, _MOST_INDEXED):
            return False
        slots = sum(map(self._slots, self.products))
        return self.width >= 30 + 4 * slots and rows * self.width >= _CELLS_INDEXED

    def indexed(self, table: Table) -> Indexed:
        """Return the working columns of rows that have been read, without their zeros."""
        check_size(len(table), sum(map(self._slots, self.products or ())))
        found = []
        for item, labels, own in sorted(self.layout, key=lambda x: -len(x[2]) / self._slots(x[0])):
            places, values, stride = np.full((1, len(table)), own[0]), np.ones((1, len(table))), 1
            for (i, reduced), names in zip(item, labels, strict=True):
                offsets, more = self.factors[i].entries(table, reduced)
                places = (stride * offsets.T[:, None] + places).reshape(-1, len(table))
                values, stride = _interact(values, more.T), stride * len(names)
            if not all_finite(values):
                wrong = ~np.isfinite(values).all(axis=0)
                terms = [self.terms[j] for j in places[:, wrong.argmax()]]
                _refuse_non_finite(values.T, terms, table.index)
            found.append((places.astype(np.uint32), values))
        places, values = (np.concatenate(each).T.copy() for each in zip(*found, strict=True))
        freeze(places, values)
        return Indexed(places, values, self.width)

    def names(self, products: Sequence[Product]) -> list[str]:
        """Return the names of some products' columns."""
        return [":".join(row) for item in products for row in crossed(self._labels(item))]

    def groups(self, table: Table) -> Array | None:
        """Return `Batch.groups` for rows that have been read, or None without group terms."""
        parts = []
        for grouping in self.groupings:
            parts.append(grouping.codes(table))
            for item in grouping.products:
                parts.append(np.ones((len(table), len(names := self.names([item])))))
                self._fill(table, parts[-1], [item] if item else [])
                _refuse_non_finite(parts[-1], names, table.index)
        return np.column_stack(parts) if parts else None

    def offset(self, table: Table) -> Array:
        """Return the sum of the offsets of rows that have been read."""
        total = np.zeros(len(table))
        for factor in (self.factors[i] for i in self.offsets):
            values = factor.columns(table, reduced=False)
            _refuse_non_finite(values, [factor.name], table.index)
            total += values[:, 0]
        return total

    def _fill(self, table: Table, out: Array, products: Sequence[Product]) -> None:
        used = dict.fromkeys(key for item in products for key in item)
        coded = {(i, reduced): self.factors[i].columns(table, reduced) for i, reduced in used}
        # Columns are built transposed, so that each is contiguous, and are transposed back once.
        parts = [reduce(_interact, (coded[key].T for key in item)) for item in products]
        if parts:
            out[:] = (parts[0] if len(parts) == 1 else np.concatenate(parts)).T

    def batch(self, records: Records, indexed: bool = False) -> Batch:
        """Return the columns of rows, their response less any offset, and their weights."""
        table, y = records.table, records.y
        if y is None:
            assert self.outcome is not None
            values = self.outcome.columns(table, reduced=False)
            _refuse_non_finite(values, [self.response], table.index)
            y = values[:, 0].copy()
        y = y - self.offset(table) if self.offsets else y
        phi = self.indexed(table) if indexed else self.columns(table)
        return Batch(phi, y, records.weights, self.groups(table))

    def batches(self, records: Records) -> Iterator[Batch]:
        """Yield `batch(records)` in parts, so that a large chunk is never expanded all at once."""
        rows = len(records.table)
        step = rows if self.products is None else max(1, _CELLS_PER_BATCH // (self.width + 1))
        return (self.batch(records.take(slice(i, i + step))) for i in range(0, rows, step))

    def refit(self, sample: Table, scan: Scan) -> Design:
        """Return the design with its transforms fitted to other rows. The terms stay.

        Held-out rows often fall outside the new ranges, so it does not warn of extrapolation.
        """
        factors = [
            Factor(item.name, item.source, warns=False)
            if item.state and item.levels is None
            else item
            for item in self.factors
        ]
        groupings = [replace(g, levels=find_levels(g.columns, scan)) for g in self.groupings]
        return replace(self, factors=fit_factors(factors, sample, scan), groupings=tuple(groupings))


def crossed[T](parts: Sequence[Sequence[T]]) -> Iterator[tuple[T, ...]]:
    """Yield one item from each part, the first part varying fastest."""
    return (row[::-1] for row in product(*reversed(parts)))


def _interact(first: Array, second: Array) -> Array:
    with np.errstate(all="ignore"):
        return (second[:, None] * np.ascontiguousarray(first)).reshape(-1, first.shape[1])


def _refuse_non_finite(values: Array, names: Sequence[str], index: pd.Index) -> None:
    if not all_finite(values):
        bad = ~np.isfinite(values)
        terms, rows = compress(names, bad.any(axis=0)), index[bad.any(axis=1)]
        raise ValueError(
            f"The term {listed(terms)} is infinite or NaN in {len(rows):,} of {len(index):,} rows: "
            f"{listed(rows)}. Change the term, or leave those rows out."
        )
