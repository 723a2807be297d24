"""Columns that are constant, or that earlier columns explain, to within rounding.

As in R's `lm`, such a column is called *aliased*. The tolerance is the rounding error of the values
themselves, so float32 sums are caught, and raw powers of a year are not.
"""

import operator
from dataclasses import dataclass
from functools import partial
from math import sqrt
from typing import Any

import numpy as np
from scipy import linalg

from linbayes.models.data.indexed import Indexed
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.data.summary import Moments
from linbayes.runtime import Array
from linbayes.triangles import invert_upper, length, lengths, solve_upper

_DOUBLE, _SINGLE = 4e-15, 2.0**-23
"""The relative error that a few operations leave in a float64, and in a float32."""
_FACTORING = 5e-14
"""The error of the summary's triangular root, relative to a column's spread."""
_COARSEST = 5e-7
"""A value whose last digit is a larger share of it than this is a round number, and is exact."""
_TINY = 1e-12
"""Values this small with few binary digits are what is left of a difference that should be 0."""


def _last_digits(columns: Any, batch: Batch) -> Array:
    """Return four sums for each column: of log(last digit/value), of their count, and two flags."""
    phi = batch.phi
    if not isinstance(phi, Indexed):
        return np.asarray(_digits(phi[:, columns]).sum(axis=1))
    found = np.zeros((4, phi.width))
    for places, values in zip(phi.places.T, phi.values.T, strict=True):
        found += [np.bincount(places, each, phi.width) for each in _digits(values)]
    return found[:, columns]


def _digits(values: Array) -> Array:
    values = np.abs(values)
    with np.errstate(all="ignore"):
        # A float32 that was written out with 15 digits is still a float32.
        single = values.astype(np.float32).astype(float)
        double = np.abs(single - values) > 1e-14 * values
        values = np.where(double, values, single)
        mantissa = (np.frexp(values)[0] * 2.0**53).astype(np.int64)
        binary = (mantissa & -mantissa) / mantissa
        last, unit = binary, 10 ** np.floor(np.log10(values))
        for digits in range(11, -1, -1):
            scaled = values / unit * 10.0**digits
            ends_here = np.abs(scaled - np.round(scaled)) <= 1e-15 * scaled
            last = np.where(ends_here, np.maximum(binary, 1 / scaled), last)
        last = np.where(values < _TINY, binary, last)
        # Whole numbers, halves and cents are exact, however large.
        fine = (last * values < 0.005) & (values % 1 > 0)
        rounded = fine & ((last < _COARSEST) | (values < _TINY))
    logs = np.log(last, out=np.zeros_like(values), where=rounded)
    return np.stack([logs, rounded, double, values > 2**25])


def _precision(rows: Rows, columns: Any) -> Array:
    """Return the typical relative rounding error of each of some columns, from one pass."""
    digits = partial(_last_digits, columns)
    logs, rounded, double, large = rows.reduce_as_stored(digits, operator.add, "Checking")
    typical = np.where(rounded > 0, np.exp(logs / np.maximum(rounded, 1)), 0)
    # Whole numbers are exact, unless they are too large for the float32 that held them.
    single = (double == 0) & (large + rounded > 0)
    return np.asarray(np.maximum(typical, np.where(single, _SINGLE, _DOUBLE)))


def constant_columns(moments: Moments, intercept: bool, rows: Rows | None) -> Any:
    """Flag the columns that are constant beside an intercept, or zero. `rows` tell the rounding."""
    size, spread = moments.rms[:-1], (moments.sd if intercept else moments.rms)[:-1]
    constant = spread <= 2 * _DOUBLE * size
    doubtful = np.flatnonzero(~constant & ((spread < 4 * _COARSEST * size) | (size < _TINY)))
    if rows is not None and doubtful.size:
        constant[doubtful] = spread[doubtful] <= 2 * _precision(rows, doubtful) * size[doubtful]
    return constant


def dependent_columns(moments: Moments, intercept: bool, rows: Rows | None, among: Any) -> Any:
    """Return those of the columns `among` that the earlier ones explain. None may be constant."""
    if not len(among):
        return among
    root = moments.column_root(intercept, among)
    sizes, floor = moments.rms[among] * sqrt(moments.weight), _FACTORING * lengths(root)
    # Column j of R⁻¹ is (−β, 1)/residual, for the regression of column j on the earlier ones.
    if (np.abs(root.diagonal()) > _COARSEST * sizes).all() and (
        lengths(sizes[:, None] * invert_upper(root)).max() * 4 * _COARSEST < 1
    ):
        return among[:0]
    precision = np.full(len(among), _DOUBLE) if rows is None else _precision(rows, among)
    kept, basis, j = np.arange(len(among)), np.eye(len(root)), 0
    while j < len(kept):
        residual, own = abs(root[j, j]), kept[: j + 1]
        if residual < 0.01 * sizes[own[-1]] and _is_rounding(
            root[: j + 1, : j + 1], precision[own], sizes[own], floor[own]
        ):
            basis, root = linalg.qr_delete(basis, root, j, which="col")
            kept = np.delete(kept, j)
        else:
            j += 1
    return np.delete(among, kept)


def _is_rounding(root: Array, precision: Array, sizes: Array, floor: Array) -> bool:
    """Return whether rounding accounts for what the earlier columns leave of the last."""
    residual = abs(root[-1, -1])
    multiples = np.append(solve_upper(root[:-1, :-1], root[:-1, -1]), 1)
    if residual <= 2 * length(multiples * (np.minimum(precision, precision[-1]) * sizes + floor)):
        return True
    # Coarser columns may have been rounded after the relation held, and then leave about their own
    # error. A power of a coarse column is computed from it exactly, and can leave far less.
    error = length(multiples * precision * sizes)
    return bool(error / 30 <= residual <= min(2 * error, 2 * _COARSEST * length(root[:, -1])))


@dataclass(frozen=True, eq=False)
class Aliasing:
    """What holds in training for each aliased column: (φ − `centre`)·`relations` = 0."""

    centre: Array
    relations: Array
    tolerance: Array

    @classmethod
    def of(cls, moments: Moments, intercept: bool, aliased: tuple[int, ...]) -> Aliasing:
        """Regress each aliased column on those that are not."""
        root, width = moments.about(intercept)[:, :-1], len(moments.mean) - 1
        kept, relations = np.delete(np.arange(width), aliased), np.zeros((width, len(aliased)))
        relations[aliased, np.arange(len(aliased))] = 1
        units = lengths(root[:, kept]) + 1e-300
        rounding = 4 * _COARSEST * moments.rms[[*aliased]] * sqrt(moments.weight)
        varies = lengths(root[:, aliased]) > rounding
        if varies.any():
            multiples = np.linalg.lstsq(root[:, kept] / units, root[:, aliased], 1e-15)[0]
            relations[kept] = -multiples / units[:, None] * varies
        tolerance = 20 * lengths(root @ relations) / sqrt(moments.weight)
        tolerance += 1e-9 * moments.sd[:-1] @ np.abs(relations)
        return cls(moments.mean[:-1] * intercept, relations, tolerance)

    def broken_by(self, phi: Array) -> Any:
        """Flag, for each row and aliased column, whether the row breaks its relation."""
        rounding = 1e-12 * np.abs(phi) @ np.abs(self.relations)
        return np.abs((phi - self.centre) @ self.relations) > self.tolerance + rounding
