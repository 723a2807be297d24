"""A posterior in ArviZ's layout."""

from typing import Any

import numpy as np

from linbayes.inference.results import scores
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.predictive import check_matrix, simulate
from linbayes.inference.results.prior import log_prior, prior_draws
from linbayes.models.blocks import variable_name
from linbayes.models.dataset import Dataset

STATS = {"depth": "tree_depth", "maxdepth_reached": "reached_max_treedepth", "logp": "lp"}
"""ArviZ's names for those of nutpie's statistics that it names otherwise."""


_MOST_NAMED_INPUTS = 200


def _group(post: Draws, variables: dict[str, Any], **extra: Any) -> Any:
    import xarray as xr

    chains, draws, _ = post.working.shape
    coords = {"chain": np.arange(chains), "draw": np.arange(draws)} | extra
    named = {variable_name(k): (tuple(coords)[: x.ndim], x) for k, x in variables.items()}
    attrs = {"inference_library": "linbayes", "sampler": post.sampler, "intervals": post.intervals}
    return xr.Dataset(named, coords, attrs)


def _variables(post: Draws) -> Any:
    """Return the draws under the names of the PyMC model."""
    model, design = post.model, post.model.data.design
    terms = {"term": list(model.terms)} if model.terms else {}
    found = _group(post, {k: v.copy() for k, v in post.draws.items() if v.ndim < 4}, **terms)
    for grouping, effects in zip(design.groupings, post.effects, strict=True):
        name = variable_name(grouping.name)
        coords = {f"{name}_level": grouping.level_names, f"{name}_term": list(grouping.terms)}
        found.update(_group(post, {f"effects({name})": effects.copy()}, **coords))
    if model.aliased and model.problem.width and design.expansion is None:
        # These are the free weights of the PyMC model, which needs them to use the draws.
        kept = found["w"].isel(term=model.assumptions.kept)
        found["w_identified"] = kept.rename(term="identified_term")
    return found


def _constants(data: Dataset) -> Any:
    """Return the inputs and any weights. Numbers come first, as ArviZ plots against the first."""
    import xarray as xr

    table, weights = data.table, data.rows.whole("to_arviz").weights
    assert table is not None
    found: dict[str, Any] = {}
    coords: dict[str, Any] = {"obs": data.observations}
    if len(table.names) > _MOST_NAMED_INPUTS and not table.levels:
        found["X"], coords["input"] = (("obs", "input"), table.values.copy()), list(table.names)
    for name in () if found else sorted(table.names, key=lambda x: x in table.kinds):
        values = np.array(table.column(name))
        key = variable_name(name) + "_" * (name in ("obs", "chain", "draw"))
        found[key] = "obs", values.astype(str) if values.dtype == object else values
    if weights is not None:
        found.setdefault("weights", ("obs", weights.copy()))
    return xr.Dataset(found, coords)


def _by_row(post: Draws, name: str, values: Any) -> Any:
    """Return a group of one variable, given as rows × draws."""
    shaped = np.array(values).T.reshape(*post.working.shape[:2], -1)
    return _group(post, {name: shaped}, obs=post.model.data.observations)


def to_arviz(post: Draws, log_likelihood: bool, predictive: bool, prior: bool, seed: Any) -> Any:
    """Return the result of `Posterior.to_arviz`."""
    import xarray as xr

    data, (chains, draws, _), rng = post.model.data, post.working.shape, np.random.default_rng(seed)
    groups, sources = {}, {"posterior": post}
    if log_likelihood or predictive:
        rows = data.rows.whole("to_arviz with log_likelihood or predictive")
        remedy = "Use loo() and predict(), which work in batches, or sample fewer draws."
        check_matrix("A matrix", len(rows.y), len(post.flat), remedy)
    if prior:
        sources["prior"] = prior_draws(post.model, (chains, draws), rng.spawn(1)[0])
        groups["log_prior"] = _group(post, log_prior(post.unadjusted))
    for name, source in sources.items():
        groups[name] = _variables(source)
        if predictive:
            y, mu = (simulate(source, data, len(post.flat), x, None, rng) for x in (True, False))
            groups[name].update(_by_row(source, "mu", mu))
            groups[f"{name}_predictive"] = _by_row(source, "y", y)
    recorded = {k: np.array(v) for k, v in post.stats.items() if np.shape(v) == (chains, draws)}
    if recorded:
        groups["sample_stats"] = _group(post, {STATS.get(k, k): v for k, v in recorded.items()})
    if data.rows.in_memory:
        groups["observed_data"] = xr.Dataset(
            {"y": ("obs", data.response)}, {"obs": data.observations}
        )
        groups["constant_data"] = _constants(data)
    if log_likelihood:
        parts = [scores.log_likelihood(post.unadjusted, x) for x in scores.batches(post, rows)]
        groups["log_likelihood"] = _by_row(post, "y", np.vstack(parts))
    return xr.DataTree.from_dict(groups)
