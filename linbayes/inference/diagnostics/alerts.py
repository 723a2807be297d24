"""Warnings about a `Posterior`: chains that have not converged, and a σ inflated by outliers.

The limits on R̂ and the effective sample size are in `convergence`, as samplers stop by them too.
"""

from typing import Any

import numpy as np
from scipy import special

from linbayes.exceptions import ConvergenceWarning, DataWarning, warn
from linbayes.inference.diagnostics.capture import warn_if_captured
from linbayes.inference.diagnostics.rhat_ess import LEAST_ESS, R_HAT_LIMIT
from linbayes.runtime import Array

_FALSE_ALARMS = 0.01
_INFLATION = 2.0


def warn_if_unreliable(post: Any) -> None:
    """Warn of poor convergence, and of a fit that ties or outliers decide."""
    if message := convergence_faults(post):
        warn(message, ConvergenceWarning)
    warn_if_captured(post.model, post.point)
    if message := _inflated_sigma(post):
        warn(message, DataWarning)


def _r_hat_limit(post: Any) -> Array:
    """Return 1.01, or what chance gives the largest of so many parameters in a healthy run.

    Among m split chains that agree, ESS·(R̂² − 1)·(m − 1)/m is about χ² on m − 1 degrees of
    freedom. A low ESS is reported anyway, so it buys no allowance.
    """
    ess = np.minimum(post.diagnostics.ess_bulk, post.diagnostics.ess_tail)
    halves = 2 * len(post.working)
    chance = special.chdtri(halves - 1, _FALSE_ALARMS / (2 * len(ess))) * halves / (halves - 1)
    return np.asarray(np.maximum(R_HAT_LIMIT, np.sqrt(1 + chance / np.maximum(ess, LEAST_ESS))))


def convergence_faults(post: Any) -> str:
    """Say what is wrong with the chains and what to do about it; nothing if they are healthy."""
    bulk, tail, r_hat = post.diagnostics
    ess, labels, length = np.minimum(bulk, tail), post.labels, post.working.shape[1]
    if length < 4:
        return f"{length} draws a chain are too few to judge convergence. Use draws=1000."
    if (stuck := np.isnan(r_hat)).any():
        return (
            f"The draws of {labels[stuck.argmax()]} never move, or are not finite, so the result "
            "cannot be trusted. Look for a perfect fit or extreme values in the data."
        )
    faults, remedies = [], []
    if (apart := r_hat > _r_hat_limit(post)).any():
        worst = np.where(apart, r_hat, 0).argmax()
        faults.append(
            f"R-hat is {r_hat[worst]:.3f} for {labels[worst]} (it should be below {R_HAT_LIMIT})"
        )
    if ess.min() < LEAST_ESS:
        faults.append(
            f"the effective sample size (ESS) is {ess.min():.0f} for {labels[ess.argmin()]} "
            f"(it should be above {LEAST_ESS})"
        )
    if faults:
        needed = 1000 * np.ceil(length * np.clip(1.5 * LEAST_ESS / ess.min(), 2, 20) / 1000)
        remedies.append(
            f"Sample again with draws={needed:.0f}. If the chains still disagree, the posterior "
            "may have several modes: look at lb.plots.traces, and fix a scale or tighten its prior."
        )
    if divergences := np.count_nonzero(post.stats.get("diverging", 0)):
        faults.append(f"there were {divergences} divergences")
        remedies.append(
            'To be rid of divergences, use sampler="auto" in place of NUTS, or give the scales '
            "tighter priors."
        )
    return (
        f"The draws are not reliable: {'; '.join(faults)}. {' '.join(remedies)}" if faults else ""
    )


def _inflated_sigma(post: Any) -> str:
    """Say so if gross outliers have stretched a σ that has no default bound against them."""
    outliers, model = post.model.screening.outliers, post.model
    if outliers is None or outliers.bulk_sigma is None or "sigma" not in post.scale_draws:
        return ""
    if (sigma := float(np.median(post.scale_draws["sigma"]))) <= _INFLATION * outliers.bulk_sigma:
        return ""
    remedy = "Leave out the likelihood's scale, or use" if model.likelihood.scale else "Use"
    return (
        f"sigma is {sigma:.3g}, but without {outliers.count:,} gross outliers it would be at most "
        f"{outliers.bulk_sigma:.3g}, so every interval is inflated. {remedy} "
        "likelihood=lb.StudentT(), which discounts them."
    )
