"""The training residuals, and their distribution as a source of predictive noise."""

import zlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from linbayes.inference.results.prediction import regression
from linbayes.models.data.rows import Batch, Rows
from linbayes.models.problem import Problem
from linbayes.runtime import Array, freeze

_MOST_QUANTILES = 10_000
_MOST_GATHERED = 1_000_000


def residuals(working: Array, batch: Batch, effects: Sequence[Array] = ()) -> Array:
    """Return √weight·(y − μ) for each row; a column each if `working` holds several draws."""
    values = batch.y - regression(working, batch.joined, effects=effects).T
    return np.asarray(values if batch.weights is None else values * np.sqrt(batch.weights)).T


def _some(working: Array, effects: Sequence[Array], share: float, batch: Batch) -> list[Array]:
    values = residuals(working, batch, effects)
    if share >= 1:
        return [values]
    # Seeded by its contents, a batch draws alike on any worker and in any order.
    rng = np.random.default_rng(zlib.crc32(batch.y.tobytes()))
    return [values[rng.random(len(values)) < share]]


def residual_quantiles(
    working: Array, effects: Sequence[Array], rows: Rows, problem: Problem, dof: float
) -> Array:
    """Return the residuals of a fit with `dof`: in order or, of very many, even quantiles."""
    pick = partial(_some, working, effects, _MOST_GATHERED / problem.count)
    ordered = np.sort(np.concatenate(rows.reduce(pick, list.__add__, "Reading the residuals")))
    if len(ordered) > _MOST_QUANTILES:
        levels = np.arange(1, _MOST_QUANTILES + 1) / (_MOST_QUANTILES + 1)
        ordered = ordered[(levels * len(ordered)).astype(int)]
    # The fit has taken up part of the noise.
    ordered *= np.sqrt(problem.count / max(problem.count - dof, problem.count / 2))
    freeze(ordered)
    return np.asarray(ordered)


def draw_residuals(ordered: Array, size: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw new residuals: each of the n + 1 gaps about n ordered ones is equally likely.

    Past either end the tail is exponential, at the rate that the outermost gaps suggest.
    """
    count = len(ordered)
    places = rng.random(size) * (count + 1) - 1
    below = np.clip(places, 0, max(count - 2, 0)).astype(np.intp)
    gaps = np.append(np.diff(ordered), 0)
    values = ordered[below] + np.clip(places - below, 0, 1) * gaps[below]
    # In an exponential tail, the k-th gap from the end has the mean scale/k.
    ranks = np.arange(1, min(max(count // 4, 1), 9) + 1)
    from_top = np.roll(gaps[::-1], -1)
    for sign, past, outer in ((-1, places < 0, gaps), (1, places > count - 1, from_top)):
        scale = np.median(ranks * outer[: len(ranks)]) / np.log(2)
        values[past] += sign * rng.exponential(scale, np.count_nonzero(past))
    return np.asarray(values)
