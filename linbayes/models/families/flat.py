"""The flat prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.models.families.base import InvariantPrior, Size
from linbayes.runtime import Array, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    slope[:] = 0.0
    return 0.0


@dataclass(frozen=True, repr=False)
class Flat(InvariantPrior):
    """A constant density on the weights, whose mode is maximum likelihood.

    It refuses dependent columns, and cannot be simulated from.

    Examples
    --------
    >>> import linbayes as lb
    >>> lb.find_map(lb.Regression([0, 1, 2], [1, 2, 6], prior=lb.Flat())).coef.round(9).tolist()
    [2.5]
    """

    proper = False
    log_normaliser = 0.0
    energy = staticmethod(_energy)
    tail_slopes = (0.0, 0.0)

    def fixed_scale(self, spread: float) -> None:
        return None

    def loss(self, z: Any, xp: Any = np) -> Any:
        return xp.zeros_like(z)

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        raise ValueError(
            "Flat() weights have no distribution to simulate from. "
            "Use a proper prior, such as lb.WeaklyInformative() or lb.Ridge()."
        )
