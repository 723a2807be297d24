"""Basis functions, for `Regression(basis=...)` and for formulas."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from math import comb
from numbers import Integral
from typing import Any

import numpy as np

from linbayes.arguments import choice, count, positive
from linbayes.models.data.indexed import MAX_CELLS
from linbayes.models.design.powers import Monomials, powers
from linbayes.models.design.splines import bsplines
from linbayes.models.design.surveys import Extent, Quantiles, TrainingState
from linbayes.runtime import Array

MAX_COLUMNS = 200_000


def check_size(rows: int, columns: int) -> None:
    """Refuse to build a matrix past the limits."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"The design is too large to build in memory: {columns:,} columns"
            f"{f' by {rows:,} rows' * (columns <= MAX_COLUMNS)}, where the limits are "
            f"{MAX_COLUMNS:,} columns and {8 * MAX_CELLS / 1e9:g} GB. Use a smaller basis, or "
            "fewer inputs or levels; for many rows, use Regression.from_chunks."
        )


@dataclass(frozen=True)
class Basis(ABC):
    """A map from D inputs to columns of Φ. A model keeps what it learns from the training rows."""

    shared = False
    """Whether the columns of one input are standardised together, by one scale."""
    kind = "plain"
    """The `Numbers.kind` of its columns."""

    def _set(self, name: str, check: Any) -> None:
        value = check(f"{type(self).__name__}'s {name}", getattr(self, name))
        object.__setattr__(self, name, value)

    @abstractmethod
    def size(self, inputs: int) -> int:
        """Return the number of columns for so many inputs."""

    @abstractmethod
    def columns(self, x: Array, training: TrainingState) -> Array:
        """Return the columns for the rows x, N × D."""

    def labels(self, names: Sequence[str]) -> list[str]:
        """Return the columns' names."""
        stem = type(self).__name__.removesuffix("Basis").lower()
        each = self.size(1)
        return [f"{stem}({name})[{j + 1}]" for name in names for j in range(each)]

    def scale_groups(self, inputs: int) -> list[int]:
        """Return a group number from 0 for each column. A group is standardised together."""
        size = self.size(inputs)
        return [j * inputs // size if self.shared else j for j in range(size)]


@dataclass(frozen=True)
class Polynomial(Basis):
    """The raw powers x, x², …, with no constant.

    Parameters
    ----------
    degree : int
        The highest total degree.
    interactions : bool
        Whether products of different inputs, such as x₀²x₁, are included.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.Polynomial(2)).terms
    ('x0', 'x0^2')
    """

    degree: int
    interactions: bool = field(default=True, kw_only=True)

    def __post_init__(self) -> None:
        self._set("degree", count)
        choice("Polynomial's interactions", self.interactions, True, False)

    def monomials(self, inputs: int) -> Monomials:
        """Return the positions of the inputs that each column multiplies."""
        degrees = range(1, self.degree + 1)
        if not self.interactions:
            return [(j,) * degree for degree in degrees for j in range(inputs)]
        return [item for k in degrees for item in combinations_with_replacement(range(inputs), k)]

    def size(self, inputs: int) -> int:
        # The monomials are tuples of up to this length, so they alone could exhaust memory.
        check_size(self.degree, self.degree)
        return comb(inputs + self.degree, inputs) - 1 if self.interactions else inputs * self.degree

    def columns(self, x: Array, training: TrainingState) -> Array:
        return powers(x, self.monomials(x.shape[1]))

    def labels(self, names: Sequence[str]) -> list[str]:
        return [
            "*".join(names[j] + f"^{k}" * (k > 1) for j, k in Counter(monomial).items())
            for monomial in self.monomials(len(names))
        ]


def _centers(name: str, value: Any) -> Any:
    if isinstance(value, Integral):
        return count(name, value)
    points = np.asarray(value)
    numeric = points.dtype.kind in "fiu" and np.isfinite(points).all()
    if not (numeric and points.size and points.ndim in (1, 2)):
        raise ValueError(
            f"{name} must be a whole number, or finite positions of shape (K,) or (K, D); "
            f"got {value!r:.80}."
        )
    positions = points.astype(float).tolist()
    return tuple(positions if points.ndim == 1 else map(tuple, positions))


@dataclass(frozen=True)
class _Local(Basis):
    """One function of a = (x − μ)/s for each input x and centre μ."""

    centers: Any
    width: float | None = None
    shared = True

    def __post_init__(self) -> None:
        self._set("centers", _centers)
        if self.width is not None:
            self._set("width", positive)

    @abstractmethod
    def _shape(self, a: Array) -> Array: ...

    @property
    def _points(self) -> bool:
        """Whether each centre has a coordinate for each input."""
        return isinstance(self.centers, tuple) and isinstance(self.centers[0], tuple)

    def size(self, inputs: int) -> int:
        return inputs * (self.centers if isinstance(self.centers, int) else len(self.centers))

    def _placed(self, x: Array, training: TrainingState) -> Array:
        """Return the centres, K × D."""
        if isinstance(self.centers, int):
            extent = training(Extent.of, x)
            shares = np.linspace(0, 1, self.centers) if self.centers > 1 else [0.5]
            return np.asarray(extent.low + np.outer(shares, extent.span))
        centers = np.array(self.centers).reshape(len(self.centers), -1)
        if self._points and centers.shape[1] != x.shape[1]:
            raise ValueError(
                f"the centers have {centers.shape[1]} coordinates for {x.shape[1]} inputs"
            )
        return centers

    def columns(self, x: Array, training: TrainingState) -> Array:
        centers = self._placed(x, training)
        width = self.width or np.ptp(centers, axis=0) / max(len(centers) - 1, 1)
        if not np.all(width):
            width = np.where(width, width, training(Extent.of, x).span / 2)
        a = (x[:, :, None] - centers.T) / np.reshape(width, (-1, 1))
        return self._shape(a).reshape(len(x), self.size(x.shape[1]))


@dataclass(frozen=True)
class GaussianBasis(_Local):
    """Bumps exp(−a²/2), with a = (x − μ)/s for each centre μ.

    Parameters
    ----------
    centers : int, or array of shape (K,) or (K, D)
        A number spreads that many centres evenly over each input's training range. A vector gives
        the centres, for each input alike. A matrix gives K points, and radial bumps with
        a = ‖x − μ‖/s.
    width : float, optional
        s, in the inputs' units. The default is the mean distance between neighbouring centres.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.GaussianBasis(2)).terms
    ('gaussian(x0)[1]', 'gaussian(x0)[2]')
    """

    def _shape(self, a: Array) -> Array:
        return np.exp(-0.5 * a * a)

    def size(self, inputs: int) -> int:
        return super().size(1 if self._points else inputs)

    def columns(self, x: Array, training: TrainingState) -> Array:
        if not self._points:
            return super().columns(x, training)
        from scipy.spatial import KDTree, distance

        centers = self._placed(x, training)
        width = self.width or KDTree(centers).query(centers, 2)[0][:, 1].mean()
        if not 0 < width < np.inf:
            width = np.linalg.norm(training(Extent.of, x).span) / 2
        return self._shape(distance.cdist(x, centers) / width)

    def labels(self, names: Sequence[str]) -> list[str]:
        return super().labels([", ".join(names)] if self._points else names)

    def scale_groups(self, inputs: int) -> list[int]:
        return super().scale_groups(1 if self._points else inputs)


@dataclass(frozen=True)
class SigmoidBasis(_Local):
    """Steps σ(a) = 1/(1 + e⁻ᵃ), with a = (x − μ)/s for each input x and centre μ.

    Parameters
    ----------
    centers : int, or array of shape (K,) or (K, D)
        A number spreads that many centres evenly over each input's training range. A vector gives
        the centres for each input alike, and a matrix a column of them for each.
    width : float, optional
        s, in the inputs' units. The default is the mean distance between neighbouring centres.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.SigmoidBasis(2)).terms
    ('sigmoid(x0)[1]', 'sigmoid(x0)[2]')
    """

    def _shape(self, a: Array) -> Array:
        return np.asarray(1 / (1 + np.exp(-a)))


@dataclass(frozen=True)
class TanhBasis(_Local):
    """Steps 2σ(a) − 1 = tanh(a/2), with a = (x − μ)/s. The arguments are `SigmoidBasis`'s.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.TanhBasis([3, 6])).terms
    ('tanh(x0)[1]', 'tanh(x0)[2]')
    """

    def _shape(self, a: Array) -> Array:
        return np.tanh(a / 2)


@dataclass(frozen=True)
class Spline(Basis):
    """Cubic B-splines of each input, continued as straight lines outside the training range.

    The df − 3 inner knots are at quantiles of the training rows. The first B-spline is left out in
    favour of the intercept, so every column is 0 at the lowest training value. A shrinkage prior
    with a learned scale is put on the spline's roughness, as that of `s(x)` is.

    Parameters
    ----------
    df : int
        The number of columns for each input. 1 gives a line and 2 a parabola.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.Spline(2)).terms
    ('spline(x0)[1]', 'spline(x0)[2]')
    """

    df: int
    shared = True
    kind = "spline"

    def __post_init__(self) -> None:
        self._set("df", count)

    def size(self, inputs: int) -> int:
        # The splines' coefficients are a square matrix.
        check_size(self.df, self.df)
        return inputs * self.df

    def columns(self, x: Array, training: TrainingState) -> Array:
        extent, degree = training(Extent.of, x), min(self.df, 3)
        unit = (x - extent.low) / extent.span
        coefficients, columns = np.eye(self.df + 1, self.df, -1), []
        places = training(Quantiles.of, unit, self.df - 3) if self.df > 3 else [[]] * x.shape[1]
        for u, inner in zip(unit.T, places, strict=True):
            columns.append(
                bsplines.evaluate(bsplines.clamped(inner, degree), coefficients, degree, u)
            )
        return np.hstack(columns)


@dataclass(frozen=True)
class Fourier(Basis):
    """sin(2πkx/period) and cos(2πkx/period) of each input, for k from 1 to `order`.

    Parameters
    ----------
    order : int
        The number of harmonics.
    period : float
        In the input's units, which are days for dates.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.Regression(range(9), [4, 1, 0, 1, 3, 9, 17, 24, 36], basis=lb.Fourier(1, 12)).terms
    ('sin(x0)[1]', 'cos(x0)[1]')
    """

    order: int
    period: float

    def __post_init__(self) -> None:
        self._set("order", count)
        self._set("period", positive)

    def size(self, inputs: int) -> int:
        return 2 * inputs * self.order

    def columns(self, x: Array, training: TrainingState) -> Array:
        turns = (x % self.period / self.period)[:, :, None] * np.arange(1, self.order + 1)
        waves = np.stack([np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)], axis=-1)
        # sin(kπ) must be exactly 0, or standardising would turn its rounding error into a column.
        waves[np.abs(waves) < 4e-15 * self.order] = 0
        return waves.reshape(len(x), self.size(x.shape[1]))

    def labels(self, names: Sequence[str]) -> list[str]:
        harmonics = range(1, self.order + 1)
        return [f"{f}({name})[{k}]" for name in names for k in harmonics for f in ("sin", "cos")]
