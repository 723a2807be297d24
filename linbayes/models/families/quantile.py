"""Asymmetric Laplace noise, for quantile regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from linbayes.arguments import probability
from linbayes.models.families.base import Likelihood, Size
from linbayes.models.families.laplace import KinkedDensity
from linbayes.runtime import Array


@dataclass(frozen=True, repr=False)
class Quantile(KinkedDensity, Likelihood):
    """Noise ∝ exp(−z(q − [z < 0])) with z = (y − μ)/σ, so that μ is the q-quantile of y.

    It is a claim about that quantile only. The mode is quantile regression, `sample` gives robust
    intervals by default, and predictive noise comes from the residuals.

    Parameters
    ----------
    q : float
        The quantile, strictly between 0 and 1.
    scale : float, hyperprior or None
        σ, in the units of y. None learns it.

    References
    ----------
    Koenker and Bassett (1978) for the mode; Yu and Moyeed (2001) for the posterior.

    Examples
    --------
    >>> import linbayes as lb
    >>> x, y = range(9), [0.1, 0.9, 2.1, 2.9, 4.0, 5.1, 5.9, 40.0, 8.1]
    >>> model = lb.Regression(x, y, likelihood=lb.Quantile(0.25), prior=lb.Flat())
    >>> lb.find_map(model).coef.round(1).tolist()
    [1.0]
    """

    q: float = 0.5

    describes_noise = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("q", probability)

    @property
    def shape(self) -> Array:
        return np.array([0.5, self.q - 0.5, 0.0])

    @property
    def log_normaliser(self) -> float:
        return float(-np.log(self.q * (1 - self.q)))

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        return rng.exponential(1 / self.q, size) - rng.exponential(1 / (1 - self.q), size)

    def to_pymc(self, name: str, center: Any, scale: Any, **kwargs: Any) -> Any:
        import pymc as pm

        rate = np.array(np.sqrt(self.q * (1 - self.q))) / scale
        return pm.AsymmetricLaplace(name, q=np.array(self.q), mu=center, b=rate, **kwargs)
