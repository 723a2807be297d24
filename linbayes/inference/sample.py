"""`lb.sample`: checks the arguments, draws, then warns and adjusts the intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from linbayes.arguments import choice, count
from linbayes.inference.diagnostics.alerts import warn_if_unreliable
from linbayes.inference.diagnostics.capture import warn_of_uneven_noise
from linbayes.inference.diagnostics.smoothness import warn_if_too_stiff
from linbayes.inference.posterior import Posterior
from linbayes.inference.results.residuals import residual_quantiles
from linbayes.inference.sampling.routes import Seed, draw_exactly
from linbayes.inference.sampling.sandwich import to_sandwich
from linbayes.inference.tempering import tempered
from linbayes.models.clusters import read_clusters
from linbayes.models.regression import Regression, check_model, refuse_groups
from linbayes.progress import shows_progress
from linbayes.runtime import single_threaded_blas

_MOST_VALUES = 1_000_000_000


@shows_progress("Sampling")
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

    def draw(each: Regression) -> Posterior:
        nuts = sampler == "nuts"
        return Posterior.of(draw_exactly(each, draws, chains, seed, threads, nuts))

    exact = draw(model)
    warn_if_unreliable(exact)
    posterior = tempered(exact, draw) if robust else exact
    if posterior is not exact:
        warn_if_unreliable(posterior)
    if clusters is None:  # a cluster's shared noise looks like detail that a smooth has missed
        warn_if_too_stiff(posterior)
    if not model.likelihood.describes_noise:
        point, dof = (posterior.point, posterior.point_effects), _dof(posterior)
        quantiles = residual_quantiles(*point, model.data.rows, model.problem, dof)
        posterior = replace(posterior, residual_quantiles=quantiles)
    if robust:
        with single_threaded_blas():
            robustly = to_sandwich(posterior, clusters)
        # The scales, and the draws behind the scores, stay the model's own.
        return replace(
            robustly, model=model, scale_draws=exact.scale_draws, model_working=exact.working
        )
    warn_of_uneven_noise(model)
    return posterior


def _dof(post: Posterior) -> float:
    """Count the coefficients, and each effect by the share of its variance that is explained."""
    pairs = zip(post.effects, post.effect_roots, strict=True)
    left = [own.var(axis=(0, 1)) / np.square(root).sum(axis=2).mean(axis=0) for own, root in pairs]
    return post.model.problem.size + sum(float(np.sum(1 - x).clip(0)) for x in left)
