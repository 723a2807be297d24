"""Logistic-distributed noise."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.models.families.base import Likelihood, Size
from linbayes.runtime import Array, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        slope[i] = np.tanh(z / 2)
        total += abs(z) - 2 * np.log1p(abs(slope[i]))
    return total


@dataclass(frozen=True, repr=False)
class Logistic(Likelihood):
    """Noise ∝ 1/cosh²(z/2) with z = (y − μ)/σ: a smooth Huber. This is not logistic regression.

    Parameters
    ----------
    scale : float, hyperprior or None
        σ, in the units of y; the standard deviation is πσ/√3. None learns it.

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.Logistic(scale=0.1), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [1.0]
    """

    log_normaliser = float(np.log(4))
    energy = staticmethod(_energy)
    tail_slopes = (-1.0, 1.0)

    def loss(self, z: Any, xp: Any = np) -> Any:
        return xp.abs(z) - 2 * xp.log1p(xp.abs(xp.tanh(z / 2)))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.logistic(size=size)
