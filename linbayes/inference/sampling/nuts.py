"""Samples `model.to_pymc()` with nutpie's NUTS. Its tuning settings are here."""

from typing import Any

import numpy as np

from linbayes.inference.results.draws import Draws
from linbayes.inference.results.export import STATS
from linbayes.models.blocks import variable_name
from linbayes.models.regression import Regression
from linbayes.progress import lent_bar
from linbayes.runtime import cores, single_threaded_blas

_KEPT = ("diverging", "energy", "n_steps", "step_size", *STATS)


def sample_nuts(
    model: Regression,
    draws: int = 1000,
    chains: int = 4,
    seed: Any = None,
    threads: int | None = None,
) -> Draws:
    """Sample `model.to_pymc()` through `pm.sample` with nutpie, and keep the sampler's statistics.

    `seed` is anything that `np.random.default_rng` takes. The draws do not depend on `threads`.
    """
    import pymc as pm
    import pytensor

    from linbayes.models.pymc.generative import working_names

    problem, free = model.problem, model.assumptions.variables
    intercept, w = working_names(problem)
    # Local scales, and a σ near 0 on wide data, reach places that the whitening fits less well.
    hard = problem.size >= problem.count or any(b.prior.has_local_scales for b, _ in problem.blocks)
    with (
        pytensor.config.change_flags(floatX="float64"),
        single_threaded_blas(),
        lent_bar("Sampling by NUTS") as progressbar,
    ):
        trace = pm.sample(
            draws,
            tune=1000,
            chains=chains,
            cores=min(chains, threads or cores()),
            random_seed=int(np.random.default_rng(seed).integers(2**31)),
            target_accept=0.97 if hard or problem.design.groupings else 0.9,
            nuts_sampler="nutpie",
            progressbar=progressbar,
            quiet=not progressbar,
            compute_convergence_checks=False,
            model=model.to_pymc(),
        )
    found, stats = trace["posterior"], trace["sample_stats"]
    working = np.zeros((chains, draws, 1 + len(model.terms)))
    if problem.first:
        working[..., 0] = found[intercept]
    if problem.width:
        working[..., 1:] = found[w]
    scales = {name: found[variable_name(name)].to_numpy() for name in free}
    kept = {STATS.get(name, name): stats[name].to_numpy() for name in _KEPT}
    effects = [
        found[variable_name(f"effects({g.name})")].to_numpy() for g in problem.design.groupings
    ]
    return Draws.from_theta(model, problem.theta(working), scales, "nuts", kept, effects)
