"""Defaults resolved against the data: which prior, on which columns, with which scales."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np

from linbayes.models.assumptions import Assumptions
from linbayes.models.blocks import LINEAR, Block, ByTerm, arrange, assign, block_of
from linbayes.models.data.rows import Rows
from linbayes.models.data.summary import Moments, Summary
from linbayes.models.data.tables import listed
from linbayes.models.dataset import Dataset
from linbayes.models.dependence import constant_columns, dependent_columns
from linbayes.models.design.matrix import Design
from linbayes.models.design.splines.bsplines import demmler_reinsch
from linbayes.models.design.terms import smooth_columns, spline_bases
from linbayes.models.families.base import InvariantPrior, Likelihood, Prior, ShrinkagePrior
from linbayes.models.families.gaussian import Ridge, WeaklyInformative
from linbayes.models.families.hyperpriors import (
    HalfStudentT,
    Hyperprior,
    Normal,
    Parameter,
    Uniform,
)
from linbayes.models.groups.covariances import far_origins, is_group_key, sd_priors
from linbayes.models.scaling import kept_weak, scaled, spreads, terms_of, whitened_columns
from linbayes.models.screening import Outliers, Screening, screen
from linbayes.runtime import Array, single_threaded_blas


def _constant(blocks: Any, data: Dataset, rows: Rows | None, intercept: bool | Normal) -> Any:
    """Flag the columns that are constant, and so get no weight."""
    constant = constant_columns(data.summary.plain, data.design.intercept, rows)
    # In the data's own units, a prior is all that one row has, and can inform a normal intercept.
    if (
        data.summary.count == 1
        or isinstance(intercept, Normal)
        or (constant.all() and not intercept)
    ):
        for block in blocks:
            constant[block.columns] &= block.standardized
    # A harmonic may vanish on every row. It is still part of its curve between them.
    for block in blocks:
        constant[block.columns] &= block.invariant or not block.smooth
    return constant


def _unshrunk(blocks: Any, aliased: Any) -> Any:
    """Return the columns that have a weight which the rows alone must identify."""
    flags = np.zeros(len(aliased), bool)
    for block in blocks:
        flags[block.columns] = block.invariant
    return np.flatnonzero(flags & ~aliased)


def _aliased(blocks: Any, data: Dataset, rows: Rows | None, constant: Any) -> Any:
    """Flag the constant columns, and the unshrunk ones that earlier such columns explain."""
    design, count, columns = data.design, data.summary.count, _unshrunk(blocks, constant)
    weak = next((block for block in blocks if block.invariant), None)
    if weak and (size := len(columns) + design.intercept) > count:
        raise ValueError(
            f"There are {size} coefficients for {count} rows, so the weights are not identified "
            f"under {weak.prior!r}. Remove columns, or use a shrinkage prior such as lb.Ridge()."
        )
    # A smooth's linear part gives way to other terms, and that is no fault of the user's.
    smooth = smooth_columns(design)
    columns = columns[np.argsort(smooth[columns], kind="stable")]
    dependent = dependent_columns(data.summary.plain, design.intercept, rows, columns)
    stated = dependent[~smooth[dependent]]
    if weak and not weak.prior.proper and (flat := np.intersect1d(stated, weak.columns)).size:
        raise ValueError(
            f"The columns {listed(design.terms[j] for j in flat)} are linearly dependent on "
            f"earlier ones, so the weights are not identified under {weak.prior!r}. Remove them, "
            "or use the default prior, which gives them no weight."
        )
    aliased = constant.copy()
    aliased[dependent] = True
    return aliased


def _identify(
    prior: Prior | Normal | None,
    by_term: ByTerm,
    intercept: bool | Normal,
    standardize: bool | None,
    data: Dataset,
) -> tuple[Prior | Normal, list[Block], Any]:
    """Return the prior of the other terms, the unscaled blocks, and which columns are aliased."""
    grouped = bool(data.design.groupings)
    ordinary = tuple(x for x in by_term if not (grouped and any(map(is_group_key, x[0]))))
    others, rest, linear = assign(ordinary, data.design, standardize)
    chosen, spare = prior or WeaklyInformative(), data.summary.count - data.design.intercept
    blocks = arrange(block_of(chosen, rest, standardize), others, linear)
    constant = _constant(blocks, data, data.rows, intercept)
    if prior is not None or constant[rest].all():
        return chosen, blocks, _aliased(blocks, data, data.rows, constant)
    if len(_unshrunk(blocks, constant)) <= spare:
        aliased = _aliased(blocks, data, data.rows, constant)
        if len(_unshrunk(blocks, aliased)) + 2 <= spare:
            return chosen, blocks, aliased
    return _identify(Ridge(), by_term, intercept, standardize, data)


def _splines(blocks: list[Block], design: Design, aliased: Any) -> list[tuple[Any, Array]]:
    """Return the columns and roughness basis of each `Spline` whose prior is on its roughness."""
    learned = np.zeros(design.width, bool)
    for block in blocks:
        if block.learned and block.standardized:
            learned[block.columns] = True
    return [
        (columns, basis)
        for columns, basis in spline_bases(design)
        if learned[columns].all()
        and not aliased[columns].all()
        and any(np.isin(columns, block.columns).all() for block in blocks)
    ]


def _with_linear_parts(blocks: list[Block], linear: list[int], spread: float) -> list[Block]:
    """Move the splines' linear coordinates to a block of their own, with a weak normal prior."""
    weak = Normal(0, WeaklyInformative().fixed_scale(spread))
    others = [replace(block, columns=np.setdiff1d(block.columns, linear)) for block in blocks]
    return [*others, block_of(weak, np.array(linear), None, label=LINEAR)]


def _rotation(root: Array, columns: Any, basis: Array) -> tuple[Any, Array]:
    return columns, basis @ demmler_reinsch(root[:, columns] @ basis, 1)[0]


def _tau(block: Block, design: Design, spread: float) -> Parameter | None:
    if isinstance(block.prior, InvariantPrior):
        return block.prior.fixed_scale(spread)
    if block.prior.term_scales(terms_of(block, design)) is not None:
        return 1.0
    assert isinstance(block.prior, ShrinkagePrior)
    return block.prior.scale or HalfStudentT(3, spread)


def _center(blocks: Any, design: Design, aliased: Any) -> Array:
    center = np.zeros(design.width)
    for block in blocks:
        center[block.columns] = block.prior.center(terms_of(block, design))
    if design.expansion is not None and center.any():
        center = np.linalg.solve(design.expansion[1:, 1:], center)
    return np.where(aliased, 0.0, center)


def typical_weight(data: Dataset) -> float | None:
    """Return the median weight, or None without any. A weight of 1 may be like none of the rows."""
    if data.summary.weighted is data.summary.plain:
        return None
    if data.rows.in_memory:
        return float(np.median(data.rows.whole("The median weight").precisions))
    return None if data.summary.weight_bins is None else data.summary.median_weight


def _response_spreads(
    likelihood: Likelihood, data: Dataset, bulk: Summary, whole: Moments
) -> tuple[float, float]:
    """Return the response's spread, which scales τ, and that of a row of weight 1, for σ."""
    design, moments = data.design, bulk.weighted
    # A constant response has no spread, so its size stands in.
    stand_in = float(whole.sd[-1] or abs(moments.mean[-1])) or 1.0
    spread = float(spreads(moments, design.intercept)[-1]) or stand_in
    if not (bulk if likelihood.convex else data.summary).weighted.sd[-1] < 1e140 * min(spread, 1):
        raise ValueError(
            f"The response {design.response!r} has values too large to square. Rescale it or, if "
            "they are codes for missing values, leave those rows out."
        )
    return spread, (float(moments.sd[-1]) or stand_in) * sqrt(moments.weight / bulk.count)


def _screen(
    likelihood: Likelihood, blocks: list[Block], kept: Any, data: Dataset
) -> tuple[Screening, dict[str, Uniform], list[str]]:
    """Return what robust noise finds in the rows, the default priors that it bounds, and why."""
    if not likelihood.robust:
        return Screening(), {}, []
    smooths = {b.name: b.columns for b in blocks if b.smooth and b.learned and b.prior == Ridge()}
    summary, intercept, bounds = data.summary, data.design.intercept, {}
    # Woken for these small products, BLAS's threads would spin against the sampler's.
    with single_threaded_blas():
        screening = screen(likelihood, data.rows, summary, kept, intercept, [*smooths.values()])
    if (found := screening.outliers) is None:
        return screening, {}, []
    notes = [
        f"The default scales leave out {found.count:,} gross outlier{'s' * (found.count > 1)}."
    ]
    if found.bulk_sigma and likelihood.scale is None and summary.count > len(kept) + intercept:
        bounds["sigma"] = Uniform(found.bulk_sigma)
        notes.append("sigma is bounded by what the other rows support.")
    if found.bulk_sigma and found.bulk_taus:
        bounds |= dict(zip(smooths, map(Uniform, found.bulk_taus), strict=True))
        notes.append("Each smooth's scale is bounded by what the other rows support.")
    return screening, bounds, notes


def resolve(
    likelihood: Likelihood,
    prior: Prior | Normal | None,
    by_term: ByTerm,
    intercept: bool | Normal,
    standardize: bool | None,
    data: Dataset,
) -> tuple[Assumptions, Screening]:
    """Fill in every default. Robust noise looks at the rows; other noise needs only the summary."""
    design, summary, reasons = data.design, data.summary, []
    chosen, blocks, aliased = _identify(prior, by_term, intercept, standardize, data)
    kept = np.flatnonzero(~aliased)
    if not (size := len(kept) + design.intercept):
        raise ValueError("Every column is zero, and there is no intercept. Give it one, or others.")
    if prior is None and isinstance(chosen, Ridge):
        reasons.append(
            f"The default prior is Ridge, as {size:,} coefficients leave fewer than two of the "
            f"{summary.count:,} rows to spare."
        )
    screening, bounds, notes = _screen(likelihood, blocks, kept, data)
    outliers = screening.outliers
    bulk, whole = (summary, summary) if outliers is None else (outliers.bulk, outliers.summary)
    spread, noise = _response_spreads(likelihood, data, bulk, whole.weighted)
    sigma: Parameter = likelihood.scale or bounds.get("sigma") or HalfStudentT(3, noise)
    if outliers and likelihood.convex and isinstance(sigma, Hyperprior) and "sigma" not in bounds:
        screening = replace(screening, outliers=_unclipped(outliers, summary))

    rotations, splines = [], _splines(blocks, design, aliased)
    for columns, basis in splines:
        root = bulk.weighted.about(design.intercept) / sqrt(bulk.weighted.weight)
        rotations.append(_rotation(root, columns, basis))
        aliased[columns] = False
    center = _center(blocks, design, aliased)
    # Very many lines are more than the rows can tell, so those are shrunk too.
    if 0 < len(splines) <= summary.count / 4:
        blocks = _with_linear_parts(blocks, [columns[0] for columns, _ in splines], spread)
    against = design, bulk.weighted, whole.weighted, aliased, whitened_columns(design, rotations)
    blocks = [scaled(block, *against) for block in blocks]
    blocks = [replace(b, tau=bounds.get(b.name) or _tau(b, design, spread)) for b in blocks]
    assumptions = Assumptions(
        likelihood,
        chosen,
        intercept,
        standardize,
        sigma,
        tuple(kept_weak(blocks, design, bulk.weighted, bulk.count, aliased)),
        center,
        tuple(np.flatnonzero(aliased).tolist()),
        typical_weight(data),
        bulk.count,
        (*reasons, *notes),
        by_term,
        tuple(rotations),
        sd_priors(by_term, data, spread, isinstance(sigma, Hyperprior)) if design.groupings else {},
        tuple(name for grouping in design.groupings for name in grouping.correlations),
        far_origins(by_term, data),
    )
    return assumptions, screening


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
    constant = _constant(assumed.blocks, data, rows, assumed.intercept)
    constant[assumed.kept] = False
    aliased, blocks = _aliased(assumed.blocks, data, rows, constant), []
    if np.count_nonzero(aliased) >= len(assumed.aliased):
        return assumed
    for old in assumed.blocks:
        new = scaled(
            old, design, moments, moments, aliased, whitened_columns(design, assumed.rotations)
        )
        if not new.invariant:
            kept = old.columns[~aliased[old.columns]]
            new.scaling[~np.isin(kept, assumed.aliased)] = old.scaling
        blocks.append(new)
    blocks = kept_weak(blocks, design, moments, data.summary.count, aliased)
    center, positions = _center(blocks, design, aliased), tuple(np.flatnonzero(aliased).tolist())
    return replace(assumed, blocks=tuple(blocks), center=center, aliased=positions)
