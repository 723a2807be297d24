"""The bridge, or Lq, prior."""

from dataclasses import dataclass
from math import ceil, lgamma, log
from typing import Any

import numpy as np

from linbayes.arguments import positive
from linbayes.models.families.base import Mixer, ShrinkagePrior, Size
from linbayes.runtime import Array, compiled


@compiled
def _energy(values: Array, factor: float, shape: Array, slope: Array) -> float:
    q = shape[0]
    total = 0.0
    for i in range(values.size):
        z = values[i] * factor
        loss = abs(z) ** q
        slope[i] = q * loss / z if z else 0.0
        total += loss
    return total


@compiled
def _mixer(z: Array, shape: Array, rng: np.random.Generator, precision: Array) -> None:
    """Draw 2S, where S is positive (q/2)-stable tilted by exp(−z²S).

    S is a sum of about |z|^q stable pieces, each by Kanter's formula and kept by rejection with
    probability at least 1/e.
    """
    index = shape[0] / 2
    for i in range(z.size):
        pieces = max(1, ceil(abs(z[i]) ** shape[0]))
        total, kept = 0.0, 0
        while kept < pieces:
            angle = np.pi * (1 - rng.random())
            ratio = np.sin((1 - index) * angle) / rng.standard_exponential()
            exponent = ((1 - index) * np.log(ratio) - np.log(pieces * np.sin(angle))) / index
            piece = np.sin(index * angle) * np.exp(exponent)
            if z[i] * z[i] * piece < rng.standard_exponential():
                total += piece
                kept += 1
        precision[i] = 2 * total


@dataclass(frozen=True, repr=False)
class Bridge(ShrinkagePrior):
    """Weights ∝ exp(−|w/τ|^q). The mode is sparse for q ≤ 1, and only local for q < 1.

    Parameters
    ----------
    q : float
        Any positive power. 1 is the lasso, and 2 is ridge with a scale of τ/√2, and has its
        closed forms.
    scale : float, hyperprior or None
        τ. None learns it, on standardised columns.

    References
    ----------
    Frank and Friedman (1993).

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.1, 2.9, -2.9, -3.1]
    >>> lb.find_map(lb.Regression(X, y, prior=lb.Bridge(0.5)), penalty=1).coef.round(2).tolist()
    [2.93, 0.0]
    """

    q: float

    energy = staticmethod(_energy)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("q", positive)

    @property
    def shape(self) -> Array:
        return np.array([self.q])

    def loss(self, z: Any, xp: Any = np) -> Any:
        return xp.abs(z) ** np.float64(self.q)

    @property
    def log_normaliser(self) -> float:
        return log(2) + lgamma(1 + 1 / self.q)

    @property
    def mixer(self) -> Mixer | None:
        return _mixer if self.q < 2 else None

    @property
    def convex(self) -> bool:
        return self.q >= 1

    @property
    def elastic(self) -> tuple[float, float] | None:
        return {1.0: (1.0, 0.0), 2.0: (0.0, 2.0)}.get(self.q)

    @property
    def kink(self) -> tuple[float, float]:
        slope = 0.0 if self.q > 1 else 1.0 if self.q == 1 else np.inf
        return -slope, slope

    @property
    def tail_slopes(self) -> tuple[float, float]:
        slope = np.inf if self.q > 1 else 1.0 if self.q == 1 else 0.0
        return -slope, slope

    def curvature(self, z: Array) -> Array:
        return np.asarray(self.q * (self.q - 1) * np.maximum(np.abs(z), 1e-100) ** (self.q - 2))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.uniform(-1, 1, size) * rng.standard_gamma(1 + 1 / self.q, size) ** (1 / self.q)
