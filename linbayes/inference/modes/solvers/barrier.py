"""The loss or the prior, with the variables that the interior-point method keeps for it.

Each argument x of a function f is split as x⁺ − x⁻, both positive, and f(x⁺) + f(−x⁻) is minimised
under a vanishing log barrier. That removes the kink, so only slopes and curvatures are needed.
"""

import numpy as np
from numpy.typing import NDArray

from linbayes.inference.modes.solvers.objective import ScaledLoss
from linbayes.runtime import Array

_SIGNS = np.array([[1.0], [-1.0]])
_OFFSETS = 2.0 ** np.arange(-60, 61)


class Parabola:
    """A quadratic function, which needs no split: its Newton model is exact."""

    pairs = 0
    curved = False

    def __init__(self, function: ScaledLoss, z: Array) -> None:
        self.function, self.weights, self.v = function, function.curvature(z), np.zeros(len(z))

    def linearise(self, z: Array) -> None:
        """Set `weights`, the curvature W of the Newton model at the arguments z."""
        self.z = z

    def offset(self, target: float, correct: bool) -> Array:
        """Return p, such that the slope after a change of its argument is p + W·change."""
        return self.weights * self.z

    def set_direction(self, v: Array, change: Array) -> tuple[float, float]:
        """Store a Newton direction, and return the longest feasible primal and dual steps."""
        self.change, self.next_v = change, v
        return np.inf, np.inf

    def complementarity(self, primal: float = 0.0, dual: float = 0.0) -> float:
        """Return Σ x·s after steps of these lengths."""
        return 0.0

    def dual_error(self) -> float:
        """Return how far the duals v are from the slopes, in units of the objective."""
        return float(np.sum((self.weights * self.z - self.v) ** 2 / self.weights))

    def barrier(self, step: float, target: float) -> float:
        """Return the barrier function after a step."""
        return float(self.function.value(self.z + step * self.change).sum())

    def record_secant(self, step: float) -> None:
        """Keep the secant curvature of a failed step, as a floor for the next Newton models."""

    def move(self, primal: float, dual: float) -> None:
        """Take steps of these lengths."""
        self.v = self.v + dual * (self.next_v - self.v)

    def at_kink(self) -> NDArray[np.bool_]:
        """Return which arguments the last direction takes to the kink (Tapia's indicator)."""
        return np.zeros(len(self.z), bool)


class Split(Parabola):
    """The split arguments x = (x⁺, x⁻), and the multipliers s of their bounds."""

    dx: Array
    ds: Array

    def __init__(self, function: ScaledLoss, z: Array, level: float) -> None:
        self.function, self.pairs, self.curved = function, 2 * len(z), not function.linear
        # Start as far from the kink as gives each argument a loss of about `level`.
        with np.errstate(over="ignore"):
            losses = function.each(lambda density: density.loss(_OFFSETS) + density.loss(-_OFFSETS))
        levels = level / function.weight
        index = (
            np.searchsorted(losses, levels) if losses.ndim == 1 else (losses < levels).sum(axis=0)
        )
        index = np.minimum(index, len(_OFFSETS) - 1)
        self.x = np.maximum(_SIGNS * z, 0) + function.scale * _OFFSETS[index]
        self.s = self.slopes = _SIGNS * function.slope(_SIGNS * self.x)
        self.v, self.secant = np.zeros(len(z)), np.zeros(1)

    def linearise(self, z: Array) -> None:
        self.z, self.inverse = z, 1 / self.x
        self.ratio = curvature = self.s * self.inverse
        if self.curved:
            self.slopes = _SIGNS * self.function.slope(_SIGNS * self.x)
            own = self.function.curvature(_SIGNS * self.x)
            curvature = curvature + np.maximum(own, self.secant)
            self.secant = self.secant / 16
        self.inverse_curvature = 1 / curvature
        self.weights = 1 / (self.inverse_curvature[0] + self.inverse_curvature[1])
        self.share = _SIGNS * self.inverse_curvature * self.weights
        self.split_error = z - self.x[0] + self.x[1]

    def offset(self, target: float, correct: bool) -> Array:
        self.centring = (target - self.dx * self.ds if correct else target) * self.inverse
        rest = (self.slopes - self.centring) * self.inverse_curvature
        self.common = self.share[0] * rest[1] - self.share[1] * rest[0]
        return np.asarray(self.weights * (self.split_error + rest[0] - rest[1]))

    def set_direction(self, v: Array, change: Array) -> tuple[float, float]:
        self.change, self.next_v = change, v
        self.dx = self.share * (change + self.split_error) - self.common
        self.ds = self.centring - self.s - self.ratio * self.dx
        falls = -(self.dx * self.inverse).min(), -(self.ds / self.s).min()
        return 1 / max(falls[0], 1e-9), 1 / max(falls[1], 1e-9)

    def complementarity(self, primal: float = 0.0, dual: float = 0.0) -> float:
        if not primal:
            return float(np.vdot(self.x, self.s))
        return float(np.vdot(self.x + primal * self.dx, self.s + dual * self.ds))

    def dual_error(self) -> float:
        if not self.curved:
            return 0.0
        error = np.abs(self.slopes - self.s - _SIGNS * self.v)
        return float(np.vdot(error, np.minimum(self.x, error * self.inverse_curvature)))

    def barrier(self, step: float, target: float) -> float:
        x = self.x + step * self.dx
        with np.errstate(over="ignore"):
            value = self.function.value(_SIGNS * x).sum() - step * self.next_v @ self.split_error
        return float(value - target * np.log(x / self.x).sum())

    def record_secant(self, step: float) -> None:
        if self.curved:
            moved = step * self.dx
            rise = _SIGNS * self.function.slope(_SIGNS * (self.x + moved)) - self.slopes
            nonzero = np.abs(rise) > 1e-9 * self.slopes
            secant = np.where(nonzero, rise, 0) / np.where(nonzero, moved, 1)
            self.secant = np.maximum(self.secant, secant)

    def move(self, primal: float, dual: float) -> None:
        self.x, self.s = self.x + primal * self.dx, self.s + dual * self.ds
        super().move(primal, dual)

    def at_kink(self) -> NDArray[np.bool_]:
        low, high = self.function.density.kink
        return np.asarray((low < high) & (self.dx.sum(axis=0) < -0.4 * self.x.sum(axis=0)))
