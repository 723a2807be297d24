"""A term of the objective as the interior-point method carries it.

Each argument x of a term f is split as x⁺ − x⁻, both positive, and f(x⁺) + f(−x⁻) is minimised
under a vanishing log barrier. That removes the kink, so only slopes and curvatures are needed.
"""

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.modes.solvers.objective import ScaledLoss
from linbayes.runtime import Array

_SIGNS = np.array([[1.0], [-1.0]])
_LADDER = 2.0 ** np.arange(-60, 61)


class Parabola:
    """A quadratic term, which needs no split: its Newton model is exact."""

    pairs = 0
    curved = False

    def __init__(self, term: ScaledLoss, z: Array) -> None:
        self.term, self.weights, self.v = term, term.curvature(z), np.zeros(len(z))

    def linearise(self, z: Array) -> None:
        """Set `weights`, the curvature W of the Newton model at the arguments z."""
        self.z = z

    def offset(self, target: float, correct: bool) -> Array:
        """Return p, such that the term's slope after a change of its argument is p + W·change."""
        return self.weights * self.z

    def direct(self, v: Array, change: Array) -> tuple[float, float]:
        """Take the direction that has these slopes, and return the longest steps along it."""
        self.change, self.next_v = change, v
        return np.inf, np.inf

    def slack(self, primal: float = 0.0, dual: float = 0.0) -> float:
        """Return Σ x·s after steps of these lengths."""
        return 0.0

    def strain(self) -> float:
        """Return the error that the term's curving has left, in units of the objective."""
        return float(np.sum((self.weights * self.z - self.v) ** 2 / self.weights))

    def barrier(self, step: float, target: float) -> float:
        """Return the barrier function after a step."""
        return float(self.term.value(self.z + step * self.change).sum())

    def stiffen(self, step: float) -> None:
        """Remember the curvature that spoilt a step, which the one at x may not foretell."""

    def move(self, primal: float, dual: float) -> None:
        """Take steps of these lengths."""
        self.v = self.v + dual * (self.next_v - self.v)

    def pinned(self) -> NDArray[np.bool_]:
        """Return which arguments the last direction takes to the kink (Tapia's indicator)."""
        return np.zeros(len(self.z), bool)


class Split(Parabola):
    """A term's split arguments x = (x⁺, x⁻), and the multipliers s of their bounds."""

    dx: Array
    ds: Array

    def __init__(self, term: ScaledLoss, z: Array, level: float) -> None:
        self.term, self.pairs, self.curved = term, 2 * len(z), not term.linear
        with np.errstate(over="ignore"):
            heights = term.density.loss(_LADDER) + term.density.loss(-_LADDER)
        rung = np.minimum(np.searchsorted(heights, level / term.weight), len(_LADDER) - 1)
        self.x = np.maximum(_SIGNS * z, 0) + term.scale * _LADDER[rung]
        self.s = self.slopes = _SIGNS * term.slope(_SIGNS * self.x)
        self.v, self.met = np.zeros(len(z)), np.zeros(1)

    def linearise(self, z: Array) -> None:
        self.z, self.inverse = z, 1 / self.x
        self.ratio = stiffness = self.s * self.inverse
        if self.curved:
            self.slopes = _SIGNS * self.term.slope(_SIGNS * self.x)
            stiffness = stiffness + np.maximum(self.term.curvature(_SIGNS * self.x), self.met)
            self.met = self.met / 16
        self.give = 1 / stiffness
        self.weights = 1 / (self.give[0] + self.give[1])
        self.share = _SIGNS * self.give * self.weights
        self.drift = z - self.x[0] + self.x[1]

    def offset(self, target: float, correct: bool) -> Array:
        self.push = (target - self.dx * self.ds if correct else target) * self.inverse
        rest = (self.slopes - self.push) * self.give
        self.common = self.share[0] * rest[1] - self.share[1] * rest[0]
        return np.asarray(self.weights * (self.drift + rest[0] - rest[1]))

    def direct(self, v: Array, change: Array) -> tuple[float, float]:
        self.change, self.next_v = change, v
        self.dx = self.share * (change + self.drift) - self.common
        self.ds = self.push - self.s - self.ratio * self.dx
        falls = -(self.dx * self.inverse).min(), -(self.ds / self.s).min()
        return 1 / max(falls[0], 1e-9), 1 / max(falls[1], 1e-9)

    def slack(self, primal: float = 0.0, dual: float = 0.0) -> float:
        if not primal:
            return float(np.vdot(self.x, self.s))
        return float(np.vdot(self.x + primal * self.dx, self.s + dual * self.ds))

    def strain(self) -> float:
        if not self.curved:
            return 0.0
        error = np.abs(self.slopes - self.s - _SIGNS * self.v)
        return float(np.vdot(error, np.minimum(self.x, error * self.give)))

    def barrier(self, step: float, target: float) -> float:
        x = self.x + step * self.dx
        with np.errstate(over="ignore"):
            value = self.term.value(_SIGNS * x).sum() - step * self.next_v @ self.drift
        return float(value - target * np.log(x / self.x).sum())

    def stiffen(self, step: float) -> None:
        if self.curved:
            moved = step * self.dx
            turn = _SIGNS * self.term.slope(_SIGNS * (self.x + moved)) - self.slopes
            real = np.abs(turn) > 1e-9 * self.slopes
            self.met = np.maximum(self.met, np.where(real, turn, 0) / np.where(real, moved, 1))

    def move(self, primal: float, dual: float) -> None:
        self.x, self.s = self.x + primal * self.dx, self.s + dual * self.ds
        super().move(primal, dual)

    def pinned(self) -> NDArray[np.bool_]:
        return np.asarray(self.term.kinked & (self.dx.sum(axis=0) < -0.4 * self.x.sum(axis=0)))
