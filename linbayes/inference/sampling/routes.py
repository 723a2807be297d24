"""Picks the fastest exact sampler that a model's structure allows, and runs it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from linbayes.arguments import generator
from linbayes.exceptions import ImproperPosteriorError
from linbayes.inference.analytic.exact_fits import TiesError, refuse_perfect_fit, refuse_ties
from linbayes.inference.results.draws import Draws
from linbayes.models.families.hyperpriors import Uniform
from linbayes.models.regression import Regression
from linbayes.models.screening import FAR_LOSS
from linbayes.runtime import freeze, single_threaded_blas

type Seed = int | np.random.Generator | np.random.SeedSequence | None


def has_fast_route(model: Regression) -> bool:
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
    threads: int | None = None,
    nuts: bool = False,
) -> Draws:
    """Draw with no warnings: by NUTS if asked, or if there is no fast route."""
    if not nuts and has_fast_route(model):
        return sample_fast(model, draws, chains, seed, threads)
    from linbayes.inference.sampling.nuts import sample_nuts

    refuse_ties(model)
    refuse_perfect_fit(model)
    return sample_nuts(model, draws, chains, generator(seed), threads)


def sample_fast(
    model: Regression, draws: int, chains: int, seed: Seed, threads: int | None, brief: bool = False
) -> Draws:
    """Draw by the exact fast route, with no warnings. If `brief`, chains only burn in."""
    rng = generator(seed)
    refuse_ties(model)
    refuse_perfect_fit(model)
    with single_threaded_blas():
        closed_form, grouped = model.assumptions.closed_form, model.data.design.groupings
        if closed_form and len(model.assumptions.blocks) == 1 and not grouped:
            from linbayes.inference.analytic.draws import draw

            return Draws.from_theta(model, *draw(model.problem, draws, chains, rng), "spectral")
        if closed_form and (post := _marginal(model, draws, chains, rng, threads)):
            return post
        from linbayes.inference.sampling.driver import burn_in, run_chains

        run = partial(
            burn_in if brief else run_chains,
            draws=draws,
            rngs=rng.spawn(chains),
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
) -> Draws | None:
    """Draw normal blocks and groups through their marginal, or return None if Gibbs is better."""
    from linbayes.inference.analytic import independence
    from linbayes.inference.analytic.groups import draws as grouped

    if model.data.design.groupings:
        if (drawn := grouped.draw(model, (chains, draws), rng, threads)) is None:
            return None
        post = Draws.from_theta(model, *drawn[:2], "marginal", effects=drawn[2])
        if not model.data.rows.in_memory:
            return post
    elif found := independence.draw(model.problem, draws, chains, rng, threads):
        post = Draws.from_theta(model, *found, "marginal")
    else:
        return None
    bulk, tail, _ = post.diagnostics
    return post if draws < 100 or min(bulk.min(), tail.min()) > draws * chains / 5 else None


def _at_bound(
    model: Regression, run: Callable[[Regression], Draws], rng: np.random.Generator
) -> Draws | None:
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
