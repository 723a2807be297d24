"""The scales at the global maximum of evidence × hyperprior."""

from dataclasses import replace
from math import exp

import numpy as np

from linbayes.inference.analytic.exact_fits import fits_exactly
from linbayes.inference.analytic.scales.marginal import Evidence, Marginal, log_density, sums_at
from linbayes.inference.analytic.scales.multiscale import Multiscale
from linbayes.inference.analytic.scales.scan import scan
from linbayes.models.families.hyperpriors import Hyperprior
from linbayes.models.problem import Problem
from linbayes.runtime import compilable, compiled, single_threaded_blas

_STEP = 1e-6
# With less curvature than this, the density has levelled off and has no peak.
_PLATEAU = 5e-8


def learned_scales(problem: Problem, hyperpriors: bool = True) -> dict[str, float]:
    """Return the free scales by name, for any number of blocks, by the rule of `best_scales`."""
    assumed = problem.assumptions
    hyperpriors = hyperpriors and not assumed.restricted
    if len(assumed.blocks) == 1:
        found = dict(
            zip(("sigma", assumed.blocks[0].name), best_scales(problem, hyperpriors), strict=True)
        )
        return {name: float(value or 0) for name, value in found.items() if name in assumed.free}
    evidence = Multiscale(problem)
    with single_threaded_blas():
        if not fits_exactly(problem):
            return evidence.maximise(assumed.sigma, hyperpriors)
        tiny = 1e-10 * (float(problem.summary.weighted.rms[-1]) or 1)
        return {"sigma": 0.0} | evidence.maximise(tiny, hyperpriors)


def best_scales(problem: Problem, hyperpriors: bool = True) -> tuple[float, float | None]:
    """Return (σ, τ), the free ones maximising evidence × hyperprior over (log σ, log τ).

    Under a flat prior τ is None, and σ maximises the evidence alone, as both do with
    `hyperpriors=False`. A maximum that is only reached in the limit gives a scale of 0: σ for
    rows that fit exactly, and a free τ as well for a constant response.
    """
    marginal = Marginal.of(problem, hyperpriors and not problem.assumptions.flat)
    spectrum = marginal.spectrum
    if marginal.tau is None and marginal.free and not (spectrum.rss and problem.prior_rows):
        return float(np.sqrt(spectrum.rss / max(spectrum.spare, 1))), None
    if not marginal.collapses:
        return _maximise(marginal)
    signal = float(np.linalg.norm(spectrum.targets))
    if not isinstance(marginal.tau, Hyperprior):
        return 0.0, marginal.tau
    return 0.0, _maximise(replace(marginal, sigma=1e-20 * signal))[1] if signal else 0.0


def _maximise(marginal: Marginal) -> tuple[float, float | None]:
    best = _highest(marginal) if marginal.free else {}
    sigma = best["sigma"] if isinstance(marginal.sigma, Hyperprior) else marginal.sigma
    return sigma, best["tau"] if isinstance(marginal.tau, Hyperprior) else marginal.tau


def _highest(marginal: Marginal) -> dict[str, float]:
    """Climb every peak of the scan that could be the highest, and return the best one's scales."""
    ratio, centre, height, _ = scan(marginal, depth=1, roughness=4)
    tops = height > height.max() - 1
    tops[:, 1:] &= height[:, 1:] > height[:, :-1]
    tops[:, :-1] &= height[:, :-1] >= height[:, 1:]
    starts = zip(ratio[tops.nonzero()[1]], centre[tops], strict=True)
    best, log_ratio, log_sigma = max(_newton(marginal.evidence, *start) for start in starts)
    vanished = {}
    if not marginal.hyperpriors:
        # The evidence alone levels off towards τ = 0 and σ = 0, and may be greatest there.
        for end, name in ((-1, "sigma"), (0, "tau")):
            row = height[:, end].argmax()
            if height[row, end] > best - 1e-7:
                best, log_ratio, log_sigma = height[row, end], ratio[end], centre[row, end]
                vanished = {name: 0.0}
    return {"sigma": exp(log_sigma), "tau": exp(log_sigma + log_ratio)} | vanished


@compilable
def _gradient(evidence: Evidence, ratio: float, log_sigma: float) -> tuple[float, float, float]:
    """Return the height, its slope in ρ (moving σ too if τ is fixed), and its slope in log σ.

    An imaginary step gives slopes that are exact to rounding.
    """
    nudge = 1e-30j
    along = log_density(
        evidence, sums_at(evidence, ratio + nudge), log_sigma + evidence.sigma_slope * nudge
    )
    across = log_density(evidence, sums_at(evidence, ratio + 0j), log_sigma + nudge)
    return along.real, along.imag / nudge.imag, across.imag / nudge.imag


@compiled
def _newton(evidence: Evidence, ratio: float, log_sigma: float) -> tuple[float, float, float]:
    """Return the height, ρ and log σ of the nearby peak, by Newton's method.

    The negative Hessian is [[a, b], [b, c]], from differences of the gradient.
    """
    height = 0.0
    for _ in range(30):
        height, along, across = _gradient(evidence, ratio, log_sigma)
        moved = _gradient(evidence, ratio + _STEP, log_sigma + evidence.sigma_slope * _STEP)
        a, b, c = (along - moved[1]) / _STEP, 0.0, 1.0
        if np.isnan(evidence.sigma_offset):
            moved = _gradient(evidence, ratio, log_sigma + _STEP)
            b, c = (along - moved[1]) / _STEP, (across - moved[2]) / _STEP
        else:
            across = 0.0
        if not (c > _PLATEAU and a - b * b / c > _PLATEAU):
            break
        step = (along - b * across / c) / (a - b * b / c)
        rise = (across - b * step) / c + evidence.sigma_slope * step
        length = max(abs(step), abs(rise))
        ratio += step / max(1.0, 2 * length)
        log_sigma += rise / max(1.0, 2 * length)
        if length < _STEP:
            break
    return height, ratio, log_sigma
