"""`s(x)` in a formula: a spline whose columns turn a prior on its roughness into ridge.

A rich spline basis is rotated so that the roughness ∫f″² is the sum of the squared weights, and
the columns are uncorrelated over the training values (Demmler and Reinsch 1975). The k columns
that vary most are kept, as in Wood's (2003) thin plate regression splines.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linbayes.arguments import count, positive
from linbayes.models.design.bases import Fourier
from linbayes.models.design.factors import Numbers
from linbayes.models.design.splines import bsplines
from linbayes.models.design.surveys import Distinct, Mean, TrainingState
from linbayes.runtime import Array, single_threaded_blas

_MOST_COLUMNS = 1_000
_ROWS_PER_STEP = 20_000


@dataclass(frozen=True)
class _Curve:
    """Cubic B-splines of one input, in units of its range."""

    knots: Array

    @classmethod
    def through(cls, points: Array, k: int) -> _Curve:
        """Place the knots partly by rank, and partly by distance so that sparse tails get some."""
        inner = values = points[:, 0]
        if len(values) > (wanted := max(3 * k, 40)):
            gaps = np.diff(values) ** 0.75
            places = np.append(0, np.cumsum(gaps / gaps.sum() + 1 / len(gaps)))
            inner = np.interp(np.linspace(0, places[-1], wanted), places, values)
        return cls(bsplines.clamped(inner[1:-1], 3))

    def coordinates(self) -> Array:
        return bsplines.roughness_basis(self.knots, 3)

    def columns(self, u: Array, coefficients: Array) -> Array:
        return bsplines.evaluate(self.knots, coefficients, 3, u[:, 0])

    def totals(self, u: Array) -> Array:
        return bsplines.totals(self.knots, 3, u[:, 0])


@dataclass(frozen=True)
class _Surface:
    """The inputs, and the thin plate function r² log r of their distance from each knot."""

    knots: Array

    @classmethod
    def through(cls, points: Array, k: int) -> _Surface:
        """Take as the next knot the point that is farthest from all before it."""
        distances, chosen = np.square(points - points.mean(axis=0)).sum(axis=1), list[int]()
        while len(chosen) < min(len(points), max(4 * k, 150)):
            chosen.append(int(distances.argmax()))
            latest = np.square(points - points[chosen[-1]]).sum(axis=1)
            distances = np.minimum(distances, latest) if len(chosen) > 1 else latest
        return cls(points[chosen])

    def _functions(self, u: Array) -> Array:
        from scipy.spatial.distance import cdist

        squares = cdist(u, self.knots, "sqeuclidean")
        return np.hstack([u, squares * np.log(squares + 1e-300)])

    def coordinates(self) -> Array:
        """The roughness is δᵀEδ, for weights δ that are orthogonal to every plane (Duchon 1977)."""
        from scipy import linalg

        inputs = self.knots.shape[1]
        allowed = linalg.null_space(np.column_stack([np.ones(len(self.knots)), self.knots]).T)
        values, vectors = np.linalg.eigh(
            allowed.T @ self._functions(self.knots)[:, inputs:] @ allowed
        )
        kept = values > 1e-14 * values.max(initial=0)
        rough = allowed @ vectors[:, kept] / np.sqrt(values[kept])
        return np.asarray(linalg.block_diag(np.eye(inputs), rough))

    def columns(self, u: Array, coefficients: Array) -> Array:
        return np.asarray(self._functions(u) @ coefficients)

    def totals(self, u: Array) -> Array:
        return np.asarray(self._functions(u).sum(axis=0))


def _kind(inputs: int) -> type[_Curve | _Surface]:
    return _Curve if inputs == 1 else _Surface


@single_threaded_blas()  # once woken, its threads spin against those of the work that follows
def _fit(k: int, points: Array) -> tuple[Array, Array, Array, Array]:
    """Return the inputs' origin and unit, the knots, and the coefficients of the columns."""
    inputs, origin = points.shape[1], points.min(axis=0)
    unit = np.ptp(points, axis=0) if inputs == 1 else points.std(axis=0)
    unit = np.where(unit > 0, unit, 1.0)
    u = (points - origin) / unit
    basis = _kind(inputs).through(u, k)
    coordinates = basis.coordinates()
    values = basis.columns(u, coordinates)
    rotation, seen = bsplines.demmler_reinsch(
        (values - values.mean(axis=0)) / len(u) ** 0.5, inputs
    )
    size = max(inputs, min(k - 1, seen, len(u) - 1))
    return origin, unit, basis.knots, np.ascontiguousarray(coordinates @ rotation[:, :size])


def _mean(totals: Callable[[Array], Array], x: Array) -> Mean:
    starts = range(0, len(x), _ROWS_PER_STEP)
    return Mean(len(x), np.sum([totals(x[i : i + _ROWS_PER_STEP]) for i in starts], axis=0))


def _open(training: TrainingState, x: Array, k: int) -> Array:
    """Return the columns of a curve or surface: one for each input, and then the rough ones."""
    sample = partial(Distinct.of, size=max(1000, 10 * k), finish=partial(_fit, k))
    origin, unit, knots, coefficients = training(sample, x)
    basis, u = _kind(x.shape[1])(knots), (x - origin) / unit
    level = training(_mean, basis.totals, u) @ coefficients
    columns = basis.columns(u, coefficients)
    columns -= level
    return columns


def _periodic(training: TrainingState, x: Array, k: int, period: float) -> Array:
    """Return the periodic spline's eigenfunctions. Harmonic j has the roughness j⁴."""
    waves = partial(Fourier((k - 1) // 2, period).columns, training=training)
    sizes = np.arange(1, (k + 1) // 2) ** -2.0
    means = training(_mean, lambda rows: waves(rows).sum(axis=0), x)
    return np.asarray((waves(x) - means) * np.repeat(sizes / np.linalg.norm(sizes), 2))


def smooth(
    training: TrainingState, *inputs: Any, k: int | None = None, period: Any = None, **unknown: Any
) -> Numbers:
    """Evaluate `s(x, k=20)`, `s(x, z, k=30)` or `s(x, period=24)`. `k` counts the constant."""
    if unknown or not inputs or not all(isinstance(item, pd.Series) for item in inputs):
        raise ValueError("s takes columns and then k, by or period, by name, as in s(x, k=10)")
    if isinstance(period, str):  # dates count days
        period = pd.Timedelta(period) / pd.Timedelta(days=1)
    if labels := [item.name for item in inputs if item.dtype.kind not in "fiub"]:
        raise ValueError(
            f"{labels[0]!r} holds labels, and s needs numbers. For a curve in each of its levels, "
            f"write s(x, by={labels[0]})"
        )
    x = np.column_stack(inputs).astype(float, copy=False)
    k = count("k", (20 if len(inputs) == 1 else 30) if k is None else k, len(inputs) + 2)
    if k > _MOST_COLUMNS:
        raise ValueError(f"k must be at most {_MOST_COLUMNS:,}, got {k:,}")
    if not np.isfinite(x).all():
        raise ValueError("its argument is NaN or infinite in some rows")
    if period is None:
        columns, linear = _open(training, x, k), len(inputs)
    elif len(inputs) == 1:
        columns, linear = _periodic(training, x, k, positive("period", period)), 0
    else:
        raise ValueError("period is for a smooth of one input. Add s(x, period=...) for each")
    size = columns.shape[1]

    def describe(name: str) -> tuple[list[str], list[int]]:
        return [f"{name}[{j + 1}]" for j in range(size)], [int(j >= linear) for j in range(size)]

    return Numbers(columns, describe, kind="smooth")
