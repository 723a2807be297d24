"""The choice of a solver from what the loss and the prior declare, and the search among modes."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from linbayes.inference.modes.solvers.interior_point import interior_point
from linbayes.inference.modes.solvers.newton import newton
from linbayes.inference.modes.solvers.objective import CERTIFIED, Objective, ScaledLoss, Solution
from linbayes.inference.modes.solvers.passes import InMemory, Passes
from linbayes.inference.modes.solvers.preprocessing.patterns import by_patterns
from linbayes.inference.modes.solvers.preprocessing.portnoy_koenker import (
    kept_rows,
    portnoy_koenker,
)
from linbayes.inference.modes.solvers.squares import least_squares
from linbayes.inference.starts import resistant_starts
from linbayes.models.families.gaussian import Gaussian
from linbayes.models.families.laplace import Laplace
from linbayes.runtime import Array, single_threaded_blas

_WORTH_THREADS = 800


def solve(
    rows: Passes, objective: Objective, start: Array | None = None, rough: bool = False
) -> Solution:
    """Return the minimum, or the local one that `start` leads to. A `rough` one is only a start."""
    # NumPy and SciPy each bring a BLAS. In turns of small calls, one's idle threads hold up the
    # other's, which can make a solve ten times slower.
    with single_threaded_blas() if min(rows.shape) < _WORTH_THREADS else nullcontext():
        return _solve(rows, objective, start, rough)


def _solve(rows: Passes, objective: Objective, start: Array | None, rough: bool) -> Solution:
    loss = objective.loss
    if start is None and not objective.convex:
        start = solve(rows, _convex_relaxation(objective), rough=True).theta
    if start is not None and objective.concave_prior:
        return _reweight(rows, objective, start, rough)
    if loss.quadratic:
        return least_squares(InMemory(*rows.root), objective, start)
    if rows.indexed and loss.linear and loss.uniform and not rough:
        return by_patterns(rows.loaded, objective, start)
    if start is None and rows.large:
        start = solve(*on_pilot(rows, objective), rough=rows.in_memory).theta
    if start is not None and loss.linear and _has_rows_to_pool(rows):
        return portnoy_koenker(rows, objective, start)
    if loss.kinked or (loss.density.convex and _is_hard_for_newton(rows, objective)):
        return interior_point(rows.loaded, objective, start, rough)
    return _minimise_smooth(rows, objective, start, rough)


def _has_rows_to_pool(rows: Passes) -> bool:
    """Return whether it pays to sum the rows far from the fit. For a stream it is the only way."""
    many = rows.shape[0] > 4 * kept_rows(rows) and not rows.indexed
    return rows.large and (many or not rows.in_memory)


def _is_hard_for_newton(rows: Passes, objective: Objective) -> bool:
    """Return whether the Hessian is singular, or each step would cost as much as a whole solve."""
    prior, (count, size) = objective.prior, rows.shape
    return count <= size or (prior is not None and not prior.elastic and not rows.large)


def _minimise_smooth(
    rows: Passes, objective: Objective, start: Array | None, rough: bool
) -> Solution:
    """Run Newton's method, by default from least squares; if it stalls, try the interior point."""
    if start is None:
        start = solve(rows, objective.with_loss(Gaussian())).theta
    has_fallback = objective.loss.density.convex and rows.in_memory
    steps = 25 if has_fallback else 500 if rows.in_memory else 60
    found = newton(rows, objective, start, steps, rough)
    if has_fallback and found.gap > CERTIFIED and not rough:
        other = interior_point(rows.loaded, objective, found.theta)
        return min(found, other, key=lambda solution: solution.gap)
    return found


def on_pilot(rows: Passes, objective: Objective) -> tuple[InMemory, Objective]:
    """Return a subsample, and the objective on it that estimates the whole."""
    sample, weights = rows.pilot
    return sample, replace(objective, loss=replace(objective.loss, weight=weights))


def _convex_relaxation(objective: Objective) -> Objective:
    """Put an absolute value in the place of a loss or a prior that is not convex."""
    if (prior := objective.prior) is not None and objective.concave_prior:
        objective = replace(objective, prior=prior.with_lasso())
    return objective if objective.convex else objective.with_loss(Laplace())


def _reweight(rows: Passes, objective: Objective, theta: Array, rough: bool) -> Solution:
    """Descend under a concave penalty by weighted lassos that touch it (Zou and Li 2008)."""
    prior, first = objective.prior, objective.first
    assert prior is not None
    change = np.inf
    for _ in range(500):
        u = theta[first:]
        slopes = np.where(u == 0, prior.kink[1], np.abs(prior.slope(u)))
        tangent = replace(objective, prior=prior.with_lasso(slopes))
        found = solve(rows, tangent, theta)
        new = found.theta[first:]
        value = found.value - tangent.penalty(found.theta) + objective.penalty(found.theta)
        last, change = change, float(np.abs(new[u != 0] / u[u != 0] - 1).max(initial=0))
        theta = found.theta
        if change <= (0.02 if rough else 1e-10) or last <= change <= 1e-7:
            break
    return Solution(theta, value, max(found.gap, min(change, 1.0) ** 2))


def _starts(rows: Passes, objective: Objective) -> Iterator[Array]:
    convex, first = _convex_relaxation(objective), objective.first
    if not objective.loss.density.convex:
        yield solve(rows, convex.with_loss(Gaussian())).theta
        yield from (theta for theta, _ in resistant_starts(rows.loaded.Z, rows.loaded.t))
        if objective.prior is not None:  # under a strong prior, the best fit may ignore the rows
            yield solve(
                rows, replace(convex, prior=ScaledLoss.zero_constraint(rows.shape[1] - first))
            ).theta
    if objective.prior is not None and objective.concave_prior:
        # Reweighting never revives a zero, so start from lassos that leave ever more weights in.
        largest = rows.norms[1] / rows.units[first:] + objective.prior.scale / 1e9
        for share in (0.01, 0.1, 1.0, 100.0):
            tangent = objective.prior.with_lasso(objective.prior.slope(share * largest))
            yield solve(rows, replace(convex, prior=tangent)).theta
        yield np.zeros(rows.shape[1])


def search(rows: Passes, objective: Objective, known: Solution | None = None) -> Solution:
    """Return the minimum, or the best local one from several starts: `known`, if none beats it."""
    if objective.convex:
        return known or solve(rows, objective)
    if rows.large and not objective.loss.quadratic:
        sample, sampled = on_pilot(rows, objective)
        near = known and solve(sample, sampled, known.theta)
        other = search(sample, sampled, near)
        if known and other is near:
            return known
        return _better(known, solve(rows, objective, other.theta))
    best = _try_start(rows, objective, known, None) if known else solve(rows, objective)
    for start in _starts(rows, objective):
        best = _try_start(rows, objective, best, start)
    if objective.concave_prior:
        # Try zero for each of the smallest weights, which may be in a local minimum.
        sizes = (np.abs(best.theta) * rows.norms[0])[objective.first :]
        for j in objective.first + np.argsort(sizes)[np.count_nonzero(sizes == 0) :][:8]:
            if best.theta[j]:
                start = np.where(np.arange(len(best.theta)) == j, 0.0, best.theta)
                best = _try_start(rows, objective, best, start)
    return best


def _try_start(rows: Passes, objective: Objective, best: Solution, start: Array | None) -> Solution:
    """Return the mode that `start` leads to, if it beats the `best` so far."""
    if objective.concave_prior:
        # Reweighting converges slowly, so finish only a run that is likely to win.
        start, value, _ = solve(rows, objective, start, rough=True)
        alike = np.array_equal(np.sign(start), np.sign(best.theta))
        if value > best.value * (1 - 1e-9 if alike else 1 + 1e-4):
            return best
    return _better(best, solve(rows, objective, start))


def _better(best: Solution | None, other: Solution) -> Solution:
    return other if best is None or other.value < best.value * (1 - 1e-9) else best
