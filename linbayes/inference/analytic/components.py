"""Principal components regression: least squares on the leading principal directions only."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linbayes.arguments import count
from linbayes.inference.analytic.spectrum import Spectrum, decompose
from linbayes.inference.results.result import Result
from linbayes.models.blocks import LINEAR
from linbayes.models.defaults import resolve
from linbayes.models.design.terms import smooth_columns
from linbayes.models.families.gaussian import Ridge
from linbayes.models.regression import Regression, check_model, refuse_groups
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False, repr=False)
class PrincipalComponents(Result):
    """Least squares on the first `components` principal directions of `model`'s columns."""

    components: int

    @property
    def _spectrum(self) -> Spectrum:
        return decompose(self.model.problem)

    @property
    def point(self) -> Array:
        spectrum, kept = self._spectrum, slice(self._spectrum.first + self.components)
        theta = (spectrum.targets / spectrum.values)[kept] @ spectrum.axes[kept]
        return self.model.problem.working(theta)

    @property
    def coef(self) -> pd.Series:
        """The weights by term, in the data's units."""
        weights = self.model.problem.reported(self.point)[1:]
        return pd.Series(weights, pd.Index(self.model.terms, name="term"), name="coef")

    @property
    def intercept(self) -> float:
        """The intercept, which is 0 in a model without one."""
        return float(self.model.problem.reported(self.point)[0])

    @property
    def singular_values(self) -> pd.Series:
        """The dⱼ of every direction that the rows see, largest first."""
        values = self._spectrum.values[self._spectrum.first :]
        index = pd.RangeIndex(1, len(values) + 1, name="direction")
        return pd.Series(values, index, name="singular_value", copy=True)

    @property
    def explained(self) -> pd.Series:
        """Each direction's share of the columns' variance."""
        squares = self.singular_values**2
        return pd.Series(squares / squares.sum(), name="explained")

    @property
    def shrinkage(self) -> pd.Series:
        """1 for each direction that is kept, and 0 for the rest."""
        index = self.singular_values.index
        return pd.Series(index <= self.components, index, dtype=float, name="shrinkage")

    def __repr__(self) -> str:
        share = self.explained.iloc[: self.components].sum()
        table = self.coef.to_string(float_format="{:.4g}".format, max_rows=30)
        return (
            f"Regression on {self.components} principal components, with {share:.1%} of the "
            f"columns' variance\nintercept = {self.intercept:.4g}\n{table}"
        )


def principal_components(model: Regression, components: int | None = None) -> PrincipalComponents:
    """Fit least squares on the leading principal directions of the columns.

    With Φ = UDVᵀ, w = Σ vⱼuⱼᵀt/dⱼ over j ≤ `components`, where ridge keeps dⱼ²/(dⱼ² + λ) of every
    term (Hastie et al. 2009, §3.5.1). The prior is not used, but the columns are centred and
    standardised as the model says.

    Parameters
    ----------
    model : Regression
        With Gaussian noise, and a flat intercept or none.
    components : int, optional
        How many directions to keep. By default, the number up to N/2 with the least generalised
        cross-validation error, RSS/(N − coefficients)².

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([[1, 1], [2, 3], [3, 2], [4, 4], [5, 5]], [2, 5, 5, 8, 10])
    >>> lb.principal_components(model, 1).coef.round(2).tolist()
    [1.0, 1.0]
    """
    check_model(model)
    refuse_groups(model, "principal_components")
    assumed, data = model.assumptions, model.data
    if not assumed.likelihood.quadratic or not isinstance(assumed.intercept, bool):
        raise ValueError(
            "Principal components regression is least squares, so it needs Gaussian noise and "
            f"a flat intercept or none; got {assumed.likelihood!r} and {assumed.intercept}."
        )
    if smooth_columns(data.design).any():
        raise ValueError(
            "Principal components regression has no prior, so it cannot choose the smoothness of "
            "s(x). Use lb.gaussian_posterior(model), or Spline(x, df) in the formula."
        )
    standardized = all(block.standardized for block in assumed.blocks if block.label != LINEAR)
    stated = assumed.likelihood, Ridge(scale=1.0), (), assumed.intercept, standardized
    model = Regression.assemble(data, *resolve(*stated, data))
    spectrum = decompose(model.problem)
    targets = spectrum.targets[spectrum.first :]
    if components is None:
        rows = model.problem.count - spectrum.first
        rss = spectrum.rss + np.append(np.cumsum(targets[::-1] ** 2)[::-1], 0)[: rows // 2 + 1]
        components = int(np.argmin(rss / np.maximum(rows - np.arange(len(rss)), 1) ** 2))
    if count("components", components, 0) > len(targets):
        raise ValueError(
            f"components must be at most {len(targets)}, the rank of the columns, got {components}."
        )
    return PrincipalComponents(model, int(components))
