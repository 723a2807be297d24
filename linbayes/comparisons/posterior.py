"""`check_posterior`: compares a posterior with the closed form, or with another sampler."""

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

import linbayes as lb
from linbayes.arguments import generator
from linbayes.comparisons.closed_form import ClosedForm, QuadratureError
from linbayes.comparisons.moments import Differences, choose_pairs, differences
from linbayes.comparisons.report import Report, Status
from linbayes.comparisons.restated import Restated
from linbayes.inference.diagnostics.rhat_ess import LEAST_ESS, R_HAT_LIMIT
from linbayes.inference.posterior import Posterior
from linbayes.models.regression import Regression, check_model
from linbayes.progress import shows_progress
from linbayes.runtime import Array

# Standard errors stay usable well short of the convergence that `sample` asks for.
_LEAST_ESS, _MOST_R_HAT = LEAST_ESS / 4, 1 + 5 * (R_HAT_LIMIT - 1)
_MOST_DIVERGENT = 0.01
_EXACT_LIMIT = 1e-4
_PLOTTED_POINTS = 120


@shows_progress("Checking")
def check_posterior(
    model: Regression,
    posterior: Any = None,
    *,
    reference: Posterior | None = None,
    draws: int = 1000,
    seed: Any = None,
    progressbar: bool = True,
) -> Report:
    """Check a posterior against the closed form where there is one, and else against NUTS.

    The closed form, for Gaussian noise with a flat or normal prior, is derived afresh and
    integrated over any free σ and τ by quadrature; with several blocks, free scales leave NUTS as
    the reference. Means, spreads and correlations are compared in Monte Carlo standard errors,
    against a limit that gives about one false alarm in 1,000 checks.

    Parameters
    ----------
    model : Regression
        A model with its rows in memory.
    posterior : Posterior or GaussianPosterior, optional
        By default NUTS is checked against the closed form or, if there is none, the fast sampler
        against NUTS. Draws by NUTS without a closed form are checked against the fast sampler. A
        `GaussianPosterior` has no Monte Carlo error, and must match at the scales that it holds.
    reference : Posterior, optional
        Draws to compare with in place of the usual reference.
    draws : int
        The length of each of the four chains of any run that the check makes.
    seed : int or Generator, optional
    progressbar : bool

    Returns
    -------
    Report
        Its table has each variable's mean and sd on both sides, their z, and the z of its worst
        correlation. `linbayes.plots.posterior_check` draws it.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression(range(8), [0.1, 2.1, 3.9, 6.2, 7.8, 10.1, 12.3, 13.9])
    >>> lb.comparisons.check_posterior(model, lb.sample(model, seed=1), seed=2).passed
    True
    """
    check_model(model)
    model.data.rows.whole("check_posterior")
    rng, restate = generator(seed), partial(Restated.of, model, "check_posterior")
    if isinstance(posterior, lb.GaussianPosterior) and reference is None:
        return _check_exact(model, restate(), posterior, rng)
    for name, given in (("posterior", posterior), ("reference", reference)):
        if not isinstance(given, Posterior | None):
            raise TypeError(f"{name} must come from lb.sample, got {type(given).__name__}.")
        if given is not None:
            _same_variables(name, given, model)

    def run(sampler: str) -> Posterior:
        return quiet_sample(model, draws, rng, sampler)

    assumed = model.assumptions
    exact = (
        assumed.closed_form and reference is None and (len(assumed.blocks) == 1 or not assumed.free)
    )
    exact = exact and not model.data.design.groupings
    form = ClosedForm(model, restate(), {}) if exact else None
    posterior = run("nuts" if exact else "auto") if posterior is None else posterior.unadjusted
    varying, free = posterior.varying, np.isin(posterior.labels, [*assumed.free])[posterior.varying]
    ours, labels = posterior.stacked()[..., varying], list(compress(posterior.labels, varying))
    if form is None:
        reference = (reference or run("auto" if posterior.sampler == "nuts" else "nuts")).unadjusted
        theirs = reference.stacked()[..., varying]
        against, doubt = reference.sampler, _fault(reference)
        moments = theirs.mean(axis=(0, 1)), theirs.std(axis=(0, 1))
        arrays = {"draws": ours, "reference": theirs}
    else:
        count = np.clip(10_000_000 // ours.shape[2], 4_000, 20_000)
        try:
            theirs, against, doubt = form.draw(count, rng)[None], "the closed form", ""
        except QuadratureError as error:
            title = f"Posterior by {posterior.sampler} against the closed form"
            table = posterior.summary()[["mean", "sd"]]
            return Report(title, "reference failed", f"The reference failed: {error}.", table)
        moments, arrays = form.moments(), {"draws": ours, **_curves(form, theirs[0])}

    # The scales are compared as logarithms, which are far less skewed.
    with np.errstate(all="ignore"):
        found = differences(_logged(ours, free), _logged(theirs, free))
    own = ours.mean(axis=(0, 1)), ours.std(axis=(0, 1))
    table = _table(labels, own, moments, found, "z")
    worst, size = _worst(found, labels)
    message = (
        f"The largest of {found.size} differences, in {worst}, is {size:.2f} Monte Carlo "
        f"standard errors; the limit is {found.limit:.2f}."
    )
    status: Status = "passed" if size <= found.limit else "failed"
    if status == "failed" and reference is not None:
        doubt = doubt or _fault(reference, most_divergent=0)
    if doubt:
        status = "reference failed"
        message = f"The reference is not reliable ({doubt}), so it cannot judge. Try more draws."
    elif fault := _fault(posterior):
        status, message = "failed", f"The draws are not reliable ({fault}). {message}"
    title = f"Posterior by {posterior.sampler} against {against}"
    return Report(title, status, message, table, arrays)


def quiet_sample(model: Regression, draws: int, seed: Any, sampler: str) -> Posterior:
    """Sample without the usual warnings, for a check that judges the draws itself."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lb.ConvergenceWarning)
        warnings.simplefilter("ignore", lb.DataWarning)
        return lb.sample(model, draws, seed=seed, sampler=sampler, intervals="model")


def _same_variables(name: str, fit: Any, model: Regression) -> None:
    def variables(of: Regression) -> tuple[object, ...]:
        return of.terms, of.data.design.intercept, list(of.assumptions.free)

    if variables(fit.model) != variables(model):
        raise ValueError(f"{name} has other terms or free scales than model. Pass a fit of it.")


def _logged(draws: Array, scales: Any) -> Array:
    return np.log(draws, out=draws.copy(), where=scales)


def _fault(post: Posterior, most_divergent: float = _MOST_DIVERGENT) -> str:
    """Say why standard errors from these draws mean little, if so."""
    ess, _, r_hat = post.diagnostics
    if not (r_hat <= _MOST_R_HAT).all():
        return f"R-hat is {r_hat.max():.3f} for {post.labels[r_hat.argmax()]}"
    if ess.min() < _LEAST_ESS:
        return f"the effective sample size is {ess.min():.0f} for {post.labels[ess.argmin()]}"
    divergences = np.count_nonzero(post.stats.get("diverging", 0))
    return f"{divergences} divergences" if divergences > most_divergent * len(post.flat) else ""


def _curves(form: ClosedForm, draws: Array) -> dict[str, Array]:
    """Return the closed form's marginal densities, over the range of its draws."""
    low, high = np.quantile(draws, [0.001, 0.999], axis=0)
    values = np.linspace(low, high, _PLOTTED_POINTS).T
    density = np.array([form.density(column, row) for column, row in enumerate(values)])
    return {"values": values, "density": density}


def _worst(found: Differences, labels: Sequence[str]) -> tuple[str, float]:
    names = [f"the {kind} of {label}" for kind in ("mean", "spread") for label in labels]
    names += [f"the correlation of {labels[i]} and {labels[j]}" for i, j in found.pairs]
    sizes = np.abs(np.hstack(found[:3]))
    return names[sizes.argmax()], float(sizes.max())


def _table(
    labels: Sequence[str],
    ours: tuple[Array, Array],
    theirs: tuple[Array, Array],
    found: Differences,
    unit: str,
) -> pd.DataFrame:
    worst = np.zeros(len(labels))
    np.fmax.at(worst, found.pairs, np.abs(found.correlation)[:, None])
    columns = {"mean": ours[0], "reference_mean": theirs[0], f"{unit}_mean": found.mean}
    columns |= {"sd": ours[1], "reference_sd": theirs[1], f"{unit}_sd": found.spread}
    return pd.DataFrame(columns | {f"{unit}_correlation": worst}, list(labels))


def _check_exact(
    model: Regression, stated: Restated, exact: Any, rng: np.random.Generator
) -> Report:
    """Compare m_N and S_N with the closed form at the same scales, in standard deviations."""
    if not model.assumptions.closed_form:
        raise ValueError("model has no closed form, so posterior is not a fit of it.")
    _same_variables("posterior", exact, model)
    fixed = {name: float(exact.scales[name]) for name in model.assumptions.variables}
    if not all(fixed.values()):
        raise ValueError("posterior holds a scale at 0, so it has no spread to check.")
    form, labels = ClosedForm(model, stated, fixed), list(exact.mean.index[stated.varying])
    own_mean, own_sd = exact.mean[labels].to_numpy(), exact.sd[labels].to_numpy()
    (mean, sd), cov = form.moments(), exact.cov.loc[labels, labels].to_numpy()
    correlation = form.covariance() / np.outer(sd, sd)
    pairs = choose_pairs(correlation)
    gaps = (cov / np.outer(own_sd, own_sd) - correlation)[*pairs.T]
    # Where the sd is far below the mean, the mean's last digits are all that differs.
    shift = (own_mean - mean) / (sd + 1e-12 / _EXACT_LIMIT * np.abs(mean))
    found = Differences(shift, own_sd / sd - 1, gaps, pairs)
    worst, size = _worst(found, labels)
    return Report(
        "Gaussian posterior against the closed form at its scales",
        "passed" if size <= _EXACT_LIMIT else "failed",
        f"The largest difference, in {worst}, is {size:.2g} sd; the limit is {_EXACT_LIMIT:g}.",
        _table(labels, (own_mean, own_sd), (mean, sd), found, "error"),
        {
            "draws": exact.draw(4000, rng)[labels].to_numpy()[None],
            **_curves(form, form.draw(4000, rng)),
        },
    )
