"""Defaults resolved against the data: which prior, on which columns, with which scales."""

from dataclasses import dataclass
from functools import cached_property
from math import sqrt

import numpy as np
from scipy.linalg import lapack

from linbayes.exceptions import DataWarning, warn
from linbayes.models.design import Design
from linbayes.models.families.base import InvariantPrior, Likelihood, Prior, ShrinkagePrior
from linbayes.models.families.gaussian import Ridge, WeaklyInformative
from linbayes.models.hyperpriors import HalfStudentT, Hyperprior, Normal, Parameter
from linbayes.models.summary import Summary
from linbayes.runtime import Array

# Below this share of their own magnitude, a combination of columns is rounding error.
_DEPENDENCE = 1e-13


@dataclass(frozen=True, eq=False)
class Assumptions:
    """A model's likelihood and priors, with nothing left to a default.

    On the design's working columns, each entry of `scaling`·(w − `center`)/τ has the prior's
    density. `scaling` is a vector that stands for a diagonal, or an upper triangular matrix.
    `tau` is None under a flat prior, and 1 where `scaling` holds a fixed τ for each term.
    """

    likelihood: Likelihood
    prior: Prior
    intercept: bool | Normal
    standardized: bool
    sigma: Parameter
    tau: Parameter | None
    scaling: Array
    center: Array

    @cached_property
    def free(self) -> dict[str, Hyperprior]:
        """The hyperprior of each of sigma, nu and tau that is a variable."""
        named = {"sigma": self.sigma, "nu": self.likelihood.nu_prior, "tau": self.tau}
        return {name: value for name, value in named.items() if isinstance(value, Hyperprior)}

    @property
    def closed_form(self) -> bool:
        """Whether the posterior is normal once the scales are given."""
        return self.likelihood.quadratic and (self.prior.quadratic or not self.prior.proper)


def standardizes(prior: Prior | None, standardize: bool | None) -> bool:
    """Return whether the prior is put on standardised or orthogonalised columns."""
    if isinstance(prior, InvariantPrior):
        return True
    if standardize is not None:
        return standardize
    return not isinstance(prior, ShrinkagePrior) or prior.scale is None


def dependent_terms(design: Design, summary: Summary) -> list[str]:
    """Return the terms that are constant or take part in an exact linear dependence."""
    moments = summary.plain
    magnitude = np.maximum(moments.rms[:-1] * sqrt(summary.count), 1e-300)
    root = moments.about(design.intercept)[:, :-1] / magnitude
    tolerance = _DEPENDENCE * sqrt(root.shape[1])
    square = root[: root.shape[1]]
    triangular = len(root) > root.shape[1]
    if not root.size or (
        triangular and lapack.dtrcon(square)[0] * np.abs(square).max() > 1e4 * tolerance
    ):
        return []
    _, values, directions = np.linalg.svd(root)
    null = directions[np.count_nonzero(values > tolerance) :]
    involved = np.linalg.norm(null, axis=0) > 1e-6
    return [term for term, flag in zip(design.terms, involved, strict=True) if flag]


def _dependence(design: Design, summary: Summary) -> str | None:
    """Say why the columns do not identify their weights, if they do not."""
    size = len(design.terms) + design.intercept
    if size > summary.count:
        return f"There are {size} coefficients for {summary.count} rows"
    terms = dependent_terms(design, summary)
    more = f" and {len(terms) - 12} more" if len(terms) > 12 else ""
    return f"The columns {terms[:12]}{more} are constant or linearly dependent" if terms else None


def _choose_prior(prior: Prior | None, design: Design, summary: Summary) -> Prior:
    if prior is None and 2 * len(design.terms) >= summary.count:
        return Ridge()
    if isinstance(prior, ShrinkagePrior) or not (fault := _dependence(design, summary)):
        return prior or WeaklyInformative()
    if prior is not None:
        raise ValueError(
            f"{fault}, so the weights are not identified under {prior!r}. "
            "Remove columns, or use a shrinkage prior such as lb.Ridge()."
        )
    warn(f"{fault}, so the prior is Ridge(). Remove the redundant ones to avoid it.", DataWarning)
    return Ridge()


def resolve(
    likelihood: Likelihood,
    prior: Prior | None,
    intercept: bool | Normal,
    standardize: bool | None,
    design: Design,
    summary: Summary,
) -> Assumptions:
    """Fill in every default from the summary of the data."""
    prior = _choose_prior(prior, design, summary)
    standardized = standardizes(prior, standardize)
    moments, width = summary.plain, len(design.terms)
    spreads = moments.sd if design.intercept else moments.rms
    # A constant response has no spread, so its size stands in.
    stand_in = abs(float(moments.mean[-1])) or 1.0
    spread = float(spreads[-1]) or stand_in
    noise = (float(moments.sd[-1]) or stand_in) * sqrt(summary.weighted.weight / summary.count)

    tau: Parameter | None
    scaling = np.ones(width)
    if isinstance(prior, ShrinkagePrior):
        tau = HalfStudentT(3, spread) if prior.scale is None else prior.scale
        if standardized and width:
            groups = design.groups
            shared = np.sqrt(np.bincount(groups, spreads[:-1] ** 2) / np.bincount(groups))[groups]
            varies = shared > _DEPENDENCE / 100 * np.abs(moments.mean[:-1])
            scaling = np.where(varies, shared, np.maximum(np.abs(moments.mean[:-1]), 1.0))
        if (term_scales := prior.term_scales(design.terms)) is not None:
            scaling, tau = scaling / term_scales, 1.0
    else:
        assert isinstance(prior, InvariantPrior)
        tau = prior.fixed_scale(spread)
        root = moments.column_root(design.intercept)
        scaling = root * (np.sign(root.diagonal()) / sqrt(summary.count))[:, None]

    center = prior.center(design.terms)
    if design.expansion is not None and center.any():
        center = np.linalg.solve(design.expansion[1:, 1:], center)
    sigma = likelihood.scale or HalfStudentT(3, noise)
    return Assumptions(likelihood, prior, intercept, standardized, sigma, tau, scaling, center)
