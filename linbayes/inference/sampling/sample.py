"""`lb.sample`: checks the arguments, picks a sampler, then warns and adjusts the intervals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linbayes.arguments import choice, count, generator
from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.analytic.exact_fits import TiesError, refuse_perfect_fit, refuse_ties
from linbayes.inference.diagnostics.alerts import warn_if_unreliable
from linbayes.inference.diagnostics.capture import warn_of_uneven_noise
from linbayes.inference.diagnostics.smoothness import warn_if_too_stiff
from linbayes.inference.results.posterior import Posterior
from linbayes.inference.results.residuals import residual_quantiles
from linbayes.inference.sampling.sandwich import to_sandwich
from linbayes.models.clusters import read_clusters
from linbayes.models.families.hyperpriors import Uniform
from linbayes.models.regression import Regression, check_model, refuse_groups
from linbayes.models.screening import FAR_LOSS
from linbayes.runtime import freeze, single_threaded_blas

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
    intervals: str | None = None,
    cluster: Any = None,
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
    intervals : "model" or "robust", optional
        "model" is the exact posterior of `model.to_pymc()`. "robust" maps the coefficients' draws
        linearly, about their mean, to the sandwich covariance, which holds whatever the noise's
        shape and however its size varies. That is the default for `Quantile` and with `cluster`.
    cluster : array, Series or the name of a column, optional
        A label for each row. Rows with the same label need not be independent.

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
    choice("intervals", intervals, None, "model", "robust")
    if intervals == "model" and cluster is not None:
        raise ValueError(
            'intervals="model" takes the rows as independent, so it cannot allow for cluster. '
            "Leave out one or the other."
        )
    clusters = None if cluster is None else read_clusters(model.data, cluster)
    by_default = clusters is not None or not model.likelihood.describes_noise
    robust = intervals == "robust" or (intervals is None and by_default)
    if clusters is not None:
        refuse_groups(model, "cluster=", "Give the clusters a group term too, or remove the terms.")
    if robust and model.data.design.groupings:
        model.data.rows.whole("A robust interval with group effects")
    size = model.problem.size + sum(model.data.design.effect_counts)
    if draws * chains * size > _MOST_VALUES:
        raise ValueError(
            f"{chains} chains of {draws:,} draws of {size:,} coefficients pass the "
            f"limit of {_MOST_VALUES:,} values. Ask for fewer draws."
        )
    posterior = draw_exactly(model, draws, chains, seed, progressbar, threads, sampler == "nuts")
    warn_if_unreliable(posterior)
    if clusters is None:  # a cluster's shared noise looks like detail that a smooth has missed
        warn_if_too_stiff(posterior)
    if not model.likelihood.describes_noise:
        point, dof = (posterior.point, posterior.point_effects), _dof(posterior)
        quantiles = residual_quantiles(*point, model.data.rows, model.problem, dof)
        posterior = replace(posterior, residual_quantiles=quantiles)
    if robust:
        with single_threaded_blas():
            return to_sandwich(posterior, clusters)
    warn_of_uneven_noise(model)
    return posterior


def _dof(post: Posterior) -> float:
    """Count the coefficients, and each effect by the share of its variance that is explained."""
    pairs = zip(post.effects, post.effect_roots, strict=True)
    left = [own.var(axis=(0, 1)) / np.square(root).sum(axis=2).mean(axis=0) for own, root in pairs]
    return post.model.problem.size + sum(float(np.sum(1 - x).clip(0)) for x in left)


def _has_fast_route(model: Regression) -> bool:
    """Return whether `sample_fast` takes the model. With groups, it needs normal mixtures."""
    assumed, problem = model.assumptions, model.problem
    laws = [assumed.likelihood, *(block.prior for block in assumed.blocks if block.prior.proper)]
    mixtures = all(law.quadratic or law.mixer for law in laws)
    return not problem.design.groupings or (mixtures and problem.count >= problem.size)


def draw_exactly(
    model: Regression,
    draws: int,
    chains: int,
    seed: Seed,
    progressbar: bool = True,
    threads: int | None = None,
    nuts: bool = False,
) -> Posterior:
    """Draw with no warnings: by NUTS if asked, or if there is no fast route."""
    if not nuts and _has_fast_route(model):
        return sample_fast(model, draws, chains, seed, progressbar, threads)
    from linbayes.inference.sampling.nuts import sample_nuts

    refuse_ties(model)
    refuse_perfect_fit(model)
    return sample_nuts(model, draws, chains, generator(seed), progressbar, threads)


def sample_fast(
    model: Regression, draws: int, chains: int, seed: Seed, progressbar: bool, threads: int | None
) -> Posterior:
    """Draw by the exact fast route, with no warnings."""
    rng = generator(seed)
    refuse_ties(model)
    refuse_perfect_fit(model)
    with single_threaded_blas():
        closed_form, grouped = model.assumptions.closed_form, model.data.design.groupings
        if closed_form and len(model.assumptions.blocks) == 1 and not grouped:
            from linbayes.inference.analytic.draws import draw

            return Posterior.from_theta(model, *draw(model.problem, draws, chains, rng), "spectral")
        if closed_form and (post := _marginal(model, draws, chains, rng, threads, progressbar)):
            return post
        from linbayes.inference.sampling.driver import run_chains

        run = partial(
            run_chains,
            draws=draws,
            rngs=rng.spawn(chains),
            progressbar=progressbar,
            threads=threads,
        )
        try:
            return _at_bound(model, run, rng) or run(model)
        except ImproperPosteriorError:
            if model.screening.ties and not model.likelihood.convex:
                raise TiesError.of(model) from None
            raise


def _marginal(
    model: Regression,
    draws: int,
    chains: int,
    rng: np.random.Generator,
    threads: int | None,
    progressbar: bool,
) -> Posterior | None:
    """Draw normal blocks and groups through their marginal, or return None if Gibbs is better."""
    from linbayes.inference.analytic import independence
    from linbayes.inference.analytic.groups import draws as grouped

    if model.data.design.groupings:
        if (drawn := grouped.draw(model, (chains, draws), rng, threads, progressbar)) is None:
            return None
        post = Posterior.from_theta(model, *drawn[:2], "marginal", effects=drawn[2])
        if not model.data.rows.in_memory:
            return post
    elif found := independence.draw(model.problem, draws, chains, rng, threads):
        post = Posterior.from_theta(model, *found, "marginal")
    else:
        return None
    bulk, tail, _ = post.diagnostics
    return post if draws < 100 or min(bulk.min(), tail.min()) > draws * chains / 5 else None


def _at_bound(
    model: Regression, run: Callable[[Regression], Posterior], rng: np.random.Generator
) -> Posterior | None:
    """Sample a model whose outliers press σ to within a millionth of its bound; else return None.

    The coefficients then cannot tell σ from the bound, and log σ is exponential below it.
    """
    assumed, outliers = model.assumptions, model.screening.outliers
    if outliers is None or not isinstance(assumed.sigma, Uniform) or np.isinf(outliers.limit):
        return None
    rate = outliers.total_loss / assumed.sigma.upper - model.problem.count
    if rate < FAR_LOSS:
        return None
    fixed = Regression.assemble(
        model.data, replace(assumed, sigma=assumed.sigma.upper), model.screening
    )
    post = run(fixed)
    # Past 10¹², the draws would be rounded to one number.
    gaps = rng.standard_exponential(post.working.shape[:2]) / min(rate, 1e12)
    sigma = assumed.sigma.upper * np.exp(-gaps)
    freeze(sigma)
    return replace(post, model=model, scale_draws={"sigma": sigma} | post.scale_draws)
