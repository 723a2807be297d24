"""The default penalties of a path: from (nearly) no weights to (nearly) free ones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.inference.modes.fitting import Fitting, Scales
from linbayes.inference.modes.solvers.objective import Objective
from linbayes.inference.modes.solvers.passes import InMemory, Passes, add
from linbayes.inference.modes.solvers.solve import search, solve
from linbayes.models.data.indexed import Matrix
from linbayes.runtime import Array

_COUNT = 100
# A grid is extended by this many penalties at a time, down to this share of its original end.
_FURTHER, _DEEPEST = 50, 1e-8
# This many median sizes are 10 standard deviations of a normal.
_GROSS = 15.0


def gross_size(sizes: Array, floor: float, weights: Array | None = None) -> float:
    """Return the size beyond which a value is a gross outlier. Sizes up to `floor` are ties."""
    if not (kept := sizes > floor).any():
        return np.inf
    weights = None if weights is None else weights[kept]
    return _GROSS * float(np.quantile(sizes[kept], 0.5, weights=weights, method="inverted_cdf"))


@dataclass(frozen=True, eq=False)
class _NullFit:
    """The fit with no `penalised` weights, and its gradient, with outliers left out or clipped.

    Wild x are found here, from the columns alone, because `problem.outliers` has none on wide data.
    """

    rows: Passes
    objective: Objective
    floor: float
    intercept: bool
    penalised: Any

    @cached_property
    def _theta(self) -> Array:
        objective, zero = self.objective, self.penalised[self.objective.first :]
        centred = self.intercept and objective.loss.quadratic and not objective.prior_rows
        if objective.prior is None or self.penalised[int(centred) :].all():
            return np.zeros(len(self.penalised))
        null = objective.prior.with_lasso(np.full(len(zero), np.inf), zero)
        return solve(self.rows, replace(objective, prior=null)).theta

    def _weights(self, Z: Matrix) -> Array:
        """Return the rows' weights, which the intercept's column holds the roots of."""
        return Z[:, 0] ** 2 if self.intercept else np.ones(len(Z))

    @cached_property
    def _sample(self) -> tuple[InMemory, Array]:
        """Rows to take medians of, and how much each counts."""
        sample, counts = self.rows.pilot if self.rows.large else (self.rows.loaded, 1.0)
        return sample, counts * self._weights(sample.Z)

    @cached_property
    def _centre(self) -> Array:
        """The columns' medians; without an intercept, the origin."""
        sample, weights = self._sample
        if not self.intercept:
            return np.zeros(sample.shape[1])
        unweighted = np.asarray(sample.Z) / sample.Z[:, 0][:, None]
        return np.asarray(np.quantile(unweighted, 0.5, 0, weights=weights, method="inverted_cdf"))

    def _distances(self, Z: Matrix) -> Array:
        Z = np.asarray(Z)
        return np.asarray(np.linalg.norm(Z - Z[:, :1] * self._centre, axis=1))

    @cached_property
    def farthest(self) -> float | None:
        """The distance beyond which an x is wild, if any is and the loss can ignore it."""
        if self.objective.loss.density.convex:
            return None
        sample, weights = self._sample
        distances = self._distances(sample.Z)
        limit = gross_size(distances, 1e-9 * np.quantile(distances, 0.75), weights)
        return limit if distances.max() > limit else None

    def _ordinary(self, Z: Array) -> Any:
        return slice(None) if self.farthest is None else self._distances(Z) <= self.farthest

    @cached_property
    def columns(self) -> tuple[Array, Array]:
        """A root of the cross-products of the penalised columns, centred; and their means."""
        root, first = self.rows.root[0], self.objective.first
        if self.farthest is not None:
            root = self.rows.reduce(
                lambda Z, t: np.linalg.qr(Z[self._ordinary(Z)], mode="r"),
                lambda a, b: np.linalg.qr(np.vstack([a, b]), mode="r"),
            )
        level, columns = root[:, :first], root[:, self.penalised]
        means = np.linalg.solve(level.T @ level, level.T @ columns)
        return columns - level @ means, means

    def gradient(self) -> tuple[Array, float, float]:
        """Return |Zᵀv| for the penalised columns, vᵀv and vᵀr, where v is the loss's slope at r."""
        loss, first, theta = self.objective.loss, self.objective.first, self._theta
        limit, lightest = np.inf, 0.0
        if not loss.quadratic:
            sample, weights = self._sample
            limit = gross_size(np.abs(sample.t - sample.Z @ theta), self.floor, weights)
            lightest = 1e-6 * weights.sum() / self.rows.shape[0]

        def sums(Z: Array, t: Array) -> tuple[Array, float, float]:
            kept = self._ordinary(Z)
            Z, r = Z[kept], (t - Z @ theta)[kept]
            v = loss.slope(r)
            counted = v * (self._weights(Z) >= lightest)
            return v @ Z, float(counted @ v), float(counted @ r.clip(-limit, limit))

        gradient, squares, products = self.rows.reduce(sums, add)
        gradient = gradient + replace(self.objective, prior=None).prior_gradient(theta)
        return (
            np.abs(gradient[self.penalised] - gradient[:first] @ self.columns[1]),
            squares,
            products,
        )


def _unpenalised(fitting: Fitting, scales: Scales, objective: Objective) -> Array:
    """Return the sizes of a robust fit's free weights, or zeros if the rows are too few."""
    count, size = fitting.rows.shape
    if objective.loss.quadratic or count <= 2 * size:
        theta = np.zeros(size)
    elif scales.near is not None:
        theta = scales.near
    else:
        theta = fitting.widened(search(fitting.plain_rows, objective.unpenalised)).theta
    return np.asarray(np.abs(theta[fitting.penalised]))


def default_penalties(fitting: Fitting, scales: Scales) -> Array:
    """Return 100 falling penalties, even in logs."""
    objective, (count, size) = fitting.objective(scales, 1.0), fitting.rows.shape
    penalised, intercept = fitting.penalised, fitting.model.data.design.intercept
    if objective.prior is None or not penalised.any():
        return np.geomspace(1, 1e-4, _COUNT)
    null = _NullFit(fitting.fewest_rows, objective, fitting.floor, intercept, penalised)
    (gradient, squares, products), columns = null.gradient(), null.columns[0]
    lengths = np.linalg.norm(columns, axis=0)
    if not ((varies := lengths > 0).any() and gradient[varies].any() and products):
        return np.geomspace(1, 1e-4, _COUNT)
    gradient, lengths = gradient[varies], lengths[varies]
    prior = objective.prior.take(np.flatnonzero(penalised[objective.first :])[varies])
    # For each column: the steepest that its gradient could be, the weight with which it could
    # explain the bulk of the response, and the largest weight that it must be free to take.
    steepest, explaining = np.sqrt(squares) * lengths, products / np.sqrt(squares) / lengths
    largest = np.maximum(explaining, _unpenalised(fitting, scales, objective)[varies])

    if not prior.kinked:
        root = columns[:, varies] / lengths
        values = np.linalg.eigvalsh(root.T @ root if count > size else root @ root.T)
        values = values[values > 1e-12 * values[-1]]
        top = values[-1] * np.max(steepest / prior.slope(explaining / 100))
        end = 1e-3 * min(1, values[0]) * np.min(steepest / prior.slope(largest))
        return np.geomspace(top, end, _COUNT)

    depth = 1e-4 if count > size else 1e-2
    if prior.density.convex:
        margin = 1e-12 if objective.loss.quadratic else 1e-4  # for the solver's own error
        top = float(np.max(gradient / np.where(prior.kink[1] > 0, prior.kink[1], np.inf))) * (
            1 + margin
        )
    else:
        top, depth = 2 * float(np.max(gradient * explaining / prior.value(explaining))), depth / 10
    # The gradient only bounds the top from below where rows lie on the fit, which leaves their
    # slopes open, and where a distant mode can beat zero. There, raise it until the fit is null.
    negligible = np.where(prior.kink[1] > 0, explaining / 100 * (null.farthest is not None), np.inf)
    for _ in range(60 if objective.loss.kinked or not objective.convex else 0):
        if (np.abs(fitting.mode(scales, top).theta[penalised][varies]) <= negligible).all():
            break
        top *= 1.2 if objective.convex else 1.5
    end = top * depth
    if count > size:
        # The weights are free once the prior's slope is slight beside the data's.
        slope = np.maximum(prior.value(largest) / largest, prior.curvature(largest) * largest)
        end = min(end, 1e-2 * np.min(steepest / slope))
    return np.geomspace(top, end, _COUNT)


def further_penalties(fitting: Fitting, penalties: Array, error: Array, last: Array) -> Array:
    """Return the next penalties of a default grid, if any. `last` is θ at its present end."""
    falling = error[-1] < 0.99 * error[:-10].min()
    # A concave prior hardly shrinks the weights that are in, so its error falls in steps.
    problem = fitting.model.problem
    weights, convex = last[fitting.penalised], problem.assumptions.all_priors("convex")
    more_may_enter = np.count_nonzero(weights) < min(len(weights), problem.count / 4)
    level = error[-1] <= 1.01 * error.min()
    if not (falling or (level and more_may_enter and not convex)):
        return penalties[:0]
    further = penalties[-1] * (penalties[1] / penalties[0]) ** np.arange(1, _FURTHER + 1)
    return np.asarray(further[further >= _DEEPEST * penalties[_COUNT - 1]])
