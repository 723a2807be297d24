"""Defaults resolved against the data: which prior, on which columns, with which scales."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np

from linbayes.models.assumptions import Assumptions
from linbayes.models.data.rows import Rows
from linbayes.models.data.summary import Moments, Summary
from linbayes.models.data.tables import listed
from linbayes.models.dataset import Dataset
from linbayes.models.dependence import constant_columns, dependent_columns
from linbayes.models.design.matrix import Design
from linbayes.models.families.base import InvariantPrior, Likelihood, Prior, ShrinkagePrior
from linbayes.models.families.gaussian import Ridge, WeaklyInformative
from linbayes.models.families.hyperpriors import (
    HalfStudentT,
    Hyperprior,
    Normal,
    Parameter,
    Uniform,
)
from linbayes.models.screening import Outliers, Screening, screen
from linbayes.runtime import Array, single_threaded_blas
from linbayes.triangles import lengths, triangle


def standardizes(prior: Prior | None, standardize: bool | None) -> bool:
    """Return whether the prior is put on standardised or orthogonalised columns."""
    if isinstance(prior, InvariantPrior):
        return True
    if standardize is not None:
        return standardize
    return not isinstance(prior, ShrinkagePrior) or prior.scale is None


def _identify(
    prior: Prior | None, design: Design, summary: Summary, rows: Rows | None, constant: Any
) -> tuple[Prior, Any]:
    """Return the prior, and the columns that get a weight under it."""
    varying, count = np.flatnonzero(~constant), summary.count
    if isinstance(prior, ShrinkagePrior):
        return prior, varying
    if (size := len(varying) + design.intercept) > count:
        if prior is None:
            return Ridge(), varying
        raise ValueError(
            f"There are {size} coefficients for {count} rows, so the weights are not identified "
            f"under {prior!r}. Remove columns, or use a shrinkage prior such as lb.Ridge()."
        )
    dependent = dependent_columns(summary.plain, design.intercept, rows, varying)
    if dependent.size and prior is not None and not prior.proper:
        raise ValueError(
            f"The columns {listed(design.terms[j] for j in dependent)} are linearly dependent on "
            f"earlier ones, so the weights are not identified under {prior!r}. Remove them, or "
            "use the default prior, which gives them no weight."
        )
    if prior is None and varying.size and count < size - len(dependent) + 2:
        return Ridge(), varying
    return prior or WeaklyInformative(), np.setdiff1d(varying, dependent)


def _spreads(moments: Moments, intercept: bool) -> Array:
    return moments.sd if intercept else moments.rms


def _standardising(design: Design, bulk: Moments, whole: Moments, kept: Any) -> Array:
    """Return each column's spread. The columns of one basis share theirs."""
    spreads = _spreads(bulk, design.intercept)[:-1]
    # A column may vary in the outliers alone.
    varies = spreads > 1e-14 * np.abs(bulk.mean[:-1])
    spreads, groups = (
        np.where(varies, spreads, _spreads(whole, design.intercept)[:-1]),
        design.scale_groups,
    )
    shared = np.sqrt(np.bincount(groups, spreads**2) / np.bincount(groups))[groups]
    return np.asarray(shared[kept])


def _orthogonalising(intercept: bool, bulk: Moments, whole: Moments, kept: Any) -> Array:
    """Return the triangle R with RᵀR = ΦᵀΦ/N, over the bulk of the rows and with their weights."""
    root = bulk.column_root(intercept, kept) / sqrt(bulk.weight)
    if bulk is not whole:
        # Where only outliers vary, the prior is about as wide as if they had set it.
        share = np.clip(bulk.sd[-1] / (whole.sd[-1] or 1.0), 1e-4, 1)
        unseen = np.abs(root.diagonal()) <= 1e-11 * np.maximum(lengths(root), bulk.rms[kept] / 100)
        theirs = whole.column_root(intercept, kept).diagonal() / sqrt(whole.weight)
        root = triangle(np.vstack([root, np.diag(share * theirs * unseen)]))
    return np.asarray(root * np.sign(root.diagonal())[:, None])


def _scaling(
    prior: Prior, standardized: bool, design: Design, bulk: Moments, whole: Moments, kept: Any
) -> Array:
    if isinstance(prior, InvariantPrior):
        return _orthogonalising(design.intercept, bulk, whole, kept)
    scaling = np.ones(len(kept))
    if standardized and len(kept):
        scaling = _standardising(design, bulk, whole, kept)
    by_term = prior.term_scales(design.terms)
    return scaling if by_term is None else scaling / by_term[kept]


def _center(prior: Prior, design: Design, kept: Any) -> Array:
    center = prior.center(design.terms)
    if design.expansion is not None and center.any():
        center = np.linalg.solve(design.expansion[1:, 1:], center)
    return np.where(np.isin(np.arange(len(center)), kept), center, 0.0)


def _constant(
    data: Dataset, rows: Rows | None, intercept: bool | Normal, standardized: bool
) -> Any:
    """Flag the columns that are constant, and so get no weight."""
    constant = constant_columns(data.summary.plain, data.design.intercept, rows)
    # In the data's own units, a prior is all that one row has, and can inform a normal intercept.
    informed = data.summary.count == 1 or isinstance(intercept, Normal)
    informed |= bool(constant.all() and not intercept)
    return constant & (standardized or not informed)


def typical_weight(data: Dataset) -> float | None:
    """Return the median weight, or None without any. A weight of 1 may be like none of the rows."""
    if data.summary.weighted is data.summary.plain:
        return None
    if data.rows.in_memory:
        return float(np.median(data.rows.whole("The median weight").precisions))
    return None if data.summary.weight_bins is None else data.summary.median_weight


def resolve(
    likelihood: Likelihood,
    prior: Prior | None,
    intercept: bool | Normal,
    standardize: bool | None,
    data: Dataset,
) -> tuple[Assumptions, Screening]:
    """Fill in every default. Robust noise looks at the rows; other noise needs only the summary."""
    design, summary, reasons = data.design, data.summary, []
    constant = _constant(data, data.rows, intercept, standardizes(prior, standardize))
    chosen, kept = _identify(prior, design, summary, data.rows, constant)
    size = len(kept) + design.intercept
    if not size:
        raise ValueError("Every column is zero, and there is no intercept. Give it one, or others.")
    if prior is None and isinstance(chosen, Ridge):
        reasons.append(
            f"The default prior is Ridge, as {size:,} coefficients leave fewer than two of the "
            f"{summary.count:,} rows to spare."
        )
    screening = Screening()
    if likelihood.robust:
        # Woken for these small products, BLAS's threads would spin against the sampler's.
        with single_threaded_blas():
            screening = screen(likelihood, data.rows, summary, kept, design.intercept)
    outliers = screening.outliers
    bulk, whole = (summary, summary) if outliers is None else (outliers.bulk, outliers.summary)
    # A constant response has no spread, so its size stands in.
    moments = bulk.weighted
    stand_in = float(whole.weighted.sd[-1] or abs(moments.mean[-1])) or 1.0
    spread = float(_spreads(moments, design.intercept)[-1]) or stand_in
    noise = (float(moments.sd[-1]) or stand_in) * sqrt(moments.weight / bulk.count)
    squared = (bulk if likelihood.convex else summary).weighted
    if not squared.sd[-1] < 1e140 * min(spread, 1):
        raise ValueError(
            f"The response {design.response!r} has values too large to square. Rescale it or, if "
            "they are codes for missing values, leave those rows out."
        )

    sigma: Parameter = likelihood.scale or HalfStudentT(3, noise)
    if outliers is not None:
        plural = "s" * (outliers.count > 1)
        reasons.append(f"The default scales leave out {outliers.count:,} gross outlier{plural}.")
        if likelihood.scale is None and outliers.bulk_sigma and summary.count > size:
            sigma = Uniform(outliers.bulk_sigma)
            reasons.append("sigma is bounded by what the other rows support.")
        elif isinstance(sigma, Hyperprior) and likelihood.convex:
            screening = replace(screening, outliers=_unclipped(outliers, summary))

    tau: Parameter | None
    if isinstance(chosen, InvariantPrior):
        tau = chosen.fixed_scale(spread)
    elif chosen.term_scales(design.terms) is not None:
        tau = 1.0
    else:
        assert isinstance(chosen, ShrinkagePrior)
        tau = HalfStudentT(3, spread) if chosen.scale is None else chosen.scale
    standardized = standardizes(chosen, standardize)
    assumptions = Assumptions(
        likelihood,
        chosen,
        intercept,
        standardized,
        sigma,
        tau,
        _scaling(chosen, standardized, design, moments, whole.weighted, kept),
        _center(chosen, design, kept),
        _left_out(design, kept),
        typical_weight(data),
        bulk.count,
        tuple(reasons),
    )
    return assumptions, screening


def _left_out(design: Design, kept: Any) -> tuple[int, ...]:
    return tuple(np.delete(np.arange(design.width), kept).tolist())


def _unclipped(outliers: Outliers, summary: Summary) -> Outliers:
    """Undo the clipping: a σ that is free to grow reaches the outliers wherever they are."""
    return replace(outliers, summary=summary, limit=np.inf, clipped_loss=0.0)


def revive(assumed: Assumptions, data: Dataset) -> Assumptions:
    """Give a weight to each aliased column that further rows have identified.

    Such a column is standardised by all the rows, and an orthogonalising prior is made anew.
    """
    if not assumed.aliased:
        return assumed
    design, moments = data.design, data.summary.weighted
    rows = data.rows if data.rows.in_memory else None
    constant = _constant(data, rows, assumed.intercept, assumed.standardized)
    constant[assumed.kept] = False
    kept = _identify(assumed.prior, design, data.summary, rows, constant)[1]
    if len(kept) <= len(assumed.scaling):
        return assumed
    scaling = _scaling(assumed.prior, assumed.standardized, design, moments, moments, kept)
    if scaling.ndim == 1:
        scaling[np.isin(kept, assumed.kept)] = assumed.scaling
    center = _center(assumed.prior, design, kept)
    return replace(assumed, scaling=scaling, center=center, aliased=_left_out(design, kept))
