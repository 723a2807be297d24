"""How well a posterior accounts for rows: log densities, PSIS and R²."""

import numpy as np
import pandas as pd
from scipy import special

from linbayes.inference.results import psis
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.residuals import residuals
from linbayes.models.data.rows import Batch
from linbayes.progress import progress
from linbayes.runtime import Array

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


def log_densities(post: Draws, rows: Batch) -> Array:
    """Return each row's log predictive density."""
    parts = (psis.log_sum_exp(log_likelihood(post, batch)) for batch in batches(post, rows))
    return np.asarray(np.concatenate(list(parts)) - np.log(len(post.flat)))


def t_log_density(error: Array, sd: Array, dof: float) -> Array:
    """Return the log density of Student's t, which is normal at infinite `dof`."""
    squares = (error / sd) ** 2
    if np.isinf(dof):
        return np.asarray(-squares / 2 - np.log(np.sqrt(2 * np.pi) * sd))
    normaliser = np.log(np.sqrt(dof) * sd) + special.betaln(0.5, dof / 2)
    return np.asarray(-(dof + 1) / 2 * np.log1p(squares / dof) - normaliser)


def same_values(one: Array, other: Array) -> bool:
    """Return whether two responses are the same, but for the rounding of offsets and transforms."""
    return len(one) == len(other) and np.allclose(
        one, other, 1e-12, 1e-10 * np.median(np.abs(one - np.median(one)))
    )


def importance_sampled(post: Draws) -> Array:
    """Return each row's elpd by PSIS, its log predictive density within the fit, and Pareto's k."""
    from arviz_stats.base import array_stats

    rows, size = post.model.data.rows.whole("Leave-one-out cross-validation"), len(post.flat)
    if size < 100:
        raise ValueError(f"loo needs at least 100 draws in all, got {size}. Sample more.")
    ess = array_stats.ess(
        np.moveaxis(post.stacked(effects=False)[..., post.varying[: post.ordinary]], 2, 0),
        method="mean",
    )
    efficiency = float(ess.mean()) / size if len(post.working) > 1 else 1.0
    parts = []
    with progress("Leaving one out", len(rows.y), "row") as bar:
        for batch in batches(post, rows):
            parts.append(psis.leave_one_out(log_likelihood(post, batch), efficiency))
            bar.update(len(batch.y))
    return np.hstack(parts)


def r2(post: Draws) -> pd.Series[float]:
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
