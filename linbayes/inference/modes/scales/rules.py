"""The rules that set the free scales of a mode."""

from dataclasses import replace

import numpy as np

from linbayes.exceptions import ConvergenceWarning, ImproperPosteriorError, warn
from linbayes.inference.analytic.exact_fits import TiesError, refuse_ties
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.scales.joint import best_fixed_point
from linbayes.inference.modes.scales.noise import ScaleRule
from linbayes.inference.modes.scales.residuals import Residuals, most_likely
from linbayes.models.families.base import Prior
from linbayes.models.regression import Regression
from linbayes.runtime import Array


def choose_scales(fitting: Fitting) -> Scales:
    """Set each free scale by the first rule of `find_map` that applies."""
    model, learns_tau = fitting.model, fitting.model.assumptions.learns_tau
    if not model.assumptions.free:
        return _stated(model)
    if fitting.perfect:
        return _at_zero(fitting, _stated(model))
    refuse_ties(model)
    if _by_median(model):
        scales = _joint(fitting, penalised=False)
        if scales.sigma and learns_tau:
            scales = scales._replace(taus=_from_posterior(fitting).taus)
    elif model.problem.count > model.problem.size and not learns_tau:
        scales = _joint(fitting, penalised=True)
    else:
        scales = _from_posterior(fitting)
    if not scales.sigma and _on_ties(model):
        scales = _from_posterior(fitting)
    return scales if scales.sigma else _at_zero(fitting, scales)


def penalised_scales(fitting: Fitting) -> Scales:
    """Return the scales that go with a penalty.

    The blocks that it leaves alone keep their τ and, where σ is taken as 1, their weight beside the
    rows.
    """
    model, scales = fitting.model, _noise_under_penalty(fitting)
    held = [b for b in model.assumptions.blocks if b.prior.proper and not b.penalised]
    absorbed = model.likelihood.scale_free and "sigma" in model.assumptions.free
    if not any(absorbed or block.learned for block in held):
        return scales
    learned = choose_scales(fitting)
    taus = {block.name: learned.taus[block.name] for block in held if block.learned}
    weight = max(learned.sigma, fitting.floor) ** (1 + model.likelihood.quadratic)
    return scales._replace(taus=taus, held_weight=weight if absorbed else 1.0)


def _noise_under_penalty(fitting: Fitting) -> Scales:
    """σ is fixed, or 1, or estimated without the penalty."""
    model, free = fitting.model, fitting.model.assumptions.free
    scales = _stated(model)
    if model.likelihood.scale_free and "sigma" in free:
        return scales
    if fitting.perfect:
        scales = _at_zero(fitting, scales)
    elif free.keys() & {"sigma", "nu"}:
        refuse_ties(model)
        tall = model.problem.count > 2 * model.problem.width
        scales = _joint(fitting, penalised=False) if tall else _from_posterior(fitting)
        if not scales.sigma and _on_ties(model):
            scales = _from_posterior(fitting)
    return scales._replace(taus={}, solution=None)


def _on_ties(model: Regression) -> bool:
    """Return whether a σ of zero would be caused by tied responses, not by an exact fit."""
    return bool(model.screening.ties) and not model.likelihood.convex


def _by_median(model: Regression) -> bool:
    tall = model.problem.count > 2 * model.problem.width
    return tall and model.likelihood.scale_from_mad and "sigma" in model.assumptions.free


def _fixed(value: object) -> float | None:
    return value if isinstance(value, float) else None


def _stated(model: Regression) -> Scales:
    """Return the fixed scales. A free σ is 1, and a free ν a first guess."""
    assumed = model.assumptions
    nu = 4.0 if "nu" in assumed.free else _fixed(getattr(assumed.likelihood, "nu", None))
    return Scales(_fixed(assumed.sigma) or 1.0, nu, {})


def _joint(fitting: Fitting, penalised: bool) -> Scales:
    """Fit the weights together with σ and ν, with or without the priors on the weights."""
    model, stated = fitting.model, _stated(fitting.model)
    free, rows, objective = model.assumptions.free, fitting.rows, fitting.objective(stated)
    final = penalised or not (objective.prior or objective.prior_rows)
    if not penalised:
        rows, objective = fitting.plain_rows, objective.unpenalised
    moving, given = np.array(["sigma" in free, "nu" in free]), [stated.sigma, stated.nu or 1.0]
    ceiling = free["sigma"].upper if "sigma" in free else np.inf
    rule = ScaleRule(
        rows, objective, model.likelihood, moving, _by_median(model), fitting.floor, ceiling
    )
    found, logs, drift = best_fixed_point(rule, np.log(given), min(fitting.spread, ceiling))
    if rule.by_median and rule.collapsed(logs) and model.screening.ties:
        # Tied responses have made the median residual zero, though there is noise.
        rule = replace(rule, by_median=False)
        found, logs, drift = best_fixed_point(rule, np.log(given), min(fitting.spread, ceiling))
    if drift:
        warn(
            f"The noise's scales were still changing, by a share of {drift:.1g} a step. "
            "Give the likelihood a fixed scale.",
            ConvergenceWarning,
        )
    found = found if penalised else fitting.widened(found)
    sigma, nu = np.where(moving, np.exp(logs), given).tolist()
    sigma = 0.0 if rule.collapsed(logs) else sigma
    return Scales(sigma, stated.nu and nu, {}, found if final else None, found.theta)


def _from_posterior(fitting: Fitting) -> Scales:
    """Take the free scales from the evidence where that has a closed form, or else from draws."""
    model, stated = fitting.model, _stated(fitting.model)
    if model.assumptions.closed_form:
        from linbayes.inference.analytic.scales.evidence import learned_scales

        learned = learned_scales(model.problem)
        return Scales(learned.pop("sigma", stated.sigma), None, learned)
    from linbayes.inference.modes.scales.medians import median_scales

    try:
        medians = median_scales(model)
    except TiesError:
        raise
    except ImproperPosteriorError:
        # So many rows fit exactly that σ has no posterior, but the mode has a limit.
        if not (limit := _joint(fitting, penalised=False)).sigma:
            return limit
        raise
    return Scales(medians.pop("sigma", stated.sigma), medians.pop("nu", stated.nu), medians)


def _at_zero(fitting: Fitting, scales: Scales) -> Scales:
    """Complete the scales of a fit with σ = 0; a free τ is the most likely for its weights."""
    model, scales = fitting.model, scales._replace(sigma=0.0)
    if fitting.perfect and model.likelihood.nu_prior:
        exact = Residuals(np.zeros(1), np.array([float(model.problem.count)]))
        logs = most_likely(model.likelihood, exact, np.log([1, 4]), np.array([False, True]), 1.0)
        scales = scales._replace(nu=float(np.exp(logs[1])))
    if not model.assumptions.learns_tau:
        return scales
    theta = fitting.mode(scales, None).theta
    blocks = [(block, theta[span]) for block, span in model.problem.blocks if block.learned]
    return scales._replace(taus={block.name: _likeliest_tau(block.prior, u) for block, u in blocks})


def _likeliest_tau(prior: Prior, u: Array) -> float:
    if not u.any():
        return 0.0
    taus = np.abs(u).max() * np.geomspace(1e-6, 1e2, 801)
    return float(taus[np.argmin(prior.loss(u / taus[:, None]).mean(axis=1) + np.log(taus))])
