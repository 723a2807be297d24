"""How well a posterior accounts for its own rows: LOO and R²."""

from typing import Any

import numpy as np
import pandas as pd

from linbayes.exceptions import DataWarning, warn
from linbayes.inference.results import psis
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.residuals import residuals
from linbayes.models.data.rows import Batch
from linbayes.runtime import Array, progress

_CELLS_PER_BLOCK = 250_000


def log_likelihood(post: Draws, batch: Batch) -> Array:
    """Return the log density of each row under each draw, rows × draws."""
    sigma, density = post.noise()
    values = density.log_density(residuals(post.flat, batch, post.flat_effects) / sigma) - np.log(
        sigma
    )
    if batch.weights is not None:
        values += np.log(batch.weights)[:, None] / 2
    return np.asarray(values)


def batches(post: Draws, rows: Batch) -> list[Batch]:
    """Cut rows into batches whose rows × draws matrices are small."""
    return list(rows.split(max(1, _CELLS_PER_BLOCK // len(post.flat))))


def loo(post: Draws, progressbar: bool) -> Any:
    """Return the result of `Posterior.loo`."""
    import xarray as xr
    from arviz_stats.base import array_stats
    from arviz_stats.utils import ELPDDataLOO

    rows, size = post.model.data.rows.whole("Leave-one-out cross-validation"), len(post.flat)
    if size < 100:
        raise ValueError(f"loo needs at least 100 draws in all, got {size}. Sample more.")
    ess = array_stats.ess(
        np.moveaxis(post.stacked(effects=False)[..., post.varying[: post.ordinary]], 2, 0),
        method="mean",
    )
    efficiency = float(ess.mean()) / size if len(post.working) > 1 else 1.0
    parts = []
    with progress("Leaving one out", len(rows.y), "row", progressbar) as bar:
        for batch in batches(post, rows):
            parts.append(psis.leave_one_out(log_likelihood(post, batch), efficiency))
            bar.update(len(batch.y))
    elpd, within, k = np.hstack(parts)
    good_k, coords = min(1 - 1 / np.log10(size), 0.7), {"obs": post.model.data.observations}
    if bad := np.count_nonzero(k > good_k):
        robust = "lb.StudentT() or " * post.model.likelihood.convex
        warn(
            f"Pareto k is above {good_k:.2f} for {bad} of {len(k):,} rows (the worst is row "
            f"{coords['obs'][k.argmax()]}), so the LOO estimate is unreliable, and probably too "
            f"high. Such rows sway the fit: see .pareto_k, and check them, or try {robust}"
            "tighter priors.",
            DataWarning,
        )
    return ELPDDataLOO(
        elpd=float(elpd.sum()),
        se=float(np.sqrt(len(elpd) * elpd.var(ddof=1))),
        p=float((within - elpd).sum()),
        n_samples=size,
        n_data_points=len(elpd),
        scale="log",
        warning=bool(bad),
        good_k=good_k,
        elpd_i=xr.DataArray(elpd, coords, name="y"),
        pareto_k=xr.DataArray(k, coords, name="y"),
    )


def r2(post: Draws) -> "pd.Series[float]":
    """Return the result of `Posterior.r2`, from the summary of the rows alone."""
    root = post.model.data.summary.weighted.root
    fitted = post.flat[:, 1:] @ root[:, :-1].T
    explained, left = np.square(fitted).sum(axis=1), np.square(root[:, -1] - fitted).sum(axis=1)
    if (crossed := post.model.data.crossed) is not None:
        effects = np.hstack([own.reshape(len(own), -1) for own in post.flat_effects])
        sums = effects @ crossed.sums
        own = np.vecdot(effects @ crossed.gram, effects)
        own += 2 * np.vecdot(sums[:, 1:-1], post.flat[:, 1:])
        own -= sums[:, 0] ** 2 / post.model.data.summary.weighted.weight
        explained, left = explained + own, left + own - 2 * sums[:, -1]
    total = explained + left
    return pd.Series(explained / np.where(total > 0, total, 1), name="r2").rename_axis("draw")
