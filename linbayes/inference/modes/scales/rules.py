"""The rules that set the free scales of a mode."""

from dataclasses import replace

import numpy as np

from linbayes.exceptions import ConvergenceWarning, ImproperPosteriorError, warn
from linbayes.inference.analytic.exact_fits import TiesError, refuse_ties
from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.scales.joint import best_fixed_point
from linbayes.inference.modes.scales.noise import ScaleRule
from linbayes.inference.modes.scales.residuals import Residuals, most_likely
from linbayes.models.regression import Regression


def choose_scales(fitting: Fitting) -> Scales:
    """Set each free scale by the first rule of `find_map` that applies."""
    model, free = fitting.model, fitting.model.assumptions.free
    if not free:
        return _stated(model)
    if fitting.perfect:
        return _at_zero(fitting, _stated(model))
    refuse_ties(model)
    if _by_median(model):
        scales = _joint(fitting, penalised=False)
        if scales.sigma and "tau" in free:
            scales = scales._replace(tau=_from_posterior(fitting).tau)
    elif model.problem.count > model.problem.size and "tau" not in free:
        scales = _joint(fitting, penalised=True)
    else:
        scales = _from_posterior(fitting)
    if not scales.sigma and _on_ties(model):
        scales = _from_posterior(fitting)
    return scales if scales.sigma else _at_zero(fitting, scales)


def penalised_scales(fitting: Fitting) -> Scales:
    """Return the scales that go with a penalty: σ is fixed, or 1, or estimated without it."""
    model, free = fitting.model, fitting.model.assumptions.free
    scales = _stated(model)
    if model.likelihood.scale_free and "sigma" in free:
        return scales._replace(tau=None)
    if fitting.perfect:
        scales = _at_zero(fitting, scales)
    elif free.keys() & {"sigma", "nu"}:
        refuse_ties(model)
        tall = model.problem.count > 2 * model.problem.width
        scales = _joint(fitting, penalised=False) if tall else _from_posterior(fitting)
        if not scales.sigma and _on_ties(model):
            scales = _from_posterior(fitting)
    return scales._replace(tau=None, solution=None)


def _on_ties(model: Regression) -> bool:
    """Return whether a σ of zero would be caused by tied responses, not by an exact fit."""
    return bool(model.screening.ties) and not model.likelihood.convex


def _by_median(model: Regression) -> bool:
    tall = model.problem.count > 2 * model.problem.width
    return tall and model.likelihood.scale_from_mad and "sigma" in model.assumptions.free


def _fixed(value: object) -> float | None:
    return value if isinstance(value, float) else None


def _stated(model: Regression) -> Scales:
    """Return the fixed scales. A free σ is 1, a free ν a first guess, and a free τ None."""
    assumed = model.assumptions
    nu = 4.0 if "nu" in assumed.free else _fixed(getattr(assumed.likelihood, "nu", None))
    return Scales(_fixed(assumed.sigma) or 1.0, nu, _fixed(assumed.tau))


def _joint(fitting: Fitting, penalised: bool) -> Scales:
    """Fit the weights together with σ and ν, with or without the priors on the weights."""
    model, stated = fitting.model, _stated(fitting.model)
    free, rows, objective = model.assumptions.free, fitting.rows, fitting.objective(stated)
    final = penalised or (
        not (model.prior.proper and model.problem.width) and not objective.prior_rows
    )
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
    return Scales(sigma, stated.nu and nu, stated.tau, found if final else None, found.theta)


def _from_posterior(fitting: Fitting) -> Scales:
    """Take the free scales from the evidence where that has a closed form, or else from draws."""
    model = fitting.model
    if model.assumptions.closed_form:
        from linbayes.inference.analytic.evidence import best_scales

        sigma, tau = best_scales(model.problem)
        return Scales(float(sigma), None, None if tau is None else float(tau))
    from linbayes.inference.modes.scales.medians import median_scales

    stated = _stated(model)
    try:
        medians = median_scales(model)
    except TiesError:
        raise
    except ImproperPosteriorError:
        # So many rows fit exactly that σ has no posterior, but the mode has a limit.
        if not (limit := _joint(fitting, penalised=False)).sigma:
            return limit
        raise
    sigma = medians.get("sigma", stated.sigma)
    return Scales(sigma, medians.get("nu", stated.nu), medians.get("tau", stated.tau))


def _at_zero(fitting: Fitting, scales: Scales) -> Scales:
    """Complete the scales of a fit with σ = 0; a free τ is the most likely for its weights."""
    model, scales = fitting.model, scales._replace(sigma=0.0)
    if fitting.perfect and model.likelihood.nu_prior:
        exact = Residuals(np.zeros(1), np.array([float(model.problem.count)]))
        logs = most_likely(model.likelihood, exact, np.log([1, 4]), np.array([False, True]), 1.0)
        scales = scales._replace(nu=float(np.exp(logs[1])))
    if "tau" not in model.assumptions.free:
        return scales
    u = fitting.mode(scales, None).theta[model.problem.first :]
    if not u.any():
        return scales._replace(tau=0.0)
    taus = np.abs(u).max() * np.geomspace(1e-6, 1e2, 801)
    costs = model.prior.loss(u / taus[:, None]).mean(axis=1) + np.log(taus)
    return scales._replace(tau=float(taus[np.argmin(costs)]))
