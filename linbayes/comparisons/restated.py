"""A model's rows and priors as plain matrices, derived independently of `Problem`, to check it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from linbayes.models.blocks import Block
from linbayes.models.design.matrix import Design
from linbayes.models.design.terms import smooth_columns
from linbayes.models.families.gaussian import Ridge
from linbayes.models.families.hyperpriors import Normal
from linbayes.models.regression import Regression, check_model
from linbayes.runtime import Array


@dataclass(frozen=True, eq=False)
class Restated:
    """The model as `target` = `rows`·p + σ·noise, each weight in p having its block's prior.

    p holds the centred intercept, if there is one, and then `scaling`·(w − `center`), where
    `scaling` is a diagonal or a matrix. The rows carry the square roots of their weights, and
    the intercept's column is orthogonal to the rest. Only the `kept` columns have weights.
    `blocks` pairs each block with its entries of p.
    """

    design: Design
    rows: Array
    target: Array
    means: Array
    scaling: Array
    center: Array
    intercept: bool | Normal
    kept: Any
    blocks: list[tuple[Block, Any]]

    @classmethod
    def of(cls, model: Regression, purpose: str) -> Self:
        """Restate a model's ordinary terms, from its rows and its public parameters."""
        check_model(model)
        design, assumed = model.data.design, model.assumptions
        phi, y, weights, _ = model.data.rows.whole(purpose)
        phi = np.asarray(phi)
        shares = np.ones(len(y)) if weights is None else weights
        means = np.append(shares @ phi, shares @ y) / shares.sum() * design.intercept
        columns = phi - means[:-1]
        kept = np.flatnonzero(~np.isin(design.terms, model.aliased))
        scaling, center = _prior_scaling(model, phi, shares, kept), np.zeros(design.width)
        for block in assumed.blocks:
            center[block.columns] = block.prior.center(_terms(design, block))
        if design.expansion is not None:
            center = np.linalg.solve(design.expansion[1:, 1:], center)
        center[np.isin(design.terms, model.aliased)] = 0
        rows = _divide(columns[:, kept], scaling)
        root = np.sqrt(shares)
        rows = np.hstack([np.ones((len(y), int(design.intercept))), rows]) * root[:, None]
        target = (y - means[-1] - columns @ center) * root
        places = [np.flatnonzero(np.isin(kept, block.columns)) for block in assumed.blocks]
        blocks = [
            (b, own + design.intercept) for b, own in zip(assumed.blocks, places, strict=True)
        ]
        return cls(design, rows, target, means, scaling, center, assumed.intercept, kept, blocks)

    def with_effects(self, columns: Array) -> Self:
        """Return the model with further columns, whose weights follow in p as standard normals."""
        own = self.rows.shape[1] + np.arange(columns.shape[1])
        block = Block(Ridge(scale=1.0), own, standardized=False, name="", penalised=False, tau=1.0)
        rows = np.hstack([self.rows, columns])
        return replace(self, rows=rows, blocks=[*self.blocks, (block, own)])

    def with_priors_as_rows(self, scales: dict[str, Any]) -> Self:
        """Return the model with each normal prior as further observations, at these scales."""
        rows, eye = [self.rows], np.eye(self.rows.shape[1])
        for block, own in self.blocks:
            if block.prior.proper:
                tau: Any = scales.get(block.name, block.tau)
                sd = tau * block.prior.normal_sd
                rows.append(eye[own] * scales["sigma"] / sd)
        stacked = np.vstack(rows)
        target = np.pad(self.target, (0, len(stacked) - len(self.target)))
        return replace(self, rows=stacked, target=target, blocks=[])

    @property
    def first(self) -> int:
        """The position in p of the first weight."""
        return int(self.design.intercept)

    @property
    def varying(self) -> Any:
        """The positions, among the coefficients, of those that are not aliased."""
        return np.append(np.arange(self.first), self.first + self.kept)

    def change(self, step: Array) -> Array:
        """Return the change in the coefficients for a change in p, both along the last axis."""
        u, scaling = step[..., self.first : self.first + len(self.kept)], self.scaling
        w = np.zeros((*u.shape[:-1], len(self.center)))
        w[..., self.kept] = (
            u / scaling if scaling.ndim == 1 else lu_solve(lu_factor(scaling), u.T).T
        )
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
        p = np.append(level, product(self.scaling, (working[1:] - self.center)[self.kept]))
        level_error = error[0] + abs(self.means[-1]) + error[1:] @ np.abs(self.means[:-1])
        bound = np.append(level_error, product(np.abs(self.scaling), error[1:][self.kept]))
        return p[1 - self.first :], 4 * np.finfo(float).eps * bound[1 - self.first :]

    @property
    def intercept_prior(self) -> tuple[Array, Array]:
        """(A, m) such that m − Ap is standard normal: one row for a normal intercept, else none."""
        size, expansion = self.rows.shape[1], self.design.expansion
        if not isinstance(prior := self.intercept, Normal):
            return np.zeros((0, size)), np.zeros(0)
        origin = (0 if expansion is None else expansion[0, 1:]) - self.means[:-1]
        row = np.zeros((1, size))
        row[0, : 1 + len(self.kept)] = np.append(1, _divide(origin[self.kept], self.scaling))
        return row / prior.scale, (prior.mean - self.coefficients(np.zeros(size))[:1]) / prior.scale


def _divide(columns: Array, scaling: Array) -> Array:
    """Return the columns that go with scaling·w."""
    if scaling.ndim == 1:
        return columns / scaling
    return np.asarray(lu_solve(lu_factor(scaling), columns.T, trans=1).T)


def _terms(design: Design, block: Block) -> tuple[str, ...]:
    return tuple(design.terms[j] for j in block.columns)


def _prior_scaling(model: Regression, phi: Array, shares: Array, kept: Any) -> Array:
    """Return the scaling by all the rows or, if they did not all set it, the one that is held.

    That is so after `update`, where gross outliers were left out, and for some loaded fits. The
    roughness coordinates of splines, and a weak prior beside others, are always the model's own.
    """
    assumed, design, shares = model.assumptions, model.data.design, shares / shares.sum()
    columns = (phi - shares @ phi * design.intercept) * np.sqrt(shares)[:, None]
    diagonal = not (assumed.rotations or any(block.invariant for block in assumed.blocks))
    scaling = np.zeros((len(kept),) * (2 - diagonal))
    for block in assumed.blocks:
        own = np.flatnonzero(np.isin(kept, block.columns))
        afresh = assumed.rows_scaled == len(phi) and (
            len(assumed.blocks) == 1 or not block.invariant
        )
        part = _scaling(model, block, columns, kept[own]) if afresh else block.scaling
        scaling[np.ix_(own, own) if part.ndim > 1 else (own,) * scaling.ndim] = part
    for own, matrix in assumed.rotations:
        own = np.searchsorted(kept, own)
        scaling[:, own] = np.linalg.solve(matrix.T, scaling[:, own].T).T
    return scaling


def _scaling(model: Regression, block: Block, columns: Array, kept: Any) -> Array:
    """Return what multiplies a block's weights before the prior is put on them."""
    design = model.data.design
    if not hasattr(block.prior, "scale"):
        # Zellner's form: any root of ΦᵀΦ/N.
        return np.asarray(np.linalg.qr(columns[:, kept], mode="r"))
    scaling = np.ones(design.width)
    if block.standardized:
        squares, groups = np.sum(columns**2, axis=0), design.scale_groups
        scaling = np.sqrt(np.bincount(groups, squares) / np.bincount(groups))[groups]
        for whitened in (smooth_columns(design), *(own for own, _ in model.assumptions.rotations)):
            scaling[whitened] = 1
    if (by_term := block.prior.term_scales(_terms(design, block))) is not None:
        scaling[block.columns] /= by_term
    return np.asarray(scaling[kept])
