"""Choose a sampler from the model's structure, and thin its chains until they have converged."""

from collections.abc import Iterator, Sequence

import numpy as np

from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.diagnostics.rhat_ess import LEAST_ESS, R_HAT_LIMIT
from linbayes.inference.results.draws import Draws
from linbayes.inference.sampling import dual, markov
from linbayes.inference.sampling.chains import Chains, named_scales
from linbayes.inference.sampling.dual import DualSampler
from linbayes.inference.sampling.groups import sampler as grouped
from linbayes.inference.sampling.groups.sampler import GroupedSampler
from linbayes.inference.sampling.importance import independence, resampling
from linbayes.inference.sampling.importance.pools import POOR_ACCEPTANCE, PoolSampler
from linbayes.inference.sampling.markov import MarkovSampler, Observations
from linbayes.models.data.rows import MemoryRows, Rows
from linbayes.models.data.subsample import gather
from linbayes.models.regression import Regression
from linbayes.progress import progress
from linbayes.runtime import Array

# With this many rows for each coefficient, a likelihood may be near enough to Gaussian.
TALL = 60
# Chunked rows of up to this many cells (40 MB) are simply gathered.
_GATHERED_CELLS = 5_000_000
# So are those of up to this many (200 MB), if passes over them have failed.
_RESCUED_CELLS = 25_000_000
# Runs stop a little inside the limits at which a warning is raised.
_ENOUGH_ESS = 1.125 * LEAST_ESS
_R_HAT_EXCESS = 0.9 * (R_HAT_LIMIT - 1)

type Sampler = MarkovSampler | PoolSampler | GroupedSampler | DualSampler


def _observations(model: Regression, rows: Rows) -> Observations:
    problem = model.problem
    if model.likelihood.quadratic:
        return Observations(problem, *problem.reduced, problem.count)
    batch = gather(rows, "Gathering").dense
    return Observations(problem, *problem.standardize(batch), problem.count)


def _samplers(model: Regression, chains: Chains) -> Iterator[tuple[Sampler, Array]]:
    """Yield the samplers that suit the model, with their positions, the fastest first."""
    problem, rows = model.problem, model.data.rows
    if problem.design.groupings:
        yield grouped.warm_up(chains, rows.whole("Gibbs sampling of group effects"))
        return
    quadratic, cells = model.likelihood.quadratic, problem.count * problem.size
    if not (quadratic or rows.in_memory) and cells <= _GATHERED_CELLS:
        rows = MemoryRows(gather(rows, "Gathering"))
    if (quadratic or rows.in_memory) and (found := independence.warm_up(chains, rows)):
        yield found
    if not quadratic and (not rows.in_memory or problem.count >= max(TALL * problem.size, 3000)):
        tall, positions = resampling.warm_up(chains, rows)
        last = not rows.in_memory and cells > _RESCUED_CELLS
        if last or tall.acceptance >= 2 * POOR_ACCEPTANCE:
            yield tall, positions
        if last:
            return
    data = _observations(model, rows)
    if dual.suits(problem) and (wide := dual.warm_up(chains, data)):
        yield wide
    yield markov.warm_up(chains, data)


def _posterior(model: Regression, sampler: Sampler, trace: Array, thin: int) -> Draws:
    theta = trace[..., : model.problem.size]
    if isinstance(sampler, GroupedSampler):
        scales, effects = sampler.reported(trace)
    else:
        scales, effects = named_scales(model.problem, trace), []
    return Draws.from_theta(model, theta, scales, sampler.name, {"thinning": thin}, effects)


def _draw(sampler: Sampler, positions: Array, draws: int, thin: int) -> tuple[Sampler, Array]:
    """Draw, as a phase of its own. Resampling counts the proposals that it scores instead."""
    total = None if isinstance(sampler, PoolSampler) else draws * thin
    sampler.chains.bar.restart("Sampling" + f", thinned by {thin}" * (thin > 1), total)
    return sampler.draw(positions, draws, thin)


def _converge(
    model: Regression, sampler: Sampler, positions: Array, draws: int
) -> tuple[Sampler, Draws, bool]:
    """Draw, and double the thinning while the diagnostics fall short, up to the sampler's bound."""
    thin = 1
    sampler, trace = _draw(sampler, positions, draws, thin)
    # Short runs cannot meet those limits however well they mix, so they get looser ones.
    least_ess, excess = min(_ENOUGH_ESS, draws * len(trace) / 5), max(_R_HAT_EXCESS, 9 / draws)
    while True:
        posterior = _posterior(model, sampler, trace, thin)
        found = posterior.diagnostics
        ess, r_hat = min(found.ess_bulk.min(), found.ess_tail.min()), found.r_hat.max()
        converged = draws < 20 or bool(ess >= least_ess and r_hat <= 1 + excess)
        # After several retunings, the ESS grows no faster than the thinning, as a rule.
        hopeless = thin >= 16 and ess > 0 and not sampler.can_thin(int(thin * least_ess / ess / 4))
        if converged or hopeless or not sampler.can_thin(2 * thin):
            return sampler, posterior, converged
        thin *= 2
        if isinstance(sampler, MarkovSampler):
            sampler = sampler.crossing_modes(trace)
        if r_hat > 1 + 10 * excess:
            sampler.chains.bar.restart("Tuning again")
            sampler, positions = sampler.retune(trace)
            sampler, trace = _draw(sampler, positions, draws, thin)
        else:
            kept = trace[:, (draws + 1) % 2 :: 2]
            sampler, more = _draw(sampler, trace[:, -1], draws - kept.shape[1], thin)
            trace = np.concatenate([kept, more], axis=1)


def burn_in(
    model: Regression, draws: int, rngs: Sequence[np.random.Generator], threads: int | None
) -> Draws:
    """Return up to some draws from where the scales stop drifting, with no check of convergence."""
    with progress("Setting the scales", None, " iterations") as bar:
        data, chains = (
            _observations(model, model.data.rows),
            Chains(model.problem, rngs, threads, bar),
        )
        trace = markov.find_modes(chains, data, np.ones(len(data.rows)))[2][0][:, -draws:]
    scales = named_scales(model.problem, trace)
    return Draws.from_theta(model, trace[..., : model.problem.size], scales, "burn-in")


def run_chains(
    model: Regression,
    draws: int,
    rngs: Sequence[np.random.Generator],
    threads: int | None,
) -> Draws:
    """Return the draws of the first sampler that converges, or else of the last."""
    with progress("Warming up", None, " iterations") as bar:
        for tuned, positions in _samplers(model, Chains(model.problem, rngs, threads, bar)):
            sampler, posterior, converged = _converge(model, tuned, positions, draws)
            poor = isinstance(sampler, PoolSampler) and sampler.acceptance < POOR_ACCEPTANCE
            if converged and not poor:
                break
            bar.restart("Warming up another sampler")
    if poor:
        message = (
            f"Acceptance is poor (under {POOR_ACCEPTANCE:.0%} of the proposals counted): the "
            "posterior is far from Gaussian, as with many tied responses or few rows for each "
            "column. Fit rows held in memory, which allows Hamiltonian moves."
        )
        # A surrogate that has missed the posterior gives draws that are not even near it.
        if isinstance(sampler, PoolSampler) and not sampler.is_usable:
            raise ValueError(message)
        warn(message, ConvergenceWarning)
    return posterior
