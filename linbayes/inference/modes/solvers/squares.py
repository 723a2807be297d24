"""Least squares under any convex prior: Gaussian noise, and the step of Newton's method."""

from collections.abc import Callable
from dataclasses import replace
from math import copysign, log2, sqrt

import numpy as np

from linbayes.inference.modes.solvers.certificate import certify
from linbayes.inference.modes.solvers.interior_point import interior_point
from linbayes.inference.modes.solvers.linear import ridge
from linbayes.inference.modes.solvers.objective import CERTIFIED, Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory
from linbayes.models.families.gaussian import Gaussian
from linbayes.runtime import Array
from linbayes.triangles import is_triangle, length, solve_upper

SQUARES = ScaledLoss(Gaussian())

# Past this many non-zero weights, and twice the rows, the interior-point method is cheaper.
_CAPACITY = 1500


def _reflect(A: Array, c: Array) -> None:
    """Gather A's first column into its first row, by a reflection of the rows where it is not 0."""
    column = A[:, 0].copy()
    if column[1:].any():
        # The largest entry takes the others, so that light rows keep their digits.
        top, touched = int(np.abs(column).argmax()), column.nonzero()[0]
        size = -copysign(length(column), column[top])
        column[top] -= size
        householder = column[touched] / sqrt(-size * column[top])
        A[touched] -= np.outer(householder, householder @ A[touched])
        c[touched] -= householder * (householder @ c[touched])
        A[[0, top]], c[[0, top]] = A[[top, 0]], c[[top, 0]]


def profile(rows: InMemory, objective: Objective) -> tuple[Array, Array, Callable[[Array], Array]]:
    """Eliminate the entries without a prior from a quadratic loss and the intercept's prior.

    Returns (A, c) such that they come to ½‖c − Au‖² at the best such entries, and the map to θ.
    """
    root, first = np.sqrt(objective.loss.curvature(rows.t)), objective.first
    A = objective.prior_rows.below(rows.Z * root[:, None])
    c = np.append(rows.t * root, objective.prior_rows.means)
    for j in range(first):
        _reflect(A[j:, j:], c[j:])

    def complete(u: Array) -> Array:
        for j in reversed(range(first)):
            u = np.concatenate([((c[j] - u @ A[j, j + 1 :]) / A[j, j])[..., None], u], axis=-1)
        return u

    return A[first:, first:], c[first:], complete


def sparse_path(
    A: Array, c: Array, prior: ScaledLoss, penalties: Array, start: Array | None = None
) -> Array:
    """Return u for each multiple of a kinked elastic prior, as far as the active set can go."""
    from linbayes.inference.modes.solvers.active_set import solve_path

    assert prior.elastic is not None
    count, size = A.shape
    l1, l2 = (np.full(size, part, float) for part in prior.elastic)
    capacity = min(size, max(2 * count, _CAPACITY) if l2.any() else count + 1)
    start = np.zeros(size) if start is None else np.where(np.isinf(l1), 0.0, start)
    columns = A.T.copy()
    return solve_path(columns, c, l1, l2, penalties, start, int(capacity))


def unpenalised(A: Array, c: Array) -> Array:
    """Minimise ‖c − Au‖²."""
    size = A.shape[1]
    return solve_upper(A[:size], c[:size]) if is_triangle(A) else ridge(A, c, np.zeros(size))


def _unkinked(A: Array, c: Array, prior: ScaledLoss | None) -> Array:
    zeros = np.zeros(A.shape[1])
    if not A.size:
        return zeros
    return unpenalised(A, c) if prior is None else ridge(A, c, prior.curvature(zeros))


def least_squares(rows: InMemory, objective: Objective, start: Array | None = None) -> Solution:
    """Minimise a convex objective whose loss is quadratic."""
    prior, first = objective.prior, objective.first
    if prior is not None and prior.elastic is None:
        return interior_point(rows, objective, start)
    A, c, complete = profile(rows, objective)
    if prior is None or not prior.kinked or not A.size:
        u = _unkinked(A, c, prior)[None]
    else:
        # With no start, following a short path down from larger penalties is quicker.
        slopes = np.where(prior.kink[1] > 0, prior.kink[1], np.inf)
        top = 1.0 if start is not None else max(1.0, float((np.abs(c @ A) / slopes).max()))
        stages = min(20, int(log2(top)))
        penalties = top ** (np.arange(stages, -1, -1) / max(stages, 1))
        u = sparse_path(A, c, prior, penalties, None if start is None else start[first:])
        u = u[len(penalties) - 1 :]
    found = [certify(rows, objective, complete(each)) for each in u]
    if not found or found[0].gap > CERTIFIED:
        found.append(interior_point(rows, objective, start))
    return min(found, key=lambda solution: solution.gap)


def model_step(objective: Objective, root: Array, slope: Array, theta: Array) -> Array:
    """Minimise ½‖slope − root·(x − θ)‖² over x, under the objective's priors."""
    if objective.prior is None and not objective.prior_rows:
        return theta + unpenalised(root, slope)
    rows, prior = InMemory(root, root @ theta + slope), objective.prior
    objective = replace(objective, loss=SQUARES)
    if prior is not None and not prior.quadratic:
        return least_squares(rows, objective, theta).theta
    A, c, complete = profile(rows, objective)
    return complete(_unkinked(A, c, prior))
