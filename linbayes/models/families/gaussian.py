"""The normal density: Gaussian noise, and the ridge and weakly informative priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from linbayes.arguments import finite, positive
from linbayes.models.families.base import (
    Density,
    InvariantPrior,
    Likelihood,
    ShrinkagePrior,
    Size,
)
from linbayes.models.families.hyperpriors import parameter
from linbayes.runtime import Array, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        slope[i] = z
        total += z * z
    return total / 2


class NormalDensity(Density):
    """exp(−z²/2)."""

    log_normaliser = float(np.log(2 * np.pi) / 2)
    energy = staticmethod(_energy)
    quadratic = True

    def loss(self, z: Any, xp: Any = np) -> Any:
        return z * z / 2

    def slope(self, z: Array) -> Array:
        return np.array(z, float)

    def curvature(self, z: Array) -> Array:
        return np.ones(np.shape(z))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.standard_normal(size)

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Normal(name, mu=center, sigma=scale, **kwargs)


@dataclass(frozen=True, repr=False)
class Gaussian(NormalDensity, Likelihood):
    """Normal noise, ∝ exp(−z²/2) with z = (y − μ)/σ. Its mode is least squares.

    Parameters
    ----------
    scale : float, hyperprior or None
        σ, the noise's standard deviation in the units of y. None learns it.

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.Gaussian(), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [2.7]
    """


@dataclass(frozen=True, repr=False)
class WeaklyInformative(NormalDensity, InvariantPrior):
    """Zellner's prior w ~ N(0, τ²(ΦᵀΦ/N)⁻¹) on centred Φ, with τ = 2.5 sd(y).

    It stays weak however the columns are scaled, coded or correlated. A column that earlier ones
    explain gets no weight, as in R's `lm`.

    References
    ----------
    Zellner (1986).

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1990, 2000, 2010, 2020], [1.1, 1.9, 3.1, 3.9])
    >>> model.prior, lb.find_map(model).coef.round(3).tolist()
    (WeaklyInformative(), [0.096])
    """

    def fixed_scale(self, spread: float) -> float:
        return 2.5 * spread


def _each(check: Callable[[str, Any], object], single: Any, name: str, value: Any) -> Any:
    """Check a value that may be given once, or for each term by position or by name."""
    if hasattr(value, "items"):
        return {str(term): check(f"{name} for {term!r}", item) for term, item in value.items()}
    if np.ndim(value) > 0:
        return tuple(check(f"{name} at position {i}", item) for i, item in enumerate(value))
    return single(name, value)


def _by_term(name: str, value: Any, terms: tuple[str, ...], default: float | None) -> Array:
    if isinstance(value, Mapping):
        unknown = sorted(set(value) - set(terms))
        absent = [term for term in terms if term not in value and default is None]
        if unknown or absent:
            fault = f"names unknown terms {unknown}" if unknown else f"leaves out {absent}"
            raise ValueError(f"Ridge's {name} {fault}. Key it by the terms {list(terms)}.")
        return np.array([value.get(term, default) for term in terms], dtype=float)
    if np.ndim(value) > 0 and len(value) != len(terms):
        raise ValueError(
            f"Ridge's {name} has {len(value)} values for {len(terms)} terms. "
            "Give one number, or one for each term without the intercept."
        )
    return np.full(len(terms), value, dtype=float)


@dataclass(frozen=True, repr=False)
class Ridge(NormalDensity, ShrinkagePrior):
    """Independent normal weights, ∝ exp(−z²/2) with z = (w − mean)/τ.

    Parameters
    ----------
    scale : float, hyperprior, None, or a sequence or mapping of floats by term
        τ. None learns it, on standardised columns.
    mean : float, or a sequence or mapping of floats by term
        What the weights shrink towards, in their own units. A mapping may leave zeros out.

    References
    ----------
    Hoerl and Kennard (1970).

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.1, 2.9, -2.9, -3.1]
    >>> lb.find_map(lb.Regression(X, y, prior=lb.Ridge()), penalty=1).coef.round(2).tolist()
    [2.4, 0.08]
    """

    mean: Any = field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        self._set("scale", partial(_each, positive, parameter))
        self._set("mean", partial(_each, finite, finite))

    def center(self, terms: tuple[str, ...]) -> Array:
        return _by_term("mean", self.mean, terms, 0.0)

    def term_scales(self, terms: tuple[str, ...]) -> Array | None:
        by_term = isinstance(self.scale, tuple | dict)
        return _by_term("scale", self.scale, terms, None) if by_term else None
