"""Models ranked by how well they predict rows left out."""

from collections.abc import Mapping
from typing import Any

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO

import linbayes as lb
from linbayes.runtime import Array


def compare(fits: Mapping[Any, Any]) -> pd.DataFrame:
    """Rank fits of the same rows by their leave-one-out log predictive density, best first.

    Parameters
    ----------
    fits : dict
        Two or more results of `sample`, by name. Those of `gaussian_posterior` may be among them;
        their leave-one-out holds σ/τ, which flatters a learned τ a little on few rows.

    Returns
    -------
    DataFrame
        ArviZ's table, unrounded. `elpd_diff` is the shortfall from the best, at most 0, and `dse`
        its standard error. `weight` is the stacking weight.

    Examples
    --------
    >>> import numpy as np
    >>> import linbayes as lb
    >>> x = np.linspace(0, 1, 100)
    >>> y = x**2 + np.random.default_rng(0).normal(0, 0.03, 100)
    >>> models = {k: lb.Regression(x, y, basis=lb.Polynomial(k)) for k in (1, 2)}
    >>> list(lb.comparisons.compare({k: lb.sample(m, seed=1) for k, m in models.items()}).index)
    [2, 1]
    """
    if not isinstance(fits, Mapping):
        raise TypeError(f"fits must be a dict from names to fits, got {type(fits).__name__}.")
    if len(fits) < 2:
        raise ValueError(f"compare needs at least two fits, got {len(fits)}.")
    for name, fit in fits.items():
        if not isinstance(fit, lb.Posterior | lb.GaussianPosterior):
            raise TypeError(
                f"The fit {name!r} must come from lb.sample or lb.gaussian_posterior, "
                f"got {type(fit).__name__}."
            )
    (first, head), *others = fits.items()
    for name, fit in others:
        if fault := _mismatch(head.model.data, fit.model.data):
            raise ValueError(
                f"The fits {first!r} and {name!r} {fault}, so their predictive densities cannot "
                "be compared. Fit both to the same response, on the same rows in the same order."
            )
    names = list(fits)
    scores = {str(i): _score(name, fits[name]) for i, name in enumerate(names)}
    # ArviZ's own stacking gives equal weights once any row's densities underflow.
    table: pd.DataFrame = arviz_stats.compare(scores, method="pseudo-bma", round_to="none")
    table["weight"] = _stacking(np.column_stack([scores[key].elpd_i for key in table.index]))
    return table.set_axis(pd.Index([names[int(i)] for i in table.index], tupleize_cols=False))


def _stacking(log_densities: Array) -> Array:
    """Return the weights w that maximise Σᵢ log Σₖ wₖpᵢₖ (Yao et al. 2018), from log p.

    Less N·Σw, that has its maximum at Σw = 1. Newton's method follows it as a log barrier fades.
    """
    count, size = log_densities.shape
    densities = np.exp(log_densities - log_densities.max(axis=1, keepdims=True))
    weights = np.full(size, 1 / size)
    for barrier in count * np.geomspace(0.1, 1e-12, 100):
        shares = densities * weights / (densities @ weights)[:, None]
        gradient = shares.sum(axis=0) - count * weights + barrier
        step = np.linalg.solve(shares.T @ shares + barrier * np.eye(size), gradient)
        weights *= 1 + step / max(1.0, -2 * step.min())
    return np.asarray(weights / weights.sum())


def _mismatch(one: Any, other: Any) -> str:
    y, other_y = one.rows.whole("compare").y, other.rows.whole("compare").y
    if len(y) != len(other_y):
        return f"have different rows ({len(y):,} and {len(other_y):,})"
    # Arrays have no labels of their own, so their rows are known by their responses alone.
    labelled = not any(data.index.equals(pd.RangeIndex(len(y))) for data in (one, other))
    if labelled and not one.index.equals(other.index):
        return "have different rows"
    if not np.allclose(y, other_y, rtol=1e-14, atol=0):
        names = one.design.response, other.design.response
        if names[0] == names[1]:
            return "have different responses or different rows"
        return f"have different responses ({names[0]!r} and {names[1]!r})"
    return ""


def _score(name: object, fit: Any) -> Any:
    """Return a fit's leave-one-out as ArviZ takes it, with the rows known by position."""
    loo, count = fit.loo(), fit.model.problem.count
    if not np.isfinite(loo.elpd):
        raise ValueError(f"The fit {name!r} cannot predict some rows. Give it a proper prior.")
    sampled = isinstance(fit, lb.Posterior)
    return ELPDDataLOO(
        elpd=loo.elpd,
        se=loo.se,
        p=loo.p,
        n_samples=loo.n_samples if sampled else 0,
        n_data_points=count,
        scale="log",
        warning=sampled and loo.warning,
        good_k=loo.good_k if sampled else 0.7,
        elpd_i=xr.DataArray(np.asarray(loo.elpd_i), dims="obs"),
        pareto_k=xr.DataArray(np.asarray(loo.pareto_k) if sampled else np.zeros(count), dims="obs"),
    )
