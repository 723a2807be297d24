"""Group effects profiled out of the sandwich, so that it is of the ordinary terms alone.

With U the effects' columns and Pᵤ their prior's precision, the best effects move by −A·δ when θ
moves by δ, where A = (UᵀHU + Pᵤ)⁻¹UᵀHZ. So θ has the rows Z − UA, and the further prior AᵀPᵤA.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from linbayes.inference.results.draws import Draws
from linbayes.inference.results.residuals import residuals
from linbayes.models.data.rows import Batch
from linbayes.models.groups.covariances import whitening
from linbayes.models.groups.crossed import Shapes, weighted_indicators
from linbayes.runtime import Array

_DRAWS = 500


def held_out_residuals(post: Draws, batch: Batch) -> Array:
    """Return each row's mean residual over σ without it, by truncated importance sampling.

    A level's effects draw its few rows to the kink, so their own residuals would crowd there.
    """
    some = slice(None, None, -(-len(post.flat) // _DRAWS))
    (sigma, noise), effects = post.noise(some), [own[some] for own in post.flat_effects]
    found = []
    for part in batch.split(2000):
        z = residuals(post.flat[some], part, effects) / sigma
        losses = noise.loss(z)
        weights = np.exp(losses - losses.max(axis=1, keepdims=True))
        weights = np.minimum(weights, weights.mean(axis=1, keepdims=True) * np.sqrt(len(sigma)))
        found.append(np.average(z, axis=1, weights=weights))
    return np.concatenate(found)


@dataclass(frozen=True, eq=False)
class Profile:
    """A as `responses`, Z − UA, AᵀPᵤA, the effects' mean, and a root of each level's leverage."""

    shapes: Shapes
    responses: Array
    rows: Array
    precision: Array
    mean: Array
    leverage_root: Any

    @classmethod
    def of(cls, post: Draws, curvature: float) -> Self:
        """Profile at the mean covariances, where each row's loss has the same `curvature`."""
        problem, shapes = post.model.problem, post.model.data.design.shapes
        batch = post.model.data.rows.whole("A robust interval with group effects")
        rows, columns = problem.standardize(batch)[0], weighted_indicators(batch, shapes)
        roots = [np.linalg.cholesky(np.mean(x @ x.mT, axis=0)) for x in post.effect_roots]
        root = whitening(problem.design.groupings, roots)
        white = columns @ root
        matrix = curvature * (white.T @ white).tocsr() + sparse.eye_array(root.shape[0])
        jacobi = sparse.diags_array(1 / matrix.diagonal())
        sides = curvature * (white.T @ rows)
        found = np.column_stack([cg(matrix, side, rtol=1e-9, M=jacobi)[0] for side in sides.T])
        mean = np.concatenate(post.point_effects, axis=None)
        own = root @ (curvature * jacobi).sqrt()
        return cls(shapes, root @ found, rows - white @ found, found.T @ found, mean, own)

    def read(self, batch: Batch, rows: Array, gaps: Array) -> tuple[Array, Array, Array]:
        """Return profiled rows, residuals less the effects, and roughly the effects' leverage."""
        columns = weighted_indicators(batch, self.shapes)
        leverage = ((columns @ self.leverage_root) ** 2).sum(axis=1)
        return rows - columns @ self.responses, gaps - columns @ self.mean, leverage
