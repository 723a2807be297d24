"""`check_map`: compares a mode with cvxpy's minimum of the same objective."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

import linbayes as lb
from linbayes.arguments import positive, refuse_if_large
from linbayes.comparisons.convex import Term, is_small, minimise, total
from linbayes.comparisons.losses import loss_of
from linbayes.comparisons.report import Report, Status
from linbayes.comparisons.restated import Restated
from linbayes.models.blocks import Block
from linbayes.models.groups.covariances import root_at, whitening
from linbayes.models.groups.crossed import weighted_indicators
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def check_map(model: Regression, estimate: Any = None, *, tolerance: float = 1e-8) -> Report:
    """Check a mode against cvxpy's minimum of the same objective.

    The objective Σ loss(√weightᵢ rᵢ/σ) + Σ pen(wⱼ/τ) is stated afresh from the model's public
    parameters, at the estimate's scales or `penalty`, and evaluated at the estimate's `coef` and
    `intercept`. A loss that is not convex is replaced by its convex majorant at the estimate, of
    which a local mode is a fixed point. Only objectives are judged, since a minimiser need not be
    unique.

    Parameters
    ----------
    model : Regression
        A model with its rows in memory.
    estimate : Estimate, default `find_map(model)`
        The mode to check.
    tolerance : float
        How far the objective may exceed cvxpy's, relatively, beyond what rounding the
        coefficients to float64 explains.

    Returns
    -------
    Report
        Its table has the objective and each coefficient, beside cvxpy's.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 30], likelihood=lb.Laplace())
    >>> lb.comparisons.check_map(model).passed
    True
    """
    stated = Restated.of(model, "check_map")
    tolerance = positive("tolerance", tolerance)
    if not model.assumptions.all_priors("has_mode"):
        raise ValueError(
            f"{model.assumptions.description} has no mode to check. Use check_posterior."
        )
    estimate = lb.find_map(model) if estimate is None else estimate
    if not isinstance(estimate, lb.Estimate):
        raise TypeError(f"estimate must come from find_map, got {type(estimate).__name__}.")
    if tuple(estimate.coef.index) != model.terms:
        raise ValueError("estimate has other terms than model. Pass a fit of this model.")

    given = np.append(estimate.intercept or 0.0, estimate.coef)
    ours, theirs, point = np.nan, np.nan, np.zeros(stated.rows.shape[1])
    status: Status = "failed"
    if np.isfinite(given).all():
        p, error = stated.locate(given[0], given[1:])
        if model.data.design.groupings:
            columns, white = _whitened_effects(model, estimate)
            stated, p = stated.with_effects(columns), np.append(p, white)
            error = np.append(error, 1e-12 * np.abs(white))
        if not _sigma(model, estimate):
            # A limiting fit's objective may be 0, so the tolerance goes to its coefficients.
            error += tolerance * np.abs(p)
        for stage in _stages(model, stated, estimate, p, error):
            ours, theirs, point, status = stage.judge(tolerance)
            if status != "passed":
                break
    own = np.append(ours, given[1 - stated.first :])
    # Where cvxpy found no objective, it found no coefficients.
    found = np.append(theirs, stated.coefficients(point) + 0 * theirs)
    table = pd.DataFrame(
        np.column_stack([own, found, own - found]),
        ["objective", *stated.design.labels(["objective"])],
        ["estimate", "cvxpy", "difference"],
    )
    convex = model.likelihood.convex and model.assumptions.all_priors("convex")
    title = "Mode against cvxpy" if convex else "Local mode against its majorant in cvxpy"
    return Report(title, status, _message(status, ours, theirs, tolerance), table)


def _whitened_effects(model: Regression, estimate: Any) -> tuple[Array, Array]:
    """Return dense columns whose weights are standard normal, and those of the estimate."""
    design, batch = model.data.design, model.data.rows.whole("check_map")
    size = sum(design.effect_counts)
    refuse_if_large(
        "check_map's columns of group effects", size * len(batch.y), 1, "Check fewer rows."
    )
    roots = [root_at(grouping, estimate.scales) for grouping in design.groupings]
    white = [np.linalg.solve(root, u.T).T for root, u in zip(roots, estimate.effects, strict=True)]
    columns = weighted_indicators(batch, design.shapes) @ whitening(design.groupings, roots)
    return columns.toarray(), np.concatenate(white, axis=None)


def _message(status: str, ours: float, theirs: float, tolerance: float) -> str:
    if np.isnan(ours):
        return "The estimate is not finite."
    if status == "reference failed":
        return "cvxpy stopped short of the estimate's objective, so it cannot judge the estimate."
    excess = (ours - theirs) / (max(abs(ours), abs(theirs)) or 1.0)
    if status == "passed" and excess > tolerance:
        return "The objective differs from cvxpy's by no more than rounding explains."
    return f"The objective exceeds cvxpy's by {excess:.2g}, relatively; the limit is {tolerance:g}."


@dataclass(frozen=True, eq=False)
class _Stage:
    """One minimisation from `start`, to compare with the estimate p ± `error`.

    If `within` is given, the search is confined to p plus the span of its columns.
    """

    terms: list[Term]
    p: Array
    error: Array
    start: Array
    within: Array | None = None

    def judge(self, tolerance: float) -> tuple[float, float, Array, Status]:
        """Return the estimate's objective, cvxpy's, cvxpy's minimiser and the verdict."""
        terms, start = self.terms, self.start
        ours = total(terms, self.p)
        slack = tolerance * abs(ours) + sum(term.rounding(self.error) for term in terms)
        if self.within is not None:
            start = self.within.T @ (start - self.p)
            terms = [
                replace(term, matrix=term.matrix @ self.within, offset=term.at, separable=False)
                for term in terms
            ]
        found = minimise(terms, start, ours + slack / 10)
        if found is None:
            return ours, np.nan, self.p, "reference failed"
        theirs = total(terms, found)
        point = found if self.within is None else self.p + self.within @ found
        if ours > theirs + slack:
            return ours, theirs, point, "failed"
        # No loss is negative, so an objective of 0 needs no confirming.
        confirmed = ours == 0 or theirs <= ours + 10 * slack
        return ours, theirs, point, "passed" if confirmed else "reference failed"


def _sigma(model: Regression, estimate: Any) -> float:
    """Return σ. What the model fixes is read from the model."""
    if isinstance(model.assumptions.sigma, float):
        return model.assumptions.sigma
    return 1.0 if estimate.penalty is not None and model.likelihood.scale_free else estimate.sigma


def _tau_and_weight(block: Block, estimate: Any) -> tuple[Any, float]:
    """Return a block's τ, and what multiplies its prior."""
    if estimate.penalty is not None and block.penalised:
        return 1.0, estimate.penalty
    return estimate.scales[block.name] if block.learned else block.tau or 1.0, estimate.held_weight


def _term(density: Any, matrix: Any, offset: Array, p: Array, **more: Any) -> Term:
    return Term(partial(loss_of(density), density), matrix, offset, offset + matrix @ p, **more)


def _stages(
    model: Regression, stated: Restated, estimate: Any, p: Array, error: Array
) -> list[_Stage]:
    """State the objective. As σ → 0 it splits in two: fit the rows, and then satisfy the priors."""
    sigma, noise = _sigma(model, estimate), model.likelihood.given(estimate.nu)
    rows, target, size = stated.rows, stated.target, len(p)
    if noise.quadratic and len(rows) > size + 1:
        root = np.linalg.qr(np.column_stack([rows, target]), mode="r")
        rows, target = root[:, :-1], root[:, -1]

    priors = []
    eye: Any = np.eye if is_small(rows) else partial(sparse.eye_array, format="csr")
    for block, own in (pair for pair in stated.blocks if len(pair[1])):
        tau, weight = _tau_and_weight(block, estimate)
        # As τ → 0 only a weight at the prior's centre has a finite penalty, whatever τ stands in.
        picks = eye(size)[own] / (tau or 1e-30)
        term = _term(block.prior, picks, np.zeros(len(own)), p, weight=weight, separable=True)
        exact = np.where(np.abs(p) > error, p, 0.0)
        priors.append(replace(term, at=term.z(exact)))
    prior_row, prior_mean = stated.intercept_prior
    if len(prior_row):
        priors.append(_term(lb.Gaussian(), -prior_row, prior_mean, p))

    if sigma > 0:
        terms = [_term(noise, -rows / sigma, target / sigma, p), *priors]
        return [_Stage(terms, p, error, _least_squares(terms))]

    if not noise.convex:
        # The likelihood is unbounded as σ → 0 only if this many rows are fitted exactly.
        nu = noise.nu  # type: ignore[attr-defined]
        needed = int(np.ceil(len(rows) * nu / (nu + 1))) if np.isfinite(nu) else len(rows)
        closest = np.argsort(np.abs(target - rows @ p))[: max(needed, size + 1)]
        rows, target = rows[closest], target[closest]
    fit = [_term(noise if noise.scale_free else lb.Laplace(), -rows, target, p)]
    seen, unseen = linalg.orth(rows.T), linalg.null_space(rows)
    start = _least_squares(fit)
    stages = [_Stage(fit, p, error, start, seen)]
    if unseen.size and priors:
        stages.append(_Stage(priors, p, error, start, unseen))
    return stages


def _least_squares(terms: list[Term]) -> Array:
    """Return a start that owes nothing to the estimate: the minimum if every loss were z²/2."""
    fit, *priors = terms
    rows, target = fit.matrix, -fit.offset
    norms = np.linalg.norm(rows, axis=0)
    precision = sum((term.weight * (term.matrix**2).sum(axis=0) for term in priors), 0 * norms)
    if len(rows) < len(norms) and precision.any():
        unit = np.where(precision > 0, precision, 1e-6 * norms**2 + precision.max() * 1e-12) ** -0.5
        left, values, right = np.linalg.svd(rows * unit, full_matrices=False)
        return np.asarray(unit * (right.T @ (values / (values**2 + 1) * (left.T @ target))))
    unit = np.sqrt(norms**2 + precision)
    unit[unit == 0] = 1
    stacked = np.vstack([rows, np.diag(np.sqrt(precision))]) / unit
    return np.asarray(np.linalg.lstsq(stacked, np.append(target, 0 * unit))[0] / unit)
