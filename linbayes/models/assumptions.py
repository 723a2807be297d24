"""The record of a model's likelihood and priors, after `defaults` has filled in every gap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.models.families.base import Likelihood, Prior
from linbayes.models.families.hyperpriors import Hyperprior, Normal, Parameter
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Assumptions:
    """A model's likelihood and priors, with nothing left to a default.

    The design's working columns at the positions `aliased` have the weight 0. On the others, each
    entry of `scaling`·(w − `center`)/τ has the prior's density. `scaling` is a vector that stands
    for a diagonal, or an upper triangular matrix; `center` has an entry for every column.
    `tau` is None under a flat prior, and 1 where `scaling` holds a fixed τ for each term.

    `typical_weight` is that of a new row which gives none, and is None for a model without weights.
    `rows_scaled` counts the rows that set `scaling`, if that is known. `reasons` says, for the
    printed model, why the defaults are what they are.
    """

    likelihood: Likelihood
    prior: Prior
    intercept: bool | Normal
    standardized: bool
    sigma: Parameter
    tau: Parameter | None
    scaling: Array
    center: Array
    aliased: tuple[int, ...] = ()
    typical_weight: float | None = None
    rows_scaled: int | None = None
    reasons: tuple[str, ...] = ()

    @cached_property
    def kept(self) -> Any:
        """An index that selects the columns which are not aliased."""
        return np.delete(np.arange(len(self.center)), self.aliased) if self.aliased else slice(None)

    @cached_property
    def free(self) -> dict[str, Hyperprior]:
        """The hyperprior of each of sigma, nu and tau that is a variable."""
        named = {"sigma": self.sigma, "nu": self.likelihood.nu_prior, "tau": self.tau}
        return {name: value for name, value in named.items() if isinstance(value, Hyperprior)}

    @property
    def closed_form(self) -> bool:
        """Whether the posterior is normal once the scales are given."""
        return self.likelihood.quadratic and bool(self.prior.normal_sd or not self.prior.proper)
