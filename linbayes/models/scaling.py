"""The linear map from the weights to u, in which all of a block's entries have the same prior."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import sqrt
from typing import Any, NamedTuple

import numpy as np

from linbayes.models.assumptions import Assumptions
from linbayes.models.blocks import Block
from linbayes.models.data.summary import Moments
from linbayes.models.design.matrix import Design
from linbayes.models.design.terms import smooth_columns
from linbayes.runtime import Array
from linbayes.triangles import invert_upper, lengths, triangle

_LEAST_SHARE = 0.05
"""With this share of their scatter left, a weak prior shrinks its columns by at most 3/N."""


def spreads(moments: Moments, intercept: bool) -> Array:
    """Return each column's sd or, without an intercept, its root mean square."""
    return moments.sd if intercept else moments.rms


def _standardising(design: Design, bulk: Moments, whole: Moments) -> Array:
    """Return each column's spread. The columns of one basis share theirs."""
    found, groups = spreads(bulk, design.intercept)[:-1], design.scale_groups
    # A column may vary in the outliers alone.
    varies = found > 1e-14 * np.abs(bulk.mean[:-1])
    found = np.where(varies, found, spreads(whole, design.intercept)[:-1])
    return np.asarray(np.sqrt(np.bincount(groups, found**2) / np.bincount(groups))[groups])


def _orthogonalising(intercept: bool, bulk: Moments, whole: Moments, kept: Any) -> Array:
    """Return the triangle R with RᵀR = ΦᵀΦ/N, over the bulk of the rows and with their weights."""
    root = bulk.column_root(intercept, kept) / sqrt(bulk.weight)
    if bulk is not whole:
        # Where only outliers vary, the prior is about as wide as if they had set it.
        share = np.clip(bulk.sd[-1] / (whole.sd[-1] or 1.0), 1e-4, 1)
        unseen = np.abs(root.diagonal()) <= 1e-11 * np.maximum(lengths(root), bulk.rms[kept] / 100)
        theirs = whole.column_root(intercept, kept).diagonal() / sqrt(whole.weight)
        root = triangle(np.vstack([root, np.diag(share * theirs * unseen)]))
    return np.asarray(root * np.sign(root.diagonal())[:, None])


def terms_of(block: Block, design: Design) -> tuple[str, ...]:
    """Return the names of a block's columns."""
    whole = len(block.columns) == design.width
    return design.terms if whole else tuple(design.terms[j] for j in block.columns)


def whitened_columns(design: Design, rotations: Any) -> Any:
    """Flag the columns that are roughness coordinates, which must not be standardised."""
    flags = smooth_columns(design)
    for columns, _ in rotations:
        flags[columns] = True
    return flags


def scaled(
    block: Block, design: Design, bulk: Moments, whole: Moments, aliased: Any, whitened: Any
) -> Block:
    """Return the block with its scaling. The columns flagged `whitened` have the right size."""
    weighted = ~aliased[block.columns]
    kept = block.columns[weighted]
    if block.invariant:
        return replace(block, scaling=_orthogonalising(design.intercept, bulk, whole, kept))
    scaling = np.ones(len(kept))
    if block.standardized and len(kept):
        scaling = np.where(whitened, 1.0, _standardising(design, bulk, whole))[kept]
    by_term = block.prior.term_scales(terms_of(block, design))
    return replace(block, scaling=scaling if by_term is None else scaling / by_term[weighted])


def kept_weak(
    blocks: list[Block], design: Design, moments: Moments, rows: int, aliased: Any
) -> list[Block]:
    """Widen each weak prior whose columns the other blocks' nearly explain.

    Beside x², the weight of a year x is huge, and a prior scaled to x alone would erase it. So the
    prior is put on what the others leave of the columns: all others, if the rows can tell them.
    """
    found, tall = [], np.count_nonzero(~aliased) < rows / 2
    for block in blocks:
        others = [b.columns for b in blocks if b is not block and (tall or not b.learned)]
        given = np.concatenate([np.empty(0, np.intp), *others])
        given, own = given[~aliased[given]], block.columns[~aliased[block.columns]]
        if block.invariant and block.prior.proper and own.size and 0 < given.size < rows - own.size:
            root = moments.column_root(design.intercept, np.append(given, own))
            left = root[given.size :, given.size :] / sqrt(moments.weight)
            shares = np.linalg.svdvals(left @ invert_upper(block.scaling)) ** 2
            # Columns that are explained exactly leave the choice to the priors.
            if 1e-20 < shares[-1] < _LEAST_SHARE:
                block = replace(block, scaling=left * np.sign(left.diagonal())[:, None])
        found.append(block)
    return found


class _Part(NamedTuple):
    """A block's entries of u, its columns that have weights, its scaling and the inverse."""

    span: slice
    columns: Any
    scaling: Array
    inverse: Array


def _times(values: Array, matrix: Array, out: Array | None = None) -> Array:
    return np.asarray((np.multiply if matrix.ndim == 1 else np.matmul)(values, matrix, out=out))


@dataclass(frozen=True, eq=False)
class Scaling:
    """u = S·(w − center). u has the blocks end to end, without the aliased columns.

    Every method works along the last axis.
    """

    assumptions: Assumptions

    @cached_property
    def parts(self) -> list[_Part]:
        """One for each block."""
        assumed, parts, start = self.assumptions, [], 0
        for block in assumed.blocks:
            scaling, columns = block.scaling, assumed.kept
            if len(assumed.blocks) > 1:
                columns = np.setdiff1d(block.columns, assumed.aliased)
            inverse = 1 / scaling if scaling.ndim == 1 else invert_upper(scaling)
            parts.append(_Part(slice(start, start + len(scaling)), columns, scaling, inverse))
            start += len(scaling)
        return parts

    @cached_property
    def width(self) -> int:
        """The length of u."""
        return sum(len(block.scaling) for block in self.assumptions.blocks)

    @property
    def triangular(self) -> bool:
        """Whether S is a diagonal or an upper triangle on all the columns."""
        assumed = self.assumptions
        return len(assumed.blocks) == 1 and not (assumed.aliased or assumed.rotations)

    def _rotated(self, values: Array, form: Any) -> Array:
        values = values.copy() if self.assumptions.rotations else values
        for columns, matrix in self.assumptions.rotations:
            values[..., columns] = values[..., columns] @ form(matrix)
        return values

    def columns(self, phi: Array, out: Array | None = None) -> Array:
        """Return the columns that go with u."""
        out = np.empty((*phi.shape[:-1], self.width)) if out is None else out
        phi = self._rotated(phi, np.asarray)
        for part in self.parts:
            _times(phi[..., part.columns], part.inverse, out[..., part.span])
        return out

    def weights(self, u: Array) -> Array:
        """Return w − center, with zeros for the aliased columns."""
        weights = np.zeros((*u.shape[:-1], len(self.assumptions.center)))
        for part in self.parts:
            weights[..., part.columns] = _times(u[..., part.span], part.inverse.T)
        return self._rotated(weights, np.transpose)

    def apply(self, weights: Array) -> Array:
        """Return u, given w − center."""
        weights = self._rotated(weights, lambda matrix: np.linalg.inv(matrix).T)
        found = [_times(weights[..., part.columns], part.scaling.T) for part in self.parts]
        return np.concatenate(found, axis=-1)
