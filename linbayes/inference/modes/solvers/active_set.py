"""Least squares under a|u| + c·u²/2, solved exactly by an active-set method.

The non-zero weights, with their signs fixed, solve a linear system whose Cholesky factor is
updated as weights enter and leave (Osborne, Presnell and Turlach 2000). Along a path the factor
carries over, and only the columns near their threshold are watched between full checks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from linbayes.runtime import Array, compilable, compiled

type Index = NDArray[np.int64]

# A column whose squared pivot is below this share of its length squared depends on the others.
_DEPENDENT = 1e-13
_MOST_ENTERING = 24
_MOST_REPAIRS = 6
_FAILED = -1


class _Columns(NamedTuple):
    """The problem. X has a row for each weight, of length `norm`; Xr errs by `noise`·`norm`."""

    X: Array
    c: Array
    l1: Array
    l2: Array
    norm: Array
    noise: float


class _State(NamedTuple):
    """The solver's state, changed in place. `active`, `gradient` and `step` are in L's order."""

    u: Array
    sign: Array
    L: Array
    active: Index
    gradient: Array
    step: Array
    r: Array
    """c − Xᵀu."""
    g: Array
    """Xr, as last computed for each column."""
    watched: Index
    excess: Array
    """How far each watched column is past its threshold."""
    before: Array
    """r at the last check of all the columns."""
    staleness: Array
    """How far r has travelled since each entry of g was computed."""


@compilable
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@compilable
def _subtract(target: Array, penalty: float, source: Array, count: int) -> None:
    for i in range(count):
        target[i] -= penalty * source[i]


@compilable
def _forward(L: Array, x: Array, count: int) -> None:
    for i in range(count):
        x[i] = (x[i] - _dot(L[i], x, i)) / L[i, i]


@compilable
def _backward(L: Array, x: Array, count: int) -> None:
    for i in range(count - 1, -1, -1):
        x[i] /= L[i, i]
        _subtract(x, x[i], L[i], i)


@compilable
def _remove(L: Array, active: Index, gradient: Array, position: int, count: int) -> None:
    """Delete one of `count` active columns, and restore the triangle by rotations."""
    cosine, sine = np.empty(count), np.empty(count)
    for i in range(position, count - 1):
        active[i], gradient[i] = active[i + 1], gradient[i + 1]
        row, old = L[i], L[i + 1]
        for j in range(position):
            row[j] = old[j]
        carried = old[position]
        for j in range(position, i):
            row[j] = cosine[j] * carried + sine[j] * old[j + 1]
            carried = cosine[j] * old[j + 1] - sine[j] * carried
        row[i] = np.hypot(carried, old[i + 1])
        cosine[i], sine[i] = carried / row[i], old[i + 1] / row[i]


@compilable
def _advance(state: _State, count: int, length: float) -> tuple[int, float]:
    """Move along `step` until a weight reaches zero; return its position (or −1) and how far."""
    u, sign, active, step = state.u, state.sign, state.active, state.step
    blocker = -1
    for i in range(count):
        j = active[i]
        if step[i] * sign[j] < 0 and -u[j] / step[i] <= length:
            blocker, length = i, max(0.0, -u[j] / step[i])
    if length < np.inf:
        for i in range(count):
            u[active[i]] += length * step[i]
    if blocker >= 0:
        u[active[blocker]] = sign[active[blocker]] = 0.0
    return blocker, length


@compilable
def _extend(X: Array, L: Array, active: Index, count: int, j: int, diagonal: float) -> float:
    """Write column j's row of the factor, and return its squared pivot."""
    row = L[count]
    for i in range(count):
        row[i] = _dot(X[active[i]], X[j], X.shape[1])
    _forward(L, row, count)
    return diagonal - _dot(row, row, count)


@compilable
def _restart(
    X: Array, L: Array, u: Array, sign: Array, active: Index, l2: Array, penalty: float
) -> int:
    """Factor the non-zero weights afresh, zeroing any that do not fit; return how many remain."""
    chosen, total, count = np.zeros(len(u), np.int64), 0, 0
    for j in range(len(u)):
        sign[j] = 0.0
        if u[j] != 0 and total < len(L) - 1:
            chosen[total] = j
            total += 1
        else:
            u[j] = 0.0
    columns, places = np.zeros((total, X.shape[1])), np.zeros(total, np.int64)
    for k in range(total):
        _subtract(columns[k], -1.0, X[chosen[k]], X.shape[1])
    gram = np.dot(columns, columns.T)
    for k in range(total):
        j, row = chosen[k], L[count]
        for i in range(count):
            row[i] = gram[k, places[i]]
        _forward(L, row, count)
        diagonal = gram[k, k] + penalty * l2[j]
        pivot = diagonal - _dot(row, row, count)
        if pivot > _DEPENDENT * diagonal:
            row[count], active[count], places[count], sign[j] = np.sqrt(pivot), j, k, np.sign(u[j])
            count += 1
        else:
            u[j] = 0.0
    return count


@compilable
def _descend(state: _State, count: int) -> int:
    """Minimise over the active weights, dropping those that reach zero; return how many remain."""
    L, active, gradient, step = state.L, state.active, state.gradient, state.step
    while count:
        for i in range(count):
            step[i] = gradient[i]
        _forward(L, step, count)
        _backward(L, step, count)
        blocker, length = _advance(state, count, 1.0)
        if blocker < 0:
            break
        for i in range(count):
            gradient[i] *= 1 - length
        _remove(L, active, gradient, blocker, count)
        count -= 1
    return count


@compilable
def _excess(data: _Columns, state: _State, j: int, penalty: float) -> float:
    """Recompute column j's product with r; return by how much it passes its threshold, or 0."""
    state.g[j] = _dot(data.X[j], state.r, state.r.size)
    over = abs(state.g[j]) - penalty * data.l1[j] * (1 + 1e-13)
    return float(over / data.norm[j]) if over > data.noise * data.norm[j] else 0.0


@compilable
def _update_residual(data: _Columns, state: _State, count: int) -> None:
    X, r, u, active = data.X, state.r, state.u, state.active
    for i in range(r.size):
        r[i] = data.c[i]
    for i in range(count):
        _subtract(r, u[active[i]], X[active[i]], r.size)


@compilable
def _find_gradient(
    data: _Columns, state: _State, count: int, penalty: float, recompute: bool
) -> bool:
    """Write the active weights' negative gradient; return whether it is more than rounding."""
    X, r, u, g, active, norm = data.X, state.r, state.u, state.g, state.active, data.norm
    fit, nonzero = 0.0, False
    for i in range(count):
        fit += (norm[active[i]] * u[active[i]]) ** 2
    rounding = 8 * data.noise + 8e-15 * np.sqrt(fit)
    for i in range(count):
        j = active[i]
        if recompute:
            g[j] = _dot(X[j], r, r.size)
        slope = penalty * (data.l1[j] * state.sign[j] + data.l2[j] * u[j])
        state.gradient[i] = g[j] - slope
        nonzero = nonzero or abs(state.gradient[i]) > 1e-11 * abs(slope) + rounding * norm[j]
    return nonzero


@compilable
def _check_watched(data: _Columns, state: _State, watching: int, penalty: float) -> int:
    """Return how many of the watched columns should enter."""
    found = 0
    for k in range(watching):
        j = state.watched[k]
        state.excess[k] = _excess(data, state, j, penalty) if state.sign[j] == 0 else 0.0
        found += state.excess[k] > 0
    return found


@compilable
def _check_others(data: _Columns, state: _State, watching: int, penalty: float) -> int:
    """Watch the other columns that should enter, and return how many are watched now."""
    g, staleness, size = state.g, state.staleness, state.r.size
    _subtract(state.before, 1.0, state.r, size)
    travelled = np.sqrt(_dot(state.before, state.before, size))
    for i in range(size):
        state.before[i] = state.r[i]
    for k in range(watching):
        staleness[state.watched[k]] = -1.0
    for j in range(g.size):
        if staleness[j] < 0:
            staleness[j] = 0.0
            continue
        staleness[j] += travelled
        # A column whose correlation with r cannot have grown to its threshold is skipped.
        if abs(g[j]) + data.norm[j] * staleness[j] > penalty * data.l1[j]:
            staleness[j] = 0.0
            if _excess(data, state, j, penalty):
                state.watched[watching] = j
                watching += 1
    return watching


@compilable
def _trade(state: _State, count: int, j: int) -> bool:
    """Trade active weights for column j, which is a mix of them, until one runs out."""
    side = np.sign(state.g[j])
    for i in range(count):
        state.step[i] = -side * state.L[count, i]
    _backward(state.L, state.step, count)
    blocker, length = _advance(state, count, np.inf)
    if blocker >= 0:
        _remove(state.L, state.active, state.gradient, blocker, count)
        state.u[j] = length * side
    return blocker >= 0


@compilable
def _ridged(data: _Columns, state: _State, count: int) -> int:
    """Return how many active weights have a quadratic penalty, and so need no row of their own."""
    total = 0
    for i in range(count):
        total += data.l2[state.active[i]] > 0
    return total


@compilable
def _enter(
    data: _Columns, state: _State, count: int, watching: int, found: int, penalty: float
) -> tuple[int, bool]:
    """Activate the columns furthest past their thresholds.

    Returns the new count, and whether a trade has moved the weights.
    """
    L, excess = state.L, state.excess
    for i in range(count):
        state.gradient[i] = 0.0
    for entered in range(min(found, _MOST_ENTERING)):
        k = 0
        for other in range(watching):
            k = other if excess[other] > excess[k] else k
        j, excess[k] = state.watched[k], 0.0
        if count == len(L) - 1:
            return _FAILED, False
        diagonal = data.norm[j] ** 2 + penalty * data.l2[j]
        pivot = _extend(data.X, L, state.active, count, j, diagonal)
        lasso_only = count - _ridged(data, state, count) if count >= data.c.size else 0
        dependent = pivot <= _DEPENDENT * diagonal or (lasso_only >= data.c.size and not data.l2[j])
        if dependent:
            if entered:
                break
            if not _trade(state, count, j):
                return _FAILED, False
            count -= 1
            pivot = max(_extend(data.X, L, state.active, count, j, diagonal), 1e-15 * diagonal)
        L[count, count], state.active[count], state.sign[j] = np.sqrt(pivot), j, np.sign(state.g[j])
        state.gradient[count] = state.g[j] - penalty * data.l1[j] * state.sign[j]
        count += 1
        if dependent:
            return count, True
    return count, False


@compilable
def _solve(data: _Columns, state: _State, count: int, penalty: float, cutoff: float) -> int:
    """Minimise at one λ, given a current `gradient`; return how many weights are active.

    At first only the columns past their threshold at the λ of `cutoff` are watched.
    """
    watching = repairs = 0
    for j in range(state.u.size):
        if state.sign[j] != 0 or abs(state.g[j]) > cutoff * data.l1[j]:
            state.watched[watching] = j
            watching += 1
    solved = False
    for _ in range(30 + 20 * len(state.L)):
        if not solved:
            count = _descend(state, count)
            _update_residual(data, state, count)
        solved = False
        found = _check_watched(data, state, watching, penalty)
        if found:
            count, traded = _enter(data, state, count, watching, found, penalty)
            if count == _FAILED:
                break
            if traded:
                _update_residual(data, state, count)
                _find_gradient(data, state, count, penalty, True)
        elif _find_gradient(data, state, count, penalty, True):  # rounding has built up in L
            repairs += 1
            if repairs > _MOST_REPAIRS:
                break
        else:
            before, watching = watching, _check_others(data, state, watching, penalty)
            if watching == before:
                return count
            solved = True
    return _FAILED


@compiled
def _follow(data: _Columns, state: _State, penalties: Array, has_l2: bool, path: Array) -> int:
    count = 0
    for index, penalty in enumerate(penalties):
        # L depends on λ through l2, and is then built anew from the last solution.
        afresh = index == 0 or has_l2
        if afresh:
            count = _restart(data.X, state.L, state.u, state.sign, state.active, data.l2, penalty)
            _update_residual(data, state, count)
        _find_gradient(data, state, count, penalty, afresh)
        # Tibshirani's strong rule picks the columns to watch.
        cutoff = penalty if index == 0 else min(penalty, 2 * penalty - penalties[index - 1])
        count = _solve(data, state, count, penalty, cutoff)
        if count == _FAILED:
            return index
        for j in range(state.u.size):
            path[index, j] = state.u[j]
    return len(penalties)


def solve_path(
    X: Array, c: Array, l1: Array, l2: Array, penalties: Array, start: Array, capacity: int
) -> Array:
    """Minimise ½‖c − Xᵀu‖² + λ Σ (l1·|u| + l2·u²/2) for each λ of `penalties` in turn.

    X has a row for each weight. Returns a row of u for each λ that was solved before more than
    `capacity` weights were non-zero.
    """
    size, room = len(X), capacity + 1
    norm = np.sqrt(np.einsum("ij,ij->i", X, X))
    data = _Columns(X, c.copy(), l1, l2, norm, 1e-15 * float(np.sqrt(c @ c)))
    state = _State(
        u=start.copy(),
        sign=np.zeros(size),
        L=np.empty((room, room)),
        active=np.zeros(room, np.int64),
        gradient=np.zeros(room),
        step=np.zeros(room),
        r=c.copy(),
        g=X @ c,
        watched=np.zeros(size, np.int64),
        excess=np.zeros(size),
        before=c.copy(),
        staleness=np.zeros(size),
    )
    path = np.zeros((len(penalties), size))
    return path[: _follow(data, state, penalties.copy(), bool(l2.any()), path)]
