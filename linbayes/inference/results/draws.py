"""The draws of a posterior, which predictions, scores and exports are computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from linbayes.inference.diagnostics.rhat_ess import Diagnostics, diagnose
from linbayes.inference.results.result import Result, effect_labels
from linbayes.models.families.base import Likelihood
from linbayes.models.groups.covariances import root_at
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def _frozen(values: Any) -> Any:
    view = np.asarray(values).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Result):
    """Draws from the posterior of `model`.

    Attributes
    ----------
    working : array, chain × draw × (1 + M)
        The intercept and weights on the design's working columns. `draws` has them on Φ.
    scale_draws : dict
        The draws, chain × draw, of each scale that is a variable.
    sampler : str
        The method that made the draws.
    stats : dict
        What the sampler recorded, such as `diverging`.
    model_working : array or None
        The model's own draws, where `working` has been mapped to the sandwich covariance.
    clusters : int or None
        The number of clusters that the sandwich allows for.
    residual_quantiles : array or None
        The source of predictive noise, where the likelihood does not describe the noise.
    effects : tuple of arrays, chain × draw × level × term
        Those of each grouping.
    """

    working: Array
    scale_draws: dict[str, Array]
    sampler: str
    stats: dict[str, Any]
    model_working: Array | None = None
    clusters: int | None = None
    residual_quantiles: Array | None = None
    effects: tuple[Array, ...] = ()

    @classmethod
    def from_theta(
        cls,
        model: Regression,
        theta: Array,
        scales: dict[str, Array],
        sampler: str,
        stats: dict[str, Any] | None = None,
        effects: Sequence[Array] = (),
    ) -> Self:
        """Build from draws of θ, chain × draw × size. Entries for fixed scales are left out."""
        working = np.empty((*theta.shape[:2], 1 + model.data.design.width))
        for chain, own in zip(working, theta, strict=True):  # so that the temporaries are small
            chain[:] = model.problem.working(own)
        free = {
            name: _frozen(np.array(scales[name], float)) for name in model.assumptions.variables
        }
        recorded = {
            name: _frozen(value) if isinstance(value, np.ndarray) else value
            for name, value in (stats or {}).items()
        }
        return cls(
            model, _frozen(working), free, sampler, recorded, effects=tuple(map(_frozen, effects))
        )

    @classmethod
    def of(cls, draws: Draws) -> Self:
        """Return the same draws as this class, with whatever has been computed from them."""
        found = cls.__new__(cls)
        vars(found).update(vars(draws))
        return found

    @property
    def intervals(self) -> str:
        """Which covariance the draws have: the "model"'s own, or the "robust" sandwich."""
        return "model" if self.model_working is None else "robust"

    @property
    def unadjusted(self) -> Self:
        """The model's own posterior, which `intervals="model"` gives."""
        if self.model_working is None:
            return self
        return replace(self, working=self.model_working, model_working=None, clusters=None)

    @cached_property
    def _reported(self) -> Array:
        return np.asarray(_frozen(self.model.problem.reported(self.working)))

    @property
    def draws(self) -> dict[str, Array]:
        """Each variable's draws in the data's units: chain × draw, and × term for `w`."""
        design = self.model.data.design
        intercept = {"intercept": self._reported[..., 0]} if design.intercept else {}
        weights = {"w": self._reported[..., 1:]} if design.terms else {}
        effects = {
            f"effects({g.name})": own for g, own in zip(design.groupings, self.effects, strict=True)
        }
        return intercept | weights | self.scale_draws | effects

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """A distinct name for the intercept, each term, each free scale and each group effect.

        A term named like a variable, such as "sigma", appears as "w[sigma]".
        """
        design = self.model.data.design
        return (*design.labels(("sigma", "nu", "tau")), *self.scale_draws, *effect_labels(design))

    @property
    def ordinary(self) -> int:
        """How many of `labels` come before the group effects."""
        return self.model.problem.first + self.model.data.design.width + len(self.scale_draws)

    def stacked(self, effects: bool = True) -> Array:
        """Return the variables as one array, chain × draw × label; or all but the group effects."""
        parts = list(self.draws.values())[: None if effects else -len(self.effects) or None]
        return np.concatenate([part.reshape(*part.shape[:2], -1) for part in parts], axis=2)

    @property
    def varying(self) -> Any:
        """Whether each of `labels` is a variable, as against an aliased term."""
        positions = np.arange(len(self.labels)) - self.model.problem.first
        return ~np.isin(positions, self.model.assumptions.aliased)

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """The bulk ESS, tail ESS and R̂ of each of `labels`. An aliased term's are perfect."""
        # The effects can fill most of the memory, so they are not copied.
        parts = self.stacked(effects=False), *(x.reshape(*x.shape[:2], -1) for x in self.effects)
        found = Diagnostics(*map(np.concatenate, zip(*map(diagnose, parts), strict=True)))
        if self.model.assumptions.aliased:
            for values, perfect in zip(found, (len(self.flat), len(self.flat), 1), strict=True):
                values[~self.varying] = perfect
        return Diagnostics(*map(_frozen, found))

    @property
    def flat(self) -> Array:
        """`working` with the chains end to end: draws × (1 + M)."""
        return self.working.reshape(-1, self.working.shape[2])

    @property
    def flat_effects(self) -> list[Array]:
        """`effects` with the chains end to end."""
        return [own.reshape(-1, *own.shape[2:]) for own in self.effects]

    @cached_property
    def point_effects(self) -> tuple[Array, ...]:
        return tuple(own.mean(axis=(0, 1)) for own in self.effects)

    @cached_property
    def effect_roots(self) -> list[Array]:
        """Each grouping's Λ at each row of `flat`: ΛΛᵀ is the covariance of a level's effects."""
        scales = self.model.assumptions.group_sds | {
            k: v.ravel() for k, v in self.scale_draws.items()
        }
        roots = (root_at(grouping, scales) for grouping in self.model.data.design.groupings)
        return [np.broadcast_to(root, (len(self.flat), *root.shape[-2:])) for root in roots]

    def _joint_draws(self, size: int) -> tuple[Array, list[Array], list[Array]]:
        return self.flat, self.flat_effects, self.effect_roots

    def noise(self, chosen: Any = slice(None)) -> tuple[Array, Likelihood]:
        """Return σ for each of the chosen rows of `flat`, and the likelihood at their ν."""
        sigma: Any = self.scale_draws.get("sigma", self.model.assumptions.sigma)
        density = self.model.likelihood
        if "nu" in self.scale_draws:
            density = density.given(self.scale_draws["nu"].ravel()[chosen])
        return np.broadcast_to(sigma, self.working.shape[:2]).ravel()[chosen], density

    @property
    def _learned(self) -> dict[str, Any]:
        return {name: draws.mean() for name, draws in self.scale_draws.items()}

    @cached_property
    def point(self) -> Array:
        return np.asarray(self.flat.mean(axis=0))
