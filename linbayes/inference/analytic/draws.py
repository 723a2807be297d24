"""Exact posterior draws for Gaussian noise with a flat or normal prior.

The free scales come from their marginal by independence Metropolis, with a proposal so close to it
that the draws are nearly independent. The coefficients are then normal.
"""

from typing import Any

import numpy as np

from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.analytic.conditional import Conditional
from linbayes.inference.analytic.scales.marginal import Evidence, Marginal, log_density, sums_at
from linbayes.inference.analytic.scales.scan import Scan, scan
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compilable, compiled

PILOT = 400
_MOST_STEPS = 30


def draw(
    problem: Problem, draws: int, chains: int, rng: np.random.Generator
) -> tuple[Array, dict[str, Array]]:
    """Return θ as (chain, draw, size), and each free scale as (chain, draw)."""
    marginal = Marginal.of(problem)
    scales = _draw_scales(marginal, draws, chains, rng) if marginal.free else {}
    theta = np.empty((chains, draws, problem.size))
    for chain in range(chains):
        drawn = {name: values[chain, :, None] for name, values in scales.items()}
        sigma, tau = drawn.get("sigma", marginal.sigma), drawn.get("tau", marginal.tau)
        theta[chain] = Conditional(problem, sigma, tau).draw(draws, rng)
    names = {"sigma": "sigma", "tau": problem.assumptions.blocks[0].name}
    return theta, {names[name]: values for name, values in scales.items()}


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
    proposer = _Proposer(marginal.evidence, grid)
    pilot = proposer.draw(PILOT, rng)
    shares = np.exp(pilot[2] - pilot[2].max())
    shares /= shares.sum()
    steps = steps_for(shares)
    points = np.empty((2, chains, draws))
    for chain, start in enumerate(np.searchsorted(shares.cumsum()[:-1], rng.random(chains))):
        pool = proposer.draw(1 + draws * steps, rng)
        pool[:, 0] = pilot[:, start]
        states = metropolis(pool[2], rng.standard_exponential(draws * steps))
        points[:, chain] = pool[:2].take(states[steps - 1 :: steps], axis=1)
    scales = {"sigma": points[1], "tau": points[0] + points[1]}
    return {name: np.exp(scales[name]) for name in marginal.free}


class _Proposer:
    """Proposes ρ from the scan's interpolated density, then log σ from a t about its mode."""

    def __init__(self, evidence: Evidence, grid: Scan) -> None:
        mass = grid.height + np.log(grid.width)
        self.evidence, self.grid = evidence, grid
        self.mass = np.maximum(mass - mass.max(), -600)
        rise = np.diff(self.mass)
        self.rise = np.where(np.abs(rise) < 1e-9, 1e-9, rise)
        self.growth = np.expm1(self.rise)
        cells = np.exp(self.mass[:, :-1]) * np.diff(grid.ratio) * self.growth / self.rise
        self.cumulative = cells.cumsum()

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return three rows: ρ, log σ, and the log of the target's density over the proposal's."""
        chosen = self.cumulative.searchsorted(self.cumulative[-1] * rng.random(size))
        share = np.log1p(rng.random(size) * self.growth.take(chosen)) / self.rise.take(chosen)
        nu = min(3 + self.evidence.rows / 4, 30.0)
        offset = rng.standard_t(nu, size) if np.isnan(self.evidence.sigma_offset) else np.empty(0)
        return _proposals(self.evidence, self.grid, self.mass, chosen, share, offset, nu)


@compilable
def _between(nodes: Array, cell: int, share: float) -> float:
    return float(nodes[cell] + share * (nodes[cell + 1] - nodes[cell]))


@compiled
def _proposals(
    evidence: Evidence, grid: Scan, mass: Array, chosen: Any, share: Array, offset: Array, nu: float
) -> Array:
    """Place each proposal a share of the way across its cell, and `offset` widths from the mode."""
    out = np.empty((3, chosen.size))
    for i in range(chosen.size):
        own, cell = divmod(chosen[i], grid.ratio.size - 1)
        ratio, proposal = _between(grid.ratio, cell, share[i]), -np.inf
        log_sigma = evidence.sigma_offset + evidence.sigma_slope * ratio
        if offset.size:
            log_sigma = _between(grid.centre[own], cell, share[i])
            log_sigma += offset[i] * _between(grid.width[own], cell, share[i])
        for peak in range(len(mass)):
            part = _between(mass[peak], cell, share[i])
            if offset.size:
                width = _between(grid.width[peak], cell, share[i])
                z = (log_sigma - _between(grid.centre[peak], cell, share[i])) / width
                part -= np.log(width) + (nu + 1) / 2 * np.log(1 + z * z / nu)
            proposal = np.logaddexp(proposal, part) if peak else part
        weight = log_density(evidence, sums_at(evidence, ratio), log_sigma) - proposal
        out[0, i], out[1, i], out[2, i] = ratio, log_sigma, -np.inf if np.isnan(weight) else weight
    return out


def steps_for(shares: Array, repeats: float = 0.05) -> int:
    """Return how many Metropolis steps per draw keep the ESS above 1/(1 + 2·repeats) of them."""
    count, shares = len(shares), np.sort(shares[shares > 0])
    moves = (np.cumsum(shares) / shares + np.arange(len(shares))[::-1]) / count
    for steps in range(1, _MOST_STEPS):
        stays = (1 - moves) ** steps
        if shares @ (stays / (1 - stays)) < repeats:
            return steps
    return _MOST_STEPS


@compiled
def metropolis(weights: Array, exponentials: Array) -> Any:
    """Start at the first of some log weights, propose each of the others, and list the states."""
    state, states = 0, np.empty(exponentials.size, np.int64)
    for i in range(exponentials.size):
        if weights[i + 1] + exponentials[i] > weights[state]:
            state = i + 1
        states[i] = state
    return states
