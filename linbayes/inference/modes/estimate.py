"""The result of `find_map`."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from linbayes.inference.results.result import Result, listed_rows
from linbayes.models.data.tables import listed
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """The posterior mode of the intercept and the weights, given the scales.

    Attributes
    ----------
    coef : Series
        The weights by term, in the data's units, without the intercept.
    intercept : float
        0 in a model without one.
    sigma, tau, nu : float or None
        The scales at which this is the mode; None where the model has none, as for τ under a
        penalty. σ = 0 marks a limiting fit. `scales` has these and those of any other blocks.
    objective : float
        Σ loss(√weightᵢ·rᵢ/σ) + Σ pen(wⱼ/τ), or λ Σ pen(wⱼ), plus ½z² for a normal intercept. It
        has no normalisers, and leaves out the first sum if σ = 0.
    gap : float
        The relative duality gap: `objective` exceeds the minimum by at most this share of itself,
        beyond rounding error. For a `local` mode it is the gap of the convex bound that touches
        the objective here, which is zero just at a stationary point.
    penalty : float or None
        λ, if one was given.
    local : bool
        Whether the objective is not convex, so that a better mode may exist.
    history : array or None
        With `solver="gd"` or `"sgd"`, the objective at the start and after each step or epoch.
    working : array
        The intercept and the weights on the design's working columns, which predictions use.
    held_weight : float
        What multiplies, in `objective`, the priors of the blocks that a penalty leaves alone.
    effects : tuple of arrays
        Each grouping's, levels × terms. Their normal priors add ½z² to `objective`.
    """

    coef: pd.Series
    intercept: float
    sigma: float
    tau: float | None
    nu: float | None
    objective: float
    gap: float
    penalty: float | None
    local: bool
    history: Array | None
    working: Array
    other_scales: dict[str, float] = field(default_factory=dict)
    held_weight: float = 1.0
    effects: tuple[Array, ...] = ()

    @property
    def point_effects(self) -> tuple[Array, ...]:
        return self.effects

    @property
    def _learned(self) -> dict[str, Any]:
        return {"sigma": self.sigma, "tau": self.tau, "nu": self.nu} | self.other_scales

    @property
    def point(self) -> Array:
        return self.working

    def __repr__(self) -> str:
        named = self._learned | {"penalty": self.penalty}
        scales = ", ".join(f"{name} {x:.4g}" for name, x in named.items() if x is not None)
        design = self.model.data.design
        values = pd.Series([self.intercept] * design.intercept + list(self.coef), design.labels())
        lines = [
            f"{'Local mode' if self.local else 'Mode'} of {self.model.likelihood!r} × "
            f"{self.model.assumptions.description} at {scales}",
            values[listed_rows(len(values), self.model)].to_string(
                float_format="{:.6g}".format, max_rows=40
            ),
            f"objective {self.objective:.10g}, gap {self.gap:.1e}",
        ]
        if aliased := self.model.aliased:
            lines.append(f"aliased, so with no weight: {listed(aliased)}")
        if self.local:
            lines.append("The objective is not convex, so a better mode may exist.")
        return "\n".join(lines)
