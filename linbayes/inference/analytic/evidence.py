"""The scales at the global maximum of evidence × hyperprior."""

from dataclasses import replace

import numpy as np

from linbayes.inference.analytic.marginal import Marginal
from linbayes.inference.analytic.scan import scan
from linbayes.models.hyperpriors import Hyperprior
from linbayes.models.problem import Problem
from linbayes.runtime import Array


def best_scales(problem: Problem, hyperpriors: bool = True) -> tuple[float, float | None]:
    """Return (σ, τ), the free ones maximising evidence × hyperprior over (log σ, log τ).

    Under a flat prior τ is None, and σ maximises the evidence alone, as both do with
    `hyperpriors=False`. A maximum that is only reached in the limit gives a scale of 0: σ for
    rows that fit exactly, and a free τ as well for a constant response.
    """
    marginal = Marginal.of(problem, hyperpriors and problem.assumptions.tau is not None)
    spectrum = marginal.spectrum
    if marginal.tau is None and marginal.free and not (spectrum.rss and problem.anchor):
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
    starts = (np.array([ratio[node], centre[row, node]]) for row, node in np.argwhere(tops))
    summit, point = max((_polish(marginal, start) for start in starts), key=lambda top: top[0])
    vanished = {}
    if not marginal.hyperpriors:
        # The evidence alone levels off towards τ = 0 and σ = 0, and may be greatest there.
        for end, name in ((-1, "sigma"), (0, "tau")):
            row = height[:, end].argmax()
            if height[row, end] > summit - 1e-7:
                summit, point = height[row, end], np.array([ratio[end], centre[row, end]])
                vanished = {name: 0.0}
    return {"sigma": float(np.exp(point[1])), "tau": float(np.exp(point.sum()))} | vanished


def _polish(marginal: Marginal, point: Array) -> tuple[float, Array]:
    """Return the height and the (ρ, log σ) of the nearby peak, by Newton's method."""
    moves = np.eye(2)
    if len(marginal.free) == 1:
        moves = np.array([[1.0, -1.0 if "sigma" in marginal.free else 0.0]])
    # An imaginary step gives gradients exact to rounding; their differences give the Hessian.
    offsets = 1e-6 * np.vstack([np.zeros(2), moves])[:, None] + 1e-30j * moves
    for _ in range(30):
        ratio, log_sigma = (point + offsets).reshape(-1, 2).T
        values = marginal.along(ratio)(log_sigma).reshape(-1, len(moves))
        gradients = values.imag / 1e-30
        curvature = (gradients[0] - gradients[1:]) / 1e-6
        if np.linalg.eigvalsh(curvature + curvature.T)[0] < 1e-7:  # a plateau, not a peak
            break
        step = np.linalg.solve(curvature, gradients[0]) @ moves
        point = point + step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return float(values[0, 0].real), point
