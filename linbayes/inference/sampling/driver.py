"""Choose an engine from the model's structure, and thin its chains until they have converged."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.results.posterior import Posterior
from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.kernels.state import SCALES
from linbayes.inference.sampling.markov import MarkovSampler
from linbayes.inference.sampling.resampling import POOR_ACCEPTANCE, ResamplingSampler
from linbayes.models.data.subsample import gather
from linbayes.models.regression import Regression
from linbayes.runtime import progress

# With this many rows for each coefficient, a posterior may be near enough to Gaussian.
_TALL = 60
# Chunked rows of up to this many cells (40 MB) are simply gathered.
_GATHERED_CELLS = 5_000_000
# So are those of up to this many (200 MB), if passes over them have failed.
_RESCUED_CELLS = 25_000_000

type Engine = MarkovSampler | ResamplingSampler


def _engines(model: Regression, new_chains: Callable[[], Chains]) -> Iterator[Engine]:
    """Yield the engines that suit the model, warmed up, the fastest first."""
    problem, rows = model.problem, model.data.rows
    if model.likelihood.quadratic:
        design, response = problem.reduced
    else:
        fits = rows.in_memory or problem.count * problem.size <= _GATHERED_CELLS
        if not fits or problem.count >= max(_TALL * problem.size, 3000):
            tall = ResamplingSampler(new_chains(), rows)
            tall.warm_up()
            last = not rows.in_memory and problem.count * problem.size > _RESCUED_CELLS
            if last or tall.acceptance >= 2 * POOR_ACCEPTANCE:
                yield tall
            if last:
                return
        design, response = problem.standardize(gather(rows, "Gathering"))
    engine = MarkovSampler(new_chains(), design, response, problem.count)
    engine.warm_up()
    yield engine


def _converge(model: Regression, engine: Engine, draws: int) -> tuple[Posterior, bool]:
    """Draw, and double the thinning while the diagnostics fall short, up to the engine's bound."""
    thin, trace = 1, engine.draw(draws, 1)
    # Short runs cannot show R̂ < 1.01 or an ESS of 400 however well they mix.
    least_ess, most_r_hat = min(450, draws * len(trace) / 5), 1 + max(0.009, 9 / draws)
    while True:
        theta, logs = np.split(trace, [model.problem.size], axis=-1)
        scales = dict(zip(SCALES, np.exp(logs).transpose(2, 0, 1), strict=True))
        posterior = Posterior.from_theta(model, theta, scales, engine.name, {"thinning": thin})
        found = posterior.diagnostics
        ess, r_hat = min(found.ess_bulk.min(), found.ess_tail.min()), found.r_hat.max()
        converged = draws < 20 or bool(ess >= least_ess and r_hat <= most_r_hat)
        if converged or not engine.can_thin(2 * thin):
            return posterior, converged
        thin *= 2
        if r_hat > 10 * most_r_hat - 9:
            engine.restart(trace)
            trace = engine.draw(draws, thin)
        else:
            kept = trace[:, (draws + 1) % 2 :: 2]
            trace = np.concatenate([kept, engine.draw(draws - kept.shape[1], thin)], axis=1)


def run_chains(
    model: Regression,
    draws: int,
    rngs: Sequence[np.random.Generator],
    progressbar: bool,
    threads: int | None,
) -> Posterior:
    """Return the draws of the first engine that converges, or else of the last."""
    with progress("Sampling", None, " iterations", progressbar) as bar:
        new_chains = partial(Chains, model.problem, model.assumptions.free, rngs, threads, bar)
        for engine in _engines(model, new_chains):
            posterior, converged = _converge(model, engine, draws)
            poor = isinstance(engine, ResamplingSampler) and engine.acceptance < POOR_ACCEPTANCE
            if converged and not poor:
                break
    if poor:
        message = (
            f"Acceptance is poor (under {POOR_ACCEPTANCE:.0%} of the proposals counted): the "
            "posterior is far from Gaussian, as with many tied responses or few rows for each "
            "column. Fit rows held in memory, which allows Hamiltonian moves."
        )
        # A surrogate that has missed the posterior gives draws that are not even near it.
        if isinstance(engine, ResamplingSampler) and not engine.on_target:
            raise ValueError(message)
        warn(message, ConvergenceWarning)
    return posterior
