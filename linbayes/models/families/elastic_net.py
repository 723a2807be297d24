"""The elastic-net prior."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linbayes.arguments import finite
from linbayes.models.families.base import ShrinkagePrior, Size
from linbayes.models.families.laplace import KinkedDensity
from linbayes.runtime import Array


@dataclass(frozen=True, repr=False)
class ElasticNet(KinkedDensity, ShrinkagePrior):
    """Weights ∝ exp(−ρ|z| − (1 − ρ)z²/2) with z = w/τ: sparse, and even-handed among alike columns.

    Parameters
    ----------
    l1_ratio : float
        ρ, from 0 (ridge) to 1 (lasso).
    scale : float, hyperprior or None
        τ. None learns it, on standardised columns.

    References
    ----------
    Zou and Hastie (2005).

    Examples
    --------
    >>> import linbayes as lb
    >>> X, y = [[1, 1], [1, -1], [-1, 1], [-1, -1]], [3.1, 2.9, -2.9, -3.1]
    >>> lb.find_map(lb.Regression(X, y, prior=lb.ElasticNet(0.5)), penalty=1).coef.round(2).tolist()
    [2.56, 0.0]
    """

    l1_ratio: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("l1_ratio", finite)
        if not 0 <= self.l1_ratio <= 1:
            raise ValueError(f"ElasticNet's l1_ratio must be from 0 to 1, got {self.l1_ratio}.")

    @property
    def shape(self) -> Array:
        return np.array([self.l1_ratio, 0.0, 1 - self.l1_ratio])

    @property
    def log_normaliser(self) -> float:
        if self.l1_ratio == 1:
            return float(np.log(2))
        root = np.sqrt(2 * (1 - self.l1_ratio))
        return float(np.log(2 * np.sqrt(np.pi) / root * special.erfcx(self.l1_ratio / root)))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        if self.l1_ratio == 1:
            return rng.laplace(size=size)
        # |z| is the tail of a normal, drawn by inversion in logs since it may lie far out.
        root = np.sqrt(1 - self.l1_ratio)
        start = self.l1_ratio / root
        tail = -special.ndtri_exp(special.log_ndtr(-start) - rng.standard_exponential(size))
        return np.asarray(rng.choice([-1.0, 1.0], size) * (tail - start) / root)
