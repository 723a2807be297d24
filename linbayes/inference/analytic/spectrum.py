"""The SVD of a problem's columns, from which every closed form and ridge path is computed."""

from contextlib import nullcontext
from dataclasses import dataclass
from math import sqrt
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import lapack

from linbayes.models.problem import Problem
from linbayes.runtime import EPSILON, Array, single_threaded_blas
from linbayes.triangles import GRAM_CONDITION

# An ordinary SVD errs relative to the largest column, so it serves only columns of like size.
_EVEN_COLUMNS = 1e3
# Between these sizes BLAS wakes its threads for no gain, and they then spin against ours.
_THREADS_SPIN = 30, 300
_WORTH_CHECKING = 500


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The singular value decomposition Z = U·diag(`values`)·`axes`, with `targets` = Uᵀt.

    The intercept, if there is one, is the first axis; the others follow by falling singular value.
    Directions that no row sees are left out. `rss` is the least-squares residual sum of squares,
    exactly 0 where that is rounding error, and `spare` is its number of degrees of freedom.
    """

    first: int
    axes: Array
    values: Array
    targets: Array
    rss: float
    spare: int

    @property
    def complete(self) -> bool:
        """Whether the rows see every direction of θ."""
        return len(self.axes) == int(self.axes.shape[1])

    def split(self, rows: Array) -> tuple[Array, Array]:
        """Return vectors' coordinates on the axes and their remainders, which may be empty."""
        seen = rows @ self.axes.T
        return seen, rows[..., :0] if self.complete else rows - seen @ self.axes


_known: WeakKeyDictionary[Problem, Spectrum] = WeakKeyDictionary()


def decompose(problem: Problem) -> Spectrum:
    """Return the problem's spectrum, computed once, in min(N, M)²·M time."""
    if problem not in _known:
        with (
            single_threaded_blas()
            if _THREADS_SPIN[0] < problem.size < _THREADS_SPIN[1]
            else nullcontext()
        ):
            _known[problem] = _decompose(problem)
    return _known[problem]


def _decompose(problem: Problem) -> Spectrum:
    rows, target = problem.reduced
    first = problem.first
    matrix, residual = rows[first:, first:], target[first:]
    rank = min(problem.count - first, *matrix.shape)
    left, values, right = singular_vectors(matrix, rank)

    targets = np.zeros(len(values))
    for _ in range(2):  # the second pass removes what rounding left in the columns' span
        step = residual @ left
        targets, residual = targets + step, residual - left @ step

    axes = np.zeros((first + len(values), problem.size))
    axes[:first, :first], axes[first:, first:] = 1, right
    values = np.concatenate([rows[0, :first], values])
    targets = np.concatenate([target[:first], targets])
    spare, rss = problem.count - len(values), float(residual @ residual)
    if not spare or _is_rounding(problem, sqrt(rss), (targets / values) @ axes):
        rss = 0.0
    return Spectrum(first, axes, values, targets, rss, spare)


def _is_rounding(problem: Problem, residual: float, theta: Array) -> bool:
    """Return whether rounding alone could leave a residual of this length at θ."""
    moments = problem.summary.weighted
    sizes = (2 * np.abs(moments.mean) + 100 * moments.sd) * (EPSILON * sqrt(moments.weight))
    # Huge weights on nearly dependent columns must not pass real noise off as rounding.
    if residual > 1e5 * sizes[-1]:
        return False
    return bool(residual <= sizes[-1] + np.abs(problem.working(theta)[1:]) @ sizes[:-1])


def singular_vectors(matrix: Array, rank: int) -> tuple[Array, Array, Array]:
    """Return U, the singular values and Vᵀ, for at most `rank` directions that the rows see."""
    return _by_gram(matrix, rank) or _by_svd(matrix, rank)


def _eigenvectors(gram: Array) -> tuple[Array, Array]:
    """Return `eigh`'s answer; at once for orthogonal columns, such as the default prior makes."""
    squares, size = gram.diagonal(), len(gram)
    if size < _WORTH_CHECKING or np.abs(np.triu(gram, 1)).max() > 1e-13 * squares.min():
        return np.linalg.eigh(gram)
    order, vectors = squares.argsort(), np.zeros_like(gram)
    vectors[order, np.arange(size)] = 1
    return squares[order], vectors


def _by_gram(matrix: Array, rank: int) -> tuple[Array, Array, Array] | None:
    """Decompose through the smaller Gram matrix, if that is accurate."""
    wide = len(matrix) < matrix.shape[1]
    tall = matrix.T if wide else matrix
    squares, vectors = _eigenvectors(tall.T @ tall)
    squares, short = squares[::-1][:rank], np.ascontiguousarray(vectors[:, ::-1][:, :rank])
    if rank and squares[-1] * GRAM_CONDITION <= squares[0]:
        return None
    values = np.sqrt(squares)
    long = (short / values).T @ tall.T
    return (short, values, long) if wide else (long.T, values, short.T)


def _by_svd(matrix: Array, rank: int) -> tuple[Array, Array, Array]:
    """Decompose to the accuracy of each column, and drop the directions that are rounding error."""
    norms = np.linalg.norm(matrix, axis=0)
    wide = len(matrix) < matrix.shape[1]
    tall = matrix.T if wide else matrix
    if norms.max() <= _EVEN_COLUMNS * norms.min(where=norms > 0, initial=np.inf):
        long, values, short = np.linalg.svd(tall, full_matrices=False)
        short, sizes = short.T, np.full_like(norms, values[0])
    else:
        # Jacobi's method with full pivoting (Drmač and Veselić 2008) ignores the columns' units.
        values, long, short, scale, _, failed = lapack.dgejsv(tall, joba=2, jobr=0, jobp=0)
        if failed:
            raise np.linalg.LinAlgError("The SVD did not converge. Pass standardize=True.")
        values, sizes = values * (scale[0] / scale[1]), norms
    left, right = (short, long.T) if wide else (long, short.T)
    noise = 8 * EPSILON * np.sqrt(len(values)) * np.linalg.norm(right * sizes, axis=1)
    kept = np.flatnonzero(values > noise)[:rank]
    return left[:, kept], values[kept], right[kept]
