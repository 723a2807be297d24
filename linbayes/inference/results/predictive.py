"""What a posterior says of new rows: intervals, standard deviations and draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from linbayes.arguments import refuse_if_large
from linbayes.exceptions import ConvergenceWarning, warn
from linbayes.inference.results.draws import Draws
from linbayes.inference.results.prediction import INTERVAL_COLUMNS, over_rows, regression
from linbayes.inference.results.quantiles import selected_bounds, sorted_bounds
from linbayes.inference.results.questions.back_transform import BackTransform
from linbayes.inference.results.residuals import draw_residuals
from linbayes.models.data.tables import is_lazy
from linbayes.models.dataset import Dataset
from linbayes.models.groups.crossed import by_grouping
from linbayes.runtime import Array

_POOL = 256_000
_IN_TAIL = 50

# Making the noise takes longer than predicting hundreds of rows, so each posterior's last is kept.
_noises: WeakKeyDictionary[Draws, Array] = WeakKeyDictionary()


def check_matrix(what: str, rows: int, draws: int, remedy: str) -> None:
    """Refuse a matrix of rows × draws that would take more than 2 GB."""
    refuse_if_large(f"{what} of {rows:,} rows × {draws:,} draws", rows * draws, 2, remedy)


def _generator(seed: Any) -> np.random.Generator:
    """Return a stream that is independent of the posterior's draws, even if they had this seed."""
    return np.random.default_rng(np.random.default_rng(seed).integers(2**63, size=2))


def _draw_noise(post: Draws, chosen: Any, rows: int, rng: np.random.Generator) -> Array:
    """Return the noise of some rows of weight 1, with a column for each of the chosen draws."""
    sigma, density = post.noise(chosen)
    if post.residual_quantiles is not None:
        return draw_residuals(post.residual_quantiles, (rows, len(sigma)), rng)
    values = density.draw(rng, (rows, len(sigma)))
    values *= sigma
    return values


def even_noise(post: Draws, copies: int = 1) -> Array:
    """Return fixed values of σ·z, copies × draws, that follow their distribution very closely.

    One random set keeps its order, and so its dependence on each draw's σ and ν, but its values
    are replaced by the evenly spaced quantiles of a far larger set.
    """
    if (known := _noises.get(post)) is not None and len(known) == copies:
        return known
    size = copies * len(post.flat)
    pool = _draw_noise(post, slice(None), copies * (2 + _POOL // size), _generator(0))
    order, ordered = pool[:copies].argsort(axis=None), pool.ravel()
    ordered.sort()
    levels = np.clip(np.linspace(0, 1, size), 0.25 / size, 1 - 0.25 / size)
    even = np.empty(size)
    even[order] = ordered[(levels * pool.size).astype(int)]
    noise = _noises[post] = even.reshape(copies, -1)
    return noise


@dataclass(frozen=True, eq=False)
class _Curves:
    """The draws of the regression function, as their mean and the deviations from it."""

    mean: Array
    deviations: Array
    grouped: Callable[[Array], tuple[Array, Array]] | None = None

    @classmethod
    def of(cls, post: Draws) -> _Curves:
        deviations = np.ascontiguousarray((post.flat - post.point).T)
        if not post.effects:
            return cls(post.point, deviations)
        # Each row is predicted alone, so all new levels can share one draw from the population.
        rng = _generator(1)
        fresh = [np.matvec(root, rng.standard_normal(root.shape[:2])) for root in post.effect_roots]
        mean = partial(regression, post.point, effects=post.point_effects)
        draws = partial(regression, post.flat, effects=post.flat_effects, fresh=fresh)
        return cls(post.point, deviations, partial(_about_mean, mean, draws))

    def at(self, phi: Array) -> tuple[Array, Array]:
        if self.grouped:
            return self.grouped(phi)
        rows = np.column_stack([np.ones(len(phi)), phi])
        return rows @ self.mean, rows @ self.deviations


def _about_mean(mean: Any, draws: Any, phi: Array) -> tuple[Array, Array]:
    estimate = mean(phi)
    return estimate, draws(phi) - estimate[:, None]


def _factors(phi: Array, weights: Array | None) -> Array:
    return np.ones(len(phi)) if weights is None else 1 / np.sqrt(weights)


def _bands(
    curves: _Curves,
    noise: Array,
    shift: float,
    noise_bounds: Array,
    prob: float,
    phi: Array,
    weights: Array | None,
) -> Array:
    estimate, deviations = curves.at(phi)
    factors, sides = _factors(phi, weights), np.array([-1.0, 1.0])
    credible = selected_bounds(deviations, np.zeros_like(noise[:1]), factors, prob)
    predictive = selected_bounds(deviations, noise, factors, prob)
    # Noise that is small beside the posterior's spread widens the band by less than the Monte Carlo
    # error, so the band widens at least as it would under normal noise of half the width.
    half = np.diff(credible) / 2
    least = np.hypot(half, factors[:, None] * noise_bounds / 2) - half
    credible += estimate[:, None]
    least += 4 * np.spacing(np.abs(credible).max(axis=1, keepdims=True))
    floor = sides * (credible + shift * factors[:, None]) + least
    predictive = sides * np.maximum(sides * (predictive + estimate[:, None]), floor)
    return np.column_stack([estimate, credible, predictive])


def _in_own_units(
    back: BackTransform,
    curves: _Curves,
    variances: Array | None,
    bands: Array,
    phi: Array,
    weights: Array | None,
) -> Array:
    """Transform the draws, and the bounds, which keep their ranks. Normal noise adds the mean."""
    draws, table = bands[:, :1] + curves.at(phi)[1], back(bands)
    table[:, 0] = back(draws).mean(axis=1)
    if variances is None:
        return np.asarray(table)
    noise = variances if weights is None else variances / weights[:, None]
    return np.column_stack([table, back.mean(draws, noise).mean(axis=1)])


def intervals(
    post: Draws, new: Any, prob: float, weights: Any, groups: bool, back: BackTransform | None
) -> Any:
    """Return the table of `Posterior.predict`."""
    in_tail = len(post.flat) * (1 - prob) / 2
    if in_tail < 1:
        warn(
            f"{len(post.flat):,} draws are too few for an interval of prob={prob}, which will be "
            f"too narrow. Sample at least {20 / (1 - prob):,.0f} in all, or lower prob.",
            ConvergenceWarning,
        )
    # Each draw meets as many values of the noise as it takes to fill the tails.
    noise = even_noise(post, int(np.ceil(_IN_TAIL / max(in_tail, 1))))
    bounds = sorted_bounds(noise.reshape(1, -1), prob)[0]
    skewed = post.model.likelihood.tilt or post.residual_quantiles is not None
    shift = float(np.clip(noise, *bounds).mean()) if skewed else 0.0
    bands = partial(_bands, curves := _Curves.of(post), noise, shift, np.abs(bounds - shift), prob)
    options = {"columns": INTERVAL_COLUMNS, "weights": weights, "width": len(post.flat)}
    if back is not None:
        variances = post.noise()[0] ** 2 if post.model.likelihood.quadratic else None
        options["columns"] += ("mean",) * (variances is not None)
        options["then"] = partial(_in_own_units, back, curves, variances)
    return over_rows(post.model.problem, new, bands, noisy=True, groups=groups, **options)


def _moments(mean: Array, root: Array, noise: float, phi: Array, weights: Array | None) -> Array:
    spread = np.linalg.norm(root[:, 0] + phi @ root[:, 1:].T, axis=1)
    sd = np.hypot(spread, noise * _factors(phi, weights))
    return np.column_stack([regression(mean, phi), sd])


def moments(post: Draws, new: Any) -> Any:
    """Return the mean of the regression function, and the sd of a new observation, by row."""
    curves = _Curves.of(post)
    root = np.linalg.qr(curves.deviations.T, mode="r") / np.sqrt(len(post.flat))
    function = partial(_moments, curves.mean, root, float(even_noise(post).std()))
    columns = "estimate", "sd"
    return over_rows(post.model.problem, new, function, columns=columns, width=len(root))


def _new_levels(post: Draws, new: Any, chosen: Any, rng: np.random.Generator) -> Array:
    """Return what new levels add to each row in the chosen draws. A level's rows share its draw."""
    design = post.model.data.design
    groups: Any = design.groups(design.reader.new_rows(new))
    values = np.zeros((len(groups), len(chosen)))
    for (codes, columns), root in zip(
        by_grouping(groups, design.shapes), post.effect_roots, strict=True
    ):
        levels, places = np.unique(codes[codes < 0], return_inverse=True)
        effects = np.matvec(
            root[chosen], rng.standard_normal((len(levels), len(chosen), root.shape[1]))
        )
        values[codes < 0] += np.matvec(effects[places], columns[codes < 0])
    return values


def simulate(
    post: Draws, new: Any, draws: int, noise: bool, weights: Any, seed: Any, groups: bool = True
) -> pd.DataFrame:
    """Return the table of `Posterior.predictive_draws`."""
    if is_lazy(new):
        raise TypeError(
            "Predictive draws need the new rows in memory. Pass new.compute(), or use predict, "
            "which is lazy."
        )
    problem, rng, total = post.model.problem, _generator(seed), len(post.flat)
    factors = over_rows(
        problem, new, _factors, noisy=noise, weights=weights, groups=groups, offset=False
    )
    remedy = "Ask for fewer with predictive_draws(draws=...), or use predict for intervals."
    check_matrix("Predictive draws", len(factors), draws, remedy)
    # Every posterior draw is used before any is used again.
    rest = rng.choice(total, draws % total, replace=False)
    chosen = np.append(np.tile(np.arange(total), draws // total), rest)
    curves = partial(regression, post.flat[chosen], effects=[x[chosen] for x in post.flat_effects])
    table: pd.DataFrame = over_rows(
        problem, new, curves, columns=range(draws), width=draws, groups=groups
    )
    if groups and post.effects and not isinstance(new, Dataset):
        table += _new_levels(post, new, chosen, rng)
    if noise:
        values = _draw_noise(post, chosen, len(table), rng)
        values *= factors.to_numpy()[:, None]
        values += table.to_numpy()
        table = pd.DataFrame(values, table.index, copy=False)
    return table.rename_axis(columns="draw")
