"""Huber noise."""

from dataclasses import dataclass
from math import erf, exp, log, pi, sqrt
from typing import Any

import numpy as np
from scipy import special

from linbayes.arguments import positive
from linbayes.models.families.base import Likelihood, Size
from linbayes.runtime import Array, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    delta = shape[0]
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        clipped = delta if z > delta else -delta if z < -delta else z
        slope[i] = clipped
        total += clipped * (z - clipped / 2)
    return total


@dataclass(frozen=True, repr=False)
class Huber(Likelihood):
    """Noise with the loss z²/2 up to |z| = δ and δ|z| − δ²/2 beyond, where z = (y − μ)/σ.

    Parameters
    ----------
    delta : float
        δ, in units of σ. The default loses 5% of efficiency under normal noise.
    scale : float, hyperprior or None
        σ, in the units of y. None learns it.

    References
    ----------
    Huber (1964).

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.Huber(), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [1.0]
    """

    delta: float = 1.345

    energy = staticmethod(_energy)
    scale_from_mad = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("delta", positive)

    @property
    def shape(self) -> Array:
        return np.array([self.delta])

    def loss(self, z: Any, xp: Any = np) -> Any:
        clipped = xp.minimum(xp.maximum(z, -self.delta), self.delta)
        return clipped * (z - clipped / 2)

    @property
    def _masses(self) -> tuple[float, float]:
        """The integrals of exp(−loss) within δ and beyond it."""
        inside = sqrt(2 * pi) * erf(self.delta / sqrt(2))
        return inside, 2 * exp(-(self.delta**2) / 2) / self.delta

    @property
    def log_normaliser(self) -> float:
        return log(sum(self._masses))

    @property
    def knots(self) -> tuple[float, float]:
        return -self.delta, self.delta

    @property
    def tail_slopes(self) -> tuple[float, float]:
        return -self.delta, self.delta

    def curvature(self, z: Array) -> Array:
        return (np.abs(z) <= self.delta).astype(float)

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        inside, outside = self._masses
        signed = rng.uniform(-1, 1, size)
        core = sqrt(2) * special.erfinv(signed * erf(self.delta / sqrt(2)))
        tail = np.copysign(self.delta + rng.exponential(1 / self.delta, size), signed)
        return np.where(rng.random(size) * (inside + outside) < inside, core, tail)
