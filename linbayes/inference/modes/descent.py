"""Gradient descent, in batches and one row at a time, on centred and standardised columns."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from linbayes.inference.modes.solvers.certificate import certify
from linbayes.inference.modes.solvers.objective import Objective, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes, add
from linbayes.jit.pointers import energy_pointer
from linbayes.models.families.base import Energy
from linbayes.models.problem import Problem
from linbayes.runtime import Array, compiled


@compiled
def _sweep(
    energy: Energy,
    shape: Array,
    Z: Array,
    t: Array,
    order: Any,
    x: Array,
    rate: float,
    baseline: Array,
    shared: Array,
    curvature: Array,
) -> None:
    """Update x ← x + η·loss′(tᵢ − x·zᵢ)·zᵢ for each row in turn: LMS, if the loss is quadratic.

    `baseline` is subtracted from each row's slope. The rest of the negative gradient is modelled as
    `shared` − `curvature`·(x − the first x), and applied implicitly to keep a strong prior stable.
    """
    residual, slope = np.empty(1), np.empty(1)
    gradient, damping = shared + curvature * x, 1 / (1 + rate * curvature)
    for i in order:
        residual[0] = t[i]
        for j in range(len(x)):
            residual[0] -= Z[i, j] * x[j]
        energy(residual, 1.0, shape, slope)
        for j in range(len(x)):
            x[j] = (x[j] + rate * ((slope[0] - baseline[i]) * Z[i, j] + gradient[j])) * damping[j]


@dataclass(frozen=True, eq=False)
class Descent:
    """The objective as a function of x: the weights of standardised columns, in units of σ.

    A learning rate η multiplies the gradient of the objective over N, or that of one row.
    """

    rows: Passes
    objective: Objective
    problem: Problem
    rate: float | None

    @cached_property
    def _basis(self) -> Array:
        """The matrix, or its diagonal, that takes x to θ."""
        first, sigma, (block, *others) = (
            self.problem.first,
            self._sigma,
            self.problem.assumptions.blocks,
        )
        if block.invariant and not others:  # undo the orthogonalisation
            basis = np.eye(self.problem.size)
            basis[first:, first:] = block.scaling
            lengths = np.linalg.norm(self.rows.root[0] @ basis, axis=0)
            return np.asarray(basis * sigma * np.sqrt(self.problem.count) / lengths)
        squares = (self.rows.norms[0] / sigma) ** 2
        if (prior := self.objective.prior) is not None:
            shrunk = squares[self.objective.first :]
            shrunk += prior.secant(prior.scale * np.ones(len(shrunk)))
        return np.asarray(np.sqrt(self.problem.count / np.where(squares > 0, squares, 1.0)))

    @property
    def _sigma(self) -> float:
        return float(self.objective.loss.scale)

    def _theta(self, x: Array) -> Array:
        return self._basis * x if self._basis.ndim == 1 else self._basis @ x

    def _in_x(self, rows: Array) -> Array:
        return rows * self._basis if self._basis.ndim == 1 else rows @ self._basis

    def _at(self, x: Array) -> tuple[float, Array]:
        """Return the objective, and its negative gradient over N."""
        theta, loss, count = self._theta(x), self.objective.loss, self.problem.count

        def part(Z: Array, t: Array) -> tuple[float, Array]:
            r = t - Z @ theta
            return float(loss.value(r).sum()), loss.slope(r) @ Z

        with np.errstate(over="ignore", invalid="ignore"):
            value, gradient = self.rows.reduce(part, add)
            gradient = self._in_x(gradient + self.objective.prior_gradient(theta)) / count
            return value + self.objective.penalty(theta), gradient

    def _check(self, value: float, history: list[float], allowance: float) -> None:
        if not value <= allowance * history[0]:
            raise ValueError(
                f"The descent diverged at learning_rate={self.rate:g}: by step {len(history)} the "
                f"objective had gone from {history[0]:.4g} to {value:.4g}. Lower learning_rate, "
                "or leave it out to have one chosen."
            )

    def _finish(self, x: Array, history: list[float]) -> tuple[Solution, Array]:
        found = certify(self.rows, self.objective, self._theta(x))
        exact = found.value <= 1e-20 * history[0]
        return found._replace(gap=0.0) if exact else found, np.array(history)

    def batch(self, steps: int) -> tuple[Solution, Array]:
        """Repeat x ← x − η∇E. By default η is Barzilai and Borwein's, halved until E falls."""
        x = np.zeros(self.problem.size)
        value, gradient = self._at(x)
        history, rate = [value], self.rate or 1 / len(x)
        for _ in range(steps):
            new_value, new_gradient = self._at(x + rate * gradient)
            if self.rate:
                self._check(new_value, history, 1 + 1e-9)
            else:
                for _ in range(60):
                    if new_value <= value:
                        break
                    rate /= 2
                    new_value, new_gradient = self._at(x + rate * gradient)
                else:
                    break
            step, change = rate * gradient, gradient - new_gradient
            x, value, gradient = x + step, new_value, new_gradient
            history.append(value)
            stalled = len(history) > 30 and 0 <= history[-30] - value <= 1e-15 * value
            small = gradient @ gradient * self.problem.count <= 1e-20 * value
            if stalled or small or value <= 1e-26 * history[0]:
                break
            if not self.rate:
                rate = float(step @ change / (change @ change)) if step @ change > 0 else 2 * rate
        return self._finish(x, history)

    def stochastic(
        self, rows: InMemory, epochs: int, rng: np.random.Generator
    ) -> tuple[Solution, Array]:
        """Sweep the rows in random order, one at a time.

        Once plain sweeps only jitter, each row's slope at the start of the sweep is replaced by
        their mean (Johnson and Zhang 2013), which lets a constant rate reach the minimum itself.
        """
        noise, count = self.objective.loss.density, self.problem.count
        Z, t = (
            np.ascontiguousarray(self._in_x(np.asarray(rows.Z)) / self._sigma),
            rows.t / self._sigma,
        )
        x, energy = np.zeros(self.problem.size), energy_pointer(noise.energy)
        value, gradient = self._at(x)
        history, plain = [value], True
        peak = float(noise.curvature(np.zeros(1))[0])
        rate = self.rate or 0.5 / (peak * float(np.einsum("ij,ij->i", Z, Z).max()) or 1.0)
        for _ in range(epochs):
            theta, new = self._theta(x), x.copy()
            baseline = np.zeros(count) if plain else noise.slope(t - Z @ x)
            shared = self._in_x(self.objective.prior_gradient(theta)) / count if plain else gradient
            order, curvature = rng.permutation(count), self._prior_curvature(theta)
            _sweep(energy, noise.shape, Z, t, order, new, rate, baseline, shared, curvature)
            new_value, new_gradient = self._at(new)
            if self.rate:
                self._check(new_value, history, 100.0 if len(history) < 10 else 1 + 1e-9)
            elif not new_value <= value * (1 + 1e-14):
                rate, plain = rate if plain else rate / 1.5, False
                history.append(value)
                continue
            plain = plain and new_value < 0.99 * value
            x, value, gradient = new, new_value, new_gradient
            history.append(value)
            if gradient @ gradient * count <= 1e-16 * value or value <= 1e-24 * history[0]:
                break
        return self._finish(x, history)

    def _prior_curvature(self, theta: Array) -> Array:
        """Return a diagonal that bounds the priors' curvature with respect to x, over N."""
        prior, diagonal, first = self.objective.prior, np.zeros(len(theta)), self.objective.first
        if prior is not None:
            u = theta[first:]
            diagonal[first:] = np.maximum(prior.secant(u), prior.curvature(u) * (u != 0))
        sizes = np.abs(self._basis)
        bound = diagonal * sizes**2 if sizes.ndim == 1 else (diagonal * sizes.sum(axis=1)) @ sizes
        for row in np.abs([self._in_x(row) for row in self.objective.prior_rows.rows]):
            bound = bound + row * row.sum()
        return np.asarray(bound / self.problem.count)
