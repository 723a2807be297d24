"""The horseshoe prior."""

from dataclasses import dataclass
from math import factorial
from typing import Any

import numpy as np
from scipy import special

from linbayes.models.families.base import ShrinkagePrior, Size
from linbayes.runtime import Array, compiled

_TINY = 1e-300
_SERIES = np.array([(-1) ** (k + 1) / (k * factorial(k)) for k in range(1, 28)])


@compiled
def _scaled_exp1(x: float) -> float:
    """Return eˣE₁(x), by its series or its continued fraction (Abramowitz and Stegun 5.1)."""
    if x < 3:
        total = 0.0
        for k in range(9 if x < 0.1 else 17 if x < 1 else 26, -1, -1):
            total = x * (total + _SERIES[k])
        return float(np.exp(x) * (total - np.euler_gamma - np.log(x)))
    top, bottom = 0.0, 1.0
    for k in range(6 + int(90 / x) if x < 1e9 else 0, 0, -1):
        top, bottom = k * k * bottom, (x + 2 * k + 1) * bottom - top
    return bottom / ((x + 1) * bottom - top)


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        half_square = max(z * z / 2, _TINY)
        density = _scaled_exp1(half_square)
        slope[i] = z * (1 / (half_square * density) - 1)
        total -= np.log(density)
    return total


@compiled
def _mixer(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    """Draw p ∝ exp(−mp)/(1 + p), m = z²/2, by rejection: x = m(1 + p) has the density e⁻ˣ/x."""
    for i in range(z.size):
        low = max(z[i] * z[i] / 2, _TINY)
        knee = max(low, 1.0)
        span = np.log(knee / low)
        tail_share = 1 / (1 + span * np.exp(knee - low))
        while True:
            if rng.random() < tail_share:
                excess = knee - low + rng.standard_exponential()
                chance = knee / (low + excess)
            else:
                excess = low * np.expm1(span * rng.random())
                chance = np.exp(-excess)
            if rng.random() < chance:
                break
        precision[i] = excess / low


@dataclass(frozen=True, repr=False)
class Horseshoe(ShrinkagePrior):
    """Weights w ~ Normal(0, τλ), each with its own λ ~ HalfCauchy(1).

    It shrinks small weights hard and leaves large ones alone. With λ integrated out, the density
    of z = w/τ is eᵐE₁(m)/√(2π³), m = z²/2, which is infinite at 0: there is no mode.

    Parameters
    ----------
    scale : float, hyperprior or None
        τ. None learns it, on standardised columns.

    References
    ----------
    Carvalho, Polson and Scott (2010).

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.1, 2.9, -2.9, -3.1]
    >>> noise = lb.Gaussian(scale=0.02)
    >>> post = lb.sample(lb.Regression(X, y, likelihood=noise, prior=lb.Horseshoe()), seed=1)
    >>> post.draws["w"].mean(axis=(0, 1)).round(1).tolist()
    [3.0, 0.1]
    """

    log_normaliser = float(np.log(2 * np.pi**3) / 2)
    energy = staticmethod(_energy)
    mixer = staticmethod(_mixer)
    convex = False
    has_mode = False
    has_local_scales = True

    def loss(self, z: Any, xp: Any = np) -> Any:
        return -np.log(special.hyperu(1, 1, z * z / 2))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return np.asarray(rng.standard_normal(size) * np.abs(rng.standard_cauchy(size)))

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        import pymc as pm

        local = pm.HalfCauchy(f"{name}_local", beta=np.array(1.0), dims=kwargs.get("dims"))
        return pm.Normal(name, mu=center, sigma=scale * local, **kwargs)
