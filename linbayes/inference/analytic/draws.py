"""Exact posterior draws for Gaussian noise with a flat or normal prior.

The free scales come from their marginal by independence Metropolis, with a proposal so close to it
that the draws are nearly independent. The coefficients are then normal.
"""

import numpy as np
from scipy import special

from linbayes.exceptions import ConvergenceWarning, ImproperPosteriorError, warn
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.analytic.marginal import Marginal
from linbayes.inference.analytic.scan import Scan, scan
from linbayes.models.problem import Problem
from linbayes.runtime import Array

_PILOT = 400
_MOST_STEPS = 30


def draw(
    problem: Problem, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Return θ as (chain, draw, size), and each free scale as (chain, draw)."""
    marginal = Marginal.of(problem)
    if marginal.collapses:
        constant = not problem.summary.plain.sd[-1]
        fault = "is constant" if constant else "is fitted exactly by the columns"
        raise ImproperPosteriorError(
            f"The response {problem.design.response!r} {fault}, so the posterior of sigma is "
            "improper: it piles up at 0. Fix the noise, as in lb.Gaussian(scale=0.1), or use "
            "lb.find_map for the exact fit."
        )
    scales = _draw_scales(marginal, draws, chains, rng) if marginal.free else {}
    theta = np.empty((chains, draws, problem.size))
    for chain in range(chains):
        drawn = {name: values[chain, :, None] for name, values in scales.items()}
        sigma, tau = drawn.get("sigma", marginal.sigma), drawn.get("tau", marginal.tau)
        theta[chain] = Conditional(problem, sigma, tau).draw(draws, rng)
    return theta, scales


def _draw_scales(
    marginal: Marginal, draws: int, chains: int, rng: np.random.Generator
) -> dict[str, Array]:
    grid = scan(marginal)
    if grid.height[:, [0, -1]].max() > grid.height.max() - 7:
        warn(
            "The posterior of a scale spreads over more than 40 orders of magnitude, and is cut "
            "off there. Give it a hyperprior with less mass near 0, such as the default.",
            ConvergenceWarning,
        )
    pilot, pilot_weights = _propose(marginal, grid, _PILOT, rng)
    shares = special.softmax(pilot_weights)
    steps = _steps(shares)
    points = np.empty((2, chains, draws))
    for chain, start in enumerate(rng.choice(_PILOT, chains, p=shares)):
        proposals, weights = _propose(marginal, grid, draws * steps, rng)
        states = _metropolis(np.append(pilot_weights[start], weights), rng)[steps - 1 :: steps]
        points[:, chain] = np.column_stack([pilot[:, start], proposals])[:, states]
    scales = {"sigma": np.exp(points[1]), "tau": np.exp(points[0] + points[1])}
    return {name: scales[name] for name in marginal.free}


@np.errstate(all="ignore")
def _propose(
    marginal: Marginal, grid: Scan, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return proposals (ρ, log σ), and the log of target over proposal density at each.

    ρ's log density is linear between the scan's nodes; log σ is Student's t about the crest.
    """
    mass = grid.height + np.log(grid.width)
    mass = np.maximum(mass - mass.max(), -600)
    span, rise = np.diff(grid.ratio), np.diff(mass)
    rise[np.abs(rise) < 1e-9] = 1e-9
    cumulative = np.cumsum(np.exp(mass[:, :-1]) * span * np.expm1(rise) / rise)
    chosen = np.searchsorted(cumulative, cumulative[-1] * rng.random(size))
    peak, cell = np.divmod(chosen, len(span))
    share = np.log1p(rng.random(size) * np.expm1(rise[peak, cell])) / rise[peak, cell]
    ratio = grid.ratio[cell] + share * span[cell]

    def between(nodes: Array) -> Array:
        return np.asarray(nodes[:, cell] + share * np.diff(nodes)[:, cell])

    log_proposal = between(mass)
    if len(marginal.free) == 1:
        log_sigma = marginal.pinned(ratio)
    else:
        nu = min(3 + marginal.count / 4, 30)
        centre, width, own = between(grid.centre), between(grid.width), (peak, np.arange(size))
        log_sigma = centre[own] + width[own] * rng.standard_t(nu, size)
        z = (log_sigma - centre) / width
        log_proposal -= np.log(width) + (nu + 1) / 2 * np.log1p(z * z / nu)
    weights = marginal.along(ratio)(log_sigma) - np.logaddexp.reduce(log_proposal)
    return np.array([ratio, log_sigma]), np.fmax(weights, -np.inf)


def _steps(shares: Array) -> int:
    """Return the Metropolis steps to a draw at which repeats cost about a tenth of the ESS."""
    shares = np.sort(shares[shares > 0])
    moves = (np.cumsum(shares) / shares + np.arange(len(shares))[::-1]) / _PILOT
    for steps in range(1, _MOST_STEPS):
        stays = (1 - moves) ** steps
        if shares @ (stays / (1 - stays)) < 0.05:
            return steps
    return _MOST_STEPS


def _metropolis(weights: Array, rng: np.random.Generator) -> list[int]:
    """Start at the first of some log weights, propose each of the others, and list the states."""
    bars = (weights[1:] + rng.standard_exponential(len(weights) - 1)).tolist()
    values, state, states = weights.tolist(), 0, []
    for proposal, bar in enumerate(bars, 1):
        if bar > values[state]:
            state = proposal
        states.append(state)
    return states
