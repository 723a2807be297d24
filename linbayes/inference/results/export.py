"""A posterior in ArviZ's layout."""

from typing import Any

import numpy as np

from linbayes.inference.results import scores
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.predictive import check_matrix, simulate
from linbayes.models.blocks import variable_name

STATS = {"depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth", "logp": "lp"}
"""ArviZ's names for those of nutpie's statistics that it names otherwise."""


def to_arviz(post: Draws, log_likelihood: bool, predictive: bool, seed: Any) -> Any:
    """Return the result of `Posterior.to_arviz`."""
    import xarray as xr

    data, shape = post.model.data, post.working.shape[:2]
    samples = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    attrs = {"inference_library": "linbayes", "sampler": post.sampler, "intervals": post.intervals}

    def group(variables: dict[str, Any], **extra: Any) -> xr.Dataset:
        dims = (*samples, *extra)
        named = {name: (dims[: value.ndim], value) for name, value in variables.items()}
        return xr.Dataset(named, samples | extra, attrs)

    terms = {"term": list(post.model.terms)} if post.model.terms else {}
    groups = {
        "posterior": group(
            {variable_name(k): v.copy() for k, v in post.draws.items() if v.ndim < 4}, **terms
        )
    }
    for grouping, effects in zip(data.design.groupings, post.effects, strict=True):
        name = variable_name(grouping.name)
        coords = {f"{name}_level": grouping.level_names, f"{name}_term": list(grouping.terms)}
        groups["posterior"].update(group({f"effects({name})": effects.copy()}, **coords))
    if post.model.aliased and post.model.problem.width and data.design.expansion is None:
        # These are the free weights of the PyMC model, which needs them to use the draws.
        kept = groups["posterior"]["w"].isel(term=post.model.assumptions.kept)
        groups["posterior"]["w_identified"] = kept.rename(term="identified_term")
    if stats := {
        STATS.get(k, k): np.array(v) for k, v in post.stats.items() if np.shape(v) == shape
    }:
        groups["sample_stats"] = group(stats)
    if data.rows.in_memory or log_likelihood or predictive:
        rows = data.rows.whole("to_arviz with log_likelihood or predictive")
        obs = data.observations
        groups["observed_data"] = xr.Dataset({"y": ("obs", rows.y.copy())}, {"obs": obs})
    if log_likelihood or predictive:
        remedy = "Use loo() and predict(), which work in batches, or sample fewer draws."
        check_matrix("A matrix", len(obs), len(post.flat), remedy)
    if log_likelihood:
        parts = [
            scores.log_likelihood(post.unadjusted, batch) for batch in scores.batches(post, rows)
        ]
        groups["log_likelihood"] = group({"y": np.vstack(parts).T.reshape(*shape, -1)}, obs=obs)
    if predictive:
        simulated = simulate(post, data, len(post.flat), True, None, seed).to_numpy(copy=True)
        groups["posterior_predictive"] = group({"y": simulated.T.reshape(*shape, -1)}, obs=obs)
    return xr.DataTree.from_dict(groups)
