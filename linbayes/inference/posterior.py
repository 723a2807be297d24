"""Draws from a model's posterior, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from linbayes.inference.diagnostics import Diagnostics, diagnose
from linbayes.inference.result import Result
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def _frozen(values: Any) -> Any:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Result):
    """Draws from the posterior of `model`, as `linbayes.sample` returns them.

    Attributes
    ----------
    working : array, chain × draw × (1 + M)
        The intercept and weights on the design's working columns. `draws` has them on Φ.
    scales : dict
        The draws, chain × draw, of each of sigma, nu and tau that is a variable.
    sampler : str
        The method that made the draws.
    stats : dict
        What the sampler recorded, such as `diverging`.
    """

    working: Array
    scales: dict[str, Array]
    sampler: str
    stats: dict[str, Any]

    @classmethod
    def from_theta(
        cls,
        model: Regression,
        theta: Array,
        scales: dict[str, Array],
        sampler: str,
        stats: dict[str, Any] | None = None,
    ) -> Self:
        """Build from draws of θ, chain × draw × size. Entries for fixed scales are left out."""
        working = _frozen(model.problem.working(theta))
        free = {name: _frozen(np.array(scales[name], float)) for name in model.assumptions.free}
        held = {
            name: _frozen(value) if isinstance(value, np.ndarray) else value
            for name, value in (stats or {}).items()
        }
        return cls(model, working, free, sampler, held)

    @cached_property
    def _reported(self) -> Array:
        return np.asarray(_frozen(self.model.problem.reported(self.working)))

    @property
    def draws(self) -> dict[str, Array]:
        """Each variable's draws in the data's units: chain × draw, and × term for `w`."""
        design = self.model.data.design
        intercept = {"intercept": self._reported[..., 0]} if design.intercept else {}
        weights = {"w": self._reported[..., 1:]} if design.terms else {}
        return intercept | weights | self.scales

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for the intercept, each term and each free scale, in that order.

        A term named like a variable, such as "sigma", appears as "w[sigma]".
        """
        design = self.model.data.design
        taken, terms = {"intercept", "sigma", "nu", "tau", *design.terms}, []
        for term in design.terms:
            if term in ("intercept", "sigma", "nu", "tau"):
                while term in taken:
                    term = f"w[{term}]"
            terms.append(term)
        return (*["intercept"] * design.intercept, *terms, *self.scales)

    def stacked(self) -> Array:
        """Return all the variables as one array, chain × draw × label."""
        return np.concatenate([np.atleast_3d(part) for part in self.draws.values()], axis=2)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The bulk ESS, tail ESS and R̂ of each of `labels`."""
        return Diagnostics(*map(_frozen, diagnose(self.stacked())))
