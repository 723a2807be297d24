"""A sum of losses of affine functions, minimised by cvxpy in well-scaled variables."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import linalg, sparse

from linbayes.comparisons.losses import Argument
from linbayes.runtime import Array

_ACCURACY = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13, "max_iter": 300}


@dataclass(frozen=True, eq=False)
class Term:
    """weight·Σ loss(z) with z = offset + matrix·p. `at` is z at the estimate under test.

    A term is `separable` if each z is one variable, with units of its own.
    """

    loss: Callable[[Argument], Any]
    matrix: Any
    offset: Array
    at: Array
    weight: float = 1.0
    separable: bool = False

    def z(self, p: Array) -> Array:
        """Return the loss's argument."""
        return np.asarray(self.offset + self.matrix @ p)

    def values(self, z: Array) -> Array:
        """Return the weighted loss of each z."""
        loss = self.loss(Argument(z, 1.0, self.at))
        return self.weight * np.asarray(loss.value if isinstance(loss, cp.Expression) else loss)

    def rounding(self, error: Array) -> float:
        """Bound how far the term moves at the estimate if p is off by `error`."""
        step = abs(self.matrix) @ error + 4 * np.finfo(float).eps * np.abs(self.offset)
        worst = np.maximum(self.values(self.at + step), self.values(self.at - step))
        return float(np.sum(worst - self.values(self.at)))


def is_small(rows: Array) -> bool:
    """Return whether a problem with these rows is best stated in dense matrices throughout."""
    return bool(rows.shape[1] <= min(len(rows), 300))


def total(terms: list[Term], p: Array) -> float:
    """Return the objective at p."""
    return float(sum(term.values(term.z(p)).sum() for term in terms))


def minimise(terms: list[Term], start: Array, enough: float) -> Array | None:
    """Return cvxpy's minimiser, or None if it finds none.

    Solvers lose accuracy on badly scaled problems. So until the objective is down to `enough`,
    the problem is solved again about the best point so far, in the units that this suggests.
    """
    best, least = None, np.inf
    for zoom in (1.0, 1.0, 1e-3, 1e3, 1.0, 1e6, 1e-6, 1.0):
        found = _solve(terms, start if best is None else best, zoom)
        if found is not None and (value := total(terms, found)) < least:
            best, least = found, value
        if least <= enough:
            break
    return best


def _units(terms: list[Term], base: Array, zoom: float) -> list[Any]:
    """Return the typical size of each term's z."""
    sizes = [np.abs(term.z(base)) for term in terms]
    units: list[Any] = [zoom * (size.mean() or 1.0) for size in sizes]
    # How far each variable goes before it moves the first term's z by one unit.
    column_sizes = np.sqrt(np.mean(abs(terms[0].matrix) ** 2, axis=0)) / units[0]
    for i, term in enumerate(terms):
        if term.separable:
            own = abs(term.matrix) @ (1 / np.where(column_sizes > 0, column_sizes, np.inf))
            units[i] = np.maximum(sizes[i], np.minimum(np.where(own > 0, own, np.inf), units[i]))
    return units


def _solve(terms: list[Term], base: Array, zoom: float) -> Array | None:
    """Solve once for p = base + steps·v, where the steps make the stacked rows orthonormal."""
    units = _units(terms, base, zoom)
    batches = [
        term.matrix / np.reshape(unit, (-1, 1)) for term, unit in zip(terms, units, strict=True)
    ]
    if is_small(terms[0].matrix):
        stacked = np.vstack(batches)
        steps = linalg.solve_triangular(np.linalg.qr(stacked, mode="r"), np.eye(len(base)))
    else:
        steps = sparse.diags_array(sum((batch**2).sum(axis=0) for batch in batches) ** -0.5)

    v = cp.Variable(len(base))
    size = (total(terms, base) or 1.0) / len(terms[0].offset)
    losses, constraints = [], []
    for term, unit, batch in zip(terms, units, batches, strict=True):
        z = Argument((batch @ steps) @ v + term.z(base) / unit, unit, term.at)
        losses.append(np.full(len(term.offset), term.weight / size) @ term.loss(z))
        constraints += z.constraints
    problem = cp.Problem(cp.Minimize(sum(losses[1:], losses[0])), constraints)
    with warnings.catch_warnings():
        # An "inaccurate" answer is judged like any other, by its objective.
        warnings.filterwarnings("ignore", "Solution may be inaccurate")
        try:
            problem.solve(cp.CLARABEL, **_ACCURACY)
        except cp.SolverError:
            return None
    return None if v.value is None else np.asarray(base + steps @ v.value)
