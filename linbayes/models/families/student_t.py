"""Student-t noise."""

import copy
from dataclasses import dataclass
from math import lgamma
from typing import Any, Self

import numpy as np
from scipy import special

from linbayes.models.families.base import Likelihood, Size
from linbayes.models.families.hyperpriors import GammaAboveOne, Hyperprior, parameter
from linbayes.runtime import Array, compilable, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    nu = shape[0]
    inverse, gain = 1 / nu, (nu + 1) / nu
    total = 0.0
    # One logarithm serves a whole run of rows, unless their product overflows.
    for start in range(0, values.size, 256):
        run, run_slope = values[start : start + 256], slope[start : start + 256]
        product = 1.0
        for i in range(run.size):
            z = run[i] * factor
            term = 1 + z * z * inverse
            run_slope[i] = gain * z / term
            product *= term
        if product < np.inf:
            total += np.log(product)
        else:
            for value in run:
                total += np.log1p((value * factor) ** 2 * inverse)
    normaliser = np.log(nu) / 2 + lgamma(nu / 2) - lgamma((nu + 1) / 2)
    return float((nu + 1) / 2 * total + values.size * normaliser)


@compilable
def _gammas(shape: float, rng: np.random.Generator, out: Array) -> None:
    """Draw gamma variates (Marsaglia and Tsang 2000), in a third of `standard_gamma`'s time."""
    if shape <= 1:
        for i in range(out.size):
            out[i] = rng.standard_gamma(shape)
        return
    d, i = shape - 1 / 3, 0
    c = 1 / np.sqrt(9 * d)
    while i < out.size:
        x = rng.standard_normal()
        v = 1 + c * x
        v *= v * v
        if v > 0:
            out[i], u = d * v, rng.random()
            if u < 1 - 0.0331 * (x * x) * (x * x) or np.log(u) < x * x / 2 + d * (
                1 - v + np.log(v)
            ):
                i += 1


@compiled
def _mixer(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    nu = shape[0]
    _gammas(nu / 2, rng, precision[z.size :])
    _gammas((nu + 1) / 2, rng, precision[: z.size])
    for i in range(z.size, precision.size):
        precision[i] *= 2 / nu
    for i in range(z.size):
        precision[i] *= 2 / (nu + z[i] * z[i])


@dataclass(frozen=True, repr=False)
class StudentT(Likelihood):
    """Heavy-tailed noise, ∝ (1 + z²/ν)^(−(ν+1)/2) with z = (y − μ)/σ. It discounts gross outliers.

    Parameters
    ----------
    nu : float, hyperprior or None
        The degrees of freedom ν. None learns it, under Gamma(2, 0.1) cut off below 1.
    scale : float, hyperprior or None
        σ, in the units of y; it is less than the standard deviation. None learns it.

    References
    ----------
    Lange, Little and Taylor (1989). The prior on ν is that of Juárez and Steel (2010).

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.StudentT(), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [1.0]
    """

    nu: Any = None

    energy = staticmethod(_energy)
    mixer = staticmethod(_mixer)
    tilt = 0.0
    convex = False
    tail_slopes = (0.0, 0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("nu", parameter)

    @property
    def nu_prior(self) -> Hyperprior | None:
        if self.nu is None:
            return GammaAboveOne(2, 0.1)
        return self.nu if isinstance(self.nu, Hyperprior) else None

    def given(self, nu: Any) -> Self:
        if self.nu_prior is None:
            return self
        fixed = copy.copy(self)
        object.__setattr__(fixed, "nu", nu)
        return fixed

    @property
    def shape(self) -> Array:
        return np.array([self.nu], dtype=float)

    def loss(self, z: Any, xp: Any = np) -> Any:
        return (self.nu + 1) / 2 * xp.log1p(z * z / self.nu)

    @property
    def log_normaliser(self) -> Any:
        return np.log(self.nu) / 2 + special.betaln(0.5, self.nu / 2)

    def curvature(self, z: Array) -> Array:
        return np.asarray((self.nu + 1) * (self.nu - z * z) / (self.nu + z * z) ** 2)

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return np.asarray(rng.standard_t(self.nu, size))

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        import pymc as pm

        nu = np.array(self.nu) if isinstance(self.nu, float) else self.nu
        return pm.StudentT(name, nu=nu, mu=center, sigma=scale, **kwargs)
