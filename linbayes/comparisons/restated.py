"""A model's rows and priors in matrices, derived afresh without the solvers' coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from linbayes.models.design import Design
from linbayes.models.hyperpriors import Normal
from linbayes.models.regression import Regression, check_model
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Restated:
    """The model as `target` = `rows`·p + σ·noise, each weight in p having the prior at τ.

    p holds the centred intercept, if there is one, and then `scaling`·(w − `center`), where
    `scaling` is a diagonal or a triangle. The rows carry the square roots of their weights, and
    the intercept's column is orthogonal to the rest.
    """

    design: Design
    rows: Array
    target: Array
    means: Array
    scaling: Array
    center: Array
    intercept: bool | Normal

    @classmethod
    def of(cls, model: Regression, purpose: str) -> Self:
        """Restate a model from its rows and its public parameters."""
        check_model(model)
        design, prior = model.data.design, model.prior
        phi, y, weights = model.data.rows.whole(purpose)
        shares = np.ones(len(y)) if weights is None else weights
        means = np.append(shares @ phi, shares @ y) / shares.sum() * design.intercept
        columns = phi - means[:-1]
        scaling, center = _held_scaling(model, phi), prior.center(design.terms)
        if design.expansion is not None:
            center = np.linalg.solve(design.expansion[1:, 1:], center)
        rows = _divide(columns, scaling)
        root = np.sqrt(shares)
        rows = np.hstack([np.ones((len(y), int(design.intercept))), rows]) * root[:, None]
        target = (y - means[-1] - columns @ center) * root
        return cls(design, rows, target, means, scaling, center, model.assumptions.intercept)

    @property
    def first(self) -> int:
        """The position in p of the first weight."""
        return int(self.design.intercept)

    def change(self, step: Array) -> Array:
        """Return the change in the coefficients for a change in p, both along the last axis."""
        u, scaling = step[..., self.first :], self.scaling
        w = u / scaling if scaling.ndim == 1 else solve_triangular(scaling, u.T).T
        return self._reported(step[..., : self.first].sum(axis=-1) - w @ self.means[:-1], w)

    def coefficients(self, p: Array) -> Array:
        """Return the intercept, if there is one, and the weights on Φ, along the last axis."""
        level = self.means[-1] - self.center @ self.means[:-1]
        return self.change(p) + self._reported(level, self.center)

    def _reported(self, level: Array, w: Array) -> Array:
        working = np.concatenate([np.asarray(level)[..., None], w], axis=-1)
        expansion = self.design.expansion
        return (working if expansion is None else working @ expansion.T)[..., 1 - self.first :]

    def locate(self, intercept: float, coef: Array) -> tuple[Array, Array]:
        """Return p for public coefficients, and a bound on what their rounding does to it."""
        working = np.append(intercept, coef)
        error = np.abs(working)
        if (expansion := self.design.expansion) is not None:
            inverse = np.linalg.inv(expansion)
            working, error = inverse @ working, np.abs(inverse) @ error
        product = np.multiply if self.scaling.ndim == 1 else np.matmul
        level = working[0] - self.means[-1] + working[1:] @ self.means[:-1]
        p = np.append(level, product(self.scaling, working[1:] - self.center))
        level_error = error[0] + abs(self.means[-1]) + error[1:] @ np.abs(self.means[:-1])
        bound = np.append(level_error, product(np.abs(self.scaling), error[1:]))
        return p[1 - self.first :], 4 * np.finfo(float).eps * bound[1 - self.first :]

    @property
    def anchor(self) -> tuple[Array, Array]:
        """(A, m) such that m − Ap is standard normal: one row for a normal intercept, else none."""
        size, expansion = self.rows.shape[1], self.design.expansion
        if not isinstance(prior := self.intercept, Normal):
            return np.zeros((0, size)), np.zeros(0)
        origin = (0 if expansion is None else expansion[0, 1:]) - self.means[:-1]
        row = np.append(1, _divide(origin, self.scaling))[None]
        return row / prior.scale, (prior.mean - self.coefficients(np.zeros(size))[:1]) / prior.scale


def _divide(columns: Array, scaling: Array) -> Array:
    """Return the columns that go with scaling·w."""
    if scaling.ndim == 1:
        return columns / scaling
    return np.asarray(solve_triangular(scaling, columns.T, trans="T").T)


def _held_scaling(model: Regression, phi: Array) -> Array:
    """Return the scaling by all the rows or, after `update`, by the first ones, which set it."""
    held, scaling = np.abs(model.assumptions.scaling), _scaling(model, phi)

    def agrees(candidate: Array) -> bool:
        return np.allclose(_norms(candidate), _norms(held), rtol=1e-7, atol=0)

    if agrees(scaling):
        return scaling
    counts = np.arange(1, len(phi) + 1)
    shifted = (phi - phi[0] * model.data.design.intercept) / _norms(held)
    variances = np.cumsum(shifted**2, axis=0) / counts[:, None]
    variances -= (np.cumsum(shifted, axis=0) / counts[:, None]) ** 2 * model.data.design.intercept
    varying = np.count_nonzero(variances > 1e-20, axis=1)
    misses = np.where(varying > 0, np.abs(variances.sum(axis=1) - varying), np.inf)
    earlier = _scaling(model, phi[: misses.argmin() + 1])
    return earlier if agrees(earlier) else scaling


def _norms(scaling: Array) -> Array:
    return scaling if scaling.ndim == 1 else np.asarray(np.linalg.norm(scaling, axis=0))


def _scaling(model: Regression, phi: Array) -> Array:
    """Return what multiplies the weights before the prior is put on them."""
    design, prior = model.data.design, model.prior
    columns = phi - phi.mean(axis=0) * design.intercept
    if not hasattr(prior, "scale"):
        # Zellner's form: any root of ΦᵀΦ/N.
        return np.asarray(np.linalg.qr(columns, mode="r") / np.sqrt(len(columns)))
    scaling = np.ones(phi.shape[1])
    if model.assumptions.standardized:
        squares, groups = np.mean(columns**2, axis=0), design.groups
        spread = np.sqrt(np.bincount(groups, squares) / np.bincount(groups))[groups]
        size = np.abs(phi.mean(axis=0))
        constant = np.ptp(phi, axis=0) == 0 if design.intercept else spread == 0
        scaling = np.where(constant & (spread <= 1e-9 * size), np.maximum(size, 1), spread)
    by_term = prior.term_scales(design.terms)
    return scaling if by_term is None else scaling / by_term
