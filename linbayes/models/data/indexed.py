"""A matrix whose rows have few entries, as a factor with many levels gives, stored by index."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from linbayes.runtime import Array, compiled
from linbayes.triangles import triangle

MAX_CELLS = 500_000_000
_CELLS_PER_PART = 50_000


@compiled
def _gram(places: Any, values: Array, weights: Array, width: int) -> Array:
    """Return H such that H + Hᵀ holds the columns' weighted cross-products."""
    half = np.zeros((width, width))
    for i in range(len(places)):
        for a in range(places.shape[1]):
            row, value = half[places[i, a]], weights[i] * values[i, a]
            row[places[i, a]] += value * values[i, a] / 2
            for b in range(a):
                row[places[i, b]] += value * values[i, b]
    return half


@compiled
def _quadratic_forms(places: Any, values: Array, matrix: Array) -> Array:
    forms = np.zeros(len(places))
    for i in range(len(places)):
        for a in range(places.shape[1]):
            for b in range(places.shape[1]):
                forms[i] += values[i, a] * values[i, b] * matrix[places[i, a], places[i, b]]
    return forms


@compiled
def _left(
    places: Any,
    values: Array,
    target: Array,
    root: Array,
    positions: Any,
    multiples: Array,
    sums: Array,
) -> Array:
    """Return the other columns and the target, less `multiples` of the first slot's columns.

    Its products with those columns are added to `sums`.
    """
    left = np.zeros((len(places), sums.shape[1]))
    for i in range(len(places)):
        row, level, own = left[i], places[i, 0], values[i, 0]
        row[-1] = target[i]
        for a in range(1, places.shape[1]):
            row[positions[places[i, a]]] = values[i, a]
        for j in range(row.size):
            row[j] = root[i] * (row[j] - own * multiples[level, j])
            sums[level, j] += root[i] * own * row[j]
    return left


@dataclass(frozen=True, eq=False)
class Indexed:
    """Row i has `values[i, k]` in the column `places[i, k]` for each *slot* k, and else zeros.

    No two slots share a column, and the first has the most. A `basis` multiplies the `width`
    columns from the right. It acts as an array does in products, in scaling its rows and in
    indexing; NumPy's functions make it dense.
    """

    places: Any
    values: Array
    width: int
    basis: Array | None = None

    ndim = 2
    __array_ufunc__ = None  # so that an array on the left defers to `__rmatmul__`

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self), self.width if self.basis is None else self.basis.shape[1]

    @property
    def size(self) -> int:
        """The number of values that are stored."""
        return self.values.size

    @cached_property
    def _sparse(self) -> Any:
        starts = np.arange(0, self.size + 1, self.values.shape[1], dtype=np.int32)
        entries = self.values.ravel(), self.places.ravel().view(np.int32), starts
        return sparse.csr_array(entries, shape=(len(self), self.width))

    def _in_basis(self, rows: Array) -> Array:
        return rows if self.basis is None else rows @ self.basis

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if len(self) * self.shape[1] > MAX_CELLS:
            raise ValueError(
                f"This needs all {self.shape[1]:,} columns of {len(self):,} rows as one array, "
                f"which passes the limit of {8 * MAX_CELLS / 1e9:g} GB. Use fewer rows or levels, "
                "or make the factor with many levels a group term, such as (1|g)."
            )
        return np.asarray(
            self._sparse.toarray() if self.basis is None else self._sparse @ self.basis, dtype
        )

    def __getitem__(self, key: Any) -> Any:
        """Select rows or, by `[:, columns]`, columns."""
        if not isinstance(key, tuple):
            places, values = (np.ascontiguousarray(x[key]) for x in (self.places, self.values))
            return replace(self, places=places, values=values)
        basis = (np.eye(self.width) if self.basis is None else self.basis)[:, key[1]]
        return self._sparse @ basis if basis.ndim == 1 else replace(self, basis=basis)

    def __matmul__(self, right: Array) -> Array:
        return np.asarray(self._sparse @ (right if self.basis is None else self.basis @ right))

    def __rmatmul__(self, left: Array) -> Array:
        return self._in_basis(left @ self._sparse)

    def __mul__(self, factors: Array) -> Indexed:
        """Scale the rows by a column of factors."""
        return replace(self, values=self.values * factors.reshape(len(self), 1))

    def gram(self, weights: Array) -> Array:
        """Return the columns' weighted cross-products."""
        half = _gram(self.places, self.values, weights, self.width)
        return self._in_basis(self._in_basis(half + half.T).T)

    def squares(self, right: Array) -> Array:
        """Return the squared length of each row of the product with a matrix."""
        right = right if self.basis is None else self.basis @ right
        return np.maximum(_quadratic_forms(self.places, self.values, right @ right.T), 0)

    @cached_property
    def _full(self) -> Any:
        """Flags for the slots that have one column, which every row uses."""
        return (self.places == self.places[0]).all(axis=0)

    @cached_property
    def patterns(self) -> Any:
        """A number from 0 for each row, which it shares with the rows that use the same columns."""
        codes = np.zeros(len(self), np.intp)
        for places in self.places.T[~self._full]:
            codes = pd.factorize(codes * self.width + places)[0]
        return codes

    def about(self, centre: Array) -> tuple[Indexed, Array]:
        """Return [self − shift, 1] and the shift, which is `centre` in the full slots' columns."""
        shift, own = np.zeros(self.width), self.places[0, self._full]
        shift[own] = centre[own]
        places = np.column_stack([self.places, np.full(len(self), self.width, np.uint32)])
        values = np.column_stack([self.values - shift[self.places[0]], np.ones(len(self))])
        return Indexed(places, values, self.width + 1), shift

    def affine(self, centre: Array, matrix: Array) -> Indexed:
        """Return [1, self − centre]·matrix, of a matrix that has no basis yet."""
        found, shift = self.about(centre)
        basis = np.vstack([matrix[1:], matrix[0] - (centre - shift) @ matrix[1:]])
        # Cross-products are summed before the basis acts, so nearly dependent columns would spoil
        # them.
        if len(self) >= found.values.shape[1]:
            own = found.places[0, found._full]
            found.values[:, found._full], root = np.linalg.qr(found.values[:, found._full])
            basis[own] = root @ basis[own]
        return replace(found, basis=basis)

    def reduced(self, target: Array, weights: Array) -> tuple[Array, Array]:
        """Return a few dense rows and their target, with the same weighted cross-products.

        The first slot's columns are orthogonal. Each keeps one row, and what they leave of the
        other columns is reduced by QR, so this is as accurate as QR of the whole.
        """
        others = np.flatnonzero(np.bincount(self.places[:, 1:].ravel(), minlength=self.width))
        positions = np.searchsorted(others, np.arange(self.width))
        squares = np.bincount(self.places[:, 0], weights * self.values[:, 0] ** 2, self.width)
        arrays = self.places, self.values, np.array(target), np.sqrt(weights)
        step = max(_CELLS_PER_PART // (len(others) + 1), 4 * len(others))
        parts = [[x[start : start + step] for x in arrays] for start in range(0, len(self), step)]
        multiples, within = np.zeros((self.width, len(others) + 1)), np.empty((0, len(others) + 1))
        # The second pass removes the rounding error of the first, and the third keeps what is left.
        for last in (False, False, True):
            sums = np.zeros_like(multiples)
            for places, values, own, root in parts:
                left = _left(places, values, own, root, positions, multiples, sums)
                within = triangle(np.vstack([within, left])) if last else within
            multiples += sums / np.where(squares > 0, squares, 1)[:, None]
        used = np.flatnonzero(squares)
        rows = np.zeros((len(used) + len(within), self.width + 1))
        rows[np.arange(len(used)), used] = lengths = np.sqrt(squares[used])
        rows[:, np.append(others, -1)] = np.vstack([multiples[used] * lengths[:, None], within])
        return self._in_basis(rows[:, :-1]), rows[:, -1]


type Matrix = Array | Indexed


def fewest_rows(rows: Matrix, target: Array, weights: Array) -> tuple[Array, Array]:
    """Return dense rows and a target that have the weighted cross-products of those given."""
    if isinstance(rows, Indexed):
        return rows.reduced(target, weights)
    root = np.sqrt(weights)
    return rows * root[:, None], target * root
