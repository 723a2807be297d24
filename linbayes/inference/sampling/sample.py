"""The front door for posterior draws: it picks an engine, and runs it until it has converged."""

import numpy as np

from linbayes.inference.alerts import warn_if_unreliable
from linbayes.inference.posterior import Posterior
from linbayes.models.arguments import choice, count
from linbayes.models.regression import Regression, check_model
from linbayes.runtime import single_threaded_blas

type Seed = int | np.random.Generator | np.random.SeedSequence | None

_MOST_VALUES = 1_000_000_000


def sample(
    model: Regression,
    draws: int = 1000,
    chains: int = 4,
    seed: Seed = None,
    sampler: str = "auto",
    progressbar: bool = True,
    *,
    threads: int | None = None,
) -> Posterior:
    """Draw from the model's posterior.

    Parameters
    ----------
    model : Regression
    draws : int
        The draws kept from each chain. The fast route warms up and thins by itself, until R̂ is
        below 1.01 and the ESS above 400, and warns if it does not get there.
    chains : int
    seed : int or Generator, optional
        The same seed gives the same draws, whatever `threads` is.
    sampler : "auto" or "nuts"
        "auto" takes the fastest method whose stationary distribution is exactly the posterior;
        `post.sampler` names it. "nuts" samples `model.to_pymc()` with nutpie.
    progressbar : bool
        Whether a run that lasts over two seconds shows a bar.
    threads : int, optional
        How many chains run at once; by default one for each core.

    Examples
    --------
    >>> import linbayes as lb
    >>> model = lb.Regression([1, 2, 3, 4, 5], [2.1, 3.9, 6.2, 7.8, 10.1], likelihood=lb.Laplace())
    >>> lb.sample(model, seed=1).draws["w"].shape
    (4, 1000, 1)
    """
    check_model(model)
    draws, chains = count("draws", draws, 4), count("chains", chains)
    threads = None if threads is None else count("threads", threads)
    choice("sampler", sampler, "auto", "nuts")
    if draws * chains * model.problem.size > _MOST_VALUES:
        raise ValueError(
            f"{chains} chains of {draws:,} draws of {model.problem.size:,} coefficients pass the "
            f"limit of {_MOST_VALUES:,} values. Ask for fewer draws."
        )
    if sampler == "nuts":
        from linbayes.inference.nuts import sample_nuts

        posterior = sample_nuts(model, draws, chains, seed, progressbar, threads)
    else:
        posterior = sample_fast(model, draws, chains, seed, progressbar, threads)
    warn_if_unreliable(posterior)
    return posterior


def sample_fast(
    model: Regression, draws: int, chains: int, seed: Seed, progressbar: bool, threads: int | None
) -> Posterior:
    """Draw by the exact fast route, with no warnings."""
    rng = np.random.default_rng(seed)
    with single_threaded_blas():
        if model.assumptions.closed_form:
            from linbayes.inference.analytic.draws import draw

            return Posterior.from_theta(model, *draw(model.problem, draws, chains, rng), "spectral")
        from linbayes.inference.sampling.driver import run_chains

        return run_chains(model, draws, rng.spawn(chains), progressbar, threads)
