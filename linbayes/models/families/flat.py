"""The flat prior."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.models.families.base import Energy, InvariantPrior, Size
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

    def fixed_scale(self, spread: float) -> None:
        return None

    @property
    def proper(self) -> bool:
        return False

    def loss(self, z: Any, xp: Any = np) -> Any:
        return xp.zeros_like(z)

    @property
    def log_normaliser(self) -> float:
        return 0.0

    @property
    def energy(self) -> Energy:
        return _energy

    @property
    def tail_slopes(self) -> tuple[float, float]:
        return 0.0, 0.0

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        raise ValueError(
            "Flat() weights have no distribution to simulate from. "
            "Use a proper prior, such as lb.WeaklyInformative() or lb.Ridge()."
        )
