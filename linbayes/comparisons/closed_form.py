"""The posterior under Gaussian noise and a flat or normal prior, its free scales by quadrature."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.arguments import refuse_if_large
from linbayes.comparisons.restated import Restated
from linbayes.models.groups.covariances import root_at, whitening
from linbayes.models.groups.crossed import weighted_indicators
from linbayes.models.regression import Regression
from linbayes.runtime import Array

_MOST_COEFFICIENTS = 5_000
_DEPTH = 16.0  # Nodes this far below the peak of the log density are left out.
_CELLS = 2_000_000


class QuadratureError(ArithmeticError):
    """The posterior of the scales could not be integrated."""


class ClosedForm:
    """A mixture of normals, one for each node of a grid over the free log σ and log τ.

    Along a singular direction with the value d and the projected target c, a coefficient has the
    precision d²/σ² + 1/τ², and the mean dc/σ² over that. A normal prior on the intercept is one
    further observation. `fixed` gives scales by name: all of them, with several blocks or groups.
    """

    def __init__(self, model: Regression, stated: Restated, fixed: dict[str, float]) -> None:
        design, assumed = model.data.design, model.assumptions
        size = stated.rows.shape[1] + sum(design.effect_counts)
        if size > _MOST_COEFFICIENTS:
            raise ValueError(
                f"check_posterior takes at most {_MOST_COEFFICIENTS:,} coefficients, but the model "
                f"has {size:,}. Check a model with fewer columns."
            )
        if design.groupings:
            stated = stated.with_effects(_white_effects(model, assumed.group_sds | fixed))
        block, others = assumed.blocks[0], len(assumed.blocks) > 1
        if others := others or bool(design.groupings):
            block = replace(block, tau=None)
            stated = stated.with_priors_as_rows({"sigma": assumed.sigma} | fixed)
        rows, target, first = stated.rows, stated.target, stated.first * (not design.groupings)
        self.stated, self.count, self.prior_sd = stated, len(rows), block.prior.normal_sd or 1.0
        self.free = {name: prior for name, prior in assumed.free.items() if name not in fixed}
        self.name = block.name
        self.fixed: dict[str, Any] = {"sigma": assumed.sigma, self.name: block.tau or 1.0} | fixed

        left, values, right = np.linalg.svd(rows[:, first:], full_matrices=size > len(rows))
        left, level = left[:, : len(values)], np.linalg.norm(rows[:, :first], axis=0)
        left = np.hstack([rows[:, :first] / level, left])
        projected, unseen = left.T @ target, (0, size - first - len(values))
        rank = first + np.count_nonzero(values > 1e-10 * values.max(initial=0))
        self.misfit = 0.0 if rank >= len(rows) else np.sum((target - left @ projected) ** 2)
        self.values = np.pad(np.append(level, values), unseen)
        self.projected = np.pad(projected, unseen)
        self.shrunk = (np.arange(size) >= first) * float(block.prior.proper and not others)
        directions = np.eye(size)
        directions[first:, first:] = right
        self.loadings = stated.change(directions)[:, stated.varying]
        prior_row, mean = stated.intercept_prior
        self.prior_row, self.prior_mean = (
            (prior_row @ directions.T).sum(axis=0),
            mean.sum(),
        )

    def _given(self, logs: Array) -> tuple[Array, Array, Array, Array]:
        """Return the log posterior, and the directions' means, variances and gains.

        `logs` has a row of free log scales for each node. The intercept's prior is one more
        observation: the variances come before its update, and the gains make it.
        """
        scales = self.fixed | dict(zip(self.free, np.exp(logs.T), strict=True))
        sigma, tau = (np.broadcast_to(scales[name], len(logs)) for name in ("sigma", self.name))
        tau = tau * self.prior_sd
        noise, prior = sigma[:, None] ** -2, self.shrunk / tau[:, None] ** 2
        variance = 1 / (self.values**2 * noise + prior)
        mean = variance * noise * self.values * self.projected
        squares = self.misfit * noise[:, 0] + (variance * prior * noise) @ self.projected**2
        spread, residual = (
            1 + variance @ self.prior_row**2,
            self.prior_mean - mean @ self.prior_row,
        )
        gain = variance * self.prior_row / spread[:, None]
        log = (np.log(variance).sum(axis=1) - np.log(spread) - squares - residual**2 / spread) / 2
        log -= self.count * np.log(sigma) + self.shrunk.sum() * np.log(tau)
        for hyperprior, column in zip(self.free.values(), logs.T, strict=True):
            log += hyperprior.log_density_of_log(column)
        return log, mean + gain * residual[:, None], variance, gain

    def _batches(self, values: Array) -> list[Array]:
        return np.array_split(values, 1 + len(values) * len(self.values) // _CELLS)

    @cached_property
    def grid(self) -> tuple[Array, Array]:
        """The nodes and their probabilities, by the trapezoid rule on a box fitted to the mass."""
        dimensions = len(self.free)
        if not dimensions:
            return np.zeros((1, 0)), np.ones(1)
        middle = np.log(np.sqrt(np.mean(self.stated.target**2)) or 1.0)
        low, high, points = np.full(dimensions, middle - 48), np.full(dimensions, middle + 48), 65
        for _ in range(40):
            places = np.indices([points] * dimensions).reshape(dimensions, -1).T
            step = (high - low) / (points - 1)
            nodes = low + places * step
            with np.errstate(all="ignore"):
                log = np.concatenate([self._given(part)[0] for part in self._batches(nodes)])
            log[~np.isfinite(log)] = -np.inf
            kept = log >= log.max() - _DEPTH
            nodes, places, mass = nodes[kept], places[kept], np.exp(log[kept] - log.max())
            start, end = places.min(axis=0), places.max(axis=0)
            open_below, open_above = start == 0, end == points - 1
            if open_below.any() or open_above.any() or (2 * (end - start) < points).any():
                pad = (end - start) // 2 + 2
                high = low + step * (end + np.where(open_above, pad, 1))
                low = low + step * (start - np.where(open_below, pad, 1))
            elif _resolved(nodes, places, mass):
                return nodes, mass / mass.sum()
            elif points < 500:
                points = 2 * points - 1
            else:
                break
        raise QuadratureError("the posterior of the scales is improper, or too sharp to integrate")

    @cached_property
    def components(self) -> tuple[Array, Array]:
        """Each coefficient's mean and variance at each node."""
        means, variances = [], []
        for part in self._batches(self.grid[0]):
            _, mean, variance, gain = self._given(part)
            spread = 1 + variance @ self.prior_row**2
            means.append(mean @ self.loadings)
            variances.append(
                variance @ self.loadings**2 - spread[:, None] * (gain @ self.loadings) ** 2
            )
        return np.vstack(means) + self._origin, np.maximum(np.vstack(variances), 0)

    @property
    def _origin(self) -> Array:
        return np.asarray(self.stated.coefficients(np.zeros(len(self.values)))[self.stated.varying])

    def moments(self) -> tuple[Array, Array]:
        """Return the mean and the sd of each coefficient, and then of each free scale."""
        (nodes, mass), (means, variances) = self.grid, self.components
        means = np.hstack([means, np.exp(nodes)])
        mean = mass @ means
        return mean, np.sqrt(mass @ (np.hstack([variances, 0 * nodes]) + (means - mean) ** 2))

    def covariance(self) -> Array:
        """Return the coefficients' covariance, where no scale is free."""
        _, _, (variance,), (gain,) = self._given(self.grid[0])
        update = gain @ self.loadings * np.sqrt(1 + variance @ self.prior_row**2)
        return np.asarray(self.loadings.T * variance @ self.loadings - np.outer(update, update))

    def density(self, column: int, values: Array) -> Array:
        """Return the marginal density of one coefficient or free scale."""
        nodes, mass = self.grid
        if column >= len(self.values):
            logs, places = np.unique(nodes[:, column - len(self.values)], return_inverse=True)
            heights = np.bincount(places, mass) / np.diff(logs).min()
            return np.asarray(np.exp(np.interp(np.log(values), logs, np.log(heights))) / values)
        mean, variance = (part[:, column, None] for part in self.components)
        bells = np.exp(-((values - mean) ** 2) / variance / 2) / np.sqrt(2 * np.pi * variance)
        return np.asarray(mass @ bells)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws of the coefficients and then the free scales, one to a row."""
        nodes, mass = self.grid
        parts = []
        for logs in self._batches(nodes[rng.choice(len(mass), count, p=mass)]):
            _, mean, variance, gain = self._given(logs)
            step = np.sqrt(variance) * rng.standard_normal(mean.shape)
            step -= gain * (step @ self.prior_row + rng.standard_normal(len(logs)))[:, None]
            parts.append(np.hstack([(mean + step) @ self.loadings + self._origin, np.exp(logs)]))
        return np.vstack(parts)


def _white_effects(model: Regression, scales: dict[str, Any]) -> Array:
    """Return the columns whose weights are the group effects, made standard normal."""
    design, batch = model.data.design, model.data.rows.whole("check_posterior")
    refuse_if_large(
        "The check's matrix",
        4 * len(batch.y) * sum(design.effect_counts),
        4,
        "Check a model on fewer rows.",
    )
    root = whitening(design.groupings, [root_at(grouping, scales) for grouping in design.groupings])
    return np.asarray((weighted_indicators(batch, design.shapes) @ root).toarray())


def _resolved(nodes: Array, places: Any, mass: Array) -> bool:
    """Return whether every second node alone gives the log scales nearly the same moments."""
    mean = np.average(nodes, axis=0, weights=mass)
    z = (nodes - mean) / np.sqrt(np.average((nodes - mean) ** 2, axis=0, weights=mass))
    coarse = mass * (places % 2 == 0).all(axis=1)
    errors = coarse @ np.hstack([z, z**2 - 1])
    return bool(np.abs(errors).max() < 0.002 * coarse.sum())
