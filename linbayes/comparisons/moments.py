"""The differences between two sets of draws, in Monte Carlo standard errors."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from linbayes.inference.diagnostics.rhat_ess import diagnose
from linbayes.runtime import Array

FALSE_ALARMS = 0.001
"""The chance that a check fails when all is well."""

_TAIL = 0.005
_MOST_PAIRS = 500
_CELLS = 4_000_000
# A standard error rests on an estimated ESS, so a ratio to it has about this t's tails.
_DEGREES_OF_FREEDOM = 100


class Differences(NamedTuple):
    """The z of each variable's mean and spread, and of the correlation of each of `pairs`."""

    mean: Array
    spread: Array
    correlation: Array
    pairs: Any

    @property
    def size(self) -> int:
        """How many comparisons were made."""
        return 2 * len(self.mean) + len(self.correlation)

    @property
    def limit(self) -> float:
        """The |z| that chance exceeds in any of them with the probability `FALSE_ALARMS`."""
        return float(-special.stdtrit(_DEGREES_OF_FREEDOM, FALSE_ALARMS / (2 * self.size)))


def choose_pairs(correlation: Array) -> Any:
    """Return every pair of variables or, if they are many, each with its closest partner."""
    size = len(correlation)
    if size * (size - 1) <= 2 * _MOST_PAIRS:
        return np.column_stack(np.triu_indices(size, 1))
    partners = np.abs(correlation - np.eye(size)).argmax(axis=1)
    return np.unique(np.sort(np.column_stack([np.arange(size), partners])), axis=0)


def differences(ours: Array, theirs: Array) -> Differences:
    """Compare two arrays of chain × draw × variable.

    Every quantity is clipped to the same central 99% on both sides, so that heavy tails, under
    which a variance may not exist, cannot upset the standard errors.
    """
    shapes = ours.shape[:2], theirs.shape[:2]
    x = _clipped(np.vstack([side.reshape(-1, side.shape[2]) for side in (ours, theirs)]))
    x -= x.mean(axis=0)
    x /= np.where(x.any(axis=0), x.std(axis=0), 1)
    correlation = x.T @ x / len(x)
    pairs, step = choose_pairs(correlation), max(1, _CELLS // len(x))
    means, spreads, correlations = [], [], [np.zeros(0)]
    for start in range(0, x.shape[1], step):
        means.append(_z(x[:, start : start + step], shapes))
        spreads.append(_z(x[:, start : start + step] ** 2, shapes))
    for start in range(0, len(pairs), step):
        i, j = pairs[start : start + step].T
        # A correlation's influence function, which a change of either spread leaves alone.
        influence = x[:, i] * x[:, j] - correlation[i, j] / 2 * (x[:, i] ** 2 + x[:, j] ** 2)
        correlations.append(_z(_clipped(influence), shapes))
    return Differences(np.hstack(means), np.hstack(spreads), np.hstack(correlations), pairs)


def _clipped(values: Array) -> Array:
    return np.asarray(np.clip(values, *np.quantile(values, [_TAIL, 1 - _TAIL], axis=0)))


def _z(values: Array, shapes: tuple[tuple[int, ...], ...]) -> Array:
    """Return the difference of the two sides' means over its standard error, for each column."""
    sides = np.split(values, [np.prod(shapes[0])])
    inverse = np.zeros(values.shape[1])
    for side, shape in zip(sides, shapes, strict=True):
        inverse += 1 / np.fmin(diagnose(side.reshape(*shape, -1)).ess_bulk, len(side))
    error = np.sqrt(values.var(axis=0) * inverse)
    gap = sides[0].mean(axis=0) - sides[1].mean(axis=0)
    return np.asarray(gap / np.where(error > 0, error, 1))
