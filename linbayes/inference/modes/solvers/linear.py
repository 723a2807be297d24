"""The linear systems of the solvers, in a tall and a wide version."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from linbayes.models.data.indexed import Matrix, fewest_rows
from linbayes.models.data.products import weighted_gram
from linbayes.runtime import Array
from linbayes.triangles import gram_root, solve_upper, triangle

type Solver = Callable[[Array], Array]

# Below this pivot, on a unit diagonal, the Gram matrix has lost most of its digits.
_PIVOT = 3e-6


def _normal_solver(rows: Matrix, weights: Array, diagonal: Array) -> Solver:
    """Factor rowsᵀ diag(weights) rows + diag(diagonal), by QR if Cholesky is inaccurate."""
    matrix = weighted_gram(rows, weights)
    matrix.flat[:: len(diagonal) + 1] += diagonal

    def stacked() -> Array:
        floor = 1e-26 * matrix.diagonal() + (matrix.diagonal() == 0)
        weighted = fewest_rows(rows, np.zeros(len(rows)), weights)[0]
        return np.vstack([weighted, np.diag(np.sqrt(diagonal + floor))])

    root = np.asfortranarray(gram_root(matrix, stacked, pivot=_PIVOT))
    return lambda side: np.asarray(lapack.dpotrs(root, side)[0])


class NormalEquations:
    """Solves (ZᵀWZ + D)x = Zᵀp + g for diagonal W and D, and gives v = p − WZx with it.

    D and g are zero on the `first` leading entries. With more columns than rows, and D
    positive on the rest, the system solved is that of v, which is N × N.
    """

    def __init__(self, Z: Matrix, weights: Array, diagonal: Array, first: int) -> None:
        self.Z, self.weights, self.diagonal, self.first = Z, weights, diagonal, first
        self.wide = Z.shape[1] > len(Z) and bool((diagonal[first:] > 0).all())
        if self.wide:
            # v is orthogonal to the leading columns, so any spread for them is exact.
            squares, spread = np.einsum("ij,ij->j", Z, Z), 1 / diagonal[first:]
            spread = np.append((squares[first:] * spread).max() / squares[:first], spread)
            self.solve = _normal_solver(np.asarray(Z).T, spread, 1 / weights)
            self.border = self.solve(Z[:, :first]) if first else Z[:, :0]
        else:
            self.solve = _normal_solver(Z, weights, diagonal)

    def _once(self, p: Array, g: Array) -> tuple[Array, Array]:
        Z, first = self.Z, self.first
        if not self.wide:
            x = self.solve(p @ Z + g)
            return x, p - self.weights * (Z @ x)
        rest, spread = Z[:, first:], 1 / self.diagonal[first:]
        v = self.solve(p / self.weights - rest @ (g[first:] * spread))
        level = np.linalg.solve(Z[:, :first].T @ self.border, v @ Z[:, :first])
        v = v - self.border @ level
        return np.concatenate([level, (v @ rest + g[first:]) * spread]), v

    def __call__(self, p: Array, g: Array, refine: bool = False) -> tuple[Array, Array]:
        x, v = self._once(p, g)
        if not (refine or self.wide):
            return x, v
        for _ in range(1 + refine):
            if self.wide:
                more, extra = self._once(p - v - self.weights * (self.Z @ x), 0 * g)
            else:
                more, extra = self._once(0 * p, v @ self.Z + g - self.diagonal * x)
            x, v = x + more, v + extra
        return x, v


def row_space(A: Array) -> tuple[Array, Array]:
    """Return an orthonormal basis Q of a wide matrix's rows, and the square AQ."""
    # Longest first, or the rounding error of long columns swamps the short ones.
    order = np.argsort(-np.einsum("ij,ij->j", A, A))
    basis, root = np.linalg.qr(A.T[order])
    return basis[np.argsort(order)], root.T


def ridge(A: Array, c: Array, precision: Array) -> Array:
    """Minimise ‖c − Au‖² + Σ precision·u² by QR, at a cost of N²M if A is wide."""
    count, size = A.shape
    if size > count and precision.all():
        spread = 1 / np.sqrt(precision)
        basis, square = row_space(A * spread)
        return np.asarray(basis @ ridge(square, c, np.ones(count)) * spread)
    stack = np.zeros((count + size, size + 1))
    stack[:count, :size], stack[:count, size] = A, c
    if not precision.all():
        floor = 1e-30 * np.einsum("ij,ij->j", A, A) + ~A.any(axis=0)
        precision = np.where(precision > 0, precision, floor)
    stack[count:].flat[:: size + 2] = np.sqrt(precision)
    # Largest first, or the rounding error of heavy rows swamps the light ones.
    order = (-np.abs(stack[:, :size]).max(axis=1)).argsort(kind="stable")
    root = triangle(stack[order])
    return solve_upper(root[:size, :size], root[:size, size])
