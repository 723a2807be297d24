"""Choose an engine from the model's structure, and thin its chains until they have converged."""

from collections.abc import Sequence

import numpy as np

from linbayes.inference.posterior import Posterior
from linbayes.inference.sampling.chains import Chains
from linbayes.inference.sampling.markov import MarkovSampler
from linbayes.inference.sampling.resampling import POOR_ACCEPTANCE, ResamplingSampler
from linbayes.inference.sampling.state import SCALES
from linbayes.inference.subsample import subsample
from linbayes.models.regression import Regression
from linbayes.runtime import progress

# With this many rows for each coefficient, a robust posterior is near enough to Gaussian.
_TALL = 400
# Chunked rows of up to this many cells (40 MB) are simply gathered.
_GATHERED_CELLS = 5_000_000


def _warm_engine(model: Regression, chains: Chains) -> MarkovSampler | ResamplingSampler:
    problem, rows = model.problem, model.data.rows
    if model.likelihood.quadratic:
        design, response = problem.reduced
    else:
        fits = rows.in_memory or problem.count * problem.size <= _GATHERED_CELLS
        if not fits or problem.count >= max(_TALL * problem.size, 5000):
            tall = ResamplingSampler(chains, rows)
            tall.warm_up()
            if not fits or tall.acceptance >= POOR_ACCEPTANCE:
                return tall
        if rows.in_memory:
            design, response = problem.standardize(rows.whole("Sampling"))
        else:
            design, response, _ = subsample(rows, problem, problem.count, 0)
    engine = MarkovSampler(chains, design, response, problem.count)
    engine.warm_up()
    return engine


def run_chains(
    model: Regression,
    draws: int,
    rngs: Sequence[np.random.Generator],
    progressbar: bool,
    threads: int | None,
) -> Posterior:
    """Warm up, then draw; double the thinning while the diagnostics fall short, up to a bound."""
    problem, free = model.problem, model.assumptions.free
    # Short runs cannot show R̂ < 1.01 or an ESS of 400 however well they mix.
    least_ess = min(450, draws * len(rngs) / 5)
    most_r_hat = 1 + max(0.009, 9 / draws)
    with progress("Sampling", None, " iterations", progressbar) as bar:
        engine = _warm_engine(model, Chains(problem, free, rngs, threads, bar))
        thin, trace = 1, engine.draw(draws, 1)
        while True:
            theta, logs = np.split(trace, [problem.size], axis=-1)
            scales = {name: np.exp(logs[..., SCALES.index(name)]) for name in free}
            posterior = Posterior.from_theta(model, theta, scales, engine.name)
            found = posterior.diagnostics
            ess, r_hat = min(found.ess_bulk.min(), found.ess_tail.min()), found.r_hat.max()
            if not (ess < least_ess or r_hat > most_r_hat) or thin >= engine.most_thinning:
                break
            thin *= 2
            if r_hat > 10 * most_r_hat - 9:
                engine.restart(trace)
                trace = engine.draw(draws, thin)
            else:
                kept = trace[:, (draws + 1) % 2 :: 2]
                trace = np.concatenate([kept, engine.draw(draws - kept.shape[1], thin)], axis=1)
    if isinstance(engine, ResamplingSampler):
        engine.warn_if_poor()
    return posterior
