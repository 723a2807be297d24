"""The record of a model's likelihood and priors, after `defaults` has filled in every gap."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.blocks import Block, ByTerm
from linbayes.models.families.base import Likelihood, Prior
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Parameter
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Assumptions:
    """A model's likelihood and priors, with nothing left to a default.

    `prior`, `by_term` and `standardize` are as the user stated them, and `blocks` is what they
    come to. Each of the design's working columns is in one block, and has an entry in `center`.
    Those at the positions `aliased` have the weight 0. For each (columns, matrix) of `rotations`,
    the blocks' priors are on v, where those columns have the weights center + matrix·v.
    `group_sds` has the sd of each group effect by name, and `correlations` are under LKJ(1).
    Those priors are on the levels' lines at 0 or, if there are any, at each grouping's
    `group_origins`. Results are at 0 either way.

    `typical_weight` is that of a new row which gives none, and is None for a model without weights.
    `rows_scaled` counts the rows that scaled the blocks, if that is known. `reasons` says, for the
    printed model, why the defaults are what they are.
    """

    likelihood: Likelihood
    prior: Prior | Normal
    intercept: bool | Normal
    standardize: bool | None
    sigma: Parameter
    blocks: tuple[Block, ...]
    center: Array
    aliased: tuple[int, ...] = ()
    typical_weight: float | None = None
    rows_scaled: int | None = None
    reasons: tuple[str, ...] = ()
    by_term: ByTerm = ()
    rotations: tuple[tuple[Any, Array], ...] = ()
    group_sds: dict[str, Parameter] = field(default_factory=dict)
    correlations: tuple[str, ...] = ()
    group_origins: tuple[Array, ...] = ()

    @cached_property
    def kept(self) -> Any:
        """An index that selects the columns which are not aliased."""
        return np.delete(np.arange(len(self.center)), self.aliased) if self.aliased else slice(None)

    @cached_property
    def free(self) -> dict[str, Hyperprior]:
        """The hyperprior of each scale that is a variable."""
        named = {"sigma": self.sigma, "nu": self.likelihood.nu_prior}
        named |= {block.name: block.tau for block in self.blocks} | self.group_sds
        return {name: value for name, value in named.items() if isinstance(value, Hyperprior)}

    @property
    def variables(self) -> list[str]:
        """The names of the free scales, and then of the correlations."""
        return [*self.free, *self.correlations]

    @property
    def learns_tau(self) -> bool:
        """Whether the scale of any block is a variable."""
        return any(isinstance(block.tau, Hyperprior) for block in self.blocks)

    def taus(self, learned: Mapping[str, Any]) -> list[Any]:
        """Return each block's τ: the one that it fixes, or else its entry in `learned`."""
        return [learned[b.name] if isinstance(b.tau, Hyperprior) else b.tau for b in self.blocks]

    def scales(self, learned: Mapping[str, Any]) -> dict[str, float]:
        """Return every scale by its name: its entry in `learned`, or else its fixed value."""
        named = {"sigma": self.sigma, "nu": getattr(self.likelihood, "nu", None)}
        named |= {block.name: block.tau for block in self.blocks if block.has_one_scale}
        named |= self.group_sds | dict.fromkeys(self.correlations)
        values = {name: learned.get(name, value) for name, value in named.items()}
        return {name: float(value) for name, value in values.items() if isinstance(value, float)}

    def all_priors(self, fact: str) -> bool:
        """Return whether a fact of `Prior`, such as "convex", holds for every block."""
        return all(getattr(block.prior, fact) for block in self.blocks)

    @property
    def invariant(self) -> bool:
        """Whether every prior is flat or weak, so that the rows alone identify the weights."""
        return all(block.invariant for block in self.blocks)

    @property
    def flat(self) -> bool:
        """Whether no weight has a proper prior."""
        return not self.blocks[-1].prior.proper

    @property
    def restricted(self) -> bool:
        """Whether the other terms are `Flat()`, so that the closed form's scales are REML's."""
        return isinstance(self.prior, Prior) and not self.prior.proper

    @property
    def closed_form(self) -> bool:
        """Whether the posterior is normal once the scales are given."""
        priors = (block.prior for block in self.blocks)
        return self.likelihood.quadratic and all(p.normal_sd or not p.proper for p in priors)

    @property
    def description(self) -> str:
        """The priors in a few words, for a message."""
        if len(self.blocks) == 1:
            return repr(self.blocks[0].prior)
        return " + ".join(dict.fromkeys(block.kind for block in self.blocks))
