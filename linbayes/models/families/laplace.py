"""The Laplace density: least-absolute-deviation noise and the lasso prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.models.families.base import Density, Likelihood, ShrinkagePrior, Size
from linbayes.runtime import Array, compiled


@compiled
def kinked_energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    """Sum the loss a|z| + b·z + c·z²/2, where `shape` is (a, b, c)."""
    rate, tilt, curvature = shape[0], shape[1], shape[2]
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        linear = (rate if z > 0 else -rate if z < 0 else 0.0) + tilt
        slope[i] = linear + curvature * z
        total += z * (linear + curvature * z / 2)
    return total


@compiled
def kinked_mixer(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    """Draw c + InverseGaussian(a/|z|, a²) (Michael et al. 1976), arranged to hold at z = 0."""
    rate, curvature = shape[0], shape[2]
    precision[:] = curvature
    for i in range(z.size if rate > 0 else 0):
        size = abs(z[i])
        half = rng.standard_normal() ** 2 / (2 * rate)
        root = size + half + np.sqrt(half * (half + 2 * size))
        smaller = rng.random() * (root + size) <= root
        precision[i] += rate / root if smaller else rate * root / (size * size)


class KinkedDensity(Density):
    """A density whose loss is a|z| + b·z + c·z²/2, where `shape` is (a, b, c)."""

    energy = staticmethod(kinked_energy)
    mixer = staticmethod(kinked_mixer)
    knots = (0.0,)

    def loss(self, z: Any, xp: Any = np) -> Any:
        rate, tilt, curvature = self.shape
        loss = rate * xp.abs(z)
        return loss + z * (tilt + curvature / 2 * z) if tilt or curvature else loss

    @property
    def kink(self) -> tuple[float, float]:
        rate, tilt, _ = self.shape.tolist()
        return tilt - rate, tilt + rate

    @property
    def elastic(self) -> tuple[float, float] | None:
        rate, tilt, curvature = self.shape.tolist()
        return None if tilt else (rate, curvature)

    @property
    def tail_slopes(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.shape[2] else self.kink

    def curvature(self, z: Array) -> Array:
        return np.full(np.shape(z), self.shape[2])


class LaplaceDensity(KinkedDensity):
    """exp(−|z|)."""

    log_normaliser = float(np.log(2))

    @property
    def shape(self) -> Array:
        return np.array([1.0, 0.0, 0.0])

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.laplace(size=size)

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        import pymc as pm

        return pm.Laplace(name, mu=center, b=scale, **kwargs)


@dataclass(frozen=True, repr=False)
class Laplace(LaplaceDensity, Likelihood):
    """Laplace noise, ∝ exp(−|z|) with z = (y − μ)/σ. Its mode is median regression.

    Parameters
    ----------
    scale : float, hyperprior or None
        σ, the noise's mean absolute value in the units of y. None learns it.

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.Laplace(), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [1.0]
    """


@dataclass(frozen=True, repr=False)
class Lasso(LaplaceDensity, ShrinkagePrior):
    """Laplace weights, ∝ exp(−|w|/τ). The mode has exact zeros; posterior draws have none.

    Parameters
    ----------
    scale : float, hyperprior or None
        τ. None learns it, on standardised columns.

    References
    ----------
    Tibshirani (1996) for the mode; Park and Casella (2008), who also scale the prior by σ.

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.1, 2.9, -2.9, -3.1]
    >>> lb.find_map(lb.Regression(X, y, prior=lb.Lasso()), penalty=1).coef.round(2).tolist()
    [2.75, 0.0]
    """
