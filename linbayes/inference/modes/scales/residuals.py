"""Estimates of σ and ν from given residuals: by their median, or by maximum likelihood."""

from typing import Any, NamedTuple

import numpy as np

from linbayes.models.families.base import Likelihood
from linbayes.models.families.hyperpriors import Hyperprior, log_scale_kernel
from linbayes.runtime import Array

MAD = 0.6745
_STEP = 1e-4
_BINS_PER_DOUBLING = 256


class Residuals(NamedTuple):
    """Values and how many rows each stands for; `counts` is None if each is one row."""

    values: Array
    counts: Array | None = None

    def total(self, terms: Array) -> float:
        """Sum a function of the values over the rows."""
        return float(terms.sum() if self.counts is None else terms @ self.counts)

    def join(self, other: Residuals) -> Residuals:
        values = np.concatenate([self.values, other.values])
        if self.counts is None and other.counts is None:
            return Residuals(values)
        counts = [np.ones(len(r.values)) if r.counts is None else r.counts for r in (self, other)]
        return Residuals(values, np.concatenate(counts))

    def condensed(self) -> Residuals:
        """Keep two values from each narrow bin, with its count, mean and variance.

        A bin spans 0.4% at most, so the sum of any smooth loss is kept to about eleven digits.
        """
        values = np.ascontiguousarray(self.values)
        if len(values) < 20_000:
            return self
        shift = 52 - int(np.log2(_BINS_PER_DOUBLING))
        level = np.abs(values).view(np.int64) >> shift
        level = np.maximum(level, level.max() - 150 * _BINS_PER_DOUBLING)
        bins = 2 * (level - level.min()) + (values < 0)
        weights = 1.0 if self.counts is None else self.counts
        counts = np.bincount(bins, self.counts).astype(float)
        filled = counts > 0
        mean = np.bincount(bins, weights * values) / np.where(filled, counts, 1)
        squares = np.bincount(bins, weights * (values - mean[bins]) ** 2)
        mean, sd = mean[filled], np.sqrt(squares[filled] / counts[filled])
        return Residuals(np.append(mean - sd, mean + sd), np.tile(counts[filled] / 2, 2))

    def median_size(self) -> float:
        """Return the median absolute value, interpolated if there are counts."""
        sizes = np.abs(self.values)
        if self.counts is None:
            half = len(sizes) // 2
            sizes.partition(half)
            return float(sizes[half] if len(sizes) % 2 else (sizes[:half].max() + sizes[half]) / 2)
        order = np.argsort(sizes)
        middles = np.cumsum(self.counts[order]) - self.counts[order] / 2
        return float(np.interp(self.counts.sum() / 2, middles, sizes[order]))


class Window(NamedTuple):
    """How many absolute residuals lie below a guess at their median, and those close to it."""

    below: int
    sizes: Array
    counts: Any

    @classmethod
    def of(cls, residuals: Array, guess: float, rows: int) -> Window:
        """Look at some of the residuals of `rows` rows."""
        sizes, width = np.abs(residuals), float(np.clip(1e6 / rows, 1e-3, 0.1))
        low = sizes < guess * (1 - width)
        close = sizes[~low & (sizes <= guess * (1 + width))]
        return cls(int(low.sum()), *np.unique(close, return_counts=True))

    def join(self, other: Window) -> Window:
        parts = (np.concatenate(pair) for pair in zip(self[1:], other[1:], strict=True))
        return Window(self.below + other.below, *parts)

    def median(self, rows: int) -> float | None:
        """Return the exact median, if it fell inside."""
        order = np.argsort(self.sizes)
        ends = self.below + np.cumsum(self.counts[order])
        ranks = np.array([(rows - 1) // 2, rows // 2])
        if not len(ends) or ranks[0] < self.below or ranks[1] >= ends[-1]:
            return None
        return float(self.sizes[order[np.searchsorted(ends, ranks, "right")]].mean())


def _hyper(prior: Hyperprior | None, log_x: float) -> tuple[float, float, float]:
    """Return the negative log density of x, and two derivatives with respect to log x."""
    if prior is None:
        return 0.0, 0.0, 0.0
    points = log_x + _STEP * np.arange(-1.0, 2.0)
    left, here, right = (points - log_scale_kernel(points, prior.form)).tolist()
    return here, (right - left) / (2 * _STEP), (left - 2 * here + right) / _STEP**2


def _hyperpriors(likelihood: Likelihood, free: Any) -> tuple[Hyperprior | None, Hyperprior | None]:
    given = likelihood.scale if isinstance(likelihood.scale, Hyperprior) else None
    return given, likelihood.nu_prior if free[1] else None


def cost_of_scales(likelihood: Likelihood, rows: float, logs: Array, free: Any) -> float:
    """Return what `most_likely` minimises, less the summed loss."""
    priors = zip(_hyperpriors(likelihood, free), logs, strict=True)
    normaliser = likelihood.given(float(np.exp(logs[1]))).log_normaliser
    hyper = sum(_hyper(prior, log)[0] for prior, log in priors)
    return float(rows * (logs[0] + normaliser) + hyper)


def most_likely(
    likelihood: Likelihood, residuals: Residuals, logs: Array, free: Any, floor: float
) -> Array:
    """Maximise likelihood × hyperpriors over those of (log σ, log ν) that are `free`, by Newton.

    The density is that of σ and ν themselves, and σ's default hyperprior is left out. The search
    ends if σ falls to `floor`.
    """
    rows, total = residuals.total(np.ones(len(residuals.values))), residuals.total
    given, nu_prior = _hyperpriors(likelihood, free)
    least = np.log([floor / 2, max(nu_prior.lower if nu_prior else 0, 1e-3)])

    def at(z: Array, log_nu: float) -> tuple[float, float]:
        noise = likelihood.given(float(np.exp(log_nu)))
        return total(noise.loss(z)) + rows * noise.log_normaliser, total(z * noise.slope(z))

    def expand(logs: Array) -> tuple[float, Array, Array]:
        z = residuals.values * np.exp(-logs[0])
        fit, products = at(z, logs[1])
        curvature = likelihood.given(float(np.exp(logs[1]))).curvature(z)
        sigma, nu = _hyper(given, logs[0]), _hyper(nu_prior, logs[1])
        gradient = np.array([rows - products + sigma[1], nu[1]])
        hessian = np.diag([products + total(z * z * curvature) + sigma[2], nu[2]])
        if free[1]:
            left, right = at(z, logs[1] - _STEP), at(z, logs[1] + _STEP)
            gradient[1] += (right[0] - left[0]) / (2 * _STEP)
            hessian[1, 1] += (left[0] - 2 * fit + right[0]) / _STEP**2
            hessian[0, 1] = hessian[1, 0] = (left[1] - right[1]) / (2 * _STEP)
        return fit + rows * logs[0] + sigma[0] + nu[0], gradient, hessian

    value, gradient, hessian = expand(logs)
    for _ in range(300):
        moving = free & ~((logs <= least) & (gradient > 0))
        if not moving.any() or (free[0] and logs[0] <= least[0]):
            break
        eigenvalues, axes = np.linalg.eigh(hessian[moving][:, moving])
        step = np.zeros(2)
        step[moving] = -axes @ (gradient[moving] @ axes / np.maximum(np.abs(eigenvalues), 1e-9))
        step /= max(1.0, np.abs(step).max() / 2)
        if np.abs(step).max() < 1e-7:
            return np.where(free, np.maximum(logs + step, least), logs)
        for _ in range(30):
            trial = np.where(free, np.maximum(logs + step, least), logs)
            expansion = expand(trial)
            if expansion[0] <= value + 1e-12 * (abs(value) + rows):
                break
            step /= 2
        else:
            break
        logs, (value, gradient, hessian) = trial, expansion
    return logs
