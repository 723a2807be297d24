"""Warnings about a posterior that should not be taken as it is."""

from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy import special

from linbayes.exceptions import ConvergenceWarning, DataWarning, warn
from linbayes.inference import scores
from linbayes.inference.posterior import Posterior
from linbayes.models.families.base import Likelihood
from linbayes.models.rows import Block
from linbayes.runtime import Array

_R_HAT = 1.01
_ESS = 400
_FALSE_ALARMS = 0.01
_ROWS_EXAMINED = 2_000
_INFLATION = 3.0


def warn_if_unreliable(post: Posterior) -> None:
    """Warn of poor convergence, and of a σ that outliers have inflated."""
    if message := convergence_faults(post):
        warn(message, ConvergenceWarning)
    if message := _inflated_sigma(post):
        warn(message, DataWarning)


def _r_hat_limit(post: Posterior) -> Array:
    """Return 1.01, or what chance gives the largest of so many parameters in a healthy run.

    Among m split chains that agree, ESS·(R̂² − 1)·(m − 1)/m is about χ² on m − 1 degrees of
    freedom. A low ESS is reported anyway, so it buys no allowance.
    """
    ess = np.minimum(post.diagnostics.ess_bulk, post.diagnostics.ess_tail)
    halves = 2 * len(post.working)
    chance = special.chdtri(halves - 1, _FALSE_ALARMS / (2 * len(ess))) * halves / (halves - 1)
    return np.asarray(np.maximum(_R_HAT, np.sqrt(1 + chance / np.maximum(ess, _ESS))))


def convergence_faults(post: Posterior) -> str:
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
        faults.append(f"R-hat is {r_hat[worst]:.3f} for {labels[worst]} (it should be below 1.01)")
    if ess.min() < _ESS:
        faults.append(
            f"the effective sample size (ESS) is {ess.min():.0f} for {labels[ess.argmin()]} "
            f"(it should be above {_ESS})"
        )
    if faults:
        needed = 1000 * np.ceil(length * np.clip(1.5 * _ESS / ess.min(), 2, 20) / 1000)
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


@lru_cache(maxsize=32)
def _own_mad(likelihood: Likelihood) -> float:
    return scores.mad(likelihood.draw(np.random.default_rng(0), 4_000))


def _some_residuals(working: Array, block: Block) -> tuple[Array, Array]:
    """Return the weighted residuals of a random few rows, and the keys that chose them."""
    rows = len(block.y)
    rng = np.random.default_rng(rows)
    kept = min(rows, _ROWS_EXAMINED)
    chosen: Any = rng.choice(rows, kept, replace=False)
    residuals = scores.residuals(working, block.take(chosen))
    # The smallest arrivals of a process whose rate is the row count, so that merging is fair.
    return residuals, rng.standard_exponential(kept).cumsum() / rows


def _merge(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
    residuals, keys = np.append(left[0], right[0]), np.append(left[1], right[1])
    kept = np.argsort(keys)[:_ROWS_EXAMINED]
    return residuals[kept], keys[kept]


def _inflated_sigma(post: Posterior) -> str:
    """Say so if exponential tails have had to stretch σ far beyond the bulk of the residuals."""
    likelihood, rows = post.model.likelihood, post.model.data.rows
    slopes = np.abs(likelihood.tail_slopes)
    if "sigma" not in post.scales or not (np.isfinite(slopes) & (slopes > 0)).all():
        return ""
    pick = partial(_some_residuals, post.working.mean(axis=(0, 1)))
    if rows.in_memory:
        residuals, _ = pick(rows.whole("Checking the residuals"))
    else:
        residuals, _ = rows.reduce(pick, _merge, "Checking the residuals")
    if "nu" in post.scales:
        likelihood = likelihood.given(float(np.median(post.scales["nu"])))
    sigma, mad = float(np.median(post.scales["sigma"])), scores.mad(residuals)
    implied = mad / _own_mad(likelihood)
    # A few rows, or few for each coefficient, can have a small MAD by chance.
    spare = max(post.model.problem.count - post.model.problem.size, 1)
    if sigma <= _INFLATION * (1 + 10 / spare) * implied:
        return ""
    # The best σ has mean(z·loss′(z)) = 1. If the bulk of the rows gives most of that, the noise
    # merely has another shape than the density, as is usual for an extreme quantile.
    z = np.clip(residuals, *(np.median(residuals) + np.array([-10, 10]) * mad)) / sigma
    if np.mean(z * likelihood.slope(z)) > 0.5:
        return ""
    return (
        f"sigma is {sigma:.3g}, but the residuals' MAD of {mad:.3g} implies about {implied:.3g}. "
        f"Under {type(likelihood).__name__} noise a few gross outliers inflate sigma and every "
        "interval. Use likelihood=lb.StudentT(), which discounts them, or fix the scale."
    )
